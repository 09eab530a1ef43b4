//! `ranktrace history`

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use ranktrace_regression::history::{self, History, Stamp};
use ranktrace_render::regression as render;

use crate::atomic_file::cannot_write;
use crate::files::{self, Output};
use crate::{console, lock, repeats, verdict};

#[derive(clap::Subcommand)]
pub enum Arguments {
    /// Append a commit's figures to a history
    #[command(after_help = "Example:\n  ranktrace history add ranktrace.out --to perf/history.jsonl")]
    Add {
        /// Trace directories or merged files. Every run in them is used
        #[arg(value_name = "TRACE", required = true)]
        traces: Vec<PathBuf>,
        /// The history. It is made if it does not exist
        #[arg(long, value_name = "FILE.jsonl")]
        to: PathBuf,
        /// The commit that was run [default: git's HEAD]
        #[arg(long, value_name = "ID")]
        commit: Option<String>,
        /// The date by which commits are put in order, in UTC, such as 2027-01-31 or 2027-01-31T12:00:00Z [default: the
        /// commit's, or now]
        #[arg(long, value_name = "DATE", value_parser = parse_date)]
        date: Option<SystemTime>,
        /// The kind of machine. Each has series of its own [default: this one's processor]
        #[arg(long, value_name = "NAME")]
        machine: Option<String>,
    },
    /// Show the trends, and the commits at which a figure changed
    #[command(after_help = "Example:\n  ranktrace history show perf/history.jsonl -o history.html")]
    Show {
        #[arg(value_name = "FILE.jsonl")]
        file: PathBuf,
        /// Thresholds, and the figures and programs to ignore
        #[arg(long, value_name = "FILE.toml")]
        rules: Option<PathBuf>,
        /// Print every change and value, as JSON
        #[arg(long)]
        json: bool,
        /// Also write a page with a chart of each figure
        #[arg(short, long, value_name = "FILE.html")]
        output: Option<PathBuf>,
    },
}

/// A day alone stands for its start.
fn parse_date(text: &str) -> Result<SystemTime, &'static str> {
    humantime::parse_rfc3339_weak(text)
        .or_else(|_| humantime::parse_rfc3339_weak(&format!("{text}T00:00:00")))
        .map_err(|_| "write it in UTC, as 2027-01-31 or 2027-01-31T12:00:00Z")
}

/// A commit's hash and date, if git knows it.
fn ask_git(name: &str) -> Option<(String, SystemTime)> {
    let mut git = Command::new("git");
    git.args(["log", "-1", "--no-show-signature", "--format=%H %ct", "--end-of-options", name, "--"]);
    let answer = String::from_utf8(git.stderr(Stdio::null()).output().ok()?.stdout).ok()?;
    let (hash, seconds) = answer.trim().split_once(' ')?;
    Some((hash.to_owned(), UNIX_EPOCH + Duration::from_secs(seconds.parse().ok()?)))
}

/// Arm's processors have a number in place of a name.
fn processor() -> String {
    let all = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let value = |key| all.lines().find_map(|line| Some(line.strip_prefix(key)?.split_once(':')?.1.trim()));
    let name = value("model name").or_else(|| value("CPU part")).unwrap_or("unknown processor");
    format!("{name}, {}", std::env::consts::ARCH)
}

fn read(path: &Path) -> Result<History> {
    let history = files::read(path, "history", History::parse)?;
    console::warn_each(history.flaws.iter().map(|flaw| format!("{}: {flaw}", path.display())));
    Ok(history)
}

fn append(path: &Path, lines: &str) -> Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
    let _lock = lock::exclusive(path);
    read(path)?;
    let (before, length) = (fs::read(path)?, file.metadata()?.len());
    let gap = if before.last().is_none_or(|&last| last == b'\n') { "" } else { "\n" };
    let written = file.write_all(format!("{gap}{lines}").as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = file.set_len(length)).with_context(|| cannot_write(path))
}

pub fn main(arguments: &Arguments) -> Result<()> {
    match arguments {
        Arguments::Add { traces, to, commit, date, machine } => {
            let known = ask_git(commit.as_deref().unwrap_or("HEAD"));
            let Some((commit, its_date)) = known.or_else(|| Some((commit.clone()?, SystemTime::now()))) else {
                bail!("git knows no commit here; name one with --commit");
            };
            let stamp =
                Stamp { commit, date: date.unwrap_or(its_date), machine: machine.clone().unwrap_or_else(processor) };
            append(to, &history::lines(&repeats::read_whole(traces, "Nothing was added.")?, &stamp)?)?;
            console::say(format_args!("added {} to {}", stamp.commit, to.display()));
            Ok(())
        }
        Arguments::Show { file, rules, json, output } => {
            let inputs: Vec<_> = [file].into_iter().chain(rules).cloned().collect();
            let page =
                output.as_ref().map(|path| Output::claim(path, &inputs, "a page of charts", render::is_chart_page));
            let (page, history) = (page.transpose()?, read(file)?);
            if history.entries.is_empty() {
                bail!("{}: it has no commit yet; `ranktrace history add` appends one", file.display());
            }
            let series = history::trends(&history, &verdict::read_rules(rules.as_ref())?);
            files::print(&if *json { render::history_json(&series)? } else { render::history_text(&series) })?;
            page.map_or(Ok(()), |page| page.write(render::history_page(&series).as_bytes()))
        }
    }
}
