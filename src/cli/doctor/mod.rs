//! `ranktrace doctor`: tries what the recorder will try, as this user on this machine.

mod library;
mod machine;
mod mpi;
mod perf;

use std::io::{self, Write};

use anyhow::{Context, Result};
use ranktrace_render::checklist;
use ranktrace_ring::file::DIRECTORY as RING_DIRECTORY;

/// What a test has found. If something is wrong, the text ends with the remedy.
type Outcome = Result<String, String>;
/// The name of what was tested, with the outcome.
type Row = (&'static str, Outcome);

/// Whatever it finds, it succeeds: tracing works without most of these things.
pub fn main() -> Result<()> {
    let mut rows = [library::rows(), mpi::rows(), vec![("clock source", machine::clock())], perf::rows()].concat();
    rows.extend([(RING_DIRECTORY, machine::shared_memory()), ("locked memory", machine::locked_memory())]);
    io::stdout().write_all(checklist(&rows).as_bytes()).context("cannot write the findings")
}

/// A value from `/proc` or `/sys`.
fn setting(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}
