//! The processes of a run as their snapshots show them, indexed for the questions that the other modules ask.

use std::ops::Range;

use itertools::Itertools;
use ranktrace_model::snapshot::{self, Awaits, Extent, Location, ObjectState, Operation, Snapshot};
use ranktrace_model::{CommRank, Function, Members, Object, ObjectId, SiteId, WorldRank};
use ranktrace_trace::{Member, Run};
use rustc_hash::FxHashMap;

use crate::status::Who;

/// A thread is stalled once it has been in one place for this long. Shorter waits are never taken for a hang.
pub(crate) const STALLED_NS: i64 = 1_000_000_000;

pub(crate) struct Process<'a> {
    pub member: &'a Member,
    pub snapshot: Option<&'a Snapshot>,
    pub is_running: bool,
    /// The indices of its threads in [`JobState::threads`]. It has none if it ended normally.
    pub threads: Range<usize>,
    /// When its host's first process started, on the run's clock.
    pub host_start_ns: i64,
    by_id: FxHashMap<ObjectId, &'a ObjectState>,
    by_identity: FxHashMap<u64, &'a ObjectState>,
}

impl<'a> Process<'a> {
    /// The snapshot, if it is whole and current, and its counts are exact.
    pub fn whole_snapshot(&self) -> Option<&'a Snapshot> {
        self.current_snapshot().filter(|snapshot| snapshot.extent == Extent::Whole)
    }

    /// The snapshot, if it has missed no event.
    pub fn current_snapshot(&self) -> Option<&'a Snapshot> {
        self.snapshot.filter(|snapshot| !snapshot.lossy && !self.member.outlived_its_trace())
    }

    pub fn who(&self) -> Who {
        let (header, rank) = (&self.member.header, self.member.is_rank().then_some(self.member.rank));
        Who { rank, host: header.host.clone(), pid: header.id.pid, thread: None }
    }

    pub fn is_dead(&self) -> bool {
        !self.is_running && !self.member.ended_normally() && !self.member.outlived_its_trace()
    }

    pub fn function(&self, id: SiteId) -> Option<Function> {
        Some(self.snapshot?.site(id)?.call)
    }

    pub fn object(&self, id: ObjectId) -> Option<&'a ObjectState> {
        self.by_id.get(&id).copied()
    }

    /// What the process has done on an object, if that is known for sure.
    pub fn state_of(&self, identity: u64) -> Option<&'a ObjectState> {
        self.whole_snapshot().and(self.by_identity.get(&identity).copied())
    }

    /// The time from `since_ns` to the process's last heartbeat, both by its own clock.
    pub fn ns_since(&self, since_ns: i64) -> i64 {
        self.member.header.heartbeat_ns.saturating_sub(since_ns).max(0)
    }

    pub fn operations(&self) -> &'a [Operation] {
        self.snapshot.map_or(&[], |snapshot| &snapshot.operations)
    }
}

pub(crate) struct Thread<'a> {
    pub process: usize,
    pub snapshot: &'a snapshot::Thread,
    /// The function that the thread is in, and what that call waits for.
    pub open: Option<(Function, &'a Awaits)>,
    pub is_stalled: bool,
}

impl Thread<'_> {
    pub fn is_in(&self, test: impl Fn(Function) -> bool) -> bool {
        self.open.is_some_and(|(function, _)| test(function))
    }
}

#[derive(Default)]
pub(crate) struct JobState<'a> {
    /// In the order of the run's members.
    pub processes: Vec<Process<'a>>,
    pub threads: Vec<Thread<'a>>,
    /// The size of `MPI_COMM_WORLD`, or 0 without MPI.
    pub size: u32,
    pub machines: usize,
    ranks: FxHashMap<u32, usize>,
    tids: FxHashMap<(&'a str, u32), Vec<usize>>,
}

impl<'a> JobState<'a> {
    pub fn of(run: &'a Run) -> Self {
        let starts = run.members.iter().map(|member| (member.machine(), member.started_ns())).into_grouping_map().min();
        let mut job = Self { size: run.world_size().unwrap_or(0), machines: starts.len(), ..Self::default() };
        run.members.iter().for_each(|member| job.add(member, starts[member.machine()]));
        job
    }

    fn add(&mut self, member: &'a Member, host_start_ns: i64) {
        let (at, snapshot) = (self.processes.len(), member.snapshot.as_deref());
        let objects = || snapshot.into_iter().flat_map(|snapshot| &snapshot.objects);
        let mut process = Process {
            member,
            snapshot,
            is_running: member.is_running(),
            threads: self.threads.len()..self.threads.len(),
            host_start_ns,
            by_id: objects().map(|state| (state.object.id, state)).collect(),
            by_identity: objects().map(|state| (state.object.identity, state)).collect(),
        };
        for thread in snapshot.filter(|_| !member.ended_normally()).into_iter().flat_map(|all| &all.threads) {
            let open = match &thread.location {
                Location::In { site, awaits } => process.function(*site).map(|function| (function, awaits)),
                _ => None,
            };
            let is_stalled = process.ns_since(thread.since_ns) >= STALLED_NS;
            self.tids.entry((member.machine(), thread.tid)).or_default().push(self.threads.len());
            self.threads.push(Thread { process: at, snapshot: thread, open, is_stalled });
        }
        process.threads.end = self.threads.len();
        self.ranks.extend(member.is_rank().then_some((member.rank, at)));
        self.processes.push(process);
    }

    /// The processes that are ranks, each with its index.
    pub fn ranks(&self) -> impl Iterator<Item = (usize, &Process<'a>)> {
        self.processes.iter().enumerate().filter(|(_, process)| process.member.is_rank())
    }

    pub fn process_of(&self, thread: usize) -> &Process<'a> {
        &self.processes[self.threads[thread].process]
    }

    pub fn threads_of(&self, process: &Process) -> &[Thread<'a>] {
        &self.threads[process.threads.clone()]
    }

    pub fn who(&self, thread: usize) -> Who {
        let (process, snapshot::Thread { thread, tid, .. }) = (self.process_of(thread), self.threads[thread].snapshot);
        Who { thread: (process.threads.len() > 1 || self.size == 0).then_some((*thread, *tid)), ..process.who() }
    }

    pub fn index_of(&self, rank: u32) -> Option<usize> {
        self.ranks.get(&rank).copied()
    }

    pub fn rank(&self, rank: u32) -> Option<&Process<'a>> {
        Some(&self.processes[self.index_of(rank)?])
    }

    /// The processes whose end decides how the run ended: the ranks, or without MPI the first process.
    pub fn main_processes(&self) -> &[Process<'a>] {
        &self.processes[..self.ranks.len().max(1).min(self.processes.len())]
    }

    /// The thread that a process knows by this tid: one of its own, or else the only one on its host.
    pub fn thread_by_tid(&self, process: usize, tid: u32) -> Option<usize> {
        let found = self.tids.get(&(self.processes[process].member.machine(), tid))?;
        let own = found.iter().copied().find(|&thread| self.threads[thread].process == process);
        own.or((found.len() == 1).then(|| found[0]))
    }

    /// The process's thread that is in `MPI_Finalize`.
    pub fn finalizing(&self, process: &Process) -> Option<&Thread<'a>> {
        self.threads_of(process).iter().find(|thread| thread.is_in(|function| function == Function::MPI_Finalize))
    }

    pub fn has_finalized(&self, process: &Process) -> bool {
        process.member.header.state.is_done_with_mpi() || self.finalizing(process).is_some()
    }

    /// A group's members. Any that are no ranks of this world are [`WorldRank::OUTSIDE`].
    pub fn peers(&self, group: &Members) -> impl Iterator<Item = WorldRank> {
        // A group that is larger than the world has an outsider among its first `size + 1` members, so the rest are not
        // needed.
        let members = (0..group.size().min(self.size + 1)).filter_map(|at| group.get(CommRank(at as i32)));
        members.map(|peer| if peer.rank().is_some_and(|rank| rank < self.size) { peer } else { WorldRank::OUTSIDE })
    }
}

/// The group with which a member exchanges messages: for an intercommunicator, the remote one.
pub(crate) fn partners(object: &Object) -> &Members {
    object.remote.as_ref().unwrap_or(&object.members)
}

/// Identifies a communicator and, if it is an intercommunicator, one of its two groups.
pub(crate) type CommSide = (u64, Option<WorldRank>);

pub(crate) fn side(object: &Object) -> CommSide {
    (object.identity, object.members.get(CommRank(0)))
}

/// The time during which several waits all lasted. Hosts' clocks differ, so each end is kept twice: by the wall clocks,
/// and as if all hosts had started together. On one host, both are exact.
#[derive(Clone, Copy)]
pub(crate) struct Overlap {
    pub since_ns: [i64; 2],
    pub until_ns: [i64; 2],
    pub has_death: bool,
}

impl Overlap {
    pub const ALWAYS: Self = Self { since_ns: [i64::MIN; 2], until_ns: [i64::MAX; 2], has_death: false };

    fn both(process: &Process, ns: i64) -> [i64; 2] {
        let ns = process.member.on_run_clock(ns);
        [ns, ns.saturating_sub(process.host_start_ns)]
    }

    /// Begins at `since_ns` by the process's clock, and never ends.
    pub fn from(process: &Process, since_ns: i64) -> Self {
        Self { since_ns: Self::both(process, since_ns), ..Self::ALWAYS }
    }

    /// Lasts from `since_ns` to the process's last heartbeat.
    pub fn of(process: &Process, since_ns: i64) -> Self {
        let until_ns = Self::both(process, process.member.header.heartbeat_ns);
        Self { until_ns, has_death: process.is_dead(), ..Self::from(process, since_ns) }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            since_ns: [0, 1].map(|clock| self.since_ns[clock].max(other.since_ns[clock])),
            until_ns: [0, 1].map(|clock| self.until_ns[clock].min(other.until_ns[clock])),
            has_death: self.has_death || other.has_death,
        }
    }

    pub fn is_long(self) -> bool {
        (0..2).any(|clock| self.until_ns[clock].saturating_sub(self.since_ns[clock]) >= STALLED_NS)
    }
}
