//! Hooks for mutexes, read-write locks and spin locks.
//!
//! An acquisition that succeeds at once is only counted. One that has to wait is recorded, and marks the lock in a
//! table; an unlock that finds the mark records its own path, which names the holder.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};

use ranktrace_model::Function;
use ranktrace_ring::slot::{Exit, Slot};

use crate::arch;
use crate::runtime::clock;
use crate::runtime::elf::Next;
use crate::runtime::paths::Anchor;
use crate::runtime::thread::{self, State, Thread};

/// How many threads wait for the locks with each hash. A collision only makes a needless event.
static WAITERS: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];

#[inline(always)]
fn waiters(lock: usize) -> &'static AtomicU32 {
    &WAITERS[lock.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54]
}

#[inline(always)]
pub fn is_awaited(lock: usize) -> bool {
    waiters(lock).load(Ordering::Relaxed) != 0
}

pub fn stop_waiting(state: &mut State) {
    if state.awaited_lock != 0 {
        waiters(std::mem::take(&mut state.awaited_lock)).fetch_sub(1, Ordering::Relaxed);
    }
}

/// In the child of a `fork`, the waiting threads are gone.
pub fn forget_waiters() {
    WAITERS.iter().for_each(|waiters| waiters.store(0, Ordering::Relaxed));
}

/// Whether a lock's owner field names one. glibc marks a robust mutex whose state is lost with a number above any id.
#[inline(always)]
pub fn is_thread(owner: i32) -> bool {
    (1..i32::MAX - 1).contains(&owner)
}

pub fn record_release(state: &mut State, site: u32, lock: usize, ticks: u64) {
    state.ring.begin();
    state.ring.push(Slot::Released { site, ticks, lock: lock as u64 });
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Mutex,
    Read,
    Write,
    Spin,
}

/// What a look at a lock showed.
enum Attempt {
    /// It is ours now, or the real call would fail in the same way.
    Settled(c_int),
    /// Another thread holds it.
    Busy,
    /// The real call will not wait for another thread, and must decide.
    Undecided,
}

static TRY: [Next; 4] = [
    Next::new("pthread_mutex_trylock"),
    Next::new("pthread_rwlock_tryrdlock"),
    Next::new("pthread_rwlock_trywrlock"),
    Next::new("pthread_spin_trylock"),
];

/// # Safety
/// `lock` is a lock of this kind.
#[inline(always)]
unsafe fn attempt(kind: Kind, lock: usize, thread: &Thread) -> Attempt {
    /// Robust, priority-inheriting or priority-protected. On these a failed `trylock` is not free of effects: glibc's
    /// leaves an unrecoverable mutex locked.
    const SPECIAL: i32 = 0x70;
    // SAFETY: glibc's lock types have an `int` at these offsets.
    let field = |offset: usize| unsafe { AtomicI32::from_ptr((lock + offset) as *mut i32) }.load(Ordering::Relaxed);
    if kind == Kind::Mutex && field(arch::MUTEX_KIND) & SPECIAL != 0 {
        let owner = field(arch::MUTEX_OWNER);
        return if is_thread(owner) && owner != thread.tid { Attempt::Busy } else { Attempt::Undecided };
    }
    // SAFETY: as the caller promises.
    match (unsafe { TRY[kind as usize].call([lock, 0, 0, 0]) }, kind) {
        (0, _) => Attempt::Settled(0),
        (libc::EBUSY, Kind::Mutex)
            if field(arch::MUTEX_OWNER) == thread.tid
                && field(arch::MUTEX_KIND) & 3 == libc::PTHREAD_MUTEX_ERRORCHECK =>
        {
            Attempt::Undecided
        }
        (libc::EBUSY, Kind::Read | Kind::Write) if field(arch::RWLOCK_WRITER) == thread.tid => Attempt::Undecided,
        (libc::EBUSY, _) => Attempt::Busy,
        _ => Attempt::Undecided,
    }
}

/// Whether the clock and the deadline, if the call has them, are valid. glibc refuses some even for a free lock.
///
/// # Safety
/// These are the call's arguments.
#[inline(always)]
unsafe fn is_well_timed(call: Function, arguments: [usize; 4]) -> bool {
    let (clock, deadline) = match call {
        _ if !call.listed_spec().has_deadline => return true,
        Function::pthread_mutex_timedlock
        | Function::pthread_rwlock_timedrdlock
        | Function::pthread_rwlock_timedwrlock => (libc::CLOCK_REALTIME, arguments[1]),
        _ => (arguments[1] as libc::clockid_t, arguments[2]),
    };
    // SAFETY: the deadline is null or valid.
    let deadline = unsafe { (deadline as *const libc::timespec).as_ref() };
    matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC)
        && deadline.is_some_and(|deadline| (0..1_000_000_000).contains(&deadline.tv_nsec))
}

/// # Safety
/// `real` takes these arguments, the first of which is a lock of this kind.
#[inline(always)]
unsafe fn acquire(call: Function, kind: Kind, real: &Next, arguments: [usize; 4]) -> c_int {
    // SAFETY: throughout, as the caller promises.
    unsafe {
        let recorded = |thread: &&Thread| thread.is_free() && is_well_timed(call, arguments);
        let Some(thread) = thread::current_or_adopted().filter(recorded) else { return real.call(arguments) };
        let status = match attempt(kind, arguments[0], thread) {
            Attempt::Settled(status) => status,
            Attempt::Undecided => real.call(arguments),
            Attempt::Busy => return contend(call, kind, real, &arguments, thread),
        };
        thread.channel.uncontended_locks.add(u64::from(status == 0));
        status
    }
}

/// # Safety
/// As for [`acquire`].
#[cold]
#[inline(never)]
unsafe fn contend(call: Function, kind: Kind, real: &Next, arguments: &[usize; 4], thread: &'static Thread) -> c_int {
    let (anchor, lock) = (Anchor::here(), arguments[0]);
    let Some((function, entered)) = real.get().and_then(|function| Some((function, thread.enter(anchor)?))) else {
        // SAFETY: the caller's arguments are forwarded unchanged.
        return unsafe { real.call(*arguments) };
    };
    let settled = entered.with(|state| {
        let site = state.paths.site(call, anchor, &mut state.ring);
        state.ring.begin();
        let ticks = clock::ticks();
        state.awaited_lock = lock;
        // SeqCst: the mark must be out before the lock is looked at again.
        waiters(lock).fetch_add(1, Ordering::SeqCst);
        // A holder that left before the mark was made has not told its path; but then there is nothing to wait for.
        // SAFETY: as the caller promises.
        if let Attempt::Settled(status) = unsafe { attempt(kind, lock, thread) } {
            return Some(status);
        }
        state.ring.push(Slot::Enter { site, ticks, subject: lock as u64 });
        None
    });
    if let Some(status) = settled.flatten() {
        thread.channel.uncontended_locks.add(1);
        entered.finish(stop_waiting);
        return status;
    }
    // SAFETY: the caller's arguments are forwarded unchanged.
    let status = unsafe { arch::call_guarded(function, *arguments) };
    entered.finish(|state| {
        let ticks = clock::ticks();
        stop_waiting(state);
        state.ring.leave(if status == 0 { Exit::Returned } else { Exit::Failed }, ticks, 0);
    });
    status
}

/// # Safety
/// `real` unlocks `lock`.
#[cold]
#[inline(never)]
unsafe fn release_awaited(call: Function, real: &Next, lock: usize) -> c_int {
    let anchor = Anchor::here();
    let entered = thread::current_or_adopted().and_then(|thread| thread.enter(anchor));
    let ticks = clock::ticks();
    // Told before the unlock, the flusher is sure to have it when the waiter returns. But a new path is unwound only
    // afterwards: the lock may be the unwinder's own.
    let told = entered.and_then(|entered| {
        entered.with(|state| state.paths.known(call, anchor).map(|site| record_release(state, site, lock, ticks)))?
    });
    // SAFETY: the caller's argument is forwarded unchanged.
    let status = unsafe { real.call([lock, 0, 0, 0]) };
    if let Some(entered) = entered {
        entered.finish(|state| {
            if told.is_none() {
                let site = state.paths.site(call, anchor, &mut state.ring);
                record_release(state, site, lock, ticks);
            }
        });
    }
    status
}

macro_rules! hooks {
    (acquire { $($acquire:ident $kind:ident,)* } release { $($release:ident $call:ident,)* }) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $acquire(lock: usize, b: usize, c: usize) -> c_int {
                // SAFETY: none of these takes more than three arguments, and spare registers do no harm.
                unsafe { acquire(Function::$acquire, Kind::$kind, &REAL.$acquire, [lock, b, c, 0]) }
            }
        )*

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $release(lock: usize) -> c_int {
                // SAFETY: the caller's argument is forwarded unchanged.
                unsafe {
                    if is_awaited(lock) {
                        return release_awaited(Function::$call, &REAL.$release, lock);
                    }
                    REAL.$release.call([lock, 0, 0, 0])
                }
            }
        )*

        struct Real {
            $($acquire: Next,)*
            $($release: Next,)*
        }

        static REAL: Real = Real {
            $($acquire: Next::new(stringify!($acquire)),)*
            $($release: Next::new(stringify!($release)),)*
        };

        /// Looks the real functions up.
        pub fn prepare() {
            for function in TRY.iter().chain([$(&REAL.$acquire,)* $(&REAL.$release,)*]) {
                function.get();
            }
        }
    };
}

hooks! {
    acquire {
        pthread_mutex_lock Mutex,
        pthread_mutex_timedlock Mutex,
        pthread_mutex_clocklock Mutex,
        pthread_rwlock_rdlock Read,
        pthread_rwlock_timedrdlock Read,
        pthread_rwlock_clockrdlock Read,
        pthread_rwlock_wrlock Write,
        pthread_rwlock_timedwrlock Write,
        pthread_rwlock_clockwrlock Write,
        pthread_spin_lock Spin,
    }
    release {
        pthread_mutex_unlock pthread_mutex_lock,
        pthread_rwlock_unlock pthread_rwlock_wrlock,
        pthread_spin_unlock pthread_spin_lock,
    }
}
