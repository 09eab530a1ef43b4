//! `check --json` and `diff --json`, whose keys are a promise.

use itertools::Itertools;
use ranktrace_regression::{CheckResult, Comparison, Diff, ProgramResult, TimeChange};
use serde::Serialize;

use super::diff::name_and_path;
use super::remarks::{rationale, texts};
use crate::object::{object, pretty};

const SCHEMA: u32 = 1;

pub fn check_json(CheckResult { verdict, errors, notes, programs, .. }: &CheckResult) -> serde_json::Result<String> {
    let (errors, notes, programs) = (texts(errors), texts(notes), programs.iter().map(program).collect_vec());
    pretty(&object! { schema: SCHEMA, verdict, errors, notes, programs })
}

fn program(one: &ProgramResult) -> impl Serialize {
    let ProgramResult { program, ranks, verdict, runs, baseline_runs, errors, notes, comparisons } = one;
    let (errors, notes, comparisons) = (texts(errors), texts(notes), comparisons.iter().map(comparison).collect_vec());
    object! { program, ranks, verdict, runs, baseline_runs, errors, notes, comparisons }
}

fn comparison(one: &Comparison) -> impl Serialize {
    let Comparison { function, path, region, verdict, before, after, limit, exact, budget, runs_needed, .. } = one;
    object! {
        figure: one.metric, function, path, region, verdict, before, after, limit, exact, budget, runs_needed,
        reason: one.reason.map(rationale), rank: one.rank, causes: &one.causes,
        detectable: one.detectable, error: &one.error,
    }
}

pub fn diff_json(diff: &Diff) -> serde_json::Result<String> {
    let Diff { before, after, scaling, counts, regions, .. } = diff;
    let times = diff.times.iter().map(|TimeChange { place, before, after, excess }| {
        let (function, path) = name_and_path(place);
        object! { function, path, before, after, excess }
    });
    let (figures, times) = (&diff.metrics, times.collect_vec());
    let call_tree = diff.call_tree.as_ref().map(|tree| &tree.functions);
    pretty(&object! { schema: SCHEMA, before, after, scaling, figures, times, counts, regions, call_tree })
}
