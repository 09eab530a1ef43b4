//! Saves the collector's state in the file of rings, so that another process can go on from it after a kill.

use ranktrace_model::{Note, Stacks, Told};
use serde::{Deserialize, Serialize};

use crate::feed::Feed;
use crate::lane::{Lane, Ledger};

/// Rings and checkpoints are read only by a program with the same value. It changes with their source.
pub const LAYOUT: u32 = match u32::from_str_radix(env!("LAYOUT"), 10) {
    Ok(layout) => layout,
    Err(_) => panic!("the build script gave no number"),
};

/// The flusher's state at a moment when the file had all that it had digested.
#[derive(Serialize, Deserialize)]
pub struct Checkpoint<L = Ledger, N = Lane> {
    /// The offset of the next record.
    pub(crate) end: u64,
    /// The file's header says this or later, unless the file is an older copy.
    pub(crate) heartbeat_ns: i64,
    /// Each with its ring's serial number, and the position of its next slot.
    pub(crate) lanes: Vec<(u64, u64, N)>,
    /// The serial numbers of rings that are done with, and may not have been wiped yet.
    pub(crate) retired: Vec<u64>,
    pub(crate) ledger: L,
}

impl Checkpoint {
    /// As stored. The pages must have been written.
    pub fn save<'a>(
        ledger: &mut Ledger,
        feeds: impl Iterator<Item = &'a Feed<'a>>,
        retired: Vec<u64>,
        heartbeat_ns: i64,
    ) -> Vec<u8> {
        ledger.requests.objects.settle();
        let lanes = feeds.map(|feed| (feed.front.serial.get(), feed.position(), &feed.lane)).collect();
        let checkpoint =
            Checkpoint { end: ledger.log.encoder.pages.end(), heartbeat_ns, lanes, retired, ledger: &*ledger };
        postcard::to_stdvec(&checkpoint).unwrap_or_default()
    }
}

/// Hands out each definition once. They only grow, so they have an area of their own and are in no checkpoint.
#[derive(Default)]
pub struct Definitions {
    stacks: Told,
    sites: usize,
    labels: usize,
}

impl Definitions {
    /// The bytes of those that are new.
    pub fn news(&mut self, ledger: &Ledger, stacks: &Stacks) -> Vec<u8> {
        let (sites, labels) = (&ledger.sites.all, &ledger.log.lexicon.notes);
        let sites = sites[std::mem::replace(&mut self.sites, sites.len())..].iter().copied().map(Note::Site);
        let labels = labels[std::mem::replace(&mut self.labels, labels.len())..].iter().cloned();
        let notes = Note::defining(stacks, &mut self.stacks).chain(sites).chain(labels);
        notes.flat_map(|note| postcard::to_stdvec(&note).unwrap_or_default()).collect()
    }
}
