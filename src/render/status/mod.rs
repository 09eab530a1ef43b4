//! `status` for people: the verdict, its cause, and where everybody is. It does not grow with the number of ranks.

pub mod mpe;
mod sentences;
mod table;

use itertools::Itertools;
use ranktrace_hang::{Activity, Cause, RunState, SCHEMA, Status};

use crate::clashes::telling_apart;
use crate::errors;
use crate::lists::name_ranks;
use crate::object::{object, pretty};
use crate::terminal::{fit, paragraph};
use crate::units::{counted, time};
use crate::warnings::unresolved;

const MAX_NEAR_MISSES: usize = 3;
const MAX_POINTERS: usize = 3;
const MAX_WARNINGS: usize = 4;

/// `status --json`, whose keys are a promise.
pub fn json(status: &Status) -> serde_json::Result<String> {
    let Status { state, ranks, ranks_missing, complete, seconds, stuck, out_of_memory, .. } = status;
    // Only the timeline has the number of lost events and its own share of the run, and `status` does not read it.
    let (lost_events, timeline_share) = ((!status.has_lost_events).then_some(0), None::<f64>);
    let warnings: Vec<_> = status.caveats.iter().map(sentences::caveat).collect();
    let run = object! { state, ranks, ranks_missing, complete, seconds, lost_events, timeline_share, warnings };
    pretty(&object! { schema: SCHEMA, run, stuck, out_of_memory })
}

pub fn text(status: &Status) -> String {
    telling_apart(|| lines(status).join("\n") + "\n")
}

fn lines(status: &Status) -> Vec<String> {
    let mut lines = finding(status);
    if lines.is_empty() {
        lines.push(headline(status));
        let missing = format!("There is no trace of {}.", name_ranks(&status.ranks_missing));
        lines.extend((!status.ranks_missing.is_empty()).then(|| paragraph("! ", &missing)));
    }
    lines.splice(1..1, death(status));
    lines.extend(status.caveats.iter().take(MAX_WARNINGS).map(|caveat| paragraph("! ", &sentences::caveat(caveat))));
    lines.extend(status.unresolved.iter().map(|binaries| paragraph("", &unresolved(binaries))));
    lines
}

/// The part that a report shows too. It is empty for a job that finished.
pub(crate) fn finding(status: &Status) -> Vec<String> {
    let state = status.state;
    if state == RunState::Finished || status.groups.is_empty() {
        return Vec::new();
    }
    let label = if state == RunState::Deadlocked { "Cause: " } else { "Suspect: " };
    let mut lines = vec![headline(status)];
    lines.extend(status.out_of_memory.iter().map(|found| paragraph("", &sentences::out_of_memory(found))));
    lines.extend(status.causes.iter().map(|cause| paragraph(label, &sentences::cause(cause, status))));
    if state != RunState::Deadlocked && !status.causes.is_empty() {
        lines.push(paragraph(&" ".repeat(label.len()), sentences::doubt(&status.causes)));
    }
    let near_misses = status.near_misses.iter().take(MAX_NEAR_MISSES);
    lines.extend(near_misses.map(|miss| paragraph("Near miss: ", &sentences::near_miss(miss))));
    lines.extend(errors::first_dead(status).map(|sentence| paragraph("", &sentence)));
    // Beside a cause, those that it does not name are a distraction.
    let awaited = status.awaited.iter().filter(|_| state != RunState::Deadlocked);
    lines.extend(awaited.map(|awaited| paragraph("", &sentences::awaited(awaited, status))));
    lines.extend(table::lines(status));
    let advice = status.causes.iter().filter(|_| state == RunState::Deadlocked).find_map(sentences::advice);
    lines.extend(advice.map(|advice| paragraph("", &advice)));
    lines.extend(pointers(status));
    lines
}

/// How the first of the ranks that died by themselves did so, and those that are like it.
fn death(status: &Status) -> Option<String> {
    let first = status.deaths.first()?;
    let alike = status.deaths.iter().filter(|it| (it.ending, it.function) == (first.ending, first.function));
    Some(paragraph("", &errors::death(first, &alike.filter_map(|it| it.rank).collect_vec())))
}

fn state_label(state: RunState) -> &'static str {
    match state {
        RunState::Running => "RUNNING  ",
        RunState::Finished => "FINISHED  ",
        RunState::Unknown => "UNKNOWN  ",
        RunState::Dead => "DEAD  ",
        RunState::Deadlocked => "DEADLOCK  ",
    }
}

fn ending(state: RunState, seconds: f64) -> String {
    let how = match state {
        RunState::Finished => "ended",
        RunState::Unknown => "unrecorded",
        _ => "dead",
    };
    format!(", {how} after {}.", duration(seconds))
}

fn headline(status: &Status) -> String {
    let program =
        status.command.first().map_or("unknown command", |program| program.rsplit('/').next().unwrap_or(program));
    let size = match status.has_mpi {
        _ if status.starting > 0 => format!("{} in MPI_Init", counted(status.starting as u64, "process")),
        false => "no MPI".to_owned(),
        true => format!("{} on {}", counted(status.ranks.into(), "rank"), counted(status.hosts as u64, "host")),
    };
    let mut facts = format!("{}, {size}", fit(program, 30));
    let traced = status.ranks as usize - status.ranks_missing.len();
    let alive = traced.saturating_sub(status.dead.len() + status.finalized + status.unrecorded);
    let has_ended = alive == 0 && status.state != RunState::Running;
    facts += &if has_ended { ending(status.state, status.seconds) } else { rank_counts(status, alive) };
    if let Some(idle) = status.idle_seconds.filter(|&idle| idle >= 1.0) {
        let kind = if status.has_mpi || status.starting > 0 { "MPI" } else { "recorded" };
        let has = if has_ended { "had" } else { "has" };
        facts += &format!(" No {kind} call {has} completed for {}.", duration(idle));
    }
    paragraph(state_label(status.state), &facts)
}

fn rank_counts(status: &Status, alive: usize) -> String {
    let untraced = status.ranks_missing.len() + status.unrecorded;
    let others = [(status.dead.len(), "dead"), (status.finalized, "finalized"), (untraced, "untraced")];
    let others = others.into_iter().filter(|&(number, _)| number > 0);
    match others.map(|(number, what)| format!(", {number} {what}")).collect::<String>() {
        _ if !status.has_mpi => ", alive.".to_owned(),
        others if others.is_empty() => ", all alive.".to_owned(),
        others => format!(": {alive} alive{others}."),
    }
}

/// Where to attach a debugger.
fn pointers(status: &Status) -> Option<String> {
    let has_trouble = !status.causes.is_empty() || !status.awaited.is_empty();
    let rows = status.groups.iter().filter(|row| !matches!(row.activity, Activity::Untraced | Activity::Finalized));
    let named: Vec<_> = match status.causes.first() {
        Some(Cause::Cycle { steps, .. }) => steps.iter().map(|step| &step.who).collect(),
        _ => rows.filter(|_| has_trouble).map(|row| &row.who[0]).collect(),
    };
    let mut places = named.iter().take(MAX_POINTERS).map(|who| {
        let tid = who.thread.map(|(_, tid)| format!(" tid {tid}")).unwrap_or_default();
        format!("{} ({} pid {}{tid})", sentences::name(who, status), fit(&who.host, 30), who.pid)
    });
    (!named.is_empty()).then(|| paragraph("Look at: ", &places.join(", ")))
}

/// A duration. From a minute on it reads like `4m10s` or `2h05m`.
fn duration(seconds: f64) -> String {
    match seconds as u64 {
        // A killed thread's last event is often its last sign of life.
        0 if seconds < 1e-6 => "<1 us".to_owned(),
        ..60 => time(seconds),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}
