//! Sums a report's calls and regions over ranks, keeping how unevenly they fall. The ranks' children are summed apart.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::accumulate;
use ranktrace_symbols::Frame;

use crate::place::Phase;
use crate::report::Report;
use crate::usage::{Owner, UsageTables};

/// The calls of one function, by one path or by all. A rank that made none counts as zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Spread<'a> {
    pub function: &'a str,
    /// Empty in the sums by function.
    pub path: &'a [Frame],
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub min_seconds: f64,
    pub mean_seconds: f64,
    pub max_seconds: f64,
    /// The lowest rank with `max_seconds`.
    pub max_rank: u32,
}

impl<'a> Spread<'a> {
    /// From each rank's time.
    fn of(function: &'a str, times: &BTreeMap<u32, f64>, report: &Report) -> Self {
        let (max_rank, _) = largest(times).unwrap_or_default();
        let [seconds, min_seconds, mean_seconds, max_seconds] = sum_min_mean_max(times, report.ranks.len());
        Self { function, path: &[], count: 0, bytes: 0, seconds, min_seconds, mean_seconds, max_seconds, max_rank }
    }
}

/// The key with the largest value; of equals, the first.
pub fn largest<K: Copy>(times: &BTreeMap<K, f64>) -> Option<(K, f64)> {
    times.iter().rev().max_by(|a, b| a.1.total_cmp(b.1)).map(|(&key, &seconds)| (key, seconds))
}

/// Over so many `owners`, of whom those that are not in `times` count as zero.
pub fn sum_min_mean_max<K: Copy>(times: &BTreeMap<K, f64>, owners: usize) -> [f64; 4] {
    let (sum, max) = (times.values().sum::<f64>(), largest(times).map_or(0.0, |(_, seconds)| seconds));
    let min = if times.len() < owners { 0.0 } else { times.values().copied().fold(max, f64::min) };
    [sum, min, sum / owners.max(times.len()) as f64, max]
}

/// One of the program's regions, within the same others.
#[derive(Clone, Debug, PartialEq)]
pub struct RegionSpread<'a> {
    /// Those around it, outermost first.
    pub within: Vec<&'a str>,
    /// Its `function` is the region's name.
    pub all: Spread<'a>,
    /// Of all ranks, as in a [`RegionRow`](crate::marks::RegionRow).
    pub own_seconds: f64,
    pub mpi_seconds: f64,
    pub pthread_seconds: f64,
}

/// A region comes right before those inside it, and those by falling time.
pub fn by_region(report: &Report) -> Vec<RegionSpread<'_>> {
    let mut groups = BTreeMap::<Vec<&str>, ([u64; 1], [f64; 3], BTreeMap<u32, f64>)>::new();
    for row in report.marks.regions.iter().filter(|row| !row.of_child) {
        let names = row.within.iter().rev().chain([&row.name]).map(|name| &**name);
        let (count, parts, times) = groups.entry(names.collect()).or_default();
        accumulate(count, [row.count]);
        *parts = [parts[0] + row.own_seconds, parts[1] + row.mpi_seconds, parts[2] + row.pthread_seconds];
        *times.entry(row.rank).or_default() += row.seconds;
    }
    let nanoseconds =
        |names: &[&str]| groups.get(names).map_or(0, |group| (group.2.values().sum::<f64>() * 1e9) as u64);
    let spreads =
        groups.iter().filter_map(|(names, &([count], [own_seconds, mpi_seconds, pthread_seconds], ref times))| {
            let order: Vec<_> = (0..names.len()).map(|at| (Reverse(nanoseconds(&names[..=at])), names[at])).collect();
            let (name, within) = names.split_last()?;
            let all = Spread { count, ..Spread::of(name, times, report) };
            Some((order, RegionSpread { within: within.to_vec(), all, own_seconds, mpi_seconds, pthread_seconds }))
        });
    spreads.sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, spread)| spread).collect()
}

/// By falling time.
pub fn by_function(report: &Report) -> Vec<Spread<'_>> {
    spread(report, false, false)
}

/// By falling time.
pub fn by_path(report: &Report) -> Vec<Spread<'_>> {
    spread(report, true, false)
}

/// The calls of the ranks' children, by falling time.
pub fn children_by_function(report: &Report) -> Vec<Spread<'_>> {
    spread(report, false, true)
}

fn spread(report: &Report, keep_paths: bool, of_children: bool) -> Vec<Spread<'_>> {
    let mut groups = BTreeMap::<(&str, &[Frame]), ([u64; 2], BTreeMap<u32, f64>)>::new();
    for row in report.calls.iter().filter(|row| row.of_child == of_children) {
        let (sums, times) = groups.entry((row.function.name(), if keep_paths { &row.path } else { &[] })).or_default();
        accumulate(sums, [row.count, row.bytes]);
        *times.entry(row.rank).or_default() += row.seconds;
    }
    let spreads = groups.into_iter().map(|((function, path), ([count, bytes], times))| Spread {
        path,
        count,
        bytes,
        ..Spread::of(function, &times, report)
    });
    let mut spreads: Vec<_> = spreads.collect();
    spreads.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    spreads
}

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
pub fn in_computation(tables: &UsageTables) -> Vec<FunctionSpread<'_>> {
    let is_sampled = |owner: Owner| !owner.of_child && tables.processes[owner.process].sampling.is_some();
    let sampled = tables.processes.iter().filter(|row| is_sampled(row.owner)).count();
    let mut groups = BTreeMap::<&str, (BTreeMap<usize, f64>, BTreeMap<&Frame, f64>)>::new();
    for row in tables.hotspots.iter().filter(|row| row.region.phase() == Phase::Compute && is_sampled(row.owner)) {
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
