//! Turns each thread's open call into a node of the wait-for graph. Whatever is in doubt is free.
//!
//! Snapshots are not taken together, and need not be. Of a set that is blocked here, take the first to go on. What let
//! it was done by another of the set: either before that one's snapshot, which then counts it, or after, so that the
//! other went on first.

use std::sync::Arc;

use ranktrace_model::function::{Pattern as Exchange, Shape};
use ranktrace_model::snapshot::{Action, Awaits, Operation, Place};
use ranktrace_model::{Function, Object, Peer, Role};
use rustc_hash::FxHashMap;

use super::Mismatch;
use super::graph::{Graph, Node};
use super::mail::{Post, Standing};
use super::meeting::{self, Meeting, Needs, Pending};
use super::scene::{self, Party, STOOD_NS, Scene, Side, Strand};
use super::verdict::Span;

/// Transfers of fewer bytes in all do not explain a wait of a second.
const QUICK_BYTES: u64 = 1 << 20;
/// Each takes a pass over the members. A job has more open on one communicator only while it moves.
const MAX_MEETINGS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rigour {
    Proof,
    /// Threads that have never called MPI are taken to stay out of it, conditions and semaphores to be signalled only
    /// from within their process, a mutex to be unlocked only by its holder, and any disagreement to be final.
    Suspicion,
}

/// World ranks, in order.
#[derive(Clone)]
pub(super) enum Whom {
    One(u32),
    All(Arc<[u32]>),
    /// Any of them will do.
    Any(Arc<[u32]>),
}

impl Whom {
    pub fn ranks(&self) -> &[u32] {
        match self {
            Self::One(rank) => std::slice::from_ref(rank),
            Self::All(ranks) | Self::Any(ranks) => ranks,
        }
    }
}

/// What a thread seems to wait for, proved or not.
#[derive(Clone, Default)]
pub(super) struct Wait {
    pub whom: Vec<Whom>,
    /// Those that best explain it, as indices into its party's.
    pub operations: Vec<usize>,
    /// The strand that holds the lock, or is to be joined.
    pub holder: Option<usize>,
}

/// A node that is blocked for good.
pub(super) enum Leaf {
    Finalized(u32),
    Mismatch(Arc<Mismatch>),
}

/// How an operation holds up a call. The first ones explain a wait best.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Hold {
    /// Until the node is free.
    Certain(Node),
    /// The same, unless it is complete already.
    Doubtful(Node),
    /// It has its partner, which must be in MPI for it to move.
    Moving(Node, u64),
    Unknown,
}

impl Hold {
    fn rank(self) -> u8 {
        match self {
            Self::Certain(_) => 0,
            Self::Doubtful(_) => 1,
            Self::Moving(..) | Self::Unknown => 2,
        }
    }
}

/// A meeting with the nodes that its members share.
struct Gathering {
    meeting: Meeting,
    /// Free once all of a side's absent partners can come.
    arrivals: FxHashMap<Side, Option<Node>>,
    /// Free if anybody that it may be waiting for can move.
    anybody: Node,
    /// For each rank that has taken a side in a disagreement: what blocks it, and whom it waits for.
    disputes: FxHashMap<u32, (Node, Whom)>,
}

pub(super) struct Model<'a> {
    scene: &'a Scene<'a>,
    post: &'a Post,
    rigour: Rigour,
    pub graph: Graph,
    /// By strand.
    pub waits: Vec<Wait>,
    pub leaves: FxHashMap<Node, (Leaf, Span)>,
    pending: Pending,
    senders: FxHashMap<Side, (Node, Arc<[u32]>)>,
    gatherings: FxHashMap<u64, FxHashMap<u64, Gathering>>,
    neighbours: FxHashMap<&'a str, Node>,
    siblings: FxHashMap<usize, Node>,
    unfinalized: Arc<[u32]>,
}

pub(super) fn strand_node(strand: usize) -> Node {
    Node(1 + strand)
}

fn is_untimed_lock(call: Function) -> bool {
    call.role() == Role::Lock && !call.spec().has_deadline
}

fn awaits_a_signal(call: Function) -> bool {
    matches!(call, Function::pthread_cond_wait | Function::pthread_barrier_wait | Function::sem_wait)
}

impl<'a> Model<'a> {
    pub fn of(scene: &'a Scene<'a>, post: &'a Post, rigour: Rigour) -> Self {
        let is_unfinalized = |&rank: &u32| !scene.rank(rank).is_some_and(|party| scene.has_finalized(party));
        let (leaves, senders, gatherings, neighbours, siblings) = Default::default();
        let mut model = Self {
            scene,
            post,
            rigour,
            graph: Graph::new(scene.strands.len() + scene.parties.len()),
            waits: Vec::new(),
            leaves,
            pending: meeting::pending(scene),
            senders,
            gatherings,
            neighbours,
            siblings,
            unfinalized: (0..scene.size).filter(is_unfinalized).collect(),
        };
        for (at, strand) in scene.strands.iter().enumerate() {
            let (node, wait) = model.strand(strand);
            model.graph.define(strand_node(at), if strand.has_stood { node } else { Node::FREE });
            model.waits.push(wait);
        }
        (0..scene.parties.len()).for_each(|party| model.define_party(party));
        model.graph.solve();
        model
    }

    /// Free if the party can yet begin an MPI operation.
    fn party_node(&self, party: usize) -> Node {
        Node(1 + self.scene.strands.len() + party)
    }

    fn acts(&self, rank: u32) -> Node {
        self.scene.index_of(rank).map_or(Node::FREE, |party| self.party_node(party))
    }

    /// The same, but free if we do not know what the rank has done on this object.
    fn acts_on(&self, peer: Peer, identity: u64) -> Node {
        let is_known = |&rank: &u32| self.scene.rank(rank).is_some_and(|party| party.state_of(identity).is_some());
        peer.rank().filter(is_known).map_or(Node::FREE, |rank| self.acts(rank))
    }

    fn define_party(&mut self, at: usize) {
        let (scene, node) = (self.scene, self.party_node(at));
        let party = &scene.parties[at];
        let Some(snapshot) = party.sure() else { return self.graph.define(node, Node::FREE) };
        if scene.has_finalized(party) {
            let span = match scene.finalizing(party) {
                Some(strand) if !strand.has_stood => return self.graph.define(node, Node::FREE),
                Some(strand) => Span::of(party, strand.thread.since_ns),
                None => Span::from(party, snapshot.mpi_progress_ns.unwrap_or(party.member.header.heartbeat_ns)),
            };
            self.leaves.insert(node, (Leaf::Finalized(party.member.rank), span));
            return;
        }
        let in_mpi: Vec<_> =
            party.strands.clone().filter(|&strand| scene.strands[strand].is_in(Function::is_mpi)).collect();
        // Below `MPI_THREAD_MULTIPLE`, a thread in MPI keeps all others out.
        let needs = match in_mpi[..] {
            [only] if !snapshot.thread_multiple => vec![strand_node(only)],
            _ => party.strands.clone().filter_map(|strand| self.as_caller(strand, party, !in_mpi.is_empty())).collect(),
        };
        let needs = self.graph.any(needs);
        self.graph.define(node, needs);
    }

    /// Free if the thread may yet call MPI. `None` if it is taken not to.
    fn as_caller(&mut self, at: usize, party: &'a Party<'a>, has_caller: bool) -> Option<Node> {
        let strand = &self.scene.strands[at];
        let is_bystander = has_caller && !strand.thread.uses_mpi;
        let is_first = strand.thread.tid == party.member.header.id.pid;
        if is_bystander && self.rigour == Rigour::Suspicion && !is_first {
            return None;
        }
        // A pool's idle worker. Its condition may be shared with other processes of its host, but unlike a semaphore
        // it may not be signalled by a signal handler.
        if is_bystander && strand.has_stood && strand.is_in(|call| awaits_a_signal(call) && call != Function::sem_wait)
        {
            return Some(self.neighbours(party.member.machine()));
        }
        Some(strand_node(at))
    }

    /// Free if anything on the host can move.
    fn neighbours(&mut self, machine: &'a str) -> Node {
        if self.neighbours.is_empty() {
            let mut hosts = FxHashMap::<_, Vec<Node>>::default();
            let has_untraced = self.scene.principals().len() < self.scene.size as usize;
            for (at, party) in self.scene.parties.iter().enumerate() {
                let node = if party.member.is_rank() && !has_untraced { self.party_node(at) } else { Node::FREE };
                hosts
                    .entry(party.member.machine())
                    .or_default()
                    .extend((party.member.is_rank() || party.is_running).then_some(node));
            }
            for (host, nodes) in hosts {
                let any = self.graph.any(nodes);
                self.neighbours.insert(host, self.graph.aside(any));
            }
        }
        self.neighbours[machine]
    }

    /// Free if any of the party's threads is.
    fn siblings(&mut self, party: usize) -> Node {
        let threads = || self.scene.parties[party].strands.clone().map(strand_node).collect();
        *self.siblings.entry(party).or_insert_with(|| self.graph.any(threads()))
    }

    fn strand(&mut self, strand: &Strand) -> (Node, Wait) {
        let party = &self.scene.parties[strand.party];
        let Some((call, awaits)) = strand.open else {
            let polled = matches!(strand.thread.place, Place::Polling { .. })
                .then(|| (0..party.operations().len() as u32).collect());
            return (Node::FREE, polled.map_or_else(Wait::default, |all| self.requests(strand, &[all], false).1));
        };
        let (node, wait) = match *awaits {
            Awaits::Requests { ref requests, any } => self.requests(strand, requests, any),
            Awaits::Lock { holder: Some(tid), .. } | Awaits::Join { tid } => {
                let holder = self.scene.strand_of(strand.party, tid);
                let is_untimed = is_untimed_lock(call) || call == Function::pthread_join;
                let mut ways = vec![holder.filter(|_| is_untimed).map_or(Node::FREE, strand_node)];
                // glibc lets any thread unlock a plain mutex, and some programs use one as a semaphore.
                let own = holder.filter(|&holder| self.scene.strands[holder].thread.tid == strand.thread.tid);
                if own.is_some() && call == Function::pthread_mutex_lock && self.rigour == Rigour::Proof {
                    let sibling = self.siblings(strand.party);
                    ways.push(self.graph.aside(sibling));
                }
                (self.graph.any(ways), Wait { holder, ..Wait::default() })
            }
            _ if call == Function::MPI_Finalize => {
                (Node::FREE, Wait { whom: vec![Whom::All(self.unfinalized.clone())], ..Wait::default() })
            }
            _ if awaits_a_signal(call) && self.rigour == Rigour::Suspicion && party.sure().is_some() => {
                (self.siblings(strand.party), Wait::default())
            }
            _ => (Node::FREE, Wait::default()),
        };
        // A brief snapshot is still right about the threads that it has.
        let is_sure = party.current().is_some() && !call.is_poll();
        (if is_sure { node } else { Node::FREE }, wait)
    }

    fn requests(&mut self, strand: &Strand, requests: &[Vec<u32>], any: bool) -> (Node, Wait) {
        let party = &self.scene.parties[strand.party];
        let whole = [requests.concat()];
        let (mut ways, mut parts) = (Vec::new(), Vec::new());
        for request in if any { requests } else { &whole } {
            let first = parts.len();
            for at in request.iter().map(|&at| at as usize) {
                let judged =
                    party.operations().get(at).and_then(|operation| self.operation(strand.party, at, operation));
                parts.push(judged.map_or((Hold::Unknown, None, at), |(hold, whom)| (hold, whom, at)));
            }
            let holds: Vec<_> = parts[first..].iter().map(|part| part.0).collect();
            ways.push(self.completion(&holds));
        }
        // Another thread may cancel a request.
        if party.snapshot.is_some_and(|snapshot| snapshot.thread_multiple)
            && strand.is_in(|call| call.spec().shape == Shape::Complete)
        {
            ways.push(self.graph.aside(self.party_node(strand.party)));
        }
        let best = parts.iter().map(|part| part.0.rank()).min();
        parts.retain(|part| (any || Some(part.0.rank()) == best) && part.2 < party.operations().len());
        let operations = parts.iter().map(|part| part.2).collect();
        let mut whom: Vec<_> = parts.into_iter().filter_map(|part| part.1).collect();
        if any && whom.len() > 1 {
            // Long lists are shared with other waiters, and stay as they are.
            let single: Vec<_> = whom.extract_if(.., |whom| matches!(whom, Whom::One(_))).collect();
            whom.extend((!single.is_empty()).then(|| Whom::Any(super::rows::union(&single).into())));
        }
        let node = if requests.is_empty() || party.sure().is_none() { Node::FREE } else { self.graph.any(ways) };
        (node, Wait { whom, operations, holder: None })
    }

    /// Free if all these operations can complete, given that they had not for a second.
    fn completion(&mut self, holds: &[Hold]) -> Node {
        let certain = holds.iter().filter_map(|hold| if let Hold::Certain(node) = hold { Some(*node) } else { None });
        let certain: Vec<_> = certain.collect();
        if !certain.is_empty() {
            return self.graph.all(certain);
        }
        // One of them has not completed, and we do not know which.
        let (mut suspects, mut bytes) = (Vec::new(), 0u64);
        for &hold in holds {
            suspects.push(match hold {
                Hold::Certain(node) | Hold::Doubtful(node) => node,
                Hold::Moving(node, more) => {
                    bytes = bytes.saturating_add(more);
                    self.graph.aside(node)
                }
                Hold::Unknown => Node::FREE,
            });
        }
        let is_explained = bytes >= QUICK_BYTES || !holds.iter().any(|hold| matches!(hold, Hold::Doubtful(_)));
        if is_explained { Node::FREE } else { self.graph.any(suspects) }
    }

    fn operation(&mut self, party: usize, at: usize, operation: &Operation) -> Option<(Hold, Option<Whom>)> {
        let own = &self.scene.parties[party];
        let state = own.object(operation.object);
        let peer = match operation.action {
            Action::Send { to: peer, .. } | Action::Receive { from: peer, .. } | Action::Probe { from: peer, .. } => {
                peer
            }
            Action::Access { target } => return Some((Hold::Unknown, target.rank().map(Whom::One))),
            Action::Collective { number: 0 } => return None,
            Action::Collective { number } => {
                return self.collective(own.member.rank, &state?.object, number, meeting::recall(state?, number));
            }
        };
        let Some(object) = state.map(|state| &state.object) else {
            return Some((Hold::Unknown, peer.rank().map(Whom::One)));
        };
        let (node, whom) = match peer {
            Peer::ANY => {
                let (node, ranks) = self.senders(object);
                (node, Some(Whom::Any(ranks)))
            }
            _ => (self.acts_on(peer, object.identity), peer.rank().map(Whom::One)),
        };
        let hold = match self.post.standing(party, at) {
            Standing::Unmatched => Hold::Certain(node),
            Standing::Doubtful => Hold::Doubtful(node),
            Standing::Matched { bytes } => Hold::Moving(node, bytes),
            Standing::Unknown => Hold::Unknown,
        };
        Some((hold, whom))
    }

    /// Free if anybody can send on the communicator.
    fn senders(&mut self, object: &Object) -> (Node, Arc<[u32]>) {
        if let Some(known) = self.senders.get(&scene::side(object)) {
            return known.clone();
        }
        let mut peers: Vec<_> = self.scene.peers(scene::partners(object)).collect();
        peers.sort();
        let node = self.graph.any(peers.iter().map(|&peer| self.acts_on(peer, object.identity)).collect());
        let senders = (node, peers.into_iter().filter_map(Peer::rank).collect());
        self.senders.entry(scene::side(object)).or_insert(senders).clone()
    }

    fn collective(
        &mut self,
        rank: u32,
        object: &Object,
        number: u64,
        own: Option<ranktrace_model::snapshot::Collective>,
    ) -> Option<(Hold, Option<Whom>)> {
        let open = self.gatherings.entry(object.identity).or_default();
        let mut gathering = match open.remove(&number) {
            Some(gathering) => gathering,
            None if open.len() < MAX_MEETINGS => self.gather(object, number),
            None => return None,
        };
        let Gathering { meeting, arrivals, anybody, disputes } = &mut gathering;
        let needs = own.filter(|_| !meeting.is_out_of_step).map_or(Needs::Perhaps, |own| meeting::needs(own, rank));
        let missing =
            Some(Whom::All(if meeting.absent.is_empty() { &meeting.unknown } else { &meeting.absent }.clone()));
        let arrival = *arrivals.entry(scene::side(object)).or_insert_with(|| {
            let partners = self.scene.peers(scene::partners(object)).filter_map(Peer::rank);
            let absent = partners.filter(|rank| meeting.absent.binary_search(rank).is_ok());
            let nodes: Vec<_> = absent.map(|rank| self.acts(rank)).collect();
            (!nodes.is_empty()).then(|| self.graph.all(nodes))
        });
        // Neighbours may be busy with each other, while those who are absent have no part in that.
        let is_among_neighbours = own.is_none_or(|own| {
            matches!(own.call.spec().shape, Shape::Collective(Exchange::NeighborGather | Exchange::NeighborAlltoall))
                && meeting.inside.len() > 1
                && self.rigour == Rigour::Proof
        });
        let judged = match (disputes.get(&rank), needs, arrival) {
            (Some((node, whom)), Needs::Everybody, _) => (Hold::Certain(*node), Some(whom.clone())),
            (Some((node, whom)), ..) => (Hold::Doubtful(*node), Some(whom.clone())),
            (_, Needs::Everybody, Some(node)) => (Hold::Certain(node), missing),
            (_, Needs::Root(root), _) if meeting.absent.binary_search(&root).is_ok() => {
                (Hold::Certain(self.acts(root)), Some(Whom::One(root)))
            }
            _ if meeting.absent.is_empty() || is_among_neighbours => (Hold::Unknown, missing),
            _ => (Hold::Doubtful(*anybody), missing),
        };
        self.gatherings.entry(object.identity).or_default().insert(number, gathering);
        Some(judged)
    }

    fn gather(&mut self, object: &Object, number: u64) -> Gathering {
        let meeting = Meeting::of(self.scene, &self.pending, object, number);
        let is_known = meeting.unknown.is_empty() && !meeting.has_outsiders;
        let mut any_of = |ranks: &[u32]| {
            let nodes = ranks.iter().map(|&rank| self.acts(rank)).chain((!is_known).then_some(Node::FREE)).collect();
            self.graph.any(nodes)
        };
        let (absentee, insider, member) = (any_of(&meeting.absent), any_of(&meeting.inside), any_of(&meeting.members));
        // Those inside may have to pass data on, which they do only while they are in MPI.
        let ways = vec![absentee, self.graph.aside(insider)];
        let anybody = self.graph.any(ways);
        let disputes = self.disputes(&meeting, object.identity, number, member);
        Gathering { meeting, arrivals: FxHashMap::default(), anybody, disputes }
    }

    /// `member` is free if any member can move.
    fn disputes(
        &mut self,
        meeting: &Meeting,
        identity: u64,
        number: u64,
        member: Node,
    ) -> FxHashMap<u32, (Node, Whom)> {
        let Some(mismatch) = meeting.mismatch.clone().map(Arc::new) else { return FxHashMap::default() };
        // MPIs put up with unequal sizes and, for a while, with a stray call. Such a job may still go on.
        let is_about_size = matches!(meeting.camps[0].0, super::Choice::Bytes(_));
        let is_final = self.rigour == Rigour::Suspicion
            || (mismatch.number == number
                && !meeting.is_out_of_step
                && (!is_about_size || (meeting.absent.is_empty() && meeting.unknown.is_empty())));
        // Each camp's first sign that it has stood: a rank that has gone on, or has been inside for a second.
        let witness = |&rank: &u32| match (self.scene.rank(rank)?, self.pending.get(&(rank, identity, number))) {
            (party, Some(&since)) => (party.ns_since(since) >= STOOD_NS).then(|| Span::of(party, since)),
            (_, None) => Some(Span::ALWAYS),
        };
        let witnesses = meeting.camps.iter().enumerate().filter_map(|(camp, (_, ranks))| {
            Some((camp, ranks.iter().filter_map(witness).min_by_key(Span::since_ns)?))
        });
        let witnesses: Vec<_> = witnesses.take(2).collect();
        let mut disputes = FxHashMap::default();
        for (camp, (_, ranks)) in meeting.camps.iter().enumerate() {
            let node = witnesses.iter().find(|(other, _)| *other != camp).map_or(Node::FREE, |&(_, span)| {
                let leaf = self.graph.never();
                self.leaves.insert(leaf, (Leaf::Mismatch(mismatch.clone()), span));
                if is_final { leaf } else { self.graph.any(vec![leaf, member]) }
            });
            // With a camp for each rank, lists of all the others would not fit in memory.
            let others = match meeting.camps.len() <= MAX_MEETINGS {
                true => meeting.members.iter().copied().filter(|rank| ranks.binary_search(rank).is_err()).collect(),
                false => meeting.members.clone(),
            };
            disputes.extend(ranks.iter().map(|&rank| (rank, (node, Whom::All(Arc::clone(&others))))));
        }
        disputes
    }
}
