//! Jobs whose cause of slowness is known, and what the report's first screen says of them.

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Sight, Trace, User, compile};

fn has_samples() -> bool {
    User::Unprivileged.sees(Sight::UserCode)
}

fn finding<'a>(trace: &'a Trace, kind: &str) -> Option<&'a Value> {
    trace.table("findings").iter().find(|finding| finding["kind"] == kind)
}

/// The main reason for which time cannot be judged.
fn reason(trace: &Trace) -> Option<&str> {
    finding(trace, "unseen").and_then(|finding| finding["reasons"][0]["reason"].as_str())
}

fn unjudged(mpi: Mpi, scenario: &str) -> Job {
    Job::mpi(mpi, 2, "unjudged.c").arg(scenario)
}

on_each_mpi! {
    fn calls_that_go_around_the_hooks_are_noticed(mpi) {
        if !has_samples() {
            return;
        }
        // A rank that yields its core on a busy machine hardly runs, and so gets too few samples to show where it is.
        let trace = unjudged(mpi, "bypassing").env("OMPI_MCA_mpi_yield_when_idle", "0").trace_alone();
        let (text, first) = (trace.prose(&[]), &trace.report["findings"][0]);
        assert!(trace.calls("MPI_Barrier").is_empty(), "the program no longer goes around the hooks");
        assert!(text.contains("1. Cannot judge this run: MPI calls went around the hooks"), "{text}");
        assert_eq!((reason(&trace), &first["ranks"]), (Some("mpi"), &json!([1])), "{text}");
        assert!(trace.report["efficiency"].as_object().unwrap().values().all(Value::is_null), "{text}");
    }

    fn local_functions_and_progress_threads_are_not_taken_for_missed_calls(mpi) {
        if !has_samples() {
            return;
        }
        let trace = unjudged(mpi, "packing").env("MPICH_ASYNC_PROGRESS", "1").trace_only();
        let text = trace.prose(&[]);
        assert!(text.contains("Hot spots") && !text.contains("around the hooks"), "{text}");
        assert!(trace.report["efficiency"]["load_balance"].is_number(), "{text}");
    }
}

#[test]
fn sleep_and_time_in_the_kernel_cannot_be_judged() {
    for (scenario, expected) in [("sleeping", "asleep"), ("reading", "kernel")].into_iter().filter(|_| has_samples()) {
        let trace = unjudged(Mpi::OpenMpi, scenario).trace_only();
        let text = trace.prose(&[]);
        assert_eq!(reason(&trace), Some(expected), "{text}");
        assert!(trace.report["efficiency"]["parallel"].as_f64().is_none_or(|parallel| parallel < 0.8), "{text}");
    }
}

#[test]
fn the_first_threads_sleep_while_others_work_is_no_finding() {
    if has_samples() {
        let trace = Job::plain(compile(None, "polling_leader.c", &["-O2"])).trace_alone();
        assert!(trace.rows("time").with("thread", 0).with("state", "idle").sum("seconds") > 0.5, "{}", trace.text(&[]));
        assert_ne!(reason(&trace), Some("asleep"), "{}", trace.text(&[]));
    }
}

#[test]
fn spinning_in_an_openmp_runtime_that_is_not_recorded_cannot_be_judged() {
    if !has_samples() {
        return;
    }
    let job = Job::plain(compile(None, "spinning_team.c", &["-fopenmp"])).env("RANKTRACE_PROBES", "-openmp");
    let trace = job.env("GOMP_SPINCOUNT", "infinite").env("OMP_WAIT_POLICY", "active").trace_only();
    let text = trace.prose(&[]);
    // With one core, libgomp sleeps where it would spin.
    let spins = std::thread::available_parallelism().unwrap().get() > 1;
    assert!(!spins || (reason(&trace) == Some("openmp") && text.contains("OpenMP runtime (libgomp.so")), "{text}");
    assert!(!text.contains("Nothing stands out"), "{text}");
}

#[test]
fn a_serial_phase_is_named_however_the_other_threads_wait() {
    let cores = std::thread::available_parallelism().unwrap().get();
    for scenario in ["join", "latch", "pool"].into_iter().filter(|_| has_samples()) {
        let trace =
            Job::plain(compile(None, "serial_phase.cpp", &["-std=c++20", "-Wno-volatile"])).arg(scenario).trace_only();
        let text = trace.prose(&[]);
        // With one core, serial work costs nothing.
        assert_eq!(finding(&trace, "serial").is_some(), cores > 1, "{text}");
        let stack = finding(&trace, "serial").map(|finding| finding["stack"].to_string());
        assert_eq!(stack.is_some_and(|stack| stack.contains("serial_phase at")), cores > 1, "{text}");
        assert_eq!(finding(&trace, "idle_threads"), None, "{text}");
    }
}

#[test]
fn an_idle_pool_is_not_on_the_critical_path() {
    let trace = Job::mpi(Mpi::OpenMpi, 2, "idle_pool.c").trace_only();
    let seconds = |start: &str| -> f64 {
        let rows = trace.table("critical_path").iter();
        let rows =
            rows.filter(|row| row["rank"] == 0 && row["region"].as_str().is_some_and(|it| it.starts_with(start)));
        rows.map(|row| row["seconds"].as_f64().unwrap()).sum()
    };
    // Rank 0 burns 0.4 s of CPU time between barriers. On a busy machine, rank 1 may be the later one in some steps.
    assert!(seconds("compute after MPI_Barrier") > 0.2, "{}", trace.report["critical_path"]);
    assert!(
        seconds("pthread_cond_wait") < seconds("compute after MPI_Barrier") / 2.0,
        "{}",
        trace.report["critical_path"]
    );
}

#[test]
fn a_rank_that_is_stopped_by_a_signal_is_not_called_asleep() {
    let trace = Job::mpi(Mpi::OpenMpi, 2, "harm_mpi.c").arg("rank_1_is_stopped").trace_only();
    let text = trace.prose(&[]);
    assert_eq!(finding(&trace, "suspended").map(|found| &found["ranks"]), Some(&json!([1])), "{text}");
    assert!(!text.contains("sleep or I/O"), "{text}");
}

#[test]
fn sleep_after_a_parallel_phase_cannot_be_judged_and_is_not_saved_by_more_cores() {
    if !has_samples() {
        return;
    }
    let program = compile(None, "harm.c", &[&crate::harness::include()]);
    let trace = Job::plain(program).arg("sleeps_after_its_threads").confined("one_core").trace_only();
    let text = trace.prose(&[]);
    assert_eq!(reason(&trace), Some("asleep"), "{text}");
    let seconds = |kind| finding(&trace, kind).map_or(0.0, |found| found["seconds"].as_f64().unwrap());
    assert!(seconds("unseen") > 1.9, "{text}");
    let waits = trace.table("kernel").iter().filter(|row| row["group"] == "preempted");
    let waited: f64 = waits.map(|row| row["seconds"].as_f64().unwrap()).sum();
    assert!(seconds("shared_cores") <= waited + 1e-6, "{text}");
}
