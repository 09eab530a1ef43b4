//! Where events and notes go: into the totals always, and into the timeline while that lasts and wants them.

mod gaps;
mod marks;
mod open_calls;
mod summing;
mod switch;

use ranktrace_formats::Encoder;

use ranktrace_model::regions::RegionStacks;
use ranktrace_model::{Event, Function, Note, OpenCall, Stacks, Totals, Written};

use serde::{Deserialize, Serialize};

use crate::auditor::Auditor;
use crate::filter::Filter;
use gaps::{Skipping, posting_of};
use marks::Labels;
use open_calls::OpenCalls;
use summing::Summing;
use switch::Switch;

pub(crate) use marks::LabelSpec;

#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    pub encoder: Encoder,
    /// Once the program has switched recording off, the calls and messages here are only those of one part.
    pub totals: Totals,
    calls: OpenCalls,
    /// How much of the process's tree of stacks is in the file.
    stacks: Written,
    has_ended: bool,
    skipping: Option<Skipping>,
    /// The two reasons for a pause: the program has asked for one, and the file system is not taking our writes.
    switch: Switch,
    is_stalled: bool,
    filter: Filter,
    summing: Summing,
    pub regions: RegionStacks,
    pub(crate) auditor: Auditor,
    #[serde(skip)]
    pub(crate) labels: Labels,
}

impl Log {
    pub fn new(excluded: impl Iterator<Item = Function>) -> Self {
        Self { filter: Filter::new(excluded), ..Self::default() }
    }

    /// Tells how large the timeline may become. Without that, no call is left out for being brief.
    pub(crate) fn set_max_size(&mut self, bytes: u64) {
        self.summing.set_max_size(bytes);
    }

    /// The timeline lacks the calls that [may be summed](Function::may_be_summed) and take less than this. `None` if it
    /// lacks them all.
    #[inline]
    pub(crate) fn shortest_shown_ns(&self) -> Option<u64> {
        /// While the timeline is skipped, only those calls are followed that may still be open when it goes on.
        const LASTING_NS: u64 = 1_000_000;
        (!self.has_ended).then(|| self.summing.below_ns.max(if self.is_skipping() { LASTING_NS } else { 0 }))
    }

    /// Whether any call has been kept out of the timeline, so that readers cannot count the totals from it.
    pub fn has_hidden(&self) -> bool {
        let Totals { openmp, files, .. } = &self.totals;
        self.filter.has_hidden || self.summing.below_ns != 0 || !openmp.phases.is_empty() || !files.0.is_empty()
    }

    /// Whether the user keeps this function's calls out of the timeline.
    pub(crate) fn excludes(&self, call: Function) -> bool {
        self.filter.excludes(call)
    }

    pub(crate) fn forget_thread(&mut self, thread: u32) {
        self.calls.forget(thread);
    }

    #[inline(never)]
    pub(crate) fn event(&mut self, thread: u32, ns: i64, event: &Event) {
        let calls = self.calls.of(thread);
        let call = calls.stack.take(ns, event);
        if let Some(call) = &call {
            self.totals.count(call, calls.tallies.of(call), ns, event);
            if !self.regions.is_idle() {
                self.regions.count(thread, call, ns, event);
            }
            match (event, posting_of(event)) {
                (Event::Post { .. }, _) => calls.posts.push((call.site, *event)),
                (Event::Leave { .. }, _) => calls.posts.clear(),
                (_, ended @ Some(_)) => calls.posts.retain(|(_, post)| posting_of(post) != ended),
                _ => {}
            }
        }
        self.write(thread, ns, event, call);
    }

    /// Puts an event in the timeline, and leaves the counting to the caller.
    pub(crate) fn show(&mut self, thread: u32, ns: i64, event: &Event) {
        let call = self.calls.of(thread).stack.take(ns, event);
        self.write(thread, ns, event, call);
    }

    /// The thread's innermost call, of those that it has been given.
    pub(crate) fn innermost(&mut self, thread: u32) -> Option<OpenCall> {
        self.calls.of(thread).stack.innermost()
    }

    #[inline(always)]
    fn write(&mut self, thread: u32, ns: i64, event: &Event, call: Option<OpenCall>) {
        if let (Some(skipping), &Event::Freed { object }) = (&mut self.skipping, event) {
            self.filter.passes((thread, 0), event);
            skipping.free(object);
        } else if !self.is_hidden() && self.filter.passes((thread, call.map_or(0, |call| call.depth)), event) {
            self.encoder.event(thread, ns, event);
            if let Some(call) = call.filter(|call| call.function.may_be_summed()) {
                let start = matches!(event, Event::Leave { .. }).then_some(call.start);
                self.filter
                    .news
                    .extend(self.summing.count(thread, ns, start).map(|below_ns| Note::Summed { below_ns }));
            }
        }
        self.write_news(thread, ns);
    }

    /// Direct access for the fast path, which makes the checks of [`Log::event`] once for many calls. `None` while
    /// every event has to pass the filter. There is no encoder while the timeline is hidden.
    #[inline]
    pub(crate) fn direct(&mut self) -> Option<(Option<&mut Encoder>, &mut Totals, &mut Auditor)> {
        let is_hidden = self.is_hidden();
        self.filter.is_idle().then(|| ((!is_hidden).then_some(&mut self.encoder), &mut self.totals, &mut self.auditor))
    }

    pub fn note(&mut self, thread: u32, ns: i64, note: &Note) {
        self.totals.count_note(note);
        let passes = !self.has_ended
            && self.filter.passes_note(note)
            && self.skipping.as_mut().is_none_or(|skipping| skipping.passes(thread, note));
        if passes || matches!(note, Note::Site(_) | Note::File(_) | Note::Suspended { .. }) {
            self.encoder.note(thread, ns, note);
        }
        self.write_news(thread, ns);
    }

    /// Writes the stacks that the file lacks, also after the timeline's end. That must precede a note that names one.
    pub fn write_stacks(&mut self, stacks: &Stacks) {
        Note::defining(stacks, &mut self.stacks).for_each(|note| self.encoder.note(0, 0, &note));
    }

    #[inline]
    fn write_news(&mut self, thread: u32, ns: i64) {
        while let Some(note) = self.filter.news.pop() {
            self.encoder.note(thread, ns, &note);
        }
    }

    /// Writes the totals, also after the timeline's end.
    pub fn write_totals(&mut self) {
        let (whole, on) = self.switch.totals(&self.totals);
        self.encoder.note(0, 0, &Note::Totals(Box::new(whole)));
        on.into_iter().for_each(|on| self.encoder.note(0, 0, &Note::WhileOn(Box::new(on))));
        self.auditor.note().inspect(|note| self.encoder.note(0, 0, note));
        if !self.regions.totals.is_empty() {
            self.encoder.note(0, 0, &Note::MarkTotals(Box::new(self.regions.totals.clone())));
        }
    }
}
