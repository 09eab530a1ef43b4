//! Reads our own files: the events and notes of all of a run's processes, in the order of the run's clock.
//!
//! A file that cannot be read to its end says so with [`CUT`]. A file written from this stream reads back as the same
//! stream.

use std::cell::OnceCell;
use std::collections::{BTreeMap, VecDeque};

use clog2::{Body, CommEntry, Preamble, Reader, Record};
use ranktrace_formats::{DecodeError, Decoder, Item as Decoded, plain};
use ranktrace_model::marks::Act;
use ranktrace_model::{Alignment, Event, Note, State};
use rustc_hash::FxHashMap;

use crate::error::{Fault, FileFault};
use crate::file::{FileReader, Progress, TraceFile};
use crate::loser_tree::LoserTree;
use crate::pairing::Pairing;
use crate::pipeline;
use crate::run::{Member, Run};
use crate::step::{CUT, Defects, Item, Participant, Source, Step};

/// No record lies further than this outside its process's life, even if the process ran on while we read.
const DAY_NS: i64 = 86_400_000_000_000;

/// A batch ends with so many steps, or once so many bytes were read for it: notes may be large.
const BATCH_STEPS: usize = 4096;
const BATCH_BYTES: u64 = 128 << 10;
/// A smaller run is not worth a second thread.
const PARALLEL_BYTES: u64 = 16 << 20;

pub(crate) struct Recording<'a> {
    run: &'a Run,
    processes: OnceCell<Vec<Participant>>,
}

impl<'a> Recording<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, processes: OnceCell::new() }
    }
}

impl Source for Recording<'_> {
    fn processes(&self) -> &[Participant] {
        self.processes.get_or_init(|| self.run.members.iter().map(Member::participant).collect())
    }

    fn world_size(&self) -> Option<u32> {
        self.run.world_size()
    }

    fn read(
        &self,
        chosen: Option<&[usize]>,
        progress: &dyn Progress,
        first: &mut (dyn FnMut(&[Step]) + Send),
        visit: &mut dyn FnMut(&[Step]) -> bool,
    ) -> Defects {
        let mut rows = BTreeMap::<usize, Vec<Row>>::new();
        for process in chosen.map_or_else(|| (0..self.run.members.len()).collect(), <[_]>::to_vec) {
            let member = &self.run.members[process];
            rows.entry(member.file).or_default().push(Row::new(process, member));
        }
        let files: Vec<_> = rows.into_iter().map(|(file, rows)| (&self.run.files[file], rows)).collect();
        let bytes = files.iter().map(|(file, _)| file.bytes).sum();
        progress.start(bytes);
        let mut merger = Merger::new(files, progress);
        let mut fill = |batch: &mut Vec<Step>| {
            merger.fill(batch);
            first(batch);
        };
        pipeline::run(bytes >= PARALLEL_BYTES, &mut fill, visit);
        Defects { faults: merger.lanes.into_iter().filter_map(|lane| lane.fault).collect(), ..Defects::default() }
    }
}

/// Hands `visit` every step of a run of ours, and returns what kept files from being read to their ends.
pub fn walk<E>(
    run: &Run,
    progress: &dyn Progress,
    visit: impl FnMut(&Step) -> Result<(), E>,
) -> Result<Vec<FileFault>, E> {
    <dyn Source>::walk(&Recording::new(run), None, progress, visit).map(|defects| defects.faults)
}

/// Brings the files' steps into the order of their times, and then of their processes.
struct Merger<'a> {
    lanes: Vec<Lane<'a>>,
    /// By lane: the steps that have been read ahead. With thousands of files, that saves most of the cache misses.
    ready: Vec<VecDeque<Step>>,
    ahead_bytes: u64,
    /// By lane: the [`header`] of its steps.
    heads: LoserTree,
    /// How many lanes have any left.
    live: usize,
}

impl<'a> Merger<'a> {
    fn new(files: Vec<(&'a TraceFile, Vec<Row<'a>>)>, progress: &'a dyn Progress) -> Self {
        let count = files.len();
        let ahead_bytes = ((16 << 20) / count.max(1) as u64).clamp(1 << 10, 8 << 10);
        let (mut lanes, mut ready) = (Vec::new(), Vec::new());
        for (file, rows) in files {
            let places = rows.iter().enumerate().map(|(at, row)| (row.member.row, at)).collect();
            let mut lane = Lane { reader: None, rows: Rows { file, rows, places, latest: i64::MIN }, fault: None };
            let mut steps = Vec::new();
            match file.reader(count, progress) {
                Ok(reader) => lane.reader = Some(reader),
                Err(fault) => lane.end(Some(fault), &mut steps),
            }
            lane.read(0, &mut steps);
            ready.push(VecDeque::from(steps));
            lanes.push(lane);
        }
        let heads: Vec<_> = ready.iter().enumerate().map(|(lane, steps)| head(steps, lane)).collect();
        let live = heads.iter().filter(|&&head| head != NO_STEP).count();
        Self { lanes, ready, ahead_bytes, heads: LoserTree::new(&heads), live }
    }

    /// Adds nothing only at the end.
    fn fill(&mut self, batch: &mut Vec<Step>) {
        let mut bytes = 0;
        while bytes < BATCH_BYTES && batch.len() < BATCH_STEPS {
            let Some(first) = self.heads.least().filter(|&head| head != NO_STEP) else { return };
            let at = first as u32 as usize;
            let ready = &mut self.ready[at];
            if let Some(step) = ready.pop_front() {
                batch.push(step);
            }
            if ready.is_empty() {
                let is_alone = self.live == 1;
                if is_alone {
                    bytes += self.lanes[at].read(BATCH_BYTES, batch);
                }
                let mut steps = Vec::from(std::mem::take(ready));
                bytes += self.lanes[at].read(if is_alone { 0 } else { self.ahead_bytes }, &mut steps);
                *ready = steps.into();
                self.live -= usize::from(ready.is_empty());
            }
            self.heads.replace_least(at, head(ready, at));
        }
    }
}

const NO_STEP: u128 = u128::MAX;

/// The first step's time, its process and the lane, in one number.
#[inline]
fn head(steps: &VecDeque<Step>, lane: usize) -> u128 {
    let number = |step: &Step| u128::from(step.at.abs_diff(i64::MIN)) << 64 | (step.process as u128) << 32;
    steps.front().map_or(NO_STEP, |step| number(step) | lane as u128)
}

/// One process of a file.
struct Row<'a> {
    process: usize,
    member: &'a Member,
    plausible: std::ops::RangeInclusive<i64>,
    /// What a merged file has done to its records' times.
    stored: Option<Alignment>,
    decoder: Decoder,
    sites: u32,
    pairing: Pairing,
}

impl<'a> Row<'a> {
    fn new(process: usize, member: &'a Member) -> Self {
        let plausible = member.started_ns().saturating_sub(DAY_NS)..=member.heartbeat_ns().saturating_add(DAY_NS);
        Self {
            process,
            member,
            plausible,
            stored: None,
            decoder: Decoder::default(),
            sites: 0,
            pairing: Pairing::default(),
        }
    }

    #[inline(always)]
    fn on_run_clock(&self, ns: i64) -> i64 {
        let Member { alignment, offset_ns, .. } = self.member;
        match &self.stored {
            None => alignment.apply(ns.saturating_add(*offset_ns)),
            Some(stored) if stored == alignment && *offset_ns == 0 => ns,
            Some(stored) => alignment.apply(stored.undo(ns).saturating_add(*offset_ns)),
        }
    }

    /// An item's time and its record's, on the run's clock.
    #[inline(always)]
    fn times(&self, offset: u64, ns: i64, record_time: f64) -> Result<(i64, i64), Fault> {
        let (ns, at) = (self.on_run_clock(ns), self.on_run_clock(plain::nanoseconds(record_time)));
        if record_time.is_nan() || !self.plausible.contains(&ns) || !self.plausible.contains(&at) {
            return Err(Fault::Time { offset, found: record_time });
        }
        Ok((ns, at))
    }

    /// Adds the step of a note, if it is one. `latest` is the time of the file's last step.
    #[inline(never)]
    fn note(
        &mut self,
        offset: u64,
        record: &Record,
        note: Box<Note>,
        latest: &mut i64,
        steps: &mut Vec<Step>,
    ) -> Result<(), Fault> {
        let refuse = |what| Err(Fault::Record { offset, what });
        let (at, thread) = match *note {
            _ if note.is_timed() => {
                (self.times(offset, plain::nanoseconds(record.time), record.time)?.1, record.thread)
            }
            Note::Aligned(alignment) if alignment.drift.abs() <= 0.5 && alignment.shift_ns.unsigned_abs() < 1 << 62 => {
                self.stored = Some(alignment);
                (0, 0)
            }
            Note::Aligned(_) => return refuse("gives a clock an impossible shift or drift"),
            _ => return Ok(()),
        };
        match &*note {
            Note::Site(site) if site.id.0 == self.sites => self.sites += 1,
            Note::Site(_) => return refuse("defines a call site out of turn"),
            Note::Label(label) if !self.pairing.define(label) => {
                return refuse("defines a label out of turn, or past the limits");
            }
            Note::ThreadEnd => self.pairing.forget(thread),
            _ => {}
        }
        *latest = at.max(*latest);
        steps.push(Step { at: *latest, process: self.process, thread, item: Item::Note(note) });
        Ok(())
    }

    /// As [`Row::note`], for an event whose own time is `ns`.
    #[inline(always)]
    fn event(
        &mut self,
        offset: u64,
        record: &Record,
        (ns, event): (i64, Event),
        latest: &mut i64,
        steps: &mut Vec<Step>,
    ) -> Result<(), Fault> {
        let (ns, at) = self.times(offset, ns, record.time)?;
        let (at, process, thread) = (at.max(*latest), self.process, record.thread);
        let fits = self.pairing.take(
            thread,
            ns,
            event,
            #[inline(always)]
            |event, call| {
                // Unlike `push`, this makes room first, and so builds the step where it will lie.
                steps.extend(std::iter::once(event).map(|event| Step {
                    at,
                    process,
                    thread,
                    item: Item::Event(ns, event, call),
                }))
            },
        );
        if !fits {
            return Err(Fault::Record { offset, what: "has a mark that fits neither its label nor its thread" });
        }
        *latest = at;
        Ok(())
    }
}

/// The processes of one file.
struct Rows<'a> {
    file: &'a TraceFile,
    rows: Vec<Row<'a>>,
    /// From a record's `rank` to its place in `rows`.
    places: FxHashMap<i32, usize>,
    latest: i64,
}

impl Rows<'_> {
    /// Adds the steps that a record completes.
    #[inline(always)]
    fn take(&mut self, offset: u64, record: &Record, steps: &mut Vec<Step>) -> Result<(), Fault> {
        // A local file's first records were written before its process knew its rank.
        let place = if self.file.preamble.finalized { self.places.get(&record.rank) } else { Some(&0) };
        let Some(row) = place.and_then(|&place| self.rows.get_mut(place)) else { return Ok(()) };
        match row.decoder.decode(record) {
            Ok(Some(Decoded::Event(ns, event))) => row.event(offset, record, (ns, event), &mut self.latest, steps)?,
            Ok(Some(Decoded::Note(_, note))) => row.note(offset, record, note, &mut self.latest, steps)?,
            Ok(None) => {}
            // The first block's notes are rewritten in place, perhaps under this read. They are no steps.
            Err(DecodeError::DamagedNote) if is_rewritten(self.file, offset) => {}
            Err(cause) => return Err(Fault::Decode { offset, cause }),
        }
        while let Some(item) = row.decoder.more() {
            match item {
                Decoded::Event(ns, event) => row.event(offset, record, (ns, event), &mut self.latest, steps)?,
                Decoded::Note(_, note) => row.note(offset, record, note, &mut self.latest, steps)?,
            }
        }
        Ok(())
    }
}

/// One file's steps.
struct Lane<'a> {
    /// `None` after the last.
    reader: Option<Reader<FileReader<'a>>>,
    rows: Rows<'a>,
    fault: Option<FileFault>,
}

impl Lane<'_> {
    /// Adds the steps of about so many bytes, and at least one if any is left. Returns how many bytes it read.
    fn read(&mut self, bytes: u64, steps: &mut Vec<Step>) -> u64 {
        let (Some(reader), rows) = (&mut self.reader, &mut self.rows) else { return 0 };
        let (start, known) = (reader.offset(), steps.len());
        let fault = loop {
            let mut fault = None;
            reader.visit_events(
                #[inline(always)]
                |offset, record| {
                    rows.take(offset, record, steps).map_err(|found| fault = Some(found)).is_ok()
                        && offset < start + bytes
                },
            );
            let offset = reader.offset();
            if fault.is_some() {
                break fault;
            } else if offset - start >= bytes && steps.len() > known {
                return offset - start;
            }
            let taken = match reader.next_record() {
                Ok(None) => break None,
                Ok(Some(Record { body: Body::EndLog, .. })) if ends_early(rows.file, &rows.rows, offset) => {
                    Err(Fault::Record { offset, what: "ends the log, but whole blocks follow" })
                }
                Ok(Some(record)) => rows.take(offset, &record, steps),
                Err(error) => Err(error.into()),
            };
            if let Err(fault) = taken {
                break Some(fault);
            }
        };
        let read = reader.offset() - start;
        self.end(fault, steps);
        read
    }

    #[cold]
    fn end(&mut self, fault: Option<Fault>, steps: &mut Vec<Step>) {
        self.reader = None;
        let mut ending = Vec::new();
        for row in &self.rows.rows {
            // Past damage, nothing says how long a call went on.
            let last = if fault.is_some() { row.member.started_ns() } else { row.member.heartbeat_ns() };
            let at = last.max(self.rows.latest);
            for (thread, event, call) in row.pairing.closing(Act::Abandon) {
                ending.push(Step { at, process: row.process, thread, item: Item::Event(at, event, call) });
            }
            if fault.is_some() {
                let item = Item::Note(Box::new(Note::Gap(CUT)));
                ending.push(Step { at, process: row.process, thread: 0, item });
            }
        }
        ending.sort_by_key(|step| step.at);
        steps.extend(ending);
        self.fault = fault.map(|fault| self.rows.file.blame(fault));
    }
}

fn is_rewritten(file: &TraceFile, offset: u64) -> bool {
    !file.preamble.finalized && offset < Preamble::SIZE as u64 + u64::from(file.preamble.block_size)
}

/// Zeros read as ENDLOG, and a crashed file system leaves them in the middle of files. But a process that was still
/// writing has lengthened its file ahead, and a checkpoint that shrank may leave one block of them.
fn ends_early(file: &TraceFile, rows: &[Row], offset: u64) -> bool {
    let settled = file.preamble.finalized
        || rows.iter().all(|row| !matches!(row.member.header.state, State::Running | State::Stopped));
    // The table is no block, and `repair` may add one at the end.
    let table = CommEntry::encode_table(&[plain::world_entry()], file.preamble.byte_order).len() as u64;
    let end = Some(file.preamble.table_offset).filter(|start| start.saturating_add(table) == file.bytes);
    settled && end.unwrap_or(file.bytes).saturating_sub(offset) > 3 * u64::from(file.preamble.block_size)
}
