//! The library leaves the process as it was: its `errno`, its allocator, its start-up, its memory and its directory.

use std::fs;

use crate::harness::{Job, Scratch, compile};
use crate::{ring, threads};

/// The program prints `errno` around its calls, so the comparison with the untraced run is the test.
fn assert_errno_is_kept(job: impl Fn() -> Job) {
    // The smallest ring is full again and again.
    let tiny = job().env("RANKTRACE_MEMORY", "tiny");
    let at_calls = || job().env("RANKTRACE_COUNTERS_AT", "calls");
    for job in [job(), tiny, job().arg("refuse perf"), at_calls(), at_calls().arg("refuse perf")] {
        let trace = job.trace();
        assert!(trace.output.stdout.contains("errno 4242 after sem_wait"), "{}", trace.output.stdout);
        assert_eq!(trace.counts("sem_wait"), [5000]);
        assert_eq!(trace.counts("pthread_mutex_lock"), [1]);
    }
}

#[test]
fn errno_is_as_untraced_at_main_and_around_thread_calls() {
    assert_errno_is_kept(|| Job::plain(compile(None, "errno.c", &["-DNO_MPI"])));
}

#[test]
fn an_allocator_that_takes_pthread_locks_is_never_re_entered() {
    let own = compile(None, "locking_allocator.c", &["-shared", "-fPIC"]);
    for allocator in [own.as_path(), "libjemalloc.so.2".as_ref()] {
        for memory in ["normal", "tiny"] {
            let job = || Job::threads("threads.c").arg("team").env("RANKTRACE_MEMORY", memory);
            for job in [job().preload_before(allocator), job().preload_after(allocator)] {
                let trace = job.trace();
                assert_eq!(trace.output.stderr, "");
                threads::assert_teams(&trace, 1);
            }
        }
    }
}

#[test]
fn hooks_work_before_the_librarys_constructor_has_run() {
    let early = compile(None, "early_library.c", &["-shared", "-fPIC"]);
    let trace = Job::threads("threads.c").arg("team").preload_after(early).trace();
    assert_eq!(trace.output.stdout, "the early library ran\nteam done\n");
    assert_eq!(trace.counts("pthread_barrier_wait"), [40]);
}

#[test]
fn a_process_with_neither_mpi_nor_threads_leaves_no_file() {
    let scratch = Scratch::new();
    let output = scratch.run(&mut Job::threads("threads.c").arg("alone").preloaded(&scratch)).success();
    assert_eq!((&*output.stdout, &*output.stderr), ("alone done\n", ""));
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 0);
}

on_each_mpi! {
    fn errno_is_as_untraced_around_mpi_calls(mpi) {
        assert_errno_is_kept(|| Job::mpi(mpi, 1, "errno.c"));
    }

    fn ranks_run_on_jemalloc(mpi) {
        ring::assert_traced(Job::mpi(mpi, 2, "ring.c").preload_after("libjemalloc.so.2").trace(), 2);
    }

    fn a_rank_with_one_thread_grows_by_less_than_16_mib(mpi) {
        // Enough events to touch every page of the ring and of the flusher's buffers.
        let job = Job::mpi(mpi, 1, "ring.c").arg("100000");
        let [untraced, traced] = [Job::command, Job::preloaded].map(|command| {
            let scratch = Scratch::new();
            scratch.run(&mut command(&job, &scratch)).success();
            (scratch.figure("peak_kib"), scratch.path("ranktrace.out").exists())
        });
        assert_eq!((untraced.1, traced.1), (false, true));
        assert!(traced.0 < untraced.0 + 16 * 1024, "{} KiB untraced, {} KiB traced", untraced.0, traced.0);
    }
}
