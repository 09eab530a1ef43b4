//! One pass over a file's good records: where they end, and what is unfinished there.

use clog2::{Body, CommEntry, Error, Record};
use ranktrace_formats::{Decoder, Item as Decoded, mpe, plain};
use ranktrace_model::marks::Act;
use ranktrace_model::{GlobalNs, Note};
use rustc_hash::FxHashMap;

use super::table::Communicators;
use crate::error::Fault;
use crate::file::{Silent, TraceFile};
use crate::packed::read_packed;
use crate::pairing::Pairing;
use crate::run::Member;
use crate::step::{CUT, Item};

pub(super) struct Survey {
    /// Where the ENDLOG is, or should be. Its block has room for one.
    pub end: u64,
    /// Records are missing from `end` on.
    pub cut: bool,
    /// Past the ENDLOG or the bad record. Whatever lies from here on may be worth keeping.
    pub beyond: u64,
    /// The last good record.
    pub last: Option<Record>,
    /// In files of ours: the latest time of any event or note, in nanoseconds.
    pub latest_ns: i64,
    /// In files of ours: the events that end the open calls and regions, by row and each with its thread.
    pub closing: FxHashMap<i32, Vec<(u32, Item)>>,
    /// The file's own, unless that is lost.
    pub table: Vec<CommEntry>,
    pub table_is_lost: bool,
    /// The packed blocks that lack their ENDBLOCK.
    pub broken_blocks: Vec<u64>,
}

/// Follows what is open. Returns whether the item's time means anything.
fn take(pairing: &mut Pairing, thread: u32, item: Decoded) -> bool {
    match item {
        Decoded::Event(ns, event) => drop(pairing.take(thread, GlobalNs(ns), event, drop)),
        Decoded::Note(_, note) => match *note {
            Note::Label(label) => drop(pairing.define(&label)),
            _ => return note.is_timed(),
        },
    }
    true
}

impl Survey {
    /// `members` is empty for MPE's files. `damage` is where their reader gave up, if it did.
    pub fn of(file: &TraceFile, members: &[&Member], damage: Option<u64>) -> Result<Self, Fault> {
        let mut reader = file.reader(1, &Silent)?;
        let mut rows: FxHashMap<i32, (Decoder, Pairing)> =
            members.iter().map(|member| (member.row, Default::default())).collect();
        let only_row = members.first().filter(|_| !file.preamble.finalized).map(|member| member.row);
        let mut communicators = Communicators::new(file.preamble.finalized);
        let (mut last, mut latest_ns, mut is_packed_next, mut broken_blocks) = (None, i64::MIN, false, Vec::new());
        let (end, cut, beyond) = loop {
            let offset = reader.offset();
            let after_header = offset + Record::HEADER_SIZE as u64;
            let record = match reader.next_record() {
                Ok(Some(record)) if damage == Some(offset) => break (offset, true, offset + record.size() as u64),
                Ok(None | Some(Record { body: Body::EndLog, .. })) => break (offset, false, after_header),
                Ok(Some(Record { body: Body::EndBlock, .. })) => {
                    let row =
                        only_row.and_then(|row| rows.get_mut(&row)).filter(|_| std::mem::take(&mut is_packed_next));
                    let Some((decoder, pairing)) = row else { continue };
                    // Damage that readers cannot pass over takes the whole of its block.
                    let cut =
                        damage.map(|offset| file.preamble.block_end(offset) - u64::from(file.preamble.block_size));
                    let part = read_packed(&file.path, reader.offset(), decoder, |offset, thread, ns, item| {
                        if cut.is_none_or(|cut| offset < cut) && take(pairing, thread, item) {
                            latest_ns = latest_ns.max(ns);
                        }
                    });
                    // MPE's tools have seen every state end, and have seen none start since.
                    *pairing = Pairing::default();
                    broken_blocks = part.broken_blocks;
                    if let Some(cut) = cut.filter(|&cut| cut < part.end) {
                        broken_blocks.retain(|&block| block < cut);
                        break (cut, true, cut);
                    }
                    reader.skip_to(part.end);
                    continue;
                }
                Ok(Some(record)) => record,
                Err(Error::Io(error)) => return Err(error.into()),
                Err(Error::Truncated { .. }) => break (offset, true, file.bytes),
                Err(_) => break (offset, true, after_header),
            };
            if reader.offset() + Record::HEADER_SIZE as u64 > file.preamble.block_end(offset) {
                break (offset, true, offset);
            }
            last = Some(record);
            let Some((decoder, pairing)) = rows.get_mut(&only_row.unwrap_or(record.rank)) else {
                communicators.take(&record);
                continue;
            };
            for item in std::iter::successors(decoder.decode(&record).ok().flatten(), |_| decoder.more()) {
                is_packed_next |= matches!(&item, Decoded::Note(_, note) if **note == Note::Packed);
                if take(pairing, record.thread as u32, item) {
                    latest_ns = latest_ns.max(plain::nanoseconds(record.time));
                }
            }
        };
        let closing = rows.iter().map(|(&row, (_, pairing))| (row, pairing.for_all_open(Act::Abandon, GlobalNs(0))));

        let stored = match reader.table() {
            Err(Error::Io(error)) => return Err(error.into()),
            stored => stored.unwrap_or_default(),
        };
        let (table_is_lost, table) = match members {
            [] if communicators.are_all_in(&stored) => (false, stored),
            [] => (true, communicators.table()),
            _ => (stored.first().is_none_or(|entry| entry.id != 0), vec![plain::world_entry()]),
        };
        Ok(Self { end, cut, beyond, last, latest_ns, closing: closing.collect(), table, table_is_lost, broken_blocks })
    }

    /// The records that the file lacks before its ENDLOG, in order of time.
    pub fn ending(&self, file: &TraceFile, members: &[&Member]) -> Vec<Record> {
        if members.is_empty() {
            // MPE's open states stay open. It loses what it had buffered, so they are not where its process was.
            let body = mpe::cut_mark(!file.preamble.finalized && file.preamble.table_offset == 0);
            let last = self.last.unwrap_or(Record { time: 0.0, icomm: 0, rank: 0, thread: 0, body });
            return self.cut.then_some(Record { icomm: 0, thread: 0, body, ..last }).into_iter().collect();
        }
        // These are the steps that readers make up at the end of each process's records.
        let mut records = Vec::new();
        for &&Member { ref header, row: rank, .. } in members {
            let last_sign = if self.cut { header.started_ns } else { header.heartbeat_ns };
            let time = plain::seconds(last_sign.saturating_sub(header.origin_ns).max(self.latest_ns));
            let mut write =
                |thread: u32, body| records.push(Record { time, icomm: 0, rank, thread: thread as i32, body });
            let closing = self.closing.get(&rank).map_or(&[][..], Vec::as_slice);
            // The last good record may be the first half of a late event, and would put ours back in time.
            closing.first().inspect(|(thread, _)| write(*thread, plain::earlier(0)));
            for (thread, item) in closing {
                let Item::Event(_, event, _) = item else { continue };
                plain::encode(event, |body| write(*thread, body));
            }
            if self.cut {
                plain::encode_note(&Note::Gap(CUT)).for_each(|body| write(0, body));
            }
        }
        records.sort_by(|a, b| a.time.total_cmp(&b.time));
        records
    }
}
