//! `ranktrace print`

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clog2::{Reader, Record};
use ranktrace_formats::plain::{is_note, nanoseconds};
use ranktrace_render::Listing;
use ranktrace_trace::Focus;

use crate::console;
use crate::selection::Part;

#[derive(clap::Args)]
pub struct Arguments {
    /// One CLOG2 file, ours or MPE's
    #[arg(value_name = "FILE.clog2")]
    file: PathBuf,
    #[command(flatten)]
    part: Part,
}

pub fn main(Arguments { file, part }: &Arguments) -> Result<()> {
    let focus = part.focus()?;
    let open = || open(file).with_context(|| file.display().to_string());
    let mut listing = Listing::default();
    // MPE's files need a first pass for their definitions. It stops at the first sign of one of our files, whose events
    // name themselves.
    for record in open()?.map_while(Result::ok).take_while(|record| !is_note(&record.body)) {
        listing.define(&record);
    }
    let fault = list(open()?, listing, &focus).context("cannot write the listing")?;
    console::warn_each(fault.iter().map(|fault| format!("{}: {fault}", file.display())));
    Ok(())
}

fn open(path: &Path) -> Result<Reader<File>> {
    match path.metadata()? {
        found if found.is_dir() => bail!("it is a directory; name one of its files, or merge it first"),
        found if !found.is_file() => bail!("it is not a regular file"),
        _ => Ok(Reader::new(File::open(path)?)?),
    }
}

/// Returns what is wrong with the file. A truncated file also lacks its table, so a fault in the records is reported in
/// preference.
fn list(mut reader: Reader<File>, mut listing: Listing, focus: &Focus) -> io::Result<Option<clog2::Error>> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut fault = None;
    let table = reader.table().map_err(|error| fault = Some(error)).unwrap_or_default();
    listing.head(reader.preamble(), &table, &mut out)?;
    // This goes by the rank and the time that the listing shows.
    let is_shown = |record: &Record| focus.has_rank(record.rank as u32) && focus.has_time(nanoseconds(record.time));
    for record in reader {
        match record {
            Ok(record) if is_shown(&record) => listing.record(&record, &mut out)?,
            // It may define what later records use.
            Ok(record) => listing.record(&record, &mut io::sink())?,
            Err(error) => fault = Some(error),
        }
    }
    out.flush()?;
    Ok(fault)
}
