//! `ranktrace repair`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, bail};
use ranktrace_render::escape;
use ranktrace_trace::repair::{self, Mended, Refusal};
use ranktrace_trace::{Error, Fault, Progress};

use crate::console::{self, Bar};
use crate::lock;

/// How many files are repaired at once. Each waits for its disk once, which on a network file system takes far longer
/// than the work.
const AT_ONCE: usize = 8;
/// How many files get a line of their own in the output.
const SHOWN: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// Trace directories or single files, ours or MPE's. They are changed in place
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// Also change the files that other hosts wrote. Only for a job that has ended, since a suspended process on
    /// another host looks dead, and only on one host at a time
    #[arg(long)]
    any_host: bool,
}

pub fn main(Arguments { traces, any_host }: &Arguments) -> Result<()> {
    let mut paths = Vec::new();
    for trace in traces {
        paths.extend(files(trace)?);
    }
    let (mut repaired, mut refused, mut warnings, mut whole) = (Vec::new(), Vec::new(), Vec::new(), 0);
    let mut elsewhere = 0;
    for (path, outcome) in repair_all(&paths, *any_host) {
        let Some(mut outcome) = outcome else {
            elsewhere += 1;
            continue;
        };
        warnings.extend(outcome.as_mut().ok().and_then(|done| done.unused_rings.take()));
        match outcome {
            Ok(done) if done == Mended::default() => whole += 1,
            Ok(done) => repaired.push((path, done)),
            Err(why) if is_stray(path, &why) && !traces.contains(path) => {
                warnings.push(format!("{}: {why}", path.display()))
            }
            Err(why) => refused.push(format!("{}: {why}", path.display())),
        }
    }
    let total = whole + elsewhere + repaired.len() + refused.len();
    if total == 0 {
        bail!(Error::NoTrace(traces[0].clone()));
    }
    console::warn_each(warnings.iter().map(|warning| format!("skipped {warning}")));
    // A closed pipe must not hide a refusal.
    let printed = if refused.len() < total { print(&mut repaired, whole, elsewhere) } else { Ok(()) };
    match &refused[..] {
        [] => Ok(printed?),
        [only] => bail!("{only}"),
        _ => {
            refused.iter().take(SHOWN).for_each(console::say);
            bail!("{} of {total} files were not repaired", refused.len())
        }
    }
}

/// The file, or those in the directory that are not hidden.
fn files(trace: &Path) -> Result<Vec<PathBuf>> {
    let name = || trace.display().to_string();
    if !trace.metadata().with_context(name)?.is_dir() {
        return Ok(vec![trace.to_owned()]);
    }
    let entries: Vec<_> = trace.read_dir().and_then(Iterator::collect).with_context(name)?;
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(visible.map(|entry| entry.path()).collect())
}

/// Whether the file is not a trace, and is not named like one.
fn is_stray(path: &Path, why: &Refusal) -> bool {
    use clog2::Error::{Empty, Foreign};
    matches!(why, Refusal::Unreadable(Fault::NotAFile | Fault::Format(Empty | Foreign { .. })))
        && path.extension().is_none_or(|ending| ending != "clog2")
}

/// Repairs the files in parallel, and returns the outcomes sorted by path. `None` stands for a file that is left to its
/// own host.
fn repair_all(paths: &[PathBuf], any_host: bool) -> Vec<(&PathBuf, Option<Result<Mended, Refusal>>)> {
    let sizes: Vec<_> = paths.iter().map(|path| path.metadata().map_or(0, |metadata| metadata.len())).collect();
    let bar = Bar::new("Repairing");
    bar.start(sizes.iter().sum());
    let next = AtomicUsize::new(0);
    let work = || {
        let places = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&at| at < paths.len());
        let mend = |at: usize| {
            let outcome = (any_host || !repair::is_of_another_host(&paths[at])).then(|| repair_exclusively(&paths[at]));
            bar.advance(sizes[at]);
            (&paths[at], outcome)
        };
        places.map(mend).collect::<Vec<_>>()
    };
    let mut outcomes = thread::scope(|scope| {
        // If no thread can be started, this one does all the work.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let workers: Vec<_> = (1..AT_ONCE.min(paths.len())).filter_map(spawn).collect();
        let mut outcomes = work();
        for worker in workers {
            outcomes.extend(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        outcomes
    });
    outcomes.sort_by_key(|(path, _)| *path);
    outcomes
}

/// Waits for any other repair of the file.
fn repair_exclusively(path: &Path) -> Result<Mended, Refusal> {
    let _lock = lock::exclusive(path);
    repair::mend(path)
}

/// The worst cases come first, and the rest are summed up.
fn print(repaired: &mut [(&PathBuf, Mended)], whole: usize, elsewhere: usize) -> io::Result<()> {
    repaired.sort_by_key(|(_, done)| (done.original.is_none(), done.cut_at.is_none(), !done.table));
    let (shown, rest) = repaired.split_at(SHOWN.min(repaired.len()));
    let mut out = io::stdout().lock();
    for (path, done) in shown {
        writeln!(out, "{}", escape(&format!("{}: {}", path.display(), describe(done))))?;
    }
    if !rest.is_empty() {
        let sum = |amount: fn(&Mended) -> usize| rest.iter().map(|(_, done)| amount(done)).sum::<usize>();
        let sums = [
            ("completed from their rings", sum(|done| done.recovered.into())),
            ("cut", sum(|done| done.cut_at.is_some().into())),
            ("open calls closed", sum(|done| done.closed)),
            ("last blocks filled", sum(|done| done.padded.into())),
            ("tables rebuilt", sum(|done| done.table.into())),
            ("originals kept as .*.damaged", sum(|done| done.original.is_some().into())),
        ];
        let sums: Vec<_> =
            sums.iter().filter(|(_, sum)| *sum > 0).map(|(what, sum)| format!("{what}: {sum}")).collect();
        writeln!(out, "and {} more ({})", rest.len(), sums.join(", "))?;
    }
    writeln!(out, "Files repaired: {}. Whole, and left as they were: {whole}.", repaired.len())?;
    if elsewhere > 0 {
        writeln!(
            out,
            "Left to the hosts that wrote them: {elsewhere}. Run repair there, which also saves their last events.\n\
             If the job has ended and its hosts are out of reach, add --any-host."
        )?;
    }
    Ok(())
}

fn describe(done: &Mended) -> String {
    let repairs = [
        done.recovered.then(|| "completed from the rings that its process left".to_owned()),
        done.cut_at.map(|offset| format!("ended at byte {offset} and marked incomplete")),
        (done.closed > 0)
            .then(|| format!("closed {} open call{}", done.closed, if done.closed > 1 { "s" } else { "" })),
        done.padded.then(|| "filled the last block".to_owned()),
        done.table.then(|| "rebuilt the communicator table".to_owned()),
        done.original
            .as_ref()
            .map(|copy| format!("data follows the damage, so the original is kept as {}", copy.display())),
    ];
    repairs.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
