//! Hosts whose clocks are hours apart and drift.

use proptest::prelude::*;
use proptest::test_runner::Config;
use ranktrace_analysis::Report;
use ranktrace_model::*;

use super::play::*;
use super::properties::{assert_sound, plays};
use crate::build::*;
use crate::merging::quick;

const HOUR_NS: i64 = 3_600_000_000_000;

/// Puts each rank on a host of its own, whose clocks are so many hours off and so many parts per million fast.
fn scatter(mut ranks: Vec<Recorded>, hosts: &[(i64, f64)]) -> Vec<Recorded> {
    for (number, (rank, &(hours, ppm))) in ranks.iter_mut().zip(hosts).enumerate() {
        let (header, rate) = (&mut rank.header, 1.0 + ppm * 1e-6);
        (header.host, header.boot_id) = (format!("node{number}"), format!("boot{number}"));
        let life = ((header.heartbeat_ns - header.started_ns) as f64 * rate) as i64;
        header.wall_origin_ns += hours * HOUR_NS + 777_000 * number as i64;
        header.origin_ns += 9 * HOUR_NS * number as i64;
        (header.started_ns, header.heartbeat_ns) = (header.origin_ns, header.origin_ns + life);
        rank.records.iter_mut().for_each(|record| record.time *= rate);
    }
    ranks
}

const HOSTS: [(i64, f64); 4] = [(0, 0.0), (3, 100.0), (-5, -100.0), (40, 60.0)];

fn bound_us(report: &Report) -> f64 {
    report.run.clock_error_seconds.unwrap() * 1e6
}

#[test]
fn planted_waits_come_back_within_the_bound() {
    // In each of 50 steps of 2 s, rank 2 is late by 3 ms, while its clock falls behind by 10 ms in all.
    let mut play = Play::new(4);
    for _ in 0..50 {
        (0..4).for_each(|rank| play.work(rank, 2000 * MS + if rank == 2 { 3 * MS } else { 0 }));
        play.collective(Function::MPI_Allreduce, 0);
        (0..4).for_each(|rank| play.message(rank, (rank + 1) % 4, false));
        play.barrier();
    }
    let report = report(&scatter(play.clone().finish(), &HOSTS));
    assert_eq!((report.messages.matched, report.messages.backwards), (200, 0));
    assert!(bound_us(&report) < 20.0, "{}", bound_us(&report));
    assert!((us(report.run.seconds) - play.now[0]).abs() < 50);
    for rank in [0, 1, 3] {
        let row =
            report.waiting.waits.iter().find(|row| row.rank == rank && row.function.name() == "MPI_Allreduce").unwrap();
        assert_eq!((row.count, row.caused_by), (50, Some(2)));
        assert!((row.seconds * 1e6 / 50.0 - 3000.0).abs() <= bound_us(&report), "{row:?}");
    }
    assert_eq!(causes(&report)[0].0, 2);
}

#[test]
fn messages_that_go_one_way_round_a_ring_bound_every_clock() {
    let mut play = Play::new(4);
    for step in 0..100 {
        play.work(step % 4, 500 * MS);
        play.message(step % 4, (step + 1) % 4, false);
    }
    let report = report(&scatter(play.finish(), &HOSTS));
    assert_eq!((report.messages.matched, report.messages.backwards), (100, 0));
    assert!(bound_us(&report) < 5000.0, "{}", bound_us(&report));
    assert_eq!(report.waiting.waits.iter().map(|row| row.count).sum::<u64>(), 100);
}

/// Rank 0 sends to 1 after each of 20 seconds of work, and rank 2 says nothing.
fn one_way() -> Play {
    let mut play = Play::new(3);
    for _ in 0..20 {
        play.work(0, 1000 * MS);
        play.message(0, 1, false);
    }
    play
}

#[test]
fn init_and_finalize_bound_one_way_traffic_and_a_silent_rank() {
    let mut play = one_way();
    play.work(2, 20_000 * MS);
    let report = report(&scatter(play.finish(), &HOSTS));
    assert_eq!((report.messages.matched, report.messages.backwards), (20, 0));
    assert!(bound_us(&report) < 100.0, "{}", bound_us(&report));
    assert!(((waits(&report)[0].4 - 20_000 * MS).abs() as f64) < 20.0 * (bound_us(&report) + 1.0));
}

#[test]
fn with_no_bound_no_wait_is_asserted() {
    let [mut a, mut b] = world();
    a.send(500, 1, 0, 8);
    let posting = b.post(10, 0, 0);
    b.enter(20, Function::MPI_Wait);
    b.event(501, Event::Receive { posting, from: WorldRank(0), tag: 0, bytes: 8 });
    b.leave(501, Function::MPI_Wait, Outcome::Returned);
    assert_eq!(waits(&report(&[a.clone(), b.clone()])).len(), 1);
    let report = report(&scatter(vec![a, b], &HOSTS));
    assert_eq!((report.run.clock_error_seconds, report.messages.backwards, waits(&report)), (None, 0, vec![]));
    assert!(warns(&report, "nothing says how far their clocks differ"));
}

#[test]
fn a_wait_within_the_bound_is_not_asserted() {
    // Messages take 100 us, so the clocks are known only to that.
    let mut play = Play::new(2);
    for late in [0, 40, 0, 900, 0] {
        play.work(1, late);
        let until = play.now[1] + 100;
        (0..2).for_each(|rank| play.call(rank, Function::MPI_Barrier, until, &[collective(WORLD, None, 0)], &[]));
    }
    let report = report(&scatter(play.finish(), &HOSTS));
    assert!((100.0..110.0).contains(&bound_us(&report)), "{}", bound_us(&report));
    let [row] = &report.waiting.waits[..] else { panic!("{:?}", waits(&report)) };
    assert!(row.count == 1 && (row.seconds * 1e6 - 900.0).abs() <= bound_us(&report), "{row:?}");
}

#[test]
fn time_namespaces_share_a_boot_id_but_not_a_clock() {
    let mut ranks = Play::steps(2, 20, |step, rank| if rank == 1 && step % 2 == 0 { 9 * MS } else { MS }).finish();
    let header = &mut ranks[1].header;
    [&mut header.origin_ns, &mut header.started_ns, &mut header.heartbeat_ns]
        .into_iter()
        .for_each(|ns| *ns += 2 * HOUR_NS);
    let report = report(&ranks);
    assert!(report.run.seconds < 1.0 && bound_us(&report) < 5.0);
    assert_eq!(findings(&report), [("imbalance".to_owned(), vec![1])]);
}

proptest! {
    #![proptest_config(Config { cases: 40, ..quick() })]

    #[test]
    fn whatever_the_clocks_nothing_arrives_early_and_waits_are_right_to_the_bound(
        play in plays(),
        hosts in prop::array::uniform5((-30..30i64, -100.0..100.0f64)),
    ) {
        let report = report(&scatter(play.clone().finish(), &hosts));
        prop_assert_eq!(report.messages.backwards, 0);
        assert_sound(&report, report.run.seconds);
        for rank in 0..play.ranks.len() as u32 {
            let rows = report.waiting.waits.iter().filter(|row| row.rank == rank);
            let (count, found) = rows.fold((0, 0.0), |(count, us), row| (count + row.count, us + row.seconds * 1e6));
            let planted: i64 = play.waited.iter().filter(|(key, _)| key.1 == rank).map(|(_, us)| us).sum();
            prop_assert!(found <= planted as f64 * 1.0002 + count as f64 * bound_us(&report) + 0.1);
        }
    }
}
