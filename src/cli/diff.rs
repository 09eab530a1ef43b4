//! `ranktrace diff`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ranktrace_analysis::Report;
use ranktrace_analysis::warning::Warning;
use ranktrace_render::regression as render;

use crate::console::{self, Bar};
use crate::files;
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Arguments {
    /// The trace before: a directory or a merged file; MPE's files too
    a: PathBuf,
    /// The trace after. It may be the same directory, with --run
    b: PathBuf,
    /// Which run of each to take where there are several, counting from 1 for the oldest [default: the latest]
    #[arg(long, value_name = "N,M", value_delimiter = ',')]
    run: Vec<NonZeroUsize>,
    /// Print every row, as JSON
    #[arg(long)]
    json: bool,
}

fn totals(trace: &Path, run: Option<NonZeroUsize>) -> Result<Report> {
    let report = Report::totals(&Selection { traces: vec![trace.to_owned()], run }.open()?, &Bar::new("Reading"));
    let matters = |one: &&Warning| match one {
        // Functions are matched by name, so those of a binary that is gone would all seem to have changed.
        Warning::Symbols(unresolved) => unresolved.is_of_missing_files() && !report.account.time.is_empty(),
        _ => !report.run.complete && !one.is_minor() && !matches!(one, Warning::Cores(_)),
    };
    let warnings = report.run.warnings.iter().filter(matters).map(ranktrace_render::warning_text);
    console::warn_each(warnings.map(|warning| format!("{}: {warning}", trace.display())));
    Ok(report)
}

pub fn main(Arguments { a, b, run, json }: &Arguments) -> Result<()> {
    let [first, second] = match run[..] {
        [] => [None; 2],
        [both] => [Some(both); 2],
        [first, second] => [first, second].map(Some),
        _ => bail!("--run takes one number for both traces, or one for each"),
    };
    let diff = ranktrace_regression::diff(&totals(a, first)?, &totals(b, second)?);
    files::print(&if *json { render::diff_json(&diff)? } else { render::diff_text(&diff) })
}
