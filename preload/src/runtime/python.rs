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

/// What the calling thread may read. It is inside a call from Python, so its frames stay as they are, and keep their
/// code objects alive.
struct OwnMemory {
    /// The main thread shuts the interpreter down, and may then free the frames of any other.
    is_main_thread: bool,
}

impl Memory for OwnMemory {
    #[inline(always)]
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        // SAFETY: the address is within the interpreter's own data, or in an object that one of this thread's frames
        // holds.
        unsafe { std::ptr::copy_nonoverlapping(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Some(())
    }

    #[inline(always)]
    fn read_state(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        if self.is_main_thread { self.read(address, bytes) } else { memory::read(address, bytes) }
    }
}

/// As [`OwnMemory`], but what has been read of a thread's state counts only if the interpreter was not yet shutting
/// down.
struct UntilShutdown(OwnMemory, Interpreter);

impl Memory for UntilShutdown {
    #[inline(always)]
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.0.read(address, bytes)
    }

    #[inline(always)]
    fn read_state(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.0.read_state(address, bytes).filter(|()| self.0.is_main_thread || !self.1.is_finalizing(&mut self.0))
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
        let mut memory = OwnMemory { is_main_thread: true };
        Some(Self {
            version,
            interpreter: Interpreter::new(version, runtime? as u64, code_type? as u64, &mut memory),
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
    unsafe fn walk(&self, is_main_thread: bool, visit: impl FnMut(ranktrace_python::Frame)) -> Option<()> {
        let interpreter = self.interpreter?;
        let mut memory = UntilShutdown(OwnMemory { is_main_thread }, interpreter);
        (!interpreter.is_finalizing(&mut memory)).then_some(())?;
        // SAFETY: this is its signature. It reads a thread-specific value, and needs no lock of the interpreter's.
        let state = unsafe { std::mem::transmute::<usize, extern "C" fn() -> u64>(self.this_state)() };
        interpreter.walk(&mut memory, state, visit)
    }

    /// A number that stands for the calling thread's Python frames. It is never 0. This leaves `errno` alone.
    ///
    /// # Safety
    /// The thread's stack has a frame of the interpreter's loop.
    pub unsafe fn fingerprint(&self, is_main_thread: bool) -> usize {
        let mut hasher = FxHasher::default();
        // SAFETY: the caller vouches for the frame.
        unsafe { self.walk(is_main_thread, |frame| frame.hash(&mut hasher)) };
        hasher.finish() as usize | 1
    }

    /// The calling thread's Python frames, innermost first, each with whether it is an entry.
    ///
    /// # Safety
    /// The thread's stack has a frame of the interpreter's loop.
    pub unsafe fn frames(&self, is_main_thread: bool) -> Option<Vec<(Source, bool)>> {
        let (interpreter, mut frames) = (self.interpreter?, Vec::new());
        // SAFETY: the caller vouches for the frame.
        unsafe { self.walk(is_main_thread, |frame| frames.push(frame)) }?;
        let source = |frame| interpreter.source(&mut OwnMemory { is_main_thread }, frame);
        frames.into_iter().map(|frame| Some((source(frame)?, frame.is_entry))).collect()
    }
}
