//! `ranktrace report`

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result};
use ranktrace_analysis::Report;
use ranktrace_analysis::report::Warning;

use crate::console::{self, Bar};
use crate::selection::Selection;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    /// Print every row, as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let report = Report::of(&arguments.selection.open()?, &Bar::new("Reading"));
    // The report names damaged files too, but where it goes to a program, nobody may see that.
    if arguments.json || !io::stdout().is_terminal() {
        let damage = report.run.warnings.iter().filter(|warning| matches!(warning, Warning::Damage(_)));
        console::warn_each(damage.map(Warning::text));
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let written = match arguments.json {
        true => ranktrace_render::json_report(&report, &mut out),
        false => out.write_all(ranktrace_render::text_report(&report).as_bytes()),
    };
    written.and_then(|()| out.flush()).context("cannot write the report")
}
