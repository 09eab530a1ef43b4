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
use crate::runtime::thread::CloseCall;

/// The system call's number, and its six arguments.
const ARGUMENTS: usize = 7;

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

unsafe extern "C-unwind" fn by_number(arguments: Arguments, _: u32) -> HookResult {
    // SAFETY: the call is in progress. Its first arguments are in registers, whether or not the caller has passed them.
    // It is forwarded unchanged, and `syscall` itself reads a word of the stack for the last.
    unsafe {
        let [number, address, operation, timeout] = [0, 1, 2, 4].map(|index| arguments.get(index));
        let (true, Some(real)) = (number as c_long == libc::SYS_futex, SYSCALL.get()) else {
            return other_call(arguments);
        };
        let (anchor, forward) = (Anchor::of_call(arguments), || arguments.forward::<CloseCall>(real, ARGUMENTS));
        let result = if is_among(operation, WAITS) && settings::is_on(OptionalProbe::Futex) {
            let function = if timeout == 0 { Function::futex_wait } else { Function::futex_timedwait };
            waits::record(function, anchor, [address, 0], || {
                let result = forward();
                (result, result == 0)
            })
        } else if is_among(operation, WAKES)
            && awaited::has(address)
            && !awaited::release_on_known_path(Function::futex_wait, anchor, address)
        {
            Some(awaited::release(Function::futex_wait, anchor, address, || arguments.forward::<()>(real, ARGUMENTS)))
        } else {
            None
        };
        result.map_or(HookResult::pass_to(Some(real)), HookResult::returning)
    }
}
