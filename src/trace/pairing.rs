//! The one stage that pairs the entries of calls and regions with their ends.

use itertools::Itertools;
use ranktrace_formats::marks::is_of_mark;
use ranktrace_model::marks::{Act, Label};
use ranktrace_model::regions::Phases;
use ranktrace_model::{CallStack, Event, OpenCall, Outcome};

use crate::by_thread::ByThread;

/// What is open on each thread of one process.
#[derive(Default)]
pub(crate) struct Pairing {
    calls: ByThread<CallStack>,
    regions: Phases,
}

impl Pairing {
    /// Returns false if the label is out of turn or past the limits, or if the ends of its regions could not be read
    /// back once `repair` or `merge` had written them.
    pub fn define(&mut self, label: &Label) -> bool {
        label.events.into_iter().all(is_of_mark) && self.regions.define(label)
    }

    pub fn innermost(&self, thread: i32) -> Option<OpenCall> {
        self.calls.get(thread)?.innermost()
    }

    /// Hands `emit` the event with the call that it belongs to. An entry first ends the calls that it cannot lie in,
    /// and the return of no call is dropped. Returns false, and emits nothing, for a mark that does not fit.
    #[inline(always)]
    pub fn take(&mut self, thread: i32, ns: i64, event: Event, mut emit: impl FnMut(Event, Option<OpenCall>)) -> bool {
        let calls = self.calls.or_default(thread);
        match event {
            Event::Enter { call, .. } => {
                while let Some(open) = calls.in_the_way(call) {
                    let leave =
                        Event::Leave { call: open.function, outcome: Outcome::Unwound, request: None, counts: None };
                    emit(leave, calls.take(ns, &leave));
                }
            }
            Event::Leave { .. } if calls.innermost().is_none() => return true,
            Event::Mark(mark) if !self.regions.mark(thread, ns, &{ mark }) => return false,
            _ => {}
        }
        emit(event, calls.take(ns, &event));
        true
    }

    /// Frees what is kept for a thread that has ended.
    pub fn forget(&mut self, thread: i32) {
        if self.innermost(thread).is_none() {
            self.calls.remove(thread);
        }
    }

    fn open_calls(&self) -> impl DoubleEndedIterator<Item = (i32, &CallStack)> {
        self.calls.iter().sorted_by_key(|&(thread, _)| thread)
    }

    /// The events that would end all open calls, and then close all open regions by this act.
    pub fn closing(&self, act: Act) -> Vec<(i32, Event, Option<OpenCall>)> {
        let calls = self.open_calls().flat_map(|(thread, calls)| {
            calls.iter().rev().map(move |&call| (thread, Event::left_open(call.function), Some(call)))
        });
        calls.chain(self.marks(act)).collect()
    }

    /// The events that would open them all again.
    pub fn reopening(&self) -> Vec<(i32, Event, Option<OpenCall>)> {
        let calls = self.open_calls().flat_map(|(thread, calls)| {
            calls.iter().map(move |&call| (thread, Event::Enter { call: call.function, site: call.site }, Some(call)))
        });
        self.marks(Act::Resume).chain(calls).collect()
    }

    fn marks(&self, act: Act) -> impl Iterator<Item = (i32, Event, Option<OpenCall>)> {
        self.regions.for_all_open(act).into_iter().map(|(thread, mark)| (thread, Event::Mark(mark), None))
    }
}
