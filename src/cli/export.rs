//! `ranktrace export`

use std::borrow::Cow;
use std::fs;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_export::stream::Exporter;
use ranktrace_export::{self, Folder, TABLES};
use ranktrace_render::{name_ranks, warning_text};
use ranktrace_trace::{Focus, Run};

use crate::atomic_file::{AtomicFile, cannot_write};
use crate::console::{self, Bar};
use crate::files;
use crate::selection::{Part, Selection};

/// With more slices than this, the user is told how to get fewer.
const BROWSER_SLICES: u64 = 5_000_000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  ranktrace export ranktrace.out --format perfetto --from 2 --to 2.5 -o app.pftrace
  ranktrace export ranktrace.out --format parquet --ranks 0-63 -o tables
  ranktrace export ranktrace.out --format folded --weight waiting -o - | inferno-flamegraph >waits.svg")]
pub struct Arguments {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    part: Part,
    /// Whose format to write
    #[arg(long)]
    format: Format,
    /// A file that does not exist, or - for standard output. For parquet, a directory that lacks these ranks
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// For folded: what a path's width stands for [default: time]
    #[arg(long)]
    weight: Option<Weight>,
    /// For parquet: how the times of several hosts are brought together [default: aligned]
    #[arg(long)]
    clocks: Option<Clocks>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// Tables for DuckDB, Spark and the like, with files for each rank
    Parquet,
    /// Call paths for flame graphs
    Folded,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Weight {
    /// The time in MPI and pthread calls
    Time,
    /// The part of it spent waiting for another rank, or for a lock
    Waiting,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Clocks {
    /// By the messages, as in the report. That reads all ranks' files
    Aligned,
    /// By the hosts' wall clocks. Only the chosen ranks' files are read
    Wall,
}

pub fn main(arguments: &Arguments) -> Result<()> {
    let Arguments { selection, part, format, output, weight, clocks } = arguments;
    if weight.is_some() && *format != Format::Folded {
        bail!("--weight goes only with --format folded");
    } else if clocks.is_some() && *format != Format::Parquet {
        bail!("--clocks goes only with --format parquet");
    }
    let is_piped = output.as_os_str() == "-";
    if is_piped && *format == Format::Parquet {
        bail!("parquet is many files: give -o a directory");
    } else if is_piped && *format == Format::Perfetto && io::stdout().is_terminal() {
        bail!("perfetto is binary: give -o a file, or pipe it");
    }
    let mut file = (!is_piped && *format != Format::Parquet).then(|| AtomicFile::for_new(output)).transpose()?;
    let mut stdout = io::stdout();
    let out: &mut dyn Write = if let Some(file) = &mut file { file } else { &mut stdout };

    let run = selection.open()?;
    let focus = part.focus_on(&run)?;
    let left_out = left_out(&run, &focus);
    let warnings = match format {
        Format::Folded => folded(arguments, &run, &focus, out)?,
        _ => streamed(arguments, &run, &focus, &left_out, out)?,
    };
    file.map(|file| file.publish(output)).transpose().with_context(|| cannot_write(output))?;
    console::warn_each(warnings);
    if !left_out.is_empty() {
        console::say(left_out);
    }
    Ok(())
}

/// Says which ranks and times the focus leaves out. Empty if it leaves out nothing.
fn left_out(run: &Run, focus: &Focus) -> String {
    let mut others = (0..run.world_size().unwrap_or(1)).filter(|&rank| !focus.has_rank(rank)).peekable();
    let ranks = others.peek().is_some().then(|| name_ranks(others));
    let time = |word, ns: Option<i64>| ns.filter(|&ns| ns > 0).map(|ns| format!("all {word} {} s", ns as f64 / 1e9));
    let parts = [ranks, time("before", focus.from_ns), time("after", focus.to_ns)].into_iter().flatten().join("; ");
    if parts.is_empty() { parts } else { format!("left out, as asked: {parts}") }
}

fn folded(arguments: &Arguments, run: &Run, focus: &Focus, out: &mut dyn Write) -> Result<Vec<String>> {
    let bar = Bar::new("Reading");
    let (report, weight) = match arguments.weight.unwrap_or(Weight::Time) {
        // Without a range, the clocks do not matter.
        Weight::Time if *focus == Focus::default() => (Report::totals(run, &bar), ranktrace_export::Weight::Time),
        Weight::Time => (Report::of_part(run, focus, &bar, &mut ()), ranktrace_export::Weight::Time),
        Weight::Waiting => (Report::of_part(run, focus, &bar, &mut ()), ranktrace_export::Weight::Waiting),
    };
    arguments.part.check_start(report.run.seconds)?;
    let lines = ranktrace_export::folded(&report, weight, BufWriter::new(out));
    let mut warnings: Vec<_> = report.run.warnings.iter().map(warning_text).collect();
    if lines.with_context(|| cannot_write(&arguments.output))? == 0 {
        warnings.insert(0, "The output is empty: no call path has any of that weight.".to_owned());
    }
    Ok(warnings)
}

fn streamed(
    arguments: &Arguments,
    run: &Run,
    focus: &Focus,
    left_out: &str,
    out: &mut dyn Write,
) -> Result<Vec<String>> {
    let (bar, output) = (Bar::new("Exporting"), &arguments.output);
    let run = if arguments.clocks == Some(Clocks::Wall) { Cow::Borrowed(run) } else { run.aligned(&bar) };
    let source = run.source(focus, &bar);
    let mut exporter = Exporter::new(&source, &bar);
    arguments.part.check_start(exporter.seconds())?;
    if arguments.format == Format::Parquet {
        let mut tables = Tables::claim(output, &exporter.ranks())?;
        ranktrace_export::parquet(&mut exporter, &mut tables).with_context(|| cannot_write(output))?;
        return Ok(exporter.warnings().iter().map(warning_text).collect());
    }
    let slices = ranktrace_export::perfetto(&mut exporter, left_out, out).with_context(|| cannot_write(output))?;
    let large = (slices > BROWSER_SLICES).then(|| {
        let from = focus.from_ns.unwrap_or(0) as f64 / 1e9;
        let to = focus.to_ns.map_or(f64::MAX, |ns| ns as f64 / 1e9).min(exporter.seconds());
        format!(
            "{slices} slices may be more than a browser can hold. Take fewer --ranks, or a range such as --from {from} \
             --to {:.6}.",
            from + (to - from) * BROWSER_SLICES as f64 / slices as f64
        )
    });
    Ok(large.into_iter().chain(exporter.warnings().iter().map(warning_text)).collect())
}

/// A directory that other tasks may be writing other ranks to.
struct Tables<'a>(&'a Path);

impl<'a> Tables<'a> {
    fn claim(root: &'a Path, ranks: &[u32]) -> Result<Self> {
        let tables = Self(root);
        let has = |rank: &u32| TABLES.iter().any(|table| tables.file(table, *rank).symlink_metadata().is_ok());
        let present: Vec<u32> = ranks.iter().copied().filter(has).collect();
        if !present.is_empty() {
            bail!(
                "{}: it already has {}, and ranktrace overwrites nothing; choose another directory, or other --ranks",
                root.display(),
                name_ranks(present)
            );
        }
        let mut entries = root.read_dir().into_iter().flatten().flatten();
        if entries.any(|entry| files::is_named_like_a_trace(entry.path())) {
            bail!("{}: it holds a trace; give the tables a directory of their own", root.display());
        }
        fs::create_dir_all(root).with_context(|| cannot_write(root))?;
        Ok(tables)
    }

    fn file(&self, table: &str, rank: u32) -> PathBuf {
        self.0.join(format!("{table}/rank={rank}/data.parquet"))
    }
}

impl Folder for Tables<'_> {
    type File = AtomicFile;

    fn create(&mut self) -> io::Result<AtomicFile> {
        AtomicFile::new(self.0)
    }

    fn publish(&mut self, table: &str, rank: u32, file: AtomicFile) -> io::Result<()> {
        let path = self.file(table, rank);
        path.parent().map(fs::create_dir_all).transpose()?;
        file.publish(&path)
    }
}
