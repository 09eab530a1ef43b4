//! Compares the program's own regions, and OpenMP's, with a baseline's. A region is known by its name alone, wherever
//! it is nested, so that naming one more phase changes no other's metrics.

use std::collections::{BTreeMap, BTreeSet};

use crate::metric::Metric;
use crate::program::RegionRow;
use crate::remark::Remark;
use crate::t_test::TTest;
use crate::tolerance::ProgramPair;
use crate::verdict::{Comparison, Verdict};

/// Each metric that is judged, with its region's rows before and after.
pub(super) fn judged<'a>(pair: &'a ProgramPair) -> impl Iterator<Item = (Metric, &'a RegionRow, &'a RegionRow)> {
    let known: BTreeMap<_, _> =
        pair.before.user_regions.iter().chain(&pair.before.openmp).map(|row| (&row.name, row)).collect();
    let both = pair
        .after
        .user_regions
        .iter()
        .chain(&pair.after.openmp)
        .filter_map(move |new| Some((*known.get(&new.name)?, new)));
    let metrics = both.filter(|(_, new)| !pair.rules.ignore.has_region(&new.name)).flat_map(|(old, new)| {
        let time = pair.is_long(old.seconds, new.seconds).then_some(Metric::Seconds);
        [Metric::Count].into_iter().chain(time).map(move |metric| (metric, old, new))
    });
    metrics.filter(|(metric, ..)| !pair.rules.ignore.metrics.contains(metric))
}

pub(super) fn compare(pair: &ProgramPair, t_test: &TTest, notes: &mut Vec<Remark>) -> Vec<Comparison> {
    let [old, new] = [pair.before, pair.after].map(|side| {
        let names = side.user_regions.iter().map(|row| &row.name);
        names.filter(|name| !pair.rules.ignore.has_region(name)).collect::<BTreeSet<_>>()
    });
    let [only_before, only_after] = [old.difference(&new), new.difference(&old)].map(Iterator::count);
    notes.extend((old != new).then_some(Remark::RegionsDiffer { only_before, only_after }));
    let comparisons = judged(pair).map(|(metric, old, new)| {
        let region = Some(new.name.clone());
        if metric == Metric::Count {
            return Comparison {
                region,
                ..t_test.compare_counts(metric, old.count, new.count, &pair.rules.thresholds)
            };
        }
        let latest = pair.latest.user_regions.get(&new.name).or_else(|| pair.latest.openmp.get(&new.name));
        let tolerance = pair.region_time(old.seconds.mean, latest.map_or(1.0, |totals| totals.in_calls));
        let comparison = pair.doubt_if_busier(t_test.compare(metric, old.seconds, new.seconds, tolerance));
        let got_worse = comparison.verdict > Verdict::Improved && pair.latest.ranks > Some(1);
        Comparison { region, rank: latest.filter(|_| got_worse).map(|totals| totals.time.rank), ..comparison }
    });
    comparisons.collect()
}
