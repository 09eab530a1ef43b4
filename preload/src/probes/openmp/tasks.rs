//! Tells when GCC's runtime runs a task, so that tasks inside a barrier count as work.
//!
//! The runtime copies a task's data in ways of its own, so nothing can be added to that. Each task's code gets a
//! trampoline instead, whose number leads back to it.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::record;
use crate::arch::{self, Arguments, HookResult, trampolines};
use crate::runtime::hash;

/// The tasks of further constructs run unseen.
const MAX_CONSTRUCTS: usize = 1024;

/// The code of each trampoline, or 0. An entry never changes.
static CODE: [AtomicUsize; MAX_CONSTRUCTS] = [const { AtomicUsize::new(0) }; _];

trampolines!(wrappers, 0, MAX_CONSTRUCTS, run_task);

/// A function that runs this code, or else the code itself.
pub fn wrapper(code: usize) -> usize {
    let first = hash::bucket(code as u64, MAX_CONSTRUCTS);
    // The runtime's own locks order the entry before the task that needs it.
    let is_its = |entry: &AtomicUsize| match entry.load(Ordering::Relaxed) {
        0 => entry
            .compare_exchange(0, code, Ordering::Relaxed, Ordering::Relaxed)
            .err()
            .is_none_or(|other| other == code),
        other => other == code,
    };
    let index =
        (first..first + 32).map(|index| index % MAX_CONSTRUCTS).find(|&index| code != 0 && is_its(&CODE[index]));
    index.map_or(code, |index| wrappers as *const () as usize + index * arch::TRAMPOLINE_BYTES)
}

unsafe extern "C-unwind" fn run_task(arguments: Arguments, index: u32) -> HookResult {
    let code = CODE[index as usize].load(Ordering::Relaxed);
    // A task that another one runs at once changes nothing.
    let before = record(|state, writer| {
        let was = (std::mem::replace(&mut state.probes.openmp.is_in_task, true), state.probes.openmp.is_waiting);
        was.1.then(|| writer.switch_task(state, true));
        was
    });
    let Some((was_in_task, was_waiting)) = before.filter(|&was| was != (true, false)) else {
        return HookResult::pass_to(Some(code));
    };
    // SAFETY: a task's code takes one argument.
    unsafe { arguments.forward::<()>(code, 1) };
    record(|state, writer| {
        state.probes.openmp.is_in_task = was_in_task;
        was_waiting.then(|| writer.switch_task(state, false));
    });
    HookResult::returning(0)
}
