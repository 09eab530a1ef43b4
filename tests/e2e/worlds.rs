//! MPI that is started, ended or shared in an unusual way.

use serde_json::json;

use crate::harness::{Job, Scratch, Trace, compile, library};

#[track_caller]
fn assert_one_exchange(job: Job) -> Trace {
    let trace = job.trace().all_matched();
    assert_eq!(trace.pairs(), [((0, 1), (1, 4)), ((1, 0), (1, 4))].into());
    trace
}

on_each_mpi! {
    fn sessions_need_no_mpi_init(mpi in Mpich, Abi) {
        assert_one_exchange(Job::mpi(mpi, 2, "worlds.c").arg("session_only"));
    }

    fn mpi_may_be_finalized_by_an_exit_handler(mpi) {
        assert_one_exchange(Job::mpi(mpi, 2, "worlds.c").arg("finalize_at_exit"));
    }

    fn another_tool_and_we_each_see_a_call_once(mpi in OpenMpi, Mpich) {
        let tool = compile(Some(mpi), "other_tool.c", &["-shared", "-fPIC"]);
        let job = || Job::mpi(mpi, 2, "worlds.c").arg("plain");
        for job in [job().preload_before(&tool), job().preload_after(&tool)] {
            let trace = assert_one_exchange(job);
            assert_eq!(trace.output.stdout.matches("the other tool saw 1\n").count(), 2);
            assert_eq!(trace.counts("MPI_Sendrecv_replace"), [1, 1]);
            assert!(trace.calls("MPI_Sendrecv_replace")[0]["site"].as_str().unwrap().starts_with("exchange at"));
        }
    }

    fn a_job_with_an_untraced_rank_ends_and_the_report_names_it(mpi) {
        let (scratch, program) = (Scratch::new(), compile(Some(mpi), "worlds.c", &[]));
        let traced = [":", "-n", "1", "env", &format!("LD_PRELOAD={}", library().display())].map(String::from);
        let mut command = Job::launched(mpi, 1, &program).arg("plain").command(&scratch);
        let output = scratch.run(command.args(traced).arg(&program).arg("plain")).success();
        let report = Trace::read(scratch, "ranktrace.out", output).report.take();
        assert_eq!(report["run"]["ranks_missing"], json!([0]));
        assert_eq!([&report["messages"]["unmatched_sends"], &report["messages"]["unmatched_receives"]], [0, 0]);
    }

    fn a_hundred_thousand_communicators_and_types_leave_memory_flat(mpi in Mpich) {
        let trace = Job::mpi(mpi, 1, "worlds.c").arg("many_objects").trace().all_matched();
        assert_eq!(trace.pairs(), [((0, 0), (100_000, 1_000_000))].into());
        assert!(trace.scratch.figure("growth_kib") < 1024);
    }
}
