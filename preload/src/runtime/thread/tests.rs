//! The calls of a thread are written as a string: a call's label enters it, `)` leaves it, and `!` closes it as
//! unwound.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use ranktrace_model::{Function, Outcome, Role};
use ranktrace_ring::ring::Consumer;

use super::*;

fn register_this_thread() -> &'static Channel {
    recorder::tests::start_without_flusher();
    register_if_foreign();
    with_current(|thread| thread.channel).unwrap()
}

fn slots(channel: &Channel) -> Vec<Slot> {
    let mut consumer = Consumer::at(channel.ring(), 0);
    consumer.refresh();
    (0..).map_while(|ahead| Slot::from_words(consumer.peek(ahead)?)).collect()
}

/// Runs `work` on a new, recorded thread, and returns the slots that it has written.
pub fn recorded(work: impl FnOnce() + Send) -> Vec<Slot> {
    let run = || {
        let channel = register_this_thread();
        work();
        assert_eq!(with_current(|thread| thread.is_outside_hooks()), Some(true));
        slots(channel).split_off(1)
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}

/// Runs `work` as a hook that records no call. `None` if the thread does not admit that.
#[inline(never)]
pub fn in_tracer<T>(work: impl FnOnce(&mut ThreadState<dyn Local>) -> T) -> Option<T> {
    with_current(|thread| {
        // SAFETY: the anchor is this function's, and the guard does not leave it.
        let mut tracer = unsafe { thread.enter(Paradigm::User, Anchor::here()) }?;
        let result = tracer.with(work);
        tracer.release();
        Some(result.expect("the work has panicked"))
    })?
}

fn spell(slots: Vec<Slot>) -> String {
    let letter = |slot| match slot {
        Slot::Enter { subject, .. } => Some(subject as u8 as char),
        Slot::Polling { .. } => Some('p'),
        Slot::Leave { exit: Outcome::Unwound, .. } => Some('!'),
        Slot::Leave { .. } => Some(')'),
        Slot::ThreadEnd { .. } => Some('.'),
        _ => None,
    };
    slots.into_iter().filter_map(letter).collect()
}

fn calls(work: impl FnOnce() + Send) -> String {
    spell(recorded(work))
}

/// A hook as a probe would write it, around a real function that runs `body`.
#[inline(never)]
fn call(label: char, body: &dyn Fn()) {
    extern "C-unwind" fn real(body: &&dyn Fn()) {
        body()
    }
    let function = match label {
        'R' => Function::define("parallel region", Paradigm::OpenMp, Role::Scope),
        'w' => Function::define("write", Paradigm::Io, Role::FileIo),
        'F' => Function::MPI_File_write,
        'S' => Function::MPI_Send,
        'T' => Function::MPI_Test,
        _ => Function::pthread_mutex_lock,
    };
    with_current(|thread| {
        // SAFETY: the anchor is this function's, and the guard does not leave it.
        let Some(mut tracer) = (unsafe { thread.enter(function.paradigm(), Anchor::here()) }) else { return body() };
        if !function.is_poll() {
            tracer.with(|state| state.ring.enter(0, label.into()));
        }
        let call = tracer.begin_call(function, !function.is_poll());
        // SAFETY: `real` takes this argument.
        unsafe { arch::forward_values::<CloseCall>(real as *const () as usize, [&raw const body as usize, 0, 0, 0]) };
        call.finish(|state| match function.is_poll() {
            true => state.ring.failed_poll(0, clock::ticks(), clock::ticks()),
            false => state.ring.leave(Outcome::Returned, clock::ticks(), 0),
        });
    });
}

/// Makes the calls with these labels, each inside the one before, and runs `body` in the last.
fn nest(labels: &str, body: &dyn Fn()) {
    match labels.chars().next() {
        Some(label) => call(label, &|| nest(&labels[1..], body)),
        None => body(),
    }
}

/// Runs `body` further down this thread's stack. It is given a function that jumps back here, as `longjmp` would, and
/// the stack pointer of the jump's target.
#[inline(never)]
fn with_jump(body: impl Fn(&dyn Fn(), usize)) {
    extern "C" fn start(body: *mut c_void, way_back: usize) {
        // SAFETY: the argument is the reference below, and the jump leaves only frames without destructors.
        unsafe { (*body.cast::<&dyn Fn(&dyn Fn(), usize)>())(&|| arch::return_from_stack(way_back), way_back) }
    }
    let mut body: &dyn Fn(&dyn Fn(), usize) = &body;
    // SAFETY: nothing uses the stack so far below this frame.
    unsafe { arch::call_on_stack((&raw mut body).cast(), start, (arch::stack_pointer() - 4096) & !15) };
}

#[test]
fn mpi_and_pthread_calls_hide_the_calls_inside_them() {
    for (labels, expected) in [("SS", "S)"), ("SL", "S)"), ("SwR", "S)"), ("LS", "L)"), ("FS", "F)"), ("FL", "F)")] {
        assert_eq!(calls(|| nest(labels, &|| assert!(in_tracer(|_| ()).is_none()))), expected, "{labels}");
    }
}

#[test]
fn a_scope_hides_nothing_and_mpi_io_shows_its_writes() {
    assert_eq!(calls(|| nest("RRFwL", &|| ())), "RRFw))))");
    assert_eq!(calls(|| nest("FSw", &|| ())), "Fw))");
    let body = || {
        nest("SL", &|| ());
        nest("L", &|| ());
        assert!(in_tracer(|_| ()).is_some());
    };
    assert_eq!(calls(|| nest("R", &body)), "RS)L))");
}

#[test]
fn nothing_is_recorded_inside_the_tracer_even_within_a_scope() {
    assert_eq!(calls(|| nest("R", &|| in_tracer(|_| nest("RS", &|| ())).unwrap())), "R)");
}

#[test]
fn calls_past_the_greatest_depth_pass_through() {
    let expected = "R".repeat(call_stack::MAX_DEPTH) + &")".repeat(call_stack::MAX_DEPTH);
    assert_eq!(calls(|| nest(&"R".repeat(call_stack::MAX_DEPTH + 3), &|| ())), expected);
}

#[test]
fn a_run_of_polls_ends_before_the_scope_around_it() {
    assert_eq!(calls(|| nest("RT", &|| ())), "Rp))");
}

#[test]
fn an_exception_closes_the_calls_that_it_leaves_and_no_other() {
    let throw_out_of = |labels| {
        assert!(catch_unwind(AssertUnwindSafe(|| nest(labels, &|| resume_unwind(Box::new(()))))).is_err());
        nest("L", &|| ());
    };
    assert_eq!(calls(|| throw_out_of("RFw")), "RFw!!!L)");
    assert_eq!(calls(|| nest("R", &|| throw_out_of("RSL"))), "RRS!!L))");
    // A poll is not in the ring while it runs, so a `Leave` for it would close the scope.
    assert_eq!(calls(|| nest("R", &|| throw_out_of("T"))), "RL))");
}

#[test]
fn a_thread_that_exits_inside_calls_closes_them_all() {
    unsafe extern "C-unwind" {
        // It unwinds the thread as a cancellation does.
        fn pthread_exit(result: *const c_void) -> !;
    }
    extern "C-unwind" fn routine(_: *mut c_void) -> *mut c_void {
        let channel = register_this_thread();
        // SAFETY: no frame of this thread has a destructor.
        nest("RRL", &|| unsafe { pthread_exit(std::ptr::from_ref(channel).cast()) });
        unreachable!()
    }
    let (create, null) = (crate::runtime::own_thread::real_create().unwrap(), std::ptr::null_mut());
    let (mut id, mut result) = (0, null);
    // SAFETY: the thread is joined once. Its result is its channel, which no flusher frees.
    let channel = unsafe {
        assert_eq!(create(&mut id, std::ptr::null(), routine, null), 0);
        libc::pthread_join(id, &mut result);
        &*result.cast::<Channel>()
    };
    assert_eq!((spell(slots(channel)).as_str(), channel.is_closed()), ("RRL!!!.", true));
}

#[test]
fn a_longjmp_closes_the_calls_below_its_target() {
    let body = || {
        with_jump(|jump, target| {
            nest("RFw", &|| {
                // SAFETY: the jump leaves the frames below its target.
                with_current(|thread| unsafe { thread.unwind_to(target) });
                jump()
            })
        });
        assert_eq!(with_current(|thread| thread.calls.levels().count()), Some(1));
    };
    assert_eq!(calls(|| nest("R", &body)), "RRFw!!!)");
}

#[test]
fn calls_left_by_an_unseen_jump_are_closed_by_the_next_hook_or_the_next_return() {
    let jump_out = || with_jump(|jump, _| nest("RS", jump));
    assert_eq!(calls(|| nest("R", &jump_out)), "RRS!!)");
    let work = || {
        jump_out();
        nest("L", &|| ());
    };
    assert_eq!(calls(work), "RS!!L)");
}

#[test]
fn a_jump_out_of_the_tracer_frees_the_thread() {
    let work = || {
        with_jump(|jump, _| in_tracer(|_| jump()).unwrap());
        nest("L", &|| ());
    };
    assert_eq!(calls(work), "!L)");
}

#[test]
fn a_call_that_returns_on_another_thread_is_closed_on_its_first() {
    struct Fiber<T>(T);
    // SAFETY: the first thread waits while the second has the fiber.
    unsafe impl<T> Send for Fiber<T> {}
    let migrate = |thread: &Thread| {
        // SAFETY: the anchor stands for a hook on a fiber's stack.
        let mut tracer = unsafe { thread.enter(Paradigm::Mpi, Anchor { stack_pointer: 4096, caller: 0 }) }.unwrap();
        tracer.with(|state| state.ring.enter(0, 'S'.into()));
        let fiber = Fiber(tracer.begin_call(Function::MPI_Send, true));
        nest("L", &|| ());
        assert_eq!(calls(move || { fiber }.0.finish(|state| state.ring.leave(Outcome::Returned, 0, 0))), "");
        nest("R", &|| ());
    };
    assert_eq!(calls(|| with_current(migrate).unwrap()), "S!R)");
}

#[test]
fn the_tracer_keeps_errno() {
    recorded(|| {
        errno::of_this_thread().set(libc::EDOM);
        in_tracer(|_| errno::of_this_thread().set(libc::EBADF));
        assert_eq!(errno::of_this_thread().get(), libc::EDOM);
    });
}
