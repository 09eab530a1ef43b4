//! The messages in flight: for each envelope, the sends and receives that wait for their other end.
//!
//! While a rank's timeline is skipped, no end waits for it. Such ends, and those that it was not seen to make, go into
//! the *balance* of their class of tags: the sums of its sends, less those of its receives. Once both ranks are seen
//! again, the balance is what was under way. If those messages have one tag, they take their places as unseen ends.
//! Until they do, the class's ends go on into its balance, and are not covered.

use std::collections::VecDeque;

use itertools::Itertools;
use ranktrace_model::function::{SendMode, Shape};
use ranktrace_model::snapshot::PeerCounts;
use ranktrace_model::{GlobalNs, RequestId, SiteId, TagSums, WorldRank};
use rustc_hash::FxHashMap;

use super::collectives::{Arrival, Collectives, Membership};
use super::dependencies::{
    Completion, Dependencies, Dependency, End, Ending, Half, LooseEnd, Message, Posting, Sink, WaitKind,
};
use super::envelope::{Envelope, Pattern};
use super::epochs::{Epochs, WindowCall};
use super::leftovers;
use super::queues::{Queues, ReceiveOutcome, Received, Visibility};
use super::slow_calls::{Party, SlowCallFinder};
use crate::focus::Focus;

/// How many ends are kept for partners that are paused. Of older ends, only their number is kept.
const MAX_HELD: usize = 1 << 15;
/// A paused rank counts as lost once ends wait for it on this number of envelopes, beyond its share of [`MAX_HELD`].
const ENVELOPES_PER_RANK: usize = 4096;
/// While there are no more channels than this, an empty one stays for its next message.
const KEPT_CHANNELS: usize = 256;

#[derive(Clone, Copy)]
struct Send {
    end: End,
    bytes: u64,
    serial: u64,
    /// Its place among the messages to its receiver.
    turn: u64,
    /// It takes its place at its call's entry, but is paired only once that call is known not to have failed.
    ending: Option<Ending>,
}

/// It has no second part if it was posted, but its outcome was not seen.
type Receive = (Posting, Option<Received>);

/// One kind of end of an envelope's messages, oldest first.
struct Queue<T> {
    /// Each end comes with the number of unseen ends that stand right before it.
    ends: VecDeque<(u64, T)>,
    /// The number of unseen ends after the last one.
    unseen: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { ends: VecDeque::new(), unseen: 0 }
    }
}

impl<T> Queue<T> {
    fn push(&mut self, end: T) {
        self.ends.push_back((std::mem::take(&mut self.unseen), end));
    }

    fn skip(&mut self, count: u64) {
        self.unseen = self.unseen.saturating_add(count);
    }

    fn unseen_first(&mut self) -> &mut u64 {
        self.ends.front_mut().map_or(&mut self.unseen, |(unseen, _)| unseen)
    }

    fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.unseen == 0
    }

    /// Takes the oldest end if it was seen. Otherwise it removes up to `step` unseen ends.
    #[inline]
    fn take(&mut self, step: u64) -> Option<T> {
        match self.unseen_first() {
            0 => return self.ends.pop_front().map(|(_, end)| end),
            unseen => *unseen = unseen.saturating_sub(step),
        }
        None
    }

    /// Takes out an end, and leaves `instead` unseen ones in its place.
    fn remove(&mut self, at: usize, instead: u64) -> Option<T> {
        let (before, end) = self.ends.remove(at)?;
        let after = self.ends.get_mut(at).map_or(&mut self.unseen, |(unseen, _)| unseen);
        *after = after.saturating_add(before).saturating_add(instead);
        Some(end)
    }
}

#[derive(Default)]
struct Channel {
    sends: Queue<Send>,
    receives: Queue<Receive>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub matched: u64,
    /// Matched, but received before they were sent: the clocks disagree.
    pub backwards: u64,
    /// The most by which any message seemed to arrive before it was sent, whatever the focus.
    pub backwards_ns: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub receives_not_covered: u64,
    pub dropped: Dropped,
}

/// What matching gave up, in the whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    /// Calls of collectives whose members were out of step, or too far apart to be held in memory.
    pub collective_calls: u64,
    /// Requests that were forgotten between their completion and the point at which their partner was known.
    pub requests: u64,
    /// Receives that were pending for so long that they lost their place in the order of posting.
    pub receive_places: u64,
}

/// Counts the ends that leave a channel, and passes their messages on.
pub(super) struct Output<S> {
    /// By world rank.
    visibilities: Vec<Visibility>,
    focus: Focus,
    counts: Counts,
    /// As in [`Matcher::unfilled`](super::Matcher::unfilled).
    pub unfilled: FxHashMap<(u32, SiteId), u64>,
    pub dependencies: Dependencies<S>,
    pub slow_calls: SlowCallFinder,
    /// By envelope, with the class in place of the tag. None of them is zero.
    balances: FxHashMap<Envelope, TagSums>,
    /// Whether any rank's timeline has been skipped.
    has_skips: bool,
}

fn class_of(envelope: Envelope) -> Envelope {
    Envelope { tag: PeerCounts::class(envelope.tag).into(), ..envelope }
}

impl<S: Sink> Output<S> {
    #[inline]
    pub fn visibility(&self, rank: u32) -> Visibility {
        self.visibilities.get(rank as usize).copied().unwrap_or(Visibility::Lost)
    }

    /// 1 if the end lies in the focus, and 0 otherwise.
    fn counted(&self, end: &End) -> u64 {
        (self.focus.has_time(end.ns.0) && self.focus.has_rank(end.rank)).into()
    }

    pub fn miss_send(&mut self, receive: &End) {
        self.counts.receives_not_covered += self.counted(receive);
    }

    #[inline]
    fn pair(&mut self, Envelope { comm, to, tag, .. }: Envelope, send: Option<Send>, receive: Option<Receive>) {
        send.zip(receive).inspect(|(send, (posting, got))| {
            self.dependencies.sink.pair(&send.end, send.bytes, posting, got.is_some())
        });
        let receive = receive.map(|(posting, received)| Some((posting, received?)));
        let Some(Send { end: send, bytes, ending, turn, .. }) = send else {
            return receive.flatten().iter().for_each(|(_, received)| self.miss_send(&received.end));
        };
        let (weight, mut posting) = (self.counted(&send), None);
        self.counts.matched += weight * u64::from(receive.is_some());
        let searcher = receive.as_ref().and_then(Option::as_ref).map(|(it, _)| it.probe.as_ref().unwrap_or(&it.posted));
        self.slow_calls.take(to, turn, searcher.filter(|call| call.since_ns > send.ns));
        if let Some((Posting { pattern, posted, probe, is_exchange, .. }, Received { bytes: room, end, .. })) =
            receive.flatten()
        {
            if is_exchange && room > bytes && self.counted(&end) != 0 {
                let unfilled = self.unfilled.entry((end.rank, end.site)).or_default();
                *unfilled = unfilled.saturating_add(room - bytes);
            }
            if end.ns < send.ns {
                self.counts.backwards += weight;
                self.counts.backwards_ns = self.counts.backwards_ns.max(send.ns.0.abs_diff(end.ns.0));
            }
            self.dependencies.sink.message(&Message { comm, tag, bytes, send, receive: end });
            let need = Dependency::on(send, WaitKind::LateSender);
            self.dependencies.depend(Dependency { is_certain: true, ..need }, end);
            probe.inspect(|&probe| self.dependencies.depend(need, probe));
            // A wildcard might have taken another message, and the start of a persistent send does not tell its mode.
            let (is_fixed, spec) = (pattern.envelope().is_some(), send.function.spec());
            if is_fixed {
                self.dependencies.sink.require(&end, &send, WaitKind::LateSender);
            }
            let is_unless_buffered = is_fixed && spec.shape == Shape::Transfer && spec.send_mode != SendMode::Buffered;
            posting = Some(Dependency { is_unless_buffered, ..Dependency::on(posted, WaitKind::LateReceiver) });
            self.follow_progress([send, posted, end], ending, bytes);
        }
        self.dependencies.resolve(send.rank, ending.unwrap_or(Ending::Unseen), posting);
    }

    /// Looks whether either end of a message has stood still while the other rank was outside MPI.
    #[inline]
    fn follow_progress(&mut self, [send, posted, received]: [End; 3], ending: Option<Ending>, bytes: u64) {
        let (finder, begun_ns) = (&mut self.slow_calls, send.ns.max(posted.ns));
        if let Some(absence) = finder.absence(send.rank, Party::Sender, begun_ns, bytes) {
            finder.judge(received, absence);
        }
        let Some(absence) = finder.absence(received.rank, Party::Receiver, begun_ns, bytes) else { return };
        match ending {
            Some(Ending::In(completion)) => finder.judge(completion.end, absence),
            Some(Ending::Later(request)) => match self.dependencies.completion(send.rank, request) {
                Some(completion) => completion.into_iter().for_each(|it| finder.judge(it.end, absence)),
                None => finder.hold(send.rank, request, absence),
            },
            Some(Ending::Unseen) | None => {}
        }
    }

    fn add_to_balance(&mut self, class: Envelope, sums: TagSums) {
        let balance = self.balances.entry(class).or_default();
        *balance += sums;
        if balance.is_zero() {
            self.balances.remove(&class);
        }
    }

    /// Moves a channel's ends into their balance, but for the sends whose calls may yet fail.
    fn fold(&mut self, envelope: Envelope, Channel { sends, receives }: &mut Channel) {
        let mut count = 0u64;
        while let Some(&(unseen, send @ Send { ending: Some(_), .. })) = sends.ends.front() {
            count = count.wrapping_add(unseen).wrapping_add(1);
            sends.ends.pop_front();
            self.pair(envelope, Some(send), None);
        }
        count =
            count.wrapping_add(std::mem::take(sends.unseen_first())).wrapping_sub(std::mem::take(&mut receives.unseen));
        for (unseen, receive) in receives.ends.drain(..) {
            count = count.wrapping_sub(unseen).wrapping_sub(1);
            self.pair(envelope, None, Some(receive));
        }
        self.add_to_balance(class_of(envelope), TagSums::of(envelope.tag, count as i64));
    }

    /// Pairs what can be paired, and drops what never will be. Returns whether anything is left.
    #[inline]
    fn drain(&mut self, envelope: Envelope, Channel { sends, receives }: &mut Channel) -> bool {
        loop {
            let both = (*sends.unseen_first()).min(*receives.unseen_first());
            *sends.unseen_first() -= both;
            *receives.unseen_first() -= both;
            let unsettled = matches!(sends.ends.front(), Some((0, Send { ending: None, .. })));
            let stuck = match (sends.is_empty(), receives.is_empty()) {
                (true, true) => return false,
                (true, false) => self.visibility(envelope.from) != Visibility::Lost,
                (false, true) => self.visibility(envelope.to) != Visibility::Lost,
                (false, false) => false,
            };
            if stuck || unsettled {
                return true;
            }
            // With nothing to be paired with, a whole run of unseen ends goes at once.
            let step = if sends.is_empty() || receives.is_empty() { u64::MAX } else { 1 };
            let (send, receive) = (sends.take(step), receives.take(step));
            self.pair(envelope, send, receive);
        }
    }
}

/// Pairs the ends of messages, and brings the calls of collectives together.
pub struct Channels<S> {
    collectives: Collectives,
    epochs: Epochs,
    channels: FxHashMap<Envelope, Channel>,
    /// Empty channels, whose memory is used again.
    spare: Vec<Channel>,
    /// Wildcard receives whose outcome was not seen. Each excuses one send that is left at the end.
    /// These are their number and the first of them.
    unseen: FxHashMap<Pattern, (u64, Posting)>,
    serial: u64,
    /// How many changes since the last [`Channels::thin`] have left something for a paused rank.
    held: usize,
    /// Whether ends may be left from before a rank was skipped.
    has_leftovers: bool,
    pub(super) output: Output<S>,
}

impl<S: Sink> Channels<S> {
    pub(super) fn new(visibilities: Vec<Visibility>, focus: &Focus, ranks: usize, sink: S) -> Self {
        let (channels, spare, unseen, counts, unfilled) = Default::default();
        let dependencies = Dependencies::new(sink, ranks);
        let output = Output {
            slow_calls: SlowCallFinder::new(visibilities.len(), focus),
            visibilities,
            focus: focus.clone(),
            counts,
            unfilled,
            dependencies,
            balances: FxHashMap::default(),
            has_skips: false,
        };
        Self {
            collectives: Collectives::new(ranks),
            epochs: Epochs::default(),
            channels,
            spare,
            unseen,
            serial: 0,
            held: 0,
            has_leftovers: false,
            output,
        }
    }

    /// Gives a channel's class the ends of its balance if that can be done, or else moves those ends of the channel
    /// into the balance that cannot be paired.
    #[inline(never)]
    fn settle_balance(&mut self, envelope: Envelope) {
        let class = class_of(envelope);
        let is_skipped = |rank| self.output.visibility(rank) == Visibility::Skipped;
        let (balance, is_seen) =
            (self.output.balances.get(&class).copied(), !is_skipped(envelope.from) && !is_skipped(envelope.to));
        if let Some((tag, count)) = balance.and_then(TagSums::uniform).filter(|_| is_seen) {
            self.output.balances.remove(&class);
            let channel = self.channels.entry(Envelope { tag, ..envelope }).or_default();
            let unseen = if count > 0 { channel.sends.unseen_first() } else { channel.receives.unseen_first() };
            *unseen = unseen.saturating_add(count.unsigned_abs());
        } else if let Some(channel) = self.channels.get_mut(&envelope) {
            let is_left = balance.is_some() || self.output.drain(envelope, channel);
            let awaited = if channel.sends.is_empty() { envelope.from } else { envelope.to };
            if is_left && (balance.is_some() || self.output.visibility(awaited) == Visibility::Skipped) {
                self.output.fold(envelope, channel);
            }
        }
    }

    #[inline]
    fn update(&mut self, envelope: Envelope, change: impl FnOnce(&mut Channel)) {
        let is_crowded = self.channels.len() > KEPT_CHANNELS;
        let mut channel = self.channels.entry(envelope).or_insert_with(|| self.spare.pop().unwrap_or_default());
        change(channel);
        if self.output.has_skips {
            self.settle_balance(envelope);
            channel = self.channels.entry(envelope).or_default();
        }
        if !self.output.drain(envelope, channel) {
            let is_small = channel.sends.ends.capacity().max(channel.receives.ends.capacity()) <= 16;
            if is_crowded || !is_small {
                self.spare.extend(self.channels.remove(&envelope).filter(|_| is_small));
            }
        } else if [envelope.from, envelope.to].iter().any(|&rank| self.output.visibility(rank) == Visibility::Paused) {
            self.held += 1;
            if self.held > MAX_HELD + self.channels.len() / 2 {
                self.thin();
            }
        }
    }

    /// Bounds what is kept for paused ranks. The newest ends stay, since the rank may yet be seen to take them.
    #[cold]
    fn thin(&mut self) {
        self.held = 0;
        self.channels.retain(|_, channel| !channel.sends.is_empty() || !channel.receives.is_empty());
        let awaited = |key: &Envelope, channel: &Channel| if channel.sends.is_empty() { key.from } else { key.to };
        let awaited_ranks = self.channels.iter().map(|(envelope, channel)| awaited(envelope, channel));
        let envelopes = awaited_ranks.filter(|&rank| self.output.visibility(rank) == Visibility::Paused).counts();
        let kept = MAX_HELD / envelopes.values().sum::<usize>().max(1);
        for (&rank, &count) in &envelopes {
            if count > ENVELOPES_PER_RANK + MAX_HELD / envelopes.len() {
                self.set_visibility(rank, Visibility::Lost);
            }
        }
        let output = &mut self.output;
        self.channels.retain(|envelope, channel| {
            if output.visibility(awaited(envelope, channel)) == Visibility::Paused {
                let Channel { sends, receives } = channel;
                while sends.ends.len() > kept && sends.ends[0].1.ending.is_some() {
                    output.pair(*envelope, sends.remove(0, 1), None);
                }
                while receives.ends.len() > kept {
                    output.pair(*envelope, None, receives.remove(0, 1));
                }
                sends.ends.shrink_to_fit();
                receives.ends.shrink_to_fit();
            }
            output.drain(*envelope, channel)
        });
    }

    /// Counts what is left. `pending` are the receives that never completed.
    pub(super) fn finish(self, pending: &[Posting], receive_places: u64) -> (Counts, S) {
        let Self { collectives, channels, unseen, mut output, .. } = self;
        let placed = channels.iter().filter(|&(&envelope, _)| !output.balances.contains_key(&class_of(envelope)));
        let under_way = placed.map(|(&envelope, Channel { sends, .. })| {
            (
                envelope,
                sends
                    .ends
                    .iter()
                    .map_while(|&(before, send)| (before == 0).then_some((send.end, send.bytes)))
                    .collect_vec(),
            )
        });
        let under_way = under_way.filter(|(_, sends)| !sends.is_empty()).collect_vec();
        // Behind several wildcards that ended unseen, nothing is known.
        if unseen.values().all(|&(count, _)| count == 1) {
            let receives = pending.iter().chain(unseen.values().map(|(_, posting)| posting)).collect_vec();
            leftovers::pair(&receives, &under_way, &mut output.dependencies.sink);
        }
        let mut unseen: FxHashMap<_, _> = unseen.into_iter().map(|(pattern, (count, _))| (pattern, count)).collect();
        // Each window leaves collectives and requests behind that can never be complete.
        let (collective_calls, requests) = match output.has_skips {
            true => (collectives.out_of_step(), 0),
            false => (collectives.out_of_step() + collectives.evicted, output.dependencies.dropped()),
        };
        output.counts.dropped = Dropped { collective_calls, requests, receive_places };
        let mut open: FxHashMap<Pattern, u64> = FxHashMap::default();
        pending.iter().for_each(|posting| *open.entry(posting.pattern).or_default() += 1);
        for (envelope, Channel { sends, receives }) in channels.into_iter().sorted_by_key(|&(envelope, _)| envelope) {
            let left: u64 = receives.ends.iter().filter_map(|(_, (_, it))| *it).map(|it| output.counted(&it.end)).sum();
            match output.visibility(envelope.from) {
                // A skipped part hides the messages on communicators that it frees, even from the counts.
                Visibility::Visible if !output.has_skips => output.counts.unmatched_receives += left,
                _ => output.counts.receives_not_covered += left,
            }
            let mut take = |count: u64| {
                let mut left = count;
                for takers in [&mut unseen, &mut open] {
                    for pattern in envelope.patterns() {
                        if let Some(takers) = takers.get_mut(&pattern) {
                            let taken = left.min(*takers);
                            (left, *takers) = (left - taken, *takers - taken);
                        }
                    }
                }
                left < count
            };
            for (before, send) in &sends.ends {
                take(*before);
                if take(1) {
                    output.counts.matched += output.counted(&send.end);
                } else if output.visibility(envelope.to) == Visibility::Visible
                    && !output.balances.contains_key(&class_of(envelope))
                {
                    output.counts.unmatched_sends += output.counted(&send.end);
                    output.dependencies.sink.loose_end(LooseEnd::Send(envelope, &send.end));
                }
            }
            take(sends.unseen);
        }
        let sees_all = output.visibilities.iter().all(|&visibility| visibility == Visibility::Visible);
        for posting @ Posting { pattern, posted, .. } in pending.iter().sorted_by_key(|posting| -posting.posted.ns.0) {
            let covered = match pattern.from.rank() {
                Some(from) => output.visibility(from) == Visibility::Visible && output.balances.is_empty(),
                None => pattern.from == WorldRank::ANY && sees_all,
            };
            if let Some(count) = open.get_mut(pattern).filter(|count| **count > 0) {
                *count -= 1;
                if covered {
                    output.counts.unmatched_receives += output.counted(posted);
                    output.dependencies.sink.loose_end(LooseEnd::Receive(posting));
                } else if pattern.from != WorldRank::OUTSIDE {
                    output.miss_send(posted);
                }
            }
        }
        (output.counts, output.dependencies.sink)
    }
}

impl<S: Sink> Queues for Channels<S> {
    #[inline]
    fn visibility(&self, rank: u32) -> Visibility {
        self.output.visibility(rank)
    }

    fn set_visibility(&mut self, rank: u32, visibility: Visibility) {
        if visibility == Visibility::Skipped {
            (self.output.has_skips, self.has_leftovers) = (true, true);
        } else if self.visibility(rank) == Visibility::Skipped && std::mem::take(&mut self.has_leftovers) {
            // This serves all ranks that are skipped now, so it is done about once for each window.
            let output = &mut self.output;
            self.channels.retain(|&envelope, channel| {
                if [envelope.from, envelope.to].iter().any(|&rank| output.visibility(rank) == Visibility::Skipped) {
                    output.fold(envelope, channel);
                }
                !channel.sends.is_empty() || !channel.receives.is_empty()
            });
        }
        self.output.slow_calls.lose_sight(rank);
        if let Some(known) = self.output.visibilities.get_mut(rank as usize).filter(|known| **known != Visibility::Lost)
        {
            *known = visibility;
        }
    }

    #[inline]
    fn send(&mut self, envelope: Envelope, end: End, bytes: u64) -> u64 {
        self.serial += 1;
        let send =
            Send { end, bytes, serial: self.serial, turn: self.output.slow_calls.send(envelope.to), ending: None };
        self.channels.entry(envelope).or_insert_with(|| self.spare.pop().unwrap_or_default()).sends.push(send);
        self.serial
    }

    #[inline]
    fn settle_send(&mut self, envelope: Envelope, serial: u64, ending: Option<Ending>) {
        if ending.is_none() {
            self.output.slow_calls.take(envelope.to, 0, None);
        }
        self.update(envelope, |Channel { sends, .. }| {
            match sends.ends.binary_search_by_key(&serial, |(_, send)| send.serial) {
                Ok(at) if ending.is_none() => drop(sends.remove(at, 0)),
                Ok(at) => sends.ends[at].1.ending = ending,
                Err(_) => {}
            }
        });
    }

    fn unsend(&mut self, from: u32, to: WorldRank, request: RequestId, site: SiteId, bytes: u64) {
        let between = self.channels.iter().filter(|(key, _)| key.from == from && Some(key.to) == to.rank());
        let sends =
            between.flat_map(|(&envelope, channel)| channel.sends.ends.iter().map(move |(_, it)| (envelope, it)));
        let is_it = |send: &Send| matches!(send.ending, Some(Ending::Later(own)) if own == request);
        let likeness = |send: &Send| (is_it(send), send.end.site == site, send.bytes == bytes);
        if let Some((envelope, send)) = sends.max_by_key(|(_, send)| (likeness(send), send.serial)) {
            self.settle_send(envelope, send.serial, None);
        }
    }

    fn skip_sends(&mut self, envelope: Envelope, count: u64) {
        self.update(envelope, |channel| channel.sends.skip(count));
    }

    fn skip_class(&mut self, class: Envelope, are_sends: bool, sums: TagSums) {
        self.output.has_skips = true;
        self.output.add_to_balance(class, if are_sends { sums } else { -sums });
    }

    #[inline]
    fn receive(&mut self, posting: Posting, outcome: ReceiveOutcome) {
        let pattern @ Pattern { comm, to, .. } = posting.pattern;
        match outcome {
            ReceiveOutcome::Received(received @ Received { from, tag, .. }) => self
                .update(Envelope { comm, from, to, tag }, |channel| channel.receives.push((posting, Some(received)))),
            ReceiveOutcome::Unseen => match pattern.envelope() {
                Some(envelope) => self.update(envelope, |channel| channel.receives.push((posting, None))),
                None => {
                    self.unseen.entry(pattern).or_insert((0, posting)).0 += 1;
                    self.output.dependencies.sink.doubt(to, false);
                }
            },
            ReceiveOutcome::Skipped(envelope, count) => self.update(envelope, |channel| channel.receives.skip(count)),
            ReceiveOutcome::Cancelled => {}
        }
    }

    fn free_receive(&mut self, rank: u32) {
        self.output.dependencies.sink.doubt(rank, true);
    }

    fn receive_unposted(&mut self, _: WorldRank, _: i32, _: u64, end: End) {
        self.output.miss_send(&end);
    }

    #[inline]
    fn complete(&mut self, rank: u32, request: RequestId, completion: Option<Completion>) {
        self.output.slow_calls.complete(rank, request, completion.map(|it| it.end));
        self.output.dependencies.add(rank, request, Half::Completed(completion));
    }

    #[inline]
    fn arrive(&mut self, on: Membership, number: u64, arrival: Arrival, destinations: &[WorldRank]) {
        self.collectives.arrive(on, number, arrival, destinations, &mut self.output.dependencies);
    }

    fn come_back(&mut self, since_ns: GlobalNs, entry: End) {
        self.output.slow_calls.come_back(since_ns, entry);
    }

    fn enter_window(&mut self, call: WindowCall, entry: End) {
        self.epochs.enter(call, entry);
    }

    fn leave_window(&mut self, call: WindowCall, end: End) {
        let Output { dependencies, slow_calls, .. } = &mut self.output;
        let bytes = self.epochs.leave(call, end, |wait| dependencies.sink.depend(&wait));
        let absence = |(target, bytes)| slow_calls.absence(target, Party::Target, end.since_ns, bytes);
        if let Some(absence) = call.target.rank().zip(bytes).and_then(absence) {
            slow_calls.judge(end, absence);
        }
    }

    fn free(&mut self, identity: u64) {
        self.epochs.free(identity);
    }

    fn depend(&mut self, dependency: &Dependency) {
        self.output.dependencies.sink.depend(dependency);
    }
}
