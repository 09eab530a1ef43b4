//! `ranktrace baseline`

use std::path::PathBuf;

use anyhow::Result;
use ranktrace_regression::{Acceptance, Baseline, ParseError, Program};
use ranktrace_render::regression::baseline_text;

use crate::files::{self, Output};
use crate::{console, repeats};

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace directories or merged files. Every run in them is used; five of a program show what varies
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// The file to write. An earlier baseline is replaced, and any other file is refused
    #[arg(short, long, value_name = "FILE.json")]
    output: PathBuf,
    /// Change only these figures of the earlier baseline, such as run_seconds,max_rss_bytes
    #[arg(long, value_name = "FIGURES", value_delimiter = ',')]
    accept: Vec<String>,
    /// Change only the functions, call paths and regions that fit this, such as 'write_*'. It may be repeated
    #[arg(long, value_name = "PATTERN")]
    accept_path: Vec<String>,
}

pub fn main(Arguments { traces, output, accept, accept_path }: &Arguments) -> Result<()> {
    let file = Output::claim(output, traces, "a baseline", Baseline::resembles)?;
    let is_partial = !accept.is_empty() || !accept_path.is_empty();
    let acceptance = Acceptance::new(accept, accept_path)?;
    let earlier = match files::read(output, "baseline", Baseline::parse) {
        Err(error) if is_partial || matches!(error.downcast_ref(), Some(ParseError::Newer { .. })) => {
            return Err(error);
        }
        earlier => earlier.ok(),
    };
    let learned = Baseline::learn(&repeats::read_whole(traces, "No baseline was written.")?);
    let (baseline, verb) = match earlier.clone() {
        Some(earlier) if is_partial => (acceptance.apply(earlier, &learned)?, "changed the chosen parts of"),
        Some(_) => (learned, "replaced"),
        None => (learned, "wrote"),
    };
    file.write(baseline.to_json()?.as_bytes())?;

    console::say(format_args!("{verb} {}", output.display()));
    console::show(&baseline_text(&baseline));
    let is_kept =
        |old: &Program| baseline.programs.iter().any(|new| new.program == old.program && new.ranks == old.ranks);
    console::warn_each(earlier.iter().flat_map(|earlier| &earlier.programs).filter(|old| !is_kept(old)).map(|old| {
        let size = old.ranks.map_or("without MPI".to_owned(), |ranks| format!("at size {ranks}"));
        format!("{} {size} was in the earlier baseline, and is not in this one", old.program)
    }));
    Ok(())
}
