//! What a process's threads share with the flusher, and how they ask it to write, to park or to end.
//!
//! No wait of theirs is without a bound. When something fails, the recording stops and gets one warning.

mod life_cycle;
mod stage;
#[cfg(test)]
pub mod tests;

use std::borrow::Cow;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use once_cell::race::OnceBox;
use ranktrace_collector::ClockPair;
use ranktrace_environment::settings::Clock;
use ranktrace_model::ledger::SymptomKind;
use ranktrace_model::{State, World};
use ranktrace_perf::counters::Plan;

use crate::runtime::channel::Channel;
use crate::runtime::ring_memory::SpareRings;
use crate::runtime::shared_memory::RingFile;
use crate::runtime::signals::Lock;
use crate::runtime::wakeup::Wakeup;
use crate::runtime::warning::warn;
use crate::runtime::wiring::{FlusherThreads, wiring};
use crate::runtime::{clock, errno, settings, thread};

/// The time from one flush to the next.
pub const FLUSH_NS: i64 = 100_000_000;

#[cfg(not(test))]
pub use life_cycle::on_load;
pub use life_cycle::{
    current, expect_foreign_thread, expect_thread, is_collecting, is_recording, of_this_process, prepare, start,
    start_without_waiting, thread_gone, without_our_threads,
};

/// How long the program waits for the trace to be written, at `MPI_Finalize` and at its exit.
const TIMEOUT: Duration = Duration::from_secs(5);
/// How long it waits for the flusher at other moments, such as the start of the recording or an `exec`.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

pub const OUT_OF_MEMORY: &str = "the process is out of memory";

pub struct Recorder {
    /// The key whose destructor tells of a recorded thread's exit.
    pub key: libc::pthread_key_t,
    pub clock: Clock,
    /// When the recording began, in ticks and on the monotonic clock, and then on the wall clock.
    pub origin: ClockPair,
    pub wall_origin_ns: i64,
    /// When the hooks began to record, on the monotonic clock, or 0.
    calls_began_ns: AtomicI64,
    pid: u32,
    /// `None` if shared memory cannot be used. The rings are then private memory.
    pub ring_file: Option<RingFile>,
    /// The channels of threads that the flusher has not met yet.
    pub new_channels: SegQueue<&'static Channel>,
    /// Wakes the flusher.
    pub work: Wakeup,
    /// Notified by the flusher when it has made room in the rings or served a request.
    pub progress: Wakeup,
    /// Whether the trace's file exists, with a checkpoint from which the rings can be read.
    pub has_file: AtomicBool,
    /// Whether the program has used a file of its own.
    has_used_files: AtomicBool,
    /// The process's rank and job, once it has one.
    pub world: OnceBox<World>,
    /// Whether several threads may send and receive at once.
    pub thread_multiple: AtomicBool,
    plan: OnceBox<Plan>,
    /// How many marks came while their thread could not record.
    pub skipped_marks: AtomicU64,
    /// The time that the program's threads have spent on unwinding the paths of calls, and on beginning and ending to be
    /// recorded.
    pub slow_paths_ns: AtomicU64,
    pub spare_rings: SpareRings,
    /// What was wrong with the program's marks, from the flusher's last round.
    pub complaint: OnceBox<String>,
    /// What the header should say once all that is in the rings has been written.
    state: AtomicU8,
    /// How many flushes have been asked for, and how many of those the flusher has done.
    requested: AtomicU32,
    pub served: AtomicU32,
    /// While the flusher is to park, what the header should say meanwhile. Otherwise [`State::Running`].
    parked_state: AtomicU8,
    flusher: Box<dyn FlusherThreads>,
    /// True from the start of the flusher's threads until they have ended or parked.
    is_flushing: AtomicBool,
    /// Whether the flusher has been waited for in vain at the recording's end. It does not get a second chance.
    is_given_up: AtomicBool,
    /// Why recording ended early, until a thread with a standard error has said so.
    failure: Lock<Option<Cow<'static, str>>>,
    failed: AtomicBool,
    /// Whether the one warning that trouble with the trace gets has been given.
    warned: AtomicBool,
}

/// What the flusher should do in its next round.
pub struct Request {
    /// What the header should show.
    pub state: State,
    /// The number of the latest request for a flush.
    pub number: u32,
    pub is_last: bool,
    pub parks: bool,
}

/// Ends the recording. It may be called anywhere, in the allocator too, since the warning comes later.
pub fn fail(reason: impl Into<Cow<'static, str>>) {
    if let Some(recorder) = current() {
        let mut reason = Some(reason.into());
        recorder.failure.with(|failure| {
            if !recorder.failed.swap(true, Ordering::Relaxed) {
                *failure = reason.take();
            }
        });
        recorder.publish_state();
    }
    life_cycle::end();
}

/// Gives the warning that is due, if one is. For the program's threads only.
#[inline(always)]
pub fn report_failure() {
    if let Some(recorder) = current().filter(|recorder| recorder.has_failed()) {
        recorder.report_failure();
    }
}

impl Recorder {
    fn new(key: libc::pthread_key_t, clock: Clock) -> Self {
        Self {
            key,
            clock,
            origin: clock::pair(),
            wall_origin_ns: clock::wall_ns(),
            calls_began_ns: AtomicI64::new(0),
            pid: std::process::id(),
            ring_file: None,

            new_channels: SegQueue::new(),
            work: Wakeup::new(),
            progress: Wakeup::new(),
            has_file: AtomicBool::new(false),
            has_used_files: AtomicBool::new(false),
            world: OnceBox::new(),
            thread_multiple: AtomicBool::new(false),
            plan: OnceBox::new(),

            skipped_marks: AtomicU64::new(0),
            slow_paths_ns: AtomicU64::new(0),
            spare_rings: SpareRings::default(),
            complaint: OnceBox::new(),
            state: AtomicU8::new(State::Running as u8),
            requested: AtomicU32::new(0),
            served: AtomicU32::new(0),
            parked_state: AtomicU8::new(State::Running as u8),
            flusher: (wiring().new_flusher)(),
            is_flushing: AtomicBool::new(false),
            is_given_up: AtomicBool::new(false),
            failure: Lock::new(None),
            failed: AtomicBool::new(false),
            warned: AtomicBool::new(false),
        }
    }

    #[cold]
    fn report_failure(&self) {
        if !self.warned.load(Ordering::Relaxed)
            && let Some(reason) = errno::keep(|| self.failure.with(Option::take))
        {
            self.warn(|| format!("{reason}; recording has stopped, and the program runs on"));
            // The program may be about to need the memory that the flusher gives back as it ends.
            if !self.is_given_up.load(Ordering::Relaxed) {
                self.await_flusher(SHORT_TIMEOUT, || false);
            }
        }
    }

    fn warn(&self, message: impl FnOnce() -> String) {
        if !self.warned.swap(true, Ordering::Relaxed) {
            errno::keep(|| warn(&message()));
        }
    }

    /// A thread has begun to drop events.
    pub fn warn_of_stall(&self) {
        self.warn(|| {
            "the flusher has stalled; the program runs on, and events are dropped and counted while that lasts".into()
        });
    }

    pub fn note_use_of_files(&self) {
        if !self.has_used_files.swap(true, Ordering::Relaxed) {
            self.work.notify();
        }
    }

    pub fn has_used_files(&self) -> bool {
        self.has_used_files.load(Ordering::Relaxed)
    }

    pub fn calls_began_ns(&self) -> Option<i64> {
        Some(self.calls_began_ns.load(Ordering::Relaxed)).filter(|&ns| ns != 0)
    }

    /// Whether this process speaks for the job, in warnings that every rank could give.
    pub fn is_first(&self) -> bool {
        self.world.get().is_none_or(|world| world.rank == 0)
    }

    /// Which counters this process can have.
    pub fn plan(&self) -> &Plan {
        self.plan.get_or_init(|| Box::new(Plan::probe(&settings::get().counters)))
    }

    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    pub fn remove_rings(&self) {
        self.ring_file.iter().for_each(RingFile::remove);
    }

    fn start_threads(&'static self) -> io::Result<()> {
        self.parked_state.store(State::Running as u8, Ordering::Relaxed);
        self.publish_state();
        self.is_flushing.store(true, Ordering::Relaxed);
        self.flusher.start().inspect_err(|_| self.flusher_has_ended())
    }

    /// The flusher calls this when it has ended or parked, and will write nothing more.
    pub fn flusher_has_ended(&self) {
        // Release: pairs with the Acquire in `has_flusher_ended`.
        self.is_flushing.store(false, Ordering::Release);
        self.progress.notify();
    }

    fn has_flusher_ended(&self) -> bool {
        // Acquire: pairs with the Release in `flusher_has_ended`.
        !self.is_flushing.load(Ordering::Acquire)
    }

    fn await_file(&self) {
        // Acquire: pairs with the flusher's Release store.
        self.await_flusher(SHORT_TIMEOUT, || self.has_file.load(Ordering::Acquire));
    }

    fn state(&self) -> State {
        State::from_repr(self.state.load(Ordering::Relaxed)).unwrap_or_default()
    }

    fn set_state(&self, state: State) {
        self.state.store(state as u8, Ordering::Relaxed);
        self.publish_state();
    }

    /// What the header should say.
    fn shown_state(&self) -> State {
        match (State::from_repr(self.parked_state.load(Ordering::Relaxed)).unwrap_or_default(), self.state()) {
            (_, State::Running | State::Finalized) if self.has_failed() => State::Stopped,
            (State::Running, state) | (state, _) => state,
        }
    }

    /// Puts the state into the file of rings, so that a process which ends before its header is written is not taken
    /// for killed.
    fn publish_state(&self) {
        self.ring_file.iter().for_each(|file| file.publish_state(self.shown_state()));
    }

    /// The flusher asks this before it looks at the rings, so its round takes in all that happened before the request.
    pub fn request(&self) -> Request {
        let is_last = life_cycle::is_over();
        // Acquire: pairs with the Release in `park`.
        let parks = !is_last && self.parked_state.load(Ordering::Acquire) != State::Running as u8;
        // Acquire: pairs with the Release in `announce`, so the flusher sees the asker's events.
        let number = self.requested.load(Ordering::Acquire);
        Request { state: self.shown_state(), number, is_last, parks }
    }

    /// Asks for all events so far to be written and the header changed to `state`, and waits for that. Returns whether
    /// it was done in time. If not, it is still done when the file system takes writes again.
    fn announce(&self, state: State, timeout: Duration) -> bool {
        self.set_state(state);
        // Release: pairs with the Acquire in `request`.
        let request = self.requested.fetch_add(1, Ordering::Release) + 1;
        // Acquire: pairs with the flusher's Release store.
        self.await_flusher(timeout, || self.served.load(Ordering::Acquire) >= request)
    }

    pub fn flush(&self, state: State) {
        self.announce(state, TIMEOUT);
        report_failure();
    }

    /// Makes the process a rank, and waits until the header says so. After an earlier kill, nothing would name the
    /// rank.
    pub fn join(&self, world: World) {
        self.world.get_or_init(|| Box::new(world));
        self.announce(State::Running, SHORT_TIMEOUT);
    }

    /// Wakes the flusher. Returns whether it has ended, or `done` has come true, in time.
    fn await_flusher(&self, timeout: Duration, done: impl Fn() -> bool) -> bool {
        thread::with_current(|thread| thread.channel.begin_flush_wait());
        self.work.notify();
        let in_time = self.progress.wait_until(timeout, || done() || self.has_flusher_ended());
        thread::with_current(|thread| thread.channel.end_flush_wait());
        in_time
    }

    /// Returns whether the flusher has ended in time. If not, the recording is given up.
    fn await_end_of_flusher(&self, timeout: Duration) -> bool {
        let timeout = if self.is_given_up.load(Ordering::Relaxed) { Duration::ZERO } else { timeout };
        let has_ended = self.await_flusher(timeout, || false);
        self.is_given_up.store(!has_ended, Ordering::Relaxed);
        has_ended
    }

    /// Has all events written, with `state` in the header, and ends our threads. Returns whether that was done in time.
    fn park(&self, state: State) -> bool {
        // Release: pairs with the Acquire in `request`.
        self.parked_state.store(state as u8, Ordering::Release);
        self.publish_state();
        let has_parked = self.await_end_of_flusher(TIMEOUT);
        if has_parked {
            self.flusher.join();
        } else {
            fail(format!("writing to {} has stalled", settings::get().dir.display()));
        }
        has_parked
    }

    fn final_state(&self) -> State {
        match self.state() {
            State::Aborted => State::Aborted,
            _ if self.has_failed() => State::Stopped,
            State::Running if self.world.get().is_some_and(World::is_mpi) => State::Aborted,
            _ => State::Exited,
        }
    }

    /// Makes the flusher's next round its last.
    pub fn ask_to_end(&self) {
        self.set_state(self.final_state());
        life_cycle::end();
    }

    /// Ends the recording, with no lock and no allocation. Returns whether all was written in time.
    fn end(&self, timeout: Duration) -> bool {
        if self.final_state() == State::Aborted {
            let is_asked = super::signals::is_handling_request_to_end();
            thread::mark(if is_asked { SymptomKind::ExitOnSignal } else { SymptomKind::Exit });
        }
        self.ask_to_end();
        let has_ended = self.await_end_of_flusher(timeout);
        if has_ended {
            self.remove_rings();
        }
        has_ended
    }

    /// Ends the recording in good order. Returns whether the flusher has ended.
    fn finish(&self) -> bool {
        let has_ended = self.end(TIMEOUT);
        report_failure();
        if !has_ended {
            let dir = settings::get().dir.display();
            self.warn(|| format!("writing to {dir} has stalled; the program ends before its trace is all written"));
        }
        has_ended
    }

    /// Ends the recording of a process that is about to end without running its handlers.
    pub fn leave_at_once(&self) {
        self.end(SHORT_TIMEOUT);
    }

    /// Has all events written as at the process's end, with no lock and no allocation, and then makes a `call` that
    /// should not return. If it does return, recording goes on.
    pub fn try_to_leave<T>(&self, call: impl FnOnce() -> T) -> T {
        let state = self.state();
        if self.announce(self.final_state(), SHORT_TIMEOUT) {
            // Nobody would be left to remove the file.
            self.remove_rings();
        }
        let result = call();
        if self.pid == std::process::id() {
            self.set_state(state);
        }
        result
    }
}
