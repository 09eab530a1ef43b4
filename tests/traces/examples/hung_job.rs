//! Writes the trace of a large job that hung and was killed, for `scripts/bench-status`.

#[allow(dead_code)] // The tests use the rest.
#[path = "../build.rs"]
mod build;
#[allow(dead_code)]
#[path = "../hang/stage.rs"]
mod stage;

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ranktrace_model::{Function, Module, State};

use stage::{ANY, Actor};

const RANKS_PER_HOST: i32 = 64;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [directory, size, scenario] = &arguments[..] else { panic!("usage: hung_job DIRECTORY RANKS SCENARIO") };
    let size: i32 = size.parse().expect("a number of ranks");
    // Any binary with debug information serves for the names.
    let program = std::env::current_exe().unwrap();
    let file = program.metadata().unwrap();
    let modified_ns = file.modified().unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_nanos() as i64;
    let module =
        Module { path: program.as_os_str().as_bytes().into(), size: file.len(), modified_ns, ..Module::default() };
    let frames: Vec<_> = (1..=8).map(|depth| crate::build::native(0, 0x40000 + 0x1000 * depth)).collect();
    let first = Actor::rank(0, size as usize);
    for rank in 0..size {
        let mut actor = first.clone();
        actor.recorded.header = build::rank(rank as u32, size as u32).header;
        // A 27-point stencil's halo exchange, with a tag for each direction, has gone before.
        for direction in (-13..=13).filter(|&direction| direction != 0) {
            let tag = 100 + direction;
            actor.sent((rank + direction).rem_euclid(size), tag).received((rank - direction).rem_euclid(size), tag);
        }
        (0..4).for_each(|_| _ = actor.passed(Function::MPI_Allreduce, None));
        match (scenario.as_str(), rank) {
            ("ring", _) | ("barrier", 0) => actor.recv((rank + 1) % size, 0),
            ("barrier", _) => actor.barrier(),
            ("any-source", _) => actor.irecv((rank + 1) % size, 1).irecv(ANY, 0).waits(Function::MPI_Waitany, [0, 1]),
            ("mismatch", _) => actor.meets([Function::MPI_Barrier, Function::MPI_Comm_split][rank as usize % 2], None),
            ("roots", _) => actor.meets(Function::MPI_Bcast, Some((rank + 1) % size)),
            ("finalized", _) if rank % 2 == 0 => stage::finalizes(&mut actor),
            ("finalized", _) => actor.barrier(),
            _ => panic!("no scenario {scenario}"),
        }
        .ends(State::Killed, 10_000);
        let Actor { mut recorded, mut snapshot, .. } = actor;
        snapshot.sites.iter_mut().for_each(|site| site.stack = snapshot.stacks.intern(&frames));
        snapshot.stacks.add_module(&module);
        recorded.snapshot = Some(snapshot);
        recorded.header.host = format!("node{}", rank / RANKS_PER_HOST);
        recorded.header.boot_id = recorded.header.host.clone();
        recorded.write(&Path::new(directory).join(format!("rank{rank}.clog2")));
    }
}
