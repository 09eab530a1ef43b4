//! `ranktrace report`

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Context, Result};
use ranktrace_analysis::Report;
use ranktrace_render::Stat;

use crate::console::{self, Bar};
use crate::selection::{Extent, Part, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    part: Part,
    #[command(flatten)]
    extent: Extent,
    /// Print every row, as JSON
    #[arg(long)]
    json: bool,
    /// Print these process tables instead, with a row for every rank
    #[arg(long, value_name = "TABLES", value_delimiter = ',', conflicts_with = "json")]
    stat: Vec<Table>,
    /// Print the call tree instead, from the top, with each function's time and that of what it calls
    #[arg(long, conflicts_with_all = ["json", "stat"])]
    tree: bool,
    /// Print the callers of this function instead
    #[arg(long, value_name = "FUNCTION", conflicts_with_all = ["json", "stat", "tree"])]
    callers: Option<String>,
    /// Cut no name, however long the lines become
    #[arg(long)]
    wide: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Table {
    /// Real, user and system time
    Cpu,
    /// Peak resident size, page faults and context switches
    Mem,
    /// Messages sent and received
    Msg,
    /// All three
    All,
}

fn stats(asked: &[Table]) -> Vec<Stat> {
    let all = [(Table::Cpu, Stat::Cpu), (Table::Mem, Stat::Memory), (Table::Msg, Stat::Messages)].into_iter();
    all.filter(|(table, _)| asked.contains(table) || asked.contains(&Table::All)).map(|(_, stat)| stat).collect()
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let run = arguments.selection.open()?;
    let report =
        Report::of_part(&run, &arguments.extent.limit(arguments.part.focus_on(&run)?), &Bar::new("Reading"), &mut ());
    arguments.part.check_start(report.run.seconds)?;
    // The report names damaged files too, but where it goes to a program, nobody may see that.
    if arguments.json || !io::stdout().is_terminal() {
        console::warn_damaged(&report.run.warnings);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let text = || match (&stats(&arguments.stat)[..], &arguments.callers) {
        (_, Some(function)) => ranktrace_render::callers_report(&report, function.trim()).map_err(anyhow::Error::msg),
        ([], _) if arguments.tree => Ok(ranktrace_render::tree_report(&report)),
        ([], _) => Ok(format!("{}\n{}", ranktrace_render::text_report(&report), arguments.selection.next_step(&run))),
        (stats, _) => Ok(ranktrace_render::stat_report(&report, stats)),
    };
    let written = match arguments.json {
        true => ranktrace_render::json_report(&report, &mut out),
        false => out.write_all(if arguments.wide { ranktrace_render::wide(text) } else { text() }?.as_bytes()),
    };
    written.and_then(|()| out.flush()).context("cannot write the report")
}
