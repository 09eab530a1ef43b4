//! Rates between a process's checkpoints.

use ranktrace_model::usage::{Resources, Usage};

/// A shorter time between checkpoints gives a rate that is mostly the kernel's rounding.
const MIN_INTERVAL_NS: u64 = 20_000_000;

/// What one checkpoint said.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    pub ns: i64,
    resources: Resources,
    counts: Vec<u64>,
}

impl Meter {
    /// The state before the first checkpoint of a recording that began at `ns`.
    pub fn new(ns: i64) -> Self {
        Self { ns, ..Self::default() }
    }

    /// The state after the checkpoint `usage`. `None` if that follows this one too soon to give a rate, as when one
    /// reading is written again with the totals.
    pub fn next(&self, ns: i64, usage: &Usage) -> Option<Self> {
        let total =
            |at| usage.tallies.values().filter_map(|tally| tally.counts.get(at).copied()).fold(0, u64::saturating_add);
        let is_late = usage.resources.real_ns.saturating_sub(self.resources.real_ns) >= MIN_INTERVAL_NS;
        (is_late && ns > self.ns).then(|| Self {
            ns,
            resources: usage.resources,
            counts: (0..usage.counters.len()).map(total).collect(),
        })
    }

    /// How much `count` grew per second since `old`.
    pub fn rate(&self, old: &Self, count: impl Fn(&Resources) -> u64) -> f64 {
        let growth = count(&self.resources).saturating_sub(count(&old.resources));
        growth as f64 * 1e9 / self.resources.real_ns.abs_diff(old.resources.real_ns) as f64
    }

    /// How much each available counter grew per second since `old`.
    pub fn counter_rates<'a>(&self, old: &Self, usage: &'a Usage) -> impl Iterator<Item = (&'a str, f64)> {
        let counted = usage.counters.iter().zip(&self.counts).enumerate();
        counted.filter(|(_, (counter, _))| counter.refusal.is_none()).map(|(at, (counter, count))| {
            // The clocks and the faults count from the process's start, and other counters from the recording's.
            let ns = match counter.name.ends_with("-clock") || counter.name.ends_with("-faults") {
                true => self.resources.real_ns.abs_diff(old.resources.real_ns),
                false => self.ns.abs_diff(old.ns),
            };
            (&*counter.name, count.saturating_sub(old.counts.get(at).copied().unwrap_or(0)) as f64 * 1e9 / ns as f64)
        })
    }
}

#[cfg(test)]
mod tests {
    use ranktrace_model::usage::{Counter, Section};

    use super::*;

    #[test]
    fn cpu_time_from_before_the_recording_is_spread_over_the_time_that_it_took() {
        let counters = ["task-clock", "cycles"].map(|name| Counter { name: name.into(), ..Counter::default() });
        let resources = Resources { real_ns: 40_000_000, ..Resources::default() };
        let mut usage = Usage { resources, counters: counters.into(), ..Usage::default() };
        usage.tallies.entry((Some(0), Section::Between(None, None))).or_default().counts = vec![20_000_000, 3000];
        let old = Meter::new(0);
        let new = old.next(1_000_000, &usage).unwrap();
        assert_eq!(new.counter_rates(&old, &usage).collect::<Vec<_>>(), [("task-clock", 5e8), ("cycles", 3e6)]);
        assert!(new.next(2_000_000, &usage).is_none());
    }
}
