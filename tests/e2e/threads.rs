//! The lives and waits of threads, in programs without MPI.

use std::collections::BTreeMap;

use crate::harness::{Job, Trace};

/// The calls of so many runs of `team` in `threads.c`.
#[track_caller]
pub fn assert_teams(trace: &Trace, teams: u64) {
    assert_eq!(trace.counts("pthread_create"), [4 * teams]);
    assert_eq!(trace.counts("pthread_join"), [4 * teams]);
    assert_eq!(trace.counts("pthread_barrier_wait"), [4 * 10 * teams]);
    assert_eq!(trace.counts("sem_wait"), [4 * 500 * teams]);
}

#[test]
fn threads_and_their_waits_are_counted_in_normal_and_tiny_memory() {
    for memory in ["normal", "tiny"] {
        assert_teams(&Job::threads("threads.c").arg("team").env("RANKTRACE_MEMORY", memory).trace(), 1);
    }
}

#[test]
fn monotonic_and_process_shared_condition_variables_work() {
    let trace = Job::threads("threads.c").arg("conditions").trace();
    assert_eq!(trace.counts("pthread_cond_wait"), [trace.scratch.figure("waits")]);
    assert_eq!(trace.counts("pthread_cond_timedwait"), [1]);
}

#[test]
fn a_forked_child_has_its_own_trace_if_it_has_threads() {
    let trace = Job::threads("threads.c").arg("forks").trace();
    assert_eq!(trace.files.len(), 2);
    assert_teams(&trace, 3);
    let mut by_process = BTreeMap::<_, u64>::new();
    for row in trace.calls("pthread_create") {
        *by_process.entry(row["pid"].as_u64().unwrap()).or_default() += row["count"].as_u64().unwrap();
    }
    let mut created: Vec<_> = by_process.into_values().collect();
    created.sort();
    assert_eq!(created, [4, 8]);
}

fn assert_cancelled_waits_are_closed(when: &str) {
    let trace = Job::threads("cancellation.cpp").arg(when).trace();
    assert_eq!(trace.output.stdout, "11 destructors, 11 handlers\n");
    let conditions = ["pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"];
    let others = ["sem_wait", "sem_timedwait", "sem_clockwait", "pthread_timedjoin_np", "pthread_clockjoin_np"];
    for function in conditions.iter().chain(&others) {
        assert_eq!(trace.counts(function), [1], "{function}");
    }
    assert_eq!(trace.counts("pthread_create"), [12]);
    assert_eq!(trace.counts("pthread_join"), [12 + 1]);
    // A pending request acts as soon as the thread allows it.
    assert_eq!(trace.counts("futex_wait"), [u64::from(when == "blocked")]);
}

#[test]
fn a_thread_that_is_cancelled_in_a_wait_or_exits_runs_its_clean_up() {
    assert_cancelled_waits_are_closed("blocked");
}

#[test]
fn a_pending_cancellation_acts_in_the_wait_and_not_in_the_tracer() {
    assert_cancelled_waits_are_closed("pending");
}
