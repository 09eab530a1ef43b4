//! The bell by which threads wake one another.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::thread::futex;

/// A counter that can be waited on. Raw futex calls: they leave `errno` alone and are no cancellation points.
#[derive(Default)]
pub struct Bell(AtomicU32);

impl Bell {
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

    /// Waits until `done`, which is worth asking again whenever the bell rings, for at most `limit`.
    pub fn wait_until(&self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        let deadline = crate::clock::monotonic_ns() + limit.as_nanos() as i64;
        loop {
            let rings = self.rings();
            if done() {
                return true;
            }
            let Ok(left) = u64::try_from(deadline - crate::clock::monotonic_ns()) else { return false };
            self.wait(rings, Duration::from_nanos(left));
        }
    }
}
