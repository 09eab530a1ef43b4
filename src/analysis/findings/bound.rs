//! Whatever is mended, a run cannot become shorter than the longest chain of work that remains.

use itertools::Itertools;

use super::activity::Thread;
use super::{Case, Span, mean};
use crate::report::Evidence;
use crate::sums::sum_by_key;
use crate::usage::PlaceRow;
use crate::usage::summary::ProcessSummary;
use crate::waits::Share;

/// The length of that chain once the fault is gone. It is a lower limit: work that the trace lacks is not in it.
pub(super) fn remaining_work(case: &Case, evidence: &Evidence, span: Span) -> f64 {
    let chains = if case.report.ranks.is_empty() { of_threads(case, evidence, span) } else { of_ranks(case, evidence) };
    let longest = chains.iter().copied().fold(0.0, f64::max);
    match evidence {
        // Work moves between the ranks or threads, but none of it goes away.
        Evidence::Imbalance(_) | Evidence::SlowHost(..) => mean(chains.into_iter()),
        Evidence::IdleThreads { .. } | Evidence::Serial { .. } => {
            // While all threads wait, the run waits for a timer or for something outside it.
            case.basis.all_waiting_seconds + chains.iter().sum::<f64>() / case.cores().map_or(f64::INFINITY, f64::from)
        }
        // With no time at all in MPI, each rank still waits for the work that it depends on.
        Evidence::TinyMessages { .. } | Evidence::Polling { .. } | Evidence::Unexplained { .. } => {
            case.basis.replayed_seconds
        }
        Evidence::Serialisation { .. }
        | Evidence::Lock { .. }
        | Evidence::SharedCores { .. }
        | Evidence::Suspended { .. }
        | Evidence::Tracer { .. } => longest,
        Evidence::Unseen | Evidence::MissedCalls => 0.0,
    }
}

/// Each rank's time outside MPI, without its waits for a core and without the time that the fault costs it.
fn of_ranks(case: &Case, evidence: &Evidence) -> Vec<f64> {
    let locked = sum_by_key(case.report.locks.iter().filter(|row| !row.of_child).map(|row| (row.rank, row.seconds)));
    let work = |share: &Share| {
        let lost = match evidence {
            Evidence::Lock { .. } => locked.get(&share.rank).copied(),
            Evidence::Tracer { .. } => case.group(share.rank).and_then(|group| group.main_thread()).map(in_hooks),
            _ => None,
        };
        // Without samples, any part of the time on shared cores may be waiting for one.
        let unhindered = case.summary(share.rank).and_then(ProcessSummary::unhindered);
        let unhindered = unhindered.unwrap_or(if case.shares_cores { 0.0 } else { 1.0 });
        (unhindered * share.own_seconds() - lost.unwrap_or(0.0)).max(0.0)
    };
    case.basis.shares.iter().filter(|share| !share.hides_calls).map(work).collect_vec()
}

/// Each thread's time on a core between calls, and the time for which it was stopped unless that is the fault. Samples
/// say nothing of a part of the run.
fn of_threads(case: &Case, evidence: &Evidence, span: Span) -> Vec<f64> {
    let Some(group) = case.groups.first().filter(|_| span.part.bounds().is_none()) else { return Vec::new() };
    let stopped = if matches!(evidence, Evidence::Suspended { .. }) { 0.0 } else { group.suspended };
    let threads = group.threads.iter().filter(|thread| thread.number.is_some());
    threads.map(|thread| thread.work() - in_hooks(thread) + stopped).collect()
}

fn in_hooks(thread: &Thread) -> f64 {
    thread.computation().map(PlaceRow::hook_seconds).sum()
}
