//! Turns one thread's slots into events: ticks into time, handles into requests, and ranks into world ranks.

mod marks;
mod ruts;
mod sizes;
mod stride;
mod whole;
mod window_polls;

use ranktrace_model::function::Group;
use ranktrace_model::marks::LabelId;
use ranktrace_model::snapshot::Action;
use ranktrace_model::{CallStack, Event, Function, Gap, Note, ObjectId, Outcome, Paradigm, Peer, Role, SiteId, Stacks};
use ranktrace_ring::file::Front;
use ranktrace_ring::slot::{Completion, Definition, Operation, Slot};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::log::Log;
use crate::names::{Aliases, Sites};
use crate::requests::{Ending, Expected, Op, Pending, Requests};
use crate::scale::Scale;

pub use stride::Prefetch;

/// After so long without a poll, a thread counts as computing.
const POLL_PAUSE_NS: i64 = 50_000_000;

/// Follows one thread's calls, to lay perf's records beside them. Its times are the monotonic clock's, and a `call` is
/// the site of the one that the thread is in.
pub trait Bystander {
    /// The process's stacks, which samples name too.
    fn stacks(&mut self) -> &mut Stacks;

    /// Calls may pass unseen until then, but for [`Bystander::passed`].
    fn quiet_until(&self) -> i64 {
        i64::MIN
    }

    /// The last of those was from this site.
    fn passed(&mut self, _: SiteId) {}

    fn catch_up(&mut self, _until: i64, _call: Option<SiteId>) {}

    fn enter(&mut self, _: SiteId) {}

    /// The thread comes to be in another of the program's regions, or in none.
    fn cross(&mut self, _into: Option<LabelId>) {}

    /// As in [`Slot::Counted`].
    fn take_reading(&mut self, _call: Option<SiteId>, _first: usize, _scaled: u32, _counts: [u64; 3]) {}

    /// For the call that the thread is leaving.
    fn shown_counts(&mut self) -> Option<[u64; 4]> {
        None
    }

    /// The thread has ended.
    fn end(&mut self, _ns: i64) {}

    /// Nothing more will be read from it.
    fn finish(&mut self, _call: Option<SiteId>) {}
}

/// What all lanes share. Times count from the scale's origin.
#[derive(Serialize, Deserialize)]
pub struct Ledger {
    pub log: Log,
    pub scale: Scale,
    /// As in a snapshot.
    pub thread_multiple: bool,
    pub mpi_progress: Option<i64>,
    pub progress: i64,
    threads: u32,
    #[serde(skip)]
    pub(crate) sites: Sites,
    pub(crate) requests: Requests,
    /// By thread.
    lock_waits: FxHashMap<u32, LockWait>,
}

impl Ledger {
    pub fn new(log: Log, scale: Scale) -> Self {
        Self {
            log,
            scale,
            thread_multiple: false,
            mpi_progress: None,
            progress: 0,
            threads: 0,
            sites: Sites::default(),
            requests: Requests::default(),
            lock_waits: FxHashMap::default(),
        }
    }

    /// How many lanes there have been.
    pub fn threads(&self) -> u32 {
        self.threads
    }

    pub fn new_lane(&mut self) -> Lane {
        let thread = self.threads;
        self.threads = thread.saturating_add(1);
        Lane { thread, ..Lane::default() }
    }

    #[inline]
    fn note_progress(&mut self, is_mpi: bool, ns: i64) {
        self.progress = self.progress.max(ns);
        if is_mpi {
            self.mpi_progress = self.mpi_progress.max(Some(ns));
        }
    }
}

#[derive(Serialize, Deserialize)]
struct LockWait {
    lock: u64,
    /// When the wait began, or the lock last changed hands.
    since: i64,
    /// The longest hold so far, and where it ended.
    longest: Option<(i64, SiteId)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Open {
    pub call: Function,
    pub site: SiteId,
    pub since: i64,
    /// As in [`Slot::Enter`].
    pub subject: u64,
    /// Who held the lock at the last two looks.
    pub holders: [Option<u32>; 2],
    /// How many sites of a run of polls have been told.
    pub told: u8,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Lane {
    pub(crate) thread: u32,
    pub(crate) tid: u32,
    pub(crate) pthread: u64,
    pub(crate) uses_mpi: bool,
    has_ended: bool,
    /// The time of the last slot that had one. It never goes back.
    now: i64,
    /// When the thread left its `last` call, or since when it has made only failed polls.
    pub(crate) since: i64,
    pub(crate) last: Option<SiteId>,
    is_polling: bool,
    window_polls: window_polls::WindowPolls,
    aliases: Aliases,
    #[serde(skip)]
    ruts: Option<ruts::Ruts>,
    /// The innermost open call.
    pub(crate) open: Option<Open>,
    /// What the open call's own operations have begun.
    pub(crate) own: Pending,
    /// The operation of an open call that makes a persistent request.
    template: Option<Op>,
    /// The open call's operation whose size is not settled yet.
    expected: Option<Expected>,
    /// The requests that the open call has started, by handle.
    started: Vec<(u64, Pending)>,
    /// The calls around the open one, outermost first, each with its `own` and its `expected`.
    outer: Vec<(Open, Pending, Option<Expected>)>,
    /// A definition that is coming in, and how many of its bytes are still to come.
    note: (Vec<u8>, u32),
    nest: marks::Nest,
}

impl Lane {
    pub fn thread(&self) -> u32 {
        self.thread
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// If the call `is_doomed` to fail, its operations are not written.
    pub(crate) fn take(&mut self, slot: Slot, is_doomed: bool, ledger: &mut Ledger, bystander: &mut dyn Bystander) {
        if let Some(ticks) = slot.ticks() {
            self.now = self.now.max(ledger.scale.ns(ticks));
            bystander.catch_up(ledger.scale.monotonic(self.now), self.site());
        }
        match slot {
            Slot::Enter { site, subject, .. } => self.enter(ledger, bystander, site, None, subject),
            Slot::Op { .. } if is_doomed => {}
            Slot::Op { operation, object, peer, tag, bytes } => self.op(ledger, operation, object, peer, tag, bytes),
            Slot::Begin { operation, site, object, peer, tag, bytes, .. } => {
                self.enter(ledger, bystander, site, None, 0);
                if !is_doomed {
                    self.op(ledger, operation, object, peer, tag, bytes.into());
                }
            }
            Slot::Completing { .. } => {}
            Slot::Completed { completion, source, tag, handle, bytes } => {
                self.complete(ledger, handle, Ending { completion, source, tag, bytes })
            }
            Slot::Leave { exit, handle, .. } => self.leave(ledger, bystander, exit.into(), handle),
            Slot::Finish { source, handle, tag, bytes, .. } => {
                let ending = Ending { completion: Completion::Done, source, tag, bytes: bytes.into() };
                self.complete(ledger, handle, ending);
                self.leave(ledger, bystander, Outcome::Returned, 0);
            }
            Slot::Started { old, new } => self.start(ledger, old, new),
            Slot::Renamed { old, new } => {
                if let Some(pending) = ledger.requests.take(old, self.now) {
                    ledger.requests.put(new, pending);
                }
            }
            Slot::Polling { site, .. } => self.enter(ledger, bystander, site, Some(Function::MPI_polling), 0),
            Slot::Polled { site, count, inside } => {
                let Some(open) = &mut self.open else { return };
                open.told = open.told.saturating_add(1);
                if let Some(site) = self.aliases.site(site) {
                    self.emit(ledger, Event::Polled { site, count, ns: ledger.scale.duration_ns(inside) });
                }
            }
            Slot::Released { site, lock, .. } => {
                let Some(site) = self.aliases.site(site) else { return };
                for wait in ledger.lock_waits.values_mut().filter(|wait| wait.lock == lock) {
                    wait.longest = wait.longest.max(Some((self.now.saturating_sub(wait.since), site)));
                    wait.since = wait.since.max(self.now);
                }
            }
            Slot::Freed { object, .. } => ledger.requests.objects.release(ObjectId(object)),
            Slot::Chunk { left, first, second, third } => self.chunk(ledger, bystander, left, [first, second, third]),
            Slot::Stalled { ticks, since } => {
                self.note(ledger, Note::Stalled { ns: ledger.scale.duration_ns(ticks.wrapping_sub(since)) })
            }
            Slot::Counted { first, scaled, a, b, c } => {
                bystander.take_reading(self.site(), first.into(), scaled, [a, b, c])
            }
            Slot::Control { on, .. } => ledger.log.control(self.thread, self.now, on != 0),
            Slot::Payload { first, second, third } => self.nest.extend(&[first, second, third]),
            Slot::Mark { marking, length, first, second, .. } => {
                self.mark(ledger, bystander, marking, length, [first, second])
            }
            Slot::Lost { events, .. } => self.lose(ledger, bystander, events),
            Slot::ThreadStart { tid, pthread, .. } => {
                (self.tid, self.pthread, self.since) = (tid, pthread, self.now);
                self.note(ledger, Note::ThreadStart { tid });
            }
            Slot::ThreadEnd { .. } => {
                self.leave_all(ledger, bystander, Outcome::Unwound);
                bystander.end(ledger.scale.monotonic(self.now));
                self.close_regions(ledger, false);
                self.note(ledger, Note::ThreadEnd);
                ledger.note_progress(self.uses_mpi, self.now);
                self.has_ended = true;
            }
        }
        while let Some(object) = ledger.requests.objects.gone.pop() {
            self.emit(ledger, Event::Freed { object });
        }
    }

    /// That of the call which samples count for: the outermost that is no scope.
    fn site(&self) -> Option<SiteId> {
        let mut calls = self.outer.iter().map(|(open, ..)| open).chain(&self.open);
        calls.find(|open| open.call.role() != Role::Scope).map(|open| open.site)
    }

    fn open_polls(&self) -> Option<Open> {
        self.open.filter(|open| open.call == Function::MPI_polling)
    }

    /// Lets the bystander catch up with the present, to which the lane has been digested. Returns the site of the call
    /// that the thread is in.
    pub fn reach_horizon(&self, front: &Front, scale: &Scale, bystander: &mut dyn Bystander) -> Option<SiteId> {
        let (now, mut call) = (scale.now(), self.site());
        if self.open_polls().is_some() {
            // A run's end is told only with the thread's next call, and it may compute for long before that.
            let last_poll = scale.ns(front.polled_until.get());
            bystander.catch_up(scale.monotonic(last_poll), call);
            if now - last_poll < POLL_PAUSE_NS {
                return call;
            }
            call = None;
        }
        bystander.catch_up(scale.monotonic(now), call);
        call
    }

    fn emit(&self, ledger: &mut Ledger, event: Event) {
        ledger.log.event(self.thread, self.now, &event);
    }

    fn note(&self, ledger: &mut Ledger, note: Note) {
        ledger.log.note(self.thread, self.now, &note);
    }

    fn lose(&mut self, ledger: &mut Ledger, bystander: &mut dyn Bystander, events: u64) {
        self.leave_all(ledger, bystander, Outcome::Open);
        self.note = (Vec::new(), 0);
        self.close_regions(ledger, true);
        bystander.cross(None);
        // With no events it would read as the mark of a damaged file.
        self.note(ledger, Note::Gap(Gap::Lost { events: events.max(1) }));
    }

    fn chunk(&mut self, ledger: &mut Ledger, bystander: &mut dyn Bystander, left: u32, words: [u64; 3]) {
        let (bytes, expected) = &mut self.note;
        if left != *expected {
            bytes.clear();
        }
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()).take(left as usize));
        *expected = left.saturating_sub(24);
        let Some(definition) = (*expected == 0).then(|| Definition::from_bytes(&std::mem::take(bytes))).flatten()
        else {
            return;
        };
        match definition {
            Definition::Module(module) => self.aliases.add_module(module, bystander.stacks()),
            Definition::Site { id, call, frames } => {
                let (site, is_new) = ledger.sites.intern(call, self.aliases.stack(frames, bystander.stacks()));
                if self.aliases.add_site(id, site.id) {
                    self.ruts = None;
                }
                if is_new {
                    ledger.log.write_stacks(bystander.stacks());
                    self.note(ledger, Note::Site(site));
                }
            }
            Definition::Object(object) => {
                ledger.requests.objects.define(&object);
                self.note(ledger, Note::Object(object));
            }
            Definition::Described(description) => ledger.log.describe(self.thread, self.now, description),
        }
    }

    /// Ends the calls that the thread must have left unseen, because they would hide what it does now.
    fn unwind(&mut self, ledger: &mut Ledger, bystander: &mut dyn Bystander, inner: Paradigm) {
        while self.open.is_some_and(|open| open.call.hides(inner) || self.outer.len() + 1 >= CallStack::MAX_DEPTH) {
            self.leave(ledger, bystander, Outcome::Unwound, 0);
        }
    }

    fn leave_all(&mut self, ledger: &mut Ledger, bystander: &mut dyn Bystander, outcome: Outcome) {
        while self.open.is_some() {
            self.leave(ledger, bystander, outcome, 0);
        }
    }

    fn enter(
        &mut self,
        ledger: &mut Ledger,
        bystander: &mut dyn Bystander,
        alias: u32,
        state: Option<Function>,
        subject: u64,
    ) {
        let Some(&known) = self.aliases.site(alias).and_then(|site| ledger.sites.get(site)) else {
            self.unwind(ledger, bystander, Paradigm::User);
            return self.lose(ledger, bystander, 1);
        };
        let (function, site, call) = (known.call, known.id, state.unwrap_or(known.call));
        self.unwind(ledger, bystander, call.paradigm());
        if self.site().is_none() && call.role() != Role::Scope {
            bystander.enter(site);
        }
        if let Some(outer) = self.open {
            self.outer.push((outer, std::mem::take(&mut self.own), self.expected.take()));
        }
        self.open = Some(Open { call, site, since: self.now, subject, holders: [None; 2], told: 0 });
        if call.role() == Role::Lock {
            ledger.lock_waits.insert(self.thread, LockWait { lock: subject, since: self.now, longest: None });
        }
        self.window_polls.enter(call);
        self.pass(ledger, call);
        self.emit(ledger, Event::Enter { call, site });
        if function.is_mpi() && !function.spec().persistent && ledger.log.is_plain(function) {
            self.aliases.mark_plain(alias, &known);
        }
    }

    /// The thread enters or leaves a call.
    fn pass(&mut self, ledger: &mut Ledger, call: Function) {
        let polls = call == Function::MPI_polling || self.window_polls.is_in_poll;
        if !(std::mem::replace(&mut self.is_polling, polls) && polls) {
            self.since = self.now;
        }
        self.uses_mpi |= call.is_mpi();
        if !polls && !call.spec().has_deadline {
            ledger.note_progress(call.is_mpi(), self.now);
        }
    }

    fn op(&mut self, ledger: &mut Ledger, operation: Operation, object: u32, peer: i32, tag: i32, bytes: u64) {
        let Some(open) = self.open else { return };
        if self.window_polls.is_in_poll {
            self.window_polls.access(open.call, operation, (open.site, object, peer), tag, bytes);
            self.pass(ledger, open.call);
        }
        let Ledger { requests, log, .. } = ledger;
        match requests.resolve(operation, open.site, object, peer, tag, bytes) {
            // MPI will refuse it, perhaps by ending the job before the call can return.
            Some(op) if op.names_nobody() => {}
            Some(op) if open.call.spec().persistent => self.template = Some(requests.prepare_template(op)),
            Some(op) if matches!(operation, Operation::Read | Operation::PostWithoutStatus) => self.expect(ledger, op),
            Some(op) => requests.add(op, None, &mut self.own, |event| log.event(self.thread, self.now, event)),
            None => self.note(ledger, Note::Gap(Gap::Lost { events: 1 })),
        }
    }

    fn start(&mut self, ledger: &mut Ledger, old: u64, new: u64) {
        let Ledger { requests, log, .. } = ledger;
        let Some((open, op)) = self.open.zip(requests.template(old, new)) else { return };
        let mut pending = Pending::NONE;
        requests.add(op, Some(open.site), &mut pending, |event| log.event(self.thread, self.now, event));
        self.started.push((new, pending));
    }

    fn complete(&mut self, ledger: &mut Ledger, handle: u64, ending: Ending) {
        let Some(open) = self.open else { return };
        let pending = match handle {
            0 if open.call.spec().group == Group::Io => return self.finish_read(ledger, ending.bytes),
            0 => Some(self.own.take_receive()),
            _ => ledger.requests.take(handle, open.since),
        };
        if let Some(pending) = pending {
            let ending = self.settle(ledger, &pending, ending);
            if let (Some(Action::Send { to, bytes, .. }), Completion::Cancelled) = (pending.action, ending.completion) {
                self.note(ledger, Note::Unsent { request: pending.request, site: pending.site, to, bytes });
                ledger.requests.undo(&pending);
            }
            ledger.requests.end(pending, ending, |event| ledger.log.event(self.thread, self.now, event));
        }
        if ending.completion == Completion::Freed {
            ledger.requests.free_template(handle);
        }
    }

    fn leave(&mut self, ledger: &mut Ledger, bystander: &mut dyn Bystander, outcome: Outcome, handle: u64) {
        let Some(open) = self.open.take() else { return };
        let (mut own, template) = (std::mem::take(&mut self.own), self.template.take());
        if outcome == Outcome::Failed {
            ledger.requests.undo(&own);
        }
        if handle != 0 && open.call.spec().persistent {
            template.inspect(|&op| ledger.requests.define_template(handle, op));
        } else if handle != 0 {
            self.started.push((handle, own));
        } else {
            // Readers take back the receive of a call that failed, and keep that of one that is still open.
            let ending = Ending { completion: Completion::Failed, source: Peer::ANY.0, tag: -1, bytes: 0 };
            ledger.requests.end(own.take_receive(), ending, |event| {
                if outcome == Outcome::Unwound {
                    ledger.log.event(self.thread, self.now, event);
                }
            });
        }
        if open.call.role() == Role::Lock
            && let Some((_, site)) = ledger.lock_waits.remove(&self.thread).and_then(|wait| wait.longest)
        {
            self.emit(ledger, Event::Held { site });
        }
        let begun = self.started.drain(..).map(|(handle, pending)| ledger.requests.begin(handle, pending, self.now));
        let request = begun.fold(None, Option::or);
        if let Some(expected) = self.expected.take().filter(|_| outcome == Outcome::Returned) {
            match request {
                Some(request) => ledger.requests.expected.insert(request, expected),
                None => ledger.requests.split_reads.insert(own.object, expected),
            };
        }
        self.last = Some(open.site);
        self.pass(ledger, open.call);
        self.window_polls.leave(open.call, self.now - open.since);
        self.emit(ledger, Event::Leave { call: open.call, outcome, request, counts: bystander.shown_counts() });
        if let Some((outer, own, expected)) = self.outer.pop() {
            (self.open, self.own, self.expected) = (Some(outer), own, expected);
        }
    }

    /// Ends what the thread has left open at the time `now`, since nothing more will be read from it.
    pub fn abandon(&mut self, front: &Front, now: i64, ledger: &mut Ledger, bystander: &mut dyn Bystander) {
        if let Some(open) = self.open_polls() {
            front.end_of_polls(open.told.into()).for_each(|slot| self.take(slot, false, ledger, bystander));
        }
        self.now = self.now.max(now);
        bystander.catch_up(ledger.scale.monotonic(self.now), self.site());
        bystander.finish(self.site());
        match front.lost.get() {
            0 => self.leave_all(ledger, bystander, Outcome::Open),
            events => self.lose(ledger, bystander, events),
        }
        self.close_regions(ledger, false);
        ledger.log.forget_thread(self.thread);
    }
}
