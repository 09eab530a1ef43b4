//! What the library keeps for each thread, from its registration to its exit.

mod call_stack;
mod guards;
#[cfg(test)]
pub mod tests;

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::ops::Range;

use ranktrace_model::function::Paradigm;
use ranktrace_model::ledger::{Symptom, SymptomKind};
use ranktrace_ring::slot::Slot;

use crate::arch::{self, ThreadWord};
use crate::runtime::channel::Channel;
use crate::runtime::paths::{Anchor, Paths};
use crate::runtime::recorder::{self, Recorder};
use crate::runtime::ring_writer::RingWriter;
use crate::runtime::wiring::{Local, wiring};
use crate::runtime::{clock, errno, own_stack};
use call_stack::CallStack;

pub use guards::{CloseCall, InCall, InTracer};

/// The thread word of a thread that no hook has met yet. Any other but `IGNORED` is the address of its [`Thread`].
const UNSEEN: usize = 0;
/// The thread word of our own threads, of those that a hidden call made, and of one that is being set up or has ended.
const IGNORED: usize = 1;

/// A recorded thread. `L` is what the probes keep for it: they know its type, and the runtime does not.
pub struct Thread<L: ?Sized = dyn Local> {
    calls: CallStack,
    stack: Range<usize>,
    errno: &'static Cell<c_int>,
    /// How often [`on_exit`] has run.
    exit_rounds: Cell<u8>,
    pub tid: i32,
    pub channel: &'static Channel,
    /// Belongs to the hook that holds an [`InTracer`].
    state: UnsafeCell<ThreadState<L>>,
}

pub struct ThreadState<L: ?Sized> {
    pub ring: RingWriter,
    pub paths: Paths,
    pub recorder: &'static Recorder,
    pub probes: L,
}

#[inline(always)]
fn address() -> Option<usize> {
    Some(ThreadWord::THREAD.get()).filter(|word| !matches!(*word, UNSEEN | IGNORED))
}

/// This thread, if it is being recorded.
///
/// # Safety
/// `L` is the type that the wiring was made with. The reference is not kept beyond the calling hook.
#[inline(always)]
pub unsafe fn current<'hook, L>() -> Option<&'hook Thread<L>> {
    // SAFETY: a `Thread` is freed only at its thread's exit, when no hook is running.
    address().map(|address| unsafe { &*(address as *const Thread<L>) })
}

/// Tells the reader of the dead process how this thread has ended it, unless its call is known to be wrong.
pub fn mark(kind: SymptomKind) {
    with_current(|thread| {
        let word = &thread.channel.header.symptom;
        if word.get() == 0 {
            word.set(Symptom::of(kind).to_word());
        }
    });
}

/// Runs `work` if this thread is being recorded.
pub fn with_current<T>(work: impl FnOnce(&Thread) -> T) -> Option<T> {
    // SAFETY: a `Thread` is freed only at its thread's exit, which cannot come before `work` has ended.
    address().map(|address| work(unsafe { &*(wiring().thread_at)(address) }))
}

pub fn is_recorded() -> bool {
    address().is_some()
}

/// Starts to record this thread if its creation was not seen and no hook has met it yet.
#[inline(always)]
pub fn register_if_foreign() {
    #[cold]
    fn register_foreign() {
        if let Some(recorder) = recorder::current().filter(|_| recorder::expect_foreign_thread()) {
            register(recorder, None, 0);
        }
    }
    if ThreadWord::THREAD.get() == UNSEEN && recorder::is_recording() {
        register_foreign();
    }
}

/// Lets this thread's hooks pass through from now on.
pub fn ignore() {
    ThreadWord::THREAD.set(IGNORED);
}

pub fn is_ignored() -> bool {
    ThreadWord::THREAD.get() == IGNORED
}

/// In the child of a `fork`, the thread's ring is its parent's. Calls that were under way are not recorded further.
pub(super) fn after_fork() {
    with_current(|thread| thread.channel.leave_to_parent());
    ThreadWord::THREAD.set(UNSEEN);
}

/// Runs `work` with this thread's hooks passing through, and keeps `errno`.
pub fn unobserved<T>(work: impl FnOnce() -> T) -> T {
    let word = ThreadWord::THREAD.get();
    ignore();
    let result = errno::keep(work);
    ThreadWord::THREAD.set(word);
    result
}

/// The size of the stack that a thread with these attributes gets.
pub fn stack_size(attributes: Option<&libc::pthread_attr_t>) -> usize {
    let mut size = 0;
    // SAFETY: zeros are attributes with nothing set, for which glibc gives its default.
    unsafe { libc::pthread_attr_getstacksize(attributes.unwrap_or(&std::mem::zeroed()), &mut size) };
    size
}

/// The addresses of this thread's stack. `pthread_getattr_np` would tell them, but it calls `malloc`.
fn stack_range(tid: i32, size: Option<usize>) -> Range<usize> {
    unsafe extern "C" {
        static __libc_stack_end: usize;
    }
    // glibc puts a thread's descriptor at the top of its stack. A child forked by such a thread keeps that stack.
    // SAFETY: has no preconditions.
    let descriptor = unsafe { libc::pthread_self() } as usize;
    let (top, size) = if tid == rustix::process::getpid().as_raw_pid() && descriptor < arch::stack_pointer() {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Stack).current;
        // SAFETY: the dynamic linker sets it before any of our code runs.
        (unsafe { __libc_stack_end }, limit.unwrap_or(u64::MAX).min(1 << 38) as usize)
    } else {
        (descriptor, size.unwrap_or_else(|| stack_size(None)))
    };
    top.saturating_sub(size)..top
}

/// Starts to record this thread, which has been announced by [`recorder::expect_thread`]. `first_wait_ns` is as in
/// [`Channel`].
pub fn register(recorder: &'static Recorder, stack_size: Option<usize>, first_wait_ns: i64) {
    ignore();
    errno::keep(|| {
        let (tid, start_ns) = (rustix::thread::gettid().as_raw_pid(), own_cpu_ns());
        let stack = stack_range(tid, stack_size);
        if own_stack::run(|| (wiring().set_up_thread)(recorder, tid, stack, first_wait_ns)).flatten().is_none() {
            recorder::fail(recorder::OUT_OF_MEMORY);
            recorder::thread_gone();
        }
        charge(recorder, start_ns);
    });
}

fn own_cpu_ns() -> i64 {
    clock::read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// Counts this thread's CPU time since `start_ns` as a cost of the recording.
fn charge(recorder: &Recorder, start_ns: i64) {
    recorder.slow_paths_ns.fetch_add(own_cpu_ns().abs_diff(start_ns), std::sync::atomic::Ordering::Relaxed);
}

pub(super) type SetUp = fn(&'static Recorder, i32, Range<usize>, i64) -> Option<()>;

pub(super) fn set_up<L: Default>(
    recorder: &'static Recorder,
    tid: i32,
    stack: Range<usize>,
    first_wait_ns: i64,
) -> Option<()> {
    let channel = Channel::new(tid, first_wait_ns, recorder)?;
    let mut ring = RingWriter::new(channel, recorder);

    ring.push(Slot::ThreadStart { tid: tid as u32, ticks: clock::ticks(), pthread: channel.pthread });
    recorder.new_channels.push(channel);
    // For the flusher to open the thread's perf events.
    recorder.work.notify();
    let state = ThreadState { ring, paths: Paths::new(stack.clone()), recorder, probes: L::default() }.into();
    let (calls, errno, exit_rounds) = (CallStack::default(), errno::of_this_thread(), Cell::new(0));
    let thread = Box::into_raw(Box::new(Thread { calls, stack, errno, exit_rounds, tid, channel, state }));
    // SAFETY: the key is the recorder's, whose destructor is `on_exit`.
    unsafe { libc::pthread_setspecific(recorder.key, thread.cast()) };
    ThreadWord::THREAD.set(thread as usize);
    Some(())
}

/// The destructor of the recorder's thread-specific key.
///
/// # Safety
/// The thread is exiting.
pub(super) unsafe extern "C" fn on_exit(value: *mut c_void) {
    /// glibc runs four rounds of destructors. The last is left to tools that insist on it, as the sanitizers do.
    const ROUNDS: u8 = 3;
    // A forked child's thread still holds its parent's value.
    let Some(recorder) = recorder::of_this_process().filter(|_| address() == Some(value as usize)) else { return };
    if with_current(|thread| thread.exit_rounds.replace(thread.exit_rounds.get() + 1) + 1) < Some(ROUNDS) {
        // Come back after the program's own destructors, which may call hooks.
        // SAFETY: the key is the recorder's.
        unsafe { libc::pthread_setspecific(recorder.key, value) };
        return;
    }
    ignore();
    let start_ns = own_cpu_ns();
    own_stack::run(|| {
        // SAFETY: `set_up` made the box, and the thread word no longer leads to it.
        let mut thread = unsafe { Box::from_raw((wiring().thread_at)(value as usize)) };
        let ring = &mut thread.state.get_mut().ring;
        ring.begin();
        ring.push(Slot::ThreadEnd { ticks: clock::ticks() });
        let channel = thread.channel;
        // A call on a fiber may go on in another thread, and still use the memory that its hook gave it.
        if thread.calls.levels().all(|hook| thread.stack.contains(&hook)) {
            drop(thread);
        } else {
            Box::leak(thread);
        }
        channel.publish_spent();
        channel.close();
    });
    charge(recorder, start_ns);
    recorder::thread_gone();
}

/// Records the last reading of this thread's counters, as it is about to end the process.
pub(super) fn before_process_exit() {
    with_current(|thread| {
        // SAFETY: the anchor is this function's, and the guard does not leave it.
        let tracer = unsafe { thread.enter(Paradigm::User, Anchor::here()) };
        tracer.map(|tracer| tracer.finish(|state| state.ring.push_reading()))
    });
}
