//! The program's own regions in baselines, checks, budgets and diffs.

use ranktrace_regression::*;
use ranktrace_render::regression::{check_text, diff_text, remark_text};

use super::job::*;
use crate::build::report;

const NOTHING: [&str; 0] = [];

/// Each of its ten steps has 40 ms of computation, of which these have the first part.
fn marked(regions: &[(&'static str, u64)]) -> Job {
    job().with(|job| job.regions = regions.to_vec())
}

fn against(before: &[(&'static str, u64)], after: &[(&'static str, u64)], rules: &str) -> Vec<String> {
    findings(&baseline(&five(&marked(before), 3)), &[marked(after)], rules)
}

#[test]
fn a_region_that_grows_regresses_although_the_run_does_not() {
    let before = [("assemble", 10), ("solve", 25)];
    assert_eq!(against(&before, &[("assemble", 11), ("solve", 24)], ""), NOTHING);
    let after = [("assemble", 20), ("solve", 15)];
    assert_eq!(against(&before, &after, ""), ["Regressed Seconds assemble", "Improved Seconds solve"]);
    assert_eq!(against(&before, &after, "ignore.regions = ['*l*']"), NOTHING);
    let text = check_text(&ruled(&baseline(&[marked(&before)]), &[marked(&after)], ""), false);
    assert!(text.contains("regressed: time in region assemble, 100 ms -> 200 ms (+100%)"), "{text}");
}

#[test]
fn on_busier_cores_a_longer_region_is_no_regression() {
    let slower = marked(&[("solve", 50)]).with(|job| job.preempted = 400);
    assert_eq!(findings(&baseline(&five(&marked(&[("solve", 25)]), 3)), &[slower], ""), NOTHING);
}

#[test]
fn a_region_that_is_entered_more_often_regresses() {
    assert_eq!(against(&[("solve", 20)], &[("solve", 10), ("solve", 10)], ""), ["Regressed Count solve"]);
}

#[test]
fn naming_a_phase_or_renaming_it_passes_with_a_note() {
    let outcome = ruled(&baseline(&[marked(&[("old", 20)])]), &[marked(&[("new", 20), ("more", 10)])], LENIENT);
    assert_eq!(outcome.verdict, Verdict::Pass);
    assert!(
        remark_text(&outcome.programs[0].notes[1]).contains("baseline has them (1), or only these runs (2)"),
        "{outcome:?}"
    );
}

#[test]
fn a_budget_may_be_for_a_region() {
    let budget = |rest: &str| against(&[("solve", 20)], &[("solve", 20)], &format!("[[budget]]\n{rest}"));
    assert_eq!(budget("figure = 'seconds'\nregion = 'sol*'\nmax = 0.21"), NOTHING);
    assert_eq!(budget("figure = 'seconds'\nregion = 'sol*'\nmax = 0.19"), ["Regressed Seconds sol*"]);
    assert_eq!(budget("figure = 'count'\nregion = 'solve'\nmax = 19"), ["Regressed Count solve"]);
    assert_eq!(budget("figure = 'count'\nregion = 'slove'\nmax = 99"), ["Inconclusive Count slove"]);
    assert_eq!(budget("figure = 'count'\nregion = 'fallback'\nmax = 0"), NOTHING);
    for wrong in ["figure = 'bytes'", "figure = 'run_seconds'", "figure = 'count'\npath = 'main'"] {
        let refusal = Rules::parse(&format!("[[budget]]\nregion = 'solve'\nmax = 1\n{wrong}")).unwrap_err();
        assert!(refusal.to_string().contains("`region`"), "{refusal}");
    }
}

#[test]
fn a_baseline_has_a_line_for_each_region() {
    let json = baseline_json(&[marked(&[("solve", 20)])]);
    let line = "{\"name\": \"solve\", \"count\": 20, \"seconds\": 0.2}";
    assert!(json.contains("\"ranktrace_baseline\": 3") && json.contains(line), "{json}");
    let twice = Baseline::parse(&json.replace(line, &format!("{line}, {line}"))).unwrap_err();
    assert!(twice.to_string().contains("the region solve is listed twice"), "{twice}");
}

#[test]
fn a_diff_shows_the_regions_that_changed_most() {
    let [before, after] = [[("a", 10), ("b", 5)], [("a", 9), ("b", 25)]].map(|all| report(&marked(&all).processes()));
    let diff = diff(&before, &after);
    assert_eq!(Vec::from_iter(diff.regions.iter().map(|one| (&*one.name, one.after))), [("b", 0.25), ("a", 0.09)]);
    let text = diff_text(&diff).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains(" b 50.0 ms 250 ms +400% 20 20 a 100 ms 90.0 ms -10% 20 20"), "{text}");
}
