//! `ranktrace errors`

use std::process::ExitCode;

use anyhow::Result;
use ranktrace_analysis::Report;
use ranktrace_render::errors as render;
use ranktrace_trace::Focus;

use crate::console::{self, Bar};
use crate::exit_status::FOUND_FAULT;
use crate::files;
use crate::selection::{Extent, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    extent: Extent,
    /// Print the errors as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let run = arguments.selection.open()?;
    let report = Report::of_part(&run, &arguments.extent.limit(Focus::default()), &Bar::new("Reading"), &mut ());
    console::warn_damaged(&report.run.warnings);
    files::print(&if arguments.json { render::json(&report)? } else { render::text(&report) })?;
    Ok(if report.errors.iter().all(|error| error.is_warning()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(FOUND_FAULT)
    })
}
