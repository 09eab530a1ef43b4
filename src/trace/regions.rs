//! A program's own regions, markers and counters: one by one for an [`Observer`], and summed in [`Tables`].

use std::convert::Infallible;
use std::sync::Arc;

use ranktrace_formats::plain::Item;
use ranktrace_model::Note;
use ranktrace_model::marks::{self, Act, Descriptions, Label, LabelKind};

use crate::calls::{Edge, Mark};
use crate::file::Silent;
use crate::run::Run;
use crate::timeline::{self, Step};

/// Takes a run's notes in order. Names are final only after the last, since any process may describe MPE's states.
#[derive(Default)]
pub struct Marks {
    /// By process, then id.
    labels: Vec<Vec<Label>>,
    descriptions: Descriptions,
    /// Whether it has those of the whole run already.
    has_read_ahead: bool,
}

impl Marks {
    pub fn note(&mut self, process: usize, note: &Note) {
        match note {
            Note::Label(label) => {
                self.labels.resize(self.labels.len().max(process + 1), Vec::new());
                self.labels[process].push(label.clone());
            }
            Note::Described(description) if !self.has_read_ahead => drop(self.descriptions.add(description)),
            _ => {}
        }
    }

    /// Makes room for other processes of the same run.
    pub fn forget_labels(&mut self) {
        self.labels.clear();
    }

    /// Makes the names final, where it has had the notes of only some of the run's processes.
    pub fn complete(&mut self, run: &Run) {
        if !self.has_read_ahead && self.labels.iter().flatten().any(|label| label.numbers.is_some()) {
            (self.descriptions, self.has_read_ahead) = (all_descriptions(run), true);
        }
    }

    /// Hands a mark on under its final name. For a program that uses MPE's API, that takes one more pass over the run.
    pub fn tell(&mut self, run: &Run, step: &Step, ns: i64, mark: &marks::Mark, visit: impl FnOnce(&Mark)) {
        let &Step { process, thread, .. } = step;
        let Some(label) = self.labels.get(process).and_then(|labels| labels.get(mark.label.0 as usize)) else { return };
        if label.numbers.is_some() && !std::mem::replace(&mut self.has_read_ahead, true) {
            self.descriptions = all_descriptions(run);
        }
        let cargo = mark.cargo.as_ref();
        let text = match mark.act {
            Act::Abandon => Some("never ended".to_owned()),
            _ if label.kind == LabelKind::Counter => None,
            _ => cargo.and_then(|cargo| clog2::cargo::display(self.descriptions.format(label), cargo).ok()),
        };
        let edge = match mark.act {
            act if act.opens() => Edge::Start,
            act if act.closes() => Edge::End,
            _ => Edge::Solo,
        };
        let value = cargo.filter(|_| label.kind == LabelKind::Counter).map(marks::value);
        let (name, text) = (self.descriptions.name(label), &text.unwrap_or_default());
        visit(&Mark { process, thread, ns, edge, name, text, value, nests: true });
    }

    /// The record that names a label in a file.
    pub fn definition(&self, label: &Label) -> clog2::Body {
        ranktrace_formats::marks::define(label, &self.descriptions)
    }

    /// By id.
    pub fn names(&self, process: usize) -> Vec<Arc<str>> {
        self.labels.get(process).into_iter().flatten().map(|label| self.descriptions.name(label).into()).collect()
    }
}

fn all_descriptions(run: &Run) -> Descriptions {
    let mut descriptions = Descriptions::default();
    let Ok(_) = timeline::walk(run, &Silent, |step| {
        if let Item::Note(_, note) = &step.item
            && let Note::Described(description) = &**note
        {
            descriptions.add(description);
        }
        Ok::<_, Infallible>(())
    });
    descriptions
}
