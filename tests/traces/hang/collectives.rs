//! Collectives that are slow, that somebody never joins, and that ranks disagree on.

use ranktrace_hang::RunState;
use ranktrace_model::Function;

use super::stage::*;

#[test]
fn a_collective_that_all_agree_on_is_only_slow() {
    for call in [Function::MPI_Allreduce, Function::MPI_Barrier, Function::MPI_Comm_split] {
        status(&many(3, |_, r| r.meets(call, None))).is(RunState::Running).omits("Suspect");
    }
    running(&[&|r| r.meets(Function::MPI_Bcast, Some(1)), &|r| r.meets(Function::MPI_Bcast_c, Some(1))]);
    running(&[&|r| r.barrier(), &|r| r.barrier(), &computes]).says("Ranks 0-1 wait for rank 2, which is not in MPI");
    // The root is a collective ahead, and that is allowed.
    running(&[&|r| r.passed(Function::MPI_Bcast, Some(0)).barrier(), &|r| r.meets(Function::MPI_Bcast, Some(0))]);
}

#[test]
fn a_barrier_needs_every_member() {
    deadlocked(&[&|r| r.barrier(), &|r| r.recv(0, 0), &computes]).waits_for(&[&[1, 2], &[0]]);
    deadlocked(&[&|r| r.meets(Function::MPI_Ibarrier, None).waits_for_all(), &|r| r.recv(0, 0), &computes]);
}

#[test]
fn a_rooted_collective_need_not_wait_for_every_member() {
    let with = |call, root, third: Script| status(&job(&[&|r| r.meets(call, Some(root)), &|r| r.recv(0, 0), third]));
    with(Function::MPI_Bcast, 2, &computes).is(RunState::Running).waits_for(&[&[2], &[0]]);
    with(Function::MPI_Bcast, 1, &computes).is(RunState::Deadlocked);
    with(Function::MPI_Bcast, 0, &computes).is(RunState::Running);
    with(Function::MPI_Bcast, 0, &|r| r.recv(1, 0)).is(RunState::Deadlocked);
    with(Function::MPI_Reduce, 2, &computes).is(RunState::Running);
    with(Function::MPI_Reduce, 0, &computes).is(RunState::Deadlocked);
    with(Function::MPI_Gatherv, 0, &computes).is(RunState::Running);
    running(&[&computes, &|r| r.meets(Function::MPI_Scan, None), &|r| r.recv(1, 0)]);
    let neighbour: Script = &|r| r.meets(Function::MPI_Neighbor_alltoall, None);
    running(&[neighbour, neighbour, &|r| r.recv(0, 0)]);
}

#[test]
fn a_member_that_computes_beside_a_nonblocking_broadcast_may_be_what_holds_it_up() {
    running(&[
        &|r| r.meets(Function::MPI_Ibcast, Some(0)),
        &|r| r.meets(Function::MPI_Ibcast, Some(0)).waits_for_all(),
        &|r| r.recv(1, 0),
    ]);
}

#[test]
fn ranks_that_disagree_on_the_kind_are_deadlocked_whoever_is_still_to_come() {
    let ranks = many(512, |rank, r| {
        r.recorded.header.host = format!("node{:02}", 1 + rank / 64);
        r.recorded.header.boot_id = r.recorded.header.host.clone();
        r.passed(Function::MPI_Allreduce, None).passed(Function::MPI_Bcast, Some(0));
        match rank {
            ..256 => r.meets(Function::MPI_Comm_split, None),
            256..511 => r.barrier(),
            _ => r,
        }
    });
    insta::assert_snapshot!(status(&ranks).is(RunState::Deadlocked).text);
    running(&[&|r| r.barrier(), &|r| r.at(9500).meets(Function::MPI_Allreduce, None)]);
    deadlocked(&[&|r| r.barrier(), &|r| r.meets(Function::MPI_Ibarrier, None).waits_for_all()])
        .says("rank 1 called MPI_Ibarrier");
}

#[test]
fn ranks_that_disagree_on_the_root_or_the_size_are_deadlocked() {
    deadlocked(&[&|r| r.meets(Function::MPI_Bcast, Some(1)), &|r| r.meets(Function::MPI_Bcast, Some(0))])
        .says("the root of MPI_Bcast, collective 1 of MPI_COMM_WORLD: rank 0 named rank 1; rank 1 named rank 0.");
    let gives = |bytes| move |r: &mut Actor| _ = r.bytes(bytes).meets(Function::MPI_Allreduce, None);
    let ranks = many(3, |rank, r| (gives(if rank == 1 { 4096 } else { 8 })(r), r).1);
    status(&ranks).is(RunState::Deadlocked).says("ranks 0, 2 gave 8 bytes; rank 1 gave 4,096 bytes");
}

#[test]
fn a_disagreement_is_found_after_some_have_gone_on() {
    deadlocked(&[&|r| r.passed(Function::MPI_Bcast, Some(0)), &|r| r.barrier()]).says("Rank 0 has gone on past it");
    // What hangs is the second, but the fault lies in the first.
    deadlocked(&[&|r| r.passed(Function::MPI_Bcast, Some(0)).meets(Function::MPI_Allreduce, None), &|r| {
        r.passed(Function::MPI_Reduce, Some(0)).barrier()
    }])
    .says("collective 1 of MPI_COMM_WORLD: rank 0 called MPI_Bcast; rank 1 called MPI_Reduce");
}

#[test]
fn a_disagreement_that_mpi_puts_up_with_is_only_suspected() {
    // Rank 0 made a stray broadcast long ago, and so counts one more.
    running(&[&|r| r.passed(Function::MPI_Allreduce, None), &|r| r.barrier()]).says("Suspect: ranks disagree");
    running(&[&|r| r.bytes(4).passed(Function::MPI_Bcast, Some(0)), &computes, &|r| {
        r.meets(Function::MPI_Bcast, Some(0))
    }])
    .says("the size");
}

#[test]
fn collectives_in_another_order_on_two_communicators_are_a_cycle() {
    deadlocked(&[&|r| r.join_group(5, Some(Function::MPI_Comm_dup), 0..2, None).barrier(), &|r| {
        r.join_group(5, Some(Function::MPI_Comm_dup), 0..2, None).on_world().barrier()
    }])
    .says("a cycle: rank 0 waits in MPI_Barrier for rank 1, which waits in MPI_Barrier for rank 0");
}

#[test]
fn on_an_intercommunicator_a_rank_waits_for_the_other_side() {
    let with = |scripts: [Script; 3]| {
        status(&many(3, |rank, r| {
            let (own, other): (&[i32], &[i32]) = if rank < 2 { (&[0, 1], &[2]) } else { (&[2], &[0, 1]) };
            scripts[rank as usize](r.join_group(7, Some(Function::MPI_Intercomm_create), own.to_vec(), Some(other)))
        }))
    };
    let waits_for_0: Script = &|r| r.on_world().recv(0, 0);
    with([&|r| r.recv(ANY, 0), &computes, waits_for_0]).is(RunState::Deadlocked).says("on intercommunicator 0007");
    with([&|r| r.barrier(), waits_for_0, &computes]).is(RunState::Running);
    with([&|r| r.barrier(), &computes, waits_for_0]).is(RunState::Deadlocked);
    let in_roots_group: Script = &|r| r.meets(Function::MPI_Bcast, None);
    with([in_roots_group, in_roots_group, &|r| r.meets(Function::MPI_Bcast, Some(0))]).is(RunState::Running);
}

#[test]
fn a_member_of_another_world_may_yet_come() {
    running(&[&|r| r.join_group(7, Some(Function::MPI_Comm_spawn), [0], Some(&[-3])).recv(ANY, 0)]);
    running(&[&|r| r.join_group(7, Some(Function::MPI_Comm_spawn), [0], Some(&[-3])).barrier()]);
}
