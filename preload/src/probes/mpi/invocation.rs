//! One call's arguments, by role. The only code that follows the program's pointers.
//!
//! A missing argument, or one behind a null pointer, reads as 0: MPI will refuse such a call, and we must not crash
//! before it can. Callers owe that they read no argument that MPI ignores, and no output of a call that failed.

use ranktrace_model::Function;
use ranktrace_model::function::{Argument, Kind, Spec};

use super::library::Library;
use crate::arch::Arguments;

#[derive(Clone, Copy)]
pub struct Invocation {
    pub call: Function,
    pub spec: &'static Spec,
    pub library: &'static Library,
    arguments: Arguments,
}

impl Invocation {
    /// # Safety
    /// `spec` is the call's, and `arguments` are those of a call to this function of
    /// this library, which outlasts the invocation.
    #[inline(always)]
    pub unsafe fn new(call: Function, spec: &'static Spec, arguments: Arguments, library: &'static Library) -> Self {
        Self { call, spec, library, arguments }
    }

    #[inline(always)]
    pub fn has(self, role: Argument) -> bool {
        self.spec.position(role).is_some()
    }

    #[inline(always)]
    pub fn word(self, role: Argument) -> usize {
        // SAFETY: the table gives the position.
        self.spec.position(role).map_or(0, |at| unsafe { self.arguments.get(at) })
    }

    #[inline(always)]
    pub fn replace(self, role: Argument, word: usize) {
        if let Some(at) = self.spec.position(role) {
            // SAFETY: the table gives the position.
            unsafe { self.arguments.set(at, word) };
        }
    }

    #[inline(always)]
    pub fn int(self, role: Argument) -> i32 {
        self.word(role) as i32
    }

    /// Any handle but a file's.
    #[inline(always)]
    pub fn handle(self, role: Argument) -> u64 {
        self.word(role) as u64 & self.library.handle_mask
    }

    /// A negative count reads as 0.
    #[inline(always)]
    pub fn count(self, role: Argument) -> u64 {
        // `Parts` is an `int` even where `Count` is not.
        let large = self.spec.large && role != Argument::Parts;
        if large { self.word(role) as i64 } else { self.int(role).into() }.max(0) as u64
    }

    #[inline(always)]
    fn element<T: Default>(self, role: Argument, index: usize) -> T {
        let array = self.word(role) as *const T;
        // SAFETY: MPI itself reads or writes this element. Fortran's may be unaligned.
        if array.is_null() { T::default() } else { unsafe { array.add(index).read_unaligned() } }
    }

    #[inline(always)]
    pub fn int_at(self, role: Argument, index: usize) -> i32 {
        self.element(role, index)
    }

    pub fn count_at(self, role: Argument, index: usize) -> u64 {
        if self.spec.large { self.element::<i64>(role, index) } else { self.int_at(role, index).into() }.max(0) as u64
    }

    #[inline(always)]
    pub fn handle_at(self, role: Argument, index: usize) -> u64 {
        if self.library.abi.handle_bytes == 4 {
            self.element::<u32>(role, index).into()
        } else {
            self.element(role, index)
        }
    }

    /// The object that the call makes or frees.
    #[inline(always)]
    pub fn subject(self, kind: Kind) -> u64 {
        if kind == Kind::File { self.element(Argument::Handle, 0) } else { self.handle_at(Argument::Handle, 0) }
    }

    /// The communicator, window or file that the call works on.
    #[inline(always)]
    pub fn object(self) -> Option<(Kind, u64)> {
        if self.has(Argument::Comm) {
            Some((Kind::Communicator, self.handle(Argument::Comm)))
        } else if self.has(Argument::Win) {
            Some((Kind::Window, self.handle(Argument::Win)))
        } else {
            self.has(Argument::File).then(|| (Kind::File, self.word(Argument::File) as u64))
        }
    }

    /// Status `index` of a call that has returned.
    #[inline(always)]
    pub fn status(self, index: usize) -> Status {
        let first = self.word(Argument::Status) | self.word(Argument::Statuses);
        Status { address: first + index * self.library.abi.status_bytes, library: self.library }
    }
}

/// A status that MPI has been given to fill in.
#[derive(Clone, Copy)]
pub struct Status {
    address: usize,
    library: &'static Library,
}

impl Status {
    #[inline(always)]
    fn field<T>(self, offset: usize) -> T {
        // SAFETY: the ABI has such a field, and `requests::prepare` replaced an ignored status.
        unsafe { ((self.address + offset) as *const T).read_unaligned() }
    }

    #[inline(always)]
    pub fn source(self) -> i32 {
        self.field(self.library.abi.source_offset)
    }

    #[inline(always)]
    pub fn tag(self) -> i32 {
        self.field(self.library.abi.source_offset + 4)
    }

    pub fn error(self) -> i32 {
        self.field(self.library.abi.source_offset + 8)
    }

    #[inline(always)]
    pub fn bytes(self) -> u64 {
        use ranktrace_environment::abi::Hidden;
        match self.library.abi.hidden {
            Hidden::OpenMpi => self.field(16),
            Hidden::Mpich => u64::from(self.field::<u32>(4) >> 1) << 32 | u64::from(self.field::<u32>(0)),
            Hidden::Opaque => self.library.status_bytes(self.address),
        }
    }

    pub fn is_cancelled(self) -> bool {
        self.library.status_is_cancelled(self.address)
    }
}
