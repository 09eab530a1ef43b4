//! Sequences of rows that may outgrow memory. A short one never touches the disk. A long one goes to a temporary file
//! that has no name, and so cannot be left behind.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use rustix::process::{Resource, getrlimit};

/// How many bytes are written or read at a time.
const PIECE: usize = 256 << 10;
/// How many rows of a [`SortedSpill`] are sorted at a time, and how many keys make a bucket.
const BATCH: usize = 1 << 14;
const BUCKET_BITS: u32 = 12;

pub(super) struct Spill {
    file: Option<File>,
    /// How many bytes the file has. The rest are in `tail`.
    written: u64,
    tail: Vec<u8>,
    /// The first failure to write. Reading returns it.
    error: Option<io::Error>,
}

impl Default for Spill {
    fn default() -> Self {
        Self { file: None, written: 0, tail: Vec::with_capacity(PIECE), error: None }
    }
}

impl Spill {
    fn len(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    #[inline]
    pub fn push<T: Pod>(&mut self, row: T) {
        if self.tail.len() + size_of::<T>() > PIECE {
            self.flush();
        }
        self.tail.extend_from_slice(bytes_of(&row));
    }

    #[cold]
    fn flush(&mut self) {
        // Writing past the limit would end the process with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| self.len() > limit) {
            self.error.get_or_insert(io::ErrorKind::FileTooLarge.into());
        }
        if self.error.is_none() {
            let file = self.file.take().map_or_else(tempfile::tempfile, Ok);
            self.error = file.and_then(|file| self.file.insert(file).write_all_at(&self.tail, self.written)).err();
        }
        self.written = self.len();
        self.tail.clear();
    }

    /// Replaces `bytes` by those from `start` to `end`.
    fn read(&self, start: u64, end: u64, bytes: &mut Vec<u8>) -> io::Result<()> {
        if let Some(error) = &self.error {
            return Err(io::Error::new(error.kind(), error.to_string()));
        }
        bytes.resize(end.min(self.written).saturating_sub(start) as usize, 0);
        self.file.iter().try_for_each(|file| file.read_exact_at(bytes, start))?;
        let [start, end] = [start, end].map(|at| at.saturating_sub(self.written) as usize);
        bytes.extend_from_slice(&self.tail[start..end]);
        Ok(())
    }

    /// Hands `visit` all rows from the first on. They must all have been of this type.
    pub fn forward<T: Pod>(&self, mut visit: impl FnMut(T) -> io::Result<()>) -> io::Result<()> {
        let (mut bytes, step) = (Vec::with_capacity(PIECE), PIECE / size_of::<T>() * size_of::<T>());
        for start in (0..self.len()).step_by(step) {
            self.read(start, self.len().min(start + step as u64), &mut bytes)?;
            bytes.chunks_exact(size_of::<T>()).try_for_each(|row| visit(pod_read_unaligned(row)))?;
        }
        Ok(())
    }

    pub fn backward(&self) -> Backward<'_> {
        Backward { spill: self, start: self.len(), bytes: Vec::with_capacity(PIECE) }
    }
}

/// Reads a [`Spill`] from its end.
pub(super) struct Backward<'a> {
    spill: &'a Spill,
    /// Where `bytes` start.
    start: u64,
    bytes: Vec<u8>,
}

impl Backward<'_> {
    /// The last row that is left. It must have been of this type.
    #[inline]
    pub fn pop<T: Pod>(&mut self) -> io::Result<Option<T>> {
        if self.bytes.len() < size_of::<T>() {
            let end = self.start + self.bytes.len() as u64;
            self.start = end.saturating_sub(PIECE as u64);
            self.spill.read(self.start, end, &mut self.bytes)?;
        }
        let Some(left) = self.bytes.len().checked_sub(size_of::<T>()) else { return Ok(None) };
        let row = pod_read_unaligned(&self.bytes[left..]);
        self.bytes.truncate(left);
        Ok(Some(row))
    }
}

pub(super) trait Keyed: Pod {
    fn key(&self) -> u64;
}

/// Rows that are pushed in any order, and taken in the order of their keys. It is quickest when they come nearly in
/// that order.
pub(super) struct SortedSpill<T> {
    spill: Spill,
    batch: Vec<T>,
    /// The bucket, start and end of each part of the spill. While rows are taken, the lowest bucket is last.
    parts: Vec<(u64, u64, u64)>,
    bytes: Vec<u8>,
    /// How many of `batch` have been taken.
    taken: usize,
}

impl<T: Keyed> SortedSpill<T> {
    pub fn new() -> Self {
        let (batch, bytes) = (Vec::with_capacity(BATCH), Vec::with_capacity(PIECE));
        Self { spill: Spill::default(), batch, parts: Vec::new(), bytes, taken: 0 }
    }

    #[inline]
    pub fn push(&mut self, row: T) {
        if self.batch.len() == BATCH {
            self.flush();
        }
        self.batch.push(row);
    }

    fn flush(&mut self) {
        let bucket = |row: &T| row.key() >> BUCKET_BITS;
        self.batch.sort_unstable_by_key(bucket);
        for rows in self.batch.chunk_by(|a, b| bucket(a) == bucket(b)) {
            let start = self.spill.len();
            rows.iter().for_each(|&row| self.spill.push(row));
            self.parts.push((bucket(&rows[0]), start, self.spill.len()));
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
    pub fn take(&mut self, key: u64) -> io::Result<Option<T>> {
        if self.parts.last().is_some_and(|part| part.0 == key >> BUCKET_BITS) {
            self.load(key >> BUCKET_BITS)?;
        }
        let row = self.batch.get(self.taken).filter(|row| row.key() == key).copied();
        self.taken += usize::from(row.is_some());
        Ok(row)
    }

    fn load(&mut self, bucket: u64) -> io::Result<()> {
        self.batch.clear();
        self.taken = 0;
        while let Some((_, start, end)) = self.parts.pop_if(|part| part.0 == bucket) {
            self.spill.read(start, end, &mut self.bytes)?;
            self.batch.extend(self.bytes.chunks_exact(size_of::<T>()).map(pod_read_unaligned::<T>));
        }
        self.batch.sort_unstable_by_key(T::key);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Keyed for [u64; 2] {
        fn key(&self) -> u64 {
            self[0]
        }
    }

    const ROWS: u64 = 50_000;

    #[test]
    fn rows_come_back_in_both_directions_across_pieces() {
        let mut spill = Spill::default();
        (0..ROWS).for_each(|row| spill.push([row, 1, 2 * row]));
        let mut rows = Vec::new();
        let keep = |row: [u64; 3]| {
            rows.push(row);
            Ok(())
        };
        spill.forward(keep).unwrap();
        assert!(rows.iter().copied().eq((0..ROWS).map(|row| [row, 1, 2 * row])));
        let mut backward = spill.backward();
        assert!(std::iter::from_fn(|| backward.pop::<[u64; 3]>().unwrap()).eq(rows.into_iter().rev()));
    }

    #[test]
    fn rows_pushed_in_any_order_are_taken_by_key() {
        let mut sorted = SortedSpill::new();
        (0..2 * ROWS).for_each(|row| sorted.push([row * 7919 % ROWS, row * 7919 % ROWS + 1]));
        sorted.close();
        for key in 0..ROWS {
            let rows = [(); 3].map(|()| sorted.take(key).unwrap());
            assert_eq!(rows, [Some([key, key + 1]), Some([key, key + 1]), None]);
        }
    }
}
