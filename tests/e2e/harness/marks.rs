//! What a trace says of a program's own regions, markers and counters.

use std::collections::BTreeMap;

use ranktrace_analysis::{Observer, Report};
use ranktrace_model::Event;
use ranktrace_trace::regions::Annotation;
use ranktrace_trace::{Catalog, Focus, Item, Participant, Silent, Step};
use serde_json::Value;

use super::{Trace, root};

/// The compiler's flag for our headers.
pub fn include() -> String {
    format!("-I{}", root().join("preload/include").display())
}

struct Listener {
    rank: u32,
    ranks: Vec<u32>,
    heard: Vec<String>,
    /// By process and thread: the places in `heard` of the starts of open regions, whose names come with their ends.
    starts: BTreeMap<(usize, u32), Vec<usize>>,
}

impl Observer for Listener {
    fn processes(&mut self, all: &[Participant]) {
        self.ranks = all.iter().map(|one| one.rank).collect();
    }

    fn step(&mut self, &Step { process, thread, ref item, .. }: &Step) {
        if matches!(item, Item::Event(_, Event::Mark(mark), _) if mark.act.opens()) && self.ranks[process] == self.rank
        {
            self.starts.entry((process, thread)).or_default().push(self.heard.len());
            self.heard.push(String::new());
        }
    }

    fn annotation(&mut self, process: usize, thread: u32, annotation: Annotation) {
        if self.ranks[process] != self.rank {
            return;
        }
        let line =
            |sign, name: &str, text: &str| format!("{sign}{name}{}{text}", if text.is_empty() { "" } else { ": " });
        match annotation {
            Annotation::Marker { name, text, .. } => self.heard.push(line('!', name, text)),
            Annotation::Counter { name, value, .. } => self.heard.push(line('!', name, &value.to_string())),
            Annotation::Region(span) => {
                let start = self.starts.entry((process, thread)).or_default().pop().unwrap();
                self.heard[start] = line('+', span.name, span.texts[0]);
                self.heard.push(line('-', span.name, if span.is_abandoned { "never ended" } else { span.texts[1] }));
            }
        }
    }
}

impl Trace {
    /// One rank's rows of `regions` or `markers`, as `outer/inner 3`.
    pub fn tally(&self, table: &str, rank: u32) -> Vec<String> {
        let rows = self.table(table).iter().filter(|row| row["rank"] == rank);
        let line = |row: &Value| {
            let names = row["within"].as_array().into_iter().flatten().rev().chain([&row["name"]]);
            format!("{} {}", names.map(|name| name.as_str().unwrap()).collect::<Vec<_>>().join("/"), row["count"])
        };
        rows.map(line).collect()
    }

    /// One rank's marks as the view and the exports get them: `+region`, `-region`, `!marker`, each with `: its text`.
    /// The directory and the merged file must agree.
    pub fn marks(&self, rank: u32) -> Vec<String> {
        let [heard, merged] = ["ranktrace.out", "merged.clog2"].map(|trace| {
            let mut listener = Listener { rank, ranks: Vec::new(), heard: Vec::new(), starts: BTreeMap::new() };
            let catalog = Catalog::open(&[self.scratch.path(trace)]).unwrap();
            Report::of_part(&catalog.runs[0], &Focus::default(), &Silent, &mut listener);
            listener.heard
        });
        assert_eq!(heard, merged);
        heard
    }
}
