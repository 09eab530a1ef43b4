//! The tool for runtimes that have OMPT, as LLVM's and Intel's do. The numbers and signatures are those of OpenMP 5.
//!
//! A runtime takes only one tool, so this one gives way to any other.

use std::ffi::{c_char, c_int, c_uint};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ranktrace_environment::settings::OptionalProbe;
use ranktrace_model::Function;
use ranktrace_ring::slot::Slot;

use super::{critical, record, record_call, routing};
use crate::arch::{self, Arguments, Hook, HookResult, ThreadWord, trampoline};
use crate::probes::ThreadState;
use crate::runtime::paths::Anchor;
use crate::runtime::{clock, elf, errno, recorder, settings};

const BEGIN: c_int = 1;
/// A region's word is its instance, or 0 if it is not recorded. A task's word has these bits.
const WAITING: u64 = 1;
const IMPLICIT: u64 = 2;

static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// Whether a runtime has taken this tool.
pub fn is_active() -> bool {
    IS_ACTIVE.load(Ordering::Relaxed)
}

static FORK_HOOK: Hook = fork_call;
trampoline!("__kmpc_fork_call", 0, FORK_HOOK, 0);

/// Notes the region's code. OMPT gives only the return address, which after a tail call lies in another function.
unsafe extern "C-unwind" fn fork_call(arguments: Arguments, _: u32) -> HookResult {
    // SAFETY: the call is in progress, and its third argument is the code.
    let code = unsafe { arguments.get(2) };
    ThreadWord::OPENMP_REGION.set(code);
    HookResult::pass_to(routing::route("__kmpc_fork_call", code).function)
}

/// The word that the runtime keeps for the tool, with a region or a task.
type Word<'a> = Option<&'a std::cell::Cell<u64>>;

#[repr(C)]
struct Tool {
    initialize: unsafe extern "C" fn(unsafe extern "C" fn(*const c_char) -> usize) -> c_int,
    finalize: extern "C" fn(),
    word: AtomicU64,
}

extern "C" fn finalize() {}

#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn ompt_start_tool(version: c_uint, runtime: *const c_char) -> *const Tool {
    static TOOL: Tool = Tool { initialize, finalize, word: AtomicU64::new(0) };
    type Start = unsafe extern "C" fn(c_uint, *const c_char) -> *const Tool;
    let next = errno::keep(|| elf::next_definition("ompt_start_tool"));
    // SAFETY: the standard gives it this signature.
    let other = next.map(|(_, address)| unsafe { std::mem::transmute::<usize, Start>(address)(version, runtime) });
    other.filter(|other| !other.is_null()).unwrap_or_else(|| {
        recorder::prepare();
        // Under ThreadSanitizer the runtime starts a tool of its own, without which there would be false alarms.
        let gives_way = settings::get().has_ompt_tools || elf::find(|object| object.symbol("__tsan_init")).is_some();
        if gives_way || !settings::is_on(OptionalProbe::OpenMp) { std::ptr::null() } else { &raw const TOOL }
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
    IS_ACTIVE.store(true, Ordering::Relaxed);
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
    record(|state, _| hide_own_waits(state, kind == WORKER));
}

extern "C" fn parallel_begin(_task: Word, _frame: usize, region: Word, _threads: c_uint, flags: c_int, caller: usize) {
    /// The `teams` construct, whose teams are no threads of one region.
    const LEAGUE: c_int = 1 << 30;
    let note = |state: &mut ThreadState| {
        hide_own_waits(state, true);
        *state.probes.openmp.fork_caller(state.probes.openmp.depth + 1) = caller;
    };
    // Readers take it for a return address.
    let code = Some(ThreadWord::OPENMP_REGION.get()).filter(|&code| code != 0).map_or(caller, |code| code + 1);
    ThreadWord::OPENMP_REGION.set(0);
    let instance = if flags & LEAGUE == 0 && caller != 0 { super::fork(anchor(code), note) } else { None };
    region.inspect(|word| word.set(instance.unwrap_or(0)));
}

extern "C" fn parallel_end(region: Word) {
    if region.is_some_and(|word| word.get() != 0) {
        record(
            #[inline(always)]
            |state, writer| {
                hide_own_waits(state, false);
                state.probes.openmp.depth = state.probes.openmp.depth.saturating_sub(1);
                writer.end_wait(state, |ticks| Slot::Joined { ticks });
            },
        );
    }
}

/// Only its beginning matters. A worker hears of the end of its part only when its next one begins.
extern "C" fn implicit_task(endpoint: c_int, region: Word, task: Word, threads: c_uint, index: c_uint, flags: c_int) {
    const INITIAL: c_int = 1;
    let Some(task) = task.filter(|_| endpoint == BEGIN) else { return };
    let instance = region.map_or(0, |word| word.get());
    task.set(IMPLICIT);
    record(
        #[inline(always)]
        |state, writer| {
            hide_own_waits(state, false);
            if instance != 0 && flags & INITIAL == 0 {
                let local = &mut state.probes.openmp;
                (local.depth, local.is_waiting) = (if index == 0 { local.depth + 1 } else { 1 }, false);
                writer.push(state, |ticks| Slot::Part { index, ticks, instance, threads });
            }
        },
    );
}

extern "C" fn sync_region_wait(kind: c_int, endpoint: c_int, region: Word, task: Word, caller: usize) {
    const IMPLICIT_BARRIER: c_int = 2;
    const TASKWAIT: c_int = 5;
    const TASKGROUP: c_int = 6;
    const JOIN_BARRIER: c_int = 9;
    // The end of a join comes with no region.
    let Some(task) = task.filter(|_| region.is_some_and(|word| word.get() != 0)) else { return };
    if endpoint != BEGIN {
        task.set(task.get() & !WAITING);
        if kind != JOIN_BARRIER {
            record(
                #[inline(always)]
                |state, writer| {
                    hide_own_waits(state, false);
                    writer.end_wait(state, |ticks| Slot::Resume { ticks });
                },
            );
        }
        return;
    }
    task.set(task.get() | WAITING);
    // Before OpenMP 5.1 the join has no kind of its own. Its caller is the region's, or for a worker none.
    let is_of_region =
        || record(|state, _| *state.probes.openmp.fork_caller(state.probes.openmp.depth) == caller) == Some(true);
    let function = match kind {
        TASKWAIT | TASKGROUP => Some(Function::omp_taskwait),
        JOIN_BARRIER => None,
        IMPLICIT_BARRIER if caller == 0 || is_of_region() => None,
        _ => Some(Function::omp_barrier),
    };
    record_call(
        function.map(|function| (function, anchor(caller))),
        #[inline(always)]
        |state, site, writer| {
            hide_own_waits(state, true);
            writer.begin_wait(state, site);
        },
    );
}

extern "C" fn task_schedule(_before: Word, _status: c_int, next: Word) {
    let Some(next) = next.map(|word| word.get()) else { return };
    record(|state, writer| {
        let waits = next & WAITING != 0;
        state.probes.openmp.is_in_task = next & IMPLICIT == 0;
        if waits != state.probes.openmp.is_waiting {
            hide_own_waits(state, waits);
            writer.switch_task(state, !waits);
        }
    });
}

/// The function for a kind of mutex, and whether its users can be counted. The program's own locks are hooked apart.
fn section(kind: c_int) -> Option<(Function, bool)> {
    match kind {
        5 => Some((Function::omp_critical, true)),
        6 => Some((Function::omp_atomic, true)),
        7 => Some((Function::omp_ordered, false)),
        _ => None,
    }
}

extern "C" fn mutex_acquire(kind: c_int, _hint: c_uint, _implementation: c_uint, lock: usize, caller: usize) {
    if let Some((function, is_counted)) = section(kind).filter(|&(_, is_counted)| !is_counted || critical::arrive(lock))
    {
        super::begin_lock_wait(function, anchor(caller), if is_counted { lock } else { 0 }, |state| {
            state.probes.openmp.awaits_section = true
        });
    }
}

extern "C" fn mutex_acquired(kind: c_int, lock: usize) {
    let Some((_, is_counted)) = section(kind) else { return };
    record(|state, writer| {
        is_counted.then(|| critical::hold(lock, state.ring.channel.tid));
        match std::mem::take(&mut state.probes.openmp.awaits_section) {
            true => super::end_lock_wait(state, writer),
            false => state.ring.channel.uncontended_locks.add(1),
        }
    });
}

/// The section was left a moment ago. The slot is dated back by about a microsecond, or the next holder's would come
/// first.
extern "C" fn mutex_released(kind: c_int, lock: usize, caller: usize) {
    if let Some((function, _)) = section(kind).filter(|&(_, is_counted)| is_counted && critical::depart(lock)) {
        super::release_lock(
            function,
            anchor(caller),
            lock,
            clock::ticks().wrapping_sub(arch::TICKS_PER_MILLISECOND / 1000),
        );
    }
}
