//! The start of a process's file, which is rewritten in place: the preamble, the process's note, its snapshot and the
//! communicator table. The notes are padded, so no record ever moves and half a rewrite is still valid CLOG2.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use clog2::{Body, CommEntry, Packer, Preamble, Reader, Record, TimeShift};
use ranktrace_model::snapshot::Snapshot;
use ranktrace_model::{Note, Process};

use crate::plain::{self, PIECE_BYTES};

pub const BLOCK_SIZE: u32 = 16 << 10;
pub const TIMELINE_START: u64 = Preamble::SIZE as u64 + BLOCK_SIZE as u64;
/// The length of a file whose timeline has just begun.
pub const SMALLEST_FILE: u64 = TIMELINE_START + BLOCK_SIZE as u64;

const HEADER_PIECES: usize = 42;
const SNAPSHOT_PIECES: usize = 194;
/// The most that a stored [`Note::Snapshot`] may take.
pub const SNAPSHOT_BYTES: usize = SNAPSHOT_PIECES * PIECE_BYTES;
/// In the unused rest of the block, so that it is there from the start, and before the page that the timeline starts
/// in.
const TABLE_OFFSET: usize = BLOCK_SIZE as usize - 64;

fn preamble(world_size: u32, threads: u32) -> Preamble {
    Preamble {
        block_size: BLOCK_SIZE,
        max_comm_world_size: world_size,
        max_thread_count: threads.clamp(1, Preamble::MAX_COUNT),
        table_offset: TABLE_OFFSET as u64,
        ..Preamble::default()
    }
}

pub(crate) fn packer() -> Packer {
    Packer::new(&preamble(1, 1)).unwrap_or_else(|error| unreachable!("our own preamble is refused: {error}"))
}

/// A snapshot that fits in the first block, as it is stored there.
#[derive(Clone)]
pub struct StoredSnapshot(Vec<u8>);

impl StoredSnapshot {
    /// `None` unless it fits with `spare` bytes left over.
    pub fn new(snapshot: Snapshot, spare: usize) -> Option<Self> {
        Some(Self(plain::store(&Note::Snapshot(Box::new(snapshot)))))
            .filter(|stored| stored.0.len() + spare <= SNAPSHOT_BYTES)
    }
}

impl Default for StoredSnapshot {
    fn default() -> Self {
        Self(plain::store(&Note::Snapshot(Box::default())))
    }
}

/// The file's first bytes.
pub fn encode(process: &Process, threads: u32, snapshot: StoredSnapshot) -> Vec<u8> {
    Rewriter::default().encode(process, threads, snapshot, true)
}

/// Encodes the first block again and again, and keeps its preamble from one time to the next.
#[derive(Default)]
pub struct Rewriter(Option<(Preamble, Vec<u8>, Packer)>);

impl Rewriter {
    /// As [`encode`]. Unless `whole`, it stops at the snapshot's end: what follows is padding that never changes.
    pub fn encode(&mut self, process: &Process, threads: u32, snapshot: StoredSnapshot, whole: bool) -> Vec<u8> {
        let (rank, size) = process.world.as_ref().map_or((0, 1), |world| (world.rank as i32, world.size));
        let preamble = preamble(size, threads);
        self.0.take_if(|(known, ..)| *known != preamble);
        let (_, start, packer) = self.0.get_or_insert_with(|| (preamble.clone(), preamble.encode().to_vec(), packer()));
        let (mut packer, mut bytes) = (*packer, Vec::with_capacity(BLOCK_SIZE as usize));
        bytes.extend_from_slice(start);
        let mut pack = |body| packer.pack(&Record { time: 0.0, icomm: 0, rank, thread: 0, body }, &mut bytes);
        // For MPE's merge, which knows no other way to line files up. Whole wall-clock seconds would leave an `f64`
        // too few digits for short calls.
        pack(Body::TimeShift(TimeShift { shift: plain::seconds(process.wall_origin_ns % (1_000_000_000 << 24)) }));
        pack(plain::declare_row(rank));
        let header = plain::store(&Note::Process(Box::new(process.clone())));
        for (mut stored, pieces, is_padded) in [(header, HEADER_PIECES, true), (snapshot.0, SNAPSHOT_PIECES, whole)] {
            let wanted = if is_padded { pieces } else { stored.len().div_ceil(PIECE_BYTES) };
            stored.resize(pieces * PIECE_BYTES, 0);
            plain::encode_stored(&stored).take(wanted).for_each(&mut pack);
        }
        if whole {
            pack(Body::EndBlock);
            bytes.truncate(TABLE_OFFSET);
            bytes.extend(CommEntry::encode_table(&[plain::world_entry()], preamble.byte_order));
        }
        bytes
    }
}

/// Puts a rank into the records that follow the first block, up to the offset `end`.
pub fn set_later_ranks(file: &File, rank: i32, end: u64) -> io::Result<()> {
    const RANK_OFFSET: u64 = 12;
    let mut reader = Reader::new(file).map_err(io::Error::other)?;
    let mut offset = reader.offset();
    while offset < end && reader.next_record().map_err(io::Error::other)?.is_some() {
        if offset >= TIMELINE_START {
            file.write_all_at(&rank.to_be_bytes(), offset + RANK_OFFSET)?;
        }
        offset = reader.offset();
    }
    Ok(())
}
