//! Lets the page and the exports see, one by one, the things that a report only sums.

use ranktrace_model::Site;
use ranktrace_model::usage::Usage;
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::calls::Instance;
use ranktrace_trace::matching::{Message, WaitKind};
use ranktrace_trace::regions::Annotation;
use ranktrace_trace::{Participant, Step};

use crate::usage::meter::Meter;

/// One wait. Times are nanoseconds on the run's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub kind: WaitKind,
    pub rank: u32,
    pub thread: u32,
    pub caused_by: u32,
    pub start_ns: i64,
    pub end_ns: i64,
    /// Less than the time from start to end if the thread worked between polls.
    pub ns: u64,
}

/// A part of the critical path that lies on one thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub rank: u32,
    pub thread: u32,
    pub start_ns: i64,
    pub end_ns: i64,
}

/// Hears the processes; then the steps of the ranks in focus, with what they complete and with all ranks' messages
/// among them; then each process's sites, and the symbols; then the waits in the order of their calls' returns; and
/// last the critical path, from its end to its start. Only the waits and the path keep to the focus's range of time.
pub trait Observer {
    /// A step's `process` is an index into these processes.
    fn processes(&mut self, _: &[Participant]) {}
    fn step(&mut self, _: &Step) {}
    fn call(&mut self, _: &Instance) {}
    /// A process's previous usage reading and its new one, with the note that gave the new one.
    fn usage(&mut self, _process: usize, _: [&Meter; 2], _: &Usage) {}
    fn message(&mut self, _: &Message) {}
    fn annotation(&mut self, _process: usize, _thread: u32, _: Annotation) {}
    /// If this returns false, the observer is given no steps, and nothing that they complete.
    fn hears_steps(&self) -> bool {
        true
    }
    /// The paths go with the sites.
    fn named(&mut self, _process: usize, _: &[Site], _: &[CallPath]) {}
    /// Lets the observer name stacks of its own, with the names that the trace has saved.
    fn symbols(&mut self, _: &mut Symbols) {}
    fn wait(&mut self, _: &Wait) {}
    fn critical(&mut self, _: &Segment) {}
}

impl Observer for () {
    fn hears_steps(&self) -> bool {
        false
    }
}
