//! Measures, in a run without MPI, the time in which one thread or none is outside pthread calls.

use super::stretches::{Stretch, mark};

/// It is told the stretches of all threads in order. Times are on the window's clock.
pub(super) struct Concurrency {
    /// How many threads are outside calls, and since when.
    active: u32,
    since: i64,
    /// The time so far in which that was one thread.
    alone: i64,
    /// The time so far in which it was none.
    pub all_waiting: i64,
    /// By lane: `alone` when its present stretch began, if that is outside calls.
    began: Vec<Option<i64>>,
}

impl Concurrency {
    pub fn new(lanes: usize) -> Self {
        Self { active: 0, since: 0, alone: 0, all_waiting: 0, began: vec![None; lanes] }
    }

    /// Takes a stretch that ends at `reading`. Returns for how much of it no other thread was outside calls.
    #[inline]
    pub fn take(&mut self, stretch: &Stretch, reading: i64) -> i64 {
        let elapsed = (reading - self.since).max(0);
        match self.active {
            0 => self.all_waiting += elapsed,
            1 => self.alone += elapsed,
            _ => {}
        }
        self.since = self.since.max(reading);
        let next = (!stretch.has(mark::ENTERS_PTHREAD | mark::LAST)).then_some(self.alone);
        let began = std::mem::replace(&mut self.began[stretch.lane as usize], next);
        self.active = self.active + u32::from(next.is_some()) - u32::from(began.is_some());
        began.map_or(0, |began| self.alone - began)
    }
}
