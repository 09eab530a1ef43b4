//! Tells from the samples how long a process takes to turn numbers into the text of its files, or back.

use std::collections::BTreeSet;

use ranktrace_symbols::{Frame, without_start_up};

use crate::account::StackRow;
use crate::files::FileRow;

/// The ends, and the parts, of the names of the functions of C, C++ and NumPy that do it. Fortran's use C's.
const ENDS: [&str; 10] =
    ["printf", "printf_chk", "scanf", "strtod", "strtof", "strtod_l", "atof", "savetxt", "loadtxt", "genfromtxt"];
const PARTS: [&str; 5] = ["std::num_put", "std::num_get", "::_M_insert<", "::_M_extract<", "fmt::v"];
/// Formatting counts as part of the I/O if one of its nearest callers also leads to a read or a write.
const CALLERS: usize = 3;
/// The slowest formatting gives this many bytes a second. What a process does beyond that is for something else.
const LEAST_BYTES_PER_SECOND: f64 = 1e6;

fn formats(frame: &Frame) -> bool {
    let name = frame.function();
    ENDS.iter().any(|end| name.ends_with(end)) || PARTS.iter().any(|part| name.contains(part))
}

/// The frames of languages' own libraries lie between a statement and its formatting.
fn is_of_library(function: &str) -> bool {
    function.starts_with('_') || function.starts_with("std::") || function.contains(".so")
}

/// Which stacks format the text of files, and the most time that this can have taken.
pub(super) struct Formatting<'a> {
    callers_of_io: BTreeSet<&'a str>,
    pub most_seconds: f64,
}

impl<'a> Formatting<'a> {
    pub fn of(rows: &[&'a FileRow]) -> Self {
        let transfers = || rows.iter().filter(|row| row.file.is_data() && row.bytes > 0);
        let callers_of_io = transfers().flat_map(|row| without_start_up(&row.path)).map(Frame::function).collect();
        Self {
            callers_of_io,
            most_seconds: transfers().map(|row| row.bytes as f64).sum::<f64>() / LEAST_BYTES_PER_SECOND,
        }
    }

    pub fn has(&self, row: &StackRow) -> bool {
        let path = without_start_up(&row.path);
        let Some(outermost) = path.iter().rposition(formats).filter(|_| !row.is_recorded_call) else { return false };
        // The outermost function leads to everything, and so counts only if it formats itself.
        let callers = path[outermost + 1..].iter().map(Frame::function).filter(|name| !is_of_library(name));
        let nearest = callers.clone().count().saturating_sub(1).clamp(1, CALLERS);
        callers.take(nearest).any(|caller| self.callers_of_io.contains(caller))
    }
}
