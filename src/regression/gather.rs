//! Sorts all the runs of a trace by program and size, and sets aside those that cannot be compared.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::warning::Warning;
use ranktrace_hang::RunState;
use ranktrace_symbols::Lack;
use ranktrace_trace::{Catalog, Member, Progress, Run, is_named_like_a_trace};

use crate::measure::{RunMetrics, builds};
use crate::metric::Metric;
use crate::remark::{Flaw, Remark};

/// All the runs of a trace.
#[derive(Debug, Default)]
pub struct TraceRuns {
    /// Sorted by name, then by size.
    pub programs: Vec<ProgramRuns>,
    /// What is wrong with the trace as a whole.
    pub errors: Vec<Remark>,
    pub notes: Vec<Remark>,
}

/// The runs of one program at one size.
#[derive(Debug, Default)]
pub struct ProgramRuns {
    pub program: String,
    pub ranks: Option<u32>,
    pub(crate) complete: Vec<RunMetrics>,
    /// There is one error for each incomplete run.
    pub errors: Vec<Remark>,
    pub notes: Vec<Remark>,
}

pub fn gather(catalog: &Catalog, progress: &dyn Progress) -> TraceRuns {
    let mut programs = BTreeMap::<_, (ProgramRuns, Vec<&[String]>)>::new();
    let mut helpers = 0;
    for (number, run) in (1..).zip(&catalog.runs) {
        if is_helper(run, catalog) {
            helpers += 1;
            continue;
        }
        let report = Report::of(run, progress);
        let measured = RunMetrics::of(&report);
        let (program, ranks) = (measured.program.clone(), measured.ranks);
        let empty = (ProgramRuns { program: program.clone(), ranks, ..ProgramRuns::default() }, Vec::new());
        let (runs, arguments) = programs.entry((program, ranks)).or_insert(empty);
        arguments.push(run.command().get(1..).unwrap_or_default());
        let nameless = |warning: &Warning| matches!(warning, Warning::Symbols(found) if found.lack <= Lack::SameFile);
        if report.run.warnings.iter().any(nameless) && runs.notes.is_empty() {
            runs.notes.push(Remark::UnnamedFrames);
        }
        match flaw(run, &report) {
            Some(flaw) => runs.errors.push(Remark::IncompleteRun(number, flaw)),
            None => runs.complete.push(measured),
        }
    }
    let programs = programs.into_values().map(|(mut runs, arguments)| {
        runs.notes.extend((!arguments.iter().all_equal()).then_some(Remark::ArgumentsDiffer));
        runs.notes.extend((builds(&runs.complete).len() > 1).then_some(Remark::Rebuilt));
        runs
    });
    let unread = catalog.skipped.iter().filter(|fault| is_named_like_a_trace(&fault.path));
    let errors = Some(unread.count()).filter(|&files| files > 0).map(Remark::UnreadableFiles);
    let notes = (helpers > 0).then_some(Remark::HelpersLeftOut(helpers));
    TraceRuns { programs: programs.collect(), errors: Vec::from_iter(errors), notes: Vec::from_iter(notes) }
}

impl TraceRuns {
    /// With the name of the program that it is about, if any.
    pub fn first_error(&self) -> Option<(Option<&str>, &Remark)> {
        let of_programs = self.programs.iter().find_map(|runs| Some((Some(&*runs.program), runs.errors.first()?)));
        self.errors.first().map(|error| (None, error)).or(of_programs)
    }

    /// The time of all its complete runs together.
    pub fn seconds(&self) -> f64 {
        self.programs
            .iter()
            .flat_map(|runs| &runs.complete)
            .fold(0.0, |sum, run| sum + run.metrics[&Metric::RunSeconds])
    }

    pub(crate) fn append(&mut self, later: Self) {
        let add = |own: &mut Vec<Remark>, more: Vec<Remark>| {
            own.extend(more.into_iter().filter(|it| !own.contains(it)).collect_vec())
        };
        add(&mut self.errors, later.errors);
        for runs in later.programs {
            let Some(own) =
                self.programs.iter_mut().find(|own| (&own.program, own.ranks) == (&runs.program, runs.ranks))
            else {
                self.programs.push(runs);
                continue;
            };
            own.complete.extend(runs.complete);
            add(&mut own.errors, runs.errors);
            add(&mut own.notes, runs.notes);
        }
    }
}

pub fn is_helper(run: &Run, catalog: &Catalog) -> bool {
    catalog.runs.iter().any(|job| helps(run, job))
}

/// Whether `run` is a tool that ran beside `job`, or that the same script started.
fn helps(run: &Run, job: &Run) -> bool {
    let root = |run: &Run| run.members.first().map(Member::root);
    // A rank that died before `MPI_Init` returned is a run without MPI too, and must be reported.
    let is_same = || run.command().first() == job.command().first();
    let overlaps = run.started_ns < job.ended_ns && job.started_ns < run.ended_ns;
    run.world_size().is_none() && job.world_size().is_some() && (overlaps || root(run) == root(job)) && !is_same()
}

fn flaw(run: &Run, report: &Report) -> Option<Flaw> {
    let summary = &report.run;
    // The ranks' children count in no metric, and one that ends by `exec` does not record its end.
    let has_silent_child = run.members.iter().any(|member| !member.is_rank() && !member.ended_normally());
    Some(match summary.state {
        _ if !summary.ranks_missing.is_empty() => Flaw::MissingRanks(summary.ranks_missing.clone()),
        _ if summary.warnings.iter().any(Warning::is_damage) => Flaw::DamagedFile,
        RunState::Running => Flaw::StillRunning,
        RunState::Finished if summary.lost_events > 0 => Flaw::LostEvents(summary.lost_events),
        RunState::Finished if summary.complete || (has_silent_child && run.world_size().is_some()) => return None,
        RunState::Finished => Flaw::MissingEnd,
        _ if run.members.iter().any(Member::outlived_its_trace) => Flaw::RecordingFailed,
        _ => Flaw::Died,
    })
}
