//! The probe for OpenMP. It hooks the functions of GCC's runtime, and is a tool to those that have OMPT.
//!
//! Both ways lead to the same slots. No hook holds its thread while the runtime works, since the program's own code
//! runs inside a region, and inside a barrier too.

mod critical;
mod gomp;
mod ompt;
mod regions;
mod routing;
mod tasks;

use ranktrace_environment::settings::OptionalProbe;
use ranktrace_model::{Function, Outcome, Paradigm};
use ranktrace_ring::slot::{JOIN, Slot};

use crate::probes::{self, ThreadState};
use crate::runtime::paths::Anchor;
use crate::runtime::wiring::{self, Probe};
use crate::runtime::{clock, recorder, settings, thread};

pub struct OpenMp;

pub const PROBE: OpenMp = OpenMp;

impl Probe for OpenMp {
    fn after_fork(&self) {
        critical::forget_users();
    }

    fn lock_holder(&self, function: Function, lock: u64) -> Option<u32> {
        matches!(function, Function::omp_critical | Function::omp_atomic).then(|| critical::holder(lock as usize))?
    }
}

#[derive(Default)]
pub struct Local {
    /// How many regions the thread has begun, and how many recorded ones it is in.
    forks: u32,
    depth: u32,
    /// Whether it runs an explicit task.
    is_in_task: bool,
    /// Whether its last slot has left it in a barrier or in a wait for tasks.
    is_waiting: bool,
    /// Under OMPT: the callers of the regions that it has begun, by their depth.
    fork_callers: [usize; 4],
    /// Under OMPT: whether it has entered the wait for a critical or ordered section.
    awaits_section: bool,
}

impl Local {
    /// The place for the caller of the region that it begins at this depth.
    fn fork_caller(&mut self, depth: u32) -> &mut usize {
        &mut self.fork_callers[depth as usize % self.fork_callers.len()]
    }
}

impl wiring::Local for Local {}

/// Does a hook's work, if this thread's OpenMP calls are recorded now.
///
/// The usual case takes a way that calls nothing, and so need not keep `errno`: the thread is in no other hook, the
/// ring has room, and the `call`'s path is known. `work` is given the site of that call, if there is one.
#[inline(always)]
fn record_call<T>(call: Option<(Function, Anchor)>, work: impl Fn(&mut ThreadState, u32, Writer) -> T) -> Option<T> {
    // SAFETY: the reference is not kept.
    record_in(unsafe { thread::current() }, call, work)
}

/// Makes the runtime's call by `forward`, and then does the `work` as [`record`] would. The runtime has mostly made a
/// system call, after which looking for the thread again would be slow.
#[inline(always)]
fn record_after<T>(forward: impl FnOnce() -> T, work: impl Fn(&mut ThreadState, Writer)) -> T {
    // SAFETY: the reference is not kept.
    let (thread, result) = (unsafe { thread::current() }, forward());
    record_in(
        thread.filter(|thread: &&probes::Thread| thread.is_current()),
        None,
        #[inline(always)]
        move |state, _, writer| work(state, writer),
    );
    result
}

/// As [`record_call`]. Without the `thread`, which must be the current one, it takes the slow way.
#[inline(always)]
fn record_in<T>(
    thread: Option<&probes::Thread>,
    call: Option<(Function, Anchor)>,
    work: impl Fn(&mut ThreadState, u32, Writer) -> T,
) -> Option<T> {
    let usual = thread.filter(|thread| thread.is_outside_hooks() && clock::counts_cycles());
    // SAFETY: the anchor is the calling hook's, and the guard does not leave this function.
    let quick = usual.and_then(|thread| unsafe { thread.enter(Paradigm::OpenMp, Anchor::here()) });
    if let Some(mut tracer) = quick {
        let state = tracer.state();
        let site = match call {
            Some((function, anchor)) => state.paths.find(function, path(state, anchor)),
            None => Some(JOIN),
        };
        if let Some(site) = site.filter(|_| state.ring.is_ready()) {
            let result = work(state, site, Writer { is_quick: true });
            tracer.release();
            return Some(result);
        }
        tracer.release();
    }
    record_slowly(call, work)
}

#[cold]
#[inline(never)]
fn record_slowly<T>(call: Option<(Function, Anchor)>, work: impl Fn(&mut ThreadState, u32, Writer) -> T) -> Option<T> {
    // SAFETY: the anchor is this function's, and the guard does not leave it.
    let mut tracer = unsafe { probes::enter(Paradigm::OpenMp, Anchor::here()) }?;
    let result = tracer.with(|state| {
        let site =
            call.map_or(JOIN, |(function, anchor)| state.paths.site(function, path(state, anchor), &mut state.ring));
        state.ring.begin();
        work(state, site, Writer { is_quick: false })
    });
    tracer.release();
    result
}

/// As [`record_call`], for work that needs no site.
#[inline(always)]
fn record<T>(work: impl Fn(&mut ThreadState, Writer) -> T) -> Option<T> {
    record_call(
        None,
        #[inline(always)]
        move |state, _, writer| work(state, writer),
    )
}

/// Writes the few slots of one hook.
#[derive(Clone, Copy)]
struct Writer {
    is_quick: bool,
}

impl Writer {
    /// `slot` is given the time.
    #[inline(always)]
    fn push(self, state: &mut ThreadState, slot: impl FnOnce(u64) -> Slot) {
        if self.is_quick {
            state.ring.try_push(slot(crate::arch::cycles()));
        } else {
            state.ring.push(slot(clock::ticks()));
        }
    }

    /// The thread comes to a barrier or a wait for tasks, or with the site `JOIN` to the end of its part.
    #[inline(always)]
    fn begin_wait(self, state: &mut ThreadState, site: u32) {
        set_waiting(state, true);
        self.push(state, |ticks| Slot::Wait { site, ticks });
    }

    #[inline(always)]
    fn end_wait(self, state: &mut ThreadState, slot: impl FnOnce(u64) -> Slot) {
        set_waiting(state, false);
        self.push(state, slot);
    }

    /// The thread leaves its wait to run a task, or comes back to it.
    #[inline(always)]
    fn switch_task(self, state: &mut ThreadState, starts: bool) {
        set_waiting(state, !starts);
        self.push(state, |ticks| Slot::Task { starts: starts.into(), ticks });
    }
}

/// While a thread waits in OpenMP, the locks and futexes that it uses are the runtime's own.
#[inline(always)]
fn set_waiting(state: &mut ThreadState, is_waiting: bool) {
    (state.probes.openmp.is_waiting, state.probes.pthread.is_in_runtime) = (is_waiting, is_waiting);
}

/// Tasks and nested regions are mostly recursive, and would make new paths without end. There the caller alone is the
/// path.
#[inline(always)]
fn path(state: &ThreadState, anchor: Anchor) -> Anchor {
    let Local { is_in_task, depth, .. } = state.probes.openmp;
    if is_in_task || depth > 1 { Anchor { stack_pointer: 0, ..anchor } } else { anchor }
}

/// The thread begins a region. The anchor's caller is the region's own code. Returns the instance, which is never 0.
#[inline(always)]
fn fork(anchor: Anchor, more: impl Fn(&mut ThreadState)) -> Option<u64> {
    if !settings::is_on(OptionalProbe::OpenMp) {
        return None;
    }
    recorder::start();
    record_call(
        Some((Function::omp_parallel, anchor)),
        #[inline(always)]
        move |state, site, writer| {
            more(state);
            state.probes.openmp.forks = state.probes.openmp.forks.wrapping_add(1);
            let instance = u64::from(state.ring.channel.tid as u32) << 32 | u64::from(state.probes.openmp.forks);
            writer.push(state, |ticks| Slot::Fork { site, ticks, instance });
            instance
        },
    )
}

/// The thread has to wait for a lock, which has this address or none. Returns whether that is recorded.
fn begin_lock_wait(function: Function, anchor: Anchor, lock: usize, more: impl Fn(&mut ThreadState)) -> bool {
    let begin = |state: &mut ThreadState, site, writer: Writer| {
        more(state);
        state.probes.pthread.is_in_runtime = true;
        writer.push(state, |ticks| Slot::Enter { site, ticks, subject: lock as u64 });
    };
    record_call(Some((function, anchor)), begin).is_some()
}

fn end_lock_wait(state: &mut ThreadState, writer: Writer) {
    state.probes.pthread.is_in_runtime = false;
    writer.push(state, |ticks| Slot::Leave { exit: Outcome::Returned, ticks, handle: 0 });
}

/// The thread releases a lock that others wait for, at `ticks`.
fn release_lock(function: Function, anchor: Anchor, lock: usize, ticks: u64) {
    record_call(Some((function, anchor)), |state, site, writer| {
        writer.push(state, |_| Slot::Released { site, ticks, lock: lock as u64 })
    });
}
