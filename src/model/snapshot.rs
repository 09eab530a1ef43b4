//! Where a process stands as of its heartbeat: all that `status` needs, without the timeline.
//!
//! The recorder keeps one in the file's first block, and rewrites it at every flush. It goes on past any gap. Times
//! are the host's monotonic clock, as in [`Process`](crate::Process), and peers are world ranks.

use serde::{Deserialize, Serialize};

use crate::datatype::Reduction;
use crate::ids::{ObjectId, SiteId, WorldRank};
use crate::ledger::Symptom;
use crate::memory::MemoryUse;
use crate::object::Object;
use crate::stack::{Site, Stacks};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub extent: Extent,
    /// Events were dropped, so the operations and all counts may be wrong.
    pub lossy: bool,
    /// MPI provides `MPI_THREAD_MULTIPLE`, so another thread may call it while one waits.
    pub thread_multiple: bool,
    /// When any thread last entered or left an MPI call, or ended. Failed polls and polls of a window do not count.
    pub mpi_progress_ns: Option<i64>,
    /// The same for calls of any kind, but for waits with a time limit.
    pub progress_ns: i64,
    /// When a team last began a parallel region or passed a barrier.
    pub openmp_progress_ns: Option<i64>,
    /// The threads that are alive, in the order in which they were first seen.
    pub threads: Vec<Thread>,
    /// The operations that were not seen to complete, oldest first. MPI may have finished some: that shows only
    /// when the program waits or tests.
    pub operations: Vec<Operation>,
    /// The objects that are not freed, and the last few that are.
    pub objects: Vec<ObjectState>,
    /// The sites that are named here, by rising id.
    pub sites: Vec<Site>,
    /// The stacks of those sites, under ids that hold only here.
    pub stacks: Stacks,
    /// The threads that have been in one call on a file for a while, each with the file's path.
    pub files: Vec<(u32, Vec<u8>)>,
    /// `None` in format 1.
    pub memory: Option<MemoryUse>,
    /// The threads whose MPI calls have a symptom. Format 1 does not say.
    pub symptoms: Vec<(u32, Symptom)>,
}

/// Whether the snapshot fitted in its place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    #[default]
    Whole,
    /// It has no operations or objects, and perhaps not all threads. Once the process has stood still, the whole one
    /// is added to the file, in records that start at this byte.
    Brief { whole_at: Option<u64> },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Thread {
    /// The thread's number in the trace.
    pub thread: u32,
    pub tid: u32,
    /// It has made an MPI call.
    pub uses_mpi: bool,
    /// When it came to this location.
    pub since_ns: i64,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Location {
    /// In the program's own code, or in a wait that is not recorded. In a parallel region, `last` is that region's
    /// site.
    Outside {
        last: Option<SiteId>,
    },
    /// It is in a poll. Or it has made nothing but failed polls or polls of a window, and the last of them within a
    /// second.
    Polling {
        site: SiteId,
    },
    In {
        site: SiteId,
        awaits: Awaits,
    },
}

impl Location {
    /// The site of the call that the thread is in, or last left.
    pub fn site(&self) -> Option<SiteId> {
        match *self {
            Self::Outside { last } => last,
            Self::Polling { site } | Self::In { site, .. } => Some(site),
        }
    }
}

/// What an open call waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaits {
    /// Nothing that is recorded: as for a condition, `MPI_Finalize`, or more requests than are noted.
    Unknown,
    /// Requests, each as the indices of its operations in [`Snapshot::operations`]. A blocking call is one request.
    /// An active request with nothing to wait for, such as one with `MPI_PROC_NULL`, has no indices. The call returns
    /// when all have completed, or with `any`, one.
    Requests { requests: Vec<Vec<u32>>, any: bool },
    /// `holder` is a tid, perhaps of another process. Readers and spin locks leave none.
    Lock { address: u64, holder: Option<u32> },
    /// The end of the thread with this tid.
    Join { tid: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// The site of the call that began it, or for a persistent request, of the call that made it.
    pub site: SiteId,
    /// It may have been freed since.
    pub object: ObjectId,
    pub since_ns: i64,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Send {
        to: WorldRank,
        tag: i32,
        bytes: u64,
    },
    /// With [`WorldRank::ANY`] and [`ANY_TAG`](crate::ANY_TAG) for wildcards.
    Receive {
        from: WorldRank,
        tag: i32,
    },
    Probe {
        from: WorldRank,
        tag: i32,
    },
    /// The object's collective with this number, from 1. It is 0 for the start of a persistent one, which takes no
    /// place in that order.
    Collective {
        number: u64,
    },
    /// Any other use of a window or a file.
    Access {
        target: WorldRank,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectState {
    pub object: Object,
    /// How many collective calls this rank has entered on it. Making an object from it is one, and so is freeing it.
    pub collectives: u64,
    /// The last few collectives, oldest first.
    pub recent: Vec<Collective>,
    pub messages: Vec<PeerCounts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collective {
    pub site: SiteId,
    /// [`WorldRank::NONE`] if it has none, and within the root's group of an intercommunicator.
    pub root: WorldRank,
    /// The bytes of one member's block, where the standard has all members agree on that.
    pub size: Option<u32>,
    pub reduction: Reduction,
}

/// All messages so far between this rank and one peer, on one communicator, whose tags are of one class. A sender's
/// `sent` less its peer's `received` is what is under way. Classes keep this small where tags count up without end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerCounts {
    pub peer: WorldRank,
    /// From [`PeerCounts::class`].
    pub class: u8,
    /// Counted when they begin, less those that failed or were cancelled.
    pub sent: MessageCount,
    /// Counted when they complete.
    pub received: MessageCount,
}

impl PeerCounts {
    #[inline(always)]
    pub const fn class(tag: i32) -> u8 {
        (tag & 15) as u8
    }
}

/// A number of messages and the sum of their tags, both of which wrap round. Where two counts differ by one message,
/// the difference of the sums is its tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageCount {
    pub count: u32,
    pub tag_sum: u32,
}

impl Snapshot {
    /// When the process last made progress. Once it has called MPI, only that and OpenMP's regions count, since helper
    /// threads go on making calls while a job hangs.
    pub fn work_progress_ns(&self) -> i64 {
        self.mpi_progress_ns.map_or(self.progress_ns, |ns| ns.max(self.openmp_progress_ns.unwrap_or(ns)))
    }

    pub fn site(&self, id: SiteId) -> Option<&Site> {
        self.sites.binary_search_by_key(&id, |site| site.id).ok().map(|at| &self.sites[at])
    }

    /// Takes a site whose stack is one of `stacks`, with at most `depth` frames, unless it has that site.
    pub fn add_site(&mut self, site: &Site, stacks: &Stacks, depth: usize) {
        if let Err(at) = self.sites.binary_search_by_key(&site.id, |known| known.id) {
            self.sites.insert(at, Site { stack: self.stacks.import(stacks, site.stack, depth), ..*site });
        }
    }
}
