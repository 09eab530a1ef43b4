//! Where each version of CPython keeps what we read, on 64-bit Linux. The offsets are those that its headers give.

use crate::lines::Format;
use crate::memory::{Memory, word};

/// How a frame says which instruction it is at.
#[derive(Clone, Copy)]
pub(crate) enum Position {
    /// An `int` at this offset counts units of this many bytes.
    Index(u64, u64),
    /// A pointer at offset 56 points into the bytecode, which starts at this offset in the code object.
    Pointer(u64),
    /// As `Pointer`, but each thread may run a copy of the bytecode of its own.
    PointerIntoCopy,
}

/// How to tell the outermost of the frames that one call of the interpreter's loop runs.
#[derive(Clone, Copy)]
pub(crate) enum Entries {
    /// Each frame has a call of its own.
    All,
    /// A frame has a flag at this offset.
    Flagged(u64),
    /// A frame that runs no Python code lies outside it. Its owner, a byte at this offset, is 3 or more.
    Marked(u64),
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// In `_PyRuntime`: the thread that shuts the interpreter down, and the newest interpreter.
    pub finalizing: u64,
    pub interpreters: u64,
    /// In an interpreter's state: the next older interpreter, and the newest thread.
    pub next_interpreter: u64,
    pub threads: u64,
    /// In a thread's state: its `pthread_t`, and its frame. With a second offset, the first leads to a `_PyCFrame`.
    pub pthread: u64,
    pub frame: (u64, Option<u64>),
    /// In a frame, whose first `frame_bytes` have all that we need.
    pub frame_bytes: u64,
    pub caller: u64,
    pub code: u64,
    pub position: Position,
    pub entries: Entries,
    /// By how much the header of every object is longer than usual. The offsets in objects below leave that out.
    pub header: u64,
    /// In a code object. The name is the qualified one where there is such.
    pub file: u64,
    pub name: u64,
    pub first_line: u64,
    pub line_table: u64,
    pub lines: Format,
    /// In a string: where the characters start if all are ASCII, and otherwise.
    pub characters: [u64; 2],
    /// The lowest bit of the width of its characters, in its state. The flags `compact` and `ascii` follow 3 bits on.
    pub width_bit: u32,
}

const V3_9: Layout = Layout {
    finalizing: 16,
    interpreters: 32,
    next_interpreter: 0,
    threads: 8,
    pthread: 176,
    frame: (24, None),
    frame_bytes: 108,
    caller: 24,
    code: 32,
    position: Position::Index(104, 1),
    entries: Entries::All,
    header: 0,
    file: 104,
    name: 112,
    first_line: 40,
    line_table: 120,
    lines: Format::Starts,
    characters: [48, 72],
    width_bit: 2,
};
const V3_10: Layout = Layout { position: Position::Index(96, 2), lines: Format::Ranges, ..V3_9 };
const V3_11: Layout = Layout {
    finalizing: 24,
    interpreters: 40,
    threads: 16,
    pthread: 152,
    frame: (56, Some(8)),
    frame_bytes: 72,
    caller: 48,
    position: Position::Pointer(184),
    entries: Entries::Flagged(68),
    file: 112,
    name: 128,
    first_line: 72,
    line_table: 136,
    lines: Format::Locations,
    ..V3_9
};
const V3_12: Layout = Layout {
    threads: 72,
    pthread: 136,
    frame: (56, Some(0)),
    caller: 8,
    code: 0,
    position: Position::Pointer(192),
    entries: Entries::Marked(70),
    first_line: 68,
    characters: [40, 56],
    ..V3_11
};
const V3_13: Layout = Layout { position: Position::Pointer(200), ..V3_12 };
const V3_14: Layout =
    Layout { frame_bytes: 80, position: Position::Pointer(208), entries: Entries::Marked(74), ..V3_12 };
const V3_14_FREE_THREADED: Layout =
    Layout { position: Position::PointerIntoCopy, entries: Entries::Marked(78), width_bit: 8, ..V3_14 };

impl Layout {
    /// The layout of Python 3 with this minor version. `runtime` is the address of `_PyRuntime`.
    pub fn of(minor: u8, runtime: u64, memory: &mut impl Memory) -> Option<Self> {
        // From 3.13 on, `_PyRuntime` starts with a table of offsets. It has those that may change within a version.
        let mut told = |offset| word(memory, runtime, offset);
        let (layout, thread_at) = match minor {
            9..=12 => return Some([V3_9, V3_10, V3_11, V3_12][usize::from(minor - 9)]),
            13 => (V3_13, 184),
            14 if told(16)? != 0 => (V3_14_FREE_THREADED, 208),
            14 => (V3_14, 208),
            _ => return None,
        };
        told(0).filter(|cookie| cookie.to_ne_bytes() == *b"xdebugpy")?;
        Some(Self {
            header: if told(16)? != 0 { 16 } else { 0 },
            finalizing: told(32)?,
            interpreters: told(40)?,
            next_interpreter: told(64)?,
            threads: told(72)?,
            frame: (told(thread_at)?, None),
            pthread: told(thread_at + 8)?,
            ..layout
        })
    }
}
