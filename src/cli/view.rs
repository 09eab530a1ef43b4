//! `ranktrace view`

use std::path::PathBuf;

use anyhow::{Context, Result};
use ranktrace_render::view;
use ranktrace_render::view::picture::{Budget, Picture};

use crate::atomic_file::{cannot_write, folder_of};
use crate::console::{self, Bar};
use crate::files::Output;
use crate::selection::{Extent, Part, Selection};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    part: Part,
    #[command(flatten)]
    extent: Extent,
    /// The page to write. An earlier page is replaced, and any other file is refused
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
}

pub fn main(Arguments { selection, part, extent, output }: &Arguments) -> Result<()> {
    let file = Output::claim(output, &selection.traces, "a page of ranktrace's", view::is_page)?;
    // Reading may take minutes, so a mistyped folder should not wait for it.
    folder_of(output).with_context(|| cannot_write(output))?;

    let run = selection.open()?;
    let (mut picture, report) =
        Picture::with_report(&run, &extent.limit(part.focus_on(&run)?), Budget::default(), &Bar::new("Reading"));
    part.check_start(report.run.seconds)?;
    let page = view::page(&mut picture, &report, &selection.words(), view::MAX_BYTES)?;
    file.write(page.html.as_bytes())?;

    console::warn_damaged(&report.run.warnings);
    let size = ranktrace_render::bytes(page.html.len() as u64);
    console::say(format_args!("wrote {} ({size}); open it in a browser", output.display()));
    if !page.omissions.is_empty() {
        let offer = if page.offers_closer { ". The page gives the command for a closer range" } else { "" };
        console::say(format_args!("not all detail fits{offer}:"));
        page.omissions.iter().for_each(|sentence| console::show(&format!("  {sentence}\n")));
    }
    Ok(())
}
