//! Finds the CPython in this process, and reads the Python frames of the calling thread.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use ranktrace_python::{Interpreter, Memory, Part, Source};
use rustc_hash::FxHasher;

use crate::runtime::elf::Object;
use crate::runtime::{memory, modules};

#[derive(Clone)]
pub struct Python {
    /// Versions before 3.9 are not told apart, and count as 3.8.
    pub version: [u8; 2],
    /// `None` if we do not know that version.
    pub interpreter: Option<Interpreter>,
    own_loop: Range<usize>,
    code: Range<usize>,
    is_in_program: bool,
    /// The address of `PyGILState_GetThisThreadState`.
    this_state: usize,
}

/// What a thread must know of itself to read its own frames.
pub struct Reader {
    tid: i32,
    is_main_thread: bool,
    stack: Range<usize>,
}

impl Reader {
    /// For the calling thread, which has this stack.
    pub fn new(stack: Range<usize>) -> Self {
        let tid = rustix::thread::gettid().as_raw_pid();
        Self { tid, is_main_thread: tid as u32 == std::process::id(), stack }
    }
}

/// What the calling thread may read. It is inside a call from Python, so its frames stay as they are, and keep their
/// code objects alive.
struct OwnMemory;

impl Memory for OwnMemory {
    #[inline(always)]
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: the address is within the interpreter's own data, or in an object that one of this thread's frames
        // holds.
        unsafe { std::ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Some(())
    }
}

/// As [`OwnMemory`], for a thread other than the main one. That shuts the interpreter down, and may then free this
/// thread's state and frames. So those are read through the kernel, and count only if it had not begun to.
struct UntilShutdown<'a> {
    reader: &'a Reader,
    interpreter: Interpreter,
    /// The last piece that was read, and its address. Frames mostly lie side by side, and a read takes a microsecond.
    piece: [u8; PIECE],
    piece_at: Option<u64>,
}

/// It divides the size of a page, so a piece is readable either whole or not at all.
const PIECE: usize = 1024;

impl Memory for UntilShutdown<'_> {
    #[inline(always)]
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        OwnMemory.read(address, bytes)
    }

    fn read_state(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let within = address as usize % PIECE;
        let start = address - within as u64;
        let (tid, stack) = (self.reader.tid, crate::arch::stack_pointer()..self.reader.stack.end);
        if self.reader.stack.contains(&stack.start)
            && stack.contains(&(address as usize))
            && bytes.len() <= stack.end - address as usize
        {
            // The interpreter's loop keeps some of its state in the thread's own stack.
            OwnMemory.read(address, bytes)?;
        } else if within + bytes.len() > PIECE {
            memory::read_as(tid, address, bytes)?;
        } else {
            if self.piece_at.take() != Some(start) {
                memory::read_as(tid, start, &mut self.piece)?;
            }
            self.piece_at = Some(start);
            bytes.copy_from_slice(&self.piece[within..][..bytes.len()]);
        }
        (!self.interpreter.is_finalizing(&mut OwnMemory)).then_some(())
    }
}

impl Python {
    /// The CPython in this object, if it has one. This allocates nothing.
    pub fn of(object: &Object) -> Option<Self> {
        let symbol = object.symbol("_PyEval_EvalFrameDefault")?;
        let start = object.bias.wrapping_add(symbol.st_value as usize);
        let [runtime, code_type, this_state] =
            ["_PyRuntime", "PyCode_Type", "PyGILState_GetThisThreadState"].map(|name| object.address_of(name));
        let version = match object.address_of("Py_Version") {
            Some(address) => memory::words(address).map(|[number]| [(number >> 24) as u8, (number >> 16) as u8])?,
            // Each of these functions was new in its version.
            None => {
                [3, 8 + ["PyCMethod_New", "PyAIter_Check"].iter().filter_map(|name| object.symbol(name)).count() as u8]
            }
        };
        Some(Self {
            version,
            interpreter: Interpreter::new(version, runtime? as u64, code_type? as u64, &mut OwnMemory),
            own_loop: start..start + symbol.st_size as usize,
            code: object.segment_of(start)?,
            is_in_program: object.name.is_empty(),
            this_state: this_state?,
        })
    }

    /// Keeps the frames of a program that has Python built in, but is not Python's own.
    pub fn apart_from_program(self) -> Self {
        let is_shared = self.is_in_program && !modules::program_name().contains("python");
        Self { code: if is_shared { self.own_loop.clone() } else { self.code }, ..self }
    }

    pub fn part(&self, instruction: usize) -> Part {
        match (self.own_loop.contains(&instruction), self.code.contains(&instruction)) {
            (true, _) => Part::Loop,
            (_, true) => Part::Interpreter,
            _ => Part::Other,
        }
    }

    /// # Safety
    /// The calling thread's stack has a frame of the interpreter's loop.
    unsafe fn walk(&self, reader: &Reader, visit: impl FnMut(ranktrace_python::Frame)) -> Option<()> {
        let interpreter = self.interpreter?;
        (!interpreter.is_finalizing(&mut OwnMemory)).then_some(())?;
        // SAFETY: this is its signature. It reads a thread-specific value, and needs no lock of the interpreter's.
        let state = unsafe { std::mem::transmute::<usize, extern "C" fn() -> u64>(self.this_state)() };
        if reader.is_main_thread {
            return interpreter.walk(&mut OwnMemory, state, visit);
        }
        interpreter.walk(&mut UntilShutdown { reader, interpreter, piece: [0; _], piece_at: None }, state, visit)
    }

    /// A number that stands for the calling thread's Python frames. It is never 0. This leaves `errno` alone.
    ///
    /// # Safety
    /// The thread's stack has a frame of the interpreter's loop.
    #[inline(never)]
    pub unsafe fn fingerprint(&self, reader: &Reader) -> usize {
        let mut hasher = FxHasher::default();
        // SAFETY: the caller vouches for the frame.
        unsafe { self.walk(reader, |frame| frame.hash(&mut hasher)) };
        hasher.finish() as usize | 1
    }

    /// The calling thread's Python frames, innermost first, each with whether it is an entry.
    ///
    /// # Safety
    /// The thread's stack has a frame of the interpreter's loop.
    pub unsafe fn frames(&self, reader: &Reader) -> Option<Vec<(Source, bool)>> {
        let (interpreter, mut frames) = (self.interpreter?, Vec::new());
        // SAFETY: the caller vouches for the frame.
        unsafe { self.walk(reader, |frame| frames.push(frame)) }?;
        let source = |frame| interpreter.source(&mut OwnMemory, frame);
        frames.into_iter().map(|frame| Some((source(frame)?, frame.is_entry))).collect()
    }
}
