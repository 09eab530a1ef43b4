//! The ways out of a program that run no `atexit` handler: `_exit`, `quick_exit`, `daemon` and the `exec` family.
//!
//! They may be called in a signal handler or after `vfork`, so these hooks take no lock and allocate nothing. They
//! wake the flusher and wait for it, but not for long.

use std::ffi::{CStr, c_char, c_int, c_void};

use rustix::fs::Access;

use crate::arch::{Arguments, Hook, HookResult, trampoline};
use crate::runtime::elf::RealFunction;
use crate::runtime::{errno, recorder};

/// How a function's first argument names the program that it runs.
#[derive(Clone, Copy)]
enum Program {
    Path,
    /// A path, or else a name to look for in the `PATH`.
    Searched,
    /// By a descriptor, or not at all.
    Other,
}

/// How many arguments a function takes.
#[derive(Clone, Copy)]
enum Count {
    Fixed(usize),
    /// The arguments up to a null pointer after the first, and then this number of further ones.
    UpToNull(usize),
}

#[derive(Clone, Copy)]
enum Way {
    Exit,
    /// The function returns if it fails. `daemon` also returns in the child that it makes.
    MayReturn(Program, Count),
}

macro_rules! exits {
    ($($index:literal $name:literal $way:expr,)*) => {
        static EXITS: [(RealFunction, Way); [$($index),*].len()] = [$((RealFunction::new($name), $way)),*];
        $(trampoline!($name, $index, HOOK, 0);)*
    };
}

// glibc's own calls from one of these to another pass no hook, so each needs its own.
exits! {
    0 "_exit" Way::Exit,
    1 "_Exit" Way::Exit,
    2 "execve" Way::MayReturn(Program::Path, Count::Fixed(3)),
    3 "execv" Way::MayReturn(Program::Path, Count::Fixed(2)),
    4 "execvp" Way::MayReturn(Program::Searched, Count::Fixed(2)),
    5 "execvpe" Way::MayReturn(Program::Searched, Count::Fixed(3)),
    6 "execl" Way::MayReturn(Program::Path, Count::UpToNull(0)),
    7 "execlp" Way::MayReturn(Program::Searched, Count::UpToNull(0)),
    8 "execle" Way::MayReturn(Program::Path, Count::UpToNull(1)),
    9 "fexecve" Way::MayReturn(Program::Other, Count::Fixed(3)),
    10 "execveat" Way::MayReturn(Program::Other, Count::Fixed(5)),
    11 "daemon" Way::MayReturn(Program::Other, Count::Fixed(2)),
}

static HOOK: Hook = leave;

unsafe extern "C-unwind" fn leave(arguments: Arguments, index: u32) -> HookResult {
    let Some((real, way)) = EXITS.get(index as usize) else { return HookResult::pass_to(None) };
    let Some((recorder, function)) = recorder::of_this_process().zip(real.get()) else {
        return HookResult::pass_to(real.get());
    };
    let Way::MayReturn(program, count) = *way else {
        recorder.leave_at_once();
        return HookResult::pass_to(Some(function));
    };
    // SAFETY: these are the arguments of the function that the row describes.
    unsafe {
        // Python tries each directory of the `PATH` in turn, and a shell goes on after a mistyped command.
        if errno::keep(|| cannot_be_run(program, arguments.get(0) as *const c_char)) {
            return HookResult::pass_to(Some(function));
        }
        let count = match count {
            Count::Fixed(count) => count,
            Count::UpToNull(more) => 2 + (1..).take_while(|&index| arguments.get(index) != 0).count() + more,
        };
        HookResult::returning(recorder.try_to_leave(|| arguments.forward::<()>(function, count)))
    }
}

/// Whether an `exec` of this program is sure to fail.
///
/// # Safety
/// `name` is null or a C string, unless the program is [`Program::Other`].
unsafe fn cannot_be_run(program: Program, name: *const c_char) -> bool {
    let is_missing = |path: &CStr| rustix::fs::access(path, Access::EXEC_OK).is_err();
    if matches!(program, Program::Other) || name.is_null() {
        return false;
    }
    // SAFETY: the name is not null, so it is a C string.
    let name = unsafe { CStr::from_ptr(name) };
    if matches!(program, Program::Path) || name.to_bytes().contains(&b'/') {
        return is_missing(name);
    }
    // SAFETY: the real function is about to make the same call, so this adds no race with `setenv`.
    let directories = unsafe { libc::getenv(c"PATH".as_ptr()) };
    // SAFETY: `getenv` returns null or a C string.
    let directories = if directories.is_null() { c"/bin:/usr/bin" } else { unsafe { CStr::from_ptr(directories) } };
    directories.to_bytes().split(|&byte| byte == b':').all(|directory| {
        // Small, as this may be a signal stack. A longer path leaves the question open.
        let mut path = [0; 384];
        let parts = [if directory.is_empty() { b"." } else { directory }, b"/", name.to_bytes()];
        path.iter_mut().zip(parts.into_iter().flatten()).for_each(|(place, &byte)| *place = byte);
        CStr::from_bytes_until_nul(&path).is_ok_and(is_missing)
    })
}

/// Looks the real functions up, and has `quick_exit` come here after the program's own handlers.
pub fn prepare() {
    unsafe extern "C" {
        fn __cxa_at_quick_exit(handler: extern "C" fn(*mut c_void), object: *mut c_void) -> c_int;
    }
    extern "C" fn at_quick_exit(_: *mut c_void) {
        recorder::of_this_process().inspect(|recorder| recorder.leave_at_once());
    }
    for (function, _) in &EXITS {
        function.get();
    }
    // SAFETY: a preloaded library is never unloaded.
    unsafe { __cxa_at_quick_exit(at_quick_exit, std::ptr::null_mut()) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exec_is_known_to_fail_only_if_its_program_is_missing() {
        // SAFETY: the names are C strings.
        let fails = |program, name: &CStr| unsafe { cannot_be_run(program, name.as_ptr()) };
        assert!(fails(Program::Path, c"/no/such/program") && fails(Program::Searched, c"no such program"));
        assert!(!fails(Program::Path, c"/bin/sh") && !fails(Program::Searched, c"sh") && !fails(Program::Other, c""));
    }
}
