//! `ranktrace print`

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clog2::{Body, Reader};
use ranktrace_formats::plain::{is_note, nanoseconds};
use ranktrace_render::Listing;
use ranktrace_trace::{Fault, Focus, read_packed};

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
    let faults = list(file, open()?, listing, &focus).context("cannot write the listing")?;
    console::warn_each(faults.iter().map(|fault| format!("{}: {fault}", file.display())));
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
fn list(path: &Path, mut reader: Reader<File>, mut listing: Listing, focus: &Focus) -> io::Result<Vec<Fault>> {
    let mut out = BufWriter::new(io::stdout().lock());
    let (mut faults, mut last) = (Vec::new(), None);
    let table = reader.table().map_err(|error| last = Some(error)).unwrap_or_default();
    listing.head(reader.preamble(), &table, &mut out)?;
    // This goes by the rank and the time that the listing shows.
    let is_shown = |rank: i32, ns| focus.has_rank(rank as u32) && focus.has_time(ns);
    while let Some(record) = reader.next_record().map_err(|error| last = Some(error)).unwrap_or_default() {
        match is_shown(record.rank, nanoseconds(record.time)) {
            true => listing.record(&record, &mut out)?,
            // It may define what later records use.
            false => listing.record(&record, &mut io::sink())?,
        }
        if let Some((decoder, format)) =
            matches!(record.body, Body::EndBlock).then(|| listing.packed_decoder()).flatten()
        {
            let mut written = Ok(());
            let part = read_packed(path, reader.offset(), decoder, |_, thread, ns, item| {
                if written.is_ok() && is_shown(record.rank, ns) {
                    written = Listing::packed(record.rank, thread, ns, item, format, &mut out);
                }
            });
            written?;
            reader.skip_to(part.end);
            faults.extend(part.faults);
        }
    }
    out.flush()?;
    Ok(faults.into_iter().chain(last.map(Fault::from)).collect())
}
