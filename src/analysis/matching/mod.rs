//! Pairs sends with receives, by MPI's rule: on one communicator, between two ranks and with one tag, the nth message
//! sent goes to the nth receive that was *posted*.
//!
//! A message whose other end may lie in a gap or on a rank with no trace is "not covered", never "unmatched".

mod channels;
mod postings;

use ranktrace_schema::spelling::Item;
use ranktrace_schema::{Event, Note, ObjectId, Outcome, Peer, PostingId, RequestId, SiteId, State};
use rustc_hash::FxHashMap;

use crate::run::Run;
use crate::timeline::Step;
use channels::{Channels, Envelope};
use postings::{Fate, Pattern, Postings};

/// Where and when one end of a message happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub rank: u32,
    pub thread: i32,
    /// Of the call that sent the message, or that completed its receive.
    pub site: SiteId,
    /// The entry of the sending call, or the return of the receiving one.
    pub ns: i64,
}

/// A message of which both ends were seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// The communicator's identity.
    pub comm: u64,
    pub tag: i32,
    pub bytes: u64,
    pub send: End,
    pub posted_ns: i64,
    pub receive: End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub matched: u64,
    /// Matched, but received before they were sent: the clocks disagree.
    pub backwards: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub receives_not_covered: u64,
}

/// What a thread's open call has begun, and takes back if it fails.
#[derive(Default)]
struct Attempt {
    site: Option<SiteId>,
    /// The operations so far that get a request each.
    operations: u32,
    /// With their serial numbers, and their places among the operations.
    sends: Vec<(Envelope, u64, u32)>,
    postings: Vec<PostingId>,
}

struct Rank {
    rank: u32,
    /// Whether its file holds all that it did. A killed process loses what it had not flushed.
    whole: bool,
    identities: FxHashMap<ObjectId, u64>,
    attempts: FxHashMap<i32, Attempt>,
    postings: Postings,
}

/// Takes a run's steps in order, and hands each message to `F` some time after both its ends.
pub struct Matcher<F> {
    /// Indexed as the run's members, of which the ranks come first.
    ranks: Vec<Rank>,
    world_size: usize,
    channels: Channels<F>,
}

impl<F: FnMut(Message)> Matcher<F> {
    pub fn new(run: &Run, deliver: F) -> Self {
        let ranks = run.members.iter().take_while(|member| member.is_rank()).map(|member| Rank {
            rank: member.rank,
            whole: member.header.state != State::Running,
            identities: FxHashMap::default(),
            attempts: FxHashMap::default(),
            postings: Postings::default(),
        });
        let ranks: Vec<_> = ranks.collect();
        let world_size = run.world_size().unwrap_or(0) as usize;
        Self { channels: Channels::new(ranks.iter().map(|rank| rank.rank), deliver), ranks, world_size }
    }

    #[inline]
    pub fn step(&mut self, step: &Step) {
        let Some(rank) = self.ranks.get_mut(step.process) else { return };
        match &step.item {
            Item::Event(ns, event) => rank.event(step.thread, *ns, event, &mut self.channels),
            Item::Note(_, note) => rank.note(step.thread, note, &mut self.channels),
        }
    }

    pub fn finish(mut self) -> Counts {
        let mut pending = Vec::new();
        for rank in &mut self.ranks {
            let left = rank.postings.drain(&mut self.channels);
            if rank.whole {
                pending.extend(left);
            }
        }
        for rank in self.ranks.iter().filter(|rank| !rank.whole) {
            self.channels.lose_sight_of(rank.rank);
        }
        self.channels.finish(&pending, self.world_size)
    }
}

impl Rank {
    #[inline]
    fn event<F: FnMut(Message)>(&mut self, thread: i32, ns: i64, event: &Event, channels: &mut Channels<F>) {
        let attempt = self.attempts.entry(thread).or_default();
        let end = End { rank: self.rank, thread, site: attempt.site.unwrap_or(SiteId(u32::MAX)), ns };
        match *event {
            Event::Enter { site, .. } => (attempt.site, attempt.operations) = (Some(site), 0),
            Event::Leave { outcome, request, .. } => {
                let failed = outcome == Outcome::Failed;
                for (envelope, serial, place) in attempt.sends.drain(..) {
                    // Ids run from 1 to MAX and then start again.
                    let request =
                        request.map(|first| RequestId((first.0 - 1 + place % RequestId::MAX) % RequestId::MAX + 1));
                    channels.settle_send(envelope, serial, request, failed);
                }
                for posting in attempt.postings.drain(..).filter(|_| failed) {
                    self.postings.resolve(posting, Fate::Cancelled, channels);
                }
            }
            Event::Send { comm, to, tag, bytes } => {
                if let (Some(&comm), Some(to)) = (self.identities.get(&comm), to.rank())
                    && channels.sees(self.rank)
                {
                    let envelope = Envelope { comm, from: self.rank, to, tag };
                    attempt.sends.push((envelope, channels.send(envelope, end, bytes), attempt.operations));
                }
                attempt.operations = attempt.operations.wrapping_add(1);
            }
            Event::Collective { .. } | Event::Put { .. } | Event::Get { .. } => {
                attempt.operations = attempt.operations.wrapping_add(1);
            }
            Event::Post { comm, from, tag, posting } => {
                if let Some(&comm) = self.identities.get(&comm)
                    && channels.sees(self.rank)
                {
                    self.postings.post(posting, Pattern { comm, from, to: self.rank, tag }, ns, channels);
                    attempt.postings.push(posting);
                }
            }
            Event::Receive { posting, from, tag, .. } => {
                let fate = from.rank().map_or(Fate::Cancelled, |from| Fate::Received { from, tag, end });
                if !self.postings.resolve(posting, fate, channels) && from != Peer::OUTSIDE {
                    channels.counts.receives_not_covered += 1;
                }
            }
            Event::Withdrawn { posting, cancelled } => {
                self.postings.resolve(posting, if cancelled { Fate::Cancelled } else { Fate::Unseen }, channels);
            }
            Event::Freed { object } => drop(self.identities.remove(&object)),
            _ => {}
        }
    }

    fn note<F: FnMut(Message)>(&mut self, thread: i32, note: &Note, channels: &mut Channels<F>) {
        match *note {
            Note::Object(ref object) => drop(self.identities.insert(object.id, object.identity)),
            Note::Unsent { request, site, to, bytes } => channels.unsend(self.rank, to, request, site, bytes),
            // After a gap nobody knows how many messages went by, so later ones cannot be paired either.
            Note::Gap(_) => {
                self.postings.drain(channels);
                channels.lose_sight_of(self.rank);
            }
            Note::ThreadEnd if self.attempts.get(&thread).is_some_and(|attempt| attempt.sends.is_empty()) => {
                self.attempts.remove(&thread);
            }
            _ => {}
        }
    }
}
