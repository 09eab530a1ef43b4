//! Writes one process's events and notes to the end of its file.

use clog2::Body;
use ranktrace_model::marks::{Descriptions, Label};
use ranktrace_model::{Event, Function, Note};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::burst::Burst;
use crate::pages::Pages;
use crate::{marks, plain};

/// Records are in the order of their times, so one that comes late gets the time of the record before it. An event
/// keeps its true time all the same.
#[derive(Default, Serialize, Deserialize)]
pub struct Encoder {
    #[serde(skip)]
    pub pages: Pages,
    /// The functions that the file defines. Another program has other ids for some, so it defines them anew.
    #[serde(skip)]
    defined: FxHashSet<Function>,
    latest: i64,
    /// The format of the counts that go with each call, if any do.
    cargo_format: String,
}

impl Encoder {
    pub fn new(pages: Pages) -> Self {
        Self { pages, ..Self::default() }
    }

    /// The time of the last record.
    pub fn latest(&self) -> i64 {
        self.latest
    }

    /// Whether calls of this function may be written in a [`Burst`].
    pub fn has_defined(&self, function: Function) -> bool {
        self.defined.contains(&function)
    }

    pub fn event(&mut self, thread: u32, ns: i64, event: &Event) {
        self.latest = self.latest.max(ns);
        if let Event::Enter { call, .. } | Event::Leave { call, .. } = *event
            && self.defined.insert(call)
        {
            self.note(thread, ns, &Note::Function(call.definition()));
            self.append_rarely(thread, plain::define_state(call, &self.cargo_format));
        }
        if ns < self.latest {
            self.append_rarely(thread, plain::earlier(self.latest.abs_diff(ns)));
        }
        let time = plain::seconds(self.latest);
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
        plain::encode_note(note).for_each(|body| self.append_rarely(thread, body));
    }

    /// Writes a note that was [stored](plain::store) earlier.
    pub fn stored(&mut self, note: &[u8]) {
        plain::encode_stored(note).for_each(|body| self.append_rarely(0, body));
    }

    /// Names a label for MPE's tools. That must precede its first mark.
    pub fn name_label(&mut self, thread: u32, label: &Label, descriptions: &Descriptions) {
        self.append_rarely(thread, marks::define(label, descriptions));
    }

    #[inline(never)]
    fn append_rarely(&mut self, thread: u32, body: Body) {
        self.pages.append(plain::seconds(self.latest), thread, body);
    }

    /// Room for whole calls of one thread. They count once [`Encoder::keep`] is called. Calls that will not be `kept`
    /// need not fit in the file's current block.
    #[inline]
    pub fn burst(&mut self, kept: bool) -> Burst<'_> {
        Burst { latest: self.latest, room: self.pages.window(kept) }
    }

    /// Keeps the first `bytes` of a burst, whose last call returned at `latest`. If it `is_full`, the next
    /// burst gets more room.
    #[inline]
    pub fn keep(&mut self, thread: u32, bytes: usize, latest: i64, is_full: bool) {
        self.latest = latest;
        self.pages.advance(bytes);
        if is_full {
            self.pages.close_block(plain::seconds(latest), thread);
        }
    }
}
