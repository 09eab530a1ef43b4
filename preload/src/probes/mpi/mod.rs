//! The probe for MPI. Every row of the model's table becomes two trampolines, `MPI_X` and `PMPI_X`, and all lead to
//! one of the [`HOOKS`]. Each forwards to the next definition of its own name, and only the outermost is recorded.
//! Calls that are bound straight to the MPI library come by the inner trampolines of [`redirect`].

mod cache;
pub mod fatal;
pub mod fortran;
mod invocation;
mod library;
mod operations;
mod parts;
mod queries;
mod quick;
mod redirect;
mod registry;
mod requests;
mod retract;
mod symptoms;
mod type_sizes;

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use ranktrace_model::function::{Argument, Group, Kind, Shape, Spec};
use ranktrace_model::ledger::ThreadLevel;
use ranktrace_model::{Function, ObjectId, Outcome, Paradigm, State, rarely, with_mpi_table};
use ranktrace_ring::slot::{Definition, Slot};

use crate::arch::{Arguments, Hook, HookResult, trampoline};
use crate::probes::{self, Locals, Thread, ThreadState};
use crate::runtime::elf::Object;
use crate::runtime::paths::Anchor;
use crate::runtime::thread::{self, CloseCall, InCall};
use crate::runtime::wiring::{self, Probe};
use crate::runtime::{clock, own_stack, recorder};
use invocation::Invocation;
use library::{Library, NAMES};
use queries::WorldSource;
use registry::Registry;

macro_rules! hooks {
    ($($group:ident $shape:expr, $arguments:tt $further:tt $($name:ident)+;)*) => {
        $($(
            trampoline!(stringify!($name), 2 * Function::$name.index() as u32, HOOKS, Function::$name.index());
            trampoline!(concat!("P", stringify!($name)), 2 * Function::$name.index() as u32 + 1, HOOKS, Function::$name.index());
        )+)*
    };
}

with_mpi_table!(hooks);

/// For a function that no library defines: `MPI_ERR_OTHER` or a near neighbour, in every ABI.
const MISSING: HookResult = HookResult::returning(16);

pub struct Mpi;

pub const PROBE: Mpi = Mpi;

impl Probe for Mpi {
    fn on_load(&self) {
        library::prepare();
        fatal::prepare();
    }

    fn after_fork(&self) {
        // A child of a rank may use its parent's MPI, but is no rank.
        if recorder::current().is_some_and(|recorder| recorder.world.get().is_some()) {
            library::disown();
        }
        Registry::forget();
    }

    fn after_dlclose(&self) {
        library::forget_if_unloaded();
    }

    fn is_wrapper(&self, object: &Object) -> bool {
        parts::is_wrapper(object)
    }
}

/// What a thread keeps for its MPI calls. It serves one call at a time, since every MPI function hides the others.
#[derive(Default)]
pub struct Local {
    cache: cache::Cache,
    scratch: requests::Scratch,
    /// The object that the current call is freeing.
    retired: Option<registry::Entry>,
    /// The site after the last one whose arguments were checked.
    unchecked_site: u32,
}

impl wiring::Local for Local {}

/// The hook that reads its row of the table, for any trampoline.
///
/// # Safety
/// The arguments are those of a call, still in progress, to the trampoline with this index.
unsafe extern "C-unwind" fn general(arguments: Arguments, index: u32) -> HookResult {
    let function = Function::LISTED[index as usize % NAMES / 2];
    // SAFETY: the index tells which function the arguments belong to.
    unsafe { hook::<{ usize::MAX }>(function, function.spec(), arguments, index) }
}

/// The hook of each function. Those that inner loops call each get a copy of the hook with their row of the table
/// folded in, which halves its instructions. The rest share the [`general`] one.
static HOOKS: [Hook; Function::LISTED.len()] = {
    #[inline(never)]
    unsafe extern "C-unwind" fn special<const FUNCTION: usize>(arguments: Arguments, index: u32) -> HookResult {
        let (function, spec) = const { (Function::LISTED[FUNCTION], Function::LISTED[FUNCTION].listed_spec()) };
        // Written like this, the compiler knows that the index is in range.
        let index = 2 * FUNCTION as u32 + index % 2;
        // SAFETY: only this function's two trampolines lead here.
        unsafe { hook::<FUNCTION>(function, spec, arguments, index) }
    }
    unsafe extern "C-unwind" fn usual<const FUNCTION: usize>(arguments: Arguments, index: u32) -> HookResult {
        // SAFETY: only this function's two trampolines lead here.
        unsafe { quick_hook::<FUNCTION>(arguments, index).unwrap_or_else(|| special::<FUNCTION>(arguments, index)) }
    }
    let mut hooks = [general as Hook; Function::LISTED.len()];
    macro_rules! specialise {
        ($($name:ident)*) => { $(
            hooks[Function::$name.index()] = match quick::knows(Function::$name.listed_spec()) {
                true => usual::<{ Function::$name.index() }>,
                false => special::<{ Function::$name.index() }>,
            };
        )* };
    }
    // The copies take most of the time to compile, and gain nothing in a build for debugging.
    if !cfg!(debug_assertions) {
        specialise!(MPI_Send MPI_Isend MPI_Recv MPI_Irecv MPI_Sendrecv MPI_Iprobe);
        specialise!(MPI_Wait MPI_Waitall MPI_Test MPI_Testany MPI_Testall);
        specialise!(MPI_Barrier MPI_Bcast MPI_Reduce MPI_Allreduce);
        // ScaLAPACK makes and frees a datatype for each message.
        specialise!(MPI_Type_commit MPI_Type_free);
    }
    hooks
};

/// Each `COPY` has closures of its own types, without which they would not be inlined through `catch_unwind`.
///
/// # Safety
/// The arguments are those of a call, still in progress, to the trampoline with this index.
#[inline(always)]
unsafe fn hook<const COPY: usize>(
    function: Function,
    spec: &'static Spec,
    arguments: Arguments,
    index: u32,
) -> HookResult {
    let Some(real) = library::real(index) else { return MISSING };
    let pass = HookResult::pass_to(Some(real));
    let Some(library) = library::bound() else { return pass };
    // SAFETY: these are the call's arguments, and it lasts until we return.
    let invocation = unsafe { Invocation::new(function, spec, arguments, library) };
    // SAFETY: the call is in progress.
    let anchor = unsafe { Anchor::of_call(arguments) };
    // SAFETY: the wiring is made with the probes' `Locals`, the anchor is this hook's, and the guard does not leave it.
    let tracer = unsafe {
        thread::current()
            .filter(|_| recorder::is_recording())
            .or_else(|| first_call())
            .and_then(|thread| thread.enter(Paradigm::Mpi, anchor))
    };
    let Some(mut tracer) = tracer else {
        unrecorded(invocation);
        return pass;
    };
    let Some(started) = tracer.with(
        #[inline(always)]
        |state| before(invocation, anchor, state),
    ) else {
        tracer.release();
        return pass;
    };
    let call = tracer.begin_call(function, has_enter_slot(spec));
    // SAFETY: the caller's arguments are forwarded, with at most a status of ours for one that it ignores.
    let status = unsafe { arguments.forward::<CloseCall>(real, spec.arguments.len()) };
    call.finish(
        #[inline(always)]
        |state| after(invocation, started, status as c_int, state),
    );
    HookResult::returning(status)
}

/// Whether a call is in the ring while it runs. A poll is recorded only once it has returned, and datatypes and names
/// never are.
#[inline(always)]
fn has_enter_slot(spec: &Spec) -> bool {
    !spec.is_poll() && !matches!(spec.shape, Shape::CommitType | Shape::FreeType | Shape::SetName)
}

/// As [`hook`], by way of [`quick`]. `None` if the call has not been made, and nothing recorded.
///
/// # Safety
/// The arguments are those of a call, still in progress, to the trampoline with this index.
#[inline(always)]
unsafe fn quick_hook<const FUNCTION: usize>(arguments: Arguments, index: u32) -> Option<HookResult> {
    let (function, spec) = const { (Function::LISTED[FUNCTION], Function::LISTED[FUNCTION].listed_spec()) };
    let real = library::known_real(2 * function.index() as u32 + index % 2).filter(|_| clock::counts_cycles())?;
    // SAFETY: these are the call's arguments, and it lasts until we return.
    let invocation = unsafe { Invocation::new(function, spec, arguments, library::bound()?) };
    // SAFETY: the call is in progress.
    let anchor = unsafe { Anchor::of_call(arguments) };
    // SAFETY: the wiring is made with the probes' `Locals`, the anchor is this hook's, and the guard does not leave it.
    let mut tracer =
        unsafe { thread::current().filter(|thread| thread.is_outside_hooks())?.enter(Paradigm::Mpi, anchor) }?;
    let Some(Some(started)) = tracer.without_errno(
        #[inline(always)]
        |state| quick::before(invocation, anchor, state),
    ) else {
        rarely();
        tracer.release();
        return None;
    };
    let call = tracer.begin_call(function, has_enter_slot(spec));
    // SAFETY: the caller's arguments are forwarded, with at most a status of ours for one that it ignores.
    let status = unsafe { arguments.forward::<CloseCall>(real, spec.arguments.len()) } as c_int;
    let Err(call) = call.try_finish(
        #[inline(always)]
        |state| status == 0 && quick::after(invocation, started, state),
    ) else {
        return Some(HookResult::returning(0));
    };
    // SAFETY: these are the call's arguments and its library, and it lasts until we return.
    Some(unsafe { finish_fully::<FUNCTION>(call, arguments, invocation.library, started.site, started.start, status) })
}

/// Ends a call that began in the [`quick_hook`] as [`hook`] would.
///
/// # Safety
/// The arguments are those of a call, still in progress, to the function `FUNCTION` of this library.
#[cold]
#[inline(never)]
unsafe fn finish_fully<const FUNCTION: usize>(
    call: InCall<Locals>,
    arguments: Arguments,
    library: &'static Library,
    site: u32,
    start: u64,
    status: c_int,
) -> HookResult {
    let (function, spec) = const { (Function::LISTED[FUNCTION], Function::LISTED[FUNCTION].listed_spec()) };
    // SAFETY: `spec` is the row of the function whose arguments these are.
    let invocation = unsafe { Invocation::new(function, spec, arguments, library) };
    call.finish(
        #[inline(always)]
        |state| after(invocation, CallStart { site, start, described: !spec.is_poll(), handle: 0 }, status, state),
    );
    HookResult::returning(status as usize)
}

/// Starts the recording if that is due. Its file can be made while MPI starts, since joining the world waits for it.
///
/// # Safety
/// The reference is not kept beyond the calling hook.
#[cold]
unsafe fn first_call<'hook>() -> Option<&'hook Thread> {
    if !recorder::is_recording() {
        recorder::start_without_waiting();
    }
    // SAFETY: the reference goes only to the calling hook.
    unsafe { probes::current_thread() }
}

/// A callback may free a handle that a recorded call has used, and MPI may then give the handle out again.
#[cold]
fn unrecorded(invocation: Invocation) {
    recorder::report_failure();
    if let Some(registry) = Registry::get().filter(|_| recorder::is_recording()) {
        // MPI calls the program back where it deletes an attribute.
        let outer =
            thread::with_current(|thread| thread.open_call()).flatten().filter(|&outer| outer != invocation.function);
        let is_in_callback =
            outer.is_some_and(|outer| matches!(outer.spec().shape, Shape::Finalize | Shape::Free(Kind::Communicator)));
        if is_in_callback && matches!(invocation.spec.group, Group::Point | Group::Request | Group::Collective) {
            registry.has_hidden_calls.store(true, Ordering::Relaxed);
        }
        thread::unobserved(|| match invocation.spec.shape {
            Shape::Free(kind) => drop(registry.take(kind, invocation.subject(kind))),
            Shape::FreeType => registry.type_sizes.remove(invocation.handle_behind(Argument::Handle)),
            _ => {}
        });
    }
}

/// What `before` leaves for `after`.
#[derive(Clone, Copy, Default)]
struct CallStart {
    /// Where and when a poll began. Other calls are in the ring with these already.
    site: u32,
    start: u64,
    /// Whether the call's operations are in the ring already.
    described: bool,
    /// The message, object or session that the call is about to use up.
    handle: u64,
}

#[inline(always)]
fn before(invocation: Invocation, anchor: Anchor, state: &mut ThreadState) -> CallStart {
    let Invocation { function, spec, .. } = invocation;
    let mut started = CallStart::default();
    match spec.shape {
        Shape::CommitType | Shape::SetName => return started,
        Shape::FreeType => {
            state.probes.mpi.cache.registry.type_sizes.remove(invocation.handle_behind(Argument::Handle));
            return started;
        }
        Shape::MatchedReceive => started.handle = invocation.handle_behind(Argument::Message),
        Shape::Finalize => started.handle = invocation.handle_behind(Argument::Handle),
        _ => {}
    }
    requests::prepare(invocation, &mut state.probes.mpi.scratch);
    if spec.is_poll() {
        state.ring.before_poll();
        started.site = state.paths.site(function, anchor, &mut state.ring);
        check_arguments(invocation, started.site, false, state);
        state.ring.enter_poll(started.site);
        started.start = clock::ticks();
        return started;
    }
    if spec.shape == Shape::Complete {
        let handles = state.probes.mpi.scratch.handles(invocation);
        state.ring.channel.publish_awaited(handles, invocation.library.request_null);
    } else if function == Function::MPI_Pcontrol && invocation.int(Argument::Level) == 1 {
        state.ring.begin();
        state.ring.push(Slot::Control { on: 1, ticks: clock::ticks() });
    }
    let site = state.paths.site(function, anchor, &mut state.ring);
    let mut entering = Some(site);
    started.described = operations::describe(invocation, state, false, &mut entering);
    if let Some(site) = entering {
        state.ring.enter(site, 0);
    }
    check_arguments(invocation, site, !started.described || spec.shape == Shape::Abort, state);
    match spec.shape {
        // The handle is forgotten before the call. Afterwards, another thread could be given the same one first.
        Shape::Free(kind) => {
            started.handle = invocation.subject(kind);
            state.probes.mpi.retired = state.probes.mpi.cache.registry.take(kind, started.handle);
        }
        Shape::Abort => state.recorder.flush(State::Aborted),
        _ => {}
    }
    started
}

/// Checking every call would cost too much. So this takes the first call by each path, and those that are `suspect`
/// or have a negative count.
#[inline(always)]
fn check_arguments(invocation: Invocation, site: u32, is_suspect: bool, state: &mut ThreadState) {
    let is_negative = invocation.signed_count(Argument::Count) | invocation.signed_count(Argument::RCount) < 0;
    if site >= state.probes.mpi.unchecked_site || is_suspect || is_negative {
        state.probes.mpi.unchecked_site = state.probes.mpi.unchecked_site.max(site + 1);
        state.ring.set_symptom(symptoms::find(invocation, state));
    }
}

#[cold]
fn record_name(invocation: Invocation, state: &mut ThreadState) -> Option<bool> {
    let info = state.probes.mpi.cache.info(invocation.library, invocation.object()?, true, &mut state.ring)?;
    let name = own_stack::run(|| invocation.name())??;
    state.ring.begin();
    Some(state.ring.define(&Definition::ObjectName(ObjectId(info.id), name)))
}

#[inline(always)]
fn after(invocation: Invocation, started: CallStart, status: c_int, state: &mut ThreadState) {
    let Invocation { spec, library, .. } = invocation;
    match spec.shape {
        Shape::CommitType if status == 0 => {
            let datatype = invocation.handle_behind(Argument::Handle);
            state.probes.mpi.cache.registry.type_sizes.commit(library, datatype);
            return;
        }
        Shape::SetName if status == 0 => {
            record_name(invocation, state);
            return;
        }
        Shape::CommitType | Shape::FreeType | Shape::SetName => return,
        _ => {}
    }
    let end = clock::ticks();
    state.ring.set_symptom(None);
    if spec.is_poll() {
        state.ring.leave_poll();
        if status == 0 && !requests::poll_succeeded(invocation, &state.probes.mpi.scratch) {
            return state.ring.failed_poll(started.site, started.start, end);
        }
        state.ring.begin();
        state.ring.push(Slot::Enter { site: started.site, ticks: started.start, subject: 0 });
    }
    // A truncated receive has taken its message, and the call's other half has been done.
    let happened = status == 0 || library.error_class(status) == library.abi.err_truncate;
    if happened && !started.described {
        operations::describe_afterwards(invocation, state);
    }
    if status == 0
        && let Some(finish) = requests::finish(invocation, started.handle, end, &state.probes.mpi.scratch)
    {
        return state.ring.push(finish);
    }
    let mut handle = if status == 0 { invocation.handle_behind(Argument::NewRequest) } else { 0 };
    match spec.shape {
        Shape::Complete => requests::report_completions(invocation, status, end, state),
        Shape::Transfer if happened => requests::report_receive(invocation, 0, status, end, state),
        Shape::Access if status == 0 => requests::report_receive(invocation, 0, status, end, state),
        Shape::MatchedReceive if handle != 0 => {
            state.ring.push(Slot::Renamed { old: started.handle, new: std::mem::take(&mut handle) });
        }
        Shape::MatchedReceive if happened => requests::report_receive(invocation, started.handle, status, end, state),
        Shape::Probe if status == 0 => handle = operations::post_matched(invocation, state),
        Shape::Start if status == 0 => requests::report_starts(invocation, state),
        Shape::FreeRequest if status == 0 => requests::report_free(invocation, end, state),
        Shape::Create(origin) if status == 0 => {
            state.probes.mpi.cache.registry.created(invocation, origin, &mut state.ring)
        }
        _ => {}
    }
    state.ring.leave(if happened { Outcome::Returned } else { Outcome::Failed }, end, handle);
    if status != 0 {
        symptoms::report_failure(invocation, status, state);
    }
    if matches!(spec.shape, Shape::Free(_) | Shape::Init | Shape::SessionInit | Shape::Finalize)
        || invocation.has(Argument::Level)
    {
        after_rare_call(invocation, started.handle, status, end, state);
    }
}

/// The rest of `after`, for the rare calls that free an object, start or end MPI, or pause the timeline.
#[cold]
#[inline(never)]
fn after_rare_call(invocation: Invocation, handle: u64, status: c_int, end: u64, state: &mut ThreadState) {
    let (recorder, registry, library) = (state.recorder, state.probes.mpi.cache.registry, invocation.library);
    let source = |session| {
        invocation.spec.position(Argument::Handle).map_or(WorldSource::CommWorld, |_| WorldSource::Session(session))
    };
    match invocation.spec.shape {
        Shape::Free(kind) => match state.probes.mpi.retired.take() {
            Some(entry) if status == 0 => state.ring.push(Slot::Freed { object: entry.info.id, ticks: end }),
            Some(entry) => registry.restore(kind, handle, entry),
            None => {}
        },
        Shape::Init | Shape::SessionInit if status == 0 => {
            let source = source(invocation.handle_behind(Argument::Handle));
            if let Some(world) = library.world(source) {
                registry.open(library, source, &world, &mut state.ring);
                let level = library.thread_level(source);
                state.ring.define(&Definition::Started(level));
                recorder.thread_multiple.fetch_or(level == ThreadLevel::Multiple, Ordering::Relaxed);
                recorder.join(world);
            }
        }
        Shape::Finalize if status == 0 && registry.close(source(handle)) => {
            state
                .ring
                .define(&Definition::Finalized { has_hidden_calls: registry.has_hidden_calls.load(Ordering::Relaxed) });
            recorder.flush(State::Finalized)
        }
        Shape::Timed if invocation.int(Argument::Level) == 0 => state.ring.push(Slot::Control { on: 0, ticks: end }),
        _ => {}
    }
}
