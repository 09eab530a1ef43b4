//! The figures of a run. What serializes goes into `report --json`, whose keys are a promise. So a field is skipped if
//! only the text needs it, or if `render` has to put it into words first.

mod finding;
mod resources;

use std::collections::BTreeMap;

use ranktrace_hang::{RunState, Status};
use ranktrace_model::{AccessKind, Function, World};
use ranktrace_symbols::{CallPath, Frame};
use ranktrace_trace::Focus;
use serde::Serialize;

use crate::account::Account;
use crate::errors::MpiError;
use crate::files::FileRow;
use crate::memory::MemoryTables;
use crate::openmp::OpenMpTables;
use crate::periods::History;
use crate::sums::{total, totals_by_key};
use crate::usage::cost::TracingCost;
use crate::usage::{HotspotRow, UsageTables};
use crate::warning::Warning;
use crate::{marks, waits};
pub use finding::{
    Binding, Caused, Evidence, Example, Finding, Imbalance, LoadSplit, Measure, MovingImbalance, Pace, PaceKind,
    Reason, ThreadImbalance, Turn, UnseenTime,
};
pub use resources::{FileHabit, FileSpread, FileTime, HabitKind, LongQueue, MemoryFault, SpreadKind, StillTransfer};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub run: Summary,
    /// At most five findings. Faults come first, by falling time at stake.
    pub findings: Vec<Finding>,
    /// They are of the whole job, whichever part was asked about. Empty for MPE's files.
    pub errors: Vec<MpiError>,
    /// Where each thread was at the end. Empty for MPE's files.
    pub status: Status,
    pub waiting: waits::WaitTables,
    /// These two are by rank, then process, then falling time. A range of time has no files.
    pub calls: Vec<CallRow>,
    pub files: Vec<FileRow>,
    pub memory: MemoryTables,
    pub marks: marks::MarkTables,
    pub messages: Messages,
    /// These two are by falling time.
    pub locks: Vec<LockRow>,
    pub thread_waits: Vec<ThreadWaitRow>,
    pub openmp: OpenMpTables,
    pub usage: UsageTables,
    pub account: Account,
    /// It is of all ranks, whichever were asked about.
    pub history: History,
    pub on_part: Option<OnPart>,
    /// The names of the run's addresses, as they are saved with a trace.
    pub symbols: Vec<u8>,
    /// The ranks that have a trace, in order. Empty without MPI.
    pub ranks: Vec<RankTime>,
}

/// Some of a report's tables, for the part of the run in which `MPI_Pcontrol` had recording switched on.
#[derive(Clone, Debug, PartialEq)]
pub struct OnPart {
    pub account: Account,
    pub hotspots: Vec<HotspotRow>,
    pub files: Vec<FileRow>,
    pub calls: Vec<CallRow>,
    pub messages: Messages,
    pub locks: Vec<LockRow>,
    pub thread_waits: Vec<ThreadWaitRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub state: RunState,
    pub ranks: u32,
    pub ranks_missing: Vec<u32>,
    pub complete: bool,
    pub seconds: f64,
    pub lost_events: u64,
    pub timeline_share: f64,
    /// The clock that the hooks read, or several names if processes differ. `None` in MPE's files.
    pub clock: Option<String>,
    /// The coarsest clock resolution of any process.
    pub clock_resolution_seconds: Option<f64>,
    /// The most by which two ranks' times can disagree. `None` if nothing limits that.
    pub clock_error_seconds: Option<f64>,
    /// The number of locks taken without waiting. `None` in MPE's files, which have no locks, and for a range of time,
    /// since only the totals count them.
    pub uncontended_locks: Option<u64>,
    /// `None` in traces that have not measured it, and for a range of time.
    pub tracing: Option<TracingCost>,
    /// In MPE's files: states that never end.
    pub unpaired_starts: u64,
    /// In MPE's files: ends of states that never started.
    pub unpaired_ends: u64,
    #[serde(skip)]
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub setting: Setting,
}

impl Summary {
    pub fn shares_cores(&self) -> bool {
        self.warnings.iter().any(|warning| matches!(warning, Warning::Cores(_)))
    }
}

/// What ran, and where.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setting {
    /// Empty in MPE's files.
    pub command: Vec<String>,
    /// The number of different commands that the ranks ran.
    pub commands: usize,
    /// The MPI library's name and version. `None` without MPI, and in MPE's files.
    pub library: Option<String>,
    /// 0 in MPE's files.
    pub hosts: usize,
    pub processes: usize,
    pub threads: u64,
    /// Whether any rank's own process had more than one thread.
    pub threaded_ranks: bool,
    /// Whether any process has recorded parallel regions.
    pub has_openmp: bool,
    /// Whether all processes have recorded their file I/O.
    pub has_files: bool,
    /// Whether the ranks have kept the sums that show most errors.
    pub has_ledgers: bool,
    /// Whether samples show MPI calls that went around the hooks.
    pub missed_calls: bool,
    pub children: Children,
    /// For each binary of the first process, its path and what identifies its build.
    pub binaries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// What the report was asked to cover.
    pub focus: Focus,
}

impl Setting {
    /// Whether the ranks are those of `torchrun`, and have no MPI.
    pub fn is_torchrun(&self) -> bool {
        self.library.as_deref() == Some(World::TORCHRUN)
    }
}

/// The processes that descend from ranks and left a trace. Without MPI there are none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Children {
    /// Each program's name and number of processes, the most frequent first.
    pub programs: Vec<(String, u64)>,
    /// Their part of [`Summary::uncontended_locks`].
    pub uncontended_locks: u64,
}

/// One process's calls of one function by one path.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CallRow {
    #[serde(serialize_with = "Function::serialize_name")]
    pub function: Function,
    pub rank: u32,
    pub pid: Option<u32>,
    pub site: Option<Frame>,
    pub path: CallPath,
    /// Its innermost frames, by which runs are compared.
    #[serde(skip)]
    pub short_path: CallPath,
    pub count: u64,
    pub seconds: f64,
    pub bytes: u64,
    pub bytes_received: u64,
    /// The process is a child of the rank, so this is not the rank's time.
    #[serde(skip)]
    pub of_child: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Messages {
    pub matched: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub sends_not_covered: u64,
    pub receives_not_covered: u64,
    pub backwards: u64,
    /// By sender, then receiver.
    pub pairs: Vec<Pair>,
    /// By size. Empty classes are left out.
    pub sizes: Vec<SizeClass>,
    /// Sends to another MPI world are counted in `sizes`, but not in `pairs`.
    #[serde(skip)]
    pub sends_to_other_worlds: u64,
    /// By origin, then target.
    #[serde(skip)]
    pub one_sided: Vec<OneSided>,
}

impl Messages {
    /// The messages and the one-sided calls together, by sender or origin and then by receiver or target.
    pub fn traffic(&self) -> Vec<Pair> {
        let one_sided = self.one_sided.iter().map(|it| ((it.from, it.to), [it.count, it.bytes]));
        let sums = totals_by_key(self.pairs.iter().map(|it| ((it.from, it.to), [it.count, it.bytes])).chain(one_sided));
        sums.into_iter().map(|((from, to), [count, bytes])| Pair { from, to, count, bytes }).collect()
    }

    /// The number of sends between ranks, and their bytes.
    pub fn sent(&self) -> (u64, u64) {
        (total(self.pairs.iter().map(|pair| pair.count)), total(self.pairs.iter().map(|pair| pair.bytes)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub count: u64,
    pub bytes: u64,
}

/// The one-sided calls that the rank `from` has made on the windows of the rank `to`, whichever way the data went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct OneSided {
    pub from: u32,
    pub to: u32,
    pub operation: AccessKind,
    pub count: u64,
    pub bytes: u64,
}

/// The sends of `min_bytes` to `max_bytes` each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SizeClass {
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub count: u64,
    pub bytes: u64,
}

/// One process's waits for a lock by one path, while another path held it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LockRow {
    #[serde(serialize_with = "Function::serialize_name")]
    pub function: Function,
    pub rank: u32,
    pub pid: u32,
    pub site: Option<Frame>,
    pub path: CallPath,
    /// Where the holder released the lock.
    pub holder_site: Option<Frame>,
    pub holder_path: CallPath,
    pub count: u64,
    pub seconds: f64,
    /// The process is a child of the rank, so this is not the rank's time.
    #[serde(skip)]
    pub of_child: bool,
}

/// One process's waits by one path, which one thread has ended from one path. For a lock, that is the thread that held
/// it longest.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ThreadWaitRow {
    #[serde(serialize_with = "Function::serialize_name")]
    pub function: Function,
    pub rank: u32,
    pub pid: u32,
    pub site: Option<Frame>,
    pub path: CallPath,
    /// `None` if the waits timed out, were not needed, or were ended from outside the recording.
    pub woken_by: Option<u32>,
    pub waker_site: Option<Frame>,
    pub waker_path: CallPath,
    pub count: u64,
    pub seconds: f64,
    #[serde(skip)]
    pub is_lock: bool,
    #[serde(skip)]
    pub of_child: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RankTime {
    pub rank: u32,
    pub seconds: f64,
    /// The time in `MPI_Init`, `MPI_Finalize` and the other functions that start or end MPI.
    pub setup_seconds: f64,
    /// The time in all other MPI calls, summed over threads.
    pub mpi_seconds: f64,
    /// The time between failed polls, including sleep. It is part of the time outside MPI.
    pub polling_seconds: f64,
    /// The part of a range of time in which the rank has no timeline, so that nothing says what it did.
    pub unknown_seconds: f64,
}

impl RankTime {
    pub fn outside_seconds(&self) -> f64 {
        (self.seconds - self.setup_seconds - self.mpi_seconds - self.unknown_seconds).max(0.0)
    }

    /// False for a range of time that lies wholly outside the rank's timeline.
    pub fn is_known(&self) -> bool {
        self.unknown_seconds == 0.0 || self.unknown_seconds < self.seconds
    }
}
