//! The rates that hardware counters give, the totals of any other counters, and what qualifies them.

use std::collections::{BTreeMap, BTreeSet};

use ranktrace_analysis::Report;
use ranktrace_analysis::place::Phase;
use ranktrace_analysis::report::Summary;
use ranktrace_analysis::usage::CounterRow;
use ranktrace_analysis::usage::summary::ProcessSummary;
use ranktrace_analysis::warning::Warning;
use ranktrace_hang::RunState;
use ranktrace_model::usage::Refusal;

use super::by_rank::{self, Column};
use crate::lists::name_ranks;
use crate::refusal;
use crate::terminal::{fit, paragraph, table};
use crate::units::{count, time};
use crate::warnings::warning_text;

struct Rate {
    name: &'static str,
    counter: &'static str,
    per: &'static str,
    show: fn(f64) -> String,
}

const RATES: [Rate; 4] = [
    Rate { name: "IPC", counter: "instructions", per: "cycles", show: |rate| format!("{rate:.2}") },
    Rate { name: "cache misses", counter: "cache-misses", per: "cache-references", show: share },
    Rate { name: "branch misses", counter: "branch-misses", per: "branches", show: share },
    Rate { name: "clock", counter: "cycles", per: "task-clock", show: |per_ns| format!("{per_ns:.2} GHz") },
];
const MAX_OTHERS: usize = 8;
const MAX_NAMES: usize = 6;
const PERF_OFF: &str = "The run had `--counters none`, so there are no CPU times by rank, hot spots or kernel times. \
                        `report --stat cpu` has each process's CPU time.";

fn share(rate: f64) -> String {
    format!("{:.1}%", 100.0 * rate)
}

/// Computation and MPI get rows of their own only where the counts were split between them exactly.
pub(super) fn rates(report: &Report, summaries: &[ProcessSummary]) -> Vec<String> {
    let known = |rate: &&Rate| summaries.iter().any(|summary| summary.ratio(None, rate.counter, rate.per).is_some());
    let rates: Vec<_> = RATES.iter().filter(known).collect();
    if rates.is_empty() {
        return Vec::new();
    }
    let columns = |phase| {
        let column = |rate: &&Rate| {
            Column::new(rate.name, rate.show, summaries, |summary| summary.ratio(phase, rate.counter, rate.per))
        };
        rates.iter().map(column).collect::<Vec<_>>()
    };
    if !is_split_exactly(summaries) {
        let mut lines = by_rank::section("Hardware rates", report, summaries, columns(None));
        lines.extend((!report.ranks.is_empty()).then(|| {
            paragraph(
                "  ",
                "These include spinning in MPI. `run --counters-at calls` keeps it apart, unless counts are scaled.",
            )
        }));
        return lines;
    }
    let mut sides = vec![("computing", columns(Some(Phase::Compute)))];
    sides.extend((!report.ranks.is_empty()).then(|| ("in MPI", columns(Some(Phase::Mpi)))));
    let shown = by_rank::shown(summaries);
    let rows = sides.iter().flat_map(|(name, columns)| {
        shown.iter().enumerate().map(move |(line, &at)| {
            let name = if line == 0 { *name } else { "" };
            [name.to_owned()].into_iter().chain(by_rank::row(report, summaries, columns, at)).collect()
        })
    });
    let header: Vec<_> = ["", by_rank::heading(report)].into_iter().chain(rates.iter().map(|rate| rate.name)).collect();
    [by_rank::title("Hardware rates", report, summaries)].into_iter().chain(table(&header, &[0], rows)).collect()
}

fn is_split_exactly(summaries: &[ProcessSummary]) -> bool {
    summaries.iter().all(|summary| summary.is_split_exactly || summary.counts.is_empty())
}

/// The counters that no other table shows.
pub(super) fn others(report: &Report, summaries: &[ProcessSummary]) -> Vec<String> {
    let mut sums = BTreeMap::<&str, [f64; 3]>::new();
    for summary in summaries {
        let in_rate = |name: &str| {
            let mut rates = RATES.iter().filter(|rate| [rate.counter, rate.per].contains(&name));
            rates.any(|rate| summary.ratio(None, rate.counter, rate.per).is_some())
        };
        let in_cpu_table = |name: &str| ["task-clock", "page-faults"].contains(&name) && summary.cpu().is_some();
        for (name, counts) in summary.counts.iter().filter(|(name, _)| !in_rate(name) && !in_cpu_table(name)) {
            let sums = sums.entry(name).or_default();
            *sums = [sums[0] + counts.total(), sums[1] + counts.of(Phase::Compute), sums[2] + counts.of(Phase::Mpi)];
        }
    }
    if sums.is_empty() {
        return Vec::new();
    }
    let columns = match is_split_exactly(summaries) {
        false => 1,
        true if report.ranks.is_empty() => 2,
        true => 3,
    };
    let rows = sums.iter().take(MAX_OTHERS).map(|(&name, sums)| {
        let show = |&sum: &f64| if name == "cpu-clock" { time(sum / 1e9) } else { count(sum as u64) };
        [fit(name, 31)].into_iter().chain(sums[..columns].iter().map(show)).collect()
    });
    let mut lines =
        vec![format!("Counters, summed over {}", if report.ranks.is_empty() { "threads" } else { "ranks" })];
    lines.extend(table(&["counter", "total", "computing", "in MPI"][..=columns], &[0], rows));
    if sums.len() > MAX_OTHERS {
        lines.push(format!("  {} more; --json has every row.", count((sums.len() - MAX_OTHERS) as u64)));
    }
    lines
}

/// How the figures were measured, and which could not be.
pub(super) fn notes(report: &Report) -> Vec<String> {
    let rows = || report.usage.counters.iter().filter(|row| !row.owner.of_child);
    let names = |test: &dyn Fn(&CounterRow) -> bool| {
        let names: BTreeSet<&str> = rows().filter(|row| test(row)).map(|row| &*row.name).collect();
        let mut list: Vec<_> = names.iter().take(MAX_NAMES).map(|name| fit(name, 31)).collect();
        list.extend((names.len() > MAX_NAMES).then(|| format!("{} more", names.len() - MAX_NAMES)));
        (!list.is_empty()).then(|| list.join(", "))
    };
    let mut notes = Vec::new();
    if report.usage.processes.iter().any(|row| row.is_perf_off && !row.owner.of_child) {
        notes.push(PERF_OFF.to_owned());
    }
    let causes: BTreeSet<Refusal> = rows().filter_map(|row| row.unavailable).collect();
    for cause in causes.into_iter().filter(|&cause| cause != Refusal::Off).take(MAX_NAMES) {
        let refused = |name: &str| rows().any(|row| &*row.name == name && row.unavailable == Some(cause));
        let what = match rows().all(|row| row.unavailable == Some(cause)) {
            true => "Counters".to_owned(),
            false if RATES.iter().all(|rate| refused(rate.counter)) => "Hardware counters".to_owned(),
            false => format!("Counts of {}", names(&|row| row.unavailable == Some(cause)).unwrap_or_default()),
        };
        let ranks: BTreeSet<u32> =
            rows().filter(|row| row.unavailable == Some(cause)).map(|row| row.owner.rank).collect();
        let whose = match rows().all(|row| ranks.contains(&row.owner.rank)) {
            true => String::new(),
            false => format!(" on {}", name_ranks(ranks)),
        };
        notes.push(format!("{what} are unavailable{whose}: {}", refusal::explain(cause)));
    }
    let omissions = report.run.warnings.iter().filter(|warning| matches!(warning, Warning::Usage(_)));
    notes.extend(omissions.map(warning_text));
    if report.run.state != RunState::Finished && rows().any(|row| row.value.is_some()) {
        notes.push("CPU times, hot spots and counts end at each process's last checkpoint.".into());
    }
    if rows().any(|row| row.apportioned && row.region.phase() != Phase::Unknown) {
        notes
            .push("Counts are apportioned to regions by samples; `run --counters-at calls` reads them exactly.".into());
    }
    notes.extend(names(&|row| row.scaled).map(|names| format!("Scaled up from part of the time: {names}.")));
    notes.extend(names(&|row| row.user_only).map(|names| format!("User mode only, without the kernel: {names}.")));
    notes.extend(clock(&report.run));
    notes.iter().map(|note| paragraph("", note)).collect()
}

fn clock(run: &Summary) -> Option<String> {
    let resolution = match run.clock_resolution_seconds {
        Some(seconds @ ..1e-9) => format!("resolution {:.0} ps", seconds * 1e12),
        Some(seconds) => format!("resolution {}", time(seconds)),
        None => "resolution unknown".to_owned(),
    };
    Some(format!("Clock: {}, {resolution}.", fit(run.clock.as_ref()?, 40)))
}
