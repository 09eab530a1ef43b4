//! Finds the interpreter's threads, and follows the frames of one.

use rustc_hash::FxHashSet;

use crate::MAX_FRAMES;
use crate::layout::{Entries, Layout, Position};
use crate::memory::{Memory, State, int, word};

const MAX_THREADS: usize = 4096;
/// Where an object has its type, a thread's state the next one, and a frame its instruction.
const TYPE: u64 = 8;
const NEXT_THREAD: u64 = 8;
const INSTRUCTION: u64 = 56;
/// Where a frame has the index of its thread's copy of the bytecode, and a code object the array of those copies.
const COPY_INDEX: u64 = 72;
const COPIES: u64 = 224;

/// The CPython in a process.
#[derive(Clone, Copy)]
pub struct Interpreter {
    pub(crate) layout: Layout,
    runtime: u64,
    code_type: u64,
}

/// A call of a Python function. Equal frames have the same [source](Interpreter::source).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub(crate) code: u64,
    /// Tells its code object from a later one at the same address.
    pub(crate) identity: u64,
    /// Of its instruction, in bytes.
    pub(crate) offset: u64,
    /// Whether it is the outermost of the frames that one call of the interpreter's loop runs.
    pub is_entry: bool,
}

impl Interpreter {
    /// `runtime` and `code_type` are the addresses of `_PyRuntime` and `PyCode_Type`. `None` for an unknown version.
    pub fn new([major, minor]: [u8; 2], runtime: u64, code_type: u64, memory: &mut impl Memory) -> Option<Self> {
        Some(Self { layout: Layout::of(minor, runtime, memory).filter(|_| major == 3)?, runtime, code_type })
    }

    /// Whether the interpreter has begun to shut down, and so frees the states of threads that are still running.
    #[inline]
    pub fn is_finalizing(&self, memory: &mut impl Memory) -> bool {
        word(memory, self.runtime, self.layout.finalizing) != Some(0)
    }

    /// The `pthread_t` of each thread that has a state, with that state's address. Later interpreters come first.
    pub fn threads(&self, memory: &mut impl Memory) -> Vec<(u64, u64)> {
        let (layout, mut threads) = (&self.layout, Vec::new());
        let (mut interpreter, mut thread) = (word(memory, self.runtime, layout.interpreters).unwrap_or(0), 0);
        // A list that is changing may lead back to a thread that it has had already.
        let mut seen = FxHashSet::default();
        for _ in 0..MAX_THREADS {
            if let Some(pthread) = word(memory, thread, layout.pthread).filter(|_| seen.insert(thread)) {
                threads.push((pthread, thread));
                thread = word(memory, thread, NEXT_THREAD).unwrap_or(0);
            } else if let Some(newest) = word(memory, interpreter, layout.threads) {
                (thread, interpreter) = (newest, word(memory, interpreter, layout.next_interpreter).unwrap_or(0));
            } else {
                break;
            }
        }
        threads
    }

    /// Visits the frames of the thread with this state, innermost first, and allocates nothing. `None` if they could
    /// not be followed to their end.
    #[inline]
    pub fn walk(&self, memory: &mut impl Memory, thread: u64, mut visit: impl FnMut(Frame)) -> Option<()> {
        let layout = &self.layout;
        let mut address = State::pointer(memory, thread, layout.frame.0)?;
        if let Some(offset) = layout.frame.1 {
            address = State::pointer(memory, address, offset)?;
        }
        // Only the frame outside it may tell that a frame is an entry.
        let mut inner: Option<Frame> = None;
        for _ in 0..MAX_FRAMES {
            if address == 0 {
                break;
            }
            let state = State::read(memory, address, 0..layout.frame_bytes)?;
            match layout.entries {
                Entries::Marked(owner) if state.field(owner)? >= [3] => {
                    inner = inner.map(|frame| Frame { is_entry: true, ..frame })
                }
                _ => {
                    let frame = self.frame(memory, &state)?;
                    // From 3.13 on, a constructor runs inside a frame that has no line and no file of its own.
                    if let Some(inner) = frame.and_then(|frame| inner.replace(frame)) {
                        visit(inner);
                    }
                }
            }
            address = u64::from_ne_bytes(state.field(layout.caller)?);
        }
        // A generator that has just yielded has no caller any more. From 3.12 on, it is then no entry either.
        let is_cut = address == 0 && inner.is_some_and(|outermost| !outermost.is_entry);
        inner.map(visit);
        (!is_cut).then_some(())
    }

    /// The inner `None` stands for a frame of the interpreter's own making.
    #[inline(always)]
    fn frame(&self, memory: &mut impl Memory, state: &State) -> Option<Option<Frame>> {
        let (layout, header) = (&self.layout, self.layout.header);
        // From 3.14 on, the lowest bits are a tag.
        let code = u64::from_ne_bytes(state.field(layout.code)?) & !3;
        word(memory, code, header + TYPE).filter(|&kind| kind == self.code_type)?;
        if int(memory, code, header + layout.first_line)? == 0 {
            return Some(None);
        }
        let bytecode = match layout.position {
            Position::Index(..) => 0,
            Position::Pointer(offset) => code.wrapping_add(header + offset),
            Position::PointerIntoCopy => {
                let (index, copies) = (u32::from_ne_bytes(state.field(COPY_INDEX)?), word(memory, code, COPIES)?);
                word(memory, copies, 8 + 8 * u64::from(index))?
            }
        };
        // Before its first instruction, a frame may point just before its bytecode.
        let offset = match layout.position {
            Position::Index(offset, unit) => i32::from_ne_bytes(state.field(offset)?).max(0) as u64 * unit,
            _ => u64::from_ne_bytes(state.field(INSTRUCTION)?).saturating_sub(bytecode),
        };
        let is_entry = match layout.entries {
            Entries::All => true,
            Entries::Flagged(offset) => state.field(offset)? != [0],
            Entries::Marked(_) => false,
        };
        Some(Some(Frame { code, identity: self.identity(memory, code)?, offset, is_entry }))
    }

    /// The frames of a thread that may be running, innermost first. One reading may mix frames that were never in the
    /// stack together. So they are read twice, and only the outer ones on which both readings agree are kept.
    pub fn sample(&self, memory: &mut impl Memory, thread: u64) -> Vec<Frame> {
        let mut read = || {
            memory.forget_state();
            let mut frames = Vec::new();
            self.walk(memory, thread, |frame| frames.push(frame)).map(|()| frames)
        };
        // A frame that is being made or cleared spoils a reading.
        let mut readings = (0..4).filter_map(|_| read());
        let Some((mut first, second)) = readings.next().zip(readings.next()) else { return Vec::new() };
        let pairs = || first.iter().rev().zip(second.iter().rev());
        // A function that has moved on to another instruction is still the same call, but what it had called is over.
        let same = pairs().take_while(|(first, second)| first == second).count();
        let moved_on = pairs().nth(same).is_some_and(|(first, second)| first.identity == second.identity);
        first.split_off(first.len() - same - usize::from(moved_on))
    }
}
