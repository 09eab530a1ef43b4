//! The messages in flight: for each envelope, the sends and receives that wait for their other end.

use std::collections::VecDeque;

use itertools::Itertools;
use ranktrace_model::{ANY_TAG, Peer, RequestId, SiteId};
use rustc_hash::FxHashMap;

use super::collectives::{Arrival, Collectives, Membership};
use super::dependencies::{Completion, Dependencies, Dependency, End, Ending, Message, Need, Sink, WaitKind};
use super::postings::{Envelope, Fate, Outfall, Pattern, Posting};
use super::rank::{Queues, Sight};
use crate::focus::Focus;

/// How many ends are kept for partners that are paused. Of older ones only the number is.
const HELD: usize = 1 << 15;
/// A paused rank is given up once it is owed on so many envelopes, beside its share of [`HELD`].
const ENVELOPES_PER_RANK: usize = 4096;
/// While there are no more channels than this, an empty one stays for its next message.
const FEW: usize = 256;

#[derive(Clone, Copy)]
struct Send {
    end: End,
    bytes: u64,
    serial: u64,
    /// It takes its place at its call's entry, but is paired only once that call is known not to have failed.
    ending: Option<Ending>,
}

#[derive(Clone, Copy)]
struct Receive {
    posting: Posting,
    bytes: u64,
    end: End,
}

/// One kind of end of an envelope's messages, oldest first.
struct Queue<T> {
    /// Each follows so many of which only the number is known.
    ends: VecDeque<(u64, T)>,
    /// And so many follow the last.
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

    fn unseen_first(&mut self) -> &mut u64 {
        self.ends.front_mut().map_or(&mut self.unseen, |(unseen, _)| unseen)
    }

    fn is_empty(&self) -> bool {
        self.ends.is_empty() && self.unseen == 0
    }

    fn seen(&self) -> impl Iterator<Item = &T> {
        self.ends.iter().map(|(_, end)| end)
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
    /// `None` for one that was posted, but whose outcome was not seen.
    receives: Queue<Option<Receive>>,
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
}

/// What becomes of the ends that leave a channel.
pub(super) struct Outlet<S> {
    /// By world rank.
    sights: Vec<Sight>,
    focus: Focus,
    counts: Counts,
    /// As in [`Matcher::unfilled`](super::Matcher::unfilled).
    pub unfilled: FxHashMap<(u32, SiteId), u64>,
    pub dependencies: Dependencies<S>,
}

impl<S: Sink> Outlet<S> {
    #[inline]
    pub fn sight(&self, rank: u32) -> Sight {
        self.sights.get(rank as usize).copied().unwrap_or(Sight::Lost)
    }

    fn weigh(&self, end: &End) -> u64 {
        self.focus.holds(end.rank, end.ns).into()
    }

    pub fn miss_send(&mut self, receive: &End) {
        self.counts.receives_not_covered += self.weigh(receive);
    }

    #[inline]
    fn pair(&mut self, Envelope { comm, tag, .. }: Envelope, send: Option<Send>, receive: Option<Option<Receive>>) {
        let Some(Send { end: send, bytes, ending, .. }) = send else {
            return receive.flatten().iter().for_each(|receive| self.miss_send(&receive.end));
        };
        let (weight, mut posting) = (self.weigh(&send), None);
        self.counts.matched += weight * u64::from(receive.is_some());
        if let Some(Receive { posting: Posting { posted, probe, is_exchange }, bytes: room, end }) = receive.flatten() {
            if is_exchange && room > bytes && self.weigh(&end) != 0 {
                let unfilled = self.unfilled.entry((end.rank, end.site)).or_default();
                *unfilled = unfilled.saturating_add(room - bytes);
            }
            if end.ns < send.ns {
                self.counts.backwards += weight;
                self.counts.backwards_ns = self.counts.backwards_ns.max(send.ns.abs_diff(end.ns));
            }
            self.dependencies.sink.message(&Message { comm, tag, bytes, send, receive: end });
            let need = Need { kind: WaitKind::LateSender, cause: send, certain: true, meeting: None };
            self.dependencies.depend(&need, &end);
            probe.inspect(|probe| self.dependencies.depend(&Need { certain: false, ..need }, probe));
            posting = Some(Need { kind: WaitKind::LateReceiver, cause: posted, certain: false, meeting: None });
        }
        self.dependencies.resolve(send.rank, ending.unwrap_or(Ending::Unseen), posting);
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
                (true, false) => self.sight(envelope.from) != Sight::Lost,
                (false, true) => self.sight(envelope.to) != Sight::Lost,
                (false, false) => false,
            };
            if stuck || unsettled {
                return true;
            }
            // With nothing to be paired with, a whole run of unseen ends goes at once.
            let step = if sends.is_empty() || receives.is_empty() { u64::MAX } else { 1 };
            let (send, receive) = (take(sends, step), take(receives, step));
            self.pair(envelope, send, receive);
        }
    }
}

/// The oldest end if it was seen. Otherwise up to `step` unseen ones go.
#[inline]
fn take<T>(queue: &mut Queue<T>, step: u64) -> Option<T> {
    match queue.unseen_first() {
        0 => queue.ends.pop_front().map(|(_, end)| end),
        unseen => {
            *unseen = unseen.saturating_sub(step);
            None
        }
    }
}

/// Pairs the ends of messages, and brings the calls of collectives together.
pub struct Channels<S> {
    collectives: Collectives,
    channels: FxHashMap<Envelope, Channel>,
    /// Empty ones, for their memory.
    spare: Vec<Channel>,
    /// Wildcard receives whose outcome was not seen. Each excuses one send that is left at the end.
    unseen: FxHashMap<Pattern, u64>,
    serial: u64,
    /// How many changes since the last [`Channels::thin`] have left something for a paused rank.
    held: usize,
    pub(super) outlet: Outlet<S>,
}

impl<S: Sink> Channels<S> {
    pub(super) fn new(sights: Vec<Sight>, focus: &Focus, ranks: usize, sink: S) -> Self {
        let dependencies = Dependencies::new(sink, ranks);
        let outlet = Outlet {
            sights,
            focus: focus.clone(),
            counts: Counts::default(),
            unfilled: FxHashMap::default(),
            dependencies,
        };
        let (channels, spare, unseen) = Default::default();
        Self { collectives: Collectives::new(ranks), channels, spare, unseen, serial: 0, held: 0, outlet }
    }

    #[inline]
    fn receive(&mut self, envelope: Envelope, receive: Option<Receive>) {
        self.update(envelope, |channel| channel.receives.push(receive));
    }

    fn receive_unseen(&mut self, pattern: Pattern) {
        let Pattern { comm, from, to, tag } = pattern;
        match from.rank() {
            Some(from) if tag != ANY_TAG => self.receive(Envelope { comm, from, to, tag }, None),
            _ => *self.unseen.entry(pattern).or_default() += 1,
        }
    }

    /// Gives their places to so many sends and receives that a pause hid.
    fn skip(&mut self, envelope: Envelope, sent: u64, received: u64) {
        self.update(envelope, |Channel { sends, receives }| {
            sends.unseen = sends.unseen.saturating_add(sent);
            receives.unseen = receives.unseen.saturating_add(received);
        });
    }

    #[inline]
    fn update(&mut self, envelope: Envelope, change: impl FnOnce(&mut Channel)) {
        let is_crowded = self.channels.len() > FEW;
        let channel = match self.channels.get_mut(&envelope) {
            Some(channel) => channel,
            None => self.channels.entry(envelope).or_insert(self.spare.pop().unwrap_or_default()),
        };
        change(channel);
        if !self.outlet.drain(envelope, channel) {
            let is_small = channel.sends.ends.capacity().max(channel.receives.ends.capacity()) <= 16;
            if is_crowded || !is_small {
                self.spare.extend(self.channels.remove(&envelope).filter(|_| is_small));
            }
        } else if [envelope.from, envelope.to].iter().any(|&rank| self.outlet.sight(rank) == Sight::Paused) {
            self.held += 1;
            if self.held > HELD + self.channels.len() / 2 {
                self.thin();
            }
        }
    }

    /// Bounds what is kept for paused ranks. The newest ends stay, since the rank may yet be seen to take them.
    #[cold]
    fn thin(&mut self) {
        self.held = 0;
        self.channels.retain(|_, channel| !channel.sends.is_empty() || !channel.receives.is_empty());
        let debtor = |envelope: &Envelope, channel: &Channel| match channel.sends.is_empty() {
            true => envelope.from,
            false => envelope.to,
        };
        let debtors = self.channels.iter().map(|(envelope, channel)| debtor(envelope, channel));
        let envelopes = debtors.filter(|&rank| self.outlet.sight(rank) == Sight::Paused).counts();
        let kept = HELD / envelopes.values().sum::<usize>().max(1);
        for (&rank, &count) in &envelopes {
            if count > ENVELOPES_PER_RANK + HELD / envelopes.len() {
                self.set_sight(rank, Sight::Lost);
            }
        }
        let outlet = &mut self.outlet;
        self.channels.retain(|envelope, channel| {
            if outlet.sight(debtor(envelope, channel)) == Sight::Paused {
                let Channel { sends, receives } = channel;
                while sends.ends.len() > kept && sends.ends[0].1.ending.is_some() {
                    outlet.pair(*envelope, sends.remove(0, 1), None);
                }
                while receives.ends.len() > kept {
                    outlet.pair(*envelope, None, receives.remove(0, 1));
                }
                sends.ends.shrink_to_fit();
                receives.ends.shrink_to_fit();
            }
            outlet.drain(*envelope, channel)
        });
    }

    /// Counts what is left. `pending` are the receives that never completed.
    pub(super) fn finish(self, pending: &[(Pattern, Posting)]) -> (Counts, S) {
        let Self { channels, mut unseen, mut outlet, .. } = self;
        let mut open: FxHashMap<Pattern, u64> = FxHashMap::default();
        pending.iter().for_each(|&(pattern, _)| *open.entry(pattern).or_default() += 1);
        for (envelope, Channel { sends, receives }) in channels.into_iter().sorted_by_key(|&(envelope, _)| envelope) {
            let left: u64 = receives.seen().flatten().map(|receive| outlet.weigh(&receive.end)).sum();
            match outlet.sight(envelope.from) {
                Sight::Clear => outlet.counts.unmatched_receives += left,
                _ => outlet.counts.receives_not_covered += left,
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
                    outlet.counts.matched += outlet.weigh(&send.end);
                } else if outlet.sight(envelope.to) == Sight::Clear {
                    outlet.counts.unmatched_sends += outlet.weigh(&send.end);
                }
            }
            take(sends.unseen);
        }
        let sees_all = outlet.sights.iter().all(|&sight| sight == Sight::Clear);
        for (pattern, Posting { posted, .. }) in pending.iter().sorted_by_key(|(_, posting)| -posting.posted.ns) {
            let covered = match pattern.from.rank() {
                Some(from) => outlet.sight(from) == Sight::Clear,
                None => pattern.from == Peer::ANY && sees_all,
            };
            if let Some(count) = open.get_mut(pattern).filter(|count| **count > 0) {
                *count -= 1;
                if covered {
                    outlet.counts.unmatched_receives += outlet.weigh(posted);
                } else if pattern.from != Peer::OUTSIDE {
                    outlet.miss_send(posted);
                }
            }
        }
        (outlet.counts, outlet.dependencies.sink)
    }
}

impl<S: Sink> Outfall for Channels<S> {
    #[inline]
    fn release(&mut self, pattern @ Pattern { comm, to, .. }: Pattern, posting: Posting, fate: Fate) {
        match fate {
            Fate::Received { from, tag, bytes, end } => {
                self.receive(Envelope { comm, from, to, tag }, Some(Receive { posting, bytes, end }))
            }
            Fate::Unseen => self.receive_unseen(pattern),
            Fate::Skipped(count) => {
                self.skip(Envelope { comm, from: pattern.from.0 as u32, to, tag: pattern.tag }, 0, count)
            }
            Fate::Cancelled => {}
        }
    }
}

impl<S: Sink> Queues for Channels<S> {
    #[inline]
    fn sight(&self, rank: u32) -> Sight {
        self.outlet.sight(rank)
    }

    fn set_sight(&mut self, rank: u32, sight: Sight) {
        if let Some(known) = self.outlet.sights.get_mut(rank as usize).filter(|known| **known != Sight::Lost) {
            *known = sight;
        }
    }

    #[inline]
    fn send(&mut self, envelope: Envelope, end: End, bytes: u64) -> u64 {
        self.serial += 1;
        let send = Send { end, bytes, serial: self.serial, ending: None };
        match self.channels.get_mut(&envelope) {
            Some(channel) => channel.sends.push(send),
            None => self.channels.entry(envelope).or_insert(self.spare.pop().unwrap_or_default()).sends.push(send),
        }
        self.serial
    }

    #[inline]
    fn settle_send(&mut self, envelope: Envelope, serial: u64, ending: Option<Ending>) {
        self.update(envelope, |Channel { sends, .. }| {
            match sends.ends.binary_search_by_key(&serial, |(_, send)| send.serial) {
                Ok(at) if ending.is_none() => drop(sends.remove(at, 0)),
                Ok(at) => sends.ends[at].1.ending = ending,
                Err(_) => {}
            }
        });
    }

    fn unsend(&mut self, from: u32, to: Peer, request: RequestId, site: SiteId, bytes: u64) {
        let between = self.channels.iter().filter(|(key, _)| key.from == from && Some(key.to) == to.rank());
        let sends = between.flat_map(|(&envelope, channel)| channel.sends.seen().map(move |send| (envelope, send)));
        let is_it = |send: &Send| matches!(send.ending, Some(Ending::Later(own)) if own == request);
        let likeness = |send: &Send| (is_it(send), send.end.site == site, send.bytes == bytes);
        if let Some((envelope, send)) = sends.max_by_key(|(_, send)| (likeness(send), send.serial)) {
            self.settle_send(envelope, send.serial, None);
        }
    }

    fn skip_sends(&mut self, envelope: Envelope, count: u64) {
        self.skip(envelope, count, 0);
    }

    fn receive_unposted(&mut self, _: Peer, _: i32, _: u64, end: End) {
        self.outlet.miss_send(&end);
    }

    #[inline]
    fn complete(&mut self, rank: u32, request: RequestId, completion: Option<Completion>) {
        self.outlet.dependencies.complete(rank, request, completion);
    }

    #[inline]
    fn arrive(&mut self, on: Membership, number: u64, arrival: Arrival) {
        self.collectives.arrive(on, number, arrival, &mut self.outlet.dependencies);
    }

    fn depend(&mut self, dependency: &Dependency) {
        self.outlet.dependencies.sink.depend(dependency);
    }
}
