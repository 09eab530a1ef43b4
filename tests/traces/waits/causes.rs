//! Root causes, the critical path and the efficiencies.

use ranktrace_analysis::Report;
use ranktrace_model::*;
use ranktrace_trace::matching::WaitKind::*;

use super::play::*;

const BEFORE_SEND: &str = "compute after MPI_Init, before MPI_Send";
const IN_BETWEEN: &str = "compute after MPI_Recv, before MPI_Send";

/// Rank 0 works for 1000 us and sends to 1, which works for 200 and sends to 2, which works for 50.
fn chain() -> Report {
    let mut play = Play::new(3);
    play.work(0, 1000);
    play.message(0, 1, false);
    play.work(1, 200);
    play.message(1, 2, false);
    play.work(2, 50);
    play.report()
}

#[test]
fn a_chain_of_waits_is_carried_back_to_where_it_began() {
    let report = chain();
    assert_eq!(waits(&report), [(LateSender, 2, "MPI_Recv", 1, 1201), (LateSender, 1, "MPI_Recv", 0, 1000)]);
    // Of rank 2's wait, rank 1 spent 1000 waiting, 1 receiving and 200 working.
    assert_eq!(causes(&report), [(0, BEFORE_SEND, 2000), (1, IN_BETWEEN, 200), (1, "MPI_Recv", 1)]);
    assert_eq!(us(report.waiting.causes[0].direct_seconds), 1000);
}

#[test]
fn the_critical_path_jumps_at_each_wait() {
    let expected = [
        (0, BEFORE_SEND, 1000),
        (1, IN_BETWEEN, 200),
        (2, "compute after MPI_Recv, before MPI_Finalize", 50),
        (0, "MPI_Init", START),
        (0, "MPI_Finalize", 5),
        (1, "MPI_Recv", 1),
        (2, "MPI_Recv", 1),
    ];
    assert_eq!(critical_path(&chain()), expected);
}

#[test]
fn the_efficiencies_are_pops() {
    // U is 1000, 200 and 50. T is 1252, and 1250 without the two transfers.
    let found = chain().waiting.efficiency;
    let (mean, most, ideal, real) = (1250.0 / 3.0, 1000.0, 1250.0, 1252.0);
    let figures = [found.parallel, found.load_balance, found.communication, found.serialisation, found.transfer];
    for (found, expected) in
        figures.into_iter().zip([mean / real, mean / most, most / real, most / ideal, ideal / real])
    {
        assert!((found.unwrap() - expected).abs() < 1e-9, "{found:?} is not {expected}");
    }
    assert_eq!(us(found.mpi_seconds.unwrap() - found.unexplained_seconds.unwrap()), 2201);
}

#[test]
fn the_replay_keeps_a_dependency_that_a_slow_transfer_hid() {
    // Rank 1 is in a slow call until 500, so it does not wait for rank 0's 400 of work. On an instant network it would.
    let mut play = Play::new(2);
    play.work(0, 400);
    play.call(1, Function::MPI_Put, START + 500, &[], &[]);
    play.message(0, 1, false);
    play.work(1, 100);
    let report = play.report();
    assert_eq!(waits(&report), []);
    assert_eq!(us(report.waiting.efficiency.transfer.unwrap() * 601e-6), 500);
}

/// A call that ends a region and takes no time.
fn mark(play: &mut Play, rank: usize, call: Function) {
    play.call(rank, call, play.now[rank], &[], &[]);
}

#[test]
fn only_what_the_partner_did_beyond_the_waiter_is_a_cause() {
    let mut play = Play::new(2);
    for (rank, work) in [[5000, 100, 700], [5000, 400, 100]].into_iter().enumerate() {
        for (us, call) in work.into_iter().zip([Function::MPI_Put, Function::MPI_Get, Function::MPI_Accumulate]) {
            play.work(rank, us);
            mark(&mut play, rank, call);
        }
    }
    play.barrier();
    assert_eq!(causes(&play.report()), [(0, "compute after MPI_Get, before MPI_Accumulate", 300)]);
}

#[test]
fn what_came_before_the_last_meeting_is_no_cause_however_many_calls_lie_between() {
    let mut play = Play::new(2);
    play.work(0, 9000);
    play.barrier();
    play.work(0, 500);
    for _ in 0..400 {
        for rank in 0..2 {
            mark(&mut play, rank, Function::MPI_Put);
            play.work(rank, 3);
        }
    }
    play.collective(Function::MPI_Allreduce, 0);
    let expected = [
        (0, "compute after MPI_Init, before MPI_Barrier", 9000),
        (0, "compute after MPI_Barrier, before MPI_Put", 500),
    ];
    assert_eq!(causes(&play.report()), expected);
}

#[test]
fn waiting_that_both_did_is_not_passed_on() {
    // Ranks 1 and 2 both wait 1000 for rank 0. Then 2 waits for 1, which has only its own 100 to answer for.
    let mut play = Play::new(3);
    play.work(0, 1000);
    play.message(0, 1, false);
    play.message(0, 2, false);
    play.work(1, 100);
    play.message(1, 2, false);
    assert_eq!(causes(&play.report()), [(0, BEFORE_SEND, 2000), (1, IN_BETWEEN, 100)]);
}
