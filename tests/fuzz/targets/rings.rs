//! Whatever a dead process left in shared memory, recovering from it ends, in bounded memory and without a panic.

#![no_main]

use ranktrace_collector::{RingFileCopy, recover};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((process, file)) = ranktrace_fuzz::rings::file(input)
        && let Ok(leftover) = RingFileCopy::read(&file)
        && let Ok(recovered) = recover(&leftover, &process, None, |_| std::iter::empty())
    {
        // Readers lay the head over the file's start, and the tail over its end.
        assert!(recovered.head.len() as u64 <= recovered.cut);
        assert!(recovered.cut.checked_add(recovered.tail.len() as u64).is_some());
    }
});
