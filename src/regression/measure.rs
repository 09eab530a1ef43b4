//! Takes a check's metrics from one run's report. The ranks' children are left out.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::account::tree::functions;
use ranktrace_analysis::place::Phase;

use ranktrace_analysis::report::RankTime;
use ranktrace_analysis::sums::{largest, sum_by_key};
use ranktrace_analysis::usage::summary::{self, ProcessSummary};
use ranktrace_analysis::usage::{Owner, ProcessRow};
use ranktrace_model::Site;
use ranktrace_model::account::ThreadState;
use ranktrace_model::files::FileOperation;
use ranktrace_model::function::Group;
use ranktrace_model::usage::KernelGroup;
use ranktrace_symbols::Frame;
use serde::{Deserialize, Serialize};

use crate::calls::{PathRow, is_compared, is_lock};
use crate::metric::Metric;
use crate::names::{program_name, stable_name, stable_region};
use crate::work::Work;

/// About how long a thread waits each time that it loses its core.
const TIME_SLICE: f64 = 0.004;

/// The seconds spent in a function or a region: by the mean rank, and by `rank`, which spent the most.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PlaceTime {
    pub mean: f64,
    pub max: f64,
    pub rank: u32,
}

impl PlaceTime {
    fn of(report: &Report, by_rank: BTreeMap<u32, f64>) -> Self {
        let mean = by_rank.values().sum::<f64>() / report.ranks.len().max(1) as f64;
        let (rank, max) = largest(by_rank).unwrap_or_default();
        Self { mean, max, rank }
    }
}

/// One region in one run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RegionTotals {
    /// How often it was entered, summed over ranks.
    pub count: f64,
    pub time: PlaceTime,
    /// The share of its time that was in calls.
    pub in_calls: f64,
}

/// An MPI error, by names that survive a rebuild.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct KnownError {
    pub kind: String,
    pub function: Option<String>,
    pub path: Vec<String>,
}

/// The metrics and totals of one run.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunMetrics {
    pub program: String,
    /// `None` without MPI.
    pub ranks: Option<u32>,
    /// The build of each binary, by path. These tell one build from another, and go into no output.
    pub binaries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// A metric that could not be measured is absent.
    pub metrics: BTreeMap<Metric, f64>,
    pub calls: Vec<PathRow>,
    pub hotspots: BTreeMap<String, PlaceTime>,
    pub regions: BTreeMap<String, PlaceTime>,
    pub user_regions: BTreeMap<String, RegionTotals>,
    pub openmp: BTreeMap<String, RegionTotals>,
    pub work: Work,
    /// `None` if the trace could not show them.
    pub errors: Option<Vec<KnownError>>,
    /// The parts of some metrics, by function.
    pub origins: BTreeMap<(Metric, String), f64>,
    /// For each metric that is the maximum over ranks, the rank that has it.
    pub top_ranks: BTreeMap<Metric, u32>,
    /// Whether instructions were scaled up from part of the time.
    pub instructions_estimated: bool,
}

impl RunMetrics {
    pub fn of(report: &Report) -> Self {
        let ranks = (!report.ranks.is_empty()).then_some(report.run.ranks);
        let hotspots = report.usage.hotspots.iter().filter(|row| row.region.phase() == Phase::Compute);
        let mut measured = Self {
            program: program_name(&report.run.setting.command),
            ranks,
            binaries: report.run.setting.binaries.clone(),
            calls: calls(report),
            hotspots: spent(report, hotspots.map(|row| (row.owner, stable_name(&row.function), row.seconds))),
            regions: spent(report, regions(report)),
            user_regions: user_regions(report),
            openmp: parallel_regions(report),
            work: Work::of(report),
            errors: report.run.setting.has_ledgers.then(|| errors(report)),
            ..Self::default()
        };
        let summaries = summary::by_process(&report.usage);
        match ranks {
            Some(_) => measured.add_ranks(report, &summaries),
            None => measured.add_process_tree(report),
        }
        measured.add_machine(report, &summaries);
        measured.add_instructions(report, &summaries);
        measured.add_files(report);
        measured.add_account(report);
        let waits = measured.calls.iter().filter(|row| is_lock(row.function));
        let waited = waits.fold(0.0, |sum, row| sum + row.seconds.mean);
        if report.run.uncontended_locks.is_some() {
            measured.metrics.insert(Metric::LockShare, share(waited, measured.metrics[&Metric::RunSeconds]));
        }
        measured
    }

    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.metrics.get(&metric).copied()
    }

    fn add_ranks(&mut self, report: &Report, summaries: &[ProcessSummary]) {
        let each = |amount: fn(&RankTime) -> f64| report.ranks.iter().map(move |time| (time.rank, amount(time)));
        let working = |time: &RankTime| (time.seconds - time.setup_seconds).max(0.0);
        let in_mpi = |time: &RankTime| time.mpi_seconds + time.polling_seconds;
        let sum = |amount| each(amount).map(|(_, seconds)| seconds).sum();
        self.add_maximum(Metric::RunSeconds, each(working));
        self.top_ranks.remove(&Metric::RunSeconds);
        self.metrics.insert(Metric::MpiShare, share(sum(in_mpi), sum(working)));

        let outside = |time: &RankTime| time.seconds - time.setup_seconds - time.mpi_seconds - time.polling_seconds;
        let outside: Vec<_> = each(outside).map(|(rank, seconds)| (rank, seconds.max(0.0))).collect();
        self.add_maximum(Metric::OutsideMpiSeconds, outside.iter().copied());
        self.add_balance(Metric::WallBalance, &outside);
        let off_core = sum_by_key(report.usage.kernel.iter().filter_map(|row| {
            let is_off = matches!(row.group, KernelGroup::Blocked | KernelGroup::Preempted);
            let is_outside = matches!(row.region.phase(), Phase::Compute | Phase::ThreadWait);
            (is_off && is_outside && row.thread == Some(0) && !row.owner.of_child)
                .then_some((row.owner.rank, row.seconds?))
        }));
        let computed = report.ranks.iter().zip(summaries).zip(&outside).map(|((time, summary), (rank, outside))| {
            let sample = report.usage.processes[summary.owner.process].sampling?.seconds;
            let (all, first) = (computation(time, summary, sample)?, outside - off_core.get(rank).unwrap_or(&0.0));
            // Where the first thread does all the work, its time is known with no samples at all.
            Some((*rank, if (all - first).abs() <= 3.0 * sample { first.max(0.0) } else { all }))
        });
        if let Some(computed) = computed.collect::<Option<Vec<_>>>().filter(|all| all.len() == report.ranks.len()) {
            self.add_maximum(Metric::ComputeSeconds, computed.iter().copied());
            let asleep = blocked(report);
            let busy = computed.iter().map(|&(rank, cpu)| (rank, cpu + asleep.get(&rank).map_or(0.0, |s| s.max(0.0))));
            self.add_balance(Metric::LoadBalance, &busy.collect_vec());
        }

        let (pairs, (messages, bytes)) = (&report.messages.pairs, report.messages.sent());
        self.metrics.extend([
            (Metric::Messages, messages as f64),
            (Metric::MessageBytes, bytes as f64),
            (Metric::MessagePairs, pairs.len() as f64),
            (Metric::BusiestSenderBytes, 0.0),
        ]);
        let sent = sum_by_key(pairs.iter().map(|pair| (pair.from, pair.bytes as f64)));
        self.add_maximum(Metric::BusiestSenderBytes, sent);
    }

    /// Threads that wait mostly sleep, so the CPU time is the work, and it is known without perf events.
    fn add_process_tree(&mut self, report: &Report) {
        self.metrics.insert(Metric::RunSeconds, report.run.seconds);
        let used = report.usage.processes.iter().filter_map(cpu_seconds).reduce(|a, b| a + b);
        self.metrics.extend(used.map(|seconds| (Metric::ComputeSeconds, seconds)));
    }

    fn add_machine(&mut self, report: &Report, summaries: &[ProcessSummary]) {
        let processes = || report.usage.processes.iter().filter(|row| !row.owner.of_child);
        let peaks = processes().filter_map(|row| Some((row.owner.rank, row.max_rss_bytes? as f64)));
        self.add_maximum(Metric::MaxRssBytes, peaks);
        // The other ranks wait for the latest in `MPI_Init`, which is in no metric either.
        let firsts = processes().dedup_by(|a, b| a.owner.rank == b.owner.rank);
        self.add_maximum(Metric::StartupSeconds, firsts.filter_map(|row| Some((row.owner.rank, row.startup_seconds?))));
        let cores: BTreeSet<_> = processes().flat_map(|row| row.cpus.iter().map(|cpu| (&row.host, cpu))).collect();
        self.metrics.extend((!cores.is_empty()).then_some((Metric::Cores, cores.len() as f64)));

        let used: Option<f64> = processes().map(cpu_seconds).sum();
        let longest = processes().filter_map(|row| row.real_seconds).fold(0.0, f64::max);
        let spare = used.filter(|_| !cores.is_empty()).map(|used| (cores.len() as f64 * longest - used).max(0.0));
        self.metrics.extend(spare.map(|seconds| (Metric::SpareCoreSeconds, seconds)));

        let sampled = summaries.iter().filter_map(|summary| Some((summary.owner, summary.sampled.as_ref()?)));
        let preempted = sum_by_key(sampled.map(|(owner, sampled)| (owner.rank, sampled.preempted.without_setup())));
        if preempted.is_empty() {
            let has_threads = self.ranks.is_none() || report.run.setting.threaded_ranks;
            let guesses = processes().filter_map(|row| Some((row.owner.rank, guess_preempted(row, has_threads)?)));
            self.add_maximum(Metric::PreemptedSeconds, sum_by_key(guesses));
        } else {
            let bound = bound_ranks(report);
            self.add_maximum(
                Metric::BindingSeconds,
                preempted.clone().into_iter().filter(|(rank, _)| bound.contains(rank)),
            );
            self.add_maximum(Metric::PreemptedSeconds, preempted);
            self.metrics.insert(Metric::BlockedSeconds, 0.0);
            self.add_maximum(Metric::BlockedSeconds, blocked(report));
        }
    }

    /// With MPI, only those between calls count, and only if they are known to 1%. Without it, counts that were read at
    /// the flushes are taken as their exact sum.
    fn add_instructions(&mut self, report: &Report, summaries: &[ProcessSummary]) {
        const MOST_ERROR: f64 = 0.01;
        let rows = || report.usage.own_counters().filter(|row| &*row.name == "instructions");
        let (is_apportioned, has_mpi) = (rows().any(|row| row.apportioned), self.ranks.is_some());
        let counted = summaries.iter().map(|summary| {
            let counts = summary.counts.get("instructions")?;
            let is_known = |&(count, error): &(f64, f64)| error <= MOST_ERROR * count;
            let count = match (is_apportioned, has_mpi) {
                (false, _) => counts.of(Phase::Compute),
                (true, false) => counts.total(),
                (true, true) => summary.count_with_error(Phase::Compute, "instructions").filter(is_known)?.0,
            };
            Some((summary.owner.rank, count))
        });
        let Some(counted) = counted.collect::<Option<Vec<_>>>().map(sum_by_key) else { return };
        let total: f64 = counted.values().sum();
        if total == 0.0 || counted.len() < report.ranks.len() {
            return;
        }
        self.instructions_estimated = rows().any(|row| row.scaled) || (is_apportioned && has_mpi);
        // Counts with the kernel's part and without it must never be compared.
        let metric = if rows().any(|row| row.user_only) { Metric::UserInstructions } else { Metric::Instructions };
        self.metrics.insert(metric, total);
        self.add_balance(Metric::InstructionBalance, &Vec::from_iter(counted));
    }

    /// The system's files, and the search for them, depend on the machine and are left out.
    fn add_files(&mut self, report: &Report) {
        let rows = || report.files.iter().filter(|row| !row.of_child && row.file.is_data());
        let bytes =
            |operation| rows().filter(|row| row.operation == operation).fold(0.0, |sum, row| sum + row.bytes as f64);
        if report.run.setting.has_files {
            self.metrics.extend([
                (Metric::FileBytesRead, bytes(FileOperation::Read)),
                (Metric::FileBytesWritten, bytes(FileOperation::Write)),
                (Metric::FileOperations, rows().fold(0.0, |sum, row| sum + row.count as f64)),
            ]);
        }
        let ranks = report.ranks.len().max(1) as f64;
        for (row, site) in rows().filter_map(|row| Some((row, row.site.as_ref()?))) {
            let moved =
                if row.operation == FileOperation::Read { Metric::FileBytesRead } else { Metric::FileBytesWritten };
            let parts = [
                (moved, row.bytes as f64),
                (Metric::FileOperations, row.count as f64),
                (Metric::IoSeconds, row.seconds / ranks),
            ];
            parts.into_iter().for_each(|(metric, amount)| self.add_origin(metric, site, amount));
        }
    }

    fn add_origin(&mut self, metric: Metric, frame: &Frame, amount: f64) {
        if amount > 0.0 {
            *self.origins.entry((metric, stable_name(frame.function()))).or_default() += amount;
        }
    }

    /// The mean rank's time in the states that no other metric is of.
    fn add_account(&mut self, report: &Report) {
        let ranks = report.ranks.len().max(1) as f64;
        let states = [
            (Metric::SystemSeconds, ThreadState::System),
            (Metric::IoSeconds, ThreadState::Io),
            (Metric::OpenMpSeconds, ThreadState::OpenMp),
        ];
        for (metric, state) in states.into_iter().filter(|_| !report.account.time.is_empty()) {
            let rows = report.account.stacks.iter().filter(|row| row.state == state);
            let seconds = rows.fold(0.0, |sum, row| sum + (row.working_seconds - row.startup_seconds).max(0.0));
            self.metrics.insert(metric, seconds / ranks);
        }
        self.metrics.extend((self.work.seconds > 0.0).then_some((Metric::WorkSeconds, self.work.seconds)));
        let page_bytes = report.usage.processes.first().map_or(0.0, |row| row.page_bytes as f64);
        for row in &report.memory.faults {
            let frame = row.path.iter().find(|frame| frame.line.is_some()).or(row.path.first());
            frame.inspect(|frame| self.add_origin(Metric::MaxRssBytes, frame, row.faults as f64 * page_bytes / ranks));
        }
    }

    fn add_maximum(&mut self, metric: Metric, ranks: impl IntoIterator<Item = (u32, f64)>) {
        let Some((rank, most)) = largest(ranks) else { return };
        self.metrics.insert(metric, most.max(0.0));
        self.top_ranks.extend((self.ranks > Some(1)).then_some((metric, rank)));
    }

    /// Adds the ranks' mean divided by their maximum.
    fn add_balance(&mut self, metric: Metric, ranks: &[(u32, f64)]) {
        if ranks.len() > 1 {
            self.add_maximum(metric, ranks.iter().copied());
            let mean = ranks.iter().map(|(_, amount)| amount).sum::<f64>() / ranks.len() as f64;
            self.metrics.entry(metric).and_modify(|most| *most = if *most > 0.0 { mean / *most } else { 1.0 });
        }
    }
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

fn cpu_seconds(row: &ProcessRow) -> Option<f64> {
    Some(row.user_seconds? + row.system_seconds?)
}

/// A rank's time on a core between its calls.
///
/// Samples split its CPU time between computing and spinning with an error of one over the square root of their number,
/// which is 10% in a short run. But the time in MPI is exact, and so is the part of it that was spent off the core. The
/// samples only bound the result, in case context switches were lost.
fn computation(time: &RankTime, summary: &ProcessSummary, sample: f64) -> Option<f64> {
    let (cpu, off) = (summary.cpu()?, summary.sampled.as_ref()?);
    let (sampled, both) = (cpu.of(Phase::Compute), cpu.of(Phase::Compute) + cpu.of(Phase::Mpi));
    let in_mpi = time.mpi_seconds + time.polling_seconds - off.blocked.of(Phase::Mpi) - off.preempted.of(Phase::Mpi);
    let doubt = 2.0 * (both * sample).sqrt();
    Some((both - in_mpi).min(sampled + doubt).max(sampled - doubt).max(0.0))
}

/// How long each rank's first thread slept outside calls. It may have waited for its other threads or processes, so
/// the time for which those lacked a core is taken off, and so is the time for which it was stopped. Other threads'
/// sleep is mostly idling.
fn blocked(report: &Report) -> BTreeMap<u32, f64> {
    let is_first = |owner: Owner| if report.ranks.is_empty() { owner.process == 0 } else { !owner.of_child };
    let firsts = report.usage.processes.iter().filter(|row| is_first(row.owner));
    let suspended = firsts.filter_map(|row| Some((row.owner.rank, -row.suspension?.seconds)));
    sum_by_key(suspended.chain(report.usage.kernel.iter().filter_map(|row| {
        let sign = match (row.group, is_first(row.owner) && row.thread == Some(0)) {
            (KernelGroup::Blocked, true) if row.region.phase() == Phase::Compute => 1.0,
            (KernelGroup::Preempted, false) => -1.0,
            _ => return None,
        };
        Some((row.owner.rank, sign * row.seconds?))
    })))
}

/// The ranks that have more threads than they may use cores, though their host has more cores for each.
fn bound_ranks(report: &Report) -> BTreeSet<u32> {
    let (setting, processes) = (&report.run.setting, report.usage.processes.iter().filter(|row| !row.owner.of_child));
    let (threads, neighbours) =
        (setting.threads as usize / setting.processes.max(1), processes.clone().counts_by(|row| &row.host));
    let is_bound = |row: &&ProcessRow| row.cpus.len() < threads.min(row.host_cpus as usize / neighbours[&row.host]);
    processes.filter(is_bound).map(|row| row.owner.rank).collect()
}

/// Estimates the wait for a core without perf events. A single thread cannot have waited for longer than it was off its
/// core.
fn guess_preempted(row: &ProcessRow, has_threads: bool) -> Option<f64> {
    let most = row.real_seconds? - if has_threads { 0.0 } else { cpu_seconds(row)? };
    Some((row.involuntary_switches? as f64 * TIME_SLICE).min(most))
}

/// Time on a core in computation, and the first thread's sleep there.
fn regions(report: &Report) -> impl Iterator<Item = (Owner, String, f64)> {
    let clocks = report.usage.counters.iter().filter(|row| &*row.name == "task-clock");
    let clocks = clocks.map(|row| (row.owner, &row.region, row.value.map(|ns| ns as f64 / 1e9)));
    let sleeps = report.usage.kernel.iter().filter(|row| row.group == KernelGroup::Blocked && row.thread == Some(0));
    let rows = clocks.chain(sleeps.map(|row| (row.owner, &row.region, row.seconds)));
    rows.filter_map(|(owner, region, seconds)| Some((owner, stable_region(region)?, seconds?)))
}

fn spent(report: &Report, rows: impl Iterator<Item = (Owner, String, f64)>) -> BTreeMap<String, PlaceTime> {
    let rows = rows.filter(|(owner, ..)| !owner.of_child);
    let places = rows.map(|(owner, name, seconds)| (name, (owner.rank, seconds))).into_group_map();
    places.into_iter().map(|(name, times)| (name, PlaceTime::of(report, sum_by_key(times)))).collect()
}

fn calls(report: &Report) -> Vec<PathRow> {
    let mut sums = BTreeMap::new();
    let rows = report
        .calls
        .iter()
        .filter(|row| !row.of_child && is_compared(row.function))
        .into_group_map_by(|row| (row.function, &row.short_path));
    for ((function, path), rows) in rows.into_iter().sorted_by_key(|&(key, _)| key) {
        // Recursion, and a stripped binary's frames, count once however deep they go.
        let path: Vec<_> = path.iter().map(|frame| stable_name(&frame.name)).dedup().collect();
        let sum = sums.entry((function.name(), path.clone())).or_insert_with(|| PathRow::empty(function, path));
        // A message counts at its sender, since which call completes its receive may be a matter of timing.
        let fetches = matches!(function.spec().group, Group::OneSided | Group::Io);
        for row in rows {
            sum.count.add(row.count as f64);
            sum.bytes.add(row.bytes as f64 + if fetches { row.bytes_received as f64 } else { 0.0 });
            sum.seconds.add(row.seconds / report.ranks.len().max(1) as f64);
        }
    }
    sums.into_values().collect()
}

fn user_regions(report: &Report) -> BTreeMap<String, RegionTotals> {
    let by_name = report.marks.regions.iter().filter(|row| !row.of_child).into_group_map_by(|row| &row.name);
    let regions = by_name.into_iter().map(|(name, rows)| {
        // The time of a region inside itself is in the outer one's already.
        let outermost = || rows.iter().filter(|row| !row.within.contains(name));
        let times = sum_by_key(outermost().map(|row| (row.rank, row.seconds)));
        let in_calls = share(outermost().map(|row| row.mpi_seconds + row.pthread_seconds).sum(), times.values().sum());
        let count = rows.iter().map(|row| row.count as f64).sum();
        (name.to_string(), RegionTotals { count, time: PlaceTime::of(report, times), in_calls })
    });
    regions.collect()
}

/// Those of one function count as one, since lines move.
fn parallel_regions(report: &Report) -> BTreeMap<String, RegionTotals> {
    let rows = report.openmp.regions.iter().filter(|row| !row.of_child);
    let by_name = rows.filter_map(|row| Some((stable_name(row.site.as_ref()?.function()), row))).into_group_map();
    let regions = by_name.into_iter().map(|(function, rows)| {
        let (times, count) =
            (sum_by_key(rows.iter().map(|row| (row.rank, row.seconds))), rows.iter().map(|row| row.count as f64));
        (
            format!("omp parallel in {function}"),
            RegionTotals { count: count.sum(), time: PlaceTime::of(report, times), in_calls: 0.5 },
        )
    });
    regions.collect()
}

fn errors(report: &Report) -> Vec<KnownError> {
    let errors = report.errors.iter().filter(|error| !error.is_warning()).map(|error| {
        let (kind, side) = (error.mistake.kind().to_owned(), &error.sides[0]);
        let path = functions(&side.path).rev().map(|frame| stable_name(frame.function())).take(Site::DEPTH).collect();
        KnownError { kind, function: side.function.map(|function| function.name().to_owned()), path }
    });
    errors.collect()
}

/// The runs in order, split wherever a binary was rebuilt.
pub(crate) fn builds(runs: &[RunMetrics]) -> Vec<&[RunMetrics]> {
    let is_same = |a: &RunMetrics, b: &RunMetrics| {
        a.binaries.iter().all(|(path, build)| b.binaries.get(path).is_none_or(|other| other == build))
    };
    runs.chunk_by(is_same).collect()
}
