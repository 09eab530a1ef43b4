//! Saves the collector's state in the file of rings, so that another process can go on from it after a kill.

use ranktrace_model::files::FileId;
use ranktrace_model::{Note, Stacks, Written};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::ring_reader::RingReader;
use crate::thread_decoder::{Collector, ThreadDecoder};

/// Rings and checkpoints are read only by a program with the same value. It changes with their source.
pub const LAYOUT: u32 = match u32::from_str_radix(env!("LAYOUT"), 10) {
    Ok(layout) => layout,
    Err(_) => panic!("the build script gave no number"),
};

/// The flusher's state at a moment when the file had all that it had collected.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint<L = Collector, N = ThreadDecoder> {
    /// The offset of the next record.
    pub(crate) end: u64,
    /// The file's header says this or later, unless the file is an older copy.
    pub(crate) heartbeat_ns: i64,
    /// The threads' decoders, each with its ring's serial number, and the position of its next slot.
    pub(crate) decoders: Vec<(u64, u64, N)>,
    /// The serial numbers of rings that are done with, and may not have been wiped yet.
    pub(crate) retired: Vec<u64>,
    pub(crate) collector: L,
}

impl Checkpoint {
    /// Returns the checkpoint's bytes. The pages must have been written.
    pub fn save<'a>(
        collector: &mut Collector,
        readers: impl Iterator<Item = &'a RingReader<'a>>,
        retired: Vec<u64>,
        heartbeat_ns: i64,
    ) -> Vec<u8> {
        let decoders = readers.map(|it| (it.header.serial.get(), it.consumer.position(), &it.decoder)).collect();
        let checkpoint = Checkpoint {
            end: collector.log.encoder.pages().end(),
            heartbeat_ns,
            decoders,
            retired,
            collector: &*collector,
        };
        postcard::to_stdvec(&checkpoint).unwrap_or_default()
    }
}

/// Hands out each definition once. They only grow, so they have an area of their own and are in no checkpoint.
#[derive(Default)]
pub struct Definitions {
    stacks: Written,
    sites: usize,
    labels: usize,
    files: FxHashSet<FileId>,
}

impl Definitions {
    /// The bytes of the definitions that are new.
    pub fn news(&mut self, collector: &Collector, stacks: &Stacks) -> Vec<u8> {
        let (sites, labels) = (&collector.sites.all, &collector.log.labels.notes);
        let sites = sites[std::mem::replace(&mut self.sites, sites.len())..].iter().copied().map(Note::Site);
        let labels = labels[std::mem::replace(&mut self.labels, labels.len())..].iter().cloned();
        let files = collector.files.values().filter(|name| self.files.insert(name.id)).cloned().map(Note::File);
        let notes = Note::defining(stacks, &mut self.stacks).chain(sites).chain(labels).chain(files);
        notes.flat_map(|note| postcard::to_stdvec(&note).unwrap_or_default()).collect()
    }
}
