//! Finds the functions that ran longer at one place on some ranks than on the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::UsageTables;
use crate::place::{Phase, Place};
use crate::sums::sum_by_key;

/// A function's mean sampled time on the ranks at fault, and on the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    /// `None` stands for all the time in the kernel.
    pub function: Option<Arc<str>>,
    pub seconds: f64,
    pub others_seconds: f64,
}

impl Excess {
    pub(crate) fn extra(&self) -> f64 {
        self.seconds - self.others_seconds
    }

    /// The few with the largest differences, the largest first.
    pub(crate) fn largest(all: impl Iterator<Item = Self>) -> Vec<Self> {
        all.sorted_by(|a, b| b.extra().total_cmp(&a.extra())).take(4).collect()
    }
}

/// A place's number, and the seconds there.
type TimeAt = (usize, f64);

/// The ranks' samples by place and function.
pub(crate) struct SamplesByPlace<'a> {
    ranks: usize,
    sample_seconds: f64,
    /// A number for each place, since places are slow to compare.
    codes: FxHashMap<&'a Place, usize>,
    own: FxHashMap<(u32, usize), BTreeMap<&'a Arc<str>, f64>>,
    /// By rank, phase and function: the time at each place.
    own_by_function: FxHashMap<(u32, Phase, &'a str), Vec<TimeAt>>,
    all: FxHashMap<(usize, &'a str), f64>,
    all_by_phase: FxHashMap<(Phase, &'a str), f64>,
}

impl<'a> SamplesByPlace<'a> {
    pub fn of(tables: &'a UsageTables) -> Self {
        let periods = tables.processes.iter().filter(|row| !row.owner.of_child).filter_map(|row| row.sampling);
        let (ranks, sample_seconds) = periods.fold((0, 0.0), |(count, most), one| (count + 1, one.seconds.max(most)));
        let (codes, own, own_by_function, all, all_by_phase) = Default::default();
        let mut samples = Self { ranks, sample_seconds, codes, own, own_by_function, all, all_by_phase };
        for row in tables.places.iter().filter(|row| !row.functions.is_empty()) {
            let (rank, phase, next) = (row.owner.rank, row.place.phase(), samples.codes.len());
            let code = *samples.codes.entry(&row.place).or_insert(next);
            for time in &row.functions {
                *samples.own.entry((rank, code)).or_default().entry(&time.function).or_default() += time.seconds;
                samples.own_by_function.entry((rank, phase, &time.function)).or_default().push((code, time.seconds));
                *samples.all.entry((code, &time.function)).or_default() += time.seconds;
                *samples.all_by_phase.entry((phase, &time.function)).or_default() += time.seconds;
            }
        }
        samples
    }

    /// All ranks' time in a function at one place.
    fn within(&self, code: usize, function: &str) -> f64 {
        self.all.get(&(code, function)).copied().unwrap_or(0.0)
    }

    /// The other ranks' time in a function at places where `ranks` never ran it, for each second that `ranks` ran it. A
    /// rank that sends first and one that receives first do the same work between different calls.
    fn elsewhere(&self, ranks: &[u32], phase: Phase, function: &str) -> f64 {
        let times = ranks.iter().filter_map(|&rank| self.own_by_function.get(&(rank, phase, function))).flatten();
        let visited: f64 = times.clone().map(|time| time.0).unique().map(|code| self.within(code, function)).sum();
        let all = self.all_by_phase.get(&(phase, function)).copied().unwrap_or(0.0);
        (all - visited) / times.map(|time| time.1).sum::<f64>()
    }

    /// The functions that ran longer at `place` on `ranks` than on the others, by more than the sampling error. The
    /// largest difference is first.
    pub fn excess(&self, ranks: &[u32], place: &Place) -> Vec<Excess> {
        let Some(&code) = self.codes.get(place) else { return Vec::new() };
        let own = ranks.iter().filter_map(|&rank| self.own.get(&(rank, code))).flatten();
        let sums = sum_by_key(own.map(|(&function, &seconds)| (function, seconds)));
        let others = self.ranks.saturating_sub(ranks.len());
        let parts = sums.into_iter().filter(|_| others > 0).map(|(function, own)| {
            let all = self.within(code, function) + own * self.elsewhere(ranks, place.phase(), function);
            let (seconds, others_seconds) = (own / ranks.len() as f64, (all - own).max(0.0) / others as f64);
            Excess { function: Some(function.clone()), seconds, others_seconds }
        });
        // The standard error of a count of n samples is the root of n.
        let parts =
            parts.filter(|part| part.extra() > 2.0 * (part.seconds * self.sample_seconds / ranks.len() as f64).sqrt());
        Excess::largest(parts)
    }
}
