//! `ranktrace baseline`

use std::path::PathBuf;

use anyhow::{Result, bail};
use ranktrace_regression::{Baseline, ParseError, Program, gather};
use ranktrace_render::regression::{baseline_text, mixture_text, remark_text};

use crate::console::{self, Bar};
use crate::files::{self, Output};
use crate::selection::open_catalog;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace directories or merged files. Every run in them is used; five of a program show what varies
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The file to write. An earlier baseline is replaced, and any other file is refused
    #[arg(short, long, value_name = "FILE.json")]
    output: PathBuf,
}

pub fn main(Arguments { traces, output }: &Arguments) -> Result<()> {
    let file = Output::claim(output, traces, "a baseline", Baseline::resembles)?;
    let earlier = match files::read(output, "baseline", Baseline::parse) {
        Err(error) if matches!(error.downcast_ref(), Some(ParseError::Newer { .. })) => return Err(error),
        earlier => earlier.ok(),
    };
    let trace = gather(&open_catalog(traces)?, &Bar::new("Reading"));
    let programs = || trace.programs.iter();
    let named = |program: &str, text: String| format!("{program}: {text}");
    let of_runs = programs().flat_map(|runs| runs.errors.iter().map(|one| named(&runs.program, remark_text(one))));
    if let Some(error) = trace.errors.iter().map(remark_text).chain(of_runs).next() {
        bail!("{}: {error} A baseline takes whole runs only, so none was written.", traces[0].display());
    }
    let mixtures: Vec<_> = programs().filter_map(|runs| Some((&runs.program, runs.mixture()?))).collect();
    if let Some((program, mixture)) = mixtures.iter().find(|(_, mixture)| mixture.is_certain()) {
        bail!("{}: {} No baseline was written.", traces[0].display(), named(program, mixture_text(mixture)));
    }
    let baseline = Baseline::learn(&trace);
    file.write(baseline.to_json()?.as_bytes())?;

    console::say(format_args!("{} {}", if earlier.is_some() { "replaced" } else { "wrote" }, output.display()));
    console::show(&baseline_text(&baseline));
    trace.notes.iter().map(remark_text).for_each(console::say);
    let notes = programs().flat_map(|runs| runs.notes.iter().map(|one| named(&runs.program, remark_text(one))));
    let is_kept =
        |old: &Program| baseline.programs.iter().any(|new| new.program == old.program && new.ranks == old.ranks);
    let dropped = earlier.iter().flat_map(|earlier| &earlier.programs).filter(|old| !is_kept(old)).map(|old| {
        let size = old.ranks.map_or("without MPI".to_owned(), |ranks| format!("at size {ranks}"));
        format!("{} {size} was in the earlier baseline, and is not in this one", old.program)
    });
    let mixtures = mixtures.iter().map(|(program, mixture)| named(program, mixture_text(mixture)));
    console::warn_each(mixtures.chain(notes).chain(dropped));
    Ok(())
}
