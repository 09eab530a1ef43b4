//! Keeps the pieces of the program's memory that the flusher has read for one round, or for one sample of Python.
//!
//! Each read is a system call. The samples of a round mostly need the same pieces of a thread's stack, and the searches
//! of an unwind table all begin with the same entries.

use crate::arch::LEAST_PAGE;
use crate::runtime::memory;

const MAX_PIECES: usize = 32;

#[derive(Default)]
pub struct Pieces {
    /// The address of each piece, and whether it could be read. A piece lies in one page, so that is all or nothing.
    known: Vec<(u64, bool)>,
    /// Their bytes. These buffers are used again, so there may be more of them.
    buffers: Vec<Box<[u8]>>,
}

impl Pieces {
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// As [`memory::read`], but the bytes may be as old as the last call of [`Self::forget`].
    pub fn read(&mut self, mut address: u64, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let offset = address as usize % LEAST_PAGE;
            let part = bytes.split_off_mut(..bytes.len().min(LEAST_PAGE - offset))?;
            part.copy_from_slice(&self.piece(address - offset as u64)?[offset..][..part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }

    fn piece(&mut self, start: u64) -> Option<&[u8]> {
        let at = self.known.iter().rposition(|&(other, _)| other == start).unwrap_or_else(|| {
            let at = self.known.len() % MAX_PIECES;
            self.known.truncate(at);
            self.buffers.resize_with(self.buffers.len().max(at + 1), || vec![0; LEAST_PAGE].into());
            self.known.push((start, memory::read(start, &mut self.buffers[at]).is_some()));
            at
        });
        self.known[at].1.then(|| &*self.buffers[at])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_has_the_bytes_that_were_there_when_their_piece_was_first_needed() {
        let mut memory: Vec<u8> = (0..(MAX_PIECES + 9) * LEAST_PAGE).map(|at| (at % 251) as u8).collect();
        let (start, mut pieces) = (memory.as_mut_ptr().expose_provenance() as u64, Pieces::default());
        let read = |pieces: &mut Pieces, at: u64, length| {
            let mut bytes = vec![0; length];
            pieces.read(at, &mut bytes).map(|()| bytes)
        };
        assert_eq!(read(&mut pieces, start + 5, memory.len() - 5).unwrap(), memory[5..]);
        assert_eq!(read(&mut pieces, start + 7, 1).unwrap(), [7]);
        memory[7] = 0;
        assert_eq!(read(&mut pieces, start + 7, 1).unwrap(), [7]);
        pieces.forget();
        assert_eq!(read(&mut pieces, start + 7, 1).unwrap(), [0]);
        assert_eq!([8, u64::MAX - 3].map(|at| read(&mut pieces, at, 8)), [None, None]);
    }
}
