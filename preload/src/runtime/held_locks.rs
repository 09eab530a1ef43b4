//! The OpenMP locks that one thread holds. Unlike a mutex, such a lock does not tell its holder.
//!
//! Each thread has a list of its own, so that threads which use different locks share no cache line.

use ranktrace_ring::file::SharedWord;

/// Each word is a lock's address, or 0. Further locks are left out, and have no known holder.
#[derive(Default)]
pub struct HeldLocks([SharedWord; 4]);

impl HeldLocks {
    /// Must follow the taking of the lock.
    #[inline(always)]
    pub fn add(&self, lock: u64) {
        self.0.iter().find(|word| word.get() == 0).inspect(|word| word.set(lock));
    }

    /// Must come before the release of the lock.
    #[inline(always)]
    pub fn remove(&self, lock: u64) {
        self.0.iter().filter(|word| word.get() == lock).for_each(|word| word.set(0));
    }

    pub fn has(&self, lock: u64) -> bool {
        lock != 0 && self.0.iter().any(|word| word.get() == lock)
    }
}
