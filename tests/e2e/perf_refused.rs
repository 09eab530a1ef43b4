//! Where perf events are not to be had, tracing goes on, no figure is a false 0, and the report says what to do.

use serde_json::Value;

use crate::harness::{Job, Sight, Tolerance, Trace, User, assert_within, library, ranktrace, skip};
use crate::usage::{assert_fault_counter, assert_process_table, job, quietly, task_clock};

const REFUSALS: [(i32, &str); 4] = [
    (libc::EPERM, "seccomp"),
    (libc::EACCES, "perf_event_paranoid"),
    (libc::ENOSYS, "CONFIG_PERF_EVENTS"),
    (libc::ENOENT, "perf list"),
];

#[track_caller]
fn assert_traced_without_samples(trace: &Trace) {
    assert_eq!(trace.output.stdout, "faults done\n");
    assert_eq!(trace.counts("pthread_barrier_wait"), [6]);
    assert_eq!((trace.table("kernel"), trace.table("hotspots")), (&[][..], &[][..]));
    assert_process_table(trace);
}

#[test]
fn under_a_seccomp_filter_counters_are_unavailable_and_the_report_gives_the_remedy() {
    for (errno, remedy) in REFUSALS {
        let trace = quietly(job(User::Unprivileged, "faults").confined(format!("refuse={errno}")));
        assert_traced_without_samples(&trace);
        for name in ["cycles", "instructions", "task-clock", "page-faults"] {
            let [row] = trace.counter(name).0[..] else { panic!("{name}: {:?}", trace.counter(name).0) };
            assert!(row["unavailable"].as_str().unwrap().contains(remedy), "{row}");
        }
        trace.rows("counters").assert_all("value", Value::Null);
        trace.rows("counters").assert_all("region", Value::Null);
        let text = trace.text(&[]);
        assert!(text.contains("unavailable") && text.contains(remedy), "errno {errno}: {text}");
    }
}

#[test]
fn reading_at_calls_survives_a_seccomp_filter() {
    let job = job(User::Unprivileged, "faults").env("RANKTRACE_COUNTERS_AT", "calls");
    let trace = quietly(job.confined(format!("refuse={}", libc::EPERM)));
    assert_traced_without_samples(&trace);
    trace.rows("counters").assert_all("value", Value::Null);
}

#[test]
fn without_locked_memory_there_are_no_samples_but_the_counters_still_count() {
    let user = User::Unprivileged;
    if std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").is_ok_and(|level| level.starts_with('-')) {
        return skip("using up perf's locked memory, which has no limit at perf_event_paranoid -1");
    }
    if !user.sees(Sight::UserCode) {
        return;
    }
    // The allowance is the user's, so a test that ended meanwhile would hand some of it back.
    let job = job(user, "faults").confined("no_locked_memory");
    let scratch = job.scratch();
    let output = scratch.run_alone(&mut job.preloaded(&scratch)).success();
    let trace = Trace::read(scratch, "ranktrace.out", output).whole(1);
    assert_eq!(trace.output.stderr, "");
    assert_traced_without_samples(&trace);
    assert_within(trace.counter("page-faults").sum("value"), 23_000.0..=trace.rows("processes").sum("minor_faults"));
    assert!(trace.counter("task-clock").sum("value") > 1e8);
    assert_eq!(trace.rows("counters").with("value", 0).0, [&Value::Null; 0]);
    let text = trace.text(&[]);
    assert!(text.contains("unavailable") && text.contains("ulimit -l"), "{text}");
}

#[test]
fn with_no_counters_perf_event_open_is_never_called() {
    let forbidden = || job(User::Unprivileged, "faults").confined("forbid");
    for at in ["flush", "calls"] {
        let trace = quietly(forbidden().env("RANKTRACE_COUNTERS", "none").env("RANKTRACE_COUNTERS_AT", at));
        assert_traced_without_samples(&trace);
        assert_eq!(trace.rows("counters").only(|row| !row["value"].is_null()).0, [&Value::Null; 0]);
    }
}

/// Its output, on one line.
fn doctor(user: User, limit: Option<String>) -> String {
    let job = limit.into_iter().fold(Job::plain(ranktrace()).arg("doctor").by(user), Job::confined);
    let scratch = job.scratch();
    // A copy of the command looks for the library beside itself.
    scratch.install(&library());
    scratch.run(&mut job.command(&scratch)).success().stdout.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn doctor_gives_the_remedy_for_each_refusal() {
    for (errno, remedy) in REFUSALS {
        let text = doctor(User::Unprivileged, Some(format!("refuse={errno}")));
        assert!(text.contains(remedy), "errno {errno}: {text}");
    }
}

as_each_user! {
    fn doctor_describes_the_machine(user) {
        let text = doctor(user, None);
        let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        let topics = ["Open MPI", "MPICH", "perf_event_paranoid", "task-clock", "instructions", "/dev/shm", "ocked memory"];
        for topic in topics.into_iter().chain(source.as_deref().map(str::trim)) {
            assert!(text.contains(topic), "no {topic} in {text}");
        }
        assert!(!text.contains("seccomp"), "{text}");
    }

    fn an_unknown_counter_gets_one_warning_and_the_others_still_count(user) {
        let trace = job(user, "faults").env("RANKTRACE_COUNTERS", "task-clock,flops,Faults").trace_only();
        let warning = &trace.output.stderr;
        assert!(warning.lines().count() == 1 && warning.contains("flops"), "{warning}");
        assert_fault_counter(&trace, Tolerance::FAULTS);
        trace.assert_sampled(task_clock(&trace, "no_faults"), 0.1);
        let others = trace.rows("counters").only(|row| row["name"] != "task-clock" && row["name"] != "page-faults");
        assert_eq!(others.0, [&Value::Null; 0]);
    }

    fn a_counter_that_cannot_count_is_unavailable_and_never_zero(user) {
        let trace = quietly(job(user, "sleeps").env("RANKTRACE_COUNTERS", "instructions,cycles,context-switches"));
        for name in ["instructions", "cycles", "context-switches"] {
            match trace.counter(name).0[..] {
                [row] if row["value"].is_null() => assert!(row["unavailable"].is_string(), "{row}"),
                _ => assert!(trace.counter(name).sum("value") >= 3.0, "{name}"),
            }
        }
        let is_hidden = !trace.counter("context-switches").with("value", Value::Null).0.is_empty();
        assert_eq!(is_hidden, user.sight() < Sight::Kernel);
    }
}
