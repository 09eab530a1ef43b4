//! A process that ends in an unusual way still tells the truth about itself.

use crate::harness::{Job, Scratch, Trace, compile};

fn threads(scenario: &str) -> Job {
    Job::plain(compile(None, "endings.c", &["-DNO_MPI"])).arg(scenario)
}

/// For a job that fails, traced or not.
fn trace_failure(job: &Job) -> Trace {
    let scratch = Scratch::new();
    let output = scratch.run(&mut job.preloaded(&scratch));
    assert!(!output.status.success());
    Trace::read(scratch, "ranktrace.out", output)
}

#[test]
fn children_that_end_by_underscore_exit_leave_whole_traces() {
    let trace = threads("children_that_exit_at_once").trace();
    assert_eq!((trace.files.len(), trace.counts("pthread_join")), (3, vec![3]));
}

#[test]
fn an_idle_process_goes_on_showing_that_it_is_alive() {
    let run = trace_failure(&threads("killed_while_idle")).report["run"].clone();
    assert_eq!(run["state"], "dead");
    // It slept for 0.9 s after its last event, and a busy machine can only make that longer.
    assert!(run["seconds"].as_f64().unwrap() > 0.4, "{run}");
}

#[test]
fn a_thread_sanitizer_build_runs_untraced_with_one_warning() {
    let program = compile(None, "endings.c", &["-DNO_MPI", "-fsanitize=thread"]);
    // The sanitizer cannot cope with every layout of the address space.
    let (scratch, job) = (Scratch::new(), Job::plain("setarch").arg("-R").arg(program).arg("use_a_thread"));
    let output = scratch.run(&mut job.preloaded(&scratch)).success();
    assert_eq!(output.stdout, "use_a_thread done\n");
    assert!(output.stderr.lines().count() == 1 && output.stderr.contains("ThreadSanitizer"), "{}", output.stderr);
}

on_each_mpi! {
    fn a_fatal_send_to_a_rank_that_does_not_exist_is_no_message(mpi in OpenMpi) {
        let trace = trace_failure(&Job::mpi(mpi, 1, "endings.c"));
        assert_eq!(trace.counts("MPI_Send"), [1]);
        assert_eq!(trace.report["messages"]["sizes"], serde_json::json!([]));
    }
}
