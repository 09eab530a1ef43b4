//! Names a program's own regions, markers and counters, and pairs each region's start with its end. It does the
//! same for MPE's states and solo events.

use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::marks::{self, Act, Descriptions, Label, LabelKind, Mark};
use ranktrace_model::{Event, Note};
use rustc_hash::FxHashMap;

use crate::file::Silent;
use crate::source::Source;
use crate::step::{Item, Logged, Step};

/// How many of MPE's states a thread may have open. They need not nest, so past this the oldest is dropped.
const MAX_OPEN: usize = 256;

/// Something that the program said of itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Annotation<'a> {
    /// It comes when the region ends.
    Region(Span<'a>),
    /// The text is its cargo, as Jumpshot shows it.
    Marker { name: &'a str, text: &'a str, ns: i64 },
    /// The value need not be finite.
    Counter { name: &'a str, value: f64, ns: i64 },
}

/// One pass of a thread through one of the program's regions, or through a state of MPE's that is not a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span<'a> {
    pub name: &'a str,
    /// The cargoes of its start and of its end.
    pub texts: [&'a str; 2],
    /// True if the program never ended it.
    pub is_abandoned: bool,
    /// Spans of one thread and depth do not overlap.
    pub depth: u32,
    /// Only for MPE's states, which may overlap: how many other states were open at its start.
    pub other_states: Option<u32>,
    pub start_ns: i64,
    pub end_ns: i64,
}

struct Open {
    name: String,
    text: String,
    other_states: Option<u32>,
    start_ns: i64,
}

/// Takes the steps of a source in order.
pub struct Regions<'a> {
    source: &'a Source<'a>,
    /// By process, and then by id.
    labels: FxHashMap<usize, Vec<Label>>,
    descriptions: Descriptions,
    /// True once it has the descriptions of the whole run.
    has_read_ahead: bool,
    /// By process and thread.
    open: FxHashMap<(usize, u32), OpenRegions>,
}

impl<'a> Regions<'a> {
    pub fn new(source: &'a Source<'a>) -> Self {
        let (labels, descriptions, open) = Default::default();
        Self { source, labels, descriptions, has_read_ahead: false, open }
    }

    /// Takes a step only for the names that it gives.
    #[inline]
    pub fn define(&mut self, step: &Step) {
        match step.note() {
            Some(Note::Label(label)) => self.labels.entry(step.process).or_default().push(label.clone()),
            Some(Note::Described(description)) if !self.has_read_ahead => drop(self.descriptions.add(description)),
            _ => {}
        }
    }

    /// Makes the names of the labels so far final. Any process may describe MPE's states, and after their use, so for a
    /// program that uses MPE's API this takes one pass over the run.
    pub fn read_ahead(&mut self) {
        if !self.has_read_ahead && self.labels.values().flatten().any(|label| label.numbers.is_some()) {
            (self.descriptions, self.has_read_ahead) = (Descriptions::default(), true);
            self.source.for_each(None, &Silent, |step| {
                if let Some(Note::Described(description)) = step.note() {
                    self.descriptions.add(description);
                }
            });
        }
    }

    /// The names of a process's labels, by id. It then forgets those labels.
    pub fn take_names(&mut self, process: usize) -> Vec<Arc<str>> {
        self.labels.remove(&process).iter().flatten().map(|label| self.descriptions.name(label).into()).collect()
    }

    /// Hands `visit` the annotation that this step completes, if any.
    #[inline]
    pub fn step(&mut self, step: &Step, visit: impl FnOnce(Annotation)) {
        match &step.item {
            Item::Event(ns, Event::Mark(mark), _) => self.mark(step, ns.0, mark, visit),
            Item::Logged(logged) => {
                let Logged { act, name, text } = &**logged;
                let open = self.open.entry((step.process, step.thread)).or_default();
                open.take(step.at.0, *act, [name, text], true, visit)
            }
            Item::Note(note) => {
                self.define(step);
                if matches!(**note, Note::Label(Label { numbers: Some(_), .. })) {
                    self.read_ahead();
                }
            }
            _ => {}
        }
    }

    fn mark(&mut self, step: &Step, ns: i64, mark: &Mark, visit: impl FnOnce(Annotation)) {
        let Some(label) = self.labels.get(&step.process).and_then(|labels| labels.get(mark.label.0 as usize)) else {
            return;
        };
        let descriptions = &self.descriptions;
        let name = descriptions.name(label);
        if let Some(cargo) = mark.cargo.as_ref().filter(|_| label.kind == LabelKind::Counter) {
            return visit(Annotation::Counter { name, value: marks::value(cargo), ns });
        }
        let text = mark.cargo.and_then(|cargo| clog2::cargo::display(descriptions.format(label), &cargo).ok());
        let open = self.open.entry((step.process, step.thread)).or_default();
        open.take(ns, mark.act, [name, &text.unwrap_or_default()], false, visit);
    }
}

/// The regions that one thread has open, by depth.
#[derive(Default)]
struct OpenRegions(Vec<Option<Open>>);

impl OpenRegions {
    /// An end of ours is for the innermost region. One of MPE's is for the oldest open instance of its state, as in
    /// MPE's converter.
    fn take(&mut self, ns: i64, act: Act, [name, text]: [&str; 2], is_mpe: bool, visit: impl FnOnce(Annotation)) {
        let open = &mut self.0;
        let oldest = |name: Option<&str>| {
            let states = open.iter().enumerate().filter_map(|(depth, state)| Some((depth, state.as_ref()?)));
            let named = states.filter(|(_, state)| name.is_none_or(|name| state.name == name));
            named.min_by_key(|(_, state)| state.start_ns).map(|(depth, _)| depth)
        };
        if act.opens() {
            let others = open.iter().flatten().map(|state| &state.name).filter(|other| *other != name);
            let other_states = is_mpe.then(|| others.unique().count() as u32);
            let state = Some(Open { name: name.to_owned(), text: text.to_owned(), other_states, start_ns: ns });
            match open.iter().position(Option::is_none).or_else(|| oldest(None).filter(|_| open.len() == MAX_OPEN)) {
                Some(depth) => open[depth] = state,
                None => open.push(state),
            }
        } else if act.closes() {
            let depth = if is_mpe { oldest(Some(name)) } else { open.iter().rposition(Option::is_some) };
            let Some((depth, state)) = depth.and_then(|at| Some((at as u32, open[at].take()?))) else { return };
            let Open { other_states, start_ns, .. } = state;
            let (texts, is_abandoned, end_ns) = ([&state.text, text], act == Act::Abandon, ns.max(start_ns));
            visit(Annotation::Region(Span { name, texts, is_abandoned, depth, other_states, start_ns, end_ns }));
        } else {
            visit(Annotation::Marker { name, text, ns });
        }
    }
}
