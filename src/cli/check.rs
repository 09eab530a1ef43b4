//! `ranktrace check`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ranktrace_regression::{Baseline, check};

use crate::files;
use crate::repeats;
use crate::verdict::Judging;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace directories or merged files. Every run in them is used
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The file that `ranktrace baseline` wrote
    #[arg(long, value_name = "FILE.json")]
    baseline: PathBuf,
    #[command(flatten)]
    judging: Judging,
}

pub fn main(Arguments { traces, baseline, judging }: &Arguments) -> Result<ExitCode> {
    let judge = judging.begin(traces.iter().chain([baseline]).cloned())?;
    let baseline = files::read(baseline, "baseline", Baseline::parse)?;
    let result = check(&baseline, &repeats::read(traces)?, &judge.rules);
    judge.publish(&result)
}
