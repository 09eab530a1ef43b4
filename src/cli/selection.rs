//! The arguments that name one run and a part of it, shared by the commands that read traces.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use ranktrace_environment::settings::Ranks;
use ranktrace_trace::{Catalog, Focus, Run};

use crate::console;

#[derive(clap::Args)]
pub struct Selection {
    /// A trace directory, a merged file, or files of single processes; MPE's files too
    #[arg(value_name = "TRACE", required = true)]
    traces: Vec<PathBuf>,
    /// Which run to take where there are several, counting from 1 for the oldest [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<NonZeroUsize>,
}

impl Selection {
    pub fn new(traces: Vec<PathBuf>, run: Option<NonZeroUsize>) -> Self {
        Self { traces, run }
    }

    pub fn traces(&self) -> &[PathBuf] {
        &self.traces
    }

    /// These arguments, as a shell would take them again.
    pub fn words(&self) -> String {
        let traces = self.traces.iter().map(|path| shell_word(&path.to_string_lossy()));
        traces.chain(self.run.map(|run| format!("--run {run}"))).collect::<Vec<_>>().join(" ")
    }

    /// The last line of a report.
    pub fn next_step(&self, run: &Run) -> String {
        let program = run.command().first().and_then(|path| Path::new(path).file_stem()?.to_str());
        let is_plain = |name: &&str| name.len() <= 40 && !name.starts_with('-') && shell_word(name) == *name;
        let (page, words) = (program.filter(is_plain).unwrap_or("trace"), self.words());
        // No line of a report is wider than 100 columns.
        let trace = if words.len() + page.len() <= 70 { &words } else { "TRACE" };
        format!("Next: ranktrace view {trace} -o {page}.html\n")
    }

    /// Opens the chosen run, and tells the user of the files and runs that are left aside.
    pub fn open(&self) -> Result<Run> {
        let mut catalog = Catalog::open(&self.traces)?;
        console::warn_skipped(&catalog.skipped);
        let count = catalog.runs.len();
        let chosen = self.run.map_or_else(|| catalog.latest(), |number| number.get() - 1);
        if chosen >= count {
            bail!("{}: there is no run {}; the last is run {count}", self.traces[0].display(), chosen + 1);
        }
        if count > 1 && self.run.is_none() {
            console::say(format_args!(
                "the trace holds {count} runs. This is run {}; --run N picks another.",
                chosen + 1
            ));
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            console::show(&(ranktrace_render::run_list(&catalog.runs, chosen, now.as_nanos() as i64) + "\n\n"));
        }
        Ok(catalog.runs.swap_remove(chosen))
    }
}

fn shell_word(word: &str) -> String {
    let word = ranktrace_render::escape(word);
    shlex::try_quote(&word).map_or_else(|_| word.to_string(), String::from)
}

#[derive(clap::Args)]
pub struct Part {
    /// Only these ranks, as in 0-3,8
    #[arg(long, value_name = "RANKS")]
    ranks: Option<Ranks>,
    /// Only from this time on: seconds since the run began, or with a unit, as in 250ms or 1h 30m
    #[arg(long, value_name = "TIME", value_parser = moment)]
    from: Option<i64>,
    /// Only up to this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    to: Option<i64>,
}

/// Parses a time into nanoseconds.
fn moment(text: &str) -> Result<i64, &'static str> {
    let plain = text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = plain.or_else(|| humantime::parse_duration(text).ok());
    duration.and_then(|duration| duration.as_nanos().try_into().ok()).ok_or("expected a time such as 1.5, 250ms or 2m")
}

impl Part {
    pub fn focus(&self) -> Result<Focus> {
        if self.from.unwrap_or(0) >= self.to.unwrap_or(i64::MAX) {
            bail!("the range of time is empty: --to must be later than --from, or than 0");
        }
        Ok(Focus { ranks: self.ranks.clone(), from_ns: self.from, to_ns: self.to })
    }

    /// Refuses ranks of which the run has none.
    pub fn focus_on(&self, run: &Run) -> Result<Focus> {
        let (focus, size) = (self.focus()?, run.world_size().unwrap_or(1));
        let has_any = match run.is_mpe() {
            true => (0..size).any(|rank| focus.has_rank(rank)),
            false => run.members.iter().any(|member| focus.has_rank(member.rank)),
        };
        match &self.ranks {
            Some(ranks) if !has_any => {
                bail!("--ranks {ranks}: the trace has none of these; the run's last rank is {}", size - 1)
            }
            _ => Ok(focus),
        }
    }

    /// Refuses a range that begins after the end of a run that lasted `seconds`.
    pub fn check_start(&self, seconds: f64) -> Result<()> {
        match self.from.map(|ns| ns as f64 / 1e9) {
            Some(from) if from > seconds => bail!("--from {from}: the run ends at {seconds:.6} s"),
            _ => Ok(()),
        }
    }
}
