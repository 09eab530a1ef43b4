//! Turns what one file holds into steps on the run's clock, and checks that it makes sense.

use clog2::{Preamble, Record};
use ranktrace_formats::{DecodeError, Decoder, Item as Decoded, plain};
use ranktrace_model::marks::Act;
use ranktrace_model::{
    Alignment, Event, Frame, Function, Gap, GlobalNs, LocalNs, Node, Note, Paradigm, Role, Site, SiteId, Skip, StackId,
};
use rustc_hash::FxHashMap;

use crate::error::Fault;
use crate::file::TraceFile;
use crate::pairing::Pairing;
use crate::run::Member;
use crate::step::{CUT, Item, Step};

/// No record lies further than this outside its process's life, even if the process ran on while we read.
const DAY_NS: i64 = 86_400_000_000_000;
/// The most sites or stacks that are made up in place of those in one damaged part.
const MAX_MISSING: u32 = 1 << 16;

type Checked = Result<(), Fault>;

/// One process of a file.
pub(super) struct ProcessDecoder<'a> {
    pub process: usize,
    pub member: &'a Member,
    plausible: std::ops::RangeInclusive<GlobalNs>,
    started: GlobalNs,
    /// What a merged file has done to its records' times.
    stored: Option<Alignment>,
    pub decoder: Decoder,
    /// How many sites and stacks it has defined.
    sites: u32,
    stacks: u32,
    pairing: Pairing,
}

impl<'a> ProcessDecoder<'a> {
    pub fn new(process: usize, member: &'a Member) -> Self {
        let first = GlobalNs(member.started_ns().saturating_sub(DAY_NS));
        let plausible = first..=GlobalNs(member.heartbeat_ns().saturating_add(DAY_NS));
        let (decoder, pairing) = Default::default();
        let started = GlobalNs(member.started_ns());
        Self { process, member, plausible, started, stored: None, decoder, sites: 0, stacks: 0, pairing }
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

    /// Definitions in place of those that should have come before this note.
    fn missing_before(&self, note: &Note) -> Vec<Note> {
        match *note {
            Note::Site(Site { id: SiteId(id), .. }) if id.saturating_sub(self.sites) <= MAX_MISSING => {
                let call = || Function::define("(lost to damage)", Paradigm::User, Role::Other);
                (self.sites..id)
                    .map(|id| Note::Site(Site { id: SiteId(id), call: call(), stack: StackId::default() }))
                    .collect()
            }
            Note::Stacks { first: StackId(first), .. }
                if (2..=MAX_MISSING).contains(&first.saturating_sub(self.stacks)) =>
            {
                let nodes = vec![
                    Node { caller: StackId::default(), frame: Frame::Missing };
                    (first - self.stacks - 1) as usize
                ];
                vec![Note::Stacks { first: StackId(self.stacks + 1), nodes }]
            }
            _ => Vec::new(),
        }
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
            Note::Stacks { first, ref nodes } => {
                self.stacks = self.stacks.max(first.0.saturating_sub(1).saturating_add(nodes.len() as u32))
            }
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
pub(super) struct FileDecoder<'a> {
    pub file: &'a TraceFile,
    pub rows: Vec<ProcessDecoder<'a>>,
    /// From a record's `rank` to its place in `rows`.
    places: FxHashMap<i32, usize>,
    /// The time of the file's last step.
    latest: GlobalNs,
    /// Whether the events of the standard records are passed over.
    pub skips_plain: bool,
    /// Whether packed blocks follow the present one.
    pub is_packed_next: bool,
    /// Whether definitions may be missing, since damage has been passed over.
    pub has_holes: bool,
}

impl<'a> FileDecoder<'a> {
    pub fn new(file: &'a TraceFile, rows: Vec<ProcessDecoder<'a>>) -> Self {
        let places = rows.iter().enumerate().map(|(at, row)| (row.member.row, at)).collect();
        Self {
            file,
            rows,
            places,
            latest: GlobalNs(i64::MIN),
            skips_plain: false,
            is_packed_next: false,
            has_holes: false,
        }
    }

    /// Passes over the events of the standard records from here on. The file must be one process's own.
    pub fn skip_plain(&mut self, steps: &mut Vec<Step>) {
        let ProcessDecoder { process, member, .. } = self.rows[0];
        (self.skips_plain, self.latest) = (true, GlobalNs(member.started_ns()));
        let item = Item::Note(Box::new(Note::Gap(Gap::Skipped(Skip::Unread))));
        steps.push(Step { at: self.latest, process, thread: 0, item });
    }

    /// Adds the steps that a record completes.
    #[inline(always)]
    pub fn take(&mut self, offset: u64, record: &Record, steps: &mut Vec<Step>) -> Checked {
        // A local file's first records were written before its process knew its rank.
        let place = if self.file.preamble.finalized { self.places.get(&record.rank) } else { Some(&0) };
        let Some(&place) = place.filter(|&&place| place < self.rows.len()) else { return Ok(()) };
        match self.rows[place].decoder.decode(record) {
            Ok(Some(item)) => self.add_of_record(place, offset, record, item, steps)?,
            Ok(None) => {}
            // The first block's notes are rewritten in place, perhaps under this read. They are no steps.
            Err(DecodeError::DamagedNote) if is_rewritten(self.file, offset) => {}
            Err(cause) => return Err(Fault::Decode { offset, cause }),
        }
        while let Some(item) = self.rows[place].decoder.more() {
            self.add_of_record(place, offset, record, item, steps)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn add_of_record(
        &mut self,
        place: usize,
        offset: u64,
        record: &Record,
        item: Decoded,
        steps: &mut Vec<Step>,
    ) -> Checked {
        match &item {
            Decoded::Event(..) if self.skips_plain => Ok(()),
            Decoded::Note(_, note) if self.skips_plain && note.is_of_timeline() => Ok(()),
            _ => {
                let ns = if record.time.is_nan() { i64::MAX } else { plain::nanoseconds(record.time) };
                let added = self.add(place, offset, record.thread as u32, ns, item, steps);
                added.map_err(|fault| {
                    if let Fault::Time { .. } = fault { Fault::Time { offset, found: record.time } } else { fault }
                })
            }
        }
    }

    /// Adds the steps of an item of the process at `place`, which is stored at `offset` with the time `ns`.
    #[inline(always)]
    pub fn add(
        &mut self,
        place: usize,
        offset: u64,
        thread: u32,
        ns: i64,
        item: Decoded,
        steps: &mut Vec<Step>,
    ) -> Checked {
        let (own_ns, event) = match item {
            Decoded::Event(own_ns, event) => (own_ns, event),
            Decoded::Note(_, note) => return self.add_note(place, offset, thread, ns, note, steps),
        };
        let (row, bad_time) = (&mut self.rows[place], || Fault::Time { offset, found: plain::seconds(ns) });
        let (process, at) = (row.process, row.on_run_clock(ns).ok_or_else(bad_time)?);
        let own = if own_ns == ns { at } else { row.on_run_clock(own_ns).ok_or_else(bad_time)? };
        // A process may have used files before its first call, but the timeline starts there.
        if own < row.started && is_of_file(&event) {
            return Ok(());
        }
        let at = at.max(self.latest);
        let fits = row.pairing.take(
            thread,
            own,
            event,
            // Unlike `push`, `extend` makes room first, and so builds the step where it will lie.
            #[inline(always)]
            |item| steps.extend(std::iter::once(item).map(|item| Step { at, process, thread, item })),
        );
        if !fits {
            return Err(Fault::Record { offset, what: "has a mark that fits neither its label nor its thread" });
        }
        self.latest = at;
        Ok(())
    }

    #[inline(never)]
    fn add_note(
        &mut self,
        place: usize,
        offset: u64,
        thread: u32,
        ns: i64,
        mut note: Box<Note>,
        steps: &mut Vec<Step>,
    ) -> Checked {
        let (row, is_merged) = (&mut self.rows[place], self.file.preamble.finalized);
        let at = row.on_run_clock(ns).ok_or(Fault::Time { offset, found: plain::seconds(ns) });
        let (at, thread) = match *note {
            Note::Aligned(_) | Note::Cropped(_) => (GlobalNs(0), 0),
            Note::Packed if !is_merged => {
                self.is_packed_next = true;
                return Ok(());
            }
            // `clog2_join` has dropped the packed part.
            Note::Packed => {
                *note = Note::Gap(CUT);
                (at?, 0)
            }
            _ if note.is_timed() && is_merged => (at?, thread),
            // A process may have been watched before its first call, but the timeline starts there.
            _ if note.is_timed() => (at?.max(GlobalNs(row.member.started_ns())), thread),
            _ => return Ok(()),
        };
        let missing = if self.has_holes { row.missing_before(&note) } else { Vec::new() };
        for note in missing.into_iter().map(Box::new).chain([note]) {
            row.define(thread, &note).map_err(|what| Fault::Record { offset, what })?;
            self.latest = at.max(self.latest);
            steps.push(Step { at: self.latest, process: row.process, thread, item: Item::Note(note) });
        }
        Ok(())
    }

    /// Adds the steps that end all that is open. If the file `is_cut`, nothing says how long a call went on.
    pub fn end(&self, is_cut: bool, steps: &mut Vec<Step>) {
        let mut ending = Vec::new();
        for row in &self.rows {
            let at =
                GlobalNs(if is_cut { row.member.started_ns() } else { row.member.heartbeat_ns() }).max(self.latest);
            let cut = is_cut.then(|| (0, Item::Note(Box::new(Note::Gap(CUT)))));
            let items = row.pairing.for_all_open(Act::Abandon, at).into_iter().chain(cut);
            ending.extend(items.map(|(thread, item)| Step { at, process: row.process, thread, item }));
        }
        ending.sort_by_key(|step| step.at);
        steps.extend(ending);
    }
}

fn is_of_file(event: &Event) -> bool {
    match event {
        Event::Enter { call, .. } => call.is_io(),
        event => matches!(event, Event::Accessed { .. }),
    }
}

fn is_rewritten(file: &TraceFile, offset: u64) -> bool {
    !file.preamble.finalized && offset < Preamble::SIZE as u64 + u64::from(file.preamble.block_size)
}
