//! The life of a process's recording: dormant, recording, parked, over. A forked child is dormant again.
//!
//! It starts at the first MPI call, `pthread_create` or mark, so a process that makes none gets no thread and no file.
//!
//! A *parked* recording has written all that it has, and has no threads of its own. It is parked when the last thread
//! that we know of ends, because a process ends only with its last thread, and its `exit` must run on a thread that
//! has the program's descriptors. If there are others after all, the same calls that start a recording resume it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize, Ordering};

use once_cell::race::OnceBox;
use ranktrace_model::State;

use super::{PATIENCE, Recorder, fail, report_failure};
use crate::probes::mpi;
use crate::probes::pthread::locks;
use crate::runtime::shared_memory::RingFile;
use crate::runtime::wakeup::Wakeup;
use crate::runtime::warning::{self, describe, warn};
use crate::runtime::{arena, clock, elf, exits, jumps, modules, own_stack, settings, signals, thread};

const DORMANT: u8 = 0;
/// One thread is starting, parking or resuming the recording.
const CHANGING: u8 = 1;
const RECORDING: u8 = 2;
const OVER: u8 = 3;
const PARKED: u8 = 4;

/// A page that the kernel zeroes in a child. One made by `_Fork` or a raw `clone` runs no fork handler, and would write
/// to its parent's rings.
#[repr(align(4096))]
struct Life(AtomicU8);

static LIFE: Life = Life(AtomicU8::new(DORMANT));
/// Rung when `LIFE` has ceased to be `CHANGING`.
static CHANGED: Wakeup = Wakeup::new();
/// Stored before `LIFE` becomes `RECORDING`, and never freed.
static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());

/// The sum, over the threads whose end we will be told of, of `FIRST_THREAD` and `RECORDED_THREAD`. The first thread
/// counts whether or not it is recorded. SeqCst, as is `LIFE` where a recording is parked: see [`expect_stranger`].
static THREADS: AtomicUsize = AtomicUsize::new(0);
const FIRST_THREAD: usize = 1;
const RECORDED_THREAD: usize = 2;

#[inline(always)]
pub fn is_recording() -> bool {
    LIFE.0.load(Ordering::Relaxed) == RECORDING
}

/// Whether the flusher should write its last.
pub fn is_over() -> bool {
    // Acquire: pairs with the Release in `end`.
    LIFE.0.load(Ordering::Acquire) == OVER
}

pub(super) fn end() {
    // Release: pairs with the Acquire in `is_over`.
    LIFE.0.store(OVER, Ordering::Release);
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

/// Does what must happen before the program has threads or changes its environment, and what must happen only once.
pub fn prepare() {
    unsafe extern "C" {
        fn __cxa_atexit(handler: extern "C" fn(*mut c_void), argument: *mut c_void, object: *mut c_void) -> c_int;
    }
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if !PREPARED.swap(true, Ordering::Relaxed) {
        // Rust's default hook would read the environment, and write to the program's standard error.
        std::panic::set_hook(Box::new(|panic| {
            let place = panic.location().map_or_else(String::new, |place| format!(" at {place}"));
            fail(format!("the recorder met an internal error{place}"));
        }));
        settings::get();
        warning::original_stderr();
        // The first reading looks up glibc's `clock_gettime`, which takes a lock that a later hook should not.
        clock::monotonic_ns();
        exits::prepare();
        jumps::prepare();

        // Registered so early, and for no object, it runs after the program's handlers and all libraries' destructors.
        // SAFETY: a preloaded library is never unloaded.
        unsafe { __cxa_atexit(at_exit, null_mut(), null_mut()) };
        // SAFETY: as above.
        unsafe { libc::pthread_atfork(Some(modules::before_fork), Some(modules::after_fork), Some(in_child)) };
    }
}

/// Starts or resumes the recording if that is due, and waits for the file: a kill before then would leave nothing.
#[inline(always)]
pub fn start() {
    if !is_recording() && start_without_waiting() {
        of_this_process().inspect(|recorder| thread::keeping_errno(|| recorder.await_file()));
    }
}

/// Returns whether it was due. The file can be made while MPI starts: [`Recorder::join`] waits for it.
#[cold]
pub fn start_without_waiting() -> bool {
    match LIFE.0.load(Ordering::Relaxed) {
        DORMANT => change(DORMANT, launch),
        // A thread that has ended may be running the process's exit handlers. If ours then ended, glibc would take
        // that for the end of the process, and flush the program's streams to descriptors that ours do not have.
        PARKED if !thread::is_ignored() => change(PARKED, resume),
        // This may be the thread that makes the change, in a hook that the program's allocator has called.
        CHANGING if !thread::is_ignored() => {
            let has_changed = || LIFE.0.load(Ordering::Relaxed) != CHANGING;
            CHANGED.wait_until(PATIENCE / 5, has_changed) && start_without_waiting()
        }
        _ => false,
    }
}

/// If the recording's life is `from`, runs `work`, which returns the new life. Returns whether this thread made a
/// change. One that loses the race to start or resume the recording waits for the winner.
fn change(from: u8, work: fn() -> u8) -> bool {
    signals::blocked(|| {
        let is_ours = LIFE.0.compare_exchange(from, CHANGING, Ordering::SeqCst, Ordering::SeqCst).is_ok();
        if is_ours {
            if current().is_some() && from == DORMANT {
                // This is a child that has run no fork handler.
                disinherit();
            }
            let life = thread::unobserved(|| own_stack::run(work)).unwrap_or_else(|| {
                if current().is_none() {
                    thread::unobserved(|| warn("the process is out of memory; the program runs untraced"));
                }
                OVER
            });
            // The flusher may have failed already.
            let _ = LIFE.0.compare_exchange(CHANGING, life, Ordering::SeqCst, Ordering::SeqCst);
            CHANGED.ring();
            report_failure();
        }
        is_ours
    }) || (from != RECORDING && start_without_waiting())
}

fn launch() -> u8 {
    // It would see our memory accesses but not our synchronisation, and fail the program for the races it inferred.
    if elf::find(|object| object.symbol("__tsan_init")).is_some() {
        warn("the program is built with ThreadSanitizer, which tracing would mislead; it runs untraced");
        return OVER;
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
        return OVER;
    }
    // SAFETY: the page holds nothing else, and zero is a state of life.
    let is_wiped_in_children = unsafe {
        rustix::mm::madvise(&raw const LIFE as *mut _, size_of::<Life>(), rustix::mm::Advice::LinuxWipeOnFork)
    }
    .is_ok();
    let recorder = Box::leak(Box::new(Recorder::new(key, clock)));
    recorder.ring_file = is_wiped_in_children.then(RingFile::create).flatten();
    // Release: pairs with the Acquire in `current`.
    RECORDER.store(recorder, Ordering::Release);
    resume()
}

fn resume() -> u8 {
    let Some(recorder) = current() else { return OVER };
    match recorder.start_threads() {
        Ok(()) => RECORDING,
        Err(error) => {
            fail(format!("cannot start a thread ({})", describe(&error)));
            recorder.remove_rings();
            OVER
        }
    }
}

/// A thread is about to be created and recorded, by one that is being recorded.
pub fn expect_thread() {
    THREADS.fetch_add(RECORDED_THREAD, Ordering::SeqCst);
}

/// As [`expect_thread`], for this thread, whose creation was not seen. Returns whether it may be recorded. Either it
/// sees that the recording is being parked, or the thread that parks it sees this one.
pub fn expect_stranger() -> bool {
    expect_thread();
    let is_recording = LIFE.0.load(Ordering::SeqCst) == RECORDING;
    if !is_recording {
        thread_gone();
    }
    is_recording
}

/// An expected thread has ended, or never began.
pub fn thread_gone() {
    count_out(RECORDED_THREAD);
}

fn count_out(thread: usize) {
    fn park() -> u8 {
        match current() {
            _ if THREADS.load(Ordering::SeqCst) != 0 => RECORDING,
            // The process most likely ends now, and no thread can be started for its last flush once it has.
            Some(recorder) if recorder.park(recorder.final_state()) => PARKED,
            _ => OVER,
        }
    }
    if THREADS.fetch_sub(thread, Ordering::SeqCst) == thread
        && let Some(recorder) = of_this_process()
    {
        end_our_threads(recorder, park);
    }
}

/// Parks the recording by `park`. If it is over already, waits for its last flush and joins our threads instead.
fn end_our_threads(recorder: &Recorder, park: fn() -> u8) {
    if !change(RECORDING, park) && is_over() {
        thread::keeping_errno(|| recorder.finish().then(|| recorder.join_threads()));
    }
}

/// For a process's first thread. While that lives the recording is not parked, even if it never meets a hook.
pub fn await_end_of_this_thread() {
    static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
    unsafe extern "C" fn ended(pid: *mut c_void) {
        // A child that has run no fork handler still holds its parent's value.
        if pid as usize == std::process::id() as usize {
            if thread::current().is_none() {
                thread::ignore();
            }
            count_out(FIRST_THREAD);
        }
    }
    let mut key = 0;
    // SAFETY: `ended` takes any value.
    let create = || Box::new((unsafe { libc::pthread_key_create(&mut key, Some(ended)) } == 0).then_some(key));
    let pid = std::process::id() as usize as *const c_void;
    // SAFETY: the key has been created.
    if KEY.get_or_init(create).is_some_and(|key| unsafe { libc::pthread_setspecific(key, pid) } == 0) {
        THREADS.fetch_or(FIRST_THREAD, Ordering::SeqCst);
    }
}

/// Runs `work` while the process has none of our threads. `None` if it would have other threads all the same.
pub fn without_our_threads<T>(work: impl FnOnce() -> T) -> Option<T> {
    fn park() -> u8 {
        // The threads may be refused in the new namespace, and the trace must then say that the process ran on.
        if current().is_some_and(|recorder| recorder.park(State::Stopped)) { PARKED } else { OVER }
    }
    let recorder = of_this_process()?;
    let this_thread = if thread::current().is_some() { RECORDED_THREAD } else { 0 };
    if THREADS.load(Ordering::SeqCst) & !FIRST_THREAD != this_thread {
        return None;
    }
    end_our_threads(recorder, park);
    let result = work();
    change(PARKED, resume);
    Some(result)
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
    THREADS.store(0, Ordering::SeqCst);
    await_end_of_this_thread();
}
