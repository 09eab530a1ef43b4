//! What is kept out of the timeline stays in the totals.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ranktrace_model::Event;
use ranktrace_model::snapshot::{Awaits, Extent, Location, Snapshot};
use ranktrace_trace::{Catalog, Item, Silent};

use crate::harness::{Job, Mpi, Scratch, Trace};
use crate::ring;

/// The functions that each rank's timeline shows.
fn shown(trace: &Trace) -> Vec<BTreeSet<&'static str>> {
    let run = Catalog::open(&[trace.scratch.path("ranktrace.out")]).unwrap().runs.remove(0);
    let mut shown = vec![BTreeSet::new(); run.members.len()];
    let Ok(_) = run.walk(&Silent, |step| {
        if let Item::Event(_, Event::Enter { call, .. }, _) = step.item {
            shown[step.process].insert(call.name());
        }
        Ok::<_, Infallible>(())
    });
    shown
}

fn share(trace: &Trace) -> f64 {
    trace.report["run"]["timeline_share"].as_f64().unwrap()
}

#[test]
fn only_the_chosen_ranks_write_a_timeline() {
    let trace = Job::mpi(Mpi::OpenMpi, 4, "ring.c").arg("200").env("RANKTRACE_RANKS", "1-2").trace();
    ring::assert_totals(&trace, 4, 200);
    let counts: Vec<_> = shown(&trace).iter().map(BTreeSet::len).collect();
    assert_eq!(counts, [1, 11, 11, 1], "the others show MPI_Init alone");
    assert_eq!(trace.report["messages"]["matched"], 3 * 200, "those from 1 to 2");
    assert!(share(&trace) < 1.0);
}

#[test]
fn excluded_polls_leave_the_timeline_and_what_they_complete_is_still_matched() {
    let job = || Job::mpi(Mpi::Mpich, 1, "bounds.c").arg("polled");
    let (all, fewer) = (job().trace(), job().env("RANKTRACE_EXCLUDE", "mpi_test*, MPI_Iprobe").trace());
    assert_eq!(shown(&fewer), [BTreeSet::from(["MPI_Init", "MPI_Irecv", "MPI_Send", "MPI_Finalize"])]);
    assert_eq!((fewer.mpi_totals(), fewer.received("MPI_Test")), (all.mpi_totals(), vec![4 * 2000]));
    assert_eq!(fewer.report["messages"]["matched"], 2000);
    assert!(fewer.size_on_disk() < all.size_on_disk() * 3 / 4);
}

#[test]
fn excluded_sends_or_receives_keep_exact_totals_and_leave_no_message_unmatched() {
    for excluded in ["MPI_Isend", "MPI_Irecv,MPI_Bcast", "MPI_Wait*", "*"] {
        let trace = Job::mpi(Mpi::OpenMpi, 2, "ring.c").env("RANKTRACE_EXCLUDE", excluded).trace_only();
        ring::assert_totals(&trace, 2, 5);
        assert!(excluded.split(',').all(|name| !shown(&trace)[0].contains(name)), "{excluded}");
    }
}

#[test]
fn a_pause_takes_no_room_however_many_tags_it_sees() {
    let trace = Job::mpi(Mpi::Mpich, 1, "bounds.c").arg("long_pause").trace();
    assert_eq!(trace.pairs(), [((0, 0), (100_001, 400_004))].into());
    assert!(trace.size_on_disk() < 256 << 10, "{} bytes", trace.size_on_disk());
}

on_each_mpi! {
    fn pauses_at_different_moments_hide_only_their_own_messages(mpi) {
        let trace = Job::mpi(mpi, 3, "bounds.c").arg("pauses").trace();
        assert_eq!([trace.counts("MPI_Wait"), trace.counts("MPI_Allreduce")], [[200; 3], [100; 3]]);
        assert_eq!(trace.pairs(), [(0, 1), (1, 2), (2, 0)].map(|pair| (pair, (100, 400))).into());
        let is_on = |rank: u64, step: u64| !(10 + 7 * rank..30 + 11 * rank).contains(&step) && (rank != 0 || step < 80);
        // A receive is posted in the step before, and is shown if the timeline is on then or while it is pending.
        let is_seen = |from, step: u64| {
            is_on(from, step) && [step.saturating_sub(1), step].iter().any(|&step| is_on((from + 1) % 3, step))
        };
        let seen = (0..3).map(|from| (0..100).filter(|&step| is_seen(from, step)).count()).sum::<usize>();
        assert_eq!(trace.report["messages"]["matched"], seen);
        assert!(0.0 < share(&trace) && share(&trace) < 1.0);
    }
}

#[track_caller]
fn assert_crowded(snapshot: &Snapshot) {
    let Location::In { awaits: Awaits::Requests { requests, any: false }, .. } = &snapshot.threads[0].location else {
        panic!("{:?}", snapshot.threads)
    };
    assert_eq!(*requests, Vec::from_iter((0..3000).map(|at| vec![at])));
}

#[test]
fn a_snapshot_too_large_for_the_first_block_is_found_while_the_process_lives_and_after() {
    for limit in ["256M", "0"] {
        let (scratch, job) = (Scratch::new(), Job::mpi(Mpi::OpenMpi, 1, "bounds.c").arg("crowded"));
        let snapshot = || -> Option<Arc<Snapshot>> {
            Catalog::open(&[scratch.path("ranktrace.out")]).ok()?.runs[0].members[0].snapshot.clone()
        };
        let alive = std::thread::scope(|scope| {
            let running = scope.spawn(|| scratch.run(&mut job.env("RANKTRACE_MAX_SIZE", limit).preloaded(&scratch)));
            while !running.is_finished() {
                if let Some(whole) =
                    snapshot().filter(|seen| seen.extent == Extent::Whole && seen.operations.len() == 3000)
                {
                    // SAFETY: `kill` takes no pointers.
                    unsafe { libc::kill(scratch.figure("pid") as i32, libc::SIGKILL) };
                    return whole;
                }
                std::thread::sleep(Duration::from_millis(50));
            }
            panic!("the job ended by itself")
        });
        assert_crowded(&alive);
        assert_crowded(&snapshot().unwrap());
        let file = &crate::harness::clog2_files(&scratch.path("ranktrace.out"))[0];
        assert!(ranktrace_trace::recovery::fold(file).unwrap());
        assert_crowded(&snapshot().unwrap());
    }
}
