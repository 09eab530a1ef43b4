//! The stages of a recording, and the changes between them.
//!
//! ```text
//! Dormant ──start──▶ Recording ──park──▶ Parked ──resume──▶ Recording
//! ```
//!
//! A process whose time is accounted for from its start is `Watching` before it is `Recording`, and can be parked then
//! too. Each of these changes passes through `Changing`, and only one thread makes it. From any stage the recording can
//! become `Over`, which is final, except that a forked child is `Dormant` again.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use crate::runtime::wakeup::Wakeup;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It is 0, so that a page which the kernel has wiped reads as this stage.
    Dormant = 0,
    Changing,
    Recording,
    /// The flusher runs, but the hooks record only file I/O yet.
    Watching,
    Parked,
    Over,
}

/// All accesses but `is_recording` and `is_collecting` are SeqCst. That orders them with the count of threads, and lets
/// a flusher that sees `Over` see all that was recorded before.
pub struct SharedStage {
    stage: AtomicU8,
    changed: Wakeup,
}

impl SharedStage {
    pub const fn new() -> Self {
        Self { stage: AtomicU8::new(Stage::Dormant as u8), changed: Wakeup::new() }
    }

    #[inline(always)]
    pub fn is_recording(&self) -> bool {
        self.stage.load(Ordering::Relaxed) == Stage::Recording as u8
    }

    /// Whether the flusher takes what is in the rings.
    #[inline(always)]
    pub fn is_collecting(&self) -> bool {
        [Stage::Recording as u8, Stage::Watching as u8].contains(&self.stage.load(Ordering::Relaxed))
    }

    pub fn get(&self) -> Stage {
        let number = self.stage.load(Ordering::SeqCst);
        let stages = [Stage::Dormant, Stage::Changing, Stage::Recording, Stage::Watching, Stage::Parked];
        stages.into_iter().find(|&stage| stage as u8 == number).unwrap_or(Stage::Over)
    }

    /// If the stage is `from`, runs `work`, which returns the next stage. Returns whether this thread ran it.
    pub fn change(&self, from: Stage, work: impl FnOnce() -> Stage) -> bool {
        let swap = |from: Stage, to: Stage| {
            self.stage.compare_exchange(from as u8, to as u8, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        };
        let is_ours = swap(from, Stage::Changing);
        if is_ours {
            // This swap fails if the recording has ended meanwhile, and it then stays over.
            swap(Stage::Changing, work());
            self.changed.notify();
        }
        is_ours
    }

    /// Waits while another thread makes a change. Returns whether that was done within `limit`.
    pub fn await_change(&self, limit: Duration) -> bool {
        self.changed.wait_until(limit, || self.get() != Stage::Changing)
    }

    pub fn end(&self) {
        self.stage.store(Stage::Over as u8, Ordering::SeqCst);
    }

    pub fn reset_after_fork(&self) {
        self.stage.store(Stage::Dormant as u8, Ordering::SeqCst);
    }
}
