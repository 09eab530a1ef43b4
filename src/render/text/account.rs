//! The split of all time by state, and the cores in use.

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_model::account::ThreadState;

use crate::terminal::paragraph;
use crate::units::{counted, percent, time};

const BAR_WIDTH: f64 = 24.0;
/// A state with less than this share of the time is not shown.
const LEAST_SHARE: f64 = 0.005;

pub(crate) fn state_name(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Computing => "computing",
        ThreadState::System => "in the kernel",
        ThreadState::Mpi => "MPI",
        ThreadState::OpenMp => "OpenMP",
        ThreadState::Lock => "locks and joins",
        ThreadState::Io => "file I/O",
        ThreadState::Idle => "idle",
        ThreadState::NoCore => "without a core",
        ThreadState::Tracer => "tracing",
        ThreadState::Unknown => "not measured",
    }
}

/// The sentence on the cores in use, and the title of the split.
pub(crate) fn heading(report: &Report) -> [String; 2] {
    let account = &report.account;
    let cores = account.cores.map_or(String::new(), |cores| format!(" of {cores}"));
    let cost = report.run.tracing.map(|cost| match 100.0 * cost.share {
        share @ ..9.95 => format!(" Tracing took {share:.1}% of the CPU time."),
        share => format!(" Tracing took {share:.0}% of the CPU time."),
    });
    let first = format!(
        "Cores in use: {:.1}{cores}, not counting waits in calls.{}",
        account.cores_in_use(),
        cost.unwrap_or_default()
    );
    let threads = account.time.iter().dedup_by(|a, b| (a.rank, a.pid, a.thread) == (b.rank, b.pid, b.thread));
    let [working, others] = [true, false].map(|is| threads.clone().filter(|row| row.is_working == is).count() as u64);
    let span = if report.run.setting.focus.from_ns.is_some() { "" } else { ", start-up included" };
    let working = if account.time.iter().any(|row| row.thread.is_none()) {
        "all threads".to_owned()
    } else {
        counted(working, "thread")
    };
    let whose = if report.run.setting.children.programs.is_empty() {
        "that hardly ran"
    } else {
        "of child processes or that hardly ran"
    };
    // One row stands for all the threads that came too late for rows of their own.
    let least = if threads.clone().any(|row| row.thread.is_none() && !row.is_working) { "at least " } else { "" };
    let others = if others == 0 { String::new() } else { format!(", without {least}{others} {whose}") };
    let title = format!("The time of {working} over {}{span}{others}:", time(account.seconds()));
    [first, title]
}

/// The states that are shown, by falling seconds, and the seconds of all states. `None` if the trace has no account.
pub(crate) fn states(report: &Report) -> Option<(Vec<(ThreadState, f64)>, f64)> {
    let states = report.account.by_state();
    let all: f64 = states.values().sum();
    let states = states.into_iter().filter(|(_, seconds)| *seconds >= LEAST_SHARE * all);
    (all > 0.0).then(|| (states.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect(), all))
}

pub(super) fn section(report: &Report) -> Vec<String> {
    let Some((states, all)) = states(report) else { return Vec::new() };
    let [first, title] = heading(report);
    let cells = states.into_iter().map(|(state, seconds)| {
        let bar = "#".repeat((BAR_WIDTH * seconds / all).round() as usize);
        format!("  {:<15} {:>4}  {bar:<24}", state_name(state), percent(seconds, all))
    });
    let lines = cells.collect_vec().chunks(2).map(|pair| pair.concat().trim_end().to_owned()).collect_vec();
    chain([paragraph("", &first), paragraph("", &title)], lines).collect()
}
