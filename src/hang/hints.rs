//! Hints that help whether or not there is a deadlock: where the waits end, and messages that nearly fit a receive.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use ranktrace_model::function::Shape;
use ranktrace_model::memory::MemoryUse;
use ranktrace_model::snapshot::{Extent, Location};
use ranktrace_model::{Function, State, WorldRank, seconds};
use rustc_hash::FxHashMap;

use crate::job_state::{JobState, Process};
use crate::message_queues::{MatchState, MessageQueues, Selector};
use crate::status::{Absence, Awaited, Caveat, Communicator, NearMiss, OutOfMemory, Who};
use crate::wait_graph::{OpenWait, Peers};

/// The kernel kills the largest process when a limit is reached, and leaves no word of it. The limit also covers what
/// is not traced, and a process grows on after its last flush.
pub(crate) fn out_of_memory(job: &JobState) -> Option<OutOfMemory> {
    const NEAR: f64 = 0.8;
    const FLUSHES: u64 = 2;
    let known = job.processes.iter().filter(|process| !process.member.ended_normally());
    let known = known.filter_map(|process| Some((process, process.snapshot?.memory?)));
    let scopes = known.into_group_map_by(|(process, memory)| (process.member.machine(), memory.limit));
    let full = scopes.into_iter().filter_map(|((_, limit), all)| {
        let sum = |part: fn(&MemoryUse) -> u64| all.iter().fold(0u64, |sum, (_, it)| sum.saturating_add(part(it)));
        let together_bytes = sum(|memory| memory.private_bytes);
        let reached = together_bytes.saturating_add(sum(|memory| memory.growth_bytes).saturating_mul(FLUSHES));
        let killed =
            all.iter().filter(|(process, _)| process.is_dead() && process.member.header.state != State::Aborted);
        let (process, memory) = killed.max_by_key(|(_, memory)| memory.private_bytes)?;
        let (Who { rank, host, pid, .. }, bytes) = (process.who(), memory.private_bytes);
        let (limit_bytes, is_cgroup) = (limit.bytes, limit.cgroup.is_some());
        (reached as f64 >= NEAR * limit_bytes as f64 && limit_bytes > 0).then_some(OutOfMemory {
            rank,
            host,
            pid,
            bytes,
            together_bytes,
            limit_bytes,
            is_cgroup,
        })
    });
    full.max_by_key(|found| (found.bytes, found.pid))
}

/// Why a rank does not answer those that wait for it. `None` if it waits in MPI itself, has finalized, or has no
/// snapshot.
fn reason(job: &JobState, rank: u32) -> Option<Absence> {
    let Some(process) = job.rank(rank).filter(|process| !process.member.outlived_its_trace()) else {
        return Some(Absence::Untraced);
    };
    let threads = job.threads_of(process);
    let is_in_mpi = threads.iter().any(|thread| thread.is_in(Function::is_mpi));
    let is_polling = threads.iter().any(|thread| matches!(thread.snapshot.location, Location::Polling { .. }));
    match () {
        () if process.is_dead() => Some(Absence::Dead),
        () if is_in_mpi || job.has_finalized(process) || process.snapshot.is_none() => None,
        () => Some(if is_polling { Absence::Polling } else { Absence::Outside }),
    }
}

/// The ranks at which the waits of living ranks end. If no rank lives, these are the ranks that died outside MPI.
pub(crate) fn awaited(job: &JobState, waits: &[OpenWait]) -> Vec<Awaited> {
    let reasons: Vec<_> = (0..job.size).map(|rank| reason(job, rank)).collect();
    let reason = |rank: u32| reasons.get(rank as usize).copied().flatten();
    let has_living = job.processes.iter().any(|process| process.is_running);
    let can_wait = |function: Function| function.is_mpi() && function.spec().shape != Shape::Abort;
    let is_idle = |process: &Process| !job.threads_of(process).iter().any(|thread| thread.is_in(can_wait));
    let can_send = |&rank: &u32| job.rank(rank).is_none_or(|process| process.is_running && is_idle(process));
    let mut found = BTreeMap::<Absence, (Vec<u32>, Vec<u32>)>::new();
    // Many waiters share one list of ranks, so each list is read once.
    let mut seen = FxHashMap::<*const u32, Vec<Absence>>::default();
    for (thread, wait) in job.threads.iter().zip(waits) {
        let process = &job.processes[thread.process];
        if thread.open.is_none() || (has_living && !process.is_running) {
            continue;
        }
        for peers in &wait.peers {
            let hits = seen.entry(peers.ranks().as_ptr()).or_insert_with(|| {
                // One death does not doom a wait that others can end.
                let is_open = matches!(peers, Peers::Any(ranks) if ranks.iter().any(can_send));
                let counts = |&(why, rank): &(Absence, u32)| {
                    why != Absence::Dead || if has_living { !is_open } else { job.rank(rank).is_some_and(is_idle) }
                };
                let absent = peers.ranks().iter().filter_map(|&rank| Some((reason(rank)?, rank))).filter(counts);
                absent.clone().for_each(|(why, rank)| found.entry(why).or_default().0.push(rank));
                absent.map(|(why, _)| why).unique().collect()
            });
            for why in hits.iter().filter(|&&why| why == Absence::Dead || thread.is_stalled) {
                found.entry(*why).or_default().1.push(process.member.rank);
            }
        }
    }
    let tidy = |ranks: Vec<u32>| ranks.into_iter().sorted_unstable().dedup().collect();
    let found = found.into_iter().filter(|(_, (_, waiters))| !waiters.is_empty());
    found.map(|(reason, (ranks, waiters))| Awaited { reason, ranks: tidy(ranks), waiters: tidy(waiters) }).collect()
}

/// One near miss for each pair of tags, described by the first rank that it holds up.
pub(crate) fn near_misses(job: &JobState, queues: &MessageQueues, waits: &[OpenWait]) -> Vec<NearMiss> {
    let mut found = IndexMap::new();
    for (at, process) in job.processes.iter().enumerate() {
        let stalled = process.threads.clone().filter(|&thread| job.threads[thread].is_stalled);
        let operations = stalled.flat_map(|thread| &waits[thread].operations);
        let unmatched = operations
            .filter(|&&operation| matches!(queues.states[at][operation], MatchState::Unmatched | MatchState::Doubtful));
        let wanted = unmatched.filter_map(|&operation| Selector::of(process, &process.operations()[operation]));
        let name = |selector: Selector| Some(Communicator::of(&process.state_of(selector.comm)?.object));
        for (wanted, sent) in queues.near_misses(at, wanted) {
            let (Some(wanted_on), Some(sent_on), Some(sender)) = (name(wanted), name(sent), sent.from.rank()) else {
                continue;
            };
            let (key, from_any) = ((wanted.tag, sent.tag, wanted.comm == sent.comm), wanted.from == WorldRank::ANY);
            let (wanted, sent) = ((wanted_on, wanted.tag), (sent_on, sent.tag));
            let miss = found.entry(key).or_insert(NearMiss { receivers: Vec::new(), sender, from_any, wanted, sent });
            if miss.receivers.last() != Some(&process.member.rank) {
                miss.receivers.push(process.member.rank);
            }
        }
    }
    found.into_values().collect()
}

/// The time since any process made progress: any that lives if `any_is_running`, or else any that died.
pub(crate) fn idle_seconds(job: &JobState, any_is_running: bool) -> Option<f64> {
    let counted = if job.size > 0 { job.main_processes() } else { &job.processes };
    let counted =
        counted.iter().filter(|process| process.is_running == any_is_running && !process.member.ended_normally());
    let idle_ns = counted.filter_map(|process| {
        let snapshot = process.snapshot?;
        Some(process.ns_since(snapshot.work_progress_ns()))
    });
    idle_ns.min().map(|ns| seconds(ns as u64))
}

pub(crate) fn caveats(job: &JobState) -> Vec<(Caveat, Vec<Who>)> {
    use Caveat::*;
    let applies = |caveat, process @ &Process { member, snapshot, is_running, .. }: &Process| match caveat {
        RecordingFailed => member.outlived_its_trace(),
        NoSnapshot => snapshot.is_none(),
        LostEvents => snapshot.is_some_and(|snapshot| snapshot.lossy),
        BriefSnapshot => snapshot.is_some_and(|snapshot| snapshot.extent != Extent::Whole),
        Suspended => is_running && member.is_suspended(),
        Silent => is_running && !member.outlived_its_trace() && member.is_silent() && !member.is_suspended(),
        SilentElsewhere => process.is_dead() && member.may_be_suspended_elsewhere(),
    };
    let unfinished = job.main_processes().iter().filter(|process| !process.member.ended_normally());
    let caveats =
        [RecordingFailed, NoSnapshot, LostEvents, BriefSnapshot, Suspended, Silent, SilentElsewhere].map(|caveat| {
            (caveat, unfinished.clone().filter(|process| applies(caveat, process)).map(Process::who).collect_vec())
        });
    caveats.into_iter().filter(|(_, concerned)| !concerned.is_empty()).collect()
}
