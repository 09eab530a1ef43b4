//! Rebuilds each rank's queues of posted receives and unexpected messages from the snapshots' counts, to tell which
//! pending sends and receives have no partner.
//!
//! A message is in flight from the start of its send until its receive is seen to complete. Wherever the counts allow a
//! match, one is assumed.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::function::SendMode;
use ranktrace_model::snapshot::{Action, MessageCount, Operation, PeerCounts};
use ranktrace_model::{ANY_TAG, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::job_state::{JobState, Process};

/// The envelope of a message or, with wildcards allowed, the envelopes that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Selector {
    pub comm: u64,
    pub from: WorldRank,
    pub tag: i32,
}

impl Selector {
    /// The selector of a receive or a probe, if its communicator is known.
    pub fn of(process: &Process, operation: &Operation) -> Option<Self> {
        let (Action::Receive { from, tag } | Action::Probe { from, tag }) = operation.action else { return None };
        Some(Self { comm: process.object(operation.object)?.object.identity, from, tag })
    }

    fn is_exact(self) -> bool {
        self.from != WorldRank::ANY && self.tag != ANY_TAG
    }

    /// This selector and each form of it with more wildcards, each once.
    fn widenings(self) -> impl Iterator<Item = Self> {
        let sources = [WorldRank::ANY].into_iter().chain((self.from != WorldRank::ANY).then_some(self.from));
        let tags = [ANY_TAG].into_iter().chain((self.tag != ANY_TAG).then_some(self.tag));
        sources.flat_map(move |from| tags.clone().map(move |tag| Self { from, tag, ..self }))
    }

    /// This selector with the tag replaced by its class.
    fn class(self) -> Self {
        Self { tag: if self.tag == ANY_TAG { ANY_TAG } else { PeerCounts::class(self.tag).into() }, ..self }
    }
}

/// Messages or bytes, by selector.
#[derive(Default)]
struct Counts(FxHashMap<Selector, u64>);

impl Counts {
    fn get(&self, selector: Selector) -> u64 {
        self.0.get(&selector).copied().unwrap_or(0)
    }

    fn add(&mut self, selector: Selector, amount: u64) {
        let sum = self.0.entry(selector).or_default();
        *sum = sum.saturating_add(amount);
    }

    fn add_widely(&mut self, selector: Selector, amount: u64) {
        selector.widenings().for_each(|wider| self.add(wider, amount));
    }
}

/// The messages in flight to one rank, and its posted receives.
#[derive(Default)]
struct RankQueues {
    /// The messages whose tags are known, counted under every selector that accepts them.
    known: Counts,
    /// The other messages, counted in the same way but by the class of their tags.
    by_class: Counts,
    /// For each class of those other messages, the tag that they would have if they all had the same.
    likely_tags: FxHashMap<Selector, i32>,
    /// The bytes of the senders' pending sends, counted under every selector that accepts them.
    sending: Counts,
    /// The rank's own pending receives.
    posted: Counts,
    /// The messages whose tags are known or likely, in order.
    in_flight: Vec<Selector>,
}

impl RankQueues {
    /// The most messages in flight that `selector` may accept.
    fn possible(&self, selector: Selector) -> u64 {
        self.known.get(selector) + self.by_class.get(selector.class())
    }

    fn receives_for(&self, message: Selector) -> u64 {
        message.widenings().map(|selector| self.posted.get(selector)).sum()
    }

    /// Adds the messages of one class. `pending` are the tags of their sender's pending sends in that class.
    fn add_class(&mut self, class: Selector, in_flight: MessageCount, pending: &[i32]) {
        let pending_sum = pending.iter().fold(0u32, |sum, &tag| sum.wrapping_add(tag as u32));
        let mean = (in_flight.tag_sum / in_flight.count) as i32;
        let is_even = in_flight.tag_sum.is_multiple_of(in_flight.count)
            && mean >= 0
            && i32::from(PeerCounts::class(mean)) == class.tag;
        // No tag is below its class, so a mean that equals the class shows that every tag does.
        if is_even && (in_flight.count == 1 || mean == class.tag) {
            self.add_known(Selector { tag: mean, ..class }, in_flight.count.into());
        } else if pending.len() == in_flight.count as usize && pending_sum == in_flight.tag_sum {
            pending.iter().for_each(|&tag| self.add_known(Selector { tag, ..class }, 1));
        } else {
            self.by_class.add_widely(class, in_flight.count.into());
            if is_even {
                self.likely_tags.insert(class, mean);
                self.in_flight.push(Selector { tag: mean, ..class });
            }
        }
    }

    fn add_known(&mut self, message: Selector, count: u64) {
        self.known.add_widely(message, count);
        self.in_flight.push(message);
    }
}

/// Whether a send, a receive or a probe has a partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MatchState {
    /// It has no partner, and cannot complete without one.
    Unmatched,
    /// It seems to have no partner. But it may be a send that was buffered, or the message in flight may be another.
    Doubtful,
    /// It may have a partner, with at most `bytes` still to move.
    Matched {
        bytes: u64,
    },
    Unknown,
}

pub(crate) struct MessageQueues {
    /// Indexed by process.
    by_process: Vec<RankQueues>,
    /// Indexed by process, then by operation. The state of a receive holds only if its senders' counts on the
    /// communicator are known.
    pub states: Vec<Vec<MatchState>>,
}

/// The process that a send goes to, its envelope and its bytes.
fn addressed(job: &JobState, process: &Process, operation: &Operation) -> Option<(usize, Selector, u64)> {
    let Action::Send { to, tag, bytes } = operation.action else { return None };
    let comm = process.object(operation.object)?.object.identity;
    Some((job.index_of(to.rank()?)?, Selector { comm, from: WorldRank(process.member.rank as i32), tag }, bytes))
}

/// The counts of the process's messages, each with the identity of its communicator.
fn channels<'a>(process: &Process<'a>) -> impl Iterator<Item = (u64, &'a PeerCounts)> {
    let objects = process.whole_snapshot().into_iter().flat_map(|snapshot| &snapshot.objects);
    objects.flat_map(|state| state.messages.iter().map(|counts| (state.object.identity, counts)))
}

fn is_receive(operation: &Operation) -> bool {
    matches!(operation.action, Action::Receive { .. })
}

impl MessageQueues {
    pub fn of(job: &JobState) -> Self {
        let mut by_process: Vec<RankQueues> = job.processes.iter().map(|_| RankQueues::default()).collect();
        let mut received = FxHashMap::default();
        let mut pending = FxHashMap::<_, Vec<i32>>::default();
        for (at, process) in job.ranks() {
            for (comm, counts) in channels(process) {
                received.insert((at, Selector { comm, from: counts.peer, tag: counts.class.into() }), counts.received);
            }
            for operation in process.operations() {
                if let Some((to, message, bytes)) = addressed(job, process, operation) {
                    pending.entry((to, message.class())).or_default().push(message.tag);
                    by_process[to].sending.add_widely(message, bytes);
                } else if let Some(selector) = Selector::of(process, operation).filter(|_| is_receive(operation)) {
                    by_process[at].posted.add(selector, 1);
                }
            }
        }
        for (_, process) in job.ranks() {
            for (comm, &PeerCounts { peer, class, sent, .. }) in channels(process) {
                let to = peer.rank().and_then(|rank| job.index_of(rank));
                let Some(to) = to.filter(|&to| job.processes[to].state_of(comm).is_some()) else { continue };
                let key = (to, Selector { comm, from: WorldRank(process.member.rank as i32), tag: class.into() });
                let taken = received.get(&key).copied().unwrap_or_default();
                // If the receiver's snapshot is the later one, this wraps round, and any message may be in flight.
                let count = sent.count.wrapping_sub(taken.count);
                let in_flight = MessageCount { count, tag_sum: sent.tag_sum.wrapping_sub(taken.tag_sum) };
                if count > 0 {
                    by_process[to].add_class(key.1, in_flight, pending.get(&key).map_or(&[], Vec::as_slice));
                }
            }
        }
        let used = received.into_iter().filter(|(_, counts)| counts.count > 0).map(|(key, _)| key).collect();
        let states = job.processes.iter().zip(&by_process).map(|(process, queues)| {
            let mut states = vec![MatchState::Unknown; process.operations().len()];
            if process.whole_snapshot().is_some() {
                match_receives(process, queues, &mut states);
                match_sends(job, process, &by_process, &used, &mut states);
            }
            states
        });
        Self { states: states.collect(), by_process }
    }

    /// For each receive in `wanted`, an unexpected message that differs from it only in the tag, or else only in the
    /// communicator, or else in both.
    pub fn near_misses(&self, process: usize, wanted: impl Iterator<Item = Selector>) -> Vec<(Selector, Selector)> {
        let (queues, mut unexpected) = (&self.by_process[process], BTreeMap::new());
        for &message in queues.in_flight.iter().filter(|&&message| queues.receives_for(message) == 0) {
            for from in [message.from, WorldRank::ANY] {
                for (comm, tag) in [(Some(message.comm), None), (None, Some(message.tag)), (None, None)] {
                    unexpected.entry((from, comm, tag)).or_insert(message);
                }
            }
        }
        let nearest = |wanted: Selector| {
            let keys = [(Some(wanted.comm), None), (None, Some(wanted.tag)), (None, None)];
            let keys = &keys[..if wanted.tag == ANY_TAG { 3 } else { 2 }];
            Some((wanted, *keys.iter().find_map(|&(comm, tag)| unexpected.get(&(wanted.from, comm, tag)))?))
        };
        wanted.filter_map(nearest).collect()
    }
}

/// MPI gives a message to the first posted receive that accepts it.
fn match_receives(process: &Process, queues: &RankQueues, states: &mut [MatchState]) {
    // The receives so far, and the messages that they are sure to have used up.
    let (mut earlier, mut used_up) = (Counts::default(), Counts::default());
    // A probe sees only what all receives have left.
    for (operation, state) in process.operations().iter().zip(states).sorted_by_key(|(one, _)| !is_receive(one)) {
        let Some(selector) = Selector::of(process, operation) else { continue };
        let possible = queues.possible(selector);
        // A wider receive is sure to compete only if it has nothing else to take.
        let rivals = selector.widenings().filter(|&wider| queues.possible(wider) == possible);
        let taken = rivals.map(|wider| earlier.get(wider)).sum::<u64>().max(used_up.get(selector));
        let is_other_tag = selector.is_exact()
            && queues.likely_tags.get(&selector.class()).is_some_and(|&tag| tag != selector.tag)
            && !queues.sending.0.contains_key(&selector);
        *state = match possible <= taken {
            true => MatchState::Unmatched,
            false if is_other_tag => MatchState::Doubtful,
            false => MatchState::Matched { bytes: queues.sending.get(selector) },
        };
        if is_receive(operation) {
            if selector.is_exact() && earlier.get(selector) < queues.known.get(selector) {
                used_up.add_widely(selector, 1);
            }
            earlier.add(selector, 1);
        }
    }
}

/// Messages do not overtake each other, so those without a receive are the last ones sent. `used` are the classes in
/// which anything has been received.
fn match_sends(
    job: &JobState,
    process: &Process,
    by_process: &[RankQueues],
    used: &FxHashSet<(usize, Selector)>,
    states: &mut [MatchState],
) {
    let mut later = FxHashMap::<_, u64>::default();
    for (operation, state) in process.operations().iter().zip(states).rev() {
        let Some((to, message, bytes)) = addressed(job, process, operation) else { continue };
        let Some(mode) = process.function(operation.site).map(|function| function.spec().send_mode) else { continue };
        if job.processes[to].state_of(message.comm).is_none() || mode == SendMode::Buffered {
            continue;
        }
        let (queues, later) = (&by_process[to], later.entry((to, message)).or_default());
        let receives = queues.receives_for(message);
        let spare =
            if receives == 0 { queues.possible(message) } else { queues.known.get(message).saturating_sub(receives) };
        // Otherwise this send may have been received, and the message in flight may be from a later send that has
        // completed.
        let is_certain = mode == SendMode::Synchronous && receives == 0 && !used.contains(&(to, message.class()));
        *state = match *later < spare {
            true if is_certain => MatchState::Unmatched,
            true => MatchState::Doubtful,
            false => MatchState::Matched { bytes: if receives == 0 { 0 } else { bytes } },
        };
        *later += 1;
    }
}
