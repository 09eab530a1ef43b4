//! Compares the program's own regions with a baseline's. A region is known by its name alone, wherever it is nested, so
//! that naming one more phase changes no other's metrics.

use std::collections::{BTreeMap, BTreeSet};

use crate::metric::Metric;
use crate::program::RegionRow;
use crate::remark::Remark;
use crate::t_test::TTest;
use crate::tolerance::ProgramPair;
use crate::verdict::{Comparison, Verdict};

/// A region's time is judged only if it is at least this share of the run's.
const LEAST_SHARE: f64 = 0.02;

/// Each metric that is judged, with its region's rows before and after.
fn judged<'a>(pair: &ProgramPair<'a>) -> Vec<(Metric, &'a RegionRow, &'a RegionRow)> {
    let known: BTreeMap<_, _> = pair.before.user_regions.iter().map(|row| (&row.name, row)).collect();
    let both = pair.after.user_regions.iter().filter_map(|new| Some((*known.get(&new.name)?, new)));
    let metrics = both.filter(|(_, new)| !pair.rules.ignore.has_region(&new.name)).flat_map(|(old, new)| {
        let is_long = old.seconds.mean.max(new.seconds.mean) >= LEAST_SHARE * pair.seconds();
        [Metric::Count].into_iter().chain(is_long.then_some(Metric::Seconds)).map(move |metric| (metric, old, new))
    });
    metrics.filter(|(metric, ..)| !pair.rules.ignore.metrics.contains(metric)).collect()
}

/// How many of the comparisons could raise a false alarm.
pub(super) fn varying(pair: &ProgramPair) -> usize {
    judged(pair).iter().filter(|(metric, old, _)| *metric == Metric::Seconds || !old.count.is_exact()).count()
}

pub(super) fn compare(pair: &ProgramPair, t_test: &TTest, notes: &mut Vec<Remark>) -> Vec<Comparison> {
    let [old, new] = [pair.before, pair.after].map(|side| {
        let names = side.user_regions.iter().map(|row| &row.name);
        names.filter(|name| !pair.rules.ignore.has_region(name)).collect::<BTreeSet<_>>()
    });
    let [only_before, only_after] = [old.difference(&new), new.difference(&old)].map(Iterator::count);
    notes.extend((old != new).then_some(Remark::RegionsDiffer { only_before, only_after }));
    let comparisons = judged(pair).into_iter().map(|(metric, old, new)| {
        let latest = pair.latest.user_regions.get(&new.name);
        let comparison = match metric {
            Metric::Count => t_test.compare_counts(metric, old.count, new.count, pair.count_thresholds()),
            _ => {
                let tolerance = pair.region_time(old.seconds.mean, latest.map_or(1.0, |region| region.in_calls));
                let mut comparison = t_test.compare(metric, old.seconds, new.seconds, tolerance);
                pair.doubt_if_busier(&mut comparison);
                let got_worse = comparison.verdict > Verdict::Improved && pair.latest.ranks > Some(1);
                Comparison { rank: latest.filter(|_| got_worse).map(|region| region.rank), ..comparison }
            }
        };
        Comparison { region: Some(new.name.clone()), ..comparison }
    });
    comparisons.collect()
}
