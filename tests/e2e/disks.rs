//! Whatever becomes of the place that a trace goes to, it costs one warning: the program finishes with its own output
//! and exit status, and what was written opens.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Job, Mpi, Output, Scratch, Trace, User, compile, ranktrace, skip};

/// The library that makes writes stall, or kills the writer.
pub fn bad_disk() -> std::path::PathBuf {
    compile(None, "bad_disk.c", &["-shared", "-fPIC"])
}

/// A shell that runs `script` with mounts of its own, and the job's further arguments as `"$@"`.
pub fn with_own_mounts(script: &str) -> Option<Job> {
    let scratch = Scratch::new();
    let probe = scratch.run(scratch.command("unshare").args(["--mount", "mount", "-t", "tmpfs", "none", "."]));
    if !probe.status.success() {
        skip(&format!("{}, which needs root to mount", std::thread::current().name().unwrap_or("a test")));
        return None;
    }
    Some(Job::plain("unshare").arg("--mount").arg("sh").arg("-c").arg(script).arg("sh"))
}

fn program(starter: Job, scenario: &str) -> Job {
    starter.arg(compile(None, "disks.c", &[])).arg(scenario).env("RANKTRACE_DIR", "disk")
}

fn after(script: &str, scenario: &str) -> Job {
    program(Job::plain("sh").arg("-c").arg(format!("{script} && exec \"$@\"")).arg("sh"), scenario)
}

/// Runs it untraced and traced. The only difference must be one warning, which names the cause.
#[track_caller]
fn warns_once(job: &Job, cause: &str) -> (Scratch, Output) {
    let (plain, scratch) = (job.scratch(), job.scratch());
    let untraced = plain.run(&mut job.command(&plain)).exits_with(7);
    let traced = scratch.run(&mut job.preloaded(&scratch)).exits_with(7);
    assert!(untraced.stdout.ends_with(" done\nbuffered until the end\n") && untraced.stderr.is_empty());
    assert_eq!(traced.stdout, untraced.stdout);
    let warning = &traced.stderr;
    assert!(warning.lines().count() == 1 && warning.starts_with("ranktrace: ") && warning.contains(cause), "{warning}");
    (scratch, traced)
}

#[track_caller]
fn assert_the_start_opens((scratch, output): (Scratch, Output), directory: &str) -> Trace {
    let trace = Trace::read(scratch, directory, output);
    assert!((1..200_010).contains(&trace.counts("sem_wait")[0]), "{:?}", trace.counts("sem_wait"));
    assert_eq!(trace.report["run"]["complete"], false);
    trace
}

/// The program must not be taken for killed.
#[track_caller]
fn assert_it_ran_on(trace: &Trace) {
    let warnings = trace.report["run"]["warnings"].to_string();
    assert!(warnings.contains("the program ran on") && !warnings.contains("killed"), "{warnings}");
}

#[track_caller]
fn assert_no_file((scratch, _): (Scratch, Output), directory: &str) {
    assert_eq!(fs::read_dir(scratch.path(directory)).map_or(0, Iterator::count), 0);
}

/// The disk goes with its mount, so what is on it is copied to `saved`.
fn small_disk(size: &str, prepare: &str) -> Option<Job> {
    with_own_mounts(&format!(
        r#"mkdir disk saved && mount -t tmpfs -o size={size} none disk && {prepare} || exit
        "$@"; status=$?; find disk -name '*.clog2' -exec cp -t saved {{}} +; exit $status"#
    ))
}

#[test]
fn a_disk_that_fills_up() {
    // Before and after the first large write.
    for size in ["300k", "3m"] {
        let Some(shell) = small_disk(size, "true") else { return };
        assert_it_ran_on(&assert_the_start_opens(
            warns_once(&program(shell, "after_a_flush"), "No space left"),
            "saved",
        ));
    }
}

#[test]
fn a_disk_that_is_full_from_the_start() {
    let Some(shell) = small_disk("4k", "head -c 4096 /dev/zero > disk/other") else { return };
    assert_no_file(warns_once(&program(shell, "at_once"), "No space left"), "saved");
}

#[test]
fn a_read_only_disk() {
    let Some(shell) = small_disk("1m,ro", "true") else { return };
    assert_no_file(warns_once(&program(shell, "at_once"), "Read-only file system"), "saved");
}

#[test]
fn a_directory_that_the_user_may_not_write_to() {
    let job = after("mkdir -m 555 disk", "at_once").by(User::Unprivileged);
    let (scratch, output) = warns_once(&job, "Permission denied");
    assert_eq!(scratch.path("disk").metadata().unwrap().permissions().mode() & 0o777, 0o555);
    assert_no_file((scratch, output), "disk");
}

#[test]
fn a_file_size_limit() {
    // In blocks of 512 bytes. Passing the limit raises SIGXFSZ, which would end the program.
    assert_it_ran_on(&assert_the_start_opens(
        warns_once(&after("ulimit -f 600", "after_a_flush"), "File too large"),
        "disk",
    ));
    assert_no_file(warns_once(&after("ulimit -f 1", "at_once"), "File too large"), "disk");
}

#[test]
fn few_descriptors_give_a_whole_trace_or_one_warning() {
    let mut outcomes = Vec::new();
    // The loader itself needs a fourth.
    for limit in [4, 5, 6, 8, 12] {
        let (scratch, job) = (Scratch::new(), after(&format!("ulimit -n {limit}"), "at_once"));
        let output = scratch.run(&mut job.preloaded(&scratch)).exits_with(7);
        assert_eq!(output.stdout, "at_once done\nbuffered until the end\n");
        assert!(output.stderr.lines().count() <= 1, "{limit}: {}", output.stderr);
        let has_stopped = output.stderr.contains("recording has stopped");
        assert!(output.stderr.is_empty() || output.stderr.contains("open files"), "{limit}: {}", output.stderr);
        if !has_stopped {
            assert_eq!(Trace::read(scratch, "disk", output).whole(1).counts("sem_wait"), [20_000], "{limit}");
        }
        outcomes.push(has_stopped);
    }
    assert_eq!(outcomes.last(), Some(&false));
}

#[test]
fn a_write_that_never_returns() {
    assert_the_start_opens(warns_once(&after("true", "stall").preload_after(bad_disk()), "stalled"), "disk");
}

#[test]
fn ranks_on_a_disk_that_fills_up_finish_their_job() {
    let Some(shell) = small_disk("400k", "true") else { return };
    let ranks = Job::mpi(Mpi::OpenMpi, 2, "ring.c").arg("20000");
    let job = ranks.line().iter().fold(shell, Job::arg).env("RANKTRACE_DIR", "disk");
    let scratch = Scratch::new();
    let output = scratch.run(&mut job.preloaded(&scratch)).success();
    assert_eq!(output.lines(), ranks.untraced().lines());
    let warnings = output.stderr.lines().filter(|line| line.contains("No space left")).count();
    assert!((1..=2).contains(&warnings) && output.stderr.lines().count() == warnings, "{}", output.stderr);
    assert_eq!(Trace::read(scratch, "saved", output).report["run"]["complete"], false);
}

/// Whatever the disk did, the program's output is as untraced, and no event is lost.
#[track_caller]
fn trace_on_a_bad_disk(scenario: &str) -> Trace {
    let (scratch, job) = (Scratch::new(), after("true", scenario).preload_after(bad_disk()));
    // A packed timeline would take far longer to fill the memory that bridges a stall.
    let job = job.env("RANKTRACE_PLAIN_SIZE", "all");
    let output = scratch.run(&mut job.preloaded(&scratch)).exits_with(7);
    assert_eq!((&*output.stdout, &*output.stderr), (&*format!("{scenario} done\nbuffered until the end\n"), ""));
    Trace::read(scratch, "disk", output).whole(1)
}

#[test]
fn a_stall_that_memory_can_bridge_costs_nothing() {
    let trace = trace_on_a_bad_disk("short_stall");
    assert_eq!([trace.counts("sem_wait"), trace.counts("pthread_join")], [[300_010], [21]]);
    assert_eq!(trace.report["run"]["timeline_share"], 1.0);
}

#[test]
fn a_longer_stall_pauses_the_timeline_and_the_totals_stay_exact() {
    let trace = trace_on_a_bad_disk("long_stall");
    assert_eq!([trace.counts("sem_wait"), trace.counts("pthread_join")], [[1_500_010], [21]]);
    let warnings = trace.report["run"]["warnings"].to_string();
    assert!(warnings.contains("file system") && !warnings.contains("MPI_Pcontrol"), "{warnings}");
    let file = trace.files[0].to_str().unwrap();
    let script = r#""$0" print "$1" | tail -n 2000 | grep -c 'enter pthread_join'"#;
    let joins = trace.scratch.run(trace.scratch.command("sh").args(["-c", script]).arg(ranktrace()).arg(file));
    assert_eq!(joins.stdout, "20\n", "the timeline did not go on");
}

#[test]
fn the_files_length_is_changed_only_a_few_times() {
    let trace = trace_on_a_bad_disk("steady");
    // It is doubled from 1 MiB to the 4 MB of its 60,000 calls, and cut to size.
    let changes = trace.scratch.path("lengths").metadata().unwrap().len();
    assert!((2..=5).contains(&changes), "{changes}");
    assert!(trace.size_on_disk() < 60_000 * 70, "{} bytes", trace.size_on_disk());
}

#[test]
fn full_or_missing_shared_memory_loses_nothing() {
    let full = "mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero > /dev/shm/other";
    let too_small = "mount -t tmpfs -o size=256k none /dev/shm";
    for trouble in [full, too_small, "mount -t tmpfs none /dev"] {
        let Some(shell) = with_own_mounts(&format!("{trouble} && exec \"$@\"")) else { return };
        let (scratch, output) = warns_once(&program(shell, "at_once"), "/dev/shm");
        assert_eq!(Trace::read(scratch, "disk", output).whole(1).counts("sem_wait"), [20_000], "{trouble}");
    }
}
