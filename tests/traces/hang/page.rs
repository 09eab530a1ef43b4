//! Whom the page of `view` blames for a hang.

use ranktrace_model::{Function, State};
use ranktrace_render::view::picture::{Budget, Picture};
use ranktrace_trace::{Focus, Silent};

use super::stage::*;
use crate::build::only_run;

/// The culprits with the seconds of waiting that each causes, in all and directly; and whether they are odd ones out.
/// Every call that the stage leaves open has lasted 5 s.
fn blamed(ranks: &[Actor]) -> (Vec<(u32, f64, f64)>, bool) {
    let (trace, budget) = (directory(ranks), Budget::default());
    let hang = Picture::with_report(&only_run(&trace), &Focus::default(), budget, &Silent).0.hang;
    let culprits = hang.culprits.iter().map(|culprit| (culprit.rank, culprit.seconds, culprit.direct_seconds));
    (culprits.collect(), hang.are_odd_ones_out)
}

#[test]
fn the_odd_one_out_of_a_cycle_is_in_another_function_than_most() {
    let ranks = job(&[&|r| r.recv(1, 0), &|r| r.recv(2, 0), &|r| r.barrier(), &|r| r.recv(2, 0)]);
    assert_eq!(blamed(&ranks), (vec![(2, 15.0, 10.0)], true));
}

#[test]
fn in_a_ring_of_equal_receives_no_rank_is_singled_out() {
    let ranks = many(3, |rank, r| r.recv((rank + 1) % 3, 0));
    assert_eq!(blamed(&ranks), (vec![(0, 5.0, 2.5), (1, 5.0, 2.5), (2, 5.0, 2.5)], false));
}

#[test]
fn the_odd_one_out_of_a_collective_disagrees_with_most() {
    let (culprits, are_odd) =
        blamed(&many(5, |rank, r| r.bytes(if rank == 3 { 16 } else { 8 }).meets(Function::MPI_Allreduce, None)));
    assert_eq!((culprits.len(), culprits[0].0, are_odd), (1, 3, true));
    assert!(!blamed(&job(&[&|r| r.barrier(), &|r| r.meets(Function::MPI_Allreduce, None)])).1);
}

#[test]
fn a_rank_that_computes_or_has_finalized_is_blamed_for_all_that_wait_behind_it() {
    for last in [&computes as Script, &|r| r.ends(State::Exited, 6000)] {
        assert_eq!(blamed(&job(&[&|r| r.recv(1, 0), &|r| r.recv(2, 0), last])), (vec![(2, 10.0, 5.0)], true));
    }
}

#[test]
fn nobody_is_blamed_while_the_job_makes_progress() {
    assert_eq!(blamed(&job(&[&|r| r.at(9900).recv(1, 0), &computes])), (vec![], false));
}
