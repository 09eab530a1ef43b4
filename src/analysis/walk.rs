//! The one walk over a run's steps that feeds the page and every export.

use ranktrace_model::Note;
use ranktrace_trace::calls::Calls;
use ranktrace_trace::regions::Regions;
use ranktrace_trace::{Item, Source, Step};
use rustc_hash::FxHashMap;

use crate::observer::Observer;
use crate::usage::meter::Meter;

/// Takes the steps of a source in order, and puts together its calls, its regions and the intervals between its usage
/// readings.
pub struct Walk<'a> {
    source: &'a Source<'a>,
    calls: Calls,
    /// Each process's latest usage reading.
    meters: FxHashMap<usize, Meter>,
}

impl<'a> Walk<'a> {
    pub fn new(source: &'a Source) -> Self {
        Self { source, calls: Calls::default(), meters: FxHashMap::default() }
    }

    /// Hands the observer a step and whatever it completes, unless the step's rank is outside the focus.
    #[inline]
    pub fn step(&mut self, step: &Step, regions: &mut Regions, observer: &mut (impl Observer + ?Sized)) {
        let who = &self.source.processes[step.process];
        if !self.source.focus.has_rank(who.rank) {
            return regions.define(step);
        }
        observer.step(step);
        if let Some(call) = self.calls.step(step) {
            observer.call(&call);
        } else if let Item::Note(note) = &step.item
            && let Note::Usage(usage) = &**note
            && let old = self.meters.entry(step.process).or_insert(Meter::new(who.started_ns))
            && let Some(new) = old.next(step.at.0, usage)
        {
            observer.usage(step.process, [old, &new], usage);
            *old = new;
        }
        regions.step(step, |annotation| observer.annotation(step.process, step.thread, annotation));
    }
}
