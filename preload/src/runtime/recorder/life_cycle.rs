//! The life cycle of a process's recording: what moves it from one [`Stage`] to the next.
//!
//! Calls are recorded from when a probe first asks for that. Until then a process has no thread of ours and no file,
//! unless its [`Origin`] says that it is to be watched from its start.
//!
//! A *parked* recording has written all that it has, and has no threads of its own. It is parked when the last thread
//! that we know of ends, because a process ends only with its last thread, and its `exit` must run on a thread that
//! has the program's descriptors. If there are others after all, the same calls that start a recording resume it.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use once_cell::race::OnceBox;
use ranktrace_model::State;

use super::stage::{SharedStage, Stage};
use super::{Recorder, SHORT_TIMEOUT, fail, report_failure};
use crate::arch::PageAligned;
use crate::runtime::origin::{self, Origin};
use crate::runtime::shared_memory::RingFile;
use crate::runtime::warning::{self, describe, warn};
use crate::runtime::wiring::wiring;
use crate::runtime::{
    arena, clock, elf, errno, exits, jumps, modules, namespaces, own_stack, own_thread, resources, settings, signals,
    thread,
};

/// Alone in a page that the kernel zeroes in a child. A child made by `_Fork` or a raw `clone` runs no fork handler,
/// and would otherwise write to its parent's rings.
pub(super) static STAGE: PageAligned<SharedStage> = PageAligned(SharedStage::new());
/// Stored before the stage becomes `Recording`, and never freed.
pub(super) static RECORDER: AtomicPtr<Recorder> = AtomicPtr::new(null_mut());

/// The sum, over the threads whose end we will be told of, of `FIRST_THREAD` and `RECORDED_THREAD`. The first thread
/// counts whether or not it is recorded. All accesses are SeqCst: see [`expect_foreign_thread`].
static THREADS: AtomicUsize = AtomicUsize::new(0);
const FIRST_THREAD: usize = 1;
const RECORDED_THREAD: usize = 2;

#[inline(always)]
pub fn is_recording() -> bool {
    STAGE.0.is_recording()
}

/// True also while the process is only watched.
#[inline(always)]
pub fn is_collecting() -> bool {
    STAGE.0.is_collecting()
}

pub(super) fn is_over() -> bool {
    STAGE.0.get() == Stage::Over
}

pub(super) fn end() {
    STAGE.0.end();
}

pub fn current() -> Option<&'static Recorder> {
    // Acquire: pairs with the Release in `launch`.
    // SAFETY: a recorder is never freed.
    unsafe { RECORDER.load(Ordering::Acquire).as_ref() }
}

/// As [`current`], but not in a child made by `vfork` or a raw `clone`, which runs no fork handler.
pub fn of_this_process() -> Option<&'static Recorder> {
    // A sample in glibc's `getpid` would be taken for the program's own time.
    current().filter(|recorder| recorder.pid == rustix::process::getpid().as_raw_pid() as u32)
}

/// The library's constructor. Nothing may depend on it having run: other libraries' constructors come first, and call
/// hooks.
pub extern "C" fn on_load() {
    let load = || {
        prepare();
        count_first_thread();
        // These lookups take the dynamic linker's lock, so they are best made while the program holds none of its own.
        own_thread::real_create();
        elf::FIND_OBJECT.get();
        wiring().probes.iter().for_each(|probe| probe.on_load());
        watch_from_start();
    };
    // Otherwise each allocation would block signals for itself.
    errno::keep(|| signals::blocked(load));
}

fn watch_from_start() {
    let world = match own_stack::run(origin::of_this_process) {
        None | Some(Origin::Other) => return,
        Some(Origin::Command) => None,
        Some(Origin::Rank(world)) => Some(world),
    };
    change(Stage::Dormant, launch);
    if let Some(recorder) = current().filter(|_| STAGE.0.get() == Stage::Watching) {
        expect_thread();
        thread::register(recorder, None, 0);
    }
    if let Some(world) = world {
        start();
        current().inspect(|recorder| recorder.join(world));
    }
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
        namespaces::SYSCALL.get();

        // Registered so early, and for no object, it runs after the program's handlers and all libraries' destructors.
        // SAFETY: a preloaded library is never unloaded.
        unsafe { __cxa_atexit(at_exit, null_mut(), null_mut()) };
        // SAFETY: the handlers stay loaded too, and glibc calls the last one in a child only.
        unsafe {
            libc::pthread_atfork(Some(modules::before_fork), Some(modules::after_fork_in_parent), Some(in_child))
        };
    }
}

/// Starts or resumes the recording if that is due, and waits for the file: a kill before then would leave nothing.
#[inline(always)]
pub fn start() {
    if !is_recording() && start_without_waiting() {
        of_this_process().inspect(|recorder| errno::keep(|| recorder.await_file()));
    }
}

/// As [`start`], but the file may be made later. Returns whether this thread started or resumed the recording.
#[cold]
pub fn start_without_waiting() -> bool {
    // A thread that loses the race for a change goes round again, and then waits for the winner.
    loop {
        match STAGE.0.get() {
            Stage::Dormant if change(Stage::Dormant, || begin_calls(launch())) => return true,
            Stage::Dormant => {}
            // This may be the thread that is making a change, in a hook that the program's allocator has called. Or it
            // has ended, and runs the process's exit handlers: if our threads started and ended now, glibc would take
            // that for the end of the process, and flush the program's streams to descriptors that ours do not have.
            _ if thread::is_ignored() => return false,
            Stage::Watching if change(Stage::Watching, || begin_calls(Stage::Watching)) => {
                // That count begins with the calls.
                thread::with_current(|thread| thread.channel.uncontended_locks.set(0));
                return true;
            }
            Stage::Parked if change(Stage::Parked, || begin_calls(resume())) => return true,
            Stage::Watching | Stage::Parked => {}
            Stage::Changing if STAGE.0.await_change(SHORT_TIMEOUT) => {}
            Stage::Changing | Stage::Recording | Stage::Over => return false,
        }
    }
}

/// As [`SharedStage::change`], with signals blocked, hooks passing through and `work` on a stack of our own.
fn change(from: Stage, work: fn() -> Stage) -> bool {
    let next_stage = || {
        if from == Stage::Dormant && current().is_some() {
            // SAFETY: only a child that has run no fork handler is dormant with a recorder. It has one thread, since
            // starting another would have come here.
            unsafe { reset_after_fork() };
        }
        thread::unobserved(|| own_stack::run(work)).unwrap_or_else(|| {
            if current().is_none() {
                thread::unobserved(|| warn("the process is out of memory; the program runs untraced"));
            }
            Stage::Over
        })
    };
    signals::blocked(|| {
        let has_changed = STAGE.0.change(from, next_stage);
        if has_changed {
            report_failure();
        }
        has_changed
    })
}

fn launch() -> Stage {
    // ThreadSanitizer would see our memory accesses but not our synchronisation, and report false races.
    if elf::find(|object| object.symbol("__tsan_init")).is_some() {
        warn("the program is built with ThreadSanitizer, which tracing would mislead; it runs untraced");
        return Stage::Over;
    }
    prepare();
    let settings = settings::get();
    let clock = clock::choose(settings.clock);
    let mut key = 0;
    // SAFETY: `on_exit` takes what `thread::register` stores.
    if unsafe { libc::pthread_key_create(&mut key, Some(thread::on_exit)) } != 0 {
        warn("no thread-specific key is left; the program runs untraced");
        return Stage::Over;
    }
    let (page, bytes) = (&raw const STAGE as *mut c_void, size_of_val(&STAGE));
    // SAFETY: the page holds nothing else, and all zeros are a dormant `SharedStage`.
    let is_wiped_in_children = unsafe { rustix::mm::madvise(page, bytes, rustix::mm::Advice::LinuxWipeOnFork) }.is_ok();
    let recorder = Box::leak(Box::new(Recorder::new(key, clock)));
    recorder.ring_file = is_wiped_in_children.then(RingFile::create).flatten();
    wiring().probes.iter().for_each(|probe| probe.on_launch());
    // Release: pairs with the Acquire in `current`.
    RECORDER.store(recorder, Ordering::Release);
    resume()
}

fn resume() -> Stage {
    let Some(recorder) = current() else { return Stage::Over };
    match recorder.start_threads() {
        Ok(()) => running_stage(recorder),
        Err(error) => {
            fail(format!("cannot start a thread ({})", describe(&error)));
            recorder.remove_rings();
            Stage::Over
        }
    }
}

fn running_stage(recorder: &Recorder) -> Stage {
    if recorder.calls_began_ns().is_some() { Stage::Recording } else { Stage::Watching }
}

fn complain_of_settings(recorder: &Recorder) {
    let settings = settings::get();
    if !settings.is_later_rank {
        settings.complaints.iter().for_each(|complaint| warn(complaint));
        if settings.clock.is_some_and(|wanted| wanted != recorder.clock) {
            warn("RANKTRACE_CLOCK=tsc is ignored, because the kernel does not use the TSC as its own clock");
        }
    }
}

fn begin_calls(stage: Stage) -> Stage {
    let Some(recorder) = current().filter(|_| stage == Stage::Watching) else { return stage };
    complain_of_settings(recorder);

    recorder.calls_began_ns.store(clock::monotonic_ns(), Ordering::Relaxed);
    recorder.work.notify();
    Stage::Recording
}

/// A thread is about to be created and recorded, by one that is being recorded.
pub fn expect_thread() {
    THREADS.fetch_add(RECORDED_THREAD, Ordering::SeqCst);
}

/// As [`expect_thread`], for this thread, whose creation was not seen. Returns whether it may be recorded. Either it
/// sees that the recording is being parked, or the thread that parks it sees this one.
pub fn expect_foreign_thread() -> bool {
    expect_thread();
    let is_recording = STAGE.0.get() == Stage::Recording;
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
    fn park() -> Stage {
        match current() {
            Some(recorder) if THREADS.load(Ordering::SeqCst) != 0 => running_stage(recorder),
            // The process most likely ends now, and no thread can be started for its last flush once it has.
            Some(recorder) if recorder.park(recorder.final_state()) => Stage::Parked,
            _ => Stage::Over,
        }
    }
    if THREADS.fetch_sub(thread, Ordering::SeqCst) == thread
        && let Some(recorder) = of_this_process()
    {
        end_our_threads(recorder, park);
    }
}

/// Parks the recording by `park`. If it is over already, waits for its last flush and joins our threads instead.
fn end_our_threads(recorder: &Recorder, park: fn() -> Stage) {
    if !change(running_stage(recorder), park) && is_over() {
        errno::keep(|| recorder.finish().then(|| recorder.flusher.join()));
    }
}

/// Counts this thread as the process's first. While it lives the recording is not parked, even if it meets no hook.
fn count_first_thread() {
    static KEY: OnceBox<Option<libc::pthread_key_t>> = OnceBox::new();
    unsafe extern "C" fn ended(pid: *mut c_void) {
        // A child that has run no fork handler still holds its parent's value.
        if pid as usize == std::process::id() as usize {
            if !thread::is_recorded() {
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
    fn park() -> Stage {
        // The threads may be refused in the new namespace, and the trace must then say that the process ran on.
        if current().is_some_and(|recorder| recorder.park(State::Stopped)) { Stage::Parked } else { Stage::Over }
    }
    let recorder = of_this_process()?;
    let this_thread = if thread::is_recorded() { RECORDED_THREAD } else { 0 };
    if THREADS.load(Ordering::SeqCst) & !FIRST_THREAD != this_thread {
        return None;
    }
    end_our_threads(recorder, park);
    let result = work();
    change(Stage::Parked, resume);
    Some(result)
}

extern "C" fn at_exit(_: *mut c_void) {
    if let Some(recorder) = of_this_process() {
        errno::keep(|| wiring().probes.iter().for_each(|probe| probe.before_exit()));
        thread::before_process_exit();
        errno::keep(|| recorder.finish());
        // A process that made no call may be a wrapper, whose command has complained already.
        if recorder.calls_began_ns().is_none() && resources::children_cpu_ns() == 0 {
            errno::keep(|| complain_of_settings(recorder));
        }
        // One rank warns for the job. The report has the complaints of all ranks.
        if let Some(complaint) = recorder.complaint.get().filter(|_| recorder.is_first()) {
            errno::keep(|| warn(complaint));
        }
    }
}

unsafe extern "C" fn in_child() {
    // SAFETY: glibc calls this in a new child, which has one thread.
    unsafe { reset_after_fork() };
    STAGE.0.reset_after_fork();
}

/// Forgets all that belongs to the parent's recording.
///
/// # Safety
/// This is the only thread of a child process.
unsafe fn reset_after_fork() {
    // SAFETY: there is no other thread, and our allocator never forks.
    unsafe { arena::reset_after_fork() };
    wiring().probes.iter().for_each(|probe| probe.after_fork());
    modules::after_fork_in_child();
    thread::after_fork();
    RECORDER.store(null_mut(), Ordering::Relaxed);
    THREADS.store(0, Ordering::SeqCst);
    count_first_thread();
}
