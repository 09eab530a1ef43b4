//! The hooks for `pthread_create` and `thrd_create`. A new thread is recorded if the call that makes it is, so MPI's
//! own threads are not.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use ranktrace_model::{Function, Outcome, Paradigm};

use crate::probes;
use crate::runtime::elf::RealFunction;
use crate::runtime::own_thread::Routine;
use crate::runtime::paths::Anchor;
use crate::runtime::recorder::{self, Recorder};
use crate::runtime::{clock, errno, launcher, thread};

#[cfg(not(test))]
// `redhook`'s macro was written for an older Rust.
#[allow(unsafe_op_in_unsafe_fn, static_mut_refs, missing_abi, clippy::missing_transmute_annotations)]
pub mod hook {
    use super::*;

    use crate::runtime::own_thread::{self, Create};
    use libc::{pthread_attr_t, pthread_t};

    pub fn real() -> Create {
        // `redhook` looks only after this library, which comes after the C library if just a library links to it.
        static NEXT: RealFunction = RealFunction::new("pthread_create");
        NEXT.get().is_none().then(own_thread::real_create).flatten().unwrap_or_else(|| redhook::real!(pthread_create))
    }

    redhook::hook! {
        unsafe fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: *mut c_void) -> c_int => hook {
            let stack_size = thread::stack_size(attributes.as_ref());
            create(Function::pthread_create, routine, argument, stack_size, |routine, argument| real()(id, attributes, routine, argument))
        }
    }
}

/// Its routine returns an `int`, in the same register as a pointer.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn thrd_create(id: usize, routine: Routine, argument: *mut c_void) -> c_int {
    static REAL: RealFunction = RealFunction::new("thrd_create");
    // SAFETY: the real function takes these arguments.
    let start =
        |routine: Routine, argument: *mut c_void| unsafe { REAL.call([id, routine as usize, argument as usize, 0]) };
    if !super::table::has_glibcs_c11() {
        return start(routine, argument);
    }
    create(Function::thrd_create, routine, argument, thread::stack_size(None), start)
}

/// What a new thread needs to know.
struct NewThread {
    routine: Routine,
    argument: *mut c_void,
    /// `None` for a thread that is not to be recorded.
    recorder: Option<&'static Recorder>,
    stack_size: usize,
    /// When the call that made it returned, on the monotonic clock. It is `i64::MAX` until then.
    made_ns: AtomicI64,
}

// SAFETY: the argument is only passed on.
unsafe impl Send for NewThread {}
// SAFETY: as above.
unsafe impl Sync for NewThread {}

extern "C-unwind" fn begin(new: *mut c_void) -> *mut c_void {
    // A signal handler's hook must not take the thread for one whose creation was not seen.
    thread::ignore();
    // SAFETY: `create` made this reference for this thread.
    let new: Arc<NewThread> = unsafe { Arc::from_raw(new.cast()) };
    let NewThread { routine, argument, recorder, stack_size, .. } = *new;
    let first_wait_ns = (clock::monotonic_ns() - new.made_ns.load(Ordering::Relaxed)).max(0);
    errno::keep(|| drop(new));
    if let Some(recorder) = recorder {
        thread::register(recorder, Some(stack_size), first_wait_ns);
    }
    routine(argument)
}

/// `start` starts a thread with a routine and its argument, and returns 0 if it did.
#[inline(always)]
fn create(
    function: Function,
    routine: Routine,
    argument: *mut c_void,
    stack_size: usize,
    start: impl FnOnce(Routine, *mut c_void) -> c_int,
) -> c_int {
    if !launcher::is_this_process() {
        recorder::start();
    }
    let Some(recorder) = recorder::current().filter(|_| recorder::is_recording()) else {
        return start(routine, argument);
    };

    let anchor = Anchor::here();
    // SAFETY: the anchor is this hook's, and the guard does not leave it.
    let tracer = unsafe { probes::enter(Paradigm::Pthread, anchor) };
    let recorder = tracer.is_some().then_some(recorder);

    let new = errno::keep(|| Arc::new(NewThread { routine, argument, recorder, stack_size, made_ns: i64::MAX.into() }));
    // Neither reference has a destructor on this stack, which a cancellation may unwind.
    let [own, given] = [Arc::clone(&new), new].map(Arc::into_raw);
    let call = tracer.map(|mut tracer| {
        recorder::expect_thread();
        tracer.with(|state| {
            let site = state.paths.site(function, anchor, &mut state.ring);
            state.ring.enter(site, 0)
        });
        tracer.begin_call(function, true)
    });
    let status = start(begin, given.cast_mut().cast());
    // SAFETY: this reference is ours, and is not used again.
    errno::keep(|| unsafe { Arc::from_raw(own) }.made_ns.store(clock::monotonic_ns(), Ordering::Relaxed));
    if status != 0 {
        // SAFETY: no thread was made, so its reference is still ours.
        errno::keep(|| drop(unsafe { Arc::from_raw(given) }));
        recorder.inspect(|_| recorder::thread_gone());
    }
    if let Some(call) = call {
        let exit = if status == 0 { Outcome::Returned } else { Outcome::Failed };
        call.finish(|state| state.ring.leave(exit, clock::ticks(), 0));
    }
    status
}
