//! Holds the calls of each path against a baseline's.
//!
//! Renaming or inlining a function moves calls from one path to another. So a path has regressed only if the other
//! paths of its function did not lose what it gained.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::function::Group;
use ranktrace_model::{Function, Role};

use super::check::{Comparison, Verdict};
use super::figure::Figure;
use super::figures::Pair;
use super::judge::{Judge, Yardstick};
use super::measure::is_lock;
use super::program::{Program, Row};
use super::value::Value;

/// Each path's row before and after, by function and path. A side that lacks it has zeros.
pub(super) fn paired(before: &Program, after: &Program) -> Vec<(Row, Row)> {
    let mut rows = BTreeMap::<_, [Row; 2]>::new();
    for (side, program) in [before, after].into_iter().enumerate() {
        for row in &program.calls {
            let none = || Row { function: row.function.clone(), path: row.path.clone(), ..Row::default() };
            rows.entry((&row.function, &row.path)).or_insert_with(|| [none(), none()])[side] = row.clone();
        }
    }
    rows.into_values().map(Into::into).collect()
}

/// Whether the number of calls follows from how long something else took. It says nothing of the program then, even if
/// a few runs happen to agree.
pub(super) fn depends_on_timing(function: &str) -> bool {
    let waits = function.starts_with("pthread_cond_") || function.starts_with("sem_") || function.ends_with("join_np");
    waits
        || function == "MPI_Waitsome"
        || is_lock(function)
        || Function::named(function).is_some_and(|call| call.is_poll())
}

/// An MPI call other than those that start and end it.
pub(super) fn is_mpi_work(function: &str) -> bool {
    Function::named(function).map_or(function.starts_with("MPI_"), |call| call.is_mpi() && call.role() != Role::Setup)
}

pub(super) fn sends(function: &str) -> bool {
    Function::named(function).is_some_and(|call| matches!(call.spec().group, Group::Point | Group::Request))
}

pub(super) fn ignored_traffic_changed(pair: &Pair) -> bool {
    paired(pair.before, pair.after).iter().any(|(old, new)| {
        let changed = (old.count, old.bytes) != (new.count, new.bytes) && !(old.bytes.is_zero() && new.bytes.is_zero());
        changed && sends(&new.function) && pair.rules.ignore.has_calls(&new.function, &new.path)
    })
}

/// How many more acquisitions had to wait.
pub(super) fn new_lock_waits(pair: &Pair) -> f64 {
    let waits = |side: &Program| -> f64 {
        side.calls.iter().filter(|row| is_lock(&row.function)).map(|row| row.count.mean).sum()
    };
    waits(pair.after) - waits(pair.before)
}

/// The figures of a path that are judged.
fn figures(pair: &Pair, (old, new): &(Row, Row)) -> Vec<Figure> {
    let function = &new.function;
    let is_timed = is_lock(function) || is_mpi_work(function);
    let figures = [
        (Figure::Count, !depends_on_timing(function)),
        (Figure::Bytes, !old.bytes.is_zero() || !new.bytes.is_zero()),
        (Figure::Seconds, is_timed && old.seconds.mean.max(new.seconds.mean) >= 0.02 * pair.seconds()),
    ];
    let ignored = &pair.rules.ignore.figures;
    let ignores_locks = |figure| figure == Figure::Seconds && is_lock(function) && ignored.contains(&Figure::LockShare);
    let judged = figures.into_iter().filter_map(|(figure, is_judged)| is_judged.then_some(figure));
    judged.filter(|&figure| !ignored.contains(&figure) && !ignores_locks(figure)).collect()
}

fn heeded(pair: &Pair) -> Vec<(Row, Row)> {
    let mut rows = paired(pair.before, pair.after);
    rows.retain(|(_, new)| !pair.rules.ignore.has_calls(&new.function, &new.path));
    rows
}

/// How many of the comparisons could raise a false alarm.
pub(super) fn varying(pair: &Pair) -> usize {
    let varying = |row: &(Row, Row)| {
        figures(pair, row)
            .into_iter()
            .filter(|&figure| figure == Figure::Seconds || !row.0.get(figure).is_exact())
            .count()
    };
    heeded(pair).iter().map(varying).sum()
}

pub(super) fn compare(pair: &Pair, judge: &Judge, notes: &mut Vec<String>) -> Vec<Comparison> {
    let rows = heeded(pair);
    let (mut comparisons, mut moved) = (Vec::new(), 0);
    for rows in rows.chunk_by(|a, b| a.0.function == b.0.function) {
        for figure in [Figure::Count, Figure::Bytes, Figure::Seconds] {
            let judged: Vec<_> = rows.iter().filter(|row| figures(pair, row).contains(&figure)).collect();
            let compared = match figure {
                Figure::Seconds => times(pair, judge, &judged, rows),
                _ => counts(pair, judge, figure, &judged),
            };
            moved += compared.iter().filter(|one| figure == Figure::Count && one.reason == Some(MOVED)).count();
            comparisons.extend(compared.into_iter().zip(judged).map(|(comparison, (_, row))| Comparison {
                function: Some(row.function.clone()),
                path: Some(row.path.clone()),
                ..comparison
            }));
        }
    }
    if moved > 0 {
        notes.push(format!(
            "Calls moved between paths ({moved}) with no more in all, as when a function is renamed or inlined."
        ));
    }
    comparisons
}

const MOVED: &str = "Other paths of this function make up for the change.";

fn counts(pair: &Pair, judge: &Judge, figure: Figure, rows: &[&(Row, Row)]) -> Vec<Comparison> {
    let compare = |before, after| judge.compare_counts(figure, before, after, pair.count_thresholds());
    let mut comparisons = rows.iter().map(|(old, new)| compare(old.get(figure), new.get(figure))).collect_vec();
    // A path that has gone may have varied too widely for even that to be a change.
    let changed = |at: &usize| comparisons[*at].verdict != Verdict::Pass || rows[*at].1.count.is_zero();
    let changed = (0..rows.len()).filter(changed).collect_vec();
    let [before, after] = [0, 1].map(|side| {
        let values = changed.iter().map(|&at| [&rows[at].0, &rows[at].1][side].get(figure));
        values.fold(Value::default(), Value::plus)
    });
    let together = compare(before, after);
    // Paths that take turns vary each, but their sum does not.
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
            _ => (comparison.verdict, comparison.runs_needed, comparison.reason) = (Verdict::Pass, None, Some(MOVED)),
        }
    }
    comparisons
}

/// `all` are the rows of the function.
fn times(pair: &Pair, judge: &Judge, rows: &[&(Row, Row)], all: &[(Row, Row)]) -> Vec<Comparison> {
    let of_function: f64 = all.iter().map(|(old, new)| new.seconds.mean - old.seconds.mean).sum();
    let compare = |(old, new): &(Row, Row)| {
        let (before, rise) = (old.seconds.mean, new.seconds.mean - old.seconds.mean);
        let is_lock = is_lock(&new.function);
        let yardstick = if is_lock {
            // Waiting that only keeps its share of a longer run is no news.
            let (share, seconds) = (before / pair.seconds(), pair.seconds().max(pair.after.mean(Figure::RunSeconds)));
            let of_share = pair.lock_waiting(share);
            let yardstick = Yardstick {
                threshold: of_share.threshold * seconds,
                noise: of_share.noise * seconds,
                excused: (of_share.excused + share) * seconds - before,
                unearned: 0.0,
            };
            yardstick.borne_out(rise, &[of_function])
        } else {
            pair.wall_time(before.max(pair.seconds() / 2.0)).borne_out(rise, &[of_function, pair.borne_by_run()])
        };
        let mut comparison = judge.compare(Figure::Seconds, old.seconds, new.seconds, yardstick);
        match is_lock {
            true => pair.doubt_few_waits(&mut comparison, new.count.mean - old.count.mean),
            false => pair.doubt_if_busier(&mut comparison),
        }
        comparison
    };
    rows.iter().copied().map(compare).collect()
}
