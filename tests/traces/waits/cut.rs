//! A timeline that ends at the size limit, while the totals go on.

use ranktrace_analysis::Report;
use ranktrace_model::*;
use ranktrace_trace::{Focus, Silent};
use serde_json::{Value, json};

use super::findings::assert_finds;
use super::play::*;
use super::sampling::end_us;
use crate::build::*;

/// Ends the timelines after so many microseconds, with the totals that the whole run has.
fn cut(play: Play, us: i64) -> Vec<Recorded> {
    let mut ranks = play.finish();
    let whole = report(&ranks);
    for (at, rank) in ranks.iter_mut().enumerate() {
        // Sites are numbered in the order of their first calls. MPI_Finalize's, which takes 5 us, comes after the cut.
        let total = |function: &str| {
            let row = whole.calls.iter().find(|row| row.rank == at as u32 && row.function.name() == function).unwrap();
            CallTotal { count: row.count, ns: (row.seconds * 1e9) as u64, ..CallTotal::default() }
        };
        let totals = Totals { calls: vec![total("MPI_Init"), total("MPI_Allreduce")], ..Totals::default() };
        rank.records.retain(|record| record.time < (us as f64 + 0.5) * 1e-6);
        rank.note(us, Note::Gap(Gap::Limit));
        rank.note(end_us(rank), Note::Totals(Box::new(totals)));
    }
    ranks
}

/// 100 steps of 30 ms on two ranks. The timeline has the first 20, in which the ranks work as long as `early` says.
fn changing(early: impl Fn(usize) -> [i64; 2], late: [i64; 2]) -> Vec<Recorded> {
    let play = Play::steps(2, 100, |step, rank| if step < 20 { early(step)[rank] } else { late[rank] } * MS);
    cut(play, START + 20 * 30_001)
}

fn covers(figure: Value) -> [Option<i64>; 2] {
    ["from_seconds", "to_seconds"].map(|key| figure[key].as_f64().map(|seconds| us(seconds) / MS))
}

#[test]
fn the_rank_that_is_late_after_the_cut_is_named_in_place_of_the_first() {
    let report = report(&changing(|_| [30, 10], [6, 30]));
    assert_finds(&report, "imbalance", &[1], "Rank 1 computes 5.0x as long as the others (2.40 s against 480 ms).");
    assert!(prose(&report).contains("This covers the time from 600 ms on."));
    assert_eq!(covers(json!(report.findings[0])), [Some(600), Some(3000)]);
}

#[test]
fn a_fault_of_the_start_alone_gives_way() {
    let late_at_first = report(&changing(|_| [30, 20], [30, 30]));
    let late_in_turn = report(&changing(|step| if step % 2 == 0 { [30, 10] } else { [10, 30] }, [30, 30]));
    assert_eq!([late_at_first, late_in_turn].map(|report| findings(&report)), [vec![], vec![]]);
}

#[test]
fn efficiencies_that_the_totals_contradict_are_replaced_by_the_totals() {
    // The ranks work for 1.08 s and 3 s of 3 s.
    let report = report(&changing(|_| [30, 30], [6, 30]));
    let text = prose(&report);
    assert!(
        text.contains("Parallel efficiency 68% = load balance 68% x communication 99% These are from the whole"),
        "{text}"
    );
    assert_eq!((covers(json!(report.waiting.efficiency)), report.waiting.efficiency.transfer), ([None; 2], None));
}

#[test]
fn what_the_totals_bear_out_says_which_part_it_covers() {
    let report = report(&changing(|_| [30, 10], [30, 10]));
    assert_finds(&report, "imbalance", &[0], "This covers only the time from 10.0 us to 600 ms of the run's 3.00 s.");
    assert!(prose(&report).contains("These cover only the time from 10.0 us to 600 ms"));
    for figure in [json!(report.findings[0]), json!(report.waiting.efficiency)] {
        assert_eq!(covers(figure), [Some(0), Some(600)]);
    }
}

#[test]
fn a_range_past_the_cut_is_unknown_rather_than_zero() {
    let from = |ms: i64| {
        let focus = Focus { from_ns: Some(ms * 1_000_000), ..Focus::default() };
        Report::of_part(&only_run(trace(&changing(|_| [30, 10], [6, 30])).path()), &focus, &Silent, &mut ())
    };
    let (text, all) = (prose(&from(2000)), json_of(&from(2000)));
    assert!(text.contains("There is no timeline of this range"), "{text}");
    for claim in ["in MPI", "stands out", "No calls", "No point-to-point", "still exact"] {
        assert!(!text.contains(claim), "{claim}: {text}");
    }
    assert!(all["processes"][0]["messages_sent"].is_null() && all["run"]["uncontended_locks"].is_null());
    // From 300 ms to the cut, rank 1 works for a third of the time.
    let text = prose(&from(300));
    assert!(text.contains(" 1 300 ms 100 ms 200 ms "), "{text}");
}
