//! The sizes of the process's datatypes, by handle, in a table that takes no lock.
//!
//! ScaLAPACK makes and frees a datatype for each message, so blocking signals for a lock would cost more than the rest
//! of the hook. The program itself orders the freeing of a handle after its last use, and before its next meaning.

use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::race::OnceBox;

use ranktrace_model::datatype::Datatype;

use super::library::Library;
use crate::runtime::{hash, own_stack};

const FREE: u64 = 0;
/// A thread is filling the entry in. If a signal handler jumps out of that, the entry is merely lost.
const CLAIMED: u64 = u64::MAX;
const WAYS: usize = 4;
const FIRST_SETS: usize = 64;

/// A datatype's size, and in the low byte which predefined one it is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TypeInfo(u64);

impl TypeInfo {
    fn new(size: u64, Datatype(number): Datatype) -> Self {
        Self(size.min(u64::MAX >> 8) << 8 | u64::from(number))
    }

    #[inline(always)]
    pub fn size(self) -> u64 {
        self.0 >> 8
    }

    #[inline(always)]
    pub fn datatype(self) -> Datatype {
        Datatype(self.0 as u8)
    }
}

#[derive(Default)]
struct Entry {
    handle: AtomicU64,
    info: AtomicU64,
}

impl Entry {
    #[inline(always)]
    fn info_of(&self, handle: u64) -> Option<TypeInfo> {
        // Acquire: pairs with the Release in `insert`.
        (self.handle.load(Ordering::Acquire) == handle && handle != FREE)
            .then(|| TypeInfo(self.info.load(Ordering::Relaxed)))
    }
}

/// It fills one cache line.
#[derive(Default)]
#[repr(align(64))]
struct Set([Entry; WAYS]);

/// A set-associative table. A handle whose set is full goes to the next table, which is four times as large.
pub struct TypeSizes {
    /// Their number is a power of two.
    sets: Box<[Set]>,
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

    #[inline(always)]
    fn set(&self, handle: u64) -> &[Entry; WAYS] {
        &self.sets[hash::bucket(handle, self.sets.len())].0
    }

    /// The size, if it is in the first table, as nearly all are.
    #[inline(always)]
    pub fn get_quickly(&self, handle: u64) -> Option<TypeInfo> {
        // SAFETY: no table has fewer sets than the first.
        let set = unsafe { self.sets.get_unchecked(hash::bucket(handle, FIRST_SETS)) };
        set.0.iter().find_map(|entry| entry.info_of(handle))
    }

    fn get(&self, handle: u64) -> Option<TypeInfo> {
        self.tables().flat_map(|table| table.set(handle)).find_map(|entry| entry.info_of(handle))
    }

    /// MPI is asked only about a handle that `is_accepted`: it has taken it in a call that succeeded.
    #[inline(always)]
    pub fn get_or_ask(&self, library: &Library, handle: u64, is_accepted: bool) -> Option<TypeInfo> {
        self.get_quickly(handle).or_else(|| self.find(library, handle, is_accepted))
    }

    #[inline(never)]
    fn find(&self, library: &Library, handle: u64, is_accepted: bool) -> Option<TypeInfo> {
        self.next.get().and_then(|next| next.get(handle)).or_else(|| {
            let is_safe = handle != library.datatype_null && (is_accepted || library.abi.safe_types.contains(&handle));
            let size = is_safe.then(|| library.type_size(handle))??;
            Some(TypeInfo::new(size, library.predefined_type(handle).unwrap_or_default()))
                .inspect(|&info| self.insert(handle, info))
        })
    }

    /// Takes a datatype that the program has just committed, and which is therefore its own.
    #[inline(always)]
    pub fn commit(&self, library: &Library, handle: u64) {
        #[inline(never)]
        fn add(sizes: &TypeSizes, library: &Library, handle: u64) {
            if sizes.next.get().and_then(|next| next.get(handle)).is_none() && handle != library.datatype_null {
                library
                    .type_size(handle)
                    .inspect(|&size| sizes.insert(handle, TypeInfo::new(size, Datatype::default())));
            }
        }
        if self.get_quickly(handle).is_none() {
            add(self, library, handle);
        }
    }

    fn insert(&self, handle: u64, info: TypeInfo) {
        let claim = |entry: &&Entry| {
            entry.handle.load(Ordering::Relaxed) == FREE
                && entry.handle.compare_exchange(FREE, CLAIMED, Ordering::Acquire, Ordering::Relaxed).is_ok()
        };
        if let Some(entry) = self.set(handle).iter().find(claim) {
            entry.info.store(info.0, Ordering::Relaxed);
            // Release: pairs with the Acquire in `info_of`.
            entry.handle.store(handle, Ordering::Release);
        } else {
            let grow = || own_stack::run(|| self.next.get_or_init(|| Box::new(Self::new(4 * self.sets.len()))));
            self.next.get().or_else(grow).inspect(|next| next.insert(handle, info));
        }
    }

    /// A handle has several entries if threads have inserted it at once.
    #[inline(always)]
    pub fn remove(&self, handle: u64) {
        for table in self.tables() {
            let entries = table.set(handle).iter().filter(|entry| entry.info_of(handle).is_some());
            // Release: pairs with the Acquire in `insert`.
            entries.for_each(|entry| entry.handle.store(FREE, Ordering::Release));
        }
    }

    pub fn clear(&self) {
        let entries = self.tables().flat_map(|table| table.sets.iter().flat_map(|set| &set.0));
        entries.for_each(|entry| entry.handle.store(FREE, Ordering::Release));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_grows_and_forgets_only_what_is_removed() {
        let (sizes, handles) = (TypeSizes::default(), 1..5000);
        handles.clone().for_each(|handle| sizes.insert(handle << 6, TypeInfo(handle)));
        handles.clone().step_by(2).for_each(|handle| sizes.remove(handle << 6));
        assert!(handles.clone().all(|handle| sizes.get(handle << 6) == (handle % 2 == 0).then_some(TypeInfo(handle))));
        sizes.clear();
        assert!(handles.clone().all(|handle| sizes.get(handle << 6).is_none()));
    }

    #[test]
    fn a_handle_that_two_threads_inserted_is_removed_whole() {
        let sizes = TypeSizes::default();
        (0..2 * WAYS).for_each(|_| sizes.insert(7, TypeInfo(8)));
        sizes.remove(7);
        assert_eq!([sizes.get(7), sizes.get(FREE)], [None; 2]);
    }

    #[test]
    fn handles_that_come_and_go_take_no_more_memory() {
        let sizes = TypeSizes::default();
        for handle in 1..100_000 {
            sizes.insert(handle, TypeInfo(8));
            sizes.remove(handle);
        }
        assert_eq!(sizes.tables().count(), 1);
    }
}
