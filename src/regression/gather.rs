//! Sorts all the runs of a trace by program and size, and sets aside those that cannot be compared.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::warning::Warning;
use ranktrace_hang::RunState;
use ranktrace_model::lists::name_ranks;
use ranktrace_symbols::Lack;
use ranktrace_trace::{Catalog, Member, Progress, Run};

use super::measure::Measured;
use super::reuse;

/// Its sentences quote nothing from the trace, so they can be posted as they are.
#[derive(Debug)]
pub struct Gathered {
    /// By name, then size.
    pub programs: Vec<Runs>,
    /// What is wrong with the trace as a whole.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

/// The runs of one program at one size.
#[derive(Debug, Default)]
pub struct Runs {
    pub program: String,
    pub ranks: Option<u32>,
    pub whole: Vec<Measured>,
    /// One for each of the other runs.
    pub errors: Vec<String>,
    pub notes: Vec<String>,
}

pub fn gather(catalog: &Catalog, progress: &dyn Progress) -> Gathered {
    let mut programs = BTreeMap::<_, (Runs, Vec<&[String]>)>::new();
    let mut helpers = 0;
    for (number, run) in (1..).zip(&catalog.runs) {
        if catalog.runs.iter().any(|job| helps(run, job)) {
            helpers += 1;
            continue;
        }
        let report = Report::totals(run, progress);
        let measured = Measured::of(&report);
        let (program, ranks) = (measured.program.clone(), measured.ranks);
        let (runs, arguments) = programs
            .entry((program.clone(), ranks))
            .or_insert_with(|| (Runs { program, ranks, ..Runs::default() }, Vec::new()));
        arguments.push(run.command().get(1..).unwrap_or_default());
        let nameless = |warning: &Warning| matches!(warning, Warning::Symbols(found) if found.lack <= Lack::SameFile);
        if report.run.warnings.iter().any(nameless) && runs.notes.is_empty() {
            runs.notes.push(NAMELESS.to_owned());
        }
        match flaw(run, &report) {
            Some(flaw) => runs.errors.push(format!("Run {number} is incomplete: {flaw}.")),
            None => runs.whole.push(measured),
        }
    }
    let programs = programs.into_values().map(|(mut runs, arguments)| {
        runs.notes.extend((!arguments.iter().all_equal()).then(|| MIXED.to_owned()));
        runs.notes.extend((reuse::builds(&runs.whole).len() > 1).then(|| REBUILT.to_owned()));
        runs
    });
    let unread = catalog.skipped.iter().filter(|fault| fault.path.extension().is_some_and(|end| end == "clog2"));
    let errors =
        Some(unread.count()).filter(|&files| files > 0).map(|files| format!("Unreadable trace files: {files}."));
    let notes = (helpers > 0).then(|| format!("Left out as helpers of an MPI job: runs without MPI ({helpers})."));
    Gathered { programs: programs.collect(), errors: Vec::from_iter(errors), notes: Vec::from_iter(notes) }
}

const NAMELESS: &str = "A binary is missing or was rebuilt after the run, so paths through it have no function names. \
                        Read the trace while the binaries are in place.";
const REBUILT: &str = "A binary was rebuilt between these runs. `run` adds to its directory, and every run there counts, \
                       so give each build a fresh one.";
const MIXED: &str = "These runs had different arguments, and are taken as repeats all the same. Give each case a trace \
                     directory and a baseline of its own.";

/// Whether `run` is a tool that ran beside `job`, or that the same script started.
fn helps(run: &Run, job: &Run) -> bool {
    let root = |run: &Run| run.members.first().map(Member::root);
    // A rank that died before `MPI_Init` returned is a run without MPI too, and must be heard of.
    let is_twin = || run.command().first() == job.command().first();
    let overlaps = run.started_ns < job.ended_ns && job.started_ns < run.ended_ns;
    run.world_size().is_none() && job.world_size().is_some() && (overlaps || root(run) == root(job)) && !is_twin()
}

/// Why the totals are not those of a whole run.
fn flaw(run: &Run, report: &Report) -> Option<String> {
    let summary = &report.run;
    // The ranks' children are in no figure, and one that ends by `exec` leaves no last word.
    let has_silent_child = run.members.iter().any(|member| !member.is_rank() && !member.ended_normally());
    Some(match summary.state {
        _ if !summary.ranks_missing.is_empty() => {
            format!("there is no trace of {}", name_ranks(summary.ranks_missing.iter().copied()))
        }
        _ if summary.warnings.iter().any(|warning| matches!(warning, Warning::Damage(_))) => "a file is damaged".into(),
        RunState::Running => "it is still running".into(),
        RunState::Finished if summary.lost_events > 0 => format!("events were dropped ({})", summary.lost_events),
        RunState::Finished if summary.complete || (has_silent_child && run.world_size().is_some()) => return None,
        RunState::Finished => "the end of a process is missing".into(),
        _ if summary.setting.outlived_its_trace => "its recording failed".into(),
        _ => "it was killed, crashed or aborted".into(),
    })
}
