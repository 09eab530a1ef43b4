//! Verdicts and differences in each format.

use ranktrace_regression::*;
use ranktrace_render::regression as render;

use super::job::*;
use crate::build::report;

fn regressed() -> CheckResult {
    let worse = job().with(|job| (job.bytes, job.work[1], job.megabytes) = (2000, 540, 50));
    ruled(&baseline(&five(&job(), 3)), &[worse], "budget = [{ figure = 'count', function = 'MPI_All*', max = 10 }]")
}

fn between(before: &Job, after: &Job) -> Diff {
    diff(&report(&before.processes()), &report(&after.processes()))
}

#[test]
fn a_regression_for_people() {
    insta::assert_snapshot!(render::check_text(&regressed(), false));
}

#[test]
fn a_regression_for_a_pull_request() {
    insta::assert_snapshot!(render::markdown(&regressed(), false));
}

#[test]
fn a_regression_for_programs() {
    let mut outcome = regressed();
    outcome.programs[0].comparisons.retain(|one| one.metric == Metric::MessageBytes);
    insta::assert_snapshot!(render::check_json(&outcome).unwrap());
}

#[test]
fn junit_fails_what_the_exit_status_fails() {
    let counts = |outcome: &CheckResult, strict| {
        let xml = render::junit(outcome, strict).unwrap();
        assert!(render::is_junit(&xml));
        ["<failure", "<skipped", "<error"].map(|element| xml.matches(element).count())
    };
    assert_eq!(counts(&regressed(), false), [6, 3, 0]);
    assert_eq!(counts(&regressed(), true), [9, 0, 0]);
    assert_eq!(counts(&ruled(&baseline(&[job()]), &[job().with(|job| job.work.push(400))], ""), false), [0, 0, 1]);
}

#[test]
fn a_slowdown_that_busy_cores_may_explain_is_no_pass() {
    let text = |busy: Job| render::check_text(&ruled(&baseline(&five(&job(), 3)), &[busy], ""), false);
    let slower = text(job().with(|job| job.preempted = 400));
    assert!(
        slower.lines().any(|line| line.contains("run time") && line.ends_with("inconclusive: busy cores")),
        "{slower}"
    );
    assert!(!text(job().with(|job| job.preempted = 5)).contains("busy cores"));
}

/// The `function` of each row of times in the JSON.
fn places(diff: &Diff) -> Vec<String> {
    let json: serde_json::Value = render::diff_json(diff).unwrap().parse().unwrap();
    json["times"].as_array().unwrap().iter().map(|row| row["function"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_diff_puts_the_largest_change_first() {
    let after =
        job().with(|job| (job.work, job.in_mpi, job.sends) = (vec![300, 300], 70, vec![("halo", 1), ("dump", 3)]));
    let diff = between(&job(), &after);
    assert_eq!(places(&diff)[..2], ["solve", "MPI_Allreduce"]);
    insta::assert_snapshot!(render::diff_text(&diff));
}

#[test]
fn a_diff_of_sizes_shows_what_did_not_scale() {
    // The work scales perfectly. The 20 ms in MPI should have become 5, and became 45.
    let diff = between(&job(), &job().with(|job| (job.work, job.in_mpi, job.bytes) = (vec![100; 8], 45, 500)));
    assert_eq!((&*places(&diff)[0], diff.scaling.unwrap().ideal_speedup), ("MPI_Allreduce", 4.0));
    assert!((diff.times[0].excess - 0.04).abs() < 1e-9);
    insta::assert_snapshot!(render::diff_text(&diff));
}

#[test]
fn a_diff_leaves_out_the_start_of_mpi_as_the_run_time_does() {
    // MPI_Init takes a millisecond on any number of ranks, and all else scales perfectly.
    let small = job().with(|job| (job.work, job.in_mpi) = (vec![40; 2], 0));
    let diff = between(&small, &small.with(|job| job.work = vec![10; 8]));
    assert_eq!(places(&diff), ["solve"]);
    assert!(render::diff_text(&diff).contains("No time fell short of scaling"));
}

#[test]
fn a_diff_blames_shared_cores_and_not_the_calls_that_they_slow() {
    for has_perf in [true, false] {
        // Each of four ranks on one core computes for 200 ms, waits 300 ms for the core, and spends 300 ms in MPI.
        let alone = job().with(|job| job.has_perf = has_perf);
        let crowded =
            alone.with(|job| (job.work, job.preempted, job.in_mpi, job.on_one_core) = (vec![200; 4], 300, 300, true));
        let diff = between(&alone, &crowded);
        let text = render::diff_text(&diff);
        assert!(places(&diff)[0].starts_with("(shared cores") && (diff.times[0].excess - 0.59).abs() < 1e-9, "{text}");
        assert!(text.contains("4 ranks shared 1 core") && text.contains("the cores allow 0.50"), "{text}");
        assert!(!text.contains("MPI_Allreduce") && !text.contains("efficiency"), "{text}");
    }
}

#[test]
fn a_diff_still_names_a_call_that_shared_cores_do_not_explain() {
    let crowded = job().with(|job| (job.preempted, job.on_one_core) = (400, true));
    let diff = between(&crowded, &crowded.with(|job| (job.preempted, job.in_mpi) = (410, 220)));
    assert_eq!(places(&diff)[0], "MPI_Allreduce");
    assert!(diff.before.shared_cores && diff.after.shared_cores);
}

#[test]
fn names_stay_text_and_secrets_stay_out() {
    const NAME: &str = "=a``|<b>&\"@all\u{1b}[2J\n# x\u{ffff}";
    let plain = job().with(|job| job.command = vec![NAME, "--password=hunter2"]);
    let worse = plain.with(|job| job.sends.push((NAME, 1)));
    let (learned, diff) = (baseline(std::slice::from_ref(&plain)), between(&plain, &worse));
    let outcome = ruled(&learned, std::slice::from_ref(&worse), "");
    let (markdown, junit) = (render::markdown(&outcome, false), render::junit(&outcome, false).unwrap());
    assert!(markdown.contains("### ``` =a``|<b>&\"@all\\u{1b}[2J\\n# x\u{ffff} ```, 2 ranks"), "{markdown}");
    assert!(markdown.split("```").step_by(2).all(|outside| !outside.contains("@all")), "{markdown}");
    assert!(junit.contains("&lt;b&gt;&amp;&quot;") && !junit.contains("<b>") && !junit.contains('\u{ffff}'), "{junit}");
    for output in [
        render::check_text(&outcome, false),
        render::check_json(&outcome).unwrap(),
        markdown,
        junit,
        render::diff_text(&diff),
        render::diff_json(&diff).unwrap(),
        render::baseline_text(&learned),
        baseline_json(&[worse]),
    ] {
        assert!(output.contains("@all"), "{output}");
        let leaks = ["hunter2", "secret-host", "/home", "\u{1b}", "\n# x"];
        assert!(!leaks.iter().any(|leak| output.contains(leak)), "{output}");
    }
}
