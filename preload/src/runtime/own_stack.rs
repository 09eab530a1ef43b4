//! Runs our slow paths on a stack of our own, and gives them a way out when memory runs out.
//!
//! Nothing says how much room is left on a program's stack: a hook may be called on a fiber, on a signal stack, or on
//! a thread whose thread-local data has taken nearly all of it. Unwinding a call path alone needs over 10 KiB.
//!
//! Rust aborts the process when an allocation fails, and an allocator may not unwind. So the allocator calls
//! [`abandon`], and [`run`] returns `None`. The abandoned frames are never resumed and their stack is never used again,
//! as if their thread had blocked for ever. The work must therefore hold no lock while it allocates, and the caller
//! must not touch again what the work was changing.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::mm::MprotectFlags;

use crate::arch::{self, ThreadWord, page};
use crate::runtime::signals::Lock;
use crate::runtime::wakeup::Wakeup;
use crate::runtime::{address_space, recorder, signals};

/// The size of a stack for a hook. Starting the flusher needs most, since `pthread_create` calls the program's
/// allocator.
const HOOK_BYTES: usize = 64 << 10;
const THREAD_BYTES: usize = 256 << 10;

/// How long a hook waits for another's stack where address space is short, as when hundreds of threads start at once.
const TIMEOUT: Duration = Duration::from_secs(1);
/// Valgrind takes a move between two nearby stacks for a huge frame, unless it has been told of both.
const VALGRIND_STACK_REGISTER: usize = 0x1501;
const VALGRIND_STACK_DEREGISTER: usize = 0x1502;

/// The addresses of free stacks of [`HOOK_BYTES`], with 0 in an empty entry.
static POOL: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// How many threads wait for one, and the wakeup that tells them of a free one.
static WAITING: AtomicUsize = AtomicUsize::new(0);
static FREED: Wakeup = Wakeup::new();

/// The length of a stack of this size, whose first page is a guard. Larger pages leave it no less room.
fn length(bytes: usize) -> usize {
    (bytes - arch::LEAST_PAGE).next_multiple_of(page()) + page()
}

/// The lowest address of a new stack.
fn map(bytes: usize) -> Option<usize> {
    let Some(start) = address_space::map(length(bytes)) else {
        recorder::fail(recorder::OUT_OF_MEMORY);
        return None;
    };
    // SAFETY: the mapping is new.
    let _ = unsafe { rustix::mm::mprotect(start as *mut _, page(), MprotectFlags::empty()) };
    Some(start)
}

fn take_for_hook() -> Option<usize> {
    let mut stack = None;
    let mut take_free = || {
        // Acquire: pairs with the Release in `run`, so the thread that had the stack before is done with it.
        stack = POOL.iter().map(|free| free.swap(0, Ordering::Acquire)).find(|&stack| stack != 0);
        stack.is_some()
    };
    if !take_free() && address_space::taken() > address_space::target() && recorder::is_recording() {
        WAITING.fetch_add(1, Ordering::SeqCst);
        FREED.wait_until(TIMEOUT, take_free);
        WAITING.fetch_sub(1, Ordering::SeqCst);
    }
    stack.or_else(|| map(HOOK_BYTES))
}

/// Runs `work` on a stack of ours. `None` if it panicked or ran out of memory, which has stopped the recording.
pub fn run<T>(work: impl FnOnce() -> T) -> Option<T> {
    if is_in_use() {
        return Some(work());
    }
    // A garbage collector's handler would take our stack for the thread's, and scan all that lies between the two.
    signals::blocked(|| {
        let stack = take_for_hook()?;
        let result = switch(stack..stack + length(HOOK_BYTES), work)?;
        // Release: pairs with the Acquire in `take_for_hook`.
        if !POOL.iter().any(|free| free.compare_exchange(0, stack, Ordering::Release, Ordering::Relaxed).is_ok()) {
            // SAFETY: the work has returned.
            unsafe { address_space::unmap(stack..stack + length(HOOK_BYTES)) };
        } else if WAITING.load(Ordering::SeqCst) != 0 {
            FREED.notify();
        }
        Some(result)
    })
}

/// As [`run`], for work that allocates while it holds a lock. If it is abandoned, the lock is left with the default.
/// It must not be called from within [`run`], whose way out would skip the unlocking.
pub fn grow<T: Default, R>(lock: &Lock<T>, work: impl FnOnce(&mut T) -> R) -> Option<R> {
    lock.with(|place| {
        let mut value = ManuallyDrop::new(std::mem::take(place));
        let result = run(|| work(&mut value))?;
        *place = ManuallyDrop::into_inner(value);
        Some(result)
    })
}

/// As [`run`], for all the work of one of our own threads.
pub fn run_thread<T>(work: impl FnOnce() -> T) -> Option<T> {
    let stack = map(THREAD_BYTES)?;
    let result = switch(stack..stack + length(THREAD_BYTES), work)?;
    // SAFETY: the work has returned.
    unsafe { address_space::unmap(stack..stack + length(THREAD_BYTES)) };
    Some(result)
}

fn switch<T, F: FnOnce() -> T>(stack: Range<usize>, work: F) -> Option<T> {
    extern "C" fn start<T, F: FnOnce() -> T>(task: *mut c_void, way_back: usize) {
        ThreadWord::WAY_BACK.set(way_back);
        // SAFETY: `switch` passes its task, and does not touch it meanwhile.
        let (work, result) = unsafe { &mut *task.cast::<(Option<F>, Option<T>)>() };
        *result = work.take().and_then(|work| catch_unwind(AssertUnwindSafe(work)).ok());
    }
    let mut task = (Some(work), None);
    let registration = arch::ask_valgrind(VALGRIND_STACK_REGISTER, stack.start, stack.end);
    // SAFETY: the stack is free, and `start` takes the task.
    unsafe { arch::call_on_stack((&raw mut task).cast(), start::<T, F>, stack.end) };
    arch::ask_valgrind(VALGRIND_STACK_DEREGISTER, registration, 0);
    ThreadWord::WAY_BACK.set(0);
    task.1
}

pub fn is_in_use() -> bool {
    ThreadWord::WAY_BACK.get() != 0
}

/// Makes the [`run`] that this thread is in return `None`. Returns if it is in none.
pub fn abandon() {
    if is_in_use() {
        // SAFETY: the word is what `call_on_stack` gave to the work that is running.
        unsafe { arch::return_from_stack(ThreadWord::WAY_BACK.get()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_runs_on_another_stack_with_signals_blocked() {
        let here = arch::stack_pointer();
        let (there, blocked) = run(|| (arch::stack_pointer(), ThreadWord::SIGNALS_BLOCKED.get())).unwrap();
        assert!(here.abs_diff(there) > page() && blocked == 1);
        assert!(!is_in_use() && ThreadWord::SIGNALS_BLOCKED.get() == 0);
    }

    #[test]
    fn work_that_is_abandoned_or_panics_gives_none() {
        assert_eq!(run(|| run(abandon)), None);
        assert_eq!(run(|| std::panic::resume_unwind(Box::new(()))), None::<()>);
        assert_eq!((run(|| 1), ThreadWord::SIGNALS_BLOCKED.get()), (Some(1), 0));
    }
}
