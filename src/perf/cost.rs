//! Measures what perf's events cost a thread. In a virtual machine that may be ten times what it is on the hardware.

use crate::event;
use crate::names::TASK_CLOCK;

/// Each cost is the median of this many measurements.
const TIMES: usize = 5;
/// The period of the timer whose interrupts are measured.
const PERIOD_NS: i64 = 100_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    pub sample_ns: u64,
    /// For leaving the core and coming back to it.
    pub switch_ns: u64,
}

impl Costs {
    /// Samples the calling thread for under a millisecond. `now` reads a clock in nanoseconds.
    pub fn measure(now: impl Fn() -> i64) -> Option<Self> {
        let mut attributes = event::attributes(TASK_CLOCK, true);
        attributes.sample_period = PERIOD_NS as u64;
        let timer = event::open(&mut attributes, 0, None).ok()?;
        let median = |measure: &dyn Fn() -> i64| {
            let mut times = [(); TIMES].map(|()| measure());
            *times.select_nth_unstable(TIMES / 2).1 as u64
        };
        // An interrupt shows as the longest gap between two readings of the clock.
        let sample_ns = median(&|| {
            let start = now();
            let times = std::iter::repeat_with(&now)
                .scan(start, |last, ns| (*last - start < PERIOD_NS).then(|| ns - std::mem::replace(last, ns)));
            times.take(PERIOD_NS as usize).max().unwrap_or(0)
        });
        // The kernel does the same work for an event that is switched off and on as for a thread that is.
        let switch_ns = median(&|| {
            let start = now();
            [false, true].into_iter().for_each(|on| event::switch(&timer, on));
            now() - start
        });
        Some(Self { sample_ns, switch_ns })
    }
}
