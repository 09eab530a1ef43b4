//! The inputs of the target `packed`, which stand for the packed parts of files.
//!
//! Hardly any change to a file gets past its checksums. An input therefore holds whole pieces, which are put into
//! blocks afterwards, and only then any damage to those blocks.

use ranktrace_formats::Encoder;
use ranktrace_formats::first_block::{self, BLOCK_SIZE, StoredSnapshot, TIMELINE_START};
use ranktrace_formats::packed::blocks::{self, Fragment, HEADER_BYTES, Index};
use ranktrace_formats::packed::{self, Piece};
use ranktrace_formats::plain;
use ranktrace_model::{Note, Process, ProcessId, State, World};

use crate::{part, parts};

/// Starts the file of the next rank.
const FILE: u8 = b'F';
const START: u8 = b'S';
const ITEMS: u8 = b'I';
/// A note without its checksum.
const NOTE: u8 = b'N';
/// Two bytes of an offset into the timeline, and the bytes to put there.
const DAMAGE: u8 = b'D';
const MAX_FILES: usize = 3;
/// The most bytes of one file that a seed has.
const SEED_BYTES: usize = 6000;

/// The files that an input stands for.
pub fn files(input: &[u8]) -> Vec<Vec<u8>> {
    let mut files = Vec::<(Encoder, Vec<&[u8]>)>::new();
    for (kind, bytes) in parts(input) {
        match (kind, files.len(), files.last_mut()) {
            (FILE, ..MAX_FILES, _) => {
                let mut encoder = Encoder::default();
                encoder.start_packing(1_000_000, &[]);
                files.push((encoder, Vec::new()));
            }
            (START, _, Some((encoder, _))) => {
                encoder.pages().append_piece(Piece::Start, packed::start_ns(bytes).unwrap_or(0), bytes)
            }
            (ITEMS, _, Some((encoder, _))) => encoder.pages().append_piece(Piece::Items, 0, bytes),
            (NOTE, _, Some((encoder, _))) => encoder.stored(&[&crc32fast::hash(bytes).to_be_bytes(), bytes].concat()),
            (DAMAGE, _, Some((_, damage))) => damage.push(bytes),
            _ => {}
        }
    }
    let size = files.len() as u32;
    let file = |(rank, (mut encoder, damage)): (u32, (Encoder, Vec<&[u8]>))| {
        let mut timeline = std::mem::take(encoder.pages()).into_tail();
        for (offset, bytes) in damage.into_iter().filter_map(<[_]>::split_first_chunk) {
            let there = timeline.iter_mut().skip(u16::from_le_bytes(*offset).into());
            there.zip(bytes).for_each(|(old, new)| *old = *new);
        }
        let world = Some(World { rank, size, library: String::new(), job: None });
        let id = ProcessId { pid: rank + 1, started: 1 };
        let process = Process { id, world, heartbeat_ns: 10_000_000_000, state: State::Exited, ..Process::default() };
        let mut file = first_block::encode(&process, 8, StoredSnapshot::default());
        file.resize(TIMELINE_START as usize, 0);
        [file, timeline].concat()
    };
    (0..).zip(files).map(file).collect()
}

/// An input that holds the first pieces of a real file. It is empty if the file has none.
pub fn unpacked(file: &[u8]) -> Vec<u8> {
    let blocks = file.get(TIMELINE_START as usize..).unwrap_or_default().chunks(BLOCK_SIZE as usize);
    let (mut input, mut whole) = (Vec::new(), Vec::new());
    for block in blocks.filter(|block| Index::of(block).is_some()) {
        let mut rest = &block[HEADER_BYTES..];
        while let Some(Fragment::Good { piece, is_last, bytes, .. }) = blocks::take_fragment(&mut rest) {
            whole.extend(bytes);
            let Some(bytes) = is_last.then(|| std::mem::take(&mut whole)).filter(|_| input.len() < SEED_BYTES) else {
                continue;
            };
            input.extend(match (piece, packed::load_note(&bytes)) {
                (Piece::Start, _) => part(START, &bytes),
                (Piece::Items, _) => part(ITEMS, &bytes[..bytes.len().min(SEED_BYTES / 4)]),
                // An input names no binary that exists.
                (Piece::Note, None | Some((.., Note::Module(_)))) => continue,
                (Piece::Note, Some((.., note))) => part(NOTE, &plain::store(&note)[4..]),
            });
        }
    }
    if input.is_empty() { input } else { [part(FILE, &[]), input, part(DAMAGE, &[0xff, 0xff, 0])].concat() }
}
