//! The table from which pthread's hooks are made. The functions' roles are in the model's table of the same names.

use std::ffi::c_int;

use ranktrace_model::Function;

use super::locks::{self, Deadline, LockKind};
use super::waits;
use crate::arch;
use crate::runtime::elf::RealFunction;

macro_rules! hooks {
    (
        kinds { $($kind:ident: $try_lock:ident, owner at $owner_at:expr, type at $type_at:expr;)* }
        acquire { $($acquire:ident $acquired:ident $deadline:ident;)* }
        release { $($release:ident as $recorded:ident;)* }
        wait { $($wait:ident $(releasing $released:literal)?;)* }
    ) => {
        #[allow(non_upper_case_globals)] // The functions' own names.
        mod real {
            use super::RealFunction;
            $(pub static $try_lock: RealFunction = RealFunction::new(stringify!($try_lock));)*
            $(pub static $acquire: RealFunction = RealFunction::new(stringify!($acquire));)*
            $(pub static $release: RealFunction = RealFunction::new(stringify!($release));)*
            $(pub static $wait: RealFunction = RealFunction::new(stringify!($wait));)*
        }

        $(const $kind: &LockKind = &LockKind { try_lock: &real::$try_lock, owner_at: $owner_at, type_at: $type_at };)*

        pub fn look_up_locks() {
            for function in [$(&real::$try_lock,)* $(&real::$acquire,)* $(&real::$release,)*] {
                function.get();
            }
        }

        /// The kind of lock that a function acquires.
        pub fn lock_kind(function: Function) -> Option<&'static LockKind> {
            match function {
                $(Function::$acquire => Some($acquired),)*
                _ => None,
            }
        }

        $(
            #[cfg_attr(not(test), unsafe(no_mangle))]
            pub unsafe extern "C-unwind" fn $acquire(lock: usize, b: usize, c: usize) -> c_int {
                let (function, deadline) = (Function::$acquire, Deadline::$deadline);
                // SAFETY: the row describes the function. None takes more than three arguments.
                unsafe {
                    if matches!(function, Function::mtx_lock | Function::mtx_timedlock) && !has_glibcs_c11() {
                        return real::$acquire.call([lock, b, c, 0]);
                    }
                    locks::acquire(function, $acquired, deadline, &real::$acquire, [lock, b, c, 0])
                }
            }
        )*

        $(
            #[cfg_attr(not(test), unsafe(no_mangle))]
            pub unsafe extern "C-unwind" fn $release(lock: usize) -> c_int {
                // SAFETY: the function takes only the lock.
                unsafe { locks::release(Function::$recorded, &real::$release, lock) }
            }
        )*

        $(
            #[cfg_attr(not(test), unsafe(no_mangle))]
            pub unsafe extern "C-unwind" fn $wait(a: usize, b: usize, c: usize, d: usize) -> c_int {
                let arguments = [a, b, c, d];
                // SAFETY: none of these functions takes more than four arguments.
                unsafe { waits::wait(Function::$wait, &real::$wait, arguments, 0 $(| arguments[$released])?) }
            }
        )*
    };
}

/// Some libraries bring C11's functions themselves, with other types and other codes for success.
pub fn has_glibcs_c11() -> bool {
    static OF_GLIBC: RealFunction = RealFunction::of_glibc("mtx_lock");
    real::mtx_lock.get() == OF_GLIBC.get()
}

hooks! {
    kinds {
        MUTEX: pthread_mutex_trylock, owner at Some(arch::MUTEX_OWNER), type at Some(arch::MUTEX_KIND);
        READ_LOCK: pthread_rwlock_tryrdlock, owner at Some(arch::RWLOCK_WRITER), type at None;
        WRITE_LOCK: pthread_rwlock_trywrlock, owner at Some(arch::RWLOCK_WRITER), type at None;
        SPIN_LOCK: pthread_spin_trylock, owner at None, type at None;
    }
    acquire {
        pthread_mutex_lock MUTEX Never;
        pthread_mutex_timedlock MUTEX Realtime;
        pthread_mutex_clocklock MUTEX OnGivenClock;
        pthread_rwlock_rdlock READ_LOCK Never;
        pthread_rwlock_timedrdlock READ_LOCK Realtime;
        pthread_rwlock_clockrdlock READ_LOCK OnGivenClock;
        pthread_rwlock_wrlock WRITE_LOCK Never;
        pthread_rwlock_timedwrlock WRITE_LOCK Realtime;
        pthread_rwlock_clockwrlock WRITE_LOCK OnGivenClock;
        pthread_spin_lock SPIN_LOCK Never;
        mtx_lock MUTEX Never;
        mtx_timedlock MUTEX Realtime;
    }
    // The site of a release is recorded under the name of a function that waits for it.
    release {
        pthread_mutex_unlock as pthread_mutex_lock;
        pthread_rwlock_unlock as pthread_rwlock_wrlock;
        pthread_spin_unlock as pthread_spin_lock;
        pthread_cond_signal as pthread_cond_wait;
        pthread_cond_broadcast as pthread_cond_wait;
        sem_post as sem_wait;
        mtx_unlock as mtx_lock;
        cnd_signal as cnd_wait;
        cnd_broadcast as cnd_wait;
    }
    // The number is that of the argument, from 0, which is a mutex that the call unlocks while it waits.
    wait {
        pthread_join;
        pthread_timedjoin_np;
        pthread_clockjoin_np;
        pthread_barrier_wait;
        pthread_cond_wait releasing 1;
        pthread_cond_timedwait releasing 1;
        pthread_cond_clockwait releasing 1;
        sem_wait;
        sem_timedwait;
        sem_clockwait;
        thrd_join;
        cnd_wait releasing 1;
        cnd_timedwait releasing 1;
    }
}
