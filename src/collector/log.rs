//! Where events and notes go: into the totals always, and into the timeline while that lasts and wants them.

mod marks;

use clog2::Body;
use ranktrace_formats::plain;
use ranktrace_model::marks::{Act, Phases};
use ranktrace_model::{Event, Function, Gap, Note, OpenCall, Totals};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::pages::Pages;
use crate::sieve::{CallSet, Sieve};
use marks::Lexicon;

pub(crate) use marks::Title;

#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    #[serde(skip)]
    pub pages: Pages,
    pub totals: Totals,
    /// The call that `thread` is in. Those of the other threads are `parked`, so that a run of one thread's events
    /// needs no lookup.
    open: OpenCall,
    thread: u32,
    parked: FxHashMap<u32, OpenCall>,
    /// The calls whose states have been defined.
    defined: CallSet,
    /// The time of the last record.
    latest: i64,
    has_ended: bool,
    /// The two reasons for a pause: the program has asked for one, and the file system is not taking our writes.
    is_switched_off: bool,
    is_stalled: bool,
    /// The format of the counts that go with each call, if any do.
    cargo_format: String,
    sieve: Sieve,
    pub phases: Phases,
    #[serde(skip)]
    pub(crate) lexicon: Lexicon,
}

/// Direct access for the inner loop, which makes the checks of [`Log::event`] once for each call.
pub(crate) struct Sheet<'a> {
    /// Records go here.
    pub room: &'a mut [u8],
    pub rank: i32,
    /// No record may be earlier.
    pub latest: i64,
    pub totals: &'a mut Totals,
}

impl Log {
    pub fn new(pages: Pages, excluded: impl Iterator<Item = Function>) -> Self {
        Self { pages, sieve: Sieve::new(excluded), ..Self::default() }
    }

    /// Before the first event.
    pub fn set_cargo_format(&mut self, format: String) {
        self.note(0, 0, &Note::CargoFormat(format.clone()));
        self.cargo_format = format;
    }

    /// True once the timeline has ended, at its size limit or because none was asked of this rank.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether any call has been kept out of the timeline, so that readers cannot count the totals from it.
    pub fn has_hidden(&self) -> bool {
        self.sieve.has_hidden()
    }

    /// Whether a call of this function may go by a [`Sheet`], if any may.
    pub(crate) fn is_plain(&self, call: Function) -> bool {
        self.has_ended || (self.defined.contains(call) && !self.sieve.excludes(call))
    }

    pub(crate) fn forget_thread(&mut self, thread: u32) {
        self.parked.remove(&thread);
    }

    fn switch_to(&mut self, thread: u32) {
        let next = self.parked.get_mut(&thread).map(std::mem::take).unwrap_or_default();
        let former = std::mem::replace(&mut self.open, next);
        if former.entered.is_some() {
            *self.parked.entry(self.thread).or_default() = former;
        }
        self.thread = thread;
    }

    #[inline(never)]
    pub(crate) fn event(&mut self, thread: u32, ns: i64, event: &Event) {
        if thread != self.thread {
            self.switch_to(thread);
        }
        self.totals.count(&mut self.open, ns, event);
        if !self.phases.is_idle() {
            self.phases.count(thread as i32, ns, event);
        }
        if !self.has_ended && self.sieve.passes(thread, event) {
            self.write(thread, ns, event);
        }
        self.write_news(thread, ns);
    }

    fn write(&mut self, thread: u32, ns: i64, event: &Event) {
        self.latest = self.latest.max(ns);
        let time = plain::seconds(self.latest);
        if let Event::Enter { call, .. } = *event
            && self.defined.insert(call)
        {
            self.append_rarely(thread, plain::define_state(call, &self.cargo_format));
        }
        if ns < self.latest {
            self.append_rarely(thread, plain::earlier(self.latest.abs_diff(ns)));
        }
        plain::encode(
            event,
            #[inline(always)]
            |body| self.pages.append(time, thread, body),
        );
    }

    /// `None` while every event has to pass the sieve.
    #[inline]
    pub(crate) fn sheet(&mut self) -> Option<Sheet<'_>> {
        let (rank, latest) = (self.pages.rank, self.latest);
        let sheet = Sheet { room: self.pages.window(!self.has_ended), rank, latest, totals: &mut self.totals };
        (self.has_ended || self.sieve.is_idle()).then_some(sheet)
    }

    /// Keeps what was written on a [`Sheet`], unless the timeline has ended.
    #[inline]
    pub(crate) fn keep(&mut self, bytes: usize, latest: i64) {
        if !self.has_ended {
            self.latest = latest;
            self.pages.advance(bytes);
        }
    }

    /// Starts a new block, for a [`Sheet`] with more room.
    pub(crate) fn turn_sheet(&mut self, thread: u32) {
        if !self.has_ended {
            self.pages.close_block(plain::seconds(self.latest), thread);
        }
    }

    #[inline(never)]
    fn append_rarely(&mut self, thread: u32, body: Body) {
        self.pages.append(plain::seconds(self.latest), thread, body);
    }

    pub fn note(&mut self, thread: u32, ns: i64, note: &Note) {
        self.totals.count_note(note);
        if matches!(note, Note::Site(_) | Note::Module(_) | Note::Suspended { .. })
            | (!self.has_ended && self.sieve.passes_note(note))
        {
            self.write_note(thread, ns, note);
        }
        self.write_news(thread, ns);
    }

    #[inline]
    fn write_news(&mut self, thread: u32, ns: i64) {
        while let Some(note) = self.sieve.news.pop() {
            self.write_note(thread, ns, &note);
        }
    }

    fn write_note(&mut self, thread: u32, ns: i64, note: &Note) {
        self.latest = self.latest.max(ns);
        plain::encode_note(&note.to_bytes()).for_each(|body| self.append_rarely(thread, body));
    }

    /// Writes a stored note, also after the timeline's end.
    pub fn write_stored(&mut self, note: &[u8]) {
        plain::encode_note(note).for_each(|body| self.append_rarely(0, body));
    }

    pub fn write_totals(&mut self) {
        self.write_stored(&Note::Totals(Box::new(self.totals.clone())).to_bytes());
        self.write_mark_totals();
    }

    /// Ends the states that are open in the timeline, and returns the threads that are in a call.
    fn close_states(&mut self, ns: i64) -> Vec<u32> {
        let calls = self.parked.iter().chain([(&self.thread, &self.open)]);
        let open: Vec<_> = calls.filter_map(|(&thread, open)| Some((thread, open.entered?.0))).collect();
        for &(thread, call) in &open {
            if !self.sieve.hides(thread) {
                self.write(thread, ns, &Event::left_open(call));
            }
        }
        if !self.sieve.is_paused() {
            self.write_open_regions(ns, Act::Suspend);
        }
        open.into_iter().map(|(thread, _)| thread).collect()
    }

    /// Ends the timeline, unless it has ended.
    pub fn end(&mut self, why: Gap) {
        if !self.has_ended {
            self.close_states(self.latest);
            self.write_note(0, self.latest, &Note::Gap(why));
            (self.has_ended, self.sieve) = (true, Sieve::default());
        }
    }

    /// Pauses the timeline or lets it go on, as `MPI_Pcontrol` asks.
    pub(crate) fn control(&mut self, thread: u32, ns: i64, on: bool) {
        self.is_switched_off = !on;
        self.pause_or_resume(thread, ns);
    }

    /// Pauses the timeline because too much of it waits to be written. Totals go on.
    pub fn pause_for_stall(&mut self) {
        if !std::mem::replace(&mut self.is_stalled, true) && !self.has_ended {
            self.write_note(0, self.latest, &Note::WritesStalled);
            self.pause_or_resume(0, self.latest);
        }
    }

    /// Does nothing unless the timeline was paused for a stall.
    pub fn resume_after_stall(&mut self, ns: i64) {
        if std::mem::take(&mut self.is_stalled) {
            self.pause_or_resume(0, ns);
        }
    }

    fn pause_or_resume(&mut self, thread: u32, ns: i64) {
        let on = !self.is_switched_off && !self.is_stalled;
        if self.has_ended || on != self.sieve.is_paused() {
            return;
        }
        if on {
            let (unseen, postings) = self.sieve.resume();
            self.write_note(thread, ns, &Note::Resumed(Box::new(unseen)));
            postings.iter().for_each(|post| self.write(thread, ns, post));
            self.write_open_regions(ns.max(self.latest), Act::Resume);
        } else {
            let threads = self.close_states(ns.max(self.latest));
            self.sieve.pause(threads);
            self.write_note(thread, ns, &Note::Gap(Gap::Paused));
        }
    }
}
