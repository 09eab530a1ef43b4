//! The end of a process's file, as far as it is still in memory.

use clog2::{Body, Packer, Record};
use serde::{Deserialize, Serialize};

use crate::first_block::{self, BLOCK_SIZE, TIMELINE_START};
use crate::packed::Piece;
use crate::packed::blocks::{self, FIRST, FRAGMENT_HEADER_BYTES, Index, LAST};

const BLOCK: u64 = BLOCK_SIZE as u64;

#[derive(Serialize, Deserialize)]
pub struct Pages {
    /// What records carry.
    #[serde(skip)]
    pub rank: i32,
    /// The file's bytes from `base` on.
    #[serde(skip)]
    bytes: Vec<u8>,
    #[serde(skip)]
    base: u64,
    /// It knows what is left of a block of records.
    #[serde(skip, default = "first_block::packer")]
    packer: Packer,
    /// Present once the blocks are packed.
    pub(crate) index: Option<Index>,
}

/// A place that pages can be rewound to.
pub struct Bookmark(u64, Packer, Option<Index>);

impl Default for Pages {
    /// Starts the timeline.
    fn default() -> Self {
        Self { rank: 0, bytes: Vec::new(), base: TIMELINE_START, packer: first_block::packer(), index: None }
    }
}

impl Pages {
    /// Lets pages that have been deserialized go on at this offset, if they can.
    pub fn resume_at(&mut self, end: u64) -> Option<()> {
        let into_block = (end.checked_sub(TIMELINE_START).filter(|_| end <= 1 << 62)? % BLOCK) as usize;
        if self.index.is_none() {
            self.packer.advance(Some(into_block).filter(|&bytes| bytes <= self.packer.room())?);
        }
        self.base = end;
        Some(())
    }

    /// What it holds, and then zeros, which end the log, to the end of the file.
    pub fn into_tail(mut self) -> Vec<u8> {
        self.bytes.resize((self.file_length() - self.base) as usize, 0);
        self.bytes
    }

    /// The three kinds of record that calls consist of each get code of their own, in which their size is a constant.
    #[inline(always)]
    pub(crate) fn append(&mut self, time: f64, thread: u32, body: Body) {
        match body {
            Body::Bare(fields) => self.append_as(time, thread, fields, Body::Bare),
            Body::Message(fields) => self.append_as(time, thread, fields, Body::Message),
            Body::Collective(fields) => self.append_as(time, thread, fields, Body::Collective),
            other => self.append_as(time, thread, other, |body| body),
        }
    }

    #[inline(never)]
    fn append_as<T>(&mut self, time: f64, thread: u32, fields: T, body: impl FnOnce(T) -> Body) {
        let record = Record { time, icomm: 0, rank: self.rank, thread: thread as i32, body: body(fields) };
        self.packer.pack(&record, &mut self.bytes);
    }

    /// Does nothing unless the blocks are packed.
    pub fn append_piece(&mut self, piece: Piece, ns: i64, mut bytes: &[u8]) {
        let (Some(mut index), mut flags) = (self.index, FIRST) else { return };
        while flags & LAST == 0 {
            let into_block = self.timeline_bytes() % BLOCK;
            let (room, block) = ((BLOCK - into_block) as usize, self.end() - into_block);
            if into_block == 0 {
                index.put(self.rank, ns, &mut self.bytes);
            } else if room <= FRAGMENT_HEADER_BYTES {
                self.bytes.resize(self.bytes.len() + room, 0);
            } else {
                match piece {
                    Piece::Start if flags == FIRST => (index.chunk_ns, index.chunk_offset) = (ns, block),
                    Piece::Note if flags == FIRST => index.notes = index.notes.wrapping_add(1),
                    _ => {}
                }
                let fragment;
                (fragment, bytes) = bytes.split_at(bytes.len().min(room - FRAGMENT_HEADER_BYTES));
                flags |= if bytes.is_empty() { LAST } else { 0 };
                blocks::put_fragment(piece as u8 | flags, fragment, &mut self.bytes);
                flags &= !FIRST;
            }
        }
        self.index = Some(index);
    }

    /// How many bytes it holds.
    pub fn held(&self) -> usize {
        self.bytes.len()
    }

    /// The offset of the next byte.
    pub fn end(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    pub fn timeline_bytes(&self) -> u64 {
        self.end() - TIMELINE_START
    }

    /// The end of the block that has the zeros which end the log.
    pub fn file_length(&self) -> u64 {
        let bytes = self.timeline_bytes();
        TIMELINE_START + BLOCK * (1 + if self.index.is_some() { bytes.div_ceil(BLOCK) } else { bytes / BLOCK })
    }

    /// Gives away what it holds, with the offset of that, and goes on in the `spare` buffer.
    pub fn take(&mut self, mut spare: Vec<u8>) -> (u64, Vec<u8>) {
        spare.clear();
        let end = self.end();
        (std::mem::replace(&mut self.base, end), std::mem::replace(&mut self.bytes, spare))
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark(self.end(), self.packer, self.index)
    }

    /// Lets the next bytes replace those that were appended since the mark. Those must have been taken.
    pub fn rewind(&mut self, bookmark: Bookmark) {
        Bookmark(self.base, self.packer, self.index) = bookmark;
    }
}
