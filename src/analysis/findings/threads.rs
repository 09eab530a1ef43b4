//! Threads that wait for a lock, or for something to do.

use itertools::Itertools;
use ranktrace_model::account::ThreadState;
use ranktrace_model::{Function, Paradigm, Role};

use super::{LoadSplit, MIN_SHARE, RunData, mean, openmp};
use crate::account_sums::WORKING_SHARE;
use crate::place::{Phase, Place};
use crate::report::{Evidence, Finding, LockRow};
use crate::sums::{group_by_key, sum_by_key, total};
use crate::usage::summary::ProcessSummary;
use crate::waits::{Activity, Visit, Worker};

/// The least share of the window for which threads must be idle. They are seldom all busy all the time.
const IDLE_SHARE: f64 = 0.2;
/// A straggler works this many times as long as the threads that started with it.
const RATIO: f64 = 1.5;
const RATIO_ON_SHARED_CORES: f64 = 2.5;
/// The share that counts as nearly all.
const BULK: f64 = 0.9;
/// The run waits for some threads if their work on its critical path makes this share of the window.
const CRITICAL_SHARE: f64 = 0.1;

pub(super) fn lock(data: &RunData) -> Option<Finding> {
    // Python has one lock, wherever its threads come to need it.
    let rows = data.report.locks.iter().filter(|row| !row.of_child);
    let places =
        group_by_key(rows, |&row| (row.function, Some(&row.path).filter(|_| row.function != Function::python_gil)));
    let waited = |rows: &[&LockRow]| rows.iter().map(|row| row.seconds).sum::<f64>();
    let rows = places.into_values().max_by(|a, b| waited(a).total_cmp(&waited(b)))?;
    let worst @ &LockRow { function, ref path, .. } = rows[0];
    let is_there = |visit: &&Visit| visit.activity == Activity::ThreadWait && visit.place.is_call(function, path);
    let visit = data.visits().filter(is_there).max_by(|a, b| a.seconds.total_cmp(&b.seconds));

    // The threads wait at the same time, so the run gains only one thread's share of the waiting.
    let setting = &data.report.run.setting;
    let threads = match function {
        Function::python_gil => contenders(data, worst),
        _ => visit.map(|visit| visit.threads.into()),
    };
    let threads = threads.unwrap_or(setting.threads as f64 / setting.processes.max(1) as f64);
    let by_process = rows.iter().map(|row| ((row.rank, row.pid), row.seconds)).into_grouping_map().sum();
    let most = by_process.values().copied().fold(0.0, f64::max);
    let count = total(rows.iter().map(|row| row.count));
    let holder = rows.iter().map(|row| &row.holder_path).find(|path| !path.is_empty()).cloned().unwrap_or_default();
    let evidence = Evidence::Lock { count, waited_seconds: waited(&rows), holder };
    // A holder that waits for a core keeps the lock meanwhile, and that is not the lock's fault.
    let unpreempted = data.summaries.iter().filter(|summary| data.shares_cores && summary.owner.pid == worst.pid);
    let unpreempted = unpreempted.filter_map(ProcessSummary::unpreempted).fold(1.0, f64::min);
    let mut finding = if function.paradigm() == Paradigm::OpenMp && !data.report.openmp.teams.is_empty() {
        // A team knows how much later its locks have made it end.
        let all = data.report.locks.iter().filter(|row| !row.of_child).map(|row| row.seconds).sum::<f64>();
        Finding::new(evidence, unpreempted * openmp::lock_saving(data) * waited(&rows) / all, data.life(), MIN_SHARE)?
    } else {
        // The paths of Python's calls are mostly found while the GIL is held, and anew in each thread.
        let own =
            data.report.usage.processes.iter().filter(|row| (row.owner.rank, row.owner.pid) == (worst.rank, worst.pid));
        let own = own.filter(|_| function == Function::python_gil);
        let tracing: f64 = own.filter_map(|row| Some(row.cost?.slow_paths_ns as f64 / 1e9)).sum();
        data.finding(evidence, unpreempted * most / threads.max(1.0) - tracing, data.run(), MIN_SHARE)?
    };
    if data.report.ranks.len() > 1 {
        let waiters = by_process.iter().filter(|&(_, &seconds)| seconds > most / 2.0);
        finding.ranks = waiters.map(|((rank, _), _)| *rank).sorted().dedup().collect();
    }
    Some(Finding { place: Place::of_call(function, path).into(), ..finding }.at(visit))
}

/// Among how many threads of its process the waiting for this kind of lock is shared. They do a real part of the
/// computation, and one that waits less than the others counts for that much less. `None` without a time account.
fn contenders(data: &RunData, lock: &LockRow) -> Option<f64> {
    let owner = (lock.rank, lock.pid);
    let rows = data.report.account.time.iter().filter(|row| (row.rank, row.pid) == owner);
    let times = rows.filter(|row| row.state == ThreadState::Computing).map(|row| row.seconds).collect_vec();
    let busiest = times.iter().copied().reduce(f64::max)?;
    let workers = times.iter().filter(|&&seconds| seconds >= WORKING_SHARE * busiest).count() as f64;
    let places = data.report.usage.places.iter().filter(|row| (row.owner.rank, row.owner.pid) == owner);
    let waits = places.filter(|row| row.place.call == Some(lock.function));
    let waited = sum_by_key(waits.filter_map(|row| Some((row.thread?, row.seconds()))));
    let waiters = waited.values().copied().reduce(f64::max).map(|most| waited.values().sum::<f64>() / most);
    // The thread that waits and the one that it waits for are two, however little the first computes.
    Some(waiters.map_or(workers, |waiters| waiters.min(workers)).max(2.0))
}

/// The busiest thread and the threads that its process started with it, if together they do nearly all the work. The
/// first thread mostly has another job, so it counts only if it is the busiest.
fn cohort<'a>(data: &RunData<'a>) -> Option<Vec<&'a Worker>> {
    // A helper thread that meets no other thread, and that nobody waits for, is left out.
    let takes_part = |worker: &&Worker| worker.thread == 0 || worker.is_awaited || !worker.waits_at.is_empty();
    let workers = data.basis.workers.iter().filter(takes_part);
    let busiest = workers.clone().max_by(|a, b| a.busy_seconds.total_cmp(&b.busy_seconds))?;
    let is_peer = |other: &&Worker| {
        let is_together = (other.started_seconds - busiest.started_seconds).abs() <= busiest.busy_seconds / 10.0;
        other.process == busiest.process && (other.thread != 0 || busiest.thread == 0) && is_together
    };
    let cohort = workers.clone().filter(is_peer).sorted_by_key(|worker| worker.thread).collect_vec();
    let started = workers.filter(|worker| worker.thread != 0 || busiest.thread == 0);
    let all: f64 = started.map(|worker| worker.busy_seconds).sum();
    (cohort.iter().map(|worker| worker.busy_seconds).sum::<f64>() >= BULK * all).then_some(cohort)
}

/// Whether the run waits for the work of the threads that wait at a place. If not, they are helpers, such as a garbage
/// collector's or an unused pool.
fn are_needed(data: &RunData, visit: &Visit) -> bool {
    let members = data.basis.workers.iter().filter(|worker| worker.waits_at.contains(&visit.place_id));
    members.map(|worker| worker.critical_seconds).sum::<f64>() >= CRITICAL_SHARE * data.basis.window_seconds
}

/// Finds several working threads that wait at one place. One thread alone may just have the job of waiting. It also
/// finds threads that end early: they wait nowhere, but the thread that joins them waits for the last.
pub(super) fn idle(data: &RunData) -> Option<Finding> {
    let (visits, window) = (&data.basis.visits, data.basis.window_seconds);
    if !data.report.ranks.is_empty() || data.basis.is_cut_short || data.has_only_openmp() {
        return None;
    }
    let is_team = |visit: &&Visit| {
        let waits =
            visit.place.call.is_some_and(|call| call.paradigm() == Paradigm::Pthread && call.role() != Role::Lock);
        let is_lock = || data.report.locks.iter().any(|row| visit.place.is_call(row.function, &row.path));
        visit.activity == Activity::ThreadWait && waits && visit.threads > 1 && !is_lock()
    };
    let each = |visit: &Visit| visit.seconds / f64::from(visit.threads.max(1));
    let teams = visits.iter().filter(is_team).filter(|team| each(team) >= IDLE_SHARE * window);
    let team = teams.sorted_by(|a, b| each(b).total_cmp(&each(a))).find(|team| are_needed(data, team));

    let cohort = cohort(data).unwrap_or_default();
    let split = LoadSplit::of(&cohort.iter().map(|worker| (worker.thread, worker.busy_seconds)).collect_vec());
    let ratio = if data.shares_cores { RATIO_ON_SHARED_CORES } else { RATIO };
    let is_uneven = !split.light.is_empty() && split.seconds > ratio * split.others_seconds;
    let (visit, size, seconds) = match team {
        Some(team) => (team, team.threads, each(team)),
        None => {
            let joins = visits.iter().filter(|visit| visit.activity == Activity::Join);
            let join = joins.max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
            let idles = mean(cohort.iter().map(|worker| worker.idle_seconds)) > split.excess / 2.0;
            let is_awaited = cohort.iter().any(|worker| worker.is_awaited && split.heavy.contains(&worker.thread));
            if !is_uneven || idles || !is_awaited || split.heavy.contains(&0) {
                return None;
            }
            (join, cohort.len() as u32, split.excess.min(join.seconds))
        }
    };

    // With no core to spare, idle threads cost nothing.
    let cores = data.cores().map_or(size, |cores| size.min(cores));
    let work: f64 = visits.iter().filter(|visit| visit.activity == Activity::Compute).map(|visit| visit.seconds).sum();
    let busy = data.report.waiting.critical_path.iter().find(|row| row.place.phase() == Phase::Compute);
    let busy = busy.map(|row| row.place.clone());
    let others = split.light.len() as u32;
    let evidence = if is_uneven && (size == others || size == cohort.len() as u32) {
        let idle_seconds = split.seconds - split.others_seconds;
        Evidence::IdleThreads { threads: others, idle_seconds, busy, stragglers: Some(split) }
    } else {
        Evidence::IdleThreads { threads: size, idle_seconds: seconds, busy, stragglers: None }
    };
    Some(data.finding(evidence, seconds.min(window - work / f64::from(cores)), data.window(), IDLE_SHARE)?.at(visit))
}
