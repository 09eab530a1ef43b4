//! Puts a run's [`Status`] together from the steps of the other modules.

use itertools::Itertools;
use ranktrace_model::{Function, seconds};
use ranktrace_symbols::Symbols;
use ranktrace_trace::Run;
use rustc_hash::FxHashSet;

use crate::deadlock::Deadlock;
use crate::job_state::JobState;
use crate::message_queues::MessageQueues;
use crate::positions::Positions;
use crate::status::{Absence, RunState, Status};
use crate::wait_graph::{Certainty, WaitGraph};
use crate::{deaths, hints};

impl Status {
    /// The run must be one of ours: MPE's files have no snapshots.
    pub fn of(run: &Run) -> Self {
        let job = JobState::of(run);
        let queues = MessageQueues::of(&job);
        let graph = WaitGraph::of(&job, &queues, Certainty::Proved);
        let proved = Deadlock::find(&job, &graph);
        let awaited = hints::awaited(&job, &graph.waits);
        let main = job.main_processes();
        let is_running = job.processes.iter().any(|process| process.is_running);
        let state = match RunState::from_liveness(&run.members[..main.len()], is_running) {
            RunState::Finished => RunState::Finished,
            _ if !proved.causes.is_empty() => RunState::Deadlocked,
            RunState::Running if awaited.iter().any(|awaited| awaited.reason == Absence::Dead) => RunState::Dead,
            state => state,
        };
        let deadlock = match state {
            RunState::Finished | RunState::Deadlocked => proved,
            _ => Deadlock::find(&job, &WaitGraph::of(&job, &queues, Certainty::Suspected)),
        };

        let ranks_missing: Vec<_> = (0..job.size).filter(|&rank| job.rank(rank).is_none()).collect();
        let has_lost_events = job.processes.iter().filter_map(|process| process.snapshot).any(|one| one.lossy);
        let all_ended = run.members.iter().all(|member| member.ended_normally());
        let mut symbols = Symbols::of_trace(run.directory());
        let positions = Positions::of(&job, &graph.waits, &mut symbols);
        let (deaths, first_dead) = deaths::of(&job, state == RunState::Deadlocked, &mut symbols);
        let awaited_ranks: Vec<_> = awaited.iter().flat_map(|awaited| &awaited.ranks).copied().sorted().collect();
        Self {
            state,
            command: run.command().to_vec(),
            has_mpi: job.size > 0,
            ranks: job.size.max(1),
            hosts: run.members.iter().map(|member| &member.header.host).unique().count(),
            complete: all_ended && ranks_missing.is_empty() && !has_lost_events,
            seconds: seconds(run.ended_ns.abs_diff(run.started_ns)),
            has_lost_events,
            starting: run.members.iter().filter(|member| job.size == 0 && member.calls_mpi()).count(),
            dead: main.iter().filter(|process| process.is_dead()).map(|process| process.member.rank).collect(),
            finalized: main.iter().filter(|process| process.member.ended_normally()).count(),
            unrecorded: main.iter().filter(|process| process.member.outlived_its_trace()).count(),
            first_dead: first_dead.filter(|_| state == RunState::Dead),
            deaths,
            out_of_memory: hints::out_of_memory(&job).filter(|_| state == RunState::Dead),
            idle_seconds: hints::idle_seconds(&job, is_running),
            near_misses: hints::near_misses(&job, &queues, &graph.waits),
            stuck: positions.stuck(|thread| state == RunState::Deadlocked && deadlock.blocked.contains(&thread)),
            groups: positions.grouped(&deadlock, &awaited_ranks, &ranks_missing),
            caveats: hints::caveats(&job),
            unresolved: symbols.unresolved().collect(),
            causes: deadlock.causes,
            awaited,
            ranks_missing,
        }
    }

    /// The ranks that a proved deadlock holds, with those that it keeps in `MPI_Finalize`.
    pub fn deadlocked_ranks(&self) -> FxHashSet<u32> {
        let stuck = self.stuck.iter().filter(|_| self.state == RunState::Deadlocked);
        stuck.filter(|call| call.deadlocked || call.function == Function::MPI_Finalize).map(|call| call.rank).collect()
    }
}
