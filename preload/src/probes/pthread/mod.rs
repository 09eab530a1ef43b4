//! The probe for POSIX and C11 threads and for futexes: their locks, their other waits, and their creation.

pub mod awaited;
mod create;
mod futex;

mod locks;
mod table;
mod waits;

use ranktrace_model::{Function, Paradigm};

use crate::probes::{self, InTracer};
use crate::runtime::paths::Anchor;
use crate::runtime::wiring::{self, Probe};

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
