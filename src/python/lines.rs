//! Finds an instruction's line in a code object's table. CPython describes the formats in `Objects/lnotab_notes.txt`
//! and `InternalDocs/code_objects.md`.

#[derive(Clone, Copy)]
pub(crate) enum Format {
    /// Pairs of bytes say how far on the next line starts, and how its number differs. Python 3.9 has this.
    Starts,
    /// Pairs of bytes give the length of a range of instructions, and how its line differs. Python 3.10 has this.
    Ranges,
    /// Entries of varying length, each for up to 8 instructions of 2 bytes, as from Python 3.11 on.
    Locations,
}

/// By how much the line of the instruction at `offset` bytes differs from the code's first line. An instruction with no
/// line of its own gets that of the one before.
pub(crate) fn lines_after_first(format: Format, table: &[u8], offset: u64) -> i64 {
    let pairs = table.as_chunks().0.iter().map(|&[length, step]| (u64::from(length), i64::from(step as i8)));
    match format {
        Format::Starts => {
            let starts = pairs.scan(0, |start, (length, step)| {
                *start += length;
                (*start <= offset).then_some(step)
            });
            starts.sum()
        }
        Format::Ranges => sum_up_to(offset, pairs.map(|(length, step)| (length, if step == -128 { 0 } else { step }))),
        Format::Locations => sum_up_to(offset, table.chunk_by(|_, next| next & 0x80 == 0).map(location)),
    }
}

/// Sums the steps of the ranges that start at or before `offset`.
fn sum_up_to(offset: u64, ranges: impl Iterator<Item = (u64, i64)>) -> i64 {
    let started =
        ranges.scan(0, |end, (length, step)| (std::mem::replace(end, *end + length) <= offset).then_some(step));
    started.sum()
}

/// The length of an entry's range in bytes, and its step in lines. Only an entry's first byte has its top bit set.
fn location(entry: &[u8]) -> (u64, i64) {
    let [first, rest @ ..] = entry else { return (0, 0) };
    let step = match first >> 3 & 15 {
        kind @ 10..=12 => i64::from(kind - 10),
        13 | 14 => {
            // A number comes 6 bits at a time, the lowest first. Its own lowest bit is its sign.
            let length = 1 + rest.iter().take(5).take_while(|&&byte| byte & 64 != 0).count();
            let number = rest.iter().take(length).rfold(0, |high, byte| high << 6 | i64::from(byte & 63));
            if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
        }
        _ => 0,
    };
    (2 * (u64::from(first & 7) + 1), step)
}
