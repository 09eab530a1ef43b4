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
    ($($index:literal $name:literal $hook:ident,)*) => {
        static REAL: [Next; [$($index),*].len()] = [$(Next::new($name)),*];
        static HOOKS: [extern "C" fn(Arguments, u32) -> Verdict; REAL.len()] = [$($hook),*];
        $(trampoline!($name, $index, HOOKS, $index);)*
    };
}

// glibc's own calls from one of these to another pass no hook, so each needs its own.
exits! {
    0 "_exit" exit,
    1 "_Exit" exit,
    2 "execve" exec,
    3 "execv" exec,
    4 "execvp" exec,
    5 "execvpe" exec,
    6 "execl" exec,
    7 "execlp" exec,
    8 "execle" exec,
    9 "fexecve" exec,
    10 "longjmp" jump,
    11 "_longjmp" jump,
    12 "siglongjmp" jump,
    13 "__longjmp_chk" jump,
}

extern "C" fn exit(_: Arguments, index: u32) -> Verdict {
    recorder::of_this_process().inspect(|recorder| recorder.leave_quietly(true));
    pass_on(index)
}

/// It may fail, and return.
extern "C" fn exec(_: Arguments, index: u32) -> Verdict {
    recorder::of_this_process().inspect(|recorder| recorder.leave_quietly(false));
    pass_on(index)
}

extern "C" fn jump(arguments: Arguments, index: u32) -> Verdict {
    if let Some(thread) = thread::current().filter(|thread| !thread.is_free()) {
        // SAFETY: the first argument is the buffer.
        thread.take_back(unsafe { arch::jump_target(arguments.get(0)) });
    }
    pass_on(index)
}

/// The call's stack stays untouched, so it may have any number of arguments.
fn pass_on(index: u32) -> Verdict {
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
