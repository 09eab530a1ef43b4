//! Streams the events and notes of all of a run's processes, in the order of the run's clock.
//!
//! Whatever became of the processes and their files, every call and region that is entered is left, and a file that
//! cannot be read to its end says so with [`CUT`]. So a consumer needs no special case for a killed run, and a file
//! written from this stream reads back as the same stream.

use std::cell::RefCell;
use std::collections::VecDeque;

use clog2::{Body, Preamble, Reader};
use itertools::Itertools;
use ranktrace_schema::marks::{Act, Phases};
use ranktrace_schema::spelling::{self, Decoder, Item, SpellingError};
use ranktrace_schema::{Alignment, Call, Event, Gap, Note, Outcome, Process, State};
use rustc_hash::FxHashMap;

use crate::clocks;
use crate::error::{Fault, FileFault};
use crate::run::{Member, Run};
use crate::source::{Progress, Source, TraceFile};

/// The rest of the process's events, however many, were in the unreadable part of a file.
pub const CUT: Gap = Gap::Lost { events: 0 };

/// No record lies further than this outside its process's life, even if the process ran on while we read.
const DAY_NS: i64 = 86_400_000_000_000;

/// An event or note. All times are nanoseconds on the run's clock.
#[derive(Clone, Debug)]
pub struct Step {
    /// Never decreases. An event's own time may be earlier.
    pub at: i64,
    /// An index into the run's members.
    pub process: usize,
    pub thread: i32,
    pub item: Item,
}

/// Hands `visit` every step of a run of ours, and returns what kept files from being read to their ends.
pub fn walk<E>(
    run: &Run,
    progress: &dyn Progress,
    mut visit: impl FnMut(&Step) -> Result<(), E>,
) -> Result<Vec<FileFault>, E> {
    progress.start(run.bytes());
    let faults = RefCell::new(Vec::new());
    let mut rows: Vec<Vec<Row>> = run.files.iter().map(|_| Vec::new()).collect();
    for (process, member) in run.members.iter().enumerate() {
        rows[member.file].push(Row::new(process, member));
    }
    let lanes = run.files.iter().zip(rows).map(|(file, rows)| {
        let places = rows.iter().enumerate().map(|(at, row)| (row.member.row, at)).collect();
        let mut lane = Lane {
            file,
            reader: None,
            rows,
            places,
            latest: i64::MIN,
            joined: None,
            ending: VecDeque::new(),
            faults: &faults,
        };
        match file.reader(run.files.len(), progress) {
            Ok(reader) => lane.reader = Some(reader),
            Err(fault) => lane.end(Some(fault)),
        }
        // The heap moves its lanes about.
        Box::new(lane)
    });
    for step in lanes.kmerge_by(|a: &Step, b: &Step| (a.at, a.process) < (b.at, b.process)) {
        visit(&step)?;
    }
    Ok(faults.into_inner())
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
    /// By thread.
    open: FxHashMap<i32, Call>,
    phases: Phases,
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
            open: FxHashMap::default(),
            phases: Phases::default(),
        }
    }

    #[inline]
    fn on_run_clock(&self, ns: i64) -> i64 {
        let Member { alignment, offset_ns, .. } = self.member;
        match &self.stored {
            None => clocks::apply(alignment, ns.saturating_add(*offset_ns)),
            Some(stored) if stored == alignment && *offset_ns == 0 => ns,
            Some(stored) => clocks::apply(alignment, clocks::undo(stored, ns).saturating_add(*offset_ns)),
        }
    }
}

/// One file's steps.
struct Lane<'a> {
    file: &'a TraceFile,
    /// `None` once only `ending` is left.
    reader: Option<Reader<Source<'a>>>,
    rows: Vec<Row<'a>>,
    /// From a record's `rank` to its place in `rows`.
    places: FxHashMap<i32, usize>,
    latest: i64,
    /// The second event of the last record.
    joined: Option<Step>,
    ending: VecDeque<Step>,
    faults: &'a RefCell<Vec<FileFault>>,
}

impl Lane<'_> {
    #[inline]
    fn read(&mut self) -> Result<Option<Step>, Fault> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        loop {
            let offset = reader.offset();
            let Some(record) = reader.next_record()? else { return Ok(None) };
            match record.body {
                Body::EndLog if ends_early(self.file, &self.rows, offset) => {
                    return Err(Fault::Record { offset, what: "ends the log, but whole blocks follow" });
                }
                Body::EndLog | Body::EndBlock => continue,
                _ => {}
            }
            // A local file's first records were written before its process knew its rank.
            let place = if self.file.preamble.finalized { self.places.get(&record.rank) } else { Some(&0) };
            let Some(row) = place.and_then(|&place| self.rows.get_mut(place)) else { continue };
            let decoded = match row.decoder.decode(&record) {
                // The first block's notes are rewritten in place, perhaps under this read. They are no steps.
                Err(SpellingError::DamagedNote) if is_rewritten(self.file, &row.member.header, offset) => continue,
                decoded => decoded.map_err(|cause| Fault::Spelling { offset, cause })?,
            };
            let Some(mut item) = decoded else { continue };
            if let Item::Note(_, note) = &item {
                match **note {
                    Note::Process(_) | Note::Snapshot(_) => continue,
                    Note::Aligned(alignment)
                        if alignment.drift.abs() <= 0.5 && alignment.shift_ns.unsigned_abs() < 1 << 62 =>
                    {
                        row.stored = Some(alignment);
                        self.latest = self.latest.max(0);
                        return Ok(Some(Step { at: self.latest, process: row.process, thread: 0, item }));
                    }
                    Note::Aligned(_) => {
                        return Err(Fault::Record { offset, what: "gives a clock an impossible shift or drift" });
                    }
                    _ => {}
                }
            }
            let (Item::Event(ns, _) | Item::Note(ns, _)) = &mut item;
            *ns = row.on_run_clock(*ns);
            let at = row.on_run_clock(spelling::nanoseconds(record.time));
            if record.time.is_nan() || !row.plausible.contains(ns) || !row.plausible.contains(&at) {
                return Err(Fault::Time { offset, found: record.time });
            }
            match &item {
                Item::Event(_, Event::Enter { call, .. }) => drop(row.open.insert(record.thread, *call)),
                Item::Event(_, Event::Leave { .. }) => drop(row.open.remove(&record.thread)),
                Item::Event(ns, Event::Mark(mark)) if !row.phases.mark(record.thread, *ns, mark) => {
                    return Err(Fault::Record {
                        offset,
                        what: "has a mark that fits neither its label nor its thread",
                    });
                }
                Item::Event(..) => {}
                Item::Note(_, note) => match &**note {
                    Note::Site(site) if site.id.0 == row.sites => row.sites += 1,
                    Note::Site(_) => return Err(Fault::Record { offset, what: "defines a call site out of turn" }),
                    Note::Label(label) if !row.phases.define(label) => {
                        return Err(Fault::Record { offset, what: "defines a label out of turn, or past the limits" });
                    }
                    _ => {}
                },
            }
            self.latest = self.latest.max(at);
            let step = |item| Step { at: self.latest, process: row.process, thread: record.thread, item };
            if let (Some(event), &Item::Event(ns, _)) = (row.decoder.take_joined(), &item) {
                self.joined = Some(step(Item::Event(ns, event)));
            }
            return Ok(Some(step(item)));
        }
    }

    #[cold]
    fn end(&mut self, fault: Option<Fault>) {
        self.reader = None;
        let mut ending = Vec::new();
        for row in &self.rows {
            // Past damage, nothing says how long a call went on.
            let last = if fault.is_some() { row.member.started_ns() } else { row.member.heartbeat_ns() };
            let at = last.max(self.latest);
            for (&thread, &call) in row.open.iter().sorted() {
                let item = Item::Event(at, Event::Leave { call, outcome: Outcome::Open, request: None, counts: None });
                ending.push(Step { at, process: row.process, thread, item });
            }
            for (thread, mark) in row.phases.for_all_open(Act::Abandon) {
                ending.push(Step { at, process: row.process, thread, item: Item::Event(at, Event::Mark(mark)) });
            }
            if fault.is_some() {
                let item = Item::Note(at, Box::new(Note::Gap(CUT)));
                ending.push(Step { at, process: row.process, thread: 0, item });
            }
        }
        ending.sort_by_key(|step| step.at);
        self.ending = ending.into();
        self.faults.borrow_mut().extend(fault.map(|fault| self.file.blame(fault)));
    }
}

fn is_rewritten(file: &TraceFile, header: &Process, offset: u64) -> bool {
    let first_block_end = Preamble::SIZE as u64 + u64::from(file.preamble.block_size);
    !file.preamble.finalized && header.state == State::Running && offset < first_block_end
}

/// Zeros read as ENDLOG, and a crashed file system leaves them in the middle of files. But a process that is still
/// writing lengthens its file first, and a checkpoint that shrank may leave one block of them.
fn ends_early(file: &TraceFile, rows: &[Row], offset: u64) -> bool {
    let settled = file.preamble.finalized || rows.iter().all(|row| row.member.header.state != State::Running);
    settled && file.bytes.saturating_sub(offset) > 3 * u64::from(file.preamble.block_size)
}

impl Iterator for Lane<'_> {
    type Item = Step;

    #[inline]
    fn next(&mut self) -> Option<Step> {
        if self.joined.is_some() {
            return self.joined.take();
        } else if self.reader.is_some() {
            match self.read() {
                Ok(Some(step)) => return Some(step),
                Ok(None) => self.end(None),
                Err(fault) => self.end(Some(fault)),
            }
        }
        self.ending.pop_front()
    }
}
