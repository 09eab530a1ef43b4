//! The usual case of the calls of inner loops: all is known and the ring has room. Only a new datatype makes it call
//! anything, so otherwise `errno` needs no keeping and the arguments stay in registers. Whatever it declines, it has
//! left to the full hook.

use ranktrace_environment::abi::Hidden;
use ranktrace_model::datatype::Datatype;
use ranktrace_model::function::{Argument, Pattern, Shape, Spec};
use ranktrace_model::{CommRank, Outcome};
use ranktrace_ring::slot::{Operation, Slot};

use super::invocation::Invocation;
use super::operations::{ANY_SIZE, asked_source, peer, root};
use super::registry::ObjectInfo;
use super::type_sizes::TypeSizes;
use super::{CallStart, requests};
use crate::arch;
use crate::probes::ThreadState;
use crate::runtime::errno;
use crate::runtime::paths::Anchor;

/// Whether the call has at most one simple operation or awaited request, is a poll, or is about a datatype.
pub const fn knows(spec: &Spec) -> bool {
    match spec.shape {
        _ if spec.is_poll() => true,
        Shape::Transfer => spec.position(Argument::Dest).is_none() || spec.position(Argument::Source).is_none(),
        Shape::Complete => spec.position(Argument::N).is_none(),
        Shape::Collective(pattern) => {
            matches!(pattern, Pattern::Barrier | Pattern::Bcast | Pattern::Reduce | Pattern::Allreduce)
        }
        shape => matches!(shape, Shape::CommitType | Shape::FreeType),
    }
}

/// As [`super::before`]. The caller owes that the clock is the cycle counter.
#[inline(always)]
pub fn before(invocation: Invocation, anchor: Anchor, state: &mut ThreadState) -> Option<CallStart> {
    let Invocation { function, spec, library, .. } = invocation;
    let type_sizes = &state.probes.mpi.cache.registry.type_sizes;
    if spec.shape == Shape::FreeType {
        type_sizes.remove(invocation.handle_behind(Argument::Handle));
    }
    if matches!(spec.shape, Shape::CommitType | Shape::FreeType) {
        return Some(CallStart::default());
    } else if !(if spec.is_poll() { state.ring.is_ready_for_poll() } else { state.ring.is_ready() }) {
        return None;
    }
    let site = state.paths.find(function, anchor)?;
    requests::try_prepare(invocation, &mut state.probes.mpi.scratch).ok()?;
    if spec.is_poll() {
        state.ring.enter_poll(site);
        return Some(CallStart { site, start: arch::cycles(), ..CallStart::default() });
    }
    let slot = if spec.shape == Shape::Complete {
        let handle = invocation.handle_behind(Argument::Requests);
        state.ring.channel.publish_one_awaited(if handle == library.request_null { 0 } else { handle });
        Slot::Enter { site, ticks: arch::cycles(), subject: 0 }
    } else {
        let ObjectInfo { id: object, rank, remote_size, .. } =
            state.probes.mpi.cache.cached_info(invocation.object()?)?;
        let (operation, term, peer, tag, bytes) = if invocation.has(Argument::Dest) {
            let (bytes, datatype) = block(invocation, [Argument::Count, Argument::Type], type_sizes)?;
            (Operation::Send, datatype.0, peer(invocation, Argument::Dest)?, invocation.int(Argument::Tag), bytes)
        } else if invocation.has(Argument::Source) {
            let (room, datatype) = block(invocation, [Argument::RCount, Argument::RType], type_sizes)?;
            let (source, tag) = asked_source(invocation)?;
            (Operation::Post, datatype.0, source, tag, room)
        } else if spec.shape == Shape::Collective(Pattern::Barrier) {
            (Operation::Collective, 0, CommRank::NONE, ANY_SIZE, 0)
        } else {
            let (block, _) =
                block(invocation, [Argument::Count, Argument::Type], type_sizes).filter(|_| remote_size == 0)?;
            let root = root(invocation);
            let gives = spec.shape != Shape::Collective(Pattern::Bcast) || root.0 == rank as i32;
            (Operation::Collective, invocation.reduction().0, root, block as i32, if gives { block } else { 0 })
        };
        Slot::Begin { operation, term, site, ticks: arch::cycles(), object, peer, tag, bytes }
    };
    state.ring.try_push(slot).then_some(CallStart::default())
}

/// The size and the datatype of the call's data, if that is known, the count is not negative and the size is under 2
/// GiB.
#[inline(always)]
fn block(invocation: Invocation, [count, datatype]: [Argument; 2], type_sizes: &TypeSizes) -> Option<(u32, Datatype)> {
    let info = type_sizes.get_quickly(invocation.handle(datatype))?;
    let bytes = (info.size() as i64).checked_mul(invocation.signed_count(count))? as u64;
    (bytes <= i32::MAX as u64).then_some((bytes as u32, info.datatype()))
}

/// As [`super::after`], for a call that returned no error.
#[inline(always)]
pub fn after(invocation: Invocation, started: CallStart, state: &mut ThreadState) -> bool {
    let (Invocation { spec, library, .. }, mpi) = (invocation, &state.probes.mpi);
    if spec.shape == Shape::CommitType {
        let datatype = invocation.handle_behind(Argument::Handle);
        errno::keep(|| mpi.cache.registry.type_sizes.commit(library, datatype));
    }
    if matches!(spec.shape, Shape::CommitType | Shape::FreeType) {
        return true;
    }
    let end = arch::cycles();
    if spec.is_poll() {
        state.ring.leave_poll();
    }
    if spec.is_poll() && !requests::poll_succeeded(invocation, &mpi.scratch) {
        return state.ring.try_failed_poll(started.site, started.start, end);
    }
    let slot = if spec.is_poll() || invocation.has(Argument::Status) {
        // The size in an opaque status is known only by asking the library.
        if library.abi.hidden == Hidden::Opaque {
            return false;
        }
        requests::finish(invocation, 0, end, &mpi.scratch)
    } else {
        let handle = invocation.handle_behind(Argument::NewRequest);
        Some(Slot::Leave { exit: Outcome::Returned, ticks: end, handle })
    };
    let Some(slot) = slot else { return false };
    let enter = Slot::Enter { site: started.site, ticks: started.start, subject: 0 };
    (!spec.is_poll() || (state.ring.is_ready() && state.ring.try_push(enter))) && state.ring.try_push(slot)
}
