//! Marks the addresses that threads wait at. A release or a signal is recorded only if it finds the mark, and then
//! names the thread and the line that ended the wait.

use std::sync::atomic::{AtomicU32, Ordering};

use ranktrace_model::Function;
use ranktrace_ring::slot::Slot;

use super::Local;
use crate::probes::{InTracer, ThreadState};
use crate::runtime::paths::Anchor;
use crate::runtime::{clock, hash};

/// How many threads wait at the addresses with each hash. A collision only makes a needless event.
static WAITERS: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];

#[inline(always)]
fn waiters(address: usize) -> &'static AtomicU32 {
    &WAITERS[hash::bucket(address as u64, WAITERS.len())]
}

#[inline(always)]
pub fn has(address: usize) -> bool {
    waiters(address).load(Ordering::Relaxed) != 0
}

#[inline(always)]
pub fn mark(local: &mut Local, address: usize) {
    unmark(local);
    local.awaited = address;
    // SeqCst: the mark must be out before the lock is looked at again.
    waiters(address).fetch_add(u32::from(address != 0), Ordering::SeqCst);
}

#[inline(always)]
pub fn unmark(local: &mut Local) {
    if local.awaited != 0 {
        waiters(std::mem::take(&mut local.awaited)).fetch_sub(1, Ordering::Relaxed);
    }
}

/// In the child of a `fork`, the waiting threads are gone.
pub fn forget_all() {
    WAITERS.iter().for_each(|waiters| waiters.store(0, Ordering::Relaxed));
}

#[inline(always)]
pub fn record_release(state: &mut ThreadState, site: u32, address: usize, ticks: u64) {
    state.ring.begin();
    state.ring.push(Slot::Released { site, ticks, lock: address as u64 });
}

/// As [`release`], in the [usual case](super::write_quickly). The call can then be left to the real function, which saves
/// the returns through our frames. Returns false if it has recorded nothing.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn release_on_known_path(function: Function, anchor: Anchor, address: usize) -> bool {
    let slot = |site, ticks| Slot::Released { site, ticks, lock: address as u64 };
    // SAFETY: the guard does not leave this function.
    unsafe { super::write_quickly(function, anchor, slot) }.map(InTracer::release).is_some()
}

/// Records that `forward` releases or signals what has this address. `function` is one that waits for it.
///
/// # Safety
/// `anchor` is that of the calling hook, which holds no guard.
#[inline(always)]
pub unsafe fn release<T>(function: Function, anchor: Anchor, address: usize, forward: impl FnOnce() -> T) -> T {
    // SAFETY: the guard does not leave the hook.
    let Some(mut tracer) = (unsafe { super::enter_wait(anchor) }) else { return forward() };
    let ticks = clock::ticks();
    // If the release is recorded before it is made, the flusher is sure to have it when the waiter returns. But a new
    // path is unwound only afterwards, since the lock may be the unwinder's own.
    let recorded = tracer
        .with(|state| state.paths.known(function, anchor).map(|site| record_release(state, site, address, ticks)));
    let call = tracer.begin_call(function, false);
    let result = forward();
    call.finish(|state| {
        if recorded.flatten().is_none() {
            let site = state.paths.site(function, anchor, &mut state.ring);
            record_release(state, site, address, ticks);
        }
    });
    result
}
