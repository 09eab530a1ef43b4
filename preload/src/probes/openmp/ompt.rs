//! The tool for runtimes that have OMPT, as LLVM's and Intel's do. The numbers and signatures are those of OpenMP 5.
//!
//! A runtime takes only one tool, so this one gives way to any other.

use std::ffi::{c_char, c_int, c_uint};

use ranktrace_environment::settings::OptionalProbe;
use ranktrace_model::Function;
use ranktrace_ring::slot::Slot;

use super::{critical, record};
use crate::arch;
use crate::probes::{self, ThreadState};
use crate::runtime::paths::Anchor;
use crate::runtime::{clock, elf, errno, recorder, settings};

const BEGIN: c_int = 1;
/// A region's word is its instance, or 0 if it is not recorded. A task's word has these bits.
const RECORDED: u64 = 1;
const WAITING: u64 = 2;
const IMPLICIT: u64 = 4;
/// A lock that took longer than about a microsecond to get has been waited for.
const WAITED_TICKS: u64 = arch::TICKS_PER_MILLISECOND / 1000;

/// The word that the runtime keeps for the tool, with a region or a task.
type Word<'a> = Option<&'a std::cell::Cell<u64>>;

#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(unsafe extern "C" fn(*const c_char) -> usize) -> c_int,
    finalize: extern "C" fn(),
    word: std::sync::atomic::AtomicU64,
}

extern "C" fn finalize() {}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn ompt_start_tool(version: c_uint, runtime: *const c_char) -> *const Tool {
    static TOOL: Tool = Tool { initialize, finalize, word: std::sync::atomic::AtomicU64::new(0) };
    type Start = unsafe extern "C" fn(c_uint, *const c_char) -> *const Tool;
    let next = errno::keep(|| elf::next_definition("ompt_start_tool"));
    // SAFETY: the standard gives it this signature.
    let other = next.map(|(_, address)| unsafe { std::mem::transmute::<usize, Start>(address)(version, runtime) });
    other.filter(|other| !other.is_null()).unwrap_or_else(|| {
        recorder::prepare();
        // Under ThreadSanitizer the runtime starts a tool of its own, without which there would be false alarms.
        let gives_way = settings::get().has_ompt_tools || elf::find(|object| object.symbol("__tsan_init")).is_some();
        if gives_way || !probes::is_on(OptionalProbe::OpenMp) { std::ptr::null() } else { &raw const TOOL }
    })
}

unsafe extern "C" fn initialize(look_up: unsafe extern "C" fn(*const c_char) -> usize) -> c_int {
    let callbacks = [
        (1, thread_begin as *const ()),
        (3, parallel_begin as *const ()),
        (4, parallel_end as *const ()),
        (6, task_schedule as *const ()),
        (7, implicit_task as *const ()),
        (16, sync_region_wait as *const ()),
        (17, mutex_released as *const ()),
        (26, mutex_acquire as *const ()),
        (27, mutex_acquired as *const ()),
    ];
    type Set = Option<unsafe extern "C" fn(c_int, *const ()) -> c_int>;
    // SAFETY: the standard gives these signatures. A callback may leave out the last of its arguments.
    unsafe {
        let Some(set) = std::mem::transmute::<usize, Set>(look_up(c"ompt_set_callback".as_ptr())) else { return 0 };
        callbacks.into_iter().for_each(|(event, callback)| _ = set(event, callback));
    }
    1
}

/// The runtime sleeps at conditions of its own while a thread waits in it.
fn hide_own_waits(state: &mut ThreadState, hides: bool) {
    state.probes.pthread.is_in_runtime = hides;
}

#[inline(always)]
fn anchor(caller: usize) -> Anchor {
    Anchor { caller, ..Anchor::here() }
}

extern "C" fn thread_begin(kind: c_int) {
    const WORKER: c_int = 2;
    record(|state| hide_own_waits(state, kind == WORKER));
}

extern "C" fn parallel_begin(_task: Word, _frame: usize, region: Word, _threads: c_uint, flags: c_int, caller: usize) {
    /// The `teams` construct, whose teams are no threads of one region.
    const LEAGUE: c_int = 1 << 30;
    let instance = (flags & LEAGUE == 0 && caller != 0).then(|| super::fork(anchor(caller))).flatten();
    region.inspect(|word| word.set(instance.unwrap_or(0)));
    if instance.is_some() {
        record(|state| {
            hide_own_waits(state, true);
            *state.probes.openmp.fork_caller(state.probes.openmp.depth + 1) = caller;
        });
    }
}

extern "C" fn parallel_end(region: Word) {
    if region.is_some_and(|word| word.get() != 0) {
        record(|state| {
            hide_own_waits(state, false);
            super::end_wait(state, |ticks| Slot::Joined { ticks });
        });
    }
}

/// A worker hears of the end of its part only when its next one begins.
extern "C" fn implicit_task(endpoint: c_int, region: Word, task: Word, threads: c_uint, index: c_uint, flags: c_int) {
    const INITIAL: c_int = 1;
    let Some(task) = task else { return };
    if endpoint != BEGIN {
        if task.get() & RECORDED != 0 {
            record(|state| state.probes.openmp.depth = state.probes.openmp.depth.saturating_sub(1));
        }
        return;
    }
    let instance = region.map_or(0, |word| word.get());
    let is_recorded = record(|state| {
        hide_own_waits(state, false);
        (instance != 0 && flags & INITIAL == 0).then(|| {
            let local = &mut state.probes.openmp;
            (local.depth, local.is_waiting) = (if index == 0 { local.depth + 1 } else { 1 }, false);
            super::push(state, |ticks| Slot::Part { index, ticks, instance, threads });
        })
    });
    task.set(IMPLICIT | if is_recorded.flatten().is_some() { RECORDED } else { 0 });
}

extern "C" fn sync_region_wait(kind: c_int, endpoint: c_int, region: Word, task: Word, caller: usize) {
    const IMPLICIT_BARRIER: c_int = 2;
    const TASKWAIT: c_int = 5;
    const TASKGROUP: c_int = 6;
    const JOIN: c_int = 9;
    // The end of a join comes with no region.
    let Some(task) = task.filter(|_| region.is_some_and(|word| word.get() != 0)) else { return };
    if endpoint != BEGIN && kind == JOIN {
        return;
    }
    task.set(task.get() & !WAITING | if endpoint == BEGIN { WAITING } else { 0 });
    let anchor = anchor(caller);
    record(|state| {
        hide_own_waits(state, endpoint == BEGIN);
        let fork_caller = *state.probes.openmp.fork_caller(state.probes.openmp.depth);
        match kind {
            _ if endpoint != BEGIN => super::end_wait(state, |ticks| Slot::Resume { ticks }),
            TASKWAIT | TASKGROUP => super::begin_wait(state, Some((Function::omp_taskwait, anchor))),
            // Before OpenMP 5.1 the join has no kind of its own. Its caller is the region's, or for a worker none.
            JOIN => super::begin_wait(state, None),
            IMPLICIT_BARRIER if caller == 0 || caller == fork_caller => super::begin_wait(state, None),
            _ => super::begin_wait(state, Some((Function::omp_barrier, anchor))),
        }
    });
}

extern "C" fn task_schedule(_before: Word, _status: c_int, next: Word) {
    let Some(next) = next.map(|word| word.get()) else { return };
    record(|state| {
        let waits = next & WAITING != 0;
        state.probes.openmp.is_in_task = next & IMPLICIT == 0;
        if waits != state.probes.openmp.is_waiting {
            hide_own_waits(state, waits);
            super::switch_task(state, !waits);
        }
    });
}

/// What the runtime says of a kind of lock before it is taken.
enum Lock {
    /// A critical section, whose users can be counted.
    Section(Function),
    Ordered,
    /// The program may only be trying it, which older runtimes do not tell apart. So a wait shows only once it is over.
    Plain,
}

impl Lock {
    fn of(kind: c_int) -> Self {
        match kind {
            5 => Self::Section(Function::omp_critical),
            6 => Self::Section(Function::omp_atomic),
            7 => Self::Ordered,
            _ => Self::Plain,
        }
    }
}

extern "C" fn mutex_acquire(kind: c_int, _hint: c_uint, _implementation: c_uint, lock: usize, caller: usize) {
    let (function, lock) = match Lock::of(kind) {
        Lock::Section(function) if critical::arrive(lock) => (function, lock),
        Lock::Section(_) => return,
        Lock::Ordered => (Function::omp_ordered, 0),
        Lock::Plain => return record(|state| state.probes.openmp.asked_ticks = clock::ticks()).unwrap_or(()),
    };
    let anchor = anchor(caller);
    record(|state| {
        state.probes.openmp.awaits_lock = true;
        hide_own_waits(state, true);
        super::begin_lock_wait(state, function, anchor, lock);
    });
}

extern "C" fn mutex_acquired(kind: c_int, lock: usize, caller: usize) {
    let anchor = anchor(caller);
    record(|state| {
        let asked = std::mem::take(&mut state.probes.openmp.asked_ticks);
        if let Lock::Section(_) = Lock::of(kind) {
            critical::hold(lock, state.ring.channel.tid);
        }
        if std::mem::take(&mut state.probes.openmp.awaits_lock) {
            hide_own_waits(state, false);
            super::end_lock_wait(state);
        } else if matches!(Lock::of(kind), Lock::Plain)
            && asked != 0
            && clock::ticks().wrapping_sub(asked) > WAITED_TICKS
        {
            let site = super::site(state, Function::omp_set_lock, anchor);
            super::push(state, |_| Slot::Enter { site, ticks: asked, subject: 0 });
            super::end_lock_wait(state);
        } else {
            state.ring.channel.uncontended_locks.add(1);
        }
    });
}

/// The lock has been released a moment ago. The slot is dated back to that, or the next holder's would come first.
extern "C" fn mutex_released(kind: c_int, lock: usize, caller: usize) {
    let anchor = anchor(caller);
    if let Lock::Section(function) = Lock::of(kind)
        && critical::depart(lock)
    {
        record(|state| super::release_lock(state, function, anchor, lock, clock::ticks().wrapping_sub(WAITED_TICKS)));
    }
}
