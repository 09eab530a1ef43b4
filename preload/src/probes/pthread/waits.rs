//! The hook for the calls that are always recorded as waits: joins, conditions, barriers and semaphores.

use std::ffi::c_int;

use ranktrace_model::{Function, Outcome, Paradigm, Role};

use super::locks;
use crate::runtime::clock;
use crate::runtime::elf::RealFunction;
use crate::runtime::paths::Anchor;
use crate::runtime::thread::CloseCall;
use crate::{arch, probes};

/// `released` is a mutex that the call unlocks first, or 0.
///
/// # Safety
/// `real` takes these arguments.
#[inline(always)]
pub unsafe fn wait(function: Function, real: &RealFunction, arguments: [usize; 4], released: usize) -> c_int {
    let (anchor, Some(address)) = (Anchor::here(), real.get()) else { return libc::ENOSYS };
    // SAFETY: the anchor is this hook's, and the guard does not leave it.
    let Some(mut tracer) = (unsafe { probes::enter(Paradigm::Pthread, anchor) }) else {
        // SAFETY: the caller's arguments are forwarded unchanged.
        return unsafe { real.call(arguments) };
    };
    tracer.with(|state| {
        let site = state.paths.site(function, anchor, &mut state.ring);
        if released != 0 && locks::is_awaited(released) {
            locks::record_release(state, site, released, clock::ticks());
        }
        state.ring.enter(site, if function.role() == Role::Join { arguments[0] as u64 } else { 0 });
    });
    let call = tracer.begin_call(function, true);
    // SAFETY: the caller's arguments are forwarded unchanged.
    let status = unsafe { arch::forward_values::<CloseCall>(address, arguments) };
    call.finish(|state| state.ring.leave(Outcome::Returned, clock::ticks(), 0));
    status as c_int
}
