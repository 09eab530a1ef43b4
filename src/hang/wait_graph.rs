//! Turns each thread's open call into a node of the wait-for graph. Whatever is in doubt is free.
//!
//! Snapshots are not taken at the same time, and need not be. Suppose that a set of threads is blocked here and yet
//! goes on, and take the first of them to do so. Another thread of the set must have released it. Had that happened
//! before the other's snapshot, the snapshot would count it; had it happened after, the other would have gone on first.

use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::function::{Pattern, Shape};
use ranktrace_model::snapshot::{Action, Awaits, Location, ObjectState};
use ranktrace_model::{Function, Object, Paradigm, Role, WorldRank};
use rustc_hash::FxHashMap;

use crate::collectives::{CollectiveInstance, Pending, Prerequisite, entered, needs, pending};
use crate::graph::{Graph, Node};
use crate::job_state::{CommSide, JobState, Overlap, Process, STALLED_NS, Thread, partners, side};
use crate::message_queues::{MatchState, MessageQueues};
use crate::status::{Choice, Mismatch};

/// A transfer of fewer bytes than this in all does not explain a wait of a second.
const QUICK_BYTES: u64 = 1 << 20;
/// The most open collectives that are examined on one communicator, since each takes a pass over the members. A job has
/// more only while it makes progress.
const MAX_COLLECTIVES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Certainty {
    Proved,
    /// Assumes that threads which have never called MPI stay out of it, that conditions and semaphores are signalled
    /// only from within their process, that only its holder unlocks a mutex, and that any mismatch is final.
    Suspected,
}

/// The world ranks that a call waits for, in order.
#[derive(Clone)]
pub(crate) enum Peers {
    One(u32),
    All(Arc<[u32]>),
    /// Any of them will do.
    Any(Arc<[u32]>),
}

impl Peers {
    pub fn ranks(&self) -> &[u32] {
        match self {
            Self::One(rank) => std::slice::from_ref(rank),
            Self::All(ranks) | Self::Any(ranks) => ranks,
        }
    }
}

/// The ranks of all these lists, in order. A list that many waiters share is read once.
pub(crate) fn union<'a>(peers: impl IntoIterator<Item = &'a Peers>) -> Vec<u32> {
    let lists = peers.into_iter().map(Peers::ranks).unique_by(|ranks| ranks.as_ptr());
    lists.flatten().copied().sorted_unstable().dedup().collect()
}

/// What a thread seems to wait for, proved or not.
#[derive(Clone, Default)]
pub(crate) struct OpenWait {
    pub peers: Vec<Peers>,
    /// The operations that best explain the wait, as indices into its process's operations.
    pub operations: Vec<usize>,
    /// The thread that holds the lock, or is to be joined.
    pub holder: Option<usize>,
}

/// Why a node is blocked for good.
pub(crate) enum DeadEnd {
    Finalized(u32),
    Mismatch(Arc<Mismatch>),
}

/// How an operation holds up a call. The first variants explain a wait best.
#[derive(Clone, Copy, PartialEq)]
enum Blocking {
    /// It cannot complete until the node is free.
    Certain(Node),
    /// As `Certain`, unless the operation is complete already.
    Doubtful(Node),
    /// It has its partner, which must be in MPI for the remaining bytes to move.
    Moving(Node, u64),
    Unknown,
}

impl Blocking {
    fn doubt(self) -> u8 {
        match self {
            Self::Certain(_) => 0,
            Self::Doubtful(_) => 1,
            Self::Moving(..) | Self::Unknown => 2,
        }
    }
}

/// A collective operation, with the nodes that its members share.
struct CollectiveNodes {
    instance: CollectiveInstance,
    /// For each group of the communicator, a node that is free once all its absent partners can enter the call.
    arrivals: FxHashMap<CommSide, Option<Node>>,
    /// Free if any rank that the call may be waiting for can move.
    anybody: Node,
    /// For each rank that takes part in a mismatch: what blocks it, and whom it waits for.
    mismatched: FxHashMap<u32, (Node, Peers)>,
}

pub(crate) struct WaitGraph<'a> {
    job: &'a JobState<'a>,
    queues: &'a MessageQueues,
    certainty: Certainty,
    pub graph: Graph,
    /// Indexed by thread.
    pub waits: Vec<OpenWait>,
    pub dead_ends: FxHashMap<Node, (DeadEnd, Overlap)>,
    pending: Pending,
    senders: FxHashMap<CommSide, (Node, Arc<[u32]>)>,
    collectives: FxHashMap<u64, FxHashMap<u64, CollectiveNodes>>,
    host_nodes: FxHashMap<&'a str, Node>,
    any_thread_nodes: FxHashMap<usize, Node>,
    unfinalized: Arc<[u32]>,
}

pub(crate) fn thread_node(thread: usize) -> Node {
    Node(1 + thread)
}

/// True for a wait at a condition, a semaphore, a futex or a thread barrier that has no time limit, and for OpenMP's
/// waits.
fn awaits_a_signal(function: Function) -> bool {
    match function.paradigm() {
        Paradigm::Pthread => {
            matches!(function.role(), Role::Condition | Role::Barrier) && !function.spec().has_deadline
        }
        paradigm => paradigm == Paradigm::OpenMp && function != Function::omp_fork,
    }
}

impl<'a> WaitGraph<'a> {
    pub fn of(job: &'a JobState<'a>, queues: &'a MessageQueues, certainty: Certainty) -> Self {
        let is_unfinalized = |&rank: &u32| !job.rank(rank).is_some_and(|process| job.has_finalized(process));
        let mut built = Self {
            job,
            queues,
            certainty,
            graph: Graph::new(job.threads.len() + job.processes.len()),
            waits: Vec::new(),
            dead_ends: FxHashMap::default(),
            pending: pending(job),
            senders: FxHashMap::default(),
            collectives: FxHashMap::default(),
            host_nodes: FxHashMap::default(),
            any_thread_nodes: FxHashMap::default(),
            unfinalized: (0..job.size).filter(is_unfinalized).collect(),
        };
        for (at, thread) in job.threads.iter().enumerate() {
            let (node, wait) = built.open_call(thread);
            built.graph.define(thread_node(at), if thread.is_stalled { node } else { Node::FREE });
            built.waits.push(wait);
        }
        (0..job.processes.len()).for_each(|process| built.define_process(process));
        built.graph.free(Node::FREE);
        built
    }

    /// A node that is free if the process can still begin an MPI operation.
    fn process_node(&self, process: usize) -> Node {
        Node(1 + self.job.threads.len() + process)
    }

    fn rank_node(&self, rank: u32) -> Node {
        self.job.index_of(rank).map_or(Node::FREE, |process| self.process_node(process))
    }

    /// The rank's node, or a free one if we do not know what the rank has done on this object.
    fn peer_node(&self, peer: WorldRank, identity: u64) -> Node {
        let is_known = |&rank: &u32| self.job.rank(rank).is_some_and(|process| process.state_of(identity).is_some());
        peer.rank().filter(is_known).map_or(Node::FREE, |rank| self.rank_node(rank))
    }

    fn define_process(&mut self, at: usize) {
        let (job, node) = (self.job, self.process_node(at));
        let process = &job.processes[at];
        let Some(snapshot) = process.whole_snapshot() else { return self.graph.define(node, Node::FREE) };
        if job.has_finalized(process) {
            let overlap = match job.finalizing(process) {
                Some(thread) if !thread.is_stalled => return self.graph.define(node, Node::FREE),
                Some(thread) => Overlap::of(process, thread.snapshot.since_ns),
                None => Overlap::from(process, snapshot.mpi_progress_ns.unwrap_or(process.member.header.heartbeat_ns)),
            };
            self.dead_ends.insert(node, (DeadEnd::Finalized(process.member.rank), overlap));
            return;
        }
        let threads = process.threads.clone();
        let in_mpi = threads.clone().filter(|&thread| job.threads[thread].is_in(Function::is_mpi)).collect_vec();
        // Below `MPI_THREAD_MULTIPLE`, a thread in MPI keeps all others out.
        let needs = match in_mpi[..] {
            [only] if !snapshot.thread_multiple => vec![thread_node(only)],
            _ => threads.filter_map(|thread| self.caller_node(thread, process, !in_mpi.is_empty())).collect(),
        };
        let needs = self.graph.any(needs);
        self.graph.define(node, needs);
    }

    /// A node that is free if the thread may still call MPI. `None` if it is assumed not to.
    fn caller_node(&mut self, at: usize, process: &'a Process<'a>, has_caller: bool) -> Option<Node> {
        let thread = &self.job.threads[at];
        let never_called_mpi = has_caller && !thread.snapshot.uses_mpi;
        let is_first = thread.snapshot.tid == process.member.header.id.pid;
        if never_called_mpi && self.certainty == Certainty::Suspected && !is_first {
            return None;
        }
        // The condition of a pool's idle worker may be shared with other processes of its host, but unlike a
        // semaphore or a futex it cannot be signalled by a signal handler.
        let is_idle = thread.is_in(|function| {
            awaits_a_signal(function) && ![Function::sem_wait, Function::futex_wait].contains(&function)
        });
        let is_idle_worker = never_called_mpi && thread.is_stalled && is_idle;
        Some(if is_idle_worker { self.host_node(process.member.machine()) } else { thread_node(at) })
    }

    /// A node that is free if anything on the host can move.
    fn host_node(&mut self, machine: &'a str) -> Node {
        if self.host_nodes.is_empty() {
            let mut hosts = FxHashMap::<_, Vec<Node>>::default();
            let has_untraced = self.job.main_processes().len() < self.job.size as usize;
            for (at, process) in self.job.processes.iter().enumerate() {
                let node = if process.member.is_rank() && !has_untraced { self.process_node(at) } else { Node::FREE };
                let nodes = hosts.entry(process.member.machine()).or_default();
                nodes.extend((process.member.is_rank() || process.is_running).then_some(node));
            }
            for (host, nodes) in hosts {
                let any = self.graph.any(nodes);
                self.host_nodes.insert(host, self.graph.indirect(any));
            }
        }
        self.host_nodes[machine]
    }

    /// A node that is free if any thread of the process is.
    fn any_thread_node(&mut self, process: usize) -> Node {
        let threads = || self.job.processes[process].threads.clone().map(thread_node).collect();
        *self.any_thread_nodes.entry(process).or_insert_with(|| self.graph.any(threads()))
    }

    fn open_call(&mut self, thread: &Thread) -> (Node, OpenWait) {
        let process = &self.job.processes[thread.process];
        let Some((function, awaits)) = thread.open else {
            let polled = matches!(thread.snapshot.location, Location::Polling { .. })
                .then(|| (0..process.operations().len() as u32).collect());
            return (Node::FREE, polled.map_or_else(OpenWait::default, |all| self.requests(thread, &[all], false).1));
        };
        let is_signalled_locally =
            awaits_a_signal(function) && self.certainty == Certainty::Suspected && process.whole_snapshot().is_some();
        let (node, wait) = match *awaits {
            Awaits::Requests { ref requests, any } => self.requests(thread, requests, any),
            Awaits::Lock { holder: Some(tid), .. } | Awaits::Join { tid } => {
                let holder = self.job.thread_by_tid(thread.process, tid);
                let is_untimed = matches!(function.role(), Role::Lock | Role::Join) && !function.spec().has_deadline;
                let mut ways = vec![holder.filter(|_| is_untimed).map_or(Node::FREE, thread_node)];
                // Any thread can unlock a plain mutex or an OpenMP lock, and some programs use one as a semaphore.
                let own = holder.filter(|&holder| self.job.threads[holder].snapshot.tid == thread.snapshot.tid);
                let is_unchecked = matches!(function, Function::pthread_mutex_lock | Function::omp_set_lock);
                if own.is_some() && is_unchecked && self.certainty == Certainty::Proved {
                    let sibling = self.any_thread_node(thread.process);
                    ways.push(self.graph.indirect(sibling));
                }
                (self.graph.any(ways), OpenWait { holder, ..OpenWait::default() })
            }
            _ if function == Function::MPI_Finalize => {
                (Node::FREE, OpenWait { peers: vec![Peers::All(self.unfinalized.clone())], ..OpenWait::default() })
            }
            _ if is_signalled_locally => (self.any_thread_node(thread.process), OpenWait::default()),
            _ => (Node::FREE, OpenWait::default()),
        };
        // A brief snapshot is still right about the threads that it has.
        let is_certain = process.current_snapshot().is_some() && !function.is_poll();
        (if is_certain { node } else { Node::FREE }, wait)
    }

    fn requests(&mut self, thread: &Thread, requests: &[Vec<u32>], any: bool) -> (Node, OpenWait) {
        let process = &self.job.processes[thread.process];
        let whole = [requests.concat()];
        let (mut ways, mut parts) = (Vec::new(), Vec::new());
        for request in if any { requests } else { &whole } {
            let mut blockings = Vec::new();
            for at in request.iter().map(|&at| at as usize) {
                let (blocking, peers) = self.operation(thread.process, at).unwrap_or((Blocking::Unknown, None));
                blockings.push(blocking);
                parts.push((blocking.doubt(), peers, at));
            }
            ways.push(self.completion(&blockings));
        }
        // Another thread may cancel a request.
        let is_multiple = process.snapshot.is_some_and(|snapshot| snapshot.thread_multiple);
        if is_multiple && thread.is_in(|function| function.spec().shape == Shape::Complete) {
            ways.push(self.graph.indirect(self.process_node(thread.process)));
        }
        let best = parts.iter().map(|&(doubt, ..)| doubt).min();
        parts.retain(|&(doubt, _, at)| (any || Some(doubt) == best) && at < process.operations().len());
        let operations = parts.iter().map(|&(.., at)| at).collect();
        let mut peers: Vec<_> = parts.into_iter().filter_map(|(_, peers, _)| peers).collect();
        if any && peers.len() > 1 {
            // Long lists are shared with other waiters, and stay as they are.
            let single: Vec<_> = peers.extract_if(.., |peers| matches!(peers, Peers::One(_))).collect();
            peers.extend((!single.is_empty()).then(|| Peers::Any(union(&single).into())));
        }
        let node =
            if requests.is_empty() || process.whole_snapshot().is_none() { Node::FREE } else { self.graph.any(ways) };
        (node, OpenWait { peers, operations, holder: None })
    }

    /// A node that is free if all these operations can complete, given that they have not for a second.
    fn completion(&mut self, blockings: &[Blocking]) -> Node {
        let certain = |blocking: &Blocking| if let Blocking::Certain(node) = *blocking { Some(node) } else { None };
        let certain = blockings.iter().filter_map(certain).collect_vec();
        if !certain.is_empty() {
            return self.graph.all(certain);
        }
        // One of them has not completed, and we do not know which.
        let (mut suspects, mut bytes) = (Vec::new(), 0u64);
        for &blocking in blockings {
            suspects.push(match blocking {
                Blocking::Certain(node) | Blocking::Doubtful(node) => node,
                Blocking::Moving(node, more) => {
                    bytes = bytes.saturating_add(more);
                    self.graph.indirect(node)
                }
                Blocking::Unknown => Node::FREE,
            });
        }
        let is_explained =
            bytes >= QUICK_BYTES || !blockings.iter().any(|blocking| matches!(blocking, Blocking::Doubtful(_)));
        if is_explained { Node::FREE } else { self.graph.any(suspects) }
    }

    fn operation(&mut self, process: usize, at: usize) -> Option<(Blocking, Option<Peers>)> {
        let own = &self.job.processes[process];
        let operation = own.operations().get(at)?;
        let state = own.object(operation.object);
        let peer = match operation.action {
            Action::Send { to, .. } => to,
            Action::Receive { from, .. } | Action::Probe { from, .. } => from,
            Action::Access { target } => return Some((Blocking::Unknown, target.rank().map(Peers::One))),
            Action::Collective { number: 0 } => return None,
            Action::Collective { number } => return self.collective(own, state?, number),
        };
        let Some(object) = state.map(|state| &state.object) else {
            return Some((Blocking::Unknown, peer.rank().map(Peers::One)));
        };
        let (node, peers) = match peer {
            WorldRank::ANY => {
                let (node, ranks) = self.senders(object);
                (node, Some(Peers::Any(ranks)))
            }
            _ => (self.peer_node(peer, object.identity), peer.rank().map(Peers::One)),
        };
        let blocking = match self.queues.states[process][at] {
            MatchState::Unmatched => Blocking::Certain(node),
            MatchState::Doubtful => Blocking::Doubtful(node),
            MatchState::Matched { bytes } => Blocking::Moving(node, bytes),
            MatchState::Unknown => Blocking::Unknown,
        };
        Some((blocking, peers))
    }

    /// A node that is free if any rank can send on the communicator, and those ranks.
    fn senders(&mut self, object: &Object) -> (Node, Arc<[u32]>) {
        if let Some(known) = self.senders.get(&side(object)) {
            return known.clone();
        }
        let peers = self.job.peers(partners(object)).sorted().collect_vec();
        let node = self.graph.any(peers.iter().map(|&peer| self.peer_node(peer, object.identity)).collect());
        let senders = (node, peers.into_iter().filter_map(WorldRank::rank).collect());
        self.senders.entry(side(object)).or_insert(senders).clone()
    }

    fn collective(&mut self, process: &Process, state: &ObjectState, number: u64) -> Option<(Blocking, Option<Peers>)> {
        let (rank, object, own) = (process.member.rank, &state.object, entered(process, state, number));
        let open = self.collectives.entry(object.identity).or_default();
        let mut shared = match open.remove(&number) {
            Some(shared) => shared,
            None if open.len() < MAX_COLLECTIVES => self.collective_nodes(object, number),
            None => return None,
        };
        let CollectiveNodes { instance, arrivals, anybody, mismatched } = &mut shared;
        let needs = own.filter(|_| !instance.is_out_of_step).map_or(Prerequisite::Perhaps, |own| needs(own, rank));
        let missing =
            Some(Peers::All(if instance.absent.is_empty() { &instance.unknown } else { &instance.absent }.clone()));
        let arrival = *arrivals.entry(side(object)).or_insert_with(|| {
            let others = self.job.peers(partners(object)).filter_map(WorldRank::rank);
            let absent = others.filter(|rank| instance.absent.binary_search(rank).is_ok());
            let nodes: Vec<_> = absent.map(|rank| self.rank_node(rank)).collect();
            (!nodes.is_empty()).then(|| self.graph.all(nodes))
        });
        // In a neighbourhood collective, the ranks inside may be busy with each other and not need the absent ones.
        let is_among_neighbours = own.is_none_or(|own| {
            matches!(own.call.spec().shape, Shape::Collective(Pattern::NeighborGather | Pattern::NeighborAlltoall))
                && instance.inside.len() > 1
                && self.certainty == Certainty::Proved
        });
        let found = match (mismatched.get(&rank), needs, arrival) {
            (Some((node, peers)), Prerequisite::Everybody, _) => (Blocking::Certain(*node), Some(peers.clone())),
            (Some((node, peers)), ..) => (Blocking::Doubtful(*node), Some(peers.clone())),
            (_, Prerequisite::Everybody, Some(node)) => (Blocking::Certain(node), missing),
            (_, Prerequisite::Root(root), _) if instance.absent.binary_search(&root).is_ok() => {
                (Blocking::Certain(self.rank_node(root)), Some(Peers::One(root)))
            }
            _ if instance.absent.is_empty() || is_among_neighbours => (Blocking::Unknown, missing),
            _ => (Blocking::Doubtful(*anybody), missing),
        };
        self.collectives.entry(object.identity).or_default().insert(number, shared);
        Some(found)
    }

    fn collective_nodes(&mut self, object: &Object, number: u64) -> CollectiveNodes {
        let instance = CollectiveInstance::of(self.job, &self.pending, object, number);
        let is_known = instance.unknown.is_empty() && !instance.has_outsiders;
        let any_of = |ranks: &[u32]| {
            let nodes = ranks.iter().map(|&rank| self.rank_node(rank)).collect();
            if is_known { self.graph.any(nodes) } else { Node::FREE }
        };
        let [absentee, insider, member] = [&instance.absent, &instance.inside[..], &instance.members].map(any_of);
        // The ranks inside may have to pass data on, which they do only while they are in MPI.
        let ways = vec![absentee, self.graph.indirect(insider)];
        let anybody = self.graph.any(ways);
        let mismatched = self.mismatched(&instance, number, member);
        CollectiveNodes { instance, arrivals: FxHashMap::default(), anybody, mismatched }
    }

    /// Builds [`CollectiveNodes::mismatched`]. The node `member` is free if any member can move.
    fn mismatched(
        &mut self,
        instance: &CollectiveInstance,
        number: u64,
        member: Node,
    ) -> FxHashMap<u32, (Node, Peers)> {
        let Some(mismatch) = instance.mismatch.clone().map(Arc::new) else { return FxHashMap::default() };
        let identity = mismatch.communicator.identity;
        // MPIs tolerate unequal sizes and, for a while, a stray call. Such a job may still go on.
        let is_about_size = matches!(instance.choices[0].0, Choice::Bytes(_));
        let is_final = self.certainty == Certainty::Suspected
            || (mismatch.number == number
                && !instance.is_out_of_step
                && (!is_about_size || (instance.absent.is_empty() && instance.unknown.is_empty())));
        // A choice counts once a rank that made it has left the call, or has been inside for a second.
        let witness = |&rank: &u32| match (self.job.rank(rank)?, self.pending.get(&(rank, identity, number))) {
            (process, Some(&since)) => (process.ns_since(since) >= STALLED_NS).then(|| Overlap::of(process, since)),
            (_, None) => Some(Overlap::ALWAYS),
        };
        let witnesses = instance.choices.iter().enumerate().filter_map(|(choice, (_, ranks))| {
            Some((choice, ranks.iter().filter_map(witness).min_by_key(|overlap| overlap.since_ns[0])?))
        });
        let witnesses: Vec<_> = witnesses.take(2).collect();
        let mut mismatched = FxHashMap::default();
        for (choice, (_, ranks)) in instance.choices.iter().enumerate() {
            let node = witnesses.iter().find(|(other, _)| *other != choice).map_or(Node::FREE, |&(_, overlap)| {
                let dead_end = self.graph.never();
                self.dead_ends.insert(dead_end, (DeadEnd::Mismatch(mismatch.clone()), overlap));
                if is_final { dead_end } else { self.graph.any(vec![dead_end, member]) }
            });
            // If every rank chose differently, a list of all the others for each would not fit in memory.
            let others = match instance.choices.len() <= MAX_COLLECTIVES {
                true => instance.members.iter().copied().filter(|rank| ranks.binary_search(rank).is_err()).collect(),
                false => instance.members.clone(),
            };
            mismatched.extend(ranks.iter().map(|&rank| (rank, (node, Peers::All(Arc::clone(&others))))));
        }
        mismatched
    }
}
