//! Numbers of seven bits a byte. The first byte's trailing zeros say how many more follow, so that neither writing nor
//! reading has a branch that depends on the length. A first byte of 0 is followed by all eight.

/// Bytes that end in spare room, into which numbers are written a word at a time.
#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    length: usize,
}

/// Writes up to 255 bytes to a [`Buffer`], with no further check for room.
pub(super) struct Cursor<'a> {
    room: &'a mut [u8; ROOM],
    at: u8,
    length: &'a mut usize,
}

/// A word fits at every offset that a [`Cursor`] can have.
const ROOM: usize = u8::MAX as usize + 8;

impl Buffer {
    #[inline]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn take(&mut self) -> &[u8] {
        &self.bytes[..std::mem::take(&mut self.length)]
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) {
        self.make_room(bytes.len());
        self.bytes[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    #[cold]
    fn make_room(&mut self, bytes: usize) {
        self.bytes.resize(self.bytes.len().max((self.length + bytes).next_multiple_of(4096)), 0);
    }

    #[inline(always)]
    pub(super) fn cursor(&mut self) -> Cursor<'_> {
        if self.bytes.len().saturating_sub(self.length) < ROOM {
            self.make_room(ROOM);
        }
        let Some(room) = self.bytes[self.length..].first_chunk_mut() else { unreachable!() };
        Cursor { room, at: 0, length: &mut self.length }
    }
}

impl Cursor<'_> {
    #[inline(always)]
    pub fn put(&mut self, number: u64) {
        // Multiplying by 37 and shifting divides by 7.
        let more = ((number | 1).ilog2() * 37) >> 8;
        if more < 8 {
            self.put_word((number << 1 | 1) << more, 1 + more as u8);
        } else {
            ranktrace_model::rarely();
            self.put_word(0, 1);
            self.put_word(number, 8);
        }
    }

    #[inline(always)]
    fn put_word(&mut self, word: u64, bytes: u8) {
        self.room[usize::from(self.at)..][..8].copy_from_slice(&word.to_le_bytes());
        self.at += bytes;
    }
}

impl Drop for Cursor<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.length += usize::from(self.at);
    }
}

#[inline(always)]
pub(super) fn take(bytes: &mut &[u8]) -> Option<u64> {
    let word = match bytes.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    let length = word.trailing_zeros() + 1;
    if length > 8 {
        let (whole, rest) = bytes.get(1..)?.split_first_chunk()?;
        *bytes = rest;
        return Some(u64::from_le_bytes(*whole));
    }
    *bytes = bytes.get(length as usize..)?;
    Some(word << (64 - 8 * length) >> (64 - 7 * length))
}

/// A difference, such that a small one in either direction is a small number.
#[inline(always)]
pub(super) fn change(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from) as i64;
    (difference << 1 ^ difference >> 63) as u64
}

/// Undoes [`change`].
#[inline(always)]
pub(super) fn apply(from: u64, change: u64) -> u64 {
    from.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg())
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_come_back_at_every_length() {
        let numbers: Vec<u64> = (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX, 0]).collect();
        let mut bytes = super::Buffer::default();
        for &number in &numbers {
            let (before, bits) = (bytes.len(), (number | 1).ilog2() + 1);
            bytes.cursor().put(number);
            assert_eq!(bytes.len() - before, bits.div_ceil(7).min(9) as usize);
        }
        let mut rest = bytes.take();
        assert!(std::iter::from_fn(|| super::take(&mut rest)).eq(numbers));
    }
}
