//! Notices when MPICH ends the job because of an error.
//!
//! Its error handler asks the launcher to kill all ranks, and waits for that. All then look alike, but for this
//! request.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use ranktrace_model::State;
use ranktrace_model::ledger::SymptomKind;

use crate::runtime::{errno, memory, recorder, thread};

/// The rank's socket to its launcher.
static LAUNCHER: AtomicI32 = AtomicI32::new(-1);

pub(super) fn prepare() {
    let descriptor = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
    LAUNCHER.store(descriptor.unwrap_or(-1), Ordering::Relaxed);
}

/// Takes a call that is about to write this buffer.
#[inline(always)]
pub fn before_write(descriptor: c_int, buffer: usize, bytes: usize) {
    if descriptor == LAUNCHER.load(Ordering::Relaxed) {
        errno::keep(|| examine(buffer, bytes));
    }
}

#[cold]
fn examine(buffer: usize, bytes: usize) -> Option<()> {
    const REQUEST: &[u8] = b"cmd=abort ";
    let mut start = [0; REQUEST.len()];
    (bytes >= start.len() && memory::read(buffer as u64, &mut start).is_some() && start == REQUEST).then_some(())?;
    let recorder = recorder::of_this_process().filter(|recorder| recorder.world.get().is_some())?;
    thread::mark(SymptomKind::Fatal);
    recorder.flush(State::Aborted);
    Some(())
}
