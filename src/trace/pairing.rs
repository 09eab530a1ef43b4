//! The one stage that pairs the entries of calls with their ends. It also ends the regions that a timeline leaves open.

use itertools::Itertools;
use ranktrace_formats::marks::is_of_mark;
use ranktrace_model::marks::{Act, Label};
use ranktrace_model::regions::RegionStacks;
use ranktrace_model::{CallStack, Event, GlobalNs, OpenCall, Outcome};

use crate::by_thread::ByThread;
use crate::step::Item;

/// What is open on each thread of one process.
#[derive(Default)]
pub(crate) struct Pairing {
    calls: ByThread<CallStack>,
    regions: RegionStacks,
}

impl Pairing {
    /// Returns false if the label is out of turn or past the limits, or if the ends of its regions could not be read
    /// back once `repair` or `merge` had written them.
    pub fn define(&mut self, label: &Label) -> bool {
        label.events.into_iter().all(is_of_mark) && self.regions.define(label)
    }

    pub fn innermost(&self, thread: u32) -> Option<OpenCall> {
        self.calls.get(thread)?.innermost()
    }

    /// Hands `emit` the event with the call that it belongs to. An entry first ends the calls that it cannot lie in,
    /// and the return of no call is dropped. Returns false, and emits nothing, for a mark that does not fit.
    #[inline(always)]
    pub fn take(&mut self, thread: u32, ns: GlobalNs, event: Event, mut emit: impl FnMut(Item)) -> bool {
        let calls = self.calls.or_default(thread);
        match event {
            Event::Enter { call, .. } => {
                while let Some(open) = calls.in_the_way(call) {
                    let leave =
                        Event::Leave { call: open.function, outcome: Outcome::Unwound, request: None, counts: None };
                    emit(Item::Event(ns, leave, calls.take(ns.0, &leave)));
                }
            }
            Event::Leave { .. } if calls.innermost().is_none() => return true,
            Event::Mark(mark) if !self.regions.mark(thread, ns.0, &{ mark }) => return false,
            _ => {}
        }
        emit(Item::Event(ns, event, calls.take(ns.0, &event)));
        true
    }

    /// Frees what is kept for a thread that has ended.
    pub fn forget(&mut self, thread: u32) {
        if self.innermost(thread).is_none() {
            self.calls.remove(thread);
        }
    }

    /// The items, each with its thread, that would end all open calls at `ns` and then close all open regions by this
    /// act. If the act opens regions, they are the items that would open all of them again.
    pub fn for_all_open(&self, act: Act, ns: GlobalNs) -> Vec<(u32, Item)> {
        let marks = self.regions.for_all_open(act).into_iter();
        let marks = marks.map(|(thread, mark)| (thread, Item::Event(ns, Event::Mark(mark), None)));
        let mut calls = Vec::new();
        for (thread, stack) in self.calls.iter().sorted_by_key(|&(thread, _)| thread) {
            let item = |call: &OpenCall, event| (thread, Item::Event(ns, event, Some(*call)));
            match act.opens() {
                true => {
                    calls.extend(stack.iter().map(|it| item(it, Event::Enter { call: it.function, site: it.site })))
                }
                false => calls.extend(stack.iter().rev().map(|it| item(it, Event::left_open(it.function)))),
            }
        }
        if act.opens() { marks.chain(calls).collect() } else { calls.into_iter().chain(marks).collect() }
    }
}
