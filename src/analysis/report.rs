//! The figures of a run. What serializes is `report --json`: its keys are a promise, so fields that only the text
//! needs are skipped.

use std::collections::BTreeMap;

use ranktrace_hang::{Overview, RunState, SCHEMA, Status};
use ranktrace_model::accumulate;
use ranktrace_model::lists::name_ranks;
use ranktrace_symbols::{CallPath, Frame};
use ranktrace_trace::{FileFault, Focus, Progress, Run, Silent};
use serde::{Serialize, Serializer};

use crate::findings::Finding;
use crate::usage::Tables;
use crate::{Observer, marks, waits};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    pub schema: u32,
    pub run: Summary,
    /// At most five. Faults come by falling time at stake.
    pub findings: Vec<Finding>,
    /// Where each thread was at the end. Empty for MPE's files.
    #[serde(rename = "stuck", serialize_with = "serialize_stuck")]
    pub status: Status,
    #[serde(flatten)]
    pub waiting: waits::Tables,
    /// By rank, then process, then falling time.
    pub calls: Vec<CallRow>,
    #[serde(flatten)]
    pub marks: marks::Tables,
    pub messages: Messages,
    /// By falling time.
    pub locks: Vec<LockRow>,
    #[serde(flatten)]
    pub usage: Tables,
    /// The ranks that have a trace, in order. Empty without MPI.
    #[serde(skip)]
    pub ranks: Vec<RankTime>,
}

impl Report {
    /// Reads a run. Files are read as far as they are good, and the warnings say how far that was.
    pub fn of(run: &Run, progress: &dyn Progress) -> Self {
        Self::of_part(run, &Focus::default(), progress, &mut ())
    }

    /// All ranks are read whatever the focus, since the causes of its waits may lie outside it.
    pub fn of_part(run: &Run, focus: &Focus, progress: &dyn Progress, observer: &mut dyn Observer) -> Self {
        match run.is_mpe() {
            true => crate::mpe::report(run, focus, progress, Some(observer)),
            false => crate::profile::report(&run.aligned(progress), focus, progress, Some(observer)),
        }
    }

    /// What the totals alone give, in one pass. Messages are not matched, so of `messages` only `pairs` and `sizes`
    /// mean anything, and there are no waits or findings.
    pub fn totals(run: &Run, progress: &dyn Progress) -> Self {
        let read = if run.is_mpe() { crate::mpe::report } else { crate::profile::report };
        read(run, &Focus::default(), progress, None)
    }
}

fn serialize_stuck<S: Serializer>(status: &Status, serializer: S) -> Result<S::Ok, S::Error> {
    status.stuck.serialize(serializer)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    pub state: RunState,
    pub ranks: u32,
    pub ranks_missing: Vec<u32>,
    pub complete: bool,
    pub seconds: f64,
    pub lost_events: u64,
    pub timeline_share: f64,
    /// What the hooks read the time from; several names if processes differ. `None` in MPE's files.
    pub clock: Option<String>,
    /// The coarsest of any process.
    pub clock_resolution_seconds: Option<f64>,
    /// The most by which two ranks' times can disagree. `None` if nothing limits that.
    pub clock_error_seconds: Option<f64>,
    /// `None` in MPE's files, which know nothing of locks, and for a range of time, since only the totals have them.
    pub uncontended_locks: Option<u64>,
    /// In MPE's files: states that never end.
    pub unpaired_starts: u64,
    /// In MPE's files: ends of states that never started.
    pub unpaired_ends: u64,
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub setting: Setting,
}

/// What ran, and where.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setting {
    /// Empty in MPE's files.
    pub command: Vec<String>,
    /// As [`Run::commands`].
    pub commands: usize,
    /// `None` without MPI, and in MPE's files.
    pub library: Option<String>,
    /// 0 in MPE's files.
    pub hosts: usize,
    pub processes: usize,
    pub threads: u64,
    /// Whether any rank's own process had more than one thread.
    pub threaded_ranks: bool,
    /// Whether the recording of some process failed, so that how it ended is not known.
    pub outlived_its_trace: bool,
    /// Whether samples show MPI calls that went around the hooks.
    pub missed_calls: bool,
    pub children: Children,
    /// The build of each binary that the first process was seen in, by path.
    pub binaries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// What the report was asked to cover.
    pub focus: Focus,
}

/// The processes that descend from ranks and left a trace. Without MPI there are none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Children {
    /// Each program's name and number of processes, the most frequent first.
    pub programs: Vec<(String, u64)>,
    /// Their part of [`Summary::uncontended_locks`].
    pub uncontended_locks: u64,
}

impl Children {
    pub fn processes(&self) -> u64 {
        self.programs.iter().map(|(_, processes)| processes).sum()
    }
}

/// A sentence or two that qualifies the figures.
#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    /// Ranks shared cores. It spoils every time in the report, so it comes first.
    Cores(String),
    /// A file was read only in part.
    Damage(String),
    Run(String),
    /// Counters or samples leave something out.
    Usage(String),
    /// Names or line numbers are missing.
    Symbols(String),
}

impl Warning {
    pub fn text(&self) -> &str {
        let (Self::Cores(text) | Self::Damage(text) | Self::Run(text) | Self::Usage(text) | Self::Symbols(text)) = self;
        text
    }
}

impl From<&FileFault> for Warning {
    fn from(fault: &FileFault) -> Self {
        Self::Damage(format!("{fault}. Only what comes before that was read."))
    }
}

impl Serialize for Warning {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}

/// One process's calls of one function by one path.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CallRow {
    pub function: std::borrow::Cow<'static, str>,
    pub rank: u32,
    pub pid: Option<u32>,
    pub site: Option<Frame>,
    pub path: CallPath,
    pub count: u64,
    pub seconds: f64,
    pub bytes: u64,
    pub bytes_received: u64,
    /// The process is a child of the rank, so this is not the rank's time.
    #[serde(skip)]
    pub of_child: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Messages {
    pub matched: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub sends_not_covered: u64,
    pub receives_not_covered: u64,
    pub backwards: u64,
    /// By sender, then receiver.
    pub pairs: Vec<Pair>,
    /// By size. Empty classes are left out.
    pub sizes: Vec<SizeClass>,
    /// These are in `sizes`, but not in `pairs`.
    #[serde(skip)]
    pub sends_to_other_worlds: u64,
}

impl Messages {
    /// The number of sends between ranks, and their bytes.
    pub fn sent(&self) -> (u64, u64) {
        let add = |(count, bytes): (u64, u64), pair: &Pair| {
            (count.saturating_add(pair.count), bytes.saturating_add(pair.bytes))
        };
        self.pairs.iter().fold((0, 0), add)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub count: u64,
    pub bytes: u64,
}

/// The sends of `min_bytes` to `max_bytes` each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SizeClass {
    pub min_bytes: u64,
    pub max_bytes: u64,
    pub count: u64,
    pub bytes: u64,
}

/// Sums sends into [`Messages::pairs`] and [`Messages::sizes`].
#[derive(Debug, Default)]
pub struct Sends {
    pairs: BTreeMap<(u32, u32), [u64; 2]>,
    /// By the number of bits in the size.
    sizes: BTreeMap<u32, [u64; 2]>,
}

impl Sends {
    pub fn add_pair(&mut self, from: u32, to: u32, count: u64, bytes: u64) {
        accumulate(self.pairs.entry((from, to)).or_default(), [count, bytes]);
    }

    pub fn add_size(&mut self, bits: u32, count: u64, bytes: u64) {
        accumulate(self.sizes.entry(bits.min(u64::BITS)).or_default(), [count, bytes]);
    }

    /// Completes `messages`, whose other counts are known. A send that was neither matched nor seen to be unmatched
    /// is not covered: that includes those past a timeline's end, which only the totals know.
    pub fn complete(self, mut messages: Messages) -> Messages {
        let pairs = self.pairs.into_iter().map(|((from, to), [count, bytes])| Pair { from, to, count, bytes });
        messages.pairs = pairs.filter(|pair| pair.count > 0).collect();
        let sizes = self.sizes.into_iter().map(|(bits, [count, bytes])| {
            let max_bytes = ((1u128 << bits) - 1) as u64;
            SizeClass { min_bytes: max_bytes - max_bytes / 2, max_bytes, count, bytes }
        });
        messages.sizes = sizes.filter(|class| class.count > 0).collect();
        messages.sends_not_covered = messages.sent().0.saturating_sub(messages.matched + messages.unmatched_sends);
        messages
    }
}

/// One process's waits for a lock by one path, while another path held it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LockRow {
    pub function: &'static str,
    pub rank: u32,
    pub pid: u32,
    pub site: Option<Frame>,
    pub path: CallPath,
    /// Where the holder released the lock.
    pub holder_site: Option<Frame>,
    pub holder_path: CallPath,
    pub count: u64,
    pub seconds: f64,
    /// As in [`CallRow`].
    #[serde(skip)]
    pub of_child: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RankTime {
    pub rank: u32,
    pub seconds: f64,
    /// In `MPI_Init`, `MPI_Finalize` and their kin.
    pub setup_seconds: f64,
    /// In the other MPI calls, summed over threads.
    pub mpi_seconds: f64,
    /// Between the calls of runs of failed polls, and asleep between two such runs. It is part of the time outside MPI.
    pub polling_seconds: f64,
    /// The part of a range of time in which the rank has no timeline, so that nothing says what it did.
    pub unknown_seconds: f64,
}

impl RankTime {
    pub fn outside_seconds(&self) -> f64 {
        (self.seconds - self.setup_seconds - self.mpi_seconds - self.unknown_seconds).max(0.0)
    }

    /// False for a range of time that lies wholly outside the rank's timeline.
    pub fn is_known(&self) -> bool {
        self.unknown_seconds == 0.0 || self.unknown_seconds < self.seconds
    }
}

/// The ranks below `size` that are not among `present`, which is in order, and a warning if there are any.
pub fn missing_ranks(size: u32, present: &[RankTime], warnings: &mut Vec<Warning>) -> Vec<u32> {
    let absent = |rank: &u32| present.binary_search_by_key(rank, |time| time.rank).is_err();
    let missing: Vec<u32> = (0..size).filter(absent).collect();
    if !missing.is_empty() {
        warnings.push(Warning::Run(format!(
            "There is no trace of {}. Either the files are elsewhere, such as on another host's own disk, or not \
             every rank was traced.",
            name_ranks(missing.iter().copied())
        )));
    }
    missing
}

/// As [`Status::of`]. MPE's files have no snapshots, so all that is known of them comes from their report.
pub fn status(run: &Run) -> Status {
    if !run.is_mpe() {
        return Status::of(run);
    }

    let summary = Report::of(run, &Silent).run;
    let limit = "MPE wrote this trace. It keeps its last events in memory and has no heartbeat, so its files show \
                     whether the job ended, but not where a rank is. Trace the job with `ranktrace run` for that.";
    let run = Overview {
        state: summary.state,
        ranks: summary.ranks,
        ranks_missing: summary.ranks_missing,
        complete: summary.complete,
        seconds: summary.seconds,
        lost_events: Some(summary.lost_events),
        timeline_share: Some(summary.timeline_share),
        warnings: [limit]
            .into_iter()
            .chain(summary.warnings.iter().map(|warning| warning.text()))
            .map(str::to_owned)
            .collect(),
    };
    Status {
        schema: SCHEMA,
        run,
        stuck: Vec::new(),
        finding: ranktrace_hang::Finding { has_mpi: true, ..ranktrace_hang::Finding::default() },
    }
}
