//! The hooks for GCC's runtime.

use std::ffi::c_int;
use std::mem::transmute;

use ranktrace_environment::settings::OptionalProbe;
use ranktrace_model::Function;
use ranktrace_ring::slot::{JOIN, Slot};

use super::regions::{Region, Table};
use super::routing::{Route, route};
use super::{critical, ompt, record, record_after, record_call, tasks};
use crate::arch::{Arguments, Hook, HookResult, ThreadWord, trampoline};
use crate::probes::{self, pthread};
use crate::runtime::paths::Anchor;
use crate::runtime::{clock, settings};

/// Each row is a hook, and the names that lead to it, each with a number for the hook.
macro_rules! hooks {
    ($($hook:ident: $($name:ident $detail:expr),+;)*) => {
        #[allow(non_camel_case_types)] // The functions' own names.
        enum Row {
            $($($name,)+)*
        }

        static ROWS: &[(&str, usize)] = &[$($((stringify!($name), $detail),)+)*];
        static HOOKS: [Hook; [$($(Row::$name,)+)*].len()] = [$($({ let _ = Row::$name; $hook },)+)*];
        $($(trampoline!(stringify!($name), Row::$name as u32, HOOKS, Row::$name as usize);)+)*
    };
}

// The number is that of the function's arguments.
hooks! {
    parallel: GOMP_parallel 4, GOMP_parallel_sections 5, GOMP_parallel_reductions 4,
        GOMP_parallel_loop_static 8, GOMP_parallel_loop_dynamic 8, GOMP_parallel_loop_guided 8, GOMP_parallel_loop_runtime 7,
        GOMP_parallel_loop_nonmonotonic_dynamic 8, GOMP_parallel_loop_nonmonotonic_guided 8,
        GOMP_parallel_loop_nonmonotonic_runtime 7, GOMP_parallel_loop_maybe_nonmonotonic_runtime 7;
    barrier: GOMP_barrier 0, GOMP_barrier_cancel 0, GOMP_loop_end 0, GOMP_loop_end_cancel 0,
        GOMP_sections_end 0, GOMP_sections_end_cancel 0, GOMP_single_copy_end 1;
    single_copy_start: GOMP_single_copy_start 0;
    taskwait: GOMP_taskwait 0, GOMP_taskwait_depend 1, GOMP_taskgroup_end 0;
    task: GOMP_task 10;
    taskloop: GOMP_taskloop 11, GOMP_taskloop_ull 11;
    enter_critical: GOMP_critical_start 0, GOMP_critical_name_start 1, GOMP_atomic_start 0;
    leave_critical: GOMP_critical_end 0, GOMP_critical_name_end 1, GOMP_atomic_end 0;
    ordered: GOMP_ordered_start 0;
    set_lock: omp_set_lock 1, omp_set_lock_ 1;
    unset_lock: omp_unset_lock 1, omp_unset_lock_ 1;
}

/// A call that has reached a hook.
#[derive(Clone, Copy)]
struct Call {
    arguments: Arguments,
    count: usize,
    anchor: Anchor,
    real: usize,
    /// As in [`Route`].
    team_functions: [usize; 2],
}

impl Call {
    /// `code` is an address in the calling module, if the arguments have one. The error leaves the call to the real
    /// function.
    ///
    /// # Safety
    /// These are the arguments of a call of the row's function.
    #[inline(always)]
    unsafe fn new(arguments: Arguments, row: u32, code: Option<usize>) -> Result<Self, HookResult> {
        // SAFETY: the call is in progress.
        let ((name, count), anchor) = (ROWS[row as usize], unsafe { Anchor::of_call(arguments) });
        match route(name, code.unwrap_or(anchor.caller)) {
            // OMPT does not tell the wait for a lock from a try, so the program's own locks are hooked in every
            // runtime.
            Route { function: Some(real), is_gnu, team_functions }
                if settings::is_on(OptionalProbe::OpenMp)
                    && (is_gnu || (row >= Row::omp_set_lock as u32 && ompt::is_active())) =>
            {
                Ok(Self { arguments, count, anchor, real, team_functions })
            }
            Route { function, .. } => Err(HookResult::pass_to(function)),
        }
    }

    #[inline(always)]
    fn first(self) -> usize {
        // SAFETY: the first argument is in a register, whether or not the caller has passed it.
        unsafe { self.arguments.get(0) }
    }

    #[inline(always)]
    fn forward(self) -> usize {
        type Real = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize) -> usize;
        // SAFETY: the real function takes the row's number of arguments. The first five are in registers, whether or
        // not the caller has passed them.
        unsafe {
            // After a system call, the return through each frame of ours is mispredicted. This way saves one.
            if self.count <= 5 {
                let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|at| self.arguments.get(at));
                return transmute::<usize, Real>(self.real)(a, b, c, d, e);
            }
            self.arguments.forward::<()>(self.real, self.count)
        }
    }

    /// Leaves the call to the real function.
    #[inline(always)]
    fn pass(self) -> HookResult {
        HookResult::pass_to(Some(self.real))
    }

    /// Forwards it as a wait, if the thread is in a recorded region, or runs a task at the end of one.
    #[inline(always)]
    fn wait(self, function: Function) -> HookResult {
        let is_recorded = record_call(
            Some((function, self.anchor)),
            #[inline(always)]
            |state, site, writer| {
                (state.probes.openmp.depth != 0 || state.probes.openmp.is_in_task)
                    .then(|| writer.begin_wait(state, site))
            },
        );
        if is_recorded.flatten().is_none() {
            return self.pass();
        }
        HookResult::returning(record_after(
            #[inline(always)]
            || self.forward(),
            #[inline(always)]
            |state, writer| writer.end_wait(state, |ticks| Slot::Resume { ticks }),
        ))
    }

    /// Forwards it as the wait for a lock. It marks the lock as awaited, unless its users are counted.
    fn lock_wait(self, function: Function, lock: usize) {
        let marked = if function == Function::omp_set_lock { lock } else { 0 };
        let is_recorded = super::begin_lock_wait(function, self.anchor, lock, |state| {
            pthread::awaited::mark(&mut state.probes.pthread, marked)
        });
        self.forward();
        if is_recorded {
            record(|state, writer| {
                super::end_lock_wait(state, writer);
                pthread::awaited::unmark(&mut state.probes.pthread);
            });
        }
    }
}

/// Defines hooks whose bodies are given the [`Call`]. One that is marked `by_code` has the program's code as its first
/// argument, which unlike the return address is right after a tail call too.
macro_rules! define {
    ($($(#[$doc:meta])* fn $hook:ident($call:ident, $row:pat $(, $by_code:ident)?) $body:block)*) => {$(
        $(#[$doc])*
        unsafe extern "C-unwind" fn $hook(arguments: Arguments, row: u32) -> HookResult {
            // SAFETY: the first argument is in a register.
            let code = (!stringify!($($by_code)?).is_empty()).then(|| unsafe { arguments.get(0) });
            // SAFETY: the row's trampoline has led here.
            let ($call, $row) = (match unsafe { Call::new(arguments, row, code) } { Ok(call) => call, Err(result) => return result }, row as usize);
            $body
        }
    )*};
}

/// # Safety
/// The runtime calls it with the word for a region that it has begun.
unsafe extern "C-unwind" fn run_part(word: usize) {
    // SAFETY: the region ends only after all its parts.
    let Region { body, data, instance, runtime, team_functions, .. } = unsafe { Region::of(word) };
    // SAFETY: the region's code takes its data, and the two functions take nothing.
    let (body, [thread_number, thread_count]) = unsafe {
        (
            transmute::<usize, extern "C-unwind" fn(usize)>(body),
            transmute::<[usize; 2], [extern "C" fn() -> c_int; 2]>(team_functions),
        )
    };
    ThreadWord::OPENMP_RUNTIME.set(runtime);
    let index = thread_number() as u32;
    let threads = if index == 0 { thread_count() as u32 } else { 0 };
    record(
        #[inline(always)]
        |state, writer| {
            state.probes.openmp.depth += 1;
            super::set_waiting(state, false);
            writer.push(state, |ticks| Slot::Part { index, ticks, instance, threads });
        },
    );
    body(data);
    record(
        #[inline(always)]
        |state, writer| {
            writer.begin_wait(state, JOIN);
            state.probes.openmp.depth = state.probes.openmp.depth.saturating_sub(1);
        },
    );
}

fn count_uncontended_lock() {
    // SAFETY: the reference is not kept.
    unsafe { probes::current_thread() }.inspect(|thread| thread.channel.uncontended_locks.add(1));
}

/// The function and the lock of a critical section. The runtime's own two locks go by addresses of ours.
fn section(call: Call, is_atomic: bool) -> (Function, usize) {
    let function = if is_atomic { Function::omp_atomic } else { Function::omp_critical };
    (function, if call.count == 1 { call.first() } else { std::ptr::from_ref(&HOOKS[usize::from(is_atomic)]).addr() })
}

define! {
    fn parallel(call, row, by_code) {
        let code = call.first();
        let (runtime, team_functions) = (ThreadWord::OPENMP_RUNTIME.get(), call.team_functions);
        if team_functions.contains(&0) {
            return call.pass();
        }
        // Readers take it for a return address.
        let Some(instance) = super::fork(Anchor { caller: code + 1, ..call.anchor }, |_| ()) else { return call.pass() };
        // SAFETY: the first two arguments are the region's code and its data, and the runtime passes the one to the
        // other. The region outlives the call, which returns only when all parts have.
        let result = unsafe {
            let data = call.arguments.get(1);
            let has_reductions = row == Row::GOMP_parallel_reductions as usize;
            let reductions = if has_reductions { *(data as *const usize) } else { 0 };
            let region = Region { reductions, body: code, data, instance, runtime, team_functions };
            // The runtime finds the reductions only through a word that is an address.
            let table = if has_reductions { None } else { Table::take(instance) };
            call.arguments.set(0, run_part as *const () as usize);
            call.arguments.set(1, table.map_or(region.word(), |table| table.word(&region)));
            let result = record_after(
                #[inline(always)]
                || call.forward(),
                #[inline(always)]
                |state, writer| writer.end_wait(state, |ticks| Slot::Joined { ticks }),
            );
            table.inspect(|table| table.give_back());
            result
        };
        HookResult::returning(result)
    }

    fn barrier(call, _) {
        call.wait(Function::omp_barrier)
    }

    /// All threads but one wait here, until that one has come to `GOMP_single_copy_end`. It returns null to that one.
    fn single_copy_start(call, _) {
        let ticks = clock::ticks();
        let result = call.forward();
        record_call(Some((Function::omp_barrier, call.anchor)), |state, site, writer| {
            if result != 0 && state.probes.openmp.depth != 0 {
                writer.push(state, |_| Slot::Wait { site, ticks });
                writer.push(state, |ticks| Slot::Resume { ticks });
            }
        });
        HookResult::returning(result)
    }

    fn taskwait(call, _) {
        call.wait(Function::omp_taskwait)
    }

    fn task(call, _, by_code) {
        // SAFETY: the first argument is the task's code, and the wrapper takes the same argument.
        unsafe { call.arguments.set(0, tasks::wrapper(call.first())) };
        call.pass()
    }

    /// It waits for its tasks, unless it was told not to. Then it returns as soon as it has made them.
    fn taskloop(call, _, by_code) {
        // SAFETY: as for a task.
        unsafe { call.arguments.set(0, tasks::wrapper(call.first())) };
        call.wait(Function::omp_taskwait)
    }

    fn enter_critical(call, row) {
        let (function, lock) = section(call, row == Row::GOMP_atomic_start as usize);
        if critical::arrive(lock) {
            call.lock_wait(function, lock);
        } else {
            call.forward();
            count_uncontended_lock();
        }
        // SAFETY: the reference is not kept.
        unsafe { probes::current_thread() }.inspect(|thread| critical::hold(lock, thread.tid));
        HookResult::returning(0)
    }

    fn leave_critical(call, row) {
        let (function, lock) = section(call, row == Row::GOMP_atomic_end as usize);
        if critical::depart(lock) {
            super::release_lock(function, call.anchor, lock, clock::ticks());
        }
        call.pass()
    }

    fn ordered(call, _) {
        call.lock_wait(Function::omp_ordered, 0);
        HookResult::returning(0)
    }

    fn set_lock(call, row) {
        let (lock, name) = (call.first(), if row == Row::omp_set_lock as usize { "omp_test_lock" } else { "omp_test_lock_" });
        // No caller is given, so this is the runtime that the lock's own call leads to.
        let Some(try_lock) = route(name, 0).function else { return call.pass() };
        // SAFETY: it takes the same argument.
        if unsafe { call.arguments.forward::<()>(try_lock, 1) } as c_int != 0 {
            count_uncontended_lock();
        } else {
            call.lock_wait(Function::omp_set_lock, lock);
        }
        // SAFETY: the reference is not kept.
        unsafe { probes::current_thread() }.inspect(|thread| thread.channel.held_locks.add(lock as u64));
        HookResult::returning(0)
    }

    fn unset_lock(call, _) {
        // SAFETY: the reference is not kept.
        unsafe { probes::current_thread() }.inspect(|thread| thread.channel.held_locks.remove(call.first() as u64));
        if pthread::awaited::has(call.first()) {
            super::release_lock(Function::omp_set_lock, call.anchor, call.first(), clock::ticks());
        }
        call.pass()
    }
}
