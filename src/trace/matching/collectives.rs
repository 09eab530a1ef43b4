//! Brings together the members' calls of each collective: the nth on an object goes with every other member's nth.
//!
//! A collective of which any member's call was not seen gives no dependency, since that member may have been the last.

use std::collections::hash_map::Entry;

use ranktrace_model::function::{Argument, Pattern::*, Shape};
use ranktrace_model::{CommRank, Function, Object, WorldRank};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dependencies::{Dependencies, Dependency, End, Ending, Sink, WaitKind};

/// How many calls may wait for the other members, for each rank and in all, before the older ones are dropped.
const HELD_PER_RANK: u64 = 32;
const HELD: u64 = 1 << 16;

/// What one member knows of a communicator, window or file.
#[derive(Clone, Copy)]
pub struct Membership {
    pub identity: u64,
    /// The number of members, in both groups together.
    pub size: u32,
    /// Which group of an intercommunicator the member is in.
    pub side: Option<bool>,
}

impl From<&Object> for Membership {
    fn from(Object { identity, members, remote, .. }: &Object) -> Self {
        let size = members.size().saturating_add(remote.as_ref().map_or(0, |remote| remote.size()));
        Self {
            identity: *identity,
            size,
            side: remote.as_ref().map(|remote| members.get(CommRank(0)) < remote.get(CommRank(0))),
        }
    }
}

/// One member's part in a collective.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub entry: End,
    pub ending: Ending,
    pub root: WorldRank,
    pub has_data: bool,
    pub side: Option<bool>,
    /// It starts a persistent collective that may be a scan or a neighbourhood's: a start does not say which it is.
    pub is_ambiguous: bool,
}

#[derive(Default)]
pub(super) struct Collectives {
    /// By the object's identity and the collective's number on it, each with the serial number of its first arrival.
    open: FxHashMap<(u64, u64), (u64, Vec<Arrival>)>,
    /// The objects whose members' calls were out of step, as when only some exclude a function.
    out_of_step: FxHashSet<u64>,
    spare: Vec<Vec<Arrival>>,
    serial: u64,
    held: u64,
    limit: u64,
    /// How many calls were dropped because their members were out of step, and how many for the limit.
    dropped: u64,
    pub evicted: u64,
}

impl Collectives {
    pub fn new(ranks: usize) -> Self {
        Self { limit: HELD + HELD_PER_RANK * ranks as u64, ..Self::default() }
    }

    pub fn arrive<S: Sink>(&mut self, on: Membership, number: u64, arrival: Arrival, out: &mut Dependencies<S>) {
        if on.size < 2 || self.out_of_step.contains(&on.identity) {
            self.dropped += u64::from(on.size >= 2);
            return out.resolve(arrival.entry.rank, arrival.ending, None);
        }
        (self.serial, self.held) = (self.serial + 1, self.held + 1);
        let mut entry = match self.open.entry((on.identity, number)) {
            Entry::Occupied(entry) => entry,
            vacant => vacant.insert_entry((self.serial, self.spare.pop().unwrap_or_default())),
        };
        let arrivals = &mut entry.get_mut().1;
        arrivals.push(arrival);
        // Persistent collectives may be started in another order on each member.
        let shapes = [&arrivals[0], &arrival].map(|one| one.entry.function.spec().shape);
        if shapes[0] != shapes[1] && !shapes.contains(&Shape::Start) {
            self.out_of_step.insert(on.identity);
        }
        if arrivals.len() >= on.size as usize {
            let mut arrivals = entry.remove().1;
            self.held -= arrivals.len() as u64;
            match self.out_of_step.contains(&on.identity) {
                true => self.dropped += arrivals.len() as u64,
                false => conclude(on.identity, &arrivals, out),
            }
            arrivals.clear();
            if self.spare.len() < 16 {
                self.spare.push(arrivals);
            }
        } else if self.held > self.limit {
            let oldest = self.serial - self.limit / 2;
            let old = self.open.extract_if(|_, (serial, _)| *serial <= oldest);
            let calls: u64 = old.map(|(_, (_, arrivals))| arrivals.len() as u64).sum();
            (self.held, self.evicted) = (self.held - calls, self.evicted + calls);
        }
    }

    /// How many calls were of members that were out of step.
    pub fn out_of_step(&self) -> u64 {
        let left = self.open.iter().filter(|((identity, _), _)| self.out_of_step.contains(identity));
        self.dropped + left.map(|(_, (_, arrivals))| arrivals.len() as u64).sum::<u64>()
    }
}

/// `None` if the calls do not say who waits for whom.
fn kind_of(arrivals: &[Arrival], root: Option<&Arrival>) -> Option<WaitKind> {
    let shape = arrivals[0].entry.function.spec().shape;
    let agrees = |one: &Arrival| {
        let same_root = root.is_none_or(|root| one.root.0 == root.entry.rank as i32 || one.side.is_some());
        one.entry.function.spec().shape == shape && same_root && !one.is_ambiguous
    };
    if !arrivals.iter().all(agrees) {
        return None;
    }
    let with_data = arrivals.iter().filter(|one| one.has_data).count();
    Some(match (shape, root) {
        (Shape::Collective(Barrier), _) => WaitKind::WaitAtBarrier,
        (Shape::Collective(Bcast | Scatter), Some(_)) => WaitKind::LateBroadcast,
        (Shape::Collective(Reduce | Gather), Some(_)) => WaitKind::EarlyReduce,
        (Shape::Collective(Allreduce | Allgather | Alltoall | ReduceScatter), _) => WaitKind::WaitAtNxn,
        (Shape::Create(_) | Shape::Free(_), _) => WaitKind::WaitAtNxn,
        (Shape::Start, None) if with_data == 0 => WaitKind::WaitAtBarrier,
        (Shape::Start, None) => WaitKind::WaitAtNxn,
        (Shape::Start, Some(root)) if root.has_data && with_data == 1 => WaitKind::LateBroadcast,
        (Shape::Start, Some(_)) => WaitKind::EarlyReduce,
        _ => return None,
    })
}

/// Whether the standard, or the flow of data, lets no call that needs this one return before it is entered.
fn is_binding(arrival: &Arrival) -> bool {
    let spec = arrival.entry.function.spec();
    match spec.shape {
        Shape::Collective(Barrier) => matches!(arrival.entry.function, Function::MPI_Barrier | Function::MPI_Ibarrier),
        // With a count for each member, some may get nothing from this one.
        Shape::Collective(_) => arrival.has_data && !spec.has(Argument::Counts),
        _ => false,
    }
}

fn conclude<S: Sink>(identity: u64, arrivals: &[Arrival], out: &mut Dependencies<S>) {
    let root_rank = arrivals.iter().find_map(|one| one.root.rank());
    let root = root_rank.and_then(|rank| arrivals.iter().find(|one| one.entry.rank == rank));
    let Some(kind) = kind_of(arrivals, root) else {
        return arrivals.iter().for_each(|one| out.resolve(one.entry.rank, one.ending, None));
    };
    // On an intercommunicator, the others of the root's group take no part.
    let is_leaf = |one: &Arrival| Some(one.entry.rank) != root_rank && one.root.rank().is_some();
    let mut latest = |gives: &dyn Fn(&Arrival) -> bool| {
        let givers = || arrivals.iter().filter(|one| gives(one));
        let last = givers().max_by_key(|one| one.entry.call)?;
        let earlier = givers().filter(|one| one.entry.call != last.entry.call);
        earlier.for_each(|one| out.sink.gather(&one.entry, &last.entry));
        Some(Dependency { is_certain: is_binding(last), ..Dependency::on(last.entry, kind) })
    };
    let is_inter = arrivals[0].side.is_some();
    // For the root and the others, or for the two groups.
    let needs = match kind {
        WaitKind::LateBroadcast => [None, latest(&|one| Some(one.entry.rank) == root_rank)],
        WaitKind::EarlyReduce => [latest(&is_leaf), None],
        _ if is_inter => [true, false].map(|side| latest(&|one| one.side == Some(side))),
        _ => [latest(&|_| true); 2],
    };
    let is_rooted = matches!(kind, WaitKind::LateBroadcast | WaitKind::EarlyReduce);
    let returned = |one: &Arrival| match one.ending {
        Ending::In(completion) => Some((one.entry.rank, one.entry.ns, completion.end.ns)),
        _ => None,
    };
    let meets = !is_rooted && !is_inter && returned(&arrivals[0]).is_some();
    let meeting = meets.then_some(identity);
    if meets && arrivals.iter().all(is_binding) {
        out.sink.synchronise(&mut arrivals.iter().filter_map(returned));
    }
    for one in arrivals {
        let need = match is_rooted {
            true if is_leaf(one) => needs[1],
            true => needs[0].filter(|_| Some(one.entry.rank) == root_rank),
            false => needs[usize::from(one.side == Some(true))],
        };
        out.resolve(one.entry.rank, one.ending, need.map(|need| Dependency { meeting, ..need }));
    }
}
