//! The inputs of the target `trace`, which stand for whole directories.
//!
//! In a file, a note is cut into pieces and has a checksum, so hardly any change to one gets past the first
//! check. An input therefore holds them whole, and they are given their checksums and encoded afterwards.

use std::io::Cursor;

use clog2::{Body, Preamble, Reader, Record, Writer};
use ranktrace_formats::{Decoder, Item, plain};
use ranktrace_model::Note;

use crate::{MARK, part, parts};

/// A file, byte for byte.
const FILE: u8 = b'F';
/// Starts a local file, which the following parts fill.
const PROCESS: u8 = b'P';
const RECORDS: u8 = b'R';
const NOTE: u8 = b'N';

fn preamble(block_size: u32) -> Preamble {
    Preamble { block_size, max_thread_count: 8, ..Preamble::default() }
}

/// The stored note with these bytes.
fn seal(note: &[u8]) -> Vec<u8> {
    [&crc32fast::hash(note).to_be_bytes(), note].concat()
}

/// The files that an input stands for.
pub fn files(input: &[u8]) -> Vec<Vec<u8>> {
    let (mut files, mut processes) = (Vec::new(), Vec::<Vec<Record>>::new());
    for (kind, part) in parts(input) {
        match (kind, processes.last_mut()) {
            (FILE, _) => files.push(part.to_vec()),
            (PROCESS, _) => processes.push(Vec::new()),
            (RECORDS, Some(records)) => {
                static START: std::sync::LazyLock<[u8; 1024]> = std::sync::LazyLock::new(|| preamble(1 << 20).encode());
                let file = Cursor::new([&START[..], part].concat());
                records.extend(Reader::with_capacity(file, part.len()).unwrap().map_while(Result::ok));
            }
            (NOTE, Some(records)) => {
                let last = records.last().copied();
                let last = last.unwrap_or(Record { time: 0.0, icomm: 0, rank: 0, thread: 0, body: Body::EndLog });
                records.extend(plain::encode_stored(seal(part)).map(|body| Record { body, ..last }));
            }
            _ => {}
        }
    }
    let write = |records: Vec<Record>| {
        let mut writer = Writer::new(Cursor::new(Vec::new()), preamble(2048)).unwrap();
        records.iter().for_each(|record| writer.write(record).unwrap());
        writer.finish(&[plain::world_entry()]).unwrap().into_inner()
    };
    files.extend(processes.into_iter().map(write));
    files
}

/// An input that holds a file as it is.
pub fn verbatim(file: &[u8]) -> Vec<u8> {
    part(FILE, file)
}

/// An input that holds the records of one process of ours. They name no binary and no ring that exists.
pub fn unpacked(records: &[Record]) -> Vec<u8> {
    let (mut input, mut decoder, mut current) = (part(PROCESS, &[]), Decoder::default(), PROCESS);
    let mut add = |kind, bytes: &[u8]| {
        if std::mem::replace(&mut current, kind) != kind || kind != RECORDS {
            input.extend(MARK.into_iter().chain([kind]));
        }
        input.extend(bytes);
    };
    for record in records {
        if let Ok(Some(Item::Note(_, mut note))) = decoder.decode(record) {
            match &mut *note {
                Note::Snapshot(snapshot) => {
                    for module in snapshot.stacks.modules().to_vec() {
                        snapshot.stacks.add_module(&ranktrace_model::Module { path: b"app".into(), ..module });
                    }
                }
                Note::Module(module) => module.path = b"app".into(),
                Note::Process(process) => process.rings = None,
                _ => {}
            }
            add(NOTE, &postcard::to_stdvec(&note).unwrap());
        } else if !plain::is_note(&record.body)
            && !matches!(record.body, Body::StateDef(_) | Body::EndBlock | Body::EndLog)
        {
            let mut bytes = vec![0; record.size()];
            record.encode(clog2::ByteOrder::Big, &mut bytes);
            add(RECORDS, &bytes);
        }
    }
    input
}
