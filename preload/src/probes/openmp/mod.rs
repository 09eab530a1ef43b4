//! The probe for OpenMP. It hooks the functions of GCC's runtime, and is a tool to those that have OMPT.
//!
//! Both ways lead to the same slots. No hook holds its thread while the runtime works, since the program's own code runs
//! inside a region, and inside a barrier too.

mod critical;
mod gomp;
mod ompt;
mod routing;
mod tasks;

use ranktrace_environment::settings::OptionalProbe;
use ranktrace_model::{Function, Outcome, Paradigm};
use ranktrace_ring::slot::{JOIN, Slot};

use crate::probes::{self, ThreadState};
use crate::runtime::paths::Anchor;
use crate::runtime::wiring::{self, Probe};
use crate::runtime::{clock, recorder};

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
    /// Under OMPT: whether it has entered the wait for a lock, and when it last asked for one.
    awaits_lock: bool,
    asked_ticks: u64,
}

impl Local {
    /// The place for the caller of the region that it begins at this depth.
    fn fork_caller(&mut self, depth: u32) -> &mut usize {
        &mut self.fork_callers[depth as usize % self.fork_callers.len()]
    }
}

impl wiring::Local for Local {}

/// Does a hook's work, if this thread's OpenMP calls are recorded now.
#[inline(always)]
fn record<T>(work: impl FnOnce(&mut ThreadState) -> T) -> Option<T> {
    // SAFETY: the anchor is the calling hook's, and the guard does not leave this function.
    let mut tracer = unsafe { probes::enter(Paradigm::OpenMp, Anchor::here()) }?;
    let result = tracer.with(work);
    tracer.release();
    result
}

#[inline(always)]
fn push(state: &mut ThreadState, slot: impl FnOnce(u64) -> Slot) {
    state.ring.begin();
    state.ring.push(slot(clock::ticks()));
}

/// Tasks and nested regions are mostly recursive, and would make new paths without end. There the caller alone is the path.
#[inline(always)]
fn site(state: &mut ThreadState, function: Function, anchor: Anchor) -> u32 {
    let Local { is_in_task, depth, .. } = state.probes.openmp;
    let anchor = if is_in_task || depth > 1 { Anchor { stack_pointer: 0, ..anchor } } else { anchor };
    state.paths.site(function, anchor, &mut state.ring)
}

/// The thread begins a region. The anchor's caller is the region's own code. Returns the instance, which is never 0.
#[inline(always)]
fn fork(anchor: Anchor) -> Option<u64> {
    if !probes::is_on(OptionalProbe::OpenMp) {
        return None;
    }
    recorder::start();
    record(|state| {
        let site = site(state, Function::omp_parallel, anchor);
        state.probes.openmp.forks = state.probes.openmp.forks.wrapping_add(1);
        let instance = u64::from(state.ring.channel.tid as u32) << 32 | u64::from(state.probes.openmp.forks);
        push(state, |ticks| Slot::Fork { site, ticks, instance });
        instance
    })
}

/// The thread comes to a barrier or a wait for tasks, or with `None` to the end of its part.
#[inline(always)]
fn begin_wait(state: &mut ThreadState, call: Option<(Function, Anchor)>) {
    let site = call.map_or(JOIN, |(function, anchor)| site(state, function, anchor));
    state.probes.openmp.is_waiting = true;
    push(state, |ticks| Slot::Wait { site, ticks });
}

#[inline(always)]
fn end_wait(state: &mut ThreadState, slot: impl FnOnce(u64) -> Slot) {
    state.probes.openmp.is_waiting = false;
    push(state, slot);
}

/// The thread leaves its wait to run a task, or comes back to it.
#[inline(always)]
fn switch_task(state: &mut ThreadState, starts: bool) {
    state.probes.openmp.is_waiting = !starts;
    push(state, |ticks| Slot::Task { starts: starts.into(), ticks });
}

/// The thread has to wait for a lock, which has this address or none.
fn begin_lock_wait(state: &mut ThreadState, function: Function, anchor: Anchor, lock: usize) {
    let site = site(state, function, anchor);
    state.ring.enter(site, lock as u64);
}

fn end_lock_wait(state: &mut ThreadState) {
    state.ring.leave(Outcome::Returned, clock::ticks(), 0);
}

/// The thread releases a lock that others wait for, at `ticks`.
fn release_lock(state: &mut ThreadState, function: Function, anchor: Anchor, lock: usize, ticks: u64) {
    let site = site(state, function, anchor);
    push(state, |_| Slot::Released { site, ticks, lock: lock as u64 });
}
