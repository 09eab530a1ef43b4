//! Compares the calls of each path with a baseline's.
//!
//! Renaming or inlining a function moves calls from one path to another. So a path has regressed only if the other
//! paths of its function did not lose what it gained.

use itertools::Itertools;

use crate::calls::{PathRow, depends_on_timing, is_lock, is_mpi_work, paired, sends};
use crate::metric::Metric;
use crate::program::Program;
use crate::remark::{Rationale, Remark};
use crate::t_test::{TTest, Tolerance};
use crate::tolerance::ProgramPair;
use crate::value::Value;
use crate::verdict::{Comparison, Verdict};

pub(super) fn ignored_traffic_changed(pair: &ProgramPair) -> bool {
    paired(&pair.before.calls, &pair.after.calls).iter().any(|(old, new)| {
        let changed = (old.count, old.bytes) != (new.count, new.bytes) && !(old.bytes.is_zero() && new.bytes.is_zero());
        changed && sends(new.function) && pair.rules.ignore.has_calls(new.function, &new.path)
    })
}

/// How many more acquisitions of a lock had to wait than in the baseline.
pub(super) fn new_lock_waits(pair: &ProgramPair) -> f64 {
    let waits = |side: &Program| -> f64 {
        side.calls.iter().filter(|row| is_lock(row.function)).map(|row| row.count.mean).sum()
    };
    waits(pair.after) - waits(pair.before)
}

/// The metrics of a path that are judged.
fn metrics(pair: &ProgramPair, (old, new): &(PathRow, PathRow)) -> Vec<Metric> {
    let function = new.function;
    let is_timed = is_lock(function) || is_mpi_work(function);
    let metrics = [
        (Metric::Count, !depends_on_timing(function)),
        (Metric::Bytes, !old.bytes.is_zero() || !new.bytes.is_zero()),
        (Metric::Seconds, is_timed && old.seconds.mean.max(new.seconds.mean) >= 0.02 * pair.seconds()),
    ];
    let ignored = &pair.rules.ignore.metrics;
    let ignores_locks = |metric| metric == Metric::Seconds && is_lock(function) && ignored.contains(&Metric::LockShare);
    let judged = metrics.into_iter().filter_map(|(metric, is_judged)| is_judged.then_some(metric));
    judged.filter(|&metric| !ignored.contains(&metric) && !ignores_locks(metric)).collect()
}

fn unignored_rows(pair: &ProgramPair) -> Vec<(PathRow, PathRow)> {
    let mut rows = paired(&pair.before.calls, &pair.after.calls);
    rows.retain(|(_, new)| !pair.rules.ignore.has_calls(new.function, &new.path));
    rows
}

/// How many of the comparisons could raise a false alarm.
pub(super) fn varying(pair: &ProgramPair) -> usize {
    let varying = |row: &(PathRow, PathRow)| {
        metrics(pair, row)
            .into_iter()
            .filter(|&metric| metric == Metric::Seconds || !row.0.get(metric).is_exact())
            .count()
    };
    unignored_rows(pair).iter().map(varying).sum()
}

pub(super) fn compare(pair: &ProgramPair, t_test: &TTest, notes: &mut Vec<Remark>) -> Vec<Comparison> {
    let rows = unignored_rows(pair);
    let (mut comparisons, mut moved) = (Vec::new(), 0);
    for rows in rows.chunk_by(|a, b| a.0.function.name() == b.0.function.name()) {
        for metric in [Metric::Count, Metric::Bytes, Metric::Seconds] {
            let judged: Vec<_> = rows.iter().filter(|row| metrics(pair, row).contains(&metric)).collect();
            let compared = match metric {
                Metric::Seconds => times(pair, t_test, &judged, rows),
                _ => counts(pair, t_test, metric, &judged),
            };
            moved += compared
                .iter()
                .filter(|one| metric == Metric::Count && one.reason == Some(Rationale::MovedBetweenPaths))
                .count();
            comparisons.extend(compared.into_iter().zip(judged).map(|(comparison, (_, row))| Comparison {
                function: Some(row.function.name().to_owned()),
                path: Some(row.path.clone()),
                ..comparison
            }));
        }
    }
    notes.extend((moved > 0).then_some(Remark::CallsMoved { paths: moved }));
    comparisons
}

fn counts(pair: &ProgramPair, t_test: &TTest, metric: Metric, rows: &[&(PathRow, PathRow)]) -> Vec<Comparison> {
    let compare = |before, after| t_test.compare_counts(metric, before, after, pair.count_thresholds());
    let mut comparisons = rows.iter().map(|(old, new)| compare(old.get(metric), new.get(metric))).collect_vec();
    // A path that has gone may have varied too widely for even that to be a change.
    let changed = |at: &usize| comparisons[*at].verdict != Verdict::Pass || rows[*at].1.count.is_zero();
    let changed = (0..rows.len()).filter(changed).collect_vec();
    let sum = |side: fn(&(PathRow, PathRow)) -> &PathRow| {
        changed.iter().fold(Value::default(), |sum, &at| sum.plus(side(rows[at]).get(metric)))
    };
    let (before, after) = (sum(|both| &both.0), sum(|both| &both.1));
    let together = compare(before, after);
    // When calls alternate between paths, each path's count varies but their sum does not.
    let verdict = if (before.mean - after.mean).abs() < 1e-3 { Verdict::Pass } else { together.verdict };
    for at in changed {
        let comparison = &mut comparisons[at];
        match (comparison.verdict, verdict) {
            (own, all) if own == all || own == Verdict::Pass => {}
            (Verdict::Inconclusive, Verdict::Regressed) => {}
            (Verdict::Regressed, Verdict::Inconclusive) => {
                (comparison.verdict, comparison.runs_needed) = (verdict, together.runs_needed);
                comparison.reason = together.reason;
            }
            _ => {
                (comparison.verdict, comparison.runs_needed, comparison.reason) =
                    (Verdict::Pass, None, Some(Rationale::MovedBetweenPaths))
            }
        }
    }
    comparisons
}

/// Compares the times of `rows`. `all` are all the rows of their function, judged or not.
fn times(
    pair: &ProgramPair,
    t_test: &TTest,
    rows: &[&(PathRow, PathRow)],
    all: &[(PathRow, PathRow)],
) -> Vec<Comparison> {
    let of_function: f64 = all.iter().map(|(old, new)| new.seconds.mean - old.seconds.mean).sum();
    let compare = |(old, new): &(PathRow, PathRow)| {
        let (before, rise) = (old.seconds.mean, new.seconds.mean - old.seconds.mean);
        let is_lock = is_lock(new.function);
        let tolerance = if is_lock {
            // Waiting that keeps its share of a longer run is not a regression of its own.
            let (share, seconds) =
                (before / pair.seconds(), pair.seconds().max(pair.after.get(Metric::RunSeconds).mean));
            let of_share = pair.lock_waiting(share);
            let tolerance = Tolerance {
                threshold: of_share.threshold * seconds,
                noise: of_share.noise * seconds,
                explained_loss: (of_share.explained_loss + share) * seconds - before,
                explained_gain: 0.0,
            };
            tolerance.confirmed_by(rise, &[of_function])
        } else {
            pair.wall_time(before.max(pair.seconds() / 2.0))
                .confirmed_by(rise, &[of_function, pair.shown_in_run_time()])
        };
        let mut comparison = t_test.compare(Metric::Seconds, old.seconds, new.seconds, tolerance);
        match is_lock {
            true => pair.doubt_few_waits(&mut comparison, new.count.mean - old.count.mean),
            false => pair.doubt_if_busier(&mut comparison),
        }
        comparison
    };
    rows.iter().copied().map(compare).collect()
}
