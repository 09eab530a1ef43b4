//! The call trees of two runs. A sample stands for 5 ms on a core, and for 20 ms off it.

use ranktrace_model::Function;
use ranktrace_model::account::ThreadState::{Computing, Idle, NoCore};
use ranktrace_regression::{Diff, diff};
use ranktrace_render::regression as render;
use serde_json::Value;

use crate::build::{Recorded, rank, report};
use crate::spend::Spent::{self, Call, In};
use crate::spend::spend;

/// Ranks that all spend their time alike.
pub(super) fn job(ranks: u32, spent: &[Spent]) -> Vec<Recorded> {
    let ms = spent.iter().map(|&(In(.., ms) | Call(_, _, ms, _))| ms).sum();
    let mut ranks: Vec<_> = (0..ranks).map(|number| rank(number, ranks)).collect();
    ranks.iter_mut().for_each(|rank| spend(rank, [0, ms], &[spent]));
    ranks
}

pub(super) fn computing<'a>(stacks: &[(&'a str, i64)]) -> Vec<Spent<'a>> {
    stacks.iter().map(|&(path, ms)| In(Computing, path, ms)).collect()
}

fn between(before: &[Spent], after: &[Spent]) -> Diff {
    diff(&report(&job(2, before)), &report(&job(2, after)))
}

/// Each row's function and callers, and the milliseconds of its own change.
fn rows(diff: &Diff) -> Vec<String> {
    let functions = diff.call_tree.as_ref().unwrap().functions.iter();
    let row = |names: Vec<String>, seconds: f64| format!("{} {:+.0}", names.join(" < "), 1000.0 * seconds);
    functions.map(|one| row([vec![one.function.clone()], one.path.clone()].concat(), one.own_excess)).collect()
}

#[test]
fn a_change_goes_to_the_deepest_function_that_holds_it_whatever_its_lines() {
    let before = computing(&[("main@5;step@9;solve;dot@20", 1000), ("main@6;output;dot@20", 1000)]);
    let after = computing(&[("main@7;step@11;solve;dot@25", 1800), ("main@8;output;dot@25", 1000)]);
    let diff = between(&before, &after);
    assert_eq!(rows(&diff), ["dot < solve < step < main +800"]);
    let json: Value = render::diff_json(&diff).unwrap().parse().unwrap();
    let row = &json["call_tree"][0];
    assert_eq!((&row["function"], &row["path"][0]), (&"dot".into(), &"solve".into()));
    let ms = ["before", "after", "excess", "own_excess"].map(|key| (1000.0 * row[key].as_f64().unwrap()).round());
    assert_eq!(ms, [1000.0, 1800.0, 800.0, 800.0]);
}

#[test]
fn a_change_that_is_spread_over_callees_goes_to_their_caller() {
    let parts: Vec<_> = (0..20).map(|part| format!("main;assemble;part{part}")).collect();
    let run = |ms| parts.iter().map(move |path| In(Computing, path, ms)).chain(computing(&[("main;solve", 2000)]));
    let diff = between(&Vec::from_iter(run(100)), &Vec::from_iter(run(130)));
    assert_eq!(rows(&diff), ["assemble < main +600"]);
}

#[test]
fn a_function_that_changes_a_little_under_each_of_many_callers_is_found() {
    let parts: Vec<_> = (0..20).map(|part| format!("main;part{part};pack;copy")).collect();
    let run = |ms| parts.iter().map(move |path| In(Computing, path, ms)).chain(computing(&[("main;solve", 2000)]));
    let diff = between(&Vec::from_iter(run(100)), &Vec::from_iter(run(130)));
    assert_eq!(rows(&diff), ["copy < pack < ... < main +600"]);
}

#[test]
fn changes_that_cancel_out_are_all_shown_and_none_counts_twice() {
    let before = computing(&[("main;solve", 1000), ("main;solve;dot", 1000), ("main;old", 1500)]);
    let after = computing(&[("main;solve", 1400), ("main;solve;dot", 1600), ("main;new", 500)]);
    let diff = between(&before, &after);
    assert_eq!(rows(&diff), ["old < main -1500", "dot < solve < main +600", "new < main +500", "solve < main +400"]);
    let text = render::diff_text(&diff);
    insta::assert_snapshot!(text.split("\n\n").find(|section| section.contains("call tree")).unwrap());
}

#[test]
fn a_change_within_the_sampling_error_is_left_out_unless_a_call_measured_it() {
    // On a core, the two ranks have 200 samples in each function. Three standard deviations are about 108 ms a rank.
    let run = |ms| computing(&[("main;a", ms), ("main;b", 1000 - ms)]);
    let within = between(&run(500), &run(590));
    assert_eq!(rows(&within), [""; 0]);
    assert!(render::diff_text(&within).contains("No function in the call tree changed"));
    assert_eq!(rows(&between(&run(500), &run(630))).len(), 2);

    let asleep = |ms| [In(Idle, "main;a", ms), In(Idle, "main;b", 1000 - ms)];
    assert_eq!(rows(&between(&asleep(500), &asleep(630))), [""; 0]);

    let calling = |ms| [In(Computing, "main;a", 1000), Call(Function::MPI_Allreduce, "main;a", ms, ms)];
    assert_eq!(rows(&between(&calling(10), &calling(40))), ["MPI_Allreduce < a < main +30"]);
}

#[test]
fn waits_for_a_core_and_the_start_of_mpi_are_no_change() {
    let run = |ms| [In(Computing, "main;solve", 1000), In(NoCore, "", ms), Call(Function::MPI_Init, "main", ms, 0)];
    assert_eq!(rows(&between(&run(10), &run(900))), [""; 0]);
}

#[test]
fn with_more_ranks_the_function_that_did_not_scale_is_named() {
    let run = |ranks, ms| report(&job(ranks, &computing(&[("main;solve", ms), ("main;mesh", 400)])));
    let diff = diff(&run(2, 4000), &run(8, 1000));
    assert_eq!(rows(&diff), ["mesh < main +300"]);
    assert!(render::diff_text(&diff).contains("What did not scale in the call tree"));
}

#[test]
fn there_is_no_call_tree_unless_both_runs_have_an_account() {
    let diff = diff(&report(&[rank(0, 1)]), &report(&job(1, &computing(&[("main", 1000)]))));
    assert!(!render::diff_text(&diff).contains("call tree"));
    assert_eq!(render::diff_json(&diff).unwrap().parse::<Value>().unwrap().get("call_tree"), Some(&Value::Null));
}

#[test]
fn a_functions_name_cannot_reach_the_terminal_or_widen_a_line() {
    let path = format!("main;{0}\x1b[2J;{0}\x1b[1m", "long".repeat(40));
    let text = render::diff_text(&between(&computing(&[(&path, 1000)]), &computing(&[(&path, 3000)])));
    assert!(text.contains("longlong") && !text.contains('\x1b'), "{text}");
    assert!(text.lines().all(|line| line.len() <= 100), "{text}");
}
