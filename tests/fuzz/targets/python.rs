//! Whatever an interpreter's memory holds, reading its frames ends, in bounded memory and without a panic.

#![no_main]

use std::collections::HashMap;

use ranktrace_python::{Interpreter, Joined, MAX_FRAMES, Memory, Part, join};

const RUNTIME: u64 = 0x1000;
const CODE_TYPE: u64 = 0x2000;

/// Each word gets its value from the input when it is first read. So an input fits the layout of any version, and the
/// target needs no seeds.
struct Invented<'a> {
    input: std::slice::Iter<'a, u8>,
    words: HashMap<u64, Option<u64>>,
}

impl Invented<'_> {
    fn invent(input: &mut std::slice::Iter<u8>) -> Option<u64> {
        Some(match u64::from(*input.next()?) {
            small @ 0..64 => small,
            // There are few objects, so they often refer to each other.
            object @ 64..128 => object << 12,
            128..160 => CODE_TYPE,
            160..168 => u64::from_ne_bytes(*b"xdebugpy"),
            state @ 168..200 => (state - 168) << 2 | (state - 168) << 8,
            high @ 200..216 => !(high - 200),
            216 => return None,
            _ => input.take(8).fold(0, |high, &byte| high << 8 | u64::from(byte)),
        })
    }
}

impl Memory for Invented<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        for (index, byte) in (0..).zip(bytes) {
            let at = address.checked_add(index)?;
            let word = self.words.entry(at / 8).or_insert_with(|| Self::invent(&mut self.input));
            *byte = (*word)?.to_ne_bytes()[at as usize % 8];
        }
        Some(())
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [minor, native, input @ ..] = input else { return };
    let mut memory = Invented { input: input.iter(), words: HashMap::new() };
    let Some(interpreter) = Interpreter::new([3, 8 + minor % 8], RUNTIME, CODE_TYPE, &mut memory) else { return };
    interpreter.is_finalizing(&mut memory);
    for (_, state) in interpreter.threads(&mut memory).into_iter().take(2) {
        let frames = interpreter.sample(&mut memory, state);
        assert!(frames.len() <= MAX_FRAMES);
        frames.iter().take(4).for_each(|&frame| drop(interpreter.source(&mut memory, frame)));
        // Joining keeps all Python frames in their order, or none.
        let parts =
            [0, 2, 4].map(|bit| [Part::Loop, Part::Interpreter, Part::Other][usize::from(native >> bit & 3) % 3]);
        let entries: Vec<_> = frames.iter().map(|frame| frame.is_entry).collect();
        let mut joined = join(&parts, &entries, native & 64 != 0);
        joined.retain(|frame| matches!(frame, Joined::Python(_)));
        assert!(joined.is_empty() || joined.into_iter().eq((0..frames.len()).map(Joined::Python)));
    }
});
