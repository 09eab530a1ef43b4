//! What goes into the file, and when: the timeline up to its size limit, the totals from time to time, and the header.

use ranktrace_collector::Log;
use ranktrace_formats::first_block::BLOCK_SIZE;
use ranktrace_model::{Gap, Process, State};

use super::header::Header;
use super::output::{Failed, Output};
use super::snapshot_writer::SnapshotWriter;
use crate::runtime::recorder::Recorder;
use crate::runtime::settings;

/// The least time between two writes of the totals.
const TOTALS_NS: i64 = 1_000_000_000;
/// Past the limit, a large end of the file is rewritten less often.
const TAIL_NS_PER_BYTE: i64 = 20_000;
/// The timeline between two writes of the totals is at least this many times their size.
const TOTALS_SPACING: u64 = 200;

pub struct Trace {
    pub output: Output,
    header: Header,
    /// Whether the file's header lacks what the next records need of it.
    is_header_stale: bool,
    pub snapshots: SnapshotWriter,
    /// When the totals were last written, and the timeline's length at which they are worth writing again.
    totals: (i64, u64),
    /// The latest [`Note::Usage`](ranktrace_model::Note::Usage), as stored.
    usage: Vec<u8>,
}

impl Trace {
    pub fn create(output: Output, header: Header, log: &mut Log) -> Result<Self, Failed> {
        let snapshots = SnapshotWriter::new(header.process.started_ns);
        let (stem, head) = (header.file_stem(), header.with(snapshots.stored(0)));
        output.submit(0, move |file| file.create(&stem, head));
        let mut trace = Self { output, header, is_header_stale: false, snapshots, totals: (0, 0), usage: Vec::new() };
        trace.keep_up(log)?;
        Ok(trace)
    }

    pub fn process(&self) -> &Process {
        &self.header.process
    }

    /// Brings the header up to date with what the coming records need of it.
    pub fn introduce(&mut self, log: &mut Log, threads: u32, recorder: &Recorder) -> Result<(), Failed> {
        self.is_header_stale |= self.header.make_room_for(threads);
        self.is_header_stale |= recorder.calls_began_ns().is_some_and(|ns| self.header.begin_calls(ns));
        if let Some(world) = recorder.world.get().filter(|_| self.process().world.is_none()) {
            self.write_out(log)?;
            self.header.join(world);
            let (rank, end, stem) = (world.rank as i32, log.encoder.pages.end(), self.header.file_stem());
            self.output.submit(0, move |file| file.become_rank(rank, end, &stem));
            log.encoder.pages.rank = rank;
            if settings::get().ranks.as_ref().is_some_and(|ranks| !ranks.contains(world.rank)) {
                log.end(Gap::Unselected);
            }
            self.write_header(log, true);
        }
        Ok(())
    }

    fn write_header(&mut self, log: &Log, whole: bool) {
        let head = self.header.with(self.snapshots.stored(log.encoder.pages.end()));
        self.output.submit(BLOCK_SIZE as usize, move |file| file.write_head(head, whole));
        self.is_header_stale = false;
    }

    pub fn set_usage(&mut self, log: &mut Log, note: Vec<u8>) {
        if !log.has_ended() {
            log.encoder.stored(&note);
            // The timeline may hardly grow while the totals do.
            if log.has_hidden() {
                self.totals.1 = 0;
            }
        }
        self.usage = note;
    }

    /// Writes out a full buffer. Ends the timeline at its limit, and pauses it if too much waits to be written.
    pub fn keep_up(&mut self, log: &mut Log) -> Result<(), Failed> {
        if log.encoder.pages.timeline_bytes() >= settings::get().max_size {
            log.end(Gap::Limit);
        }
        if Output::is_full(&log.encoder.pages) {
            self.write_out(log)?;
            if self.output.is_overdue() {
                log.pause_for_stall();
            }
        }
        Ok(())
    }

    /// Gives all records to the writer.
    pub fn write_out(&mut self, log: &mut Log) -> Result<(), Failed> {
        self.write_records(log, false)
    }

    /// If `renews_tail`, the notes after an ended timeline are written even if no record is new.
    fn write_records(&mut self, log: &mut Log, renews_tail: bool) -> Result<(), Failed> {
        if self.is_header_stale {
            self.write_header(log, false);
        }
        match log.has_ended() {
            _ if !renews_tail && !self.output.has_news(&log.encoder.pages) => {}
            true => self.write_tail(log),
            false => self.output.write(&mut log.encoder.pages)?,
        }
        Ok(())
    }

    /// After the timeline, these notes end the file, and the next ones take their place.
    fn write_tail(&mut self, log: &mut Log) {
        let bookmark = log.encoder.pages.bookmark();
        log.encoder.stored(self.snapshots.tail());
        log.write_totals();
        log.encoder.stored(&self.usage);
        self.output.write_and_rewind(&mut log.encoder.pages, bookmark);
    }

    /// Makes all that has been collected visible in the file. If `settle`, the totals are brought up to date too. While
    /// the output is stalled, only such a flush is queued.
    pub fn publish(&mut self, log: &mut Log, now: i64, state: State, settle: bool) -> Result<(), Failed> {
        if self.output.is_stalled() && !settle {
            return Ok(());
        }
        let (last, worthwhile_at) = self.totals;
        let tail_ns = (self.usage.len() + self.snapshots.tail().len()) as i64 * TAIL_NS_PER_BYTE;
        let renews_tail = log.has_ended() && (settle || now - last >= TOTALS_NS.max(tail_ns));
        if renews_tail {
            self.totals.0 = now;
        } else if !log.has_ended() {
            let start = log.encoder.pages.timeline_bytes();
            if settle || (now - last >= TOTALS_NS && start >= worthwhile_at) {
                log.write_totals();
                self.totals = (now, start + TOTALS_SPACING * (log.encoder.pages.timeline_bytes() - start));
            }
        }
        self.write_records(log, renews_tail)?;
        self.header.beat(now, state);
        self.write_header(log, false);
        self.output.submit(0, move |file| file.show_other_hosts(settle));
        Ok(())
    }
}
