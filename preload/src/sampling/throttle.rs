//! Bounds what perf's events cost a thread that switches often.
//!
//! The kernel stops and starts a thread's events at each of its context switches. Where that takes more than its share of
//! the time, the events are on for only a slice of each cycle, and what they show stands for the whole cycle.

/// Events may take a fiftieth of a thread's time.
const PART: i64 = 50;
/// A thread may save up this much of that share, for a burst of switches.
const MAX_CREDIT_NS: i64 = 2_000_000;
const SHORTEST_SLICE_NS: i64 = 1_000_000;
/// The length of a cycle, unless even the shortest slice costs too much for that.
const CYCLE_NS: i64 = 100_000_000;

/// How many times a record counts, in 256ths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scale(u64);

impl Scale {
    pub const ONE: Self = Self(256);

    /// `carry` keeps the fraction that is left over for the next time.
    pub fn times(self, amount: u64, carry: &mut u64) -> u64 {
        *carry += amount * self.0;
        std::mem::replace(carry, *carry % Self::ONE.0) / Self::ONE.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    On,
    /// The events come on again at this time, for a slice of this length.
    Off {
        until: i64,
        slice_ns: i64,
    },
    /// They have been on `since` then, after a pause that began at `paused`.
    Slice {
        paused: i64,
        since: i64,
        until: i64,
    },
}

pub struct Throttle {
    phase: Phase,
    /// When the cost was last charged, and what is left of the thread's share.
    charged: i64,
    credit_ns: i64,
    /// What the records count for that were last charged.
    pub scale: Scale,
}

impl Throttle {
    pub fn new(now: i64) -> Self {
        Self { phase: Phase::On, charged: now, credit_ns: MAX_CREDIT_NS, scale: Scale::ONE }
    }

    pub fn is_on(&self) -> bool {
        !matches!(self.phase, Phase::Off { .. })
    }

    /// Whether the events are on all the time.
    pub fn is_steady(&self) -> bool {
        self.phase == Phase::On
    }

    /// Whether the records should be taken now. Those of a slice are taken at its end, when their scale is known.
    pub fn is_due(&self, now: i64) -> bool {
        self.next_change().is_none_or(|due| now >= due)
    }

    pub fn next_change(&self) -> Option<i64> {
        match self.phase {
            Phase::On => None,
            Phase::Off { until, .. } | Phase::Slice { until, .. } => Some(until),
        }
    }

    /// Charges what the switches since the last time have cost, and goes on to the next phase.
    pub fn charge(&mut self, now: i64, cost_ns: i64) {
        let last = std::mem::replace(&mut self.charged, now);
        let on_ns = (now - last).max(1);
        self.credit_ns = (self.credit_ns + on_ns / PART).min(MAX_CREDIT_NS.max(on_ns / PART)) - cost_ns;
        // The slice that would cost its cycle's share, at the rate just seen.
        let slice_ns =
            (i128::from(CYCLE_NS / PART) * i128::from(on_ns) / i128::from(cost_ns.max(1))).min(CYCLE_NS.into()) as i64;
        let pause_ns = (CYCLE_NS - slice_ns) * SHORTEST_SLICE_NS.max(slice_ns) / slice_ns.max(1);
        let off = Phase::Off { until: now + pause_ns.min(10 * CYCLE_NS), slice_ns: slice_ns.max(SHORTEST_SLICE_NS) };
        (self.phase, self.scale) = match self.phase {
            Phase::On if self.credit_ns >= 0 => (Phase::On, Scale::ONE),
            Phase::On => (off, Scale::ONE),
            Phase::Off { slice_ns, .. } => {
                (Phase::Slice { paused: last, since: now, until: now + slice_ns }, self.scale)
            }
            Phase::Slice { paused, since, .. } => {
                let scale = Scale((now - paused) as u64 * Scale::ONE.0 / (now - since).max(1) as u64);
                (if slice_ns == CYCLE_NS { Phase::On } else { off }, scale)
            }
        };
        self.credit_ns = self.credit_ns.max(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cost, the time that the records stand for and the time that has passed, when switches take this many
    /// thousandths of the time while the events are on.
    fn simulate(throttle: &mut Throttle, share: i64, ns: i64) -> [i64; 3] {
        let (start, mut cost_ns, mut seen_ns) = (throttle.charged, 0, 0);
        while throttle.charged < start + ns || !throttle.is_on() {
            let step = throttle.next_change().map_or(10_000_000, |due| due - throttle.charged);
            let on_ns = if throttle.is_on() { step } else { 0 };
            throttle.charge(throttle.charged + step, on_ns * share / 1000);
            (cost_ns, seen_ns) =
                (cost_ns + on_ns * share / 1000, seen_ns + throttle.scale.times(on_ns as u64, &mut 0) as i64);
        }
        [cost_ns, seen_ns, throttle.charged - start]
    }

    #[test]
    fn the_cost_keeps_to_its_share_and_the_records_stand_for_all_the_time() {
        for share in [1, 19, 25, 100, 700, 5000] {
            let mut throttle = Throttle::new(0);
            let [cost_ns, seen_ns, all_ns] = simulate(&mut throttle, share, 60_000_000_000);
            assert!(cost_ns <= all_ns / PART * 11 / 10, "{share}: {cost_ns} of {all_ns}");
            assert!((seen_ns - all_ns).abs() <= all_ns / 100, "{share}: {seen_ns} of {all_ns}");
            assert_eq!(throttle.is_steady(), share < 1000 / PART);
            simulate(&mut throttle, 1, 2_000_000_000);
            assert!(throttle.is_steady());
        }
    }
}
