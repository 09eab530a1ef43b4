//! What MPI's request handles stand for. Kept by the flusher, which sees all threads in order and so needs no lock.
//!
//! A handle may stand for several requests at once: MPIs return one shared handle for all sends that finish at once,
//! and a handle may be given out again before the call that completed it has returned.
//!
//! The small types here are `Copy` so that the inner loop can keep them in registers.

use ranktrace_model::datatype::Reduction;
use ranktrace_model::snapshot::Action;
use ranktrace_model::{ANY_TAG, CommRank, Counts, Event, ObjectId, PostingId, RequestId, SiteId, WorldRank, rarely};
use ranktrace_ring::slot::{ANY_ROOM, Completion, Operation};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::objects::{Direction, Objects};

const RECENT: usize = 8;

/// An operation, in world ranks.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Op {
    pub operation: Operation,
    /// As in the slot.
    pub term: u8,
    pub site: SiteId,
    pub object: ObjectId,
    pub peer: WorldRank,
    /// For a collective, this is the size that its members must agree on, or -1.
    pub tag: i32,
    pub bytes: u64,
}

impl Op {
    /// Whether it is a transfer with a rank that the communicator does not have.
    pub fn names_nobody(&self) -> bool {
        let exists = self.peer.rank().is_some() || self.peer == WorldRank::OUTSIDE;
        match self.operation {
            Operation::Send => !exists,
            Operation::Post | Operation::PostWithoutStatus => !exists && self.peer != WorldRank::ANY,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Posted {
    pub posting: PostingId,
    pub from: WorldRank,
    pub tag: i32,
    /// The bytes of its buffer, or [`ANY_ROOM`].
    pub room: u32,
}

impl Posted {
    pub fn room(self) -> Option<(PostingId, u64)> {
        (self.room != ANY_ROOM).then_some((self.posting, self.room.into()))
    }
}

/// The operations behind one request.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pending {
    pub object: ObjectId,
    /// The site of the call that began it.
    pub site: SiteId,
    /// The same site, or for a persistent request that of the call which made it.
    pub made_at: SiteId,
    pub posted: Option<Posted>,
    /// The last of its operations other than the receive.
    pub action: Option<Action>,
    /// How many operations it has other than the receive. Their ids count up from `request`.
    pub others: u8,
    pub request: RequestId,
    pub since: i64,
}

impl Pending {
    /// Takes out the receive: all that a blocking call has to complete.
    #[inline(always)]
    pub fn take_receive(&mut self) -> Self {
        Self { object: self.object, posted: self.posted.take(), ..Self::default() }
    }

    /// Rises in the order of beginning.
    pub fn order(&self) -> impl Ord + use<> {
        (self.since, self.posted.map(|posted| posted.posting), self.request)
    }

    pub fn actions(&self) -> impl Iterator<Item = Action> + use<> {
        self.action.into_iter().chain(self.posted.map(|Posted { from, tag, .. }| Action::Receive { from, tag }))
    }
}

/// How a request ended, and what its status said.
#[derive(Clone, Copy)]
pub struct RequestEnd {
    pub completion: Completion,
    pub source: CommRank,
    pub tag: i32,
    pub bytes: u64,
}

/// An operation whose size is settled only when it ends.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Expected {
    /// The site of the call that began it.
    pub site: SiteId,
    /// The size of its buffer.
    pub bytes: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Requests {
    pub objects: Objects,
    /// The newest requests, oldest first: most are completed soon, and need never be hashed.
    recent: Vec<(u64, Pending)>,
    /// The older requests by handle, oldest first. Empty lists stay for a while, since handles come back.
    pending: FxHashMap<u64, Vec<Pending>>,
    /// The size of `pending` at which its empty lists are dropped.
    prune_at: usize,
    /// The persistent requests.
    templates: FxHashMap<u64, Op>,
    /// The reads from files, and the receives without a status, that are under direction as requests.
    pub expected: FxHashMap<RequestId, Expected>,
    /// By file: the split collective read that has begun. MPI allows only one at a time.
    pub split_reads: FxHashMap<ObjectId, Expected>,
    last_posting: u32,
    last_request: u32,
}

impl Requests {
    #[inline(always)]
    pub fn next_posting(&mut self) -> PostingId {
        self.last_posting = self.last_posting.wrapping_add(1);
        PostingId(self.last_posting)
    }

    /// Numbers a receive. One for any source holds its communicator, whose members will be needed to name the source.
    #[inline(always)]
    pub fn post(&mut self, comm: ObjectId, from: WorldRank) -> PostingId {
        if from == WorldRank::ANY {
            self.objects.hold(comm);
        }
        self.next_posting()
    }

    /// Lets go of what [`Requests::post`] has held.
    #[inline(always)]
    pub fn unpost(&mut self, comm: ObjectId, from: WorldRank) {
        if from == WorldRank::ANY {
            self.objects.release(comm);
        }
    }

    /// Adds an operation to what a call has begun. That of a persistent request is `started` at a site.
    pub fn add(&mut self, op: Op, started: Option<SiteId>, pending: &mut Pending, mut emit: impl FnMut(&Event)) {
        let Op { operation, term, site, object, peer, tag, bytes } = op;
        (pending.object, pending.site, pending.made_at) = (object, started.unwrap_or(site), site);
        match operation {
            Operation::Post | Operation::PostWithoutStatus => {
                let posting = self.post(object, peer);
                emit(&Event::Post { comm: object, from: peer, tag, posting });
                pending.posted = Some(Posted { posting, from: peer, tag, room: bytes.try_into().unwrap_or(ANY_ROOM) });
                return;
            }
            Operation::Probe => {
                pending.action = Some(Action::Probe { from: peer, tag });
                return emit(&Event::Probe { comm: object, from: peer, tag });
            }
            Operation::Send => {
                emit(&Event::Send { comm: object, to: peer, tag, bytes });
                pending.action = Some(Action::Send { to: peer, tag, bytes });
                self.objects.count_message(Direction::Sent, object, peer, tag, 1);
            }
            Operation::Collective => {
                emit(&Event::Collective { object, root: peer, bytes });
                started.inspect(|_| self.objects.recount_collectives(object, 1));
                let number = if started.is_some() {
                    0
                } else {
                    self.objects.enter_collective(object, site, (peer, tag, Reduction(term))).0
                };
                pending.action = Some(Action::Collective { number });
            }
            Operation::Put | Operation::Get | Operation::Read | Operation::Sync => {
                emit(&match operation {
                    Operation::Put => Event::Put { object, target: peer, bytes },
                    Operation::Get | Operation::Read => Event::Get { object, target: peer, bytes },
                    _ => Event::Sync { object, target: peer, is_exclusive: tag != 0 },
                });
                pending.action = Some(Action::Access { target: peer });
            }
        }
        pending.others = pending.others.wrapping_add(1);
    }

    /// The request's send or collective did not happen after all.
    pub fn undo(&mut self, pending: &Pending) {
        match pending.action {
            Some(Action::Send { to, tag, .. }) => {
                self.objects.count_message(Direction::Sent, pending.object, to, tag, -1)
            }
            Some(Action::Collective { number: 1.. }) => self.objects.undo_collective(pending.object),
            _ => {}
        }
    }

    /// Ends a request's operations.
    pub fn end(&mut self, pending: Pending, ending: RequestEnd, mut emit: impl FnMut(&Event)) {
        let RequestEnd { completion, source, tag, bytes } = ending;
        if let Some(Posted { posting, from: asked, tag: posted_tag, .. }) = pending.posted {
            let comm = pending.object;

            let tag = if posted_tag == ANY_TAG { tag } else { posted_tag };
            let from = self.objects.source(comm, asked, source);
            self.unpost(comm, asked);
            match completion {
                Completion::Done => {
                    self.objects.count_message(Direction::Received, comm, from, tag, 1);
                    emit(&Event::Receive { posting, from, tag, bytes });
                }
                _ => emit(&Event::Withdrawn { posting, cancelled: completion == Completion::Cancelled }),
            }
        }
        let mut request = pending.request;

        for _ in 0..pending.others {
            emit(&Event::Completed { request, freed: completion == Completion::Freed });
            request = request.next();
        }
    }

    /// Files a request under its handle. Returns the id of its first operation beside a receive.
    #[inline(always)]
    pub fn begin(&mut self, handle: u64, pending: Pending, now: i64) -> Option<RequestId> {
        let request = RequestId(self.last_request).next();
        for _ in 0..pending.others {
            self.last_request = RequestId(self.last_request).next().0;
        }
        self.put(handle, Pending { request, since: now, ..pending });
        (pending.others != 0).then_some(request)
    }

    #[inline(always)]
    pub fn put(&mut self, handle: u64, pending: Pending) {
        if self.recent.len() >= RECENT {
            self.spill();
        }
        self.recent.push((handle, pending));
    }

    #[inline(never)]
    fn spill(&mut self) {
        if self.pending.len() >= self.prune_at {
            self.pending.retain(|_, requests| !requests.is_empty());
            self.prune_at = 2 * self.pending.len() + 1024;
        }
        for (handle, pending) in self.recent.drain(..) {
            // Nearly every handle stands for one request, and a million may be pending.
            self.pending.entry(handle).or_insert_with(|| Vec::with_capacity(1)).push(pending);
        }
    }

    /// Removes the request that [`Requests::find`] gives.
    pub fn take(&mut self, handle: u64, entered: i64) -> Option<Pending> {
        self.find(handle, entered)?;
        Some(self.recent.pop()?.1)
    }

    /// The request that a call which began at `entered` means by this handle: the latest one from before then. If a
    /// completion went unseen, its request thus stays behind and spoils no later one.
    #[inline(always)]
    pub fn find(&mut self, handle: u64, entered: i64) -> Option<&Pending> {
        let is_meant = |(recent, request): &(u64, Pending)| *recent == handle && request.since <= entered;
        if !self.recent.last().is_some_and(is_meant) {
            rarely();
            match self.recent.iter().rposition(is_meant) {
                Some(found) => (found + 1..self.recent.len()).for_each(|at| self.recent.swap(at - 1, at)),
                None => self.fetch_older(handle, entered)?,
            }
        }
        Some(&self.recent.last()?.1)
    }

    /// Takes the request that has just been found.
    #[inline(always)]
    pub fn forget_found(&mut self) {
        self.recent.pop();
    }

    #[inline(never)]
    fn fetch_older(&mut self, handle: u64, entered: i64) -> Option<()> {
        if self.recent.iter().any(|(recent, _)| *recent == handle) {
            self.spill();
        }
        let requests = self.pending.get_mut(&handle).filter(|requests| !requests.is_empty())?;
        // Two cores' clocks may differ by enough that none seems to be from before.
        let index = requests.iter().rposition(|request| request.since <= entered).unwrap_or(0);
        self.recent.push((handle, requests.remove(index)));
        Some(())
    }

    /// The requests that have begun, with their handles.
    pub fn all(&self) -> impl Iterator<Item = (u64, Pending)> {
        let older = self.pending.iter().flat_map(|(&handle, requests)| requests.iter().map(move |&one| (handle, one)));
        older.chain(self.recent.iter().copied())
    }

    /// How many operations and counts a snapshot would have, counting to about `most`.
    pub fn rows(&self, most: usize) -> usize {
        self.all().take(most).count() + self.objects.rows(most)
    }

    /// `None` if it has more than this many [rows](Requests::rows).
    pub fn counts(&self, most: usize) -> Option<Counts> {
        (self.rows(most) < most).then(|| self.objects.counts())
    }

    /// The `Post`s of the receives that have begun as requests, each with its call's site.
    pub fn pending_receives(&self) -> impl Iterator<Item = (SiteId, Event)> {
        self.all().filter_map(|(_, Pending { object: comm, site, posted, .. })| {
            posted.map(|Posted { posting, from, tag, .. }| (site, Event::Post { comm, from, tag, posting }))
        })
    }

    pub fn last_posting(&self) -> PostingId {
        PostingId(self.last_posting)
    }

    /// Making a persistent collective takes a place in the order of collectives.
    pub fn prepare_template(&mut self, op: Op) -> Op {
        if op.operation == Operation::Collective {
            self.objects.enter_collective(op.object, op.site, (op.peer, op.tag, Reduction(op.term)));
            self.objects.recount_collectives(op.object, -1);
        }
        op
    }

    pub fn template_sites(&self) -> impl Iterator<Item = SiteId> {
        self.templates.values().map(|op| op.site)
    }

    pub fn has_template(&self, handle: u64) -> bool {
        self.templates.contains_key(&handle)
    }

    pub fn define_template(&mut self, handle: u64, op: Op) {
        self.objects.hold(op.object);
        self.templates.insert(handle, op);
    }

    /// The persistent request whose handle has gone from `old` to `new`.
    pub fn template(&mut self, old: u64, new: u64) -> Option<Op> {
        if old != new {
            let op = self.templates.remove(&old)?;
            self.templates.insert(new, op);
        }
        self.templates.get(&new).copied()
    }

    pub fn free_template(&mut self, handle: u64) {
        if let Some(op) = self.templates.remove(&handle) {
            self.objects.release(op.object);
        }
    }
}
