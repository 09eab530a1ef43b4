//! A trace directory, and the questions that tests ask of its report.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Output, Scratch, check_clog2};

pub struct Trace {
    /// Where the program ran. `merged.clog2` is here too.
    pub scratch: Scratch,
    /// What the traced program printed.
    pub output: Output,
    /// One for each process.
    pub files: Vec<PathBuf>,
    /// From `ranktrace report --json`.
    pub report: Value,
    /// The independent checker's, for each file and then for the merged one.
    verdicts: Vec<Value>,
}

pub fn clog2_files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap_or_else(|error| panic!("{}: {error}", directory.display()));
    let paths = entries.map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == "clog2")).collect();
    files.sort();
    files
}

impl Trace {
    /// Every file must be valid CLOG2, and so must their merger, which must give the same report.
    #[track_caller]
    pub fn read(scratch: Scratch, directory: &str, output: Output) -> Self {
        assert!(scratch.path(directory).is_dir(), "no trace was written\n{}", output.stderr);
        let files = clog2_files(&scratch.path(directory));
        scratch.ranktrace(&["merge", directory, "-o", "merged.clog2"]).success();
        let verdicts = check_clog2(&scratch, &[&files[..], &[scratch.path("merged.clog2")]].concat());

        let [report, merged] = [directory, "merged.clog2"].map(|trace| {
            serde_json::from_str::<Value>(&scratch.ranktrace(&["report", trace, "--json"]).success().stdout).unwrap()
        });
        let run = ["state", "ranks", "ranks_missing", "complete", "seconds", "lost_events", "timeline_share"];
        let run = run.iter().chain(&["uncontended_locks", "clock", "clock_resolution_seconds"]);
        let tables = ["calls", "messages", "locks", "counters", "kernel", "hotspots", "processes"];
        let tables = tables.into_iter().chain(["regions", "markers", "user_counters", "time", "stacks", "intervals"]);
        let tables = tables.chain(["openmp", "thread_waits", "files", "one_sided", "memory", "page_faults", "errors"]);
        for key in &run.map(|key| format!("/run/{key}")).chain(tables.map(|key| format!("/{key}"))).collect::<Vec<_>>()
        {
            let part = |report: &Value| report.pointer(key).unwrap_or_else(|| panic!("no {key} in {report}")).clone();
            assert_same(&part(&report), &part(&merged), key);
        }
        Self { scratch, output, files, report, verdicts }
    }

    /// Insists that all ranks ran to their end, nothing was lost or left open, and there is no error or unmatched
    /// message.
    #[track_caller]
    pub fn whole(self, ranks: u64) -> Self {
        let Self { report, verdicts, .. } = &self;
        let (run, messages) = (&report["run"], &report["messages"]);
        assert_eq!(run["state"], "finished", "{run}");
        assert_eq!(run["ranks"], ranks, "{run}");
        assert_eq!(run["ranks_missing"], json!([]), "{run}");
        assert_eq!(run["lost_events"], 0, "{run}");
        for key in ["unmatched_sends", "unmatched_receives", "backwards"] {
            assert_eq!(messages[key], 0, "{key} in {messages}");
        }
        // Some programs make wrong calls on purpose, to see them fail.
        let is_expected = |error: &&Value| {
            error["warning"] == true
                || error["kind"] == "truncation"
                || error["text"].as_str().unwrap().contains("returned MPI_ERR")
        };
        assert_eq!(self.table("errors").iter().find(|error| !is_expected(error)), None);
        for row in self.table("calls") {
            assert!(row["seconds"].as_f64().unwrap() >= 0.0, "{row}");
        }
        for verdict in verdicts {
            assert_eq!(verdict["open_states"], 0, "{verdict}");
        }
        if run["timeline_share"] == 1.0 {
            assert_eq!(run["complete"], true, "{run}");
        }
        self
    }

    /// Insists that every message met its receive, for us and for MPE's converter, which needs equal peers and tags.
    #[track_caller]
    pub fn all_matched(self) -> Self {
        assert_eq!(self.report["run"]["timeline_share"], 1.0);
        assert_eq!(self.report["messages"]["matched"], self.pairs().values().map(|(count, _)| count).sum::<u64>());
        let merged = self.verdicts.last().unwrap();
        assert_eq!(merged["unmatched"], 0, "{merged}");
        assert_eq!(merged["arrows"], self.report["messages"]["matched"], "{merged}");
        self
    }

    /// The text report with these further arguments, on one line.
    pub fn prose(&self, arguments: &[&str]) -> String {
        let output = self.scratch.ranktrace(&[&["report", "ranktrace.out"], arguments].concat()).success();
        output.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub fn table(&self, name: &str) -> &[Value] {
        self.report[name].as_array().unwrap()
    }

    /// One row for each rank and call path.
    pub fn calls(&self, function: &str) -> Vec<&Value> {
        self.table("calls").iter().filter(|row| row["function"] == function).collect()
    }

    /// One of the calls' columns, summed over call paths, for each rank.
    pub fn per_rank(&self, function: &str, column: &str) -> Vec<u64> {
        let mut sums = vec![0; self.report["run"]["ranks"].as_u64().unwrap() as usize];
        for row in self.calls(function) {
            sums[row["rank"].as_u64().unwrap() as usize] += row[column].as_u64().unwrap();
        }
        sums
    }

    pub fn counts(&self, function: &str) -> Vec<u64> {
        self.per_rank(function, "count")
    }

    pub fn sent(&self, function: &str) -> Vec<u64> {
        self.per_rank(function, "bytes")
    }

    pub fn received(&self, function: &str) -> Vec<u64> {
        self.per_rank(function, "bytes_received")
    }

    /// Every MPI function that was called, with its calls and bytes sent on all ranks together.
    pub fn mpi_totals(&self) -> BTreeMap<&str, (u64, u64)> {
        let functions = self.table("calls").iter().map(|row| row["function"].as_str().unwrap());
        let total = |function| (function, (self.counts(function).iter().sum(), self.sent(function).iter().sum()));
        functions.filter(|function| function.starts_with("MPI_")).map(total).collect()
    }

    /// Messages and bytes, by sender and receiver.
    pub fn pairs(&self) -> BTreeMap<(u64, u64), (u64, u64)> {
        let pair = |row: &Value| {
            let [from, to, count, bytes] = ["from", "to", "count", "bytes"].map(|key| row[key].as_u64().unwrap());
            ((from, to), (count, bytes))
        };
        self.report["messages"]["pairs"].as_array().unwrap().iter().map(pair).collect()
    }

    pub fn size_on_disk(&self) -> u64 {
        self.files.iter().map(|file| file.metadata().unwrap().len()).sum()
    }
}

/// Equal, but for the rounding of times that merging moves to a common origin.
#[track_caller]
fn assert_same(directory: &Value, merged: &Value, at: &str) {
    match (directory, merged) {
        (Value::Array(left), Value::Array(right)) if left.len() == right.len() => {
            for (index, (left, right)) in left.iter().zip(right).enumerate() {
                assert_same(left, right, &format!("{at}/{index}"));
            }
        }
        (Value::Object(left), Value::Object(right)) if left.keys().eq(right.keys()) => {
            for (key, left) in left {
                assert_same(left, &right[key], &format!("{at}/{key}"));
            }
        }
        (Value::Number(left), Value::Number(right))
            if (left.as_f64().unwrap() - right.as_f64().unwrap()).abs() < 1e-6 => {}
        _ => assert_eq!(directory, merged, "the directory and the merged file differ at {at}"),
    }
}
