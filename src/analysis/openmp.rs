//! The tables of parallel regions. They come from exact totals, and so are empty for a range of time.

use std::collections::BTreeMap;

use itertools::{EitherOrBoth, Itertools};
use ranktrace_model::openmp::RegionTotal;
use ranktrace_model::{Function, Paradigm, seconds};
use ranktrace_symbols::{CallPath, Frame};
use serde::Serialize;

use crate::account_sums::{Activity, DORMANT_SHARE, ThreadSums};
use crate::process::ProcessProfile;

/// Each table is by rank, and then by process. The ranks' children have rows only among the regions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OpenMpTables {
    /// Within a process, by falling time.
    pub regions: Vec<RegionRow>,
    pub phases: Vec<PhaseRow>,
    /// The processes whose regions have several threads and do any work to speak of.
    pub teams: Vec<TeamRow>,
}

/// One process's instances of a parallel region by one path. Times are those of the wall clock.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RegionRow {
    pub rank: u32,
    pub pid: u32,
    pub site: Option<Frame>,
    pub path: CallPath,
    pub count: u64,
    pub threads: u32,
    pub seconds: f64,
    /// Whether it runs inside another region, whose time then includes its own.
    pub nested: bool,
    /// These three are the sums of its phases.
    pub imbalance_seconds: f64,
    pub lock_seconds: f64,
    pub overhead_seconds: f64,
    #[serde(skip)]
    pub of_child: bool,
}

/// The work of a region up to one of its barriers, or to its join. The fields are those of a
/// [`PhaseTotal`](ranktrace_model::openmp::PhaseTotal).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PhaseRow {
    pub rank: u32,
    pub pid: u32,
    pub region: CallPath,
    /// `None` for the join.
    pub barrier: Option<CallPath>,
    pub threads: u32,
    pub count: u64,
    pub mean_seconds: f64,
    pub longest_seconds: f64,
    pub imbalance_seconds: Vec<f64>,
    pub lock_seconds: f64,
    pub overhead_seconds: f64,
}

/// How a process with parallel regions has spent its time, by the time account.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TeamRow {
    pub rank: u32,
    pub pid: u32,
    /// The size of its largest team, among the regions that take any time to speak of.
    pub threads: u32,
    /// The life of the thread that begins its regions, and the part of that which is outside MPI.
    pub seconds: f64,
    pub outside_mpi_seconds: f64,
    /// The time in which that thread runs outside regions, and no other does.
    pub serial_seconds: f64,
    /// Summed over threads: the work on a core, the part of that in regions, and the time on a core in OpenMP's waits.
    pub work_seconds: f64,
    pub parallel_seconds: f64,
    pub spinning_seconds: f64,
}

impl OpenMpTables {
    /// The caller owes the processes in the order of their ranks.
    pub(crate) fn of(profiles: &[&ProcessProfile]) -> Self {
        let mut tables = Self::default();
        for profile in profiles.iter().filter(|profile| !profile.focus.limits_time()) {
            let phases = phase_rows(profile);
            tables.regions.extend(region_rows(profile, &phases));
            if !profile.is_child {
                tables.teams.extend(team_row(profile));
                tables.phases.extend(phases);
            }
        }
        tables
    }
}

fn phase_rows(profile: &ProcessProfile) -> Vec<PhaseRow> {
    let (totals, mut rows) = (&profile.totals.openmp, BTreeMap::<_, PhaseRow>::new());
    for (&(region, barrier), total) in totals.phases.iter().sorted_by_key(|&(key, _)| key) {
        let is_join = profile.sites.get(barrier.0 as usize).is_none_or(|site| site.call == Function::omp_join);
        let threads = totals.regions.get(&region).map_or(0, |region| region.threads);
        let row = rows.entry((profile.path(region), (!is_join).then(|| profile.path(barrier)), threads)).or_default();
        row.count = row.count.saturating_add(total.count);
        row.mean_seconds += seconds(total.mean_ns);
        row.longest_seconds += seconds(total.longest_ns);
        row.lock_seconds += seconds(total.lock_ns);
        row.overhead_seconds += seconds(total.overhead_ns);
        let sums = row.imbalance_seconds.iter().copied().zip_longest(total.imbalance_ns.iter().copied().map(seconds));
        row.imbalance_seconds = sums.map(|both: EitherOrBoth<f64>| both.reduce(|a, b| a + b)).collect();
    }
    let (rank, pid) = (profile.who.rank, profile.who.pid.unwrap_or(0));
    rows.into_iter()
        .map(|((region, barrier, threads), row)| PhaseRow { rank, pid, region, barrier, threads, ..row })
        .collect()
}

fn region_rows(profile: &ProcessProfile, phases: &[PhaseRow]) -> impl Iterator<Item = RegionRow> {
    // A region may have the same path as the one that it lies in. Their teams mostly differ.
    let mut sums = BTreeMap::<(CallPath, u32), RegionTotal>::new();
    for (&site, total) in &profile.totals.openmp.regions {
        let sum = sums.entry((profile.path(site), total.threads)).or_default();
        (sum.count, sum.ns) = (sum.count.saturating_add(total.count), sum.ns.saturating_add(total.ns));
        sum.is_nested |= total.is_nested;
    }
    let phases = phases.iter().into_group_map_by(|phase| (&phase.region, phase.threads));
    let rows = sums.into_iter().map(|((path, threads), RegionTotal { count, ns, is_nested, .. })| {
        let sum = |part: fn(&PhaseRow) -> f64| {
            phases.get(&(&path, threads)).into_iter().flatten().fold(0.0, |sum, it| sum + part(it))
        };
        RegionRow {
            rank: profile.who.rank,
            pid: profile.who.pid.unwrap_or(0),
            site: path.first().cloned(),
            count,
            threads,
            seconds: seconds(ns),
            nested: is_nested,
            imbalance_seconds: sum(PhaseRow::imbalance),
            lock_seconds: sum(|phase| phase.lock_seconds),
            overhead_seconds: sum(|phase| phase.overhead_seconds),
            of_child: profile.is_child,
            path,
        }
    });
    rows.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds))
}

impl PhaseRow {
    /// The frames from its barrier out to the region's own code. The innermost alone would not do, since GCC may give a
    /// barrier the line of a function that was inlined before it.
    pub fn barrier_frames(&self) -> &[Frame] {
        let (path, region) = (self.barrier.as_deref().unwrap_or_default(), self.region.first().map(Frame::function));
        let outermost = path.iter().position(|frame| Some(frame.function()) == region);
        &path[..path.len().min(outermost.unwrap_or(0) + 1)]
    }

    pub fn imbalance(&self) -> f64 {
        self.imbalance_seconds.iter().sum()
    }
}

/// A library may start a pool of threads that the program never gives any work. That makes it no parallel program.
fn team_row(profile: &ProcessProfile) -> Option<TeamRow> {
    let regions = || profile.totals.openmp.regions.values();
    let least_seconds = DORMANT_SHARE * regions().map(|region| seconds(region.ns)).sum::<f64>();
    let threads = regions().filter(|region| seconds(region.ns) >= least_seconds).map(|region| region.threads).max();
    let (threads, all) = (threads.filter(|&threads| threads > 1)?, || profile.account.threads.values());
    let serial = |sums: &ThreadSums| sums.sum(|activity| activity.is_work() && !activity.is_parallel);
    let master = all().filter(|sums| sums.begins_regions()).max_by(|a, b| serial(a).total_cmp(&serial(b)))?;
    let in_regions = profile.totals.openmp.phases.values().fold(0.0, |sum, phase| sum + seconds(phase.longest_ns));
    let (life, all_serial) = (master.sum(|_| true), all().map(serial).sum::<f64>());
    let work_seconds: f64 = all().map(|sums| sums.sum(Activity::is_work)).sum();
    let is_wait = |activity: &Activity| activity.call.is_some_and(|call| call.paradigm() == Paradigm::OpenMp);
    let spinning = all().flat_map(|sums| &sums.on_core).filter(|(activity, _)| is_wait(activity));
    (in_regions >= DORMANT_SHARE * life).then(|| TeamRow {
        rank: profile.who.rank,
        pid: profile.who.pid.unwrap_or(0),
        threads,
        seconds: life,
        outside_mpi_seconds: master.sum(|activity| !activity.call.is_some_and(Function::is_mpi)),
        serial_seconds: (2.0 * serial(master) - all_serial).max(0.0),
        work_seconds,
        parallel_seconds: work_seconds - all_serial,
        spinning_seconds: spinning.fold(0.0, |sum, (_, seconds)| sum + seconds),
    })
}
