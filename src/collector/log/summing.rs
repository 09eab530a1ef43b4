//! Bounds the room that OpenMP's calls, futex waits and file I/O take in the timeline.
//!
//! A thread may make them by the million each second, and would soon end the timeline for the MPI calls too. At first
//! all are written, but the very briefest say so little that they soon stop being. So do longer ones that are many and
//! yet cover hardly any of the time. Whenever the others have filled another part of the timeline, the briefest call
//! that is still written doubles in length. Twenty parts later it takes seconds.

use serde::{Deserialize, Serialize};

/// Into how many parts the timeline is divided.
const PARTS: u64 = 64;
/// About what an event takes as a standard record.
const EVENT_BYTES: u64 = 32;
const FIRST_NS: u64 = 4000;
/// Whether calls say little is judged after each stretch of this many events.
const STRETCH_EVENTS: u64 = 1 << 14;
/// Calls of about one length are many if a thread makes one in each time of this length.
const MANY_NS: u64 = 5_000_000;
/// All calls that are left out for saying little may cover this many thousandths of their threads' time.
const LITTLE: u64 = 50;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Summing {
    /// Calls that take less than this are left out.
    pub below_ns: u64,
    /// How many events fill a part, or 0 for no limit, and how many the present part has.
    per_part: u64,
    events: u64,
    stretch: Stretch,
    /// How much of [`LITTLE`] has been used.
    left_out: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Stretch {
    events: u64,
    began: i64,
    /// A bit for each thread that has an event in it. Beyond the 64th, threads share a bit.
    threads: u64,
    /// How many calls have ended, by their length. The first class ends at [`FIRST_NS`], and each further one at twice
    /// the end of the one before.
    calls: [u32; 8],
}

impl Summing {
    pub fn set_max_size(&mut self, bytes: u64) {
        self.per_part = (bytes / PARTS / EVENT_BYTES).max(1);
    }

    /// Counts a thread's event that has been written at `ns`. If that ends a call, the call has this `start`. Returns
    /// the new limit, if there is one.
    pub fn count(&mut self, thread: u32, ns: i64, start: Option<i64>) -> Option<u64> {
        let stretch = &mut self.stretch;
        stretch.began = if stretch.events == 0 { ns } else { stretch.began };
        (stretch.events, stretch.threads) = (stretch.events.wrapping_add(1), stretch.threads | 1 << (thread % 64));
        if let Some(start) = start {
            let class = ((ns.abs_diff(start) / FIRST_NS).checked_ilog2().map_or(0, |log| log + 1)) as usize;
            stretch.calls.get_mut(class).into_iter().for_each(|calls| *calls = calls.wrapping_add(1));
        }
        self.events = self.events.wrapping_add(1);
        let below_ns = match self.per_part {
            0 => return None,
            most if self.events >= most => self.below_ns.saturating_mul(2).max(FIRST_NS),
            _ if stretch.events >= STRETCH_EVENTS => self.end_stretch(ns),
            _ => return None,
        };
        (below_ns > self.below_ns).then(|| {
            (self.events, self.below_ns) = (0, below_ns);
            below_ns
        })
    }

    /// The limit that leaves out the calls which say little.
    #[cold]
    fn end_stretch(&mut self, now: i64) -> u64 {
        let Stretch { began, threads, calls, .. } = std::mem::take(&mut self.stretch);
        let all_ns = now.abs_diff(began).saturating_mul(threads.count_ones().into());
        let (mut below_ns, mut covered_ns, used) = (self.below_ns.max(FIRST_NS), 0, self.left_out);
        for (end_ns, calls) in (0..).map(|class| FIRST_NS << class).zip(calls.map(u64::from)) {
            if end_ns <= self.below_ns.max(FIRST_NS) {
                continue;
            }
            covered_ns += calls * (end_ns / 4 * 3);
            let left_out = used.saturating_add(covered_ns.div_ceil(all_ns / 1000 + 1));
            if left_out <= LITTLE && calls * MANY_NS > all_ns {
                (below_ns, self.left_out) = (end_ns, left_out);
            }
        }
        below_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit in microseconds after 100,000 events of a loop, whose calls take these microseconds.
    fn limit_after(calls: &[i64], pause_us: i64) -> u64 {
        let (mut summing, mut now, mut events) = (Summing::default(), 0, 0);
        summing.set_max_size(256 << 20);
        for ns in calls.iter().map(|us| us * 1000).cycle().take(2_000_000) {
            if ns as u64 >= summing.below_ns && events < 100_000 {
                summing.count(0, now, None);
                summing.count(0, now + ns, Some(now));
                events += 2;
            }
            now += ns + pause_us * 1000;
        }
        summing.below_ns / 1000
    }

    #[test]
    fn many_brief_calls_are_left_out_only_if_they_cover_little_of_the_time() {
        assert_eq!(limit_after(&[5, 5, 10, 20, 100, 2000], 0), 32);
        assert_eq!(limit_after(&[5, 5, 10, 20], 0), 4);
        assert_eq!(limit_after(&[100], 0), 4);
    }

    #[test]
    fn rare_calls_stay_however_little_they_cover() {
        let mut calls = [5; 100];
        calls[0] = 300;
        assert_eq!(limit_after(&calls, 1000), 8);
    }
}
