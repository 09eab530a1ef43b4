//! How the runtime reaches the probes and the flusher without naming them.
//!
//! The crate's root defines one [`Wiring`], and the linker binds it. Registering it at run time would be too late,
//! since other libraries' constructors call hooks before ours has run. No hook goes through it for a usual call.

use std::io;

use ranktrace_model::Function;
use ranktrace_model::files::FileCoverage;

use super::elf::Object;
use super::thread::{self, Thread};

/// What the runtime tells a probe, and asks of it.
pub trait Probe: Sync {
    /// The library has been loaded. Hooks may have run before this.
    fn on_load(&self) {}

    /// The process's recording is about to begin.
    fn on_launch(&self) {}

    /// The process is in `exit`, and its recording is about to end.
    fn before_exit(&self) {}

    /// This is the only thread of a new child process. The current recorder is still the parent's.
    fn after_fork(&self) {}

    fn after_dlclose(&self) {}

    /// Whether the object's frames come between the program's call and the probe's hook. Call paths skip those.
    fn is_wrapper(&self, _object: &Object) -> bool {
        false
    }

    /// The id of the thread that holds `lock`, for which a call of `function` waits. The flusher asks this, so the lock
    /// may have been freed by now.
    fn lock_holder(&self, _function: Function, _lock: u64) -> Option<u32> {
        None
    }

    /// `None` unless the probe records file I/O. The flusher asks this.
    fn file_coverage(&self) -> Option<FileCoverage> {
        None
    }
}

/// What probes keep for each recorded thread. It is made when the thread is registered, and dropped when it exits.
pub trait Local {
    /// The thread's innermost hook will never return, because of a cancellation, an exception or a `longjmp`.
    fn on_unwind(&mut self) {}
}

/// The threads that write one recording's trace.
pub trait FlusherThreads: Sync {
    /// Starts them, or starts them again after the recording was parked.
    fn start(&'static self) -> io::Result<()>;

    /// Joins them, once they have called the recorder's `flusher_has_ended`.
    fn join(&self);
}

pub struct Wiring {
    pub probes: &'static [&'static dyn Probe],
    pub(super) new_flusher: fn() -> Box<dyn FlusherThreads>,
    /// These two know the type of the probes' [`Local`], which is part of each [`Thread`].
    pub(super) set_up_thread: thread::SetUp,
    pub(super) thread_at: fn(usize) -> *mut Thread,
}

impl Wiring {
    pub const fn new<L: Local + Default + 'static>(
        probes: &'static [&'static dyn Probe],
        new_flusher: fn() -> Box<dyn FlusherThreads>,
    ) -> Self {
        Self { probes, new_flusher, set_up_thread: thread::set_up::<L>, thread_at: |at| at as *mut Thread<L> }
    }
}

pub fn wiring() -> &'static Wiring {
    unsafe extern "Rust" {
        safe static ranktrace_wiring: &'static Wiring;
    }
    ranktrace_wiring
}
