//! Turns what an observer hears into pieces, and cuts them to the range of time as the report cuts its figures.

use std::io;

use ranktrace_analysis::Observer;
use ranktrace_analysis::usage::meter::Meter;
use ranktrace_analysis::waits::{Segment, Wait};
use ranktrace_model::function::Group;
use ranktrace_model::usage::Usage;
use ranktrace_model::{Event, Function, Note, Outcome};
use ranktrace_render::gaps;
use ranktrace_trace::calls::{Calls, Instance};
use ranktrace_trace::matching::{Matcher, Message, Numbering};
use ranktrace_trace::regions::Annotation;
use ranktrace_trace::{Focus, Item, Step};
use rustc_hash::FxHashMap;

use super::{Listener, Moment, Piece, Reading, Sheet, Span, Timed};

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
    /// By sheet: the last checkpoint, and the names of its rates.
    checkpoints: Vec<(Meter, Vec<String>)>,
    /// `None` if messages are matched instead.
    ends: Option<Matcher<Numbering<'a>>>,
}

impl<'a> Cutter<'a> {
    /// `processes` are the steps' numbers for the sheets.
    pub fn new(
        sheets: &'a [Sheet],
        processes: &[usize],
        focus: &'a Focus,
        ends: Option<Matcher<Numbering<'a>>>,
        listener: &'a mut dyn FnMut(&Sheet, Piece) -> io::Result<()>,
    ) -> Self {
        let start = |sheet: &Sheet| (Meter::new(sheet.who.started_ns), Vec::new());
        Self {
            out: Out { sheets, listener, error: None },
            focus,
            places: processes.iter().copied().zip(0..).collect(),
            ranks: sheets.iter().filter(|sheet| sheet.who.is_rank).map(|sheet| (sheet.who.rank, sheet.index)).collect(),
            calls: Calls::default(),
            polling: FxHashMap::default(),

            checkpoints: sheets.iter().map(start).collect(),
            ends,
        }
    }

    #[inline]
    pub fn check(&mut self) -> io::Result<()> {
        self.out.error.take().map_or(Ok(()), Err)
    }

    /// Returns whether there were more envelopes than could be counted.
    pub fn finish(mut self) -> io::Result<bool> {
        self.ends.iter_mut().for_each(|ends| ends.finish());
        self.release();
        for (sheet, (last, names)) in self.checkpoints.iter().enumerate() {
            for name in names.iter().filter(|_| self.focus.has_time(last.ns)) {
                self.out.tell(sheet, Piece::Reading(Reading { thread: None, name, ns: last.ns, value: 0.0 }));
            }
        }
        self.check().map(|()| self.ends.is_some_and(|ends| ends.queues.is_full))
    }

    #[inline]
    fn release(&mut self) {
        for end in
            self.ends.iter_mut().flat_map(|ends| ends.queues.ready.drain(..)).filter(|end| self.focus.has_time(end.ns))
        {
            if let Some(&sheet) = self.ranks.get(if end.is_send { &end.from } else { &end.to }) {
                self.out.tell(sheet, Piece::End(end));
            }
        }
    }

    fn call(&mut self, sheet: usize, call: Instance) {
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
        self.out.tell(sheet, Piece::Call(cut));
    }

    fn note(&mut self, sheet: usize, step: &Step, note: &Note) {
        if let Note::Usage(usage) = note {
            self.checkpoint(sheet, step.at, usage);
        } else if let Some(name) = gaps::announcement(note).filter(|_| self.focus.has_time(step.at)) {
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
}

impl Observer for Cutter<'_> {
    #[inline]
    fn step(&mut self, step: &Step) {
        let Some(&sheet) = self.places.get(&step.process) else { return };
        let thread = step.thread;
        match step.item {
            Item::Event(ns, Event::Enter { call: Function::MPI_polling, .. }, _) => {
                self.polling.insert((sheet, thread), ns);
            }
            Item::Event(end_ns, Event::Polled { site, count, ns }, _) => {
                let start_ns = self.focus.clamp(self.polling.insert((sheet, thread), end_ns).unwrap_or(end_ns));
                if self.focus.has_time(end_ns) {
                    let polls = Timed { thread, site, start_ns, end_ns, count: count.into(), ns };
                    self.out.tell(sheet, Piece::Polls(polls));
                }
            }
            Item::Note(ref note) => self.note(sheet, step, note),
            _ => {}
        }
        if let Some(call) = self.calls.step(step) {
            self.call(sheet, call);
        }
        if let Some(ends) = &mut self.ends {
            ends.step(step);
            self.release();
        }
    }

    fn message(&mut self, message: &Message) {
        let Message { send, receive, .. } = message;
        if let Some((&from, &to)) = self.ranks.get(&send.rank).zip(self.ranks.get(&receive.rank))
            && self.ends.is_none()
            && self.focus.has_time(send.ns)
            && self.focus.has_time(receive.ns)
        {
            self.out.tell(from, Piece::Message(message, to));
        }
    }

    fn annotation(&mut self, process: usize, thread: i32, annotation: Annotation) {
        let (Some(&sheet), focus) = (self.places.get(&process), self.focus) else { return };
        match annotation {
            Annotation::Marker { name, text, ns } if focus.has_time(ns) => {
                self.out.tell(sheet, Piece::Marker(Moment { thread, name, text, ns }))
            }
            Annotation::Counter { name, value, ns } if focus.has_time(ns) => {
                self.out.tell(sheet, Piece::Reading(Reading { thread: Some(thread), name, ns, value }))
            }
            Annotation::Region(span) if focus.touches(span.start_ns, span.end_ns) => {
                let (text, [start_ns, end_ns]) =
                    (&gaps::region_text(&span, " "), [span.start_ns, span.end_ns].map(|ns| focus.clamp(ns)));
                self.out.tell(
                    sheet,
                    Piece::Region(Span { thread, name: span.name, text, depth: span.depth, start_ns, end_ns }),
                );
            }
            _ => {}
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
