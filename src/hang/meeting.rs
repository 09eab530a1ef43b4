//! One collective call as all the members of its communicator see it: who has come, and whether they agree.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::function::{Argument, Group, Origin, Pattern, Shape};
use ranktrace_model::snapshot::{Action, Collective, ObjectState};
use ranktrace_model::{Function, Object};
use rustc_hash::FxHashMap;

use super::scene::Scene;
use super::{Choice, Communicator, Mismatch};

/// When each pending collective began, by world rank, identity and number.
pub(super) type Pending = FxHashMap<(u32, u64, u64), i64>;

pub(super) fn pending(scene: &Scene) -> Pending {
    let ranks = scene.parties.iter().filter(|party| party.member.is_rank());
    let of_ranks = ranks.flat_map(|party| {
        party.operations().iter().filter_map(move |operation| {
            let Action::Collective { number } = operation.action else { return None };
            Some(((party.member.rank, party.object(operation.object)?.object.identity, number), operation.since_ns))
        })
    });
    of_ranks.collect()
}

/// The arguments of a rank's collective with this number, if it has come so far and still remembers.
pub(super) fn recall(state: &ObjectState, number: u64) -> Option<Collective> {
    state.recent.iter().rev().nth(usize::try_from(state.collectives.checked_sub(number)?).ok()?).copied()
}

/// Whose entry a call cannot return without, whatever the MPI.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needs {
    /// Of an intercommunicator, the other side's.
    Everybody,
    Root(u32),
    /// The standard lets it return early, and lets it wait.
    Perhaps,
}

pub(super) fn needs(collective: Collective, rank: u32) -> Needs {
    let spec = collective.call.spec();
    let has_data = collective.size.is_some_and(|size| size > 0);
    match (spec.shape, collective.root.rank()) {
        (Shape::Create(Origin::Copy(_) | Origin::Child), _) => Needs::Everybody,
        (Shape::Collective(Pattern::Barrier), _) if spec.group == Group::Collective => Needs::Everybody,
        _ if !has_data || spec.position(Argument::Counts).or(spec.position(Argument::RCounts)).is_some() => {
            Needs::Perhaps
        }
        (
            Shape::Collective(Pattern::Allgather | Pattern::Alltoall | Pattern::Allreduce | Pattern::ReduceScatter),
            _,
        ) => Needs::Everybody,
        (Shape::Collective(Pattern::Gather | Pattern::Reduce), Some(root)) if root == rank => Needs::Everybody,
        (Shape::Collective(Pattern::Bcast | Pattern::Scatter), Some(root)) if root != rank => Needs::Root(root),
        _ => Needs::Perhaps,
    }
}

/// Forms of one call that may meet each other have one name.
fn kind(call: Function) -> &'static str {
    call.name().trim_end_matches("_c").trim_end_matches("_with_info")
}

/// The ranks by what they chose, in the first respect in which they differ. Empty if they agree.
fn camps(entries: &[(u32, Collective)]) -> Vec<(Choice, Vec<u32>)> {
    let respects: [fn(&Collective) -> Option<Choice>; 3] = [
        |collective| Some(Choice::Call(kind(collective.call))),
        |collective| collective.root.rank().map(Choice::Root),
        |collective| collective.size.map(Choice::Bytes),
    ];
    let split = |respect: fn(&Collective) -> Option<Choice>| {
        let mut camps = BTreeMap::<_, Vec<u32>>::new();
        for (rank, collective) in entries {
            if let Some(choice) = respect(collective) {
                camps.entry(choice).or_default().push(*rank);
            }
        }
        (camps.len() > 1).then(|| camps.into_iter().sorted_by_key(|(_, ranks)| ranks[0]).collect())
    };
    respects.into_iter().find_map(split).unwrap_or_default()
}

/// All lists are of world ranks, in order.
pub(super) struct Meeting {
    pub members: Arc<[u32]>,
    /// They have not entered it yet.
    pub absent: Arc<[u32]>,
    /// They have entered it, and not seen it complete.
    pub inside: Vec<u32>,
    /// Nothing is known of them.
    pub unknown: Arc<[u32]>,
    /// Some members are of another world.
    pub has_outsiders: bool,
    /// Somebody has left a call that needs everybody, which not everybody made. So the MPI has paired calls with
    /// different numbers, as it may after a stray `MPI_Bcast`, and the numbers prove little.
    pub is_out_of_step: bool,
    pub camps: Vec<(Choice, Vec<u32>)>,
    /// The first collective on which they are known to disagree, if they do on this one.
    pub mismatch: Option<Mismatch>,
}

impl Meeting {
    pub fn of(scene: &Scene, pending: &Pending, object: &Object, number: u64) -> Self {
        let peers: Vec<_> =
            [&object.members].into_iter().chain(&object.remote).flat_map(|side| scene.peers(side)).collect();
        let members: Arc<[u32]> = peers.iter().filter_map(|peer| peer.rank()).sorted().collect();
        let state = |&rank: &u32| {
            scene.rank(rank).and_then(|party| party.state_of(object.identity)).map(|state| (rank, state)).ok_or(rank)
        };
        let (states, unknown): (Vec<_>, Vec<_>) = members.iter().map(state).partition_result();
        let is_inside = |rank: u32, number| pending.contains_key(&(rank, object.identity, number));
        let entries = |number| -> Vec<_> {
            states.iter().filter_map(|&(rank, state)| Some((rank, recall(state, number)?))).collect()
        };
        let absent: Arc<[u32]> =
            states.iter().filter(|(_, state)| state.collectives < number).map(|&(rank, _)| rank).collect();
        let present = entries(number);
        let camps = camps(&present);
        let has_left_early = |&(rank, collective): &(u32, Collective)| {
            !is_inside(rank, number) && needs(collective, rank) == Needs::Everybody
        };
        let mismatch = (!camps.is_empty()).then(|| {
            let remembered = (1..=number).rev().map(|number| (number, entries(number)));
            let remembered = remembered.take_while(|(_, entries)| entries.len() > 1);
            let disputes = remembered.map(|(number, entries)| (number, self::camps(&entries), entries[0].1.call));
            let (number, camps, call) = disputes.filter(|(_, camps, _)| !camps.is_empty()).last()?;
            let before = entries(number - 1);
            let is_done = before.len() == peers.len() && before.iter().all(|&(rank, _)| !is_inside(rank, number - 1));
            Some(Mismatch {
                communicator: Communicator::of(object),
                number,
                call: kind(call),
                previous: before.first().filter(|_| is_done).map(|(_, collective)| kind(collective.call)),
                gone_on: camps
                    .iter()
                    .flat_map(|(_, ranks)| ranks)
                    .copied()
                    .filter(|&rank| !is_inside(rank, number))
                    .sorted()
                    .collect(),
                absent: states.iter().filter(|(_, state)| state.collectives < number).map(|&(rank, _)| rank).collect(),
                camps,
            })
        });
        Self {
            inside: members.iter().copied().filter(|&rank| is_inside(rank, number)).collect(),
            unknown: unknown.into(),
            has_outsiders: members.len() < peers.len(),
            is_out_of_step: (!camps.is_empty() || (!absent.is_empty() && object.remote.is_none()))
                && present.iter().any(has_left_early),
            mismatch: mismatch.flatten(),
            members,
            absent,
            camps,
        }
    }
}
