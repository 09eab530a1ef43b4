//! What `status` finds out about a run, as values.

use std::fmt;
use std::sync::Arc;

use ranktrace_model::function::Kind;
use ranktrace_model::ledger::Symptom;
use ranktrace_model::{Function, Object};
use ranktrace_symbols::{CallPath, Frame, Unresolved};
use ranktrace_trace::Member;
use serde::{Serialize, Serializer};

/// The version of the JSON of `status` and `report`.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub state: RunState,
    pub command: Vec<String>,
    pub has_mpi: bool,
    /// The size of `MPI_COMM_WORLD`, or 1 without MPI.
    pub ranks: u32,
    pub ranks_missing: Vec<u32>,
    pub hosts: usize,
    /// True if every process ended normally and nothing is missing from the trace.
    pub complete: bool,
    pub seconds: f64,
    pub has_lost_events: bool,
    /// The number of processes that have called MPI, in a run in which none has become a rank yet.
    pub starting: usize,
    /// The ranks that neither live nor ended normally. Without MPI, 0 stands for the first process.
    pub dead: Vec<u32>,
    /// The number of ranks that ended normally.
    pub finalized: usize,
    /// The number of ranks that ran on after their recording had failed.
    pub unrecorded: usize,
    pub first_dead: Option<FirstDead>,
    /// The processes that have died of something that they did themselves.
    pub deaths: Vec<Death>,
    pub out_of_memory: Option<OutOfMemory>,
    /// The time since a call last began or ended. In an MPI job only MPI calls count.
    pub idle_seconds: Option<f64>,
    /// The causes of the deadlock. If the run is not deadlocked, they are only suspected.
    pub causes: Vec<Cause>,
    pub near_misses: Vec<NearMiss>,
    pub awaited: Vec<Awaited>,
    /// Sorted by rank, process and thread. A process that ended normally has none.
    pub stuck: Vec<Stuck>,
    /// Where the threads are. The groups that best explain a hang come first.
    pub groups: Vec<ThreadGroup>,
    /// What limits the answer, each with the processes that it concerns.
    pub caveats: Vec<(Caveat, Vec<Who>)>,
    /// The binaries for which call paths lack names or lines.
    pub unresolved: Vec<Unresolved>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    Running,
    #[default]
    Finished,
    Dead,
    /// Its processes wait for each other, and none can go on.
    Deadlocked,
    /// A process ran on after its recording had stopped, and no other is known to have died.
    Unknown,
}

impl RunState {
    /// The state as far as it follows from which processes live and how the others ended. `main_processes` are the
    /// ranks, or without MPI the first process: a child may be killed without harm to the job.
    pub fn from_liveness(main_processes: &[Member], any_is_running: bool) -> Self {
        if any_is_running {
            Self::Running
        } else if main_processes.iter().all(Member::ended_normally) {
            Self::Finished
        } else if main_processes.iter().all(|member| member.ended_normally() || member.outlived_its_trace()) {
            Self::Unknown
        } else {
            Self::Dead
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FirstDead {
    pub ranks: Vec<u32>,
    /// The other dead ranks.
    pub later: Vec<u32>,
    /// The time until the next death, if that is clearly later.
    pub lead_seconds: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Death {
    /// `None` for a process that has not started MPI.
    pub rank: Option<u32>,
    pub ending: Ending,
    /// The signal, if it is that of a crash.
    pub signal: Option<u8>,
    /// The MPI call that it died in if `is_inside`, and else its last one.
    pub function: Option<Function>,
    pub is_inside: bool,
    /// Which thread a signal has come from is not known.
    pub has_other_threads: bool,
    pub path: CallPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Format 1 does not have the code.
    Abort(Option<i32>),
    /// It died in a call that was wrong.
    Refused(Symptom),
    Crash,
    /// MPI has asked the launcher to end the job.
    Fatal,
    ExitInCall,
    NoFinalize,
}

impl Ending {
    /// Whether a rank may end like this because another has died.
    pub(crate) fn may_follow_another(self) -> bool {
        matches!(self, Self::Fatal | Self::ExitInCall | Self::NoFinalize)
    }
}

/// Whether a process brings this signal on itself: `SIGILL`, `SIGTRAP`, `SIGABRT`, `SIGBUS`, `SIGFPE`, `SIGSEGV` or
/// `SIGSYS`.
pub fn is_crash(signal: u8) -> bool {
    matches!(signal, 4..=8 | 11 | 31)
}

/// A process was killed while the memory under its limit was nearly used up.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OutOfMemory {
    /// The killed process that held the most. `None` if it is no rank.
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    /// Its private memory at its last flush, and that of all traced processes under the same limit.
    pub bytes: u64,
    pub together_bytes: u64,
    pub limit_bytes: u64,
    /// False if the limit is the host's memory.
    pub is_cgroup: bool,
}

/// Why a process may no longer be where it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caveat {
    RecordingFailed,
    NoSnapshot,
    LostEvents,
    /// Its pending operations did not fit in the snapshot.
    BriefSnapshot,
    /// A signal or a debugger has stopped it.
    Suspended,
    /// It lives, but its heartbeat has stopped.
    Silent,
    /// It counts as dead only since its heartbeat has stopped on another host.
    SilentElsewhere,
}

/// A call that is open, or a series of failed polls. Its fields are keys of `status --json` and `report --json`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stuck {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub thread: u32,
    #[serde(serialize_with = "Function::serialize_name")]
    pub function: Function,
    pub site: Option<Frame>,
    pub path: CallPath,
    /// The communicator and the tag are those of the first operation that holds the call up.
    pub communicator: Option<Communicator>,
    /// `None` also for `MPI_ANY_TAG`.
    pub tag: Option<i32>,
    /// The file that the thread has been in one system call on, for a while.
    pub file: Option<String>,
    pub seconds: f64,
    /// The ranks that it waits for. The list is cut short in jobs of over a thousand threads.
    pub waits_for: Vec<u32>,
    pub waits_for_count: usize,
    /// The thread that holds the lock, or is to be joined.
    pub waits_for_thread: Option<u32>,
    /// True if the call is part of a deadlock, or waits for one.
    pub deadlocked: bool,
}

/// A process, or one of its threads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Who {
    /// `None` for a process that is no rank.
    pub rank: Option<u32>,
    pub host: String,
    /// 0 if the process has no trace.
    pub pid: u32,
    /// The thread's number and tid, where naming the process would not be enough.
    pub thread: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    In(Function),
    Polling(Function),
    Outside {
        last: Option<Function>,
    },
    Finalized,
    #[default]
    Unknown,
    Untraced,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Liveness {
    /// The process lives, or it ended normally.
    #[default]
    Alive,
    Killed,
    /// Its recording failed.
    Unrecorded,
    /// It ended by `MPI_Abort`, or without `MPI_Finalize`.
    Exited,
}

/// Threads that are in the same state. Each list covers all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadGroup {
    /// Never empty.
    pub who: Vec<Who>,
    pub activity: Activity,
    pub liveness: Liveness,
    /// The path of the open call or, outside any call, of the last one.
    pub path: CallPath,
    /// The time since the last of the threads came there.
    pub seconds: Option<f64>,
    pub waits_for: Vec<u32>,
    /// True if any one of the ranks in `waits_for` could end the wait.
    pub waits_for_any: bool,
    /// Each rank and the one that it waits for, if each waits for just one.
    pub pairs: Vec<(u32, u32)>,
    pub holders: Vec<Who>,
    pub communicators: Vec<Communicator>,
    pub tags: Vec<i32>,
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Mismatch(Mismatch),
    Finalized {
        ranks: Vec<u32>,
        waiters: Vec<u32>,
    },
    /// Each step waits for the next, and the last for the first. `others` counts the further cycles through the same
    /// functions.
    Cycle {
        steps: Vec<CycleStep>,
        others: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct CycleStep {
    pub who: Who,
    pub function: Function,
}

/// A collective call on which the members disagree.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub communicator: Communicator,
    /// The call's place among the communicator's collectives, from 1.
    pub number: u64,
    /// The function that the first member called.
    pub function: Function,
    /// The function of the collective before this one, if all members have completed that.
    pub previous: Option<Function>,
    /// Two or more choices, each with the ranks that made it.
    pub choices: Vec<(Choice, Vec<u32>)>,
    /// The ranks that made a choice and have left the call.
    pub gone_on: Vec<u32>,
    pub absent: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Choice {
    Function(Function),
    /// A world rank.
    Root(u32),
    Bytes(u32),
}

/// A message that no receive takes, and a receive that waits for one much like it.
#[derive(Clone, Debug, PartialEq)]
pub struct NearMiss {
    /// The ranks whose receives have these tags. The other fields describe the first of them.
    pub receivers: Vec<u32>,
    pub sender: u32,
    pub from_any: bool,
    /// The communicator and tag of the receive, and those of the message.
    pub wanted: (Communicator, i32),
    pub sent: (Communicator, i32),
}

/// Ranks that others wait for, and that do not wait in MPI themselves.
#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    pub reason: Absence,
    pub ranks: Vec<u32>,
    pub waiters: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Absence {
    Dead,
    Outside,
    Polling,
    Untraced,
}

/// A communicator, a window or a file. Its name is `MPI_COMM_WORLD`, or like `communicator 3f2a (MPI_Comm_split, 4
/// ranks)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Communicator {
    /// The name that the program has given it, which replaces the number.
    pub name: Option<Arc<str>>,
    pub identity: u64,
    pub kind: Kind,
    pub made_by: Option<Function>,
    /// The size of an intercommunicator is that of both its groups together.
    pub size: u32,
    pub is_inter: bool,
}

impl Communicator {
    pub fn of(object: &Object) -> Self {
        let size = object.members.size().saturating_add(object.remote.as_ref().map_or(0, |remote| remote.size()));
        let Object { identity, kind, made_by, .. } = *object;
        Self {
            name: object.name.as_deref().map(Arc::from),
            identity,
            kind,
            made_by,
            size,
            is_inter: object.remote.is_some(),
        }
    }

    pub fn is_world(&self) -> bool {
        self.identity == Object::WORLD
    }
}

impl fmt::Display for Communicator {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let noun = match self.kind {
            _ if self.is_world() => return out.write_str("MPI_COMM_WORLD"),
            Kind::Communicator if self.made_by.is_none() && self.size == 1 => return out.write_str("MPI_COMM_SELF"),
            Kind::Communicator if self.is_inter => "intercommunicator",
            Kind::Communicator => "communicator",
            Kind::Window => "window",
            Kind::File => "file",
        };
        match &self.name {
            Some(name) => write!(out, "{noun} \"{name}\" (")?,
            None => write!(out, "{noun} {:04x} (", self.identity as u16)?,
        }
        self.made_by.iter().try_for_each(|maker| write!(out, "{}, ", maker.name()))?;
        write!(out, "{} rank{})", self.size, if self.size == 1 { "" } else { "s" })
    }
}

impl Serialize for Communicator {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
