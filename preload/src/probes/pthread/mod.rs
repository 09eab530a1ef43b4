//! The probe for POSIX threads: their locks, their other waits, and their creation.

mod create;
mod locks;
mod table;
mod waits;

use ranktrace_model::Function;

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
        locks::forget_waiters();
    }

    fn lock_holder(&self, function: Function, lock: u64) -> Option<u32> {
        table::lock_kind(function)?.holder(lock)
    }
}

#[derive(Default)]
pub struct Local {
    /// The lock that the thread has marked as waited for, or 0.
    awaited_lock: usize,
}

impl wiring::Local for Local {
    fn on_unwind(&mut self) {
        locks::stop_waiting(self);
    }
}
