//! `baseline`, `check` and `diff` as a CI job uses them. Times are left to the fixed traces of the analysis's tests.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::{Mpi, Output, Scratch, compile, program_source, ranktrace};

const COUNTS_ONLY: &str = "[thresholds]
time = '1e8%'
imbalance = '1e8%'
mpi_share = '1e8%'
lock_share = '1e8%'
instructions = '1e8%'
memory = '1e8%'
[ignore]
figures = ['load_balance', 'wall_balance', 'instruction_balance', 'startup_seconds']
";

/// Totals only, with a secret in the environment.
fn record(scratch: &Scratch, trace: &str, repeats: &str, line: &[&str]) {
    let mut command = scratch.command(ranktrace());
    command.args(["run", "--max-size", "0", "--repeat", repeats, "-o", trace, "--"]).args(line);
    scratch.run(command.env("CI_JOB_TOKEN", "hunter2")).success();
}

fn ring(scratch: &Scratch, trace: &str, program: &Path, ranks: &str, rounds: &str) {
    record(scratch, trace, "1", &["mpirun.mpich", "-n", ranks, program.to_str().unwrap(), rounds, "--key=hunter2"]);
}

fn check(scratch: &Scratch, arguments: &[&str]) -> Output {
    fs::write(scratch.path("rules.toml"), COUNTS_ONLY).unwrap();
    scratch.ranktrace(&[&["check", "--baseline", "base.json", "--rules", "rules.toml"], arguments].concat())
}

fn read(scratch: &Scratch, name: &str) -> String {
    fs::read_to_string(scratch.path(name)).unwrap()
}

/// A trace `old` of a threaded program, and its `base.json`.
fn with_baseline() -> Scratch {
    let scratch = Scratch::new();
    record(&scratch, "old", "2", &[compile(None, "threads.c", &[]).to_str().unwrap(), "team"]);
    scratch.ranktrace(&["baseline", "old", "-o", "base.json"]).success();
    scratch
}

#[test]
fn a_regression_fails_the_job_until_it_is_accepted() {
    let (scratch, program) = (Scratch::new(), compile(Some(Mpi::Mpich), "ring.c", &[]));
    ring(&scratch, "old", &program, "2", "5");
    ring(&scratch, "new", &program, "2", "6");
    scratch.ranktrace(&["baseline", "old", "-o", "base.json"]).success();
    check(&scratch, &["old", "--strict"]).success();

    let outputs = ["new", "--markdown", "gate.md", "--junit", "gate.xml"];
    let text = check(&scratch, &outputs).exits_with(1).stdout;
    assert!(text.contains("calls of MPI_Sendrecv, 10 -> 12 (+20%)\n      in main\n"), "{text}");
    let json = check(&scratch, &["new", "--json"]).exits_with(1).stdout;
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["verdict"], "regressed");
    let failures = "import xml.etree.ElementTree as xml; print(len(xml.parse('gate.xml').findall('.//failure')))";
    let failures = scratch.run(scratch.command("/usr/bin/python3").args(["-c", failures])).success().stdout;
    assert_eq!(failures.trim(), (json.matches("\"regressed\"").count() - 2).to_string());
    let diff = scratch.ranktrace(&["diff", "old", "new"]).success().stdout;
    assert!(diff.contains("MPI_Sendrecv"), "{diff}");
    for output in
        [text, json, diff].into_iter().chain(["base.json", "gate.md", "gate.xml"].map(|it| read(&scratch, it)))
    {
        assert!(!output.contains("hunter2") && !output.contains(env!("CARGO_TARGET_TMPDIR")), "{output}");
    }

    // A reader that has gone does not hide the verdict.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut unread = scratch.command(ranktrace());
    assert_eq!(
        unread.args(["check", "--baseline", "base.json", "new"]).stdout(writer).status().unwrap().code(),
        Some(1)
    );

    scratch.ranktrace(&["baseline", "new", "-o", "base.json"]).success();
    check(&scratch, &outputs).success();
    assert!(read(&scratch, "gate.md").contains("ranktrace: pass"));
    assert_eq!(check(&scratch, &["old"]).success().stdout.lines().next().unwrap().split(' ').next(), Some("IMPROVED"));

    // An older run in the directory hides nothing, and a newer one as in the baseline leaves a doubt.
    ring(&scratch, "new", &program, "2", "7");
    assert!(check(&scratch, &["new"]).exits_with(1).stdout.contains("latest run alone"));
    ring(&scratch, "new", &program, "2", "6");
    assert!(check(&scratch, &["new"]).success().stdout.contains("Verdict: inconclusive"));
    check(&scratch, &["new", "--strict"]).exits_with(1);
    let picked = scratch.ranktrace(&["diff", "new", "new", "--run", "1,2", "--json"]).success().stdout;
    assert!(picked.contains("\"count_before\": 12,\n      \"count_after\": 14"), "{picked}");
}

#[test]
fn moved_lines_and_a_stripped_rebuild_pass() {
    let scratch = Scratch::new();
    let source = fs::read_to_string(program_source("ring.c")).unwrap();
    let padding = "int padding(int n) { return n > 1 ? n * padding(n - 1) : 1; }\n\n\n";
    fs::write(scratch.path("ring.c"), format!("{padding}{source}")).unwrap();
    let include = format!("-I{}", program_source("").display());
    for (name, flags) in [("named", &[][..]), ("stripped", &["-s"])] {
        let moved = compile(Some(Mpi::Mpich), scratch.path("ring.c").to_str().unwrap(), &[flags, &[&include]].concat());
        let (old, new) = (format!("{name}-old"), format!("{name}-new"));
        ring(&scratch, &old, &compile(Some(Mpi::Mpich), "ring.c", flags), "2", "5");
        ring(&scratch, &new, &moved, "2", "5");
        scratch.ranktrace(&["baseline", &old, "-o", "base.json"]).success();
        let text = check(&scratch, &[&new, "--strict"]).success().stdout;
        assert!(text.starts_with("PASS") && !text.contains("moved"), "{text}");
    }
    assert!(read(&scratch, "base.json").contains("\"path\": [\"ring\""), "{}", read(&scratch, "base.json"));
}

#[test]
fn a_python_program_is_gated() {
    let (scratch, script) = (Scratch::new(), program_source("ring.py"));
    let line = ["mpirun.openmpi", "-n", "2", "/usr/bin/python3", script.to_str().unwrap(), "Open"];
    record(&scratch, "old", "1", &line);
    record(&scratch, "new", "1", &line);
    scratch.ranktrace(&["baseline", "old", "-o", "base.json"]).success();
    let text = check(&scratch, &["new", "--strict"]).success().stdout;
    assert!(text.starts_with("PASS  python ring.py, 2 ranks"), "{text}");
}

#[test]
fn what_cannot_be_compared_exits_with_2_and_makes_no_baseline() {
    let (scratch, program) = (with_baseline(), compile(Some(Mpi::Mpich), "ring.c", &[]));
    assert!(check(&scratch, &["old", "--strict"]).success().stdout.contains("no MPI: 2 runs against a baseline of 2"));
    ring(&scratch, "two", &program, "2", "5");
    ring(&scratch, "one", &program, "1", "5");
    scratch.ranktrace(&["baseline", "two", "-o", "base.json"]).success();
    assert!(scratch.ranktrace(&["diff", "one", "two"]).success().stdout.contains("of an ideal 2.00"));
    fs::remove_file(&crate::harness::clog2_files(&scratch.path("two"))[0]).unwrap();
    for (trace, words) in [("one", "number of ranks is 1"), ("old", "no MPI calls"), ("two", "no trace of rank")] {
        let text = check(&scratch, &[trace, "--junit", "gate.xml"]).exits_with(2).stdout;
        assert!(text.contains(words) && read(&scratch, "gate.xml").contains("<error"), "{text}");
    }
    let before = read(&scratch, "base.json");
    let refusal = scratch.ranktrace(&["baseline", "two", "-o", "base.json"]).exits_with(2).stderr;
    assert!(refusal.contains("no trace of rank") && read(&scratch, "base.json") == before, "{refusal}");
}

#[test]
fn no_input_and_nobody_elses_file_is_overwritten() {
    let scratch = with_baseline();
    scratch.ranktrace(&["merge", "old", "-o", "old.clog2"]).success();
    fs::write(scratch.path("package.json"), "{\"name\": \"mine\"}").unwrap();
    fs::write(scratch.path("newer.json"), "{\"ranktrace_baseline\": 99}").unwrap();
    fs::hard_link(scratch.path("base.json"), scratch.path("link.json")).unwrap();
    for (line, words) in [
        ("baseline old.clog2 -o ./old.clog2", "also an input"),
        ("baseline old -o old.clog2", "not a baseline"),
        ("baseline old -o package.json", "not a baseline"),
        ("baseline old -o newer.json", "newer ranktrace"),
        ("check --baseline base.json old --junit link.json", "also an input"),
        ("check --baseline base.json old --markdown package.json", "not a check's Markdown"),
    ] {
        let arguments: Vec<_> = line.split(' ').collect();
        let contents = || fs::read(scratch.path(arguments[arguments.len() - 1])).unwrap();
        let (before, refusal) = (contents(), scratch.ranktrace(&arguments).exits_with(2).stderr);
        assert!(refusal.contains(words) && contents() == before, "{line}: {refusal}");
    }

    let before = read(&scratch, "base.json");
    let mut limited = scratch.command("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$0" baseline old.clog2 -o base.json"#]).arg(ranktrace());
    scratch.run(&mut limited).exits_with(2);
    assert_eq!(read(&scratch, "base.json"), before);

    fs::write(scratch.path("base.json"), before.replace("  \"programs\"", "<<<<<<< HEAD\n\"programs\"")).unwrap();
    assert!(check(&scratch, &["old"]).exits_with(2).stderr.contains("base.json: line 3: "));
    scratch.ranktrace(&["baseline", "old", "-o", "base.json"]).success();
    assert_eq!(read(&scratch, "base.json"), before);
    fs::write(scratch.path("bad.toml"), "[thresholds]\r\ntime = 10\r\n").unwrap();
    let refusal = scratch.ranktrace(&["check", "--baseline", "base.json", "--rules", "bad.toml", "old"]).exits_with(2);
    assert!(refusal.stderr.contains("bad.toml: line 2: expected a percentage"), "{}", refusal.stderr);
}
