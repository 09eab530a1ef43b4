//! A check names the function whose share of the work has grown.

use ranktrace_regression::{Baseline, Metric, Rules, Verdict, check};

use super::call_tree::{computing, job};
use super::job::gathered;

/// The functions that have regressed against five runs, in which `advect` takes 1,400 ms and `diffuse` 600.
fn regressed(stacks: &[(&str, i64)]) -> Vec<String> {
    let before = job(2, &computing(&[("main;step;advect", 1400), ("main;step;diffuse", 600)]));
    let mut baseline = Baseline::learn(&gathered(&before));
    baseline.programs[0].runs = 5.try_into().unwrap();
    let outcome = check(&baseline, &gathered(&job(2, &computing(stacks))), &Rules::default());
    assert_ne!(outcome.verdict, Verdict::Error, "{outcome:?}");
    let rows = outcome.programs[0].comparisons.iter();
    let rows = rows.filter(|row| row.metric == Metric::FunctionShare && row.verdict == Verdict::Regressed);
    rows.map(|row| row.function.clone().unwrap()).collect()
}

#[test]
fn a_function_that_grows_is_named_and_not_its_callers() {
    // With the smaller growth, neither the share nor the time is certain by itself.
    for ms in [850, 1500] {
        assert_eq!(regressed(&[("main;step;advect", 1400), ("main;step;diffuse", ms)]), ["diffuse"]);
    }
}

#[test]
fn a_slower_machine_a_faster_neighbour_or_a_new_name_is_no_growth() {
    for [advect, diffuse] in [[2100, 900], [400, 600]] {
        assert!(regressed(&[("main;step;advect", advect), ("main;step;diffuse", diffuse)]).is_empty());
    }
    assert!(regressed(&[("main;step;advect", 1400), ("main;step;smooth", 600)]).is_empty());
}
