//! `compare`, `history`, `scaling`, and accepting a part of a change. Only counts decide here.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Mpi, Scratch, compile, ranktrace, root};

fn ring(ranks: u32, rounds: u32) -> String {
    format!("mpirun.mpich -n {ranks} {} {rounds}", compile(Some(Mpi::Mpich), "ring.c", &[]).display())
}

fn record(scratch: &Scratch, trace: &str, line: &str) {
    scratch.ranktrace(&["run", "--no-report", "-o", trace, "--", "sh", "-c", line]).success();
}

fn json(scratch: &Scratch, line: &str) -> Value {
    serde_json::from_str(&scratch.ranktrace(&line.split(' ').collect::<Vec<_>>()).stdout).unwrap()
}

/// The figures that have regressed, among those that are counted.
fn regressed(verdict: &Value) -> Vec<&str> {
    let all = verdict["programs"][0]["comparisons"].as_array().unwrap().iter();
    all.filter(|it| it["verdict"] == "regressed" && it["exact"] == true)
        .map(|it| it["figure"].as_str().unwrap())
        .collect()
}

#[test]
fn compare_stops_once_it_is_clear_and_says_why_a_command_failed() {
    let scratch = Scratch::new();
    let output = scratch.ranktrace(&["compare", "--json", &ring(2, 5), &ring(2, 6)]).exits_with(1);
    let verdict: Value = serde_json::from_str(&output.stdout).unwrap();
    assert!(regressed(&verdict).contains(&"messages") && verdict["programs"][0]["runs"] == 3, "{verdict}");
    let failed = scratch.ranktrace(&["compare", &ring(2, 5), "echo no such input; exit 3"]).exits_with(2).stderr;
    assert!(failed.contains("no such input") && failed.contains("the new command has failed"), "{failed}");
}

#[test]
fn a_history_in_git_names_the_commit_that_sent_more() {
    let scratch = Scratch::new();
    let git = |line: &str| {
        let mut git = scratch.command("git");
        scratch
            .run(git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"]).args(line.split(' ')))
            .success()
    };
    git("init -q");
    for (at, rounds) in [5, 5, 6, 6].into_iter().enumerate() {
        git("commit -q --allow-empty -m step");
        record(&scratch, &format!("{at}.out"), &ring(2, rounds));
        scratch.ranktrace(&["history", "add", &format!("{at}.out"), "--to", "history.jsonl"]).success();
    }
    let shown = json(&scratch, "history show history.jsonl --json -o history.html");
    let change = shown["changes"].as_array().unwrap().iter().find(|change| change["figure"] == "messages").unwrap();
    assert_eq!((&change["commit"], &change["after"]), (&json!(git("rev-parse HEAD~").stdout.trim()), &json!(36.0)));
    assert!(fs::read_to_string(scratch.path("history.html")).unwrap().contains("<td>MPI_Sendrecv"));

    let dated = |date| scratch.ranktrace(&["history", "add", "0.out", "--to", "dated.jsonl", "--date", date]);
    dated("2027-01-31").success();
    assert!(fs::read_to_string(scratch.path("dated.jsonl")).unwrap().contains("2027-01-31T00:00:00"));
    assert!(dated("31.1.2027").exits_with(2).stderr.contains("as 2027-01-31 or"));

    let whole = fs::read_to_string(scratch.path("history.jsonl")).unwrap();
    let cut = &whole[..whole.len() - 20];
    fs::write(scratch.path("history.jsonl"), cut).unwrap();
    let added = scratch.ranktrace(&["history", "add", "3.out", "--to", "history.jsonl"]).success().stderr;
    assert!(added.contains("history.jsonl: line 4: it is cut short"), "{added}");
    assert!(fs::read_to_string(scratch.path("history.jsonl")).unwrap().starts_with(cut));
    assert_eq!(json(&scratch, "history show history.jsonl --json"), shown);
    let before = fs::read(scratch.path("history.html")).unwrap();
    scratch.ranktrace(&["history", "add", "3.out", "--to", "history.html"]).exits_with(2);
    assert_eq!(fs::read(scratch.path("history.html")).unwrap(), before);
}

#[test]
fn scaling_has_a_row_for_each_size() {
    let scratch = Scratch::new();
    [2, 1, 2].into_iter().for_each(|ranks| record(&scratch, "all.out", &ring(ranks, 50)));
    let [strong, weak] =
        ["", " --weak"].map(|flag| json(&scratch, &format!("scaling all.out --json -o page.html{flag}")));
    let figure = |study: &Value, at: usize, key: &str| study["runs"][at][key].as_f64().unwrap();
    assert_eq!(["ranks", "threads", "repeats"].map(|key| figure(&strong, 1, key)), [2.0, 1.0, 2.0]);
    let ratio = figure(&strong, 0, "seconds") / figure(&strong, 1, "seconds");
    for (found, expected) in [(figure(&strong, 1, "efficiency"), ratio / 2.0), (figure(&weak, 1, "efficiency"), ratio)]
    {
        assert!((found / expected - 1.0).abs() < 1e-9, "{found} against {expected}");
    }
    assert!(scratch.ranktrace(&["scaling", "all.out"]).success().stdout.starts_with("Strong scaling of ring"));
}

#[test]
fn only_the_chosen_part_of_a_change_is_accepted() {
    let scratch = Scratch::new();
    record(&scratch, "old", &ring(2, 5));
    record(&scratch, "new", &ring(2, 6));
    scratch.ranktrace(&["baseline", "old", "-o", "old.json"]).success();
    fs::copy(scratch.path("old.json"), scratch.path("base.json")).unwrap();
    let accept = |flag, value| scratch.ranktrace(&["baseline", "new", "-o", "base.json", flag, value]);
    accept("--accept-path", "MPI_Sendrecv").success();
    accept("--accept", "messages,message_bytes").success();
    assert!(accept("--accept-path", "mistyped").exits_with(2).stderr.contains("fits no function"));
    let verdict = json(&scratch, "check --baseline base.json new --json");
    assert!(regressed(&verdict).contains(&"busiest_sender_bytes") && !regressed(&verdict).contains(&"messages"));
    let changed = json(&scratch, "diff old.json base.json --json");
    assert_eq!(changed["counts"].as_array().unwrap().len(), 1, "{changed}");
    assert_eq!(
        (&changed["counts"][0]["function"], &changed["counts"][0]["count_after"]),
        (&json!("MPI_Sendrecv"), &json!(12))
    );
}

#[test]
fn stale_runs_and_stale_verdicts_are_not_taken_for_new_ones() {
    let scratch = Scratch::new();
    record(&scratch, "trace", &ring(2, 5));
    scratch.ranktrace(&["baseline", "trace", "-o", "base.json"]).success();
    let check = |baseline| scratch.ranktrace(&["check", "--baseline", baseline, "trace", "--markdown", "gate.md"]);
    check("base.json").success();
    check("missing.json").exits_with(2);
    assert!(!scratch.path("gate.md").exists());
    scratch.ranktrace(&["run", "-o", "trace", "--", "./not-built"]).exits_with(2);
    assert!(check("base.json").exits_with(2).stdout.contains("has recorded nothing"));
    record(&scratch, "trace", &ring(2, 5));
    assert!(!check("base.json").stdout.contains("has recorded nothing"));
}

#[test]
fn a_new_mpi_error_fails_the_gate_unless_the_baseline_is_too_old_to_know() {
    let (scratch, program) = (Scratch::new(), compile(Some(Mpi::Mpich), "mistakes.c", &[]));
    let gate = |twin: &str| {
        let mut gate = scratch.command(root().join("scripts/ci/gate"));
        let path = format!("{}:{}", ranktrace().parent().unwrap().display(), std::env::var("PATH").unwrap());
        gate.arg("out").env("PATH", path).env("GATE_BASELINE", "base.json").env("GATE_REPEAT", "1");
        scratch.run(gate.env("GATE_COMMAND", format!("mpirun.mpich -n 2 {} operation {twin}", program.display())))
    };
    gate("right").exits_with(2);
    fs::copy(scratch.path("out/baseline.json"), scratch.path("base.json")).unwrap();
    let failed = gate("").exits_with(1).stdout;
    assert!(failed.contains("1. regressed: the MPI error collective_operation in MPI_Allreduce"), "{failed}");
    let mut old: Value = serde_json::from_slice(&fs::read(scratch.path("base.json")).unwrap()).unwrap();
    old["programs"][0].as_object_mut().unwrap().remove("errors");
    fs::write(scratch.path("base.json"), old.to_string()).unwrap();
    let listed = gate("").stdout;
    assert!(listed.contains("MPI errors: collective_operation") && !listed.contains("the MPI error"), "{listed}");
    fs::copy(scratch.path("out/baseline.json"), scratch.path("base.json")).unwrap();
    assert!(!gate("").stdout.contains("MPI error"));
}
