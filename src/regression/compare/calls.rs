//! Compares the calls of each path with a baseline's.
//!
//! Renaming or inlining a function moves calls from one path to another. So a path has regressed only if the other
//! paths of its function did not lose what it gained.

use itertools::Itertools;

use crate::calls::{PathChange, PathRow, depends_on_timing, is_lock, is_mpi_work};
use crate::metric::Metric;
use crate::remark::{Rationale, Remark};
use crate::t_test::{TTest, Tolerance};
use crate::tolerance::ProgramPair;
use crate::value::Value;
use crate::verdict::{Comparison, Verdict};

fn is_judged(pair: &ProgramPair, (old, new): &PathChange, metric: Metric) -> bool {
    let is_ignored = |metric| pair.rules.ignore.metrics.contains(&metric);
    let is_timed = is_mpi_work(new.function) || (is_lock(new.function) && !is_ignored(Metric::LockShare));
    let applies = match metric {
        Metric::Count => !depends_on_timing(new.function),
        Metric::Bytes => !old.bytes.is_zero() || !new.bytes.is_zero(),
        _ => is_timed && pair.is_long(old.seconds, new.seconds),
    };
    applies && !is_ignored(metric)
}

fn unignored<'a>(pair: &'a ProgramPair) -> impl Iterator<Item = &'a PathChange> {
    pair.paths.iter().filter(|(_, new)| !pair.rules.ignore.has_calls(new))
}

/// Each metric of a path that is judged, with its value in the baseline.
pub(super) fn judged(pair: &ProgramPair) -> impl Iterator<Item = (Metric, Value)> {
    let all = unignored(pair).cartesian_product(Metric::OF_PATH);
    all.filter(|&(row, metric)| is_judged(pair, row, metric)).map(|((old, _), metric)| (metric, old.get(metric)))
}

pub(super) fn compare(pair: &ProgramPair, t_test: &TTest, notes: &mut Vec<Remark>) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    for rows in unignored(pair).collect_vec().chunk_by(|a, b| a.0.function.name() == b.0.function.name()) {
        let function_rise = rows.iter().map(|(old, new)| new.seconds.mean - old.seconds.mean).sum();
        for metric in Metric::OF_PATH {
            let judged = rows.iter().copied().filter(|row| is_judged(pair, row, metric)).collect_vec();
            let compared = match metric {
                Metric::Seconds => judged.iter().map(|row| time(pair, t_test, row, function_rise)).collect(),
                _ => counts(pair, t_test, metric, &judged),
            };
            for (comparison, (_, row)) in compared.into_iter().zip(judged) {
                let (function, path) = (Some(row.function.name().to_owned()), Some(row.path.clone()));
                comparisons.push(Comparison { function, path, ..comparison });
            }
        }
    }
    let has_moved = |one: &&Comparison| one.metric == Metric::Count && one.reason == Some(Rationale::MovedBetweenPaths);
    let paths = comparisons.iter().filter(has_moved).count();
    notes.extend((paths > 0).then_some(Remark::CallsMoved { paths }));
    comparisons
}

/// Compares the calls or the bytes of one function's `rows`.
fn counts(pair: &ProgramPair, t_test: &TTest, metric: Metric, rows: &[&PathChange]) -> Vec<Comparison> {
    let compare = |before, after| t_test.compare_counts(metric, before, after, &pair.rules.thresholds);
    let mut comparisons = rows.iter().map(|(old, new)| compare(old.get(metric), new.get(metric))).collect_vec();
    // A path that has gone may have varied too widely for even that to be a change.
    let changed =
        rows.iter().zip(&comparisons).filter(|(row, own)| own.verdict != Verdict::Pass || row.1.count.is_zero());
    let add = |sum: Value, row: &PathRow| sum.plus(row.get(metric));
    let (before, after) = changed.fold(Default::default(), |(a, b), ((old, new), _)| (add(a, old), add(b, new)));
    let together = compare(before, after);
    // When calls alternate between paths, each path's count varies but their sum does not.
    let verdict = if (before.mean - after.mean).abs() < 1e-3 { Verdict::Pass } else { together.verdict };
    for own in comparisons.iter_mut().filter(|own| own.verdict != Verdict::Pass && own.verdict != verdict) {
        (own.verdict, own.runs_needed, own.reason) = match (own.verdict, verdict) {
            (Verdict::Inconclusive, Verdict::Regressed) => continue,
            (Verdict::Regressed, Verdict::Inconclusive) => (verdict, together.runs_needed, together.reason),
            _ => (Verdict::Pass, None, Some(Rationale::MovedBetweenPaths)),
        };
    }
    comparisons
}

/// Compares the time of one path. `function_rise` is the rise over all the paths of its function, judged or not.
fn time(pair: &ProgramPair, t_test: &TTest, (old, new): &PathChange, function_rise: f64) -> Comparison {
    let (before, rise) = (old.seconds.mean, new.seconds.mean - old.seconds.mean);
    let compare = |tolerance| t_test.compare(Metric::Seconds, old.seconds, new.seconds, tolerance);
    if !is_lock(new.function) {
        let tolerance = pair.wall_time();
        return pair.doubt_if_busier(compare(tolerance.confirmed_by(rise, &[function_rise, pair.shown_in_run_time()])));
    }
    // Waiting that keeps its share of a longer run is not a regression of its own.
    let (share, seconds) = (before / pair.seconds(), pair.seconds().max(pair.after.get(Metric::RunSeconds).mean));
    let of_share = pair.lock_waiting(share);
    let tolerance = Tolerance {
        threshold: of_share.threshold * seconds,
        noise: of_share.noise * seconds,
        explained_loss: (of_share.explained_loss + share) * seconds - before,
        ..Tolerance::default()
    };
    pair.doubt_few_waits(compare(tolerance.confirmed_by(rise, &[function_rise])), new.count.mean - old.count.mean)
}
