//! Wait states, their root causes, the critical path and the efficiencies.
//!
//! While the trace is read, [`Stretches`] spills what each thread did, and [`Links`] what depends on what. [`analyse`]
//! then goes through the spills once forward and once backward. Memory follows threads, regions and operations in
//! flight; the spills follow the number of calls.

mod backward;
mod concurrency;
mod forward;
mod history;
mod legend;
mod links;
mod partners;
mod rows;
mod spill;
mod stretches;
mod window;

use std::io;
use std::sync::Arc;

use ranktrace_model::Site;
use ranktrace_model::usage::Usage;
use ranktrace_symbols::CallPath;
use ranktrace_trace::Focus;

use crate::observer::Observer;
use crate::warning::Warning;
use forward::Forward;
use legend::Legend;

pub use crate::observer::{Segment, Wait};
pub use legend::Activity;
pub(crate) use links::Links;
pub use rows::{CauseRow, Efficiency, Part, PathRow, Share, WaitRow, WaitTables};
pub use rows::{Visit, Worker};
pub use stretches::Stretches;

/// What is known of a process once its steps are read.
pub struct Input<'a> {
    pub sites: &'a [Site],
    pub paths: &'a [CallPath],
    /// The names of its labels.
    pub labels: &'a [Arc<str>],
    pub usage: Option<&'a Usage>,
    pub ended_ns: i64,
    pub ended_normally: bool,
    /// A real part of what looks like computation may be MPI calls that were excluded.
    pub hides_calls: bool,
    /// Processes with the same clock agree exactly.
    pub clock: u32,
    /// `None` if nothing bounds it.
    pub clock_error_ns: Option<u64>,
}

/// What is known of the whole run.
pub struct Extent {
    /// 0 without MPI.
    pub world: u32,
    pub end_ns: i64,
    /// Some messages of ranks that have a timeline could not be matched.
    pub lacks_messages: bool,
}

pub struct Analysis {
    pub tables: WaitTables,
    pub basis: Basis,
}

/// What findings need beside the tables. It is of all ranks, whichever were asked about.
#[derive(Default)]
pub struct Basis {
    pub visits: Vec<Visit>,
    pub shares: Vec<Share>,
    /// Empty with MPI.
    pub workers: Vec<Worker>,
    /// Without MPI: the time in which every thread was in a pthread call.
    pub all_waiting_seconds: f64,
    /// The length of the window on an instant network.
    pub replayed_seconds: f64,
    /// The length of the run, or of the range asked for.
    pub seconds: f64,
    /// The length of the time over which all processes can be compared.
    pub window_seconds: f64,
    /// Its start and end on the run's clock. Pauses may lie between them.
    pub bounds: [f64; 2],
    /// Summed over ranks: the waits that were too short for the clocks to be sure of.
    pub doubtful_seconds: f64,
    pub is_cut_short: bool,
}

impl Analysis {
    pub fn without_timeline(focus: &Focus, end_ns: i64) -> Self {
        let basis = Basis { seconds: focus.overlap(0, end_ns) as f64 / 1e9, ..Basis::default() };
        Self { tables: WaitTables::default(), basis }
    }
}

struct Context<'a> {
    stretches: &'a Stretches,
    legend: &'a Legend,
    inputs: &'a [Input<'a>],
    focus: &'a Focus,
}

impl Context<'_> {
    fn lane_of(&self, rank: u32, thread: i32) -> Option<u32> {
        let processes = &self.stretches.processes;
        let process = processes.binary_search_by_key(&rank, |process| process.life.rank).ok()?;
        processes[process].lanes.get(&thread).copied()
    }

    /// Whether a wait of one lane for another is longer than their clocks' errors could make it.
    #[inline]
    fn is_certain(&self, waiter: u32, partner: u32, ns: i64) -> bool {
        let [a, b] = [waiter, partner].map(|lane| &self.inputs[self.stretches.lanes[lane as usize].process as usize]);
        a.clock == b.clock
            || a.clock_error_ns.zip(b.clock_error_ns).is_some_and(|(a, b)| ns as u64 > a.saturating_add(b))
    }
}

/// `inputs` go with the processes of `stretches`. If the spills fail, there is a warning and nothing else.
pub(crate) fn analyse(
    mut stretches: Stretches,
    mut links: Links,
    inputs: &[Input],
    extent: &Extent,
    focus: &Focus,
    warnings: &mut Vec<Warning>,
) -> Analysis {
    stretches.finish(inputs.iter().map(|input| input.ended_ns));
    // If MPE's states have no names, MPI calls cannot be told from computation.
    let is_blind = extent.world > 0 && !inputs.iter().flat_map(|input| input.sites).any(|site| site.call.is_mpi());
    if is_blind || stretches.processes.iter().all(|process| process.absent) {
        return Analysis::without_timeline(focus, extent.end_ns);
    }
    let legend = Legend::new(&stretches, inputs);
    let context = Context { stretches: &stretches, legend: &legend, inputs, focus };
    sweep(&context, &mut links, extent).unwrap_or_else(|error| {
        warnings.push(Warning::SpillFailed { directory: std::env::temp_dir(), error: error.to_string() });
        Analysis::without_timeline(focus, extent.end_ns)
    })
}

fn sweep(context: &Context, links: &mut Links, extent: &Extent) -> io::Result<Analysis> {
    let forward = Forward::run(context, links)?;
    let waited = forward.runners.iter().map(|runner| runner.history.waited);
    let traced = backward::trace(context, &forward.delays, waited, extent.end_ns, &mut *links.observer)?;

    let with_timelines = context.stretches.processes.iter().filter(|process| !process.absent).count();
    let is_sound = |input: &Input| !input.hides_calls && input.clock_error_ns.is_some();
    let is_whole =
        with_timelines >= extent.world as usize && !extent.lacks_messages && context.inputs.iter().all(is_sound);
    let window_seconds = forward.window.length() as f64 / 1e9;
    let all = if window_seconds > 0.0 { context.shares(&forward, &traced) } else { Vec::new() };
    let chosen = all.iter().filter(|(share, _)| context.focus.has_rank(share.rank));
    let (shares, replays): (Vec<Share>, Vec<f64>) = chosen.copied().unzip();
    let replayed = is_whole.then(|| replays.into_iter().fold(0.0, f64::max));
    let has_all = shares.len() == (0..extent.world).filter(|&rank| context.focus.has_rank(rank)).count();
    let basis = Basis {
        visits: context.visits(&forward),
        workers: if extent.world == 0 { context.workers(&forward, &traced) } else { Vec::new() },
        all_waiting_seconds: forward.concurrency.all_waiting as f64 / 1e9,
        replayed_seconds: all.iter().map(|&(_, replayed)| replayed).fold(0.0, f64::max).min(window_seconds),
        shares: all.into_iter().map(|(share, _)| share).collect(),
        seconds: context.focus.overlap(0, extent.end_ns) as f64 / 1e9,
        window_seconds,
        bounds: forward.window.bounds().map(|ns| ns as f64 / 1e9),
        doubtful_seconds: forward.doubtful as f64 / 1e9,
        is_cut_short: forward.window.is_cut_short,
    };
    let tables = WaitTables {
        efficiency: Efficiency::of(&shares, window_seconds, has_all, replayed),
        waits: context.wait_rows(forward.partners),
        causes: context.cause_rows(&traced),
        critical_path: context.path_rows(&traced),
        shares,
        is_whole,
    };
    Ok(Analysis { tables, basis })
}
