//! MPI calls made from inside MPI calls, by MPI itself or by a callback. Only the outermost one is recorded.

use std::collections::BTreeMap;

use crate::harness::{Job, Trace, compile};

/// The calls of a one-thread rank do not overlap, so they fit into the run.
#[track_caller]
fn assert_time_is_counted_once(trace: &Trace) {
    let run = trace.report["run"]["seconds"].as_f64().unwrap();
    for rank in 0..2 {
        let rows = trace.table("calls").iter().filter(|row| row["rank"] == rank);
        let inside: f64 = rows.map(|row| row["seconds"].as_f64().unwrap()).sum();
        assert!(inside <= run + 1e-6, "rank {rank} spent {inside} s of {run} s in calls");
    }
}

fn assert_only_the_file_calls_show(job: Job) {
    let trace = job.trace();
    let writes = [("MPI_File_write_all", 128), ("MPI_File_write_at", 32), ("MPI_File_write_at_all_begin", 16)];
    let others = [
        "MPI_Init",
        "MPI_File_open",
        "MPI_File_set_view",
        "MPI_File_write_at_all_end",
        "MPI_File_sync",
        "MPI_File_read_at_all",
        "MPI_File_iread_at",
        "MPI_Wait",
        "MPI_File_close",
        "MPI_Finalize",
    ];
    let calls = writes.into_iter().chain(others.map(|function| (function, 0)));
    assert_eq!(trace.mpi_totals(), calls.map(|(function, bytes)| (function, (2, 2 * bytes))).collect());
    assert_eq!(trace.received("MPI_File_read_at_all"), [160; 2]);
    assert_eq!(trace.received("MPI_File_iread_at"), [4; 2]);
    assert_eq!(trace.pairs(), [].into());
    assert_time_is_counted_once(&trace);
}

on_each_mpi! {
    fn mpi_io_shows_its_bytes_and_none_of_its_inner_messages(mpi) {
        assert_only_the_file_calls_show(Job::mpi(mpi, 2, "files.c"));
    }

    fn romio_inside_open_mpi_shows_none_of_its_inner_messages(mpi in OpenMpi) {
        assert_only_the_file_calls_show(Job::mpi(mpi, 2, "files.c").env("OMPI_MCA_io", "^ompio"));
    }

    fn calls_from_a_callback_belong_to_the_call_that_ran_it(mpi) {
        let trace = Job::mpi(mpi, 2, "callbacks.c").trace().all_matched();
        let calls = BTreeMap::from([
            ("MPI_Init", (2, 0)),
            ("MPI_Comm_dup", (4, 0)),
            ("MPI_Send", (1, 12)),
            ("MPI_Recv", (1, 0)),
            ("MPI_Comm_free", (6, 0)),
            ("MPI_Finalize", (2, 0)),
        ]);
        assert_eq!(trace.mpi_totals(), calls);
        assert_eq!(trace.pairs(), [((0, 1), (1, 12))].into());
        assert_time_is_counted_once(&trace);
    }

    fn an_exception_crosses_a_hook_and_closes_its_call(mpi) {
        let trace = Job::launched(mpi, 1, compile(Some(mpi), "exceptions.cpp", &["-O2"])).trace();
        assert_eq!(trace.output.stdout, "destructor ran\ncaught no such rank\n".repeat(3));
        assert_eq!(trace.counts("MPI_Send"), [3]);
        assert_eq!(trace.counts("MPI_Barrier"), [3]);
        assert_eq!(trace.pairs(), [].into());
    }
}
