//! `ranktrace status`

use std::process::ExitCode;
use std::time::SystemTime;

use anyhow::Result;
use ranktrace_analysis::Report;
use ranktrace_hang::{RunState, Status};
use ranktrace_render::status as render;
use ranktrace_trace::{Catalog, Run, Silent, since_1970};

use crate::exit_status::FOUND_FAULT;
use crate::files;
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Print every open call, as JSON
    #[arg(long)]
    json: bool,
}

/// A process that ends between the reading of its file and the look at its pid seems to have died, so a run that seems
/// to have just died is read again.
fn current_status(run: &Run) -> Status {
    const RECENT_NS: u64 = 30_000_000_000;
    let status = Status::of(run);
    if status.state != RunState::Dead || since_1970(SystemTime::now()).abs_diff(run.ended_ns) > RECENT_NS {
        return status;
    }
    match &Catalog::of_readable(run.files.iter().map(|file| file.path.clone()).collect()).runs[..] {
        [again] if again.members.len() == run.members.len() => Status::of(again),
        _ => status,
    }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let run = arguments.selection.open()?;
    if run.is_mpe() {
        let summary = Report::of(&run, &Silent).run;
        files::print(&if arguments.json { render::mpe::json(&summary)? } else { render::mpe::text(&summary) })?;
        return Ok(ExitCode::SUCCESS);
    }
    let status = current_status(&run);
    files::print(&if arguments.json { render::json(&status)? } else { render::text(&status) })?;
    Ok(if status.state == RunState::Deadlocked { ExitCode::from(FOUND_FAULT) } else { ExitCode::SUCCESS })
}
