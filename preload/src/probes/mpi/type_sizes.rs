//! The sizes of the process's datatypes, by handle, in a table that takes no lock.
//!
//! ScaLAPACK makes and frees a datatype for each message, so blocking signals for a lock would cost more than the rest
//! of the hook. The program itself orders the freeing of a handle after its last use, and before its next meaning.

use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::race::OnceBox;

use crate::runtime::{hash, own_stack};

const FREE: u64 = 0;
/// A thread is filling the entry in. If a signal handler jumps out of that, the entry is merely lost.
const CLAIMED: u64 = u64::MAX;
const WAYS: usize = 4;
const FIRST_SETS: usize = 64;

#[derive(Default)]
struct Entry {
    handle: AtomicU64,
    size: AtomicU64,
}

/// A set-associative table. A handle whose set is full goes to the next table, which is four times as large.
pub struct TypeSizes {
    /// Their number is a power of two.
    sets: Box<[[Entry; WAYS]]>,
    next: OnceBox<Self>,
}

impl Default for TypeSizes {
    fn default() -> Self {
        Self::new(FIRST_SETS)
    }
}

impl TypeSizes {
    fn new(sets: usize) -> Self {
        Self { sets: (0..sets).map(|_| Default::default()).collect(), next: OnceBox::new() }
    }

    fn tables(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |table| table.next.get())
    }

    fn set(&self, handle: u64) -> &[Entry; WAYS] {
        &self.sets[hash::bucket(handle, self.sets.len())]
    }

    /// The entries for a handle. There are several if threads have inserted the handle at once.
    fn entries(&self, handle: u64) -> impl Iterator<Item = &Entry> {
        let candidates = self.tables().flat_map(move |table| table.set(handle));
        // Acquire: pairs with the Release in `insert`.
        candidates.filter(move |entry| entry.handle.load(Ordering::Acquire) == handle && handle != FREE)
    }

    pub fn get(&self, handle: u64) -> Option<u64> {
        self.entries(handle).next().map(|entry| entry.size.load(Ordering::Relaxed))
    }

    pub fn insert(&self, handle: u64, size: u64) {
        let claim = |entry: &&Entry| {
            entry.handle.load(Ordering::Relaxed) == FREE
                && entry.handle.compare_exchange(FREE, CLAIMED, Ordering::Acquire, Ordering::Relaxed).is_ok()
        };
        if let Some(entry) = self.set(handle).iter().find(claim) {
            entry.size.store(size, Ordering::Relaxed);
            // Release: pairs with the Acquire in `entries`.
            entry.handle.store(handle, Ordering::Release);
        } else {
            let grow = || own_stack::run(|| self.next.get_or_init(|| Box::new(Self::new(4 * self.sets.len()))));
            self.next.get().or_else(grow).inspect(|next| next.insert(handle, size));
        }
    }

    pub fn remove(&self, handle: u64) {
        // Release: pairs with the Acquire in `insert`.
        self.entries(handle).for_each(|entry| entry.handle.store(FREE, Ordering::Release));
    }

    pub fn clear(&self) {
        let entries = self.tables().flat_map(|table| table.sets.iter().flatten());
        entries.for_each(|entry| entry.handle.store(FREE, Ordering::Release));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_grows_and_forgets_only_what_is_removed() {
        let (sizes, handles) = (TypeSizes::default(), 1..5000);
        handles.clone().for_each(|handle| sizes.insert(handle << 6, handle));
        handles.clone().step_by(2).for_each(|handle| sizes.remove(handle << 6));
        assert!(handles.clone().all(|handle| sizes.get(handle << 6) == (handle % 2 == 0).then_some(handle)));
        sizes.clear();
        assert!(handles.clone().all(|handle| sizes.get(handle << 6).is_none()));
    }

    #[test]
    fn a_handle_that_two_threads_inserted_is_removed_whole() {
        let sizes = TypeSizes::default();
        (0..2 * WAYS).for_each(|_| sizes.insert(7, 8));
        sizes.remove(7);
        assert_eq!([sizes.get(7), sizes.get(FREE)], [None; 2]);
    }

    #[test]
    fn handles_that_come_and_go_take_no_more_memory() {
        let sizes = TypeSizes::default();
        for handle in 1..100_000 {
            sizes.insert(handle, 8);
            sizes.remove(handle);
        }
        assert_eq!(sizes.tables().count(), 1);
    }
}
