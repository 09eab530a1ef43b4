//! Pairs sends with receives, by MPI's rule: on one communicator, between two ranks and with one tag, the nth message
//! sent goes to the nth receive that was *posted*. Brings collectives together too, and says what depends on what.
//!
//! A message whose other end may lie in a gap, on a rank with no trace, or in what a killed rank had still to do, is
//! "not covered", never "unmatched".

mod channels;
mod collectives;
mod dependencies;
pub mod ends;
mod postings;
mod rank;

use ranktrace_formats::plain::Item;
use ranktrace_model::{SiteId, State};
use rustc_hash::FxHashSet;

use crate::focus::Focus;
use crate::run::Run;
use crate::timeline::Step;
use channels::{Channels, Sight};
use collectives::Collectives;
use dependencies::Dependencies;
use rank::Rank;

pub use dependencies::{Need, Sink, WaitKind};

/// Where and when one end of a message happened, or a call was entered or returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub rank: u32,
    pub thread: i32,
    /// Of the call that sent the message, or that completed its receive.
    pub site: SiteId,
    /// The entry of the sending call, or the return of the receiving one.
    pub ns: i64,
    /// The ranks' calls are numbered together from 1, in the order of their `Enter` steps. 0 is outside any call.
    pub call: u64,
    /// How many calls had been entered by this step.
    pub calls: u64,
}

impl End {
    fn is_in_call(&self) -> bool {
        self.call != 0
    }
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

/// How much of a rank's part in the job its file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Whole,
    /// All that it did, but it was killed before it had done the rest.
    UntilKilled,
    /// It may have done more: it still runs, its recording failed, or its last events were lost.
    Partial,
}

/// What all ranks' steps feed.
struct Shared<S> {
    channels: Channels<S>,
    collectives: Collectives,
    /// How many have been entered.
    calls: u64,
}

/// Takes a run's steps in order.
pub struct Matcher<S> {
    /// Indexed as the run's members, of which the ranks come first.
    ranks: Vec<Rank>,
    shared: Shared<S>,
}

impl<S: Sink> Matcher<S> {
    /// The focus limits what is counted, not what the sink hears.
    pub fn new(run: &Run, deadlocked: &FxHashSet<u32>, focus: &Focus, sink: S) -> Self {
        let ranks = run.members.iter().take_while(|member| member.is_rank());

        let ranks = ranks.map(|member| match member.header.state {
            State::Running | State::Stopped => (member.rank, Coverage::Partial),
            // A rank in a deadlock would have done nothing more if it had lived.
            State::Killed if !deadlocked.contains(&member.rank) => (member.rank, Coverage::UntilKilled),
            _ => (member.rank, Coverage::Whole),
        });
        Self::of_ranks(ranks, run.world_size().unwrap_or(0), focus, sink)
    }

    /// A step's process is an index into the ranks.
    pub fn of_ranks(ranks: impl Iterator<Item = (u32, Coverage)>, world: u32, focus: &Focus, sink: S) -> Self {
        let ranks: Vec<_> = ranks.map(|(rank, coverage)| Rank::new(rank, coverage)).collect();
        let mut sights = vec![Sight::Lost; world as usize];
        for rank in &ranks {
            sights.get_mut(rank.rank as usize).into_iter().for_each(|sight| *sight = Sight::Clear);
        }
        let channels = Channels::new(sights, focus, Dependencies::new(sink, ranks.len()));
        Self { shared: Shared { channels, collectives: Collectives::new(ranks.len()), calls: 0 }, ranks }
    }

    #[inline]
    pub fn step(&mut self, step: &Step) {
        let Some(rank) = self.ranks.get_mut(step.process) else { return };
        match &step.item {
            Item::Event(ns, event) => rank.event(step.thread, *ns, event, &mut self.shared),
            Item::Note(ns, note) => rank.note(step.thread, *ns, note, &mut self.shared),
        }
    }

    /// By rank and completing site: the bytes by which receives were counted too high. MPICH does not tell how much an
    /// `MPI_Isendrecv` has received, so its rank records the size of the buffer, and only the send has the true size.
    pub fn unfilled(&self) -> impl Iterator<Item = (u32, SiteId, u64)> {
        self.shared.channels.outlet.unfilled.iter().map(|(&(rank, site), &bytes)| (rank, site, bytes))
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.shared.channels.outlet.dependencies.sink
    }

    /// Whether the messages of some rank that has a trace can be numbered no longer.
    pub fn has_lost_count(&self) -> bool {
        self.ranks.iter().any(|rank| rank.lacks_messages(&self.shared))
    }

    pub fn finish(mut self) -> (Counts, S) {
        let (channels, mut pending) = (&mut self.shared.channels, Vec::new());
        for rank in &mut self.ranks {
            let left = rank.postings.drain(channels);
            if rank.coverage != Coverage::Partial {
                pending.extend(left);
            }
        }
        for rank in self.ranks.iter().filter(|rank| rank.coverage != Coverage::Whole) {
            channels.set_sight(rank.rank, Sight::Lost);
        }
        self.shared.channels.finish(&pending)
    }
}
