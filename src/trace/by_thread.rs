//! A map from a process's threads. Most events are thread 0's, which costs no hashing and no further cache line.

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct ByThread<T> {
    first: Option<T>,
    others: FxHashMap<u32, T>,
}

impl<T: Default> ByThread<T> {
    pub fn get(&self, thread: u32) -> Option<&T> {
        if thread == 0 { self.first.as_ref() } else { self.others.get(&thread) }
    }

    #[inline(always)]
    pub fn or_default(&mut self, thread: u32) -> &mut T {
        if thread == 0 { self.first.get_or_insert_default() } else { self.others.entry(thread).or_default() }
    }

    #[inline(always)]
    pub fn remove(&mut self, thread: u32) {
        if thread == 0 { self.first = None } else { drop(self.others.remove(&thread)) }
    }

    /// The threads come in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.first.iter().map(|value| (0, value)).chain(self.others.iter().map(|(&thread, value)| (thread, value)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.first.iter_mut().chain(self.others.values_mut())
    }
}
