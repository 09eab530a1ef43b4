//! What qualifies a run's figures. Each warning carries its evidence, and `render` puts it into words.

use std::path::PathBuf;

use ranktrace_model::Function;
use ranktrace_model::regions::MarkTotals;
use ranktrace_model::usage::Refusal;
use ranktrace_symbols::Unresolved;
use ranktrace_trace::matching::Dropped;
use ranktrace_trace::{Defects, Fault, FileFault};

/// Lists of ranks are in order.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    /// Ranks shared cores. That spoils every time in the report, so this warning comes first.
    Cores(SharedCores),
    /// A file was read only up to this error.
    Damage(String),
    /// A file was read past this error, and lacks only a part of its timeline.
    Hole(String),
    /// Counters or samples leave something out.
    Usage(UsageGap),
    /// The table of files leaves something out.
    Files(FileGap),
    /// Frames lack names or line numbers.
    Symbols(Unresolved),
    /// Something happened to some processes.
    Affected(Processes, Condition),
    /// These ranks left no trace.
    MissingRanks(Vec<u32>),
    /// The number of one-rank jobs that ran side by side, this one included.
    OneRankJobs(usize),
    /// Calls of `functions` were kept out of the timeline. In `hidden_in` they took enough time to distort computation.
    Excluded { functions: Vec<Function>, hidden_in: Option<Processes> },
    /// The seconds, summed over threads, that the program waited for the trace to be written.
    Stalled(f64),
    /// The number of sends to ranks of other MPI worlds.
    OtherWorlds(u64),
    /// The name of an OpenMP runtime that is in use, and whose regions were not recorded.
    OpenMp(String),
    /// From this time on, the timeline lacks the briefest of OpenMP's calls, of the waits at futexes and of file I/O.
    Summed { from_seconds: f64, below_seconds: f64 },
    /// Nothing bounds the difference between the clocks of `ranks` and the clock of rank `first`.
    UnboundedClocks { first: u32, ranks: Vec<u32> },
    /// The seconds that the program ran before the recording began.
    Startup(f64),
    /// Processes that the program started, and that left no trace, took this many seconds of CPU time.
    UnrecordedChildren(f64),
    /// No waits are looked for in `functions`, which take this `share` of the time.
    Unanalysed { functions: Vec<Function>, share: f64 },
    /// Waits were not analysed, because a temporary file in `directory` failed.
    SpillFailed { directory: PathBuf, error: String },
    /// Matching gave up some entries, so waits may be missing or misplaced.
    MatchingDropped(Dropped),
    /// One of MPE's files lost its end before it was repaired.
    MpeCut,
    /// The number of MPE's states that never end.
    UnpairedStarts(u64),
    /// The number of ends of MPE's states that never started.
    UnpairedEnds(u64),
    /// The number of MPE's events that have no definition, or an undeclared rank.
    UnknownEvents(u64),
    /// Some of MPE's states have no names.
    NamelessStates,
    /// An export lacks part of the timelines of these ranks.
    PartialExport(Vec<u32>),
    /// An export could not number all messages of `ranks`: they used more than `limit` envelopes.
    UnnumberedMessages { ranks: Vec<u32>, limit: usize },
}

impl Warning {
    /// True if it only says that counters, samples, names or brief calls are missing, so that the report's times stand.
    pub fn is_minor(&self) -> bool {
        match self {
            Self::Usage(gap) => !matches!(gap, UsageGap::Throttled(_)),
            _ => matches!(self, Self::Symbols(_) | Self::Summed { .. }),
        }
    }

    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damage(_) | Self::Hole(_))
    }

    pub fn of_fault(found: &FileFault) -> Self {
        match found.fault {
            Fault::Chunk { .. } => Self::Hole(found.to_string()),
            _ => Self::Damage(found.to_string()),
        }
    }

    pub fn of_defects(defects: &Defects) -> Vec<Self> {
        let counted = |count: u64, warning: fn(u64) -> Self| (count > 0).then(|| warning(count));
        let others = [
            defects.cut.map(|_| Self::MpeCut),
            counted(defects.unpaired_starts, Self::UnpairedStarts),
            counted(defects.unpaired_ends, Self::UnpairedEnds),
            counted(defects.unknown_events, Self::UnknownEvents),
            defects.has_nameless_states.then_some(Self::NamelessStates),
        ];
        let damage = defects.faults.iter().map(Self::of_fault);
        damage.chain(others.into_iter().flatten()).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum SharedCores {
    /// The `ranks` outnumber the `cores` that they may run on, and so do ranks on `more_hosts` other hosts. `host` is
    /// `None` if these are all the ranks of the job.
    Oversubscribed { ranks: Vec<u32>, cores: usize, host: Option<String>, more_hosts: usize },
    /// The `ranks`, or without MPI the threads, waited `seconds` for a core, out of the `runnable_seconds` in which
    /// they could have run. Both times are of the whole run, even if the report `is_range`.
    /// `recorder_seconds` is the CPU time of the recorder's threads, if it is enough to explain most of the waiting.
    Preempted {
        ranks: Option<Vec<u32>>,
        seconds: f64,
        runnable_seconds: f64,
        is_range: bool,
        recorder_seconds: Option<f64>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum UsageGap {
    /// Some `threads` were not sampled. Their number is `None` if no thread was.
    Unsampled { cause: Refusal, threads: Option<u64> },
    /// Some `threads` had no counters.
    Uncounted { cause: Refusal, threads: u64 },
    /// The number of samples and context switches that found perf's buffer full.
    LostRecords(u64),
    /// The number of threads that were watched for only a part of the time.
    Throttled(u64),
    /// The version of a Python whose frames cannot be read.
    UnknownPython([u8; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileGap {
    /// The kernel has counted these bytes beyond those of the hooks.
    Unseen { read: u64, written: u64 },
    /// The C library's stdio was not as expected.
    Stdio,
    /// The program has restricted its system calls.
    Confined,
}

/// At least one process: ranks by their numbers, and other processes by their pids.
#[derive(Clone, Debug, PartialEq)]
pub struct Processes {
    pub ranks: Vec<u32>,
    pub pids: Vec<u32>,
}

/// What happened to some processes, or to their traces.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// They are still running. The pid and the host are those of the first of them.
    Running(u32, String),
    CalledAbort,
    NeverFinalized,
    /// One of the two above. The trace has gaps, so it cannot tell which.
    AbortedOrNeverFinalized,
    Killed,
    /// They died with events in their rings that were not recovered.
    UnflushedEvents,
    DiedAfterFinalize,
    RecordingFailed,
    /// Their traces lost their ends before they were merged or repaired.
    Cut,
    /// This and `Unselected` take more from a report on a range of time, which is counted from the timeline alone.
    SizeLimit {
        is_range: bool,
    },
    Unselected {
        is_range: bool,
    },
    WritesStalled,
    Paused,
    /// From this time on, their timelines are kept only in windows.
    Thinned {
        from_seconds: f64,
        is_range: bool,
    },
    /// Their timelines were asked to cover only a part of the run.
    OutsideRange,
    /// Only an even sample of their timelines has been read.
    Sampled {
        is_range: bool,
    },
    /// A part of their timelines was lost to damage before they were merged.
    Holed,
    /// The timeline lacks an unknown number of their messages.
    UncountedMessages,
    FlawedMarks(MarkTotals),
    /// The number of events that they dropped.
    LostEvents(u64),
}
