//! A threaded program without MPI or OpenMP in which one thread works while the others have nothing to do.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::activity::{self, RankSamples, ThreadSamples};
use super::{MIN_SHARE, RunData, culprit};
use crate::account::StackRow;
use crate::account::tree::Culprit;
use crate::place::{Phase, Place};
use crate::report::{Evidence, Finding};
use crate::sums::{largest_sum, sum_by_key};
use crate::usage::PlaceRow;
use crate::usage::functions::Excess;
use crate::warning::Warning;

/// The least share of the run that using the other cores must be able to save.
pub(super) const SERIAL_SHARE: f64 = 0.1;

/// The time in which one thread runs alone, and the place that has the most of it.
type Alone<'a> = (f64, &'a Arc<Place>);

struct SerialTime<'a> {
    seconds: f64,
    place: &'a Arc<Place>,
    /// Whether most of the time is known only [as a lower limit](by_samples).
    is_lower_limit: bool,
}

/// It needs samples, since a thread that sleeps outside any call looks busy in the timeline.
fn serial_time<'a>(data: &RunData<'a>) -> Option<SerialTime<'a>> {
    if !data.report.ranks.is_empty() || data.focus.limits_time() || data.has_only_openmp() {
        return None;
    }
    let samples = data.by_rank.first()?;
    let seen = by_timeline(data, samples);
    let (seconds, place) = seen.into_iter().chain(by_samples(&samples.threads)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let is_lower_limit = seen.is_none_or(|(seen, _)| 2.0 * seen < seconds);
    Some(SerialTime { seconds: seconds.clamp(0.0, data.run().seconds), place, is_lower_limit })
}

/// The work before the first thread, if that is long enough to be more than loading the program.
fn startup_seconds(data: &RunData) -> f64 {
    let is_long = data.report.run.warnings.iter().any(|warning| matches!(warning, Warning::Startup(_)));
    let first = data.report.usage.processes.first().map(|row| row.owner.pid);
    let rows = data.report.account.stacks.iter().filter(|row| is_long && Some(row.pid) == first);
    rows.fold(0.0, |sum, row| sum + row.startup_seconds)
}

/// The share of the time in which one of several threads works alone.
pub(super) fn share(data: &RunData) -> Option<f64> {
    let seconds = serial_time(data).filter(|_| data.report.run.setting.threads > 1)?.seconds;
    let startup = startup_seconds(data);
    Some(((seconds + startup) / if startup > 0.0 { data.life() } else { data.run() }.seconds).min(1.0))
}

/// Gives a finding the functions that have most of the `seconds` of the account's rows, on the ranks at fault.
pub(super) fn with_functions(data: &RunData, finding: Finding, seconds: impl Fn(&StackRow) -> f64) -> Finding {
    const MAX_FUNCTIONS: usize = 3;
    let ranks = if finding.ranks.is_empty() { data.report.ranks.len().max(1) } else { finding.ranks.len() } as f64;
    let is_at_fault = |row: &StackRow| finding.ranks.is_empty() || finding.ranks.binary_search(&row.rank).is_ok();
    let seconds = |row: &StackRow| if is_at_fault(row) { seconds(row) / ranks } else { 0.0 };
    let rows = data.report.account.stacks.iter();
    let sums = sum_by_key(rows.filter_map(|row| Some((row.path.first()?.function(), seconds(row)))));
    let least = MIN_SHARE * sums.values().sum::<f64>();
    let functions = sums.into_iter().filter(|(_, seconds)| *seconds > least).sorted_by(|a, b| b.1.total_cmp(&a.1));
    let functions =
        functions.map(|(name, seconds)| Excess { function: Some(name.into()), seconds, others_seconds: 0.0 });
    let (functions, culprit) = (functions.take(MAX_FUNCTIONS).collect(), culprit::find(data, seconds, ranks));
    let place = Place { path: culprit.as_ref().map(|it| it.path.clone()).unwrap_or_default(), ..Place::default() };
    Finding { functions, culprit, place: place.into(), ..finding }
}

pub(super) fn finding(data: &RunData) -> Option<Finding> {
    let SerialTime { seconds: serial_seconds, place, is_lower_limit } = serial_time(data)?;
    let samples = data.by_rank.first()?;
    let threads = &samples.threads;
    let rows = threads.iter().flat_map(ThreadSamples::computation).filter(|row| row.place == *place);
    let times = rows.flat_map(|row| &row.functions);
    let times = times.map(|time| (time.inlined_into.as_ref().unwrap_or(&time.function), time.seconds));
    let function = largest_sum(times).map(|(name, _)| name.clone());
    let cores = data.cores().unwrap_or(u32::MAX).min(data.report.run.setting.threads.try_into().unwrap_or(u32::MAX));
    let (part, startup) = (1.0 - 1.0 / f64::from(cores.max(1)), startup_seconds(data));
    let all_seconds = serial_seconds + startup;
    if startup > serial_seconds {
        let evidence = Evidence::Serial { serial_seconds: all_seconds, is_lower_limit: false, cores, function: None };
        let finding = Finding::new(evidence, part * all_seconds, data.life(), SERIAL_SHARE)?;
        let share = startup / all_seconds;
        let finding = with_functions(data, finding, |row| row.startup_seconds);
        return Some(Finding {
            culprit: finding.culprit.map(|it| Culprit { share: it.share * share, ..it }),
            ..finding
        });
    }
    // Where threads take turns, the stack of one stands for only a part of the time.
    let is_there = |thread: &&ThreadSamples| thread.computation().any(|row| row.place == *place);
    let own: BTreeSet<_> =
        threads.iter().filter(is_there).flat_map(ThreadSamples::computation).map(|row| &row.place).collect();
    let alone_there = by_place(data, samples);
    let elsewhere: f64 = alone_there.filter(|(_, other)| !own.contains(other)).map(|(seconds, _)| seconds).sum();
    // A lower limit does not tell in which part of its work the busiest thread was alone.
    let longest = threads.iter().map(ThreadSamples::work).fold(serial_seconds, f64::max);
    let culprit = function.as_ref().filter(|_| elsewhere < serial_seconds / 3.0).and_then(|function| {
        with_callers(data, function, if is_lower_limit { longest + startup } else { all_seconds })
    });
    let evidence = Evidence::Serial { serial_seconds: all_seconds, is_lower_limit, cores, function };
    let coverage = if startup > 0.0 { data.life() } else { data.run() };
    let finding = data.finding(evidence, part * all_seconds, coverage, SERIAL_SHARE)?;
    Some(Finding { culprit, ..data.placed(finding, Some(place)) })
}

/// The stack by which one thread alone runs the `function`, if that has most of the `serial_seconds`.
fn with_callers(data: &RunData, function: &str, serial_seconds: f64) -> Option<Culprit> {
    let has_it = |row: &StackRow| row.path.iter().any(|frame| frame.function() == function);
    let seconds = |row: &StackRow| if has_it(row) { row.serial_seconds } else { 0.0 };
    let (found, all) =
        (culprit::find(data, seconds, 1.0)?, data.report.account.stacks.iter().map(seconds).sum::<f64>());
    Some(Culprit { share: (found.share * all / serial_seconds).min(1.0), ..found }).filter(|it| it.share > 0.5)
}

/// The times in which all other threads are in pthread calls, less the share of them that the one thread sleeps.
fn by_place<'a>(data: &RunData<'a>, samples: &RankSamples) -> impl Iterator<Item = Alone<'a>> + Clone + use<'a> {
    activity::alone(&data.basis.visits, &samples.threads, PlaceRow::runnable_seconds, samples.runnable_share)
}

fn by_timeline<'a>(data: &RunData<'a>, samples: &RankSamples) -> Option<Alone<'a>> {
    let times = by_place(data, samples);
    let (_, place) = times.clone().max_by(|a, b| a.0.total_cmp(&b.0))?;
    // A thread that waits for its first core is not in the timeline yet, so it seems to leave another one alone.
    let early = data.report.usage.places.iter().filter(|row| row.place.phase() == Phase::Unknown);
    let early_waits: f64 = early.map(|row| row.preempted_seconds).sum();
    Some((times.map(|(seconds, _)| seconds).sum::<f64>() - early_waits, place))
}

/// The busiest thread runs alone for at least the time by which it outlasts all others together. That holds however
/// they wait, as on a futex of their own.
fn by_samples<'a>(threads: &[ThreadSamples<'a>]) -> Option<Alone<'a>> {
    let runnable = |thread: &ThreadSamples| thread.running + thread.preempted;
    let busiest = threads.iter().filter(|it| it.number.is_some()).max_by(|a, b| runnable(a).total_cmp(&runnable(b)))?;
    let others = threads.iter().map(runnable).sum::<f64>() - runnable(busiest);
    let row = busiest.computation().max_by(|a, b| a.runnable_seconds().total_cmp(&b.runnable_seconds()))?;
    Some((runnable(busiest) - others, &row.place))
}
