//! Unwinds real code, and compares the frames with those that the system's unwinder finds.

mod damage;
mod process;

use std::io::Write;
use std::os::fd::AsRawFd;

use process::{Moment, Process, moments};
use ranktrace_unwind::{AddressSpace, Completer, Cursor, LiveStack, MAX_FRAMES, Reach, Sample, Stack};

const ALL: usize = usize::MAX;

fn addresses(stack: &Stack) -> Vec<u64> {
    stack.frames.iter().map(|frame| frame.address).collect()
}

/// What a new completer makes of a sample.
fn unwind(mut process: Process, sample: &Sample) -> (Reach, Vec<u64>) {
    let stack = Completer::default().stack(&mut process, sample);
    (stack.reach, addresses(&stack))
}

#[track_caller]
fn assert_whole(moment: &Moment) {
    assert_eq!(unwind(Process::after(moment), &moment.sample(ALL)), (Reach::Whole, moment.expected.clone()));
}

#[test]
fn a_whole_copy_gives_all_frames() {
    let moment = &moments(c"nested", 20)[0];
    assert!(moment.expected.len() > 25);
    assert_whole(moment);
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_inner_frames() {
    let moment = &moments(c"nested", 600)[0];
    let expected = moment.expected[..MAX_FRAMES].to_vec();
    assert_eq!(unwind(Process::at(moment), &moment.sample(ALL)), (Reach::Partial, expected));
}

#[test]
fn a_signals_frame_leads_to_the_interrupted_code() {
    let moment = &moments(c"signalled", 0)[0];
    assert_whole(moment);
    let stack = Completer::default().stack(&mut Process::after(moment), &moment.sample(ALL));
    assert_eq!(stack.frames.iter().filter(|frame| frame.is_interrupted).count(), 2);
}

#[test]
fn a_handler_on_a_stack_of_its_own_leads_to_the_interrupted_code() {
    // The interrupted frames lie below the handler's, where only the live stack has them.
    let moment = moments(c"signalled", 1).remove(0);
    let mut process = Process::at(&moment);
    process.replaced.push(moment.below.clone());
    let sample = Sample { live: LiveStack::Still, ..moment.sample(ALL) };
    assert_eq!(unwind(process.clone(), &sample), (Reach::Whole, moment.expected.clone()));
    assert_eq!(unwind(process, &moment.sample(ALL)), (Reach::Inferred, moment.expected.clone()));
}

#[test]
fn a_realigned_frame_leads_to_its_caller() {
    [8, 24, 40, 56].into_iter().for_each(|size| assert_whole(&moments(c"realigned", size)[0]));
}

#[test]
fn every_instruction_of_prologues_epilogues_and_stubs_has_the_right_callers() {
    let (moments, mut completer, mut whole) = (moments(c"stepped", 40), Completer::default(), 0);
    assert!(moments.len() > 100);
    // SAFETY: the name ends in a zero. The function is the dynamic linker's.
    let linker =
        Process::live().search_table(unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__tls_get_addr".as_ptr()) } as u64);
    // These are the slots and the return addresses of the calls that have been seen and are not over.
    let mut calls: Vec<(u64, u64)> = Vec::new();
    for (step, pair) in moments.windows(2).enumerate() {
        let (before, moment) = (pair[0].registers, &pair[1]);
        let (slot, top) = (moment.registers.stack_pointer, u64::from_ne_bytes(*moment.stack.first_chunk().unwrap()));
        calls.retain(|call| call.0 >= slot);
        if slot + 8 == before.stack_pointer && (2..8).contains(&top.wrapping_sub(before.address)) {
            calls.push((slot, top));
        }
        let inner = [moment.registers.address].into_iter().chain(calls.iter().rev().map(|call| call.1));
        let expected: Vec<_> = inner.chain(moments[0].expected[1..].iter().copied()).collect();
        let mut process = Process::at(moment);
        let stack = completer.stack(&mut process, &moment.sample(ALL));
        // The rules of the dynamic linker's resolver need a register that a sample lacks. No call leads to the resolver
        // once a symbol is bound, so the search may miss its caller.
        let mut is_in_linker = |&address: &u64| process.search_table(address) == linker;
        if stack.reach == Reach::Inferred && expected.iter().any(&mut is_in_linker) {
            assert!(addresses(&stack).ends_with(&moments[0].expected[1..]), "step {step}");
        } else {
            assert_eq!(addresses(&stack), expected, "step {step} is {:?}", stack.reach);
        }
        whole += usize::from(stack.reach == Reach::Whole);
    }
    assert!(whole > 50, "only {whole} of {} stacks are exact", moments.len());
}

#[test]
fn a_short_copy_is_completed_from_the_live_stack() {
    let moment = &moments(c"nested", 5)[0];
    for bytes in [0, 8, 100, 8192, 20_100, 20_300] {
        let expected = moment.expected.clone();
        assert_eq!(unwind(Process::at(moment), &moment.sample(bytes)), (Reach::Inferred, expected.clone()), "{bytes}");
        let still = Sample { live: LiveStack::Still, ..moment.sample(bytes) };
        assert_eq!(unwind(Process::at(moment), &still), (Reach::Whole, expected), "{bytes}");
    }
}

#[test]
fn a_stale_stack_is_not_read_but_an_earlier_one_is_recalled() {
    let (moment, mut completer) = (&moments(c"nested", 5)[0], Completer::default());
    let (mut process, stale) = (Process::at(moment), Sample { live: LiveStack::Stale, ..moment.sample(0) });
    assert_eq!(completer.stack(&mut process, &stale).reach, Reach::Partial);
    completer.stack(&mut process, &moment.sample(ALL));
    let stack = completer.stack(&mut process, &stale);
    assert_eq!((stack.reach, addresses(&stack)), (Reach::Inferred, moment.expected.clone()));
}

#[test]
fn a_short_copy_is_completed_from_an_earlier_stack() {
    let (moment, mut completer) = (&moments(c"nested", 5)[0], Completer::default());
    let mut unwind = |bytes| {
        let stack = completer.stack(&mut Process::after(moment), &moment.sample(bytes));
        (stack.reach, addresses(&stack))
    };
    assert_eq!(unwind(8192), (Reach::Partial, moment.expected[..2].to_vec()));
    assert_eq!(unwind(ALL).0, Reach::Whole);
    assert_eq!(unwind(8192), (Reach::Inferred, moment.expected.clone()));
}

#[test]
fn the_callers_of_another_function_in_the_live_stack_are_not_taken() {
    let [then, now] = &moments(c"changing", 0)[..] else { panic!("the function traps twice") };
    assert_eq!(unwind(Process::at(now), &then.sample(8192)), (Reach::Partial, then.expected[..2].to_vec()));
    assert_eq!(unwind(Process::at(then), &now.sample(8192)), (Reach::Partial, now.expected[..1].to_vec()));
}

#[test]
fn a_live_stack_that_has_lost_the_return_address_is_not_searched() {
    let then = &moments(c"changing", 0)[1];
    let mut now = then.clone();
    let words = now.stack.as_chunks_mut().0.iter_mut();
    words.filter(|word| u64::from_ne_bytes(**word) == then.expected[1]).for_each(|word| *word = [0; 8]);
    assert_eq!(unwind(Process::at(&now), &then.sample(8192)), (Reach::Partial, then.expected[..1].to_vec()));
}

#[test]
fn exact_frames_are_right_whatever_the_live_stack_has_become() {
    let calls = [(c"nested", 0), (c"nested", 3), (c"changing", 0), (c"realigned", 24), (c"realigned", 20_000)];
    let run_all = move || calls.into_iter().flat_map(|(function, argument)| process::run(function, argument)).collect();
    let moments: Vec<_> = std::thread::spawn(run_all).join().unwrap();
    for (then, now) in moments.iter().flat_map(|then| moments.iter().map(move |now| (then, now))) {
        for bytes in [0, 64, 8192, 20_080, 20_200] {
            let (reach, found) = unwind(Process::at(now), &then.sample(bytes));
            let (_, exact) = unwind(Process::after(then), &then.sample(bytes));
            assert!(then.expected.starts_with(&exact) && found.starts_with(&exact));
            assert!(reach == Reach::Inferred || found == exact);
        }
    }
}

#[test]
fn a_leaf_without_a_table_gets_its_callers_by_a_search() {
    let [before, within] = &moments(c"without_table", 40)[..] else { panic!("the function traps twice") };
    let (reach, found) = unwind(Process::after(within), &within.sample(ALL));
    assert_eq!((reach, found[0], &found[2..]), (Reach::Inferred, within.registers.address, &before.expected[1..]));
    assert!((1..32).contains(&(found[1] - before.registers.address)));
}

#[test]
fn frames_that_need_an_unknown_frame_pointer_get_their_callers_by_a_search() {
    for (function, argument) in [(c"nested", 3), (c"realigned", 24), (c"with_frame_pointers", 100)] {
        let mut moment = moments(function, argument).remove(0);
        moment.registers.frame_pointer = None;
        assert_eq!(unwind(Process::after(&moment), &moment.sample(ALL)), (Reach::Inferred, moment.expected.clone()));
    }
}

#[test]
fn a_sleeping_thread_is_unwound_from_what_the_kernel_tells() {
    let ((reader, mut writer), (sender, receiver)) = (std::io::pipe().unwrap(), std::sync::mpsc::channel());
    let (mut process, waiting) = (Process::live(), format!("{} {:#x} ", libc::SYS_read, reader.as_raw_fd()));
    let thread = std::thread::spawn(move || {
        sender.send(std::fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
        process::run(c"sleeping", reader.as_raw_fd()).remove(0)
    });
    let path = receiver.recv().unwrap().join("syscall");
    let told = std::iter::repeat_with(|| std::fs::read_to_string(&path).unwrap()).find(|it| it.starts_with(&waiting));
    let told = told.unwrap();
    let mut numbers = told.split_whitespace().rev().map(|number| u64::from_str_radix(&number[2..], 16).unwrap());
    let (address, stack_pointer) = (numbers.next().unwrap(), numbers.next().unwrap());
    let registers = Cursor { address, stack_pointer, frame_pointer: None, link: None, is_interrupted: true };
    let stack = Completer::default().stack(&mut process, &Sample { registers, copy: &[], live: LiveStack::Still });
    writer.write_all(b"x").unwrap();
    let (before, found) = (thread.join().unwrap(), addresses(&stack));
    assert!(stack.reach != Reach::Partial && found.ends_with(&before.expected[1..]), "{stack:x?}");
    assert!((1..64).contains(&(found[found.len() - before.expected.len()] - before.registers.address)));
}
