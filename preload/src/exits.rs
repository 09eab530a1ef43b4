//! The ways out that run no handler: `_exit` and the `exec` family out of the program, and `longjmp` out of a hook.
//!
//! They may be called in a signal handler or after `vfork`, so these hooks take no lock and allocate nothing. The first
//! two ring the flusher's bell and wait, and not for long: a handler may have interrupted a hook that holds what the
//! flusher needs.

use std::ffi::c_int;

use crate::arch::{self, Arguments, Verdict, trampoline};
use crate::elf::Next;
use crate::{recorder, thread};

macro_rules! exits {
    ($($index:literal $name:literal,)*) => {
        static REAL: [Next; [$($index),*].len()] = [$(Next::new($name)),*];
        $(trampoline!($name, $index, HOOK, 0);)*
    };
}

// glibc's own calls from one of these to another pass no hook, so each needs its own.
exits! {
    0 "_exit",
    1 "_Exit",
    2 "execve",
    3 "execv",
    4 "execvp",
    5 "execvpe",
    6 "execl",
    7 "execlp",
    8 "execle",
    9 "fexecve",
    10 "longjmp",
    11 "_longjmp",
    12 "siglongjmp",
    13 "__longjmp_chk",
}

static HOOK: extern "C" fn(Arguments, u32) -> Verdict = hook;

/// Passes the call on with its stack untouched, so it may have any number of arguments.
extern "C" fn hook(arguments: Arguments, index: u32) -> Verdict {
    if index >= 10 {
        if let Some(thread) = thread::current().filter(|thread| !thread.is_free()) {
            // SAFETY: the first argument is the buffer.
            thread.take_back(unsafe { arch::jump_target(arguments.get(0)) });
        }
    } else if let Some(recorder) = recorder::of_this_process() {
        recorder.leave_quietly(index < 2);
    }
    // The status ends up in the register that tells a variadic function that it has no floating-point arguments.
    let pass_to = REAL.get(index as usize).and_then(Next::get).unwrap_or(0);
    Verdict { status: -c_int::from(pass_to == 0), pass_to }
}

/// Looks the real functions up.
pub fn prepare() {
    for function in &REAL {
        function.get();
    }
}
