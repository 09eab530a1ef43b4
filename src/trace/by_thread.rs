//! A map from a process's threads. Most events are thread 0's, which costs no hashing and no further cache line.

use rustc_hash::FxHashMap;

pub struct ByThread<T> {
    first: Option<T>,
    others: FxHashMap<u32, T>,
}

impl<T> Default for ByThread<T> {
    fn default() -> Self {
        Self { first: None, others: FxHashMap::default() }
    }
}

impl<T> ByThread<T> {
    pub fn get(&self, thread: u32) -> Option<&T> {
        if thread == 0 { self.first.as_ref() } else { self.others.get(&thread) }
    }

    #[inline(always)]
    pub fn or_default(&mut self, thread: u32) -> &mut T
    where
        T: Default,
    {
        if thread == 0 { self.first.get_or_insert_default() } else { self.others.entry(thread).or_default() }
    }

    #[inline(always)]
    pub fn insert(&mut self, thread: u32, value: T) {
        if thread == 0 { self.first = Some(value) } else { drop(self.others.insert(thread, value)) }
    }

    #[inline(always)]
    pub fn remove(&mut self, thread: u32) {
        if thread == 0 { self.first = None } else { drop(self.others.remove(&thread)) }
    }

    /// In no order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.first.iter().map(|value| (0, value)).chain(self.others.iter().map(|(&thread, value)| (thread, value)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.first.iter_mut().chain(self.others.values_mut())
    }
}
