//! What a trace says of a program's own regions, markers and counters.

use ranktrace_analysis::{Observer, Report};
use ranktrace_trace::calls::{Edge, Mark, Participant};
use ranktrace_trace::{Catalog, Focus, Silent};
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
}

impl Observer for Listener {
    fn processes(&mut self, all: &[Participant]) {
        self.ranks = all.iter().map(|one| one.rank).collect();
    }

    fn mark(&mut self, &Mark { process, edge, name, text, value, .. }: &Mark) {
        let sign = match edge {
            Edge::Start => '+',
            Edge::End => '-',
            Edge::Solo => '!',
        };
        let text = value.map_or(text.to_owned(), |value| value.to_string());
        if self.ranks[process] == self.rank {
            self.heard.push(format!("{sign}{name}{}{text}", if text.is_empty() { "" } else { ": " }));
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
            let mut listener = Listener { rank, ranks: Vec::new(), heard: Vec::new() };
            let catalog = Catalog::open(&[self.scratch.path(trace)]).unwrap();
            Report::of_part(&catalog.runs[0], &Focus::default(), &Silent, &mut listener);
            listener.heard
        });
        assert_eq!(heard, merged);
        heard
    }
}
