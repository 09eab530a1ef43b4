//! Puts the fragments of packed blocks together, and finds its way among the blocks by their indexes.

use std::io;

use ranktrace_formats::first_block::{BLOCK_SIZE, TIMELINE_START};
use ranktrace_formats::packed::Piece;
use ranktrace_formats::packed::blocks::{self, Fragment, HEADER_BYTES, Index};
use ranktrace_formats::plain::MAX_NOTE_BYTES;

use crate::file::FileReader;

pub(super) const BLOCK: u64 = BLOCK_SIZE as u64;

/// The offset of the block that this offset lies in.
pub fn block_of(offset: u64) -> u64 {
    offset - offset.saturating_sub(TIMELINE_START) % BLOCK
}

/// The first bytes of the block at this offset. Those that cannot be read count as zeros.
pub(super) fn header(file: &FileReader, block: u64) -> [u8; HEADER_BYTES] {
    let mut bytes = [0; _];
    let _ = file.fill(&mut bytes, block);
    bytes
}

/// The last block from this one on that passes the test, if all before it do. The first is not tested.
pub(super) fn last_block(first: u64, mut test: impl FnMut(u64) -> bool) -> u64 {
    let (mut last, mut step) = (first, BLOCK);
    while step < 1 << 50 && test(last + step) {
        (last, step) = (last + step, 2 * step);
    }
    while step > BLOCK {
        step /= 2;
        last += if test(last + step) { step } else { 0 };
    }
    last
}

/// Each comes with the offset at which it starts.
pub(crate) enum Found {
    Piece(u64, Piece, Vec<u8>),
    /// One or more pieces are missing here.
    Damage(u64),
}

pub(crate) struct Pieces<'a> {
    file: FileReader<'a>,
    /// Whether the file has stopped growing, so that zeros before its end are damage.
    is_settled: bool,
    /// The file's bytes from `buffer_offset` on, and how many are read at a time.
    buffer: Vec<u8>,
    buffer_offset: u64,
    capacity: usize,
    /// Where the next fragment or block starts. At the end it is the block after the last packed one.
    pub offset: u64,
    has_ended: bool,
    /// The piece whose last fragment has yet to come.
    partial: Option<(u64, Piece, Vec<u8>)>,
    /// Whether the start of the present piece may have been passed over.
    is_adrift: bool,
    pub broken_blocks: Vec<u64>,
}

impl<'a> Pieces<'a> {
    /// Starts at a block or a fragment. The buffer leaves room for those of the `among` files that are read side by
    /// side.
    pub fn new(file: FileReader<'a>, offset: u64, among: usize, is_settled: bool) -> Self {
        let capacity = ((2048 / among.max(1)).clamp(1, 8)) * BLOCK as usize;
        let (buffer, broken_blocks) = (Vec::new(), Vec::new());
        Self {
            file,
            is_settled,
            buffer,
            buffer_offset: 0,
            capacity,
            offset,
            has_ended: false,
            partial: None,
            is_adrift: false,
            broken_blocks,
        }
    }

    /// Whether the block that this offset lies in is packed.
    pub fn lie_at(file: &FileReader, offset: u64) -> bool {
        Index::of(&header(file, block_of(offset))).is_some()
    }

    fn index(&self, block: u64) -> Option<Index> {
        Index::of(&header(&self.file, block))
    }

    /// Damage may be of any length, so it looks at the next few blocks and then in growing steps.
    fn has_blocks_after(&self, block: u64) -> bool {
        let mut distances = (1..8).chain((3..16).map(|power| 1 << power));
        self.is_settled && distances.any(|blocks| self.index(block + blocks * BLOCK).is_some())
    }

    /// Puts a block in the buffer, and returns its place there. At the file's end it is short.
    fn load(&mut self, block: u64) -> io::Result<std::ops::Range<usize>> {
        if !(self.buffer_offset..self.buffer_offset + self.buffer.len() as u64).contains(&block) {
            self.buffer.resize(if self.is_adrift { BLOCK as usize } else { self.capacity }, 0);
            let length = self.file.fill(&mut self.buffer, block)?;
            self.buffer.truncate(length);
            self.buffer_offset = block;
        }
        let start = (block - self.buffer_offset) as usize;
        Ok(start..self.buffer.len().min(start + BLOCK as usize))
    }

    pub fn next(&mut self) -> io::Result<Option<Found>> {
        while !self.has_ended {
            let (offset, block) = (self.offset, block_of(self.offset));
            let place = self.load(block)?;
            let bytes = &self.buffer[place];
            if offset == block {
                let is_whole = blocks::starts_with_end_block(bytes);
                self.has_ended = !is_whole && Index::of(bytes).is_none() && !self.has_blocks_after(block);
                self.broken_blocks.extend((!is_whole && !self.has_ended).then_some(block));
                self.offset += if self.has_ended { 0 } else { HEADER_BYTES as u64 };
                continue;
            }
            let mut rest = bytes.get((offset - block) as usize..).unwrap_or_default();
            let fragment = blocks::take_fragment(&mut rest);
            self.offset =
                block + if fragment.is_none() || rest.is_empty() { BLOCK } else { (bytes.len() - rest.len()) as u64 };
            match fragment {
                None => {}
                Some(Fragment::Zeros) if !self.has_blocks_after(block) => self.has_ended = true,
                Some(Fragment::Zeros | Fragment::Damaged) => return Ok(Some(self.lose(offset))),
                Some(Fragment::Good { is_first: true, .. }) if self.partial.is_some() => {
                    self.offset = offset;
                    return Ok(Some(self.lose(offset)));
                }
                Some(Fragment::Good { piece, is_first, is_last, bytes }) => {
                    match &mut self.partial {
                        _ if is_first => {
                            (self.partial, self.is_adrift) = (Some((offset, piece, bytes.to_vec())), false)
                        }
                        Some((_, kind, all)) if *kind == piece && all.len() < MAX_NOTE_BYTES => {
                            all.extend_from_slice(bytes)
                        }
                        None if self.is_adrift => {}
                        _ => return Ok(Some(self.lose(offset))),
                    }
                    if let Some((start, piece, bytes)) = self.partial.take_if(|_| is_last) {
                        return Ok(Some(Found::Piece(start, piece, bytes)));
                    }
                }
            }
        }
        Ok(self.partial.take().map(|(start, ..)| Found::Damage(start)))
    }

    fn lose(&mut self, offset: u64) -> Found {
        self.is_adrift = true;
        Found::Damage(self.partial.take().map_or(offset, |(start, ..)| start))
    }

    /// The block in which the last chunk begins that starts by this time, as far as the indexes tell.
    pub fn block_of_chunk(&self, ns: i64) -> u64 {
        let here = block_of(self.offset);
        let last = last_block(here, |block| self.index(block).is_some_and(|index| index.chunk_ns <= ns));
        self.index(last).map_or(here, |index| block_of(index.chunk_offset.clamp(here, last)))
    }

    /// Passes over the blocks in which no note begins, but not over the `target`. It must be between two pieces.
    pub fn skip_towards(&mut self, target: u64) {
        let here = block_of(self.offset);
        let Some(Index { notes, .. }) = self.index(here).filter(|_| here < target) else { return };
        let has_none_before = |block| block <= target && self.index(block).is_some_and(|index| index.notes == notes);
        let next = last_block(here, has_none_before);
        if next != here {
            (self.offset, self.is_adrift) = (next, true);
        }
    }
}
