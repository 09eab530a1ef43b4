//! A trace that shows less gives fewer waits and findings, never false ones.

use proptest::prelude::*;
use proptest::test_runner::Config;
use ranktrace_model::*;
use ranktrace_trace::matching::WaitKind::*;

use super::play::*;
use super::properties::{assert_sound, plays};
use crate::build::*;
use crate::merging::quick;

/// Rank 0 has three times the work. Each rank hands on to the next, so rank 2 waits for 1, a victim itself.
fn relay() -> Play {
    let mut play = Play::new(3);
    for _ in 0..20 {
        (0..3).for_each(|rank| play.work(rank, [30, 12, 10][rank] * MS));
        [(0, 1), (1, 2)].into_iter().for_each(|(from, to)| play.message(from, to, false));
        play.barrier();
    }
    play
}

#[test]
fn with_the_culprit_missing_its_victim_is_not_blamed() {
    assert_eq!(findings(&relay().report()), [("imbalance".to_owned(), vec![0])]);
    let report = report(&relay().finish()[1..]);
    assert_eq!((findings(&report), report.waiting.efficiency.parallel), (vec![], None));
    assert_eq!((causes(&report)[0].0, causes(&report)[0].1), (1, "MPI_Recv"));
    assert!(prose(&report).contains("The recorded calls show no fault."));
}

#[test]
fn a_timeline_that_ends_early_does_not_make_the_others_look_busy() {
    for gap in [Gap::Limit, Gap::Lost { events: 5 }, Gap::Unselected] {
        let mut ranks = Play::steps(3, 40, |_, _| 10 * MS).finish();
        ranks[1].records.retain(|record| record.time < 0.15);
        ranks[1].note(150 * MS, Note::Gap(gap));
        let report = report(&ranks);
        assert_eq!(findings(&report), []);
        let figures = report.waiting.efficiency;
        match gap {
            Gap::Unselected => assert_eq!(figures.parallel, None),
            _ => assert!(
                figures.parallel.unwrap() > 0.99 && (0.14..0.15).contains(&figures.seconds.unwrap()),
                "{figures:?}"
            ),
        }
    }
}

#[test]
fn a_saving_names_the_time_analysed_only_if_that_is_not_the_whole_run() {
    let mut ranks = Play::steps(3, 40, |_, rank| [10, 10, 30][rank] * MS).finish();
    assert!(!prose(&report(&ranks)).contains("analysed)"));
    ranks[1].records.retain(|record| record.time < 0.6);
    ranks[1].note(600 * MS, Note::Gap(Gap::Limit));
    let prose = prose(&report(&ranks));
    assert!(prose.contains(" ms analysed)"), "{prose}");
}

#[test]
fn a_cut_blames_nobody_for_one_late_step_but_still_sees_a_lasting_fault() {
    let cut = |play: Play| {
        let directory = trace(&play.finish());
        let file = std::fs::File::options().write(true).open(directory.path().join("1.clog2")).unwrap();
        file.set_len(file.metadata().unwrap().len() / 3).unwrap();
        findings(&report_of(&directory))
    };
    // Each rank in turn is late once.
    assert_eq!(cut(Play::steps(3, 90, |step, rank| if step == 30 * rank { 100 * MS } else { 10 * MS })), []);
    assert_eq!(cut(Play::steps(3, 90, |_, rank| [10, 10, 30][rank] * MS)), [("imbalance".to_owned(), vec![2])]);
}

#[test]
fn an_excluded_call_is_not_taken_for_computation() {
    // Rank 1's 900 ms in an excluded MPI_Barrier make it late for rank 0.
    let mut play = Play::new(2);
    let site = play.ranks[1].site(START, Function::MPI_Barrier, &[]);
    play.ranks[1].note(START, Note::Excluded(Function::MPI_Barrier));
    play.work(1, 900 * MS);
    play.message(1, 0, false);
    let mut totals = Totals { calls: vec![CallTotal::default(); 3], ..Totals::default() };
    totals.calls[site.0 as usize] = CallTotal { count: 1, ns: 900_000_000, ..CallTotal::default() };
    play.ranks[1].note(play.now[1], Note::Totals(Box::new(totals)));
    let report = play.report();
    assert_eq!(causes(&report), [(1, "unknown", 900 * MS)]);
    assert_eq!((findings(&report), report.waiting.efficiency.load_balance), (vec![], None));
    assert!(warns(&report, "Calls of MPI_Barrier were excluded"));
}

fn resume(play: &mut Play, rank: usize, peer: i32, [sent, received, collectives]: [u64; 3]) {
    let messages = Some(vec![UnseenCounts { comm: Object::WORLD, peer: WorldRank(peer), tag: 0, sent, received }]);
    let unseen = Unseen { messages, collectives: vec![(Object::WORLD, collectives)], ..Unseen::default() };
    play.ranks[rank].note(play.now[rank], Note::Resumed(Box::new(unseen)));
}

#[test]
fn after_pauses_at_different_moments_everything_is_matched_again() {
    // Rank 0 misses its first 3 sends and 2 barriers. Rank 1 misses 4 receives, those 2 barriers and a third, and has
    // posted the fifth receive when it resumes.
    let mut play = Play::new(2);
    (0..2).for_each(|rank| play.ranks[rank].note(START, Note::Gap(Gap::Paused)));
    play.now = vec![1000, 2000];
    resume(&mut play, 0, 1, [3, 0, 2]);
    play.call(0, Function::MPI_Send, 1001, &[send(1)], &[]);
    play.call(0, Function::MPI_Barrier, 1500, &[collective(WORLD, None, 0)], &[]);
    resume(&mut play, 1, 0, [0, 4, 3]);
    let [post, receive] = play.receive(0);
    play.ranks[1].event(2000, post);
    play.work(0, 1000);
    play.call(0, Function::MPI_Send, 2501, &[send(1)], &[]);
    play.call(1, Function::MPI_Wait, 2501, &[], &[receive]);
    play.work(1, 300);
    play.barrier();
    let report = play.report();
    assert_eq!(waits(&report), [(LateSender, 1, "MPI_Wait", 0, 500), (WaitAtBarrier, 0, "MPI_Barrier", 1, 300)]);
    let all = &report.messages;
    assert_eq!([all.matched, all.unmatched_sends, all.unmatched_receives, all.sends_not_covered], [1, 0, 0, 1]);
    // Both timelines run from 2000 to 2802. Of 2807 each, they cover 1817 and 817.
    assert_eq!(us(report.waiting.efficiency.seconds.unwrap()), 802);
    assert!((report.run.timeline_share - 2634.0 / 5614.0).abs() < 1e-9 && warns(&report, "was paused"));
}

#[test]
fn a_receive_from_before_a_pause_keeps_its_place() {
    let mut play = Play::new(2);
    let early = play.post(1, 0);
    play.ranks[1].note(play.now[1], Note::Gap(Gap::Paused));
    for at in [100, 200] {
        play.now[0] = at;
        play.call(0, Function::MPI_Send, at + 1, &[send(1)], &[]);
    }
    play.ranks[1].event(150, early);
    play.now = vec![700, 300];
    resume(&mut play, 1, 0, [0, 1, 0]);
    play.message(0, 1, false);
    let report = play.report();
    assert_eq!(waits(&report), [(LateSender, 1, "MPI_Recv", 0, 400)]);
    assert_eq!([report.messages.matched, report.messages.unmatched_sends], [2, 0]);
}

#[test]
fn a_long_pause_of_the_receiver_loses_no_count() {
    const SENT: i64 = 34_000;
    let mut play = Play::new(2);
    play.ranks[1].note(START, Note::Gap(Gap::Paused));
    play.call(0, Function::MPI_Startall, START + 1, &vec![send(1); SENT as usize], &[]);
    play.now = vec![900, 500];
    resume(&mut play, 1, 0, [0, SENT as u64, 0]);
    play.message(0, 1, false);
    let report = report_of(trace(&play.finish()));
    assert_eq!(waits(&report), [(LateSender, 1, "MPI_Recv", 0, 400)]);
    assert_eq!([report.messages.matched, report.messages.unmatched_sends], [1, 0]);
}

proptest! {
    #![proptest_config(Config { cases: 100, ..quick() })]

    #[test]
    fn no_damage_adds_to_any_wait(play in plays(), victim in 0..2usize, how in 0..4u8, kept in 0.1..0.9f64) {
        let mut ranks = play.clone().finish();
        let at = (play.now[victim] as f64 * kept) as i64;
        match how {
            0 => drop(ranks.remove(victim)),
            _ => {
                let victim = &mut ranks[victim];
                victim.records.retain(|record| record.time < (at as f64 + 0.5) * 1e-6);
                match how {
                    1 => victim.note(at, Note::Gap(Gap::Limit)),
                    2 => victim.note(at, Note::Gap(Gap::Lost { events: 1 })),
                    _ => (victim.header.state, victim.header.heartbeat_ns) = (State::Running, victim.header.started_ns + at * 1000),
                }
            }
        }
        let report = report(&ranks);
        assert_sound(&report, report.run.seconds);
        for (kind, rank, _, partner, us) in waits(&report) {
            prop_assert!(us <= play.waited.get(&(kind, rank, partner)).copied().unwrap_or(0));
        }
    }
}
