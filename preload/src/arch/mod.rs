//! All that depends on the processor and its calling convention. Each architecture is one file with the same items.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("libtrace.so supports x86-64 Linux with glibc");

mod x86_64;

use std::ffi::c_int;

pub use x86_64::*;

/// One of the six words that each thread has for itself. They are 0 at first.
pub struct ThreadWord<const OFFSET: usize = 0>;

impl ThreadWord {
    /// Whether and where the runtime keeps the thread's state.
    pub const THREAD: ThreadWord<0> = ThreadWord;
    /// 1 while the runtime has blocked the thread's signals.
    pub const SIGNALS_BLOCKED: ThreadWord<8> = ThreadWord;
    /// While the thread runs on a stack of ours, the argument for [`return_from_stack`].
    pub const WAY_BACK: ThreadWord<16> = ThreadWord;
    /// The OpenMP runtime that the thread has last called.
    pub const OPENMP_RUNTIME: ThreadWord<24> = ThreadWord;
    /// The code of the parallel region that the thread is about to begin under OMPT.
    pub const OPENMP_REGION: ThreadWord<32> = ThreadWord;
    /// 1 from a call of `vfork` until the thread has found itself to be the parent again.
    pub const HAS_VFORKED: ThreadWord<40> = ThreadWord;
}

/// What a [`trampoline`] leads to. It is given the call's arguments and the trampoline's index.
pub type Hook = unsafe extern "C-unwind" fn(Arguments, u32) -> HookResult;

/// What a [`Hook`] tells [`entry`].
#[repr(C)]
pub struct HookResult {
    value: usize,
    /// If not 0, the call has not been made, and `entry` jumps to this function.
    pass_to: usize,
}

impl HookResult {
    /// The call is over, and returns this word.
    #[inline(always)]
    pub const fn returning(value: usize) -> Self {
        Self { value, pass_to: 0 }
    }

    /// Leaves the call to the real function, with its stack untouched. Without one, the call returns -1.
    #[inline(always)]
    pub fn pass_to(real: Option<usize>) -> Self {
        // The value ends up in the register that tells a variadic function how many floating-point arguments it has.
        real.map_or(Self::returning(usize::MAX), |pass_to| Self { value: 0, pass_to })
    }
}

/// What is done when an exception or a cancellation leaves a [forwarded](Arguments::forward) call.
pub trait OnUnwind {
    /// # Safety
    /// The forwarded call, and the hook that made it, never return.
    unsafe fn on_unwind() {}
}

impl OnUnwind for () {}

/// The personality routine of a forwarding frame, as the Itanium C++ ABI lays it down.
unsafe extern "C" fn personality<U: OnUnwind>(_version: c_int, actions: c_int) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE_UNWIND: c_int = 8;
    if actions & CLEANUP_PHASE != 0 {
        // SAFETY: in this phase the unwinder removes the frame, and no hook catches what passes it.
        unsafe { U::on_unwind() };
    }
    CONTINUE_UNWIND
}
