//! Keeps a thread's last facts before a [pause](super::throttle) of its events, to stand in for those of the pause.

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
    /// The time of the pause up to which they have stood in.
    covered_ns: i64,
}

/// All times are the monotonic clock's.
#[derive(Default)]
pub struct StandIns {
    series: [Series; 3],
    paused_ns: i64,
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

    pub fn pause(&mut self, now: i64) {
        self.paused_ns = now;
        self.series.iter_mut().for_each(|series| series.covered_ns = now);
    }

    /// The facts that stand for the pause up to `now`, as far as they have not yet been taken.
    pub fn take(&mut self, now: i64) -> Vec<Placed> {
        let mut taken = Vec::new();
        for Series { facts, from_ns, covered_ns } in &mut self.series {
            let span_ns = (self.paused_ns - *from_ns).max(1);
            let times = (now - *covered_ns + span_ns / 2) / span_ns;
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
        stand_ins.pause(1000);
        let taken: Vec<_> = (1..=640).flat_map(|step| stand_ins.take(1000 + 100 * step)).collect();
        let count = |faults| {
            taken.iter().filter(|it| matches!(it.fact, Fact::Faults) == faults).map(|it| it.weight).sum::<u64>()
        };
        assert_eq!([true, false].map(count), [256, 64_000]);
    }
}
