//! Sums a report's calls over ranks, keeping how unevenly they fall. The ranks' children are summed apart.

use std::collections::BTreeMap;

use crate::report::{Report, accumulate};
use crate::symbols::Frame;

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
        let (sums, times) = groups.entry((&row.function, if keep_paths { &row.path } else { &[] })).or_default();
        accumulate(sums, [row.count, row.bytes]);
        *times.entry(row.rank).or_default() += row.seconds;
    }
    let spreads = groups.into_iter().map(|((function, path), ([count, bytes], times))| {
        let ranks = report.ranks.len().max(times.len());
        let seconds = times.values().sum();
        let longest = times.iter().rev().max_by(|a, b| a.1.total_cmp(b.1));
        let (max_rank, max_seconds) = longest.map_or((0, 0.0), |(&rank, &seconds)| (rank, seconds));
        let min_seconds = if times.len() < ranks { 0.0 } else { times.values().copied().fold(max_seconds, f64::min) };
        let mean_seconds = seconds / ranks as f64;
        Spread { function, path, count, bytes, seconds, min_seconds, mean_seconds, max_seconds, max_rank }
    });
    let mut spreads: Vec<_> = spreads.collect();
    spreads.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    spreads
}
