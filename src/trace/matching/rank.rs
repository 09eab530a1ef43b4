//! Follows one process's calls, and hands their operations to the [`Queues`].

use ranktrace_model::function::{Argument, Pattern as Flow, Shape};
use ranktrace_model::{
    Event, Function, Gap, Note, ObjectId, OpenCall, Outcome, Peer, PostingId, RequestId, SiteId, State, Unseen,
};
use rustc_hash::FxHashMap;

use super::collectives::{Arrival, Membership};
use super::dependencies::{Completion, Dependency, End, Ending};
use super::postings::{Envelope, Fate, Outfall, Pattern, Posting, Postings};
use super::threads::Threads;
use crate::by_thread::ByThread;
use crate::step::Participant;

/// Whether a rank's messages are in the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    Clear,
    /// Not now, but their number may be told later.
    Paused,
    Lost,
}

/// Takes the ends of each rank's messages in the order in which MPI matches them.
pub trait Queues: Outfall {
    fn sight(&self, rank: u32) -> Sight;

    /// A rank that is lost stays so.
    fn set_sight(&mut self, rank: u32, sight: Sight);

    /// Gives a send its place. Returns the serial number that [`Queues::settle_send`] needs.
    fn send(&mut self, envelope: Envelope, end: End, bytes: u64) -> u64;

    /// The call of a send has returned. With no `ending`, the send never happened.
    fn settle_send(&mut self, envelope: Envelope, serial: u64, ending: Option<Ending>);

    /// Takes back a cancelled send. If a receive was paired with it meanwhile, a like send goes in its place.
    fn unsend(&mut self, _from: u32, _to: Peer, _: RequestId, _: SiteId, _bytes: u64) {}

    /// Gives their places to the sends that a pause hid.
    fn skip_sends(&mut self, envelope: Envelope, count: u64);

    /// A receive whose posting was not seen has completed.
    fn receive_unposted(&mut self, from: Peer, tag: i32, bytes: u64, end: End);

    /// A request has ended, in a call that may have waited for it if there is a `completion`.
    fn complete(&mut self, rank: u32, request: RequestId, completion: Option<Completion>);

    /// A member has returned from the collective that has this number on its object.
    fn arrive(&mut self, _: Membership, _number: u64, _: Arrival) {}

    fn depend(&mut self, _: &Dependency) {}
}

/// What a thread's principal call has begun, and takes back if it fails.
#[derive(Default)]
struct Attempt {
    /// As in [`End`].
    number: u64,
    since_ns: i64,
    /// The operations so far that get a request each.
    operations: u32,
    /// With their serial numbers, and their places among the operations.
    sends: Vec<(Envelope, u64, u32)>,
    /// With their numbers on the object, and their places among the operations.
    collectives: Vec<(Membership, u64, Arrival, u32)>,
    postings: Vec<PostingId>,
    completed: Vec<RequestId>,
    /// It has completed a receive whose send was not seen, and may have waited for that alone.
    blinkered: bool,
    /// The number and the entry of the first of the failed polls that are the thread's last calls.
    polling_since: Option<(u64, i64)>,
    /// The last probe, until a receive is posted, and its return once that has come.
    probe: Option<(Pattern, Option<End>)>,
}

pub(super) struct Rank {
    pub rank: u32,
    is_rank: bool,
    pub state: State,
    pub postings: Postings,
    pub threads: Threads,
    objects: FxHashMap<ObjectId, Membership>,
    /// How many collectives it has entered, by the object's identity. `None` once that is not known.
    collectives: Option<FxHashMap<u64, u64>>,
    /// It has made a persistent scan or neighbourhood collective.
    has_obscure_starts: bool,
    attempts: ByThread<Attempt>,
}

fn is_blocking(call: Function) -> bool {
    call.spec().position(Argument::NewRequest).is_none() && call.spec().shape != Shape::Start
}

/// The request of the operation at this place among a call's. Ids run from 1 to MAX and then start again.
fn nth_request(first: RequestId, place: u32) -> RequestId {
    RequestId((first.0 - 1 + place % RequestId::MAX) % RequestId::MAX + 1)
}

impl Rank {
    pub fn new(&Participant { rank, is_rank, state, .. }: &Participant) -> Self {
        let (postings, threads, objects, attempts) = Default::default();
        Self {
            rank,
            is_rank,
            state,
            postings,
            threads,
            objects,
            collectives: Some(FxHashMap::default()),
            has_obscure_starts: false,
            attempts,
        }
    }

    /// Whether its timeline goes on without its messages being matched.
    pub fn lacks_messages(&self, queues: &impl Queues) -> bool {
        self.is_rank && self.collectives.is_some() && queues.sight(self.rank) == Sight::Lost
    }

    fn outside_calls(&self, thread: i32, ns: i64, calls: u64) -> End {
        End {
            rank: self.rank,
            thread,
            function: Function::MPI_polling,
            site: SiteId(u32::MAX),
            ns,
            since_ns: ns,
            call: 0,
            calls,
        }
    }

    /// `calls` is as in [`End::calls`].
    #[inline]
    pub fn event(
        &mut self,
        thread: i32,
        ns: i64,
        event: &Event,
        call: Option<&OpenCall>,
        calls: &mut u64,
        queues: &mut impl Queues,
    ) {
        let (rank, outside) = (self.rank, self.outside_calls(thread, ns, *calls));
        let (attempt, call) = (self.attempts.or_default(thread), call.filter(|call| call.is_principal));
        let end = call.map_or(outside, |&OpenCall { function, site, .. }| End {
            function,
            site,
            since_ns: attempt.since_ns,
            call: attempt.number,
            ..outside
        });
        let entry = call.map(|call| End { ns: call.start, calls: end.call, ..end });
        match (*event, call) {
            (Event::Enter { .. }, Some(call)) => {
                *calls += 1;
                attempt.polling_since.take_if(|_| !call.function.is_poll() && call.function != Function::MPI_polling);
                (attempt.number, attempt.since_ns) = (*calls, attempt.polling_since.map_or(ns, |(_, since)| since));
                (attempt.operations, attempt.blinkered) = (0, false);
            }
            (Event::Leave { outcome, request, .. }, Some(call)) => self.leave(call, end, outcome, request, queues),
            (Event::Send { comm, to, tag, bytes }, _) => {
                if let (Some(comm), Some(to), true) =
                    (self.objects.get(&comm), to.rank(), queues.sight(rank) != Sight::Lost)
                {
                    let envelope = Envelope { comm: comm.identity, from: rank, to, tag };
                    let serial = queues.send(envelope, end, bytes);
                    match call {
                        Some(_) => attempt.sends.push((envelope, serial, attempt.operations)),
                        None => queues.settle_send(envelope, serial, Some(Ending::Unseen)),
                    }
                }
                attempt.operations = attempt.operations.wrapping_add(1);
            }
            (Event::Collective { object, root, bytes }, _) => {
                if let (Some(&on), Some(counts)) = (self.objects.get(&object), &mut self.collectives) {
                    let count = counts.entry(on.identity).or_default();
                    let number = std::mem::replace(count, count.wrapping_add(1));
                    if let Some(entry) = entry {
                        let is_obscure = self.has_obscure_starts && entry.function.spec().shape == Shape::Start;
                        let arrival = Arrival {
                            entry,
                            ending: Ending::Unseen,
                            root,
                            has_data: bytes > 0,
                            side: on.side,
                            is_obscure,
                        };
                        attempt.collectives.push((on, number, arrival, attempt.operations));
                    }
                }
                attempt.operations = attempt.operations.wrapping_add(1);
            }
            (Event::Put { .. } | Event::Get { .. }, Some(_)) => attempt.operations = attempt.operations.wrapping_add(1),
            (Event::Probe { comm, from, tag }, _) => {
                let pattern = |comm: &Membership| Pattern { comm: comm.identity, from, to: rank, tag };
                attempt.probe = self.objects.get(&comm).map(|comm| (pattern(comm), None));
            }
            (Event::Post { comm, from, tag, posting }, _) => {
                let Some(comm) = self.objects.get(&comm).filter(|_| queues.sight(rank) != Sight::Lost) else { return };
                let pattern = Pattern { comm: comm.identity, from, to: rank, tag };
                let probe = attempt.probe.take().filter(|&(probe, _)| pattern.follows(probe)).and_then(|(_, end)| end);
                // MPE tells of a nonblocking receive only when it completes.
                let entry = entry.filter(|entry| entry.function.spec().shape != Shape::Complete);
                let is_exchange = entry
                    .is_some_and(|entry| entry.function.spec().has(Argument::Dest) && !is_blocking(entry.function));
                self.postings.post(
                    posting,
                    pattern,
                    Posting { posted: entry.unwrap_or(outside), probe, is_exchange },
                    queues,
                );
                attempt.postings.extend(call.map(|_| posting));
            }
            (Event::Receive { posting, from, tag, bytes }, _) => {
                attempt.blinkered |= from.rank().is_none_or(|from| queues.sight(from) != Sight::Clear);
                let fate = from.rank().map_or(Fate::Cancelled, |from| Fate::Received { from, tag, bytes, end });
                if !self.postings.resolve(posting, fate, queues) && from != Peer::OUTSIDE {
                    queues.receive_unposted(from, tag, bytes, end);
                }
            }
            (Event::Withdrawn { posting, cancelled }, _) => {
                self.postings.resolve(posting, if cancelled { Fate::Cancelled } else { Fate::Unseen }, queues);
            }
            (Event::Completed { request, freed: false }, Some(_)) => attempt.completed.push(request),
            (Event::Completed { request, .. }, _) => queues.complete(rank, request, None),
            (Event::Freed { object }, _) => {
                if let Some((on, counts)) = self.objects.remove(&object).zip(self.collectives.as_mut()) {
                    counts.remove(&on.identity);
                }
            }
            _ => {}
        }
    }

    /// If there is a `request`, the call's operations go on as that request and the next ones.
    #[inline]
    fn leave(
        &mut self,
        call: &OpenCall,
        end: End,
        outcome: Outcome,
        request: Option<RequestId>,
        queues: &mut impl Queues,
    ) {
        let (attempt, failed) = (self.attempts.or_default(end.thread), outcome == Outcome::Failed);
        let begun = attempt.polling_since.map_or(end.call, |(number, _)| number);
        attempt.polling_since = (call.function == Function::MPI_polling).then_some((begun, end.since_ns));
        let completion = (outcome == Outcome::Returned && !attempt.blinkered).then_some(Completion { end, begun });
        let ending = |place: u32| match request {
            Some(first) => Ending::Later(nth_request(first, place)),
            None => completion.filter(|_| is_blocking(call.function)).map_or(Ending::Unseen, Ending::In),
        };
        for (envelope, serial, place) in attempt.sends.drain(..) {
            queues.settle_send(envelope, serial, (!failed).then(|| ending(place)));
        }
        for posting in attempt.postings.drain(..) {
            if failed {
                self.postings.resolve(posting, Fate::Cancelled, queues);
            } else if call.function.spec().shape == Shape::Probe {
                // A matched probe posts its message's receive.
                self.postings.pending(posting).into_iter().for_each(|posting| posting.probe = Some(end));
            }
        }
        attempt.completed.drain(..).for_each(|request| queues.complete(end.rank, request, completion));
        for (on, number, arrival, place) in attempt.collectives.drain(..) {
            if !failed {
                queues.arrive(on, number, Arrival { ending: ending(place), ..arrival });
            } else if let Some(counts) = &mut self.collectives {
                counts.entry(on.identity).and_modify(|count| *count = number);
            }
        }
        if let Some((_, returned @ None)) = &mut attempt.probe {
            *returned = Some(end);
        }
        self.threads.leave(call, end).inspect(|dependency| queues.depend(dependency));
    }

    pub fn note(&mut self, thread: i32, ns: i64, note: &Note, calls: &mut u64, queues: &mut impl Queues) {
        match *note {
            Note::Object(ref object) => drop(self.objects.insert(object.id, object.into())),
            Note::Site(ref site) => {
                let spec = site.call.spec();
                let flows = [Flow::Scan, Flow::NeighborGather, Flow::NeighborAlltoall].map(Shape::Collective);
                self.has_obscure_starts |= spec.persistent && flows.contains(&spec.shape);
            }
            Note::Unsent { request, site, to, bytes } => queues.unsend(self.rank, to, request, site, bytes),
            Note::Gap(Gap::Paused) => {
                queues.set_sight(self.rank, Sight::Paused);
                self.attempts.values_mut().for_each(|attempt| (attempt.polling_since, attempt.probe) = (None, None));
            }
            Note::Resumed(ref unseen) => self.resume(unseen, self.outside_calls(thread, ns, *calls), queues),
            Note::Gap(Gap::Messages) => self.lose_messages(queues),
            // Nobody knows how much went by, so nothing later can be paired either.
            Note::Gap(_) => {
                self.lose_messages(queues);
                self.collectives = None;
            }
            Note::ThreadEnd => {
                *calls += 1;
                self.threads.last_ended = Some(End { call: *calls, ..self.outside_calls(thread, ns, *calls) });
                if self.attempts.get(thread).is_some_and(|attempt| attempt.sends.is_empty()) {
                    self.attempts.remove(thread);
                }
            }
            _ => {}
        }
    }

    fn lose_messages(&mut self, queues: &mut impl Queues) {
        self.postings.drain(queues);
        queues.set_sight(self.rank, Sight::Lost);
    }

    fn resume(&mut self, unseen: &Unseen, now: End, queues: &mut impl Queues) {
        if let Some(counts) = &mut self.collectives {
            for &(identity, missed) in &unseen.collectives {
                let count = counts.entry(identity).or_default();
                *count = count.wrapping_add(missed);
            }
        }
        let Some(messages) = unseen.messages.as_ref().filter(|_| queues.sight(self.rank) != Sight::Lost) else {
            return self.lose_messages(queues);
        };
        queues.set_sight(self.rank, Sight::Clear);
        for counts in messages {
            let (Some(peer), comm, tag) = (counts.peer.rank(), counts.comm, counts.tag) else { continue };
            queues.skip_sends(Envelope { comm, from: self.rank, to: peer, tag }, counts.sent);
            if counts.received > 0 {
                let pattern = Pattern { comm, from: counts.peer, to: self.rank, tag };
                self.postings.skip(
                    pattern,
                    Posting { posted: now, probe: None, is_exchange: false },
                    counts.received,
                    queues,
                );
            }
        }
    }
}
