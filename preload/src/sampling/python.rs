//! Reads the Python frames of the program's threads, from the flusher.
//!
//! They lie on the heap, so a sample's copy of the stack lacks them. In a process with Python, each sample therefore
//! wakes the flusher, which reads them at once, and keeps them until the sample itself is unwound.

use std::collections::VecDeque;

use ranktrace_model::{Frame, Stacks};
use ranktrace_python::Memory;
use rustc_hash::FxHashMap;

use crate::runtime::python::Python;
use crate::runtime::{clock, memory};

/// The frames that have been named are forgotten at this number.
const MAX_NAMED: usize = 1 << 16;

/// A thread's Python frames, innermost first, each with whether it is an entry.
pub type PythonStack = Vec<(Frame, bool)>;

/// The process's memory, read in pieces that are kept for one sample. The second list has those of threads' states.
#[derive(Default)]
struct Pieces([Vec<(u64, Vec<u8>)>; 2]);

impl Pieces {
    /// `size` divides the size of a page, so a piece is readable either whole or not at all.
    fn read_from(pieces: &mut Vec<(u64, Vec<u8>)>, size: u64, address: u64, bytes: &mut [u8]) -> Option<()> {
        let (base, within) = (address / size * size, (address % size) as usize);
        if within + bytes.len() > size as usize {
            return memory::read(address, bytes);
        } else if let Some((_, piece)) = pieces.iter().rfind(|(known, _)| *known == base) {
            bytes.copy_from_slice(&piece[within..][..bytes.len()]);
            return Some(());
        }
        let mut piece = vec![0; size as usize];
        memory::read(base, &mut piece)?;
        pieces.push((base, piece));
        Self::read_from(pieces, size, address, bytes)
    }
}

impl Memory for Pieces {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        Self::read_from(&mut self.0[0], 1024, address, bytes)
    }

    fn read_state(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        Self::read_from(&mut self.0[1], 4096, address, bytes)
    }

    fn forget_state(&mut self) {
        self.0[1].clear();
    }
}

pub struct PythonThreads {
    pub python: Python,
    /// Each thread's `pthread_t` and the address of its state, as of the last [`PythonThreads::refresh`].
    states: Vec<(u64, u64)>,
    named: FxHashMap<ranktrace_python::Frame, Frame>,
}

impl PythonThreads {
    pub fn new(python: Python) -> Self {
        Self { python: python.apart_from_program(), states: Vec::new(), named: FxHashMap::default() }
    }

    pub fn refresh(&mut self) {
        self.states = self.python.interpreter.map(|it| it.threads(&mut Pieces::default())).unwrap_or_default();
    }

    pub fn has(&self, pthread: u64) -> bool {
        self.states.iter().any(|&(known, _)| known == pthread)
    }

    /// It is empty if the thread runs no Python, or its frames cannot be read.
    pub fn stack(&mut self, pthread: u64, stacks: &mut Stacks) -> PythonStack {
        let (Some(interpreter), mut memory) = (self.python.interpreter, Pieces::default()) else { return Vec::new() };
        if self.named.len() >= MAX_NAMED {
            self.named.clear();
        }
        // A thread has a state in each interpreter that it has been in. A new state may bear its creator's id at first.
        let states = self.states.iter().filter(|&&(known, _)| known == pthread);
        let frames = states.rev().map(|&(_, state)| interpreter.sample(&mut memory, state)).find(|it| !it.is_empty());
        let mut name = |frame| {
            if let Some(&named) = self.named.get(&frame) {
                return Some(named);
            }
            let source = interpreter.source(&mut memory, frame)?;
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
