//! What the hooks would push, and what a collector has made of it.

use std::io::Cursor;

use ranktrace_collector::Collector;
use ranktrace_formats::first_block::{self, StoredSnapshot, TIMELINE_START};
use ranktrace_formats::{Decoder, Item, plain};
use ranktrace_model::{Process, State};
use ranktrace_ring::slot::{Definition, Slot};

pub fn chunks(definition: Definition) -> Vec<Slot> {
    let bytes = definition.to_bytes();
    let chunk = |(index, chunk): (usize, &[u8])| {
        let word = |at: usize| chunk.iter().skip(at).take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte));
        Slot::Chunk { left: (bytes.len() - 24 * index) as u32, first: word(0), second: word(8), third: word(16) }
    };
    bytes.chunks(24).enumerate().map(chunk).collect()
}

pub fn file(collector: &mut Collector) -> Vec<u8> {
    let process = Process { heartbeat_ns: collector.scale.now(), state: State::Exited, ..Process::default() };
    let mut file = first_block::encode(&process, collector.threads(), StoredSnapshot::default());
    file.resize(TIMELINE_START as usize, 0);
    file.extend(std::mem::take(collector.log.encoder.pages()).into_tail());
    file
}

/// What a file's standard records say, each with its thread and its record's time.
pub fn items(file: &[u8]) -> Vec<(i32, i64, Item)> {
    let (mut decoder, mut items) = (Decoder::default(), Vec::new());
    for record in clog2::Reader::new(Cursor::new(file)).unwrap().map(Result::unwrap) {
        let written = plain::nanoseconds(record.time);
        items.extend(decoder.decode_all(&record).unwrap().into_iter().map(|item| (record.thread, written, item)));
    }
    items
}
