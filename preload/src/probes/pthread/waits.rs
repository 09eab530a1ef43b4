//! The hook for the calls that are always recorded as waits: joins, conditions, barriers, semaphores and futexes.

use std::ffi::c_int;

use ranktrace_model::{Function, Outcome, Role};
use ranktrace_ring::slot::Slot;

use super::awaited;
use crate::arch;
use crate::probes::InTracer;
use crate::runtime::clock;
use crate::runtime::elf::RealFunction;
use crate::runtime::paths::{Anchor, Paths};
use crate::runtime::thread::CloseCall;

/// Records a wait for `subject`, which is an address or a `pthread_t`. `forward` makes the call, and tells whether the
/// wait was ended as it should be. `released` is a mutex that the call unlocks first, or 0. `None` if the call is not
/// recorded, and has not been made.
///
/// # Safety
/// `anchor` is that of the calling hook, which holds no guard.
#[inline(always)]
pub unsafe fn record(
    function: Function,
    anchor: Anchor,
    [subject, released]: [usize; 2],
    forward: impl FnOnce() -> (usize, bool),
) -> Option<usize> {
    let slot = |site, ticks| Slot::Enter { site, ticks, subject: subject as u64 };
    // SAFETY: the guard does not leave the hook.
    unsafe {
        // Were the two ways joined, the guard would pass through memory, where its load stalls.
        match if released == 0 { super::write_quickly(function, anchor, slot) } else { None } {
            Some(tracer) => Some(make(tracer, function, subject, forward)),
            None => Some(make(begin(function, anchor, [subject, released])?, function, subject, forward)),
        }
    }
}

/// Makes the call whose start has been written, and writes its end.
#[inline(always)]
fn make(mut tracer: InTracer, function: Function, subject: usize, forward: impl FnOnce() -> (usize, bool)) -> usize {
    if !matches!(function.listed_spec().role, Role::Join | Role::Barrier) {
        awaited::mark(&mut tracer.state().probes.pthread, subject);
    }
    let call = tracer.begin_call(function, true);
    let (result, is_woken) = forward();
    let outcome = if is_woken { Outcome::Returned } else { Outcome::Failed };
    call.leave(outcome, 0, |state| awaited::unmark(&mut state.probes.pthread));
    result
}

/// Writes the start of a wait in any case. `None` if the call is not recorded.
///
/// # Safety
/// As for [`record`], and the guard stays within that hook.
#[inline(never)]
unsafe fn begin<'hook>(function: Function, anchor: Anchor, [subject, released]: [usize; 2]) -> Option<InTracer<'hook>> {
    // SAFETY: the caller owes the same.
    let mut tracer = unsafe { super::enter_wait(anchor) }?;
    let is_recorded = tracer.with(|state| {
        // Python's lock is a mutex with two conditions, which are the only ones in its runtime's state.
        let named = |paths: &Paths| {
            if released != 0 && paths.python_state.contains(&subject) { Function::python_gil } else { function }
        };
        let name = named(&state.paths);
        let mut site = state.paths.site(name, anchor, &mut state.ring);
        // On aarch64, GCC's runtime sleeps through `syscall`. Its waits are recorded in its own terms.
        if state.paths.starts_in_openmp(site) {
            return false;
        }
        // That path may be the thread's first through Python.
        if named(&state.paths) != name {
            site = state.paths.site(named(&state.paths), anchor, &mut state.ring);
        }
        if released != 0 && awaited::has(released) {
            awaited::record_release(state, site, released, clock::ticks());
        }
        state.ring.enter(site, subject as u64);
        true
    });
    if is_recorded == Some(false) {
        tracer.release();
        return None;
    }
    Some(tracer)
}

/// # Safety
/// `real` takes these arguments, the first of which is what it waits for.
#[inline(always)]
pub unsafe fn wait(function: Function, real: &RealFunction, arguments: [usize; 4], released: usize) -> c_int {
    let (anchor, Some(address)) = (Anchor::here(), real.get()) else { return libc::ENOSYS };
    // SAFETY: the anchor is this hook's, and the caller's arguments are forwarded unchanged.
    unsafe {
        let forward = || {
            let status = arch::forward_values::<CloseCall>(address, arguments);
            (status, status as c_int == 0 || !function.listed_spec().has_deadline)
        };
        record(function, anchor, [arguments[0], released], forward)
            .map_or_else(|| real.call(arguments), |status| status as c_int)
    }
}
