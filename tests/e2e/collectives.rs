//! The bytes of collectives, which are what each rank contributes, of one-sided access, and of reads from files.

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

    fn a_persistent_collective_contributes_when_it_is_started(mpi in OpenMpi, Abi) {
        let trace = scenario(mpi, "persistent");
        let prefix = if mpi == Mpi::OpenMpi { "MPIX" } else { "MPI" };
        for (name, _) in BYTES {
            assert_eq!(trace.counts(&format!("{prefix}_{name}_init")), [1; 3], "{name}");
        }
        assert_eq!(trace.sent("MPI_Start"), [0, 1, 2].map(|rank| BYTES.iter().map(|(_, bytes)| bytes[rank]).sum::<u64>()));
    }

    fn ranks_wait_for_one_that_starts_a_persistent_collective_late(mpi in OpenMpi) {
        let trace = Job::mpi(mpi, 3, "collectives.c").arg("late_start").trace();
        let waits = trace.table("waits").iter().filter(|row| row["function"] == "MPI_Wait" && row["kind"] == "wait_at_nxn");
        let mut ranks: Vec<_> = waits.map(|row| row["rank"].as_u64().unwrap()).collect();
        ranks.sort();
        assert_eq!(ranks, [1, 2], "{}", trace.report["waits"]);
    }

    fn nothing_is_sent_past_the_edge_of_a_grid(mpi) {
        let trace = scenario(mpi, "open_ends");
        for prefix in ["Neighbor", "Ineighbor"] {
            assert_called_once(&trace, &format!("{prefix}_alltoall"), [12, 2 * 12, 12]);
            assert_called_once(&trace, &format!("{prefix}_alltoallv"), [16, 4 + 16, 4]);
            assert_called_once(&trace, &format!("{prefix}_alltoallw"), [16, 4 + 16, 4]);
            assert_called_once(&trace, &format!("{prefix}_allgather"), [0; 3]);
        }
    }

    fn null_neighbors_are_left_out_of_a_long_list_too(mpi in OpenMpi) {
        let trace = scenario(mpi, "long_list");
        assert_called_once(&trace, "Neighbor_alltoallv", [5, 2 * 5, 5]);
        assert_called_once(&trace, "Neighbor_alltoall", [1, 2, 1]);
    }

    fn in_a_graph_a_rank_sends_to_each_of_its_destinations(mpi) {
        let trace = scenario(mpi, "graphs");
        assert_called_once(&trace, "Neighbor_alltoall", [2 * 12; 3]);
        assert_called_once(&trace, "Neighbor_alltoallv", [2 * 8, 8, 8]);
    }

    fn a_read_counts_the_bytes_that_it_got(mpi) {
        let job = || Job::mpi(mpi, 1, "short_reads.c");
        let (told, ignored) = (job().trace(), job().arg("ignore statuses").env("RANKTRACE_MAX_SIZE", "0").trace());
        // Most MPIs say that a collective read got all that it asked for.
        let is_exact = |form: &str| !form.contains("_all");
        let blocking = ["read", "read_at", "read_all", "read_shared", "read_ordered"];
        for form in blocking.into_iter().chain(["iread", "iread_at", "read_all_begin", "read_ordered_begin"]) {
            let function = format!("MPI_File_{form}");
            let bytes = told.scratch.figure(&function);
            assert!(!is_exact(form) || bytes == if form == "read_at" { 0 } else { 20 * 32 }, "{form} got {bytes}");
            assert_eq!([told.received(&function), ignored.received(&function)], [[bytes]; 2], "{form}");
        }
        for function in ["MPI_File_read_at_all", "MPI_File_read_all_end", "MPI_Wait", "MPI_Test"] {
            assert_eq!(told.received(function), [0], "{function}");
        }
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
