//! The probe for POSIX and C11 threads and for futexes: their locks, their other waits, and their creation.

pub mod awaited;
mod create;
mod futex;

mod locks;
mod table;
mod waits;

use ranktrace_model::{Function, Paradigm};
use ranktrace_ring::slot::Slot;

use crate::arch;
use crate::probes::{self, InTracer};
use crate::runtime::paths::Anchor;
use crate::runtime::wiring::{self, Probe};
use crate::runtime::{clock, thread};

pub struct Pthread;

pub const PROBE: Pthread = Pthread;

impl Probe for Pthread {
    /// Looks the real functions up now, while no lock of the program's is held.
    fn on_load(&self) {
        #[cfg(not(test))]
        create::hook::real();
        table::look_up_locks();
    }

    fn after_fork(&self) {
        awaited::forget_all();
    }

    fn lock_holder(&self, function: Function, lock: u64) -> Option<u32> {
        table::lock_kind(function)?.holder(lock)
    }
}

#[derive(Default)]
pub struct Local {
    /// The address that the thread has marked as waited for, or 0.
    awaited: usize,

    /// Whether it waits in a runtime that is recorded in its own terms, so that the runtime's locks are left out.
    pub is_in_runtime: bool,
}

impl wiring::Local for Local {
    fn on_unwind(&mut self) {
        awaited::unmark(self);
    }
}

/// As [`probes::enter`], for a wait or for what ends one.
///
/// # Safety
/// As for that.
#[inline(always)]
unsafe fn enter_wait<'hook>(anchor: Anchor) -> Option<InTracer<'hook>> {
    // SAFETY: the caller owes the same.
    let mut tracer = unsafe { probes::enter(Paradigm::Pthread, anchor) }?;
    if tracer.state().probes.pthread.is_in_runtime {
        tracer.release();
        return None;
    }
    Some(tracer)
}

/// Writes the `slot` of a wait or of what ends one, which is given the site and the time. It takes only the usual case,
/// which calls nothing and so need not keep `errno`: the thread is in no other hook, the ring has room, and the path is
/// known. `None` if it has written nothing.
///
/// # Safety
/// As for [`probes::enter`].
#[inline(always)]
unsafe fn write_quickly<'hook>(
    function: Function,
    anchor: Anchor,
    slot: impl FnOnce(u32, u64) -> Slot,
) -> Option<InTracer<'hook>> {
    // SAFETY: only the guard keeps the reference, and the caller owes the rest.
    let mut tracer = unsafe {
        let usual = thread::current().filter(|it: &&probes::Thread| it.is_outside_hooks() && clock::counts_cycles());
        usual?.enter(Paradigm::Pthread, anchor)
    }?;
    let state = tracer.state();
    let is_ready = !state.probes.pthread.is_in_runtime && state.ring.is_ready();
    if is_ready
        && let Some(site) = state.paths.find(function, anchor)
        && !state.paths.starts_in_openmp(site)
        && state.ring.try_push(slot(site, arch::cycles()))
    {
        return Some(tracer);
    }
    tracer.release();
    None
}
