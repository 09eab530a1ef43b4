//! Sends and receives in every form: who sent how much to whom.

use crate::harness::{Job, Mpi, Trace};

fn scenario(mpi: Mpi, name: &str) -> Trace {
    Job::mpi(mpi, 2, "point_to_point.c").arg(name).trace().all_matched()
}

on_each_mpi! {
    fn every_send_mode_is_one_message(mpi) {
        let trace = scenario(mpi, "send_modes");
        let modes = ["Send", "Bsend", "Ssend", "Rsend", "Isend", "Ibsend", "Issend", "Irsend"];
        for (n, mode) in modes.iter().enumerate() {
            let function = format!("MPI_{mode}");
            assert_eq!(trace.counts(&function), [1, 0], "{function}");
            assert_eq!(trace.sent(&function), [1 << n, 0], "{function}");
        }
        assert_eq!(trace.received("MPI_Recv"), [0, 1 + 2 + 4 + 16 + 32 + 64]);
        assert_eq!(trace.received("MPI_Waitall"), [0, 8 + 128]);
        assert_eq!(trace.received("MPI_Sendrecv_replace"), [256, 256]);
        assert_eq!(trace.pairs(), [((0, 1), (9, 511)), ((1, 0), (1, 256))].into());
    }

    fn wildcard_receives_get_their_true_source_tag_and_size_in_every_wait_and_test(mpi) {
        let trace = scenario(mpi, "wildcards");
        let forms = ["Wait", "Test", "Waitall", "Testall", "Waitany", "Testany", "Waitsome", "Testsome", "Recv"];
        let (mut own, mut from_first) = (0, 0);
        for (n, form) in (0..).zip(forms) {
            let (long, short) = (2 * (100 + n), 2 * (1 + n));
            assert_eq!(trace.received(&format!("MPI_{form}")), [long + short; 2], "MPI_{form}");
            (own, from_first) = (own + long, from_first + short);
        }
        let pairs = [((0, 0), (36, own + from_first)), ((0, 1), (18, from_first)), ((1, 1), (18, own))];
        assert_eq!(trace.pairs(), pairs.into());
    }

    fn matched_probes_take_their_message_out_of_the_queue(mpi) {
        let trace = scenario(mpi, "matched_probes");
        assert_eq!(trace.pairs(), [((0, 1), (4, 15))].into());
        assert_eq!(trace.counts("MPI_Mrecv"), [0, 2]);
        assert_eq!(trace.received("MPI_Mrecv"), [0, 1]);
        assert_eq!(trace.received("MPI_Wait"), [0, 2]);
        assert_eq!(trace.received("MPI_Recv"), [0, 4 + 8]);
        assert_eq!(trace.received("MPI_Probe"), [0, 0]);
    }

    fn transfers_with_the_null_process_are_calls_without_messages(mpi) {
        let trace = scenario(mpi, "null_process");
        for function in ["MPI_Send", "MPI_Recv", "MPI_Isend", "MPI_Irecv", "MPI_Startall", "MPI_Waitall"] {
            assert_eq!(trace.counts(function), [1, 1], "{function}");
            assert_eq!(trace.sent(function), [0, 0], "{function}");
            assert_eq!(trace.received(function), [0, 0], "{function}");
        }
        assert_eq!(trace.sent("MPI_Sendrecv"), [24, 0]);
        assert_eq!(trace.received("MPI_Sendrecv"), [0, 24]);
        assert_eq!(trace.pairs(), [((0, 1), (1, 24))].into());
    }

    fn sizes_above_4_gib_are_exact(mpi) {
        let trace = Job::mpi(mpi, 1, "point_to_point.c").arg("huge").trace().all_matched();
        assert_eq!(trace.pairs(), [((0, 0), (1, 5 << 30))].into());
        assert_eq!(trace.sent("MPI_Sendrecv"), [5 << 30]);
        assert_eq!(trace.received("MPI_Sendrecv"), [5 << 30]);
        assert_eq!(trace.sent("MPI_Bcast"), [1 << 50]);
        assert_eq!(trace.sent("MPI_Allgather"), [6 << 30]);
    }

    fn large_count_calls_keep_their_names_and_all_64_bits(mpi in Mpich, Abi) {
        let trace = scenario(mpi, "large_counts");
        assert_eq!(trace.sent("MPI_Send_c"), [40, 0]);
        assert_eq!(trace.sent("MPI_Isend_c"), [80, 0]);
        assert_eq!(trace.received("MPI_Recv_c"), [0, 40]);
        assert_eq!(trace.received("MPI_Wait"), [0, 80]);
        assert_eq!(trace.counts("MPI_Send"), [0, 0]);
        assert_eq!(trace.sent("MPI_Alltoallv_c"), [(3 + 5) * 4; 2]);
        assert_eq!(trace.sent("MPI_Bcast_c"), [((1 << 32) + 3) * 2; 2]);
    }

    fn a_nonblocking_exchange_both_sends_and_receives(mpi in Mpich, Abi) {
        let trace = scenario(mpi, "nonblocking_exchanges");
        assert_eq!(trace.sent("MPI_Isendrecv"), [10, 11]);
        assert_eq!(trace.sent("MPI_Isendrecv_replace"), [100, 100]);
        assert_eq!(trace.pairs(), [((0, 1), (2, 110)), ((1, 0), (2, 111))].into());
        assert_eq!(trace.received("MPI_Wait"), [111, 110]);
    }

    fn a_nonblocking_exchange_receives_what_was_sent_whatever_its_status_says(mpi in Mpich, Abi) {
        let trace = Job::mpi(mpi, 2, "point_to_point.c").arg("exchanges_in_long_buffers").trace();
        assert_eq!(trace.pairs(), [((0, 1), (6, 3 * (77 + 10))), ((1, 0), (6, 3 * (77 + 11)))].into());
        assert_eq!(trace.received("MPI_Wait"), [2 * 11, 2 * 10]);
        // Nothing tells which message a wildcard has taken.
        assert_eq!(trace.received("MPI_Waitany"), [0, 0]);
    }
}
