//! What goes into the file: the timeline up to its size limit, checkpoints of the totals, and the header.

use std::io;

use clog2::Body;
use ranktrace_schema::{Call, Event, Gap, Note, OpenCall, Outcome, ProcessId, State, Totals, World, spelling};
use rustc_hash::FxHashMap;

use super::file::TraceFile;
use super::header::Header;
use crate::recorder::Recorder;
use crate::settings;

/// The least time between two checkpoints.
const CHECKPOINT_NS: i64 = 1_000_000_000;
/// Past the limit, a large end of the file is rewritten less often.
const TAIL_NS_PER_BYTE: i64 = 20_000;
/// The timeline between two checkpoints is at least so many times a checkpoint's size.
const CHECKPOINT_SPACING: u64 = 200;

pub struct Trace {
    pub totals: Totals,
    file: TraceFile,
    header: Header,
    /// The call that `thread` is in. Those of the other threads are `parked`, so that a run of one thread's events
    /// needs no lookup.
    open: OpenCall,
    thread: u32,
    parked: FxHashMap<u32, OpenCall>,
    /// By call: whether its state has been defined.
    defined: [bool; Call::ALL.len()],
    /// The time of the last record.
    latest: i64,
    /// Whether the timeline is still being written.
    timeline: bool,
    /// When the last checkpoint was written, and the file's length at which the next is worth its size.
    checkpoint: (i64, u64),
    /// The format of the counts that go with each call, if any do.
    cargo_format: String,
    /// The latest [`Note::Usage`], as stored.
    usage: Vec<u8>,
}

/// Direct access for the inner loop, which makes the checks of [`Trace::event`] once for each call.
pub struct Sheet<'a> {
    /// Records go here.
    pub room: &'a mut [u8],
    pub rank: i32,
    /// No record may be earlier.
    pub latest: i64,
    pub totals: &'a mut Totals,
}

impl Trace {
    pub fn create(recorder: &Recorder) -> io::Result<Self> {
        let header = Header::new(recorder);
        let mut trace = Self {
            totals: Totals::default(),
            file: TraceFile::create(&header)?,
            header,
            open: OpenCall::default(),
            thread: 0,
            parked: FxHashMap::default(),
            defined: [false; Call::ALL.len()],
            latest: 0,
            timeline: true,
            checkpoint: (0, 0),
            cargo_format: String::new(),
            usage: Vec::new(),
        };
        trace.keep_up()?;
        Ok(trace)
    }

    /// Brings the header up to date with what the coming records need of it.
    pub fn introduce(&mut self, threads: u32, world: Option<&World>) -> io::Result<()> {
        let joins = world.filter(|_| self.header.rank().is_none());
        if let Some(world) = joins {
            self.header.join(world);
            self.file.become_rank(&self.header)?;
        }
        if self.header.make_room_for(threads) || joins.is_some() {
            self.file.write_header(&self.header)?;
        }
        Ok(())
    }

    pub fn process(&self) -> ProcessId {
        self.header.id()
    }

    /// Before the first event.
    pub fn set_cargo_format(&mut self, format: String) {
        self.note(0, 0, &Note::CargoFormat(format.clone()));
        self.cargo_format = format;
    }

    pub fn set_usage(&mut self, note: Vec<u8>) {
        if self.timeline {
            self.write_stored(0, &note);
        }
        self.usage = note;
    }

    pub fn forget_thread(&mut self, thread: u32) {
        self.parked.remove(&thread);
    }

    fn switch_to(&mut self, thread: u32) {
        let former = std::mem::replace(&mut self.open, self.parked.remove(&thread).unwrap_or_default());
        if former.entered.is_some() {
            self.parked.insert(self.thread, former);
        }
        self.thread = thread;
    }

    #[inline(never)]
    pub fn event(&mut self, thread: u32, ns: i64, event: &Event) {
        if thread != self.thread {
            self.switch_to(thread);
        }
        self.totals.count(&mut self.open, ns, event);
        if self.timeline {
            self.write(thread, ns, event);
        }
    }

    fn write(&mut self, thread: u32, ns: i64, event: &Event) {
        self.latest = self.latest.max(ns);
        let time = spelling::seconds(self.latest);
        if let Event::Enter { call, .. } = *event
            && !std::mem::replace(&mut self.defined[call as usize], true)
        {
            self.append_rarely(thread, spelling::define_state(call, &self.cargo_format));
        }
        if ns < self.latest {
            self.append_rarely(thread, spelling::earlier((self.latest - ns) as u64));
        }
        spelling::spell(
            event,
            #[inline(always)]
            |body| self.file.append(time, thread, body),
        );
    }

    pub fn sheet(&mut self) -> Sheet<'_> {
        let (room, rank) = self.file.window(self.timeline);
        Sheet { room, rank, latest: self.latest, totals: &mut self.totals }
    }

    /// Keeps what was written on a [`Sheet`], unless the timeline has ended.
    pub fn keep(&mut self, bytes: usize, latest: i64) {
        if self.timeline {
            self.latest = latest;
            self.file.advance(bytes);
        }
    }

    #[inline(never)]
    fn append_rarely(&mut self, thread: u32, body: Body) {
        self.file.append(spelling::seconds(self.latest), thread, body);
    }

    pub fn note(&mut self, thread: u32, ns: i64, note: &Note) {
        self.totals.count_note(note);
        if self.timeline || matches!(note, Note::Site(_) | Note::Module(_)) {
            self.latest = self.latest.max(ns);
            self.write_note(thread, note);
        }
    }

    fn write_note(&mut self, thread: u32, note: &Note) {
        self.write_stored(thread, &note.to_bytes());
    }

    fn write_stored(&mut self, thread: u32, note: &[u8]) {
        spelling::spell_note(note).for_each(|body| self.append_rarely(thread, body));
    }

    /// Writes out a full buffer, and ends the timeline at its limit.
    pub fn keep_up(&mut self) -> io::Result<()> {
        if self.timeline && self.file.timeline_bytes() >= settings::get().max_size {
            self.end_timeline();
        }
        if self.timeline { self.file.write_if_full() } else { Ok(()) }
    }

    #[cold]
    fn end_timeline(&mut self) {
        let calls = self.parked.iter().chain([(&self.thread, &self.open)]);
        let open: Vec<_> = calls.filter_map(|(&thread, open)| Some((thread, open.entered?.0))).collect();
        for (thread, call) in open {
            self.write(
                thread,
                self.latest,
                &Event::Leave { call, outcome: Outcome::Open, request: None, counts: None },
            );
        }
        self.write_note(0, &Note::Gap(Gap::Limit));
        self.timeline = false;
    }

    /// Makes all that has been digested visible in the file. If `settle`, the totals are brought up to date too.
    pub fn publish(&mut self, now: i64, state: State, settle: bool) -> io::Result<()> {
        let checkpoint = |totals: &Totals| Note::Totals(Box::new(totals.clone()));
        if self.timeline {
            let (last, worthwhile_at) = self.checkpoint;
            let start = self.file.timeline_bytes();
            if settle || (now - last >= CHECKPOINT_NS && start >= worthwhile_at) {
                self.write_note(0, &checkpoint(&self.totals));
                self.checkpoint = (now, start + CHECKPOINT_SPACING * (self.file.timeline_bytes() - start));
            }
            self.file.write_all()?;
        } else if settle
            || self.file.has_news()
            || now - self.checkpoint.0 >= CHECKPOINT_NS.max(self.usage.len() as i64 * TAIL_NS_PER_BYTE)
        {
            // The totals end the file, and the next ones take their place.
            self.checkpoint.0 = now;
            let mark = self.file.mark();
            self.write_note(0, &checkpoint(&self.totals));
            self.write_stored(0, &self.usage.clone());
            self.file.write_all_and_rewind(mark)?;
        }

        self.header.beat(now, state);
        self.file.write_header(&self.header)
    }
}
