//! Sums a report's calls, regions and hot spots over ranks, keeping how unevenly they fall.

use std::cmp::Reverse;

use itertools::Itertools;
use ranktrace_model::Function;
use ranktrace_symbols::Frame;

use crate::place::Phase;
use crate::report::Report;
use crate::sums::{group_by_key, largest, sum_by_key, total};
use crate::usage::{Owner, UsageTables};

/// The time of one function or region, summed over ranks and for each rank. A rank that has none counts as zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spread<'a> {
    pub name: &'a str,
    /// Empty unless calls are summed by path.
    pub path: &'a [Frame],
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub min_mean_max: [f64; 3],
    /// The lowest rank with the most time.
    pub max_rank: u32,
}

impl<'a> Spread<'a> {
    /// `times` are the seconds of some of the `ranks`, each with its rank. A rank may come several times.
    fn of(name: &'a str, times: impl Iterator<Item = (u32, f64)>, ranks: usize) -> Self {
        let times = sum_by_key(times);
        let seconds: f64 = times.values().sum();
        let (max_rank, max) = largest(times.iter().map(|(&rank, &seconds)| (rank, seconds))).unwrap_or_default();
        let min = if times.len() < ranks { 0.0 } else { times.values().copied().fold(max, f64::min) };
        let mean = seconds / ranks.max(times.len()) as f64;
        Self { name, seconds, min_mean_max: [min, mean, max], max_rank, ..Self::default() }
    }
}

/// One of the program's regions, inside the same enclosing regions.
#[derive(Clone, Debug, PartialEq)]
pub struct RegionSpread<'a> {
    /// The enclosing regions, outermost first.
    pub within: Vec<&'a str>,
    pub all: Spread<'a>,
    /// The times of a [`RegionRow`](crate::marks::RegionRow), summed over ranks.
    pub own_seconds: f64,
    pub mpi_seconds: f64,
    pub pthread_seconds: f64,
}

/// Each region comes right before the regions inside it. Regions with one parent come by falling time.
pub fn by_region(report: &Report) -> Vec<RegionSpread<'_>> {
    let rows = report.marks.regions.iter().filter(|row| !row.of_child);
    let groups = group_by_key(rows, |row| row.within.iter().rev().chain([&row.name]).map(|name| &**name).collect_vec());
    let ns =
        |names: &[&str]| (groups.get(names).into_iter().flatten().map(|row| row.seconds).sum::<f64>() * 1e9) as u64;
    let order = |names: &[_]| (0..names.len()).map(|at| (Reverse(ns(&names[..=at])), names[at])).collect_vec();
    let spreads = groups.iter().sorted_by_cached_key(|(names, _)| order(names)).filter_map(|(names, rows)| {
        let (name, within) = names.split_last()?;
        let all = Spread::of(name, rows.iter().map(|row| (row.rank, row.seconds)), report.ranks.len());
        Some(RegionSpread {
            within: within.to_vec(),
            all: Spread { count: total(rows.iter().map(|row| row.count)), ..all },
            own_seconds: rows.iter().map(|row| row.own_seconds).sum(),
            mpi_seconds: rows.iter().map(|row| row.mpi_seconds).sum(),
            pthread_seconds: rows.iter().map(|row| row.pthread_seconds).sum(),
        })
    });
    spreads.collect()
}

/// The ranks' calls, by falling time.
pub fn by_function(report: &Report) -> Vec<Spread<'_>> {
    calls(report, false, false)
}

/// The ranks' calls, by falling time.
pub fn by_path(report: &Report) -> Vec<Spread<'_>> {
    calls(report, true, false)
}

/// The calls of the ranks' children, by falling time.
pub fn children_by_function(report: &Report) -> Vec<Spread<'_>> {
    calls(report, false, true)
}

fn calls(report: &Report, keep_paths: bool, of_children: bool) -> Vec<Spread<'_>> {
    let rows = report.calls.iter().filter(|row| is_listed(row.function)).filter(|row| row.of_child == of_children);
    let groups = group_by_key(rows, |&row| (row.function.name(), if keep_paths { &row.path[..] } else { &[] }));
    let spreads = groups.into_iter().map(|((name, path), rows)| Spread {
        path,
        count: total(rows.iter().map(|row| row.count)),
        bytes: total(rows.iter().map(|row| row.bytes)),
        ..Spread::of(name, rows.iter().map(|row| (row.rank, row.seconds)), report.ranks.len())
    });
    spreads.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
}

/// One function's samples in computation, spread over the sampled processes.
#[derive(Clone, Debug, PartialEq)]
pub struct Hotspot<'a> {
    pub all: Spread<'a>,
    /// The line with the most time.
    pub hottest: &'a Frame,
    /// The first process with the most time. Without MPI, all processes have one rank.
    pub max_on: Owner,
}

/// By falling time. The ranks' children are left out.
pub fn hotspots(tables: &UsageTables) -> Vec<Hotspot<'_>> {
    let is_sampled = |owner: Owner| !owner.of_child && tables.processes[owner.process].sampling.is_some();
    let sampled = tables.processes.iter().filter(|row| is_sampled(row.owner)).count();
    let rows = tables.hotspots.iter().filter(|row| row.region.phase() == Phase::Compute && is_sampled(row.owner));
    let hotspots = group_by_key(rows, |&row| &*row.function).into_iter().filter_map(|(name, rows)| {
        let (hottest, _) = largest(sum_by_key(rows.iter().map(|&row| (&row.site, row.seconds))))?;
        let by_process = Spread::of(name, rows.iter().map(|row| (row.owner.process as u32, row.seconds)), sampled);
        let max_on = tables.processes[by_process.max_rank as usize].owner;
        Some(Hotspot { all: Spread { max_rank: max_on.rank, ..by_process }, hottest, max_on })
    });
    hotspots.sorted_by(|a, b| b.all.seconds.total_cmp(&a.all.seconds)).collect()
}

/// A parallel region's time is mostly work, and an idle worker is in no call of the program's. Other tables show them.
fn is_listed(function: Function) -> bool {
    !matches!(function, Function::omp_parallel | Function::omp_idle)
}
