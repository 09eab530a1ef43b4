//! Gives a thread's counts to its sections and stacks: by the thread's own readings, or by each counter's own samples.
//!
//! Samples of time would give every section the same rates, so they share out nothing but time. What has no samples of
//! its own counts for the thread as a whole.

use ranktrace_model::usage::{Section, Tally};
use ranktrace_model::{Note, SiteId, StackId};
use ranktrace_perf::names::{Config, Selection};
use ranktrace_perf::page::Reading;

use super::Watch;
use crate::sampling::Observer;
use crate::sampling::counting::Counts;

/// Past this number of stacks with counts, a new one counts for the nearest of its callers that has any.
const MAX_STACKS: usize = 1024;

/// Which samples a count goes by.
#[derive(Clone, Copy, PartialEq)]
pub enum SampleKind {
    Time,
    Faults,
    /// Those of the hardware counter with this number.
    Counter(usize),
}

impl SampleKind {
    fn of(index: usize, config: Config) -> Self {
        match config {
            _ if config.is_clock() => Self::Time,
            _ if config.is_mostly_faults() => Self::Faults,
            _ => Self::Counter(index),
        }
    }
}

/// A sample that has come since counts were last shared out.
pub struct Weight {
    pub kind: SampleKind,
    pub section: Section,
    /// Only a hardware counter's samples outside calls have one.
    pub stack: Option<StackId>,
    pub weight: u64,
}

/// The thread's own readings of its counters.
#[derive(Default)]
pub struct Metered {
    readings: [Reading; Selection::MAX],
    /// These two are scaled, step by step. The second is what the last reading added.
    pub counts: Counts,
    pub step: Counts,
}

/// What the timeline has been told of the thread's counts, and when.
#[derive(Default)]
pub struct Told {
    counts: Counts,
    ns: i64,
}

impl Told {
    pub fn nothing_until(ns: i64) -> Self {
        Self { ns, ..Self::default() }
    }

    /// The thread's counters are about to start from 0 again.
    pub fn forget(&mut self) {
        self.counts = Counts::default();
    }
}

impl Observer {
    fn stack_tally(&mut self, mut stack: StackId) -> &mut Tally {
        let known = &mut self.usage.stack_counts;
        while known.len() >= MAX_STACKS && !known.contains_key(&stack) && stack != StackId::default() {
            stack = self.code.stacks.caller(stack);
        }
        known.entry(stack).or_default()
    }
}

impl Watch {
    pub(super) fn weigh(&mut self, sample: Weight) {
        match self.weights.last_mut() {
            Some(last)
                if (last.kind, last.section) == (sample.kind, sample.section)
                    && !matches!(last.kind, SampleKind::Counter(_)) =>
            {
                last.weight += sample.weight
            }
            _ => self.weights.push(sample),
        }
    }

    /// Takes the thread's own reading of one counter.
    pub(super) fn take_reading(
        &mut self,
        observer: &mut Observer,
        call: Option<SiteId>,
        index: usize,
        reading: Reading,
    ) {
        let section = self.section(call);
        if index >= observer.plan().counters.len() {
            return;
        }
        let metered = self.metered.get_or_insert_default();
        let step = observer.counted.advance(&mut observer.usage, index, &mut metered.readings[index], reading);
        let at_mean_rate = || Reading { enabled_ns: step.enabled_ns, ..reading }.at_its_rate();
        metered.step[index] =
            if reading.is_scaled() { step.scaled().or_else(at_mean_rate).unwrap_or(0) } else { step.raw };
        metered.counts[index] += metered.step[index];
        observer.counted.recent[index] += metered.step[index];
        observer.tally(self.key(section)).add_turns(index, [step.raw, step.enabled_ns, step.running_ns]);
    }

    /// Shares what the flusher has counted among the sections. A count with no samples waits for some, until the thread
    /// `ends`. Time and faults wait only until they must `settle`. They then go to the `call` that the thread is in, or
    /// else to its computation.
    pub fn share_counts(&mut self, observer: &mut Observer, [settle, ends]: [bool; 2], call: Option<SiteId>) {
        let weights = std::mem::take(&mut self.weights);
        let Some(Ok(mut polled)) = self.polled.take_if(|polled| polled.is_ok()) else { return };
        for (index, counter) in observer.plan().counters.iter().enumerate() {
            let kind = SampleKind::of(index, counter.config);
            let is_own = matches!(kind, SampleKind::Counter(_));
            let unsampled = if is_own { polled.unsampled(index) } else { 0 };
            let mut left = polled.counts[index] - polled.shared[index] - unsampled;
            let is_sampled = unsampled == 0 || left != 0;
            let samples = weights.iter().filter(|it| it.kind == kind && is_sampled);
            let mut all: u64 = samples.clone().map(|it| it.weight).sum();
            observer.usage.apportioned |= left + unsampled != 0;
            for &Weight { section, stack, weight, .. } in samples {
                let share = (u128::from(left) * u128::from(weight)).checked_div(all.into()).unwrap_or(0) as u64;
                observer.tally(self.key(section)).count_sampled(index, share, is_own.into());
                if let Some(stack) = stack {
                    observer.stack_tally(stack).count_sampled(index, share, 1);
                }
                (left, all) = (left - share, all - weight);
            }
            let is_due = !self.is_sampled() || if is_own { ends } else { settle };
            let rest = unsampled + if is_due { std::mem::take(&mut left) } else { 0 };
            if rest != 0 {
                let section = if self.is_sampled() && !is_own { self.section(call) } else { Section::Unknown };
                observer.tally(self.key(section)).count(index, rest);
            }
            polled.shared[index] = polled.counts[index] - left;
        }
        self.polled = Some(Ok(polled));
    }

    /// All that the thread's counters have counted.
    pub(super) fn counts(&self) -> Counts {
        let polled = self.polled.iter().flatten().map(|polled| &polled.counts);
        let all = polled.chain(self.metered.iter().map(|metered| &metered.counts));
        std::array::from_fn(|index| all.clone().map(|counts| counts[index]).sum())
    }

    /// The thread's number, and what it has counted since the last time. `None` if that is nothing.
    pub(in crate::sampling) fn tell_counts(&mut self, observer: &mut Observer, now: i64) -> Option<(u32, Note)> {
        let counts = Some(self.counts()).filter(|counts| *counts != self.told.counts)?;
        let before = std::mem::replace(&mut self.told, Told { counts, ns: now });
        let open = observer.plan().counters.iter().enumerate().filter(|&(index, _)| observer.counted.ran[index][0]);
        let counts = open.map(|(index, it)| (it.name.clone(), counts[index].saturating_sub(before.counts[index])));
        Some((self.thread, Note::Readings { over_ns: now.abs_diff(before.ns), counts: counts.collect() }))
    }
}
