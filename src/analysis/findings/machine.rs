//! Time that the program did not lose by its own doing.

use itertools::Itertools;
use ranktrace_model::account::ThreadState;
use ranktrace_model::usage::KernelGroup;

use super::{Coverage, MIN_SHARE, RunData, mean};
use crate::place::Phase;
use crate::report::{Evidence, Example, Finding};
use crate::waits::Activity;
use crate::warning::{SharedCores, Warning};

/// Each rank's time outside MPI, and the part of it that was spent waiting for a core. `None` if a rank was not
/// sampled.
fn preemption(data: &RunData) -> Option<Vec<(f64, f64)>> {
    let basis = data.basis;
    if basis.shares.is_empty() {
        let each = data.summaries.iter().map(|summary| {
            let sampled = summary.sampled.as_ref()?;
            let own = summary.cpu()?.of(Phase::Compute) + sampled.first_blocked;
            Some((own + sampled.first_preempted, sampled.first_preempted))
        });
        return each.collect();
    }
    let is_all = !basis.is_part() && !data.focus.limits_time();
    let each = basis.shares.iter().map(|share| {
        let (summary, useful) = (data.summary(share.rank)?, share.useful_seconds - share.suspended_seconds);
        // Idle threads make the process's preempted share too small, so the first thread's own wait is a lower limit.
        let first = if is_all { summary.sampled.as_ref()?.first_preempted.min(useful) } else { 0.0 };
        Some((useful, first.max(useful * (1.0 - summary.unpreempted()?))))
    });
    each.collect()
}

fn longest_own(ranks: &[(f64, f64)]) -> f64 {
    ranks.iter().map(|(all, preempted)| all - preempted).fold(0.0, f64::max)
}

/// Estimates two times for a run with a core for each thread: the shortest possible replay, as if all waits for a core
/// lay on the critical path, and the longest time outside MPI.
pub(super) fn on_free_cores(data: &RunData) -> Option<(f64, f64)> {
    let ranks = preemption(data)?;
    let (preempted, busiest) = (ranks.iter().map(|(_, preempted)| preempted).sum::<f64>(), longest_own(&ranks));
    Some(((data.basis.replayed_seconds - preempted).max(busiest), busiest))
}

/// How long a rank's first thread may have waited in OpenMP for a thread of its team that had no core. Unlike a rank
/// that waits in MPI, a thread that is preempted at a fork or a barrier holds up the whole team.
pub(super) fn lost_in_teams(data: &RunData, rank: u32) -> f64 {
    let Some(summary) = data.summary(rank).filter(|_| !data.focus.limits_time()) else { return 0.0 };
    let rows = data.report.account.time.iter().filter(|row| (row.rank, row.pid) == (rank, summary.owner.pid));
    let in_openmp: f64 =
        rows.filter(|row| (row.thread, row.state) == (Some(0), ThreadState::OpenMp)).map(|row| row.seconds).sum();
    in_openmp.min(summary.sampled.as_ref().map_or(0.0, |sampled| sampled.preempted.of(Phase::ThreadWait)))
}

/// A rank that loses its core while it waits for another holds nobody up. So the time at stake is only what the run
/// takes beyond its work.
pub(super) fn shared_cores(data: &RunData) -> Option<Finding> {
    let (report, basis) = (data.report, data.basis);
    let sampled = data.summaries.iter().filter(|_| data.shares_cores);
    let sampled = sampled.filter_map(|summary| Some((summary.sampled.as_ref()?, summary.cpu()?))).collect_vec();
    // Threads' times are added, so only shares can be compared. A thread that sleeps in a pthread call wants no core.
    let shares = sampled.iter().map(|(sampled, cpu)| {
        let (preempted, asleep) = (sampled.preempted.without_setup(), &sampled.blocked);
        let all = preempted + cpu.without_setup() + asleep.without_setup() - asleep.of(Phase::ThreadWait);
        preempted / all.max(f64::MIN_POSITIVE)
    });
    let shares = shares.collect_vec();
    // A range of time is known only by its timeline.
    let coverage =
        if basis.window_seconds > 0.0 || report.run.setting.focus.limits_time() { data.window() } else { data.run() };
    let whole = coverage.seconds;
    let sees_waits = report.waiting.is_whole && !basis.shares.is_empty() && data.unanalysed_seconds().is_none();
    let beyond_work = if report.ranks.is_empty() {
        let sleeps = report.usage.kernel.iter().filter(|row| row.group == KernelGroup::Blocked);
        let sleeps = sleeps.filter(|row| row.region.phase() == Phase::Compute);
        let sleeps = sleeps.filter_map(|row| Some(((row.owner.process, row.thread?), row.seconds?)));
        let awake = 1.0 - sleeps.into_grouping_map().sum().into_values().fold(0.0, f64::max) / report.run.seconds;
        // No more can be saved than was waited.
        (whole * awake).min(sampled.iter().map(|(sampled, _)| sampled.preempted.without_setup()).sum())
    } else if sees_waits {
        whole - on_free_cores(data)?.0 - data.by_rank.iter().map(|samples| samples.suspended).fold(0.0, f64::max)
    } else {
        // Time in MPI may be waiting that is not seen.
        let ranks = preemption(data)?;
        ranks.iter().map(|&(all, _)| all).fold(0.0, f64::max) - longest_own(&ranks)
    };
    let in_mpi: f64 = sampled.iter().map(|(sampled, _)| sampled.preempted.of(Phase::Mpi)).sum();
    let unexplained = report.waiting.efficiency.unexplained_seconds.filter(|_| sees_waits);
    let in_mpi_seconds = unexplained.filter(|&seconds| seconds > MIN_SHARE * whole && in_mpi > seconds / 2.0);
    let most = whole * shares.iter().copied().fold(0.0, f64::max);
    let evidence = Evidence::SharedCores { share: mean(shares.into_iter()), in_mpi_seconds };
    let in_teams = data.summaries.iter().filter(|_| data.shares_cores).map(|it| lost_in_teams(data, it.owner.rank));
    let in_teams = in_teams.fold(0.0, f64::max);
    let seconds = if report.ranks.is_empty() { beyond_work } else { beyond_work + in_teams };
    data.finding(evidence, seconds.min(most.max(in_teams)), coverage, MIN_SHARE)
}

/// Whether the recorder's own threads explain most of the waiting for a core.
pub(super) fn is_displaced(data: &RunData) -> bool {
    let by_recorder =
        |it: &Warning| matches!(it, Warning::Cores(SharedCores::Preempted { recorder_seconds: Some(_), .. }));
    data.report.run.warnings.iter().any(by_recorder)
}

pub(super) fn tracer(data: &RunData, displaced_seconds: f64) -> Option<Finding> {
    // Samples are of the whole run, so they say nothing of a range of time.
    let rows =
        data.report.usage.places.iter().filter(|row| data.focus.has_rank(row.owner.rank) && !data.focus.limits_time());
    let mut hooks = rows.map(|row| (row.owner.process, row.added_by_hooks())).into_grouping_map().sum();
    for (process, seconds) in &mut hooks {
        *seconds = data.report.usage.processes[*process]
            .cost
            .map_or(0.0, |cost| cost.slow_paths_ns as f64 / 1e9)
            .max(*seconds);
    }
    let hook_seconds = hooks.into_values().fold(0.0, f64::max);
    let stalls = data.visits().filter(|visit| visit.activity == Activity::Stalled);
    let stall = stalls.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let stalled_seconds = stall.map_or(0.0, |visit| visit.seconds);
    let evidence = Evidence::Tracer { displaced_seconds, stalled_seconds, hook_seconds };
    let finding = data.finding(evidence, displaced_seconds + stalled_seconds + hook_seconds, data.run(), MIN_SHARE)?;
    Some(finding.at(stall))
}

/// Processes that were stopped from outside. Like the culprit of an imbalance, they may be any of the ranks.
pub(super) fn suspended(data: &RunData) -> Option<Finding> {
    let rows = data.report.usage.processes.iter().filter(|row| !row.owner.of_child);
    let stopped = rows.filter_map(|row| Some((row.owner.rank, row.suspension?))).collect_vec();
    let &(rank, most) = stopped.iter().max_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds))?;
    // It may have stood still in MPI_Init or MPI_Finalize too.
    let coverage = Coverage::of(data.run().seconds, data.run().part);
    let finding = data.finding(Evidence::Suspended { seconds: most.seconds }, most.seconds, coverage, MIN_SHARE)?;
    let ranks = stopped.iter().filter(|(_, one)| one.seconds > most.seconds / 2.0 && !data.report.ranks.is_empty());
    let example = Some(Example { rank, at_seconds: most.at_seconds, seconds: most.longest_seconds });
    Some(Finding { ranks: ranks.map(|&(rank, _)| rank).collect(), example, ..finding })
}
