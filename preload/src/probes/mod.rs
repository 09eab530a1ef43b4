//! The probes. Each is a folder with a table of functions, and the hooks that record their calls.
//!
//! To add one, declare its module here. If it keeps state for each thread or needs the runtime's events, it also
//! defines `Local` and `PROBE`, and is named in `probes!`. A hook calls [`enter`], writes its `Enter` slot, gives up
//! the thread with `begin_call`, forwards the call, and writes its `Leave` slot in `finish`. `pthread::waits` is the
//! shortest.

mod io;
mod mpi;
mod openmp;
mod pthread;
mod regions;
mod weak;

use ranktrace_model::Paradigm;

use crate::runtime::paths::Anchor;
use crate::runtime::thread;
use crate::runtime::wiring::{Local, Probe};

macro_rules! probes {
    ($($probe:ident),*) => {
        pub const ALL: &[&dyn Probe] = &[$(&$probe::PROBE),*];

        /// What the probes keep for one thread.
        #[derive(Default)]
        pub struct Locals {
            $($probe: $probe::Local,)*
        }

        impl Local for Locals {
            fn on_unwind(&mut self) {
                $(self.$probe.on_unwind();)*
            }
        }
    };
}

probes!(pthread, mpi, openmp, io);

type Thread = thread::Thread<Locals>;
type ThreadState = thread::ThreadState<Locals>;
type InCall<'hook> = thread::InCall<'hook, Locals>;
type InTracer<'hook> = thread::InTracer<'hook, Locals>;

/// This thread, if it is recorded. A thread whose creation was not seen is recorded from here on.
///
/// # Safety
/// The reference is not kept beyond the calling hook.
#[inline(always)]
unsafe fn current_thread<'hook>() -> Option<&'hook Thread> {
    thread::register_if_foreign();
    // SAFETY: the wiring is made with `Locals`.
    unsafe { thread::current() }
}

/// Claims this thread for a hook. `None` if the hook's call is not to be recorded.
///
/// # Safety
/// `anchor` is that of the calling hook, which holds no other guard and keeps this one to itself.
#[inline(always)]
unsafe fn enter<'hook>(paradigm: Paradigm, anchor: Anchor) -> Option<InTracer<'hook>> {
    // SAFETY: only the guard keeps the reference, and it stays within the hook at `anchor`.
    unsafe { current_thread()?.enter(paradigm, anchor) }
}
