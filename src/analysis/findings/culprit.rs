//! Names the function that holds most of a finding's time, from the stacks of the time account.

use ranktrace_model::account::ThreadState::{self, Computing, Idle, Io, Lock, System};
use ranktrace_model::usage::SAMPLE_NS;

use crate::account::tree::Culprit;
use crate::account::{Account, StackRow};
use crate::report::{Evidence, Finding, Measure, Reason};

pub(super) fn of(finding: &Finding, account: &Account) -> Option<Culprit> {
    let has = |ranks: &[u32], row: &StackRow| ranks.binary_search(&row.rank).is_ok();
    let is_at_fault = |row: &StackRow| finding.ranks.is_empty() || has(&finding.ranks, row);
    let (states, others): (Vec<ThreadState>, &[u32]) = match &finding.evidence {
        Evidence::Imbalance(found) | Evidence::SlowHost(found, _) if found.measure == Measure::Sampled => {
            (vec![Computing, System], &found.others)
        }
        Evidence::Imbalance(found) | Evidence::SlowHost(found, _) => (vec![Computing, System, Io, Idle], &found.others),
        Evidence::Unseen => (states_of(finding.reasons.first()?.reason).to_vec(), &[]),
        _ => return None,
    };
    let [heavy, light] = [&finding.ranks[..], others].map(|ranks| ranks.len().max(1) as f64);
    let seconds = |row: &StackRow| match states.contains(&row.state) && !row.is_recorded_call {
        true if is_at_fault(row) => row.working_seconds / heavy,
        true if has(others, row) => -row.working_seconds / light,
        _ => 0.0,
    };
    // The standard error of a count of n samples is the root of n, and a long run has a third as many.
    let own: f64 = account.stacks.iter().map(seconds).filter(|&seconds| seconds > 0.0).sum();
    Culprit::find(account, seconds, 2.0 * (own * 3.0 * SAMPLE_NS as f64 / 1e9 / heavy).sqrt())
}

fn states_of(reason: Reason) -> &'static [ThreadState] {
    match reason {
        Reason::Kernel => &[System],
        Reason::Asleep => &[Io, Idle, Lock],
        Reason::Mpi | Reason::OpenMp | Reason::Gpu | Reason::OffCore => &[],
    }
}
