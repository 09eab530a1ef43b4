//! Sends, receives and the calls that wait for several.

use ranktrace_hang::RunState;
use ranktrace_model::Function;
use serde_json::json;

use super::stage::*;

#[test]
fn two_ranks_that_receive_first_are_deadlocked_and_a_computing_third_changes_nothing() {
    let outcome = deadlocked(&[&|r| r.recv(1, 7), &|r| r.recv(0, 7), &computes, &|r| r.recv(0, 9)]);
    let expected = json!({
        "rank": 0, "host": "node", "pid": 100, "thread": 0, "function": "MPI_Recv", "site": null, "path": [],
        "communicator": "MPI_COMM_WORLD", "tag": 7, "seconds": 5.0, "waits_for": [1], "waits_for_count": 1,
        "waits_for_thread": null, "deadlocked": true, "file": null,
    });
    let document: serde_json::Value = ranktrace_render::status::json(&outcome.status).unwrap().parse().unwrap();
    assert_eq!((&document["schema"], &document["run"]["state"]), (&json!(1), &json!("deadlocked")));
    assert_eq!(document["stuck"][0], expected);
    insta::assert_snapshot!(outcome.waits_for(&[&[1], &[0], &[0]]).text);
}

#[test]
fn a_cycle_counts_once_all_of_it_has_stood_for_a_second() {
    running(&[&|r| r.recv(1, 0), &|r| r.at(9001).recv(0, 0)]).omits("Suspect");
    deadlocked(&[&|r| r.recv(1, 0), &|r| r.at(9000).recv(0, 0)]);
}

#[test]
fn a_rank_may_wait_for_itself() {
    deadlocked(&[&|r| r.sends(Function::MPI_Ssend, 0, 1)])
        .says("rank 0 waits in MPI_Ssend for itself")
        .waits_for(&[&[0]]);
    deadlocked(&[&|r| r.recv(ANY, 1)]);
}

#[test]
fn sends_that_face_each_other_are_deadlocked_unless_buffered() {
    let both = |call: Function| status(&many(2, |rank, r| r.sends(call, 1 - rank, 0)));
    both(Function::MPI_Send).is(RunState::Deadlocked).says("Use MPI_Sendrecv");
    both(Function::MPI_Ssend).is(RunState::Deadlocked);
    both(Function::MPI_Bsend).is(RunState::Running);
}

#[test]
fn a_chain_that_ends_at_a_busy_or_untraced_rank_is_running() {
    running(&[&|r| r.recv(1, 0), &|r| r.recv(2, 0), &computes]).says("Rank 1 waits for rank 2, which is not in MPI");
    running(&[&|r| r.recv(1, 0), &|r| r.irecv(0, 0).polls(Function::MPI_Test)])
        .says("which is polling")
        .waits_for(&[&[1], &[0]]);
    let ranks = job(&[&|r| r.recv(1, 0), &|r| r.recv(0, 0)]);
    status(&ranks[..1]).is(RunState::Running).says("Rank 0 waits for rank 1, which has no trace");
}

#[test]
fn a_matched_transfer_is_only_slow() {
    running(&[&|r| r.bytes(LARGE).sends(Function::MPI_Send, 1, 3), &|r| r.recv(0, 3)]).waits_for(&[&[1], &[0]]);
    running(&[&|r| r.bytes(LARGE).sends(Function::MPI_Ssend, 1, 3), &|r| r.recv(ANY, ANY)]);
    // The sender's snapshot is the older one.
    running(&[&|r| r.sends(Function::MPI_Ssend, 1, 3), &|r| r.received(0, 3).recv(0, 4)]);
    running(&[&|r| r.recv(1, 0), &|r| r.sent(0, 0).recv(0, 0)]);
}

#[test]
fn a_receive_from_anybody_is_blocked_only_if_everybody_is() {
    running(&[&|r| r.recv(ANY, 0), &|r| r.recv(0, 0), &computes]).says("for any of ranks 1-2");
    deadlocked(&[&|r| r.recv(ANY, 0), &|r| r.recv(0, 0), &|r| r.probe(ANY, ANY)]).waits_for(&[&[1, 2], &[0], &[0, 1]]);
    running(&[&|r| r.recv(ANY, 0), &|r| r.recv(0, 0), &|r| r.sent(0, 0).recv(0, 0)]);
    // Rank 2 is no member.
    let pair = |r: &mut Actor| _ = r.join_group(0xabcd, Some(Function::MPI_Comm_split), [0, 1], None);
    let ranks = many(3, |rank, r| if rank == 2 { r } else { (pair(r), r).1.recv(ANY, 0) });
    status(&ranks).is(RunState::Deadlocked).says("on communicator abcd (MPI_Comm_split, 2 ranks)");
}

#[test]
fn waitall_needs_every_request_and_waitany_one() {
    let with = |call| job(&[&|r| r.irecv(1, 0).irecv(2, 0).waits(call, [0, 1]), &|r| r.recv(0, 0), &computes]);
    status(&with(Function::MPI_Waitall)).is(RunState::Deadlocked).waits_for(&[&[1, 2], &[0]]);
    status(&with(Function::MPI_Waitany)).is(RunState::Running);
    status(&with(Function::MPI_Waitsome)).is(RunState::Running);
    deadlocked(&[&|r| r.irecv(1, 0).irecv(2, 0).waits(Function::MPI_Waitany, [0, 1]), &|r| r.recv(0, 0), &|r| {
        r.recv(1, 0)
    }]);
}

#[test]
fn a_receive_of_a_waitall_may_have_finished_unseen() {
    running(&[&|r| r.irecv(1, 0).irecv(2, 0).waits_for_all(), &|r| r.sent(0, 0).recv(0, 0), &computes])
        .waits_for(&[&[2], &[0]]);
    // The tags add up as three of 23 would.
    running(&[
        &|r| r.irecv(1, 7).irecv(2, 0).waits_for_all(),
        &|r| r.sent(0, 7).sent(0, 23).sent(0, 39).recv(0, 0),
        &computes,
    ]);
}

#[test]
fn a_standard_send_in_a_waitall_blocks_only_if_nothing_else_explains_the_wait() {
    let with = |call| job(&[&|r| r.sends(call, 1, 1).irecv(2, 0).waits_for_all(), &|r| r.recv(0, 2), &computes]);
    status(&with(Function::MPI_Isend)).is(RunState::Running);
    status(&with(Function::MPI_Issend)).is(RunState::Deadlocked);
    let receiving = |bytes| {
        job(&[&|r| r.sends(Function::MPI_Isend, 1, 1).irecv(2, 0).waits_for_all(), &|r| r.recv(0, 2), &|r| {
            r.bytes(bytes).sends(Function::MPI_Isend, 0, 0).recv(0, 0)
        }])
    };
    status(&receiving(8)).is(RunState::Deadlocked);
    status(&receiving(LARGE)).is(RunState::Running);
}

#[test]
fn a_synchronous_send_that_was_taken_is_not_mistaken_for_a_later_message() {
    running(&[
        &|r| r.sends(Function::MPI_Issend, 1, 1).sent(1, 1).irecv(2, 0).waits_for_all(),
        &|r| r.received(0, 1).recv(0, 2),
        &computes,
    ]);
}

#[test]
fn receives_that_were_posted_earlier_take_their_messages_first() {
    let sender: Script = &|r| r.sent(0, 5).recv(0, 0);
    deadlocked(&[&|r| r.irecv(1, 5).recv(1, 5), sender]);
    deadlocked(&[&|r| r.irecv(ANY, ANY).recv(1, 5), sender]);
    deadlocked(&[&|r| r.irecv(1, 5).probe(ANY, ANY), sender]);
    running(&[&|r| r.irecv(1, 5).irecv(1, 5).waits(Function::MPI_Wait, [0]), sender]);
    // The wildcard may have taken the message of rank 2.
    running(&[&|r| r.irecv(ANY, 5).recv(1, 5), sender, sender]);
    deadlocked(&[&|r| r.irecv(1, 5).recv(1, 0), &|r| {
        r.sends(Function::MPI_Issend, 0, 5).sends(Function::MPI_Ssend, 0, 5)
    }]);
}

#[test]
fn a_near_miss_in_the_tag_is_named() {
    let words = "rank 1 waits for tag 7 from rank 0, but what rank 0 sent has tag";
    let receiver: Script = &|r| r.received(0, 7).recv(0, 7);
    deadlocked(&[&|r| r.sent(1, 7).sends(Function::MPI_Ssend, 1, 8), receiver]).says(&format!("{words} 8."));
    deadlocked(&[&|r| finalizes(r.sent(1, 7).sent(1, 23)), receiver]).says(&format!("{words} 23."));
    deadlocked(&[&|r| finalizes(r.sent(1, 7).sent(1, 23).sent(1, 23)), receiver]).says(&format!("{words} 23."));
    deadlocked(&[&|r| r.sent(1, 7).sends(Function::MPI_Isend, 1, 23).sends(Function::MPI_Ssend, 1, 55), receiver])
        .says(words);
    running(&[&|r| r.sent(1, 7).sent(1, 8), receiver]).says(&format!("{words} 8."));
    // That message has its receive.
    running(&[&|r| r.sent(1, 8), &|r| r.irecv(0, 8).recv(0, 7)]).omits("Near miss");
}

#[test]
fn a_near_miss_in_the_communicator_is_named() {
    let outcome = deadlocked(&[
        &|r| r.join_group(0x3f2a, Some(Function::MPI_Comm_dup), 0..2, None).sends(Function::MPI_Ssend, 1, 7),
        &|r| r.join_group(0x3f2a, Some(Function::MPI_Comm_dup), 0..2, None).on_world().recv(0, 7),
    ]);
    insta::assert_snapshot!(outcome.text);
}

#[test]
fn a_rank_that_has_forgotten_the_communicator_may_have_sent_on_it() {
    running(&[&|r| r.join_group(9, Some(Function::MPI_Comm_dup), 0..2, None).recv(1, 0), &|r| r.recv(0, 0)]);
}

#[test]
fn a_long_ring_takes_as_few_lines_as_a_short_one() {
    let ring =
        |size: i32| status(&many(size as usize, |rank, r| r.recv((rank + 1) % size, 0))).is(RunState::Deadlocked);
    let long = ring(300).says("a cycle of 300: rank 0 waits in MPI_Recv for rank 1,").says("0-299 300 MPI_Recv");
    assert_eq!(long.text.lines().count(), ring(6).text.lines().count());
    status(&many(40, |rank, r| r.recv(rank ^ 1, 0))).says("The same calls form 19 more cycles");
}
