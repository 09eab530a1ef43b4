//! Finds each program's entry in a baseline, and gives the verdicts. What serializes is `check --json`.

use std::cmp::Reverse;
use std::num::NonZeroU32;

use serde::Serialize;

use super::baseline::Baseline;
use super::calls;
use super::figure::Figure;
use super::figures::Pair;
use super::gather::{Gathered, Runs};
use super::measure::Measured;
use super::program::Program;
use super::regions;
use super::reuse;
use super::rules::{Budget, Rules};

/// The verdict of a whole is the last, in this order, that any of its parts has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Improved,
    Inconclusive,
    Regressed,
    /// The runs cannot be compared with the baseline.
    Error,
}

/// Errors, notes and reasons are our own words. Only programs, functions, paths and regions are other people's.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub schema: u32,
    pub verdict: Verdict,
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    /// The worst first.
    pub programs: Vec<ProgramOutcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProgramOutcome {
    pub program: String,
    /// `None` without MPI.
    pub ranks: Option<u32>,
    pub verdict: Verdict,
    /// The whole ones.
    pub runs: u32,
    pub baseline_runs: u32,
    pub errors: Vec<String>,
    pub notes: Vec<String>,
    /// The worst first.
    pub comparisons: Vec<Comparison>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub figure: Figure,
    /// `None` for a figure of the whole run. A budget has its patterns here and in `path`.
    pub function: Option<String>,
    pub path: Option<Vec<String>>,
    /// One of the program's own, or a budget's pattern.
    pub region: Option<String>,
    pub verdict: Verdict,
    /// Means over the runs. Only a budget can lack one.
    pub before: Option<f64>,
    pub after: Option<f64>,
    /// Beyond this it has regressed.
    pub limit: Option<f64>,
    /// It is a count that never varied in the baseline.
    pub exact: bool,
    pub budget: bool,
    /// With so many runs, in the baseline too, a change of this size would be certain.
    pub runs_needed: Option<u32>,
    /// Why the verdict is not what the limit alone would give.
    pub reason: Option<&'static str>,
    /// The rank with the most in the latest run, if the figure is one rank's and got worse.
    pub rank: Option<u32>,
    pub causes: Vec<Cause>,
}

/// What grew most: a call path, a function that computes, or a region between two calls.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    pub figure: Figure,
    pub function: Option<String>,
    pub path: Option<Vec<String>>,
    pub region: Option<String>,
    pub before: f64,
    pub after: f64,
}

impl Cause {
    pub(super) const NONE: Self =
        Self { figure: Figure::Seconds, function: None, path: None, region: None, before: 0.0, after: 0.0 };
}

impl Comparison {
    pub(super) fn new(figure: Figure, verdict: Verdict, before: f64, after: f64) -> Self {
        Self {
            figure,
            function: None,
            path: None,
            region: None,
            verdict,
            before: Some(before),
            after: Some(after),
            limit: None,
            exact: false,
            budget: false,
            runs_needed: None,
            reason: None,
            rank: None,
            causes: Vec::new(),
        }
    }

    pub(super) const EXCUSED: &'static str = "It is past its threshold, but these runs waited longer for cores.";

    /// Whether it passed only because the cores were busier than the baseline's.
    pub fn is_excused(&self) -> bool {
        self.reason == Some(Self::EXCUSED)
    }

    /// Takes a regression back to inconclusive, for a reason that more runs would not remove.
    pub(super) fn doubt(&mut self, reason: &'static str) {
        if self.verdict > Verdict::Improved {
            (self.verdict, self.reason, self.runs_needed) = (Verdict::Inconclusive, Some(reason), None);
        }
    }
}

impl ProgramOutcome {
    /// The number of runs that would settle all that more runs can.
    pub fn runs_needed(&self) -> Option<u32> {
        self.comparisons.iter().filter_map(|comparison| comparison.runs_needed).max()
    }
}

fn size(program: &Program) -> Option<u32> {
    program.ranks.map(NonZeroU32::get)
}

pub fn check(baseline: &Baseline, gathered: &Gathered, rules: &Rules) -> Outcome {
    let mut expected: Vec<_> = baseline.programs.iter().filter(|one| !rules.ignore.has_program(&one.program)).collect();
    let found: Vec<_> = gathered.programs.iter().filter(|runs| !rules.ignore.has_program(&runs.program)).collect();
    let is_only_one = expected.len() == 1 && found.len() == 1;
    let mut entries = vec![None; found.len()];
    // Equal names and sizes go first, so that no entry is taken from the runs that it is meant for.
    for strictness in 0..3 {
        for (runs, entry) in found.iter().zip(&mut entries).filter(|(_, entry)| entry.is_none()) {
            let fits = |one: &&Program| {
                let is_named = one.program == runs.program;
                [is_named && size(one) == runs.ranks, is_named, is_only_one][strictness]
            };
            *entry = expected.iter().position(fits).map(|at| expected.remove(at));
        }
    }
    // A mistyped name must not switch a budget off. Such budgets are listed with the first program.
    let budgets = rules.budget.iter().map(|budget| budget.get_ref());
    let is_unused = |budget: &&Budget| {
        let is_ignored = budget.program.as_ref().is_some_and(|pattern| rules.ignore.has_program(&pattern.text()));
        !is_ignored && !gathered.programs.iter().any(|runs| budget.applies_to(&runs.program))
    };
    let mut unused: Vec<_> = budgets.filter(is_unused).map(Budget::unused).collect();
    let compared = found.iter().zip(entries);
    let compared = compared.map(|(runs, entry)| {
        let mut outcome = check_program(entry, runs, rules, std::mem::take(&mut unused));
        outcome.notes.extend(entry.is_none().then(|| why_unknown(baseline, runs).to_owned()));
        outcome
    });
    let mut programs: Vec<_> = compared.chain(expected.into_iter().map(missing)).collect();
    programs.sort_by(|a, b| (b.verdict, &a.program, a.ranks).cmp(&(a.verdict, &b.program, b.ranks)));

    let mut errors = gathered.errors.clone();
    errors.extend(programs.is_empty().then(|| "The rules ignore every program, so nothing was compared.".to_owned()));
    let notes = gathered.notes.clone();
    let worst = programs.iter().map(|program| program.verdict).max();
    let verdict = worst.filter(|_| errors.is_empty()).unwrap_or(Verdict::Error);
    Outcome { schema: 1, verdict, errors, notes, programs }
}

fn why_unknown(baseline: &Baseline, runs: &Runs) -> &'static str {
    if baseline.programs.iter().all(|entry| entry.program != runs.program) {
        "It is not in the baseline. Make a new one to include it."
    } else if runs.ranks.is_none() {
        "The baseline has it only with MPI calls, and these runs have none. The program may have failed early."
    } else {
        "The baseline does not have it with this number of ranks. If these runs are left over, trace into a fresh \
         directory; if they are meant, make a new baseline."
    }
}

fn missing(entry: &Program) -> ProgramOutcome {
    ProgramOutcome {
        program: entry.program.clone(),
        ranks: size(entry),
        verdict: Verdict::Error,
        runs: 0,
        baseline_runs: entry.runs.get(),
        errors: vec!["It is in the baseline, but the trace has no run of it.".to_owned()],
        notes: Vec::new(),
        comparisons: Vec::new(),
    }
}

/// Why these runs are not of the same thing as the baseline's.
fn mismatch(before: &Program, runs: &Runs, after: Option<&Program>) -> Option<String> {
    let works = |side: &Program| side.calls.iter().any(|row| calls::is_mpi_work(&row.function));
    Some(match (size(before), runs.ranks) {
        (Some(_), None) => "The trace has no MPI calls, but the baseline has. The program may have failed early, or \
                            its calls escaped the hooks."
            .to_owned(),
        (None, Some(_)) => "The trace has MPI calls, but the baseline has none.".to_owned(),
        (Some(old), Some(new)) if old != new => format!(
            "The number of ranks is {new}, but {old} in the baseline. Run it as before, or make a new baseline; \
             `ranktrace diff` compares different sizes."
        ),
        _ if works(before) && after.is_some_and(|after| !works(after)) => {
            "The trace has no MPI calls but those that start and end MPI, and the baseline has. The program may have \
             given up early."
                .to_owned()
        }
        _ => return None,
    })
}

fn compare(before: Option<&Program>, runs: &[Measured], rules: &Rules, notes: &mut Vec<String>) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    let (Some(after), Some(latest)) = (&Program::learn(runs), runs.last()) else { return comparisons };
    let budgets = rules.budget.iter().map(|budget| budget.get_ref());
    let budgets = budgets.filter(|budget| budget.applies_to(&after.program));
    comparisons.extend(budgets.map(|budget| budget.compare(before, after)));
    if let Some(before) = before {
        let pair = Pair { before, after, latest, rules };
        notes.extend((before.program != after.program).then(|| "The baseline has it under another name.".into()));
        let judge = pair.judge(calls::varying(&pair) + regions::varying(&pair));
        comparisons.extend(calls::compare(&pair, &judge, notes));
        comparisons.extend(regions::compare(&pair, &judge, notes));
        comparisons.extend(pair.compare_figures(notes));
    }
    comparisons
}

fn check_program(before: Option<&Program>, runs: &Runs, rules: &Rules, unused: Vec<Comparison>) -> ProgramOutcome {
    let (mut errors, mut notes, mut comparisons) = (runs.errors.clone(), runs.notes.clone(), Vec::new());
    let mismatch = before.and_then(|before| mismatch(before, runs, Program::learn(&runs.whole).as_ref()));
    if mismatch.is_none() {
        comparisons = compare(before, &runs.whole, rules, &mut notes);
        reuse::unmask(&mut comparisons, &runs.whole, |latest| compare(before, latest, rules, &mut Vec::new()));
        notes.extend(before.and_then(|before| hint(before, &comparisons)));
    }
    comparisons.extend(unused);
    errors.extend(mismatch);
    comparisons.sort_by(|a, b| {
        let order = |one: &Comparison| (Reverse(one.verdict), !one.budget, weight(one.figure));
        let change = |one: &Comparison| (one.after.unwrap_or(0.0) - one.before.unwrap_or(0.0)).abs();
        order(a).cmp(&order(b)).then(change(b).total_cmp(&change(a)))
    });
    let least = if before.is_some() { Verdict::Pass } else { Verdict::Inconclusive };
    let worst = comparisons.iter().map(|comparison| comparison.verdict).fold(least, Verdict::max);
    ProgramOutcome {
        program: runs.program.clone(),
        ranks: runs.ranks,
        verdict: if errors.is_empty() { worst } else { Verdict::Error },
        runs: runs.whole.len() as u32,
        baseline_runs: before.map_or(0, |before| before.runs.get()),
        errors,
        notes,
        comparisons,
    }
}

/// Causes come before their symptoms: waiting in a call is mostly the result of something else.
fn weight(figure: Figure) -> (bool, Figure) {
    (matches!(figure, Figure::Seconds | Figure::RunSeconds | Figure::MpiShare), figure)
}

fn hint(before: &Program, comparisons: &[Comparison]) -> Option<String> {
    let has_counts = comparisons.iter().any(|one| one.exact && one.verdict == Verdict::Regressed);
    (before.runs.get() == 1 && has_counts).then(|| {
        "The baseline is one run, so all its counts are taken as exact. If some vary, make it from five.".to_owned()
    })
}
