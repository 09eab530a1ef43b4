//! Hands a format what an observer hears, clipped to the range of time as the report clips its figures.

use std::io;

use ranktrace_analysis::Observer;
use ranktrace_analysis::usage::meter::Meter;
use ranktrace_analysis::waits::{Segment, Wait};
use ranktrace_model::function::Group;
use ranktrace_model::usage::Usage;
use ranktrace_model::{Event, Function, GlobalNs, Note, Outcome};
use ranktrace_render::gaps;
use ranktrace_trace::calls::{Calls, Instance};
use ranktrace_trace::matching::{Message, MessageEnd};
use ranktrace_trace::regions::{Annotation, Span};
use ranktrace_trace::{Focus, Item, Step};
use rustc_hash::FxHashMap;

use super::format::{Entry, Format, ProcessInfo};

pub(super) struct Clip<'a, F> {
    format: &'a mut F,
    /// The format's first error. The format is given nothing after that.
    pub error: Option<io::Error>,
    focus: &'a Focus,
    /// The batch's processes, by their index in the run and by rank.
    processes: FxHashMap<usize, &'a ProcessInfo>,
    ranks: FxHashMap<u32, &'a ProcessInfo>,
    calls: Calls,
    /// By process and thread: the time up to which a run of failed polls has been written.
    polled_until: FxHashMap<(usize, u32), i64>,
    /// For each process of the batch: its last usage reading, and the names of the rates that it gave.
    meters: Vec<(&'a ProcessInfo, Meter, Vec<String>)>,
}

impl<'a, F: Format> Clip<'a, F> {
    /// `indices` are those of the batch's processes in the run.
    pub fn new(format: &'a mut F, batch: &'a [ProcessInfo], indices: &[usize], focus: &'a Focus) -> Self {
        let processes = indices.iter().copied().zip(batch).collect();
        let ranks = batch.iter().filter(|one| one.who.is_rank).map(|one| (one.who.rank, one)).collect();
        let meters = batch.iter().map(|one| (one, Meter::new(one.who.started_ns), Vec::new())).collect();
        let (calls, polled_until) = Default::default();
        Self { format, error: None, focus, processes, ranks, calls, polled_until, meters }
    }

    #[inline]
    fn write(&mut self, process: &ProcessInfo, entry: Entry) {
        if self.error.is_none() {
            self.error = self.format.write(process, entry).err();
        }
    }

    /// Sets each rate to 0 at its process's last reading.
    pub fn finish(mut self) -> io::Result<()> {
        for (process, Meter { ns, .. }, names) in std::mem::take(&mut self.meters) {
            for name in names.iter().filter(|_| self.focus.has_time(ns)) {
                self.write(process, Entry::Counter { thread: None, name, ns, value: 0.0 });
            }
        }
        self.error.map_or(Ok(()), Err)
    }

    pub fn message_end(&mut self, end: MessageEnd) {
        let process = self.ranks.get(if end.is_send { &end.from } else { &end.to });
        if let Some(process) = process.filter(|_| self.focus.has_time(end.ns.0)) {
            self.write(process, Entry::MessageEnd(&end));
        }
    }

    fn call(&mut self, process: &ProcessInfo, call: Instance) {
        let (focus, Instance { start_ns, end_ns, .. }) = (self.focus, call);
        // Data is asked of windows and files at the entry, and messages arrive at the return.
        let received_ns = if matches!(call.call.spec().group, Group::OneSided | Group::Io) { start_ns } else { end_ns };
        let moved = |bytes, ns| if focus.has_time(ns) && call.outcome != Outcome::Failed { bytes } else { 0 };
        // MPE gives no size for a collective. Its step has one byte, to say that it has data.
        let sent = if call.sends > 0 || process.who.pid.is_some() { moved(call.sent, start_ns) } else { 0 };
        let received = moved(call.received, received_ns);
        let (start_ns, end_ns) = (focus.clamp(start_ns), focus.clamp(end_ns));
        self.write(process, Entry::Call(&Instance { start_ns, end_ns, sent, received, ..call }));
    }

    /// Writes each counter's rate since the process's previous usage reading.
    fn usage(&mut self, process: &'a ProcessInfo, at: i64, usage: &Usage) {
        let (_, old, _) = &self.meters[process.index];
        let Some(new) = old.next(at, usage) else { return };
        let rates = new.counter_rates(old, usage).map(|(name, rate)| (format!("{name} per second"), rate));
        let (names, rates): (Vec<_>, Vec<_>) = rates.unzip();
        if self.focus.touches(old.ns, at) {
            let (ns, peak) = (self.focus.clamp(old.ns), ("peak resident bytes", usage.resources.max_rss_bytes as f64));
            for (name, value) in names.iter().map(String::as_str).zip(rates).chain([peak]) {
                self.write(process, Entry::Counter { thread: None, name, ns, value });
            }
        }
        self.meters[process.index] = (process, new, names);
    }
}

impl<F: Format> Observer for Clip<'_, F> {
    #[inline]
    fn step(&mut self, step: &Step) {
        let Some(&process) = self.processes.get(&step.process) else { return };
        let (thread, focus) = (step.thread, self.focus);
        match step.item {
            Item::Event(GlobalNs(ns), Event::Enter { call: Function::MPI_polling, .. }, _) => {
                self.polled_until.insert((step.process, thread), ns);
            }
            Item::Event(GlobalNs(end_ns), Event::Polled { site, count, ns: polled_ns }, _) => {
                let start_ns = focus.clamp(self.polled_until.insert((step.process, thread), end_ns).unwrap_or(end_ns));
                if let Some(defined) = process.sites.get(site.0 as usize).filter(|_| focus.has_time(end_ns)) {
                    let call = Instance::entered(step.process, thread, defined.call, site, start_ns);
                    let polls = Instance { end_ns, outcome: Outcome::Returned, polls: count.into(), polled_ns, ..call };
                    self.write(process, Entry::Polls(&polls));
                }
            }
            Item::Note(ref note) => {
                if let Note::Usage(usage) = &**note {
                    self.usage(process, step.at.0, usage);
                } else if let Some(name) = gaps::announcement(note).filter(|_| focus.has_time(step.at.0)) {
                    self.write(process, Entry::Instant { kind: "gap", thread, name, text: "", ns: step.at.0 });
                }
            }
            _ => {}
        }
        if let Some(call) = self.calls.step(step).filter(|call| focus.touches(call.start_ns, call.end_ns)) {
            self.call(process, call);
        }
    }

    fn message(&mut self, message @ Message { send, receive, .. }: &Message) {
        let is_in_range = self.focus.has_time(send.ns.0) && self.focus.has_time(receive.ns.0);
        if let Some((from, to)) = self.ranks.get(&send.rank).zip(self.ranks.get(&receive.rank)).filter(|_| is_in_range)
        {
            self.write(from, Entry::Message(message, to.index));
        }
    }

    fn annotation(&mut self, process: usize, thread: u32, annotation: Annotation) {
        let (Some(&process), focus) = (self.processes.get(&process), self.focus) else { return };
        match annotation {
            Annotation::Marker { name, text, ns } if focus.has_time(ns) => {
                self.write(process, Entry::Instant { kind: "marker", thread, name, text, ns })
            }
            Annotation::Counter { name, value, ns } if focus.has_time(ns) => {
                self.write(process, Entry::Counter { thread: Some(thread), name, ns, value })
            }
            Annotation::Region(span) if focus.touches(span.start_ns, span.end_ns) => {
                let span = Span { start_ns: focus.clamp(span.start_ns), end_ns: focus.clamp(span.end_ns), ..span };
                self.write(process, Entry::Region { thread, span, text: &gaps::region_text(&span, " ") });
            }
            _ => {}
        }
    }

    fn wait(&mut self, wait: &Wait) {
        if let Some(process) = self.ranks.get(&wait.rank) {
            self.write(process, Entry::Wait(wait));
        }
    }

    fn critical(&mut self, segment: &Segment) {
        if let Some(process) = self.ranks.get(&segment.rank) {
            self.write(process, Entry::Critical(segment));
        }
    }
}
