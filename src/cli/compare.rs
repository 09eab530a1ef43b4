//! `ranktrace compare`

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use ranktrace_regression::{Pairs, TraceRuns};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::verdict::Judging;
use crate::{console, repeats, selection, signals};

/// So many of a failed command's last lines are shown.
const LAST_LINES: usize = 15;

#[derive(clap::Args)]
pub struct Arguments {
    /// The command that runs the old build, as one word for the shell
    old: OsString,
    /// The command that runs the new build
    new: OsString,
    /// Run each at most N times. It stops sooner once the verdict is clear
    #[arg(long, value_name = "N", default_value = "20")]
    repeat: NonZeroU32,
    /// Start no further pair of runs after this time, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    time_limit: Option<Duration>,
    /// Keep the traces and the commands' output in this new directory
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    judging: Judging,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    selection::duration(text).ok_or("expected a time such as 90s or 10m")
}

/// Runs one side's command into the directory `trace`.
fn run(side: &str, command: &OsString, trace: &Path) -> Result<TraceRuns> {
    let log = trace.with_extension("log");
    let output = fs::File::create(&log).with_context(|| format!("{}: cannot create it", log.display()))?;
    let mut run = Command::new(env::current_exe()?);
    run.args(["run", "--no-report", "--max-size", "0", "-o"]).arg(trace).args(["--", "/bin/sh", "-c"]).arg(command);
    let status = run.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).status()?;
    let runs = match status.success() {
        true => repeats::read(&[trace.to_owned()]).with_context(|| format!("the {side} command has left no trace")),
        false => Err(anyhow::anyhow!("the {side} command has failed, with {status}")),
    };
    runs.inspect_err(|_| {
        let text = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
        console::show(
            &text.lines().tail(LAST_LINES).map(|line| format!("  {}\n", ranktrace_render::escape(line))).join(""),
        );
    })
}

pub fn main(Arguments { old, new, repeat, time_limit, output, judging }: &Arguments) -> Result<ExitCode> {
    let judge = judging.begin([].into_iter())?;
    let temporary = tempfile::Builder::new().prefix("ranktrace-compare-").tempdir()?;
    if let Some(directory) = output {
        fs::create_dir(directory)
            .with_context(|| format!("{}: cannot make it as a new directory", directory.display()))?;
    }
    // The runs end first, and then the temporary traces are removed.
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in signals::not_ignored(&[SIGINT, SIGTERM]) {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    let (mut pairs, started) = (Pairs::up_to(repeat.get()), Instant::now());
    for number in 1.. {
        let (mut runs, first) = (<[TraceRuns; 2]>::default(), usize::from(fastrand::bool()));
        for at in [first, 1 - first] {
            let (side, command) = [("old", old), ("new", new)][at];
            let trace = output.as_deref().unwrap_or(temporary.path()).join(format!("{side}-{number}"));
            let done = run(side, command, &trace);
            if is_interrupted.load(Ordering::Relaxed) {
                bail!("it was interrupted, and gives no verdict");
            }
            runs[at] = done?;
        }
        let [before, after] = runs.each_ref().map(TraceRuns::seconds);
        console::say(format_args!("pair {number} of at most {repeat}: old {before:.3} s, new {after:.3} s"));
        let [old, new] = runs;
        pairs.add(old, new);
        if let Some(result) = pairs.verdict(&judge.rules, time_limit.is_some_and(|limit| started.elapsed() >= limit)) {
            return judge.publish(&result);
        }
    }
    unreachable!("the last pair gives a verdict")
}
