//! `ranktrace baseline`, `check` and `diff`

mod baseline;
mod check;
mod diff;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ranktrace_regression::{self, TraceRuns};
use ranktrace_trace::Catalog;

use crate::console::{self, Bar};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Learn from some runs what is normal, and write it to a file to commit
    #[command(
        after_help = "Examples:\n  ranktrace run --repeat 5 -o good -- mpirun -n 4 ./app\n  ranktrace baseline good -o base.json"
    )]
    Baseline(baseline::Arguments),
    /// Compare runs with a baseline; exit with 1 if they have regressed
    #[command(after_help = "Example:\n  ranktrace check --baseline base.json ranktrace.out")]
    Check(check::Arguments),
    /// Show what changed between two runs, or what did not scale
    #[command(after_help = "Example:\n  ranktrace diff before.out after.out")]
    Diff(diff::Arguments),
}

pub fn main(command: &Command) -> Result<ExitCode> {
    match command {
        Command::Baseline(arguments) => baseline::main(arguments).map(|()| ExitCode::SUCCESS),
        Command::Check(arguments) => check::main(arguments),
        Command::Diff(arguments) => diff::main(arguments).map(|()| ExitCode::SUCCESS),
    }
}

fn all_runs(traces: &[PathBuf]) -> Result<TraceRuns> {
    let catalog = Catalog::open(traces)?;
    console::warn_skipped(&catalog.skipped);
    Ok(ranktrace_regression::gather(&catalog, &Bar::new("Reading")))
}
