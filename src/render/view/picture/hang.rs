//! The MPI calls that were open when a job ended or was looked at. The analysis of waits stops where the first of them
//! begins, because their partners never came. The status knows whom they wait for, so the picture takes them from it.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use ranktrace_hang::{Activity, Cause, RunState, Status, Stuck, ThreadGroup};
use ranktrace_model::Role;

use crate::lists::name_ranks;
use crate::places::path_text;

/// A job in which no call has completed for this long is taken to hang, even if no deadlock is proved.
const IDLE_SECONDS: f64 = 1.0;

/// The part of an open call that is within the focus, and that no row of the report's waits has.
pub struct OpenCall {
    pub stuck: Stuck,
    pub seconds: f64,
    /// How much of it the report's critical path has, though the call was only waiting.
    pub critical_seconds: f64,
}

/// A rank at which the waits of a hung job end.
pub struct Culprit {
    pub rank: u32,
    /// Its share of the other ranks' open waits. The direct part comes from waits for this rank itself.
    pub seconds: f64,
    pub direct_seconds: f64,
    /// Where it was at the end, as in "in MPI_Allreduce < main at heat.c:41".
    pub position: String,
}

#[derive(Default)]
pub struct Hang {
    /// The open calls that are known to wait for other ranks.
    pub waits: Vec<OpenCall>,
    /// By rank: the seconds of computing, waiting and other MPI that follow those in the report's shares.
    pub shares: BTreeMap<u32, [f64; 3]>,
    /// Sorted by rank. Empty if the job was making progress.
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
        // Each rank's most telling group is its first in the status.
        let groups = status.groups.iter().rev();
        let groups =
            groups.flat_map(|group| group.who.iter().filter_map(move |who| Some((who.rank?, group)))).collect();
        let shares = shares(&calls, &groups);
        let waits = calls.into_iter().filter(|call| !call.stuck.waits_for.is_empty()).collect_vec();
        let is_deadlocked = status.state == RunState::Deadlocked;
        if !is_deadlocked && status.idle_seconds.is_none_or(|idle| idle < IDLE_SECONDS) {
            return Self { waits, shares, ..Self::default() };
        }
        let (ranks, are_odd_ones_out) = culprits(status);
        let mut sums: BTreeMap<u32, [f64; 2]> = ranks.into_iter().map(|rank| (rank, [0.0; 2])).collect();
        // Each wait is shared equally among the culprits other than the waiter.
        let mut for_each = 0.0;
        for OpenCall { stuck, seconds, .. } in &waits {
            let sharers = sums.len() - usize::from(sums.contains_key(&stuck.rank));
            if sharers == 0 || (is_deadlocked && !stuck.deadlocked) {
                continue;
            }
            let share = seconds / sharers as f64;
            for_each += share;
            sums.entry(stuck.rank).and_modify(|[own, _]| *own += share);
            for &rank in stuck.waits_for.iter().filter(|&&rank| rank != stuck.rank) {
                sums.entry(rank).and_modify(|[_, direct]| *direct += share);
            }
        }
        let culprits = sums.into_iter().map(|(rank, [own, direct_seconds])| {
            let position = groups.get(&rank).map_or("not traced".to_owned(), |group| position(group));
            Culprit { rank, seconds: (for_each - own).max(direct_seconds), direct_seconds, position }
        });
        Self { waits, shares, culprits: culprits.collect(), are_odd_ones_out }
    }

    pub(crate) fn odd_ones_out(&self) -> Option<String> {
        let Culprit { rank, position, .. } = self.culprits.first().filter(|_| self.are_odd_ones_out)?;
        let all = name_ranks(self.culprits.iter().map(|culprit| culprit.rank));
        Some(match self.culprits.len() {
            1 => format!("The odd one out is rank {rank}, which is {position}."),
            _ => format!("The odd ones out are {all}. Rank {rank} is {position}."),
        })
    }
}

fn shares(calls: &[OpenCall], groups: &HashMap<u32, &ThreadGroup>) -> BTreeMap<u32, [f64; 3]> {
    let mut shares = BTreeMap::<u32, [f64; 3]>::new();
    for OpenCall { stuck, seconds, .. } in calls {
        // Several threads of a rank wait at the same time.
        let part = &mut shares.entry(stuck.rank).or_default()[if stuck.waits_for.is_empty() { 2 } else { 1 }];
        *part = part.max(*seconds);
    }
    let longest = calls.iter().map(|call| call.seconds).fold(0.0, f64::max);
    for (&rank, group) in groups.iter().filter(|(_, group)| matches!(group.activity, Activity::Outside { .. })) {
        shares.entry(rank).or_insert([group.seconds.unwrap_or(0.0).min(longest), 0.0, 0.0]);
    }
    shares
}

fn position(group: &ThreadGroup) -> String {
    let path = if group.path.is_empty() { String::new() } else { format!(" < {}", path_text(&group.path)) };
    match group.activity {
        Activity::In(call) => format!("in {}{path}", call.name()),
        Activity::Polling(call) => format!("polling in {}{path}", call.name()),
        Activity::Outside { last: Some(call) } => format!("outside MPI, after {}{path}", call.name()),
        Activity::Outside { last: None } => "outside MPI".to_owned(),
        Activity::Finalized => "past MPI_Finalize".to_owned(),
        Activity::Unknown | Activity::Untraced => "in a place that the trace does not give".to_owned(),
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
            Cause::Cycle { steps, .. } => {
                let differs = |function| usual.is_some_and(|usual| usual != function);
                involved.extend(steps.iter().filter_map(|step| Some((step.who.rank?, differs(step.function)))));
            }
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
