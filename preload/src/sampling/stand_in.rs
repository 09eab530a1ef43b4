//! Keeps a thread's last facts before a [pause](super::throttle) of its events, to stand in for those of the pause.
//!
//! A thread is slower while it has events. So samples are repeated until they cover its CPU time in the pause, and its
//! times off the core until they cover the rest. Only faults go by the wall clock.

use std::collections::VecDeque;

use ranktrace_model::usage::Section;
use ranktrace_perf::activity::Fact;

use super::code::Location;

/// How many samples, samples of faults, and times off the core are kept.
pub const KEPT: usize = 64;

#[derive(Clone)]
pub struct Placed {
    pub ns: i64,
    pub section: Section,
    pub fact: Fact<Location>,
    /// How many times it counts.
    pub weight: u64,
    /// The time that it stands for once, if it is a sample of time.
    pub period_ns: u64,
    /// Whether the thread was in a parallel region.
    pub is_parallel: bool,
}

/// The latest facts of one kind.
#[derive(Default)]
struct Series {
    facts: VecDeque<Placed>,
    /// They are all that there were from this time to the pause.
    from_ns: i64,
    /// The time that they stand for once, and up to where they have stood in. Both are on the series' own clock.
    span_ns: i64,
    covered_ns: i64,
}

impl Series {
    /// The sum of the facts' lengths. `None` for faults, which have none.
    fn length_ns(&self) -> Option<i64> {
        let lengths = self.facts.iter().map(|placed| match placed.fact {
            Fact::User(_) | Fact::Kernel(..) => Some(placed.period_ns as i64),
            Fact::Off { ns, .. } => Some(ns as i64),
            Fact::Faults | Fact::Touch(_) | Fact::Counted { .. } => None,
        });
        lengths.sum()
    }
}

/// All times are the monotonic clock's.
#[derive(Default)]
pub struct StandIns {
    /// Samples, faults, and times off the core.
    series: [Series; 3],
}

/// The clock of each series, for a thread that has had this CPU time by now.
fn clocks(now: i64, cpu_ns: i64) -> [i64; 3] {
    [cpu_ns, now, now - cpu_ns]
}

impl StandIns {
    pub fn begin(&mut self, now: i64) {
        for series in &mut self.series {
            series.facts.clear();
            series.from_ns = now;
        }
    }

    pub fn keep(&mut self, placed: Placed) {
        let series = &mut self.series[match placed.fact {
            // Our own system calls, such as those for a new ring's pages, will not recur.
            Fact::Kernel(_, Some(Location { is_ours: true, .. })) => return,
            Fact::User(_) | Fact::Kernel(..) => 0,
            Fact::Faults | Fact::Touch(_) | Fact::Counted { .. } => 1,
            Fact::Off { .. } => 2,
        }];
        if series.facts.len() == KEPT {
            series.from_ns = series.facts.pop_front().map_or(series.from_ns, |oldest| oldest.ns);
        }
        series.facts.push_back(placed);
    }

    pub fn relabel(&mut self, open: Section, closed: Section) {
        let latest =
            self.series.iter_mut().flat_map(|it| it.facts.iter_mut().rev().take_while(|it| it.section == open));
        latest.for_each(|placed| placed.section = closed);
    }

    pub fn pause(&mut self, now: i64, cpu_ns: i64) {
        for (series, ns) in self.series.iter_mut().zip(clocks(now, cpu_ns)) {
            (series.span_ns, series.covered_ns) = (series.length_ns().unwrap_or(now - series.from_ns).max(1), ns);
        }
    }

    /// Drops the samples in our hooks. In a thread that runs for only microseconds at a time, they come to several times
    /// the hooks' true share.
    pub fn forget_hooks(&mut self) {
        let [samples, ..] = &mut self.series;
        samples.facts.retain(|placed| !matches!(placed.fact, Fact::User(Location { is_ours: true, .. })));
        samples.span_ns = samples.length_ns().unwrap_or(0).max(1);
    }

    /// The facts that stand for the pause up to `now`, as far as they have not yet been taken.
    pub fn take(&mut self, now: i64, cpu_ns: i64) -> Vec<Placed> {
        let mut taken = Vec::new();
        for (&mut Series { ref facts, span_ns, ref mut covered_ns, .. }, ns) in
            self.series.iter_mut().zip(clocks(now, cpu_ns))
        {
            let times = (ns - *covered_ns + span_ns / 2) / span_ns;
            if times > 0 {
                *covered_ns += times * span_ns;
                taken.extend(facts.iter().map(|it| Placed { ns: now, weight: it.weight * times as u64, ..it.clone() }));
            }
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rare_and_frequent_facts_each_go_on_at_their_own_rate() {
        let mut stand_ins = StandIns::default();
        let placed =
            |ns, fact| Placed { ns, section: Section::Unknown, fact, weight: 1, period_ns: 0, is_parallel: false };
        for ns in 1..=1000 {
            stand_ins.keep(placed(ns, Fact::Off { ns: 1, preempted: false, starts: true }));
            (ns % 250 == 0).then(|| stand_ins.keep(placed(ns, Fact::Faults)));
        }
        stand_ins.pause(1000, 0);
        let taken: Vec<_> = (1..=640).flat_map(|step| stand_ins.take(1000 + 100 * step, 0)).collect();
        let count = |faults| {
            taken.iter().filter(|it| matches!(it.fact, Fact::Faults) == faults).map(|it| it.weight).sum::<u64>()
        };
        assert_eq!([true, false].map(count), [256, 64_000]);
    }

    #[test]
    fn samples_cover_the_cpu_time_of_a_pause_however_slow_the_thread_was_before() {
        let (mut stand_ins, fact) = (StandIns::default(), Fact::Kernel(Vec::new(), None));
        for ns in [1000, 5000] {
            stand_ins.keep(Placed {
                ns,
                section: Section::Unknown,
                fact: fact.clone(),
                weight: 1,
                period_ns: 50,
                is_parallel: false,
            });
        }
        stand_ins.pause(6000, 100);
        assert_eq!(stand_ins.take(16_000, 8100).iter().map(|it| it.weight * it.period_ns).sum::<u64>(), 8000);
    }
}
