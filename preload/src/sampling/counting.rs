//! The flusher's readings of one thread's counters.

use ranktrace_model::usage::{Refusal, Usage};
use ranktrace_perf::counters::{Counters, Plan, Reader};
use ranktrace_perf::names::Selection;
use ranktrace_perf::page::Reading;

use crate::arch::ThisCore;
use crate::runtime::resources::Spent;

pub type Counts = [u64; Selection::MAX];

/// What all threads' counters have counted.
#[derive(Default)]
pub struct Counted {
    /// Since the last interval was written.
    pub recent: Vec<u64>,
    /// By counter: whether it has been seen counting, and whether it has been seen kept from it.
    pub ran: Vec<[bool; 2]>,
}

pub struct Polled {
    counters: Counters,
    readings: [Reading; Selection::MAX],
    /// What the thread had spent when the counters were switched off, if they are.
    paused: Option<Spent>,
    /// The counts of the pauses so far.
    missed: Counts,
    /// The scaled counts that have been shared out among sections, and the latest scaled counts.
    pub shared: Counts,
    pub counts: Counts,
}

impl Polled {
    pub fn open(plan: &Plan, tid: i32) -> Result<Box<Self>, Refusal> {
        let (counters, (readings, missed, shared, counts)) =
            (Counters::open(plan, Reader::Observer { tid })?, Default::default());
        Ok(Box::new(Self { counters, readings, paused: None, missed, shared, counts }))
    }

    pub fn read(&mut self, usage: &mut Usage, counted: &mut Counted) {
        let readings = self.counters.read(&ThisCore).into_iter().flatten().enumerate();
        for (index, reading) in readings.filter_map(|(index, reading)| Some((index, reading?))) {
            let (counter, last) = (&mut usage.counters[index], std::mem::replace(&mut self.readings[index], reading));
            counter.raw += reading.raw.saturating_sub(last.raw);
            counter.enabled_ns += reading.enabled_ns.saturating_sub(last.enabled_ns);
            counter.running_ns += reading.running_ns.saturating_sub(last.running_ns);
            // The kinds of core of a hybrid processor are read a moment apart.
            counter.scaled |= reading.running_ns < reading.enabled_ns - reading.enabled_ns / 1000;
            counted.ran[index][usize::from(reading.running_ns == 0)] |= reading.enabled_ns != 0;
            let step = (reading.scaled().unwrap_or(0) + self.missed[index]).saturating_sub(self.counts[index]);
            self.counts[index] += step;
            counted.recent[index] += step;
        }
    }

    pub fn pause(&mut self, spent: Spent) {
        self.counters.switch(false);
        self.paused = Some(spent);
    }

    /// Makes up for the pause, if there was one. The kernel keeps some counts anyway. The others are taken to have gone on
    /// at their rate so far.
    pub fn resume(&mut self, spent: Spent, plan: &Plan, usage: &mut Usage) {
        let Some(before) = self.paused.take() else { return };
        self.counters.switch(true);
        for (index, (planned, reading)) in plan.counters.iter().zip(self.readings).enumerate() {
            let exact =
                spent.of(planned.config).zip(before.of(planned.config)).map(|(now, then)| now.saturating_sub(then));
            let estimate = u128::from(reading.raw) * u128::from(spent.cpu_ns.saturating_sub(before.cpu_ns));
            self.missed[index] += exact.unwrap_or(estimate.checked_div(reading.running_ns.into()).unwrap_or(0) as u64);
            usage.counters[index].scaled |= exact.is_none() && planned.user_only.is_ok();
        }
    }
}
