//! How pieces lie in blocks. MPE's tools see only an ENDBLOCK at the start of each.
//!
//! After that come the block's [`Index`] and fragments. A piece is one fragment, or several in successive blocks. A
//! fragment is its checksum, its length, its kind and its bytes. Nothing is ever rewritten but the notes at a file's
//! end, and zeros follow the last fragment, so the file can be read at any moment.

use clog2::{Body, ByteOrder, Record};
use serde::{Deserialize, Serialize};

use super::Piece;
use crate::plain;

const MAGIC: [u8; 4] = *b"RTpk";
/// The ENDBLOCK, the magic, the index and the checksum of those two.
pub const HEADER_BYTES: usize = Record::HEADER_SIZE + 4 + 5 * 8 + 4;
pub(crate) const FRAGMENT_HEADER_BYTES: usize = 7;
/// Beside a fragment's kind: whether it is the first of its piece, and the last.
pub(crate) const FIRST: u8 = 0x40;
pub(crate) const LAST: u8 = 0x80;

/// What came before a block. Nothing in it ever falls, so a reader finds its way through a file by bisection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// The length of the slots of wall-clock time from which the process's windows are chosen.
    pub window_ns: i64,
    /// How many items there were, and how many [`Piece::Note`]s have begun.
    pub items: u64,
    pub notes: u64,
    /// The time of the last chunk that has begun, and the offset of the block in which it did.
    pub chunk_ns: i64,
    pub chunk_offset: u64,
}

impl Index {
    /// The start of a block whose first fragment is written at the time `ns`.
    pub(crate) fn put(&self, rank: i32, ns: i64, out: &mut Vec<u8>) {
        out.extend(end_block(rank, ns));
        let (start, Self { window_ns, items, notes, chunk_ns, chunk_offset }) = (out.len(), *self);
        out.extend(MAGIC);
        out.extend(
            [window_ns as u64, items, notes, chunk_ns as u64, chunk_offset].into_iter().flat_map(u64::to_be_bytes),
        );
        out.extend(crc32fast::hash(&out[start..]).to_be_bytes());
    }

    /// `None` unless these are the first bytes of a packed block.
    pub fn of(block: &[u8]) -> Option<Self> {
        let (fields, checksum) = block.get(Record::HEADER_SIZE..HEADER_BYTES)?.split_last_chunk()?;
        let words = fields.strip_prefix(&MAGIC).filter(|_| crc32fast::hash(fields).to_be_bytes() == *checksum)?;
        let [window_ns, items, notes, chunk_ns, chunk_offset] =
            std::array::from_fn(|at| u64::from_be_bytes(words.as_chunks().0[at]));
        Some(Self { window_ns: window_ns as i64, items, notes, chunk_ns: chunk_ns as i64, chunk_offset })
    }
}

/// The record that a packed block starts with.
pub fn end_block(rank: i32, ns: i64) -> [u8; Record::HEADER_SIZE] {
    let mut bytes = [0; _];
    Record { time: plain::seconds(ns), icomm: 0, rank, thread: 0, body: Body::EndBlock }
        .encode(ByteOrder::Big, &mut bytes);
    bytes
}

/// Whether a block starts with that record.
pub fn starts_with_end_block(block: &[u8]) -> bool {
    let kind = Record::HEADER_SIZE - 4..Record::HEADER_SIZE;
    block.get(kind.clone()) == Some(&end_block(0, 0)[kind])
}

pub(crate) fn put_fragment(kind: u8, bytes: &[u8], out: &mut Vec<u8>) {
    let (start, [high, low]) = (out.len(), (bytes.len() as u16).to_be_bytes());
    out.extend([0, 0, 0, 0, high, low, kind]);
    out.extend_from_slice(bytes);
    let checksum = crc32fast::hash(&out[start + 4..]);
    out[start..start + 4].copy_from_slice(&checksum.to_be_bytes());
}

#[derive(Debug, PartialEq, Eq)]
pub enum Fragment<'a> {
    Good {
        piece: Piece,
        is_first: bool,
        is_last: bool,
        bytes: &'a [u8],
    },
    Damaged,
    /// Nothing has been written here yet.
    Zeros,
}

/// Takes the next fragment off the rest of a block. `None` if there is no room for one.
pub fn take_fragment<'a>(rest: &mut &'a [u8]) -> Option<Fragment<'a>> {
    let (&header, body) = rest.split_first_chunk::<FRAGMENT_HEADER_BYTES>().filter(|(_, body)| !body.is_empty())?;
    let [checksum @ .., high, low, kind] = header;
    let (whole, length) = (std::mem::take(rest), usize::from(u16::from_be_bytes([high, low])));
    if header == [0; FRAGMENT_HEADER_BYTES] {
        return Some(Fragment::Zeros);
    }
    // If only its bytes are damaged, its length still leads to the next.
    let Some((bytes, after)) = body.split_at_checked(length) else { return Some(Fragment::Damaged) };
    *rest = after;
    let piece = [Piece::Start, Piece::Items, Piece::Note].into_iter().find(|&it| it as u8 == kind & !(FIRST | LAST));
    let piece = piece.filter(|_| crc32fast::hash(&whole[4..FRAGMENT_HEADER_BYTES + length]).to_be_bytes() == checksum);
    let good = |piece| Fragment::Good { piece, is_first: kind & FIRST != 0, is_last: kind & LAST != 0, bytes };
    Some(piece.map_or(Fragment::Damaged, good))
}
