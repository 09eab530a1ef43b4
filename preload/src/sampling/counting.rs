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
    /// `None` in a pause.
    counters: Option<Counters>,
    readings: [Reading; Selection::MAX],
    /// In a pause, what the thread had spent when it was last bridged.
    paused: Option<Spent>,
    /// The counts from before the counters were last opened, and those of the pause so far.
    earlier: Counts,
    /// What the counters have counted themselves, and for how long.
    rates: [[u64; 2]; Selection::MAX],
    /// The scaled counts that have been shared out among sections, and the latest scaled counts.
    pub shared: Counts,
    pub counts: Counts,
}

impl Polled {
    pub fn open(plan: &Plan, tid: i32) -> Result<Box<Self>, Refusal> {
        let counters = Some(Counters::open(plan, Reader::Observer { tid })?);
        let (readings, earlier, rates, shared, counts) = Default::default();
        Ok(Box::new(Self { counters, readings, paused: None, earlier, rates, shared, counts }))
    }

    pub fn read(&mut self, usage: &mut Usage, counted: &mut Counted) {
        let readings =
            self.counters.as_ref().and_then(|counters| counters.read(&ThisCore)).into_iter().flatten().enumerate();
        for (index, reading) in readings.filter_map(|(index, reading)| Some((index, reading?))) {
            let (counter, last) = (&mut usage.counters[index], std::mem::replace(&mut self.readings[index], reading));
            counter.raw += reading.raw.saturating_sub(last.raw);
            counter.enabled_ns += reading.enabled_ns.saturating_sub(last.enabled_ns);
            counter.running_ns += reading.running_ns.saturating_sub(last.running_ns);
            // The kinds of core of a hybrid processor are read a moment apart.
            counter.scaled |= reading.running_ns < reading.enabled_ns - reading.enabled_ns / 1000;
            counted.ran[index][usize::from(reading.running_ns == 0)] |= reading.enabled_ns != 0;
            self.rates[index] = [reading.raw, reading.running_ns];
        }
        for (index, recent) in counted.recent.iter_mut().enumerate() {
            let step =
                (self.readings[index].scaled().unwrap_or(0) + self.earlier[index]).saturating_sub(self.counts[index]);
            self.counts[index] += step;
            *recent += step;
        }
    }

    /// Closes the counters, which must just have been read.
    pub fn pause(&mut self, spent: Spent) {
        (self.counters, self.readings, self.earlier, self.paused) =
            (None, Default::default(), self.counts, Some(spent));
    }

    /// Makes up for the pause so far, if there is one. The kernel keeps some counts anyway. The others are taken to go
    /// on at their last rate.
    pub fn bridge(&mut self, spent: Spent, plan: &Plan, usage: &mut Usage) {
        let Some(before) = self.paused.as_mut().map(|paused| std::mem::replace(paused, spent)) else { return };
        for (index, (planned, [count, ns])) in plan.counters.iter().zip(self.rates).enumerate() {
            let exact =
                spent.of(planned.config).zip(before.of(planned.config)).map(|(now, then)| now.saturating_sub(then));
            let estimate = u128::from(count) * u128::from(spent.cpu_ns.saturating_sub(before.cpu_ns));
            self.earlier[index] += exact.unwrap_or(estimate.checked_div(ns.into()).unwrap_or(0) as u64);
            usage.counters[index].scaled |= exact.is_none() && planned.user_only.is_ok();
        }
    }

    pub fn resume(&mut self, plan: &Plan, tid: i32) {
        if self.paused.take().is_some() {
            self.counters = Counters::open(plan, Reader::Observer { tid }).ok();
        }
    }
}
