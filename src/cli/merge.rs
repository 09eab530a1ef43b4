//! `ranktrace merge`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ranktrace_analysis::Focus;
use ranktrace_analysis::report::Warning;

use crate::console::{self, Bar};
use crate::draft::Draft;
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
    if output.symlink_metadata().is_ok() {
        bail!("{}: it already exists, and ranktrace overwrites nothing; choose another name", output.display());
    }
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
    let cannot_write = || format!("{}: cannot write it", output.display());
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    folder.metadata().with_context(cannot_write)?;
    let mut draft = Draft::new(folder).with_context(cannot_write)?;
    let faults =
        ranktrace_analysis::merge_part(&run, &focus, draft.file(), &Bar::new("Merging")).with_context(cannot_write)?;
    draft.publish(output).with_context(cannot_write)?;
    console::warn_each(faults.iter().map(|fault| Warning::from(fault).text().to_owned()));
    Ok(())
}
