//! Reports which requests a call started, completed or freed. The flusher knows what each handle stands for.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use ranktrace_model::function::{Argument, Shape};
use ranktrace_model::{CommRank, Function};
use ranktrace_ring::slot::{Completion, Slot};

use super::invocation::{Invocation, Status};
use crate::probes::ThreadState;
use crate::runtime::ring_writer::RingWriter;
use crate::runtime::{arena, own_stack};

/// The words of the largest status.
const STATUS_WORDS: usize = 4;

/// Until the program cancels something, no status need be asked whether it was cancelled.
static CANCELS: AtomicBool = AtomicBool::new(false);

/// The handles as they were before the call, which sets completed ones to null, and then room for ignored statuses.
#[derive(Default)]
pub struct Scratch {
    words: Vec<u64>,
    handles: usize,
}

impl Scratch {
    #[inline(always)]
    pub fn handles(&self, invocation: Invocation) -> &[u64] {
        // Where the length is a constant, the loops over the handles fold away.
        &self.words[..if invocation.has(Argument::N) { self.handles } else { 1 }]
    }

    #[cold]
    fn grow(&mut self, words: usize) {
        let words = words.max(2 * self.words.len()).max(arena::sizes().scratch / 8);
        if own_stack::run(|| self.words = vec![0; words]).is_none() {
            // The recording has stopped. This ends the hook's work, and the call is made as it came.
            std::panic::resume_unwind(Box::new(()));
        }
    }
}

/// Saves the call's requests, and gives MPI statuses of ours where the program ignores them and we need them.
#[inline(always)]
pub fn prepare(invocation: Invocation, scratch: &mut Scratch) {
    while let Err(words) = try_prepare(invocation, scratch) {
        scratch.grow(words);
    }
}

/// As [`prepare`], but fails with the number of words that the scratch needs. Doing it twice does no harm.
#[inline(always)]
pub fn try_prepare(invocation: Invocation, scratch: &mut Scratch) -> Result<(), usize> {
    let handles = match invocation.spec.shape {
        Shape::Complete | Shape::Start | Shape::FreeRequest if !invocation.has(Argument::N) => 1,
        Shape::Complete | Shape::Start | Shape::FreeRequest if invocation.word(Argument::Requests) != 0 => {
            invocation.int(Argument::N).max(0) as usize
        }
        Shape::Complete | Shape::Start | Shape::FreeRequest => 0,
        Shape::Transfer | Shape::MatchedReceive | Shape::Access if invocation.has(Argument::Status) => 0,
        Shape::Probe if invocation.has(Argument::Message) => 0,
        _ if invocation.function == Function::MPI_Cancel => {
            CANCELS.store(true, Ordering::Relaxed);
            return Ok(());
        }
        _ => return Ok(()),
    };
    let (argument, statuses) =
        if invocation.has(Argument::Statuses) { (Argument::Statuses, handles) } else { (Argument::Status, 1) };
    if scratch.words.len() <= handles + statuses * STATUS_WORDS {
        return Err(handles + statuses * STATUS_WORDS + 1);
    }
    scratch.handles = handles;
    let (saved, room) = scratch.words.split_at_mut(handles);
    for (index, saved) in saved.iter_mut().enumerate() {
        // SAFETY: the call has `handles` requests.
        *saved = unsafe { invocation.handle_at(Argument::Requests, index) };
    }
    if invocation.word(argument) == invocation.library.abi.status_ignore {
        invocation.replace(argument, room.as_mut_ptr() as usize);
    }
    Ok(())
}

/// The requests that a call says it has completed: each handle with the index of its status. Null ones are left out.
#[inline(always)]
fn completed(invocation: Invocation, scratch: &Scratch) -> impl Iterator<Item = (u64, usize)> {
    let handles = scratch.handles(invocation);
    let indices = if invocation.has(Argument::Index) { Argument::Index } else { Argument::Indices };
    let count = match indices {
        Argument::Index => 1,
        // `MPI_UNDEFINED` is negative.
        _ if invocation.has(Argument::Done) => {
            (invocation.int_behind(Argument::Done).max(0) as usize).min(handles.len())
        }
        _ => handles.len(),
    };
    (0..count).filter_map(
        #[inline(always)]
        move |status| {
            // SAFETY: MPI has written `count` indices.
            let index = invocation.has(indices).then(|| unsafe { invocation.int_at(indices, status) as usize });
            handles
                .get(index.unwrap_or(status))
                .filter(|&&handle| handle != invocation.library.request_null)
                .map(|&handle| (handle, status))
        },
    )
}

/// Whether a poll that returned no error found something. Testing null requests finds nothing.
#[inline(always)]
pub fn poll_succeeded(invocation: Invocation, scratch: &Scratch) -> bool {
    let answer = if invocation.has(Argument::Flag) {
        invocation.int_behind(Argument::Flag) != 0
    } else {
        invocation.int_behind(Argument::Done) > 0
    };
    answer && (invocation.spec.shape != Shape::Complete || completed(invocation, scratch).next().is_some())
}

#[inline(always)]
fn report(handle: u64, status: Status, failed: bool, ring: &mut RingWriter) {
    let completion = match failed {
        true => Completion::Failed,
        false if CANCELS.load(Ordering::Relaxed) && status.is_cancelled() => Completion::Cancelled,
        false => Completion::Done,
    };
    ring.push(Slot::Completed {
        completion,
        source: status.source(),
        tag: status.tag(),
        handle,
        bytes: status.bytes(),
    });
}

/// The one slot that ends a successful call with a single status, if that says all there is to say. `message` is the
/// handle of the message that it received, or 0.
#[inline(always)]
pub fn finish(invocation: Invocation, message: u64, end: u64, scratch: &Scratch) -> Option<Slot> {
    let has_one_status =
        invocation.has(Argument::Status) || (invocation.has(Argument::Statuses) && scratch.handles == 1);
    if !has_one_status || CANCELS.load(Ordering::Relaxed) {
        return None;
    }
    let handle = match invocation.spec.shape {
        Shape::Complete if invocation.has(Argument::N) => completed(invocation, scratch).next()?.0,
        Shape::Complete => {
            *scratch.handles(invocation).first().filter(|&&handle| handle != invocation.library.request_null)?
        }
        Shape::Transfer | Shape::MatchedReceive => message,
        _ => return None,
    };
    // SAFETY: the call has succeeded, and has one status.
    let status = unsafe { invocation.status(0) };
    Some(Slot::Finish {
        source: status.source(),
        ticks: end,
        handle,
        tag: status.tag(),
        bytes: status.bytes().try_into().ok()?,
    })
}

/// Reports the requests that a wait or a test has completed.
#[inline(always)]
pub fn report_completions(invocation: Invocation, status: c_int, end: u64, state: &mut ThreadState) {
    state.ring.push(Slot::Completing { ticks: end });
    if status != 0 {
        return report_after_error(invocation, status, state);
    }
    for (handle, index) in completed(invocation, &state.probes.mpi.scratch) {
        // SAFETY: MPI has filled in the status of each request that it completed.
        report(handle, unsafe { invocation.status(index) }, false, &mut state.ring);
    }
}

#[cold]
fn report_after_error(invocation: Invocation, status: c_int, state: &mut ThreadState) {
    let (library, scratch) = (invocation.library, &state.probes.mpi.scratch);
    let class = library.error_class(status);
    if class == library.abi.err_in_status && invocation.has(Argument::Statuses) {
        for (handle, index) in completed(invocation, scratch) {
            // SAFETY: with this error, MPI has filled in the statuses.
            let status = unsafe { invocation.status(index) };
            if status.error() != library.abi.err_pending {
                report(handle, status, status.error() != 0, &mut state.ring);
            }
        }
        return;
    }
    // The outputs may not have been written. A request that MPI is done with has changed, unless it is persistent.
    for (index, &handle) in scratch.handles(invocation).iter().enumerate() {
        let truncated = class == library.abi.err_truncate && scratch.handles == 1;
        // SAFETY: the scratch has as many handles as the call has requests.
        if truncated || unsafe { invocation.handle_at(Argument::Requests, index) } != handle {
            state.ring.push(without_status(Completion::Failed, handle));
        }
    }
}

fn without_status(completion: Completion, handle: u64) -> Slot {
    Slot::Completed { completion, source: CommRank::ANY, tag: -1, handle, bytes: 0 }
}

/// Reports what a call has received or read, if it has a status. `handle` is the matched message that it took, or 0.
#[inline(always)]
pub fn report_receive(invocation: Invocation, handle: u64, status: c_int, end: u64, state: &mut ThreadState) {
    if invocation.has(Argument::Status) {
        state.ring.push(Slot::Completing { ticks: end });
        // SAFETY: MPI has filled in the status, since the call has succeeded or its message was truncated.
        report(handle, unsafe { invocation.status(0) }, status != 0, &mut state.ring);
    }
}

pub fn report_starts(invocation: Invocation, state: &mut ThreadState) {
    for (index, &old) in state.probes.mpi.scratch.handles(invocation).iter().enumerate() {
        // SAFETY: the scratch has as many handles as the call has requests.
        state.ring.push(Slot::Started { old, new: unsafe { invocation.handle_at(Argument::Requests, index) } });
    }
}

pub fn report_free(invocation: Invocation, end: u64, state: &mut ThreadState) {
    state.ring.push(Slot::Completing { ticks: end });
    for &handle in state.probes.mpi.scratch.handles(invocation) {
        state.ring.push(without_status(Completion::Freed, handle));
    }
}
