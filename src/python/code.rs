//! Reads the function, the file and the line of a frame from its code object.

use crate::frames::{Frame, Interpreter};
use crate::lines;
use crate::memory::{Memory, bytes, int, word};

/// Longer ones are taken for damage.
const MAX_CHARACTERS: u64 = 4096;
const MAX_TABLE_BYTES: u64 = 4 << 20;
/// Where strings and `bytes` have their length, a string its state, and `bytes` their contents.
const LENGTH: u64 = 16;
const STATE: u64 = 32;
const CONTENTS: u64 = 32;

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

    fn string(&self, memory: &mut impl Memory, string: u64) -> Option<String> {
        let header = self.layout.header;
        let length = word(memory, string, header + LENGTH).filter(|&length| length <= MAX_CHARACTERS)?;
        let state = int(memory, string, header + STATE)? >> self.layout.width_bit;
        let (width @ (1 | 2 | 4), true, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0) else {
            return None;
        };
        let bytes =
            bytes(memory, string, header + self.layout.characters[usize::from(!is_ascii)], length * width as u64)?;
        let numbers = bytes.chunks(width).map(|unit| unit.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte)));
        Some(numbers.map(|number| char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }
}
