//! What changed between two runs, with no verdict. The fields that serialize are keys of `diff --json`.

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::usage::summary;
use ranktrace_model::{Function, Role};
use serde::Serialize;

use crate::call_tree::{self, TreeChanges};
use crate::calls::{depends_on_timing, paired};
use crate::measure::RunMetrics;
use crate::metric::Metric;
use crate::program::Program;
use crate::tolerance::MOST_DELAYS_ADDED;

#[derive(Clone, Debug, PartialEq)]
pub struct Diff {
    pub before: Side,
    pub after: Side,
    /// `None` for equal numbers of ranks.
    pub scaling: Option<Scaling>,
    pub metrics: Vec<MetricChange>,
    /// Sorted by falling size of the change or, with `scaling`, by falling excess.
    pub times: Vec<TimeChange>,
    /// The paths whose calls or bytes per rank differ, by falling share of the change in all calls or all bytes.
    pub counts: Vec<CountChange>,
    /// The program's own regions, sorted like `times`.
    pub regions: Vec<RegionChange>,
    /// `None` unless both runs have a time account.
    pub call_tree: Option<TreeChanges>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Side {
    pub program: String,
    /// `None` without MPI.
    pub ranks: Option<u32>,
    pub complete: bool,
    /// The number of cores that the run could use, if that is known.
    pub cores: Option<u32>,
    /// Whether its ranks or threads had to wait for cores, as the report warns.
    pub shared_cores: bool,
}

impl Side {
    /// How many ranks can run at the same time.
    fn parallelism(&self) -> f64 {
        let ranks = self.ranks.unwrap_or(1);
        f64::from(self.cores.map_or(ranks, |cores| cores.min(ranks)).max(1))
    }

    /// Ranks per core, or 1 if each has its own.
    fn crowding(&self) -> f64 {
        f64::from(self.ranks.unwrap_or(1)) / self.parallelism()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Scaling {
    /// The run time before, divided by that after. `None` if the latter is 0.
    pub speedup: Option<f64>,
    /// The speed-up if the same work were shared perfectly.
    pub ideal_speedup: f64,
    /// The speed-up that the cores allow. It differs from the ideal if a run had more ranks than cores.
    pub possible_speedup: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct MetricChange {
    #[serde(rename = "figure")]
    pub metric: Metric,
    pub before: Option<f64>,
    pub after: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TimeIn {
    Calls(Function, Vec<String>),
    /// A function of the program that computes.
    Hotspot(String),
    /// Stands for the hot spots, unless both runs were sampled.
    AllComputation,
    /// Sleep and I/O, on the rank with the most.
    Blocked,
    /// Stands for all the times that the sharing of cores may have changed.
    SharedCores,
}

/// The mean rank's seconds in one place.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeChange {
    pub place: TimeIn,
    pub before: f64,
    pub after: f64,
    /// How far `after` lies above `before` divided by the ideal speed-up.
    pub excess: f64,
}

/// The calls and bytes of one call path, summed over ranks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CountChange {
    pub function: &'static str,
    pub path: Vec<String>,
    pub count_before: u64,
    pub count_after: u64,
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// True for functions such as polls and locks. These rows come last.
    pub depends_on_timing: bool,
}

/// The mean rank's seconds in a region, and how often all ranks entered it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RegionChange {
    pub name: String,
    pub before: f64,
    pub after: f64,
    /// How far `after` lies above `before` divided by the ideal speed-up.
    pub excess: f64,
    pub count_before: u64,
    pub count_after: u64,
}

pub fn diff(before: &Report, after: &Report) -> Diff {
    changes([RunMetrics::of(before), RunMetrics::of(after)], Some([before, after]))
}

/// The same for one program's entries in two baselines. They have no call tree.
pub fn diff_programs(before: &Program, after: &Program) -> Diff {
    changes([before.as_run(), after.as_run()], None)
}

fn changes([old, new]: [RunMetrics; 2], reports: Option<[&Report; 2]>) -> Diff {
    let side = |run: &RunMetrics, at: usize| Side {
        program: run.program.clone(),
        ranks: run.ranks,
        complete: reports.is_none_or(|reports| reports[at].run.complete),
        cores: run.get(Metric::Cores).map(|cores| cores as u32),
        shared_cores: reports.is_some_and(|reports| reports[at].run.shares_cores()),
    };
    let sides = [side(&old, 0), side(&new, 1)];
    let possible_speedup = sides[1].parallelism() / sides[0].parallelism();
    let ideal_speedup = f64::from(new.ranks.unwrap_or(1)) / f64::from(old.ranks.unwrap_or(1));
    let [old_seconds, new_seconds] = [&old, &new].map(|run| run.metrics[&Metric::RunSeconds]);
    let speedup = (new_seconds > 0.0).then(|| old_seconds / new_seconds);
    let scaling = (ideal_speedup != 1.0).then_some(Scaling { speedup, ideal_speedup, possible_speedup });
    let change = |&metric| MetricChange { metric, before: old.get(metric), after: new.get(metric) };
    let metrics = old.metrics.keys().merge(new.metrics.keys()).dedup().map(change);

    let mut times = times(&old, &new, ideal_speedup);
    let shared_cores = sides.iter().any(|side| side.shared_cores);
    if let Some(reports) = reports.filter(|_| shared_cores) {
        let waited = reports.map(waited_in_computation);
        let (least, most) = effect_of_sharing([&old, &new], &sides, ideal_speedup);
        let is_explained = |time: &TimeChange| {
            matches!(time.place, TimeIn::Calls(..) | TimeIn::AllComputation) && (least..=most).contains(&time.excess)
        };
        // Without samples, the row of all computation is a wall-clock time and has the waits in it.
        let has_waits = times.iter().any(|time| time.place == TimeIn::AllComputation);
        let [before, after] = times
            .extract_if(.., |time| is_explained(time))
            .fold(if has_waits { [0.0; 2] } else { waited }, |sum, time| [sum[0] + time.before, sum[1] + time.after]);
        let excess = after - before / ideal_speedup;
        times.push(TimeChange { place: TimeIn::SharedCores, before, after, excess });
    }
    times.retain(|time| time.before > 0.0 || time.after > 0.0);
    let size = |excess: f64| if scaling.is_some() { excess } else { excess.abs() };
    times.sort_by(|a, b| size(b.excess).total_cmp(&size(a.excess)));
    let mut regions = regions(&old, &new, ideal_speedup);
    regions.sort_by(|a, b| size(b.excess).total_cmp(&size(a.excess)));
    let mut call_tree = reports.and_then(|reports| call_tree::changes(reports, ideal_speedup, shared_cores));
    if let Some(tree) = &mut call_tree {
        tree.functions.sort_by(|a, b| size(b.own_excess).total_cmp(&size(a.own_excess)));
    }
    let [before, after] = sides;
    Diff { before, after, scaling, metrics: metrics.collect(), times, counts: counts(&old, &new), regions, call_tree }
}

/// How long the mean rank's first thread waited for a core outside calls.
fn waited_in_computation(report: &Report) -> f64 {
    let summaries = summary::by_process(&report.usage);
    let waits = summaries.iter().filter_map(|summary| Some(summary.sampled.as_ref()?.first_preempted));
    waits.fold(0.0, |sum, seconds| sum + seconds) / report.ranks.len().max(1) as f64
}

/// The least and the most excess that the change in the sharing of cores may give to a wall-clock time. A call takes
/// longer both while its own rank has no core and while its partner has none, so no call can be told apart as the
/// cause.
fn effect_of_sharing(runs: [&RunMetrics; 2], [before, after]: &[Side; 2], ideal_speedup: f64) -> (f64, f64) {
    let [old, new] = runs.map(|run| run.get(Metric::PreemptedSeconds).unwrap_or(0.0));
    let effect = match after.crowding() - before.crowding() {
        0.0 => f64::from(MOST_DELAYS_ADDED) * (new - old / ideal_speedup),
        more => more * f64::INFINITY,
    };
    (effect.min(0.0), effect.max(0.0))
}

fn regions(old: &RunMetrics, new: &RunMetrics, ideal_speedup: f64) -> Vec<RegionChange> {
    let changes = old.user_regions.keys().merge(new.user_regions.keys()).dedup().map(|name| {
        let [old, new] = [old, new].map(|run| run.user_regions.get(name).copied().unwrap_or_default());
        let (before, after) = (old.time.mean, new.time.mean);
        let (count_before, count_after) = (old.count as u64, new.count as u64);
        let excess = after - before / ideal_speedup;
        RegionChange { name: name.clone(), before, after, excess, count_before, count_after }
    });
    changes.collect()
}

fn times(old: &RunMetrics, new: &RunMetrics, ideal_speedup: f64) -> Vec<TimeChange> {
    let change =
        |place, [before, after]: [f64; 2]| TimeChange { place, before, after, excess: after - before / ideal_speedup };
    // The run time leaves out the start and the end of MPI.
    let calls = paired(&old.calls, &new.calls).into_iter().filter(|(_, new)| new.function.role() != Role::Setup);
    let calls =
        calls.map(|(old, new)| change(TimeIn::Calls(new.function, new.path), [old.seconds.mean, new.seconds.mean]));
    let mut times: Vec<_> = calls.collect();
    if old.hotspots.is_empty() || new.hotspots.is_empty() {
        // Samples on one side only would look like computation that came or went.
        let outside = |run: &RunMetrics| {
            let mean = run.get(Metric::OutsideMpiSeconds).map(|max| max * run.get(Metric::WallBalance).unwrap_or(1.0));
            mean.or(run.get(Metric::ComputeSeconds)).unwrap_or(0.0)
        };
        times.push(change(TimeIn::AllComputation, [old, new].map(outside)));
    } else {
        let names = old.hotspots.keys().merge(new.hotspots.keys()).dedup();
        let spent = |name| [old, new].map(|run| run.hotspots.get(name).map_or(0.0, |spent| spent.mean));
        times.extend(names.map(|name| change(TimeIn::Hotspot(name.clone()), spent(name))));
        times.push(change(TimeIn::Blocked, [old, new].map(|run| run.get(Metric::BlockedSeconds).unwrap_or(0.0))));
    }
    times
}

fn counts(old: &RunMetrics, new: &RunMetrics) -> Vec<CountChange> {
    let changes = paired(&old.calls, &new.calls).into_iter().map(|(before, after)| CountChange {
        function: after.function.name(),
        path: after.path,
        count_before: before.count.mean as u64,
        count_after: after.count.mean as u64,
        bytes_before: before.bytes.mean as u64,
        bytes_after: after.bytes.mean as u64,
        depends_on_timing: depends_on_timing(after.function),
    });
    let mut changes: Vec<_> = changes.collect();
    let [old_ranks, new_ranks] = [old, new].map(|run| f64::from(run.ranks.unwrap_or(1)));
    let per_rank = |one: &CountChange| {
        let both = [(one.count_before, one.count_after), (one.bytes_before, one.bytes_after)];
        both.map(|(before, after)| (before as f64 / old_ranks, after as f64 / new_ranks))
    };
    let all = [0, 1].map(|kind| {
        let steady = changes.iter().filter(|change| !change.depends_on_timing).map(|one| per_rank(one)[kind]);
        steady.map(|(before, after)| before.max(after)).sum::<f64>().max(1.0)
    });
    let size = |one: &CountChange| {
        let shares = per_rank(one).into_iter().zip(all).map(|((before, after), all)| (after - before).abs() / all);
        shares.fold(0.0, f64::max)
    };
    changes.retain(|change| size(change) > 0.0);
    changes.sort_by(|a, b| a.depends_on_timing.cmp(&b.depends_on_timing).then(size(b).total_cmp(&size(a))));
    changes
}
