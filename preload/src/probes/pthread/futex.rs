//! The hook for `syscall`, through which Rust's locks and C++'s latches, barriers and atomic waits use futexes.

use std::ffi::{c_int, c_long};

use ranktrace_environment::settings::OptionalProbe;
use ranktrace_model::Function;

use super::{awaited, waits};
use crate::arch::{Arguments, Hook, HookResult, trampoline};
use crate::probes::io;
use crate::runtime::namespaces::{self, SYSCALL};
use crate::runtime::paths::Anchor;
use crate::runtime::settings;

/// Sets of the futex's operations. A `match` would become a table of jumps, which is slow after a system call.
const WAITS: u32 = 1 << libc::FUTEX_WAIT | 1 << libc::FUTEX_WAIT_BITSET;
const WAKES: u32 = 1 << libc::FUTEX_WAKE
    | 1 << libc::FUTEX_WAKE_BITSET
    | 1 << libc::FUTEX_WAKE_OP
    | 1 << libc::FUTEX_REQUEUE
    | 1 << libc::FUTEX_CMP_REQUEUE;

#[inline(always)]
fn is_among(operation: usize, set: u32) -> bool {
    set.checked_shr((operation as c_int & libc::FUTEX_CMD_MASK) as u32).is_some_and(|rest| rest & 1 != 0)
}

static HOOK: Hook = by_number;
trampoline!("syscall", 0, HOOK, 0);

/// Inlined, it would have the hook load two arguments at once, which stalls just after they were stored one by one.
///
/// # Safety
/// The call of `syscall` is in progress.
#[inline(never)]
unsafe fn other_call(arguments: Arguments) -> HookResult {
    // SAFETY: these arguments are in registers, whether or not the caller has passed them.
    unsafe {
        let [number, first, second, third] = [0, 1, 2, 3].map(|index| arguments.get(index));
        io::before_system_call(number as c_long, [first, second, third]);
        namespaces::by_number([number, first, second])
    }
}

/// After a system call, the return through each frame of ours is mispredicted, so this adds none. A futex is no
/// cancellation point, and the wait of a thread that is cancelled all the same is closed by its next hook or its end.
///
/// # Safety
/// The call of `syscall` is in progress, and `real` is that function.
#[inline(always)]
unsafe fn forward(arguments: Arguments, real: usize) -> usize {
    type Real = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;
    // SAFETY: `syscall` itself reads these registers and this word of the stack, whether or not they were passed.
    unsafe {
        let [number, a, b, c, d, e, f] = std::array::from_fn(|index| arguments.get(index));
        std::mem::transmute::<usize, Real>(real)(number, a, b, c, d, e, f)
    }
}

unsafe extern "C-unwind" fn by_number(arguments: Arguments, _: u32) -> HookResult {
    // SAFETY: the call is in progress. Its first arguments are in registers, whether or not the caller has passed them.
    unsafe {
        let [number, address, operation, timeout] = [0, 1, 2, 4].map(|index| arguments.get(index));
        let (true, Some(real)) = (number as c_long == libc::SYS_futex, SYSCALL.get()) else {
            return other_call(arguments);
        };
        let anchor = Anchor::of_call(arguments);
        let result = if is_among(operation, WAITS) && settings::is_on(OptionalProbe::Futex) {
            let function = if timeout == 0 { Function::futex_wait } else { Function::futex_timedwait };
            waits::record(
                function,
                anchor,
                [address, 0],
                #[inline(always)]
                || {
                    let result = forward(arguments, real);
                    (result, result == 0)
                },
            )
        } else if is_among(operation, WAKES)
            && awaited::has(address)
            && !awaited::release_on_known_path(Function::futex_wait, anchor, address)
        {
            Some(awaited::release(Function::futex_wait, anchor, address, || forward(arguments, real)))
        } else {
            None
        };
        result.map_or(HookResult::pass_to(Some(real)), HookResult::returning)
    }
}
