//! What a trace says beside its timeline. Notes are stored by `postcard`, which knows variants by position and
//! fields by order: add variants at the end, and change a struct only with the format version.

use serde::{Deserialize, Serialize};

use crate::Function;
use crate::event::{ObjectId, Peer, RequestId, SiteId};
use crate::function::Kind;
use crate::marks::{Description, Label, MarkTotals};
use crate::snapshot::Sealed;
use crate::totals::Totals;
use crate::usage::Usage;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// The first of a process's notes.
    Process(Box<Process>),
    /// May follow the sites that use it.
    Module(Module),
    /// Precedes its use.
    Site(Site),
    /// Precedes its use.
    Object(Object),
    /// The record's thread starts, or is first seen. Threads count from 0.
    ThreadStart {
        tid: u32,
    },
    ThreadEnd,
    /// Everything up to here, without the calls still open. Replaces what was counted from the timeline so far.
    Totals(Box<Totals>),
    /// The process's events are incomplete from here on.
    Gap(Gap),
    /// The thread waited until now for room in its ring.
    Stalled {
        ns: u64,
    },
    /// A send was cancelled, so there is no message.
    Unsent {
        request: RequestId,
        site: SiteId,
        to: Peer,
        bytes: u64,
    },
    /// Everything up to here. Replaces the one before. Its sites precede it.
    Usage(Box<Usage>),
    /// From here on, states are defined with this format for the counts in their `Leave`s.
    CargoFormat(String),
    /// The one that counts follows the process's header. It is no part of the timeline.
    Snapshot(Sealed),
    /// The timeline goes on after [`Gap::Paused`]. `Post`s follow, outside any call, for the receives that were posted
    /// in the pause and are still pending.
    Resumed(Box<Unseen>),
    /// Calls of this function are in the totals alone, so in the timeline they look like computation. It precedes the
    /// first of them. What they complete is still written, outside any call, if its beginning was.
    Excluded(Function),
    /// Only in a merged file, before the timeline: the process's records were moved by this, to the run's common clock.
    Aligned(Alignment),
    /// Precedes its use.
    Label(Label),
    /// May follow the labels that it names, and come from another process.
    Described(Description),
    /// As [`Note::Totals`], which it follows. An open region has its time up to its thread's last boundary or gap.
    MarkTotals(Box<MarkTotals>),
    /// The whole process stood still for `ns` until about now: it was stopped by a signal, a debugger or a
    /// frozen control group. It is also written after the timeline's end.
    Suspended {
        ns: u64,
    },
    /// Precedes a [`Gap::Paused`] that the recorder made itself, because the file system was not taking its writes.
    WritesStalled,
    /// A read from a file, which an earlier call began at this site, got so many bytes less than it asked for.
    Unread {
        site: SiteId,
        bytes: u64,
    },
}

impl Note {
    /// Whether its record's time means anything. Readers neither use nor check those of the others.
    pub fn is_timed(&self) -> bool {
        !matches!(self, Self::Process(_) | Self::Snapshot(_) | Self::Aligned(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alignment {
    pub shift_ns: i64,
    /// Seconds per second.
    pub drift: f64,
    /// `None` if nothing bounds it.
    pub error_ns: Option<u64>,
}

/// What began in a pause, and so is missing from the timeline's numbering of messages and collectives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unseen {
    /// `None` if there were too many kinds to count.
    pub mail: Option<Vec<UnseenMail>>,
    /// How many [`Event::Collective`](crate::Event::Collective)s are missing, by the object's identity.
    pub collectives: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnseenMail {
    /// The communicator's identity.
    pub comm: u64,
    pub peer: Peer,
    pub tag: i32,
    pub sent: u64,
    /// Both posted and completed in the pause.
    pub received: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gap {
    /// The timeline has reached its size limit and ends. Totals go on.
    Limit,
    /// So many of the thread's events were dropped, up to now. They are missing from the totals too.
    Lost { events: u64 },
    /// `MPI_Pcontrol(0)`: until [`Note::Resumed`], calls are in the totals alone. Open calls have just been ended with
    /// [`Outcome::Open`](crate::Outcome::Open). What began before and completes now is written, outside any call.
    Paused,
    /// The rank is not among those that write a timeline, so it ends. Totals go on.
    Unselected,
    /// An [excluded](Note::Excluded) function sends or receives. The timeline goes on, but lacks some messages.
    Messages,
}

/// Tells a process from a later one with the same pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// In the kernel's ticks since boot.
    pub started: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// As of the heartbeat: the process may have died since.
    #[default]
    Running,
    /// `MPI_Finalize` has returned, and all up to then is written. The process may go on, or have died since.
    Finalized,
    /// The process called `exit`, `_exit` or `exec`, or returned from `main`, with MPI finalized or never started.
    Exited,
    /// It called `MPI_Abort`, or exited without `MPI_Finalize`.
    Aborted,
    /// It died without a word. All that it had recorded since its last flush has been taken from its rings.
    Killed,
    /// Recording failed, as on a full disk, and the process went on without it.
    Stopped,
}

impl State {
    /// The inverse of `state as u8`. Any other number gives [`State::Running`].
    pub fn from_number(number: u8) -> Self {
        let others = [Self::Finalized, Self::Exited, Self::Aborted, Self::Killed, Self::Stopped];
        others.into_iter().find(|&state| state as u8 == number).unwrap_or_default()
    }
}

/// A process's place in an MPI job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct World {
    pub rank: u32,
    pub size: u32,
    /// `Open MPI 4.1.4`.
    pub library: String,
    /// The launcher's name for this world. Hydra gives none.
    pub job: Option<String>,
}

/// The header of a process's trace. The recorder rewrites it at every flush. Its texts are cut to fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub parent: ProcessId,
    /// The unbroken line of ancestors that have the library preloaded, nearest first. They need not have a trace.
    pub ancestors: Vec<ProcessId>,
    pub host: String,
    /// Processes with the same one share a monotonic clock.
    pub boot_id: String,
    pub command: Vec<String>,
    /// `None` until `MPI_Init` has returned, and for a process without MPI.
    pub world: Option<World>,
    /// `tsc`, `monotonic` or `realtime`.
    pub clock: String,
    /// The host's monotonic clock at the records' time 0.
    pub origin_ns: i64,
    /// The host's wall clock at the records' time 0, since 1970.
    pub wall_origin_ns: i64,
    /// The host's monotonic clock when recording began.
    pub started_ns: i64,
    /// The host's monotonic clock at the last flush.
    pub heartbeat_ns: i64,
    pub state: State,
    /// Names the file in shared memory that holds its rings, if there is one.
    pub rings: Option<u64>,
}

/// A program or shared library, as it was when a call path first went through it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub id: u32,
    /// Absolute.
    pub path: Vec<u8>,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    pub size: u64,
    /// Since 1970.
    pub modified_ns: i64,
}

/// A return address. The call is the instruction before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// `None` for code that belongs to no file.
    pub module: Option<u32>,
    /// As in the module's ELF file, whatever address it was loaded at.
    pub address: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub id: SiteId,
    /// For the site where a lock was released: the call that waits for that kind of lock.
    pub call: Function,
    /// Innermost first, from the first frame outside the MPI's libraries and ours. At most [`Site::DEPTH`].
    pub frames: Vec<Frame>,
}

impl Site {
    pub const DEPTH: usize = 8;
}

/// A communicator, window or file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    /// The same in all member processes, and for no other object of the run.
    pub identity: u64,
    pub kind: Kind,
    /// `None` for the predefined communicators, and for objects whose creation was not seen.
    pub made_by: Option<Function>,
    pub members: Members,
    /// The other side of an intercommunicator.
    pub remote: Option<Members>,
}

impl Object {
    /// The `identity` of `MPI_COMM_WORLD`.
    pub const WORLD: u64 = 0;
}

/// The world ranks of a group's members in order, as arithmetic runs: most groups are one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Members(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Run {
    /// The group ranks that the run covers.
    start: u32,
    end: u32,
    first: i32,
    step: i32,
}

impl Run {
    #[inline(always)]
    fn at(&self, rank: u32) -> i32 {
        self.first.wrapping_add(self.step.wrapping_mul(rank.wrapping_sub(self.start) as i32))
    }
}

impl Members {
    pub fn size(&self) -> u32 {
        self.0.last().map_or(0, |run| run.end)
    }

    /// The world rank of the member with this rank in the group.
    #[inline(always)]
    pub fn get(&self, rank: u32) -> Option<Peer> {
        let run = match self.0.as_slice() {
            [only] => only,
            runs => runs.get(runs.partition_point(|run| run.end <= rank))?,
        };
        (rank < run.end).then(|| Peer(run.at(rank)))
    }
}

impl FromIterator<Peer> for Members {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (rank, Peer(peer)) in (0..).zip(peers) {
            match runs.last_mut() {
                Some(run) if run.start + 1 == rank => (run.step, run.end) = (peer.wrapping_sub(run.first), rank + 1),
                Some(run) if run.at(rank) == peer => run.end = rank + 1,
                _ => runs.push(Run { start: rank, end: rank + 1, first: peer, step: 0 }),
            }
        }
        Self(runs)
    }
}

impl Note {
    /// The note as stored.
    pub fn to_bytes(&self) -> Vec<u8> {
        // Only a sequence of unknown length can fail to serialize, and notes have none.
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// Bytes after the note are ignored, so a note may be padded.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
