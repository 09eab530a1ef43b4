//! What `ring.c` and its twins in other languages must be seen to do.

use std::collections::BTreeMap;

use crate::harness::Trace;

/// The calls and bytes of all ranks together, and the messages between each pair.
#[track_caller]
pub fn assert_totals(trace: &Trace, ranks: u64, rounds: u64) {
    let passes = ranks * rounds;
    let expected = BTreeMap::from([
        ("MPI_Init", (ranks, 0)),
        ("MPI_Irecv", (2 * passes, 0)),
        ("MPI_Send", (passes, 40 * passes)),
        ("MPI_Wait", (passes, 0)),
        ("MPI_Isend", (passes, 12 * passes)),
        ("MPI_Waitall", (passes, 0)),
        ("MPI_Sendrecv", (passes, 28 * passes)),
        ("MPI_Bcast", (ranks, 16)),
        ("MPI_Allreduce", (ranks, 4 * ranks)),
        ("MPI_Barrier", (ranks, 0)),
        ("MPI_Finalize", (ranks, 0)),
    ]);
    // mpi4py prefers MPI_Init_thread and the large-count forms.
    let totals = trace.mpi_totals().into_iter();
    let found = totals.map(|(name, total)| (name.trim_end_matches("_c").trim_end_matches("_thread"), total));
    assert_eq!(found.collect::<Vec<_>>(), Vec::from_iter(expected));

    assert_eq!(trace.received("MPI_Wait"), vec![40 * rounds; ranks as usize]);
    assert_eq!(trace.received("MPI_Waitall"), vec![12 * rounds; ranks as usize]);
    let pairs = (0..ranks).map(|rank| ((rank, (rank + 1) % ranks), (3 * rounds, (40 + 12 + 28) * rounds)));
    assert_eq!(trace.pairs(), pairs.collect());
}

/// A run of the usual five rounds, with a whole timeline.
#[track_caller]
pub fn assert_traced(trace: Trace, ranks: u64) -> Trace {
    assert_totals(&trace, ranks, 5);
    let sum = 5 * (0..ranks).map(|rank| 3 * rank + 9 + 2 + 6).sum::<u64>();
    assert!(trace.output.stdout.contains(&format!("rank 0 sum {sum}\n")), "{}", trace.output.stdout);
    trace.all_matched()
}
