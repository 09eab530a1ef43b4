//! Tells whether a critical section is taken. No runtime has a way to try one, so its users are counted beside it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::runtime::hash;

/// Each has a cache line of its own. A collision only makes a needless event.
#[repr(align(64))]
struct Section {
    /// How many threads are in it, or wait for it.
    users: AtomicI32,
    /// The id of the thread that is in it, and in the upper half that of the lock's address, or 0.
    holder: AtomicU64,
}

static SECTIONS: [Section; 64] = [const { Section { users: AtomicI32::new(0), holder: AtomicU64::new(0) } }; 64];

#[inline(always)]
fn section(lock: usize) -> &'static Section {
    &SECTIONS[hash::bucket(lock as u64, SECTIONS.len())]
}

/// Returns whether another thread was there first.
#[inline(always)]
pub fn arrive(lock: usize) -> bool {
    section(lock).users.fetch_add(1, Relaxed) > 0
}

#[inline(always)]
pub fn hold(lock: usize, tid: i32) {
    section(lock).holder.store((lock as u64) << 32 | u64::from(tid as u32), Relaxed);
}

/// Returns whether another thread waits.
#[inline(always)]
pub fn depart(lock: usize) -> bool {
    let Section { users, holder } = section(lock);
    holder.store(0, Relaxed);
    let before = users.fetch_sub(1, Relaxed);
    if before <= 0 {
        // The process was forked in the section.
        users.fetch_add(1, Relaxed);
    }
    before > 1
}

pub fn holder(lock: usize) -> Option<u32> {
    let word = section(lock).holder.load(Relaxed);
    Some(word as u32).filter(|&tid| tid != 0 && (word >> 32) as u32 == lock as u32)
}

/// In the child of a `fork`, the other threads are gone.
pub fn forget_users() {
    SECTIONS
        .iter()
        .filter(|section| section.users.load(Relaxed) != 0)
        .for_each(|section| section.users.store(0, Relaxed));
}
