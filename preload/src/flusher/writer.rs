//! The thread that makes every call on the trace's file, so that the flusher goes on counting while one is stuck.
//!
//! Jobs are done in order. After one has failed, the header says that recording has stopped, and the rest are dropped.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use once_cell::race::OnceBox;

use super::file::TraceFile;
use crate::runtime::signals::Lock;
use crate::runtime::wakeup::Wakeup;
use crate::runtime::{clock, own_stack, own_thread};

/// No wait here has a limit of its own: the program's threads wait for the flusher, and they have one.
const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);

type Work = Box<dyn FnOnce(&mut TraceFile) -> io::Result<()> + Send>;

struct Job {
    /// How much memory it holds. At least 1.
    bytes: usize,
    work: Work,
}

#[derive(Default)]
pub struct Writer {
    jobs: SegQueue<Job>,
    /// The bytes of the jobs that are not done.
    backlog: AtomicUsize,
    /// The first wakes the writer, and the writer notifies the second.
    submitted: Wakeup,
    done: Wakeup,
    error: OnceBox<io::Error>,
    /// Set when no more jobs will come.
    stops: AtomicBool,
    /// Set together with `stops` if the flusher could not finish its last round.
    gives_up: AtomicBool,
    has_ended: AtomicBool,
    /// The CPU time that its threads have taken.
    pub cpu_ns: AtomicU64,
    /// The file, without its descriptors, while the recording is parked.
    parked: Lock<TraceFile>,
}

impl Writer {
    /// Must be called before the writer's thread starts.
    pub fn get_ready(&self) {
        self.stops.store(false, Ordering::Relaxed);
        self.has_ended.store(false, Ordering::Relaxed);
    }

    /// The thread's work.
    pub fn run(&self) {
        let _ = rustix::thread::set_name(c"ranktrace-write");
        let mut file = self.parked.with(std::mem::take);
        let worked = own_stack::run_thread(|| {
            own_thread::leave_descriptors().and_then(|()| file.reopen()).and_then(|()| self.work(&mut file))
        });
        // The file can be used even after abandoned work, since its fields are only ever assigned whole. Off our own
        // stack, the allocator's reserve is at hand.
        if !matches!(worked, Some(Ok(()))) || self.gives_up.load(Ordering::Relaxed) {
            file.give_up();
        }
        file.close();
        self.parked.with(|parked| *parked = file);
        if let Err(error) = worked.unwrap_or(Err(io::ErrorKind::OutOfMemory.into())) {
            let _ = self.error.set(Box::new(error));
        }
        // Release: pairs with the Acquire in `has_ended`.
        self.has_ended.store(true, Ordering::Release);
        self.done.notify();
    }

    fn work(&self, file: &mut TraceFile) -> io::Result<()> {
        let former_ns = self.cpu_ns.load(Ordering::Relaxed);
        loop {
            // Acquire: pairs with the Release in `stop`, so that no job is missed.
            let (count, stops) = (self.submitted.count(), self.stops.load(Ordering::Acquire));
            while let Some(Job { bytes, work }) = self.jobs.pop() {
                work(file)?;
                // Release: pairs with the Acquire in `backlog`.
                self.backlog.fetch_sub(bytes, Ordering::Release);
            }
            if stops {
                return Ok(());
            }
            self.done.notify();
            self.cpu_ns.store(former_ns + clock::read(libc::CLOCK_THREAD_CPUTIME_ID) as u64, Ordering::Relaxed);
            self.submitted.wait(count, FOR_EVER);
        }
    }

    /// Queues work that holds `bytes` of memory. It begins, at the latest, when it is waited for.
    pub fn submit(&self, bytes: usize, work: impl FnOnce(&mut TraceFile) -> io::Result<()> + Send + 'static) {
        let job = Job { bytes: bytes.max(1), work: Box::new(work) };
        self.backlog.fetch_add(job.bytes, Ordering::Relaxed);
        self.jobs.push(job);
    }

    pub fn backlog(&self) -> usize {
        // Acquire: pairs with the Release in `work`.
        self.backlog.load(Ordering::Acquire)
    }

    pub fn has_ended(&self) -> bool {
        // Acquire: pairs with the Release in `run`.
        self.has_ended.load(Ordering::Acquire)
    }

    /// Returns whether all jobs are done within the limit, or the error that ended the writing.
    pub fn wait(&self, limit: Duration) -> Result<bool, &io::Error> {
        if self.backlog() != 0 {
            self.submitted.notify();
        }
        let is_done = self.done.wait_until(limit, || self.backlog() == 0 || self.has_ended());
        self.error.get().map_or(Ok(is_done && self.backlog() == 0), Err)
    }

    /// Has the thread end after the last job. If it `gives_up`, the header then says that recording has stopped.
    pub fn stop(&self, gives_up: bool) {
        self.gives_up.store(gives_up, Ordering::Relaxed);
        // Release: pairs with the Acquire in `work`.
        self.stops.store(true, Ordering::Release);
        self.submitted.notify();
    }

    /// Waits for the end that [`Writer::stop`] asked for. Returns the error that ended the writing, if one did.
    pub fn await_end(&self) -> Option<&io::Error> {
        self.done.wait_until(FOR_EVER, || self.has_ended());
        self.error.get()
    }
}
