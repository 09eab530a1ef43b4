//! A threaded program without MPI in which one thread works while the others have nothing to do.

use std::sync::Arc;

use super::RunData;
use super::activity::{self, ThreadSamples};
use crate::place::Place;
use crate::report::{Evidence, Finding};
use crate::sums::largest_sum;
use crate::usage::PlaceRow;

/// The least share of the run that using the other cores must be able to save.
const SERIAL_SHARE: f64 = 0.1;

/// The time in which one thread runs alone, and the place that has the most of it.
type Alone<'a> = (f64, &'a Arc<Place>);

/// This finding needs samples, since a thread that sleeps outside any call looks busy in the timeline.
pub(super) fn finding(data: &RunData) -> Option<Finding> {
    if !data.report.ranks.is_empty() || data.focus.limits_time() {
        return None;
    }
    let threads = &data.by_rank.first()?.threads;
    let candidates = by_timeline(data, threads).into_iter().chain(by_samples(threads));
    let (serial_seconds, place) = candidates.max_by(|a, b| a.0.total_cmp(&b.0))?;
    let coverage = data.run();
    let serial_seconds = serial_seconds.min(coverage.seconds);

    let rows = threads.iter().flat_map(ThreadSamples::computation).filter(|row| row.place == *place);
    let times = rows.flat_map(|row| &row.functions);
    let times = times.map(|time| (time.inlined_into.as_ref().unwrap_or(&time.function), time.seconds));
    let function = largest_sum(times).map(|(name, _)| name.clone());
    let cores = data.cores().unwrap_or(u32::MAX).min(data.report.run.setting.threads.try_into().unwrap_or(u32::MAX));
    let saving = serial_seconds * (1.0 - 1.0 / f64::from(cores.max(1)));
    let finding = data.finding(Evidence::Serial { serial_seconds, cores, function }, saving, coverage, SERIAL_SHARE)?;
    Some(data.placed(finding, Some(place)))
}

/// The time in which all other threads are in pthread calls, less the share of it that the one thread sleeps.
fn by_timeline<'a>(data: &RunData<'a>, threads: &[ThreadSamples]) -> Option<Alone<'a>> {
    let times = activity::alone(&data.basis.visits, threads, PlaceRow::runnable_seconds);
    let (_, place) = times.clone().max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some((times.map(|(seconds, _)| seconds).sum(), place))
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
