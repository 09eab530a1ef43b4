//! Pairs sends with receives, by MPI's rule: on one communicator, between two ranks and with one tag, the nth message
//! sent goes to the nth receive that was *posted*. Brings collectives together too, and says what depends on what.
//!
//! A message whose other end may lie in a gap, on a rank with no trace, or in what a killed rank had still to do, is
//! "not covered", never "unmatched".

mod channel;
mod channels;
mod collectives;
mod dependencies;
mod envelope;
mod epochs;
mod leftovers;
mod numbering;
mod output;
mod postings;
mod queues;
mod rank;
mod slow_calls;

use ranktrace_model::{SiteId, State};
use rustc_hash::FxHashSet;

use crate::source::Source;
use crate::step::{Participant, Step};
use queues::Visibility;
use rank::Rank;

pub use channels::Channels;
pub use dependencies::{Dependency, End, LooseEnd, Message, Posting, Sink, WaitKind};
pub use numbering::{Cancelled, MAX_ENVELOPES, MessageEnd, Numbering};
pub use output::{Counts, Dropped};
pub use queues::Queues;
pub use slow_calls::{Backlog, Party, SlowCalls, Standstill};

/// Takes the steps of a source in order. It follows each process's calls, and puts the ends of its messages into the
/// queues `Q` in the order in which MPI matches them. [`Channels`] pair them there, and a [`Numbering`] numbers them.
pub struct Matcher<Q> {
    /// By process. Those that are not followed have none.
    ranks: Vec<Option<Box<Rank>>>,
    pub queues: Q,
    /// As in [`End::calls`].
    calls: u64,
}

impl<Q: Queues> Matcher<Q> {
    #[inline]
    pub fn step(&mut self, step: &Step) {
        if let Some(Some(rank)) = self.ranks.get_mut(step.process) {
            rank.step(step, &mut self.calls, &mut self.queues);
        }
    }
}

impl<'a> Matcher<Numbering<'a>> {
    /// Hands out the ends that are still held.
    pub fn finish(&mut self) {
        self.ranks.iter_mut().flatten().for_each(|rank| drop(rank.postings.drain(&mut self.queues)));
        self.queues.ready.extend(self.queues.under_way.drain().map(|(_, send)| send));
    }

    /// Follows the `chosen` processes, each on its own.
    pub fn numbering(source: &Source, chosen: &[usize], queues: Numbering<'a>) -> Self {
        let mut ranks = Vec::new();
        for &process in chosen {
            ranks.resize_with(ranks.len().max(process + 1), || None);
            ranks[process] = Some(Rank::new(&source.processes[process]));
        }
        Self { ranks, queues, calls: 0 }
    }
}

impl<S: Sink> Matcher<Channels<S>> {
    /// Follows all [principals](Source::principals). The ranks that are `deadlocked` would have done nothing more if
    /// they had not been killed. The focus limits what is counted, and not what the sink hears.
    pub fn new(source: &Source, deadlocked: &FxHashSet<u32>, sink: S) -> Self {
        let mut visibilities = vec![Visibility::Lost; source.run.world_size().unwrap_or(0) as usize];
        let mut ranks = Vec::new();
        for who in source.principals() {
            visibilities.get_mut(who.rank as usize).into_iter().for_each(|known| *known = Visibility::Visible);
            let state =
                if who.state == State::Killed && deadlocked.contains(&who.rank) { State::Exited } else { who.state };
            ranks.push(Some(Rank::new(&Participant { state, ..who.clone() })));
        }
        Self { queues: Channels::new(visibilities, &source.focus, ranks.len(), sink), ranks, calls: 0 }
    }

    /// By rank and completing site: the bytes by which receives were counted too high. MPICH does not tell how much an
    /// `MPI_Isendrecv` has received, so its rank records the size of the buffer, and only the send has the true size.
    pub fn unfilled(&self) -> impl Iterator<Item = (u32, SiteId, u64)> {
        self.queues.output.unfilled.iter().map(|(&(rank, site), &bytes)| (rank, site, bytes))
    }

    /// Must follow the last step.
    pub fn take_slow_calls(&mut self) -> SlowCalls {
        std::mem::take(&mut self.queues.output.slow_calls.found)
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.queues.output.dependencies.sink
    }

    /// Whether the messages of some rank that has a trace can be numbered no longer.
    pub fn has_lost_count(&self) -> bool {
        self.ranks.iter().flatten().any(|rank| rank.lacks_messages(&self.queues))
    }

    pub fn finish(mut self) -> (Counts, S) {
        let mut ranks: Vec<_> = std::mem::take(&mut self.ranks).into_iter().flatten().collect();
        // Only after the last step is it known which rank was the last to enter `MPI_Finalize`.
        let returns = ranks.iter().filter_map(|rank| rank.finalized);
        let last = returns.clone().max_by_key(|end| end.since_ns).map(|end| End { ns: end.since_ns, ..end });
        returns
            .filter_map(|waiter| dependencies::during(waiter, last?, WaitKind::Finalize))
            .for_each(|it| self.queues.depend(&it));
        let mut pending = Vec::new();
        for rank in &mut ranks {
            let left = rank.postings.drain(&mut self.queues);
            // If the rank still runs, or its last events were lost, its pending receives may have completed.
            if !matches!(rank.who.state, State::Running | State::Stopped) {
                pending.extend(left);
            }
        }
        for rank in ranks.iter().filter(|it| matches!(it.who.state, State::Running | State::Stopped | State::Killed)) {
            self.queues.set_visibility(rank.who.rank, Visibility::Lost);
        }
        self.queues.finish(&pending, ranks.iter().map(|rank| rank.postings.out_of_order).sum())
    }
}
