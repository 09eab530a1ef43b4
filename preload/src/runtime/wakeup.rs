//! The bell by which threads wake one another.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::thread::futex;

/// A counter that can be waited on. Raw futex calls: they leave `errno` alone and are no cancellation points.
#[derive(Default)]
pub struct Wakeup(AtomicU32);

impl Wakeup {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn rings(&self) -> u32 {
        // Acquire: pairs with the Release in `ring`, so the waiter sees what was done before.
        self.0.load(Ordering::Acquire)
    }

    pub fn ring(&self) {
        // Release: pairs with the Acquire in `rings`.
        self.0.fetch_add(1, Ordering::Release);
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, i32::MAX as u32);
    }

    /// Returns once the bell has rung more than `rings` times, after `limit`, or early for a signal.
    pub fn wait(&self, rings: u32, limit: Duration) {
        let limit = futex::Timespec { tv_sec: limit.as_secs() as i64, tv_nsec: limit.subsec_nanos().into() };
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, rings, Some(&limit));
    }

    /// Waits until `done`, which is worth asking again whenever the bell rings, for at most `limit`. Time in which the
    /// whole process was stopped does not count, since the thread that is waited for could do nothing then.
    pub fn wait_until(&self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        const STEP: Duration = Duration::from_millis(50);
        let mut left = limit;
        loop {
            let rings = self.rings();
            if done() {
                return true;
            } else if left.is_zero() {
                return false;
            }
            let (step, start) = (left.min(STEP), crate::runtime::clock::monotonic_ns());
            self.wait(rings, step);
            left -= step.min(Duration::from_nanos(crate::runtime::clock::monotonic_ns().abs_diff(start)));
        }
    }
}
