//! Reads the Python frames of the program's threads, from the flusher.
//!
//! They lie on the heap, so a sample's copy of the stack lacks them. In a process with Python, each sample therefore
//! wakes the flusher, which reads them at once, and keeps them until the sample itself is unwound.

use std::collections::VecDeque;

use ranktrace_model::{Frame, Stacks};
use ranktrace_python::Memory;
use rustc_hash::FxHashMap;

use super::pieces::Pieces;
use crate::runtime::clock;
use crate::runtime::python::Python;

/// The frames that have been named are forgotten at this number.
const MAX_NAMED: usize = 1 << 16;

/// A thread's Python frames, innermost first, each with whether it is an entry.
pub type PythonStack = Vec<(Frame, bool)>;

/// The process's memory, as it was when each piece was first needed for this sample.
#[derive(Default)]
struct SampledMemory {
    objects: Pieces,
    states: Pieces,
}

impl SampledMemory {
    fn afresh(&mut self) -> &mut Self {
        self.objects.forget();
        self.states.forget();
        self
    }
}

impl Memory for SampledMemory {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.objects.read(address, bytes)
    }

    fn read_state(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.states.read(address, bytes)
    }

    fn forget_state(&mut self) {
        self.states.forget();
    }
}

pub struct PythonThreads {
    pub python: Python,
    /// Each thread's `pthread_t` and the address of its state, as of the last [`PythonThreads::refresh`].
    states: Vec<(u64, u64)>,
    named: FxHashMap<ranktrace_python::Frame, Frame>,
    memory: SampledMemory,
}

impl PythonThreads {
    pub fn new(python: Python) -> Self {
        Self {
            python: python.apart_from_program(),
            states: Vec::new(),
            named: FxHashMap::default(),
            memory: SampledMemory::default(),
        }
    }

    pub fn refresh(&mut self) {
        self.states = self.python.interpreter.map(|it| it.threads(self.memory.afresh())).unwrap_or_default();
    }

    pub fn has(&self, pthread: u64) -> bool {
        self.states.iter().any(|&(known, _)| known == pthread)
    }

    /// It is empty if the thread runs no Python, or its frames cannot be read.
    pub fn stack(&mut self, pthread: u64, stacks: &mut Stacks) -> PythonStack {
        let (Some(interpreter), memory) = (self.python.interpreter, self.memory.afresh()) else { return Vec::new() };
        if self.named.len() >= MAX_NAMED {
            self.named.clear();
        }
        // A thread has a state in each interpreter that it has been in. A new state may bear its creator's id at first.
        let states = self.states.iter().filter(|&&(known, _)| known == pthread);
        let frames = states.rev().map(|&(_, state)| interpreter.sample(memory, state)).find(|it| !it.is_empty());
        let mut name = |frame| {
            if let Some(&named) = self.named.get(&frame) {
                return Some(named);
            }
            let source = interpreter.source(memory, frame)?;
            let named =
                Frame::Interpreted { function: stacks.intern_name(&source.function, &source.file), line: source.line };
            self.named.insert(frame, named);
            Some(named)
        };
        // A function that has returned since may have lost its code. Its callers still hold.
        let outer =
            frames.unwrap_or_default().into_iter().rev().map_while(|frame| Some((name(frame)?, frame.is_entry)));
        let mut stack: Vec<_> = outer.collect();
        stack.reverse();
        stack
    }
}

struct Reading {
    /// On the monotonic clock.
    ns: i64,
    stack: PythonStack,
    is_waiting: bool,
}

/// The Python frames that have been read for one thread's samples.
#[derive(Default)]
pub struct PythonSamples {
    /// The last reading of the running thread before the latest sample, and all readings after that sample.
    earlier: Option<Reading>,
    later: VecDeque<Reading>,
}

impl PythonSamples {
    pub fn add(&mut self, stack: PythonStack, is_waiting: bool) {
        if !stack.is_empty() {
            self.later.push_back(Reading { ns: clock::monotonic_ns(), stack, is_waiting });
        }
    }

    /// The first that were read after a sample, unless those are not of about its time. A thread that has begun to wait
    /// since has left the code that was sampled, so any reading of the running thread from about then is preferred.
    /// Samples must come in order.
    pub fn for_sample(&mut self, ns: i64) -> Option<&PythonStack> {
        /// A flusher that has to wait for a core is late by a few time slices.
        const LATEST_NS: u64 = 30_000_000;
        while self.later.front().is_some_and(|reading| reading.ns < ns) {
            self.earlier = self.later.pop_front().filter(|reading| !reading.is_waiting).or(self.earlier.take());
        }
        let is_timely = |reading: &&Reading| reading.ns.abs_diff(ns) <= LATEST_NS;
        let mut later = self.later.iter().take_while(is_timely).peekable();
        let first = *later.peek()?;
        let running = later.find(|reading| !reading.is_waiting).or(self.earlier.as_ref().filter(is_timely));
        Some(&running.unwrap_or(first).stack)
    }
}
