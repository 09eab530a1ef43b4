//! Numbers the ends of one rank's messages from that rank's steps alone. The nth send with an envelope goes to the nth
//! receive that was posted for it, so whoever holds both ranks' ends can pair them later, wherever they were numbered.

use std::collections::hash_map::Entry;

use ranktrace_formats::plain::Item;
use ranktrace_model::function::Shape;
use ranktrace_model::{ANY_TAG, Event, Function, Gap, Note, ObjectId, Outcome, PostingId, RequestId, SiteId, Unseen};
use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::Envelope;
use super::postings::{Fate, Outfall, Pattern, Postings};
use super::rank::{is_blocking, nth_request};
use crate::timeline::Step;

/// How many envelopes are counted. Their table then takes 43 MB; the ends of later ones have no number.
pub const MAX_ENVELOPES: usize = 900_000;
/// With more sends than this under way, the older half is given up: some are never seen to complete.
const MAX_UNDER_WAY: usize = 1 << 16;

/// A call, and when it was entered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entered {
    pub thread: i32,
    pub call: Function,
    pub site: SiteId,
    pub ns: i64,
}

/// The call that had to wait if the other end was late: the one that completed this end, or a probe before it. If
/// failed polls led up to it, it counts as entered with the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiter {
    pub entered: Entered,
    pub returned_ns: i64,
}

/// One end of a message between two ranks of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageEnd {
    pub is_send: bool,
    /// The communicator's identity. `None` if a receive's posting was not seen.
    pub comm: Option<u64>,
    pub from: u32,
    pub to: u32,
    pub tag: i32,
    /// From 0. `None` once some ends of the rank have gone by uncounted.
    pub number: Option<u64>,
    pub bytes: u64,
    /// The entry of the sending call, or the return of the receiving one.
    pub ns: i64,
    /// The call that sent the message, or posted the receive.
    pub posted: Option<Entered>,
    pub waiter: Option<Waiter>,
}

/// What the ranks that are numbered together share.
#[derive(Default)]
pub struct Register {
    /// How many ends have gone by, by envelope and whether they are sends.
    counts: FxHashMap<(Envelope, bool), u64>,
    /// Some envelope found the table full.
    pub is_full: bool,
    /// For the caller to take.
    pub ready: Vec<MessageEnd>,
}

impl Register {
    /// Counts so many ends, and returns the number of the first. Adding wraps, to take one back.
    fn count(&mut self, envelope: Envelope, is_send: bool, ends: u64) -> Option<u64> {
        let key = (envelope, is_send);
        if self.counts.len() >= MAX_ENVELOPES && !self.counts.contains_key(&key) {
            self.is_full = true;
            return None;
        }
        let count = self.counts.entry(key).or_default();
        Some(std::mem::replace(count, count.wrapping_add(ends)))
    }
}

#[derive(Clone, Copy, Default)]
struct Posting {
    posted: Option<Entered>,
    probe: Option<Waiter>,
    is_counted: bool,
}

impl Outfall<Posting, MessageEnd> for Register {
    fn release(&mut self, Pattern { comm, from, to, tag }: Pattern, posting: Posting, fate: Fate<MessageEnd>) {
        let missed = match fate {
            Fate::Received { from, tag, end } => {
                let envelope = Envelope { comm, from, to, tag };
                let number = posting.is_counted.then(|| self.count(envelope, false, 1)).flatten();
                let (posted, waiter) = (posting.posted, posting.probe.or(end.waiter));
                return self.ready.push(MessageEnd { comm: Some(comm), number, posted, waiter, ..end });
            }
            Fate::Unseen => 1,
            Fate::Skipped(count) => count,
            Fate::Cancelled => return,
        };
        if let Some(from) = from.rank().filter(|_| tag != ANY_TAG) {
            self.count(Envelope { comm, from, to, tag }, false, missed);
        }
    }
}

#[derive(Default)]
struct Thread {
    open: Option<Entered>,
    /// The entry of the first of the failed polls that are its last calls.
    polling_since: Option<i64>,
    /// The open call's operations so far that get a request each, and its sends with their places among them.
    operations: u32,
    sends: Vec<(Envelope, MessageEnd, u32)>,
    postings: Vec<PostingId>,
    /// The last probe, until a receive is posted; with its call, once that has returned.
    probe: Option<(Pattern, Option<Waiter>)>,
}

impl Thread {
    fn waiter(&self, returned_ns: i64) -> Option<Waiter> {
        let open = self.open?;
        let since = self.polling_since.filter(|_| open.call.is_poll() || open.call == Function::MPI_polling);
        Some(Waiter { entered: Entered { ns: since.unwrap_or(open.ns), ..open }, returned_ns })
    }
}

/// Takes one rank's steps in order.
pub struct Ends<'a> {
    rank: u32,
    /// The sends that will turn out to be cancelled. They must not take a number.
    cancelled: &'a FxHashSet<(RequestId, SiteId)>,
    identities: FxHashMap<ObjectId, u64>,
    threads: FxHashMap<i32, Thread>,
    postings: Postings<Posting, MessageEnd>,
    under_way: FxHashMap<RequestId, MessageEnd>,
    has_lost_count: bool,
}

impl<'a> Ends<'a> {
    pub fn new(rank: u32, cancelled: &'a FxHashSet<(RequestId, SiteId)>) -> Self {
        let (identities, threads, postings, under_way) = Default::default();
        Self { rank, cancelled, identities, threads, postings, under_way, has_lost_count: false }
    }

    pub fn step(&mut self, step: &Step, register: &mut Register) {
        match &step.item {
            Item::Event(ns, event) => self.event(step.thread, *ns, event, register),
            Item::Note(_, note) => match &**note {
                Note::Object(object) => drop(self.identities.insert(object.id, object.identity)),
                Note::Gap(Gap::Paused) => {
                    self.threads.values_mut().for_each(|thread| (thread.polling_since, thread.probe) = (None, None))
                }
                Note::Resumed(unseen) => self.resume(unseen, register),
                Note::Gap(_) => self.lose_count(register),
                Note::ThreadEnd => {
                    if let Entry::Occupied(thread) = self.threads.entry(step.thread)
                        && thread.get().open.is_none()
                    {
                        thread.remove();
                    }
                }
                _ => {}
            },
        }
    }

    fn event(&mut self, id: i32, ns: i64, event: &Event, register: &mut Register) {
        let (rank, is_counted, thread) = (self.rank, !self.has_lost_count, self.threads.entry(id).or_default());
        let pattern = |comm, from, tag| Some(Pattern { comm: *self.identities.get(&comm)?, from, to: rank, tag });
        let end = |is_send, from, to, tag, bytes| {
            let (comm, number, posted, waiter) = Default::default();
            MessageEnd { is_send, comm, from, to, tag, number, bytes, ns, posted, waiter }
        };
        match *event {
            Event::Enter { call, site } => {
                (thread.open, thread.operations) = (Some(Entered { thread: id, call, site, ns }), 0)
            }
            Event::Leave { call, outcome, request, .. } => self.leave(id, ns, call, outcome, request, register),
            Event::Send { comm, to, tag, bytes } => {
                if let Some((&comm, to)) = self.identities.get(&comm).zip(to.rank()) {
                    let envelope = Envelope { comm, from: rank, to, tag };
                    let number = is_counted.then(|| register.count(envelope, true, 1)).flatten();
                    let send =
                        MessageEnd { comm: Some(comm), number, posted: thread.open, ..end(true, rank, to, tag, bytes) };
                    match thread.open {
                        Some(_) => thread.sends.push((envelope, send, thread.operations)),
                        None => register.ready.push(send),
                    }
                }
                thread.operations = thread.operations.wrapping_add(1);
            }
            Event::Collective { .. } | Event::Put { .. } | Event::Get { .. } => {
                thread.operations = thread.operations.wrapping_add(1)
            }
            Event::Probe { comm, from, tag } => thread.probe = pattern(comm, from, tag).map(|pattern| (pattern, None)),
            Event::Post { comm, from, tag, posting } => {
                let Some(pattern) = pattern(comm, from, tag) else { return };
                let probe = thread.probe.take().filter(|&(probe, _)| pattern.follows(probe)).and_then(|(_, call)| call);
                // MPE tells of a nonblocking receive only when it completes.
                let posted = thread.open.filter(|open| open.call.spec().shape != Shape::Complete);
                self.postings.post(posting, pattern, Posting { posted, probe, is_counted }, register);
                thread.postings.extend(thread.open.map(|_| posting));
            }
            Event::Receive { posting, from, tag, bytes } => {
                let Some(from) = from.rank() else {
                    self.postings.resolve(posting, Fate::Cancelled, register);
                    return;
                };
                let end = MessageEnd { waiter: thread.waiter(ns), ..end(false, from, rank, tag, bytes) };
                if !self.postings.resolve(posting, Fate::Received { from, tag, end }, register) {
                    register.ready.push(end);
                }
            }
            Event::Withdrawn { posting, cancelled } => {
                self.postings.resolve(posting, if cancelled { Fate::Cancelled } else { Fate::Unseen }, register);
            }
            Event::Completed { request, freed } => {
                let waiter = thread.waiter(ns).filter(|_| !freed);
                register.ready.extend(self.under_way.remove(&request).map(|send| MessageEnd { waiter, ..send }));
            }
            Event::Freed { object } => drop(self.identities.remove(&object)),
            _ => {}
        }
    }

    fn leave(
        &mut self,
        id: i32,
        ns: i64,
        call: Function,
        outcome: Outcome,
        first: Option<RequestId>,
        out: &mut Register,
    ) {
        let Some(thread) = self.threads.get_mut(&id) else { return };
        let waiter = thread.waiter(ns);
        thread.polling_since = waiter.filter(|_| call == Function::MPI_polling).map(|waiter| waiter.entered.ns);
        let (site, waiter) =
            (thread.open.take().map(|open| open.site), waiter.filter(|_| outcome == Outcome::Returned));
        let mut taken_back = Vec::new();
        for (envelope, mut send, place) in thread.sends.drain(..) {
            let request = first.map(|first| nth_request(first, place));
            if outcome == Outcome::Failed || request.zip(site).is_some_and(|send| self.cancelled.contains(&send)) {
                send.number.and_then(|_| out.count(envelope, true, u64::MAX));
                taken_back.push(envelope);
                continue;
            }
            let earlier = taken_back.iter().filter(|&&other| other == envelope).count();
            send.number = send.number.map(|number| number.wrapping_sub(earlier as u64));
            match request {
                Some(request) => out.ready.extend(self.under_way.insert(request, send)),
                None => out.ready.push(MessageEnd { waiter: waiter.filter(|_| is_blocking(call)), ..send }),
            }
        }
        for posting in thread.postings.drain(..) {
            if outcome == Outcome::Failed {
                self.postings.resolve(posting, Fate::Cancelled, out);
            } else if call.spec().shape == Shape::Probe {
                self.postings.pending(posting).into_iter().for_each(|posting| posting.probe = waiter);
            }
        }
        if let Some((_, returned @ None)) = &mut thread.probe {
            *returned = waiter;
        }
        if self.under_way.len() > MAX_UNDER_WAY {
            let mut times: Vec<i64> = self.under_way.values().map(|send| send.ns).collect();
            let middle = *times.select_nth_unstable(MAX_UNDER_WAY / 2).1;
            out.ready.extend(self.under_way.extract_if(|_, send| send.ns <= middle).map(|(_, send)| send));
        }
    }

    fn resume(&mut self, unseen: &Unseen, register: &mut Register) {
        let Some(mail) = &unseen.mail else { return self.lose_count(register) };
        for mail in mail {
            let (Some(peer), comm, tag) = (mail.peer.rank(), mail.comm, mail.tag) else { continue };
            register.count(Envelope { comm, from: self.rank, to: peer, tag }, true, mail.sent);
            let pattern = Pattern { comm, from: mail.peer, to: self.rank, tag };
            self.postings.skip(pattern, Posting::default(), mail.received, register);
        }
    }

    fn lose_count(&mut self, register: &mut Register) {
        self.postings.drain(register);
        self.has_lost_count = true;
    }

    /// Hands out the ends that are still held.
    pub fn finish(mut self, register: &mut Register) {
        self.postings.drain(register);
        register.ready.extend(self.under_way.into_values());
    }
}
