//! The bytes of collectives, which are what each rank contributes, and of one-sided access.

use crate::harness::{Job, Mpi, Trace};

/// In `collectives.c`, rank 1 is the root.
const BYTES: [(&str, [u64; 3]); 20] = [
    ("Barrier", [0; 3]),
    ("Bcast", [0, 20, 0]),
    ("Gather", [8; 3]),
    ("Gatherv", [4, 8, 12]),
    ("Scatter", [0, 3 * 12, 0]),
    ("Scatterv", [0, 4 + 8 + 12, 0]),
    ("Allgather", [16; 3]),
    ("Allgatherv", [4, 8, 12]),
    ("Alltoall", [3 * 20; 3]),
    ("Alltoallv", [3 * 4, 3 * 8, 3 * 12]),
    ("Alltoallw", [1 + 2 * 2 + 3 * 4; 3]),
    ("Reduce", [24; 3]),
    ("Allreduce", [28; 3]),
    ("Reduce_scatter", [4 + 8 + 12; 3]),
    ("Reduce_scatter_block", [3 * 16; 3]),
    ("Scan", [32; 3]),
    ("Exscan", [36; 3]),
    ("Neighbor_allgather", [8; 3]),
    ("Neighbor_alltoall", [2 * 12; 3]),
    ("Neighbor_alltoallv", [4 + 16; 3]),
];

fn scenario(mpi: Mpi, name: &str) -> Trace {
    let trace = Job::mpi(mpi, 3, "collectives.c").arg(name).trace();
    assert_eq!(trace.pairs(), [].into(), "a collective is no point-to-point message");
    trace
}

#[track_caller]
fn assert_called_once(trace: &Trace, name: &str, bytes: [u64; 3]) {
    let function = format!("MPI_{name}");
    assert_eq!(trace.counts(&function), [1; 3], "{function}");
    assert_eq!(trace.sent(&function), bytes, "{function}");
}

on_each_mpi! {
    fn a_collectives_bytes_are_what_the_rank_contributes(mpi) {
        let trace = scenario(mpi, "blocking");
        for (name, bytes) in BYTES {
            assert_called_once(&trace, name, bytes);
        }
    }

    fn a_nonblocking_collective_contributes_when_it_starts(mpi) {
        let trace = scenario(mpi, "started");
        for (name, bytes) in BYTES {
            assert_called_once(&trace, &format!("I{}", name.to_lowercase()), bytes);
        }
        assert_eq!(trace.counts("MPI_Wait"), [BYTES.len() as u64; 3]);
        assert_eq!(trace.sent("MPI_Wait"), [0; 3]);
    }

    fn arguments_that_mpi_ignores_are_never_read(mpi) {
        let trace = scenario(mpi, "ignored_arguments");
        let as_usual = ["Gather", "Gatherv", "Scatter", "Scatterv", "Reduce", "Allgather", "Allgatherv", "Alltoall"];
        for (name, bytes) in BYTES.into_iter().filter(|(name, _)| as_usual.contains(name)) {
            assert_called_once(&trace, name, bytes);
        }
        assert_called_once(&trace, "Alltoallv", [3 * 8; 3]);
        assert_called_once(&trace, "Alltoallw", [3 * 8; 3]);
    }

    fn across_an_intercommunicator_only_the_sending_side_contributes(mpi) {
        let trace = scenario(mpi, "between_groups");
        assert_called_once(&trace, "Bcast", [0, 20, 0]);
        assert_called_once(&trace, "Reduce", [0, 0, 24]);
        assert_called_once(&trace, "Gather", [0, 0, 8]);
        assert_called_once(&trace, "Scatterv", [0, 12, 0]);
        assert_called_once(&trace, "Alltoall", [20, 20, 2 * 20]);
    }

    fn one_sided_access_counts_at_the_origin(mpi) {
        let trace = Job::mpi(mpi, 2, "windows.c").trace();
        let at_origin = [
            ("MPI_Put", 2, 8, 0),
            ("MPI_Get", 1, 0, 12),
            ("MPI_Accumulate", 1, 16, 0),
            ("MPI_Get_accumulate", 2, 20, 20 + 4),
            ("MPI_Fetch_and_op", 1, 4, 4),
            ("MPI_Rput", 1, 24, 0),
            ("MPI_Rget", 1, 0, 28),
            ("MPI_Win_lock", 1, 0, 0),
            ("MPI_Win_flush", 1, 0, 0),
            ("MPI_Win_complete", 1, 0, 0),
        ];
        for (function, count, sent, received) in at_origin {
            assert_eq!(trace.counts(function), [count, 0], "{function}");
            assert_eq!(trace.sent(function), [sent, 0], "{function}");
            assert_eq!(trace.received(function), [received, 0], "{function}");
        }
        assert_eq!(trace.counts("MPI_Win_fence"), [2, 2]);
        assert_eq!(trace.counts("MPI_Win_wait"), [0, 1]);
        assert_eq!(trace.pairs(), [].into());
    }
}
