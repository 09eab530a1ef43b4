//! One collective call as all the members of its communicator see it: who has come, and whether they agree.

use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::function::Pattern::{
    Allgather, Allreduce, Alltoall, Bcast, Gather, Reduce, ReduceScatter, Scatter,
};
use ranktrace_model::function::{Argument, Origin, Shape};
use ranktrace_model::snapshot::{Action, ObjectState};
use ranktrace_model::{Function, Object, Role, WorldRank};
use rustc_hash::FxHashMap;

use crate::job_state::{JobState, Process};
use crate::status::{Choice, Communicator, Mismatch};

/// When each pending collective began, by world rank, the communicator's identity and the call's number.
pub(crate) type Pending = FxHashMap<(u32, u64, u64), i64>;

pub(crate) fn pending(job: &JobState) -> Pending {
    let operations = job.ranks().flat_map(|(_, process)| process.operations().iter().map(move |one| (process, one)));
    let collectives = operations.filter_map(|(process, operation)| {
        let Action::Collective { number } = operation.action else { return None };
        Some(((process.member.rank, process.object(operation.object)?.object.identity, number), operation.since_ns))
    });
    collectives.collect()
}

/// One rank's call of a collective.
#[derive(Clone, Copy)]
pub(crate) struct Collective {
    pub call: Function,
    pub root: WorldRank,
    pub size: Option<u32>,
}

/// A rank's collective with this number, if the rank has entered it and its snapshot still has it.
pub(crate) fn entered(process: &Process, state: &ObjectState, number: u64) -> Option<Collective> {
    let recent = state.recent.iter().rev().nth(usize::try_from(state.collectives.checked_sub(number)?).ok()?)?;
    Some(Collective { call: process.function(recent.site)?, root: recent.root, size: recent.size })
}

/// The members that must have entered a collective before a rank's call can return, in any MPI.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Prerequisite {
    /// All members or, on an intercommunicator, all of the remote group.
    Everybody,
    Root(u32),
    /// The standard lets the call return early, and also lets it wait.
    Perhaps,
}

pub(crate) fn needs(collective: Collective, rank: u32) -> Prerequisite {
    let spec = collective.call.spec();
    let has_data = collective.size.is_some_and(|size| size > 0);
    match (spec.shape, collective.root.rank()) {
        (Shape::Create(Origin::Copy(_) | Origin::Child), _) => Prerequisite::Everybody,
        _ if spec.role == Role::Barrier => Prerequisite::Everybody,
        _ if !has_data || spec.has(Argument::Counts) || spec.has(Argument::RCounts) => Prerequisite::Perhaps,
        (Shape::Collective(Allgather | Alltoall | Allreduce | ReduceScatter), _) => Prerequisite::Everybody,
        (Shape::Collective(Gather | Reduce), Some(root)) if root == rank => Prerequisite::Everybody,
        (Shape::Collective(Bcast | Scatter), Some(root)) if root != rank => Prerequisite::Root(root),
        _ => Prerequisite::Perhaps,
    }
}

/// The ranks by what they chose, in the first respect in which they differ. Empty if they agree.
fn disagreement(entries: &[(u32, Collective)]) -> Vec<(Choice, Vec<u32>)> {
    let respects: [fn(&Collective) -> Option<Choice>; 3] = [
        |collective| Some(Choice::Function(collective.call.plain_form())),
        |collective| collective.root.rank().map(Choice::Root),
        |collective| collective.size.map(Choice::Bytes),
    ];
    let mut splits = respects
        .into_iter()
        .map(|chosen| entries.iter().filter_map(|(rank, entry)| Some((chosen(entry)?, *rank))).into_group_map());
    let choices = splits.find(|choices| choices.len() > 1);
    choices.into_iter().flatten().sorted_by_key(|(_, ranks)| ranks[0]).collect()
}

/// One collective operation, across its communicator. All lists are of world ranks, in order.
pub(crate) struct CollectiveInstance {
    pub members: Arc<[u32]>,
    /// The members that have not entered it yet.
    pub absent: Arc<[u32]>,
    /// The members that have entered it, and not seen it complete.
    pub inside: Vec<u32>,
    /// The members of which nothing is known.
    pub unknown: Arc<[u32]>,
    /// True if some members belong to another `MPI_COMM_WORLD`.
    pub has_outsiders: bool,
    /// True if a rank has left a call that needs all members, though not all made it. Then MPI has paired calls with
    /// different numbers, as it may after a stray `MPI_Bcast`, and the numbers prove little.
    pub is_out_of_step: bool,
    pub choices: Vec<(Choice, Vec<u32>)>,
    /// If the members disagree on this collective: the earliest one on which they are known to disagree.
    pub mismatch: Option<Mismatch>,
}

impl CollectiveInstance {
    pub fn of(job: &JobState, pending: &Pending, object: &Object, number: u64) -> Self {
        let peers = [&object.members].into_iter().chain(&object.remote).flat_map(|side| job.peers(side)).collect_vec();
        let members: Arc<[u32]> = peers.iter().filter_map(|peer| peer.rank()).sorted().collect();
        let state = |rank| job.rank(rank)?.state_of(object.identity).map(|state| (rank, state));
        let (states, unknown): (Vec<_>, Vec<_>) =
            members.iter().map(|&rank| state(rank).ok_or(rank)).partition_result();
        let is_inside = |rank: u32, number| pending.contains_key(&(rank, object.identity, number));
        let entries = |number| -> Vec<_> {
            states.iter().filter_map(|&(rank, state)| Some((rank, entered(job.rank(rank)?, state, number)?))).collect()
        };
        let absent_from =
            |number| states.iter().filter(move |(_, state)| state.collectives < number).map(|&(rank, _)| rank);
        let absent: Arc<[u32]> = absent_from(number).collect();
        let present = entries(number);
        let choices = disagreement(&present);
        let has_left_early = |&(rank, collective): &(u32, Collective)| {
            !is_inside(rank, number) && needs(collective, rank) == Prerequisite::Everybody
        };
        let mismatch = (!choices.is_empty()).then(|| {
            let remembered = (1..=number).rev().map(|number| (number, entries(number)));
            let remembered = remembered.take_while(|(_, entries)| entries.len() > 1);
            let disputes = remembered.map(|(number, entries)| (number, disagreement(&entries), entries[0].1.call));
            let (number, choices, function) = disputes.filter(|(_, choices, _)| !choices.is_empty()).last()?;
            let before = entries(number - 1);
            let is_done = before.len() == peers.len() && before.iter().all(|&(rank, _)| !is_inside(rank, number - 1));
            let choosers = choices.iter().flat_map(|(_, ranks)| ranks).copied();
            Some(Mismatch {
                communicator: Communicator::of(object),
                number,
                function: function.plain_form(),
                previous: before.first().filter(|_| is_done).map(|(_, collective)| collective.call.plain_form()),
                gone_on: choosers.filter(|&rank| !is_inside(rank, number)).sorted().collect(),
                absent: absent_from(number).collect(),
                choices,
            })
        });
        Self {
            inside: members.iter().copied().filter(|&rank| is_inside(rank, number)).collect(),
            unknown: unknown.into(),
            has_outsiders: members.len() < peers.len(),
            is_out_of_step: (!choices.is_empty() || (!absent.is_empty() && object.remote.is_none()))
                && present.iter().any(has_left_early),
            mismatch: mismatch.flatten(),
            members,
            absent,
            choices,
        }
    }
}
