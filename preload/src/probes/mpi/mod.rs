//! The MPI hooks. Every row of the call table becomes two trampolines, `MPI_X` and `PMPI_X`, and all lead to
//! one of the [`HOOKS`]. Each forwards to the next definition of its own name, and only the outermost is recorded.
//! Calls that are bound straight to the MPI library come by the inner trampolines of [`redirect`].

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
mod type_sizes;

use std::ffi::c_int;
use std::sync::atomic::Ordering;

use ranktrace_model::function::{Argument, Shape, Spec};
use ranktrace_model::{Function, State as Stage, rarely, with_mpi_table};
use ranktrace_ring::slot::{Exit, Slot};

use crate::arch::{self, Arguments, Verdict, trampoline};
use crate::runtime::paths::Anchor;
use crate::runtime::thread::{self, Entered, State};
use crate::runtime::{clock, recorder};
use invocation::Invocation;
use library::{Library, NAMES};
use queries::WorldSource;

pub use library::{disown, forget_if_unloaded, prepare};
pub use parts::is_part;
pub use registry::Registry;

macro_rules! hooks {
    ($($group:ident $shape:ident $(($detail:expr))?, $roles:tt $($name:ident)+;)*) => {
        $($(
            trampoline!(stringify!($name), 2 * Function::$name.index() as u32, HOOKS, Function::$name.index());
            trampoline!(concat!("P", stringify!($name)), 2 * Function::$name.index() as u32 + 1, HOOKS, Function::$name.index());
        )+)*
    };
}

with_mpi_table!(hooks);

/// For a function that no library defines: `MPI_ERR_OTHER` or a near neighbour, in every ABI.
const MISSING: Verdict = Verdict { status: 16, pass_to: 0 };

/// What a thread keeps for its MPI calls.
#[derive(Default)]
pub struct Local {
    cache: registry::Cache,
    scratch: requests::Scratch,
    /// The object that the current call is freeing.
    retired: Option<registry::Entry>,
}

/// Only for `arch::entry`, which owes the arguments of a call to the trampoline with this index.
type Hook = unsafe extern "C-unwind" fn(Arguments, u32) -> Verdict;

/// The hook that reads its row of the table, for any trampoline.
///
/// # Safety
/// As for a [`Hook`].
unsafe extern "C-unwind" fn general(arguments: Arguments, index: u32) -> Verdict {
    let call = Function::LISTED[index as usize % NAMES / 2];
    // SAFETY: as the caller promises.
    unsafe { hook::<{ usize::MAX }>(call, call.spec(), arguments, index) }
}

/// By call. The calls of inner loops each get a copy of the hook with their row of the table folded in, which halves
/// its instructions. The rest share the [`general`] one.
static HOOKS: [Hook; Function::LISTED.len()] = {
    #[inline(never)]
    unsafe extern "C-unwind" fn special<const CALL: usize>(arguments: Arguments, index: u32) -> Verdict {
        // Spelled so, the index is known to be in range.
        let index = 2 * CALL as u32 + index % 2;
        // SAFETY: as for a `Hook`.
        unsafe {
            hook::<CALL>(
                const { Function::LISTED[CALL] },
                const { Function::LISTED[CALL].listed_spec() },
                arguments,
                index,
            )
        }
    }
    unsafe extern "C-unwind" fn usual<const CALL: usize>(arguments: Arguments, index: u32) -> Verdict {
        // SAFETY: as for a `Hook`.
        unsafe { quick_hook::<CALL>(arguments, index).unwrap_or_else(|| special::<CALL>(arguments, index)) }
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
    specialise!(MPI_Send MPI_Isend MPI_Recv MPI_Irecv MPI_Sendrecv MPI_Iprobe);
    specialise!(MPI_Wait MPI_Waitall MPI_Test MPI_Testany MPI_Testall);
    specialise!(MPI_Barrier MPI_Bcast MPI_Allreduce);
    // ScaLAPACK makes and frees a datatype for each message.
    specialise!(MPI_Type_commit MPI_Type_free);
    hooks
};

/// Each `COPY` has closures of its own types, without which they would not be inlined through `catch_unwind`.
///
/// # Safety
/// As for a [`Hook`].
#[inline(always)]
unsafe fn hook<const COPY: usize>(call: Function, spec: &'static Spec, arguments: Arguments, index: u32) -> Verdict {
    let Some(real) = library::real(index) else { return MISSING };
    let pass = Verdict { status: 0, pass_to: real };
    let Some(library) = library::bound() else { return pass };
    // SAFETY: these are the call's arguments, and it lasts until we return.
    let invocation = unsafe { Invocation::new(call, spec, arguments, library) };
    // SAFETY: the call is in progress.
    let anchor = unsafe { Anchor::of_call(arguments) };
    let Some(entered) = thread::current().or_else(first_call).and_then(|thread| thread.enter(anchor)) else {
        unrecorded(invocation);
        return pass;
    };
    let progress = entered.at_once(
        #[inline(always)]
        |state| before(invocation, anchor, state),
    );
    // SAFETY: the caller's arguments are forwarded, with at most a status of ours for one that it ignores.
    let status = unsafe { arguments.forward(real, spec.arguments.len()) };
    if let Some(progress) = progress {
        entered.finish(
            #[inline(always)]
            |state| after(invocation, progress, status, state),
        );
    }
    Verdict { status, pass_to: 0 }
}

/// As [`hook`], by way of [`quick`]. `None` if the call has not been made, and nothing recorded.
///
/// # Safety
/// As for a [`Hook`].
#[inline(always)]
unsafe fn quick_hook<const CALL: usize>(arguments: Arguments, index: u32) -> Option<Verdict> {
    let (call, spec) = const { (Function::LISTED[CALL], Function::LISTED[CALL].listed_spec()) };
    let real = library::known_real(2 * call.index() as u32 + index % 2).filter(|_| clock::counts_cycles())?;
    // SAFETY: these are the call's arguments, and it lasts until we return.
    let invocation = unsafe { Invocation::new(call, spec, arguments, library::bound()?) };
    // SAFETY: the call is in progress.
    let anchor = unsafe { Anchor::of_call(arguments) };
    let entered = thread::current().filter(|thread| thread.is_free())?.enter(anchor)?;
    let Some(progress) = entered.calling_nothing(
        #[inline(always)]
        |state| quick::before(invocation, anchor, state),
    ) else {
        rarely();
        entered.release();
        return None;
    };
    // SAFETY: as in `hook`.
    let status = unsafe { arguments.forward(real, spec.arguments.len()) };
    let end = arch::cycles();
    let is_done = status == 0
        && entered.is_still_ours()
        && entered
            .calling_nothing(
                #[inline(always)]
                |state| quick::after(invocation, progress, end, state).then_some(()),
            )
            .is_some();
    if is_done {
        entered.release();
    } else {
        // SAFETY: as above.
        unsafe { finish_fully::<CALL>(entered, arguments, invocation.library, progress.site, progress.start, status) };
    }
    Some(Verdict { status, pass_to: 0 })
}

/// # Safety
/// As for [`Invocation::new`].
#[cold]
#[inline(never)]
unsafe fn finish_fully<const CALL: usize>(
    entered: Entered,
    arguments: Arguments,
    library: &'static Library,
    site: u32,
    start: u64,
    status: c_int,
) {
    let (call, spec) = const { (Function::LISTED[CALL], Function::LISTED[CALL].listed_spec()) };
    // SAFETY: as the caller promises.
    let invocation = unsafe { Invocation::new(call, spec, arguments, library) };
    entered.finish(
        #[inline(always)]
        |state| after(invocation, Progress { site, start, described: !spec.is_poll(), handle: 0 }, status, state),
    );
}

#[cold]
fn first_call() -> Option<&'static thread::Thread> {
    if !recorder::is_recording() {
        recorder::start_without_waiting();
    }
    thread::current_or_adopted()
}

/// A callback may free a handle that a recorded call has used, and MPI may then give the handle out again.
#[cold]
fn unrecorded(invocation: Invocation) {
    recorder::report_failure();
    if let Some(recorder) = recorder::current().filter(|_| recorder::is_recording()) {
        thread::unobserved(|| match invocation.spec.shape {
            Shape::Free(kind) => drop(recorder.registry.take(kind, invocation.subject(kind))),
            Shape::FreeType => recorder.registry.forget_type(invocation.handle_at(Argument::Handle, 0)),
            _ => {}
        });
    }
}

/// What `before` leaves for `after`.
#[derive(Clone, Copy, Default)]
struct Progress {
    site: u32,
    start: u64,
    /// Whether the call's operations are in the ring already.
    described: bool,
    /// The message, object or session that the call is about to use up.
    handle: u64,
}

#[inline(always)]
fn before(invocation: Invocation, anchor: Anchor, state: &mut State) -> Progress {
    let Invocation { call, spec, .. } = invocation;
    let mut progress = Progress::default();
    match spec.shape {
        Shape::CommitType => return progress,
        Shape::FreeType => {
            state.recorder.registry.forget_type(invocation.handle_at(Argument::Handle, 0));
            return progress;
        }
        Shape::MatchedReceive => progress.handle = invocation.handle_at(Argument::Message, 0),
        Shape::Finalize => progress.handle = invocation.handle_at(Argument::Handle, 0),
        _ => {}
    }
    requests::prepare(invocation, &mut state.mpi.scratch);
    if spec.is_poll() {
        state.ring.before_poll();
        progress.site = state.paths.site(call, anchor, &mut state.ring);
        progress.start = clock::ticks();
        return progress;
    }
    if spec.shape == Shape::Complete {
        state.ring.channel.tell_awaited(state.mpi.scratch.handles(invocation), invocation.library.request_null);
    } else if call == Function::MPI_Pcontrol && invocation.int(Argument::Level) == 1 {
        state.ring.begin();
        state.ring.push(Slot::Control { on: 1, ticks: clock::ticks() });
    }
    let mut entering = Some(state.paths.site(call, anchor, &mut state.ring));
    progress.described = operations::describe(invocation, state, false, &mut entering);
    if let Some(site) = entering {
        state.ring.enter(site, 0);
    }
    match spec.shape {
        // Before the call, or another thread could be given the same handle first.
        Shape::Free(kind) => {
            progress.handle = invocation.subject(kind);
            state.mpi.retired = state.recorder.registry.take(kind, progress.handle);
        }
        Shape::Abort => state.recorder.flush(Stage::Aborted),
        _ => {}
    }
    progress
}

#[inline(always)]
fn after(invocation: Invocation, progress: Progress, status: c_int, state: &mut State) {
    let end = clock::ticks();
    let Invocation { spec, library, .. } = invocation;
    match spec.shape {
        Shape::CommitType if status == 0 => {
            let datatype = invocation.handle_at(Argument::Handle, 0);
            state.recorder.registry.type_size(library, datatype, true, &mut state.mpi.cache);
            return;
        }
        Shape::CommitType | Shape::FreeType => return,
        _ => {}
    }
    if spec.is_poll() {
        if status == 0 && !requests::poll_succeeded(invocation, &state.mpi.scratch) {
            return state.ring.failed_poll(progress.site, progress.start, end);
        }
        state.ring.begin();
        state.ring.push(Slot::Enter { site: progress.site, ticks: progress.start, subject: 0 });
    }
    // A truncated receive has taken its message, and the call's other half has been done.
    let happened = status == 0 || library.error_class(status) == library.abi.err_truncate;
    if happened && !progress.described {
        operations::describe_afterwards(invocation, state);
    }
    if status == 0
        && let Some(finish) = requests::finish(invocation, progress.handle, end, &state.mpi.scratch)
    {
        return state.ring.push(finish);
    }
    let mut handle = if status == 0 { invocation.handle_at(Argument::NewRequest, 0) } else { 0 };
    match spec.shape {
        Shape::Complete => requests::report_completions(invocation, status, end, state),
        Shape::Transfer if happened => requests::report_receive(invocation, 0, status, end, state),
        Shape::Access if status == 0 => requests::report_receive(invocation, 0, status, end, state),
        Shape::MatchedReceive if handle != 0 => {
            state.ring.push(Slot::Renamed { old: progress.handle, new: std::mem::take(&mut handle) });
        }
        Shape::MatchedReceive if happened => requests::report_receive(invocation, progress.handle, status, end, state),
        Shape::Probe if status == 0 => handle = operations::post_matched(invocation, state),
        Shape::Start if status == 0 => requests::report_starts(invocation, state),
        Shape::FreeRequest if status == 0 => requests::report_free(invocation, end, state),
        Shape::Create(origin) if status == 0 => state.recorder.registry.created(invocation, origin, &mut state.ring),
        _ => {}
    }
    state.ring.leave(if happened { Exit::Returned } else { Exit::Failed }, end, handle);
    if matches!(spec.shape, Shape::Free(_) | Shape::Init | Shape::SessionInit | Shape::Finalize)
        || invocation.has(Argument::Level)
    {
        after_milestone(invocation, progress.handle, status, end, state);
    }
}

#[cold]
#[inline(never)]
fn after_milestone(invocation: Invocation, handle: u64, status: c_int, end: u64, state: &mut State) {
    let (recorder, library) = (state.recorder, invocation.library);
    let source = |session| {
        invocation.spec.position(Argument::Handle).map_or(WorldSource::CommWorld, |_| WorldSource::Session(session))
    };
    match invocation.spec.shape {
        Shape::Free(kind) => match state.mpi.retired.take() {
            Some(entry) if status == 0 => state.ring.push(Slot::Freed { object: entry.view.id, ticks: end }),
            Some(entry) => recorder.registry.restore(kind, handle, entry),
            None => {}
        },
        Shape::Init | Shape::SessionInit if status == 0 => {
            let source = source(invocation.handle_at(Argument::Handle, 0));
            if let Some(world) = library.world(source) {
                recorder.registry.open(library, source, &world, &mut state.ring);
                recorder.thread_multiple.fetch_or(library.is_thread_multiple(source), Ordering::Relaxed);
                recorder.join(world);
            }
        }
        Shape::Finalize if status == 0 && recorder.registry.close(source(handle)) => recorder.flush(Stage::Finalized),
        Shape::Timed if invocation.int(Argument::Level) == 0 => state.ring.push(Slot::Control { on: 0, ticks: end }),
        _ => {}
    }
}
