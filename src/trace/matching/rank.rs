//! Follows one process's calls, and hands their operations to the [`Queues`].

use ranktrace_model::function::{Argument, Kind, Pattern as Flow, Shape};
use ranktrace_model::{Event, Function, Gap, GlobalNs, Note, ObjectId, OpenCall, Outcome, Paradigm, WorldRank};
use ranktrace_model::{PostingId, RequestId, Role, SiteId, Unseen, Waker};
use rustc_hash::FxHashMap;

use super::collectives::{Arrival, Membership};
use super::dependencies::{Completion, Dependency, End, Ending, Posting, WaitKind, during};
use super::envelope::{Envelope, Pattern};
use super::epochs::WindowCall;
use super::postings::Postings;
use super::queues::{Queues, ReceiveOutcome, Received, Visibility};
use super::slow_calls::LEAST_ABSENCE_NS;
use crate::by_thread::ByThread;
use crate::step::{Item, Participant, Step};

/// What a thread's principal call has begun, and takes back if it fails.
#[derive(Default)]
struct CallState {
    /// The call's [`End::call`] and [`End::since_ns`].
    number: u64,
    since_ns: GlobalNs,
    /// The operations so far that get a request each.
    operations: u32,
    /// Each send comes with its serial number, and its place among the operations.
    sends: Vec<(Envelope, u64, u32)>,
    /// Each collective comes with its number on the object, and its place among the operations.
    collectives: Vec<(Membership, u64, Arrival, u32)>,
    postings: Vec<PostingId>,
    completed: Vec<RequestId>,
    /// It has completed a receive whose send was not seen, and may have waited for that alone.
    has_unseen_sender: bool,
    /// The number and the entry of the first of the failed polls that are the thread's last calls.
    polling_since: Option<(u64, GlobalNs)>,
    /// The last probe, until a receive is posted, and its return once that has come.
    probe: Option<(Pattern, Option<End>)>,
    /// The moment at which another thread ended its wait.
    woken: Option<End>,
    window: Option<WindowCall>,
}

#[derive(Default)]
pub(super) struct Rank {
    pub who: Participant,
    pub postings: Postings,
    objects: FxHashMap<ObjectId, Membership>,
    /// By identity, for the communicators that have a topology.
    destinations: FxHashMap<u64, Vec<WorldRank>>,
    /// How many of its threads are in MPI, and since when none has been.
    in_mpi: u32,
    left_mpi_ns: Option<GlobalNs>,
    /// How many collectives it has entered, by the object's identity. `None` once that is not known.
    collectives: Option<FxHashMap<u64, u64>>,
    /// It has made a persistent scan or neighbourhood collective.
    has_ambiguous_starts: bool,
    /// Whether its timeline is being skipped.
    is_skipped: bool,
    threads: ByThread<CallState>,
    /// Whether its trace names the threads that end waits. If not, the last thread that has ended has to do.
    names_wakers: bool,
    last_thread_end: Option<End>,
    /// The return of its last `MPI_Finalize`.
    pub finalized: Option<End>,
}

fn is_blocking(call: Function) -> bool {
    !call.spec().has(Argument::NewRequest) && call.spec().shape != Shape::Start
}

/// The request of the operation at this place among a call's. Ids run from 1 to MAX and then start again.
fn nth_request(first: RequestId, place: u32) -> RequestId {
    RequestId((first.0 - 1 + place % RequestId::MAX) % RequestId::MAX + 1)
}

impl Rank {
    pub fn new(who: &Participant) -> Box<Self> {
        Box::new(Self { who: who.clone(), collectives: Some(FxHashMap::default()), ..Self::default() })
    }

    /// Whether its timeline goes on without its messages being matched.
    pub fn lacks_messages(&self, queues: &impl Queues) -> bool {
        self.who.is_rank && self.collectives.is_some() && queues.visibility(self.who.rank) == Visibility::Lost
    }

    fn outside_calls(&self, thread: u32, ns: GlobalNs, calls: u64) -> End {
        let (function, site) = (Function::MPI_polling, SiteId(u32::MAX));
        End { rank: self.who.rank, thread, function, site, ns, since_ns: ns, call: 0, calls }
    }

    /// `calls` is as in [`End::calls`].
    #[inline]
    pub fn step(&mut self, step: &Step, calls: &mut u64, queues: &mut impl Queues) {
        let (thread, rank) = (step.thread, self.who.rank);
        let (ns, event, call) = match &step.item {
            Item::Event(ns, event, call) => (*ns, event, call.as_ref()),
            Item::Note(note) => return self.note(self.outside_calls(thread, step.at, *calls), note, calls, queues),
            Item::Logged(_) | Item::Totals(_) => return,
        };
        let outside = self.outside_calls(thread, ns, *calls);
        let (state, call) = (self.threads.or_default(thread), call.filter(|call| call.is_principal));
        let in_call = End { since_ns: state.since_ns, call: state.number, ..outside };
        let end = call.map_or(outside, |&OpenCall { function, site, .. }| End { function, site, ..in_call });
        let entry = call.map(|call| End { ns: GlobalNs(call.start), calls: end.call, ..end });
        match (*event, call) {
            (Event::Enter { .. }, Some(call)) => {
                *calls += 1;
                state.polling_since.take_if(|_| !call.function.is_poll() && call.function != Function::MPI_polling);
                (state.number, state.since_ns) = (*calls, state.polling_since.map_or(ns, |(_, since)| since));
                (state.operations, state.has_unseen_sender, state.woken, state.window) = (0, false, None, None);
                if call.function.is_mpi() {
                    self.in_mpi += 1;
                    if let Some(left) =
                        self.left_mpi_ns.take().filter(|it| ns.0.saturating_sub(it.0) >= LEAST_ABSENCE_NS)
                    {
                        queues.come_back(left, End { call: *calls, calls: *calls, since_ns: ns, ..end });
                    }
                }
            }
            (Event::Leave { outcome, request, .. }, Some(_)) => self.leave(end, outcome, request, queues),
            (Event::Send { comm, to, tag, bytes }, _) => {
                if let (Some(comm), Some(to), true) =
                    (self.objects.get(&comm), to.rank(), queues.visibility(rank) != Visibility::Lost)
                {
                    let envelope = Envelope { comm: comm.identity, from: rank, to, tag };
                    let serial = queues.send(envelope, end, bytes);
                    match call {
                        Some(_) => state.sends.push((envelope, serial, state.operations)),
                        None => queues.settle_send(envelope, serial, Some(Ending::Unseen)),
                    }
                }
                state.operations = state.operations.wrapping_add(1);
            }
            (Event::Collective { object, root, bytes }, _) => {
                if let (Some(&on), Some(counts)) = (self.objects.get(&object), &mut self.collectives) {
                    let count = counts.entry(on.identity).or_default();
                    let number = std::mem::replace(count, count.wrapping_add(1));
                    if let Some(entry) = entry {
                        let is_ambiguous = self.has_ambiguous_starts && entry.function.spec().shape == Shape::Start;
                        let (ending, has_data) = (Ending::Unseen, bytes > 0);
                        let (side, position) = (on.side, on.position);
                        let arrival = Arrival { entry, ending, root, has_data, side, position, is_ambiguous };
                        state.collectives.push((on, number, arrival, state.operations));
                    }
                }
                state.operations = state.operations.wrapping_add(1);
            }
            (Event::Woken { by: Waker { thread: Some(thread), .. }, ago_ns }, Some(_)) => {
                let ns = GlobalNs(ns.0.saturating_sub_unsigned(ago_ns));
                (state.woken, self.names_wakers) = (Some(End { thread, ns, since_ns: ns, ..outside }), true);
            }
            (Event::Put { object, target, bytes } | Event::Get { object, target, bytes }, Some(_)) => {
                state.operations = state.operations.wrapping_add(1);
                let bytes = bytes.saturating_add(state.window.map_or(0, |call| call.bytes));
                let window = self.objects.get(&object).filter(|on| on.kind == Kind::Window);
                state.window = window.map(|on| WindowCall { window: on.identity, target, is_exclusive: false, bytes });
            }
            (Event::Sync { object, target, is_exclusive }, Some(_)) => {
                let window = self.objects.get(&object).filter(|on| on.kind == Kind::Window);
                state.window = window.map(|on| WindowCall { window: on.identity, target, is_exclusive, bytes: 0 });
                state.window.zip(entry).inspect(|&(call, entry)| queues.enter_window(call, entry));
            }
            (Event::Probe { comm, from, tag }, _) => {
                let pattern = |comm: &Membership| Pattern { comm: comm.identity, from, to: rank, tag };
                state.probe = self.objects.get(&comm).map(|comm| (pattern(comm), None));
            }
            (Event::Post { comm, from, tag, posting }, _) => {
                let Some(comm) = self.objects.get(&comm).filter(|_| queues.visibility(rank) != Visibility::Lost) else {
                    return;
                };
                let pattern = Pattern { comm: comm.identity, from, to: rank, tag };
                let probe = state.probe.take().filter(|&(probe, _)| pattern.follows(probe)).and_then(|(_, end)| end);
                // MPE tells of a nonblocking receive only when it completes.
                let entry = entry.filter(|entry| entry.function.spec().shape != Shape::Complete);
                let exchanges = |call: Function| call.spec().has(Argument::Dest) && !is_blocking(call);
                let (posted, is_exchange) = entry.map_or((outside, false), |entry| (entry, exchanges(entry.function)));
                self.postings.post(posting, Posting { id: posting, pattern, posted, probe, is_exchange }, queues);
                state.postings.extend(call.map(|_| posting));
            }
            (Event::Receive { posting, from, tag, bytes }, _) => {
                state.has_unseen_sender |=
                    from.rank().is_none_or(|from| queues.visibility(from) != Visibility::Visible);
                let received = from.rank().map(|from| Received { from, tag, bytes, end });
                let outcome = received.map_or(ReceiveOutcome::Cancelled, ReceiveOutcome::Received);
                if !self.postings.resolve(posting, outcome, queues) && from != WorldRank::OUTSIDE {
                    queues.receive_unposted(from, tag, bytes, end);
                }
            }
            (Event::Withdrawn { posting, cancelled }, _) => {
                if !cancelled && end.function == Function::MPI_Request_free {
                    queues.free_receive(rank);
                }
                let outcome = if cancelled { ReceiveOutcome::Cancelled } else { ReceiveOutcome::Unseen };
                self.postings.resolve(posting, outcome, queues);
            }
            (Event::Completed { request, freed: false }, Some(_)) => state.completed.push(request),
            (Event::Completed { request, .. }, _) => queues.complete(rank, request, None),
            (Event::Freed { object }, _) => {
                if let Some(on) = self.objects.remove(&object) {
                    self.collectives.iter_mut().for_each(|counts| _ = counts.remove(&on.identity));
                    self.destinations.remove(&on.identity);
                    queues.free(on.identity);
                }
            }
            _ => {}
        }
    }

    /// If there is a `request`, the call's operations go on as that request and the next ones.
    #[inline]
    fn leave(&mut self, end: End, outcome: Outcome, request: Option<RequestId>, queues: &mut impl Queues) {
        let (state, failed) = (self.threads.or_default(end.thread), outcome == Outcome::Failed);
        let begun = state.polling_since.map_or(end.call, |(number, _)| number);
        state.polling_since = (end.function == Function::MPI_polling).then_some((begun, end.since_ns));
        let completion =
            (outcome == Outcome::Returned && !state.has_unseen_sender).then_some(Completion { end, begun });
        let ending = |place: u32| match request {
            Some(first) => Ending::Later(nth_request(first, place)),
            None => completion.filter(|_| is_blocking(end.function)).map_or(Ending::Unseen, Ending::In),
        };
        for (envelope, serial, place) in state.sends.drain(..) {
            queues.settle_send(envelope, serial, (!failed).then(|| ending(place)));
        }
        for posting in state.postings.drain(..) {
            if failed {
                self.postings.resolve(posting, ReceiveOutcome::Cancelled, queues);
            } else if end.function.spec().shape == Shape::Probe {
                // A matched probe posts its message's receive.
                self.postings.pending(posting).into_iter().for_each(|posting| posting.probe = Some(end));
            }
        }
        state.completed.drain(..).for_each(|request| queues.complete(end.rank, request, completion));
        for (on, number, arrival, place) in state.collectives.drain(..) {
            if !failed {
                let destinations = arrival.is_among_neighbors().then(|| self.destinations.get(&on.identity)).flatten();
                let destinations = destinations.map_or(&[][..], Vec::as_slice);
                queues.arrive(on, number, Arrival { ending: ending(place), ..arrival }, destinations);
            } else if let Some(counts) = &mut self.collectives {
                counts.entry(on.identity).and_modify(|count| *count = number);
            }
        }
        if let Some((_, returned @ None)) = &mut state.probe {
            *returned = Some(end);
        }
        if let Some(call) = state.window.take().filter(|_| outcome == Outcome::Returned) {
            queues.leave_window(call, end);
        }
        if end.function.is_mpi() {
            self.in_mpi = self.in_mpi.saturating_sub(1);
            self.left_mpi_ns = (self.in_mpi == 0 && outcome != Outcome::Open).then_some(end.ns);
        }
        let woken = state.woken.take();
        let kind = match (end.function.paradigm(), end.function.role()) {
            (_, Role::Join) => WaitKind::Join,
            (_, Role::Idle) => WaitKind::Fork,
            _ if woken.is_some() => WaitKind::Woken,
            (Paradigm::Pthread, Role::Condition | Role::Barrier) => WaitKind::Signal,
            _ if end.function.spec().shape == Shape::Finalize => return self.finalized = Some(end),
            _ => return,
        };
        let guess = || during(end, self.last_thread_end.filter(|_| !self.names_wakers)?, kind);
        let known = woken.map(|cause| Dependency { waiter: end, ..Dependency::on(cause, kind) });
        known.or_else(guess).inspect(|found| queues.depend(found));
    }

    fn note(&mut self, now: End, note: &Note, calls: &mut u64, queues: &mut impl Queues) {
        match *note {
            Note::Object(ref object) => {
                self.objects.insert(object.id, Membership::of(object, now.rank));
                if !object.destinations.is_empty() {
                    self.destinations.insert(object.identity, object.destinations.clone());
                }
            }
            Note::Site(ref site) => {
                let spec = site.call.spec();
                let flows = [Flow::Scan, Flow::NeighborGather, Flow::NeighborAlltoall].map(Shape::Collective);
                self.has_ambiguous_starts |= spec.persistent && flows.contains(&spec.shape);
            }
            Note::Unsent { request, site, to, bytes } => queues.unsend(now.rank, to, request, site, bytes),
            Note::Gap(gap) if gap.is_pause() => {
                (self.is_skipped, self.left_mpi_ns) = (self.is_skipped || gap != Gap::Paused, None);
                if self.is_skipped {
                    self.postings.drain(queues);
                }
                queues.set_visibility(now.rank, if self.is_skipped { Visibility::Skipped } else { Visibility::Paused });
                self.threads.values_mut().for_each(|state| (state.polling_since, state.probe) = (None, None));
            }
            Note::Resumed(ref unseen) => self.resume(unseen, now, queues),
            Note::Gap(Gap::Messages) => self.lose_messages(queues),
            // Nobody knows how much went by, so nothing later can be paired either.
            Note::Gap(_) => {
                self.lose_messages(queues);
                self.collectives = None;
            }
            Note::ThreadEnd => {
                *calls += 1;
                self.last_thread_end = Some(End { call: *calls, calls: *calls, ..now });
                if self.threads.get(now.thread).is_some_and(|state| state.sends.is_empty()) {
                    self.threads.remove(now.thread);
                }
            }
            _ => {}
        }
    }

    fn lose_messages(&mut self, queues: &mut impl Queues) {
        self.postings.drain(queues);
        queues.set_visibility(self.who.rank, Visibility::Lost);
    }

    fn resume(&mut self, unseen: &Unseen, now: End, queues: &mut impl Queues) {
        if std::mem::take(&mut self.is_skipped) && unseen.messages.is_none() {
            self.collectives = None;
        }
        if let Some(counts) = &mut self.collectives {
            let skipped = unseen.skipped.0.iter().map(|(&identity, counts)| (identity, counts.collectives));
            for (identity, missed) in unseen.collectives.iter().copied().chain(skipped) {
                let count = counts.entry(identity).or_default();
                *count = count.wrapping_add(missed);
            }
        }
        let Some(messages) = unseen.messages.as_ref().filter(|_| queues.visibility(now.rank) != Visibility::Lost)
        else {
            return self.lose_messages(queues);
        };
        queues.set_visibility(now.rank, Visibility::Visible);
        for (&comm, counts) in &unseen.skipped.0 {
            for (&(peer, class), sums) in &counts.messages {
                let Some(peer) = peer.rank() else { continue };
                for (&sums, (from, to, are_sends)) in sums.iter().zip([(now.rank, peer, true), (peer, now.rank, false)])
                {
                    if !sums.is_zero() {
                        queues.skip_class(Envelope { comm, from, to, tag: class.into() }, are_sends, sums);
                    }
                }
            }
        }
        for counts in messages {
            let (Some(peer), comm, tag) = (counts.peer.rank(), counts.comm, counts.tag) else { continue };
            queues.skip_sends(Envelope { comm, from: now.rank, to: peer, tag }, counts.sent);
            if counts.received > 0 {
                let pattern = Pattern { comm, from: counts.peer, to: now.rank, tag };
                let posting =
                    Posting { id: PostingId::default(), pattern, posted: now, probe: None, is_exchange: false };
                let envelope = Envelope { comm, from: peer, to: now.rank, tag };
                self.postings.append(posting, ReceiveOutcome::Skipped(envelope, counts.received), queues);
            }
        }
    }
}
