//! Functions that this reader has no row for, calls inside calls, and interpreted frames.

use ranktrace_model::files::FileId;
use ranktrace_model::*;

use crate::build::{Recorded, WORLD, native, report, world};

fn parallel_region() -> Function {
    Function::define("GOMP_parallel", Paradigm::OpenMp, Role::Scope)
}

/// Rank 0 sends at 600 us, and rank 1 has been receiving since 100 us. `around` wraps each rank's call.
fn late_sender(around: impl Fn(&mut Recorded, &dyn Fn(&mut Recorded))) -> [Recorded; 2] {
    let [mut sender, mut receiver] = world();
    around(&mut sender, &|rank| rank.send(600, 1, 0, 8));
    around(&mut receiver, &|rank| {
        let (from, posting) = (WorldRank(0), PostingId(1));
        rank.enter(100, Function::MPI_Recv);
        rank.event(100, Event::Post { comm: WORLD, from, tag: 0, posting });
        rank.event(610, Event::Receive { posting, from, tag: 0, bytes: 8 });
        rank.leave(610, Function::MPI_Recv, Outcome::Returned);
    });
    [sender, receiver]
}

#[test]
fn mpi_calls_inside_a_parallel_region_wait_as_they_do_outside() {
    let plain = report(&late_sender(|rank, call| call(rank)));
    let nested = report(&late_sender(|rank, call| {
        rank.enter(50, parallel_region());
        call(rank);
        rank.leave(900, parallel_region(), Outcome::Returned);
    }));
    assert_eq!(plain.waiting.waits.iter().map(|row| row.seconds).collect::<Vec<_>>(), [500e-6]);
    assert_eq!((&nested.waiting, &nested.messages, &nested.ranks), (&plain.waiting, &plain.messages, &plain.ranks));
    let regions = nested.calls.iter().filter(|row| row.function == parallel_region());
    assert_eq!(
        regions.map(|row| (row.rank, row.count, row.seconds)).collect::<Vec<_>>(),
        [(0, 1, 850e-6), (1, 1, 850e-6)]
    );
}

#[test]
fn a_write_inside_mpi_io_is_no_row_of_the_calls_and_takes_nothing_from_mpi() {
    let ([mut rank], write) = (world(), Function::write);
    rank.enter(100, Function::MPI_File_write);
    rank.event(100, Event::Put { object: WORLD, target: WorldRank::NONE, bytes: 64 });
    rank.enter(120, write);
    rank.event(190, Event::Accessed { file: FileId::OTHERS, bytes: 4096 });
    rank.leave(190, write, Outcome::Returned);
    rank.leave(200, Function::MPI_File_write, Outcome::Returned);
    let report = report(&[rank]);
    let rows = report.calls.iter().map(|row| (row.function.name(), row.seconds, row.bytes));
    assert_eq!(rows.collect::<Vec<_>>(), [("MPI_File_write", 100e-6, 64)]);
    assert_eq!((report.ranks[0].mpi_seconds, report.waiting.efficiency.mpi_seconds), (100e-6, Some(100e-6)));
}

#[test]
fn every_level_that_a_killed_rank_left_open_lasts_to_its_last_sign_of_life() {
    let [mut rank] = world();
    rank.header.state = State::Killed;
    rank.enter(100, parallel_region());
    rank.enter(400, Function::MPI_Barrier);
    let report = report(&[rank]);
    let rows = report.calls.iter().map(|row| (row.function.name(), row.seconds));
    assert_eq!(rows.collect::<Vec<_>>(), [("GOMP_parallel", 900e-6), ("MPI_Barrier", 600e-6)]);
}

#[test]
fn interpreted_and_native_frames_make_one_path() {
    let [mut rank] = world();
    let function = rank.stacks.intern_name("step", "solver.py");
    let frames = [native(u32::MAX, 16), Frame::Interpreted { function, line: 12 }];
    let (call, site) = (Function::MPI_Barrier, rank.site(0, Function::MPI_Barrier, &frames));
    rank.event(10, Event::Enter { call, site });
    rank.leave(20, call, Outcome::Returned);
    let path = report(&[rank]).calls[0].path.iter().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(path, ["unknown+0x10", "step at solver.py:12"]);
}
