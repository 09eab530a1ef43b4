//! File I/O by file, operation and call path.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::files::{FileId, FileName, FileOperation, FileTotal};
use ranktrace_model::{Function, Totals, seconds};
use ranktrace_symbols::{CallPath, Frame};
use serde::Serialize;

use crate::process::ProcessProfile;
use crate::sums::total;
use crate::warning::{FileGap, Warning};

/// Unseen I/O is told from this amount on, if it is also this share of what was seen. The C library and the dynamic
/// linker read a little for themselves.
const UNSEEN_BYTES: u64 = 1_000_000;
const UNSEEN_SHARE: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FilePath {
    pub absolute: Arc<str>,
    /// From the directory in which the process began, if it lies below that.
    pub short: Arc<str>,
}

/// A file, or a group of files that are counted together.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileLabel {
    File(FilePath),
    /// The files of a directory that came after too many others. Its path ends with a slash.
    Directory(FilePath),
    /// The files that came after too many directories.
    Others,
    /// The files of the system and of installed libraries.
    System,
    /// The files that could not be opened.
    Missing,
}

impl FileLabel {
    /// `name` is the one that the trace has for this id.
    pub fn of(id: FileId, name: Option<&FileName>) -> Self {
        let path = |name: &FileName| {
            let short = name.path.get(name.relative_at as usize..).unwrap_or(&name.path);
            let [absolute, short] = [&name.path[..], short].map(|bytes| String::from_utf8_lossy(bytes).into());
            FilePath { absolute, short }
        };
        match (id, name) {
            (FileId::SYSTEM, _) => Self::System,
            (FileId::MISSING, _) => Self::Missing,
            (_, Some(name)) if name.is_directory => Self::Directory(path(name)),
            (_, Some(name)) => Self::File(path(name)),
            (_, None) => Self::Others,
        }
    }

    /// Whether it is the program's own data.
    pub fn is_data(&self) -> bool {
        !matches!(self, Self::System | Self::Missing)
    }
}

/// One process's calls of one kind on one file, by one path.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FileRow {
    pub rank: u32,
    pub pid: u32,
    #[serde(skip)]
    pub file: FileLabel,
    pub operation: FileOperation,
    /// The function that the path leads to. For a call inside MPI, that is MPI's. `None` if the row has no path.
    #[serde(skip)]
    pub function: Option<Function>,
    /// The innermost frame that has a line, or else the innermost. Libraries are mostly built without lines.
    pub site: Option<Frame>,
    pub path: CallPath,
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    /// The reads and writes of fewer than [`SMALL_BYTES`](ranktrace_model::files::SMALL_BYTES).
    pub small_count: u64,
    #[serde(skip)]
    pub small_bytes: u64,
    #[serde(skip)]
    pub small_seconds: f64,
    pub largest_bytes: u64,
    /// The process is a child of the rank, so this is not the rank's time.
    #[serde(skip)]
    pub of_child: bool,
}

impl ProcessProfile {
    /// The rows come by falling time.
    pub fn file_rows(&self) -> Vec<FileRow> {
        self.rows_of_files(&self.totals)
    }

    /// The files that have names of their own, and the groups that all processes have.
    pub fn file_labels(&self) -> impl Iterator<Item = (FileId, FileLabel)> {
        let ids = self.file_names.keys().copied().chain([FileId::SYSTEM, FileId::OTHERS, FileId::MISSING]);
        ids.map(|id| (id, FileLabel::of(id, self.file_names.get(&id))))
    }

    pub(crate) fn rows_of_files(&self, totals: &Totals) -> Vec<FileRow> {
        let mut sums = BTreeMap::<_, FileTotal>::new();
        for (&(id, operation, site), amounts) in &totals.files.0 {
            let site = site.and_then(|site| self.sites.get(site.0 as usize));
            let path = site.filter(|_| id != FileId::SYSTEM).map(|site| self.path(site.id)).unwrap_or_default();
            let key = (FileLabel::of(id, self.file_names.get(&id)), operation, site.map(|site| site.call), path);
            sums.entry(key).or_default().add(amounts);
        }
        let rows = sums.into_iter().map(|((file, operation, function, path), sum)| FileRow {
            rank: self.who.rank,
            pid: self.who.pid.unwrap_or(0),
            file,
            operation,
            function,
            site: path.iter().find(|frame| frame.line.is_some()).or(path.first()).cloned(),
            path,
            count: sum.count,
            bytes: sum.bytes,
            seconds: seconds(sum.ns),
            small_count: sum.small[0],
            small_bytes: sum.small[1],
            small_seconds: seconds(sum.small[2]),
            largest_bytes: sum.largest,
            of_child: self.is_child,
        });
        rows.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
    }

    fn recorded_bytes(&self) -> [u64; 2] {
        [FileOperation::Read, FileOperation::Write].map(|wanted| {
            let rows = self.totals.files.0.iter().filter(|((_, operation, _), _)| *operation == wanted);
            total(rows.map(|(_, sum)| sum.bytes))
        })
    }

    /// The bytes that the kernel has counted as read and as written beyond the totals. Only at a process's normal end
    /// are the two of the same moment.
    pub(crate) fn unseen_bytes(&self) -> Option<[u64; 2]> {
        let is_final = self.who.state.ended_normally() && !self.cut && self.totals.lost_events == 0;
        let counted = self.usage()?.files?.counted_by_kernel.filter(|_| is_final && !self.focus.limits_time())?;
        let recorded = self.recorded_bytes();
        Some([0, 1].map(|at| counted[at].saturating_sub(recorded[at])))
    }
}

pub(crate) fn warnings(profiles: &[&ProcessProfile]) -> impl Iterator<Item = Warning> {
    let unseen = profiles.iter().filter_map(|profile| {
        let (unseen, recorded) = (profile.unseen_bytes()?, profile.recorded_bytes());
        let least = |at: usize| UNSEEN_BYTES.max((UNSEEN_SHARE * recorded[at] as f64) as u64);
        Some([0, 1].map(|at| if unseen[at] >= least(at) { unseen[at] } else { 0 }))
    });
    let [read, written] = unseen.fold([0u64; 2], |sums, bytes| [0, 1].map(|at| sums[at].saturating_add(bytes[at])));
    let coverages = || profiles.iter().filter_map(|profile| profile.usage()?.files);
    let gaps = [
        (read > 0 || written > 0).then_some(FileGap::Unseen { read, written }),
        coverages().any(|coverage| coverage.lacks_stdio).then_some(FileGap::Stdio),
        coverages().any(|coverage| coverage.is_confined).then_some(FileGap::Confined),
    ];
    gaps.into_iter().flatten().map(Warning::Files)
}
