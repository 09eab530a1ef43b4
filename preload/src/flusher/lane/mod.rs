//! Turns one thread's slots into events: ticks into time, handles into requests, and ranks into world ranks.

mod stride;

use ranktrace_schema::ring::Consumer;
use ranktrace_schema::slot::{Completion, Operation, Slot};
use ranktrace_schema::{Call, Event, Gap, Note, ObjectId, Outcome, SiteId};
use rustc_hash::FxHashMap;

use super::names::{Aliases, Sites};
use super::requests::{Ending, Op, Pending, Requests, Sent};
use super::trace::Trace;
use super::usage::{Observer, Watch};
use crate::channel::Channel;
use crate::clock::Scale;

/// Slots or whole calls per turn, so that the file's buffer and size limit are looked at often enough.
const TURN: usize = 512;

/// After so long without a poll, a thread counts as computing.
const POLL_PAUSE_NS: i64 = 50_000_000;

/// What all lanes share.
pub struct Ledger {
    pub trace: Trace,
    pub scale: Scale,
    /// The uncontended locks of threads that have ended.
    pub retired_locks: u64,
    pub observer: Observer,
    sites: Sites,
    requests: Requests,
    /// By thread.
    lock_waits: FxHashMap<u32, LockWait>,
}

impl Ledger {
    pub fn new(trace: Trace, scale: Scale, observer: Observer) -> Self {
        Self {
            trace,
            scale,
            retired_locks: 0,
            observer,
            sites: Sites::default(),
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
    pub watch: Watch,
    aliases: Aliases,
    open: Option<Open>,
    /// What the open call's own operations have begun.
    own: Pending,
    /// The operation of an open call that makes a persistent request.
    template: Option<Op>,
    /// The requests that the open call has started, by handle.
    started: Vec<(u64, Pending)>,
    /// A note that is coming in, and how many of its bytes are still to come.
    note: (Vec<u8>, u32),
}

impl Lane {
    pub fn new(thread: u32, channel: &'static Channel, now: i64) -> Self {
        Self {
            watch: Watch::new(thread, channel, now),
            thread,
            channel,
            consumer: Consumer::new(channel.ring()),
            closed: false,
            now: 0,
            aliases: Aliases::default(),
            open: None,
            own: Pending::NONE,
            template: None,
            started: Vec::new(),
            note: (Vec::new(), 0),
        }
    }

    pub fn refresh(&mut self) {
        self.closed = self.channel.is_closed();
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
    pub fn digest(&mut self, ledger: &mut Ledger, bound: u64, present: u64) {
        let mut turn = TURN;
        loop {
            if self.open.is_none() {
                turn -= self.stride(ledger, bound, turn);
            }
            let Some(words) = self.consumer.peek(0).filter(|_| turn > 0) else { break };
            if let Some(slot) = Slot::from_words(words) {
                if slot.ticks().is_some_and(|ticks| ticks > bound && ticks <= present) {
                    break;
                }
                self.take(slot, ledger);
            }
            self.consumer.advance(1);
            turn -= 1;
        }
        self.consumer.release();
    }

    fn take(&mut self, slot: Slot, ledger: &mut Ledger) {
        if let Some(ticks) = slot.ticks() {
            self.now = self.now.max(ledger.scale.ns(ticks));
            self.catch_up(ledger, self.now, self.site());
        }
        match slot {
            Slot::Enter { site, lock, .. } => self.enter(ledger, site, None, lock),
            Slot::Op { operation, object, peer, tag, bytes } => self.op(ledger, operation, object, peer, tag, bytes),
            Slot::Begin { operation, site, object, peer, tag, bytes, .. } => {
                self.enter(ledger, site, None, 0);
                self.op(ledger, operation, object, peer, tag, bytes.into());
            }
            Slot::Completing { .. } => {}
            Slot::Completed { completion, source, tag, handle, bytes } => {
                self.complete(ledger, handle, Ending { completion, source, tag, bytes })
            }
            Slot::Leave { exit, handle, .. } => self.leave(ledger, exit.into(), handle),
            Slot::Finish { source, handle, tag, bytes, .. } => {
                self.complete(
                    ledger,
                    handle,
                    Ending { completion: Completion::Done, source, tag, bytes: bytes.into() },
                );
                self.leave(ledger, Outcome::Returned, 0);
            }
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
            Slot::Freed { object, .. } => ledger.requests.objects.release(ObjectId(object)),
            Slot::Chunk { left, first, second, third } => self.chunk(ledger, left, [first, second, third]),
            Slot::Stalled { ticks, since } => {
                self.note(ledger, Note::Stalled { ns: ledger.scale.duration_ns(ticks.wrapping_sub(since)) })
            }

            Slot::Counted { first, scaled, a, b, c } => self.watch.take_reading(
                &mut ledger.observer,
                self.open.map(|open| open.site),
                first.into(),
                scaled,
                [a, b, c],
            ),
            Slot::Lost { events, .. } => self.lose(ledger, events),
            Slot::ThreadStart { tid, .. } => self.note(ledger, Note::ThreadStart { tid }),
            Slot::ThreadEnd { .. } => {
                self.leave(ledger, Outcome::Unwound, 0);
                self.watch.end(&mut ledger.observer, ledger.scale.origin_ns() + self.now);
                self.note(ledger, Note::ThreadEnd);
            }
        }
        while let Some(object) = ledger.requests.objects.gone.pop() {
            self.emit(ledger, Event::Freed { object });
        }
    }

    /// That of the open call.
    fn site(&self) -> Option<SiteId> {
        self.open.map(|open| open.site)
    }

    fn catch_up(&mut self, ledger: &mut Ledger, until: i64, call: Option<SiteId>) {
        self.watch.catch_up(&mut ledger.observer, ledger.scale.origin_ns() + until, call);
    }

    /// Places the kernel's records up to the horizon, to which the lane has been digested. Returns the site of the call
    /// that the thread is in.
    pub fn reach_horizon(&mut self, ledger: &mut Ledger) -> Option<SiteId> {
        let (now, mut call) = (ledger.scale.now(), self.site());
        if self.open.is_some_and(|open| open.call == Call::MPI_polling) {
            // A run's end is told only with the thread's next call, and it may compute for long before that.
            let last_poll = ledger.scale.ns(self.channel.polled_until.get());
            self.catch_up(ledger, last_poll, call);
            if now - last_poll < POLL_PAUSE_NS {
                return call;
            }
            call = None;
        }
        self.catch_up(ledger, now, call);
        call
    }

    fn emit(&self, ledger: &mut Ledger, event: Event) {
        ledger.trace.event(self.thread, self.now, &event);
    }

    fn note(&self, ledger: &mut Ledger, note: Note) {
        ledger.trace.note(self.thread, self.now, &note);
    }

    fn lose(&mut self, ledger: &mut Ledger, events: u64) {
        self.leave(ledger, Outcome::Open, 0);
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
            Some(Note::Module(module)) => ledger.observer.code.modules.alias(&mut self.aliases, module),
            Some(Note::Site(site)) => ledger.sites.alias(&mut self.aliases, site),
            Some(Note::Object(object)) => {
                ledger.requests.objects.define(&object);
                Some(Note::Object(object))
            }
            _ => None,
        };
        note.into_iter().for_each(|note| self.note(ledger, note));
    }

    fn enter(&mut self, ledger: &mut Ledger, site: u32, state: Option<Call>, lock: u64) {
        if self.open.is_some() {
            self.leave(ledger, Outcome::Unwound, 0);
        }
        if state.is_none() {
            self.aliases.mark_used(site);
        }
        let Some((call, site)) = self.aliases.site(site) else { return self.lose(ledger, 1) };
        let call = state.unwrap_or(call);
        self.watch.enter(&mut ledger.observer, site);
        self.open = Some(Open { call, site, since: self.now, awaits_lock: lock != 0 });
        if lock != 0 {
            ledger.lock_waits.insert(self.thread, LockWait { lock, since: self.now, longest: None });
        }
        self.emit(ledger, Event::Enter { call, site });
    }

    /// Whether the ring shows already that the open call fails, so that its operations need not be written.
    fn is_doomed(&self) -> bool {
        (1..)
            .map_while(|ahead| self.consumer.peek(ahead))
            .find(|words| !Slot::is_op(words))
            .is_some_and(|words| Slot::is_failure(&words))
    }

    fn op(&mut self, ledger: &mut Ledger, operation: Operation, object: u32, peer: i32, tag: i32, bytes: u64) {
        let Some(open) = self.open.filter(|_| !self.is_doomed()) else { return };
        let Ledger { requests, trace, .. } = ledger;
        match requests.resolve(operation, object, peer, tag, bytes) {
            // MPI will refuse it, perhaps by ending the job before the call can return.
            Some(op) if op.names_nobody() => {}
            Some(op) if open.call.spec().persistent => self.template = Some(op),
            Some(op) => requests.add(op, open.site, &mut self.own, |event| trace.event(self.thread, self.now, event)),
            None => self.note(ledger, Note::Gap(Gap::Lost { events: 1 })),
        }
    }

    fn start(&mut self, ledger: &mut Ledger, old: u64, new: u64) {
        let Ledger { requests, trace, .. } = ledger;
        let Some((open, op)) = self.open.zip(requests.template(old, new)) else { return };
        let mut pending = Pending::NONE;
        requests.add(op, open.site, &mut pending, |event| trace.event(self.thread, self.now, event));
        self.started.push((new, pending));
    }

    fn complete(&mut self, ledger: &mut Ledger, handle: u64, ending: Ending) {
        let Some(open) = self.open else { return };
        let pending = match handle {
            0 => Some(self.own.take_receive()),
            _ => ledger.requests.take(handle, open.since),
        };
        if let Some(pending) = pending {
            if let Some(Sent { site, to, bytes }) = pending.sent.filter(|_| ending.completion == Completion::Cancelled)
            {
                self.note(ledger, Note::Unsent { request: pending.request, site, to, bytes });
            }
            ledger.requests.end(pending, ending, |event| ledger.trace.event(self.thread, self.now, event));
        }
        if ending.completion == Completion::Freed {
            ledger.requests.free_template(handle);
        }
    }

    fn leave(&mut self, ledger: &mut Ledger, outcome: Outcome, handle: u64) {
        let Some(open) = self.open.take() else { return };
        let (mut own, template) = (std::mem::replace(&mut self.own, Pending::NONE), self.template.take());
        if handle != 0 && open.call.spec().persistent {
            template.inspect(|&op| ledger.requests.define_template(handle, op));
        } else if handle != 0 {
            self.started.push((handle, own));
        } else {
            // Readers take back the receive of a call that failed, and keep that of one that is still open.
            let ending = Ending { completion: Completion::Failed, source: -1, tag: -1, bytes: 0 };
            ledger.requests.end(own.take_receive(), ending, |event| {
                if outcome == Outcome::Unwound {
                    ledger.trace.event(self.thread, self.now, event);
                }
            });
        }
        if open.awaits_lock
            && let Some((_, site)) = ledger.lock_waits.remove(&self.thread).and_then(|wait| wait.longest)
        {
            self.emit(ledger, Event::Held { site });
        }
        let begun = self.started.drain(..).map(|(handle, pending)| ledger.requests.begin(handle, pending, self.now));
        let request = begun.fold(None, Option::or);
        let counts = self.watch.shown_counts(&ledger.observer);
        self.emit(ledger, Event::Leave { call: open.call, outcome, request, counts });
    }

    /// Ends what the thread has left open, since nothing more will be read from it.
    pub fn abandon(&mut self, ledger: &mut Ledger) {
        let channel = self.channel;
        if self.open.is_some_and(|open| open.call == Call::MPI_polling) {
            channel.end_of_polls().for_each(|slot| self.take(slot, ledger));
        }
        self.now = self.now.max(ledger.scale.now());
        self.catch_up(ledger, self.now, self.site());
        self.watch.finish(&mut ledger.observer, self.open.map(|open| open.site));
        match channel.lost.get() {
            0 => self.leave(ledger, Outcome::Open, 0),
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
