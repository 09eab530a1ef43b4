//! Works out what a call sends, receives and accesses, reading only the arguments that MPI itself reads on this rank.

use ranktrace_model::datatype::Datatype;
use ranktrace_model::function::{Argument, Group, Origin, Pattern, Shape};
use ranktrace_model::{ANY_TAG, CommRank, rarely};
use ranktrace_ring::slot::{ANY_ROOM, Operation, Slot};

use super::invocation::Invocation;
use super::queries::Neighbors;
use super::registry::ObjectInfo;
use crate::probes::ThreadState;
use crate::runtime::clock;

/// Records the call's operations, and returns whether it could. Before the call it cannot if a handle is new to us and
/// may be bad. `is_accepted` is true after a call that succeeded, whose handles are therefore good. If `entering` holds
/// the call's site, the first operation takes that, and its slot serves as the `Enter` too.
#[inline(always)]
pub fn describe(
    invocation: Invocation,
    state: &mut ThreadState,
    is_accepted: bool,
    entering: &mut Option<u32>,
) -> bool {
    let object = match invocation.spec.shape {
        Shape::Transfer | Shape::Probe | Shape::Collective(_) | Shape::Access => invocation.object(),
        Shape::Create(origin) if origin != Origin::Subgroup => invocation.object(),
        Shape::Free(kind) if !is_accepted => Some((kind, invocation.subject(kind))),
        _ => None,
    };
    let Some(object) = object else { return true };
    let info = state.probes.mpi.cache.info(invocation.library, object, is_accepted, &mut state.ring);
    // If this used `and_then` and the compiler did not inline it, the function's row would not be folded in.
    let Some(info) = info else { return false };
    Describer { invocation, state, is_accepted, info, entering }.describe().is_some()
}

#[inline(never)]
pub fn describe_afterwards(invocation: Invocation, state: &mut ThreadState) {
    describe(invocation, state, true, &mut None);
}

/// A matched probe has taken a message: posts its receive, and returns the message's handle, or 0.
pub fn post_matched(invocation: Invocation, state: &mut ThreadState) -> u64 {
    if !invocation.has(Argument::Message) || invocation.int(Argument::Source) == invocation.library.abi.proc_null {
        return 0;
    }
    // SAFETY: the probe has succeeded, so MPI has filled in its status.
    let (status, cache) = (unsafe { invocation.status(0) }, &mut state.probes.mpi.cache);
    let info = invocation.object().and_then(|object| cache.info(invocation.library, object, true, &mut state.ring));
    let Some(ObjectInfo { id: object, .. }) = info else { return 0 };
    state.ring.push(Slot::Op {
        operation: Operation::Post,
        term: 0,
        object,
        peer: status.source(),
        tag: status.tag(),
        bytes: ANY_ROOM.into(),
    });
    invocation.handle_behind(Argument::Message)
}

/// `None` if the call has no such argument, or it is `MPI_PROC_NULL`.
#[inline(always)]
pub fn peer(invocation: Invocation, argument: Argument) -> Option<CommRank> {
    let rank = invocation.has(argument).then(|| invocation.int(argument))?;
    if rank == invocation.library.abi.proc_null {
        rarely();
        return None;
    }
    Some(CommRank(rank))
}

/// [`CommRank::NONE`] if the collective has no root, or that is in this rank's own group of an intercommunicator.
#[inline(always)]
pub fn root(invocation: Invocation) -> CommRank {
    let root = invocation.int(Argument::Root);
    if invocation.has(Argument::Root) && root >= 0 { CommRank(root) } else { CommRank::NONE }
}

/// The source and the tag of a receive or a probe, with our own wildcards.
#[inline(always)]
pub fn asked_source(invocation: Invocation) -> Option<(CommRank, i32)> {
    let (abi, source, tag) =
        (&invocation.library.abi, peer(invocation, Argument::Source)?, invocation.int(Argument::RTag));
    Some((
        if source.0 == abi.any_source { CommRank::ANY } else { source },
        if tag == abi.any_tag { ANY_TAG } else { tag },
    ))
}

/// For a collective whose members need not agree on a size.
pub const ANY_SIZE: i32 = -1;

/// The arguments that describe the data going one way.
#[derive(Clone, Copy)]
struct Side {
    count: Argument,
    counts: Argument,
    datatype: Argument,
    datatypes: Argument,
}

const SENT: Side =
    Side { count: Argument::Count, counts: Argument::Counts, datatype: Argument::Type, datatypes: Argument::Types };
const RECEIVED: Side =
    Side { count: Argument::RCount, counts: Argument::RCounts, datatype: Argument::RType, datatypes: Argument::RTypes };

struct Describer<'a> {
    invocation: Invocation,
    state: &'a mut ThreadState,
    is_accepted: bool,
    info: ObjectInfo,
    entering: &'a mut Option<u32>,
}

impl Describer<'_> {
    /// Pushes nothing unless it can push everything.
    #[inline(always)]
    fn describe(&mut self) -> Option<()> {
        let invocation = self.invocation;
        match invocation.spec.shape {
            Shape::Transfer => {
                let mut listening = Operation::Post;
                if let Some(dest) = peer(invocation, Argument::Dest) {
                    let partitions =
                        if invocation.has(Argument::Parts) { invocation.count(Argument::Parts) } else { 1 };
                    let (bytes, datatype) = self.typed_block(SENT)?;
                    if invocation.has(Argument::NewRequest)
                        && peer(invocation, Argument::Source).is_some()
                        && !invocation.library.has_exchange_status
                    {
                        self.block(self.receiving_side())?;
                        listening = Operation::PostWithoutStatus;
                    }
                    self.push_with(
                        (Operation::Send, datatype.0),
                        dest,
                        invocation.int(Argument::Tag),
                        bytes.saturating_mul(partitions),
                    );
                }
                if let Some((source, tag)) = asked_source(invocation) {
                    let side = self.receiving_side();
                    let known = invocation.has(side.datatype).then(|| self.typed_block(side)).flatten();
                    let (room, datatype) = known.unwrap_or((ANY_ROOM.into(), Datatype::default()));
                    self.push_with((listening, datatype.0), source, tag, room);
                }
            }
            Shape::Probe => {
                if let Some((source, tag)) = asked_source(invocation) {
                    self.push(Operation::Probe, source, tag, 0);
                }
            }
            Shape::Collective(pattern) => self.collective(pattern)?,
            Shape::Access => self.access()?,
            _ => self.push(Operation::Collective, CommRank::NONE, ANY_SIZE, 0),
        }
        Some(())
    }

    #[inline(always)]
    fn push(&mut self, operation: Operation, peer: CommRank, tag: i32, bytes: u64) {
        self.push_with((operation, 0), peer, tag, bytes);
    }

    #[inline(always)]
    fn push_with(&mut self, (operation, term): (Operation, u8), peer: CommRank, tag: i32, bytes: u64) {
        let (ring, object) = (&mut self.state.ring, self.info.id);
        if let Some(site) = self.entering.take() {
            if let Ok(bytes) = u32::try_from(bytes) {
                ring.begin();
                return ring.push(Slot::Begin {
                    operation,
                    term,
                    site,
                    ticks: clock::ticks(),
                    object,
                    peer,
                    tag,
                    bytes,
                });
            }
            rarely();
            ring.enter(site, 0);
        }
        ring.push(Slot::Op { operation, term, object, peer, tag, bytes });
    }

    #[inline(always)]
    fn receiving_side(&self) -> Side {
        // The functions that replace a buffer's content have one description for both ways.
        if self.invocation.has(Argument::RCount) { RECEIVED } else { SENT }
    }

    #[inline(always)]
    fn typed_bytes(&mut self, count: u64, datatype: u64) -> Option<(u64, Datatype)> {
        if count == 0 {
            return Some(Default::default());
        }
        let type_sizes = &self.state.probes.mpi.cache.registry.type_sizes;
        let info = type_sizes.get_or_ask(self.invocation.library, datatype, self.is_accepted);
        info.map(|info| (info.size().saturating_mul(count), info.datatype()))
            .or(self.is_accepted.then(Default::default))
    }

    #[inline(always)]
    fn bytes(&mut self, count: u64, datatype: u64) -> Option<u64> {
        self.typed_bytes(count, datatype).map(|(bytes, _)| bytes)
    }

    #[inline(always)]
    fn typed_block(&mut self, side: Side) -> Option<(u64, Datatype)> {
        self.typed_bytes(self.invocation.count(side.count), self.invocation.handle(side.datatype))
    }

    #[inline(always)]
    fn block(&mut self, side: Side) -> Option<u64> {
        self.bytes(self.invocation.count(side.count), self.invocation.handle(side.datatype))
    }

    /// The bytes of the blocks for, or from, these ranks.
    fn blocks(&mut self, side: Side, ranks: impl Iterator<Item = u32>) -> Option<u64> {
        let invocation = self.invocation;
        if !invocation.has(side.counts) {
            let blocks = ranks.count() as u64;
            return if blocks == 0 { Some(0) } else { Some(self.block(side)?.saturating_mul(blocks)) };
        }
        // SAFETY: `contribution` passes only the ranks whose counts MPI reads in this process.
        let counts = ranks.map(|rank| (rank as usize, unsafe { invocation.count_at(side.counts, rank as usize) }));
        if !invocation.has(side.datatypes) {
            return self
                .bytes(counts.fold(0, |sum, (_, count)| sum.saturating_add(count)), invocation.handle(side.datatype));
        }
        counts.filter(|&(_, count)| count != 0).try_fold(0u64, |sum, (rank, count)| {
            // SAFETY: MPI reads the datatype of each count that is not 0.
            Some(sum.saturating_add(self.bytes(count, unsafe { invocation.handle_at(side.datatypes, rank) })?))
        })
    }

    /// The bytes of the blocks for this rank's neighbours. Nothing is sent to one that is `MPI_PROC_NULL`.
    fn blocks_for_neighbors(&mut self) -> Option<u64> {
        let (invocation, Neighbors { count, real, first_real }) = (self.invocation, self.info.neighbors);
        if real == count || !invocation.has(Argument::Counts) {
            self.blocks(SENT, 0..real)
        } else if count <= u64::BITS {
            self.blocks(SENT, (0..count).filter(|at| first_real >> at & 1 != 0))
        } else {
            let library = invocation.library;
            let destinations = library.destinations(invocation.handle(Argument::Comm), self.info.rank)?;
            self.blocks(SENT, (0..).zip(destinations).filter(|&(_, to)| to != library.abi.proc_null).map(|(at, _)| at))
        }
    }

    #[inline(always)]
    fn collective(&mut self, pattern: Pattern) -> Option<()> {
        if pattern == Pattern::Barrier {
            self.push(Operation::Collective, CommRank::NONE, ANY_SIZE, 0);
        } else {
            let (root, bytes) = self.contribution(pattern)?;
            let size = self.agreed_size(pattern, root, bytes).and_then(|size| i32::try_from(size).ok());
            self.push_with(
                (Operation::Collective, self.invocation.reduction().0),
                root,
                size.unwrap_or(ANY_SIZE),
                bytes,
            );
        }
        Some(())
    }

    /// The size of one member's block, if all members must give the same. This rank puts in `bytes`.
    fn agreed_size(&mut self, pattern: Pattern, root: CommRank, bytes: u64) -> Option<u64> {
        let is_root = root.0 == self.info.rank as i32;
        match pattern {
            _ if self.info.remote_size != 0 => None,
            Pattern::Reduce | Pattern::Allreduce | Pattern::Scan | Pattern::ReduceScatter => Some(bytes),
            Pattern::Bcast => self.block(SENT),
            // These are the forms with a count for each member, and those among neighbours.
            _ if !self.invocation.has(Argument::RCount) => None,
            Pattern::Scatter if is_root => self.block(SENT),
            Pattern::Scatter => self.block(RECEIVED),
            Pattern::Gather if is_root => self.block(RECEIVED),
            Pattern::Alltoall => bytes.checked_div(self.info.size.into()),
            _ => Some(bytes),
        }
    }

    /// The root, and the bytes that this rank puts in.
    fn contribution(&mut self, pattern: Pattern) -> Option<(CommRank, u64)> {
        let (invocation, ObjectInfo { rank, size, remote_size, neighbors, .. }) = (self.invocation, self.info);
        let (abi, inter) = (&invocation.library.abi, remote_size != 0);
        let root = invocation.int(Argument::Root);
        let is_root = if inter { root == abi.root } else { root == rank as i32 };
        // On an intercommunicator, the root's group gives nothing to a gather or a reduction.
        let in_roots_group = inter && root < 0;
        let in_place = invocation.has(Argument::Buf) && invocation.word(Argument::Buf) == abi.in_place;
        let peers = 0..if inter { remote_size } else { size };
        let bytes = match pattern {
            Pattern::Bcast | Pattern::Scatter if !is_root => 0,
            Pattern::Gather | Pattern::Reduce if in_roots_group => 0,
            // Only the root may gather in place; MPI will refuse the call.
            Pattern::Gather if in_place && !is_root => 0,
            Pattern::Gather | Pattern::Allgather if in_place => self.blocks(RECEIVED, rank..rank + 1)?,
            Pattern::Alltoall if in_place => self.blocks(RECEIVED, peers)?,
            Pattern::Scatter | Pattern::Alltoall => self.blocks(SENT, peers)?,
            Pattern::ReduceScatter => self.blocks(SENT, 0..size)?,
            Pattern::NeighborAlltoall => self.blocks_for_neighbors()?,
            Pattern::NeighborGather if neighbors.real == 0 => 0,
            _ => self.block(SENT)?,
        };
        Some((self::root(invocation), bytes))
    }

    fn access(&mut self) -> Option<()> {
        let invocation = self.invocation;
        let target = match peer(invocation, Argument::Dest) {
            Some(target) => target,
            None if invocation.has(Argument::Dest) => return Some(()),
            None => CommRank::NONE,
        };
        let puts = invocation.has(Argument::Type)
            && !(invocation.has(Argument::Op) && invocation.handle(Argument::Op) == invocation.library.no_op);
        let (put, get) = if invocation.has(Argument::Type) && !invocation.has(Argument::Count) {
            // An atomic operation on one element.
            let bytes = self.bytes(1, invocation.handle(Argument::Type))?;
            (puts.then_some(bytes), Some(bytes))
        } else {
            let put = if puts { Some(self.block(SENT)?) } else { None };
            (put, if invocation.has(Argument::RType) { Some(self.block(RECEIVED)?) } else { None })
        };
        put.inspect(|&bytes| self.push(Operation::Put, target, 0, bytes));
        let fetch = if invocation.spec.group == Group::Io { Operation::Read } else { Operation::Get };
        get.inspect(|&bytes| self.push(fetch, target, invocation.int(Argument::Disp), bytes));
        if put.or(get).is_none() {
            let is_exclusive = invocation.has(Argument::LockType)
                && invocation.int(Argument::LockType) == invocation.library.abi.lock_exclusive;
            self.push(Operation::Sync, target, is_exclusive.into(), 0);
        }
        if invocation.spec.collective_io {
            self.push(Operation::Collective, CommRank::NONE, ANY_SIZE, 0);
        }
        Some(())
    }
}
