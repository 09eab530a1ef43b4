//! Sequences of words that may outgrow memory. A short one never touches the disk; a long one goes to a temporary file
//! that has no name, and so cannot be left behind.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::process::{Resource, getrlimit};

/// How many words are written or read at a time.
const PIECE: usize = 1 << 15;
/// How many rows of a [`Shuffled`] are sorted at a time, and how many keys make a bucket.
const BATCH: usize = 1 << 14;
const BUCKET_BITS: u32 = 12;

type Word = [u8; 8];

pub(super) struct Spill {
    file: Option<File>,
    /// How many words the file has. The rest are in `tail`.
    written: u64,
    tail: Vec<Word>,
    /// The first failure to write. Reading returns it.
    error: Option<io::Error>,
}

impl Spill {
    pub fn new() -> Self {
        Self { file: None, written: 0, tail: Vec::with_capacity(PIECE), error: None }
    }

    fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    #[inline]
    pub fn push<const N: usize>(&mut self, words: [u64; N]) {
        if self.tail.len() + N > PIECE {
            self.flush();
        }
        self.tail.extend_from_slice(&words.map(u64::to_ne_bytes));
    }

    #[cold]
    fn flush(&mut self) {
        // Writing past it would end the process with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| 8 * self.len() > limit) {
            self.error.get_or_insert(io::ErrorKind::FileTooLarge.into());
        }
        if self.error.is_none() {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok);
            let write = |file| self.file.insert(file).write_all_at(self.tail.as_flattened(), 8 * self.written);
            self.error = file.and_then(write).err();
        }
        self.written = self.len();
        self.tail.clear();
    }

    /// Appends the words from `start` to `end`.
    fn read(&self, start: u64, end: u64, words: &mut Vec<Word>) -> io::Result<()> {
        if let Some(error) = &self.error {
            return Err(io::Error::new(error.kind(), error.to_string()));
        }
        if let Some(file) = self.file.as_ref().filter(|_| start < self.written) {
            let known = words.len();
            words.resize(known + (end.min(self.written) - start) as usize, [0; 8]);
            file.read_exact_at(words[known..].as_flattened_mut(), 8 * start)?;
        }
        let [start, end] = [start, end].map(|at| at.saturating_sub(self.written) as usize);
        words.extend_from_slice(&self.tail[start..end]);
        Ok(())
    }

    /// Hands `visit` all rows from the first on. Each was pushed with `N` words.
    pub fn forward<const N: usize>(&self, mut visit: impl FnMut([u64; N]) -> io::Result<()>) -> io::Result<()> {
        let (mut words, step) = (Vec::with_capacity(PIECE), PIECE / N * N);
        for start in (0..self.len()).step_by(step) {
            words.clear();
            self.read(start, self.len().min(start + step as u64), &mut words)?;
            words.as_chunks::<N>().0.iter().try_for_each(|row| visit(row.map(u64::from_ne_bytes)))?;
        }
        Ok(())
    }

    pub fn backward(&self) -> Backward<'_> {
        Backward { spill: self, start: self.len(), words: Vec::with_capacity(PIECE) }
    }
}

/// Reads a [`Spill`] from its end.
pub(super) struct Backward<'a> {
    spill: &'a Spill,
    /// Where `words` start.
    start: u64,
    words: Vec<Word>,
}

impl Backward<'_> {
    /// The last `N` words that are left, in the order in which they were pushed.
    #[inline]
    pub fn pop<const N: usize>(&mut self) -> io::Result<Option<[u64; N]>> {
        if self.words.len() < N {
            let end = self.start + self.words.len() as u64;
            self.start = end.saturating_sub(PIECE as u64);
            self.words.clear();
            self.spill.read(self.start, end, &mut self.words)?;
        }
        let Some((rest, row)) = self.words.split_last_chunk::<N>() else { return Ok(None) };
        let (left, row) = (rest.len(), row.map(u64::from_ne_bytes));
        self.words.truncate(left);
        Ok(Some(row))
    }
}

/// Rows that are pushed in any order, and taken in the order of their first words. It is quickest when they come
/// nearly in that order.
pub(super) struct Shuffled<const N: usize> {
    spill: Spill,
    batch: Vec<[u64; N]>,
    /// The bucket, start and end of each part of the spill. While rows are taken, the lowest bucket is last.
    parts: Vec<(u64, u64, u64)>,
    words: Vec<Word>,
    /// How many of `batch` have been taken.
    taken: usize,
}

impl<const N: usize> Shuffled<N> {
    pub fn new() -> Self {
        let (batch, words) = (Vec::with_capacity(BATCH), Vec::with_capacity(PIECE));
        Self { spill: Spill::new(), batch, parts: Vec::new(), words, taken: 0 }
    }

    #[inline]
    pub fn push(&mut self, row: [u64; N]) {
        if self.batch.len() == BATCH {
            self.flush();
        }
        self.batch.push(row);
    }

    fn flush(&mut self) {
        self.batch.sort_unstable_by_key(|row| row[0] >> BUCKET_BITS);
        for rows in self.batch.chunk_by(|a, b| a[0] >> BUCKET_BITS == b[0] >> BUCKET_BITS) {
            let start = self.spill.len();
            rows.iter().for_each(|&row| self.spill.push(row));
            self.parts.push((rows[0][0] >> BUCKET_BITS, start, self.spill.len()));
        }
        self.batch.clear();
    }

    /// Ends the pushing.
    pub fn close(&mut self) {
        self.flush();
        self.parts.sort_unstable_by(|a, b| b.cmp(a));
    }

    /// A row with this key, until there is none left. The caller owes every key in turn.
    #[inline]
    pub fn take(&mut self, key: u64) -> io::Result<Option<[u64; N]>> {
        if self.parts.last().is_some_and(|part| part.0 == key >> BUCKET_BITS) {
            self.load(key >> BUCKET_BITS)?;
        }
        let row = self.batch.get(self.taken).filter(|row| row[0] == key).copied();
        self.taken += usize::from(row.is_some());
        Ok(row)
    }

    fn load(&mut self, bucket: u64) -> io::Result<()> {
        self.batch.clear();
        self.taken = 0;
        while let Some((_, start, end)) = self.parts.pop_if(|part| part.0 == bucket) {
            self.words.clear();
            self.spill.read(start, end, &mut self.words)?;
            self.batch.extend(self.words.as_chunks::<N>().0.iter().map(|row| row.map(u64::from_ne_bytes)));
        }
        self.batch.sort_unstable_by_key(|row| row[0]);
        Ok(())
    }
}

/// Two halves in one word.
#[inline]
pub(super) fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline]
pub(super) fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: u64 = 50_000;

    #[test]
    fn rows_come_back_in_both_directions_across_pieces() {
        let mut spill = Spill::new();
        (0..ROWS).for_each(|row| spill.push([row, 1, 2 * row]));
        let mut rows = Vec::new();
        let keep = |row: [u64; 3]| {
            rows.push(row);
            Ok(())
        };
        spill.forward(keep).unwrap();
        assert!(rows.iter().copied().eq((0..ROWS).map(|row| [row, 1, 2 * row])));
        let mut backward = spill.backward();
        assert!(std::iter::from_fn(|| backward.pop::<3>().unwrap()).eq(rows.into_iter().rev()));
    }

    #[test]
    fn rows_pushed_in_any_order_are_taken_by_key() {
        let mut shuffled = Shuffled::new();
        (0..2 * ROWS).for_each(|row| shuffled.push([row * 7919 % ROWS, row * 7919 % ROWS + 1]));
        shuffled.close();
        for key in 0..ROWS {
            let rows = [(); 3].map(|()| shuffled.take(key).unwrap());
            assert_eq!(rows, [Some([key, key + 1]), Some([key, key + 1]), None]);
        }
    }
}
