//! `ranktrace doctor`: tries what the recorder will try, as this user on this machine.

mod library;
mod machine;
mod mpi;
mod perf;

use std::io::{self, Write};

use anyhow::{Context, Result};

/// Whatever it finds, it succeeds: tracing works without most of these things.
pub fn main() -> Result<()> {
    let mut checks = library::checks();
    checks.extend(mpi::checks());
    checks.push(machine::clock());
    checks.extend(perf::checks());
    checks.extend([machine::shared_memory(), machine::locked_memory()]);
    io::stdout().write_all(ranktrace_render::checklist(&checks).as_bytes()).context("cannot write the findings")
}

/// A value from `/proc` or `/sys`.
fn setting(path: &str) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}
