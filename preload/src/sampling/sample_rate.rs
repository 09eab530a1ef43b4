//! Chooses how often a thread's time is sampled, and turns samples of any period into the tallies' whole ones.

use ranktrace_model::usage::SAMPLE_NS;

use super::stand_in::KEPT;

/// A short run needs all the samples that it can get. After this many, which take 1.3 s, a thread's rate falls to a
/// third, or to a quarter if its samples are costly: if it runs Python, or an interrupt takes more than [`COSTLY_NS`].
const EARLY_SAMPLES: u64 = 240;
/// On the hardware an interrupt takes a few microseconds. In a virtual machine it takes several times as long.
pub const COSTLY_NS: u64 = 10_000;
const SHORTEST_NS: u64 = SAMPLE_NS / 16;
const SAMPLES_AT_ONE_PERIOD: u64 = 30;
/// Steps of the golden ratio spread most evenly over [`SAMPLE_NS`].
const GOLDEN_STEP_NS: u64 = (SAMPLE_NS as f64 * 0.618_033_9) as u64 | 1;

/// The period for a thread that has had so many `samples`. If its events are about to be [paused](super::throttle), it
/// has them for `burst_ns` in all. The samples of that time have to stand in for seconds, so there must be enough of
/// them, even if the thread is on a core for only half of it.
pub fn period_ns(samples: u64, is_costly: bool, burst_ns: Option<i64>) -> u64 {
    match burst_ns {
        // Powers of two keep it from changing at every look.
        Some(ns) => (SHORTEST_NS << (ns as u64 / (2 * KEPT as u64 * SHORTEST_NS)).max(1).ilog2()).min(SAMPLE_NS),
        None if samples < EARLY_SAMPLES => SAMPLE_NS,
        None => varied(SAMPLE_NS * if is_costly { 4 } else { 3 }, samples / SAMPLES_AT_ONE_PERIOD),
    }
}

/// A fixed period would keep step with a loop that takes a multiple of it, and see the same few parts of each pass. So
/// each `stretch` of samples has its own, within an eighth of the mean.
fn varied(mean_ns: u64, stretch: u64) -> u64 {
    mean_ns / 8 * 7 + stretch.wrapping_mul(GOLDEN_STEP_NS) % SAMPLE_NS * mean_ns / (4 * SAMPLE_NS)
}

/// Rounds times up or down to whole samples, so that their sums stay right, also those of any recurring one.
#[derive(Default)]
pub struct Rounding {
    offset_ns: u64,
}

impl Rounding {
    pub fn samples(&mut self, ns: u64) -> u64 {
        self.offset_ns = (self.offset_ns + GOLDEN_STEP_NS) % SAMPLE_NS;
        (ns + self.offset_ns) / SAMPLE_NS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_samples_keep_step_with_no_loop() {
        let mean_ns = 4 * SAMPLE_NS;
        for loop_ns in (mean_ns..6 * mean_ns).step_by(mean_ns as usize / 100) {
            let times = (EARLY_SAMPLES..EARLY_SAMPLES + 1000).scan(0, |ns, samples| {
                *ns += period_ns(samples, true, None);
                Some(*ns)
            });
            let in_last_tenth = times.filter(|ns| ns % loop_ns >= loop_ns / 10 * 9).count();
            assert!((65..=135).contains(&in_last_tenth), "{in_last_tenth} of 1,000 in a loop of {loop_ns} ns");
        }
    }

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
