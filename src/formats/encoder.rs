//! Writes one process's events and notes to the end of its file.

use clog2::Body;
use ranktrace_model::marks::{Descriptions, Label};
use ranktrace_model::{Event, Function, Note, Standing};
use serde::{Deserialize, Serialize};

use crate::packed::blocks::Index;
use crate::packed::{self, ChunkWriter, Hint, Piece};
use crate::pages::Pages;
use crate::readings::Readings;
use crate::{marks, plain};

/// Records are in the order of their times, so one that comes late gets the time of the record before it. An event
/// keeps its true time all the same.
#[derive(Default, Serialize, Deserialize)]
pub struct Encoder {
    pages: Pages,
    /// By index: whether the file defines a function. Another program has other indices for some, so it defines them
    /// anew.
    #[serde(skip)]
    defined: Vec<bool>,
    #[serde(skip)]
    readings: Readings,
    latest: i64,
    /// The format of the counts that go with each call, if any do.
    cargo_format: String,
    /// An encoder that has been deserialized must begin another chunk, if it is packing.
    #[serde(skip)]
    chunk: ChunkWriter,
}

impl Encoder {
    /// The pages, with all that it has been given.
    pub fn pages(&mut self) -> &mut Pages {
        self.chunk.end_item();
        if let Some(index) = &mut self.pages.index
            && self.chunk.bytes.len() != 0
        {
            index.items = index.items.wrapping_add(std::mem::take(&mut self.chunk.items));
            self.pages.append_piece(Piece::Items, self.latest, self.chunk.bytes.take());
        }
        &mut self.pages
    }

    /// About how long the timeline is, and how much of that is in memory. Unlike [`Encoder::pages`], these waste no
    /// bytes.
    #[inline]
    pub fn size(&self) -> u64 {
        self.pages.timeline_bytes() + self.chunk.bytes.len() as u64
    }

    #[inline]
    pub fn held(&self) -> usize {
        self.pages.held() + self.chunk.bytes.len()
    }

    /// The time of the last record.
    pub fn latest(&self) -> i64 {
        self.latest
    }

    #[inline]
    pub fn is_packing(&self) -> bool {
        self.pages.index.is_some()
    }

    /// Ends the standard records. A chunk must be begun next. The `closing` events, each with its thread, end the open
    /// calls and regions for MPE's tools, which see nothing of what follows. Our readers pass over them.
    pub fn start_packing(&mut self, window_ns: i64, closing: &[(u32, Event)]) {
        let [definition, last] = plain::end_of_plain();
        self.append_rarely(0, definition);
        closing.iter().for_each(|(thread, event)| self.event(*thread, self.latest, event));
        [last, Body::EndBlock].into_iter().for_each(|body| self.append_rarely(0, body));
        let (chunk_ns, chunk_offset) = (self.latest, self.pages.end());
        self.pages.index = Some(Index { window_ns, chunk_ns, chunk_offset, ..Index::default() });
    }

    /// Returns how many bytes that took.
    pub fn begin_chunk(&mut self, ns: i64, standing: &Standing) -> usize {
        self.pages();
        self.latest = self.latest.max(ns);
        let piece = packed::store_start(self.latest, standing);
        self.pages.append_piece(Piece::Start, self.latest, &piece);
        self.chunk.restart(self.latest);
        piece.len()
    }

    pub fn event(&mut self, thread: u32, ns: i64, event: &Event) {
        self.latest = self.latest.max(ns);
        if let Event::Enter { call, .. } | Event::Leave { call, .. } = *event {
            self.need(thread, call);
        }
        let late_ns = self.latest.abs_diff(ns);
        if self.is_packing() {
            return self.chunk.event(thread, self.latest, late_ns, event);
        } else if late_ns != 0 {
            self.append_rarely(thread, plain::earlier(late_ns));
        }
        self.append_event(plain::seconds(self.latest), thread, event);
    }

    #[inline(always)]
    fn need(&mut self, thread: u32, call: Function) {
        if self.defined.get(call.index()) != Some(&true) {
            self.define(thread, call);
        }
    }

    #[cold]
    fn define(&mut self, thread: u32, call: Function) {
        self.defined.resize(self.defined.len().max(call.index() + 1), false);
        self.defined[call.index()] = true;
        self.note(thread, self.latest, &Note::Function(call.definition()));
        self.append_rarely(thread, plain::define_state(call, &self.cargo_format));
    }

    /// Must precede a run of [whole calls](Encoder::call).
    pub fn begin_calls(&mut self) {
        self.chunk.end_item();
    }

    /// Writes a whole call, which starts no earlier than the last record. Its first `entered` events have the first of
    /// the `times`. The `hint` must be kept for calls that differ only in their tags, sizes and ids.
    #[inline(always)]
    pub fn call<const N: usize>(
        &mut self,
        thread: u32,
        (times, entered): ([i64; 2], usize),
        hint: &mut Hint,
        events: impl Fn() -> [Event; N],
    ) {
        if self.chunk.knows(*hint) {
            self.latest = times[1];
            self.chunk.repeat(*hint, times, events());
        } else {
            ranktrace_model::rarely();
            *hint = self.call_by_events(thread, times, entered, &events());
        }
    }

    #[inline(never)]
    fn call_by_events(&mut self, thread: u32, times: [i64; 2], entered: usize, events: &[Event]) -> Hint {
        let (first, last) = events.split_at(entered);
        if self.is_packing() {
            first.iter().for_each(|event| self.event(thread, times[0], event));
            last.iter().for_each(|event| self.event(thread, times[1], event));
            return self.chunk.hint();
        } else if let Event::Enter { call, .. } = events[0] {
            self.latest = times[0];
            self.need(thread, call);
        }
        let (joined, seconds) = (plain::join(first), times.map(plain::seconds));
        joined.inspect(|&body| self.pages.append(seconds[0], thread, body));
        for (at, event) in events.iter().enumerate().skip(joined.map_or(0, |_| 2)) {
            self.append_event(seconds[usize::from(at >= entered)], thread, event);
        }
        self.latest = times[1];
        Hint::default()
    }

    #[inline(always)]
    fn append_event(&mut self, time: f64, thread: u32, event: &Event) {
        plain::encode(
            event,
            #[inline(always)]
            |body| self.pages.append(time, thread, body),
        );
    }

    #[inline(never)]
    pub fn note(&mut self, thread: u32, ns: i64, note: &Note) {
        self.latest = self.latest.max(ns);
        if let Note::CargoFormat(format) = note {
            self.cargo_format.clone_from(format);
        }
        self.readings.records(note).into_iter().for_each(|body| self.append_rarely(thread, body));
        match self.is_packing() && note.is_of_timeline() {
            true => self.chunk.note(thread, self.latest, &plain::store(note)),
            false => self.stored_by(thread, &plain::store(note)),
        }
    }

    /// Writes a note that was [stored](plain::store) earlier. No bytes stand for no note.
    pub fn stored(&mut self, note: &[u8]) {
        self.stored_by(0, note);
    }

    fn stored_by(&mut self, thread: u32, note: &[u8]) {
        if self.is_packing() && !note.is_empty() {
            let latest = self.latest;
            self.pages().append_piece(Piece::Note, latest, &packed::store_note(thread, latest, note));
        } else {
            plain::encode_stored(note).for_each(|body| self.append_rarely(thread, body));
        }
    }

    /// Names a label for MPE's tools. That must precede its first mark.
    pub fn name_label(&mut self, thread: u32, label: &Label, descriptions: &Descriptions) {
        self.append_rarely(thread, marks::define(label, descriptions, &self.cargo_format));
    }

    /// Packed blocks do without the records that only MPE's tools need.
    #[inline(never)]
    fn append_rarely(&mut self, thread: u32, body: Body) {
        if !self.is_packing() {
            self.pages.append(plain::seconds(self.latest), thread, body);
        }
    }
}
