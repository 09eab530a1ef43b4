//! Hooks for `longjmp`, which close the calls that a thread jumps out of.
//!
//! They may be called in a signal handler, so they take no lock and allocate nothing.

use once_cell::race::OnceBox;

use crate::arch::{Arguments, Hook, HookResult, JumpKey, trampoline};
use crate::runtime::elf::RealFunction;
use crate::runtime::thread;

macro_rules! jumps {
    ($($index:literal $name:literal,)*) => {
        static REAL: [RealFunction; [$($index),*].len()] = [$(RealFunction::new($name)),*];
        $(trampoline!($name, $index, HOOK, 0);)*
    };
}

jumps! {
    0 "longjmp",
    1 "_longjmp",
    2 "siglongjmp",
    3 "__longjmp_chk",
}

static HOOK: Hook = jump;
static KEY: OnceBox<Option<JumpKey>> = OnceBox::new();

unsafe extern "C-unwind" fn jump(arguments: Arguments, index: u32) -> HookResult {
    thread::with_current(|thread| {
        if let Some(Some(key)) = KEY.get().filter(|_| !thread.is_outside_hooks()) {
            // SAFETY: the first argument is the buffer, and the jump leaves all frames below its stack pointer.
            unsafe { thread.unwind_to(key.stack_pointer(arguments.get(0))) };
        }
    });
    HookResult::pass_to(REAL.get(index as usize).and_then(RealFunction::get))
}

/// Looks the real functions up, and learns how to read their buffers.
pub fn prepare() {
    for function in &REAL {
        function.get();
    }
    KEY.get_or_init(|| Box::new(JumpKey::derive()));
}
