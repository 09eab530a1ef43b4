//! Locks, joins, and ranks with several threads.

use ranktrace_hang::RunState;
use ranktrace_hang::RunState::{Deadlocked, Running};
use ranktrace_model::Function;
use ranktrace_model::snapshot::Awaits;

use super::stage::*;
use crate::build::process;

#[track_caller]
fn program(state: RunState, script: Script) -> Outcome {
    status(&[script(&mut Actor::of(process(100))).clone()]).is(state)
}

#[test]
fn locks_taken_in_opposite_orders_are_a_deadlock_whatever_other_threads_do() {
    let outcome = program(Deadlocked, &|p| {
        p.joins(Function::pthread_join, 1)
            .thread(1)
            .locks(Function::pthread_mutex_lock, 2)
            .thread(2)
            .locks(Function::pthread_rwlock_rdlock, 1)
            .thread(3)
    });
    let holders: Vec<_> = outcome.status.stuck.iter().map(|row| row.waits_for_thread).collect();
    assert_eq!(holders, [Some(1), Some(2), Some(1)]);
    insta::assert_snapshot!(outcome.text);
}

#[test]
fn a_thread_may_wait_for_its_own_lock_or_join_one_that_waits_for_it() {
    program(Deadlocked, &|p| p.locks(Function::pthread_mutex_lock, 0))
        .says("thread 0 waits for a lock that it holds itself");
    program(Deadlocked, &|p| p.joins(Function::pthread_join, 1).thread(1).locks(Function::pthread_mutex_lock, 0));
}

#[test]
fn a_mutex_may_serve_as_a_semaphore() {
    program(Running, &|p| p.locks(Function::pthread_mutex_lock, 0).thread(1)).says("another thread may unlock it");
    program(Deadlocked, &|p| p.locks(Function::pthread_mutex_lock, 0).thread(1).joins(Function::pthread_join, 0));
}

#[test]
fn a_wait_with_a_time_limit_or_an_unknown_holder_may_end() {
    program(Running, &|p| {
        p.locks(Function::pthread_mutex_timedlock, 1).thread(1).locks(Function::pthread_mutex_lock, 0)
    });
    program(Running, &|p| p.joins(Function::pthread_timedjoin_np, 1).thread(1).locks(Function::pthread_mutex_lock, 0));
    program(Running, &|p| p.locks(Function::pthread_mutex_lock, 1).thread(1));
    program(Running, &|p| p.locks(Function::pthread_mutex_lock, 5));
    program(Running, &|p| p.awaits(Function::pthread_spin_lock, Awaits::Lock { address: 8, holder: None }));
}

#[test]
fn a_condition_or_semaphore_that_no_thread_can_signal_is_only_suspected() {
    for call in [Function::pthread_cond_wait, Function::pthread_barrier_wait, Function::sem_wait] {
        program(Running, &|p| p.joins(Function::pthread_join, 1).thread(1).enters(call))
            .says("Suspect: a cycle: thread 0");
        program(Running, &|p| p.thread(1).enters(call)).omits("Suspect");
    }
    program(Running, &|p| p.joins(Function::pthread_join, 1).thread(1).enters(Function::pthread_cond_timedwait))
        .omits("Suspect");
}

#[test]
fn another_thread_can_free_a_rank_only_under_thread_multiple() {
    let other: Script = &|r| r.recv(0, 0);
    deadlocked(&[&|r| r.recv(1, 0).thread(1), other]);
    running(&[&|r| r.multiple().recv(1, 0).thread(1), other]).says("Suspect: a cycle").says("have other threads");
    // A thread that listens while the main one computes.
    running(&[&|r| r.multiple().thread(1).recv(1, 0), other]).omits("Suspect");
    deadlocked(&[&|r| r.multiple().joins(Function::pthread_join, 1).thread(1).recv(1, 0).thread(2).recv(1, 1), other]);
    // It may cancel the request.
    running(&[&|r| r.multiple().thread(1).irecv(1, 0).waits_for_all(), &finalizes]);
}

#[test]
fn an_idle_pool_frees_nobody_unless_something_can_wake_it() {
    let other: Script = &|r| r.recv(0, 0);
    let with_pool = |call| move |r: &mut Actor| _ = r.multiple().recv(1, 0).thread(1).enters(call);
    let ranks = |call, size| {
        many(size, |rank, r| match rank {
            0 => (with_pool(call)(r), r).1,
            1 => other(r),
            _ => r,
        })
    };
    status(&ranks(Function::pthread_cond_wait, 2)).is(Deadlocked).omits("pthread_cond_wait");
    status(&ranks(Function::pthread_cond_wait, 3)).is(Running).says("Suspect");
    status(&ranks(Function::pthread_cond_timedwait, 2)).is(Running);
    status(&ranks(Function::sem_wait, 2)).is(Running);
}

#[test]
fn a_cycle_may_go_through_both_a_lock_and_mpi() {
    deadlocked(&[
        &|r| r.multiple().recv(1, 0).thread(1).leave(Function::MPI_Send).locks(Function::pthread_mutex_lock, 0),
        &|r| r.recv(0, 0),
    ])
    .says("waits for thread 0 of rank 0");
    deadlocked(&[
        &|r| r.locks(Function::pthread_mutex_lock, 1).thread(1).locks(Function::pthread_mutex_lock, 0),
        &|r| r.barrier(),
    ])
    .says("Cause: a cycle: thread 0 of rank 0 waits for a lock held by thread 1 of rank 0");
    // A lock that two ranks of a host share.
    let shared = Awaits::Lock { address: 8, holder: Some(101) };
    deadlocked(&[&|r| r.awaits(Function::pthread_mutex_lock, shared.clone()), &|r| r.recv(0, 0)])
        .waits_for(&[&[1], &[0]]);
}
