//! Threads that wait for a lock, or for something to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_schema::call::Group;

use super::{Case, Evidence, Finding, MIN_SHARE};
use crate::report::{LockRow, call_named};
use crate::usage::{Phase, Region};
use crate::waits::{Activity, Place, Visit};

/// Threads are seldom all busy all the time.
const IDLE_SHARE: f64 = 0.2;

pub(super) fn lock(case: &Case) -> Option<Finding> {
    let mut places = BTreeMap::<_, Vec<&LockRow>>::new();
    for row in case.report.locks.iter().filter(|row| !row.of_child) {
        places.entry((row.function, &row.path)).or_default().push(row);
    }
    let waited = |rows: &[&LockRow]| rows.iter().map(|row| row.seconds).sum::<f64>();
    let ((function, path), rows) = places.into_iter().max_by(|a, b| waited(&a.1).total_cmp(&waited(&b.1)))?;
    let (worst, call) = (rows[0], call_named(function));
    let is_there =
        |visit: &&Visit| visit.activity == Activity::Pthread && visit.place.call == call && visit.place.path == *path;
    let visit = case.basis.visits.iter().filter(is_there).max_by(|a, b| a.seconds.total_cmp(&b.seconds));

    // The threads wait side by side, so the run gains only one's share.
    let setting = &case.report.run.setting;
    let threads = visit.map_or(setting.threads as f64 / setting.processes.max(1) as f64, |visit| visit.threads.into());
    let by_process = rows.iter().map(|row| ((row.rank, row.pid), row.seconds)).into_grouping_map().sum();
    let most = by_process.values().copied().fold(0.0, f64::max);
    let count = rows.iter().map(|row| row.count).fold(0, u64::saturating_add);
    let evidence = Evidence::Lock { count, waited_seconds: waited(&rows), holder: worst.holder_path.clone() };
    let mut finding = case.finding(evidence, most / threads.max(1.0), case.basis.seconds, MIN_SHARE)?;
    if case.report.ranks.len() > 1 {
        let waiters = by_process.iter().filter(|&(_, &seconds)| seconds > most / 2.0);
        finding.ranks = waiters.map(|((rank, _), _)| *rank).sorted().dedup().collect();
    }
    Some(match visit {
        Some(visit) => finding.at(visit),
        None => {
            let region = Region::of_call(Phase::Pthread, function, path);
            Finding { place: Arc::new(Place { region, call, path: path.clone(), ..Place::default() }), ..finding }
        }
    })
}

/// Several threads that wait at one place are a team. One alone may just have the job of waiting.
pub(super) fn idle(case: &Case) -> Option<Finding> {
    let (visits, window) = (&case.basis.visits, case.basis.window_seconds);
    let is_team = |visit: &&Visit| {
        let group = visit.place.call.map(|call| call.spec().group);
        visit.activity == Activity::Pthread && group == Some(Group::Thread) && visit.threads > 1
    };
    let each = |visit: &Visit| visit.seconds / f64::from(visit.threads);
    let team = visits.iter().filter(is_team).max_by(|a, b| each(a).total_cmp(&each(b)));
    let team = team.filter(|_| case.report.ranks.is_empty() && !case.basis.is_cut_short)?;

    // With no core to spare, idle threads cost nothing.
    let cpus = case.report.usage.processes.iter().map(|row| row.cpus.len()).max().filter(|&cpus| cpus > 0);
    let cores = cpus.map_or(team.threads, |cpus| team.threads.min(cpus as u32));
    let work: f64 = visits.iter().filter(|visit| visit.activity == Activity::Compute).map(|visit| visit.seconds).sum();
    let seconds = each(team).min(window - work / f64::from(cores));
    let busy = case.report.waiting.critical_path.iter().find(|row| row.place.region.phase == Phase::Compute);
    let busy = busy.map(|row| row.place.clone());
    let evidence = Evidence::IdleThreads { threads: team.threads, idle_seconds: each(team), busy };
    Some(case.finding(evidence, seconds, window, IDLE_SHARE)?.at(team))
}
