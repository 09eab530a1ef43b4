//! One call's arguments, by their meaning. This is the only code that follows the program's pointers.
//!
//! A missing argument, or one behind a null pointer, reads as 0: MPI will refuse such a call, and we must not crash
//! before it can. Callers owe that they read no argument that MPI ignores, and no output of a call that failed.

use std::ffi::CStr;

use ranktrace_model::datatype::Reduction;
use ranktrace_model::function::{Argument, Kind, Spec};
use ranktrace_model::{CommRank, Function};

use super::library::Library;
use crate::arch::Arguments;

#[derive(Clone, Copy)]
pub struct Invocation {
    pub function: Function,
    pub spec: &'static Spec,
    pub library: &'static Library,
    arguments: Arguments,
}

impl Invocation {
    /// # Safety
    /// `spec` is the function's, and `arguments` are those of a call to this function of this library. The call
    /// outlasts the invocation. Its pointers to single values are null or valid, as MPI requires.
    #[inline(always)]
    pub unsafe fn new(
        function: Function,
        spec: &'static Spec,
        arguments: Arguments,
        library: &'static Library,
    ) -> Self {
        Self { function, spec, library, arguments }
    }

    #[inline(always)]
    pub fn has(self, argument: Argument) -> bool {
        self.spec.has(argument)
    }

    #[inline(always)]
    pub fn word(self, argument: Argument) -> usize {
        // SAFETY: the table gives the position.
        self.spec.position(argument).map_or(0, |at| unsafe { self.arguments.get(at) })
    }

    #[inline(always)]
    pub fn replace(self, argument: Argument, word: usize) {
        if let Some(at) = self.spec.position(argument) {
            // SAFETY: the table gives the position.
            unsafe { self.arguments.set(at, word) };
        }
    }

    #[inline(always)]
    pub fn int(self, argument: Argument) -> i32 {
        self.word(argument) as i32
    }

    /// Any handle but a file's.
    #[inline(always)]
    pub fn handle(self, argument: Argument) -> u64 {
        self.word(argument) as u64 & self.library.handle_mask
    }

    /// A negative count reads as 0.
    #[inline(always)]
    pub fn count(self, argument: Argument) -> u64 {
        self.signed_count(argument).max(0) as u64
    }

    #[inline(always)]
    pub fn signed_count(self, argument: Argument) -> i64 {
        // `Parts` is an `int` even where `Count` is not.
        let large = self.spec.large && argument != Argument::Parts;
        if large { self.word(argument) as i64 } else { self.int(argument).into() }
    }

    /// The operation of a collective.
    #[inline(always)]
    pub fn reduction(self) -> Reduction {
        if !self.has(Argument::Op) {
            return Reduction::default();
        }
        let place = self.library.reductions.iter().position(|&known| known == self.handle(Argument::Op));
        place.map_or(Reduction::OWN, |place| Reduction(place as u8 + 1))
    }

    /// The name that a call which has succeeded gives to its object.
    pub fn name(self) -> Option<String> {
        /// The least `MPI_MAX_OBJECT_NAME`.
        const MOST_CHARACTERS: usize = 64;
        let name = Some(self.word(Argument::Name)).filter(|&address| address != 0)?;
        // SAFETY: MPI has just read this string.
        Some(unsafe { CStr::from_ptr(name as _) }.to_string_lossy().trim_end().chars().take(MOST_CHARACTERS).collect())
    }

    /// # Safety
    /// The argument is null, or an array whose element `index` MPI itself reads or writes in this call.
    #[inline(always)]
    unsafe fn element<T: Default>(self, argument: Argument, index: usize) -> T {
        let array = self.word(argument) as *const T;
        // SAFETY: what MPI can read, we can. Fortran's arrays may be unaligned.
        if array.is_null() { T::default() } else { unsafe { array.add(index).read_unaligned() } }
    }

    /// # Safety
    /// The argument is null, or an array whose element `index` MPI itself reads or writes in this call.
    #[inline(always)]
    pub unsafe fn int_at(self, argument: Argument, index: usize) -> i32 {
        // SAFETY: the array has this element.
        unsafe { self.element(argument, index) }
    }

    /// # Safety
    /// The argument is null, or an array whose element `index` MPI itself reads in this call.
    pub unsafe fn count_at(self, argument: Argument, index: usize) -> u64 {
        // SAFETY: the array has this element, and the table tells its width.
        unsafe { if self.spec.large { self.element(argument, index) } else { i64::from(self.int_at(argument, index)) } }
            .max(0) as u64
    }

    /// # Safety
    /// The argument is null, or an array whose element `index` MPI itself reads or writes in this call.
    #[inline(always)]
    pub unsafe fn handle_at(self, argument: Argument, index: usize) -> u64 {
        let is_int = self.library.abi.handle_bytes == 4;
        // SAFETY: the array has this element, and the ABI tells its width.
        unsafe { if is_int { self.element::<u32>(argument, index).into() } else { self.element(argument, index) } }
    }

    /// Whether the argument points to one value, in the functions that have it.
    #[inline(always)]
    fn is_single(self, argument: Argument) -> bool {
        use Argument::*;
        matches!(argument, Handle | NewRequest | Message | Flag | Done) || (argument == Requests && !self.has(N))
    }

    /// The one `int` that the argument points to. Any other argument reads as 0.
    #[inline(always)]
    pub fn int_behind(self, argument: Argument) -> i32 {
        // SAFETY: a pointer to a single value is null or valid while the invocation lasts.
        if self.is_single(argument) { unsafe { self.int_at(argument, 0) } } else { 0 }
    }

    /// The one handle that the argument points to. Any other argument reads as 0.
    #[inline(always)]
    pub fn handle_behind(self, argument: Argument) -> u64 {
        // SAFETY: a pointer to a single value is null or valid while the invocation lasts.
        if self.is_single(argument) { unsafe { self.handle_at(argument, 0) } } else { 0 }
    }

    /// The object that the call makes or frees.
    #[inline(always)]
    pub fn subject(self, kind: Kind) -> u64 {
        if kind == Kind::File {
            // SAFETY: the pointer to the handle is null or valid. A file's handle is a word in every ABI.
            unsafe { self.element(Argument::Handle, 0) }
        } else {
            self.handle_behind(Argument::Handle)
        }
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

    /// # Safety
    /// MPI has filled in status `index` of this call: the program's, or the one that `requests::prepare` gave it.
    #[inline(always)]
    pub unsafe fn status(self, index: usize) -> Status {
        let first = self.word(Argument::Status) | self.word(Argument::Statuses);
        Status { address: first + index * self.library.abi.status_bytes, library: self.library }
    }
}

/// A status that MPI has filled in.
#[derive(Clone, Copy)]
pub struct Status {
    address: usize,
    library: &'static Library,
}

impl Status {
    #[inline(always)]
    fn field<T>(self, offset: usize) -> T {
        // SAFETY: a `Status` is made only for a status that exists, and the offsets are those of its ABI.
        unsafe { ((self.address + offset) as *const T).read_unaligned() }
    }

    #[inline(always)]
    pub fn source(self) -> CommRank {
        CommRank(self.field(self.library.abi.source_offset))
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
            Hidden::Opaque => {
                // SAFETY: the address is that of a status.
                unsafe { self.library.queries.get_count_c(self.address, self.library.byte) }.unwrap_or(0).max(0) as u64
            }
        }
    }

    pub fn is_cancelled(self) -> bool {
        // SAFETY: the address is that of a status.
        unsafe { self.library.queries.test_cancelled(self.address) }.is_some_and(|flag| flag != 0)
    }
}
