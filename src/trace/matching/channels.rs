//! The messages in flight: for each envelope, the sends and receives that wait for their other end.
//!
//! While a rank's timeline is skipped, no end waits for it. Such ends, and those that it was not seen to make, go into
//! the *balance* of their class of tags: the sums of its sends, less those of its receives. Once both ranks are seen
//! again, the balance is what was under way. If those messages have one tag, they take their places as unseen ends.
//! Until they do, the class's ends go on into its balance, and are not covered.

use itertools::Itertools;
use ranktrace_model::{GlobalNs, RequestId, SiteId, TagSums, WorldRank};
use rustc_hash::FxHashMap;

use super::channel::{Channel, Send};
use super::collectives::{Arrival, Collectives, Membership};
use super::dependencies::{Completion, Dependencies, Dependency, End, Ending, Half, LooseEnd, Posting, Sink};
use super::envelope::{Envelope, Pattern};
use super::epochs::{Epochs, WindowCall};
use super::leftovers;
use super::output::{Counts, Dropped, Output, class_of};
use super::queues::{Queues, ReceiveOutcome, Received, Visibility};
use super::slow_calls::{Party, SlowCallFinder};
use crate::focus::Focus;

/// How many ends are kept for partners that are paused. Of older ends, only their number is kept.
const MAX_HELD: usize = 1 << 15;
/// A paused rank counts as lost once ends wait for it on this number of envelopes, beyond its share of [`MAX_HELD`].
const ENVELOPES_PER_RANK: usize = 4096;
/// While there are no more channels than this, an empty one stays for its next message.
const KEPT_CHANNELS: usize = 256;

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
