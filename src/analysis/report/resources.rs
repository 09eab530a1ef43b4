//! The evidence of the findings on files, on memory, and on MPI calls that are slow for a known cause.

use ranktrace_model::files::FileOperation;
use ranktrace_trace::matching::Party;
use strum::IntoStaticStr;

use super::Caused;
use crate::files::FileLabel;
use crate::memory::LimitKind;
use crate::place::Place;

/// Times are means over the ranks at fault, and amounts are sums over them.
#[derive(Clone, Debug, PartialEq)]
pub struct FileTime {
    /// The time in calls on files, and that in turning numbers into their text or back.
    pub seconds: f64,
    pub formatting_seconds: f64,
    /// Whether text is both formatted and parsed, for a real part of that time each.
    pub is_text_both_ways: bool,
    /// The file with the most time, and how many others have bytes of the same operation.
    pub file: FileLabel,
    pub more_files: usize,
    /// Whether the data is mostly read or written, and how much of it.
    pub operation: FileOperation,
    pub count: u64,
    pub bytes: u64,
    /// `None` if the ranks spend about the same time on files.
    pub spread: Option<FileSpread>,
    /// `None` if the time goes to moving the data in large pieces.
    pub habit: Option<FileHabit>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSpread {
    pub kind: SpreadKind,
    /// The mean time of the ranks that are not at fault, with their formatting.
    pub others_seconds: f64,
    /// What even times would save.
    pub saved_seconds: f64,
    pub caused: Option<Caused>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum SpreadKind {
    /// The other ranks move next to no data.
    Alone,
    /// They move about as much to or from the same file, in less time.
    SlowRank,
    Uneven,
}

/// A way of using files that takes much of their time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileHabit {
    pub kind: HabitKind,
    /// The calls, their bytes and their time. For formatting, only the time is known.
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub saved_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum HabitKind {
    SmallAccesses,
    /// Closes count too.
    Opens,
    Syncs,
    Locks,
    Formatting,
}

#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MemoryFault {
    /// The figures are of the process that grows fastest.
    Growth {
        bytes_per_second: f64,
        /// Its private memory at two times, on the run's clock.
        bytes: [u64; 2],
        at_seconds: [f64; 2],
        limit: (LimitKind, u64),
        /// When the processes under that limit would reach it together, on the run's clock.
        full_at_seconds: f64,
    },
    /// The figures are of the process that loses most.
    Faults { count: u64, touched_bytes: u64, peak_bytes: u64 },
}

/// Receives that search a long queue. The figures are of the rank that loses most.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LongQueue {
    pub longest: u64,
    pub seconds: f64,
}

/// Transfers that stand still while a `partner` is outside MPI. The figures are of the rank that loses most.
#[derive(Clone, Debug, PartialEq)]
pub struct StillTransfer {
    pub count: u64,
    pub seconds: f64,
    pub party: Party,
    pub partner: u32,
    /// The call with which the partner comes back.
    pub resumed_in: Place,
}
