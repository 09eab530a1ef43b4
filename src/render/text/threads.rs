//! The tables of threads, of parallel regions, and of who woke whom.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::openmp::RegionRow;
use ranktrace_analysis::report::ThreadWaitRow;
use ranktrace_model::account::ThreadState;
use ranktrace_symbols::Frame;

use super::account::state_name;
use crate::lists::first_ranges;
use crate::places::{call_path, frames, short};
use crate::terminal::{fit, more_rows, more_time, paragraph, table, titled, with_details};
use crate::units::{count, percent, time};

const MAX_THREADS: usize = 8;
const MAX_STATES: usize = 5;
const MAX_REGIONS: usize = 6;
const MAX_WAITS: usize = 3;
/// A state or a wait with a smaller share of the time is left to the JSON.
const LEAST_SHARE: f64 = 0.01;
const NESTED: &str = "* It runs inside another region, whose time includes it. Its count and time are summed over the \
                      threads that begin it, and `threads` is the size of its largest team.";

/// Threads with the same number are taken together over the ranks.
pub(super) fn threads(report: &Report) -> Vec<String> {
    let mut threads = BTreeMap::<_, (Vec<&str>, BTreeMap<ThreadState, f64>)>::new();
    let owners = report.account.time.iter().filter(|row| row.is_working).map(|row| (row.thread, row.rank));
    let ranks = owners.unique().counts_by(|(thread, _)| thread);
    let has_ranks = !report.ranks.is_empty();
    for row in report.account.time.iter().filter(|row| row.is_working) {
        let (names, states) =
            threads.entry(((!has_ranks).then_some(row.pid), row.thread.is_none(), row.thread)).or_default();
        names.extend(row.name.as_deref().filter(|name| !names.contains(name)));
        *states.entry(row.state).or_default() += row.seconds / ranks[&row.thread] as f64;
    }
    let processes = threads.keys().map(|(pid, ..)| pid).dedup().count();
    if threads.len() <= processes {
        return Vec::new();
    }
    let by_state = report.account.by_state();
    let least = LEAST_SHARE * by_state.values().sum::<f64>();
    let states = by_state.iter().filter(|(_, seconds)| **seconds >= least).sorted_by(|a, b| b.1.total_cmp(a.1));
    let states = states.take(MAX_STATES).map(|(&state, _)| state).sorted().collect_vec();
    let work = |states: &BTreeMap<ThreadState, f64>| states.get(&ThreadState::Computing).copied().unwrap_or(0.0);
    let (all, mut shown) = (threads.len(), threads.into_iter().collect_vec());
    if all > MAX_THREADS {
        shown.sort_by(|a, b| work(&b.1.1).total_cmp(&work(&a.1.1)));
        shown.drain(MAX_THREADS - 2..all - 2);
    }
    let rows = shown.iter().map(|((pid, _, thread), (names, seconds))| {
        let life: f64 = seconds.values().sum();
        let number = thread.map_or("later".to_owned(), |thread| thread.to_string());
        let label = pid.filter(|_| processes > 1).map_or(number.clone(), |pid| format!("{pid}/{number}"));
        let shares = states.iter().map(|state| percent(seconds.get(state).copied().unwrap_or(0.0), life));
        chain([label, fit(names.first().unwrap_or(&""), 15), time(life)], shares).collect()
    });
    let header = chain(["thread", "name", "life"], states.iter().map(|&state| state_name(state))).collect_vec();
    let mean = if report.ranks.len() > 1 { ", as means over the ranks" } else { "" };
    let which = if all > MAX_THREADS { ": those that compute most and least" } else { "" };
    titled(
        &format!("Time by thread{mean}{which}"),
        table(&header, &[1], rows),
        more_rows(all, MAX_THREADS, "more thread"),
    )
}

/// A region is taken together over its callers.
pub(super) fn regions(report: &Report) -> Vec<String> {
    let rows = report
        .openmp
        .regions
        .iter()
        .filter(|row| !row.of_child)
        .into_group_map_by(|row| (row.site.as_ref().map(Frame::source), row.threads, row.nested));
    let ranks = report.ranks.len().max(1) as f64;
    let mean = |rows: &[&RegionRow], part: fn(&RegionRow) -> f64| rows.iter().map(|row| part(row)).sum::<f64>() / ranks;
    let regions = rows
        .into_iter()
        .sorted_by_key(|(site, _)| *site)
        .map(|(_, rows)| (mean(&rows, |row| row.seconds), &rows[0].site, rows));
    let regions = regions.sorted_by(|a, b| b.0.total_cmp(&a.0)).collect_vec();
    let lines = regions.iter().take(MAX_REGIONS).map(|(seconds, site, rows)| {
        let losses: [fn(&RegionRow) -> f64; 3] =
            [|it| it.imbalance_seconds, |it| it.lock_seconds, |it| it.overhead_seconds];
        let figures = [
            site.as_ref().map_or("(unknown)".to_owned(), |frame| short(frame, 42))
                + if rows[0].nested { " *" } else { "" },
            count(mean(rows, |row| row.count as f64).round() as u64),
            count(rows.iter().map(|row| row.threads.into()).max().unwrap_or(0)),
            time(*seconds),
        ];
        chain(figures, losses.map(|loss| percent(mean(rows, loss), *seconds))).collect()
    });
    let header = ["region", "count", "threads", "time", "imbalance", "locks", "overhead"];
    let mean = if ranks > 1.0 { ", as means over the ranks," } else { "," };
    let title = format!("Parallel regions{mean} with the share of their time that is lost to each cause");
    let has_nested = regions.iter().take(MAX_REGIONS).any(|(.., rows)| rows[0].nested);
    let outermost = |(seconds, _, rows): &(f64, _, Vec<&RegionRow>)| if rows[0].nested { 0.0 } else { *seconds };
    let notes =
        chain(more_time(&regions, MAX_REGIONS, "more region", outermost), has_nested.then(|| paragraph("  ", NESTED)));
    titled(&title, table(&header, &[0], lines), notes)
}

/// The waits that are for no lock, and that a known thread has ended.
pub(super) fn waits(report: &Report) -> Vec<String> {
    let rows = report.thread_waits.iter().filter(|row| !row.of_child && !row.is_lock && row.woken_by.is_some());
    let groups = rows.into_group_map_by(|row| (row.function.name(), &row.path, &row.waker_path));
    let groups = groups.into_iter().sorted_by_key(|&(key, _)| key);
    let groups = groups.map(|(_, rows)| (rows.iter().map(|row| row.seconds).sum::<f64>(), rows));
    let groups = groups.filter(|(seconds, _)| *seconds >= LEAST_SHARE * report.run.seconds);
    let groups = groups.sorted_by(|a, b| b.0.total_cmp(&a.0)).collect_vec();
    let shown = groups.iter().take(MAX_WAITS);
    let lines = shown.clone().map(|(seconds, rows)| {
        let waits = rows.iter().map(|row| row.count).fold(0, u64::saturating_add);
        let by = first_ranges(rows.iter().filter_map(|row| row.woken_by).sorted().dedup(), 3).0;
        vec![rows[0].function.name().to_owned(), count(waits), time(*seconds), by]
    });
    let details = shown.map(|(_, rows)| {
        let ThreadWaitRow { function, path, waker_path, .. } = rows[0];
        let how = if waker_path.is_empty() {
            "ended by the thread's exit".to_owned()
        } else {
            format!("ended from {}", frames(waker_path))
        };
        [format!("in {}", call_path(function.name(), path)), how].map(|text| paragraph("      ", &text)).into()
    });
    let lines = with_details(table(&["function", "waits", "time", "ended by thread"], &[0, 3], lines), details);
    titled("Waits for other threads", lines, more_time(&groups, MAX_WAITS, "more place", |it| it.0))
}
