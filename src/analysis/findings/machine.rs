//! Time that the program did not lose by its own doing.

use itertools::Itertools;

use super::{Case, Evidence, Finding, MIN_SHARE};
use crate::report::call_named;
use crate::symbols::HOOKS;
use crate::usage::{HotspotRow, Phase};
use crate::waits::Activity;

pub(super) fn shared_cores(case: &Case) -> Option<Finding> {
    let sampled = case.digests.iter().filter_map(|digest| Some((digest.sampled.as_ref()?, digest.cpu()?)));
    // Threads' times are added, so the share is what tells.
    let shares = sampled.map(|(sampled, cpu)| {
        let preempted = sampled.preempted.without_setup();
        preempted / (preempted + cpu.without_setup() + sampled.blocked.without_setup()).max(f64::MIN_POSITIVE)
    });
    let share = shares.collect_vec();
    let share = share.iter().sum::<f64>() / share.len().max(1) as f64;
    let whole = if case.basis.window_seconds > 0.0 { case.basis.window_seconds } else { case.basis.seconds };
    case.finding(Evidence::SharedCores, share * whole, whole, MIN_SHARE).filter(|_| case.shares_cores)
}

pub(super) fn tracer(case: &Case) -> Option<Finding> {
    // In a run of failed polls, the hooks only take the place of more polls.
    let polls = |row: &HotspotRow| {
        let function = row.region.name.as_deref().and_then(|name| name.split(' ').next());
        row.region.phase == Phase::Mpi && function.and_then(call_named).is_some_and(|call| call.spec().poll)
    };
    let in_hooks =
        case.report.usage.hotspots.iter().filter(|row| &*row.function == HOOKS && !row.owner.of_child && !polls(row));
    let hooks = in_hooks.map(|row| (row.owner.process, row.seconds)).into_grouping_map().sum();
    let hook_seconds = hooks.into_values().fold(0.0, f64::max);
    let stalls = case.basis.visits.iter().filter(|visit| visit.activity == Activity::Stalled);
    let stall = stalls.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let stalled_seconds = stall.map_or(0.0, |visit| visit.seconds);
    let evidence = Evidence::Tracer { stalled_seconds, hook_seconds };
    let finding = case.finding(evidence, stalled_seconds + hook_seconds, case.basis.seconds, MIN_SHARE)?;
    Some(match stall {
        Some(visit) => finding.at(visit),
        None => finding,
    })
}
