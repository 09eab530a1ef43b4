//! `ranktrace status`

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use ranktrace_hang::{RunState, Status};
use ranktrace_trace::{Catalog, Run};

use crate::selection::Selection;

const DEADLOCK: u8 = 1;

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
fn look(run: &Run) -> Status {
    const RECENT_NS: u64 = 30_000_000_000;
    let status = ranktrace_render::status::of(run);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    if status.run.state != RunState::Dead || now.abs_diff(run.ended_ns) > RECENT_NS {
        return status;
    }
    match &Catalog::of_readable(run.files.iter().map(|file| file.path.clone()).collect()).runs[..] {
        [again] if again.members.len() == run.members.len() => Status::of(again),
        _ => status,
    }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let status = look(&arguments.selection.open()?);
    let mut out = BufWriter::new(io::stdout().lock());
    let written = match arguments.json {
        true => ranktrace_render::status::json(&status, &mut out),
        false => out.write_all(ranktrace_render::status::text(&status).as_bytes()),
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot write the status"),
        // A deadlock is no less one for `| head`.
        _ if status.run.state == RunState::Deadlocked => Ok(ExitCode::from(DEADLOCK)),
        _ => Ok(ExitCode::SUCCESS),
    }
}
