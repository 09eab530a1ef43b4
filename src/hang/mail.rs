//! Which messages are under way, and so which pending sends and receives have no partner.
//!
//! A message is under way from the start of its send until its receive is seen to complete. Where the counts leave
//! room for a match, there is taken to be one.

use std::collections::BTreeMap;

use ranktrace_model::snapshot::{Action, Letters, Mail, Operation};
use ranktrace_model::{ANY_TAG, Peer};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scene::{Party, Scene};

/// What a receive takes, or with no wildcard, what a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Pattern {
    pub comm: u64,
    pub from: Peer,
    pub tag: i32,
}

impl Pattern {
    /// Of a receive or a probe, if its communicator is known.
    pub fn of(party: &Party, operation: &Operation) -> Option<Self> {
        let (Action::Receive { from, tag } | Action::Probe { from, tag }) = operation.action else { return None };
        Some(Self { comm: party.object(operation.object)?.object.identity, from, tag })
    }

    fn is_exact(self) -> bool {
        self.from != Peer::ANY && self.tag != ANY_TAG
    }

    /// Itself and those that take all that it takes, each once.
    fn widenings(self) -> impl Iterator<Item = Self> {
        let sources = [Peer::ANY].into_iter().chain((self.from != Peer::ANY).then_some(self.from));
        let tags = [ANY_TAG].into_iter().chain((self.tag != ANY_TAG).then_some(self.tag));
        sources.flat_map(move |from| tags.clone().map(move |tag| Self { from, tag, ..self }))
    }

    /// With the tag's class for the tag.
    fn class(self) -> Self {
        Self { tag: if self.tag == ANY_TAG { ANY_TAG } else { Mail::class(self.tag).into() }, ..self }
    }
}

/// Messages or bytes, by pattern.
#[derive(Default)]
struct Counts(FxHashMap<Pattern, u64>);

impl Counts {
    fn get(&self, pattern: Pattern) -> u64 {
        self.0.get(&pattern).copied().unwrap_or(0)
    }

    fn add(&mut self, pattern: Pattern, amount: u64) {
        let sum = self.0.entry(pattern).or_default();
        *sum = sum.saturating_add(amount);
    }

    fn add_widely(&mut self, pattern: Pattern, amount: u64) {
        pattern.widenings().for_each(|wider| self.add(wider, amount));
    }
}

/// What is under way to one rank.
#[derive(Default)]
struct Inbox {
    /// Messages whose tags are known, under every pattern that takes them.
    known: Counts,
    /// The others, likewise, but by class.
    vague: Counts,
    /// For those, by class: their tag if they all have the same.
    likely: FxHashMap<Pattern, i32>,
    /// The bytes of the senders' pending sends, under every pattern that takes them.
    sending: Counts,
    /// Its own pending receives.
    posted: Counts,
    /// The messages that none of those takes, in order.
    strays: Vec<Pattern>,
}

impl Inbox {
    /// At most so many fit.
    fn possible(&self, pattern: Pattern) -> u64 {
        self.known.get(pattern) + self.vague.get(pattern.class())
    }

    fn receives_for(&self, message: Pattern) -> u64 {
        message.widenings().map(|pattern| self.posted.get(pattern)).sum()
    }

    /// Notes the messages of one class. `pending` are the tags of their sender's pending sends in it.
    fn deliver(&mut self, class: Pattern, pile: Letters, pending: &[i32]) {
        let pending_sum = pending.iter().fold(0u32, |sum, &tag| sum.wrapping_add(tag as u32));
        let mean = (pile.tag_sum / pile.count) as i32;
        let is_even = pile.tag_sum.is_multiple_of(pile.count) && mean >= 0 && i32::from(Mail::class(mean)) == class.tag;
        // No tag of a class is below the class itself, so that mean leaves no other choice.
        if is_even && (pile.count == 1 || mean == class.tag) {
            self.note(Pattern { tag: mean, ..class }, pile.count.into());
        } else if pending.len() == pile.count as usize && pending_sum == pile.tag_sum {
            pending.iter().for_each(|&tag| self.note(Pattern { tag, ..class }, 1));
        } else {
            self.vague.add_widely(class, pile.count.into());
            if is_even {
                self.likely.insert(class, mean);
                self.strays.push(Pattern { tag: mean, ..class });
            }
        }
    }

    fn note(&mut self, message: Pattern, count: u64) {
        self.known.add_widely(message, count);
        self.strays.push(message);
    }
}

/// How a send, receive or probe stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// It has no partner, and cannot complete without one.
    Unmatched,
    /// It seems to have none. But it may be a send that was buffered, or whose message is not the one under way.
    Doubtful,
    /// It may have a partner, with up to so many bytes still to move.
    Matched {
        bytes: u64,
    },
    Unknown,
}

pub(super) struct Post {
    /// By party.
    inboxes: Vec<Inbox>,
    /// By party and operation.
    standings: Vec<Vec<Standing>>,
}

/// The party that a send goes to, and its message.
fn addressed(scene: &Scene, party: &Party, operation: &Operation) -> Option<(usize, Pattern, u64)> {
    let Action::Send { to, tag, bytes } = operation.action else { return None };
    let comm = party.object(operation.object)?.object.identity;
    Some((scene.index_of(to.rank()?)?, Pattern { comm, from: Peer(party.member.rank as i32), tag }, bytes))
}

impl Post {
    pub fn of(scene: &Scene) -> Self {
        let mut inboxes: Vec<Inbox> = scene.parties.iter().map(|_| Inbox::default()).collect();
        let ranks = || scene.parties.iter().enumerate().filter(|(_, party)| party.member.is_rank());
        let mut received = FxHashMap::default();
        let mut pending = FxHashMap::<_, Vec<i32>>::default();
        for (at, party) in ranks() {
            for state in party.sure().into_iter().flat_map(|snapshot| &snapshot.objects) {
                for mail in &state.mail {
                    let class = Pattern { comm: state.object.identity, from: mail.peer, tag: mail.class.into() };
                    received.insert((at, class), mail.received);
                }
            }
            for operation in party.operations() {
                if let Some((to, message, bytes)) = addressed(scene, party, operation) {
                    pending.entry((to, message.class())).or_default().push(message.tag);
                    inboxes[to].sending.add_widely(message, bytes);
                } else if let (Some(pattern), Action::Receive { .. }) =
                    (Pattern::of(party, operation), operation.action)
                {
                    inboxes[at].posted.add(pattern, 1);
                }
            }
        }
        for (_, party) in ranks() {
            for state in party.sure().into_iter().flat_map(|snapshot| &snapshot.objects) {
                let (comm, from) = (state.object.identity, Peer(party.member.rank as i32));
                for mail in &state.mail {
                    let to = mail.peer.rank().and_then(|rank| scene.index_of(rank));
                    let Some(to) = to.filter(|&to| scene.parties[to].state_of(comm).is_some()) else { continue };
                    let key = (to, Pattern { comm, from, tag: mail.class.into() });
                    let taken = received.get(&key).copied().unwrap_or_default();
                    // If the receiver's snapshot is the later one, this wraps round, and anything may be under way.
                    let count = mail.sent.count.wrapping_sub(taken.count);
                    let pile = Letters { count, tag_sum: mail.sent.tag_sum.wrapping_sub(taken.tag_sum) };
                    if count > 0 {
                        inboxes[to].deliver(key.1, pile, pending.get(&key).map_or(&[], Vec::as_slice));
                    }
                }
            }
        }
        for inbox in &mut inboxes {
            let mut strays = std::mem::take(&mut inbox.strays);
            strays.retain(|&message| inbox.receives_for(message) == 0);
            inbox.strays = strays;
        }
        let used = received.into_iter().filter(|(_, letters)| letters.count > 0).map(|(key, _)| key).collect();
        let standings = scene.parties.iter().zip(&inboxes).map(|(party, inbox)| {
            let mut standings = vec![Standing::Unknown; party.operations().len()];
            if party.sure().is_some() {
                judge_receives(party, inbox, &mut standings);
                judge_sends(scene, party, &inboxes, &used, &mut standings);
            }
            standings
        });
        Self { standings: standings.collect(), inboxes }
    }

    /// For a receive, this holds only if its senders' counts on the communicator are known.
    pub fn standing(&self, party: usize, operation: usize) -> Standing {
        self.standings[party][operation]
    }

    /// For each of a party's receives, an unreceived message that differs from it in only the tag, or else only the
    /// communicator, or else both.
    pub fn near_misses(&self, party: usize, wanted: impl Iterator<Item = Pattern>) -> Vec<(Pattern, Pattern)> {
        let mut strays = BTreeMap::new();
        for &stray in &self.inboxes[party].strays {
            for from in [stray.from, Peer::ANY] {
                for (comm, tag) in [(Some(stray.comm), None), (None, Some(stray.tag)), (None, None)] {
                    strays.entry((from, comm, tag)).or_insert(stray);
                }
            }
        }
        let nearest = |wanted: Pattern| {
            let keys = [(Some(wanted.comm), None), (None, Some(wanted.tag)), (None, None)];
            let keys = &keys[..if wanted.tag == ANY_TAG { 3 } else { 2 }];
            Some((wanted, *keys.iter().find_map(|&(comm, tag)| strays.get(&(wanted.from, comm, tag)))?))
        };
        wanted.filter_map(nearest).collect()
    }
}

/// MPI gives a message to the first receive that takes it.
fn judge_receives(party: &Party, inbox: &Inbox, standings: &mut [Standing]) {
    // The receives so far, and the messages that they are sure to have used up.
    let (mut earlier, mut used_up) = (Counts::default(), Counts::default());
    let is_receive = |&at: &usize| matches!(party.operations()[at].action, Action::Receive { .. });
    // A probe sees only what all receives have left.
    let (receives, others): (Vec<_>, Vec<_>) = (0..standings.len()).partition(is_receive);
    for at in receives.into_iter().chain(others) {
        let Some(pattern) = Pattern::of(party, &party.operations()[at]) else { continue };
        let possible = inbox.possible(pattern);
        // A wider receive is sure to compete only if it has nothing else to take.
        let rivals = pattern.widenings().filter(|&wider| inbox.possible(wider) == possible);
        let taken = rivals.map(|wider| earlier.get(wider)).sum::<u64>().max(used_up.get(pattern));
        let is_other_tag = pattern.is_exact()
            && inbox.likely.get(&pattern.class()).is_some_and(|&tag| tag != pattern.tag)
            && !inbox.sending.0.contains_key(&pattern);
        standings[at] = match possible <= taken {
            true => Standing::Unmatched,
            false if is_other_tag => Standing::Doubtful,
            false => Standing::Matched { bytes: inbox.sending.get(pattern) },
        };
        if is_receive(&at) {
            if pattern.is_exact() && earlier.get(pattern) < inbox.known.get(pattern) {
                used_up.add_widely(pattern, 1);
            }
            earlier.add(pattern, 1);
        }
    }
}

/// Messages do not overtake each other, so those without a receive are the last ones sent. `used` are the classes in
/// which anything has been received.
fn judge_sends(
    scene: &Scene,
    party: &Party,
    inboxes: &[Inbox],
    used: &FxHashSet<(usize, Pattern)>,
    standings: &mut [Standing],
) {
    let mut later = FxHashMap::<_, u64>::default();
    for (operation, standing) in party.operations().iter().zip(standings).rev() {
        let Some((to, message, bytes)) = addressed(scene, party, operation) else { continue };
        let Some(name) = party.call(operation.site).map(|call| call.name().to_ascii_lowercase()) else { continue };
        if scene.parties[to].state_of(message.comm).is_none() || name.contains("bsend") {
            continue;
        }
        let (inbox, later) = (&inboxes[to], later.entry((to, message)).or_default());
        let receives = inbox.receives_for(message);
        let spare =
            if receives == 0 { inbox.possible(message) } else { inbox.known.get(message).saturating_sub(receives) };
        // Else this one may have been taken, and what is under way is a later one whose send has completed.
        let is_sure = name.contains("ssend") && receives == 0 && !used.contains(&(to, message.class()));
        *standing = match *later < spare {
            true if is_sure => Standing::Unmatched,
            true => Standing::Doubtful,
            false => Standing::Matched { bytes: if receives == 0 { 0 } else { bytes } },
        };
        *later += 1;
    }
}
