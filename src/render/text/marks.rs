//! The tables of the program's own regions, markers and counters.

use std::cmp::Reverse;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::marks::UserCounterRow;
use ranktrace_analysis::spread::{self, RegionSpread};

use super::calls::time_cells;
use crate::lists::name_ranks;
use crate::terminal::{fit, table};
use crate::units::{count, counted, percent};

const MAX_REGIONS: usize = 16;
const MAX_ROWS: usize = 8;
const NAME_WIDTH: usize = 30;
/// Deeper regions are indented no further.
const MAX_INDENT: usize = 8;

fn more(left_out: usize, noun: &str) -> Option<String> {
    (left_out > 0).then(|| format!("  {}; --json has every row.", counted(left_out as u64, noun)))
}

pub(super) fn regions(report: &Report) -> Vec<String> {
    let spreads = spread::by_region(report);
    if spreads.is_empty() {
        return Vec::new();
    }
    // A region takes no less time than one inside it and comes before it, so none is shown without those around it.
    let longest = spreads.iter().enumerate().sorted_by(|a, b| b.1.all.seconds.total_cmp(&a.1.all.seconds));
    let shown = longest.take(MAX_REGIONS).sorted_by_key(|&(at, _)| at).map(|(_, spread)| spread);
    let (has_mpi, several) = (!report.ranks.is_empty(), report.ranks.len() > 1);
    let mut header = vec!["region", "times"];
    header.extend_from_slice(if several { &["min", "mean", "max", "max on"] } else { &["time", "each"] });
    header.extend(["own", if has_mpi { "in MPI" } else { "waiting" }]);
    let rows = shown.map(|&RegionSpread { ref within, ref all, own_seconds, mpi_seconds, pthread_seconds }| {
        let indent = "  ".repeat(within.len().min(MAX_INDENT));
        let mut row = vec![format!("{indent}{}", fit(all.name, NAME_WIDTH - indent.len())), count(all.count)];
        row.extend(time_cells(all, several));
        let in_calls = if has_mpi { mpi_seconds } else { pthread_seconds };
        row.extend([own_seconds, in_calls].map(|part| percent(part, all.seconds)));
        row
    });
    let whose = match () {
        () if !several => "time is summed over threads",
        () if report.run.setting.threaded_ranks => "a rank's time, summed over its threads",
        () => "min, mean and max are a rank's time",
    };
    let title = format!("Your regions: {whose}; \"own\" leaves out those inside");
    let left_out = more(spreads.len().saturating_sub(MAX_REGIONS), "more region");
    [title].into_iter().chain(table(&header, &[0], rows)).chain(left_out).collect()
}

/// A table of at most [`MAX_ROWS`] names, the commonest first. `cells` follow the name and the count.
fn by_name<'a, Row>(
    [title, noun]: [&str; 2],
    header: &[&str],
    rows: &'a [Row],
    key: fn(&'a Row) -> (&'a str, u64),
    cells: impl Fn(&[&Row]) -> Vec<String>,
) -> Vec<String> {
    let groups = rows
        .iter()
        .into_group_map_by(|&row| key(row).0)
        .into_iter()
        .map(|(name, rows)| (Reverse(rows.iter().map(|&row| key(row).1).fold(0, u64::saturating_add)), name, rows));
    let groups = groups.sorted_by_key(|&(times, name, _)| (times, name)).collect_vec();
    if groups.is_empty() {
        return Vec::new();
    }
    let shown = groups.iter().take(MAX_ROWS).map(|(Reverse(times), name, rows)| {
        [fit(name, NAME_WIDTH), count(*times)].into_iter().chain(cells(rows)).collect()
    });
    let lines = table(header, if header.last() == Some(&"on") { &[0, 2] } else { &[0] }, shown);
    [title.to_owned()].into_iter().chain(lines).chain(more(groups.len().saturating_sub(MAX_ROWS), noun)).collect()
}

pub(super) fn markers(report: &Report) -> Vec<String> {
    let several = report.ranks.len() > 1;
    let header = &["marker", "times", "on"][..2 + usize::from(several)];
    by_name(
        ["Your markers", "more marker"],
        header,
        &report.marks.markers,
        |row| (&row.name, row.count),
        |rows| Vec::from_iter(several.then(|| fit(&name_ranks(rows.iter().map(|row| row.rank).dedup()), 40))),
    )
}

pub(super) fn counters(report: &Report) -> Vec<String> {
    let title = if report.ranks.len() > 1 { "Your counters: the last is the lowest rank's" } else { "Your counters" };
    let header = ["counter", "values", "min", "mean", "max", "last"];
    let cells = |rows: &[&UserCounterRow]| {
        let each = |figure: fn(&UserCounterRow) -> Option<f64>| rows.iter().filter_map(move |row| figure(row));
        let finite: f64 = rows.iter().map(|row| row.finite as f64).sum();
        let mean = each(|row| row.sum).reduce(|a, b| a + b).map(|sum| sum / finite);
        let [min, max] = [each(|row| row.min).reduce(f64::min), each(|row| row.max).reduce(f64::max)];
        Vec::from([min, mean, max, each(|row| row.last).next()].map(number))
    };
    by_name([title, "more counter"], &header, &report.marks.user_counters, |row| (&row.name, row.count), cells)
}

/// A counter's value in four digits, or as a whole number of up to nine.
fn number(value: Option<f64>) -> String {
    match value.filter(|value| value.is_finite()) {
        None => "n/a".to_owned(),
        Some(value) if value == 0.0 || (1e3..1e9).contains(&value.abs()) => format!("{value:.0}"),
        Some(value) if (1e-3..1e3).contains(&value.abs()) => {
            format!("{value:.3e}").parse().unwrap_or(value).to_string()
        }
        Some(value) => format!("{value:.3e}"),
    }
}
