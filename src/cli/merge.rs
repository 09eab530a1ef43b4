//! `ranktrace merge`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use ranktrace_analysis::warning::Warning;
use ranktrace_trace::Focus;

use crate::console::{self, Bar};
use crate::draft::{self, Draft};
use crate::selection::{Part, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    part: Part,
    /// The file to write; it must not exist
    #[arg(short, long, value_name = "FILE.clog2")]
    output: PathBuf,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let output = &arguments.output;
    let mut draft = Draft::for_new(output)?;
    let run = arguments.selection.open()?;
    let focus = arguments.part.focus_on(&run)?;
    if run.is_mpe() && focus != Focus::default() {
        bail!(
            "MPE's files cannot say what was left out, so they merge only whole; report takes --ranks, --from and --to"
        );
    }
    if !run.is_mpe() {
        arguments.part.check_start(run.ended_ns.abs_diff(run.started_ns) as f64 / 1e9)?;
    }
    let cannot_write = || draft::cannot_write(output);
    let faults =
        ranktrace_trace::merge_part(&run, &focus, draft.file(), &Bar::new("Merging")).with_context(cannot_write)?;
    draft.publish(output).with_context(cannot_write)?;
    console::warn_each(faults.iter().map(|fault| ranktrace_render::warning_text(&Warning::from(fault))));
    Ok(())
}
