//! Reads the function, the file and the line of a frame from its code object.

use std::hash::Hasher;

use rustc_hash::FxHasher;

use crate::frames::{Frame, Interpreter};
use crate::lines;
use crate::memory::{Memory, bytes, int, word};

/// Longer ones are taken for damage.
const MAX_CHARACTERS: u64 = 4096;
const MAX_TABLE_BYTES: u64 = 4 << 20;
/// Where strings and `bytes` have their length and their hash, a string its state, and `bytes` their contents.
const LENGTH: u64 = 16;
const HASH: u64 = 24;
const STATE: u64 = 32;
const CONTENTS: u64 = 32;
/// Python hashes an object only once it needs to. Until then, this many bytes at the object's end stand for its
/// contents.
const TAIL_BYTES: u64 = 64;
const NO_HASH: u64 = u64::MAX;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub function: String,
    /// The file's name, without its directory.
    pub file: String,
    pub line: u32,
}

impl Interpreter {
    /// `None` if the frame's code object is damaged, or has been freed since the frame was read.
    pub fn source(&self, memory: &mut impl Memory, frame: Frame) -> Option<Source> {
        let (layout, header) = (&self.layout, self.layout.header);
        let [name, file, table] =
            [layout.name, layout.file, layout.line_table].map(|at| word(memory, frame.code, header + at));
        let (function, path) = (self.string(memory, name?)?, self.string(memory, file?)?);
        let length = word(memory, table?, header + LENGTH).filter(|&length| length <= MAX_TABLE_BYTES)?;
        let table = bytes(memory, table?, header + CONTENTS, length)?;
        let first = i64::from(int(memory, frame.code, header + layout.first_line)?);
        let line = (first + lines::lines_after_first(layout.lines, &table, frame.offset)).try_into().unwrap_or(0);
        let file = path.rsplit('/').next().unwrap_or_default().to_owned();
        (self.identity(memory, frame.code)? == frame.identity).then_some(Source { function, file, line })
    }

    /// Tells a code object from a later one at the same address.
    ///
    /// Programs make and free code objects by the thousand, and the allocator reuses the addresses of their names and
    /// their line tables too. So this goes by the contents of those.
    #[inline(always)]
    pub(crate) fn identity(&self, memory: &mut impl Memory, code: u64) -> Option<u64> {
        let (layout, header, mut hasher) = (&self.layout, self.layout.header, FxHasher::default());
        hasher.write_i32(int(memory, code, header + layout.first_line)?);
        for (offset, is_string) in [(layout.name, true), (layout.file, true), (layout.line_table, false)] {
            let object = word(memory, code, header + offset)?;
            let (length, hash) = (word(memory, object, header + LENGTH)?, word(memory, object, header + HASH)?);
            [object, length, hash].into_iter().for_each(|word| hasher.write_u64(word));
            let contents = match hash {
                NO_HASH if is_string => self.characters(memory, object),
                NO_HASH => Some((header + CONTENTS, 1)),
                _ => None,
            };
            if let Some((start, width)) = contents {
                let (length, mut tail) = (length.checked_mul(width)?, [0; TAIL_BYTES as usize]);
                let tail = &mut tail[..length.min(TAIL_BYTES) as usize];
                memory.read(object.checked_add(start)?.checked_add(length - tail.len() as u64)?, tail)?;
                hasher.write(tail);
            }
        }
        Some(hasher.finish())
    }

    /// The offset of a string's characters, and the bytes that each takes. `None` unless they lie in the string itself.
    #[inline(always)]
    fn characters(&self, memory: &mut impl Memory, string: u64) -> Option<(u64, u64)> {
        let header = self.layout.header;
        let state = int(memory, string, header + STATE)? >> self.layout.width_bit;
        let (width @ (1 | 2 | 4), true, is_ascii) = (state as u64 & 7, state & 8 != 0, state & 16 != 0) else {
            return None;
        };
        Some((header + self.layout.characters[usize::from(!is_ascii)], width))
    }

    fn string(&self, memory: &mut impl Memory, string: u64) -> Option<String> {
        let length = word(memory, string, self.layout.header + LENGTH).filter(|&length| length <= MAX_CHARACTERS)?;
        let (start, width) = self.characters(memory, string)?;
        let bytes = bytes(memory, string, start, length * width)?;
        let numbers =
            bytes.chunks(width as usize).map(|unit| unit.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte)));
        Some(numbers.map(|number| char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}
