//! The usual case of the calls of inner loops: all is known and the ring has room. Nothing here calls anything, so
//! `errno` needs no keeping and the arguments stay in registers. Whatever it declines, it has left to the full hook.

use ranktrace_environment::abi::Hidden;
use ranktrace_model::function::{Argument, Pattern, Shape, Spec};
use ranktrace_model::{CommRank, Outcome};
use ranktrace_ring::slot::{Operation, Slot};

use super::invocation::Invocation;
use super::operations::{ANY_SIZE, asked_source, peer};
use super::{CallStart, requests};
use crate::arch;
use crate::probes::ThreadState;
use crate::runtime::paths::Anchor;

/// Whether the call has at most one operation or awaited request, or is a poll.
pub const fn knows(spec: &Spec) -> bool {
    match spec.shape {
        _ if spec.is_poll() => true,
        Shape::Transfer => spec.position(Argument::Dest).is_none() || spec.position(Argument::Source).is_none(),
        Shape::Complete => spec.position(Argument::N).is_none(),
        shape => matches!(shape, Shape::Collective(Pattern::Barrier)),
    }
}

/// As [`super::before`]. The caller owes that the clock is the cycle counter.
#[inline(always)]
pub fn before(invocation: Invocation, anchor: Anchor, state: &mut ThreadState) -> Option<CallStart> {
    let Invocation { function, spec, library, .. } = invocation;
    if !(if spec.is_poll() { state.ring.is_ready_for_poll() } else { state.ring.is_ready() }) {
        return None;
    }
    let site = state.paths.find(function, anchor)?;
    requests::try_prepare(invocation, &mut state.probes.mpi.scratch).ok()?;
    if spec.is_poll() {
        return Some(CallStart { site, start: arch::cycles(), ..CallStart::default() });
    }
    let slot = if spec.shape == Shape::Complete {
        let handle = invocation.handle_behind(Argument::Requests);
        state.ring.channel.publish_one_awaited(if handle == library.request_null { 0 } else { handle });
        Slot::Enter { site, ticks: arch::cycles(), subject: 0 }
    } else {
        let cache = &state.probes.mpi.cache;
        let object = cache.cached_info(invocation.object()?)?.id;
        let (operation, peer, tag, bytes) = if invocation.has(Argument::Dest) {
            let size = cache.cached_type_size(invocation.handle(Argument::Type))?;
            let bytes = u32::try_from(size.checked_mul(invocation.count(Argument::Count))?).ok()?;
            (Operation::Send, peer(invocation, Argument::Dest)?, invocation.int(Argument::Tag), bytes)
        } else if invocation.has(Argument::Source) {
            let (source, tag) = asked_source(invocation)?;
            (Operation::Post, source, tag, 0)
        } else {
            (Operation::Collective, CommRank::NONE, ANY_SIZE, 0)
        };
        Slot::Begin { operation, site, ticks: arch::cycles(), object, peer, tag, bytes }
    };
    state.ring.try_push(slot).then_some(CallStart::default())
}

/// As [`super::after`], for a call that returned no error.
#[inline(always)]
pub fn after(invocation: Invocation, started: CallStart, end: u64, state: &mut ThreadState) -> bool {
    if invocation.spec.is_poll() {
        return !requests::poll_succeeded(invocation, &state.probes.mpi.scratch)
            && state.ring.try_failed_poll(started.site, started.start, end);
    }
    let slot = if invocation.has(Argument::Status) {
        // The size in an opaque status is known only by asking the library.
        if invocation.library.abi.hidden == Hidden::Opaque {
            return false;
        }
        requests::finish(invocation, 0, end, &state.probes.mpi.scratch)
    } else {
        let handle = invocation.handle_behind(Argument::NewRequest);
        Some(Slot::Leave { exit: Outcome::Returned, ticks: end, handle })
    };
    let Some(slot) = slot else { return false };
    state.ring.try_push(slot)
}
