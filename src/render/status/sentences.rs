//! Causes, hints and caveats in words.

use itertools::Itertools;
use ranktrace_hang::{
    Absence, Awaited, Cause, Caveat, Choice, CycleStep, Mismatch, NearMiss, OutOfMemory, Status, Who,
};
use ranktrace_model::{ANY_TAG, Function, Role};

use crate::lists::{capitalized, name_ranks};
use crate::terminal::fit;
use crate::units::{bytes, count, counted};

const MAX_STEPS: usize = 4;
const MAX_CHOICES: usize = 3;

/// `one` for a single rank, and else `several`.
fn agreeing<'a>(ranks: &[u32], one: &'a str, several: &'a str) -> &'a str {
    if ranks.len() == 1 { one } else { several }
}

pub(super) fn has_several_processes(status: &Status) -> bool {
    !status.groups.iter().flat_map(|row| &row.who).map(|who| who.pid).all_equal()
}

pub(super) fn name(who: &Who, status: &Status) -> String {
    let process = who.rank.map_or_else(|| format!("process {}", who.pid), |rank| format!("rank {rank}"));
    match who.thread {
        None => process,
        Some((thread, _)) if !status.has_mpi && !has_several_processes(status) => format!("thread {thread}"),
        Some((thread, _)) => format!("thread {thread} of {process}"),
    }
}

pub(super) fn cause(cause: &Cause, status: &Status) -> String {
    match cause {
        Cause::Mismatch(mismatch) => disagreement(mismatch),
        Cause::Finalized { ranks: gone, waiters } => format!(
            "{} {} called MPI_Finalize while {} still {} for {}.",
            name_ranks(gone),
            agreeing(gone, "has", "have"),
            name_ranks(waiters),
            agreeing(waiters, "waits", "wait"),
            agreeing(gone, "it", "them"),
        ),
        Cause::Cycle { steps, others: 0 } => cycle(steps, status),
        Cause::Cycle { steps, others } => {
            format!("{} The same calls form {}.", cycle(steps, status), counted(*others as u64, "more cycle"))
        }
    }
}

/// The words that lead from a waiter to the one that it waits for.
fn waits(function: Function) -> String {
    match function.role() {
        Role::Lock => "waits for a lock held by".to_owned(),
        _ => format!("waits in {} for", function.name()),
    }
}

fn cycle(steps: &[CycleStep], status: &Status) -> String {
    let name = |step: &CycleStep| name(&step.who, status);
    let links = steps.iter().circular_tuple_windows();
    let mut links = links.map(|(step, next)| format!("{} {}", waits(step.function), name(next)));
    match steps {
        [] => "a cycle.".to_owned(),
        [only] if only.function.role() == Role::Lock => {
            format!("{} waits for a lock that it holds itself.", name(only))
        }
        [only] => format!("{} {} itself.", name(only), waits(only.function)),
        [first, ..] if steps.len() <= MAX_STEPS => format!("a cycle: {} {}.", name(first), links.join(", which ")),
        [first, .., last] => {
            let (length, first, links) = (count(steps.len() as u64), name(first), links.take(2).join(", which "));
            let (last, waits) = (name(last), waits(last.function));
            format!("a cycle of {length}: {first} {links}, and so on to {last}, which {waits} {first}.")
        }
    }
}

fn disagreement(mismatch: &Mismatch) -> String {
    let Mismatch { communicator, number, previous, choices, gone_on, .. } = mismatch;
    let function = mismatch.function.name();
    let subject = match choices[0].0 {
        Choice::Function(_) => format!("collective {number} of {communicator}"),
        Choice::Root(_) => format!("the root of {function}, collective {number} of {communicator}"),
        Choice::Bytes(_) => format!("the size of {function}, collective {number} of {communicator}"),
    };
    let before = previous.map_or(String::new(), |it| format!(" ({}, {}, completed on all)", number - 1, it.name()));
    let chosen = |(choice, members): &(Choice, Vec<u32>)| match *choice {
        Choice::Function(function) => format!("{} called {}", name_ranks(members), function.name()),
        Choice::Root(root) => format!("{} named rank {root}", name_ranks(members)),
        Choice::Bytes(bytes) => format!("{} gave {}", name_ranks(members), counted(bytes.into(), "byte")),
    };
    let all =
        (choices.len() > MAX_CHOICES).then(|| format!("there are {} choices in all", count(choices.len() as u64)));
    let parts = choices.iter().take(MAX_CHOICES).map(chosen).chain(all).join("; ");
    let mut text = format!("ranks disagree on {subject}{before}: {parts}.");
    if !gone_on.is_empty() {
        text +=
            &format!(" {} {} gone on past it.", capitalized(&name_ranks(gone_on)), agreeing(gone_on, "has", "have"));
    }
    text
}

/// The functions of a cycle's steps.
fn functions(cause: &Cause) -> Vec<Function> {
    match cause {
        Cause::Cycle { steps, .. } => steps.iter().map(|step| step.function).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn advice(cause: &Cause) -> Option<String> {
    let functions = functions(cause);
    let all_send = functions.iter().all(|function| matches!(*function, Function::MPI_Send | Function::MPI_Send_c));
    let all_lock = functions.len() > 1 && functions.iter().all(|function| function.role() == Role::Lock);
    Some(match cause {
        Cause::Mismatch(Mismatch { absent, .. }) if !absent.is_empty() => {
            format!("{} cannot free the others by arriving.", capitalized(&name_ranks(absent)))
        }
        Cause::Cycle { .. } if all_send => String::from(
            "MPI_Send may wait for its receive, and does for large messages. Use MPI_Sendrecv, or post the receives \
             first.",
        ),
        Cause::Cycle { .. } if all_lock => "Take these locks in the same order everywhere.".to_owned(),
        _ => return None,
    })
}

/// Why the causes are only suspected.
pub(super) fn doubt(causes: &[Cause]) -> &'static str {
    let may_be_woken = |function: Function| !function.is_mpi() && function.role() != Role::Lock;
    if causes.iter().all(|cause| matches!(cause, Cause::Mismatch(_))) {
        "That is an error, but MPI may tolerate it, and not every member is blocked."
    } else if causes.iter().any(|cause| functions(cause) == [Function::pthread_mutex_lock]) {
        "This is not certain: another thread may unlock it, which POSIX leaves undefined and glibc allows."
    } else if causes.iter().any(|cause| functions(cause) == [Function::omp_set_lock]) {
        "This is not certain: another thread may unset it, which OpenMP forbids and its runtimes allow."
    } else if causes.iter().flat_map(functions).any(may_be_woken) {
        "This is not certain: another process or a signal handler may yet end one of these waits."
    } else if causes.iter().all(|cause| matches!(cause, Cause::Cycle { .. }))
        && !causes.iter().flat_map(functions).any(Function::is_mpi)
    {
        "This is not certain: the trace does not show the holder of each of these locks."
    } else {
        "This is not certain: these ranks have other threads, which may yet call MPI."
    }
}

pub(super) fn out_of_memory(found: &OutOfMemory) -> String {
    let who = found.rank.map_or_else(|| format!("Process {}", found.pid), |rank| format!("Rank {rank}"));
    let limit = if found.is_cgroup { "its cgroup's limit is" } else { "its host has" };
    let together = match found.together_bytes > found.bytes {
        true => format!(", or {} with the other processes", bytes(found.together_bytes)),
        false => String::new(),
    };
    let [own, most] = [found.bytes, found.limit_bytes].map(bytes);
    format!("{who} probably ran out of memory: it last held {own}{together}, and {limit} {most}.")
}

pub(super) fn tag(tag: i32) -> String {
    if tag == ANY_TAG { "any tag".to_owned() } else { format!("tag {tag}") }
}

pub(super) fn near_miss(miss: &NearMiss) -> String {
    let NearMiss { receivers, sender, from_any, wanted, sent } = miss;
    let source = if *from_any { "any rank".to_owned() } else { format!("rank {sender}") };
    let (place, difference) = match wanted.0 == sent.0 {
        true => (String::new(), format!("has {}", tag(sent.1))),
        false => (format!(" on {}", wanted.0), format!("is on {}", sent.0)),
    };
    let (first, wanted) = (receivers[0], tag(wanted.1));
    let others =
        if receivers.len() > 1 { &format!(" The same holds for {}.", name_ranks(&receivers[1..])) } else { "" };
    format!("rank {first} waits for {wanted} from {source}{place}, but what rank {sender} sent {difference}.{others}")
}

pub(super) fn awaited(Awaited { reason, ranks: awaited, waiters }: &Awaited, status: &Status) -> String {
    let (one, several) = match reason {
        Absence::Dead => ("has died", "have died"),
        Absence::Outside => ("is not in MPI", "are not in MPI"),
        Absence::Polling => ("is polling", "are polling"),
        Absence::Untraced => ("has no trace", "have no trace"),
    };
    let (who, whom) = (capitalized(&name_ranks(waiters)), name_ranks(awaited));
    if *reason == Absence::Dead && status.dead.binary_search(&waiters[0]).is_ok() {
        format!("{who} {} waiting for {whom}, which died outside any wait.", agreeing(waiters, "was", "were"))
    } else {
        format!("{who} {} for {whom}, which {}.", agreeing(waiters, "waits", "wait"), agreeing(awaited, one, several))
    }
}

pub(super) fn caveat((caveat, processes): &(Caveat, Vec<Who>)) -> String {
    let who = match &processes[..] {
        [Who { rank: None, pid, .. }, ..] => format!("process {pid}"),
        _ => name_ranks(processes.iter().filter_map(|who| who.rank)),
    };
    let as_it_was = "It is shown as it was then.";
    match caveat {
        Caveat::RecordingFailed => {
            format!("The recording of {who} failed, as on a full disk, and the program ran on. {as_it_was}")
        }
        Caveat::NoSnapshot => format!("The trace does not say which call {who} was in."),
        Caveat::LostEvents => format!(
            "Events of {who} were dropped, so what is shown there may be wrong, and nothing is concluded from it."
        ),
        Caveat::BriefSnapshot => format!(
            "Too many operations are pending in {who} to save at every flush. They are saved once the process stands \
             still."
        ),
        Caveat::Suspended => {
            format!("A signal or a debugger has stopped {who}, which may be why others wait. {as_it_was}")
        }
        Caveat::Silent => format!(
            "The trace of {who} has not been written to for a while: the process is stopped, or its disk is full or \
             slow. {as_it_was}"
        ),
        Caveat::SilentElsewhere => format!(
            "The trace of {who} is no longer written to. From another host that looks the same whether a process has \
             died or is suspended. `ranktrace status` on {} can tell.",
            processes.first().map_or(String::new(), |who| fit(&who.host, 30))
        ),
    }
}
