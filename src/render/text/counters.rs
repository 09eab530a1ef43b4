//! The totals of counters, and what qualifies all counts.

use std::collections::{BTreeMap, BTreeSet};

use ranktrace_analysis::Report;
use ranktrace_analysis::place::Phase;
use ranktrace_analysis::report::Summary;
use ranktrace_analysis::usage::CounterRow;
use ranktrace_analysis::usage::summary::ProcessSummary;
use ranktrace_analysis::warning::Warning;
use ranktrace_hang::RunState;
use ranktrace_model::usage::{CacheLevel, Refusal};

use super::rates::{RATES, Rate};
use crate::lists::{applicable, beyond, name_ranks, name_some};
use crate::refusal;
use crate::terminal::{fit, paragraph, table, titled};
use crate::units::{count, time};
use crate::warnings::warning_text;

const MAX_OTHERS: usize = 8;
const MAX_NAMES: usize = 6;
const PERF_OFF: &str = "The run had `--counters none`, so there are no CPU times by rank, hot spots or kernel times. \
                        `report --stat cpu` has each process's CPU time.";
const UNFINISHED: &str = "CPU times, hot spots and counts end where each process last saved them.";
const APPORTIONED: &str = "Page faults and other counts are shared out between calls and computation by their samples. To read \
     them exactly, use `run --counters-at calls`.";

const OWN_PART: &str = "Counts include the tracer's own instructions: some thousands for each call or region.";

fn is_split_exactly(summaries: &[ProcessSummary]) -> bool {
    summaries.iter().all(|summary| summary.is_split_exactly || summary.counts.is_empty())
}

/// The instructions, and the counters that no other table shows.
pub(super) fn others(report: &Report, summaries: &[ProcessSummary]) -> Vec<String> {
    let mut sums = BTreeMap::<&str, [f64; 3]>::new();
    for summary in summaries {
        let in_rate = |name: &str| {
            let mut rates = RATES.iter().filter(|rate| [rate.counter, rate.per].contains(&name));
            name != "instructions" && rates.any(|rate| summary.ratio(None, rate.counter, rate.per).is_some())
        };
        let in_cpu_table = |name: &str| ["task-clock", "page-faults"].contains(&name) && summary.cpu().is_some();
        for (name, counts) in summary.counts.iter().filter(|(name, _)| !in_rate(name) && !in_cpu_table(name)) {
            let sums = sums.entry(name).or_default();
            *sums = [sums[0] + counts.total(), sums[1] + counts.of(Phase::Compute), sums[2] + counts.of(Phase::Mpi)];
        }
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
    let title = format!("Counters, summed over {}", if report.ranks.is_empty() { "threads" } else { "ranks" });
    let more =
        beyond(sums.len(), MAX_OTHERS).map(|more| format!("  {} more; --json has every row.", count(more as u64)));
    titled(&title, table(&["counter", "total", "computing", "in MPI"][..=columns], &[0], rows), more)
}

/// How the figures were measured, and which could not be.
pub(super) fn notes(report: &Report) -> Vec<String> {
    let rows = || report.usage.counters.iter().filter(|row| !row.owner.of_child);
    let names = |test: &dyn Fn(&CounterRow) -> bool| {
        let names: BTreeSet<&str> = rows().filter(|row| test(row)).map(|row| &*row.name).collect();
        (!names.is_empty()).then(|| name_some(names.iter().map(|name| fit(name, 31)), MAX_NAMES, ", "))
    };
    let is_off = report.usage.processes.iter().any(|row| row.is_perf_off && !row.owner.of_child);
    let mut notes = Vec::from_iter(is_off.then(|| PERF_OFF.to_owned()));
    let causes: BTreeSet<Refusal> = rows().filter_map(|row| row.unavailable).collect();
    for cause in causes.into_iter().filter(|&cause| cause != Refusal::Off).take(MAX_NAMES) {
        let is_refused = |row: &CounterRow| row.unavailable == Some(cause);
        let lacks = |rate: &Rate| rows().any(|row| &*row.name == rate.counter && is_refused(row));
        let what = match rows().all(is_refused) {
            true => "Counters".to_owned(),
            false if RATES.iter().all(lacks) => "Hardware counters".to_owned(),
            false => format!("Counts of {}", names(&is_refused).unwrap_or_default()),
        };
        let ranks: BTreeSet<u32> = rows().filter(|row| is_refused(row)).map(|row| row.owner.rank).collect();
        let is_everywhere = rows().all(|row| ranks.contains(&row.owner.rank));
        let whose = if is_everywhere { String::new() } else { format!(" on {}", name_ranks(ranks)) };
        notes.push(format!("{what} are unavailable{whose}: {}", refusal::explain(cause)));
    }
    let omissions = report.run.warnings.iter().filter(|warning| matches!(warning, Warning::Usage(_)));
    notes.extend(omissions.map(warning_text));
    notes.extend(applicable([
        (report.run.state != RunState::Finished && rows().any(|row| row.value.is_some()), UNFINISHED),
        (rows().any(|row| row.apportioned && row.region.phase() != Phase::Unknown), APPORTIONED),
        (rows().any(|row| !row.apportioned && &*row.name == "instructions" && row.value.is_some()), OWN_PART),
    ]));
    notes.extend(
        names(&|row| row.scaled)
            .map(|names| format!("These counters ran for only part of the time, and are scaled up: {names}.")),
    );
    notes.extend(names(&|row| row.user_only).map(|names| format!("These counters leave out the kernel: {names}.")));
    let caches: BTreeSet<_> = report.usage.processes.iter().filter_map(|row| row.missed_cache).collect();
    let caches = caches
        .iter()
        .map(|cache| match cache {
            CacheLevel::L1 => "the L1 data cache",
            CacheLevel::L2 => "the L2 cache",
            CacheLevel::Last => "the last-level cache",
        })
        .collect::<Vec<_>>();
    notes.extend(
        (!caches.is_empty()).then(|| format!("On this processor, cache misses are those of {}.", caches.join(" or "))),
    );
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
