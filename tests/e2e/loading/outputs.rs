//! Readers that go away, disks that are full, and names that look like commands to a terminal.

use std::fs;

use crate::harness::{Job, Mpi, Scratch, Trace, compile, ranktrace};

#[test]
fn a_closed_pipe_ends_each_command_quietly_and_a_full_disk_does_not() {
    let Trace { scratch, .. } = Job::mpi(Mpi::OpenMpi, 2, "ring.c").arg("300").trace_only();
    let commands = ["report .", "report . --json", "status .", "status . --json", "print ../merged.clog2", "repair ."];
    scratch.run(scratch.command("mkfifo").arg("pipe")).success();
    for command in commands.into_iter().chain(["lib-path"]) {
        let run = |redirection: &str| {
            // Descriptor 3 writes to a pipe whose only reader has been closed.
            let script =
                format!(r#"exec 4<> pipe 3> pipe 4<&- && cd ranktrace.out && exec "$0" {command} {redirection}"#);
            scratch.run(scratch.command("bash").args(["-c", &script]).arg(ranktrace()))
        };
        assert_eq!(run(">&3").success().stderr, "", "{command}");
        let message = run("> /dev/full").exits_with(2).stderr;
        assert!(message.lines().count() == 1 && message.contains("No space left"), "{command}: {message}");
    }

    let files = || fs::read_dir(scratch.path("ranktrace.out")).unwrap().count();
    let before = files();
    let mut cut_short = scratch.command("sh");
    cut_short.args(["-c", r#"ulimit -f 8 && exec "$0" merge ranktrace.out -o ranktrace.out/half.clog2"#]);
    assert!(!scratch.run(cut_short.arg(ranktrace())).status.success());
    assert_eq!(files(), before, "merge left half a file");
}

#[test]
fn a_programs_name_and_arguments_stay_text() {
    let scratch = Scratch::new();
    let name = scratch.path("=a\x1b[2J<b>\"\u{202e}");
    fs::rename(scratch.install(&compile(None, "threads.c", &["-s"])), &name).unwrap();
    let output = super::run(&scratch, &Job::plain(&name).arg("team").arg("\x1b]0;title\x07\r"));
    let trace = Trace::read(scratch, "ranktrace.out", output).whole(1);
    let [status, records] =
        ["status", "print"].map(|command| trace.scratch.ranktrace(&[command, "merged.clog2"]).success());
    assert!(trace.output.stderr.contains("<b>"), "{}", trace.output.stderr);
    for text in [&trace.output.stderr, &status.stdout, &records.stdout] {
        assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
    }
}
