//! Tells from the samples how long a program takes to turn numbers into the text of its files, or back.

use std::collections::{BTreeMap, BTreeSet};

use ranktrace_model::files::FileOperation::{self, Read, Write};
use ranktrace_symbols::{Frame, without_start_up};

use crate::account::StackRow;
use crate::files::FileRow;

/// The ends, and the parts, of the names of the functions of C, C++, Intel's Fortran and NumPy that do it.
const ENDS: [(FileOperation, &[&str]); 2] =
    [(Write, &["printf", "printf_chk", "savetxt"]), (Read, &["scanf", "atof", "loadtxt", "genfromtxt"])];
const PARTS: [(FileOperation, &[&str]); 2] = [
    (Write, &["std::num_put", "::_M_insert<", "fmt::v", "for_write_seq_fmt", "for_write_seq_lis"]),
    (Read, &["strtod", "strtof", "std::num_get", "::_M_extract<", "for_read_seq_fmt", "for_read_seq_lis"]),
];
/// Formatting counts as part of the I/O if one of its nearest callers also leads to a read or a write.
const CALLERS: usize = 3;
/// The slowest formatting gives this many bytes a second. What a process does beyond that is for something else.
const LEAST_BYTES_PER_SECOND: f64 = 1e6;

/// What the text is for, if the function formats or parses any.
fn purpose(frame: &Frame) -> Option<FileOperation> {
    let name = frame.function();
    let by_end = ENDS.iter().find(|(_, ends)| ends.iter().any(|end| name.ends_with(end)));
    by_end.or_else(|| PARTS.iter().find(|(_, parts)| parts.iter().any(|part| name.contains(part)))).map(|found| found.0)
}

/// The frames of languages' own libraries lie between a statement and its formatting.
fn is_of_library(function: &str) -> bool {
    function.starts_with('_') || function.starts_with("std::") || function.contains(".so")
}

/// The place in a path of the outermost frame in GNU Fortran's library.
fn in_fortran(path: &[Frame]) -> Option<usize> {
    path.iter().rposition(|frame| frame.function().contains("gfortran"))
}

/// Which stacks format the text of files, and the most time that this can have taken.
#[derive(Default)]
pub(super) struct Formatting<'a> {
    callers_of_io: BTreeSet<&'a str>,
    /// GNU Fortran's library has the same entries for text and for binary data. So all its time counts under those
    /// statements for which some sample has found it in C's formatting.
    statements: BTreeMap<&'a Frame, FileOperation>,
    pub most_seconds: f64,
}

impl<'a> Formatting<'a> {
    pub fn of(rows: &[&'a FileRow], stacks: &'a [StackRow]) -> Self {
        let transfers = || rows.iter().filter(|row| row.file.is_data() && row.bytes > 0);
        let statements = stacks.iter().filter_map(|row| {
            let (inner, outer) = row.path.split_at(in_fortran(&row.path)? + 1);
            Some((outer.first()?, inner.iter().find_map(purpose)?))
        });
        Self {
            callers_of_io: transfers().flat_map(|row| without_start_up(&row.path)).map(Frame::function).collect(),
            statements: statements.collect(),
            most_seconds: transfers().map(|row| row.bytes as f64).sum::<f64>() / LEAST_BYTES_PER_SECOND,
        }
    }

    /// What a row's text is for, and its path from the outermost function that formats. `None` if it is other time.
    pub fn find<'b>(&self, row: &'b StackRow) -> Option<(FileOperation, &'b [Frame])> {
        let path = Some(without_start_up(&row.path)).filter(|_| !row.is_recorded_call)?;
        let by_statement = in_fortran(path).and_then(|at| Some((at, *self.statements.get(path.get(at + 1)?)?)));
        let by_name = || path.iter().enumerate().rev().find_map(|(at, frame)| Some((at, purpose(frame)?)));
        let (outermost, operation) = by_statement.or_else(by_name)?;
        // The outermost function leads to everything, and so counts only if it formats itself.
        let callers = path[outermost + 1..].iter().map(Frame::function).filter(|name| !is_of_library(name));
        let nearest = callers.clone().count().saturating_sub(1).clamp(1, CALLERS);
        let is_for_files = callers.take(nearest).any(|caller| self.callers_of_io.contains(caller));
        is_for_files.then(|| (operation, &path[outermost + usize::from(by_statement.is_some())..]))
    }
}
