//! Communicators, windows and files, and the ranks that are their members.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::function::{Function, Kind};
use crate::ids::{CommRank, ObjectId, WorldRank};

/// A communicator, window or file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    /// The same in all member processes, and for no other object of the run.
    pub identity: u64,
    pub kind: Kind,
    /// `None` for the predefined communicators, and for objects whose creation was not seen.
    pub made_by: Option<Function>,
    pub members: Members,
    /// The other side of an intercommunicator.
    pub remote: Option<Members>,
    /// The ranks to which this one sends in a neighbourhood collective. Format 1 does not say.
    pub destinations: Vec<WorldRank>,
    /// The name that the program has given it. Only snapshots and ledgers have that.
    pub name: Option<String>,
}

impl Object {
    /// The `identity` of `MPI_COMM_WORLD`.
    pub const WORLD: u64 = 0;

    /// The same in all members, and for all objects that one function makes with the same members. Sums by family stay
    /// few where objects come and go. `None` if its creation was not seen, so that its members may not agree on it.
    pub fn family(&self) -> Option<u64> {
        let hash = |members: &Members| FxBuildHasher.hash_one((members, self.made_by.map(|it| it.plain_form().name())));
        let groups = hash(&self.members).wrapping_add(self.remote.as_ref().map_or(0, hash));
        (self.made_by.is_some() || self.identity == Self::WORLD).then_some(groups)
    }
}

/// The world ranks of a group's members in order, as arithmetic runs: most groups are one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Members(Vec<Run>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Run {
    /// The group ranks that the run covers.
    start: u32,
    end: u32,
    first: i32,
    step: i32,
}

impl Run {
    #[inline(always)]
    fn at(&self, rank: u32) -> i32 {
        self.first.wrapping_add(self.step.wrapping_mul(rank.wrapping_sub(self.start) as i32))
    }
}

impl Members {
    /// The rank in the group of the member with this world rank.
    pub fn position(&self, member: WorldRank) -> Option<u32> {
        self.0.iter().find_map(|run| {
            let (distance, step) = (i64::from(member.0) - i64::from(run.first), i64::from(run.step));
            let rank = u32::try_from(distance.checked_div(step).unwrap_or(0)).ok()?.checked_add(run.start)?;
            (rank < run.end && run.at(rank) == member.0).then_some(rank)
        })
    }

    pub fn size(&self) -> u32 {
        self.0.last().map_or(0, |run| run.end)
    }

    /// The world rank of the member with this rank in the group.
    #[inline(always)]
    pub fn get(&self, rank: CommRank) -> Option<WorldRank> {
        let Ok(rank) = u32::try_from(rank.0) else { return Some(WorldRank(rank.0)) };
        let run = match self.0.as_slice() {
            [only] => only,
            runs => runs.get(runs.partition_point(|run| run.end <= rank))?,
        };
        (rank < run.end).then(|| WorldRank(run.at(rank)))
    }
}

impl FromIterator<WorldRank> for Members {
    fn from_iter<I: IntoIterator<Item = WorldRank>>(peers: I) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (rank, WorldRank(peer)) in (0..).zip(peers) {
            match runs.last_mut() {
                Some(run) if run.start + 1 == rank => (run.step, run.end) = (peer.wrapping_sub(run.first), rank + 1),
                Some(run) if run.at(rank) == peer => run.end = rank + 1,
                _ => runs.push(Run { start: rank, end: rank + 1, first: peer, step: 0 }),
            }
        }
        Self(runs)
    }
}
