//! Hooks for `unshare` and `setns`, which the kernel refuses for some namespaces while a process has other threads.
//!
//! If ours may be the only others, the call is tried again without them. A call that failed has had no effect.

use std::ffi::c_int;

use crate::arch::HookResult;
use crate::runtime::elf::RealFunction;
use crate::runtime::{errno, recorder};

/// # Safety
/// `real` takes these arguments, or the first of them.
unsafe fn call(real: &RealFunction, [first, second, third]: [usize; 3]) -> c_int {
    // SAFETY: a function of fewer arguments ignores the spare registers.
    let attempt = || unsafe { real.call([first, second, third, 0]) };
    let errno = errno::of_this_thread();
    let before = errno.get();
    let status = attempt();
    // Time namespaces give `EUSERS`.
    if status == 0 || ![libc::EINVAL, libc::EUSERS].contains(&errno.get()) {
        return status;
    }
    let again = || {
        errno.set(before);
        attempt()
    };
    recorder::without_our_threads(again).unwrap_or(status)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn unshare(flags: usize) -> c_int {
    static REAL: RealFunction = RealFunction::new("unshare");
    // SAFETY: the caller's argument is forwarded unchanged.
    unsafe { call(&REAL, [flags, 0, 0]) }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn setns(descriptor: usize, kind: usize) -> c_int {
    static REAL: RealFunction = RealFunction::new("setns");
    // SAFETY: the caller's arguments are forwarded unchanged.
    unsafe { call(&REAL, [descriptor, kind, 0]) }
}

pub static SYSCALL: RealFunction = RealFunction::new("syscall");

/// Some programs make these calls through `syscall`. Any other call is left to that.
///
/// # Safety
/// These are the first arguments of a call of `syscall`.
#[inline]
pub unsafe fn by_number(words @ [number, ..]: [usize; 3]) -> HookResult {
    if ![libc::SYS_unshare, libc::SYS_setns].contains(&(number as libc::c_long)) {
        return HookResult::pass_to(SYSCALL.get());
    }
    // SAFETY: the caller's arguments are forwarded unchanged.
    HookResult::returning(unsafe { call(&SYSCALL, words) } as usize)
}
