//! The timeline: what a thread did, in world ranks and ids that hold for the whole process.
//!
//! Calls on one thread nest, as far as [`Function::hides`] lets them. An event belongs to the thread's innermost call.
//! Between a call's `Enter` and its `Leave` stand its operations (`Send`, `Post`, `Probe`, `Collective`, `Put`, `Get`,
//! `Sync`), at the time of its entry. What it completed (`Receive`, `Withdrawn`, `Completed`) follows at the time of
//! its return, and so does the `Get` of a blocking read from a file.

use serde::{Deserialize, Serialize};

use crate::Function;
use crate::files::FileId;
use crate::ids::{ObjectId, PostingId, RequestId, SiteId, WorldRank};
use crate::marks::Mark;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
#[repr(u8)]
pub enum Outcome {
    Returned,
    /// It returned an error, so its operations never happened. Usually they were not written either.
    Failed,
    /// The thread was cancelled in it, or left it by an exception or `longjmp`.
    Unwound,
    /// It was still open when the process or the timeline ended, or when events were lost.
    Open,
}

/// The thread that ended a wait, or that held a lock, and the site from which it signalled or unlocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Waker {
    /// `None` in trace format 1.
    pub thread: Option<u32>,
    /// `None` if it did so by ending, or by reaching an OpenMP barrier or region.
    pub site: Option<SiteId>,
}

impl std::hash::Hash for Waker {
    /// The recorder looks one up for each wait, so it is hashed as one word.
    #[inline(always)]
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        let [thread, site] = [self.thread, self.site.map(|site| site.0)].map(|it| u64::from(it.unwrap_or(u32::MAX)));
        hasher.write_u64(thread << 32 | site);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// With [`Function::MPI_polling`], a run of failed polls starts, and `site` is that of its first.
    Enter {
        call: Function,
        site: SiteId,
    },
    /// If there is a `request`, the call's operations other than `Post`s go on as that request and the next ones.
    Leave {
        call: Function,
        outcome: Outcome,
        request: Option<RequestId>,
        /// What the first four counters counted in the call, if they are read at calls. For Jumpshot to show.
        counts: Option<[u64; 4]>,
    },
    Send {
        comm: ObjectId,
        to: WorldRank,
        tag: i32,
        bytes: u64,
    },
    /// Every receive is posted first, a blocking one too. A matched probe posts the receive for its message.
    Post {
        comm: ObjectId,
        from: WorldRank,
        tag: i32,
        posting: PostingId,
    },
    /// With the true source, tag and size. Where MPI tells none, as for MPICH's `MPI_Isendrecv`, the size is the
    /// buffer's.
    Receive {
        posting: PostingId,
        from: WorldRank,
        tag: i32,
        bytes: u64,
    },
    /// A posted receive ends with no `Receive`. Unless it was `cancelled`, it was freed or truncated or failed, and
    /// may have taken a message unseen.
    Withdrawn {
        posting: PostingId,
        cancelled: bool,
    },
    Probe {
        comm: ObjectId,
        from: WorldRank,
        tag: i32,
    },
    /// All the object's members make this call. `bytes` is this rank's contribution.
    Collective {
        object: ObjectId,
        root: WorldRank,
        bytes: u64,
    },
    /// Data goes to a window or a file.
    Put {
        object: ObjectId,
        target: WorldRank,
        bytes: u64,
    },
    /// Data comes from a window or a file. If a read goes on after its call, these are the bytes that it asks for, and
    /// a [`Note::Unread`](crate::Note::Unread) takes back any that it does not get.
    Get {
        object: ObjectId,
        target: WorldRank,
        bytes: u64,
    },
    /// Some other use of a window or a file: a lock, a flush, the end of an epoch.
    Sync {
        object: ObjectId,
        target: WorldRank,
        /// True for an exclusive lock. Trace format 1 does not say.
        is_exclusive: bool,
    },
    /// A request ends: in the open call, unless it was `freed` while still going on.
    Completed {
        request: RequestId,
        freed: bool,
    },
    /// Part of a run of failed polls: `count` polls from one site, with `ns` inside them.
    Polled {
        site: SiteId,
        count: u32,
        ns: u64,
    },
    /// The open call waited for a lock, which this thread held longest meanwhile. If there is no such event, that is
    /// the thread of its `Woken`.
    Held(Waker),
    /// Another thread ended the open call's wait, `ago_ns` before this event.
    Woken {
        by: Waker,
        ago_ns: u64,
    },
    /// The object is not named again. Receives that were posted on it may still complete.
    Freed {
        object: ObjectId,
    },
    /// A region's boundary, a marker or a counter's value. It stands outside any call but a
    /// [scope](crate::Role::Scope).
    Mark(Mark),
    /// The open call, which is file I/O and ends now, has moved these bytes to or from this file.
    Accessed {
        file: FileId,
        bytes: u64,
    },
}

impl Event {
    /// Ends a call in the timeline that was not seen to return.
    pub const fn left_open(call: Function) -> Self {
        Self::Leave { call, outcome: Outcome::Open, request: None, counts: None }
    }
}
