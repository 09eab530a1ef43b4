//! What changed between two runs, for people.

use itertools::chain;
use ranktrace_regression::{CountChange, Diff, FunctionChange, Metric, Side, TimeChange, TimeIn};

use super::words::{self, amount, change};
use crate::terminal::{WIDTH, fit, joined, more_rows, paragraph, table, titled, with_details};
use crate::units::{count, counted, percent, time};

const MAX_ROWS: usize = 10;
/// The least change that is shown, as a share of the longer run's time. Smaller changes are left to the JSON.
const LEAST_SHARE: f64 = 0.005;

pub fn diff_text(diff: &Diff) -> String {
    crate::clashes::telling_apart(|| text(diff))
}

fn text(diff: &Diff) -> String {
    joined([headline(diff), times(diff), call_tree(diff), regions(diff), counts(diff), metrics(diff)])
}

fn run_seconds(diff: &Diff) -> [Option<f64>; 2] {
    let found = diff.metrics.iter().find(|one| one.metric == Metric::RunSeconds);
    found.map_or([None; 2], |one| [one.before, one.after])
}

fn headline(diff: &Diff) -> Vec<String> {
    let [before, after] = run_seconds(diff);
    let side = |side: &Side, seconds| {
        let state = if side.complete { "" } else { ", INCOMPLETE" };
        let (program, size) = (fit(&side.program, 40), words::size(side.ranks));
        format!("{program}, {size}, {}{state}", amount(Metric::RunSeconds, seconds))
    };
    let second = format!("after   {}  {}", side(&diff.after, after), change(Metric::RunSeconds, before, after));
    let mut lines = vec![format!("before  {}", side(&diff.before, before)), second.trim_end().to_owned()];
    if let Some((speedup, scaling)) = diff.scaling.and_then(|one| Some((one.speedup?, one))) {
        let (ideal, possible) = (scaling.ideal_speedup, scaling.possible_speedup);
        lines.push(if possible == ideal {
            let efficiency = format!("{:.0}% efficiency", 100.0 * speedup / ideal);
            format!("Speed-up {speedup:.2} of an ideal {ideal:.2}: {efficiency}, if the problem is the same.")
        } else {
            format!("Speed-up {speedup:.2}. The ranks would allow {ideal:.2}, but the cores allow {possible:.2}.")
        });
    }
    lines.extend(shared_cores(diff).map(|text| paragraph("! ", &text)));
    lines
}

fn shared_cores(diff: &Diff) -> Option<String> {
    let sides = [("before", &diff.before), ("after", &diff.after)].into_iter().filter(|(_, side)| side.shared_cores);
    let facts = sides.map(|(name, side)| match side.ranks.zip(side.cores).filter(|(ranks, cores)| ranks > cores) {
        Some((ranks, cores)) => format!("In the run {name}, {ranks} ranks shared {}.", counted(cores.into(), "core")),
        None => format!("The run {name} had to wait for cores."),
    });
    let facts = facts.reduce(|first, second| format!("{first} {second}"))?;
    Some(format!(
        "{facts} That makes calls take longer, so the changes that it may explain are summed in one row. To compare \
         the calls, give each rank or thread an idle core."
    ))
}

/// The line under a row that shows its path, if it has one.
fn path_line(path: &[String]) -> Vec<String> {
    Vec::from_iter((!path.is_empty()).then(|| format!("      {}", words::path_within(path, WIDTH - 6))))
}

/// What stands in a row's `function` column, and the call path if it has one.
pub(super) fn name_and_path(place: &TimeIn) -> (&str, Option<&[String]>) {
    match place {
        TimeIn::Calls(function, path) => (function.name(), Some(path)),
        TimeIn::Hotspot(name) => (name, None),
        TimeIn::AllComputation => ("(all computation)", None),
        TimeIn::Blocked => ("(sleep and I/O, on the rank with the most)", None),
        TimeIn::SharedCores => ("(shared cores: calls, and waits for a core)", None),
    }
}

fn times(diff: &Diff) -> Vec<String> {
    let longer = run_seconds(diff).into_iter().flatten().fold(0.0, f64::max);
    let matters =
        |one: &&TimeChange| (if diff.scaling.is_some() { one.excess } else { one.excess.abs() }) > LEAST_SHARE * longer;
    let shown: Vec<_> = diff.times.iter().filter(matters).take(MAX_ROWS).collect();
    if shown.is_empty() {
        let what = if diff.scaling.is_some() { "fell short of scaling" } else { "changed" };
        return vec![format!("No time {what} by as much as {}% of the run.", 100.0 * LEAST_SHARE)];
    }
    let lost: f64 = diff.times.iter().map(|one| one.excess.max(0.0)).sum();
    let rows = shown.iter().map(|one| {
        let name = fit(&words::path(&[name_and_path(&one.place).0.to_owned()]), 44);
        let signed = signed_time(one.excess);
        let last = match diff.scaling {
            Some(_) => vec![time(one.after - one.excess), signed, percent(one.excess, lost)],
            None => vec![signed, change(Metric::Seconds, Some(one.before), Some(one.after))],
        };
        [name, time(one.before), time(one.after)].into_iter().chain(last).collect()
    });
    let (title, last): (_, &[_]) = match diff.scaling {
        Some(_) => ("What did not scale, in the mean rank's time", &["ideal", "excess", "share"]),
        None => ("Changes in the mean rank's time, largest first", &["change", ""]),
    };
    let paths = shown.iter().map(|one| path_line(name_and_path(&one.place).1.unwrap_or_default()));
    titled(title, with_details(table(&[&["function", "before", "after"], last].concat(), &[0], rows), paths), None)
}

fn signed_time(seconds: f64) -> String {
    format!("{}{}", if seconds < 0.0 { '-' } else { '+' }, time(seconds.abs()))
}

fn call_tree(diff: &Diff) -> Vec<String> {
    let Some(tree) = &diff.call_tree else { return Vec::new() };
    let all: Vec<_> = tree.functions.iter().filter(|one| diff.scaling.is_none() || one.own_excess > 0.0).collect();
    let left_out = match tree.leaves_out_waits {
        true => "Since cores were shared, time in MPI, OpenMP and locks is left out, as is time without a core.",
        false => "Time without a core is left out.",
    };
    if all.is_empty() {
        let what = if diff.scaling.is_some() { "fell short of scaling" } else { "changed" };
        let text = format!(
            "No function in the call tree {what} by more than both its sampling error and {}% of the time. Samples \
             cannot place smaller changes. {left_out}",
            100.0 * FunctionChange::LEAST_SHARE
        );
        return vec![paragraph("", &text)];
    }
    let rows = all.iter().take(MAX_ROWS).map(|one| {
        let name = fit(&words::path(std::slice::from_ref(&one.function)), 44);
        let middle = match diff.scaling {
            Some(_) => [time(one.after - one.excess), signed_time(one.excess)],
            None => [signed_time(one.excess), change(Metric::Seconds, Some(one.before), Some(one.after))],
        };
        let error = if one.error > 0.0 { time(one.error) } else { "exact".to_owned() };
        chain!([name, time(one.before), time(one.after)], middle, [error]).collect()
    });
    let details = all.iter().map(|one| {
        let own = signed_time(one.own_excess);
        let own = (one.own_excess != one.excess).then(|| format!("      {own} without its callees that have rows"));
        chain(path_line(&one.path), own).collect()
    });
    let whose = if diff.after.ranks.is_some() { "the mean rank's time" } else { "each function's time" };
    let (title, middle) = match diff.scaling {
        Some(_) => (format!("What did not scale in the call tree: {whose}, callees included"), ["ideal", "excess"]),
        None => (format!("Changes in the call tree: {whose}, callees included"), ["change", ""]),
    };
    let header = [&["function", "before", "after"][..], &middle, &["+/-"]].concat();
    let footer = format!(
        "Each row is the deepest function that holds a change, with its callers below it. Times are summed over \
         threads. Changes within the sampling error (+/-) are not shown. {left_out}"
    );
    let footer = chain(more_rows(all.len(), MAX_ROWS, "more function"), [paragraph("  ", &footer)]);
    titled(&title, with_details(table(&header, &[0], rows), details), footer)
}

fn regions(diff: &Diff) -> Vec<String> {
    let rows = diff.regions.iter().take(MAX_ROWS).map(|one| {
        let times = [time(one.before), time(one.after), change(Metric::Seconds, Some(one.before), Some(one.after))];
        chain!([fit(&one.name, 30)], times, [one.count_before, one.count_after].map(count)).collect()
    });
    let rows = table(&["region", "before", "after", "change", "times", "after"], &[0], rows);
    let more = more_rows(diff.regions.len(), MAX_ROWS, "more region");
    titled("Your regions: the mean rank's time, and how often all ranks entered them", rows, more)
}

fn counts(diff: &Diff) -> Vec<String> {
    let steady: Vec<_> = diff.counts.iter().filter(|one| !one.depends_on_timing).collect();
    let whose = if diff.scaling.is_some() { "per rank" } else { "summed over ranks" };
    if steady.is_empty() {
        let but = if diff.counts.is_empty() { "" } else { ", but for polls and waits that depend on timing" };
        return vec![format!("MPI and thread calls and their bytes, {whose}, are the same{but}.")];
    }
    let rows = steady.iter().take(MAX_ROWS).map(|one: &&CountChange| {
        let cells = |metric, before: u64, after: u64| {
            let ranks = |side: &Side| side.ranks.filter(|_| diff.scaling.is_some()).map_or(1.0, f64::from);
            let [before, after] = [before as f64 / ranks(&diff.before), after as f64 / ranks(&diff.after)].map(Some);
            [amount(metric, before), amount(metric, after), change(metric, before, after)]
        };
        let calls = cells(Metric::Count, one.count_before, one.count_after);
        let bytes = cells(Metric::Bytes, one.bytes_before, one.bytes_after);
        [fit(one.function, 22)].into_iter().chain(calls).chain(bytes).collect()
    });
    let rows = table(&["function", "calls", "after", "change", "bytes", "after", "change"], &[0], rows);
    let title = format!("Changes in calls and bytes, {whose}, largest first");
    let paths = steady.iter().map(|one| path_line(&one.path));
    titled(&title, with_details(rows, paths), more_rows(steady.len(), MAX_ROWS, "more path"))
}

fn metrics(diff: &Diff) -> Vec<String> {
    let is_helper = |metric| matches!(metric, Metric::SpareCoreSeconds | Metric::WorkSeconds);
    let shown = diff
        .metrics
        .iter()
        .filter(|one| !is_helper(one.metric))
        .filter(|one| one.before.unwrap_or(0.0) + one.after.unwrap_or(0.0) > 0.0);
    let rows = shown.map(|one| {
        let [before, after] = [one.before, one.after].map(|value| amount(one.metric, value));
        vec![words::label(one.metric).to_owned(), before, after, change(one.metric, one.before, one.after)]
    });
    let title = "The whole run. Times and memory are those of the rank with the most";
    chain([title.to_owned()], table(&words::COLUMNS[..4], &[0], rows)).collect()
}
