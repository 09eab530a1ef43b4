//! The processes of a run as their snapshots show them, indexed for the questions that the other modules ask.

use std::ops::Range;

use ranktrace_model::snapshot::{Awaits, Extent, ObjectState, Operation, Place, Snapshot, Thread};
use ranktrace_model::{Function, Members, Object, ObjectId, Peer, Site, SiteId};
use ranktrace_trace::{Member, Run};
use rustc_hash::FxHashMap;

/// How long a wait must have stood to count.
pub(super) const STOOD_NS: i64 = 1_000_000_000;

pub(super) struct Party<'a> {
    pub member: &'a Member,
    pub snapshot: Option<&'a Snapshot>,
    pub is_running: bool,
    /// Its indices in [`Scene::strands`]. None, if it ended normally.
    pub strands: Range<usize>,
    /// When its host's first process started, on the run's clock.
    pub host_start_ns: i64,
    by_id: FxHashMap<ObjectId, &'a ObjectState>,
    by_identity: FxHashMap<u64, &'a ObjectState>,
}

impl<'a> Party<'a> {
    /// Its snapshot, if that is whole and current, and its counts are exact.
    pub fn sure(&self) -> Option<&'a Snapshot> {
        self.current().filter(|snapshot| snapshot.extent == Extent::Whole)
    }

    /// Its snapshot, if that has missed no event.
    pub fn current(&self) -> Option<&'a Snapshot> {
        self.snapshot.filter(|snapshot| !snapshot.lossy && !self.member.outlived_its_trace())
    }

    pub fn is_dead(&self) -> bool {
        !self.is_running && !self.member.ended_normally() && !self.member.outlived_its_trace()
    }

    pub fn site(&self, id: SiteId) -> Option<&'a Site> {
        let sites = &self.snapshot?.sites;
        sites.get(sites.binary_search_by_key(&id, |site| site.id).ok()?)
    }

    pub fn call(&self, id: SiteId) -> Option<Function> {
        Some(self.site(id)?.call)
    }

    pub fn object(&self, id: ObjectId) -> Option<&'a ObjectState> {
        self.by_id.get(&id).copied()
    }

    /// What it has done on an object, if that is known for sure.
    pub fn state_of(&self, identity: u64) -> Option<&'a ObjectState> {
        self.sure().and(self.by_identity.get(&identity).copied())
    }

    /// By its own clock, up to its last sign of life.
    pub fn ns_since(&self, since_ns: i64) -> i64 {
        self.member.header.heartbeat_ns.saturating_sub(since_ns).max(0)
    }

    pub fn operations(&self) -> &'a [Operation] {
        self.snapshot.map_or(&[], |snapshot| &snapshot.operations)
    }
}

/// A thread of a party.
#[derive(Clone, Copy)]
pub(super) struct Strand<'a> {
    pub party: usize,
    pub thread: &'a Thread,
    /// The call that it is in, and what that waits for.
    pub open: Option<(Function, &'a Awaits)>,
    pub has_stood: bool,
}

impl Strand<'_> {
    pub fn is_in(&self, test: impl Fn(Function) -> bool) -> bool {
        self.open.is_some_and(|(call, _)| test(call))
    }
}

pub(super) struct Scene<'a> {
    /// As the run's members.
    pub parties: Vec<Party<'a>>,
    pub strands: Vec<Strand<'a>>,
    /// 0 without MPI.
    pub size: u32,
    pub machines: usize,
    ranks: FxHashMap<u32, usize>,
    tids: FxHashMap<(&'a str, u32), Vec<usize>>,
}

impl<'a> Scene<'a> {
    pub fn of(run: &'a Run) -> Self {
        let mut starts = FxHashMap::<&str, i64>::default();
        for member in &run.members {
            let start = starts.entry(member.machine()).or_insert(i64::MAX);
            *start = member.started_ns().min(*start);
        }
        let (parties, strands, ranks, tids) = Default::default();
        let mut scene =
            Self { parties, strands, size: run.world_size().unwrap_or(0), machines: starts.len(), ranks, tids };
        run.members.iter().for_each(|member| scene.add(member, starts[member.machine()]));
        scene
    }

    fn add(&mut self, member: &'a Member, host_start_ns: i64) {
        let (at, snapshot) = (self.parties.len(), member.snapshot.as_deref());
        let objects = || snapshot.into_iter().flat_map(|snapshot| &snapshot.objects);
        let mut party = Party {
            member,
            snapshot,
            is_running: member.is_running(),
            strands: self.strands.len()..self.strands.len(),
            host_start_ns,
            by_id: objects().map(|state| (state.object.id, state)).collect(),
            by_identity: objects().map(|state| (state.object.identity, state)).collect(),
        };
        for thread in snapshot.filter(|_| !member.ended_normally()).into_iter().flat_map(|all| &all.threads) {
            let open = match &thread.place {
                Place::In { site, awaits } => party.call(*site).map(|call| (call, awaits)),
                _ => None,
            };
            let has_stood = party.ns_since(thread.since_ns) >= STOOD_NS;
            self.tids.entry((member.machine(), thread.tid)).or_default().push(self.strands.len());
            self.strands.push(Strand { party: at, thread, open, has_stood });
        }
        party.strands.end = self.strands.len();
        self.ranks.extend(member.is_rank().then_some((member.rank, at)));
        self.parties.push(party);
    }

    pub fn index_of(&self, rank: u32) -> Option<usize> {
        self.ranks.get(&rank).copied()
    }

    pub fn rank(&self, rank: u32) -> Option<&Party<'a>> {
        Some(&self.parties[self.index_of(rank)?])
    }

    /// Those whose end decides how the run ended: the ranks, or without MPI the first process.
    pub fn principals(&self) -> &[Party<'a>] {
        &self.parties[..self.ranks.len().max(1).min(self.parties.len())]
    }

    /// The strand of a thread that a party knows by its tid: one of its own, or else the only one on its host.
    pub fn strand_of(&self, party: usize, tid: u32) -> Option<usize> {
        let found = self.tids.get(&(self.parties[party].member.machine(), tid))?;
        let own = found.iter().copied().find(|&strand| self.strands[strand].party == party);
        own.or((found.len() == 1).then(|| found[0]))
    }

    /// The strand in `MPI_Finalize`.
    pub fn finalizing(&self, party: &Party) -> Option<&Strand<'a>> {
        self.strands[party.strands.clone()].iter().find(|strand| strand.is_in(|call| call == Function::MPI_Finalize))
    }

    pub fn has_finalized(&self, party: &Party) -> bool {
        party.member.is_done_with_mpi() || self.finalizing(party).is_some()
    }

    /// A group's members. Any that are no ranks of this world are [`Peer::OUTSIDE`].
    pub fn peers(&self, group: &Members) -> impl Iterator<Item = Peer> {
        // A group that is larger than the world holds an outsider among so many.
        let members = (0..group.size().min(self.size + 1)).filter_map(|at| group.get(at));
        members.map(|peer| if peer.rank().is_some_and(|rank| rank < self.size) { peer } else { Peer::OUTSIDE })
    }
}

/// Those whom a member exchanges with.
pub(super) fn partners(object: &Object) -> &Members {
    object.remote.as_ref().unwrap_or(&object.members)
}

/// The same for all members on one side of a communicator.
pub(super) type Side = (u64, Option<Peer>);

pub(super) fn side(object: &Object) -> Side {
    (object.identity, object.members.get(0))
}
