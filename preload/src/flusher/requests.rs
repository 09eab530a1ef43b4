//! What MPI's request handles stand for. Kept by the flusher, which sees all threads in order and so needs no lock.
//!
//! A handle may stand for several requests at once: MPIs return one shared handle for all sends that finish at once,
//! and a handle may be given out again before the call that completed it has returned.

use std::cell::Cell;
use std::rc::Rc;

use ranktrace_schema::slot::Operation;
use ranktrace_schema::{Members, Object, ObjectId, Peer, PostingId, RequestId, SiteId};
use rustc_hash::FxHashMap;

const RECENT: usize = 8;

/// A communicator, window or file. Requests keep it alive after it is freed.
pub struct Known {
    pub id: ObjectId,
    /// Whom ranks in calls refer to: the remote group, if there is one.
    peers: Members,
    /// Persistent requests on it. Readers are told that it is freed only once the last is.
    templates: Cell<u32>,
    freed: Cell<bool>,
}

impl Known {
    /// Negative ranks are [`Peer`]'s constants already.
    #[inline(always)]
    pub fn world_rank(&self, rank: i32) -> Peer {
        u32::try_from(rank).map_or(Peer(rank), |rank| self.peers.get(rank).unwrap_or(Peer::OUTSIDE))
    }
}

#[derive(Clone, Copy)]
pub struct Op {
    pub operation: Operation,
    pub object: ObjectId,
    pub peer: Peer,
    pub tag: i32,
    pub bytes: u64,
}

/// A persistent request.
pub struct Template {
    pub op: Op,
    pub object: Rc<Known>,
}

pub struct Posted {
    pub posting: PostingId,
    /// Kept only if `from` is a wildcard.
    pub comm: Option<Rc<Known>>,
    pub from: Peer,
    pub tag: i32,
}

#[derive(Clone, Copy)]
pub struct Sent {
    pub site: SiteId,
    pub to: Peer,
    pub bytes: u64,
}

/// The operations behind one request.
pub struct Pending {
    pub posted: Option<Posted>,
    pub sent: Option<Sent>,
    /// How many there are beside the receive. Their ids count up from `request`.
    pub others: u32,
    pub request: RequestId,
    pub since: i64,
}

impl Default for Pending {
    fn default() -> Self {
        Self { posted: None, sent: None, others: 0, request: RequestId(0), since: 0 }
    }
}

#[derive(Default)]
pub struct Requests {
    objects: FxHashMap<u32, Rc<Known>>,
    /// The one used last.
    favourite: Option<Rc<Known>>,
    /// The newest requests, oldest first: most are completed soon, and never need be hashed.
    recent: Vec<(u64, Pending)>,
    /// The others, oldest first. Empty lists stay for a while, since handles come back.
    pending: FxHashMap<u64, Vec<Pending>>,
    /// The size of `pending` at which its empty lists are dropped.
    prune_at: usize,
    templates: FxHashMap<u64, Rc<Template>>,
    last_posting: u32,
    last_request: u32,
}

impl Requests {
    pub fn define_object(&mut self, object: &Object) {
        let peers = object.remote.as_ref().unwrap_or(&object.members).clone();
        self.objects.insert(
            object.id.0,
            Rc::new(Known { id: object.id, peers, templates: Cell::new(0), freed: Cell::new(false) }),
        );
    }

    #[inline(always)]
    pub fn object(&mut self, id: u32) -> Option<&Rc<Known>> {
        if self.favourite.as_ref().is_none_or(
            #[inline(always)]
            |object| object.id.0 != id,
        ) {
            self.choose_favourite(id);
        }
        self.favourite.as_ref()
    }

    #[inline(never)]
    fn choose_favourite(&mut self, id: u32) {
        self.favourite = self.objects.get(&id).cloned();
    }

    /// Returns whether readers may forget the object now.
    pub fn free_object(&mut self, id: u32) -> bool {
        self.objects.remove(&id).is_some_and(|object| {
            object.freed.set(true);
            object.templates.get() == 0
        })
    }

    #[inline(always)]
    pub fn next_posting(&mut self) -> PostingId {
        self.last_posting = self.last_posting.wrapping_add(1);
        PostingId(self.last_posting)
    }

    /// Files a request under its handle. Returns the id of its first operation beside a receive.
    #[inline(always)]
    pub fn begin(&mut self, handle: u64, pending: Pending, now: i64) -> Option<RequestId> {
        let request = RequestId(self.last_request).next();
        for _ in 0..pending.others {
            self.last_request = RequestId(self.last_request).next().0;
        }
        let first = (pending.others != 0).then_some(request);
        self.put(handle, Pending { request, since: now, ..pending });
        first
    }

    #[inline(always)]
    pub fn put(&mut self, handle: u64, pending: Pending) {
        if self.recent.len() == RECENT {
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
        self.recent.drain(..).for_each(|(handle, pending)| self.pending.entry(handle).or_default().push(pending));
    }

    /// The request that a call which began at `entered` means by this handle: the latest one from before then. If a
    /// completion went unseen, its request thus stays behind and spoils no later one.
    #[inline(always)]
    pub fn take(&mut self, handle: u64, entered: i64) -> Option<Pending> {
        match self.recent.last() {
            Some((last, request)) if *last == handle && request.since <= entered => {
                self.recent.pop().map(|last| last.1)
            }
            _ => self.search(handle, entered),
        }
    }

    #[inline(never)]
    fn search(&mut self, handle: u64, entered: i64) -> Option<Pending> {
        if let Some(index) =
            self.recent.iter().rposition(|(recent, request)| *recent == handle && request.since <= entered)
        {
            return Some(self.recent.remove(index).1);
        }
        if self.recent.iter().any(|(recent, _)| *recent == handle) {
            self.spill();
        }
        let requests = self.pending.get_mut(&handle).filter(|requests| !requests.is_empty())?;
        // Two cores' clocks may differ by enough that none seems to be from before.
        Some(requests.remove(requests.iter().rposition(|request| request.since <= entered).unwrap_or(0)))
    }

    pub fn define_template(&mut self, handle: u64, op: Op) {
        if let Some(object) = self.object(op.object.0).cloned() {
            object.templates.update(|count| count + 1);
            self.templates.insert(handle, Rc::new(Template { op, object }));
        }
    }

    /// The persistent request whose handle has gone from `old` to `new`.
    pub fn template(&mut self, old: u64, new: u64) -> Option<Rc<Template>> {
        if old != new {
            let template = self.templates.remove(&old)?;
            self.templates.insert(new, template);
        }
        self.templates.get(&new).cloned()
    }

    /// Returns the object that readers may forget now, if any.
    pub fn free_template(&mut self, handle: u64) -> Option<ObjectId> {
        let object = &self.templates.remove(&handle)?.object;
        object.templates.update(|count| count - 1);
        (object.freed.get() && object.templates.get() == 0).then_some(object.id)
    }
}
