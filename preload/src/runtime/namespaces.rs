//! Hooks for `unshare` and `setns`, which the kernel refuses for some namespaces while a process has other threads.
//!
//! If ours may be the only others, the call is tried again without them. A call that failed has had no effect.

use std::ffi::c_int;

use crate::runtime::elf::Next;
use crate::runtime::recorder;

/// # Safety
/// `real` takes these arguments, or the first of them.
unsafe fn call(real: &Next, first: usize, second: usize) -> c_int {
    // SAFETY: as the caller promises.
    let attempt = || unsafe { real.call([first, second, 0, 0]) };
    // SAFETY: returns the thread's `errno`.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: it is this thread's, here and below.
    let before = unsafe { errno.read() };
    let status = attempt();
    // SAFETY: as above. Time namespaces give `EUSERS`.
    if status == 0 || ![libc::EINVAL, libc::EUSERS].contains(&unsafe { errno.read() }) {
        return status;
    }
    let again = || {
        // SAFETY: as above.
        unsafe { errno.write(before) };
        attempt()
    };
    recorder::without_our_threads(again).unwrap_or(status)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unshare(flags: usize) -> c_int {
    static REAL: Next = Next::new("unshare");
    // SAFETY: the caller's argument is forwarded unchanged.
    unsafe { call(&REAL, flags, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setns(descriptor: usize, kind: usize) -> c_int {
    static REAL: Next = Next::new("setns");
    // SAFETY: the caller's arguments are forwarded unchanged.
    unsafe { call(&REAL, descriptor, kind) }
}
