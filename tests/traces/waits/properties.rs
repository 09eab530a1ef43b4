//! What holds for every valid run.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::Config;
use ranktrace_analysis::waits::{Segment, Wait};
use ranktrace_analysis::{Observer, Report};
use ranktrace_model::Function;
use ranktrace_trace::{Focus, Silent};

use super::play::*;
use crate::build::*;
use crate::merging::quick;

/// Up to 5 ranks, each operation after some work by all.
pub fn plays() -> impl Strategy<Value = Play> {
    let operation = (0..7u8, 0..5usize, 1..5usize, prop::array::uniform5(prop_oneof![1..30i64, 1..3000i64]));
    (2..=5usize, prop::collection::vec(operation, 1..30)).prop_map(|(size, operations)| {
        let mut play = Play::new(size);
        for (kind, first, step, work) in operations {
            (0..size).for_each(|rank| play.work(rank, work[rank]));
            let (from, to) = (first % size, (first + 1 + step % (size - 1)) % size);
            match kind {
                0 | 1 => play.message(from, to, kind == 1),
                2 => play.polled_message(from, to),
                _ => {
                    let calls =
                        [Function::MPI_Barrier, Function::MPI_Allreduce, Function::MPI_Bcast, Function::MPI_Reduce];
                    play.collective(calls[usize::from(kind) - 3], from);
                }
            }
        }
        play
    })
}

#[derive(Default)]
struct Heard {
    waits: Vec<Wait>,
    path: Vec<Segment>,
}

impl Observer for Heard {
    fn wait(&mut self, wait: &Wait) {
        self.waits.push(*wait);
    }

    fn critical(&mut self, segment: &Segment) {
        self.path.push(*segment);
    }
}

/// What holds even for a part of a run, or a damaged one. The critical path is so many seconds long.
pub fn assert_sound(report: &Report, seconds: f64) {
    let tables = &report.waiting;
    let waited: f64 = tables.waits.iter().map(|row| row.seconds).sum();
    let caused: f64 = tables.causes.iter().map(|row| row.seconds).sum();
    assert!((waited - caused).abs() < 1e-9, "{waited} s of waits, but {caused} s of causes");
    let path: f64 = tables.critical_path.iter().map(|row| row.seconds).sum();
    assert!((path - seconds).abs() < 1e-9, "a critical path of {path} s in {seconds} s");
    let all = tables.efficiency;
    for share in
        [all.parallel, all.load_balance, all.communication, all.serialisation, all.transfer].into_iter().flatten()
    {
        assert!((0.0..=1.0).contains(&share), "{all:?}");
    }
    assert!(report.findings.len() <= 5);
}

proptest! {
    #![proptest_config(Config { cases: 100, ..quick() })]

    /// `report` also holds the merged file to the same answer.
    #[test]
    fn a_valid_run_gives_the_waits_and_the_replay_that_the_definitions_do(play in plays()) {
        let report = play.clone().report();
        assert_sound(&report, report.run.seconds);
        let (mut found, mut expected) = (BTreeMap::<_, i64>::new(), BTreeMap::<_, i64>::new());
        waits(&report).into_iter().for_each(|(kind, rank, _, partner, us)| *found.entry((kind, rank, partner)).or_default() += us);
        play.waited.iter().for_each(|(&key, us)| *expected.entry(key).or_default() += us);
        prop_assert_eq!(found, expected);

        let (figures, most) = (report.waiting.efficiency, *play.worked.iter().max().unwrap());
        let window = figures.seconds.unwrap();
        prop_assert_eq!(us(window), play.now.iter().max().unwrap() - START);
        prop_assert_eq!(us(figures.communication.unwrap() * window), most);
        prop_assert_eq!(us(figures.transfer.unwrap() * window), *play.replayed.iter().max().unwrap());
        let product = figures.load_balance.unwrap() * figures.serialisation.unwrap() * figures.transfer.unwrap();
        prop_assert!((product - figures.parallel.unwrap()).abs() < 1e-9);
    }

    #[test]
    fn no_wait_is_longer_than_its_call_and_the_path_has_no_holes(play in plays()) {
        let (directory, mut heard) = (trace(&play.finish()), Heard::default());
        let run = only_run(&directory);
        let report = Report::of_part(&run, &Focus::default(), &Silent, &mut heard);
        // A run of failed polls is one call with the poll that ends it.
        let (mut calls, mut entered) = (Vec::new(), BTreeMap::new());
        let _ = run.walk(&Silent, |step| {
            use ranktrace_model::Event;
            use ranktrace_trace::Item;
            match step.item {
                Item::Event(ns, Event::Enter { .. }, _) => _ = entered.entry(step.process).or_insert(ns.0),
                Item::Event(ns, Event::Leave { call, .. }, _) if call != Function::MPI_polling => {
                    calls.push((step.process as u32, entered.remove(&step.process).unwrap(), ns.0));
                }
                _ => {}
            }
            Ok::<_, ()>(())
        });
        for wait in &heard.waits {
            let is_within = |&(rank, start, end): &_| rank == wait.rank && start == wait.start_ns && wait.end_ns <= end;
            prop_assert!(calls.iter().any(is_within) && wait.ns as i64 <= wait.end_ns - wait.start_ns, "{:?}", wait);
        }
        prop_assert_eq!(heard.waits.len() as u64, report.waiting.waits.iter().map(|row| row.count).sum::<u64>());
        prop_assert!(heard.path.windows(2).all(|pair| pair[0].start_ns == pair[1].end_ns));
        prop_assert_eq!((heard.path.last().unwrap().start_ns, heard.path[0].end_ns / 1000), (0, us(report.run.seconds)));
        let overlaps = |wait: &Wait, on: &Segment| on.rank == wait.rank && on.start_ns < wait.end_ns && wait.start_ns < on.end_ns;
        prop_assert!(heard.waits.iter().all(|wait| !heard.path.iter().any(|on| overlaps(wait, on))));
    }
}
