//! What the library keeps for each thread, and the guard that lets only the outermost hook record.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{Ordering, compiler_fence};

use ranktrace_ring::slot::{Exit, Slot};

use crate::arch::{self, ThreadWord};
use crate::probes::mpi;
use crate::probes::pthread::locks;
use crate::runtime::channel::Channel;
use crate::runtime::paths::{Anchor, Paths};
use crate::runtime::recorder::{self, Recorder};
use crate::runtime::ring_writer::RingWriter;
use crate::runtime::{clock, own_stack};

/// The thread word of a thread not met yet. Any other but `IGNORED` is the address of its [`Thread`].
const UNSEEN: usize = 0;
/// The thread word of the flusher, of MPI's own threads, and of one that is being set up or has ended.
const IGNORED: usize = 1;

pub struct Thread {
    /// The stack pointer of the hook that the thread is in, or 0.
    inside: Cell<usize>,
    stack: Range<usize>,
    errno: *mut c_int,
    /// How often the key's destructor has run.
    farewells: Cell<u8>,
    pub tid: i32,
    pub channel: &'static Channel,
    /// Belongs to the outermost hook.
    state: UnsafeCell<State>,
}

pub struct State {
    pub ring: RingWriter,
    pub paths: Paths,
    pub mpi: mpi::Local,
    /// The lock that the thread has marked as waited for, or 0.
    pub awaited_lock: usize,
    pub recorder: &'static Recorder,
}

pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: returns the thread's `errno`.
    keeping(unsafe { libc::__errno_location() }, work)
}

#[inline(always)]
fn keeping<T>(errno: *mut c_int, work: impl FnOnce() -> T) -> T {
    // SAFETY: it is this thread's `errno`.
    let saved = unsafe { errno.read() };
    let result = work();
    // SAFETY: as above.
    unsafe { errno.write(saved) };
    result
}

/// This thread, if it is being recorded.
#[inline(always)]
pub fn current() -> Option<&'static Thread> {
    match ThreadWord::THREAD.get() {
        UNSEEN | IGNORED => None,
        // SAFETY: the word is reset before the `Thread` is freed.
        word => Some(unsafe { &*(word as *const Thread) }),
    }
}

/// As [`current`], but takes on a thread whose creation was not seen.
#[inline(always)]
pub fn current_or_adopted() -> Option<&'static Thread> {
    if ThreadWord::THREAD.get() == UNSEEN && recorder::is_recording() {
        adopt_stranger();
    }
    current()
}

#[cold]
fn adopt_stranger() {
    if let Some(recorder) = recorder::current().filter(|_| recorder::expect_stranger()) {
        adopt(recorder, None);
    }
}

pub fn ignore() {
    ThreadWord::THREAD.set(IGNORED);
}

pub fn is_ignored() -> bool {
    ThreadWord::THREAD.get() == IGNORED
}

/// In the child of a `fork`: the thread's ring is its parent's. A hook that was under way finds itself displaced.
pub fn forget() {
    current().inspect(|thread| thread.channel.leave_to_parent());
    ThreadWord::THREAD.set(UNSEEN);
}

/// Runs `work` with this thread's hooks passing through, and keeps `errno`.
pub fn unobserved<T>(work: impl FnOnce() -> T) -> T {
    let word = ThreadWord::THREAD.get();
    ignore();
    let result = keeping_errno(work);
    ThreadWord::THREAD.set(word);
    result
}

/// The size of a stack, by a thread's attributes or else by default.
pub fn stack_size(attributes: Option<&libc::pthread_attr_t>) -> usize {
    let mut size = 0;
    // SAFETY: zeros are attributes with nothing set, for which glibc gives its default.
    unsafe { libc::pthread_attr_getstacksize(attributes.unwrap_or(&std::mem::zeroed()), &mut size) };
    size
}

/// Not from `pthread_getattr_np`, which calls `malloc`.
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

/// Starts to record this thread, which `recorder` expects.
pub fn adopt(recorder: &'static Recorder, stack_size: Option<usize>) {
    ignore();
    keeping_errno(|| {
        let tid = rustix::thread::gettid().as_raw_pid();
        let stack = stack_range(tid, stack_size);
        if own_stack::run(|| set_up(recorder, tid, stack)).flatten().is_none() {
            recorder::fail(recorder::OUT_OF_MEMORY);
            recorder::thread_gone();
        }
    });
}

fn set_up(recorder: &'static Recorder, tid: i32, stack: Range<usize>) -> Option<()> {
    let channel = Channel::new(tid, recorder)?;
    let mut ring = RingWriter::new(channel, recorder);
    // SAFETY: has no preconditions.
    let pthread = unsafe { libc::pthread_self() };
    ring.push(Slot::ThreadStart { tid: tid as u32, ticks: clock::ticks(), pthread });
    recorder.new_channels.push(channel);
    // For the flusher to open the thread's perf events.
    recorder.wake.ring();
    let state = State { ring, paths: Paths::new(stack.clone()), mpi: mpi::Local::default(), awaited_lock: 0, recorder };
    // SAFETY: returns the thread's `errno`.
    let errno = unsafe { libc::__errno_location() };
    let (inside, farewells, state) = (Cell::new(0), Cell::new(0), UnsafeCell::new(state));
    let thread = Box::into_raw(Box::new(Thread { inside, stack, errno, farewells, tid, channel, state }));
    // SAFETY: the key is the recorder's, whose destructor is `farewell`.
    unsafe { libc::pthread_setspecific(recorder.key, thread.cast()) };
    ThreadWord::THREAD.set(thread as usize);
    Some(())
}

/// The destructor of the recorder's thread-specific key.
pub unsafe extern "C" fn farewell(value: *mut c_void) {
    /// glibc runs four rounds of destructors. The last is left to tools that insist on it, as the sanitizers do.
    const ROUNDS: u8 = 3;
    // A forked child's thread still holds its parent's value.
    let Some(thread) = recorder::of_this_process().and(current()).filter(|&thread| std::ptr::eq(thread, value.cast()))
    else {
        return;
    };
    // SAFETY: no hook is running, or ever will again, below a thread's destructors.
    let recorder = unsafe { &*thread.state.get() }.recorder;
    thread.farewells.set(thread.farewells.get() + 1);
    if thread.farewells.get() < ROUNDS {
        // Come back after the program's own destructors, which may call hooks.
        // SAFETY: the key is the recorder's.
        unsafe { libc::pthread_setspecific(recorder.key, value) };
        return;
    }
    ignore();
    own_stack::run(|| {
        // SAFETY: it came from `Box::into_raw`, and the thread word has just been reset.
        let mut thread = unsafe { Box::from_raw(value.cast::<Thread>()) };
        let ring = &mut thread.state.get_mut().ring;
        ring.begin();
        ring.push(Slot::ThreadEnd { ticks: clock::ticks() });
        let channel = thread.channel;
        drop(thread);
        channel.tell_spent();
        channel.close();
    });
    recorder::thread_gone();
}

/// The process is about to exit, on this thread.
pub fn last_words() {
    if let Some(entered) = current().and_then(|thread| thread.enter(Anchor::here())) {
        entered.finish(|state| state.ring.push_reading());
    }
}

/// The thread is leaving its hook without returning.
pub fn unwound() {
    if let Some(thread) = current().filter(|thread| thread.inside.get() != 0) {
        Entered(thread).finish(|state| {
            locks::stop_waiting(state);
            state.ring.leave(Exit::Unwound, clock::ticks(), 0);
        });
    }
}

impl Thread {
    /// Whether the thread is outside all hooks.
    #[inline(always)]
    pub fn is_free(&self) -> bool {
        self.inside.get() == 0
    }

    /// Frees the thread if its stack has shrunk to here without the hook returning, as by `longjmp`.
    #[cold]
    #[inline(never)]
    pub fn take_back(&self, stack_pointer: usize) -> Option<()> {
        let outer = self.inside.get();
        (stack_pointer >= outer && self.stack.contains(&outer) && self.stack.contains(&stack_pointer)).then(unwound)
    }

    /// Claims the thread for a hook at this place in the stack. `None` in a nested hook, or once recording is over.
    #[inline(always)]
    pub fn enter(&'static self, Anchor { stack_pointer, .. }: Anchor) -> Option<Entered> {
        if !self.is_free() {
            self.take_back(stack_pointer)?;
        }
        if !recorder::is_recording() {
            return None;
        }
        self.inside.set(stack_pointer);
        // A signal handler must see the claim before the state changes.
        compiler_fence(Ordering::SeqCst);
        Some(Entered(self))
    }
}

/// The right to record on this thread. It has no destructor, so it may be held across the real call.
#[derive(Clone, Copy)]
pub struct Entered(&'static Thread);

impl Entered {
    /// Does some of the hook's work, keeping `errno`. `None` after a panic, which ends the recording, and in a hook
    /// that came back in another thread or process than it started in.
    #[inline(always)]
    pub fn with<T>(self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        if self.is_still_ours() { self.at_once(work) } else { None }
    }

    #[inline(always)]
    pub fn is_still_ours(self) -> bool {
        ThreadWord::THREAD.get() == &raw const *self.0 as usize
    }

    /// As [`Entered::with`], before the hook has called anything of the program's.
    #[inline(always)]
    pub fn at_once<T>(self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        keeping(
            self.0.errno,
            #[inline(always)]
            || {
                self.calling_nothing(
                    #[inline(always)]
                    |state| Some(work(state)),
                )
            },
        )
    }

    /// As [`Entered::at_once`], for work that cannot change `errno`.
    #[inline(always)]
    pub fn calling_nothing<T>(self, work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
        // SAFETY: `inside` keeps all other hooks of this thread away from the state, and `work` cannot get at `self`.
        let state = unsafe { &mut *self.0.state.get() };
        let result = catch_unwind(AssertUnwindSafe(
            #[inline(always)]
            || work(state),
        ));
        result.ok()?
    }

    /// Does the last of the hook's work, and gives the thread back.
    #[inline(always)]
    pub fn finish(self, work: impl FnOnce(&mut State)) {
        if self.with(work).is_some() {
            self.release();
        }
    }

    #[inline(always)]
    pub fn release(self) {
        compiler_fence(Ordering::SeqCst);
        self.0.inside.set(0);
    }
}
