//! What every reader of a trace consumes: the [`Step`]s of a [`Source`](crate::Source).

use ranktrace_model::marks::Act;
use ranktrace_model::{Event, Gap, GlobalNs, Note, OpenCall, State, Totals};

use crate::error::FileFault;

/// The rest of the process's events, however many, were in the unreadable part of a file.
pub const CUT: Gap = Gap::Lost { events: 0 };

/// An event or a note, on the run's clock.
#[derive(Clone, Debug)]
pub struct Step {
    /// It does not decrease from one step to the next. An event's own time may be earlier.
    pub at: GlobalNs,
    /// An index into [`Source::processes`](crate::Source::processes).
    pub process: usize,
    pub thread: u32,
    pub item: Item,
}

impl Step {
    #[inline]
    pub fn note(&self) -> Option<&Note> {
        if let Item::Note(note) = &self.item { Some(note) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// An event comes with its own time, and with the call that it enters, leaves or stands in.
    Event(GlobalNs, Event, Option<OpenCall>),
    Note(Box<Note>),
    /// The start or end of one of MPE's states that is not turned into a call, or one of its solo events.
    Logged(Box<Logged>),
    /// The source's own count of the process's calls and messages, within the focus. It replaces any other.
    Totals(Box<Totals>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Logged {
    /// `Begin`, `End` or `Instant`.
    pub act: Act,
    pub name: String,
    /// Its cargo, as Jumpshot shows it.
    pub text: String,
}

/// A process of the run, as far as it is known before its steps. Times are on the run's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Participant {
    /// Its world rank, that of the rank it descends from, or 0.
    pub rank: u32,
    /// False for a rank's children, and without MPI.
    pub is_rank: bool,
    /// `None` in MPE's files.
    pub pid: Option<u32>,
    /// The host and the program are empty in MPE's files.
    pub host: String,
    pub program: String,
    pub started_ns: i64,
    /// The same moment on its host's monotonic clock, which the time account uses.
    pub monotonic_started_ns: i64,
    /// When it was last heard of. Steps may come later, if it runs on while they are read.
    pub ended_ns: i64,
    /// In MPE's files it is `Exited` if all files are whole, and else `Stopped`.
    pub state: State,
    /// Processes with the same clock agree exactly. Clocks are numbered in the order of the processes.
    pub clock: u32,
    pub clock_error: ClockError,
}

/// How far a process's times may be off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockError {
    AtMost(u64),
    Unbounded,
    /// The writer set the clocks itself and gave no bound, as MPE does.
    #[default]
    Unstated,
}

impl ClockError {
    /// `None` if there is no bound. Where none is stated, half of `backwards_ns` stands in for it: that is the most by
    /// which any message seemed to arrive before it was sent.
    pub fn bound(self, backwards_ns: u64) -> Option<u64> {
        match self {
            Self::AtMost(ns) => Some(ns),
            Self::Unbounded => None,
            Self::Unstated => Some(backwards_ns.div_ceil(2)),
        }
    }
}

/// What a pass found wrong with the files.
#[derive(Debug, Default)]
pub struct Defects {
    /// What kept files from being read to their ends.
    pub faults: Vec<FileFault>,
    /// All the other fields are of MPE's files. First come the states that never end, and the ends with no start.
    pub unpaired_starts: u64,
    pub unpaired_ends: u64,
    /// Events that nothing defines, or whose rank nothing declares.
    pub unknown_events: u64,
    pub has_nameless_states: bool,
    /// Present if a file was cut and has been repaired, and true if that was because its process died.
    pub cut: Option<bool>,
}

pub type FirstStage<'a> = &'a mut (dyn FnMut(&[Step]) + Send);
pub type LastStage<'a> = &'a mut dyn FnMut(&[Step]) -> bool;
