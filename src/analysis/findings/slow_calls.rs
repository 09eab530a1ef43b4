//! MPI calls that take long for a cause that matching has found: a long queue, or a partner that makes no progress.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::RunData;
use crate::report::{Evidence, Finding, LongQueue, StillTransfer};
use crate::slow_places::{Cause, SlowPlace};
use crate::sums::{largest, sum_by_key};
use crate::waits::{Activity, Visit};
use crate::warning::{SharedCores, Warning};

const SHARE: f64 = 0.1;
/// Passing a message takes at least this long, so a receive that is faster has not searched them.
const PASSING_SECONDS: f64 = 1e-9;
/// What a receive takes with no queue to search.
const RECEIVE_SECONDS: f64 = 1e-6;

/// The findings, each with the time that it explains, summed over ranks.
pub(super) fn findings(data: &RunData) -> Vec<(Finding, f64)> {
    let in_mpi = data.visits().filter(|visit| visit.activity == Activity::Mpi && !data.basis.slow_places.is_empty());
    let unwaited = sum_by_key(in_mpi.map(|visit| ((visit.rank, &*visit.place), Visit::unwaited_seconds(visit))));
    // A rank that has no core cannot be told from one that makes no progress.
    let warnings = &data.report.run.warnings;
    let takes_turns = warnings.iter().any(|it| matches!(it, Warning::Cores(SharedCores::Oversubscribed { .. })));
    let scale = if data.basis.is_estimate { 1.0 / data.report.run.timeline_share.max(1e-9) } else { 1.0 };
    let (mut queues, mut transfers) = (Vec::new(), Vec::new());
    for slow in &data.basis.slow_places {
        let most = unwaited.get(&(slow.rank, &slow.place)).copied().unwrap_or(0.0);
        match slow.cause {
            Cause::Queue { passed, .. } if most >= passed as f64 * PASSING_SECONDS => {
                queues.push((slow, (most - scale * slow.count as f64 * RECEIVE_SECONDS).max(0.0)))
            }
            Cause::Standstill { seconds, .. } if !takes_turns => transfers.push((slow, most.min(scale * seconds))),
            _ => {}
        }
    }
    [queues, transfers].iter().filter_map(|losses| finding(data, losses)).collect()
}

fn finding(data: &RunData, losses: &[(&SlowPlace, f64)]) -> Option<(Finding, f64)> {
    let by_rank: BTreeMap<u32, f64> = sum_by_key(losses.iter().map(|&(slow, seconds)| (slow.rank, seconds)));
    let (rank, most) = largest(by_rank.iter().map(|(&rank, &seconds)| (rank, seconds)))?;
    let (worst, seconds) = largest(losses.iter().copied().filter(|(slow, _)| slow.rank == rank))?;
    let evidence = match worst.cause {
        Cause::Queue { longest, .. } => Evidence::Backlog(LongQueue { longest, seconds }),
        Cause::Standstill { party, partner, ref resumed_in, .. } => Evidence::NoProgress(StillTransfer {
            count: worst.count,
            seconds,
            party,
            partner,
            resumed_in: resumed_in.clone(),
        }),
    };
    let ranks = by_rank.iter().filter(|(_, own)| **own > most / 2.0).map(|(&rank, _)| rank).collect_vec();
    let ranks = if ranks.len() < data.report.ranks.len() { ranks } else { Vec::new() };
    let finding = Finding { ranks, ..data.finding(evidence, most, data.window(), SHARE)? };
    Some((data.placed(finding, Some(&worst.place.clone().into())), by_rank.values().sum()))
}
