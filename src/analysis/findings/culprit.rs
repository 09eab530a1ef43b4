//! Names the function that holds most of a finding's time, from the stacks of the time account.

use ranktrace_model::Function;
use ranktrace_model::account::ThreadState::{self, Computing, Idle, Io, Lock, OpenMp, System};

use super::RunData;
use crate::account::StackRow;
use crate::account::tree::Culprit;
use crate::report::{Evidence, Finding, Measure, Reason};

pub(super) fn of(finding: &Finding, data: &RunData) -> Option<Culprit> {
    let has = |ranks: &[u32], row: &StackRow| ranks.binary_search(&row.rank).is_ok();
    let is_at_fault = |row: &StackRow| finding.ranks.is_empty() || has(&finding.ranks, row);
    let (states, others): (Vec<ThreadState>, &[u32]) = match &finding.evidence {
        Evidence::Imbalance(found) | Evidence::SlowHost(found, _) if found.measure == Measure::Sampled => {
            (vec![Computing, System], &found.others)
        }
        Evidence::Imbalance(found) | Evidence::SlowHost(found, _) => (vec![Computing, System, Io, Idle], &found.others),
        // Its time is that of the whole run, which the stacks of a range do not explain.
        Evidence::Unseen if !data.focus.limits_time() => (states_of(finding.reasons.first()?.reason).to_vec(), &[]),
        _ => return None,
    };
    // A call on a file is part of an imbalance, but it is seen.
    let is_io = |row: &StackRow| row.path.first().and_then(|it| Function::named(&it.name)).is_some_and(Function::is_io);
    let is_outside = |row: &StackRow| !row.is_recorded_call || (!others.is_empty() && row.state == Io && is_io(row));
    let [heavy, light] = [&finding.ranks[..], others].map(|ranks| ranks.len().max(1) as f64);
    let seconds = |row: &StackRow| match states.contains(&row.state) && is_outside(row) {
        true if is_at_fault(row) => row.working_seconds / heavy,
        true if has(others, row) => -row.working_seconds / light,
        _ => 0.0,
    };
    find(data, seconds, heavy)
}

/// As [`Culprit::find`], for a mean over this many `ranks`. The culprit's time must be twice the sampling error.
pub(super) fn find(data: &RunData, seconds: impl Fn(&StackRow) -> f64, ranks: f64) -> Option<Culprit> {
    let account = data.report.on_part.as_ref().map_or(&data.report.account, |part| &part.account);
    let own: f64 = account.stacks.iter().map(&seconds).filter(|&seconds| seconds > 0.0).sum();
    let period = data.report.usage.processes.iter().filter_map(|row| Some(row.sampling?.seconds)).fold(0.0, f64::max);
    // The standard error of a count of n samples is the root of n.
    Culprit::find(account, seconds, 2.0 * (own * period / ranks).sqrt())
}

fn states_of(reason: Reason) -> &'static [ThreadState] {
    match reason {
        Reason::Kernel => &[System],
        Reason::Asleep => &[Io, Idle, Lock],
        Reason::OpenMp => &[OpenMp],
        Reason::Mpi | Reason::Gpu | Reason::OffCore => &[],
    }
}
