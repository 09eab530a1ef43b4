//! The MPI calls that were open when a job ended or was looked at. The analysis of waits stops where the first of them
//! begins, because their partners never came. The status knows whom they wait for, so the picture takes them from it.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_hang::{Cause, RunState, Status, Stuck};
use ranktrace_model::Role;

/// A job in which no call has completed for this long is taken to hang, even if no deadlock is proved.
const IDLE_SECONDS: f64 = 1.0;

/// The part of an open call that is within the focus, and that no row of the report's waits has.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenCall {
    /// An index into [`Status::stuck`].
    pub stuck: usize,
    pub seconds: f64,
    /// How much of it the report's critical path has, though the call was only waiting.
    pub critical_seconds: f64,
}

/// A rank at which the waits of a hung job end.
#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    pub rank: u32,
    /// Its share of the other ranks' open waits, and the part of that which is of waits for this rank itself.
    pub seconds: f64,
    pub direct_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hang {
    pub calls: Vec<OpenCall>,
    /// By rank. Empty if the job was making progress.
    pub culprits: Vec<Culprit>,
    /// Whether the culprits do something other than most ranks do. In a ring of equal receives, none does.
    pub are_odd_ones_out: bool,
}

/// Whether the call is one of MPI's, other than `MPI_Init`, `MPI_Finalize` and their kin.
pub(super) fn is_communication(stuck: &Stuck) -> bool {
    stuck.function.is_mpi() && stuck.function.role() != Role::Setup
}

impl Hang {
    pub(super) fn of(status: &Status, calls: Vec<OpenCall>) -> Self {
        let is_deadlocked = status.state == RunState::Deadlocked;
        if !is_deadlocked && status.idle_seconds.is_none_or(|idle| idle < IDLE_SECONDS) {
            return Self { calls, ..Self::default() };
        }
        let (ranks, are_odd_ones_out) = culprits(status);
        let mut sums: BTreeMap<u32, [f64; 2]> = ranks.into_iter().map(|rank| (rank, [0.0; 2])).collect();
        // Each wait is shared equally among the culprits other than the waiter.
        let mut for_each = 0.0;
        for call in &calls {
            let stuck = &status.stuck[call.stuck];
            let sharers = sums.len() - usize::from(sums.contains_key(&stuck.rank));
            if sharers == 0 || stuck.waits_for.is_empty() || (is_deadlocked && !stuck.deadlocked) {
                continue;
            }
            let share = call.seconds / sharers as f64;
            for_each += share;
            sums.entry(stuck.rank).and_modify(|[own, _]| *own += share);
            for &rank in stuck.waits_for.iter().filter(|&&rank| rank != stuck.rank) {
                sums.entry(rank).and_modify(|[_, direct]| *direct += share);
            }
        }
        let culprit = |(rank, [own, direct_seconds]): (u32, [f64; 2])| Culprit {
            rank,
            seconds: (for_each - own).max(direct_seconds),
            direct_seconds,
        };
        Self { calls, culprits: sums.into_iter().map(culprit).collect(), are_odd_ones_out }
    }
}

/// The ranks in the causes that the status gives, or else those that others wait for. If only some of them differ from
/// most ranks, it returns those alone, and true.
fn culprits(status: &Status) -> (Vec<u32>, bool) {
    let functions = status.stuck.iter().filter(|stuck| is_communication(stuck)).map(|stuck| stuck.function).counts();
    let stuck_calls: usize = functions.values().sum();
    let usual = functions.into_iter().find(|&(_, calls)| 2 * calls > stuck_calls).map(|(function, _)| function);
    // Each rank, and whether it differs.
    let mut involved = Vec::new();
    for cause in &status.causes {
        match cause {
            Cause::Finalized { ranks, .. } => involved.extend(ranks.iter().map(|&rank| (rank, true))),
            Cause::Mismatch(mismatch) => {
                let members: usize = mismatch.choices.iter().map(|(_, ranks)| ranks.len()).sum();
                let has_majority = mismatch.choices.iter().any(|(_, ranks)| 2 * ranks.len() > members);
                for (_, ranks) in &mismatch.choices {
                    involved.extend(ranks.iter().map(|&rank| (rank, has_majority && 2 * ranks.len() < members)));
                }
            }
            Cause::Cycle { steps, .. } => involved.extend(
                steps
                    .iter()
                    .filter_map(|step| Some((step.who.rank?, usual.is_some_and(|usual| usual != step.function)))),
            ),
        }
    }
    if involved.is_empty() {
        for awaited in &status.awaited {
            involved.extend(awaited.ranks.iter().map(|&rank| (rank, awaited.ranks.len() <= awaited.waiters.len())));
        }
    }
    let some_differ = involved.iter().any(|&(_, differs)| differs);
    (involved.into_iter().filter(|&(_, differs)| differs == some_differ).map(|(rank, _)| rank).collect(), some_differ)
}
