//! The inputs of the target `rings`: a process's header and the used pieces of its sparse file, with no checksum.

use std::io;
use std::os::unix::fs::FileExt;

use ranktrace_collector::RingFileCopy;
use ranktrace_collector::checkpoint::LAYOUT;
use ranktrace_model::Process;
use ranktrace_ring::file::{AWAITED_AT, AreaHeader, CELLS_AT, Geometry};

use crate::{part, parts};

const HEADER: u8 = b'H';
/// The number of slots in each ring.
const SLOTS: u8 = b'G';
const CHECKPOINT: u8 = b'C';
const DEFINITIONS: u8 = b'D';
/// Starts a place, to which the next two kinds belong.
const FRONT: u8 = b'T';
const AWAITED: u8 = b'A';
const CELLS: u8 = b'L';
/// The label of the other area, which then has no checkpoint of its own.
const LABEL: u8 = b'X';

/// Pieces at their offsets, with zeros between and after them.
pub struct Sparse(Vec<(u64, Vec<u8>)>);

impl FileExt for Sparse {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        buffer.fill(0);
        for (start, bytes) in &self.0 {
            let from = bytes.get(offset.saturating_sub(*start) as usize..).unwrap_or_default();
            let to = buffer.get_mut(start.saturating_sub(offset) as usize..).unwrap_or_default();
            let length = from.len().min(to.len());
            to[..length].copy_from_slice(&from[..length]);
        }
        Ok(buffer.len())
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        unreachable!("a reader wrote to the rings")
    }
}

/// The header and the file that an input stands for.
pub fn file(input: &[u8]) -> Option<(Process, Sparse)> {
    let find = |wanted| parts(input).find(|&(kind, _)| kind == wanted).map_or(&[][..], |(_, bytes)| bytes);
    let places = parts(input).filter(|&(kind, _)| kind == FRONT).count().min(8) as u32;
    let geometry = Geometry { places, slots: postcard::from_bytes(find(SLOTS)).ok()? };
    let (mut label, mut pieces, mut place) = (AreaHeader::new(LAYOUT, geometry), Vec::new(), 0);
    for (kind, bytes) in parts(input) {
        place += u32::from(kind == FRONT);
        let within = [(FRONT, 0), (AWAITED, AWAITED_AT), (CELLS, CELLS_AT)].into_iter().find(|piece| piece.0 == kind);
        pieces.extend(within.map(|(_, at)| (geometry.place_at(place.max(1) - 1) + at as u64, bytes.to_vec())));
    }
    pieces.push((label.add_definitions(find(DEFINITIONS).len())?, find(DEFINITIONS).to_vec()));
    pieces.push(label.next(find(CHECKPOINT)));
    let mut other = find(LABEL).to_vec();
    other.resize(60, 0);
    other.extend(crc32fast::hash(&other).to_le_bytes());
    pieces.push((0, other));
    Some((postcard::from_bytes(find(HEADER)).ok()?, Sparse(pieces)))
}

/// The input for what a process left.
pub fn unpacked(process: &Process, leftover: &RingFileCopy) -> Vec<u8> {
    let mut input = vec![
        part(HEADER, &postcard::to_stdvec(process).unwrap()),
        part(SLOTS, &postcard::to_stdvec(&leftover.slots).unwrap()),
        part(LABEL, &postcard::to_stdvec(&AreaHeader::new(LAYOUT, Geometry { places: 1, slots: 1 })).unwrap()),
        part(CHECKPOINT, &leftover.checkpoint),
        part(DEFINITIONS, &leftover.definitions),
    ];
    for place in &leftover.places {
        let pieces = [(FRONT, 0..AWAITED_AT), (AWAITED, AWAITED_AT..CELLS_AT), (CELLS, CELLS_AT..place.len())];
        input.extend(pieces.map(|(kind, range)| {
            let bytes = &place[range];
            part(kind, &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)])
        }));
    }
    input.concat()
}
