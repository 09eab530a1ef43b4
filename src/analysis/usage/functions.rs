//! Sums the hot spots of computation by function, and finds what makes one rank's computation longer.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::digest::{Digest, Sampled};
use super::{Owner, Phase, Tables};
use crate::symbols::Frame;

/// Over the sampled processes. One that never ran the function counts as zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Function<'a> {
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

/// The key with the largest value; of equals, the first.
fn largest<K: Copy>(times: &BTreeMap<K, f64>) -> Option<(K, f64)> {
    times.iter().rev().max_by(|a, b| a.1.total_cmp(b.1)).map(|(&key, &seconds)| (key, seconds))
}

/// By falling time.
pub fn in_computation(tables: &Tables) -> Vec<Function<'_>> {
    let is_sampled = |owner: Owner| !owner.of_child && tables.processes[owner.process].sampling.is_some();
    let sampled = tables.processes.iter().filter(|row| is_sampled(row.owner)).count();
    let mut groups = BTreeMap::<&str, (BTreeMap<usize, f64>, BTreeMap<&Frame, f64>)>::new();
    for row in tables.hotspots.iter().filter(|row| row.region.phase == Phase::Compute && is_sampled(row.owner)) {
        let (times, lines) = groups.entry(&row.function).or_default();
        *times.entry(row.owner.process).or_default() += row.seconds;
        *lines.entry(&row.site).or_default() += row.seconds;
    }
    let functions = groups.into_iter().filter_map(|(name, (times, lines))| {
        let ((process, max_seconds), (hottest, _)) = (largest(&times)?, largest(&lines)?);
        let seconds = times.values().sum();
        let min_seconds = if times.len() < sampled { 0.0 } else { times.values().copied().fold(max_seconds, f64::min) };
        let (mean_seconds, max_on) = (seconds / sampled as f64, tables.processes[process].owner);
        Some(Function { name, hottest, seconds, min_seconds, mean_seconds, max_seconds, max_on, times })
    });
    functions.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
}

/// The rank that computes for longest, against the mean of the others. These are times on a core, so neither
/// preemption nor sleep makes a rank look busier.
#[derive(Clone, Debug, PartialEq)]
pub struct Imbalance<'a> {
    pub rank: u32,
    pub seconds: f64,
    pub others_seconds: f64,
    /// Those that make a twentieth of the difference or more, the largest first.
    pub parts: Vec<Part<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part<'a> {
    /// `None` for the time in the kernel.
    pub function: Option<&'a str>,
    pub seconds: f64,
    pub others_seconds: f64,
}

/// `None` unless the difference is a fifth of the others' time, a twentieth of the run's, and beyond what sampling
/// makes by chance.
pub fn imbalance<'a>(
    tables: &Tables,
    digests: &[Digest],
    functions: &[Function<'a>],
    run_seconds: f64,
) -> Option<Imbalance<'a>> {
    let ranks: Vec<_> = digests.iter().filter_map(|digest| Some((digest.owner, digest.sampled.as_ref()?))).collect();
    if ranks.len() < 2 || !ranks.iter().map(|(owner, _)| owner.rank).all_unique() {
        return None;
    }
    let in_kernel = |sampled: &Sampled| sampled.kernel.of(Phase::Compute);
    let computing = |sampled: &Sampled| sampled.user.of(Phase::Compute) + in_kernel(sampled);
    let &(owner, longest) = ranks.iter().rev().max_by(|a, b| computing(a.1).total_cmp(&computing(b.1)))?;
    let part = |function, seconds: f64, of_all: f64| Part {
        function,
        seconds,
        others_seconds: (of_all - seconds).max(0.0) / (ranks.len() - 1) as f64,
    };
    let excess = |part: &Part| part.seconds - part.others_seconds;
    let whole = part(None, computing(longest), ranks.iter().map(|(_, sampled)| computing(sampled)).sum());
    // A count of n samples is good to about its root.
    let chance = 3.0 * (whole.seconds * tables.processes[owner.process].sampling?.seconds).sqrt();
    if excess(&whole) <= (whole.others_seconds / 5.0).max(run_seconds / 20.0).max(chance) {
        return None;
    }
    let kernel = part(None, in_kernel(longest), ranks.iter().map(|(_, sampled)| in_kernel(sampled)).sum());
    let parts = functions.iter().map(|function| {
        part(Some(function.name), function.times.get(&owner.process).copied().unwrap_or(0.0), function.seconds)
    });
    let parts = parts.chain([kernel]).filter(|part| excess(part) >= excess(&whole) / 20.0);
    let parts = parts.sorted_by(|a, b| excess(b).total_cmp(&excess(a))).collect();
    Some(Imbalance { rank: owner.rank, seconds: whole.seconds, others_seconds: whole.others_seconds, parts })
}
