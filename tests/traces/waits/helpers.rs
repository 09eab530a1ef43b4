//! Threads that nobody waits for, and threads that work alone. Times are in milliseconds.

use ranktrace_analysis::Report;
use ranktrace_analysis::report::Evidence;
use ranktrace_model::usage::{Section, Usage};
use ranktrace_model::{Role, *};

use super::findings::assert_finds;
use super::play::*;
use super::sampling::*;
use crate::build::*;

/// A thread's start, its calls with their entries and returns, and its end.
struct Life(i64, Vec<(Function, i64, i64)>, i64);

fn add_thread(process: &mut Recorded, thread: i32, Life(start, calls, end): &Life) {
    process.thread = thread;
    process.note(start * MS, Note::ThreadStart { tid: thread as u32 });
    for &(call, entered, left) in calls {
        process.enter(entered * MS, call);
        // A join returns just after the thread has ended.
        process.leave(left * MS + i64::from(call.role() == Role::Join), call, Outcome::Returned);
    }
    if thread != 0 {
        process.note(end * MS, Note::ThreadEnd);
    }
    process.thread = 0;
}

const WAIT: Function = Function::pthread_cond_wait;
const JOIN: Function = Function::pthread_join;
const BEFORE_JOIN: Section = Section::Between(None, Some(SiteId(1)));
const NO_CALLS: Section = Section::Between(None, None);

/// A process of a second on four cores, with the first thread first. Site 0 is the wait, and site 1 the join.
fn program(lives: &[Life], times: &[Spent]) -> Report {
    let mut process = process(7);
    process.header.heartbeat_ns = process.header.started_ns + 1_001_000_000;
    [WAIT, JOIN].into_iter().for_each(|call| _ = process.site(0, call, &[]));
    (0..).zip(lives).for_each(|(thread, life)| add_thread(&mut process, thread, life));
    let usage = Usage { cpus: (0..4).collect(), ..usage_of(&mut process, times) };
    checkpoint(&mut process, usage);
    process.records.sort_by(|a, b| a.time.total_cmp(&b.time));
    report(&[process])
}

/// The first thread ends two others that have waited all along.
fn beside_sleepers(doing: Doing) -> Report {
    let sleeper = || Life(0, vec![(WAIT, 1, 999)], 1000);
    let waits = [1, 2].map(|thread| (thread, Section::Call(SiteId(0)), ASLEEP, 998));
    let times = [&waits[..], &[(0, BEFORE_JOIN, doing, 995)]].concat();
    program(&[Life(0, vec![(JOIN, 998, 1000)], 0), sleeper(), sleeper()], &times)
}

#[test]
fn sleeping_helpers_are_no_finding_but_the_serial_work_beside_them_is() {
    let report = beside_sleepers(APP);
    assert_finds(
        &report,
        "serial",
        &[],
        "It spends longest before pthread_join. The most sampled function there is app.",
    );
    assert!(prose(&report).contains("Spreading that work over 3 cores would save up to 665 ms"), "{}", prose(&report));
    assert_eq!(critical_path(&report)[0], (0, "compute before pthread_join", 998 * MS));
}

#[test]
fn helpers_that_work_a_little_are_no_finding_while_the_run_does_not_wait_for_them() {
    // Two compiler threads work for the first 300 ms, beside a first thread that works throughout, or then waits too.
    let compiler = || Life(0, vec![(WAIT, 300, 999)], 1000);
    for calls in [vec![(JOIN, 998, 1000)], vec![(Function::pthread_cond_timedwait, 100, 990)]] {
        let report =
            program(&[Life(0, calls, 0), compiler(), compiler()], &[(1, NO_CALLS, APP, 300), (2, NO_CALLS, APP, 300)]);
        let idle = report.findings.iter().find(|it| matches!(it.evidence, Evidence::IdleThreads { .. }));
        assert_eq!(idle, None);
    }
}

#[test]
fn an_idle_server_cannot_be_judged() {
    assert_finds(&beside_sleepers(ASLEEP), "unseen", &[], "99% is sleep or I/O.");
}

#[test]
fn a_helper_that_sleeps_outside_any_call_is_no_straggler() {
    let lives = [Life(0, vec![(JOIN, 1, 400)], 0), Life(0, vec![], 400), Life(0, vec![], 1000)];
    let after_join = Section::Between(Some(SiteId(1)), None);
    let report = program(&lives, &[(0, after_join, APP, 600), (1, NO_CALLS, APP, 400), (2, NO_CALLS, ASLEEP, 1000)]);
    assert_eq!(findings(&report), [("serial".to_owned(), vec![])]);
}

#[test]
fn a_serial_phase_is_found_before_any_number_of_workers() {
    let with = |serial_ms: i64| {
        let mut lives = vec![Life(0, vec![(JOIN, serial_ms, 1000)], 0)];
        lives.extend((0..4).map(|_| Life(serial_ms, vec![], 1000)));
        let work = (1..5).map(|thread| (thread, NO_CALLS, APP, 1000 - serial_ms as u64));
        program(&lives, &Vec::from_iter(work.chain([(0, BEFORE_JOIN, APP, serial_ms as u64)])))
    };
    assert_finds(&with(600), "serial", &[], "Only one thread works for 60% of the run (600 ms).");
    assert!(prose(&with(50)).contains("Nothing stands out."));
}

#[test]
fn a_serial_phase_is_found_while_the_others_sleep_on_a_futex() {
    let lives = [Life(0, vec![(JOIN, 1, 1000)], 0), Life(0, vec![], 1000), Life(0, vec![], 1000)];
    let report = program(&lives, &[(1, NO_CALLS, APP, 1000), (2, NO_CALLS, APP, 200), (2, NO_CALLS, ASLEEP, 800)]);
    assert_eq!(findings(&report), [("serial".to_owned(), vec![]), ("unseen".to_owned(), vec![])]);
    assert!(prose(&report).contains("Only one thread works for at least 80% of the run"));
}

/// Rank 0 works for 600 ms. After `MPI_Finalize` it joins a thread, which takes so long to end.
fn joining_after_finalize(waits: bool, ending_ms: i64) -> Report {
    let mut ranks = Play::steps(2, 20, |_, rank| [30, 5][rank] * MS).finish();
    let (rank, end) = (&mut ranks[0], 602 + ending_ms);
    rank.header.heartbeat_ns = rank.header.started_ns + (end + 1) * 1_000_000;
    add_thread(rank, 0, &Life(0, vec![(JOIN, 601, end)], 0));
    rank.site(601 * MS + 1, WAIT, &[]);
    add_thread(rank, 1, &Life(0, if waits { vec![(WAIT, 1, 602)] } else { vec![] }, end));
    let usage = usage_of(rank, &[(0, BETWEEN, APP, 600), (1, NO_CALLS, ASLEEP, if waits { 0 } else { end as u64 })]);
    checkpoint(rank, usage);
    rank.records.sort_by(|a, b| a.time.total_cmp(&b.time));
    report(&ranks)
}

#[test]
fn an_idle_pool_that_is_joined_at_the_end_is_not_on_the_critical_path() {
    for (waits, ending_ms) in [(true, 1), (true, 200), (false, 1), (false, 200)] {
        let report = joining_after_finalize(waits, ending_ms);
        let work = (0, "compute after MPI_Allreduce, before MPI_Allreduce", 570 * MS);
        assert_eq!(critical_path(&report)[0], work, "{waits}, {ending_ms}");
    }
}

#[test]
fn the_critical_path_goes_from_a_wait_at_a_condition_to_the_thread_that_worked() {
    // Thread 2 ends the first thread's wait, and waits again. Thread 1 sleeps outside any call.
    let lives = [Life(0, vec![(WAIT, 1, 901)], 0), Life(0, vec![], 1000), Life(0, vec![(WAIT, 900, 999)], 1000)];
    let report = program(&lives, &[(1, NO_CALLS, ASLEEP, 1000)]);
    assert_eq!(critical_path(&report)[0], (0, "compute before pthread_cond_wait", 900 * MS));
}
