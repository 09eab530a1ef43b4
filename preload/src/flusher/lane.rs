//! Turns one thread's slots into events: ticks into time, handles into requests, and ranks into world ranks.

use std::rc::Rc;
use std::sync::atomic::Ordering;

use ranktrace_schema::ring::Consumer;
use ranktrace_schema::slot::{Completion, Exit, Operation, Slot};
use ranktrace_schema::{Call, Event, Gap, Note, ObjectId, Outcome, Peer, SiteId};
use rustc_hash::FxHashMap;

use super::names::{Aliases, Names};
use super::requests::{Known, Op, Pending, Posted, Requests, Sent};
use super::trace::Trace;
use crate::channel::Channel;
use crate::clock::Scale;

/// Slots per turn, so that the file's buffer and size limit are looked at often enough.
const TURN: usize = 512;

/// What all lanes share.
pub struct Ledger {
    pub trace: Trace,
    pub scale: Scale,
    /// The uncontended locks of threads that have ended.
    pub retired_locks: u64,
    names: Names,
    requests: Requests,
    /// By thread.
    lock_waits: FxHashMap<u32, LockWait>,
}

impl Ledger {
    pub fn new(trace: Trace, scale: Scale) -> Self {
        Self {
            trace,
            scale,
            retired_locks: 0,
            names: Names::default(),
            requests: Requests::default(),
            lock_waits: FxHashMap::default(),
        }
    }
}

struct LockWait {
    lock: u64,
    /// When the wait began, or the lock last changed hands.
    since: i64,
    /// The longest hold so far, and where it ended.
    longest: Option<(i64, SiteId)>,
}

#[derive(Clone, Copy)]
struct Open {
    call: Call,
    site: SiteId,
    since: i64,
    awaits_lock: bool,
}

pub struct Lane {
    thread: u32,
    channel: &'static Channel,
    consumer: Consumer<'static>,
    /// Whether the thread had closed its channel at the last refresh.
    closed: bool,
    /// The time of the last slot that had one. It never goes back.
    now: i64,
    aliases: Aliases,
    open: Option<Open>,
    /// What the open call's own operations have begun.
    own: Pending,
    /// The operation of an open call that makes a persistent request.
    template: Option<Op>,
    /// The persistent requests that the open call has started.
    started: Vec<(u64, Pending)>,
    /// A note that is coming in, and how many of its bytes are still to come.
    note: (Vec<u8>, u32),
}

impl Lane {
    pub fn new(thread: u32, channel: &'static Channel) -> Self {
        Self {
            thread,
            channel,
            consumer: Consumer::new(channel.ring()),
            closed: false,
            now: 0,
            aliases: Aliases::default(),
            open: None,
            own: Pending::default(),
            template: None,
            started: Vec::new(),
            note: (Vec::new(), 0),
        }
    }

    pub fn refresh(&mut self) {
        // Acquire: pairs with the Release in `thread::farewell`.
        self.closed = self.channel.closed.load(Ordering::Acquire);
        self.consumer.refresh();
    }

    pub fn uncontended_locks(&self) -> u64 {
        self.channel.uncontended_locks.get()
    }

    /// When the next slot is due: at once, if it has no time or one after the `present`.
    pub fn next_ticks(&self, present: u64) -> Option<u64> {
        let ticks = Slot::from_words(self.consumer.peek(0)?).and_then(|slot| slot.ticks());
        Some(ticks.filter(|&ticks| ticks <= present).unwrap_or(0))
    }

    /// Takes a turn's slots, up to the first with a time after `bound`.
    #[inline(never)]
    pub fn digest(&mut self, ledger: &mut Ledger, bound: u64, present: u64) {
        for _ in 0..TURN {
            let Some(words) = self.consumer.peek(0) else { break };
            let is_due = |ticks| ticks <= bound || ticks > present;
            if Slot::visit(
                words,
                #[inline(always)]
                |slot| self.take(slot, ledger, is_due),
            ) == Some(false)
            {
                break;
            }
            self.consumer.advance();
        }
        self.consumer.release();
    }

    /// Returns false, and does nothing, if the slot is not due.
    #[inline(always)]
    fn take(&mut self, slot: Slot, ledger: &mut Ledger, is_due: impl Fn(u64) -> bool) -> bool {
        if let Some(ticks) = slot.ticks() {
            if !is_due(ticks) {
                return false;
            }
            self.now = self.now.max(ledger.scale.ns(ticks));
        }
        match slot {
            Slot::Enter { site, lock, .. } => self.enter(ledger, site, None, lock),
            Slot::Op { operation, object, peer, tag, bytes } => self.op(ledger, operation, object, peer, tag, bytes),
            Slot::Leave { exit, handle, .. } => {
                let outcome = match exit {
                    Exit::Returned => Outcome::Returned,
                    Exit::Failed => Outcome::Failed,
                    Exit::Unwound => Outcome::Unwound,
                };
                self.leave(ledger, outcome, handle);
            }
            Slot::Completing { .. } => {}
            Slot::Completed { completion, source, tag, handle, bytes } => {
                self.complete(ledger, completion, handle, source, tag, bytes)
            }
            _ => self.take_rare(slot, ledger),
        }
        true
    }

    #[inline(never)]
    fn take_rare(&mut self, slot: Slot, ledger: &mut Ledger) {
        match slot {
            Slot::Started { old, new } => self.start(ledger, old, new),
            Slot::Renamed { old, new } => {
                if let Some(pending) = ledger.requests.take(old, self.now) {
                    ledger.requests.put(new, pending);
                }
            }
            Slot::Polling { site, .. } => self.enter(ledger, site, Some(Call::MPI_polling), 0),
            Slot::Polled { site, count, inside } => {
                if let Some((_, site)) = self.aliases.site(site).filter(|_| self.open.is_some()) {
                    self.emit(ledger, Event::Polled { site, count, ns: ledger.scale.duration_ns(inside) });
                }
            }
            Slot::Released { site, lock, .. } => {
                let Some((_, site)) = self.aliases.site(site) else { return };
                for wait in ledger.lock_waits.values_mut().filter(|wait| wait.lock == lock) {
                    wait.longest = wait.longest.max(Some((self.now - wait.since, site)));
                    wait.since = wait.since.max(self.now);
                }
            }
            Slot::Freed { object, .. } => {
                if ledger.requests.free_object(object) {
                    self.emit(ledger, Event::Freed { object: ObjectId(object) });
                }
            }
            Slot::Chunk { left, first, second, third } => self.chunk(ledger, left, [first, second, third]),
            Slot::Stalled { ticks, since } => {
                self.note(ledger, Note::Stalled { ns: ledger.scale.duration_ns(ticks.wrapping_sub(since)) })
            }
            Slot::Lost { events, .. } => self.lose(ledger, events),
            Slot::ThreadStart { tid, .. } => self.note(ledger, Note::ThreadStart { tid }),
            Slot::ThreadEnd { .. } => {
                self.leave_rarely(ledger, Outcome::Unwound);
                self.note(ledger, Note::ThreadEnd);
            }
            Slot::Enter { .. }
            | Slot::Op { .. }
            | Slot::Leave { .. }
            | Slot::Completing { .. }
            | Slot::Completed { .. } => {}
        }
    }

    #[inline(always)]
    fn emit(&self, ledger: &mut Ledger, event: Event) {
        ledger.trace.event(self.thread, self.now, &event);
    }

    fn note(&self, ledger: &mut Ledger, note: Note) {
        ledger.trace.note(self.thread, self.now, &note);
    }

    fn lose(&mut self, ledger: &mut Ledger, events: u64) {
        self.leave_rarely(ledger, Outcome::Open);
        self.note = (Vec::new(), 0);
        self.note(ledger, Note::Gap(Gap::Lost { events }));
    }

    fn chunk(&mut self, ledger: &mut Ledger, left: u32, words: [u64; 3]) {
        let (bytes, expected) = &mut self.note;
        if left != *expected {
            bytes.clear();
        }
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()).take(left as usize));
        *expected = left.saturating_sub(24);
        let note = match (*expected == 0).then(|| Note::from_bytes(bytes)).flatten() {
            Some(Note::Module(module)) => ledger.names.module(&mut self.aliases, module),
            Some(Note::Site(site)) => ledger.names.site(&mut self.aliases, site),
            Some(Note::Object(object)) => {
                ledger.requests.define_object(&object);
                Some(Note::Object(object))
            }
            _ => None,
        };
        note.into_iter().for_each(|note| self.note(ledger, note));
    }

    #[inline(always)]
    fn enter(&mut self, ledger: &mut Ledger, site: u32, state: Option<Call>, lock: u64) {
        if self.open.is_some() {
            self.leave_rarely(ledger, Outcome::Unwound);
        }
        let Some((call, site)) = self.aliases.site(site) else { return self.lose(ledger, 1) };
        let call = state.unwrap_or(call);
        self.open = Some(Open { call, site, since: self.now, awaits_lock: lock != 0 });
        if lock != 0 {
            ledger.lock_waits.insert(self.thread, LockWait { lock, since: self.now, longest: None });
        }
        self.emit(ledger, Event::Enter { call, site });
    }

    /// Whether the ring shows already that the open call fails, so that its operations need not be written.
    #[inline(always)]
    fn is_doomed(&self) -> bool {
        (1..)
            .map_while(
                #[inline(always)]
                |ahead| self.consumer.peek(ahead),
            )
            .find(|words| !Slot::is_op(words))
            .is_some_and(|words| Slot::is_failure(&words))
    }

    #[inline(always)]
    fn op(&mut self, ledger: &mut Ledger, operation: Operation, object: u32, peer: i32, tag: i32, bytes: u64) {
        let Some(open) = self.open.filter(|_| !self.is_doomed()) else { return };
        // Its definition was dropped.
        let Some(object) = ledger.requests.object(object) else {
            return self.note(ledger, Note::Gap(Gap::Lost { events: 1 }));
        };
        let op = Op { operation, object: object.id, peer: object.world_rank(peer), tag, bytes };
        if open.call.spec().persistent {
            self.template = Some(op);
            return;
        }
        let comm = (op.peer == Peer::ANY).then(
            #[inline(always)]
            || object.clone(),
        );
        Self::begin(
            op,
            comm,
            open.site,
            &mut self.own,
            &mut ledger.requests,
            #[inline(always)]
            |event| ledger.trace.event(self.thread, self.now, event),
        );
    }

    #[inline(always)]
    fn begin(
        op: Op,
        comm: Option<Rc<Known>>,
        site: SiteId,
        pending: &mut Pending,
        requests: &mut Requests,
        mut emit: impl FnMut(&Event),
    ) {
        let Op { operation, object, peer, tag, bytes } = op;
        match operation {
            Operation::Post => {
                let posting = requests.next_posting();
                emit(&Event::Post { comm: object, from: peer, tag, posting });
                pending.posted = Some(Posted { posting, comm, from: peer, tag });
                return;
            }
            Operation::Probe => return emit(&Event::Probe { comm: object, from: peer, tag }),
            Operation::Send => {
                emit(&Event::Send { comm: object, to: peer, tag, bytes });
                pending.sent = Some(Sent { site, to: peer, bytes });
            }
            Operation::Collective => emit(&Event::Collective { object, root: peer, bytes }),
            Operation::Put => emit(&Event::Put { object, target: peer, bytes }),
            Operation::Get => emit(&Event::Get { object, target: peer, bytes }),
            Operation::Sync => emit(&Event::Sync { object, target: peer }),
        }
        pending.others += 1;
    }

    fn start(&mut self, ledger: &mut Ledger, old: u64, new: u64) {
        let Some((open, template)) = self.open.zip(ledger.requests.template(old, new)) else { return };
        let mut pending = Pending::default();
        let comm = (template.op.peer == Peer::ANY).then(|| template.object.clone());
        Self::begin(template.op, comm, open.site, &mut pending, &mut ledger.requests, |event| {
            ledger.trace.event(self.thread, self.now, event)
        });
        self.started.push((new, pending));
    }

    #[inline(always)]
    fn complete(
        &mut self,
        ledger: &mut Ledger,
        completion: Completion,
        handle: u64,
        source: i32,
        tag: i32,
        bytes: u64,
    ) {
        let Some(open) = self.open else { return };
        let pending = if handle == 0 {
            Some(Pending { posted: self.own.posted.take(), ..Pending::default() })
        } else {
            ledger.requests.take(handle, open.since)
        };
        if let Some(Pending { posted, sent, others, mut request, .. }) = pending {
            if let Some(Posted { posting, comm, from, tag: posted_tag }) = posted {
                // The status of a combined request may be its send's, so it is asked only about wildcards.
                let from = comm.map_or(
                    from,
                    #[inline(always)]
                    |comm| comm.world_rank(source),
                );
                let tag = if posted_tag == ranktrace_schema::ANY_TAG { tag } else { posted_tag };
                match completion {
                    Completion::Done => self.emit(ledger, Event::Receive { posting, from, tag, bytes }),
                    _ => {
                        self.emit(ledger, Event::Withdrawn { posting, cancelled: completion == Completion::Cancelled })
                    }
                }
            }
            if let Some(Sent { site, to, bytes }) = sent.filter(|_| completion == Completion::Cancelled) {
                self.note(ledger, Note::Unsent { request, site, to, bytes });
            }
            for _ in 0..others {
                self.emit(ledger, Event::Completed { request, freed: completion == Completion::Freed });
                request = request.next();
            }
        }
        if completion == Completion::Freed
            && let Some(object) = ledger.requests.free_template(handle)
        {
            self.emit(ledger, Event::Freed { object });
        }
    }

    #[inline(always)]
    fn leave(&mut self, ledger: &mut Ledger, outcome: Outcome, handle: u64) {
        let Some(open) = self.open.take() else { return };
        let mut request = None;
        if handle != 0 && open.call.spec().persistent {
            self.template.take().inspect(|&op| ledger.requests.define_template(handle, op));
        } else if handle != 0 {
            request = ledger.requests.begin(handle, std::mem::take(&mut self.own), self.now);
        } else if open.awaits_lock || self.own.posted.is_some() || !self.started.is_empty() || self.template.is_some() {
            request = self.settle(ledger, outcome);
        }
        (self.own.sent, self.own.others) = (None, 0);
        self.emit(ledger, Event::Leave { call: open.call, outcome, request });
    }

    #[cold]
    fn leave_rarely(&mut self, ledger: &mut Ledger, outcome: Outcome) {
        self.leave(ledger, outcome, 0);
    }

    /// Deals with what few calls leave behind. Returns the first request that the call has started.
    #[inline(never)]
    fn settle(&mut self, ledger: &mut Ledger, outcome: Outcome) -> Option<ranktrace_schema::RequestId> {
        self.template = None;
        if let Some((_, site)) = ledger.lock_waits.remove(&self.thread).and_then(|wait| wait.longest) {
            self.emit(ledger, Event::Held { site });
        }
        if let Some(Posted { posting, .. }) = self.own.posted.take().filter(|_| outcome == Outcome::Unwound) {
            self.emit(ledger, Event::Withdrawn { posting, cancelled: false });
        }
        self.started
            .drain(..)
            .fold(None, |first, (handle, pending)| first.or(ledger.requests.begin(handle, pending, self.now)))
    }

    /// Ends what the thread has left open, since nothing more will be read from it.
    pub fn abandon(&mut self, ledger: &mut Ledger) {
        let channel = self.channel;
        if self.open.is_some_and(|open| open.call == Call::MPI_polling) {
            channel.end_of_polls().for_each(|slot| _ = self.take(slot, ledger, |_| true));
        }
        self.now = self.now.max(ledger.scale.now());
        match channel.lost.get() {
            0 => self.leave_rarely(ledger, Outcome::Open),
            events => self.lose(ledger, events),
        }
    }

    /// Frees the ring if the thread has ended and all of it is read. The lane must then be dropped.
    pub fn retire_if_done(&mut self, ledger: &mut Ledger) -> bool {
        let done = self.closed && self.consumer.peek(0).is_none();
        if done {
            self.abandon(ledger);
            ledger.retired_locks += self.uncontended_locks();
            ledger.trace.forget_thread(self.thread);
            // SAFETY: the thread has closed the channel, and the caller drops the lane.
            unsafe { self.channel.destroy() };
        }
        done
    }
}
