//! The quick part of the harm sweep: programs from the distribution behave the same traced and untraced.

use std::path::Path;

use crate::harness::{Output, Scratch, compile, library, root, target};

fn sweep(library: &Path, arguments: &[&str]) -> Output {
    let scratch = Scratch::new().allowing(180);
    let mut sweep = scratch.command(root().join("scripts/checks/harm-sweep"));
    scratch.run(sweep.env("CARGO_TARGET_DIR", target()).arg("--library").arg(library).args(arguments))
}

/// One for each line of the table: for each case, under the default limits, an unlimited stack and tight memory.
fn verdicts(output: &Output) -> Vec<&str> {
    let starts = |line: &str| line.find(" ok, ").or(line.find(" FAILED: ")).unwrap() + 1;
    output.stdout.lines().map(|line| &line[starts(line)..]).collect()
}

#[test]
fn programs_of_the_distribution_behave_the_same_under_each_limit() {
    let output = sweep(&library(), &["--quick"]).success();
    let verdicts = verdicts(&output);
    assert!(verdicts.len() == 5 * 3 && verdicts.iter().all(|line| line.starts_with("ok")), "{}", output.stdout);
}

#[test]
fn the_sweep_fails_a_library_that_does_harm_or_records_nothing() {
    assert!(library().exists());
    let (untraced, status) = ("FAILED: no trace was written", "FAILED: the exit status is 1 when traced");
    for (harm, expected) in [
        ("-DTAKES_ADDRESS_SPACE", [untraced, untraced, status]),
        ("-DFAILS_ON_AN_UNLIMITED_STACK", [untraced, status, untraced]),
        ("-DWRITES_TO=1", ["FAILED: standard output differs"; 3]),
        ("-DWRITES_TO=2", ["FAILED: standard error differs"; 3]),
    ] {
        let harmful = compile(None, "harmful_preload.c", &["-shared", "-fPIC", harm]);
        assert_eq!(verdicts(&sweep(&harmful, &["fortran"]).exits_with(1)), expected, "{harm}");
    }
}
