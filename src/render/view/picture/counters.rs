//! Figures that change over time, within a budget: each value while they fit, and then the least, the greatest and the
//! last in each bin.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::usage::meter::Meter;
use ranktrace_model::usage::{Resources, Usage};
use ranktrace_trace::Focus;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// The unit of the program's own counters is not known.
    Plain,
    Cores,
    Bytes,
    Rate,
}

/// The values of one counter over time. Each value holds until the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub points: Vec<(i64, f64)>,
    /// The last value holds until this time, or else until its process ends.
    pub until_ns: Option<i64>,
}

#[derive(Default)]
pub struct Counters {
    /// By process, unit and name.
    pub series: BTreeMap<(usize, Unit, String), Series>,
    /// 0 while all values are kept.
    pub grain_ns: i64,
    /// How many values belong to series for which there was no room.
    pub left_out: u64,
    focus: Focus,
    points: usize,
    budget: usize,
}

impl Counters {
    pub(super) fn new(budget: usize, focus: &Focus) -> Self {
        Self { budget, focus: focus.clone(), ..Self::default() }
    }

    pub(super) fn add(&mut self, key: (usize, Unit, String), ns: i64, value: f64, until_ns: Option<i64>) {
        if !value.is_finite() || self.focus.clamp(ns) < ns {
            return;
        }
        // Thinning leaves three values of each series, so the number of series needs a limit too.
        if self.series.len() >= self.budget / 8 && !self.series.contains_key(&key) {
            self.left_out += 1;
            return;
        }
        let (series, ns) = (self.series.entry(key).or_default(), self.focus.clamp(ns));
        // Threads' values may come a little out of order, and all that came before the range falls on its start.
        let ns = series.points.last().map_or(ns, |&(last, _)| ns.max(last));
        self.points += usize::from(series.points.pop_if(|(last, _)| *last == ns).is_none());
        series.points.push((ns, value));
        series.until_ns = until_ns;
        if self.points > self.budget {
            self.shrink();
        }
    }

    /// Adds the rates between two of a process's usage readings.
    pub(super) fn add_usage(&mut self, process: usize, [old, new]: [&Meter; 2], usage: &Usage) {
        let rate = |count: fn(&Resources) -> u64| new.rate(old, count);
        let values = [
            (Unit::Cores, "CPU use", rate(|used| used.user_ns.saturating_add(used.system_ns)) / 1e9),
            (Unit::Bytes, "Peak memory", usage.resources.max_rss_bytes as f64),
            (Unit::Rate, "Page faults", rate(|used| used.minor_faults.saturating_add(used.major_faults))),
            (Unit::Rate, "Preemptions", rate(|used| used.involuntary_switches)),
        ];
        let counted = new.counter_rates(old, usage);
        let counted = counted.filter(|(name, _)| !matches!(*name, "task-clock" | "cpu-clock" | "page-faults"));
        for (unit, name, value) in values.into_iter().chain(counted.map(|(name, rate)| (Unit::Rate, name, rate))) {
            self.add((process, unit, super::truncated(name)), old.ns, value, Some(new.ns));
        }
    }

    /// The program's own values are not known past the end of its timeline.
    pub(super) fn interrupt(&mut self, process: usize, ns: i64) {
        let own = (process, Unit::Plain, String::new())..(process, Unit::Cores, String::new());
        self.series.range_mut(own).for_each(|(_, series)| _ = series.until_ns.get_or_insert(ns));
    }

    /// Gives up a quarter of the values, or as many as can go.
    fn shrink(&mut self) {
        let target = (self.points * 3 / 4).max(3 * self.series.len());
        // The values since the last thinning may be enough.
        self.thin(self.grain_ns.max(1024));
        while self.points > target && self.grain_ns < 1 << 61 {
            self.thin(2 * self.grain_ns);
        }
    }

    fn thin(&mut self, grain_ns: i64) {
        self.grain_ns = grain_ns;
        for series in self.series.values_mut() {
            let bins = series.points.chunk_by(|a, b| a.0 / grain_ns == b.0 / grain_ns);
            let thinned = bins.flat_map(|bin| {
                let extremes = bin.iter().position_minmax_by(|a, b| a.1.total_cmp(&b.1)).into_option();
                let (least, greatest) = extremes.unwrap_or_default();
                [least.min(greatest), least.max(greatest), bin.len() - 1].into_iter().dedup().map(|at| bin[at])
            });
            series.points = thinned.collect();
        }
        self.points = self.series.values().map(|series| series.points.len()).sum();
    }

    pub(super) fn shrink_if_large(&mut self) -> bool {
        let is_large = self.points > (self.budget / 20).max(3 * self.series.len()) && self.grain_ns < 1 << 61;
        is_large.then(|| self.shrink()).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_a_lone_spike_and_the_last_value() {
        let (mut counters, key) = (Counters::new(100, &Focus::default()), (0, Unit::Plain, "residual".to_owned()));
        for at in 0..10_000 {
            let value = if at == 4321 { 1e6 } else { f64::from(at % 7) };
            counters.add(key.clone(), i64::from(at) * 1000, value, None);
        }
        let points = &counters.series[&key].points;
        assert!(points.len() <= 100 && points.is_sorted_by_key(|point| point.0) && points.contains(&(4_321_000, 1e6)));
        assert_eq!(points.last(), Some(&(9_999_000, 3.0)));
        assert!(counters.grain_ns < 1_000_000, "{} ns is coarser than the budget asks", counters.grain_ns);
    }

    #[test]
    fn a_value_holds_no_longer_than_its_own_timeline() {
        let (mut counters, key) =
            (Counters::new(100, &Focus::default()), |process| (process, Unit::Plain, "step".to_owned()));
        (0..2).for_each(|process| counters.add(key(process), 5, 1.0, None));
        counters.interrupt(0, 9);
        assert_eq!([0, 1].map(|process| counters.series[&key(process)].until_ns), [Some(9), None]);
    }

    #[test]
    fn a_checkpoint_gives_the_rates_since_the_one_before() {
        let mut counters = Counters::new(100, &Focus::default());
        let mut old = Meter::new(0);
        for (seconds, cpu_ms) in [(1, 500), (3, 4500)] {
            let resources =
                Resources { real_ns: seconds * 1_000_000_000, user_ns: cpu_ms * 1_000_000, ..Resources::default() };
            let usage = Usage { resources, ..Usage::default() };
            let new = old.next(resources.real_ns as i64, &usage).unwrap();
            counters.add_usage(0, [&old, &new], &usage);
            old = new;
        }
        let expected = Series { points: vec![(0, 0.5), (1_000_000_000, 2.0)], until_ns: Some(3_000_000_000) };
        assert_eq!(counters.series[&(0, Unit::Cores, "CPU use".to_owned())], expected);
    }
}
