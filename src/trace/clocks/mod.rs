//! Brings the clocks of a run's hosts together, from the program's own messages and collectives: nothing arrives before
//! it is sent.

mod fit;
mod hull;

use std::borrow::Cow;

use itertools::Itertools;
use ranktrace_model::function::Shape;
use ranktrace_model::{Alignment, Event, Function, GlobalNs, LocalNs, Note, Outcome};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::file::{Progress, Silent};
use crate::focus::Focus;
use crate::matching::{Dependency, Matcher, Sink};
use crate::run::{Member, Run};
use crate::step::{Item, Participant};
use fit::{Fit, Messages};
use hull::Hull;

/// Ranks leave `MPI_Init` together. If by their wall clocks they did so further apart, it is the clocks that differ.
const INIT_SPREAD_NS: u64 = 100_000_000;

impl Run {
    /// How many clocks the ranks read. Each has a number below that.
    pub fn clocks(&self) -> usize {
        self.members.iter().filter(|member| member.is_rank()).map(|rank| rank.clock as usize + 1).max().unwrap_or(0)
    }

    /// The most by which the times of two ranks can disagree; `None` if nothing limits that.
    pub fn clock_error_ns(&self) -> Option<u64> {
        let clocks = self.members.iter().filter(|member| member.is_rank()).unique_by(|rank| rank.clock);
        let errors: Option<Vec<u64>> = clocks.map(|rank| rank.alignment.error_ns).collect();
        Some(errors?.into_iter().k_largest(2).fold(0, u64::saturating_add))
    }

    /// The run with its hosts' clocks brought together. With several, that takes a pass, unless `merge` has made it.
    pub fn aligned(&self, progress: &dyn Progress) -> Cow<'_, Self> {
        if self.clocks() < 2 {
            return Cow::Borrowed(self);
        }
        let mut run = self.clone();
        if let Some(stored) = stored(self) {
            run.members.iter_mut().zip(stored).for_each(|(member, alignment)| member.alignment = alignment);
            return Cow::Owned(run);
        }
        // Steps must come in nearly their true order, or all messages would be in flight at once.
        let rough = rough_shifts(self);
        for member in &mut run.members {
            member.alignment.shift_ns = rough.get(member.clock as usize).copied().unwrap_or(0);
        }
        let fitted = constraints(&run, progress).fit();
        for Member { clock, alignment, .. } in &mut run.members {
            if let Some(&fit) = fitted.get(*clock as usize) {
                *alignment = Alignment { shift_ns: fit.apply(LocalNs(alignment.shift_ns)).0, ..fit };
            }
        }
        let start = run.members.iter().map(Member::started_ns).min().unwrap_or(0);
        for Member { alignment, .. } in &mut run.members {
            alignment.shift_ns = alignment.shift_ns.saturating_sub(start);
        }
        Cow::Owned(run)
    }
}

/// The alignment of each member, if the run is all of one merged file.
fn stored(run: &Run) -> Option<Vec<Alignment>> {
    if run.files.len() != 1 || run.members.iter().any(|member| member.offset_ns != 0) {
        return None;
    }
    let mut alignments = vec![None; run.members.len()];
    let _ = run.walk(&Silent, |step| {
        let Some(&Note::Aligned(alignment)) = step.note() else { return Err(()) };
        alignments[step.process] = Some(alignment);
        Ok(())
    });
    alignments.into_iter().collect()
}

/// A rough shift for each clock, from the first steps of one of its ranks.
fn rough_shifts(run: &Run) -> Vec<i64> {
    let firsts = run.members.iter().filter(|member| member.is_rank()).unique_by(|rank| rank.clock);
    let anchors = firsts.map(|rank| {
        let first_return = run.only([rank]).walk(&Silent, |step| match step.item {
            Item::Event(ns, Event::Leave { call, .. }, _) if call.is_mpi() => Err(starts_mpi(call).then_some(ns.0)),
            _ => Ok(()),
        });
        (first_return.err().flatten(), rank.started_ns())
    });
    let anchors: Vec<_> = anchors.collect();
    let shift = |&(initialized, started): &(Option<i64>, i64)| {
        let (own, reference) = initialized.zip(anchors[0].0).unwrap_or((started, anchors[0].1));
        if own.abs_diff(reference) > INIT_SPREAD_NS { reference.saturating_sub(own) } else { 0 }
    };
    anchors.iter().map(shift).collect()
}

fn starts_mpi(call: Function) -> bool {
    call.spec().shape == Shape::Init
}

/// What the messages say about the clocks.
#[derive(Default)]
struct Constraints {
    /// By world rank.
    clock_of: FxHashMap<u32, u32>,
    clocks: usize,
    hulls: FxHashMap<(u32, u32), Hull>,
    /// For the collective in hand: each clock, its last entry and its first return.
    meeting: Vec<(u32, GlobalNs, GlobalNs)>,
    /// The ranks' calls of `MPI_Init`, and of `MPI_Finalize`: each a rank, its entry and its return.
    setup: [Vec<(u32, GlobalNs, GlobalNs)>; 2],
}

fn constraints(run: &Run, progress: &dyn Progress) -> Constraints {
    let ranks = run.members.iter().filter(|member| member.is_rank());
    let clock_of = ranks.map(|rank| (rank.rank, rank.clock)).collect();
    let constraints = Constraints { clock_of, clocks: run.clocks(), ..Constraints::default() };
    let source = run.source(&Focus::default().bounded(), progress);
    let (mut matcher, mut setup) =
        (Matcher::new(&source, &FxHashSet::default(), constraints), [Vec::new(), Vec::new()]);
    source.for_each(None, progress, |step| {
        matcher.step(step);
        if let Item::Event(ns, Event::Leave { outcome: Outcome::Returned, .. }, Some(call)) = step.item
            && (starts_mpi(call.function) || call.function == Function::MPI_Finalize)
            && let Participant { is_rank: true, rank, .. } = source.processes[step.process]
        {
            setup[usize::from(!starts_mpi(call.function))].push((rank, GlobalNs(call.start), ns));
        }
    });
    Constraints { setup, ..matcher.finish().1 }
}

impl Constraints {
    fn solve(&mut self) -> Fit {
        let messages: Messages = self.hulls.iter_mut().map(|(&pair, hull)| (pair, hull.corners().to_vec())).collect();
        fit::fit(self.clocks, &messages)
    }

    /// Where messages leave a clock unbounded, `MPI_Init` and `MPI_Finalize` are taken for barriers, as the common
    /// implementations make them, unless the messages contradict that.
    fn fit(mut self) -> Vec<Alignment> {
        let strict = self.solve();
        let is_bounded = |clock: u32| strict.alignments[clock as usize].error_ns.is_some();
        if (0..self.clocks as u32).all(is_bounded) {
            return strict.alignments;
        }
        for mut calls in std::mem::take(&mut self.setup) {
            calls.retain(|(rank, ..)| self.clock_of.get(rank).is_some_and(|&clock| clock == 0 || !is_bounded(clock)));
            self.synchronise(&mut calls.into_iter());
        }
        Some(self.solve()).filter(|lenient| lenient.is_exact).unwrap_or(strict).alignments
    }

    /// The steps have had only a rough shift, so their times are still those of different hosts.
    #[inline]
    fn order(&mut self, from: u32, GlobalNs(sent): GlobalNs, to: u32, GlobalNs(received): GlobalNs) {
        if from != to {
            self.hulls.entry((from, to)).or_default().add(LocalNs(sent), LocalNs(received));
        }
    }
}

impl Sink for Constraints {
    #[inline]
    fn depend(&mut self, &Dependency { waiter, cause, is_certain, meeting, .. }: &Dependency) {
        if let (true, None, Some(&from), Some(&to)) =
            (is_certain, meeting, self.clock_of.get(&cause.rank), self.clock_of.get(&waiter.rank))
        {
            self.order(from, cause.ns, to, waiter.ns);
        }
    }

    /// Holds each clock against the lowest alone, since all pairs would be a square.
    fn synchronise(&mut self, calls: &mut dyn Iterator<Item = (u32, GlobalNs, GlobalNs)>) {
        let mut meeting = std::mem::take(&mut self.meeting);
        meeting.extend(calls.filter_map(|(rank, entry, exit)| Some((*self.clock_of.get(&rank)?, entry, exit))));
        meeting.sort_unstable_by_key(|&(clock, ..)| clock);
        let by_clock = meeting.drain(..).coalesce(|one, next| {
            if one.0 == next.0 { Ok((one.0, one.1.max(next.1), one.2.min(next.2))) } else { Err((one, next)) }
        });
        let mut lowest = None;
        for (clock, entry, exit) in by_clock {
            let (hub, hub_entry, hub_exit) = *lowest.get_or_insert((clock, entry, exit));
            self.order(hub, hub_entry, clock, exit);
            self.order(clock, entry, hub, hub_exit);
        }
        self.meeting = meeting;
    }
}
