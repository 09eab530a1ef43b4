//! What goes into the file, and when: the timeline up to its size limit, checkpoints of the totals, and the header.

use std::io;

use ranktrace_digest::Log;
use ranktrace_schema::{Gap, Process, State, World};

use super::file::TraceFile;
use super::header::Header;
use super::standing::Standing;
use crate::settings;

/// The least time between two checkpoints.
const CHECKPOINT_NS: i64 = 1_000_000_000;
/// Past the limit, a large end of the file is rewritten less often.
const TAIL_NS_PER_BYTE: i64 = 20_000;
/// The timeline between two checkpoints is at least so many times a checkpoint's size.
const CHECKPOINT_SPACING: u64 = 200;

pub struct Trace {
    file: TraceFile,
    header: Header,
    pub standing: Standing,
    /// When the last checkpoint was written, and the file's length at which the next is worth its size.
    checkpoint: (i64, u64),
    /// The latest [`Note::Usage`](ranktrace_schema::Note::Usage), as stored.
    usage: Vec<u8>,
}

impl Trace {
    pub fn create(header: Header, log: &mut Log) -> io::Result<Self> {
        let standing = Standing::new();
        let file = TraceFile::create(&header.file_stem(), &header.encode(standing.sealed(0)).0, &log.pages)?;
        let mut trace = Self { file, header, standing, checkpoint: (0, 0), usage: Vec::new() };
        trace.keep_up(log)?;
        Ok(trace)
    }

    pub fn process(&self) -> &Process {
        &self.header.process
    }

    /// Brings the header up to date with what the coming records need of it.
    pub fn introduce(&mut self, log: &mut Log, threads: u32, world: Option<&World>) -> io::Result<()> {
        let joins = world.filter(|_| self.process().world.is_none());
        if let Some(world) = joins {
            self.header.join(world);
            self.write_out(log)?;
            self.file.become_rank(&mut log.pages, world.rank as i32, &self.header.file_stem())?;
            if settings::get().ranks.as_ref().is_some_and(|ranks| !ranks.contains(world.rank)) {
                log.end(Gap::Unselected);
            }
        }
        if self.header.make_room_for(threads) || joins.is_some() {
            self.write_header(log, joins.is_some())?;
        }
        Ok(())
    }

    fn write_header(&mut self, log: &Log, whole: bool) -> io::Result<()> {
        let (bytes, telling) = self.header.encode(self.standing.sealed(log.pages.end()));
        self.file.write_head(if whole { &bytes } else { &bytes[..telling] })
    }

    /// Tells readers that the process outlives its trace. The header's page is there already, so even a full disk
    /// usually takes it.
    pub fn give_up(&mut self) {
        self.header.process.state = State::Stopped;
        let (bytes, telling) = self.header.encode(self.standing.sealed(0));
        let _ = self.file.write_head(&bytes[..telling]);
    }

    pub fn set_usage(&mut self, log: &mut Log, note: Vec<u8>) {
        if !log.has_ended() {
            log.write_stored(&note);
            // The timeline may hardly grow while the totals do.
            if log.has_hidden() {
                self.checkpoint.1 = 0;
            }
        }
        self.usage = note;
    }

    /// Writes out a full buffer, and ends the timeline at its limit.
    pub fn keep_up(&mut self, log: &mut Log) -> io::Result<()> {
        if log.pages.timeline_bytes() >= settings::get().max_size {
            log.end(Gap::Limit);
        }
        if TraceFile::is_full(&log.pages) { self.write_out(log) } else { Ok(()) }
    }

    /// Puts all records into the file.
    pub fn write_out(&mut self, log: &mut Log) -> io::Result<()> {
        match log.has_ended() {
            _ if !self.file.has_news(&log.pages) => Ok(()),
            true => self.write_tail(log),
            false => self.file.write(&mut log.pages),
        }
    }

    /// After the timeline, these notes end the file, and the next ones take their place.
    fn write_tail(&mut self, log: &mut Log) -> io::Result<()> {
        let mark = log.pages.mark();
        log.write_stored(self.standing.tail());
        log.write_totals();
        log.write_stored(&self.usage);
        self.file.write_and_rewind(&mut log.pages, mark)
    }

    /// Makes all that has been digested visible in the file. If `settle`, the totals are brought up to date too.
    pub fn publish(&mut self, log: &mut Log, now: i64, state: State, settle: bool) -> io::Result<()> {
        let (last, worthwhile_at) = self.checkpoint;
        if !log.has_ended() {
            let start = log.pages.timeline_bytes();
            if settle || (now - last >= CHECKPOINT_NS && start >= worthwhile_at) {
                log.write_totals();
                self.checkpoint = (now, start + CHECKPOINT_SPACING * (log.pages.timeline_bytes() - start));
            }
        } else if settle
            || now - last
                >= CHECKPOINT_NS.max((self.usage.len() + self.standing.tail().len()) as i64 * TAIL_NS_PER_BYTE)
        {
            self.checkpoint.0 = now;
            self.write_tail(log)?;
        }
        self.write_out(log)?;
        self.header.beat(now, state);
        self.write_header(log, false)?;
        self.file.show_other_hosts(now, settle)
    }
}
