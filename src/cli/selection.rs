//! The arguments that name one run, shared by the commands that read traces.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use ranktrace_analysis::{Catalog, Run};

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
    /// Tells the user of the files and runs that are left aside.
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
