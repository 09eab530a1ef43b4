//! `status` for people: the verdict, its cause, and where everybody is. It does not grow with the number of ranks.

mod mpe;
mod sentences;
mod table;

use std::io::{self, Write};

use ranktrace_hang::{Cause, Doing, Finding, RunState, Status};
use ranktrace_model::lists::name_ranks;

use crate::terminal::{fit, paragraph};
use crate::units::{counted, time};

pub use mpe::of;

const MAX_NEAR_MISSES: usize = 3;
const MAX_POINTERS: usize = 3;

pub fn json(status: &Status, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, status)?;
    writeln!(out)
}

pub fn text(status: &Status) -> String {
    let mut lines = finding(status);
    if lines.is_empty() {
        lines.push(headline(status));
        let missing = &status.run.ranks_missing;
        lines.extend(
            (!missing.is_empty() && status.finding.hosts > 0)
                .then(|| paragraph("! ", &format!("There is no trace of {}.", name_ranks(missing.iter().copied())))),
        );
    }
    lines.extend(status.run.warnings.iter().take(4).map(|warning| paragraph("! ", warning)));
    lines.extend(status.finding.symbol_notes.iter().map(|note| paragraph("", &crate::warnings::unresolved(note))));
    lines.join("\n") + "\n"
}

/// What a report has to say too. Empty for a job that finished, and for MPE's files.
pub fn finding(status: &Status) -> Vec<String> {
    let (finding, state) = (&status.finding, status.run.state);
    if state == RunState::Finished || finding.rows.is_empty() {
        return Vec::new();
    }
    let label = if state == RunState::Deadlocked { "Cause: " } else { "Suspect: " };
    let mut lines = vec![headline(status)];
    lines.extend(finding.causes.iter().map(|cause| paragraph(label, &sentences::cause(cause, finding))));
    if state != RunState::Deadlocked && !finding.causes.is_empty() {
        lines.push(paragraph(&" ".repeat(label.len()), sentences::doubt(&finding.causes)));
    }
    let near_misses = finding.near_misses.iter().take(MAX_NEAR_MISSES);
    lines.extend(near_misses.map(|miss| paragraph("Near miss: ", &sentences::near_miss(miss))));
    lines.extend(
        finding.first_dead.map(|(rank, lead)| format!("Rank {rank} died first, {} before any other.", span(lead))),
    );
    // Beside a cause, those that it does not name are a distraction.
    let awaited = finding.awaited.iter().filter(|_| state != RunState::Deadlocked);
    lines.extend(awaited.map(|awaited| paragraph("", &sentences::awaited(awaited, status))));
    lines.extend(table::lines(finding));
    let advice = finding.causes.iter().filter(|_| state == RunState::Deadlocked).find_map(sentences::advice);
    lines.extend(advice.map(|advice| paragraph("", &advice)));
    lines.extend(pointers(status));
    lines
}

fn headline(Status { run, finding, .. }: &Status) -> String {
    let verdict = match run.state {
        RunState::Running => "RUNNING",
        RunState::Finished => "FINISHED",
        RunState::Unknown => "UNKNOWN",
        RunState::Dead => "DEAD",
        RunState::Deadlocked => "DEADLOCK",
    };
    let program = finding.command.first().map(|program| fit(program.rsplit('/').next().unwrap_or(program), 30));
    let program =
        program.unwrap_or_else(|| if finding.hosts == 0 { "MPE trace" } else { "unknown command" }.to_owned());
    let mut facts = match (finding.has_mpi, finding.hosts) {
        _ if finding.starting > 0 => format!("{program}, {} in MPI_Init", counted(finding.starting as u64, "process")),
        (false, _) => format!("{program}, no MPI"),
        (true, 0) => format!("{program}, {}", counted(run.ranks.into(), "rank")),
        (true, hosts) => {
            format!("{program}, {} on {}", counted(run.ranks.into(), "rank"), counted(hosts as u64, "host"))
        }
    };
    let traced = run.ranks as usize - run.ranks_missing.len();
    let alive = traced.saturating_sub(finding.dead.len() + finding.finalized + finding.unrecorded);
    let has_ended = finding.hosts == 0 || (alive == 0 && run.state != RunState::Running);
    if has_ended {
        let how = match run.state {
            RunState::Finished => "ended",
            RunState::Unknown => "unrecorded",
            _ => "dead",
        };
        facts += &format!(", {how} after {}.", span(run.seconds));
    } else {
        facts += &life(finding, alive, run.ranks_missing.len() + finding.unrecorded);
    }
    if let Some(idle) = finding.idle_seconds.filter(|&idle| idle >= 1.0) {
        let (kind, has) = (
            if finding.has_mpi || finding.starting > 0 { "MPI" } else { "pthread" },
            if has_ended { "had" } else { "has" },
        );
        facts += &format!(" No {kind} call {has} completed for {}.", span(idle));
    }
    paragraph(&format!("{verdict}  "), &facts)
}

fn life(finding: &Finding, alive: usize, untraced: usize) -> String {
    let others = [(finding.dead.len(), "dead"), (finding.finalized, "finalized"), (untraced, "untraced")];
    let others = others.into_iter().filter(|&(number, _)| number > 0);
    match others.map(|(number, what)| format!(", {number} {what}")).collect::<String>() {
        _ if !finding.has_mpi => ", alive.".to_owned(),
        others if others.is_empty() => ", all alive.".to_owned(),
        others => format!(": {alive} alive{others}."),
    }
}

/// Where to attach a debugger.
fn pointers(status: &Status) -> Option<String> {
    let finding = &status.finding;
    let has_trouble = !finding.causes.is_empty() || !finding.awaited.is_empty();
    let rows =
        finding.rows.iter().filter(|row| has_trouble && !matches!(row.doing, Doing::Untraced | Doing::Finalized));
    let named: Vec<_> = match finding.causes.first() {
        Some(Cause::Cycle { steps, .. }) => steps.iter().map(|step| &step.who).collect(),
        _ => rows.map(|row| &row.who[0]).collect(),
    };
    let mut places = Vec::new();
    for who in named.into_iter().take(MAX_POINTERS) {
        let tid = who.thread.map(|(_, tid)| format!(" tid {tid}")).unwrap_or_default();
        places.push(format!("{} ({} pid {}{tid})", sentences::name(who, finding), fit(&who.host, 30), who.pid));
    }
    (!places.is_empty()).then(|| paragraph("Look at: ", &places.join(", ")))
}

/// As a clock shows it, from a minute on.
fn span(seconds: f64) -> String {
    match seconds as u64 {
        // A killed thread's last event is often its last sign of life.
        0 if seconds < 1e-6 => "<1 us".to_owned(),
        ..60 => time(seconds),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}
