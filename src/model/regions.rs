//! Which region each of a process's threads is in, and the exact totals of its marks. As with
//! [`Totals`](crate::Totals), the flusher and the readers count with the same code, and a note of totals replaces what
//! a reader has counted.
//!
//! Time goes to the innermost region at each boundary, so such a note has most of the time of regions that are open.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calls::OpenCall;
use crate::event::Event;
use crate::function::{Function, Paradigm};
use crate::marks::{Act, Label, LabelId, LabelKind, MAX_DEPTH, MAX_LABELS, MAX_NAME_BYTES, Mark, value};
use crate::sums::add;

/// A region's times leave out the regions inside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelTotal {
    pub count: u64,
    pub unfinished: u64,
    pub ns: u64,
    /// The parts of `ns` that were in calls.
    pub mpi_ns: u64,
    pub pthread_ns: u64,
    pub values: Option<Values>,
}

/// A summary of a counter's finite values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    pub last: f64,
}

/// What can be wrong with a program's marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Flaw {
    Unended,
    StrayEnd,
    LongName,
    TooDeep,
    TooMany,
    /// It came while its thread could not record.
    Skipped,
}

impl Flaw {
    /// A clause for a warning. `first` is the name that it first happened to, of which the start is enough.
    fn describe(self, count: u64, first: &str) -> String {
        let shown: String = first.chars().take(32).collect();
        let example = match self {
            Self::Skipped => String::new(),
            _ => format!(", first {shown:?}{}", if shown.len() < first.len() { "..." } else { "" }),
        };
        let what = match self {
            Self::Unended => "regions that were never ended".to_owned(),
            Self::StrayEnd => "ends of regions that were not open on their thread, ignored".to_owned(),
            Self::LongName => format!("names cut to {MAX_NAME_BYTES} bytes"),
            Self::TooDeep => format!("regions more than {MAX_DEPTH} deep, left out"),
            Self::TooMany => format!("marks left out after a process's first {MAX_LABELS} names"),
            Self::Skipped => "marks made inside a traced call or on a thread of MPI's, left out".to_owned(),
        };
        format!("{what} ({count}{example})")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MarkTotals {
    /// Indexed by [`LabelId`].
    pub labels: Vec<LabelTotal>,
    /// How often, and the name that it first happened to. The timeline does not show them.
    pub flaws: BTreeMap<Flaw, (u64, String)>,
}

impl MarkTotals {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.flaws.is_empty()
    }

    pub fn add_flaw(&mut self, flaw: Flaw, count: u64, name: &str) {
        let (sum, _) = self.flaws.entry(flaw).or_insert_with(|| (0, name.to_owned()));
        *sum = sum.saturating_add(count);
    }

    /// All that is wrong, as the rest of a sentence.
    pub fn complaint(&self) -> Option<String> {
        let clauses = self.flaws.iter().map(|(flaw, (count, first))| flaw.describe(*count, first));
        clauses.reduce(|text, clause| format!("{text}; {clause}"))
    }
}

/// A thread that is in a region.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Visit {
    label: LabelId,
    /// Its time up to here has been counted.
    since: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RegionStacks {
    /// The labels by id. The flusher's checkpoints keep them elsewhere.
    #[serde(skip)]
    labels: Vec<Label>,
    /// The innermost region of each thread that is in one, sorted by thread.
    threads: Vec<(u32, Visit)>,
    pub totals: MarkTotals,
}

fn span(start: i64, end: i64) -> u64 {
    end.saturating_sub(start).max(0) as u64
}

impl RegionStacks {
    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    #[inline]
    pub fn label(&self, id: LabelId) -> Option<&Label> {
        self.labels.get(id.0 as usize)
    }

    /// A region and those around it, innermost first.
    pub fn chain(&self, id: Option<LabelId>) -> impl Iterator<Item = &Label> {
        std::iter::successors(id.and_then(|id| self.label(id)), |label| self.label(label.parent?))
    }

    /// Where the thread is in `threads`, or would be.
    #[inline]
    fn place(&self, thread: u32) -> Result<usize, usize> {
        self.threads.binary_search_by_key(&thread, |&(thread, _)| thread)
    }

    /// The thread's innermost region.
    #[inline]
    pub fn within(&self, thread: u32) -> Option<LabelId> {
        self.place(thread).ok().map(|place| self.threads[place].1.label)
    }

    /// Whether no thread is in a region.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.threads.is_empty()
    }

    /// Returns false, and changes nothing, if the label is out of turn, beyond the limits or has events that are no
    /// marks'.
    pub fn define(&mut self, label: &Label) -> bool {
        let fits = |parent| self.label(parent).is_some_and(|parent| parent.kind == LabelKind::Region);
        let is_sound = label.id.0 as usize == self.labels.len()
            && self.labels.len() < MAX_LABELS
            && (1..=MAX_NAME_BYTES).contains(&label.name.len())
            && label.parent.is_none_or(|parent| fits(parent) && label.kind == LabelKind::Region)
            && self.chain(label.parent).count() < MAX_DEPTH;
        if is_sound {
            self.labels.push(label.clone());
            self.totals.labels.resize(self.totals.labels.len().max(self.labels.len()), LabelTotal::default());
        }
        is_sound
    }

    /// Takes the totals of a note in place of those counted so far.
    pub fn replace_totals(&mut self, totals: &MarkTotals) {
        self.totals.clone_from(totals);
        self.totals.labels.resize(self.labels.len(), LabelTotal::default());
    }

    /// Counts a mark. Returns false, and changes nothing, if it does not fit its label or its thread's regions.
    pub fn mark(&mut self, thread: u32, ns: i64, mark: &Mark) -> bool {
        let Some(&Label { id, kind, parent, .. }) = self.label(mark.label) else { return false };
        let (opens, closes, within) = (mark.act.opens(), mark.act.closes(), self.within(thread));
        if (opens || closes) != (kind == LabelKind::Region)
            || (opens && within != parent)
            || (closes && within != Some(id))
        {
            return false;
        }
        if opens || closes {
            self.cross(thread, ns, if opens { Some(id) } else { parent });
        }
        let Some(total) = self.totals.labels.get_mut(id.0 as usize) else { return true };
        add(&mut total.count, u64::from(!closes && mark.act != Act::Resume));
        add(&mut total.unfinished, u64::from(mark.act == Act::Abandon));
        if let Some(new) = mark.cargo.as_ref().map(value).filter(|new| kind == LabelKind::Counter && new.is_finite()) {
            let old = total.values.unwrap_or(Values { count: 0, sum: 0.0, min: new, max: new, last: new });
            let (min, max) = (old.min.min(new), old.max.max(new));
            total.values = Some(Values { count: old.count.wrapping_add(1), sum: old.sum + new, min, max, last: new });
        }
        true
    }

    fn cross(&mut self, thread: u32, ns: i64, into: Option<LabelId>) {
        let former = match (self.place(thread), into.map(|label| Visit { label, since: ns })) {
            (Ok(place), Some(visit)) => std::mem::replace(&mut self.threads[place].1, visit),
            (Ok(place), None) => self.threads.remove(place).1,
            (Err(place), Some(visit)) => return self.threads.insert(place, (thread, visit)),
            (Err(_), None) => return,
        };
        if let Some(total) = self.total(former.label) {
            add(&mut total.ns, span(former.since, ns));
        }
    }

    fn total(&mut self, label: LabelId) -> Option<&mut LabelTotal> {
        self.totals.labels.get_mut(label.0 as usize)
    }

    /// Counts the time of a call towards the region that it is made in. `call` is the one that the event belongs to.
    pub fn count(&mut self, thread: u32, call: &OpenCall, ns: i64, event: &Event) {
        let length = match *event {
            Event::Leave { .. } if call.is_principal && call.function != Function::MPI_polling => span(call.start, ns),
            Event::Polled { ns, .. } => ns,
            _ => return,
        };
        self.count_calls(thread, call.function.paradigm(), length);
    }

    /// As [`RegionStacks::count`], for whole calls that took `ns` in all.
    #[inline]
    pub fn count_calls(&mut self, thread: u32, paradigm: Paradigm, ns: u64) {
        match (self.within(thread).and_then(|label| self.total(label)), paradigm) {
            (Some(total), Paradigm::Mpi) => add(&mut total.mpi_ns, ns),
            (Some(total), Paradigm::Pthread) => add(&mut total.pthread_ns, ns),
            _ => {}
        }
    }

    /// Counts all threads' time up to now.
    pub fn settle(&mut self, ns: i64) {
        for (_, visit) in &mut self.threads {
            if let Some(total) = self.totals.labels.get_mut(visit.label.0 as usize) {
                add(&mut total.ns, span(visit.since, ns));
            }
            visit.since = visit.since.max(ns);
        }
    }

    /// The marks, each with its thread, that would close all open regions by this act, or open them again.
    pub fn for_all_open(&self, act: Act) -> Vec<(u32, Mark)> {
        let mut marks = Vec::new();
        for &(thread, visit) in &self.threads {
            marks.extend(self.chain(Some(visit.label)).map(|label| (thread, label.mark(act, None))));
        }
        if act.opens() {
            marks.reverse();
        }
        marks
    }
}
