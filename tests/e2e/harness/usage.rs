//! Sums over the report's counters, kernel times and hot spots.

use ranktrace_model::usage::FAULTS_PER_SAMPLE;
use serde_json::Value;

use super::Trace;

/// Some rows of one table.
#[derive(Clone)]
pub struct Rows<'a>(pub Vec<&'a Value>);

impl Trace {
    pub fn rows(&self, table: &str) -> Rows<'_> {
        Rows(self.table(table).iter().collect())
    }

    pub fn counter(&self, name: &str) -> Rows<'_> {
        self.rows("counters").with("name", name)
    }

    pub fn kernel(&self, group: &str) -> Rows<'_> {
        self.rows("kernel").with("group", group)
    }

    /// A time that the program saved in microseconds.
    pub fn saved_seconds(&self, name: &str) -> f64 {
        self.scratch.figure(name) as f64 / 1e6
    }

    /// The report for people, on one line, wherever it was wrapped.
    pub fn text(&self, options: &[&str]) -> String {
        let report = self.scratch.ranktrace(&[&["report", "merged.clog2"], options].concat()).success();
        report.stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Rows<'_> {
    pub fn only(&self, keep: impl Fn(&Value) -> bool) -> Self {
        Self(self.0.iter().copied().filter(|row| keep(row)).collect())
    }

    pub fn with(&self, column: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.only(|row| row[column] == value)
    }

    pub fn region_starts(&self, start: &str) -> Self {
        self.only(|row| row["region"].as_str().is_some_and(|region| region.starts_with(start)))
    }

    /// Between two `MARK()`s of this function.
    pub fn inside(&self, function: &str) -> Self {
        let mark = format!("pthread_barrier_wait in {function} at ");
        let after = self.region_starts(&format!("compute after {mark}"));
        after.only(|row| row["region"].as_str().unwrap().contains(&format!(", before {mark}")))
    }

    /// No row may have a null there.
    #[track_caller]
    pub fn sum(&self, column: &str) -> f64 {
        self.0.iter().map(|row| row[column].as_f64().unwrap_or_else(|| panic!("no {column} in {row}"))).sum()
    }

    /// There are rows, and all have this value.
    #[track_caller]
    pub fn assert_all(&self, column: &str, value: impl Into<Value>) {
        let value = value.into();
        assert!(!self.0.is_empty(), "no rows, so no {column} is {value}");
        self.0.iter().for_each(|row| assert_eq!(row.get(column), Some(&value), "{column} in {row}"));
    }
}

/// A share of the expected figure, plus a fixed amount.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance(pub f64, pub f64);

impl Tolerance {
    /// Page faults, of which one in 16 is a sample. A region may gain or lose a sample at its start, another at its
    /// end, and as much again where a count is shared out by samples.
    pub const FAULTS: Self = Self(0.0, 3.0 * FAULTS_PER_SAMPLE as f64);

    #[track_caller]
    pub fn assert(self, found: f64, expected: f64) {
        let allowed = self.0 * expected + self.1;
        assert!((found - expected).abs() <= allowed, "found {found}, expected {expected} ± {allowed}");
    }
}
