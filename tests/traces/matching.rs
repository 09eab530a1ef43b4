use std::convert::Infallible;

use ranktrace_analysis::Report;
use ranktrace_analysis::warning::Warning;
use ranktrace_model::*;
use ranktrace_trace::matching::{Dropped, End, Matcher, Message, Numbering, Sink};
use ranktrace_trace::{Focus, Silent};

use crate::build::*;

/// The size of each message and the microsecond at which its receive was posted, by size.
fn pairing(processes: &[Recorded]) -> Vec<(u64, i64)> {
    let directory = trace(processes);
    let (run, cancelled) = (only_run(&directory), Default::default());
    let source = run.source(&Focus::default(), &Silent);
    let mut matcher = Matcher::new(&source, &Default::default(), Matched(Vec::new()));
    let mut numbering = Matcher::numbering(&source, &Vec::from_iter(0..processes.len()), Numbering::new(&cancelled));
    let Ok(_) = source.walk(None, &Silent, |step| {
        matcher.step(step);
        numbering.step(step);
        Ok::<_, Infallible>(())
    });
    numbering.finish();
    let posted_us = |receive: End| {
        let mut ends = numbering.queues.ready.iter();
        ends.find(|end| !end.is_send && (end.to, end.ns) == (receive.rank, receive.ns)).unwrap().posted.unwrap().ns.0
            / 1000
    };
    let mut pairs: Vec<_> =
        matcher.finish().1.0.iter().map(|message| (message.bytes, posted_us(message.receive))).collect();
    pairs.sort();
    pairs
}

/// Matched; unmatched sends and receives; sends and receives not covered.
fn counts(Report { messages: all, .. }: &Report) -> (u64, [u64; 2], [u64; 2]) {
    (all.matched, [all.unmatched_sends, all.unmatched_receives], [all.sends_not_covered, all.receives_not_covered])
}

#[test]
fn receives_match_in_posting_order_not_completion_order() {
    let [mut a, mut b] = world();
    let (first, second) = (b.post(10, 0, 5), b.post(20, 0, 5));
    a.send(30, 1, 5, 1);
    a.send(40, 1, 5, 2);
    b.wait(50, second, 0, 5);
    b.wait(60, first, 0, 5);
    assert_eq!(pairing(&[a, b]), [(1, 10), (2, 20)]);
}

#[test]
fn an_earlier_wildcard_takes_the_earlier_message() {
    let [mut a, mut b] = world();
    let (wild, exact) = (b.post(10, WorldRank::ANY.0, ANY_TAG), b.post(20, 0, 5));
    a.send(30, 1, 5, 1);
    a.send(40, 1, 5, 2);
    b.wait(50, exact, 0, 5);
    b.wait(60, wild, 0, 5);
    assert_eq!(pairing(&[a, b]), [(1, 10), (2, 20)]);
}

#[test]
fn communicators_are_told_apart_by_identity_not_by_id() {
    let [mut a, mut b] = world();
    a.communicator(0, ObjectId(1), 77);
    b.communicator(0, ObjectId(9), 77);
    a.call(10, Function::MPI_Send, &[Event::Send { comm: ObjectId(1), to: WorldRank(1), tag: 5, bytes: 1 }]);
    a.send(20, 1, 5, 2);
    b.receive(30, 0, 5);
    let posting = b.post_on(40, ObjectId(9), 0, 5);
    b.call(45, Function::MPI_Comm_free, &[Event::Freed { object: ObjectId(9) }]);
    b.wait(50, posting, 0, 5);
    assert_eq!(pairing(&[a, b]), [(1, 40), (2, 30)]);
}

#[test]
fn a_send_keeps_its_place_while_another_thread_overtakes_it() {
    let [mut a, mut b] = world();
    a.enter(10, Function::MPI_Send);
    a.event(10, Event::Send { comm: WORLD, to: WorldRank(1), tag: 5, bytes: 1 });
    a.thread = 1;
    a.send(30, 1, 5, 2);
    a.thread = 0;
    a.leave(90, Function::MPI_Send, Outcome::Returned);
    b.receive(20, 0, 5);
    b.receive(40, 0, 5);
    assert_eq!(pairing(&[a, b]), [(1, 20), (2, 40)]);
}

#[test]
fn failed_and_cancelled_operations_are_no_messages() {
    let [mut a, mut b] = world();
    let send = |bytes| Event::Send { comm: WORLD, to: WorldRank(1), tag: 5, bytes };
    a.enter(10, Function::MPI_Sendrecv);
    a.event(10, send(1));
    a.event(10, Event::Post { comm: WORLD, from: WorldRank(1), tag: 5, posting: PostingId(0) });
    a.leave(11, Function::MPI_Sendrecv, Outcome::Failed);
    a.enter(20, Function::MPI_Isend);
    a.event(20, send(2));
    a.event(
        21,
        Event::Leave {
            call: Function::MPI_Isend,
            outcome: Outcome::Returned,
            request: Some(RequestId(1)),
            counts: None,
        },
    );
    a.send(30, 1, 5, 3);
    a.note(40, Note::Unsent { request: RequestId(1), site: SiteId(1), to: WorldRank(1), bytes: 2 });
    let posting = b.post(5, 0, 5);
    b.call(7, Function::MPI_Wait, &[Event::Withdrawn { posting, cancelled: true }]);
    b.receive(50, 0, 5);
    let ranks = [a, b];
    assert_eq!(pairing(&ranks), [(3, 50)]);
    assert_eq!(counts(&report(&ranks)), (1, [0, 0], [0, 0]));
}

#[test]
fn a_freed_receive_takes_a_send_if_there_is_one() {
    let [mut a, mut b] = world();
    for (us, from, tag) in [(10, 0, 1), (20, WorldRank::ANY.0, 2), (30, 0, 3)] {
        let posting = b.post(us, from, tag);
        b.call(us + 2, Function::MPI_Request_free, &[Event::Withdrawn { posting, cancelled: false }]);
    }
    a.send(50, 1, 1, 8);
    a.send(60, 1, 2, 8);
    assert_eq!(counts(&report(&[a, b])), (2, [0, 0], [0, 0]));
}

#[test]
fn a_wrong_tag_leaves_both_ends_unmatched() {
    let [mut a, mut b] = world();
    a.send(10, 1, 1, 8);
    b.post(10, 0, 2);
    assert_eq!(counts(&report(&[a, b])), (0, [1, 1], [0, 0]));
}

#[test]
fn another_world_is_neither_matched_nor_unmatched() {
    let [mut a] = world();
    a.send(10, WorldRank::OUTSIDE.0, 1, 8);
    a.receive(20, WorldRank::OUTSIDE.0, 1);
    let report = report(&[a]);
    assert_eq!(counts(&report), (0, [0, 0], [0, 0]));
    assert!(report.messages.pairs.is_empty() && warns(&report, "other MPI worlds"));
}

#[test]
fn a_missing_rank_leaves_its_messages_not_covered() {
    let [mut a, _] = world();
    a.send(10, 1, 1, 8);
    a.receive(20, 1, 1);
    let report = report(&[a]);
    assert_eq!(counts(&report), (0, [0, 0], [1, 1]));
    assert_eq!((report.run.ranks_missing, report.run.complete, report.run.timeline_share), (vec![1], false, 0.5));
}

#[test]
fn nothing_is_matched_across_a_gap() {
    for gap in [Gap::Limit, Gap::Lost { events: 3 }] {
        let [mut a, mut b] = world();
        a.send(10, 1, 1, 8);
        b.receive(20, 0, 1);
        a.send(30, 1, 1, 8);
        a.receive(40, 1, 1);
        b.note(500, Note::Gap(gap));
        a.send(600, 1, 1, 8);
        assert_eq!(counts(&report(&[a, b])), (1, [0, 0], [2, 1]), "{gap:?}");
    }
}

#[test]
fn a_rank_that_was_killed_or_went_on_unrecorded_might_have_received_and_sent_more() {
    for state in [State::Running, State::Killed, State::Stopped] {
        let [mut a, mut b] = world();
        a.send(10, 1, 1, 8);
        a.post(20, 1, 2);
        a.post(30, WorldRank::ANY.0, 3);
        b.header.state = state;
        assert_eq!(counts(&report(&[a, b])), (0, [0, 0], [1, 2]), "{state:?}");
    }
}

#[test]
fn a_rank_whose_recorder_stopped_may_have_sent_what_was_received() {
    let [mut a, mut b] = world();
    a.receive(10, 1, 1);
    b.header.state = State::Stopped;
    assert_eq!(counts(&report(&[a, b])), (0, [0, 0], [0, 1]));
}

#[test]
fn what_a_killed_rank_wanted_of_a_rank_that_finished_is_unmatched() {
    let [a, mut b] = world();
    b.send(10, 0, 1, 8);
    b.post(20, 0, 2);
    b.header.state = State::Killed;
    assert_eq!(counts(&report(&[a, b])), (0, [1, 1], [0, 0]));
}

#[test]
fn a_receive_that_waits_for_a_missing_rank_is_not_covered() {
    let [mut a, _] = world();
    a.post(10, 1, 1);
    assert_eq!(counts(&report(&[a])), (0, [0, 0], [0, 1]));
}

fn dropped(report: &Report) -> Option<Dropped> {
    let found = |warning: &Warning| if let Warning::MatchingDropped(dropped) = warning { Some(*dropped) } else { None };
    report.run.warnings.iter().find_map(found)
}

const COLLECTIVE: [Event; 1] = [Event::Collective { object: WORLD, root: WorldRank::NONE, bytes: 0 }];

#[test]
fn collectives_that_are_out_of_step_are_counted_in_a_warning() {
    let [mut a, mut b] = world();
    [&mut a, &mut b].into_iter().for_each(|rank| rank.call(10, Function::MPI_Barrier, &COLLECTIVE));
    assert_eq!(dropped(&report(&[a.clone(), b.clone()])), None);
    // Rank 1's allreduce meets a barrier, so neither that collective nor the next one can be trusted.
    a.call(20, Function::MPI_Barrier, &COLLECTIVE);
    a.call(30, Function::MPI_Barrier, &COLLECTIVE);
    b.call(40, Function::MPI_Allreduce, &COLLECTIVE);
    b.call(50, Function::MPI_Barrier, &COLLECTIVE);
    let report = report(&[a, b]);
    assert_eq!(dropped(&report), Some(Dropped { collective_calls: 4, ..Dropped::default() }));
    assert!(warns(&report, "Matching gave up on collective calls whose ranks were out of step or too far apart (4)."));
}

#[test]
fn collectives_and_requests_past_the_limits_are_counted_in_a_warning() {
    let [mut a, mut b] = world();
    let (rounds, call) = (66_000, Function::MPI_Isend);
    // Rank 0 completes all its sends before rank 1 takes any, and rank 1 never joins its barriers.
    for round in 1..=rounds {
        let (us, request) = (i64::from(round) * 10, RequestId(round));
        a.enter(us, call);
        a.event(us, Event::Send { comm: WORLD, to: WorldRank(1), tag: 0, bytes: 8 });
        a.event(us, Event::Leave { call, outcome: Outcome::Returned, request: Some(request), counts: None });
        a.call(us + 2, Function::MPI_Wait, &[Event::Completed { request, freed: false }]);
        a.call(us + 4, Function::MPI_Barrier, &COLLECTIVE);
        b.receive(1_000_000 + us, 0, 0);
    }
    let report = report_of(trace(&[a, b]));
    // 65,600 calls are held, and the next one drops all but the last 32,800. The table of requests overflows again and
    // again, so each completion is gone before its receive comes.
    assert_eq!(dropped(&report), Some(Dropped { collective_calls: 32_801, requests: 66_000, receive_places: 0 }));
    assert_eq!(report.messages.matched, u64::from(rounds));
}

#[test]
fn a_receive_that_lost_its_place_is_counted_once_it_takes_a_message() {
    let [mut a, mut b] = world();
    let early = b.post(1, 0, 9);
    for us in (1..=1100).map(|round| round * 10) {
        a.send(us, 1, 0, 8);
        b.receive(us + 2, 0, 0);
    }
    assert_eq!(dropped(&report(&[a.clone(), b.clone()])), None);
    a.send(20_000, 1, 9, 8);
    b.wait(20_010, early, 0, 9);
    let report = report(&[a, b]);
    assert_eq!(dropped(&report), Some(Dropped { receive_places: 1, ..Dropped::default() }));
    assert!(warns(&report, "the order of receives that were pending for very long (1)"));
}

#[test]
fn a_message_corrects_the_wall_clock_of_another_host() {
    let backwards = |wall_error_us: i64| {
        let [mut a, mut b] = world();
        a.send(100, 1, 1, 8);
        b.receive(110, 0, 1);
        b = b.delayed(3_600_000_000);
        b.header.boot_id = "other".into();
        b.header.wall_origin_ns = a.header.wall_origin_ns + wall_error_us * 1000;
        let messages = report(&[a, b]).messages;
        (messages.matched, messages.backwards)
    };
    assert_eq!([backwards(0), backwards(-50)], [(1, 0), (1, 0)]);
}

#[test]
fn ranks_of_one_host_ignore_its_wall_clock() {
    let [mut a, mut b] = world();
    a.send(100, 1, 1, 8);
    b.receive(110, 0, 1);
    b.header.wall_origin_ns -= 50_000;
    assert_eq!(report(&[a, b]).messages.backwards, 0);
}

struct Matched(Vec<Message>);

impl Sink for Matched {
    fn message(&mut self, message: &Message) {
        self.0.push(*message);
    }
}
