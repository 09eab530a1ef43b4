//! Which ranks have died of something that they did themselves. A launcher kills the others once one has died.

use itertools::Itertools;
use ranktrace_model::ledger::{Symptom, SymptomKind};
use ranktrace_model::snapshot::{Location, Thread};
use ranktrace_model::{Function, State, seconds};
use ranktrace_symbols::Symbols;

use crate::job_state::{JobState, Process};
use crate::status::{Death, Ending, FirstDead, is_crash};

/// A rank counts as the first to die by its time alone only with this lead, since its last heartbeat may be one flush
/// older than its death.
const MIN_LEAD_NS: i64 = 250_000_000;

/// The rank that died well before all others, and by how many seconds.
fn by_lead(job: &JobState) -> Option<(u32, f64)> {
    let ranks = Some(job.main_processes()).filter(|ranks| ranks.iter().all(Process::is_dead))?;
    // Hosts' clocks differ, so the rank must be first both by the wall clocks and by the time since its host started.
    let [by_wall, by_start] = [|_: &Process| 0, |process: &Process| process.host_start_ns].map(|origin| {
        let died_ns = |process: &Process| process.member.heartbeat_ns().saturating_sub(origin(process));
        let deaths = ranks.iter().map(|process| (died_ns(process), process.member.rank));
        let ((first, rank), (second, _)) = deaths.k_smallest(2).collect_tuple()?;
        Some((rank, second.saturating_sub(first))).filter(|&(_, lead)| lead >= MIN_LEAD_NS)
    });
    let (rank, lead) = by_wall.filter(|&(rank, _)| by_start.is_some_and(|(same, _)| same == rank))?;
    Some((rank, seconds(lead as u64)))
}

/// `None` if the process lives, has ended normally, or was killed from outside as far as is known.
fn death(process: &Process, symbols: &mut Symbols) -> Option<Death> {
    let (header, is_over) = (&process.member.header, !process.is_running && !process.member.outlived_its_trace());
    let snapshot = process.snapshot.filter(|_| is_over && process.member.calls_mpi())?;
    let call = |thread: &Thread| process.function(thread.location.site()?).filter(|call| call.is_mpi());
    let is_inside = |thread: &Thread| !matches!(thread.location, Location::Outside { .. }) && call(thread).is_some();
    let is_exit = |symptom: &Symptom| matches!(symptom.kind, SymptomKind::Exit | SymptomKind::ExitOnSignal);
    let marked = snapshot.symptoms.iter().min_by_key(|(_, symptom)| is_exit(symptom));
    let likeness =
        |thread: &&Thread| (marked.is_some_and(|it| it.0 == thread.thread), is_inside(thread), thread.uses_mpi);
    let thread = snapshot.threads.iter().rev().max_by_key(likeness);
    let (function, is_inside) = (thread.and_then(call), thread.is_some_and(is_inside));
    let signal = header.signal.filter(|&signal| is_crash(signal));
    let ending = match marked.map(|&(_, symptom)| symptom).filter(|it| it.kind != SymptomKind::Exit) {
        Some(Symptom { kind: SymptomKind::ExitOnSignal, .. }) => return None,
        Some(Symptom { kind: SymptomKind::Abort, value }) => Ending::Abort(Some(value)),
        Some(Symptom { kind: SymptomKind::Fatal, .. }) => Ending::Fatal,
        Some(symptom) => Ending::Refused(symptom),
        None if signal.is_some() => Ending::Crash,
        None if header.state != State::Aborted => return None,
        None if is_inside && function == Some(Function::MPI_Abort) => Ending::Abort(None),
        // A run of polls also covers the time between them.
        None if thread.is_some_and(|it| is_inside && matches!(it.location, Location::In { .. })) => Ending::ExitInCall,
        None => Ending::NoFinalize,
    };
    let site = thread.filter(|_| function.is_some()).and_then(|thread| snapshot.site(thread.location.site()?));
    let path = site.and_then(|&site| symbols.paths(&[site], &snapshot.stacks).pop()).unwrap_or_default();
    let rank = process.member.is_rank().then_some(process.member.rank);
    Some(Death { rank, ending, signal, function, is_inside, has_other_threads: snapshot.threads.len() > 1, path })
}

/// The deaths that no other explains, and the ranks that died first if some others were killed after them.
pub(crate) fn of(job: &JobState, is_deadlocked: bool, symbols: &mut Symbols) -> (Vec<Death>, Option<FirstDead>) {
    let processes = if job.size > 0 { job.main_processes() } else { &job.processes };
    let all = processes.iter().filter_map(|it| Some((it.member.heartbeat_ns(), death(it, symbols)?)));
    let (own, vague): (Vec<_>, Vec<_>) = all.partition(|(_, death)| !death.ending.may_follow_another());
    let lead = by_lead(job);
    let deaths = match vague.iter().min_by_key(|(ns, _)| *ns) {
        Some((_, first)) if own.is_empty() && !is_deadlocked && lead.is_none_or(|it| first.rank == Some(it.0)) => {
            let is_alike = |death: &&Death| match first.ending {
                Ending::NoFinalize => death.ending == first.ending,
                _ => (death.ending, &death.path) == (first.ending, &first.path),
            };
            vague.iter().map(|(_, death)| death).filter(is_alike).cloned().collect()
        }
        _ => own.into_iter().map(|(_, death)| death).collect_vec(),
    };
    let ranks = match lead {
        Some((rank, _)) if deaths.is_empty() => vec![rank],
        _ => deaths.iter().filter_map(|death| death.rank).collect(),
    };
    let dead = job.main_processes().iter().filter(|process| process.is_dead()).map(|process| process.member.rank);
    let later = dead.filter(|rank| ranks.binary_search(rank).is_err()).collect_vec();
    let lead_seconds = lead.filter(|&(rank, _)| ranks == [rank]).map(|(_, seconds)| seconds);
    (deaths, (!ranks.is_empty() && !later.is_empty()).then_some(FirstDead { ranks, later, lead_seconds }))
}
