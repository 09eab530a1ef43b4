//! Messages in derived communicators are matched, and reported in world ranks.

use std::collections::BTreeMap;

use crate::harness::{Job, Mpi};

/// Each cycle lists world ranks, of which each sends one message of so many bytes to the next.
#[track_caller]
fn assert_cycles(mpi: Mpi, scenario: &str, cycles: &[(&[u64], u64)]) {
    let mut pairs = BTreeMap::new();
    for &(ranks, bytes) in cycles {
        for (at, &from) in ranks.iter().enumerate() {
            let pair = pairs.entry((from, ranks[(at + 1) % ranks.len()])).or_insert((0, 0));
            *pair = (pair.0 + 1, pair.1 + bytes);
        }
    }
    assert_eq!(Job::mpi(mpi, 4, "communicators.c").arg(scenario).trace().all_matched().pairs(), pairs);
}

on_each_mpi! {
    fn dup_and_idup_keep_the_order_of_a_reversed_split(mpi) {
        assert_cycles(mpi, "copies", &[1, 2, 4, 8].map(|bytes| (&[3, 2, 1, 0][..], bytes)));
    }

    fn ranks_that_sit_out_a_creation_still_agree_on_later_communicators(mpi) {
        let three = &[3, 1, 0][..];
        assert_cycles(mpi, "subgroups", &[(three, 1), (three, 1), (three, 4), (&[3, 2], 8), (&[2, 0], 16), (&[3, 1], 16)]);
    }

    fn peers_in_an_intercommunicator_are_ranks_of_the_other_side(mpi) {
        let across = [(&[2, 1][..], 1), (&[0, 3], 1), (&[2, 1], 2), (&[0, 3], 2)];
        assert_cycles(mpi, "intercommunicators", &[&across[..], &[(&[2, 0, 3, 1], 4)]].concat());
    }
}
