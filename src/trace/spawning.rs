//! Tells a world that `MPI_Comm_spawn` started from a job that merely ran beside another.

use ranktrace_model::{Function, Note};

use crate::file::Silent;
use crate::run::Run;
use crate::step::Item;
use crate::timeline;

pub fn spawns(call: Function) -> bool {
    matches!(call, Function::MPI_Comm_spawn | Function::MPI_Comm_spawn_multiple)
}

/// Whether `job` was alive when `world` started, and had asked for a world before that one ended. No header says so,
/// so this reads `job` up to that point, but only if the two overlap.
pub fn started(job: &Run, world: &Run) -> bool {
    let both_mpi = [job, world].iter().all(|run| !run.is_mpe() && run.world_size().is_some());
    if !both_mpi || !(job.started_ns..job.ended_ns).contains(&world.started_ns) {
        return false;
    }
    let until = world.ended_ns.saturating_sub(job.started_ns);
    // Sites are kept past the size limit, where the calls themselves are not.
    let answer = timeline::walk(job, &Silent, |step| match &step.item {
        _ if step.at > until => Err(false),
        Item::Note(note) if matches!(&**note, Note::Site(site) if spawns(site.call)) => Err(true),
        _ => Ok(()),
    });
    matches!(answer, Err(true))
}
