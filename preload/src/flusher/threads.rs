//! The flusher's thread and the writer's: how they start, park and end.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ranktrace_model::State;

use super::output::Failed;
use super::suspension::SuspensionDetector;
use super::writer::Writer;
use super::{Ending, Flusher};
use crate::runtime::own_thread::{self, OwnThread};
use crate::runtime::recorder::Recorder;
use crate::runtime::signals::Lock;
use crate::runtime::warning::describe;
use crate::runtime::wiring::FlusherThreads;
use crate::runtime::{arena, clock, modules, own_stack, recorder, settings};

struct Threads {
    flusher_thread: OwnThread<Self>,
    writer_thread: OwnThread<Writer>,
    writer: Writer,
    /// All that the flusher knows, while it is parked.
    parked: Lock<Option<Box<Flusher>>>,
}

pub fn new_threads() -> Box<dyn FlusherThreads> {
    let (flusher_thread, writer_thread) = (OwnThread::new(Threads::run_flusher), OwnThread::new(Writer::run));
    Box::new(Threads { flusher_thread, writer_thread, writer: Writer::default(), parked: Lock::new(None) })
}

impl FlusherThreads for Threads {
    fn start(&'static self) -> io::Result<()> {
        self.writer.get_ready();
        self.writer_thread.start(&self.writer)?;
        self.flusher_thread.start(self).inspect_err(|_| self.writer.stop(false))
    }

    fn join(&self) {
        self.flusher_thread.join();
        self.writer_thread.join();
    }
}

/// Gives a process that has made no call a moment in which to end or to call `exec`, as `env` or `mkdir` would. A
/// program that is not one of the system's commands is worth a trace as soon as it uses a file.
fn is_worth_a_file(recorder: &Recorder) -> bool {
    const MOMENT_NS: i64 = 20_000_000;
    loop {
        let (wakeups, request) = (recorder.work.count(), recorder.request());
        let left_ns = recorder.origin.ns + MOMENT_NS - clock::monotonic_ns();
        let has_begun = recorder.calls_began_ns().is_some() || (recorder.has_used_files() && !modules::is_command());
        if has_begun || request.parks || (left_ns <= 0 && request.state == State::Running) {
            return true;
        } else if request.is_last {
            return false;
        }
        // There is nothing to write before an `exec`. Release: pairs with the Acquire in `Recorder::announce`.
        recorder.served.store(request.number, Ordering::Release);
        recorder.progress.notify();
        recorder.work.wait(wakeups, Duration::from_nanos(if left_ns > 0 { left_ns } else { MOMENT_NS } as u64));
    }
}

impl Threads {
    /// Runs until the recording is over or parked.
    fn run_flusher(&'static self) {
        let Some(recorder) = recorder::current() else { return };
        let _ = rustix::thread::set_name(c"ranktrace");
        let mut flusher = ManuallyDrop::new(self.parked.with(Option::take));
        let outcome = own_stack::run_thread(|| {
            if let Err(error) = own_thread::leave_descriptors() {
                recorder::fail(format!("cannot get a descriptor table of our own ({})", describe(&error)));
                return Err(Failed);
            }
            if flusher.is_none() && !is_worth_a_file(recorder) {
                return Ok(Ending::Over);
            }
            let suspensions = SuspensionDetector::new();
            match &mut *flusher {
                Some(parked) => parked.resume(),
                None => *flusher = Some(Box::new(Flusher::start(recorder, &self.writer)?)),
            }
            flusher.as_mut().ok_or(Failed)?.flush_rounds(suspensions)
        });
        self.writer.stop(!matches!(outcome, Some(Ok(_))));
        let error = self.writer.await_end();
        if let Some(error) = error {
            recorder::fail(format!("cannot write to {}: {}", settings::get().dir.display(), describe(error)));
        }
        // If memory ran out, the flusher's state may be half changed, so it is leaked and not dropped.
        let mut flusher = outcome.is_some().then(|| ManuallyDrop::into_inner(flusher)).flatten();
        if matches!(outcome, Some(Ok(Ending::Parked))) && error.is_none() {
            self.parked.with(|parked| *parked = flusher.take());
        } else {
            // Before the file's lock goes, or a reader might take the process for dead.
            recorder.remove_rings();
        }
        if recorder.has_failed() {
            drop(flusher.take());
            arena::give_back();
        }
        recorder.flusher_has_ended();
        if let Some(Ok(Ending::Orphaned { status })) = outcome {
            // If this thread merely returned, the process would exit with its status of 0.
            // SAFETY: takes no pointers.
            unsafe { libc::syscall(libc::SYS_exit_group, status) };
        }
        // The process is about to end, and need not wait for a million requests to be freed.
        std::mem::forget(flusher);
    }
}
