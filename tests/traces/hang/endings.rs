//! Ranks that finalized or died, and snapshots that cannot be trusted.

use ranktrace_hang::RunState::{Dead, Deadlocked, Finished, Running, Unknown};
use ranktrace_model::Function;
use ranktrace_model::State::{Aborted, Exited, Finalized, Killed, Stopped};
use ranktrace_model::snapshot::{Extent, Snapshot};

use super::stage::*;

#[test]
fn waiting_for_a_rank_that_has_finalized_is_a_deadlock() {
    let words = "rank 1 has called MPI_Finalize while rank 0 still waits for it";
    deadlocked(&[&|r| r.recv(1, 0), &finalizes]).says(words).waits_for(&[&[1], &[0]]);
    deadlocked(&[&|r| r.barrier(), &|r| r.ends(Exited, 5000)]).says(words).says("1 alive, 1 finalized");
    running(&[&|r| r.recv(ANY, 0), &finalizes, &computes]);
    running(&[&|r| r.recv(1, 0), &|r| finalizes(r.at(9500))]);
    running(&[&|r| r.recv(1, 0), &|r| r.sent(0, 0).ends(Exited, 5000)]);
    running(&[&finalizes, &computes]).says("Rank 0 waits for rank 1, which is not in MPI");
}

#[test]
fn a_finished_job_has_nothing_stuck() {
    let outcome = status(&many(2, |_, r| r.ends(Exited, 10_000))).is(Finished).waits_for(&[]);
    assert_eq!(outcome.text, "FINISHED  app, 2 ranks on 1 host, ended after 10.0 s.\n");
    assert!(outcome.status.complete);
}

#[test]
fn a_rank_may_work_hang_or_die_after_mpi_finalize() {
    let with = |script: Script| job(&[&|r| r.ends(Exited, 5000), script]);
    status(&with(&|r| r.leave(Function::MPI_Finalize).ends(Finalized, 10_000)))
        .is(Running)
        .says("last left MPI_Finalize");
    status(&with(&|r| r.locks(Function::pthread_mutex_lock, 0).ends(Finalized, 10_000))).is(Deadlocked);
    let mut crashed = with(&|r| r.leave(Function::MPI_Finalize).ends(Finalized, 10_000));
    crashed.iter_mut().for_each(|rank| rank.recorded.header.wall_origin_ns -= 60_000_000_000);
    assert!(!status(&crashed).is(Dead).status.complete);
}

#[test]
fn a_rank_that_has_fallen_silent_on_another_host_may_only_be_suspended() {
    let silent_for = |seconds: i64, script: Script| {
        let mut ranks = job(&[&|r| r.recv(1, 0), script]);
        ranks[1].recorded.header.wall_origin_ns -= seconds * 1_000_000_000;
        status(&ranks)
    };
    silent_for(60, &computes).says("has died or is suspended. `ranktrace status` on node");
    silent_for(0, &computes).is(Running).omits("suspended");
    silent_for(60, &|r| r.ends(Aborted, 10_000)).is(Dead).omits("suspended");
    silent_for(30 * 86_400, &computes).is(Dead).omits("suspended");
}

#[test]
fn a_process_that_outlived_its_trace_is_neither_dead_nor_deadlocked() {
    let mut ranks = many(2, |rank, r| r.recv(1 - rank, 0).ends(Stopped, 10_000));
    ranks.iter_mut().for_each(|rank| rank.recorded.header.wall_origin_ns -= 60_000_000_000);
    status(&ranks).is(Unknown).says("UNKNOWN").says("The recording of ranks 0-1 failed").omits("dead");
}

#[test]
fn the_rank_that_died_first_is_named() {
    let with = |end| many(3, |rank, r| r.at(8500).barrier().ends(Killed, if rank == 1 { end } else { 10_000 }));
    status(&with(9000)).is(Dead).says("Rank 1 died first, 1.00 s before any other.");
    status(&with(9900)).omits("died first");
}

#[test]
fn waiting_for_a_rank_that_died_is_dead() {
    let outcome = status(&job(&[&|r| r.recv(1, 0), &|r| r.ends(Killed, 6000), &|r| r.barrier()]));
    insta::assert_snapshot!(outcome.is(Dead).text);
    status(&job(&[&|r| r.recv(1, 0), &|r| r.ends(Aborted, 6000)])).is(Dead).says("exited without MPI_Finalize");
    status(&job(&[&|r| r.recv(ANY, 0), &|r| r.ends(Killed, 6000), &computes])).is(Running).says("2 alive, 1 dead");
    status(&job(&[&|r| r.recv(1, 0).ends(Killed, 9000), &|r| r.ends(Killed, 6000)])).is(Dead).says("died outside");
}

#[test]
fn a_killed_job_was_deadlocked_if_the_cycle_stood_a_second_while_all_in_it_lived() {
    let with = |since, end| {
        job(&[&|r| r.at(1000).recv(1, 0).ends(Killed, end), &|r| r.at(since).recv(0, 0).ends(Killed, 10_000)])
    };
    status(&with(5000, 6000)).is(Deadlocked).says("dead after 10.0 s");
    status(&with(5000, 5900)).is(Dead);
    status(&with(7000, 4000)).is(Dead);
    // Rank 1 finalized only after rank 0 was gone.
    status(&job(&[&|r| r.at(1000).recv(1, 0).ends(Killed, 4000), &finalizes])).is(Dead);
}

#[test]
fn neither_a_latecomer_nor_an_early_death_hides_an_old_deadlock() {
    let with = |since, end| {
        job(&[&|r| r.barrier().ends(Killed, 9000), &|r| r.recv(0, 0).ends(Killed, 9000), &|r| {
            r.at(since).recv(0, 0).ends(Killed, end)
        }])
    };
    status(&with(8500, 10_000)).is(Deadlocked);
    status(&with(1000, 3000)).is(Deadlocked);
}

#[test]
fn hosts_whose_clocks_are_hours_apart_agree() {
    let mut ranks = many(2, |rank, r| r.recv(1 - rank, 0).ends(Killed, 10_000));
    let header = &mut ranks[1].recorded.header;
    (header.host, header.boot_id) = ("other".into(), "other".into());
    header.wall_origin_ns -= 3 * 3600 * 1_000_000_000;
    status(&ranks).is(Deadlocked).says("2 ranks on 2 hosts");
}

#[test]
fn nothing_is_concluded_from_a_snapshot_that_is_lossy_brief_or_missing() {
    let faults: [(fn(&mut Snapshot), _); 3] = [
        (|snapshot| snapshot.lossy = true, "Events of rank 1 were dropped"),
        (|snapshot| snapshot.extent = Extent::Brief { whole_at: None }, "are pending in rank 1"),
        (|snapshot| *snapshot = Snapshot::default(), "does not say which call rank 1 was in"),
    ];
    for (spoil, words) in faults {
        let mut ranks = many(2, |rank, r| r.recv(1 - rank, 0));
        spoil(&mut ranks[1].snapshot);
        status(&ranks).is(Running).says(words).says("tag 0, on MPI_COMM_WORLD");
    }
}

#[test]
fn a_snapshot_whose_references_lead_nowhere_is_no_deadlock() {
    let faults: [fn(&mut Snapshot); 4] = [
        |snapshot| snapshot.sites.clear(),
        |snapshot| snapshot.operations.clear(),
        |snapshot| snapshot.objects.clear(),
        |snapshot| snapshot.threads[0].since_ns = i64::MAX,
    ];
    for spoil in faults {
        let mut ranks = job(&[&|r| r.recv(1, 0), &|r| r.barrier()]);
        spoil(&mut ranks[1].snapshot);
        status(&ranks).is(Running);
    }
    running(&[&|r| r.recv(77, 0)]);
}

#[test]
fn names_stay_text() {
    let mut ranks = many(2, |rank, r| r.recv(1 - rank, 0));
    let header = &mut ranks[0].recorded.header;
    (header.host, header.command) = ("\x1b[2J".repeat(30), vec!["a\nb".repeat(90)]);
    assert!(!status(&ranks).says("a\\nb").text.contains('\x1b'));
}

#[test]
fn a_process_in_mpi_init_is_not_taken_for_one_without_mpi() {
    let mut process = Actor::of(crate::build::process(100));
    process.enters(ranktrace_model::Function::MPI_Init);
    status(&[process]).is(Running).says("1 process in MPI_Init, alive. No MPI call has completed for 5.00 s");
}
