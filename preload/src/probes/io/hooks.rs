//! The hooks for file I/O.
//!
//! They run in signal handlers, in allocators and before our constructor. So until a recording has begun they only
//! forget descriptors, and a call on a descriptor that they know takes no lock and allocates nothing.

use std::ffi::{CStr, c_int};

use ranktrace_model::files::{FileId, FileOperation};
use ranktrace_model::{Function, Outcome, Paradigm};
use ranktrace_ring::slot::{Definition, Slot};

use super::table::{ROWS, Shape};
use super::{descriptors, names, paths, stdio, unseen};
use crate::arch::{self, Arguments, HookResult, ThreadWord};
use crate::probes::{self, InCall, InTracer, ThreadState};
use crate::runtime::paths::Anchor;
use crate::runtime::thread::CloseCall;
use crate::runtime::{clock, errno, recorder};

const ARGUMENTS: usize = 6;
/// The kernel moves no more in one call.
const MOST_BYTES: usize = 1 << 31;
/// The anchor of a call whose path is not worth unwinding.
const NO_PATH: Anchor = Anchor { stack_pointer: 0, caller: 0 };

/// A call that is in progress, and the function that it is meant for.
#[derive(Clone, Copy)]
struct Call {
    arguments: Arguments,
    real: usize,
}

pub unsafe extern "C-unwind" fn hook(arguments: Arguments, index: u32) -> HookResult {
    let Some((shape, real)) = ROWS.get(index as usize).and_then(|row| Some((row.shape, row.real.get()?))) else {
        return unsupported();
    };
    let (call, untouched) = (Call { arguments, real }, || HookResult::pass_to(Some(real)));
    // SAFETY: the call is in progress, and its row describes its arguments.
    unsafe {
        match shape {
            Shape::Move(function) | Shape::Use(function) => call.on_descriptor(function, call.int(0)),
            Shape::UseStream(function) => call.on_descriptor(function, stdio::descriptor(arguments.get(0))),
            Shape::Control if matches!(call.int(1), libc::F_SETLKW | libc::F_OFD_SETLKW) => {
                call.on_descriptor(Function::fcntl, call.int(0))
            }
            Shape::Copy { function, from, to } if is_collecting() => call.copy(function, [from, to]),
            Shape::Open { path, flags } => {
                let only_reads = flags.is_some_and(|at| call.int(at) & libc::O_ACCMODE == libc::O_RDONLY);
                call.open(Function::open, arguments.get(path), only_reads, |result| result as c_int)
            }
            Shape::OpenStream => {
                // The real function reads the mode unchecked, too.
                let mode = CStr::from_ptr(arguments.get(1) as _).to_bytes();
                let only_reads = mode.starts_with(b"r") && !mode.contains(&b'+');
                call.open(Function::fopen, arguments.get(0), only_reads, |stream| stdio::descriptor(stream))
            }
            Shape::ByPath { function, directory, path } if is_collecting() && !descriptors::is_ours() => {
                call.on_path(function, directory.map_or(libc::AT_FDCWD, |at| call.int(at)), arguments.get(path))
            }
            Shape::Replace(at) => call.then_forget(call.int(at)),
            Shape::ReplaceStream(at) => call.then_forget(stdio::descriptor(arguments.get(at))),
            Shape::CloseDirectory if arguments.get(0) != 0 => {
                descriptors::forget(libc::dirfd(arguments.get(0) as _));
                untouched()
            }
            Shape::CloseFrom => {
                descriptors::forget_from(call.int(0));
                untouched()
            }
            Shape::Vfork => {
                ThreadWord::HAS_VFORKED.set(1);
                untouched()
            }
            Shape::Prctl => {
                super::before_system_call(libc::SYS_prctl, [0, 1, 2].map(|at| arguments.get(at)));
                untouched()
            }
            Shape::Control | Shape::Copy { .. } | Shape::ByPath { .. } | Shape::CloseDirectory => untouched(),
        }
    }
}

/// As [`hook`], for the rows with [`Shape::Move`].
pub unsafe extern "C-unwind" fn move_bytes(arguments: Arguments, index: u32) -> HookResult {
    match ROWS.get(index as usize).and_then(|row| Some((row.shape, row.real.get()?))) {
        // SAFETY: the call is in progress, and its row describes its arguments.
        Some((Shape::Move(function), real)) => unsafe { Call { arguments, real }.move_bytes(function) },
        _ => unsupported(),
    }
}

/// For a function that this glibc lacks.
#[cold]
fn unsupported() -> HookResult {
    errno::of_this_thread().set(libc::ENOSYS);
    HookResult::pass_to(None)
}

/// False also in the child of a `vfork`, which runs in its parent's memory with descriptors of its own.
#[inline(always)]
fn is_collecting() -> bool {
    #[cold]
    fn is_parent() -> bool {
        let is_parent = recorder::of_this_process().is_some();
        ThreadWord::HAS_VFORKED.set(usize::from(!is_parent));
        is_parent
    }
    recorder::is_collecting() && super::is_on() && (ThreadWord::HAS_VFORKED.get() == 0 || is_parent())
}

/// Whether the file has a name that has not been in the thread's ring.
#[inline(always)]
fn is_undefined(state: &ThreadState, file: FileId) -> bool {
    state.probes.io.defined.get(usize::from(file.0) / 64).is_some_and(|bits| bits & 1 << (file.0 % 64) == 0)
}

/// Puts a file's name in the thread's ring, unless it has been there.
fn define(state: &mut ThreadState, file: FileId) {
    if is_undefined(state, file) {
        state.ring.begin();
        if names::of(file).is_none_or(|name| state.ring.define(&Definition::File(name))) {
            state.probes.io.defined[usize::from(file.0) / 64] |= 1 << (file.0 % 64);
        }
    }
}

/// Writes a call's first slot in the usual case, which calls nothing and so need not keep `errno`. Returns whether it
/// did.
#[inline(always)]
fn try_begin(state: &mut ThreadState, (function, file): (Function, FileId), anchor: Anchor, subject: u64) -> bool {
    let is_usual = !is_undefined(state, file) && state.ring.is_ready() && clock::counts_cycles();
    let Some(site) = (if is_usual { state.paths.find(function, anchor) } else { None }) else { return false };
    state.ring.try_push(Slot::Access { site, ticks: arch::cycles(), subject })
}

#[cold]
#[inline(never)]
fn begin_slowly(tracer: &mut InTracer, (function, file): (Function, FileId), anchor: Anchor, subject: u64) {
    tracer.with(|state| {
        define(state, file);
        let site = state.paths.site(function, anchor, &mut state.ring);
        state.ring.begin();
        state.ring.push(Slot::Access { site, ticks: clock::ticks(), subject });
    });
}

/// As in [`Slot::Access`].
#[inline(always)]
fn subject(file: FileId, source: FileId) -> u64 {
    u64::from(source.0) << 16 | u64::from(file.0)
}

#[inline(always)]
fn outcome(has_failed: bool) -> Outcome {
    if has_failed { Outcome::Failed } else { Outcome::Returned }
}

/// The caller of each method owes that the call is in progress, that it has the arguments which the method reads, and
/// that its hook holds no guard.
impl Call {
    #[inline(always)]
    unsafe fn int(self, at: usize) -> c_int {
        // SAFETY: the caller owes it.
        unsafe { self.arguments.get(at) as c_int }
    }

    /// Makes the call, and does not record it.
    #[inline(always)]
    unsafe fn forward(self) -> usize {
        // SAFETY: the arguments are forwarded unchanged.
        unsafe { self.arguments.forward::<()>(self.real, ARGUMENTS) }
    }

    unsafe fn then_forget(self, descriptor: c_int) -> HookResult {
        // SAFETY: the caller owes it.
        HookResult::returning(descriptors::forget_after(descriptor, || unsafe { self.forward() }))
    }

    /// `None` if the call is hidden.
    #[inline(always)]
    unsafe fn enter<'hook>(self) -> Option<InTracer<'hook>> {
        // SAFETY: the anchor is this hook's, and the guard does not leave it.
        unsafe { probes::enter(Paradigm::Io, Anchor::of_call(self.arguments)) }
    }

    /// Records the call's start and makes it, and first defines this `file`. Returns the call, which is still to be
    /// finished, and its result.
    #[inline(always)]
    unsafe fn make<'hook>(
        self,
        mut tracer: InTracer<'hook>,
        (function, file): (Function, FileId),
        (subject, has_path): (u64, bool),
    ) -> (InCall<'hook>, usize) {
        // SAFETY: the call is in progress.
        let anchor = if has_path { unsafe { Anchor::of_call(self.arguments) } } else { NO_PATH };
        if !try_begin(tracer.state(), (function, file), anchor, subject) {
            begin_slowly(&mut tracer, (function, file), anchor, subject);
        }
        let call = tracer.begin_call(function, true);
        // SAFETY: the arguments are forwarded unchanged.
        (call, unsafe { self.arguments.forward::<CloseCall>(self.real, ARGUMENTS) })
    }

    /// Makes a call on these descriptors, and records it if one is a file. They are the one that the function's
    /// operation is on, and the one that it copies from or -1. Returns the call's result, and for each descriptor
    /// whether its bytes are of no concern to the trace.
    #[inline(always)]
    unsafe fn on_descriptors(self, function: Function, numbers: [c_int; 2]) -> (usize, [bool; 2]) {
        let known = numbers.map(descriptors::known);
        // Another thread may get the number as soon as the kernel has it back.
        if function == Function::close {
            descriptors::forget(numbers[0]);
        }
        // SAFETY: the caller owes all that these calls need.
        unsafe {
            let Some(mut tracer) = (known != [Some(FileId::NONE); 2]).then(|| self.enter()).flatten() else {
                return (self.forward(), known.map(|file| !file.is_some_and(FileId::is_data)));
            };
            let identify = |state: &mut ThreadState| {
                [0, 1].map(|at| {
                    let file = known[at].unwrap_or_else(|| descriptors::identify(numbers[at]));
                    define(state, file);
                    file
                })
            };
            let files @ [file, source] = tracer.with(identify).unwrap_or([FileId::NONE; 2]);
            if files == [FileId::NONE; 2] {
                tracer.release();
                return (self.forward(), [true; 2]);
            }
            let subject = (subject(file, source), file.is_data() || source.is_data());
            let (call, result) = self.make(tracer, (function, FileId::NONE), subject);
            match FileOperation::of(function).moves_data() {
                true => leave_moved(call, result),
                false => call.leave(outcome((result as c_int) < 0), 0, |_| ()),
            }
            (result, files.map(|file| file == FileId::NONE))
        }
    }

    /// As [`Call::on_descriptor`], for a function whose third argument is the number of bytes that it is to move.
    #[inline(always)]
    unsafe fn move_bytes(self, function: Function) -> HookResult {
        // SAFETY: the caller owes all that these calls need.
        unsafe {
            let descriptor = self.int(0);
            if function == Function::write {
                probes::mpi::fatal::before_write(descriptor, self.arguments.get(1), self.arguments.get(2));
            }
            match descriptors::known(descriptor).filter(|_| is_collecting() && !descriptors::is_ours()) {
                // After a system call, each return through a frame of ours is mispredicted. So the call is left to the
                // real function, and taken to move all that it asks for.
                Some(FileId::NONE) => {
                    unseen::exclude(FileOperation::of(function), self.arguments.get(2).min(MOST_BYTES) as u64);
                    HookResult::pass_to(Some(self.real))
                }
                Some(file) if file.is_data() => {
                    let Some(tracer) = self.enter() else { return HookResult::pass_to(Some(self.real)) };
                    let (call, result) = self.make(tracer, (function, file), (subject(file, FileId::NONE), true));
                    leave_moved(call, result);
                    HookResult::returning(result)
                }
                _ => self.on_descriptor(function, descriptor),
            }
        }
    }

    #[inline(never)]
    unsafe fn on_descriptor(self, function: Function, descriptor: c_int) -> HookResult {
        let is_closing = function == Function::close;
        // The close of a descriptor that has not been used is not worth finding out what it is.
        // Our own bytes are summed at any stage, since the last round of writes comes after the recording has ended.
        if !(is_collecting() || descriptors::is_ours())
            || (is_closing && descriptors::known(descriptor).is_none_or(|file| file == FileId::NONE))
        {
            if is_closing {
                descriptors::forget(descriptor);
            }
            return HookResult::pass_to(Some(self.real));
        }
        // SAFETY: the caller owes it.
        let call = || unsafe { self.on_descriptors(function, [descriptor, -1]) };
        let (result, [is_other, _]) = if is_closing { descriptors::forget_after(descriptor, call) } else { call() };
        let operation = FileOperation::of(function);
        if operation.moves_data() && is_other {
            unseen::exclude(operation, bytes(result));
        }
        HookResult::returning(result)
    }

    /// `from` and `to` are the places of the two descriptors among the arguments.
    #[inline(never)]
    unsafe fn copy(self, function: Function, [from, to]: [usize; 2]) -> HookResult {
        // SAFETY: the caller owes it.
        let (result, are_others) = unsafe { self.on_descriptors(function, [self.int(to), self.int(from)]) };
        for (operation, is_other) in [FileOperation::Write, FileOperation::Read].into_iter().zip(are_others) {
            // The kernel does not count a splice, so its bytes in the trace must not make up for unseen ones.
            match (function == Function::splice, is_other) {
                (false, true) => unseen::exclude(operation, bytes(result)),
                (true, false) => unseen::exclude(operation, bytes(result).wrapping_neg()),
                _ => {}
            }
        }
        HookResult::returning(result)
    }

    /// `path` is the address of the file's path, which is relative to the `directory`.
    #[inline(never)]
    unsafe fn on_path(self, function: Function, directory: c_int, path: usize) -> HookResult {
        // SAFETY: the caller owes all that these calls need.
        unsafe {
            let Some(mut tracer) = self.enter() else { return HookResult::pass_to(Some(self.real)) };
            let Some(file) = tracer.with(|_| paths::identify(directory, path)).flatten() else {
                tracer.release();
                return HookResult::pass_to(Some(self.real));
            };
            let (call, result) = self.make(tracer, (function, file), (subject(file, FileId::NONE), file.is_data()));
            call.leave(outcome((result as c_int) < 0), 0, |_| ());
            HookResult::returning(result)
        }
    }

    /// `descriptor_of` turns the call's result into its descriptor, or -1.
    #[inline(never)]
    unsafe fn open(
        self,
        function: Function,
        path: usize,
        only_reads: bool,
        descriptor_of: fn(usize) -> c_int,
    ) -> HookResult {
        // SAFETY: the caller owes all that these calls need.
        let result = unsafe {
            let Some(mut tracer) = is_collecting().then(|| self.enter()).flatten() else {
                let result = self.forward();
                // Its number may have been freed by a call that passed no hook.
                descriptors::forget(descriptor_of(result));
                return HookResult::returning(result);
            };
            let is_system = tracer.with(|_| paths::is_system(path, only_reads)) == Some(true);
            let (call, result) = self.make(tracer, (function, FileId::NONE), (path as u64, !is_system));
            call.finish(|state| {
                let ticks = clock::ticks();
                let file = match descriptor_of(result) {
                    ..0 if is_system => FileId::SYSTEM,
                    ..0 => FileId::MISSING,
                    descriptor => descriptors::opened(descriptor, only_reads),
                };
                define(state, file);
                state.ring.leave(outcome(descriptor_of(result) < 0), ticks, file.0.into());
            });
            result
        };
        HookResult::returning(result)
    }
}

#[inline(always)]
fn leave_moved(call: InCall, result: usize) {
    call.leave(outcome((result as isize) < 0), bytes(result), |_| ());
}

/// What a read or a write has moved.
#[inline(always)]
fn bytes(result: usize) -> u64 {
    (result as isize).max(0) as u64
}
