//! Bad input gets one message that names the file and the cause, or else the readable part and a warning.

mod limits;

use std::fs;

use serde_json::Value;

use crate::harness::{Job, Mpi, Output, Scratch, Trace, ranktrace};

/// Long enough to fill several blocks of each file.
fn good_trace() -> Trace {
    Job::mpi(Mpi::OpenMpi, 2, "ring.c").arg("1000").trace_only()
}

/// A command with too little memory to allocate any size that a damaged file claims.
fn capped(scratch: &Scratch, args: &[&str]) -> Output {
    let mut command = scratch.command("sh");
    command.args(["-c", "ulimit -v 524288 && exec \"$@\"", "sh"]).arg(ranktrace()).args(args);
    scratch.run(command.env("RAYON_NUM_THREADS", "2"))
}

fn read_with_each_command(scratch: &Scratch, input: &str) -> [Output; 3] {
    [&["report", input, "--json"][..], &["print", input], &["merge", input, "-o", "result.clog2"]]
        .map(|args| capped(scratch, args))
}

#[track_caller]
fn assert_one_message(output: &Output, file: &str, causes: &[&str]) {
    let message = &output.stderr;
    assert!(message.lines().count() == 1 && message.contains(file), "not one message about {file}: {message}");
    let rest = message.replace(file, "").to_lowercase();
    assert!(causes.iter().any(|cause| rest.contains(cause)), "none of {causes:?} in: {message}");
}

#[track_caller]
fn assert_refused(scratch: &Scratch, input: &str, causes: &[&str]) {
    for output in read_with_each_command(scratch, input) {
        assert_one_message(&output.exits_with(2), input, causes);
    }
    assert!(!scratch.path("result.clog2").exists(), "merge left a file");
}

/// Either outcome is allowed, so long as the user learns where the damage is.
#[track_caller]
fn assert_damage_is_located(scratch: &Scratch, input: &str) {
    let outputs = read_with_each_command(scratch, input);
    for output in &outputs {
        assert!(matches!(output.status.code(), Some(0 | 2)), "{}: {}", output.status, output.stderr);
        assert_one_message(output, input, &["byte ", "offset "]);
    }
    let [report, _, merge] = outputs;
    if report.status.success() {
        assert_eq!(serde_json::from_str::<Value>(&report.stdout).unwrap()["run"]["complete"], false);
    }
    assert_eq!(fs::remove_file(scratch.path("result.clog2")).is_ok(), merge.status.success());
}

#[test]
fn a_missing_empty_or_foreign_file_is_refused() {
    let scratch = Scratch::new();
    assert_refused(&scratch, "a.clog2", &["no such file"]);
    fs::write(scratch.path("b.clog2"), "").unwrap();
    assert_refused(&scratch, "b.clog2", &["empty", "0 bytes"]);
    fs::write(scratch.path("c.clog2"), "%PDF-1.7\n".repeat(1000)).unwrap();
    assert_refused(&scratch, "c.clog2", &["not a clog2"]);
}

#[test]
fn a_directory_without_a_trace_is_refused() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("results")).unwrap();
    fs::write(scratch.path("results/notes.txt"), "hello").unwrap();
    assert_one_message(&scratch.ranktrace(&["report", "results"]).exits_with(2), "results", &["no trace", ".clog2"]);
}

#[test]
fn absurd_sizes_in_the_preamble_are_refused() {
    let trace = good_trace();
    let good = fs::read(trace.scratch.path("merged.clog2")).unwrap();
    for size in ["0", "-5", "2147483647", "99999999999999999999"] {
        let mut words: Vec<&[u8]> = good[..1024].split(|&byte| byte == 0).collect();
        let label = words.iter().position(|word| word.starts_with(b"block_size")).unwrap();
        words[label + 1] = size.as_bytes();
        let mut preamble = words.join(&0);
        preamble.resize(1024, 0);
        fs::write(trace.scratch.path("bad.clog2"), [&preamble, &good[1024..]].concat()).unwrap();
        assert_refused(&trace.scratch, "bad.clog2", &["block"]);
    }
}

#[test]
fn a_cut_file_gets_a_message_with_the_offset() {
    let trace = good_trace();
    for source in [&trace.files[0], &trace.scratch.path("merged.clog2")] {
        let good = fs::read(source).unwrap();
        for length in [500, 1024 + 30, good.len() / 2 + 3] {
            fs::write(trace.scratch.path("cut.clog2"), &good[..length]).unwrap();
            assert_damage_is_located(&trace.scratch, "cut.clog2");
        }
    }
}

#[test]
fn a_file_damaged_in_the_middle_gets_a_message_with_the_offset() {
    let trace = good_trace();
    let mut bytes = fs::read(trace.scratch.path("merged.clog2")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle..middle + 4096].fill(0x7f);
    fs::write(trace.scratch.path("bad.clog2"), bytes).unwrap();
    assert_damage_is_located(&trace.scratch, "bad.clog2");
}

#[test]
fn a_stray_file_in_the_directory_is_named_and_does_not_change_the_report() {
    let trace = good_trace();
    let strays = [
        ("notes.txt", "hello", "not a clog2"),
        ("foreign.clog2", "%PDF-1.7", "not a clog2"),
        ("new.clog2", "", "empty"),
    ];
    for (name, text, cause) in strays {
        let stray = trace.scratch.path("ranktrace.out").join(name);
        fs::write(&stray, text).unwrap();
        let output = trace.scratch.ranktrace(&["report", "ranktrace.out", "--json"]).success();
        assert_one_message(&output, name, &[cause]);
        let report: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!((&report["calls"], &report["messages"]), (&trace.report["calls"], &trace.report["messages"]));
        fs::remove_file(stray).unwrap();
    }
}
