//! What goes into the file, and when: the timeline within its budget, the totals from time to time, and the header.

use ranktrace_collector::{Budget, Collector, Log};
use ranktrace_environment::settings::{Size, default_max_size, default_plain_size};
use ranktrace_formats::first_block::BLOCK_SIZE;
use ranktrace_model::{Gap, Process, State};

use super::header::Header;
use super::output::{BUFFER_BYTES, Failed, Output};
use super::snapshot_writer::SnapshotWriter;
use crate::runtime::recorder::Recorder;
use crate::runtime::settings;

/// The least time between two writes of the totals.
const TOTALS_NS: i64 = 1_000_000_000;
/// While the timeline is hidden, a large end of the file is rewritten less often.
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
    /// When the last such note was put in the timeline, where no window overwrites it.
    usage_kept: i64,
}

impl Trace {
    pub fn create(output: Output, header: Header, collector: &mut Collector) -> Self {
        let snapshots = SnapshotWriter::new(header.process.started_ns);
        let (stem, head) = (header.file_stem(), header.with(snapshots.stored(0)));
        output.submit(0, move |file| file.create(&stem, head));
        let (totals, usage) = ((0, 0), Vec::new());
        let trace = Self { output, header, is_header_stale: false, snapshots, totals, usage, usage_kept: 0 };
        trace.set_budget(collector, 0);
        trace
    }

    /// The budget depends on the size of the job, and on when the calls began.
    fn set_budget(&self, collector: &mut Collector, ns: i64) {
        let (settings, process) = (settings::get(), self.process());
        let max_size = settings.max_size.unwrap_or(default_max_size(process.world.as_ref().map_or(1, |it| it.size)));
        let (Size(max_size), Size(plain_size)) =
            (max_size, settings.plain_size.unwrap_or(default_plain_size(max_size)));
        let time = |after: i64| {
            if process.is_bare { i64::MAX } else { after.saturating_add(process.started_ns - process.origin_ns) }
        };
        let from_ns = settings.from.filter(|from| from.0 != 0).map_or(i64::MIN, |from| time(from.0));
        let to_ns = settings.to.map_or(i64::MAX, |to| time(to.0));
        let (window_ns, wall_origin_ns) = (settings.window.0, process.wall_origin_ns);
        collector.set_budget(Budget { max_size, plain_size, window_ns, wall_origin_ns, from_ns, to_ns }, ns);
    }

    pub fn process(&self) -> &Process {
        &self.header.process
    }

    /// Brings the header and the budget up to date with what the coming records need of them. The rings have been
    /// collected up to the time `ns`.
    pub fn introduce(&mut self, collector: &mut Collector, recorder: &Recorder, ns: i64) {
        let has_begun = recorder.calls_began_ns().is_some_and(|ns| self.header.begin_calls(ns));
        self.is_header_stale |= self.header.make_room_for(collector.threads()) | has_begun;
        let world = recorder.world.get().filter(|_| self.process().world.is_none());
        if let Some(world) = world {
            let log = &mut collector.log;
            self.write_out(log);
            self.header.join(world);
            let (rank, end, stem) = (world.rank as i32, log.encoder.pages().end(), self.header.file_stem());
            self.output.submit(0, move |file| file.become_rank(rank, end, &stem));
            log.encoder.pages().rank = rank;
            if settings::get().ranks.as_ref().is_some_and(|ranks| !ranks.contains(world.rank)) {
                log.end(Gap::Unselected);
            }
            self.write_header(log, true);
        }
        if has_begun || world.is_some() {
            self.set_budget(collector, ns);
        }
    }

    fn write_header(&mut self, log: &mut Log, whole: bool) {
        let head = self.header.with(self.snapshots.stored(log.encoder.pages().end()));
        self.output.submit(BLOCK_SIZE as usize, move |file| file.write_head(head, whole));
        self.is_header_stale = false;
    }

    pub fn set_usage(&mut self, log: &mut Log, now: i64, note: Vec<u8>) {
        // Readers do without a note that covers less than half of a life.
        if !log.is_hidden() || (!log.has_ended() && now / 2 > self.usage_kept.max(TOTALS_NS)) {
            log.encoder.stored(&note);
            self.usage_kept = now;
            // The timeline may hardly grow while the totals do.
            if log.has_hidden() {
                self.totals.1 = 0;
            }
        }
        self.usage = note;
    }

    /// Writes out a full buffer, and pauses the timeline if too much waits to be written.
    #[inline]
    pub fn keep_up(&mut self, log: &mut Log) -> Result<(), Failed> {
        if log.encoder.held() >= BUFFER_BYTES {
            // The writer works on one buffer while the next is filled.
            self.output.wait()?;
            self.write_out(log);
            self.output.is_done()?;
            if self.output.is_overdue() {
                log.pause_for_stall();
            }
        }
        Ok(())
    }

    /// Gives all records to the writer.
    pub fn write_out(&mut self, log: &mut Log) {
        self.write_records(log, false);
    }

    /// If `renews_tail`, the notes after a hidden timeline are written even if no record is new.
    fn write_records(&mut self, log: &mut Log, renews_tail: bool) {
        if self.is_header_stale {
            self.write_header(log, false);
        }
        if !renews_tail && log.encoder.pages().held() == 0 {
            return;
        }
        if !log.is_hidden() {
            return self.output.write(log.encoder.pages());
        }
        // These notes end the file, and the next records take their place.
        let bookmark = log.encoder.pages().bookmark();
        log.encoder.stored(self.snapshots.tail());
        log.write_totals();
        log.encoder.stored(&self.usage);
        self.output.write(log.encoder.pages());
        log.encoder.pages().rewind(bookmark);
    }

    /// Makes all that has been collected visible in the file. If `settle`, the totals are brought up to date too. While
    /// the output is stalled, only such a flush is queued.
    pub fn publish(&mut self, log: &mut Log, now: i64, state: State, settle: bool) {
        if self.output.is_stalled() && !settle {
            return;
        }
        let (last, worthwhile_at) = self.totals;
        let tail_ns = (self.usage.len() + self.snapshots.tail().len()) as i64 * TAIL_NS_PER_BYTE;
        let renews_tail = log.is_hidden() && (settle || now - last >= TOTALS_NS.max(tail_ns));
        if renews_tail {
            self.totals.0 = now;
        } else if !log.is_hidden() {
            let start = log.encoder.size();
            if settle || (now - last >= TOTALS_NS && start >= worthwhile_at) {
                log.write_totals();
                self.totals = (now, start + TOTALS_SPACING * (log.encoder.size() - start));
            }
        }
        self.write_records(log, renews_tail);
        self.header.beat(now, state);
        self.write_header(log, false);
        self.output.submit(0, move |file| file.show_other_hosts(settle));
    }
}
