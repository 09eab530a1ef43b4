//! Holds the program's own regions against a baseline's. A region is known by its name alone, wherever it is nested, so
//! that naming one more phase changes no other's figures.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use serde::{Deserialize, Serialize};

use super::check::Comparison;
use super::figure::Figure;
use super::figures::Pair;
use super::judge::Judge;
use super::measure::{Measured, by_rank, share};
use super::program::Entry;
use super::value::Value;

/// A shorter region's time is not judged.
const LEAST_SHARE: f64 = 0.02;

/// One region in one run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Phase {
    /// Summed over ranks.
    pub count: f64,
    /// Of the mean rank, and of the rank with the most.
    pub mean_seconds: f64,
    pub seconds: f64,
    pub rank: u32,
    /// The share of its time that was in calls.
    pub in_calls: f64,
}

pub(super) fn measure(report: &Report) -> BTreeMap<String, Phase> {
    let by_name = report.marks.regions.iter().filter(|row| !row.of_child).into_group_map_by(|row| &row.name);
    let phases = by_name.into_iter().map(|(name, rows)| {
        // The time of a region inside itself is in the outer one's already.
        let outermost = || rows.iter().filter(|row| !row.within.contains(name));
        let times = by_rank(outermost().map(|row| (row.rank, row.seconds)));
        let all = times.values().sum::<f64>();
        let (rank, seconds) = times.into_iter().min_by(|a, b| b.1.total_cmp(&a.1)).unwrap_or_default();
        let count = rows.iter().map(|row| row.count as f64).sum();
        let in_calls = share(outermost().map(|row| row.mpi_seconds + row.pthread_seconds).sum(), all);
        let mean_seconds = all / report.ranks.len().max(1) as f64;
        (name.to_string(), Phase { count, mean_seconds, seconds, rank, in_calls })
    });
    phases.collect()
}

/// One region over several runs. A run without it counts as 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Row {
    pub name: String,
    pub count: Value,
    #[serde(default, skip_serializing_if = "Value::is_zero")]
    pub seconds: Value,
}

impl Row {
    pub fn get(&self, figure: Figure) -> Value {
        if figure == Figure::Count { self.count } else { self.seconds }
    }
}

impl Entry for Row {
    fn identity(&self) -> String {
        format!("the region {}", self.name)
    }
}

pub(super) fn learn(runs: &[Measured]) -> Vec<Row> {
    let names = runs.iter().flat_map(|run| run.user_regions.keys()).sorted().dedup();
    let rows = names.map(|name| {
        let of = |amount: fn(&Phase) -> f64| {
            Value::of(runs.iter().map(|run| run.user_regions.get(name).map_or(0.0, amount)))
        };
        Row { name: name.clone(), count: of(|phase| phase.count), seconds: of(|phase| phase.seconds) }
    });
    rows.collect()
}

/// Each figure that is judged, with its region's rows before and after.
fn judged<'a>(pair: &Pair<'a>) -> Vec<(Figure, &'a Row, &'a Row)> {
    let known: BTreeMap<_, _> = pair.before.user_regions.iter().map(|row| (&row.name, row)).collect();
    let both = pair.after.user_regions.iter().filter_map(|new| Some((*known.get(&new.name)?, new)));
    let figures = both.filter(|(_, new)| !pair.rules.ignore.has_region(&new.name)).flat_map(|(old, new)| {
        let is_long = old.seconds.mean.max(new.seconds.mean) >= LEAST_SHARE * pair.seconds();
        [Figure::Count].into_iter().chain(is_long.then_some(Figure::Seconds)).map(move |figure| (figure, old, new))
    });
    figures.filter(|(figure, ..)| !pair.rules.ignore.figures.contains(figure)).collect()
}

/// How many of the comparisons could raise a false alarm.
pub(super) fn varying(pair: &Pair) -> usize {
    judged(pair).iter().filter(|(figure, old, _)| *figure == Figure::Seconds || !old.count.is_exact()).count()
}

pub(super) fn compare(pair: &Pair, judge: &Judge, notes: &mut Vec<String>) -> Vec<Comparison> {
    let [old, new] = [pair.before, pair.after].map(|side| {
        let names = side.user_regions.iter().map(|row| &row.name);
        names.filter(|name| !pair.rules.ignore.has_region(name)).collect::<std::collections::BTreeSet<_>>()
    });
    let [gone, come] = [old.difference(&new), new.difference(&old)].map(Iterator::count);
    if gone + come > 0 {
        notes.push(format!(
            "Regions are not compared if only the baseline has them ({gone}), or only these runs ({come})."
        ));
    }
    let comparisons = judged(pair).into_iter().map(|(figure, old, new)| {
        let latest = pair.latest.user_regions.get(&new.name);
        let mut comparison = match figure {
            Figure::Count => judge.compare_counts(figure, old.count, new.count, pair.count_thresholds()),
            _ => {
                let yardstick = pair.region_time(old.seconds.mean, latest.map_or(1.0, |phase| phase.in_calls));
                let mut comparison = judge.compare(figure, old.seconds, new.seconds, yardstick);
                pair.doubt_if_busier(&mut comparison);
                let is_news = comparison.verdict > super::Verdict::Improved && pair.latest.ranks > Some(1);
                Comparison { rank: latest.filter(|_| is_news).map(|phase| phase.rank), ..comparison }
            }
        };
        comparison.region = Some(new.name.clone());
        comparison
    });
    comparisons.collect()
}
