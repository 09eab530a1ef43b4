//! The program's `errno`, which a hook must leave as the real function left it.

use std::cell::Cell;
use std::ffi::c_int;

pub fn of_this_thread() -> &'static Cell<c_int> {
    // SAFETY: the variable lasts as long as the thread, and a reference to a `Cell` cannot be sent to another thread.
    unsafe { &*libc::__errno_location().cast() }
}

/// Runs `work`, and then puts `errno` back.
pub fn keep<T>(work: impl FnOnce() -> T) -> T {
    let saved = of_this_thread().get();
    let result = work();
    of_this_thread().set(saved);
    result
}
