//! Follows the waits of threads for each other, to say who ended each.
//!
//! A signal does not tell which waiter it wakes. So a wait is put down to the last one that came while it lasted.

use ranktrace_model::{SiteId, Waker};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Wait {
    /// When it began, or the lock last changed hands.
    since: i64,
    /// The last to wake it, with the time of that, and the one that came after the longest pause, with its length.
    wakers: Option<[(i64, Waker); 2]>,
    /// Another thread has left its barrier, so later arrivals belong to the next round.
    is_over: bool,
}

/// Each has the address or the `pthread_t` that is waited for, and the thread that waits. There is at most one for each
/// thread. They are in the order of the first, and come and go too often for a tree. A wait that has ended leaves its
/// place to the next, which is mostly for the same thing.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ThreadWaits(Vec<((u64, u32), Option<Wait>)>);

impl ThreadWaits {
    /// The place of the first key that is not below this one.
    #[inline(always)]
    fn place(&self, key: (u64, u32)) -> usize {
        /// Among this few, a scan is quicker than halving, since the processor can predict it.
        const FEW: usize = 8;
        match self.0.len() {
            few @ ..=FEW => self.0.iter().position(|&(other, _)| other >= key).unwrap_or(few),
            _ => self.0.partition_point(|&(other, _)| other < key),
        }
    }

    #[inline(always)]
    fn on(&mut self, subject: u64) -> impl Iterator<Item = &mut Wait> {
        let first = self.place((subject, 0));
        let own = self.0[first..].iter_mut().take_while(move |((other, _), _)| *other == subject);
        own.filter_map(|(_, wait)| wait.as_mut())
    }

    #[inline(always)]
    fn find(&self, key: (u64, u32)) -> Option<usize> {
        Some(self.place(key)).filter(|&at| self.0.get(at).is_some_and(|&(other, _)| other == key))
    }

    /// To arrive at a `barrier`, which has this site, may be what ends the waits of the others.
    #[inline(always)]
    pub fn begin(&mut self, subject: u64, thread: u32, barrier: Option<SiteId>, now: i64) {
        barrier.inspect(|_| self.wake(subject, thread, barrier, now));
        let at = self.find((subject, thread)).unwrap_or_else(|| self.add_place((subject, thread)));
        self.0[at].1 = Some(Wait { since: now, wakers: None, is_over: false });
    }

    fn add_place(&mut self, key: (u64, u32)) -> usize {
        self.0.retain(|(_, wait)| wait.is_some());
        let at = self.place(key);
        self.0.insert(at, (key, None));
        at
    }

    /// A thread releases, signals or ends.
    #[inline(always)]
    pub fn wake(&mut self, subject: u64, thread: u32, site: Option<SiteId>, now: i64) {
        let by = Waker { thread: Some(thread), site };
        for wait in self.on(subject).filter(|wait| !wait.is_over) {
            let pause = now.saturating_sub(wait.since);
            match &mut wait.wakers {
                Some([last, (longest, _)]) if *longest > pause => *last = (now, by),
                wakers => *wakers = Some([(now, by), (pause, by)]),
            }
            wait.since = wait.since.max(now);
        }
    }

    /// Returns its [wakers](Wait::wakers).
    #[inline(always)]
    pub fn end(&mut self, subject: u64, thread: u32, is_barrier: bool) -> Option<[(i64, Waker); 2]> {
        let at = self.find((subject, thread))?;
        let wait = self.0[at].1.take()?;
        if is_barrier && !wait.is_over {
            self.on(subject).for_each(|other| other.is_over = true);
        }
        wait.wakers
    }
}
