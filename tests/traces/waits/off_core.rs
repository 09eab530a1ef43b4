//! Findings where threads sleep, or wait for a core.

use ranktrace_analysis::Report;
use ranktrace_model::usage::{Cost, KernelGroup, Section, Usage};
use ranktrace_model::*;
use ranktrace_trace::{Focus, Silent};

use super::findings::{assert_finds, threads};
use super::play::*;
use super::sampling::*;
use crate::build::*;

fn spending<const N: usize>(play: Play, times: impl Fn(usize) -> [(Section, Doing, u64); N]) -> Vec<Recorded> {
    sampled_ranks(play, |rank| times(rank).map(|(region, doing, ms)| (0, region, doing, ms)).into())
}

fn totals_only(mut ranks: Vec<Recorded>) -> Report {
    for rank in &mut ranks {
        rank.note((rank.header.heartbeat_ns - rank.header.started_ns) / 1000, Note::Gap(Gap::Unselected));
    }
    report(&ranks)
}

/// The rank's extra sleep is an imbalance, and the sleep that all ranks have cannot be judged.
#[track_caller]
fn assert_finds_sleeper(report: &Report, rank: u32, words: &str) {
    assert_eq!(findings(report), [("imbalance".to_owned(), vec![rank]), ("unseen".to_owned(), vec![])]);
    assert!(prose(report).contains(words), "{}", prose(report));
}

fn late_last_rank(size: usize) -> Play {
    Play::steps(size, 10, |_, rank| if rank == size - 1 { 100 * MS } else { 30 * MS })
}

/// The last rank sleeps, and the others lose their cores while they spin for it.
fn spinning_for_a_sleeper(size: usize) -> Vec<Recorded> {
    spending(late_last_rank(size), |rank| {
        let (asleep, spinning) = if rank == size - 1 { (1000, 0) } else { (300, 350) };
        [(BETWEEN, ASLEEP, asleep), (IN_MPI, APP, spinning), (IN_MPI, PREEMPTED, spinning)]
    })
}

#[test]
fn a_serial_chain_is_found_on_shared_cores() {
    let mut play = Play::new(2);
    for _ in 0..5 {
        play.work(0, 60 * MS);
        play.message(0, 1, false);
        play.work(1, 70 * MS);
        play.barrier();
    }
    let report = report(&spending(play, |_| [(IN_MPI, APP, 100), (IN_MPI, PREEMPTED, 200)]));
    assert!(warns(&report, "Cores were shared"));
    assert_finds(&report, "serialisation", &[], "Ranks work one after another");
    assert_eq!(us(report.findings[0].seconds), 300 * MS);
    assert!(prose(&report).contains("350 ms of the critical path is on rank 1, between MPI_Recv and MPI_Barrier."));
}

#[test]
fn ranks_that_lose_their_cores_in_turn_are_no_serial_chain() {
    let rotating = || Play::steps(4, 20, |step, rank| if step % 4 == rank { 40 * MS } else { 10 * MS });
    let hindered = report(&spending(rotating(), |_| [(BETWEEN, APP, 200), (BETWEEN, PREEMPTED, 150)]));
    assert_finds(&hindered, "shared_cores", &[], "Ranks wait for a core, which takes 43% of the time.");

    let mut unsampled = rotating().finish();
    for rank in &mut unsampled {
        rank.note(801 * MS, Note::Usage(Box::new(Usage { cpus: vec![0], ..Usage::default() })));
    }
    assert!(prose(&report(&unsampled)).contains("Nothing else stands out, but shared cores can hide a fault."));
}

#[test]
fn waits_for_a_core_that_the_recorder_has_taken_are_the_cost_of_tracing() {
    let mut ranks = Play::steps(2, 10, |_, _| 40 * MS).finish();
    for rank in &mut ranks {
        let usage = usage_of(rank, &[(0, BETWEEN, APP, 250), (0, BETWEEN, PREEMPTED, 150)]);
        checkpoint(rank, Usage { cost: Some(Cost { own_threads_ns: 140_000_000, ..Cost::default() }), ..usage });
    }
    let report = report(&ranks);
    assert_finds(&report, "tracer", &[], "150 ms go to waiting for a core while the recorder's threads run.");
    assert!(warns(&report, "The likely cause is the recorder, whose threads ran for 0.28 s."));
}

#[test]
fn losing_a_core_while_waiting_costs_nothing() {
    let ranks = spinning_for_a_sleeper(4);
    assert!(warns(&report(&ranks), "Cores were shared: ranks 0-2"));
    assert_finds_sleeper(&report(&ranks), 3, "Rank 3 is outside MPI");
    assert_finds_sleeper(&report(&ranks[1..]), 3, "Waits for ranks or calls that the trace lacks count as other MPI.");
    assert_eq!(findings(&report(&ranks[..3])), [("unseen".to_owned(), vec![])]);
}

#[test]
fn a_range_says_that_the_waits_for_cores_are_the_whole_runs() {
    let focus = Focus { to_ns: Some(200_000_000), ..Focus::default() };
    let report = Report::of_part(&only_run(trace(&spinning_for_a_sleeper(2)).path()), &focus, &Silent, &mut ());
    assert!(warns(&report, "over the whole run, rank 0 waited 0.35 s"));
}

#[test]
fn sleep_is_not_called_computing_with_or_without_a_timeline() {
    let (timed, totals) = (report(&spinning_for_a_sleeper(2)), totals_only(spinning_for_a_sleeper(2)));
    for report in [&timed, &totals] {
        assert_finds_sleeper(report, 1, "Rank 1 is outside MPI 3.3x as long as the others (1.00 s against 300 ms");
        assert!(prose(report).contains("700 ms of the difference is sleep or I/O."));
    }
    assert!(prose(&timed).contains("1 blocked between calls of MPI_Allreduce"));
    assert!(prose(&totals).contains("The extra time lies between calls of MPI_Allreduce."));
}

#[test]
fn sleep_that_all_ranks_have_is_not_called_computing_either() {
    let ranks = spending(late_last_rank(2), |rank| [(BETWEEN, APP, [100, 800][rank]), (BETWEEN, ASLEEP, 200)]);
    let text = prose(&report(&ranks));
    assert!(text.contains("Rank 1 is outside MPI 3.3x as long as the others (1.00 s against 300 ms"), "{text}");
}

/// Two equal ranks, of which rank 1 stands still for 2 s in the sixth step: in its computation, or in the collective.
fn stopped(in_mpi: bool) -> Vec<Recorded> {
    let mut play = Play::steps(2, 5, |_, _| 100 * MS);
    (0..2).for_each(|rank| play.work(rank, 100 * MS));
    let end = play.now[1] + 2000 * MS;
    play.ranks[1].note(end, Note::Suspended { ns: 2_000_000_000 });
    if in_mpi {
        (0..2).for_each(|rank| play.call(rank, Function::MPI_Allreduce, end + 1, &[collective(WORLD, None, 8)], &[]));
    } else {
        play.work(1, 2000 * MS);
        play.collective(Function::MPI_Allreduce, 0);
    }
    spending(play, |rank| [(BETWEEN, APP, 600), (if in_mpi { IN_MPI } else { BETWEEN }, ASLEEP, [0, 2000][rank])])
}

#[test]
fn a_rank_that_was_stopped_is_not_said_to_sleep_or_to_move_data() {
    for report in [report(&stopped(false)), report(&stopped(true)), totals_only(stopped(false))] {
        assert_finds(&report, "suspended", &[1], "1. Rank 1 was stopped for 2.00 s, as by SIGSTOP");
        assert!(!prose(&report).contains("sleep or I/O"), "{}", prose(&report));
        assert_eq!(us(report.findings[0].seconds), 2000 * MS);
    }
}

#[test]
fn totals_show_imbalance_with_no_samples_at_all() {
    assert_finds(&totals_only(late_last_rank(3).finish()), "imbalance", &[2], "(1.00 s against 300 ms)");
    assert_eq!(findings(&totals_only(Play::steps(3, 10, |_, _| 30 * MS).finish())), []);
}

#[test]
fn the_saving_on_shared_cores_is_explained_where_it_exceeds_the_work() {
    let ranks =
        spending(late_last_rank(2), |rank| [(BETWEEN, APP, [75, 250][rank]), (BETWEEN, PREEMPTED, [225, 750][rank])]);
    let text = prose(&report(&ranks));
    assert!(
        text.contains("(250 ms against 75.0 ms, without waits for a core). With its waits for a core it takes 1.00 s."),
        "{text}"
    );
}

#[test]
fn sleep_between_polls_is_waiting_in_the_totals_too() {
    // Rank 0 works for 100 ms, and sleeps between polls for 300 ms while rank 1 works on.
    let mut play = Play::new(2);
    for (rank, ms) in [(0, 100), (1, 400)] {
        play.poll(rank, START + 1, 1, 0);
        play.call(rank, Function::MPI_Send, START + 2, &[], &[]);
        play.work(rank, ms * MS);
    }
    play.poll(0, play.now[0] + 1, 1, 0);
    play.work(0, 300 * MS);
    play.poll(0, play.now[0] + 1, 1, 0);
    let working = Section::Between(Some(SiteId(2)), Some(SiteId(1)));
    let report =
        totals_only(spending(play, |rank| [(working, APP, [100, 400][rank]), (BETWEEN, ASLEEP, [300, 0][rank])]));
    let asleep = report.usage.kernel.iter().find(|row| row.group == KernelGroup::Blocked).unwrap();
    assert_eq!(
        (ranktrace_render::region_name(&asleep.region).as_deref(), us(report.ranks[0].polling_seconds) / MS),
        (Some("MPI_Test"), 300)
    );

    let metrics = ranktrace_regression::diff(&report, &report).metrics;
    let metric = |wanted| metrics.iter().find(|one| one.metric == wanted).unwrap().after.unwrap();
    assert!((metric(ranktrace_regression::Metric::LoadBalance) - 0.625).abs() < 1e-3);
    assert_eq!(metric(ranktrace_regression::Metric::BlockedSeconds), 0.0);
}

#[test]
fn a_rank_whose_second_thread_sleeps_between_polls_is_not_overloaded() {
    // Rank 1 works for a second. Rank 0 waits for it, with one thread at a semaphore and another that polls.
    let mut play = Play::new(2);
    play.work(1, 1000 * MS);
    play.ranks[0].thread = 1;
    play.poll(0, START + 1, 1, 0);
    play.work(0, 999 * MS);
    play.poll(0, play.now[0] + 1, 1, 0);
    (play.ranks[0].thread, play.now[0]) = (0, START + 1);
    play.call(0, Function::sem_wait, START + 1000 * MS, &[], &[]);
    let times = |rank| vec![if rank == 0 { (1, BETWEEN, ASLEEP, 999) } else { (0, BETWEEN, APP, 1000) }];
    assert_eq!(findings(&report(&sampled_ranks(play, times))), [("imbalance".to_owned(), vec![1])]);
}

#[test]
fn a_lock_whose_holders_wait_for_cores_is_not_blamed() {
    let computing = Section::Between(None, None);
    let with = |preempted: u64| {
        let times =
            (1..=3).flat_map(|thread| [(thread, computing, APP, 40), (thread, computing, PREEMPTED, preempted / 3)]);
        let usage = usage_of(&mut process(7), &Vec::from_iter(times));
        threads(Function::pthread_mutex_lock, &[[0, 300, 999]; 3], usage)
    };
    assert_finds(&with(0), "lock", &[], "A lock is contended");
    assert_finds(
        &with(1080),
        "shared_cores",
        &[],
        "! Cores were shared: threads waited 1.08 s for one, 90% of the time",
    );
}

#[test]
fn a_long_start_before_the_recording_is_mentioned() {
    let with = |real_ms: u64| {
        let (mut ranks, mut usage) = (Play::steps(1, 10, |_, _| 100 * MS).finish(), Usage::default());
        usage.resources.real_ns = real_ms * 1_000_000;
        ranks[0].note(1001 * MS, Note::Usage(Box::new(usage)));
        report(&ranks)
    };
    assert!(warns(&with(2500), "The program ran for 1.50 s before its first MPI call or thread."));
    assert_eq!(with(1100).run.warnings, []);
}
