//! Chooses how often a thread's time is sampled, and turns samples of any period into the tallies' whole ones.

use ranktrace_model::usage::SAMPLE_NS;

use super::stand_in::KEPT;

/// A short run needs all the samples that it can get. After this many, which take 1.3 s, a thread's rate falls to a
/// third, or to a quarter if its samples are costly: if it runs Python, or an interrupt takes more than [`COSTLY_NS`].
const EARLY_SAMPLES: u64 = 240;
/// On the hardware an interrupt takes a few microseconds. In a virtual machine it takes several times as long.
pub const COSTLY_NS: u64 = 10_000;
const SHORTEST_NS: u64 = SAMPLE_NS / 16;

/// The period for a thread that has had so many `samples`. If its events are about to be [paused](super::throttle), it
/// has them for `burst_ns` in all. The samples of that time have to stand in for seconds, so there must be enough of
/// them, even if the thread is on a core for only half of it.
pub fn period_ns(samples: u64, is_costly: bool, burst_ns: Option<i64>) -> u64 {
    match burst_ns {
        // Powers of two keep it from changing at every look.
        Some(ns) => (SHORTEST_NS << (ns as u64 / (2 * KEPT as u64 * SHORTEST_NS)).max(1).ilog2()).min(SAMPLE_NS),
        None if samples < EARLY_SAMPLES => SAMPLE_NS,
        None => SAMPLE_NS * if is_costly { 4 } else { 3 },
    }
}

/// Rounds times up or down to whole samples, so that their sums stay right, also those of any recurring one.
#[derive(Default)]
pub struct Rounding {
    offset_ns: u64,
}

impl Rounding {
    pub fn samples(&mut self, ns: u64) -> u64 {
        /// Steps of the golden ratio spread most evenly.
        const STEP_NS: u64 = (SAMPLE_NS as f64 * 0.618_033_9) as u64 | 1;
        self.offset_ns = (self.offset_ns + STEP_NS) % SAMPLE_NS;
        (ns + self.offset_ns) / SAMPLE_NS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_samples_stay_whole_and_each_of_many_small_ones_gets_its_share() {
        let (mut rounding, mut sums) = (Rounding::default(), [0; KEPT]);
        assert!((0..1000).all(|_| rounding.samples(3 * SAMPLE_NS) == 3));
        for _ in 0..1600 {
            sums.iter_mut().for_each(|sum| *sum += rounding.samples(SHORTEST_NS));
        }
        assert!(sums.iter().all(|sum| (95..=105).contains(sum)), "{sums:?}");
    }
}
