//! A table with a row per rank, or without MPI per process, that does not grow with their number.

use ranktrace_analysis::Report;
use ranktrace_analysis::place::Phase;
use ranktrace_analysis::usage::Owner;
use ranktrace_analysis::usage::summary::ProcessSummary;

use crate::terminal::{fit, table};
use crate::units::count;

const MAX_ROWS: usize = 8;
/// The cell of a figure that was not measured.
pub(super) const UNAVAILABLE: &str = "n/a";

pub(super) struct Column {
    pub name: String,
    pub show: fn(f64) -> String,
    /// One for each row.
    pub values: Vec<Option<f64>>,
}

impl Column {
    pub fn new<T>(name: &str, show: fn(f64) -> String, rows: &[T], value: impl Fn(&T) -> Option<f64>) -> Self {
        Self { name: name.to_owned(), show, values: rows.iter().map(value).collect() }
    }

    pub fn known(&self) -> impl Iterator<Item = f64> {
        self.values.iter().flatten().copied()
    }

    pub fn total(&self) -> Option<f64> {
        self.known().reduce(|sum, value| sum + value)
    }

    pub fn mean(&self) -> Option<f64> {
        self.total().map(|total| total / self.known().count() as f64)
    }

    /// A cell that is at most 11 columns wide, whatever a damaged trace holds.
    pub fn cell(&self, value: Option<f64>) -> String {
        match value.map(|value| (value, (self.show)(value))) {
            Some((value, text)) if text.len() > 11 => fit(&format!("{value:.2e}"), 11),
            Some((_, text)) => text,
            None => UNAVAILABLE.to_owned(),
        }
    }
}

/// The heading of the column that tells processes apart.
pub(super) fn heading(report: &Report) -> &'static str {
    if report.ranks.is_empty() { "pid" } else { "rank" }
}

pub(super) fn label(report: &Report, owner: Owner) -> String {
    if report.ranks.is_empty() { owner.pid } else { owner.rank }.to_string()
}

/// The indices of the processes that get a row, with `None` for their mean. Of many, only those that compute most and
/// least do.
pub(super) fn shown(summaries: &[ProcessSummary]) -> Vec<Option<usize>> {
    let mut order: Vec<_> = (0..summaries.len()).collect();
    if order.len() <= MAX_ROWS {
        return order.into_iter().map(Some).collect();
    }
    let computing = |at: usize| summaries[at].cpu().map_or(0.0, |cpu| cpu.of(Phase::Compute));
    order.sort_by(|&a, &b| computing(b).total_cmp(&computing(a)));
    let (most, least) = (order[..2].iter().copied(), order[order.len() - 1]);
    most.map(Some).chain([None, Some(least)]).collect()
}

pub(super) fn title(what: &str, report: &Report, summaries: &[ProcessSummary]) -> String {
    let title = format!("{what} by {}", if report.ranks.is_empty() { "process" } else { "rank" });
    match summaries.len() {
        ..=MAX_ROWS => title,
        all => format!("{title}: of {}, those that compute the most and the least", count(all as u64)),
    }
}

/// The label and the cells of the process at index `at`, or of the mean.
pub(super) fn row(report: &Report, summaries: &[ProcessSummary], columns: &[Column], at: Option<usize>) -> Vec<String> {
    let label = at.map_or("mean".to_owned(), |at| label(report, summaries[at].owner));
    let cells = columns.iter().map(|column| column.cell(at.map_or_else(|| column.mean(), |at| column.values[at])));
    [label].into_iter().chain(cells).collect()
}

/// A title and a table, without the columns in which nothing is known.
pub(super) fn section(
    what: &str,
    report: &Report,
    summaries: &[ProcessSummary],
    mut columns: Vec<Column>,
) -> Vec<String> {
    columns.retain(|column| column.total().is_some());
    let header: Vec<_> = [heading(report)].into_iter().chain(columns.iter().map(|column| &*column.name)).collect();
    let rows = shown(summaries).into_iter().map(|at| row(report, summaries, &columns, at));
    [title(what, report, summaries)].into_iter().chain(table(&header, &[], rows)).collect()
}
