//! Measures, in a run without MPI, the time in which one thread or none is outside pthread calls.

use super::intervals::{Interval, flag};

/// It takes the intervals of all threads in order. Times are on the window's clock.
pub(super) struct Concurrency {
    /// How many threads are outside calls, and since when.
    active: u32,
    since: i64,
    /// The time so far in which that was one thread.
    alone: i64,
    /// The time so far in which it was none.
    pub all_waiting: i64,
    /// By thread: `alone` when its present interval began, if that is outside calls.
    began: Vec<Option<i64>>,
}

impl Concurrency {
    pub fn new(threads: usize) -> Self {
        Self { active: 0, since: 0, alone: 0, all_waiting: 0, began: vec![None; threads] }
    }

    /// Takes an interval that ends at `reading`. Returns for how much of it no other thread was outside calls.
    #[inline]
    pub fn take(&mut self, interval: &Interval, reading: i64) -> i64 {
        let elapsed = (reading - self.since).max(0);
        match self.active {
            0 => self.all_waiting += elapsed,
            1 => self.alone += elapsed,
            _ => {}
        }
        self.since = self.since.max(reading);
        let next = (!interval.has(flag::ENTERS_PTHREAD | flag::LAST)).then_some(self.alone);
        let began = std::mem::replace(&mut self.began[interval.thread as usize], next);
        self.active = self.active + u32::from(next.is_some()) - u32::from(began.is_some());
        began.map_or(0, |began| self.alone - began)
    }
}
