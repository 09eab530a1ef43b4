//! Sums the hot spots of computation by function, and finds what makes one rank's computation longer.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_symbols::Frame;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::digest::{Digest, Sampled};
use super::{Owner, Phase, Tables};
use crate::spread::{largest, sum_min_mean_max};
use crate::waits::Place;

/// Over the sampled processes. One that never ran the function counts as zero.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionSpread<'a> {
    pub name: &'a str,
    /// The line with the most time.
    pub hottest: &'a Frame,
    pub seconds: f64,
    pub min_seconds: f64,
    pub mean_seconds: f64,
    pub max_seconds: f64,
    /// The first with `max_seconds`.
    pub max_on: Owner,
    /// By [`Owner::process`].
    times: BTreeMap<usize, f64>,
}

/// By falling time.
pub fn in_computation(tables: &Tables) -> Vec<FunctionSpread<'_>> {
    let is_sampled = |owner: Owner| !owner.of_child && tables.processes[owner.process].sampling.is_some();
    let sampled = tables.processes.iter().filter(|row| is_sampled(row.owner)).count();
    let mut groups = BTreeMap::<&str, (BTreeMap<usize, f64>, BTreeMap<&Frame, f64>)>::new();
    for row in tables.hotspots.iter().filter(|row| row.region.phase == Phase::Compute && is_sampled(row.owner)) {
        let (times, lines) = groups.entry(&row.function).or_default();
        *times.entry(row.owner.process).or_default() += row.seconds;
        *lines.entry(&row.site).or_default() += row.seconds;
    }
    let functions = groups.into_iter().filter_map(|(name, (times, lines))| {
        let ((process, _), (hottest, _)) = (largest(&times)?, largest(&lines)?);
        let [seconds, min_seconds, mean_seconds, max_seconds] = sum_min_mean_max(&times, sampled);
        let max_on = tables.processes[process].owner;
        Some(FunctionSpread { name, hottest, seconds, min_seconds, mean_seconds, max_seconds, max_on, times })
    });
    functions.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
}

/// The rank that computes for longest, against the mean of the others. These are times on a core, so neither
/// preemption nor sleep makes a rank look busier.
#[derive(Clone, Debug, PartialEq)]
pub struct Imbalance {
    pub rank: u32,
    pub seconds: f64,
    pub others_seconds: f64,
    /// Those that make a twentieth of the difference or more, the largest first.
    pub parts: Vec<Excess>,
}

/// A function's sampled time on the ranks at fault and on the others: each a mean.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Excess {
    pub function: Arc<str>,
    pub seconds: f64,
    pub others_seconds: f64,
}

impl Excess {
    fn extra(&self) -> f64 {
        self.seconds - self.others_seconds
    }
}

/// A place's number, and the seconds there.
type TimeAt = (usize, f64);

/// The ranks' samples by place and function.
pub struct Samples<'a> {
    ranks: usize,
    sample_seconds: f64,
    /// A number for each place, since places are long to compare.
    codes: FxHashMap<&'a Place, usize>,
    own: FxHashMap<(u32, usize), BTreeMap<&'a Arc<str>, f64>>,
    /// By rank, phase and function: the time at each place.
    own_by_function: FxHashMap<(u32, Phase, &'a str), Vec<TimeAt>>,
    all: FxHashMap<(usize, &'a str), f64>,
    all_by_phase: FxHashMap<(Phase, &'a str), f64>,
}

impl<'a> Samples<'a> {
    const SHOWN: usize = 4;

    pub fn of(tables: &'a Tables) -> Self {
        let periods = tables.processes.iter().filter(|row| !row.owner.of_child).filter_map(|row| row.sampling);
        let (ranks, sample_seconds) = periods.fold((0, 0.0), |(count, most), one| (count + 1, one.seconds.max(most)));
        let (codes, own, own_by_function, all, all_by_phase) = Default::default();
        let mut samples = Self { ranks, sample_seconds, codes, own, own_by_function, all, all_by_phase };
        for row in tables.places.iter().filter(|row| !row.functions.is_empty()) {
            let (rank, phase, next) = (row.owner.rank, row.place.region.phase, samples.codes.len());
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

    /// The others' time in a function at places where these ranks never ran it, for each second that these ran it.
    /// A rank that sends first and one that receives first do the same work between different calls.
    fn elsewhere(&self, ranks: &[u32], phase: Phase, function: &str) -> f64 {
        let times = ranks.iter().filter_map(|&rank| self.own_by_function.get(&(rank, phase, function))).flatten();
        let visited: f64 = times.clone().map(|time| time.0).unique().map(|code| self.within(code, function)).sum();
        let all = self.all_by_phase.get(&(phase, function)).copied().unwrap_or(0.0);
        (all - visited) / times.map(|time| time.1).sum::<f64>()
    }

    /// The functions that ran longer at this place on these ranks than on the others, beyond what sampling makes by
    /// chance. The largest difference is first.
    pub fn excess(&self, ranks: &[u32], place: &Place) -> Vec<Excess> {
        let Some(&code) = self.codes.get(place) else { return Vec::new() };
        let mut sums = BTreeMap::<&Arc<str>, f64>::new();
        for (function, seconds) in ranks.iter().filter_map(|&rank| self.own.get(&(rank, code))).flatten() {
            *sums.entry(function).or_default() += seconds;
        }
        let others = self.ranks.saturating_sub(ranks.len());
        let parts = sums.into_iter().filter(|_| others > 0).map(|(function, own)| {
            let all = self.within(code, function) + own * self.elsewhere(ranks, place.region.phase, function);
            let (seconds, others_seconds) = (own / ranks.len() as f64, (all - own).max(0.0) / others as f64);
            Excess { function: function.clone(), seconds, others_seconds }
        });
        // A count of n samples is good to about its root.
        let parts =
            parts.filter(|part| part.extra() > 2.0 * (part.seconds * self.sample_seconds / ranks.len() as f64).sqrt());
        parts.sorted_by(|a, b| b.extra().total_cmp(&a.extra())).take(Self::SHOWN).collect()
    }
}

/// `None` unless the difference is a fifth of the others' time, a twentieth of the run's, and beyond what sampling
/// makes by chance.
pub fn imbalance(
    tables: &Tables,
    digests: &[Digest],
    functions: &[FunctionSpread],
    run_seconds: f64,
) -> Option<Imbalance> {
    let ranks: Vec<_> = digests.iter().filter_map(|digest| Some((digest.owner, digest.sampled.as_ref()?))).collect();
    if ranks.len() < 2 || !ranks.iter().map(|(owner, _)| owner.rank).all_unique() {
        return None;
    }
    let in_kernel = |sampled: &Sampled| sampled.kernel.of(Phase::Compute);
    let computing = |sampled: &Sampled| sampled.user.of(Phase::Compute) + in_kernel(sampled);
    let &(owner, longest) = ranks.iter().rev().max_by(|a, b| computing(a.1).total_cmp(&computing(b.1)))?;
    let part = |function: &str, seconds: f64, of_all: f64| Excess {
        function: function.into(),
        seconds,
        others_seconds: (of_all - seconds).max(0.0) / (ranks.len() - 1) as f64,
    };
    let excess = Excess::extra;
    let whole = part("", computing(longest), ranks.iter().map(|(_, sampled)| computing(sampled)).sum());
    // A count of n samples is good to about its root.
    let chance = 3.0 * (whole.seconds * tables.processes[owner.process].sampling?.seconds).sqrt();
    if excess(&whole) <= (whole.others_seconds / 5.0).max(run_seconds / 20.0).max(chance) {
        return None;
    }
    let kernel = part("(in the kernel)", in_kernel(longest), ranks.iter().map(|(_, sampled)| in_kernel(sampled)).sum());
    let parts = functions.iter().map(|function| {
        part(function.name, function.times.get(&owner.process).copied().unwrap_or(0.0), function.seconds)
    });
    let parts = parts.chain([kernel]).filter(|part| excess(part) >= excess(&whole) / 20.0);
    let parts = parts.sorted_by(|a, b| excess(b).total_cmp(&excess(a))).take(Samples::SHOWN).collect();
    Some(Imbalance { rank: owner.rank, seconds: whole.seconds, others_seconds: whole.others_seconds, parts })
}
