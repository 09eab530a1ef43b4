//! The hooks for mutexes, read-write locks and spin locks.
//!
//! An acquisition that succeeds at once is only counted. One that has to wait is recorded, and marks the lock as
//! [awaited].

use std::ffi::c_int;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicI32, Ordering};

use ranktrace_model::{Function, Outcome, Paradigm};
use ranktrace_ring::slot::Slot;

use super::awaited;
use crate::arch;
use crate::probes::{self, Thread};
use crate::runtime::clock;
use crate::runtime::elf::RealFunction;
use crate::runtime::paths::Anchor;
use crate::runtime::thread::CloseCall;

/// What the hooks need to know of a kind of lock.
pub struct LockKind {
    /// The function that acquires it without waiting.
    pub try_lock: &'static RealFunction,
    /// The offset of the `int` that holds the id of the thread which owns it exclusively.
    pub owner_at: Option<usize>,
    /// The offset of the `int` that holds its type, such as `PTHREAD_MUTEX_ERRORCHECK`, and its flags.
    pub type_at: Option<usize>,
}

/// What a look at a lock showed.
#[derive(Debug, PartialEq)]
enum Attempt {
    Acquired,
    /// Another thread holds it.
    Busy,
    /// The real call will not wait for another thread, and must decide.
    Undecided,
}

/// Whether a lock's owner field names a thread. glibc marks a robust mutex whose state is lost with a higher number.
#[inline(always)]
fn is_thread(owner: i32) -> bool {
    (1..i32::MAX - 1).contains(&owner)
}

impl LockKind {
    /// The thread that holds the lock at this address. The lock may be gone by now, so the kernel reads it.
    pub fn holder(&self, lock: u64) -> Option<u32> {
        let (address, mut bytes) = (lock + self.owner_at? as u64, [0; 4]);
        File::open("/proc/thread-self/mem").ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(u32::from_ne_bytes(bytes)).filter(|&owner| is_thread(owner as i32))
    }

    /// Tries to acquire the lock for the calling thread, whose id is `tid`.
    ///
    /// # Safety
    /// `lock` is a lock of this kind.
    #[inline(always)]
    unsafe fn attempt(&self, lock: usize, tid: &i32) -> Attempt {
        /// Robust, priority-inheriting or priority-protected. On these a failed `trylock` is not free of effects:
        /// glibc's leaves an unrecoverable mutex locked.
        const SPECIAL: i32 = 0x70;
        // SAFETY: this kind of lock has an `int` at each of its offsets.
        let field = |offset| unsafe { AtomicI32::from_ptr((lock + offset) as *mut i32) }.load(Ordering::Relaxed);
        let (owner, flags) = (|| self.owner_at.map(field), || self.type_at.map(field));
        if flags().is_some_and(|flags| flags & SPECIAL != 0) {
            let is_busy = owner().is_some_and(|owner| is_thread(owner) && owner != *tid);
            return if is_busy { Attempt::Busy } else { Attempt::Undecided };
        }
        // A read-write lock or an error-checking mutex refuses its own owner. A plain mutex lets it wait for ever.
        let refuses_owner = || flags().is_none_or(|flags| flags & 3 == libc::PTHREAD_MUTEX_ERRORCHECK);
        // SAFETY: the function takes a lock of this kind.
        match unsafe { self.try_lock.call([lock, 0, 0, 0]) } {
            0 => Attempt::Acquired,
            libc::EBUSY if !(owner() == Some(*tid) && refuses_owner()) => Attempt::Busy,
            _ => Attempt::Undecided,
        }
    }
}

/// Which arguments follow the lock.
#[derive(Clone, Copy)]
pub enum Deadline {
    Never,
    /// A time on the wall clock.
    Realtime,
    /// A clock, and a time on it.
    OnGivenClock,
}

impl Deadline {
    /// Whether the call's clock and deadline are valid. glibc refuses some even for a free lock.
    ///
    /// # Safety
    /// These are the arguments of a call with this kind of deadline.
    #[inline(always)]
    unsafe fn is_valid(self, arguments: [usize; 4]) -> bool {
        let (clock, deadline) = match self {
            Self::Never => return true,
            Self::Realtime => (libc::CLOCK_REALTIME, arguments[1]),
            Self::OnGivenClock => (arguments[1] as libc::clockid_t, arguments[2]),
        };
        // SAFETY: the deadline is null or valid.
        let deadline = unsafe { (deadline as *const libc::timespec).as_ref() };
        matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC)
            && deadline.is_some_and(|deadline| (0..1_000_000_000).contains(&deadline.tv_nsec))
    }
}

/// # Safety
/// `real` takes these arguments: a lock of this kind, and this kind of deadline.
#[inline(always)]
pub unsafe fn acquire(
    function: Function,
    kind: &LockKind,
    deadline: Deadline,
    real: &RealFunction,
    arguments: [usize; 4],
) -> c_int {
    // SAFETY: the arguments are forwarded unchanged, or read as what they are. The thread does not leave this hook.
    unsafe {
        let is_recorded = |thread: &&Thread| thread.admits(Paradigm::Pthread) && deadline.is_valid(arguments);
        let Some(thread) = probes::current_thread().filter(is_recorded) else { return real.call(arguments) };
        let status = match kind.attempt(arguments[0], &thread.tid) {
            Attempt::Acquired => 0,
            Attempt::Undecided => real.call(arguments),
            Attempt::Busy => return contend(function, kind, real, &arguments, thread),
        };
        thread.channel.uncontended_locks.add(u64::from(status == 0));
        status
    }
}

/// # Safety
/// `real` takes these arguments, the first of which is a lock of this kind. The calling hook holds no guard.
#[cold]
#[inline(never)]
unsafe fn contend(
    function: Function,
    kind: &LockKind,
    real: &RealFunction,
    arguments: &[usize; 4],
    thread: &Thread,
) -> c_int {
    let (anchor, lock, Some(address)) = (Anchor::here(), arguments[0], real.get()) else { return libc::ENOSYS };
    // SAFETY: the anchor is this hook's, and the guard does not leave it.
    let Some(mut tracer) = (unsafe { super::enter_wait(anchor) }) else {
        // SAFETY: the caller's arguments are forwarded unchanged.
        return unsafe { real.call(*arguments) };
    };
    let is_acquired = tracer.with(|state| {
        let site = state.paths.site(function, anchor, &mut state.ring);
        state.ring.begin();
        let ticks = clock::ticks();
        awaited::mark(&mut state.probes.pthread, lock);
        // A holder that left before the mark was made has not told its path; but then there is nothing to wait for.
        // SAFETY: the first argument is a lock of this kind.
        let is_acquired = unsafe { kind.attempt(lock, &thread.tid) } == Attempt::Acquired;
        if !is_acquired {
            state.ring.push(Slot::Enter { site, ticks, subject: lock as u64 });
        }
        is_acquired
    });
    if is_acquired == Some(true) {
        thread.channel.uncontended_locks.add(1);
        tracer.finish(|state| awaited::unmark(&mut state.probes.pthread));
        return 0;
    }
    let call = tracer.begin_call(function, true);
    // SAFETY: the caller's arguments are forwarded unchanged.
    let status = unsafe { arch::forward_values::<CloseCall>(address, *arguments) } as c_int;
    call.finish(|state| {
        let ticks = clock::ticks();
        awaited::unmark(&mut state.probes.pthread);
        state.ring.leave(if status == 0 { Outcome::Returned } else { Outcome::Failed }, ticks, 0);
    });
    status
}

/// # Safety
/// `real` unlocks or signals `lock`.
#[inline(always)]
pub unsafe fn release(function: Function, real: &RealFunction, lock: usize) -> c_int {
    // SAFETY: either way, the caller's argument is forwarded unchanged.
    unsafe { if awaited::has(lock) { release_awaited(function, real, lock) } else { real.call([lock, 0, 0, 0]) } }
}

/// # Safety
/// `real` unlocks or signals `lock`.
#[cold]
#[inline(never)]
unsafe fn release_awaited(function: Function, real: &RealFunction, lock: usize) -> c_int {
    // SAFETY: the anchor is this hook's, and the caller's argument is forwarded unchanged.
    unsafe { awaited::release(function, Anchor::here(), lock, || real.call([lock, 0, 0, 0])) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::probes::pthread::table;
    use crate::runtime::thread::tests::recorded;
    use crate::runtime::wiring::wiring;

    fn tid() -> i32 {
        rustix::thread::gettid().as_raw_pid()
    }

    /// What the owner's second attempt shows, and what another thread's does.
    fn attempts_on_held<T>(function: Function, mut lock: T) -> [Attempt; 2] {
        let (kind, lock) = (table::lock_kind(function).unwrap(), &raw mut lock as usize);
        // SAFETY: the lock is of the function's kind.
        let attempt = || unsafe { kind.attempt(lock, &tid()) };
        assert_eq!(attempt(), Attempt::Acquired);
        let holder = wiring().probes.iter().find_map(|probe| probe.lock_holder(function, lock as u64));
        assert_eq!(holder, kind.owner_at.map(|_| tid() as u32));
        [attempt(), std::thread::scope(|scope| scope.spawn(attempt).join().unwrap())]
    }

    #[test]
    fn a_lock_is_busy_unless_the_real_call_would_return_at_once() {
        use Attempt::*;
        let mutex = |lock| attempts_on_held(Function::pthread_mutex_lock, lock);
        assert_eq!(mutex(libc::PTHREAD_MUTEX_INITIALIZER), [Busy, Busy]);
        assert_eq!(mutex(libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP), [Acquired, Busy]);
        assert_eq!(mutex(libc::PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP), [Undecided, Busy]);
        assert_eq!(
            attempts_on_held(Function::pthread_rwlock_wrlock, libc::PTHREAD_RWLOCK_INITIALIZER),
            [Undecided, Busy]
        );
        let mut spin_lock = 0;
        // SAFETY: the lock is writable.
        unsafe { libc::pthread_spin_init(&mut spin_lock, 0) };
        assert_eq!(attempts_on_held(Function::pthread_spin_lock, spin_lock), [Busy, Busy]);
    }

    #[test]
    fn the_hooks_table_agrees_with_the_models_on_what_is_a_lock() {
        for &function in Function::LISTED {
            let is_lock = function.paradigm() == Paradigm::Pthread
                && function.role() == ranktrace_model::Role::Lock
                && function != Function::python_gil;
            assert_eq!(table::lock_kind(function).is_some(), is_lock, "{function:?}");
        }
    }

    #[test]
    fn a_lock_that_has_gone_has_no_holder() {
        assert_eq!(table::lock_kind(Function::pthread_mutex_lock).unwrap().holder(4096), None);
    }

    #[test]
    fn only_a_wait_is_recorded_and_it_leaves_no_mark_on_the_lock() {
        let mut mutex = libc::PTHREAD_MUTEX_INITIALIZER;
        let lock = &raw mut mutex as usize;
        let [past, invalid] = [0, -1].map(|tv_nsec| libc::timespec { tv_sec: 0, tv_nsec });
        // SAFETY: these are a mutex and deadlines. A hook ignores the arguments that its function lacks.
        let slots = recorded(|| unsafe {
            assert_eq!(table::pthread_mutex_lock(lock, 1, 1), 0);
            assert_eq!(table::pthread_mutex_timedlock(lock, &raw const invalid as usize, 1), libc::EINVAL);
            assert_eq!(table::pthread_mutex_timedlock(lock, &raw const past as usize, 1), libc::ETIMEDOUT);
            assert_eq!(probes::current_thread().unwrap().channel.uncontended_locks.get(), 1);
        });
        let slots: Vec<_> = slots.into_iter().filter(|slot| !matches!(slot, Slot::Chunk { .. })).collect();
        assert!(
            matches!(slots[..], [Slot::Enter { subject, .. }, Slot::Leave { exit: Outcome::Failed, .. }] if subject == lock as u64)
        );
        assert!(!awaited::has(lock));
    }
}
