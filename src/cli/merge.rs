//! `ranktrace merge`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ranktrace_analysis::report::Warning;

use crate::console::{self, Bar};
use crate::draft::Draft;
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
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
    let cannot_write = || format!("{}: cannot write it", output.display());
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    folder.metadata().with_context(cannot_write)?;
    let mut draft = Draft::new(folder).with_context(cannot_write)?;
    let faults = ranktrace_analysis::merge(&run, draft.file(), &Bar::new("Merging")).with_context(cannot_write)?;
    draft.publish(output).with_context(cannot_write)?;
    console::warn_each(faults.iter().map(|fault| Warning::from(fault).text().to_owned()));
    Ok(())
}
