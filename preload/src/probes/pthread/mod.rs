//! Hooks for the life of threads, and for the calls that always wait: joins, conditions, barriers and semaphores.

pub mod locks;

use std::ffi::{c_int, c_void};

use libc::{pthread_attr_t, pthread_t};
use ranktrace_model::{Function, Role};
use ranktrace_ring::slot::Exit;

use crate::arch;
use crate::runtime::elf::{self, Next};
use crate::runtime::paths::Anchor;
use crate::runtime::recorder::{self, Recorder};
use crate::runtime::{clock, launcher, thread};

/// Threads end by unwinding through their routine when they are cancelled.
type Routine = extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// Looks the real functions up now, while no lock of the program's is held.
pub fn prepare() {
    create::real();
    elf::FIND_OBJECT.get();
    locks::prepare();
}

/// Records a call that waits. `released` is a mutex that it unlocks first, or 0.
///
/// # Safety
/// `real` takes these arguments.
#[inline(always)]
unsafe fn wait(call: Function, real: &Next, arguments: [usize; 4], released: usize) -> c_int {
    let anchor = Anchor::here();
    let entered = real.get().zip(thread::current_or_adopted());
    let Some((function, entered)) = entered.and_then(|(function, thread)| Some((function, thread.enter(anchor)?)))
    else {
        // SAFETY: the caller's arguments are forwarded unchanged.
        return unsafe { real.call(arguments) };
    };
    entered.with(|state| {
        let site = state.paths.site(call, anchor, &mut state.ring);
        if released != 0 && locks::is_awaited(released) {
            locks::record_release(state, site, released, clock::ticks());
        }
        state.ring.enter(site, if call.role() == Role::Join { arguments[0] as u64 } else { 0 });
    });
    // SAFETY: the caller's arguments are forwarded unchanged.
    let status = unsafe { arch::call_guarded(function, arguments) };
    entered.finish(|state| state.ring.leave(Exit::Returned, clock::ticks(), 0));
    status
}

macro_rules! waits {
    ($($name:ident $(releasing $released:literal)?,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(a: usize, b: usize, c: usize, d: usize) -> c_int {
            static REAL: Next = Next::new(stringify!($name));
            let arguments = [a, b, c, d];
            // SAFETY: none of these takes more than four arguments, and spare registers do no harm.
            unsafe { wait(Function::$name, &REAL, arguments, 0 $(| arguments[$released])?) }
        }
    )*};
}

waits! {
    pthread_join,
    pthread_timedjoin_np,
    pthread_clockjoin_np,
    pthread_barrier_wait,
    pthread_cond_wait releasing 1,
    pthread_cond_timedwait releasing 1,
    pthread_cond_clockwait releasing 1,
    sem_wait,
    sem_timedwait,
    sem_clockwait,
}

// `redhook`'s macro was written for an older Rust.
#[allow(unsafe_op_in_unsafe_fn, static_mut_refs, missing_abi, clippy::missing_transmute_annotations)]
mod create {
    use super::*;

    pub type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Routine, *mut c_void) -> c_int;

    pub fn real() -> Create {
        // `redhook` looks only after this library, which comes after the C library if just a library links to it.
        static NEXT: Next = Next::new("pthread_create");
        if NEXT.get().is_none()
            && let Some(address) = elf::find(|object| object.address_of("pthread_create").filter(|_| !object.is_ours()))
        {
            // SAFETY: this is its signature.
            return unsafe { std::mem::transmute::<usize, Create>(address) };
        }
        redhook::real!(pthread_create)
    }

    redhook::hook! {
        unsafe fn pthread_create(id: *mut pthread_t, attributes: *const pthread_attr_t, routine: Routine, argument: *mut c_void) -> c_int => hook {
            create_recorded(id, attributes, routine, argument)
        }
    }
}

/// What a new thread needs to know.
struct Birth {
    routine: Routine,
    argument: *mut c_void,
    /// `None` for a thread that is not the program's.
    recorder: Option<&'static Recorder>,
    stack_size: usize,
}

extern "C-unwind" fn begin(birth: *mut c_void) -> *mut c_void {
    // A signal handler's hook must not take the thread for one whose creation was not seen.
    thread::ignore();
    // SAFETY: `create_recorded` made the box for this thread.
    let Birth { routine, argument, recorder, stack_size } =
        thread::keeping_errno(|| *unsafe { Box::from_raw(birth.cast()) });
    if let Some(recorder) = recorder {
        thread::adopt(recorder, Some(stack_size));
    }
    routine(argument)
}

/// # Safety
/// As for `pthread_create`.
#[inline(always)]
unsafe fn create_recorded(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    if !launcher::is_this_process() {
        recorder::start();
    }
    let Some(recorder) = recorder::current().filter(|_| recorder::is_recording()) else {
        // SAFETY: the caller's arguments are forwarded unchanged.
        return unsafe { create::real()(id, attributes, routine, argument) };
    };

    let anchor = Anchor::here();
    let entered = thread::current_or_adopted().and_then(|thread| thread.enter(anchor));
    let recorder = entered.map(|_| recorder);
    // SAFETY: the attributes are null or valid.
    let stack_size = thread::stack_size(unsafe { attributes.as_ref() });
    let birth = thread::keeping_errno(|| Box::into_raw(Box::new(Birth { routine, argument, recorder, stack_size })));
    recorder.inspect(|_| recorder::expect_thread());
    entered.and_then(|entered| {
        entered.with(|state| {
            let site = state.paths.site(Function::pthread_create, anchor, &mut state.ring);
            state.ring.enter(site, 0)
        })
    });
    // SAFETY: `begin` takes the box, and runs the caller's routine.
    let status = unsafe { create::real()(id, attributes, begin, birth.cast()) };
    if status != 0 {
        // SAFETY: no thread was made, so the box is still ours.
        thread::keeping_errno(|| drop(unsafe { Box::from_raw(birth) }));
        recorder.inspect(|_| recorder::thread_gone());
    }
    if let Some(entered) = entered {
        let exit = if status == 0 { Exit::Returned } else { Exit::Failed };
        entered.finish(|state| state.ring.leave(exit, clock::ticks(), 0));
    }
    status
}

/// # Safety
/// As for `pthread_create`.
pub unsafe fn create_unrecorded(
    id: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { create::real()(id, attributes, routine, argument) }
}
