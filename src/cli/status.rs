//! `ranktrace status`

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use ranktrace_analysis::report::RunState;
use ranktrace_analysis::status::Status;

use crate::selection::Selection;

const DEADLOCK: u8 = 1;

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 for a deadlock, and 0 for a job that is running, finished or dead.")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Print every open call, as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let status = Status::of(&arguments.selection.open()?);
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
