//! Turns what an observer hears into pieces, and cuts them to the range of time as the report cuts its figures.

use std::io;

use ranktrace_analysis::Observer;
use ranktrace_analysis::usage::meter::Meter;
use ranktrace_analysis::waits::{Segment, Wait};
use ranktrace_formats::plain::Item;
use ranktrace_model::function::Group;
use ranktrace_model::usage::Usage;
use ranktrace_model::{Event, Function, Gap, Note, Outcome};
use ranktrace_trace::Focus;
use ranktrace_trace::calls::{Calls, Edge, Instance, Mark};
use ranktrace_trace::matching::Message;
use ranktrace_trace::matching::ends::{Ends, Register};
use ranktrace_trace::timeline::{CUT, Step};
use rustc_hash::FxHashMap;

use super::{Listener, Moment, Piece, Reading, Sheet, Span, Timed};

/// How many of MPE's states a thread may have open. Real files have states that never end, so the oldest then goes.
const MAX_OPEN: usize = 256;

/// A region, or one of MPE's states.
struct Open {
    name: String,
    text: String,
    start_ns: i64,
}

struct Out<'a> {
    sheets: &'a [Sheet],
    listener: Listener<'a>,
    /// The listener's first. It hears nothing after that.
    error: Option<io::Error>,
}

impl Out<'_> {
    #[inline]
    fn tell(&mut self, sheet: usize, piece: Piece) {
        if self.error.is_none() {
            self.error = (self.listener)(&self.sheets[sheet], piece).err();
        }
    }
}

pub(super) struct Cutter<'a> {
    out: Out<'a>,
    focus: &'a Focus,
    /// To the sheets, from the steps' processes and from ranks.
    places: FxHashMap<usize, usize>,
    ranks: FxHashMap<u32, usize>,
    calls: Calls,
    /// Since when a thread's run of failed polls has not been accounted for.
    polling: FxHashMap<(usize, i32), i64>,
    /// By sheet and thread, and then by depth.
    states: FxHashMap<(usize, i32), Vec<Option<Open>>>,
    /// By sheet: the last checkpoint, and the names of its rates.
    checkpoints: Vec<(Meter, Vec<String>)>,
    /// By sheet. Empty if messages are matched instead.
    ends: Vec<Ends<'a>>,
    register: Register,
}

impl<'a> Cutter<'a> {
    /// `processes` are the steps' numbers for the sheets.
    pub fn new(
        sheets: &'a [Sheet],
        processes: impl Iterator<Item = usize>,
        focus: &'a Focus,
        is_apart: bool,
        listener: &'a mut dyn FnMut(&Sheet, Piece) -> io::Result<()>,
    ) -> Self {
        let start = |sheet: &Sheet| (Meter::new(sheet.who.started_ns), Vec::new());
        let ends = sheets.iter().filter(|_| is_apart).map(|sheet| Ends::new(sheet.who.rank, &sheet.cancelled));
        Self {
            out: Out { sheets, listener, error: None },
            focus,
            places: processes.zip(0..).collect(),
            ranks: sheets.iter().filter(|sheet| sheet.who.is_rank).map(|sheet| (sheet.who.rank, sheet.index)).collect(),
            calls: Calls::default(),
            polling: FxHashMap::default(),
            states: FxHashMap::default(),
            checkpoints: sheets.iter().map(start).collect(),
            ends: ends.collect(),
            register: Register::default(),
        }
    }

    #[inline]
    pub fn check(&mut self) -> io::Result<()> {
        self.out.error.take().map_or(Ok(()), Err)
    }

    /// Returns whether there were more envelopes than could be counted.
    pub fn finish(mut self) -> io::Result<bool> {
        for (sheet, ends) in std::mem::take(&mut self.ends).into_iter().enumerate() {
            ends.finish(&mut self.register);
            self.release(sheet);
        }
        for (sheet, (last, names)) in self.checkpoints.iter().enumerate() {
            for name in names.iter().filter(|_| self.focus.has_time(last.ns)) {
                self.out.tell(sheet, Piece::Reading(Reading { thread: None, name, ns: last.ns, value: 0.0 }));
            }
        }
        self.check().map(|()| self.register.is_full)
    }

    #[inline]
    fn release(&mut self, sheet: usize) {
        for end in self.register.ready.drain(..).filter(|end| self.focus.has_time(end.ns)) {
            self.out.tell(sheet, Piece::End(end));
        }
    }

    fn call(&mut self, sheet: usize, call: Instance, counts: Option<[u64; 4]>) {
        let (focus, Instance { start_ns, end_ns, .. }) = (self.focus, call);
        if !focus.touches(start_ns, end_ns) {
            return;
        }
        // Data is asked of windows and files at the entry, and messages arrive at the return.
        let received_ns = if matches!(call.call.spec().group, Group::OneSided | Group::Io) { start_ns } else { end_ns };
        let moved = |bytes, ns| if focus.has_time(ns) && call.outcome != Outcome::Failed { bytes } else { 0 };
        // MPE gives no size for a collective. Its step has one byte, to say that it has data.
        let is_sized = call.sends > 0 || self.out.sheets[sheet].who.pid.is_some();
        let (sent, received) =
            (moved(if is_sized { call.sent } else { 0 }, start_ns), moved(call.received, received_ns));
        let cut = Instance { start_ns: focus.clamp(start_ns), end_ns: focus.clamp(end_ns), sent, received, ..call };
        self.out.tell(sheet, Piece::Call(cut, counts));
    }

    fn note(&mut self, sheet: usize, step: &Step, note: &Note) {
        let name = match note {
            Note::Usage(usage) => return self.checkpoint(sheet, step.at, usage),
            Note::Gap(Gap::Limit) => "The timeline ends: it has reached RANKTRACE_MAX_SIZE",
            Note::Gap(Gap::Unselected) => "The timeline ends: the rank is not in RANKTRACE_RANKS",
            &Note::Gap(CUT) => "The timeline ends: its file is cut or damaged",
            Note::Gap(Gap::Lost { .. }) => "Events were lost up to here",
            Note::Gap(Gap::Paused) => "The timeline pauses",
            Note::Resumed(_) => "The timeline resumes",
            _ => return,
        };
        if self.focus.has_time(step.at) {
            self.out.tell(sheet, Piece::Gap(Moment { thread: step.thread, name, text: "", ns: step.at }));
        }
    }

    /// Gives each counter's rate since the checkpoint before.
    fn checkpoint(&mut self, sheet: usize, at: i64, usage: &Usage) {
        let (old, _) = &self.checkpoints[sheet];
        let Some(new) = old.next(at, usage) else { return };
        let rates = new.counter_rates(old, usage).map(|(name, rate)| (format!("{name} per second"), rate));
        let (names, rates): (Vec<_>, Vec<_>) = rates.unzip();
        if self.focus.touches(old.ns, at) {
            let peak = ("peak resident bytes", usage.resources.max_rss_bytes as f64);
            for (name, value) in names.iter().map(String::as_str).zip(rates).chain([peak]) {
                let ns = self.focus.clamp(old.ns);
                self.out.tell(sheet, Piece::Reading(Reading { thread: None, name, ns, value }));
            }
        }
        self.checkpoints[sheet] = (new, names);
    }

    fn span(&mut self, sheet: usize, span: Span) {
        if self.focus.touches(span.start_ns, span.end_ns) {
            let [start_ns, end_ns] = [span.start_ns, span.end_ns].map(|ns| self.focus.clamp(ns));
            self.out.tell(sheet, Piece::Region(Span { start_ns, end_ns, ..span }));
        }
    }
}

impl Observer for Cutter<'_> {
    #[inline]
    fn step(&mut self, step: &Step) {
        let Some(&sheet) = self.places.get(&step.process) else { return };
        let (thread, mut counts) = (step.thread, None);
        match step.item {
            Item::Event(ns, Event::Enter { call: Function::MPI_polling, .. }) => {
                self.polling.insert((sheet, thread), ns);
            }
            Item::Event(end_ns, Event::Polled { site, count, ns }) => {
                let start_ns = self.focus.clamp(self.polling.insert((sheet, thread), end_ns).unwrap_or(end_ns));
                if self.focus.has_time(end_ns) {
                    let polls = Timed { thread, site, start_ns, end_ns, count: count.into(), ns };
                    self.out.tell(sheet, Piece::Polls(polls));
                }
            }
            Item::Event(_, Event::Leave { counts: read, .. }) => counts = read,
            Item::Event(..) => {}
            Item::Note(_, ref note) => self.note(sheet, step, note),
        }
        if let Some(call) = self.calls.step(step) {
            self.call(sheet, call, counts);
        }
        if let Some(ends) = self.ends.get_mut(sheet) {
            ends.step(step, &mut self.register);
            self.release(sheet);
        }
    }

    fn message(&mut self, message: &Message) {
        let Message { send, receive, .. } = message;
        if let Some((&from, &to)) = self.ranks.get(&send.rank).zip(self.ranks.get(&receive.rank))
            && self.ends.is_empty()
            && self.focus.has_time(send.ns)
            && self.focus.has_time(receive.ns)
        {
            self.out.tell(from, Piece::Message(message, to));
        }
    }

    fn mark(&mut self, &Mark { process, thread, ns, edge, name, text, value, nests }: &Mark) {
        let Some(&sheet) = self.places.get(&process) else { return };
        let open = self.states.entry((sheet, thread)).or_default();
        let oldest = |open: &[Option<Open>], name: Option<&str>| {
            let states = open.iter().enumerate().filter_map(|(depth, state)| Some((depth, state.as_ref()?)));
            let named = states.filter(|(_, state)| name.is_none_or(|name| state.name == name));
            named.min_by_key(|(_, state)| state.start_ns).map(|(depth, _)| depth)
        };
        match edge {
            Edge::Solo if self.focus.has_time(ns) => {
                let reading = value.map(|value| Piece::Reading(Reading { thread: Some(thread), name, ns, value }));
                self.out.tell(sheet, reading.unwrap_or(Piece::Marker(Moment { thread, name, text, ns })))
            }
            Edge::Solo => {}
            Edge::Start => {
                let state = Some(Open { name: name.to_owned(), text: text.to_owned(), start_ns: ns });
                let free = open.iter().position(Option::is_none);
                match free.or_else(|| oldest(open, None).filter(|_| open.len() == MAX_OPEN)) {
                    Some(depth) => open[depth] = state,
                    None => open.push(state),
                }
            }
            Edge::End => {
                let depth = if nests { open.iter().rposition(Option::is_some) } else { oldest(open, Some(name)) };
                let Some(depth) = depth else { return };
                let Some(state) = open[depth].take() else { return };
                let text =
                    &[&state.text, text].into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join(" ");
                let (depth, start_ns, end_ns) = (depth as u32, state.start_ns, ns.max(state.start_ns));
                self.span(sheet, Span { thread, name, text, depth, start_ns, end_ns });
            }
        }
    }

    fn wait(&mut self, wait: &Wait) {
        if let Some(&sheet) = self.ranks.get(&wait.rank) {
            self.out.tell(sheet, Piece::Wait(wait));
        }
    }

    fn critical(&mut self, segment: &Segment) {
        if let Some(&sheet) = self.ranks.get(&segment.rank) {
            self.out.tell(sheet, Piece::Critical(segment));
        }
    }
}
