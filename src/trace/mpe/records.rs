//! Streams the records of MPE's files as a finalized file would hold them: in order of time, on one clock, with
//! communicator ids that hold for all ranks.

use std::cell::RefCell;
use std::io::{Seek, Write};

use clog2::{Body, ByteOrder, CommEntry, CommEvent, Preamble, Reader, Record, Uuid, Writer};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::error::{Fault, FileFault};
use crate::file::{FileReader, Progress, TraceFile};
use crate::run::Run;

/// Leaves room for times since 1970, and fits nanoseconds in 63 bits.
const MAX_SECONDS: f64 = 4e9;

/// The communicators of all files. An entry's id is its index.
#[derive(Default)]
struct Table {
    entries: Vec<CommEntry>,
    ids: FxHashMap<(i32, u64, String), i32>,
}

impl Table {
    fn id(&mut self, uuid: Uuid) -> i32 {
        *self.ids.entry((uuid.number, uuid.time.to_bits(), uuid.host.to_str().into_owned())).or_insert_with(|| {
            let id = self.entries.len() as i32;
            self.entries.push(CommEntry { uuid, id, kind: CommEntry::UNKNOWN });
            id
        })
    }
}

/// What one of a local file's `icomm` values stands for, as common ids.
#[derive(Clone, Copy)]
struct Ids {
    own: i32,
    /// The groups of its events and of its peers: other than `own` only in an intercommunicator.
    local: i32,
    remote: i32,
}

struct FileRecords<'a> {
    file: &'a TraceFile,
    index: usize,
    reader: Option<Reader<FileReader<'a>>>,
    shift: f64,
    ids: FxHashMap<i32, Ids>,
    /// For a file with no table: the intercommunicator whose groups the next COMMEVTs name.
    inter: Option<i32>,
    table: &'a RefCell<Table>,
    faults: &'a RefCell<Vec<FileFault>>,
}

impl<'a> FileRecords<'a> {
    fn open(&mut self, among: usize, progress: &'a dyn Progress) -> Result<(), Fault> {
        let reader = self.reader.insert(self.file.reader(among, progress)?);
        // The table is the first thing that a cut file loses, and its COMMEVTs say the same.
        let entries = reader.table().unwrap_or_default();
        let mut table = self.table.borrow_mut();
        if self.file.preamble.finalized {
            table.entries = entries;
            return Ok(());
        }
        let ids: Vec<i32> = entries.iter().map(|entry| table.id(entry.uuid)).collect();
        for (at, entry) in entries.iter().enumerate() {
            let (own, local, remote) = match ids[at..] {
                [own, local, remote, ..] if entry.kind == CommEntry::INTER => (own, local, remote),
                _ => (ids[at], ids[at], ids[at]),
            };
            self.ids.insert(at as i32, Ids { own, local, remote });
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Option<Record>, Fault> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        loop {
            let offset = reader.offset();
            let Some(mut record) = reader.next_record()? else { return Ok(None) };
            if matches!(record.body, Body::EndBlock | Body::EndLog) {
                continue;
            }
            if !self.file.preamble.finalized {
                self.finalize(&mut record);
            }
            if !(-MAX_SECONDS..=MAX_SECONDS).contains(&record.time) {
                return Err(Fault::Time { offset, found: record.time });
            }
            return Ok(Some(record));
        }
    }

    fn finalize(&mut self, record: &mut Record) {
        match &mut record.body {
            Body::TimeShift(stored) => (self.shift, stored.shift) = (stored.shift, -stored.shift),
            Body::Comm(event) if event.action != CommEvent::FREE => event.icomm = self.learn(event),
            _ => {}
        }
        record.time += self.shift;
        let Some(ids) = self.ids.get(&record.icomm) else { return };
        record.icomm = if matches!(record.body, Body::Comm(_)) { ids.own } else { ids.local };
        if let Body::Message(message) = &mut record.body {
            message.peer_icomm = ids.remote;
        }
    }

    /// Returns the common id of a new communicator or group.
    fn learn(&mut self, event: &CommEvent) -> i32 {
        let own = self.table.borrow_mut().id(event.uuid);
        self.ids.entry(event.icomm).or_insert(Ids { own, local: own, remote: own });
        match (event.action, self.inter.and_then(|icomm| self.ids.get_mut(&icomm))) {
            (CommEvent::INTER, _) => self.inter = Some(event.icomm),
            (CommEvent::LOCAL_GROUP, Some(inter)) => inter.local = own,
            (CommEvent::REMOTE_GROUP, Some(inter)) => inter.remote = own,
            _ => {}
        }
        own
    }

    fn fail(&mut self, fault: Fault) {
        self.reader = None;
        self.faults.borrow_mut().push(self.file.blame(fault));
    }
}

impl Iterator for FileRecords<'_> {
    type Item = (usize, Record);

    fn next(&mut self) -> Option<Self::Item> {
        self.read().map_err(|fault| self.fail(fault)).ok()?.map(|record| (self.index, record))
    }
}

/// Hands `visit` every record but the end markers. Returns the table that goes with them, and what kept files from
/// being read to their ends.
pub fn walk<E>(
    run: &Run,
    progress: &dyn Progress,
    mut visit: impl FnMut(&Record) -> Result<(), E>,
) -> Result<(Vec<CommEntry>, Vec<FileFault>), E> {
    progress.start(run.bytes());
    let (table, faults) = (RefCell::default(), RefCell::default());
    let inputs = run.files.iter().enumerate().map(|(index, file)| {
        let (ids, table, faults) = (FxHashMap::default(), &table, &faults);
        let mut records = FileRecords { file, index, reader: None, shift: 0.0, ids, inter: None, table, faults };
        records.open(run.files.len(), progress).unwrap_or_else(|fault| records.fail(fault));
        Box::new(records)
    });
    // All tables are read before any record, so that ids follow the tables' order.
    let inputs: Vec<_> = inputs.collect();
    let earlier = |a: &(usize, Record), b: &(usize, Record)| (a.1.time, a.0) < (b.1.time, b.0);
    inputs.into_iter().kmerge_by(earlier).try_for_each(|(_, record)| visit(&record))?;
    Ok((table.into_inner().entries, faults.into_inner()))
}

/// Does what `clog2_join` does.
pub fn join(run: &Run, sink: impl Write + Seek, progress: &dyn Progress) -> Result<Vec<FileFault>, clog2::Error> {
    let largest = |value: fn(&Preamble) -> u32| run.files.iter().map(|file| value(&file.preamble)).fold(1, u32::max);
    let preamble = Preamble {
        byte_order: ByteOrder::Big,
        finalized: true,
        // The last block is padded to this, so a damaged claim must not carry over.
        block_size: largest(|preamble| preamble.block_size).min(1 << 20),
        max_comm_world_size: largest(|preamble| preamble.max_comm_world_size),
        max_thread_count: largest(|preamble| preamble.max_thread_count),
        ..run.files.first().map(|file| file.preamble.clone()).unwrap_or_default()
    };
    let mut writer = Writer::new(sink, preamble)?;
    let (table, faults) = walk(run, progress, |record| writer.write(record))?;
    writer.finish(&table)?;
    Ok(faults)
}
