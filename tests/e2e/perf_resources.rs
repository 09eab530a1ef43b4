//! Counters read at every call, and what perf events take from the program: descriptors and locked memory.

use std::path::PathBuf;

use crate::harness::{Job, Mpi, Tolerance, Trace, User};
use crate::ring;
use crate::usage::{assert_fault_counter, job, quietly, task_clock};

/// The program's first use of a page of its code or stack is a fault too.
const EXACT: Tolerance = Tolerance(0.0, 4.0);

fn descriptors(user: User, scenario: &str) -> Job {
    Job::threads("descriptors.c").arg(scenario).by(user)
}

fn at_calls(job: Job) -> Job {
    job.env("RANKTRACE_COUNTERS_AT", "calls")
}

/// Events in the program's table, events in the flusher's, and buffers, for one thread. Nine take nine times that.
#[track_caller]
fn held_per_thread(trace: &Trace) -> [u64; 3] {
    let census = std::fs::read_to_string(trace.scratch.path("census")).unwrap();
    let one: Vec<u64> = census.split_whitespace().skip(1).take(3).map(|count| count.parse().unwrap()).collect();
    let line = |when, threads| format!("{when} {} {} {}\n", threads * one[0], threads * one[1], threads * one[2]);
    assert_eq!(census, line("alone", 1) + &(line("team", 9) + &line("alone", 1)).repeat(3));
    assert_eq!(trace.counts("pthread_join"), [1 + 3 * 1008]);
    one.try_into().unwrap()
}

/// How many MPI calls end in a CARGOEVT with counts, in the processes' files and in the merged one.
fn calls_with_cargo(trace: &Trace) -> [u64; 2] {
    let count = |file: &PathBuf| {
        let records = trace.scratch.ranktrace(&["print", file.to_str().unwrap()]).success().stdout;
        let is_counted =
            |line: &&str| ["CARGOEVT", "leave MPI_", "page-faults="].iter().all(|part| line.contains(part));
        records.lines().filter(is_counted).count() as u64
    };
    [trace.files.iter().map(count).sum(), count(&trace.scratch.path("merged.clog2"))]
}

#[test]
fn counters_are_not_read_at_every_failed_poll() {
    let trace = quietly(at_calls(Job::mpi(Mpi::Mpich, 1, "worlds.c").arg("many_polls")));
    assert_eq!(trace.counts("MPI_Iprobe"), [200_000]);
    assert!(trace.scratch.figure("reads") < 20_000);
}

as_each_user! {
    fn counters_read_at_calls_are_exact_for_each_region(user) {
        let trace = quietly(at_calls(job(user, "faults")));
        assert_fault_counter(&trace, EXACT);
        trace.counter("page-faults").assert_all("apportioned", false);
        trace.assert_sampled(task_clock(&trace, "no_faults"), 0.1);
    }

    fn counters_read_at_calls_go_with_each_call_for_jumpshot(user) {
        let job = || Job::mpi(Mpi::Mpich, 2, "ring.c").env("RANKTRACE_COUNTERS", "page-faults").by(user);
        let [plain, counted] = [job(), at_calls(job())].map(|job| ring::assert_traced(quietly(job), 2));
        let calls = counted.mpi_totals().values().map(|(calls, _)| calls).sum();
        assert_eq!([calls_with_cargo(&plain), calls_with_cargo(&counted)], [[0, 0], [calls, calls]]);
        let records = counted.scratch.ranktrace(&["print", "merged.clog2"]).success().stdout;
        assert!(records.contains(r#"name="MPI_Send" format="page-faults=%l""#), "the state has no format");
    }

    fn the_program_gets_the_descriptor_numbers_that_it_would_untraced(user) {
        assert_eq!(descriptors(user, "low_numbers").trace().scratch.figure("own_events"), 0);
        assert!(at_calls(descriptors(user, "low_numbers")).trace().scratch.figure("own_events") >= 5);
    }

    fn a_program_that_closes_our_descriptors_keeps_its_files_and_still_gets_counts(user) {
        let trace = quietly(at_calls(descriptors(user, "closes_all")));
        assert!(trace.scratch.figure("reused") >= 2);
        EXACT.assert(trace.counter("page-faults").inside("before_closing").sum("value"), 2000.0);
        Tolerance::FAULTS.assert(trace.counter("page-faults").inside("after_closing").sum("value"), 5000.0);
        let total = trace.counter("page-faults").sum("value");
        assert!(total <= trace.rows("processes").sum("minor_faults"), "{total} faults: some were counted twice");
    }

    fn descriptors_and_buffers_follow_the_live_threads(user) {
        let [own, flushers, buffers] = held_per_thread(&quietly(descriptors(user, "churn")));
        assert!(own == 0 && flushers > 0 && buffers == 1, "{own}, {flushers}, {buffers}");
        let [own, _, buffers] = held_per_thread(&quietly(at_calls(descriptors(user, "churn"))));
        assert!(own > 0 && buffers > 0, "{own}, {buffers}");
    }

    fn many_threads_leave_the_program_its_descriptors_and_locked_memory(user) {
        let trace = descriptors(user, "crowd").trace();
        let [pinned, limit, buffers] = ["pinned_kib", "limit_kib", "mappings"].map(|name| trace.scratch.figure(name));
        assert!(buffers > 0 && pinned <= limit / 8, "{buffers} buffers pin {pinned} of {limit} KiB");
    }
}
