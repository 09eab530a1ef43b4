//! Limits a finding's saving: whatever is fixed, a run cannot be shorter than the longest chain of work that remains.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::activity::ThreadSamples;
use super::{Coverage, RunData, machine, mean};
use crate::account_sums::WORKING_SHARE;
use crate::report::Evidence;
use crate::sums::sum_by_key;
use crate::usage::summary::ProcessSummary;
use crate::usage::{Owner, PlaceRow};
use crate::waits::Share;

/// The longest chain of work once the fault is gone. It is a lower limit, since it lacks the work that the trace lacks.
pub(super) fn remaining_work(data: &RunData, evidence: &Evidence, coverage: Coverage) -> f64 {
    let chains =
        if data.report.ranks.is_empty() { of_threads(data, evidence, coverage) } else { of_ranks(data, evidence) };
    let longest = chains.iter().copied().fold(0.0, f64::max);
    match evidence {
        // Work moves between the ranks or threads, but none of it goes away.
        Evidence::Imbalance(_) | Evidence::SlowHost(..) | Evidence::MovingImbalance(_) => mean(chains.into_iter()),
        Evidence::IdleThreads { .. } | Evidence::Serial { .. } => {
            // While all threads wait, the run waits for a timer or for something outside it.
            data.basis.all_waiting_seconds + chains.iter().sum::<f64>() / data.cores().map_or(f64::INFINITY, f64::from)
        }
        // With no time at all in MPI, each rank still waits for the work that it depends on.
        Evidence::Backlog(_)
        | Evidence::NoProgress(_)
        | Evidence::TinyMessages { .. }
        | Evidence::Polling { .. }
        | Evidence::Unexplained { .. } => data.basis.replayed_seconds,
        Evidence::Lock { .. } => longest.max(with_own_sleep(data, coverage)),
        Evidence::Serialisation { .. }
        | Evidence::WindowLock
        | Evidence::SharedCores { .. }
        | Evidence::Suspended { .. }
        | Evidence::Tracer { .. } => longest,
        // These rest on figures of their own, which leave the remaining work in.
        Evidence::Io(_)
        | Evidence::Memory(_)
        | Evidence::ThreadImbalance(_)
        | Evidence::ShortRegions { .. }
        | Evidence::OpenmpWaits { .. }
        | Evidence::Binding(_) => 0.0,
        Evidence::Unseen | Evidence::MissedCalls => 0.0,
    }
}

/// Each rank's time outside MPI, without its waits for a core and without the time that the fault costs it.
fn of_ranks(data: &RunData, evidence: &Evidence) -> Vec<f64> {
    let locked = sum_by_key(data.report.locks.iter().filter(|row| !row.of_child).map(|row| (row.rank, row.seconds)));
    let work = |share: &Share| {
        let lost = match evidence {
            Evidence::Lock { .. } => locked.get(&share.rank).copied(),
            Evidence::Tracer { .. } => data.samples(share.rank).and_then(|samples| samples.main_thread()).map(in_hooks),
            Evidence::SharedCores { .. } => Some(machine::lost_in_teams(data, share.rank)),
            _ => None,
        };
        // Without samples, any part of the time on shared cores may be waiting for one.
        let unpreempted = data.summary(share.rank).and_then(ProcessSummary::unpreempted);
        let unpreempted = unpreempted.unwrap_or(if data.shares_cores { 0.0 } else { 1.0 });
        (unpreempted * share.own_seconds() - lost.unwrap_or(0.0)).max(0.0)
    };
    data.basis.shares.iter().filter(|share| !share.hides_calls).map(work).collect_vec()
}

/// Each thread's time on a core between calls, and the time for which it was stopped unless that is the fault. Samples
/// say nothing of a part of the run.
fn of_threads(data: &RunData, evidence: &Evidence, coverage: Coverage) -> Vec<f64> {
    let Some(samples) = data.by_rank.first().filter(|_| coverage.part.bounds().is_none()) else { return Vec::new() };
    let stopped = if matches!(evidence, Evidence::Suspended { .. }) { 0.0 } else { samples.suspended };
    let threads = samples.threads.iter().filter(|thread| thread.number.is_some());
    threads.map(|thread| thread.work() - in_hooks(thread) + stopped).collect()
}

/// The longest that a working thread takes for its work and for its sleep between calls. A thread that only watches the
/// others sleeps for as long as they take, so sleep counts only as far as the thread lies on the critical path.
fn with_own_sleep(data: &RunData, coverage: Coverage) -> f64 {
    let threads = data.by_rank.iter().flat_map(|samples| &samples.threads).filter(|_| coverage.part.bounds().is_none());
    let busiest = threads.clone().map(ThreadSamples::work).fold(0.0, f64::max);
    let workers: FxHashMap<_, _> = data.basis.workers.iter().map(|it| ((it.owner, it.thread), it)).collect();
    let chains = threads.filter(|thread| thread.work() >= WORKING_SHARE * busiest).filter_map(|thread| {
        let Owner { rank, pid, .. } = thread.owner();
        let worker = workers.get(&((rank, Some(pid)), thread.number?))?;
        let critical_share = (worker.critical_seconds / worker.busy_seconds.max(1e-9)).min(1.0);
        Some(thread.work() - in_hooks(thread) + critical_share * (thread.outside() - thread.running))
    });
    chains.fold(0.0, f64::max)
}

fn in_hooks(thread: &ThreadSamples) -> f64 {
    thread.computation().map(PlaceRow::added_by_hooks).sum()
}
