//! `ranktrace scaling`

use std::path::PathBuf;

use anyhow::Result;
use ranktrace_analysis::Report;
use ranktrace_hang::RunState;
use ranktrace_regression::{is_helper, scaling};
use ranktrace_render::regression as render;

use crate::console::{self, Bar};
use crate::files::{self, Output};
use crate::selection::open_catalog;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace directories or merged files. Every run in them is used, and of repeats the median
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The problem grows with the number of ranks and threads, so the time should stay the same
    #[arg(long)]
    weak: bool,
    /// Print every figure, as JSON
    #[arg(long)]
    json: bool,
    /// Also write a page with the chart and the tables
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
}

pub fn main(Arguments { traces, weak, json, output }: &Arguments) -> Result<()> {
    let page = output
        .as_ref()
        .map(|path| Output::claim(path, traces, "a page of charts", render::is_chart_page))
        .transpose()?;
    let catalog = open_catalog(traces)?;
    let runs = catalog.runs.iter().filter(|run| !is_helper(run, &catalog));
    let is_whole = |report: &Report| report.run.state == RunState::Finished && report.run.ranks_missing.is_empty();
    let (reports, broken): (Vec<_>, Vec<_>) = runs.map(|run| Report::of(run, &Bar::new("Reading"))).partition(is_whole);
    console::warn_each(
        broken.iter().map(|it| format!("a run of size {} is left out, since it is incomplete", it.run.ranks)),
    );
    let study = scaling::study(&reports, *weak)?;
    files::print(&if *json { render::scaling_json(&study)? } else { render::scaling_text(&study) })?;
    page.map_or(Ok(()), |page| page.write(render::scaling_page(&study).as_bytes()))
}
