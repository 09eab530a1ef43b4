//! Where events and notes go: into the totals always, and into the timeline while that lasts and wants them.

mod marks;
mod summing;

use ranktrace_formats::Encoder;
use ranktrace_formats::burst::Burst;
use ranktrace_model::marks::Act;
use ranktrace_model::regions::RegionStacks;
use ranktrace_model::{CallStack, CallTally, Event, Function, Gap, Note, OpenCall, PerCall, Stacks, Totals, Written};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::filter::{CallKey, Filter};
use marks::Labels;
use summing::Summing;

pub(crate) use marks::LabelSpec;

/// The calls that one thread is in, and what each has done so far.
#[derive(Default, Serialize, Deserialize)]
struct Calls {
    stack: CallStack,
    tallies: PerCall<CallTally>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    pub encoder: Encoder,
    pub totals: Totals,
    /// The calls of `thread`. Those of the other threads are `parked`, so that a run of one thread's events needs no
    /// lookup.
    calls: Calls,
    thread: u32,
    parked: FxHashMap<u32, Calls>,
    /// How much of the process's tree of stacks is in the file.
    stacks: Written,
    has_ended: bool,
    /// The two reasons for a pause: the program has asked for one, and the file system is not taking our writes.
    is_switched_off: bool,
    is_stalled: bool,
    filter: Filter,
    summing: Summing,
    pub regions: RegionStacks,
    #[serde(skip)]
    pub(crate) labels: Labels,
}

impl Log {
    pub fn new(encoder: Encoder, excluded: impl Iterator<Item = Function>) -> Self {
        Self { encoder, filter: Filter::new(excluded), ..Self::default() }
    }

    /// Tells how large the timeline may become. Without that, no call is left out for being brief.
    pub fn set_max_size(&mut self, bytes: u64) {
        self.summing = Summing::within(bytes);
    }

    /// The timeline lacks the calls that [may be summed](Function::may_be_summed) and take less than this. `None` if it
    /// lacks them all.
    #[inline]
    pub(crate) fn shortest_shown_ns(&self) -> Option<u64> {
        (!self.has_ended).then_some(self.summing.below_ns)
    }

    /// True once the timeline has ended, at its size limit or because none was asked of this rank.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether any call has been kept out of the timeline, so that readers cannot count the totals from it.
    pub fn has_hidden(&self) -> bool {
        self.filter.has_hidden || self.summing.below_ns != 0 || !self.totals.openmp.phases.is_empty()
    }

    /// Whether a call of this function may go into a [`Burst`], if any may.
    pub(crate) fn is_plain(&self, call: Function) -> bool {
        self.has_ended || (self.encoder.has_defined(call) && !self.filter.excludes(call))
    }

    pub(crate) fn forget_thread(&mut self, thread: u32) {
        self.parked.remove(&thread);
    }

    #[inline(always)]
    fn switch_to(&mut self, thread: u32) {
        if thread != self.thread {
            self.park_for(thread);
        }
    }

    fn park_for(&mut self, thread: u32) {
        let next = self.parked.get_mut(&thread).map(std::mem::take).unwrap_or_default();
        let former = std::mem::replace(&mut self.calls, next);
        if former.stack.innermost().is_some() {
            *self.parked.entry(self.thread).or_default() = former;
        }
        self.thread = thread;
    }

    #[inline(never)]
    pub(crate) fn event(&mut self, thread: u32, ns: i64, event: &Event) {
        self.switch_to(thread);
        let call = self.calls.stack.take(ns, event);
        if let Some(call) = &call {
            self.totals.count(call, self.calls.tallies.of(call), ns, event);
            if !self.regions.is_idle() {
                self.regions.count(thread, call, ns, event);
            }
        }
        self.write(thread, ns, event, call);
    }

    /// Puts an event in the timeline, and leaves the counting to the caller.
    pub(crate) fn show(&mut self, thread: u32, ns: i64, event: &Event) {
        self.switch_to(thread);
        let call = self.calls.stack.take(ns, event);
        self.write(thread, ns, event, call);
    }

    /// The thread's innermost call, of those that it has been given.
    pub(crate) fn innermost(&mut self, thread: u32) -> Option<OpenCall> {
        self.switch_to(thread);
        self.calls.stack.innermost()
    }

    #[inline(always)]
    fn write(&mut self, thread: u32, ns: i64, event: &Event, call: Option<OpenCall>) {
        if !self.has_ended && self.filter.passes((thread, call.map_or(0, |call| call.depth)), event) {
            self.encoder.event(thread, ns, event);
            if call.is_some_and(|call| call.function.may_be_summed()) {
                self.filter.news.extend(self.summing.count().map(|below_ns| Note::Summed { below_ns }));
            }
        }
        self.write_news(thread, ns);
    }

    /// Direct access for the fast path, which makes the checks of [`Log::event`] once for many calls. `None` while
    /// every event has to pass the filter.
    #[inline]
    pub(crate) fn burst(&mut self) -> Option<(Burst<'_>, &mut Totals)> {
        (self.has_ended || self.filter.is_idle()).then(|| (self.encoder.burst(!self.has_ended), &mut self.totals))
    }

    /// As [`Encoder::keep`], unless the timeline has ended.
    #[inline]
    pub(crate) fn keep(&mut self, thread: u32, bytes: usize, latest: i64, is_full: bool) {
        if !self.has_ended {
            self.encoder.keep(thread, bytes, latest, is_full);
        }
    }

    pub fn note(&mut self, thread: u32, ns: i64, note: &Note) {
        self.totals.count_note(note);
        if matches!(note, Note::Site(_) | Note::Suspended { .. }) | (!self.has_ended && self.filter.passes_note(note)) {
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
        self.encoder.note(0, 0, &Note::Totals(Box::new(self.totals.clone())));
        if !self.regions.totals.is_empty() {
            self.encoder.note(0, 0, &Note::MarkTotals(Box::new(self.regions.totals.clone())));
        }
    }

    /// Ends the calls and regions that are open in the timeline, and returns all open calls.
    fn close_states(&mut self, ns: i64) -> Vec<CallKey> {
        let threads = self.parked.iter().chain([(&self.thread, &self.calls)]);
        let open: Vec<_> =
            threads.flat_map(|(&thread, calls)| calls.stack.iter().rev().map(move |&call| (thread, call))).collect();
        for &(thread, call) in &open {
            if !self.filter.hides((thread, call.depth)) {
                self.encoder.event(thread, ns, &Event::left_open(call.function));
            }
        }
        if !self.filter.is_paused() {
            self.write_open_regions(ns, Act::Suspend);
        }
        open.into_iter().map(|(thread, call)| (thread, call.depth)).collect()
    }

    /// Ends the timeline, unless it has ended.
    pub fn end(&mut self, why: Gap) {
        if !self.has_ended {
            self.close_states(self.encoder.latest());
            self.encoder.note(0, self.encoder.latest(), &Note::Gap(why));
            (self.has_ended, self.filter) = (true, Filter::default());
        }
    }

    /// Pauses the timeline or lets it go on, as `MPI_Pcontrol` asks.
    pub(crate) fn control(&mut self, thread: u32, ns: i64, on: bool) {
        self.is_switched_off = !on;
        self.pause_or_resume(thread, ns);
    }

    /// Pauses the timeline because too much of it waits to be written. Totals go on.
    pub fn pause_for_stall(&mut self) {
        if !std::mem::replace(&mut self.is_stalled, true) && !self.has_ended {
            self.encoder.note(0, self.encoder.latest(), &Note::WritesStalled);
            self.pause_or_resume(0, self.encoder.latest());
        }
    }

    /// Does nothing unless the timeline was paused for a stall.
    pub fn resume_after_stall(&mut self, ns: i64) {
        if std::mem::take(&mut self.is_stalled) {
            self.pause_or_resume(0, ns);
        }
    }

    fn pause_or_resume(&mut self, thread: u32, ns: i64) {
        let on = !self.is_switched_off && !self.is_stalled;
        if self.has_ended || on != self.filter.is_paused() {
            return;
        }
        if on {
            let (unseen, postings) = self.filter.resume();
            self.encoder.note(thread, ns, &Note::Resumed(Box::new(unseen)));
            postings.iter().for_each(|post| self.encoder.event(thread, ns, post));
            self.write_open_regions(ns.max(self.encoder.latest()), Act::Resume);
        } else {
            let calls = self.close_states(ns.max(self.encoder.latest()));
            self.filter.pause(calls);
            self.encoder.note(thread, ns, &Note::Gap(Gap::Paused));
        }
    }
}
