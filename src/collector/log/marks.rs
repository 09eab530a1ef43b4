//! Where a program's marks go: as with calls, into the totals always, and into the timeline while that wants them.

use std::hash::BuildHasher;

use ranktrace_model::marks::{self, Act, Description, Descriptions, Label, LabelId, LabelKind, Mark};
use ranktrace_model::regions::Flaw;
use ranktrace_model::{Event, Note};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Log;

/// What a label is made from, but for its parent.
#[derive(Clone, Copy)]
pub(crate) struct LabelSpec<'a> {
    pub kind: LabelKind,
    /// Empty if it has `numbers`.
    pub name: &'a str,
    pub format: &'a str,
    pub numbers: Option<[i32; 2]>,
}

impl LabelSpec<'_> {
    /// A hash that stands for the whole, so that names are never compared.
    pub fn key(&self) -> u64 {
        let name = if self.numbers.is_some() { "" } else { self.name };
        FxBuildHasher.hash_one((self.kind, self.numbers, self.format.len(), name))
    }

    pub fn text(&self) -> String {
        match self.numbers {
            Some([start, end]) if start != end => format!("MPE state {start}"),
            Some([solo, _]) => format!("MPE event {solo}"),
            None => self.name.to_owned(),
        }
    }

    pub fn of(label: &Label) -> LabelSpec<'_> {
        LabelSpec { kind: label.kind, name: &label.name, format: &label.format, numbers: label.numbers }
    }
}

/// The process's labels and descriptions. All follows from the `notes`, which a checkpoint leaves to the area of
/// definitions.
#[derive(Default)]
pub(crate) struct Labels {
    /// By the parent and the specification's key.
    ids: FxHashMap<(Option<LabelId>, u64), LabelId>,
    descriptions: Descriptions,
    described: usize,
    /// By MPE's event: the pair that it is known to belong to.
    pub pairs: FxHashMap<i32, [i32; 2]>,
    pub notes: Vec<Note>,
}

impl Log {
    /// Takes a label or a description. Returns false if it is refused, or says nothing new.
    pub(crate) fn learn(&mut self, note: &Note) -> bool {
        let labels = &mut self.labels;
        match note {
            Note::Label(label) if self.regions.define(label) => {
                labels.ids.insert((label.parent, LabelSpec::of(label).key()), label.id);
            }
            Note::Described(description) if labels.descriptions.add(description) => {
                labels.described += 1;
                labels.pairs.extend(description.numbers.map(|number| (number, description.numbers)));
            }
            _ => return false,
        }
        labels.notes.push(note.clone());
        true
    }

    pub(crate) fn describe(&mut self, thread: u32, ns: i64, mut description: Description) {
        if marks::cut(&description.name).len() < description.name.len() {
            self.regions.totals.add_flaw(Flaw::LongName, 1, &description.name);
        }
        for text in [&mut description.name, &mut description.color, &mut description.format] {
            text.truncate(marks::cut(text).len());
        }
        if self.labels.described >= marks::MAX_LABELS {
            return self.regions.totals.add_flaw(Flaw::TooMany, 1, &description.name);
        }
        let note = Note::Described(description);
        if self.learn(&note) {
            self.encoder.note(thread, ns, &note);
        }
    }

    pub(crate) fn flaw(&mut self, flaw: Flaw, spec: LabelSpec) {
        let described = spec.numbers.and_then(|numbers| self.labels.descriptions.get(numbers));
        match self.regions.totals.flaws.get_mut(&flaw) {
            Some((count, _)) => *count = count.saturating_add(1),
            None => self.regions.totals.add_flaw(flaw, 1, &described.map_or(spec.text(), |found| found.name.clone())),
        }
    }

    /// Whether a thread has had a region with this key, outside all others.
    pub(crate) fn knows(&self, key: u64) -> bool {
        self.labels.ids.contains_key(&(None, key))
    }

    /// The label of a specification with this key, in the thread's region if it is one itself. `None` past the limits.
    pub(crate) fn label(&mut self, thread: u32, ns: i64, spec: LabelSpec, key: u64) -> Option<LabelId> {
        let parent = self.regions.within(thread).filter(|_| spec.kind == LabelKind::Region);
        if let Some(&id) = self.labels.ids.get(&(parent, key)) {
            return Some(id);
        }
        let id = LabelId(self.regions.labels().len() as u32);
        if id.0 as usize >= marks::MAX_LABELS {
            self.flaw(Flaw::TooMany, spec);
            return None;
        }
        let LabelSpec { kind, numbers, .. } = spec;
        let (name, format) = (spec.text(), spec.format.to_owned());
        let level = self.regions.chain(parent).filter(|outer| LabelSpec::of(outer).key() == key).count();
        let events = ranktrace_formats::marks::events(kind, &name, numbers, level);
        let label = Label { id, kind, parent, name, format, numbers, events };
        let note = Note::Label(label.clone());
        if !self.learn(&note) {
            return None;
        }
        self.encoder.note(thread, ns, &note);
        if !self.has_ended {
            self.encoder.name_label(thread, &label, &self.labels.descriptions);
        }
        Some(id)
    }

    fn hides_marks(&self) -> bool {
        self.is_hidden() || self.filter.is_paused()
    }

    /// Puts a [`Note::Readings`] in the timeline, while that is being written.
    pub fn show_readings(&mut self, thread: u32, ns: i64, note: &Note) {
        if !self.hides_marks() {
            self.encoder.note(thread, ns, note);
        }
    }

    pub(crate) fn mark(&mut self, thread: u32, ns: i64, mark: Mark) {
        if self.regions.mark(thread, ns, &mark) && !self.hides_marks() {
            self.encoder.event(thread, ns, &Event::Mark(mark));
        }
    }

    /// Opens the regions in the timeline again, at a pause's end.
    pub(super) fn reopen_regions(&mut self, ns: i64) {
        self.regions.settle(ns);
        for (thread, mark) in self.regions.for_all_open(Act::Resume) {
            self.encoder.event(thread, ns, &Event::Mark(mark));
        }
    }

    /// Brings the times that readers cannot count from the timeline up to now: those of open regions, and of a pause.
    /// It also counts the marks that threads have `skipped` since the last time.
    pub fn settle(&mut self, now: i64, skipped: u64) {
        self.switch.settle(now);
        if skipped > 0 {
            self.regions.totals.add_flaw(Flaw::Skipped, skipped, "");
        }
        if self.hides_marks() {
            self.regions.settle(now);
        }
    }
}
