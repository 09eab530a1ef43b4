//! Waits at futexes, conditions and C11's objects, who ended them, and the findings that rest on them.

use serde_json::{Value, json};

use crate::harness::{Job, Mpi, Scratch, Trace, compile, frame, program_source, ranktrace};
use crate::openmp::{faults, has_two_cores, present_core, prose};

#[test]
fn each_wait_names_the_thread_and_the_line_that_ended_it() {
    let trace = Job::threads("wakers.c").trace();
    let longest = |function: &str| trace.table("thread_waits").iter().find(|row| row["function"] == function).unwrap();
    for function in ["mtx_lock", "pthread_cond_wait", "cnd_wait", "sem_wait", "futex_wait", "pthread_barrier_wait"] {
        let (row, from) = (longest(function), frame("wake", "wakers.c", &format!("ends {function} ")));
        assert_eq!(
            [&row["woken_by"], &row["waker_site"], &row["count"]],
            [&json!(1), &json!(from), &json!(1)],
            "{row}"
        );
    }
    assert_eq!([&longest("thrd_join")["woken_by"], &longest("thrd_join")["waker_site"]], [&json!(1), &Value::Null]);
    assert_eq!([&longest("futex_timedwait")["woken_by"], &longest("mtx_timedlock")["woken_by"]], [&Value::Null; 2]);
    assert!(prose(&trace).contains("ended from wake at wakers.c:"), "{}", trace.text(&[]));
    // The first thread only ever waits for the second.
    assert!(
        trace.rows("critical_path").with("thread", 1).sum("seconds") > 0.7 * trace.rows("critical_path").sum("seconds")
    );
}

fn rust(case: &str) -> Trace {
    Job::plain(compile(None, "futexes.rs", &["-O"])).arg(case).trace_alone()
}

#[test]
fn rusts_mutex_is_a_lock() {
    if has_two_cores() {
        let trace = rust("mutex");
        let finding = &trace.report["findings"][0];
        let line = frame("futexes::under_lock", "futexes.rs", "// contended");
        assert_eq!([&finding["kind"], &finding["path"][0]], [&json!("lock"), &json!(line)], "{}", trace.text(&[]));
        assert!(trace.report["locks"][0]["holder_site"].as_str().unwrap().starts_with("futexes::under_lock"));
    }
}

#[test]
fn a_serial_phase_of_rusts_threads_is_named_and_even_work_is_not() {
    for case in ["join", "latch", "pool", "even"].into_iter().filter(|_| has_two_cores()) {
        let trace = rust(case);
        let (kinds, text): (Vec<_>, _) = (faults(&trace).into_iter().map(|it| &it["kind"]).collect(), prose(&trace));
        assert_eq!(kinds, Vec::from_iter((case != "even").then_some("serial")), "{text}");
        assert_eq!(trace.report["findings"][0]["stack"].to_string().contains("serial_phase"), case != "even", "{text}");
    }
}

#[test]
fn the_wait_for_pythons_lock_is_called_that() {
    if has_two_cores() {
        let trace = Job::plain("/usr/bin/python3").arg(program_source("gil.py")).trace_alone();
        let (finding, text) = (&trace.report["findings"][0], prose(&trace));
        assert!(finding["kind"] == "lock" && text.contains("1. Python's GIL is contended"), "{text}");
        assert!(finding["path"][0].as_str().unwrap().starts_with("count at gil.py"), "{text}");
        // Two processes would halve the time. The threads that hardly wait for the lock have no share in that.
        assert!(finding["share"].as_f64() > Some(0.38), "{text}");
    }
}

#[test]
fn waits_for_pythons_lock_by_a_thread_with_time_to_spare_are_no_finding() {
    if has_two_cores() {
        let trace = Job::plain("/usr/bin/python3").arg(program_source("slow_consumer.py")).trace_alone();
        assert!(trace.rows("calls").with("function", "python_gil").sum("seconds") > 0.3);
        assert!(!prose(&trace).contains("GIL is contended"), "{}", prose(&trace));
    }
}

#[test]
fn waits_for_pythons_lock_that_tracing_causes_are_no_finding() {
    let trace = Job::plain("/usr/bin/python3").arg(program_source("napping_threads.py")).trace_alone();
    assert!(trace.rows("calls").with("function", "pthread_create").sum("count") >= 600.0);
    assert!(!prose(&trace).contains("GIL is contended"), "{}", prose(&trace));
}

#[test]
fn a_team_that_waits_for_its_own_preempted_thread_loses_all_that_time() {
    if has_two_cores() {
        let program = compile(Some(Mpi::Mpich), "crowded_team.c", &["-fopenmp"]);
        let trace = Job::launched(Mpi::Mpich, 1, program).env("OMP_WAIT_POLICY", "active").trace_alone();
        let finding = trace.table("findings").iter().find(|finding| finding["kind"] == "shared_cores");
        assert!(finding.is_some_and(|it| it["share"].as_f64() > Some(0.7)), "{}", prose(&trace));
    }
}

#[test]
fn a_rank_that_is_bound_to_one_core_is_told_the_launchers_flag() {
    if has_two_cores() {
        let job =
            Job::mpi(Mpi::OpenMpi, 1, "bound_to_one_core.c").env("OMPI_MCA_hwloc_base_binding_policy", "hwthread");
        let trace = job.trace_alone();
        let (finding, text) = (&trace.report["findings"][0], prose(&trace));
        assert_eq!([&finding["kind"], &finding["ranks"]], [&json!("binding"), &json!([0])], "{text}");
        assert!(text.contains("--map-by slot:PE=2") && !text.contains("idle hosts"), "{text}");
    }
}

#[test]
fn the_gate_does_not_excuse_a_program_that_has_come_to_be_bound_to_one_core() {
    if has_two_cores() {
        let (scratch, program) = (Scratch::new(), compile(None, "futexes.rs", &["-O"]));
        let run = |directory: &str, starter: &[&str]| {
            let mut command = scratch.command(ranktrace());
            scratch
                .run_alone(command.args(["run", "-o", directory, "--"]).args(starter).arg(&program).arg("even"))
                .success();
        };
        (0..3).for_each(|_| run("free", &[]));
        run("bound", &["taskset", "-c", &present_core()]);
        scratch.ranktrace(&["baseline", "free", "-o", "baseline.json"]).success();
        let text = scratch.ranktrace(&["check", "--baseline", "baseline.json", "bound"]).stdout;
        assert!(text.contains("run time") && !text.contains("waited longer for cores"), "{text}");
    }
}

#[test]
fn futexes_can_be_left_out() {
    let trace = Job::threads("wakers.c").env("RANKTRACE_PROBES", "-futex").trace();
    assert_eq!([trace.calls("futex_wait").len(), trace.calls("sem_wait").len()], [0, 1]);
}
