//! The history file: one line of JSON for each commit and program. Lines are only ever added, and their order does not
//! matter, so git can merge two versions by keeping the lines of both.

mod steps;
mod trends;

use std::collections::BTreeMap;
use std::time::SystemTime;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::calls::{depends_on_timing, is_lock, is_mpi_work};
use crate::error::{ParseError, is_conflict_marker};
use crate::gather::TraceRuns;
use crate::metric::Metric;
use crate::program::Program;
use crate::value::{Amount, rounded};
pub use trends::{Change, MAX_COMMITS, Series, Trend, trends};

const VERSION: u64 = 1;
const KEY: &str = "ranktrace_history";

/// What all lines of one `history add` share.
pub struct Stamp {
    pub commit: String,
    pub date: SystemTime,
    pub machine: String,
}

/// Keys that a later version adds are passed over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    ranktrace_history: u64,
    commit: String,
    #[serde(with = "humantime_serde")]
    date: SystemTime,
    machine: String,
    program: String,
    ranks: Option<u32>,
    runs: u32,
    /// Means over the runs, by the names of the metrics.
    figures: BTreeMap<String, Amount>,
    /// These three are by function, and tell what lies behind a change.
    #[serde(default)]
    seconds: BTreeMap<String, Amount>,
    #[serde(default)]
    counts: BTreeMap<String, Amount>,
    #[serde(default)]
    bytes: BTreeMap<String, Amount>,
}

impl Entry {
    fn of(program: Program, Stamp { commit, date, machine }: &Stamp) -> Self {
        let of_calls = |metric: Metric| -> BTreeMap<String, Amount> {
            let rows = program.calls.iter().filter(|row| match metric {
                Metric::Seconds => is_mpi_work(row.function) || is_lock(row.function),
                _ => !depends_on_timing(row.function),
            });
            let sums = rows.map(|row| (row.function.name(), row.get(metric).mean)).into_grouping_map().sum();
            sums.into_iter()
                .filter(|&(_, sum)| sum > 0.0)
                .map(|(name, sum)| (name.to_owned(), Amount(rounded(sum))))
                .collect()
        };
        Self {
            ranktrace_history: VERSION,
            commit: commit.clone(),
            date: *date,
            machine: machine.clone(),
            ranks: program.size(),
            runs: program.runs.get(),
            figures: program.metrics.iter().map(|(metric, value)| (metric.key(), Amount(value.mean))).collect(),
            seconds: of_calls(Metric::Seconds).into_iter().chain(program.hotspots.clone()).collect(),
            counts: of_calls(Metric::Count),
            bytes: of_calls(Metric::Bytes),
            program: program.program,
        }
    }

    fn get(&self, metric: Metric) -> Option<f64> {
        let sum = |table: &BTreeMap<String, Amount>| Some(table.values().map(|amount| amount.0).sum());
        match metric {
            Metric::Count => sum(&self.counts),
            Metric::Bytes => sum(&self.bytes),
            _ => self.figures.get(&metric.key()).map(|amount| amount.0),
        }
    }
}

/// The lines to add for a trace's complete runs.
pub fn lines(trace: &TraceRuns, stamp: &Stamp) -> serde_json::Result<String> {
    let programs = trace.programs.iter().filter_map(|runs| Program::learn(&runs.complete));
    programs.map(|program| Ok(serde_json::to_string(&Entry::of(program.abridged(), stamp))? + "\n")).collect()
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub entries: Vec<Entry>,
    /// The lines that are passed over.
    pub flaws: Vec<ParseError>,
}

impl History {
    /// A line that cannot be read costs no other. Both sides of a merge conflict count.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let mut history = Self::default();
        // Files that were joined may each have begun with a byte-order mark.
        let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let cause = match serde_json::from_str::<Entry>(line) {
                Ok(entry) if entry.ranktrace_history == VERSION => {
                    history.entries.push(entry);
                    continue;
                }
                Ok(entry) => {
                    format!("its format is version {}, which takes a newer ranktrace", entry.ranktrace_history)
                }
                Err(_) if is_conflict_marker(line) => {
                    "it is the marker of a merge conflict; delete it, and keep the lines of both sides".to_owned()
                }
                Err(error) if error.is_eof() => "it is cut short; delete it, and add its commit again".to_owned(),
                Err(error) => error.to_string().split(" at line ").next().unwrap_or_default().to_owned(),
            };
            history.flaws.push(ParseError::at(number, &cause));
        }
        let is_ours = history.flaws.is_empty() || text.contains(KEY) || format!("{{\"{KEY}").starts_with(text.trim());
        if is_ours { Ok(history) } else { Err(ParseError::NoHistory) }
    }
}
