//! Sorts processes into runs, from their headers alone.

use std::collections::BTreeMap;
use std::hash::Hash;

use itertools::Itertools;
use ranktrace_model::ProcessId;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::run::{Member, Run};

/// How far apart two hosts' wall clocks may be for ranks with no job id to count as simultaneous.
const CLOCK_SLACK_NS: i64 = 2_000_000_000;

/// Ranks that are known to be of one world.
struct Part {
    members: Vec<Member>,
    ranks: FxHashSet<u32>,
    start: i64,
    end: i64,
}

impl Part {
    fn of(member: Member) -> Self {
        let (start, end) = member.lifetime();
        Self { ranks: FxHashSet::from_iter([member.rank]), members: vec![member], start, end }
    }

    /// `later` starts no earlier than `self`.
    fn admits(&self, later: &Self) -> bool {
        let (first, other) = (&self.members[0], &later.members[0]);
        let named = first.header.world.as_ref().is_some_and(|world| world.job.is_some());
        let slack = if first.machine() == other.machine() { 0 } else { CLOCK_SLACK_NS };
        (named || later.start <= self.end.saturating_add(slack)) && self.ranks.is_disjoint(&later.ranks)
    }
}

/// Joins each part to the latest one before it that has the same key and admits it.
fn join<K: Hash + Eq>(parts: Vec<Part>, key: impl Fn(&Member) -> K) -> Vec<Part> {
    let mut joined: Vec<Part> = Vec::new();
    let mut unfinished = FxHashMap::<_, Vec<usize>>::default();
    for part in parts {
        let world = part.members[0].header.world.clone().unwrap_or_default();
        let candidates = unfinished.entry((world.job, world.size, key(&part.members[0]))).or_default();
        let at = match candidates.iter().rev().find(|&&at| joined[at].admits(&part)) {
            Some(&at) => {
                joined[at].members.extend(part.members);
                joined[at].ranks.extend(part.ranks);
                joined[at].end = joined[at].end.max(part.end);
                at
            }
            None => {
                candidates.push(joined.len());
                joined.push(part);
                joined.len() - 1
            }
        };
        if joined[at].ranks.len() == world.size as usize {
            candidates.retain(|&other| other != at);
        }
    }
    joined
}

/// With no job id, hosts whose wall clocks are far apart leave a world in parts that never seem to overlap. They are
/// joined if there is no doubt: they alone are incomplete, they make up the world exactly, and no two share a machine.
fn join_across_clocks(parts: Vec<Part>) -> Vec<Part> {
    let size = |part: &Part| part.members[0].header.world.as_ref().map_or(0, |world| world.size) as usize;
    let is_unnamed = |part: &Part| part.members[0].header.world.as_ref().is_some_and(|world| world.job.is_none());
    let (pieces, mut parts): (Vec<_>, Vec<_>) =
        parts.into_iter().partition(|part| is_unnamed(part) && part.ranks.len() < size(part));
    for (size, pieces) in pieces.into_iter().into_group_map_by(size).into_iter().sorted_by_key(|&(size, _)| size) {
        let ranks: FxHashSet<u32> = pieces.iter().flat_map(|piece| &piece.ranks).copied().collect();
        let is_exact = ranks.len() == size && pieces.iter().map(|piece| piece.ranks.len()).sum::<usize>() == size;
        if is_exact && pieces.iter().flat_map(|piece| piece.members.iter().map(Member::machine).unique()).all_unique() {
            let (start, end) = (pieces[0].start, pieces[0].end);
            let members = pieces.into_iter().flat_map(|piece| piece.members).collect();
            parts.push(Part { members, ranks, start, end });
        } else {
            parts.extend(pieces);
        }
    }
    parts
}

/// The process itself, for it may have called `exec`, and then its ancestors, nearest first.
fn lineage(member: &Member) -> impl Iterator<Item = ProcessId> {
    [member.header.id, member.header.parent].into_iter().chain(member.header.ancestors.iter().copied())
}

/// Leaves out the processes that made no call and only served others that were recorded: a wrapper such as `timeout`, a
/// program's earlier self before an `exec`, or a command beside an MPI job.
fn without_bystanders(mut members: Vec<Member>) -> Vec<Member> {
    let on_machine = |member: &Member, id| (member.machine().to_owned(), id);
    let ancestors = members.iter().flat_map(|member| lineage(member).skip(1).map(|id| on_machine(member, id)));
    let ancestors: FxHashSet<_> = ancestors.collect();
    let latest =
        members.iter().map(|it| (on_machine(it, it.header.id), it.header.started_ns)).into_grouping_map().max();
    let ranks = members.iter().filter(|member| member.is_rank()).map(Member::lifetime).collect_vec();
    members.retain(|member| {
        let (key, (start, end)) = (on_machine(member, member.header.id), member.lifetime());
        let is_beside_a_job = || ranks.iter().any(|&(from, to)| start <= to && from <= end);
        !member.header.is_bare
            || member.is_rank()
            || !(ancestors.contains(&key) || latest[&key] > member.header.started_ns || is_beside_a_job())
    });
    members
}

pub fn group(members: Vec<Member>) -> Vec<Vec<Member>> {
    let (mut ranks, mut others): (Vec<_>, Vec<_>) = without_bystanders(members).into_iter().partition(Member::is_rank);
    ranks.sort_by_key(Member::lifetime);
    // Closest kin first, which keeps two simultaneous jobs of one size apart.
    let parts = join(ranks.into_iter().map(Part::of).collect(), |rank| (rank.machine().to_owned(), rank.header.parent));
    let parts = join(parts, |rank| (rank.machine().to_owned(), rank.header.ancestors.get(1).copied()));
    let parts = join(join(parts, Member::root), |_| ());
    let parts = join_across_clocks(parts);
    let mut runs: Vec<_> = parts.into_iter().map(|part| part.members).collect();

    let mut places = FxHashMap::default();
    for (at, run) in runs.iter().enumerate() {
        places.extend(run.iter().map(|rank| ((rank.machine().to_owned(), rank.header.id), (at, rank.rank))));
    }
    let mut trees = BTreeMap::<_, Vec<Member>>::new();
    others.sort_by_key(Member::lifetime);
    for mut member in others {
        let place = lineage(&member).find_map(|id| places.get(&(member.machine().to_owned(), id)).copied());
        match place {
            Some((at, rank)) => {
                member.rank = rank;
                places.insert((member.machine().to_owned(), member.header.id), (at, rank));
                runs[at].push(member);
            }
            None => trees.entry(member.root()).or_default().push(member),
        }
    }
    runs.extend(trees.into_values());
    runs
}

/// Marks one-rank jobs that ran side by side: the sign of a launcher from another MPI. `runs` are in order of start.
pub fn mark_one_rank_jobs(runs: &mut [Run]) {
    let mut singles: Vec<_> = runs.iter_mut().filter(|run| !run.is_mpe() && run.world_size() == Some(1)).collect();
    let mut rest = singles.as_mut_slice();
    while let Some(first) = rest.first() {
        let mut end = first.ended_ns;
        let overlapping = rest[1..].iter().take_while(|run| {
            let overlaps = run.started_ns < end;
            end = end.max(run.ended_ns);
            overlaps
        });
        let count = 1 + overlapping.count();
        let (together, later) = rest.split_at_mut(count);
        together.iter_mut().for_each(|run| run.one_rank_jobs = count);
        rest = later;
    }
}
