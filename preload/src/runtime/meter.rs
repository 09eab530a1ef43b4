//! A thread's reading of its own counters, at every call's entry and exit: `RANKTRACE_COUNTERS_AT=calls`.

use ranktrace_environment::settings::CountersAt;
use ranktrace_perf::arch::ThisCore;
use ranktrace_perf::counters::{Counters, Reader, Readings};
use ranktrace_perf::page::Reading;
use ranktrace_ring::slot::{Marking, Slot};

use crate::arch;
use crate::runtime::recorder::Recorder;
use crate::runtime::{clock, settings};

/// The least time between two readings within a run of failed polls. A reading costs as much as a hundred polls.
const POLL_TICKS: u64 = arch::TICKS_PER_MILLISECOND / 4;

pub struct Meter {
    counters: Counters,
    /// How many counters the plan has.
    count: usize,
    /// A poll is recorded only afterwards, if at all, so its readings wait here.
    poll_entry: Option<Readings>,
    poll_exit: Option<Readings>,
    /// When `poll_exit` was read.
    polled: u64,
}

impl Meter {
    /// `None` unless asked for and possible. The flusher then reads this thread's counters, as it does by default.
    pub fn open(recorder: &Recorder) -> Option<Box<Self>> {
        let plan = (settings::get().counters_at == CountersAt::Calls).then(|| recorder.plan())?;
        plan.counters.iter().find(|counter| counter.user_only.is_ok())?;
        let counters = Counters::open(plan, Reader::Itself).ok()?;
        Some(Box::new(Self { counters, count: plan.counters.len(), poll_entry: None, poll_exit: None, polled: 0 }))
    }

    /// `None` once the program has closed the counters.
    pub fn read(&self) -> Option<Readings> {
        self.counters.read(&ThisCore)
    }

    fn is_fresh(&self) -> bool {
        self.poll_exit.is_some() && clock::ticks().wrapping_sub(self.polled) < POLL_TICKS
    }

    pub fn before_poll(&mut self, in_run: bool) {
        if !in_run || !self.is_fresh() {
            self.poll_entry = self.read();
        }
    }

    pub fn after_failed_poll(&mut self) {
        if self.poll_entry.take().is_some() || !self.is_fresh() {
            (self.poll_exit, self.polled) = (self.read(), clock::ticks());
        }
    }

    /// The slots that go before `slot`: none, unless it starts or ends a call, a region or the thread. `None` once
    /// the program has closed the counters.
    pub fn before(&mut self, slot: Slot) -> Option<impl Iterator<Item = Slot> + use<>> {
        let readings = match slot {
            Slot::Enter { .. } | Slot::Begin { .. } | Slot::Access { .. } | Slot::Polling { .. } => {
                Some(self.poll_entry.take().or_else(|| self.read())?)
            }
            Slot::Leave { .. } | Slot::Finish { .. } => Some(self.poll_exit.take().or_else(|| self.read())?),
            Slot::ThreadEnd { .. } | Slot::Mark { marking: Marking::Begin | Marking::End | Marking::Event, .. } => {
                Some(self.read()?)
            }
            _ => None,
        };
        Some(self.slots(readings))
    }

    pub fn slots(&self, readings: Option<Readings>) -> impl Iterator<Item = Slot> + use<> {
        (0..self.count).filter_map(move |counter| {
            let Reading { raw, enabled_ns, running_ns } = (*readings.as_ref()?.get(counter)?)?;
            Some(Slot::Counted { counter: counter as u8, raw, enabled_ns, running_ns })
        })
    }
}
