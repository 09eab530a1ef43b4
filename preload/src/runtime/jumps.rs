//! Hooks for `longjmp`, which close the call that a thread jumps out of.
//!
//! They may be called in a signal handler, so they take no lock and allocate nothing.

use once_cell::race::OnceBox;

use crate::arch::{Arguments, JumpKey, Verdict, trampoline};
use crate::runtime::elf::Next;
use crate::runtime::thread;

macro_rules! jumps {
    ($($index:literal $name:literal,)*) => {
        static REAL: [Next; [$($index),*].len()] = [$(Next::new($name)),*];
        $(trampoline!($name, $index, HOOK, 0);)*
    };
}

jumps! {
    0 "longjmp",
    1 "_longjmp",
    2 "siglongjmp",
    3 "__longjmp_chk",
}

static HOOK: extern "C" fn(Arguments, u32) -> Verdict = jump;
static KEY: OnceBox<Option<JumpKey>> = OnceBox::new();

extern "C" fn jump(arguments: Arguments, index: u32) -> Verdict {
    if let Some(thread) = thread::current().filter(|thread| !thread.is_free())
        && let Some(Some(key)) = KEY.get()
    {
        // SAFETY: the first argument is the buffer.
        thread.take_back(unsafe { key.stack_pointer(arguments.get(0)) });
    }
    Verdict::pass_to(REAL.get(index as usize).and_then(Next::get))
}

/// Looks the real functions up, and learns how to read their buffers.
pub fn prepare() {
    for function in &REAL {
        function.get();
    }
    KEY.get_or_init(|| Box::new(JumpKey::derive()));
}
