//! What keeps the threads of OpenMP's teams from working: uneven shares, work that one does alone, and regions too
//! short for their overhead. All rest on totals, and so cover the whole run.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::Function;
use ranktrace_model::account::ThreadState;
use ranktrace_symbols::{CallPath, Frame};

use super::{Coverage, MIN_SHARE, RunData, machine, serial};
use crate::account::StackRow;
use crate::openmp::{PhaseRow, RegionRow, TeamRow};
use crate::place::Place;
use crate::report::{Evidence, Finding, ThreadImbalance};
use crate::sums::{group_by_key, largest, sum_by_key, total};
use crate::waits::{Efficiency, Part};

/// The slowest thread must work this many times as long as the mean. With two threads, that is a fifth longer than the
/// other.
const RATIO: f64 = 1.09;
/// A thread is named as the slow one if it is that for this share of the time lost.
const USUAL_SHARE: f64 = 0.8;
/// If the slow thread's fellows work this many times as long as the threads of other ranks, the ranks are uneven too.
const FELLOWS_RATIO: f64 = 1.5;
/// Any region has some overhead, so that must take this share of the run.
const OVERHEAD_SHARE: f64 = 0.1;
/// The figure is a remainder, and so has the errors of all the others.
const OTHER_WAITS_SHARE: f64 = 0.2;
/// The place of those waits is sought among this many of the longest regions.
const MAX_CANDIDATES: usize = 8;
/// The most loops that get a finding each.
const MAX_LOOPS: usize = 2;

/// A rank and a process.
type Owner = (u32, u32);

impl RunData<'_> {
    pub(super) fn team(&self, (rank, pid): Owner) -> Option<&TeamRow> {
        let teams = &self.report.openmp.teams;
        let of_rank = teams[teams.partition_point(|team| team.rank < rank)..].iter();
        of_rank.take_while(|team| team.rank == rank).find(|team| team.pid == pid)
    }

    /// How many cores a process may run on.
    pub(super) fn cores_of(&self, (rank, pid): Owner) -> Option<u32> {
        let rows = &self.report.usage.processes;
        let of_rank = rows[rows.partition_point(|row| row.owner.rank < rank)..].iter();
        let row = of_rank.take_while(|row| row.owner.rank == rank).find(|row| row.owner.pid == pid)?;
        Some(row.cpus.len() as u32).filter(|&cores| cores > 0)
    }

    /// The whole run. Without MPI that includes the time before its first region or thread.
    pub(super) fn life(&self) -> Coverage {
        match self.report.ranks.is_empty() {
            true => Coverage::of(self.report.account.seconds().max(self.basis.seconds), Part::default()),
            false => self.run(),
        }
    }

    /// How much sooner the run ends if each process saves its time, and the ranks that save most, unless all do. A rank
    /// that waits for another anyway saves the run nothing.
    pub(super) fn saving(&self, saved: &BTreeMap<Owner, f64>) -> (f64, Vec<u32>) {
        let by_rank = saved
            .iter()
            .map(|(&(rank, _), &seconds)| (rank, seconds))
            .into_grouping_map()
            .max_by(|_, a, b| a.total_cmp(b));
        let (ranks, most) = (&self.report.ranks, by_rank.values().copied().fold(0.0, f64::max));
        if ranks.is_empty() {
            return (most, Vec::new());
        }
        let longest = |part: f64| {
            let times =
                ranks.iter().map(|time| time.outside_seconds() - part * by_rank.get(&time.rank).unwrap_or(&0.0));
            times.fold(0.0, f64::max)
        };
        let at_fault =
            by_rank.iter().filter(|(_, seconds)| **seconds > most / 2.0).map(|(&rank, _)| rank).sorted().collect_vec();
        (longest(0.0) - longest(1.0), if at_fault.len() < ranks.len() { at_fault } else { Vec::new() })
    }

    /// Where threads outnumber their cores, some run after others anyway, and even work would save only what is left.
    fn imbalance_of(&self, phase: &PhaseRow, on_core_share: &BTreeMap<Owner, f64>) -> f64 {
        let owner = (phase.rank, phase.pid);
        let turns = f64::from(phase.threads) / f64::from(self.cores_of(owner).unwrap_or(u32::MAX));
        let shortest = phase.mean_seconds * turns * on_core_share.get(&owner).unwrap_or(&1.0);
        if turns > 1.0 { phase.imbalance().min(phase.longest_seconds - shortest).max(0.0) } else { phase.imbalance() }
    }
}

/// A loop is known by its region's line and the lines of its barrier, whatever calls the region.
fn loop_of(phase: &PhaseRow) -> impl Ord + Clone {
    phase.region.first().into_iter().chain(phase.barrier_frames()).map(Frame::source).collect_vec()
}

pub(super) fn imbalances(data: &RunData) -> Vec<Finding> {
    let phases = &data.report.openmp.phases;
    let work = sum_by_key(phases.iter().map(|it| ((it.rank, it.pid), it.mean_seconds * f64::from(it.threads))));
    let on_core =
        work.iter().filter_map(|(&owner, all)| Some((owner, (data.team(owner)?.parallel_seconds / all).min(1.0))));
    let on_core_share = on_core.collect();
    let uneven = phases.iter().filter(|phase| phase.longest_seconds > RATIO * phase.mean_seconds);
    let loops = group_by_key(uneven, |&phase| loop_of(phase)).into_values().collect_vec();
    let lost = |phases: &[&PhaseRow]| {
        sum_by_key(phases.iter().map(|it| ((it.rank, it.pid), data.imbalance_of(it, &on_core_share))))
    };
    let loops = loops.iter().map(|phases| (data.saving(&lost(phases)), phases));
    let loops = loops.sorted_by(|a, b| b.0.0.total_cmp(&a.0.0)).collect_vec();
    let of_loop =
        |((seconds, ranks), phases): &((f64, Vec<u32>), &Vec<&PhaseRow>)| imbalance(data, phases, *seconds, ranks, 1);
    let findings = loops.iter().take(MAX_LOOPS).filter_map(of_loop).collect_vec();
    // A real program loses a little in each of many loops.
    let all = loops.iter().flat_map(|(_, phases)| phases.iter().copied()).collect_vec();
    let of_all = || {
        let (seconds, ranks) = data.saving(&lost(&all));
        let finding = imbalance(data, loops.first()?.1, seconds, &ranks, loops.len())?;
        (finding.share >= 2.0 * MIN_SHARE).then_some(finding)
    };
    if findings.is_empty() { Vec::from_iter(of_all()) } else { findings }
}

/// The phases are those of one loop. The `seconds` may be those of several `loops`, of which this loses most.
fn imbalance(data: &RunData, phases: &[&PhaseRow], seconds: f64, ranks: &[u32], loops: usize) -> Option<Finding> {
    let is_at_fault = |phase: &PhaseRow| ranks.is_empty() || ranks.binary_search(&phase.rank).is_ok();
    let phases = phases.iter().filter(|phase| is_at_fault(phase)).collect_vec();
    let other_ranks = data.report.ranks.len().saturating_sub(ranks.len()).max(1) as f64;
    let worst = phases.iter().max_by(|a, b| a.imbalance().total_cmp(&b.imbalance()))?;
    let others =
        data.report.openmp.phases.iter().filter(|phase| !is_at_fault(phase) && loop_of(phase) == loop_of(worst));
    let processes = phases.iter().map(|phase| (phase.rank, phase.pid)).unique().count() as f64;
    let mean = |part: fn(&PhaseRow) -> f64| phases.iter().map(|phase| part(phase)).sum::<f64>() / processes;
    let by_thread = sum_by_key(phases.iter().flat_map(|phase| (0..).zip(phase.imbalance_seconds.iter().copied())));
    let slowest = largest(by_thread).filter(|(_, lost)| *lost >= USUAL_SHARE * mean(PhaseRow::imbalance) * processes);
    let found = ThreadImbalance {
        barrier: worst.barrier_frames().into(),
        count: total(phases.iter().map(|phase| phase.count)) / processes as u64,
        threads: worst.threads,
        longest_seconds: mean(|phase| phase.longest_seconds),
        mean_seconds: mean(|phase| phase.mean_seconds),
        other_ranks_seconds: others.map(|phase| phase.mean_seconds).sum::<f64>() / other_ranks,
        slowest: slowest.map(|(thread, _)| thread),
        loops,
        caused: None,
    };
    let finding = Finding::new(Evidence::ThreadImbalance(found), seconds, data.life(), MIN_SHARE)?;
    Some(at_region(data, Finding { ranks: ranks.to_vec(), ..finding }, &worst.region, worst.barrier.as_ref()))
}

/// Gives a finding the place of a region or of one of its barriers, and the timeline's longest wait there as its
/// example.
fn at_region(data: &RunData, finding: Finding, region: &CallPath, barrier: Option<&CallPath>) -> Finding {
    let (wait, path) = barrier.map_or((Function::omp_join, region), |path| (Function::omp_barrier, path));
    let finding = data.placed(finding, Some(&Place::of_call(wait, path).into()));
    Finding { place: Place::in_region(region, barrier.map(|path| (Function::omp_barrier, path))).into(), ..finding }
}

/// Where a slow thread is what makes its rank slow, the ranks' imbalance is no finding of its own. The waiting that it
/// causes in MPI then goes with the thread's.
pub(super) fn explain(of_threads: &mut [Finding], of_ranks: Option<Finding>) -> Option<Finding> {
    let of_ranks = of_ranks?;
    let Evidence::Imbalance(imbalance) = &of_ranks.evidence else { return Some(of_ranks) };
    let explains = |it: &&mut Finding| {
        let Evidence::ThreadImbalance(found) = &it.evidence else { return false };
        let is_alone = found.fellows_seconds() < FELLOWS_RATIO * found.other_ranks_seconds;
        is_alone && it.ranks == of_ranks.ranks && it.seconds >= 0.4 * (imbalance.seconds - imbalance.others_seconds)
    };
    match of_threads.iter_mut().find(explains) {
        Some(Finding { evidence: Evidence::ThreadImbalance(found), .. }) => found.caused.clone_from(&imbalance.caused),
        _ => return Some(of_ranks),
    }
    None
}

pub(super) fn serial(data: &RunData) -> Option<Finding> {
    let teams = &data.report.openmp.teams;
    let cores = |team: &TeamRow| team.threads.min(data.cores_of((team.rank, team.pid)).unwrap_or(u32::MAX));
    // What a rank does before `MPI_Init` is no part of the run.
    let early = data.report.account.stacks.iter().filter(|_| !data.report.ranks.is_empty());
    let early = sum_by_key(early.map(|row| ((row.rank, row.pid), row.startup_seconds)));
    let alone = |team: &TeamRow| (team.serial_seconds - early.get(&(team.rank, team.pid)).unwrap_or(&0.0)).max(0.0);
    let saved = teams.iter().map(|team| ((team.rank, team.pid), alone(team) * (1.0 - 1.0 / f64::from(cores(team)))));
    let (seconds, ranks) = data.saving(&saved.collect());
    let team = teams.iter().max_by(|a, b| alone(a).total_cmp(&alone(b)))?;
    let evidence =
        Evidence::Serial { serial_seconds: alone(team), is_lower_limit: false, cores: cores(team), function: None };
    let finding = Finding { ranks, ..Finding::new(evidence, seconds, data.life(), serial::SERIAL_SHARE)? };
    let startup = if data.report.ranks.is_empty() { 0.0 } else { 1.0 };
    Some(serial::with_functions(data, finding, |row| row.serial_seconds - startup * row.startup_seconds))
}

/// Without a core for each thread, a team's start and end take as long as the scheduler likes.
pub(super) fn short_regions(data: &RunData) -> Option<Finding> {
    let has_cores =
        |it: &&PhaseRow| !data.shares_cores && data.cores_of((it.rank, it.pid)).is_none_or(|cores| cores >= it.threads);
    let phases = data.report.openmp.phases.iter().filter(has_cores);
    let (seconds, ranks) = data.saving(&sum_by_key(phases.clone().map(|it| ((it.rank, it.pid), it.overhead_seconds))));
    let overhead = |phases: &[&PhaseRow]| phases.iter().map(|phase| phase.overhead_seconds).sum::<f64>();
    let regions = group_by_key(phases, |&phase| (phase.region.first(), phase.rank, phase.pid)).into_values();
    let phases = regions.max_by(|a, b| overhead(a).total_cmp(&overhead(b)))?;
    let worst = phases.iter().max_by(|a, b| a.overhead_seconds.total_cmp(&b.overhead_seconds))?;
    let evidence = Evidence::ShortRegions {
        count: total(phases.iter().map(|phase| phase.count)),
        has_barriers: phases.iter().any(|phase| phase.barrier.is_some()),
        work_seconds: phases.iter().map(|phase| phase.longest_seconds).sum(),
        overhead_seconds: overhead(&phases),
    };
    let finding = Finding::new(evidence, seconds, data.life(), OVERHEAD_SHARE)?;
    Some(at_region(data, Finding { ranks, ..finding }, &worst.region, None))
}

/// For how long the recorder's threads took a core from the team, all of which may then have waited. `None` if the
/// cores were shared for another reason.
fn displaced_seconds(data: &RunData, team: &TeamRow) -> Option<f64> {
    if !data.shares_cores {
        return Some(0.0);
    }
    let sampled = data.summary(team.rank).filter(|_| machine::is_displaced(data))?.sampled.as_ref()?;
    Some(sampled.preempted.without_setup())
}

/// Tasks and iterations that depend on each other leave all threads with even work, and so do those that are too small.
pub(super) fn other_waits(data: &RunData) -> Option<Finding> {
    let (tables, account) = (&data.report.openmp, &data.report.account);
    let in_openmp = account.time.iter().filter(|row| row.state == ThreadState::OpenMp);
    let in_openmp = sum_by_key(in_openmp.map(|row| ((row.rank, row.pid), row.seconds)));
    let losses = |it: &PhaseRow| f64::from(it.threads) * (it.imbalance() + it.lock_seconds + it.overhead_seconds);
    let explained = sum_by_key(tables.phases.iter().map(|it| ((it.rank, it.pid), losses(it))));
    let left = |team: &TeamRow| {
        let (owner, others) = ((team.rank, team.pid), f64::from(team.threads - 1));
        let for_mpi = others * (team.seconds - team.outside_mpi_seconds);
        let has_cores = data.cores_of(owner).is_none_or(|cores| cores >= team.threads);
        let for_recorder = f64::from(team.threads) * displaced_seconds(data, team)?;
        let seconds = in_openmp.get(&owner)? - explained.get(&owner)? - for_mpi - for_recorder;
        Some(seconds).filter(|&seconds| has_cores && seconds > 0.0)
    };
    let saved =
        tables.teams.iter().filter_map(|team| Some(((team.rank, team.pid), left(team)? / f64::from(team.threads))));
    let (seconds, ranks) = data.saving(&saved.collect());
    let evidence = Evidence::OpenmpWaits { seconds: tables.teams.iter().filter_map(left).reduce(f64::max)? };
    let finding = Finding { ranks, ..Finding::new(evidence, seconds, data.life(), OTHER_WAITS_SHARE)? };
    let is_at_fault = |rank| finding.ranks.is_empty() || finding.ranks.binary_search(&rank).is_ok();
    let regions = tables.regions.iter().filter(|row| !row.of_child && row.threads > 1 && is_at_fault(row.rank));
    let is_in = |row: &&StackRow, region: &CallPath| {
        region.first().is_some_and(|it| row.path.iter().any(|frame| frame.function() == it.function()))
    };
    let waited = |region: &RegionRow| {
        let rows = account
            .stacks
            .iter()
            .filter(|row| row.state == ThreadState::OpenMp && (row.rank, row.pid) == (region.rank, region.pid));
        rows.filter(|row| is_in(row, &region.path))
            .map(|row| row.seconds)
            .sum::<f64>()
            .min(f64::from(region.threads) * region.seconds)
    };
    let longest = regions.k_largest_by(MAX_CANDIDATES, |a, b| a.seconds.total_cmp(&b.seconds));
    let (_, worst) = longest.map(|region| (waited(region), region)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(at_region(data, finding, &worst.path, None))
}

/// How much sooner the run would end without OpenMP's waits for locks, if it has any.
pub(super) fn lock_saving(data: &RunData) -> f64 {
    data.saving(&sum_by_key(data.report.openmp.phases.iter().map(|it| ((it.rank, it.pid), it.lock_seconds)))).0
}

/// Adds POP's factors for threads. `openmp` is the share of their time outside MPI that the teams' threads work.
pub(super) fn efficiency(data: &RunData, of_ranks: Efficiency) -> Efficiency {
    let teams = &data.report.openmp.teams;
    let sum = |part: fn(&TeamRow) -> f64| teams.iter().map(part).sum::<f64>();
    if teams.is_empty() {
        return of_ranks;
    }
    let openmp =
        (sum(|team| team.work_seconds) / sum(|team| f64::from(team.threads) * team.outside_mpi_seconds)).min(1.0);
    let of_mpi = if data.report.ranks.is_empty() { Some(1.0) } else { of_ranks.parallel };
    let serial_share = Some(sum(|team| team.serial_seconds) / sum(|team| team.seconds));
    Efficiency { openmp: Some(openmp), hybrid: of_mpi.map(|of_mpi| of_mpi * openmp), serial_share, ..of_ranks }
}
