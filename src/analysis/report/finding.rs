//! A finding and its evidence. The rules that make findings are in the module `findings`.

use std::sync::Arc;

use ranktrace_model::Function;
use ranktrace_symbols::CallPath;
use ranktrace_trace::matching::WaitKind;
use serde::{Serialize, Serializer};
use strum::{IntoStaticStr, VariantArray};

use super::{FileTime, LongQueue, MemoryFault, StillTransfer};
use crate::account::tree::Culprit;
use crate::place::Place;
use crate::usage::functions::Excess;
use crate::waits::Part;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    #[serde(rename = "kind")]
    pub evidence: Evidence,
    /// How much shorter the run could be, at most. For `unseen`, the time that cannot be judged.
    pub seconds: f64,
    /// `seconds` as a share of `looked_at_seconds`.
    pub share: f64,
    #[serde(skip)]
    pub looked_at_seconds: f64,
    #[serde(flatten)]
    pub part: Part,
    /// True if `part` is when it happened. Otherwise a part is all that could be looked at.
    #[serde(skip)]
    pub is_dated: bool,
    /// Whether it rests on figures that are scaled up from windows of the timeline.
    pub estimated: bool,
    /// The ranks at fault, in order. Empty if no rank is more at fault than the others.
    pub ranks: Vec<u32>,
    #[serde(flatten)]
    pub place: Arc<Place>,
    /// The functions that ran longer at the place on these ranks than on the others.
    #[serde(skip)]
    pub functions: Vec<Excess>,
    /// The deepest function that holds most of the time at stake, over all of the run that was asked about.
    #[serde(skip)]
    pub culprit: Option<Culprit>,
    /// Why the time cannot be judged, by falling share. Empty unless the kind is `unseen`.
    pub reasons: Vec<UnseenTime>,
    /// Where in the timeline the finding is seen best.
    pub example: Option<Example>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Example {
    pub rank: u32,
    pub at_seconds: f64,
    /// The length of the example.
    #[serde(skip)]
    pub seconds: f64,
}

/// The kind of a finding, and its figures. Times are means over the ranks, unless they say otherwise.
#[derive(Clone, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Evidence {
    /// Some ranks spend longer outside MPI than the others.
    Imbalance(Imbalance),
    /// The ranks that spend longest outside MPI are all the ranks of these hosts.
    SlowHost(Imbalance, Vec<String>),
    /// At any time some ranks have more work than the others, but not always the same ones.
    MovingImbalance(MovingImbalance),
    /// Ranks work one after another, mostly with waits of this `kind`. The times leave out the waits for a core.
    Serialisation {
        kind: WaitKind,
        replayed_seconds: f64,
        busiest_seconds: f64,
    },
    /// Ranks work one after another because they wait for each other's locks on a window.
    #[strum(serialize = "lock")]
    WindowLock,
    /// Many messages are too small to be worth their latency.
    TinyMessages {
        count: u64,
        mean_bytes: u64,
    },
    /// Receives search a long queue of messages that have come already.
    Backlog(LongQueue),
    NoProgress(StillTransfer),
    Io(FileTime),
    Memory(MemoryFault),
    /// Failed polls take `seconds`, which may be more than the run can gain.
    Polling {
        count: u64,
        seconds: f64,
    },
    /// `seconds` in MPI are no wait for a late rank, and `there_seconds` of them lie at the finding's place.
    /// `is_analysed` says whether waits are looked for in that call.
    Unexplained {
        seconds: f64,
        there_seconds: f64,
        is_analysed: bool,
    },
    /// Threads wait for a lock. The count and the time are summed over all threads.
    Lock {
        count: u64,
        waited_seconds: f64,
        holder: CallPath,
    },
    /// Threads have nothing to do, while the run spends longest on the computation at `busy`. If there are
    /// `stragglers`, which work longer than the threads that started with them, then `threads` and `idle_seconds` are
    /// of the other threads.
    IdleThreads {
        threads: u32,
        idle_seconds: f64,
        busy: Option<Arc<Place>>,
        stragglers: Option<LoadSplit>,
    },
    /// Only one thread works for `serial_seconds`, though `cores` threads could. `function` has the most samples at the
    /// finding's place.
    Serial {
        serial_seconds: f64,
        /// The threads wait for each other outside recorded calls, so they may take turns for longer.
        is_lower_limit: bool,
        cores: u32,
        function: Option<Arc<str>>,
    },
    /// The threads of a team have uneven work in one loop.
    ThreadImbalance(ThreadImbalance),
    /// Starting and gathering teams takes long, beside their work. The figures are of the region that loses most, whose
    /// threads meet `count` times.
    ShortRegions {
        count: u64,
        has_barriers: bool,
        work_seconds: f64,
        overhead_seconds: f64,
    },
    /// Threads spend these `seconds` in OpenMP, beyond what uneven work, locks, overhead and MPI explain. That is a sum
    /// over the threads of the process with the most.
    OpenmpWaits {
        seconds: f64,
    },
    /// A process has more threads than cores that it may run on.
    Binding(Binding),
    /// Threads waited for a core for this `share` of the time. `in_mpi_seconds` is the time in MPI that is no wait,
    /// summed over ranks, if the lack of cores can account for it.
    SharedCores {
        share: f64,
        in_mpi_seconds: Option<f64>,
    },
    /// Tracing takes time: in waiting for a core that the recorder's threads have, in waiting for the trace to be
    /// written, and in the hooks.
    Tracer {
        displaced_seconds: f64,
        stalled_seconds: f64,
        hook_seconds: f64,
    },
    /// Processes were stopped from outside, the longest of them for `seconds`.
    Suspended {
        seconds: f64,
    },
    /// Time between calls may be work, waiting or waste. The finding has the reasons.
    Unseen,
    /// Time between recorded calls lies in MPI calls that went around the hooks.
    #[strum(serialize = "unseen")]
    MissedCalls,
}

impl Serialize for Evidence {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.into())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Imbalance {
    /// The mean time outside MPI of the ranks at fault, and of the others.
    pub seconds: f64,
    pub others_seconds: f64,
    pub others: Vec<u32>,
    pub measure: Measure,
    /// The parts of the difference that may not be work, the largest first, if they make half of it or more.
    pub unseen: Vec<(Reason, f64)>,
    /// Whether a noticeable part of `seconds` is sleep, even if the others sleep as long.
    pub includes_sleep: bool,
    /// How much of the extra time lies at the finding's place, from 0 to 1.
    pub share_there: f64,
    pub caused: Option<Caused>,
    /// The times outside the finding's own in which other ranks are the slow ones.
    pub other_turns: Vec<Turn>,
    /// `None` unless the counters tell, for the whole run.
    pub pace: Option<Pace>,
}

/// How the instructions of the ranks at fault compare with the others'.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub kind: PaceKind,
    pub instruction_ratio: f64,
    /// The instructions in a cycle: on those ranks, and on the others.
    pub per_cycle: Option<[f64; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PaceKind {
    /// Their number explains at least two thirds of the difference in time.
    More,
    /// It explains at most a third.
    Slower,
    Both,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MovingImbalance {
    /// The time outside MPI of whichever rank is the slowest at the moment, and that of the mean rank.
    pub slowest_seconds: f64,
    pub mean_seconds: f64,
    /// It is empty if the slow ranks change too often to be listed.
    pub turns: Vec<Turn>,
}

/// A time in which the same ranks are the slow ones.
#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub ranks: Vec<u32>,
    pub bounds: [f64; 2],
}

/// The figures are of one loop, and are means over the ranks at fault.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadImbalance {
    /// The frames from the barrier that the loop ends in out to the region. It is empty for the region's join.
    pub barrier: CallPath,
    /// How often it has run, and with how many threads.
    pub count: u64,
    pub threads: u32,
    /// The sums of each instance's longest work, and of its mean work.
    pub longest_seconds: f64,
    pub mean_seconds: f64,
    /// The mean work of a thread in this loop on the ranks that are not at fault.
    pub other_ranks_seconds: f64,
    /// The team's number for the thread that is nearly always the slowest, if one is.
    pub slowest: Option<u32>,
    /// Of how many loops the finding's saving is.
    pub loops: usize,
    pub caused: Option<Caused>,
}

impl ThreadImbalance {
    /// The mean work of the threads other than the slowest.
    pub fn fellows_seconds(&self) -> f64 {
        let threads = f64::from(self.threads.max(2));
        (self.mean_seconds * threads - self.longest_seconds).max(0.0) / (threads - 1.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Binding {
    pub threads: u32,
    /// How many cores the process may run on.
    pub cores: u32,
    /// How many its host has, or 0 if that is not known, and how many ranks share those.
    pub host_cores: u32,
    pub ranks: u32,
}

impl Binding {
    /// Its part of the host's cores.
    pub fn free_cores(self) -> u32 {
        self.host_cores / self.ranks.max(1)
    }

    pub fn has_spare_cores(self) -> bool {
        self.free_cores() > self.cores
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    /// Wall time.
    Elapsed,
    /// Wall time without the waits for a shared core. With those waits, the ranks at fault took `elapsed_seconds`.
    Unpreempted { elapsed_seconds: f64 },
    /// Sampled CPU time, which is used if there is no timeline.
    Sampled,
}

/// The waiting that an imbalance causes, beside all the waiting in the run. The times are summed over ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Caused {
    pub all_seconds: f64,
    pub direct_seconds: f64,
    pub indirect_seconds: f64,
    /// The ranks that pass most of the delay on to others, in order.
    pub through: Vec<u32>,
    /// The call in which the other ranks wait longest.
    pub victims: Option<(WaitKind, Function, CallPath)>,
}

/// Ranks or threads, split into those that work long and the others.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadSplit {
    /// The ranks or threads whose time is nearer the longest time than the mean, and the others.
    pub heavy: Vec<u32>,
    pub light: Vec<u32>,
    /// The mean time of the heavy ones, and of the light ones.
    pub seconds: f64,
    pub others_seconds: f64,
    /// The longest time less the mean of all.
    pub excess: f64,
}

/// One reason's part of an `unseen` finding.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UnseenTime {
    pub reason: Reason,
    pub share: f64,
    /// The file with the most samples, where the reason is a library.
    pub library: Option<Arc<str>>,
}

/// Why time between calls cannot be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// In MPI calls that went around the hooks.
    Mpi,
    #[serde(rename = "openmp")]
    OpenMp,
    Gpu,
    Kernel,
    Asleep,
    /// Asleep or waiting for a core, where no samples tell which.
    OffCore,
}
