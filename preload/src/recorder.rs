//! The life of a process's recording: dormant, starting, recording, over. A forked child is dormant again.
//!
//! It starts at the first MPI call, `pthread_create` or mark, so a process that makes none gets no thread and no file.

use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crossbeam_queue::SegQueue;
use once_cell::race::OnceBox;
use ranktrace_digest::Pair;
use ranktrace_perf::counters::Plan;
use ranktrace_schema::settings::{Clock, is_launcher};
use ranktrace_schema::{State, World};

use crate::bell::Bell;
use crate::channel::Channel;
use crate::shared_memory::RingFile;
use crate::warning::warn;
use crate::{arch, arena, clock, elf, flusher, locks, modules, mpi, pthread, settings, thread, warning};

/// How long the program waits for the trace to be written, at `MPI_Finalize` and at its exit.
const PATIENCE: Duration = Duration::from_secs(5);

const DORMANT: u8 = 0;
const STARTING: u8 = 1;
const RECORDING: u8 = 2;
const OVER: u8 = 3;

/// A page that the kernel zeroes in a child. One made by `_Fork` or a raw `clone` runs no fork handler, and would write
/// to its parent's rings.
#[repr(align(4096))]
struct Life(AtomicU8);

static LIFE: Life = Life(AtomicU8::new(DORMANT));
/// Stored before `LIFE` becomes `RECORDING`, and never freed.
static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());

pub struct Recorder {
    pub key: libc::pthread_key_t,
    pub clock: Clock,
    pub origin: Pair,
    pub wall_origin_ns: i64,
    pid: u32,
    pub ring_file: Option<RingFile>,
    /// How many rings have been placed in it.
    serials: AtomicU64,
    /// The channels of threads that the flusher has not met yet.
    pub new_channels: SegQueue<&'static Channel>,
    /// Rung for the flusher.
    pub wake: Bell,
    /// Rung by the flusher, when it has made room in the rings or served a request.
    pub progress: Bell,
    /// Whether the file exists, with a checkpoint from which the rings can be read.
    pub has_file: AtomicBool,
    pub world: OnceBox<World>,
    pub thread_multiple: AtomicBool,
    plan: OnceBox<Plan>,
    pub registry: mpi::Registry,
    /// How many marks came while their thread could not record.
    pub skipped_marks: AtomicU64,
    /// What was wrong with the program's marks, from the flusher's last round.
    pub complaint: OnceBox<String>,
    /// What the header should say once all that is in the rings has been written.
    state: AtomicU8,
    /// The number of such flushes asked for, and of those done: `u32::MAX` once the flusher has ended.
    requested: AtomicU32,
    pub served: AtomicU32,
    /// The program's threads that are running or about to.
    threads: AtomicUsize,
    flusher: AtomicUsize,
    /// Why recording ended early, until a thread with a standard error has said so.
    failure: Mutex<Option<Cow<'static, str>>>,
    failed: AtomicBool,
    /// Trouble with the trace gets one warning in all.
    warned: AtomicBool,
}

#[inline(always)]
pub fn is_recording() -> bool {
    LIFE.0.load(Ordering::Relaxed) == RECORDING
}

pub fn current() -> Option<&'static Recorder> {
    // Acquire: pairs with the Release in `launch`.
    // SAFETY: a recorder is never freed.
    unsafe { RECORDER.load(Ordering::Acquire).as_ref() }
}

/// As [`current`], but not in a child made by `vfork` or a raw `clone`, which runs no fork handler.
pub fn of_this_process() -> Option<&'static Recorder> {
    current().filter(|recorder| recorder.pid == std::process::id())
}

/// Does what must happen before the program changes its environment, and what must happen only once.
pub fn prepare() {
    unsafe extern "C" {
        fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, object: *mut c_void) -> c_int;
    }
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if !PREPARED.swap(true, Ordering::Relaxed) {
        settings::get();
        warning::original_stderr();

        // Registered so early, and for no object, it runs after the program's handlers and all libraries' destructors.
        // SAFETY: a preloaded library is never unloaded.
        unsafe { __cxa_atexit(at_exit, null_mut(), null_mut()) };
        // SAFETY: as above.
        unsafe { libc::pthread_atfork(Some(modules::before_fork), Some(modules::after_fork), Some(in_child)) };
    }
}

/// Starts recording, unless that has been tried, and waits for the file: a kill before then would leave nothing.
#[inline(always)]
pub fn start() {
    if start_without_waiting() {
        await_file();
    }
}

/// Returns whether it had not been tried. The file can be made while MPI starts: [`Recorder::join`] waits for it.
#[inline(always)]
pub fn start_without_waiting() -> bool {
    (LIFE.0.load(Ordering::Relaxed) == DORMANT).then(start_once).is_some()
}

#[cold]
fn await_file() {
    if let Some(recorder) = current() {
        // Acquire: pairs with the flusher's Release stores.
        let is_settled = || recorder.has_file.load(Ordering::Acquire) || recorder.served.load(Ordering::Acquire) > 0;
        thread::keeping_errno(|| recorder.progress.wait_until(PATIENCE / 5, is_settled));
    }
}

#[cold]
fn start_once() {
    if LIFE.0.compare_exchange(DORMANT, STARTING, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
        if current().is_some() {
            // The child has run no fork handler.
            disinherit();
        }
        let life = if thread::unobserved(launch) { RECORDING } else { OVER };
        // The flusher may have failed already.
        let _ = LIFE.0.compare_exchange(STARTING, life, Ordering::Relaxed, Ordering::Relaxed);
    }
}

fn launch() -> bool {
    let program = std::fs::read_link("/proc/thread-self/exe").unwrap_or_default();
    if program.file_name().is_some_and(|name| is_launcher(&name.to_string_lossy())) {
        return false;
    }
    // It would see our memory accesses but not our synchronisation, and fail the program for the races it inferred.
    if elf::find(|object| object.symbol("__tsan_init")).is_some() {
        warn("the program is built with ThreadSanitizer, which tracing would mislead; it runs untraced");
        return false;
    }
    prepare();
    let settings = settings::get();
    let clock = clock::choose(settings.clock);
    if !settings::is_later_rank() {
        settings.complaints.iter().for_each(|complaint| warn(complaint));
        if settings.clock.is_some_and(|wanted| wanted != clock) {
            warn("RANKTRACE_CLOCK=tsc is ignored, because the kernel does not use the TSC as its own clock");
        }
    }
    let mut key = 0;
    // SAFETY: `farewell` takes what `thread::adopt` stores.
    if unsafe { libc::pthread_key_create(&mut key, Some(thread::farewell)) } != 0 {
        warn("no thread-specific key is left; the program runs untraced");
        return false;
    }
    // SAFETY: the page holds nothing else, and zero is a state of life.
    let is_wiped_in_children = unsafe {
        rustix::mm::madvise(&raw const LIFE as *mut _, size_of::<Life>(), rustix::mm::Advice::LinuxWipeOnFork)
    }
    .is_ok();
    let recorder = Box::leak(Box::new(Recorder {
        key,
        clock,
        origin: clock::pair(),
        wall_origin_ns: clock::wall_ns(),
        pid: std::process::id(),
        ring_file: is_wiped_in_children.then(RingFile::create).flatten(),
        serials: AtomicU64::new(0),
        new_channels: SegQueue::new(),
        wake: Bell::default(),
        progress: Bell::default(),
        has_file: AtomicBool::new(false),
        world: OnceBox::new(),
        thread_multiple: AtomicBool::new(false),
        plan: OnceBox::new(),
        registry: mpi::Registry::default(),
        skipped_marks: AtomicU64::new(0),
        complaint: OnceBox::new(),
        state: AtomicU8::new(State::Running as u8),
        requested: AtomicU32::new(0),
        served: AtomicU32::new(0),
        threads: AtomicUsize::new(0),
        flusher: AtomicUsize::new(0),
        failure: Mutex::new(None),
        failed: AtomicBool::new(false),
        warned: AtomicBool::new(false),
    }));
    // Release: pairs with the Acquire in `current`.
    RECORDER.store(recorder, Ordering::Release);
    match pthread::spawn_unseen(run_flusher) {
        Ok(flusher) => recorder.flusher.store(flusher as usize, Ordering::Relaxed),
        Err(error) => {
            RECORDER.store(null_mut(), Ordering::Relaxed);
            recorder.ring_file.iter().for_each(RingFile::remove);
            warn(&format!("cannot start a thread ({error}); the program runs untraced"));
            return false;
        }
    }
    true
}

extern "C-unwind" fn run_flusher(_: *mut c_void) -> *mut c_void {
    thread::ignore();
    arch::mask_float_traps();
    if let Some(recorder) = current() {
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| flusher::run(recorder))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => fail(error),
            Err(_) => fail("the flusher met an internal error"),
        }
        recorder.ring_file.iter().for_each(RingFile::remove);
        // Release: pairs with the Acquire in `Recorder::await_request`.
        recorder.served.store(u32::MAX, Ordering::Release);
        recorder.progress.ring();
    }
    null_mut()
}

/// Ends the recording. Safe anywhere, in the allocator too; the warning comes later.
pub fn fail(reason: impl Into<Cow<'static, str>>) {
    LIFE.0.store(OVER, Ordering::Relaxed);
    if let Some(recorder) = current()
        && !recorder.failed.swap(true, Ordering::Relaxed)
    {
        *recorder.failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason.into());
    }
}

/// Gives the warning that is due, if one is. For the program's threads only.
#[inline(always)]
pub fn report_failure() {
    if let Some(recorder) = current().filter(|recorder| recorder.failed.load(Ordering::Relaxed)) {
        recorder.report_failure();
    }
}

extern "C" fn at_exit(_: *mut c_void) {
    if let Some(recorder) = of_this_process() {
        thread::last_words();
        thread::keeping_errno(|| recorder.finish());
        // The report has those of all ranks.

        if let Some(complaint) = recorder.complaint.get().filter(|_| recorder.is_first()) {
            thread::keeping_errno(|| warn(complaint));
        }
    }
}

unsafe extern "C" fn in_child() {
    disinherit();
    LIFE.0.store(DORMANT, Ordering::Relaxed);
}

/// For the only thread of a child.
fn disinherit() {
    // SAFETY: a child has one thread, and `fork` is not called from our allocator.
    unsafe { arena::reset_after_fork() };
    // A child of a rank may use its parent's MPI, but is no rank.
    if current().is_some_and(|recorder| recorder.world.get().is_some()) {
        mpi::disown();
    }
    locks::forget_waiters();
    modules::in_child();
    thread::forget();
    RECORDER.store(null_mut(), Ordering::Relaxed);
}

impl Recorder {
    #[cold]
    fn report_failure(&self) {
        let reason = self.failure.try_lock().ok().and_then(|mut failure| failure.take());
        if let Some(reason) = reason {
            self.warn(&format!("{reason}; recording has stopped, and the program runs on"));
        }
    }

    fn warn(&self, message: &str) {
        if !self.warned.swap(true, Ordering::Relaxed) {
            thread::keeping_errno(|| warn(message));
        }
    }

    /// A thread has begun to drop events.
    pub fn warn_of_stall(&self) {
        let dir = settings::get().dir.display();
        self.warn(&format!(
            "writing to {dir} has stalled; the program runs on, and events are dropped and counted while that lasts"
        ));
    }

    /// Whether this process speaks for the job, in warnings that every rank could give.
    pub fn is_first(&self) -> bool {
        self.world.get().is_none_or(|world| world.rank == 0)
    }

    pub fn next_serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Which counters this process can have.
    pub fn plan(&self) -> &Plan {
        self.plan.get_or_init(|| Box::new(Plan::probe(&settings::get().counters)))
    }

    pub fn expect_thread(&self) {
        self.threads.fetch_add(1, Ordering::Relaxed);
    }

    /// An expected thread has ended, or never began. The last takes the flusher with it: the process ends only when
    /// all threads have, and its `exit` must run on a thread that has the program's descriptors.
    pub fn thread_gone(&self) {
        if self.threads.fetch_sub(1, Ordering::AcqRel) == 1 && self.finish() {
            pthread::join_unseen(self.flusher.swap(0, Ordering::Relaxed) as libc::pthread_t);
        }
    }

    fn state(&self) -> State {
        let stored = self.state.load(Ordering::Relaxed);
        [State::Finalized, State::Exited, State::Aborted]
            .into_iter()
            .find(|&state| state as u8 == stored)
            .unwrap_or_default()
    }

    /// The state that the header should show, and the number of the request that this answers.
    pub fn request(&self) -> (State, u32) {
        // Acquire: pairs with the Release in `announce`, so the flusher sees the asker's events.
        let requested = self.requested.load(Ordering::Acquire);
        let state = match self.state() {
            State::Running | State::Finalized if self.has_failed() => State::Stopped,
            state => state,
        };
        (state, requested)
    }

    /// Asks for all events so far to be written, and the header changed to `state`. Returns the request's number.
    fn announce(&self, state: State) -> u32 {
        self.state.store(state as u8, Ordering::Relaxed);
        // Release: pairs with the Acquire in `request`.
        let request = self.requested.fetch_add(1, Ordering::Release) + 1;
        self.wake.ring();
        request
    }

    /// As [`Recorder::announce`], and waits for it.
    pub fn flush(&self, state: State) {
        self.insist_on(self.announce(state), PATIENCE);
    }

    /// Has the header name the rank before it goes on: if it were killed first, nothing would say which it was.
    pub fn join(&self, world: World) {
        self.world.get_or_init(|| Box::new(world));
        self.await_request(self.announce(State::Running), PATIENCE / 5);
    }

    /// As [`Recorder::await_request`], but gives up the recording if the request is not served.
    fn insist_on(&self, request: u32, patience: Duration) -> bool {
        let served = self.await_request(request, patience);
        if !served {
            fail(format!("writing to {} has stalled", settings::get().dir.display()));
        }
        report_failure();
        served
    }

    /// Returns whether it was served in time.
    fn await_request(&self, request: u32, patience: Duration) -> bool {
        let excused = thread::current().map(|thread| &thread.channel.excused);
        if let Some([latest, earlier]) = excused {
            earlier.iter().zip(latest).for_each(|(earlier, latest)| earlier.set(latest.get()));
            latest[0].set(clock::monotonic_ns() as u64);
            latest[1].set(u64::MAX);
        }
        // Acquire: pairs with the flusher's Release stores.
        let served = self.progress.wait_until(patience, || self.served.load(Ordering::Acquire) >= request);
        excused.inspect(|[latest, _]| latest[1].set(clock::monotonic_ns() as u64));
        served
    }

    /// Whether the flusher should write its last.
    pub fn is_over(&self) -> bool {
        // Acquire: pairs with the Release in `finish`.
        LIFE.0.load(Ordering::Acquire) == OVER
    }

    fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    /// Ends the recording in good order. Returns whether the flusher has ended.
    fn finish(&self) -> bool {
        // A flusher that has kept us waiting once does not get a second chance.
        let patience = if self.has_failed() { PATIENCE / 10 } else { PATIENCE };
        self.ask_to_finish();
        self.insist_on(u32::MAX, patience)
    }

    /// Has all written as at the process's end, with no lock and no allocation. Unless the end is `certain`, recording
    /// goes on, and the next flush shows the process as it was.
    pub fn leave_quietly(&self, certain: bool) {
        let state = self.state();
        let request = if certain {
            self.ask_to_finish();
            u32::MAX
        } else {
            self.announce(self.final_state())
        };
        self.progress.wait_until(PATIENCE / 5, || self.served.load(Ordering::Relaxed) >= request);
        if !certain {
            self.state.store(state as u8, Ordering::Relaxed);
        }
    }

    fn final_state(&self) -> State {
        match self.state() {
            state if self.has_failed() => state,
            State::Running if self.world.get().is_some() => State::Aborted,
            State::Aborted => State::Aborted,
            _ => State::Exited,
        }
    }

    fn ask_to_finish(&self) {
        self.state.store(self.final_state() as u8, Ordering::Relaxed);
        // Release: pairs with the Acquire in `is_over`.
        LIFE.0.store(OVER, Ordering::Release);
        self.wake.ring();
    }
}
