use std::fs::{self, File};

use clog2::{Body, Reader, Record};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use ranktrace_model::*;

use crate::build::*;

pub fn quick() -> Config {
    Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn a_merged_file_is_what_the_converter_needs() {
    let [mut a, _, mut c] = world();
    a.send(30, 2, 0, 8);
    c.send(10, 0, 0, 8);
    c.enter(50, Function::MPI_Recv);
    let mut child = process(500);
    child.header.parent = id(100);
    child.call(20, Function::pthread_join, &[]);
    let directory = trace(&[a, c, child]);
    let path = merged(&only_run(&directory), &directory, "merged");

    let reader = Reader::new(File::open(&path).unwrap()).unwrap();
    assert!(reader.preamble().finalized);
    assert_eq!(reader.preamble().max_comm_world_size, 4);
    let records: Vec<Record> = reader.map(Result::unwrap).collect();
    assert!(records.is_sorted_by(|a, b| a.time <= b.time));
    let rows = |kind| records.iter().filter(|one| one.body.type_name() == kind).map(|one| one.rank).collect::<Vec<_>>();
    assert!(records[..3].iter().all(|record| matches!(record.body, Body::Comm(_))));
    assert_eq!(rows("COMMEVT"), [0, 2, 3]);
    assert_eq!(rows("STATEDEF").len(), 3);
    // The last is the end of the open MPI_Recv, which would otherwise not be drawn.
    assert_eq!(rows("BAREEVT"), [2, 2, 3, 3, 0, 0, 2, 2]);

    let again = merged(&only_run(&path), &directory, "again");
    assert_eq!(fs::read(again).unwrap(), fs::read(path).unwrap());
}

/// Any events in any order, with ids so few that they often meet.
fn event() -> impl Strategy<Value = Event> {
    let size = prop_oneof![0..9u64, Just(u64::MAX)];
    (0..10, 0..2u32, -3..3i32, -1..2i32, 0..4u32, size).prop_map(|(kind, comm, peer, tag, number, bytes)| {
        let (comm, peer, posting, site) = (ObjectId(comm), WorldRank(peer), PostingId(number), SiteId(number));
        let outcome = [Outcome::Returned, Outcome::Failed, Outcome::Unwound, Outcome::Open][number as usize];
        let call = [Function::MPI_Send, Function::pthread_mutex_lock, Function::MPI_polling][number as usize % 3];
        let waker = Waker { thread: Some(number), site: (tag == 0).then_some(site) };
        match kind {
            0 => Event::Enter { call, site },
            1 => Event::Leave { call, outcome, request: Some(RequestId(RequestId::MAX)), counts: None },
            2 => Event::Send { comm, to: peer, tag, bytes },
            3 => Event::Post { comm, from: peer, tag, posting },
            4 => Event::Receive { posting, from: peer, tag, bytes },
            5 => Event::Withdrawn { posting, cancelled: tag == 0 },
            6 => Event::Polled { site, count: number, ns: bytes },
            7 => Event::Held(waker),
            8 => Event::Woken { by: waker, ago_ns: bytes },
            _ => Event::Collective { object: comm, root: peer, bytes },
        }
    })
}

proptest! {
    #![proptest_config(quick())]

    #[test]
    fn even_nonsense_merges_to_the_same_report(
        steps in prop::collection::vec((0..2usize, 0..2i32, -5..2000i64, event()), 0..120),
        delay in 0..900i64,
    ) {
        let [a, b] = world();
        let mut ranks = [a, b.delayed(delay)];
        for rank in &mut ranks {
            rank.site(0, Function::MPI_Send, &[]);
            rank.site(0, Function::pthread_mutex_lock, &[]);
        }
        for (rank, thread, us, event) in steps {
            ranks[rank].thread = thread;
            ranks[rank].event(us, event);
        }
        let report = report(&ranks);
        prop_assert!((0.0..=1.0).contains(&report.run.timeline_share));
        prop_assert!(ranktrace_render::text_report(&report).lines().all(|line| line.len() <= 100));
    }

    #[test]
    fn every_message_of_a_valid_run_is_matched(
        messages in prop::collection::vec((0..3usize, 0..3usize, 0..3i32, any::<bool>(), any::<u16>()), 0..40),
    ) {
        let (mut ranks, mut waits) = (world::<3>(), Vec::new());
        for (us, &(from, to, tag, wild, turn)) in (0..).step_by(4).zip(&messages) {
            ranks[from].send(us, to as i32, tag, 8);
            let posting = ranks[to].post(us + 2, if wild { WorldRank::ANY.0 } else { from as i32 }, tag);
            waits.push((turn, to, posting, from as i32, tag));
        }
        waits.sort();
        for (us, (_, to, posting, from, tag)) in (500..).step_by(2).zip(waits) {
            ranks[to].wait(us, posting, from, tag);
        }
        let found = report(&ranks).messages;
        prop_assert_eq!(found.matched, messages.len() as u64);
        prop_assert_eq!(found.unmatched_sends + found.unmatched_receives + found.backwards, 0);
    }
}
