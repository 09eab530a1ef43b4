//! Finds each program's entry in a baseline, and gives the verdicts.

use std::cmp::Reverse;

use crate::baseline::Baseline;
use crate::calls::{PathRow, is_mpi_work};
use crate::compare::compare;
use crate::gather::{ProgramRuns, TraceRuns};
use crate::measure::RunMetrics;
use crate::metric::Metric;
use crate::program::Program;
use crate::remark::Remark;
use crate::reuse;
use crate::rules::{Budget, Pattern, Rules};
use crate::verdict::{CheckResult, Comparison, ProgramResult, Verdict};

pub fn check(baseline: &Baseline, trace: &TraceRuns, rules: &Rules) -> CheckResult {
    check_against(baseline, None, trace, rules)
}

/// `partners` are the runs that the baseline was learned from, if each was made together with one of the trace's.
pub(crate) fn check_against(
    baseline: &Baseline,
    partners: Option<&TraceRuns>,
    trace: &TraceRuns,
    rules: &Rules,
) -> CheckResult {
    let mut expected: Vec<_> = baseline.programs.iter().filter(|one| !rules.ignore.has_program(&one.program)).collect();
    let found: Vec<_> = trace.programs.iter().filter(|runs| !rules.ignore.has_program(&runs.program)).collect();
    let is_only_one = expected.len() == 1 && found.len() == 1;
    let mut entries = vec![None; found.len()];
    // Equal names and sizes go first, so that no entry is taken from the runs that it is meant for.
    for strictness in 0..3 {
        for (runs, entry) in found.iter().zip(&mut entries).filter(|(_, entry)| entry.is_none()) {
            let fits = |one: &&Program| {
                let is_named = one.program == runs.program;
                [is_named && one.size() == runs.ranks, is_named, is_only_one][strictness]
            };
            *entry = expected.iter().position(fits).map(|at| expected.remove(at));
        }
    }
    // A mistyped name must not switch a budget off. Such budgets are listed with the first program.
    let is_unused = |budget: &&Budget| {
        let is_ignored = budget.program.as_ref().is_some_and(|pattern| rules.ignore.has_program(&pattern.text()));
        !is_ignored && !trace.programs.iter().any(|runs| budget.applies_to(&runs.program))
    };
    let mut unused: Vec<_> = rules.budgets().filter(is_unused).map(Budget::unused).collect();
    let compared = found.iter().zip(entries).map(|(runs, entry)| {
        let is_its =
            |runs: &&ProgramRuns| entry.is_some_and(|it| (&it.program, it.size()) == (&runs.program, runs.ranks));
        let partners = partners.and_then(|all| all.programs.iter().find(is_its)).map(|runs| &runs.complete[..]);
        let mut outcome = check_program(entry, (runs, partners), rules, std::mem::take(&mut unused));
        outcome.notes.extend(entry.is_none().then(|| why_unknown(baseline, runs)));
        outcome
    });
    let mut programs: Vec<_> = compared.chain(expected.into_iter().map(missing)).collect();
    programs.sort_by(|a, b| (b.verdict, &a.program, a.ranks).cmp(&(a.verdict, &b.program, b.ranks)));

    let mut errors = trace.errors.clone();
    errors.extend(programs.is_empty().then_some(Remark::AllProgramsIgnored));
    let worst = programs.iter().map(|program| program.verdict).max();
    let verdict = worst.filter(|_| errors.is_empty()).unwrap_or(Verdict::Error);
    let notes = trace.notes.iter().cloned().chain(idle_patterns(baseline, trace, rules)).collect();
    CheckResult { verdict, errors, notes, programs, is_paired: partners.is_some() }
}

/// A pattern that fits nothing is mostly mistyped, or left over.
fn idle_patterns(baseline: &Baseline, trace: &TraceRuns, Rules { ignore, .. }: &Rules) -> impl Iterator<Item = Remark> {
    let runs = trace.programs.iter().filter_map(|runs| Program::learn(&runs.complete));
    let all: Vec<_> = baseline.programs.iter().cloned().chain(runs).collect();
    let idle = |patterns: Vec<&Pattern>, fits: fn(&Pattern, &Program) -> bool| {
        patterns.into_iter().filter(|pattern| !all.iter().any(|program| fits(pattern, program))).count()
    };
    let counts = [
        ("programs", idle(ignore.programs.iter().collect(), |pattern, it| pattern.matches(&it.program))),
        (
            "functions",
            idle(ignore.functions.iter().map(|it| &it.0).collect(), |pattern, it| {
                it.calls.iter().any(|row| pattern.matches(row.function.name()))
            }),
        ),
        (
            "paths",
            idle(ignore.paths.iter().collect(), |pattern, it| {
                it.calls.iter().any(|row| pattern.is_on(&row.path))
                    || it.functions.keys().any(|name| pattern.matches(name))
            }),
        ),
        (
            "regions",
            idle(ignore.regions.iter().collect(), |pattern, it| {
                it.user_regions.iter().chain(&it.openmp).any(|row| pattern.matches(&row.name))
            }),
        ),
    ];
    counts.into_iter().filter(|&(_, count)| count > 0).map(|(key, count)| Remark::IgnoreFitsNothing(key, count))
}

fn why_unknown(baseline: &Baseline, runs: &ProgramRuns) -> Remark {
    match runs.ranks {
        _ if baseline.programs.iter().all(|entry| entry.program != runs.program) => Remark::NotInBaseline,
        None => Remark::NotInBaselineWithoutMpi,
        Some(_) => Remark::NotInBaselineAtThisSize,
    }
}

fn missing(entry: &Program) -> ProgramResult {
    ProgramResult {
        program: entry.program.clone(),
        ranks: entry.size(),
        verdict: Verdict::Error,
        baseline_runs: entry.runs.get(),
        errors: vec![Remark::NotInTrace],
        ..ProgramResult::default()
    }
}

/// Why these runs cannot be compared with the baseline's.
fn mismatch(before: &Program, runs: &ProgramRuns) -> Option<Remark> {
    let has_work = |calls: &[PathRow]| calls.iter().any(|row| is_mpi_work(row.function));
    let only_sets_up = !runs.complete.is_empty() && !runs.complete.iter().any(|run| has_work(&run.calls));
    match (before.size(), runs.ranks) {
        (Some(_), None) => Some(Remark::MpiOnlyInBaseline),
        (None, Some(_)) => Some(Remark::MpiOnlyInTrace),
        (Some(before), Some(after)) if before != after => Some(Remark::RanksDiffer { before, after }),
        _ => (has_work(&before.calls) && only_sets_up).then_some(Remark::OnlySetupCalls),
    }
}

fn check_program(
    before: Option<&Program>,
    (runs, partners): (&ProgramRuns, Option<&[RunMetrics]>),
    rules: &Rules,
    unused: Vec<Comparison>,
) -> ProgramResult {
    let (mut errors, mut notes, mut comparisons) = (runs.errors.clone(), runs.notes.clone(), Vec::new());
    let mismatch = before.and_then(|before| mismatch(before, runs));
    if mismatch.is_none() {
        comparisons = compare(before, (&runs.complete, partners), rules, &mut notes);
        if partners.is_none() {
            reuse::add_latest_regressions(&mut comparisons, before, &runs.complete, rules);
        }
        let has_counts = comparisons.iter().any(|one| one.exact && one.verdict == Verdict::Regressed);
        notes.extend(before.filter(|before| has_counts && before.runs.get() == 1).map(|_| Remark::BaselineOfOneRun));
    }
    comparisons.extend(unused);
    errors.extend(mismatch);
    comparisons.sort_by(|a, b| {
        let order = |one: &Comparison| (Reverse(one.verdict), !one.budget, weight(one.metric));
        let change = |one: &Comparison| (one.after.unwrap_or(0.0) - one.before.unwrap_or(0.0)).abs();
        order(a).cmp(&order(b)).then(change(b).total_cmp(&change(a)))
    });
    let least = if before.is_some() { Verdict::Pass } else { Verdict::Inconclusive };
    let worst = comparisons.iter().map(|comparison| comparison.verdict).fold(least, Verdict::max);
    ProgramResult {
        program: runs.program.clone(),
        ranks: runs.ranks,
        verdict: if errors.is_empty() { worst } else { Verdict::Error },
        runs: runs.complete.len() as u32,
        baseline_runs: before.map_or(0, |before| before.runs.get()),
        errors,
        notes,
        comparisons,
    }
}

/// The order of metrics in a result. Causes come before their symptoms: waiting in a call is mostly the result of
/// something else.
fn weight(metric: Metric) -> (bool, bool, Metric) {
    (
        !matches!(metric, Metric::MpiErrors | Metric::FunctionShare),
        matches!(metric, Metric::Seconds | Metric::RunSeconds | Metric::MpiShare),
        metric,
    )
}
