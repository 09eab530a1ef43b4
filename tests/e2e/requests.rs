//! Requests that are shared, cancelled, freed, restarted, polled or failed, or that change threads.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use clog2::{Body, MessageEvent, Reader};

use crate::harness::{Job, Mpi, Trace, frame};

fn scenario(mpi: Mpi, name: &str) -> Trace {
    Job::mpi(mpi, 2, "requests.c").arg(name).trace()
}

fn assert_polls_are_counted_in_little_space(mpi: Mpi, polls: u64) {
    // Yielding would add a system call to every poll.
    let job = Job::mpi(mpi, 1, "polls.c").arg(polls.to_string()).env("OMPI_MCA_mpi_yield_when_idle", "0");
    let trace = job.trace_only().all_matched();
    let site_and_count = |row: &&serde_json::Value| (row["site"].to_string(), row["count"].as_u64().unwrap());
    let site = |mark| format!("{:?}", frame("main", "polls.c", mark));
    let tests: BTreeMap<_, _> = trace.calls("MPI_Test").iter().map(site_and_count).collect();
    assert_eq!(tests, [(site("/* alone */"), polls / 2), (site("/* in turn */"), polls / 4)].into());
    assert_eq!(trace.counts("MPI_Iprobe"), [polls / 4]);
    assert_eq!(trace.pairs(), [((0, 0), (1, 4))].into());
    assert!(trace.size_on_disk() < 4 << 20, "{} bytes", trace.size_on_disk());
}

#[test]
fn a_hundred_million_failed_polls_are_counted_in_a_few_megabytes() {
    assert_polls_are_counted_in_little_space(Mpi::Mpich, 100_000_000);
}

/// For each thread that did any, how often it started each of the functions, and its sends and receives.
fn work_by_thread(file: &Path, functions: &[&'static str]) -> Vec<Vec<(&'static str, u64)>> {
    let mut reader = Reader::new(File::open(file).unwrap()).unwrap();
    let mut names = BTreeMap::from([(MessageEvent::SEND, "send"), (MessageEvent::RECEIVE, "receive")]);
    let mut threads = BTreeMap::<i32, BTreeMap<&str, u64>>::new();
    while let Some(record) = reader.next_record().unwrap() {
        let event = match record.body {
            Body::StateDef(state) => {
                let name = functions.iter().find(|name| state.name == clog2::Text::new(name));
                names.extend(name.map(|name| (state.start_event, *name)));
                continue;
            }
            Body::Bare(bare) => bare.event,
            Body::Message(message) => message.event,
            _ => continue,
        };
        if let Some(name) = names.get(&event) {
            *threads.entry(record.thread).or_default().entry(name).or_default() += 1;
        }
    }
    let mut work: Vec<_> = threads.into_values().map(Vec::from_iter).collect();
    work.sort();
    work
}

on_each_mpi! {
    fn sends_that_share_one_request_handle_are_separate_messages(mpi) {
        let trace = scenario(mpi, "shared_handles").all_matched();
        assert_eq!(trace.pairs(), [((0, 1), (6, 14))].into());
        assert_eq!(trace.received("MPI_Waitall"), [0, 7]);
        assert_eq!(trace.received("MPI_Wait"), [0, 7]);
    }

    fn only_a_cancellation_that_succeeds_takes_a_message_away(mpi) {
        let trace = scenario(mpi, "cancelled");
        let delivered = 1 - trace.scratch.figure("unsent");
        assert_eq!(trace.pairs(), [((0, 1), (1 + delivered, 10 + 20 * delivered))].into());
        assert_eq!(trace.report["messages"]["matched"], 1 + delivered);
        assert_eq!(trace.counts("MPI_Cancel"), [1, 3]);
        assert_eq!(trace.received("MPI_Wait"), [0, 10]);
    }

    fn a_freed_send_is_still_a_message(mpi) {
        let trace = scenario(mpi, "freed_send").all_matched();
        assert_eq!(trace.pairs(), [((0, 1), (3, 7))].into());
        assert_eq!(trace.counts("MPI_Request_free"), [3, 0]);
    }

    fn a_message_taken_by_a_freed_receive_is_not_called_unmatched(mpi) {
        let trace = scenario(mpi, "freed_receive");
        assert_eq!(trace.pairs(), [((0, 1), (2, 30))].into());
        assert_eq!(trace.received("MPI_Recv"), [0, 20]);
    }

    fn a_type_and_a_communicator_may_be_freed_before_the_wait(mpi) {
        let trace = scenario(mpi, "freed_type_and_communicator").all_matched();
        let bytes = 2 * 4 * (1 + 2 + 3 + 4);
        assert_eq!(trace.pairs(), [((0, 1), (4, bytes))].into());
        assert_eq!(trace.received("MPI_Wait"), [0, bytes]);
    }

    fn cancelled_and_freed_requests_leak_no_memory(mpi) {
        let trace = Job::mpi(mpi, 1, "requests.c").arg("churn").env("RANKTRACE_MAX_SIZE", "0").trace();
        assert_eq!(trace.pairs(), [((0, 0), (200_000, 200_000))].into());
        // Keeping 8 bytes for one request of each of the later rounds would be more.
        let growth = trace.scratch.figure("late_kib") - trace.scratch.figure("early_kib");
        assert!(growth < 1024, "grew by {growth} KiB");
    }

    fn each_start_is_one_message_and_an_inactive_request_none(mpi) {
        let trace = scenario(mpi, "persistent").all_matched();
        let (together, alone) = (5 * (8 + 100), 3 * 4096);
        assert_eq!(trace.pairs(), [((0, 1), (5 * 2 + 3, together + alone))].into());
        assert_eq!(trace.sent("MPI_Send_init"), [0, 0]);
        assert_eq!(trace.sent("MPI_Startall"), [together, 0]);
        assert_eq!(trace.sent("MPI_Start"), [alone, 0]);
        assert_eq!(trace.received("MPI_Waitall"), [0, together]);
        assert_eq!(trace.received("MPI_Wait"), [0, alone]);
    }

    fn all_partitions_of_a_start_are_one_message(mpi in Mpich, Abi) {
        let trace = scenario(mpi, "partitioned").all_matched();
        assert_eq!(trace.pairs(), [((0, 1), (3, 3 * 4 * 40))].into());
        assert_eq!(trace.received("MPI_Wait"), [0, 3 * 4 * 40]);
        assert_eq!(trace.counts("MPI_Pready"), [3, 0]);
    }

    fn a_persistent_collective_contributes_at_each_start(mpi in Mpich, Abi) {
        let trace = scenario(mpi, "persistent_collective");
        assert_eq!(trace.sent("MPI_Allreduce_init"), [0, 0]);
        assert_eq!(trace.sent("MPI_Start"), [3 * 24; 2]);
        assert_eq!(trace.pairs(), [].into());
    }

    fn one_waitall_completes_thousands_of_requests_in_normal_and_tiny_memory(mpi) {
        for memory in ["normal", "tiny"] {
            let job = Job::mpi(mpi, 2, "requests.c").arg("thousands").env("RANKTRACE_MEMORY", memory);
            let trace = job.trace().all_matched();
            let bytes = 3000 / 8 * (1..=8).sum::<u64>();
            assert_eq!(trace.pairs(), [((0, 1), (3000, bytes)), ((1, 0), (3000, bytes))].into());
            assert_eq!(trace.counts("MPI_Waitall"), [1, 1]);
            assert_eq!(trace.received("MPI_Waitall"), [bytes; 2]);
        }
    }

    fn failed_polls_are_counted_by_site_also_when_two_take_turns(mpi) {
        assert_polls_are_counted_in_little_space(mpi, 1_000_000);
    }

    fn a_failed_call_keeps_its_code_and_is_no_message(mpi) {
        let trace = Job::mpi(mpi, 2, "errors.c").arg("arguments").trace().all_matched();
        assert_eq!(trace.pairs(), [((0, 1), (1, 8)), ((1, 0), (1, 8))].into());
        assert_eq!(trace.counts("MPI_Send"), [6, 6]);
        for function in ["MPI_Isend", "MPI_Recv", "MPI_Irecv", "MPI_Sendrecv", "MPI_Bcast", "MPI_Allreduce"] {
            assert_eq!(trace.counts(function), [1, 1], "{function}");
            assert_eq!(trace.sent(function), [0, 0], "{function}");
        }
        assert!(trace.output.stdout.contains("rank 0: 0 raised in all"));
    }

    fn a_truncated_receive_leaves_later_messages_in_step(mpi) {
        let trace = Job::mpi(mpi, 2, "errors.c").arg("truncated").trace();
        assert_eq!(trace.pairs(), [((0, 1), (2, 32 + 8)), ((1, 0), (1, 8))].into());
        assert_eq!(trace.received("MPI_Recv"), [0, 0]);
        assert_eq!(trace.received("MPI_Sendrecv_replace"), [8, 8]);
    }

    fn a_request_posted_by_one_thread_is_completed_on_another(mpi) {
        let trace = Job::mpi(mpi, 2, "thread_multiple.c").trace().all_matched();
        let each_way = (3 * 40, 40 * (12 + 4 + 4));
        assert_eq!(trace.pairs(), [((0, 1), each_way), ((1, 0), each_way)].into());
        assert_eq!(trace.received("MPI_Waitall"), [40 * 12; 2]);
        assert_eq!(trace.counts("pthread_create"), [3, 3]);

        let poster = vec![("MPI_Irecv", 40), ("MPI_Isend", 40), ("send", 40)];
        let exchanger = vec![("MPI_Sendrecv_replace", 40), ("receive", 40), ("send", 40)];
        let completer = vec![("MPI_Waitall", 40), ("receive", 40)];
        let threads = [poster, exchanger.clone(), exchanger, completer];
        for file in &trace.files {
            let functions = ["MPI_Irecv", "MPI_Isend", "MPI_Waitall", "MPI_Sendrecv_replace"];
            assert_eq!(work_by_thread(file, &functions), threads);
        }
    }
}
