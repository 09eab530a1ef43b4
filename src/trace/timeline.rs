//! Reads our own files: the events and notes of all of a run's processes, in the order of the run's clock.
//!
//! A file that cannot be read to its end says so with [`CUT`]. A file written from this stream reads back as the same
//! stream.

use std::collections::{BTreeMap, VecDeque};

use clog2::{Body, CommEntry, Preamble, Reader, Record};
use ranktrace_formats::{DecodeError, Decoder, Item as Decoded, plain};
use ranktrace_model::marks::Act;
use ranktrace_model::{Alignment, GlobalNs, LocalNs, Note, State};
use rustc_hash::FxHashMap;

use crate::error::{Fault, FileFault};
use crate::file::{FileReader, Progress, TraceFile};
use crate::loser_tree::LoserTree;
use crate::pairing::Pairing;
use crate::pipeline;
use crate::run::{Member, Run};
use crate::step::{CUT, Defects, FirstStage, Item, LastStage, Step};

/// No record lies further than this outside its process's life, even if the process ran on while we read.
const DAY_NS: i64 = 86_400_000_000_000;

/// A batch ends when it has `BATCH_STEPS` steps, or when `BATCH_BYTES` were read for it, since notes may be large.
const BATCH_STEPS: usize = 4096;
const BATCH_BYTES: u64 = 128 << 10;
/// A smaller run is not worth a second thread.
const PARALLEL_BYTES: u64 = 16 << 20;

type Checked = Result<(), Fault>;

/// Does for a run of ours what [`Source::read`](crate::Source::read) says.
pub fn read(
    run: &Run,
    chosen: Option<&[usize]>,
    progress: &dyn Progress,
    first: FirstStage,
    visit: LastStage,
) -> Defects {
    let mut rows = BTreeMap::<usize, Vec<ProcessDecoder>>::new();
    for process in chosen.map_or_else(|| (0..run.members.len()).collect(), <[_]>::to_vec) {
        let member = &run.members[process];
        rows.entry(member.file).or_default().push(ProcessDecoder::new(process, member));
    }
    let files: Vec<_> = rows.into_iter().map(|(file, rows)| (&run.files[file], rows)).collect();
    let bytes = files.iter().map(|(file, _)| file.bytes).sum();
    progress.start(bytes);
    let mut merger = Merger::new(files, progress);
    let mut fill = |batch: &mut Vec<Step>| {
        merger.fill(batch);
        first(batch);
    };
    pipeline::run(bytes >= PARALLEL_BYTES, &mut fill, visit);
    Defects { faults: merger.files.into_iter().filter_map(|file| file.fault).collect(), ..Defects::default() }
}

/// Brings the files' steps into the order of their times, and then of their processes.
struct Merger<'a> {
    files: Vec<FileSteps<'a>>,
    /// By file: the steps that have been read ahead. With thousands of files, that saves most of the cache misses.
    ready: Vec<VecDeque<Step>>,
    ahead_bytes: u64,
    /// By file: the [`head`] of its steps.
    heads: LoserTree,
    /// How many files have steps left.
    live: usize,
}

impl<'a> Merger<'a> {
    fn new(inputs: Vec<(&'a TraceFile, Vec<ProcessDecoder<'a>>)>, progress: &'a dyn Progress) -> Self {
        let count = inputs.len();
        let ahead_bytes = ((16 << 20) / count.max(1) as u64).clamp(1 << 10, 8 << 10);
        let (mut files, mut ready) = (Vec::new(), Vec::new());
        for (file, rows) in inputs {
            let places = rows.iter().enumerate().map(|(at, row)| (row.member.row, at)).collect();
            let decoder = FileDecoder { file, rows, places, latest: GlobalNs(i64::MIN) };
            let (mut input, mut steps) = (FileSteps { reader: None, decoder, fault: None }, Vec::new());
            match file.reader(count, progress) {
                Ok(reader) => input.reader = Some(reader),
                Err(fault) => input.end(Some(fault), &mut steps),
            }
            input.read(0, &mut steps);
            ready.push(VecDeque::from(steps));
            files.push(input);
        }
        let heads: Vec<_> = ready.iter().enumerate().map(|(file, steps)| head(steps, file)).collect();
        let live = heads.iter().filter(|&&head| head != NO_STEP).count();
        Self { files, ready, ahead_bytes, heads: LoserTree::new(&heads), live }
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
                    bytes += self.files[at].read(BATCH_BYTES, batch);
                }
                let mut steps = Vec::from(std::mem::take(ready));
                bytes += self.files[at].read(if is_alone { 0 } else { self.ahead_bytes }, &mut steps);
                *ready = steps.into();
                self.live -= usize::from(ready.is_empty());
            }
            self.heads.replace_least(at, head(ready, at));
        }
    }
}

const NO_STEP: u128 = u128::MAX;

/// The first step's time, its process and the file, in one number.
#[inline]
fn head(steps: &VecDeque<Step>, file: usize) -> u128 {
    let number = |step: &Step| u128::from(step.at.0.abs_diff(i64::MIN)) << 64 | (step.process as u128) << 32;
    steps.front().map_or(NO_STEP, |step| number(step) | file as u128)
}

/// One process of a file.
struct ProcessDecoder<'a> {
    process: usize,
    member: &'a Member,
    plausible: std::ops::RangeInclusive<GlobalNs>,
    /// What a merged file has done to its records' times.
    stored: Option<Alignment>,
    decoder: Decoder,
    sites: u32,
    pairing: Pairing,
}

impl<'a> ProcessDecoder<'a> {
    fn new(process: usize, member: &'a Member) -> Self {
        let first = GlobalNs(member.started_ns().saturating_sub(DAY_NS));
        let plausible = first..=GlobalNs(member.heartbeat_ns().saturating_add(DAY_NS));
        let (decoder, pairing) = Default::default();
        Self { process, member, plausible, stored: None, decoder, sites: 0, pairing }
    }

    /// Moves a time of its records to the run's clock. `None` if it then lies far outside the process's life.
    #[inline(always)]
    fn on_run_clock(&self, ns: i64) -> Option<GlobalNs> {
        let ns = match &self.stored {
            None => self.member.align(LocalNs(ns)),
            Some(stored) if *stored == self.member.alignment && self.member.offset_ns == 0 => GlobalNs(ns),
            Some(stored) => self.member.align(stored.undo(GlobalNs(ns))),
        };
        self.plausible.contains(&ns).then_some(ns)
    }

    /// Checks a note against the earlier ones, and takes what it defines. The error says what is wrong with it.
    #[inline(never)]
    fn define(&mut self, thread: u32, note: &Note) -> Result<(), &'static str> {
        match *note {
            Note::Aligned(alignment) if alignment.drift.abs() <= 0.5 && alignment.shift_ns.unsigned_abs() < 1 << 62 => {
                self.stored = Some(alignment)
            }
            Note::Aligned(_) => return Err("gives a clock an impossible shift or drift"),
            Note::Site(site) if site.id.0 == self.sites => self.sites += 1,
            Note::Site(_) => return Err("defines a call site out of turn"),
            Note::Label(ref label) if !self.pairing.define(label) => {
                return Err("defines a label out of turn, or past the limits");
            }
            Note::ThreadEnd => self.pairing.forget(thread),
            _ => {}
        }
        Ok(())
    }
}

/// The processes of one file.
struct FileDecoder<'a> {
    file: &'a TraceFile,
    rows: Vec<ProcessDecoder<'a>>,
    /// From a record's `rank` to its place in `rows`.
    places: FxHashMap<i32, usize>,
    /// The time of the file's last step.
    latest: GlobalNs,
}

impl FileDecoder<'_> {
    /// Adds the steps that a record completes.
    #[inline(always)]
    fn take(&mut self, offset: u64, record: &Record, steps: &mut Vec<Step>) -> Checked {
        // A local file's first records were written before its process knew its rank.
        let place = if self.file.preamble.finalized { self.places.get(&record.rank) } else { Some(&0) };
        let Some(&place) = place.filter(|&&place| place < self.rows.len()) else { return Ok(()) };
        match self.rows[place].decoder.decode(record) {
            Ok(Some(item)) => self.add(place, offset, record, item, steps)?,
            Ok(None) => {}
            // The first block's notes are rewritten in place, perhaps under this read. They are no steps.
            Err(DecodeError::DamagedNote) if is_rewritten(self.file, offset) => {}
            Err(cause) => return Err(Fault::Decode { offset, cause }),
        }
        while let Some(item) = self.rows[place].decoder.more() {
            self.add(place, offset, record, item, steps)?;
        }
        Ok(())
    }

    /// Adds the steps of one item of the record at `offset`, which belongs to the process at `place`.
    #[inline(always)]
    fn add(&mut self, place: usize, offset: u64, record: &Record, item: Decoded, steps: &mut Vec<Step>) -> Checked {
        let (row, thread) = (&mut self.rows[place], record.thread as u32);
        let (process, bad_time) = (row.process, || Fault::Time { offset, found: record.time });
        let at = row.on_run_clock(plain::nanoseconds(record.time)).filter(|_| !record.time.is_nan());
        match item {
            Decoded::Event(ns, event) => {
                let (at, ns) = at.map(|at| at.max(self.latest)).zip(row.on_run_clock(ns)).ok_or_else(bad_time)?;
                let fits = row.pairing.take(
                    thread,
                    ns,
                    event,
                    // Unlike `push`, `extend` makes room first, and so builds the step where it will lie.
                    #[inline(always)]
                    |item| steps.extend(std::iter::once(item).map(|item| Step { at, process, thread, item })),
                );
                if !fits {
                    return Err(Fault::Record {
                        offset,
                        what: "has a mark that fits neither its label nor its thread",
                    });
                }
                self.latest = at;
            }
            Decoded::Note(_, note) => {
                let (at, thread) = match *note {
                    Note::Aligned(_) => (GlobalNs(0), 0),
                    _ if note.is_timed() && self.file.preamble.finalized => (at.ok_or_else(bad_time)?, thread),
                    // A process may have been watched before its first call, but the timeline starts there.
                    _ if note.is_timed() => (at.ok_or_else(bad_time)?.max(GlobalNs(row.member.started_ns())), thread),
                    _ => return Ok(()),
                };
                row.define(thread, &note).map_err(|what| Fault::Record { offset, what })?;
                self.latest = at.max(self.latest);
                steps.push(Step { at: self.latest, process, thread, item: Item::Note(note) });
            }
        }
        Ok(())
    }
}

/// One file's steps.
struct FileSteps<'a> {
    /// `None` after the last.
    reader: Option<Reader<FileReader<'a>>>,
    decoder: FileDecoder<'a>,
    fault: Option<FileFault>,
}

impl FileSteps<'_> {
    /// Adds the steps of about `bytes` bytes, and at least one if any is left. Returns how many bytes it read.
    fn read(&mut self, bytes: u64, steps: &mut Vec<Step>) -> u64 {
        let (Some(reader), decoder) = (&mut self.reader, &mut self.decoder) else { return 0 };
        let (start, known) = (reader.offset(), steps.len());
        let fault = loop {
            let mut fault = None;
            reader.visit_events(
                #[inline(always)]
                |offset, record| {
                    decoder.take(offset, record, steps).map_err(|found| fault = Some(found)).is_ok()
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
                Ok(Some(Record { body: Body::EndLog, .. })) if ends_early(decoder, offset) => {
                    Err(Fault::Record { offset, what: "ends the log, but whole blocks follow" })
                }
                Ok(Some(record)) => decoder.take(offset, &record, steps),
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
        for row in &self.decoder.rows {
            // Past damage, nothing says how long a call went on.
            let last = if fault.is_some() { row.member.started_ns() } else { row.member.heartbeat_ns() };
            let at = GlobalNs(last).max(self.decoder.latest);
            let cut = fault.as_ref().map(|_| (0, Item::Note(Box::new(Note::Gap(CUT)))));
            let items = row.pairing.for_all_open(Act::Abandon, at).into_iter().chain(cut);
            ending.extend(items.map(|(thread, item)| Step { at, process: row.process, thread, item }));
        }
        ending.sort_by_key(|step| step.at);
        steps.extend(ending);
        self.fault = fault.map(|fault| self.decoder.file.blame(fault));
    }
}

fn is_rewritten(file: &TraceFile, offset: u64) -> bool {
    !file.preamble.finalized && offset < Preamble::SIZE as u64 + u64::from(file.preamble.block_size)
}

/// Zeros read as ENDLOG, and a crashed file system leaves them in the middle of files. But a process that was still
/// writing has lengthened its file ahead, and a checkpoint that shrank may leave one block of them.
fn ends_early(FileDecoder { file, rows, .. }: &FileDecoder, offset: u64) -> bool {
    let settled = file.preamble.finalized
        || rows.iter().all(|row| !matches!(row.member.header.state, State::Running | State::Stopped));
    // The table is no block, and `repair` may add one at the end.
    let table = CommEntry::encode_table(&[plain::world_entry()], file.preamble.byte_order).len() as u64;
    let end = Some(file.preamble.table_offset).filter(|start| start.saturating_add(table) == file.bytes);
    settled && end.unwrap_or(file.bytes).saturating_sub(offset) > 3 * u64::from(file.preamble.block_size)
}
