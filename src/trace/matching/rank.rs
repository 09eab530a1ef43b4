//! Follows one rank's calls, and hands their operations to the channels and the collectives.

use ranktrace_model::function::{Argument, Pattern as Flow, Shape};
use ranktrace_model::{Event, Function, Gap, Note, ObjectId, Outcome, Peer, PostingId, RequestId, SiteId, Unseen};
use rustc_hash::{FxHashMap, FxHashSet};

use super::channels::{Envelope, Posting, Sight};
use super::collectives::{Arrival, Membership};
use super::dependencies::{Completion, Ending, Sink};
use super::postings::{Fate, Pattern, Postings};
use super::{Coverage, End, Shared};
use crate::by_thread::ByThread;

/// What a thread's open call has begun, and takes back if it fails.
#[derive(Default)]
struct Attempt {
    open: Option<(Function, End)>,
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
    /// The number of the first of the failed polls that are the thread's last calls.
    polling_since: Option<u64>,
    /// The last probe, until a receive is posted, and its return once that has come.
    probe: Option<(Pattern, Option<End>)>,
}

pub(super) struct Rank {
    pub rank: u32,
    pub coverage: Coverage,
    pub postings: Postings<Posting, End>,
    objects: FxHashMap<ObjectId, Membership>,
    /// How many collectives it has entered, by the object's identity. `None` once that is not known.
    collectives: Option<FxHashMap<u64, u64>>,
    /// It has made a persistent scan or neighbourhood collective.
    has_obscure_starts: bool,
    /// The pending receives of `MPI_Isendrecv`, of which MPICH tells no size.
    exchanges: FxHashSet<PostingId>,
    attempts: ByThread<Attempt>,
}

pub(super) fn is_blocking(call: Function) -> bool {
    call.spec().position(Argument::NewRequest).is_none() && call.spec().shape != Shape::Start
}

/// The request of the operation at this place among a call's. Ids run from 1 to MAX and then start again.
pub(super) fn nth_request(first: RequestId, place: u32) -> RequestId {
    RequestId((first.0 - 1 + place % RequestId::MAX) % RequestId::MAX + 1)
}

impl Rank {
    pub fn new(rank: u32, coverage: Coverage) -> Self {
        let (postings, objects, attempts) = Default::default();
        Self {
            rank,
            coverage,
            postings,
            objects,
            collectives: Some(FxHashMap::default()),
            has_obscure_starts: false,
            exchanges: FxHashSet::default(),
            attempts,
        }
    }

    /// Whether its timeline goes on without its messages being matched.
    pub fn lacks_messages<S: Sink>(&self, shared: &Shared<S>) -> bool {
        self.collectives.is_some() && shared.channels.outlet.sight(self.rank) == Sight::Lost
    }

    #[inline]
    pub fn event<S: Sink>(&mut self, thread: i32, ns: i64, event: &Event, shared: &mut Shared<S>) {
        let (rank, channels) = (self.rank, &mut shared.channels);
        let attempt = self.attempts.or_default(thread);
        let (site, call) = attempt.open.map_or((SiteId(u32::MAX), 0), |(_, entry)| (entry.site, entry.call));
        let end = End { rank, thread, site, ns, call, calls: shared.calls };
        let is_seen = channels.outlet.sight(rank) != Sight::Lost;
        match *event {
            Event::Enter { call, site } => {
                shared.calls += 1;
                attempt.open = Some((call, End { site, call: shared.calls, calls: shared.calls, ..end }));
                (attempt.operations, attempt.blinkered) = (0, false);
            }
            Event::Leave { call, outcome, request, .. } => {
                let failed = outcome == Outcome::Failed;
                let polling_since =
                    attempt.polling_since.take().filter(|_| call.is_poll() || call == Function::MPI_polling);
                let begun = polling_since.unwrap_or(end.call);
                attempt.polling_since = (call == Function::MPI_polling).then_some(begun);
                let returned = attempt.open.take().is_some() && outcome == Outcome::Returned && !attempt.blinkered;
                let completion = returned.then_some(Completion { end, begun });
                let ending = |place: u32| match request {
                    Some(first) => Ending::Later(nth_request(first, place)),
                    None => completion.filter(|_| is_blocking(call)).map_or(Ending::Unseen, Ending::In),
                };
                for (envelope, serial, place) in attempt.sends.drain(..) {
                    channels.settle_send(envelope, serial, (!failed).then(|| ending(place)));
                }
                for posting in attempt.postings.drain(..) {
                    if failed {
                        self.postings.resolve(posting, Fate::Cancelled, channels);
                    } else if call.spec().shape == Shape::Probe {
                        // A matched probe posts its message's receive.
                        self.postings.pending(posting).into_iter().for_each(|posting| posting.probe = Some(end));
                    }
                }
                let out = &mut channels.outlet.dependencies;
                attempt.completed.drain(..).for_each(|request| out.complete(rank, request, completion));
                for (on, number, arrival, place) in attempt.collectives.drain(..) {
                    if !failed {
                        shared.collectives.arrive(on, number, Arrival { ending: ending(place), ..arrival }, out);
                    } else if let Some(counts) = &mut self.collectives {
                        counts.entry(on.identity).and_modify(|count| *count = number);
                    }
                }
                if let Some((_, returned @ None)) = &mut attempt.probe {
                    *returned = Some(end);
                }
            }
            Event::Send { comm, to, tag, bytes } => {
                if let (Some(comm), Some(to), true) = (self.objects.get(&comm), to.rank(), is_seen) {
                    let envelope = Envelope { comm: comm.identity, from: rank, to, tag };
                    attempt.sends.push((envelope, channels.send(envelope, end, bytes), attempt.operations));
                }
                attempt.operations = attempt.operations.wrapping_add(1);
            }
            Event::Collective { object, root, bytes } => {
                if let (Some(&on), Some(counts)) = (self.objects.get(&object), &mut self.collectives) {
                    let count = counts.entry(on.identity).or_default();
                    let number = std::mem::replace(count, count.wrapping_add(1));
                    if let Some((call, entry)) = attempt.open {
                        let (is_obscure, side) =
                            (self.has_obscure_starts && call.spec().shape == Shape::Start, on.side);
                        let arrival = Arrival {
                            call,
                            entry,
                            ending: Ending::Unseen,
                            root,
                            has_data: bytes > 0,
                            side,
                            is_obscure,
                        };
                        attempt.collectives.push((on, number, arrival, attempt.operations));
                    }
                }
                attempt.operations = attempt.operations.wrapping_add(1);
            }
            Event::Put { .. } | Event::Get { .. } => attempt.operations = attempt.operations.wrapping_add(1),
            Event::Probe { comm, from, tag } => {
                let pattern = |comm: &Membership| Pattern { comm: comm.identity, from, to: rank, tag };
                attempt.probe = self.objects.get(&comm).map(|comm| (pattern(comm), None));
            }
            Event::Post { comm, from, tag, posting } => {
                let Some(comm) = self.objects.get(&comm).filter(|_| is_seen) else { return };
                let pattern = Pattern { comm: comm.identity, from, to: rank, tag };
                let probe = attempt.probe.take().filter(|&(probe, _)| pattern.follows(probe)).and_then(|(_, end)| end);
                // MPE tells of a nonblocking receive only when it completes.
                let is_posting = |call: Function| call.spec().shape != Shape::Complete;
                let entry = attempt.open.filter(|&(call, _)| is_posting(call)).map(|(_, entry)| entry);
                let posted = entry.unwrap_or(End { call: 0, ..end });
                self.postings.post(posting, pattern, Posting { posted, probe, room: 0 }, channels);
                attempt.postings.extend(attempt.open.map(|_| posting));
                let is_exchange = |call: Function| call.spec().position(Argument::Dest).is_some() && !is_blocking(call);
                if attempt.open.is_some_and(|(call, _)| is_exchange(call)) {
                    self.exchanges.insert(posting);
                }
            }
            Event::Receive { posting, from, tag, bytes } => {
                if !self.exchanges.is_empty() && self.exchanges.remove(&posting) {
                    self.postings.pending(posting).into_iter().for_each(|posting| posting.room = bytes);
                }
                attempt.blinkered |= from.rank().is_none_or(|from| channels.outlet.sight(from) != Sight::Clear);
                let fate = from.rank().map_or(Fate::Cancelled, |from| Fate::Received { from, tag, end });
                if !self.postings.resolve(posting, fate, channels) && from != Peer::OUTSIDE {
                    channels.outlet.miss_send(&end);
                }
            }
            Event::Withdrawn { posting, cancelled } => {
                self.exchanges.remove(&posting);
                self.postings.resolve(posting, if cancelled { Fate::Cancelled } else { Fate::Unseen }, channels);
            }
            Event::Completed { request, freed: false } if attempt.open.is_some() => attempt.completed.push(request),
            Event::Completed { request, .. } => channels.outlet.dependencies.complete(rank, request, None),
            Event::Freed { object } => {
                if let Some((on, counts)) = self.objects.remove(&object).zip(self.collectives.as_mut()) {
                    counts.remove(&on.identity);
                }
            }
            _ => {}
        }
    }

    pub fn note<S: Sink>(&mut self, thread: i32, ns: i64, note: &Note, shared: &mut Shared<S>) {
        match *note {
            Note::Object(ref object) => drop(self.objects.insert(object.id, object.into())),
            Note::Site(ref site) => {
                let spec = site.call.spec();
                let flows = [Flow::Scan, Flow::NeighborGather, Flow::NeighborAlltoall].map(Shape::Collective);
                self.has_obscure_starts |= spec.persistent && flows.contains(&spec.shape);
            }
            Note::Unsent { request, site, to, bytes } => shared.channels.unsend(self.rank, to, request, site, bytes),
            Note::Gap(Gap::Paused) => {
                shared.channels.set_sight(self.rank, Sight::Paused);
                self.attempts.values_mut().for_each(|attempt| (attempt.polling_since, attempt.probe) = (None, None));
            }
            Note::Resumed(ref unseen) => {
                let end = End { rank: self.rank, thread, site: SiteId(u32::MAX), ns, call: 0, calls: shared.calls };
                self.resume(unseen, end, shared);
            }
            Note::Gap(Gap::Messages) => self.lose_messages(shared),
            // Nobody knows how much went by, so nothing later can be paired either.
            Note::Gap(_) => {
                self.lose_messages(shared);
                self.collectives = None;
            }
            Note::ThreadEnd if self.attempts.get(thread).is_some_and(|attempt| attempt.sends.is_empty()) => {
                self.attempts.remove(thread);
            }
            _ => {}
        }
    }

    fn lose_messages<S: Sink>(&mut self, shared: &mut Shared<S>) {
        self.postings.drain(&mut shared.channels);
        shared.channels.set_sight(self.rank, Sight::Lost);
    }

    fn resume<S: Sink>(&mut self, unseen: &Unseen, now: End, shared: &mut Shared<S>) {
        if let Some(counts) = &mut self.collectives {
            for &(identity, missed) in &unseen.collectives {
                let count = counts.entry(identity).or_default();
                *count = count.wrapping_add(missed);
            }
        }
        let Some(mail) = unseen.mail.as_ref().filter(|_| shared.channels.outlet.sight(self.rank) != Sight::Lost) else {
            return self.lose_messages(shared);
        };
        shared.channels.set_sight(self.rank, Sight::Clear);
        for mail in mail {
            let (Some(peer), comm, tag) = (mail.peer.rank(), mail.comm, mail.tag) else { continue };
            shared.channels.skip(Envelope { comm, from: self.rank, to: peer, tag }, mail.sent, 0);
            if mail.received > 0 {
                let pattern = Pattern { comm, from: mail.peer, to: self.rank, tag };
                self.postings.skip(
                    pattern,
                    Posting { posted: now, probe: None, room: 0 },
                    mail.received,
                    &mut shared.channels,
                );
            }
        }
    }
}
