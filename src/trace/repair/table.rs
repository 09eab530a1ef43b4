//! Makes the communicator table of one of MPE's files from its COMMEVTs.

use std::collections::BTreeMap;

use clog2::{Body, CommEntry, CommEvent, Record, Text, Uuid};

/// A finalized file may lose the COMMEVTs of lower ids with its end. An id that needs more of them is damage.
const UNDECLARED: usize = 1 << 16;

pub(super) struct Communicators {
    finalized: bool,
    /// By their place in the table.
    entries: BTreeMap<usize, CommEntry>,
    /// The place of the intercommunicator whose groups the next COMMEVTs name.
    inter: Option<usize>,
    /// One more than the last place that a record needs.
    needed: usize,
}

impl Communicators {
    pub fn new(finalized: bool) -> Self {
        Self { finalized, entries: BTreeMap::new(), inter: None, needed: 1 }
    }

    /// The place of an id, unless it is unset or absurd.
    fn need(&mut self, icomm: i32) -> Option<usize> {
        // An intercommunicator takes two more rows.
        let limit = (self.entries.len() + UNDECLARED).min(CommEntry::MAX_ROWS - 2);
        let place = usize::try_from(icomm).ok().filter(|&place| place < limit)?;
        self.needed = self.needed.max(place + 1);
        Some(place)
    }

    pub fn take(&mut self, record: &Record) {
        match record.body {
            Body::Comm(event) if event.action != CommEvent::FREE => self.declare(&event),
            Body::Bare(_) | Body::Cargo(_) | Body::Message(_) => drop(self.need(record.icomm)),
            _ => {}
        }
    }

    fn declare(&mut self, event: &CommEvent) {
        let own = self.need(event.icomm);
        let (place, kind) = match event.action {
            // As from `clog2_join`: the records of a finalized file name their groups themselves.
            _ if self.finalized => (own, CommEntry::UNKNOWN),
            CommEvent::INTER => {
                self.inter = own;
                (own, CommEntry::INTER)
            }
            CommEvent::LOCAL_GROUP => (self.inter.map(|place| place + 1), CommEntry::LOCAL_GROUP),
            CommEvent::REMOTE_GROUP => (self.inter.take().map(|place| place + 2), CommEntry::REMOTE_GROUP),
            _ => (own, CommEntry::INTRA),
        };
        if let Some(place) = place {
            self.needed = self.needed.max(place + 1);
            let id = own.unwrap_or(place) as i32;
            self.entries.entry(place).or_insert(CommEntry { uuid: event.uuid, id, kind });
        }
    }

    /// MPE's C tools index a table without checking its bounds.
    pub fn are_all_in(&self, table: &[CommEntry]) -> bool {
        table.len() >= self.needed && table.iter().all(|entry| (0..table.len() as i32).contains(&entry.id))
    }

    pub fn table(&self) -> Vec<CommEntry> {
        let entry = |place: usize| match self.entries.get(&place) {
            // The file ends between an intercommunicator and its groups.
            Some(&entry) if entry.kind == CommEntry::INTER && place + 2 >= self.needed => {
                CommEntry { kind: CommEntry::UNKNOWN, ..entry }
            }
            Some(&entry) => entry,
            None => {
                let uuid = Uuid { number: place as i32, time: 0.0, host: Text::new("lost") };
                CommEntry { uuid, id: place as i32, kind: CommEntry::UNKNOWN }
            }
        };
        (0..self.needed).map(entry).collect()
    }
}
