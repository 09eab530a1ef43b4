//! Whatever a process's code, unwind tables and stack hold, unwinding ends, in bounded memory and without a panic.

#![no_main]

use ranktrace_unwind::LiveStack::{Likely, Stale, Still};
use ranktrace_unwind::{Completer, MAX_FRAMES, Sample};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut process, registers) = ranktrace_fuzz::native::process(input);
    let (mut completer, stack) = (Completer::default(), process.stack().to_vec());
    // The later samples may be completed from the earlier ones.
    for (copy, live) in [(&stack[..], Likely), (&stack[..32], Likely), (&[], Still), (&[], Stale)] {
        let frames = completer.stack(&mut process, &Sample { registers, copy, live }).frames;
        assert!(frames[0] == registers && frames.len() <= MAX_FRAMES);
        assert!(frames.is_sorted_by(|inner, outer| outer.is_interrupted || inner.stack_pointer < outer.stack_pointer));
    }
});
