//! Programs fork, exec, close descriptors, collect signals and switch stacks. They must do so as they do untraced.

use crate::harness::{Job, Scratch, Trace, compile};

/// Each of its recorded calls is a `sem_wait`.
fn job(scenario: &str) -> Job {
    Job::plain(compile(None, "habits.c", &["-lm"])).arg(scenario)
}

fn calls(scenario: &str) -> u64 {
    job(scenario).trace().counts("sem_wait")[0]
}

#[test]
fn calls_from_key_destructors_and_exit_handlers_are_recorded() {
    assert_eq!(calls("last_moments"), 11);
}

#[test]
fn calls_from_signal_handlers_do_not_damage_the_trace() {
    let trace = job("signal_handlers").trace();
    let [own, handled] = ["calls", "handled"].map(|name| trace.scratch.figure(name));
    // A handler that interrupts a hook is nested in it.
    assert!((own..=own + handled).contains(&trace.counts("sem_wait")[0]));
}

#[test]
fn twenty_thousand_threads_on_the_smallest_stacks_take_little_memory() {
    let trace = job("many_small_threads").trace();
    assert_eq!(trace.counts("sem_wait"), [20_000]);
    assert!(trace.scratch.figure("resident_kib") < 32 << 10);
}

#[test]
fn the_process_ends_with_its_last_own_thread_and_keeps_its_buffered_output() {
    let trace = job("main_exits_first").trace();
    assert_eq!((&*trace.output.stdout, trace.counts("sem_wait")), ("buffered\n", vec![1]));
}

#[test]
fn a_program_that_collects_its_signals_gets_every_one() {
    assert_eq!(job("collected_signals").trace().counts("pthread_join"), [1]);
}

#[test]
fn each_call_is_recorded_once_through_fork_exec_and_spawn() {
    for memory in ["normal", "tiny"] {
        let trace = job("children_while_recording").env("RANKTRACE_MEMORY", memory).trace();
        assert_eq!((trace.files.len(), trace.counts("sem_wait")), (41, vec![3 * 100_000 + 40 * 10]));
    }
}

#[test]
fn recording_goes_on_after_an_exec_that_fails() {
    assert_eq!(calls("failed_exec"), 20);
}

#[test]
fn the_trace_goes_on_where_it_began_when_descriptors_are_closed_and_the_directory_changes() {
    assert_eq!(calls("closes_everything"), 20);
}

#[test]
fn fibers_are_recorded_and_so_are_calls_after_a_longjmp_out_of_one() {
    assert_eq!(calls("fibers_and_jumps"), 31);
}

#[test]
fn affinity_and_floating_point_state_are_unchanged() {
    assert_eq!(calls("pinned_and_trapping"), 200_001);
}

#[test]
fn a_single_threaded_program_can_still_unshare() {
    let (scratch, job) = (Scratch::new(), job("unshares"));
    let [traced, untraced] =
        [job.preloaded(&scratch), job.command(&scratch)].map(|mut command| scratch.run(&mut command));
    assert_eq!((traced.status, traced.stdout), (untraced.status, untraced.stdout));
}

#[test]
fn a_trace_that_cannot_be_written_costs_one_warning() {
    let no_directory = job("many_calls").env("RANKTRACE_DIR", "/proc/no/such");
    let causes = [
        (job("small_files"), "File too large"),
        (job("few_descriptors"), "open files"),
        (no_directory, "/proc/no/such"),
    ];
    for (job, cause) in causes {
        let scratch = Scratch::new();
        let output = scratch.run(&mut job.preloaded(&scratch)).success();
        assert_eq!(output.stdout, job.untraced().stdout);
        assert!(output.stderr.lines().count() == 1 && output.stderr.contains(cause), "{}", output.stderr);
        if cause == "File too large" {
            let trace = Trace::read(scratch, "ranktrace.out", output);
            assert!(trace.counts("sem_wait")[0] >= 10 && trace.report["run"]["complete"] == false);
        }
    }
}
