//! The messages in flight: for each envelope, the sends and receives that wait for their other end.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use itertools::Itertools;
use ranktrace_schema::{ANY_TAG, Peer, RequestId, SiteId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::postings::Pattern;
use super::{Counts, End, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Envelope {
    pub comm: u64,
    pub from: u32,
    pub to: u32,
    pub tag: i32,
}

impl Envelope {
    /// The patterns that accept it, narrowest first.
    fn patterns(self) -> [Pattern; 4] {
        let Self { comm, to, .. } = self;
        let from = Peer(self.from as i32);
        [(from, self.tag), (from, ANY_TAG), (Peer::ANY, self.tag), (Peer::ANY, ANY_TAG)].map(|(from, tag)| Pattern {
            comm,
            from,
            to,
            tag,
        })
    }
}

struct Send {
    end: End,
    bytes: u64,
    serial: u64,
    /// It takes its place at its call's entry, but is paired only once that call is known not to have failed.
    settled: bool,
    request: Option<RequestId>,
}

/// The time of posting and the completion; `None` for a receive whose outcome was not seen.
type Receive = Option<(i64, End)>;

#[derive(Default)]
struct Channel {
    sends: VecDeque<Send>,
    receives: VecDeque<Receive>,
}

pub(super) struct Channels<F> {
    channels: FxHashMap<Envelope, Channel>,
    /// The ranks that have a trace, and no gap so far.
    visible: FxHashSet<u32>,
    /// Wildcard receives whose outcome was not seen. Each excuses one send that is left at the end.
    unseen: FxHashMap<Pattern, u64>,
    serial: u64,
    deliver: F,
    pub counts: Counts,
}

impl<F: FnMut(Message)> Channels<F> {
    pub fn new(ranks: impl Iterator<Item = u32>, deliver: F) -> Self {
        let (channels, unseen, counts) = Default::default();
        Self { channels, visible: ranks.collect(), unseen, serial: 0, deliver, counts }
    }

    pub fn sees(&self, rank: u32) -> bool {
        self.visible.contains(&rank)
    }

    pub fn lose_sight_of(&mut self, rank: u32) {
        self.visible.remove(&rank);
    }

    /// Returns the serial number that [`Channels::settle_send`] needs.
    pub fn send(&mut self, envelope: Envelope, end: End, bytes: u64) -> u64 {
        self.serial += 1;
        let send = Send { end, bytes, serial: self.serial, settled: false, request: None };
        self.channels.entry(envelope).or_default().sends.push_back(send);
        self.serial
    }

    pub fn settle_send(&mut self, envelope: Envelope, serial: u64, request: Option<RequestId>, failed: bool) {
        self.update(envelope, |Channel { sends, .. }| match sends.binary_search_by_key(&serial, |send| send.serial) {
            Ok(at) if failed => drop(sends.remove(at)),
            Ok(at) => (sends[at].settled, sends[at].request) = (true, request),
            Err(_) => {}
        });
    }

    /// Takes back a cancelled send. If a receive was paired with it meanwhile, the like send that the receive truly
    /// took goes in its place.
    pub fn unsend(&mut self, from: u32, to: Peer, request: RequestId, site: SiteId, bytes: u64) {
        let between = self.channels.iter().filter(|(key, _)| key.from == from && Some(key.to) == to.rank());
        let sends = between.flat_map(|(&envelope, channel)| channel.sends.iter().map(move |send| (envelope, send)));
        let likeness = |send: &Send| (send.request == Some(request), send.end.site == site, send.bytes == bytes);
        if let Some((envelope, send)) = sends.max_by_key(|(_, send)| (likeness(send), send.serial)) {
            self.settle_send(envelope, send.serial, None, true);
        }
    }

    pub fn receive(&mut self, envelope: Envelope, receive: Receive) {
        self.update(envelope, |channel| channel.receives.push_back(receive));
    }

    pub fn receive_unseen(&mut self, pattern: Pattern) {
        let Pattern { comm, from, to, tag } = pattern;
        match from.rank() {
            Some(from) if tag != ANY_TAG => self.receive(Envelope { comm, from, to, tag }, None),
            _ => *self.unseen.entry(pattern).or_default() += 1,
        }
    }

    /// Changes a channel, pairs what then can be paired, and drops what never will be.
    #[inline]
    fn update(&mut self, envelope: Envelope, change: impl FnOnce(&mut Channel)) {
        let mut entry = match self.channels.entry(envelope) {
            Entry::Occupied(entry) => entry,
            vacant => vacant.insert_entry(Channel::default()),
        };
        let channel = entry.get_mut();
        change(channel);
        while let Some(&Send { end: send, bytes, settled: true, .. }) = channel.sends.front() {
            match channel.receives.pop_front() {
                Some(seen) => {
                    self.counts.matched += 1;
                    if let Some((posted_ns, receive)) = seen {
                        self.counts.backwards += u64::from(receive.ns < send.ns);
                        let Envelope { comm, tag, .. } = envelope;
                        (self.deliver)(Message { comm, tag, bytes, send, posted_ns, receive });
                    }
                }
                None if self.visible.contains(&envelope.to) => break,
                None => {}
            }
            channel.sends.pop_front();
        }
        if channel.sends.is_empty() && (channel.receives.is_empty() || !self.visible.contains(&envelope.from)) {
            self.counts.receives_not_covered += entry.remove().receives.iter().flatten().count() as u64;
        }
    }

    /// Counts what is left. `pending` are the receives that never completed, and `world` is the number of ranks.
    pub fn finish(mut self, pending: &[Pattern], world: usize) -> Counts {
        let mut pending: FxHashMap<Pattern, u64> = pending.iter().fold(FxHashMap::default(), |mut counts, &pattern| {
            *counts.entry(pattern).or_default() += 1;
            counts
        });
        for (envelope, channel) in self.channels.into_iter().sorted_by_key(|&(envelope, _)| envelope) {
            let receives = channel.receives.iter().flatten().count() as u64;
            match self.visible.contains(&envelope.from) {
                true => self.counts.unmatched_receives += receives,
                false => self.counts.receives_not_covered += receives,
            }
            let mut sends = channel.sends.len() as u64;
            for takers in [&mut self.unseen, &mut pending] {
                for pattern in envelope.patterns() {
                    if let Some(count) = takers.get_mut(&pattern) {
                        let taken = sends.min(*count);
                        (sends, *count) = (sends - taken, *count - taken);
                        self.counts.matched += taken;
                    }
                }
            }
            if self.visible.contains(&envelope.to) {
                self.counts.unmatched_sends += sends;
            }
        }
        for (pattern, count) in pending {
            let covered = match pattern.from.rank() {
                Some(from) => self.visible.contains(&from),
                None => pattern.from == Peer::ANY && self.visible.len() == world,
            };
            self.counts.unmatched_receives += if covered { count } else { 0 };
        }
        self.counts
    }
}
