//! Ranks that compute longer than the others, and hosts whose ranks all do.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_schema::usage::KernelGroup;

use super::{Case, Evidence, Finding, MIN_SHARE, Split, mean};
use crate::matching::WaitKind;
use crate::report::{RankTime, RunState};
use crate::symbols::CallPath;
use crate::usage::functions::{self, Samples};
use crate::usage::{Phase, ProcessRow};
use crate::waits::{CauseRow, Place, Share};

/// How many times as long as the others a rank must compute. Sharing cores blurs that, the more so if nothing says how
/// long each rank was kept from one.
const RATIO: f64 = 1.15;
const RATIO_ON_SHARED_CORES: f64 = 1.4;
const RATIO_IF_UNSAMPLED: f64 = 2.5;
/// The regions that make so much of the waiting are searched for functions.
const BULK: f64 = 0.9;

#[derive(Clone, Debug, PartialEq)]
pub struct Imbalance {
    /// The mean time outside MPI of the ranks at fault, and of the others.
    pub seconds: f64,
    pub others_seconds: f64,
    pub others: Vec<u32>,
    pub measure: Measure,
    /// The part of the difference in which they were asleep or doing I/O, if that is half of it or more.
    pub blocked_seconds: Option<f64>,
    pub caused: Option<Caused>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Measure {
    Elapsed,
    /// Cores were shared, and the waits for one are left out. With them, the ranks at fault took so long.
    Unhindered {
        elapsed_seconds: f64,
    },
    /// CPU time by samples, for want of a timeline.
    Sampled,
}

/// Summed over ranks.
#[derive(Clone, Debug, PartialEq)]
pub struct Caused {
    pub all_seconds: f64,
    pub direct_seconds: f64,
    pub indirect_seconds: f64,
    /// The ranks that pass on the most, in order.
    pub through: Vec<u32>,
    /// Where the others wait longest.
    pub victims: Option<(WaitKind, &'static str, CallPath)>,
}

pub(super) fn finding(case: &Case) -> Option<Finding> {
    let finding = by_timeline(case).or_else(|| without_timeline(case))?;
    let Evidence::Imbalance(imbalance) = &finding.evidence else { return Some(finding) };
    Some(match slow_hosts(case, &finding.ranks) {
        Some(hosts) => Finding { evidence: Evidence::SlowHost(imbalance.clone(), hosts), ..finding },
        None => finding,
    })
}

/// `is_corrected` says that the waits for a core were taken out of the times.
fn is_uneven(case: &Case, split: &Split, is_corrected: bool) -> bool {
    let ratio = match (case.shares_cores, is_corrected) {
        (false, _) => RATIO,
        (true, true) => RATIO_ON_SHARED_CORES,
        (true, false) => RATIO_IF_UNSAMPLED,
    };
    !split.light.is_empty() && split.seconds > ratio * split.others_seconds
}

/// As [`Imbalance::blocked_seconds`]. It is known only for the whole run.
fn blocked(case: &Case, split: &Split) -> Option<f64> {
    let [heavy, light] = [&split.heavy, &split.light].map(|ranks| {
        let each = ranks.iter().map(|&rank| Some(case.digest(rank)?.sampled.as_ref()?.first_blocked));
        each.collect::<Option<Vec<_>>>().map(|each| mean(each.into_iter()))
    });
    let (blocked, difference) = (heavy? - light?, split.seconds - split.others_seconds);
    let is_all = !case.basis.is_cut_short && !case.report.run.setting.focus.limits_time();
    (is_all && blocked >= difference / 2.0).then_some(blocked.min(difference))
}

fn by_timeline(case: &Case) -> Option<Finding> {
    let (tables, shares) = (&case.report.waiting, &case.basis.shares);
    if shares.len() < 2 || shares.iter().any(|share| share.hides_calls) {
        return None;
    }
    let factors: Option<Vec<f64>> = shares.iter().map(|share| case.digest(share.rank)?.unhindered()).collect();
    let elapsed = |share: &Share| (share.useful_seconds - share.stalled_seconds).max(0.0);
    let factor = |at: usize| factors.as_ref().map_or(1.0, |factors| factors[at]);
    let work = shares.iter().enumerate().map(|(at, share)| (share.rank, elapsed(share) * factor(at)));
    let split = Split::of(&work.collect_vec());
    let is_heavy = |rank: u32| split.heavy.binary_search(&rank).is_ok();
    let for_them = tables.waits.iter().filter(|row| row.caused_by.is_some_and(is_heavy));
    if !is_uneven(case, &split, factors.is_some()) || !case.is_typical(for_them.map(|row| row.count)) {
        return None;
    }

    let (heavy, light): (Vec<&Share>, Vec<&Share>) = shares.iter().partition(|share| is_heavy(share.rank));
    // Less work would also mean less waiting for a core.
    let elapsed_seconds = mean(heavy.iter().copied().map(elapsed));
    let gain = split.excess * elapsed_seconds / split.seconds;
    // What the trace lacks may be slower still. Then these ranks would be waiting too.
    let in_mpi = |side: &[&Share]| mean(side.iter().map(|share| share.waiting_seconds + share.other_mpi_seconds));
    if !tables.is_whole && (in_mpi(&light) < gain / 2.0 || in_mpi(&heavy) > gain / 2.0) {
        return None;
    }
    let is_work =
        |row: &&CauseRow| is_heavy(row.rank) && matches!(row.place.region.phase, Phase::Compute | Phase::Pthread);
    let causes: Vec<_> = tables.causes.iter().filter(is_work).collect();
    let has_victims = causes.iter().map(|row| row.seconds).sum::<f64>() >= gain / 10.0;
    let is_corrected = case.shares_cores && factors.is_some();
    let imbalance = Imbalance {
        measure: if is_corrected { Measure::Unhindered { elapsed_seconds } } else { Measure::Elapsed },
        caused: has_victims.then(|| caused_by(case, &causes, &light)),
        ..Imbalance::of(case, &split)
    };
    let finding = case.finding(Evidence::Imbalance(imbalance), gain, case.basis.window_seconds, MIN_SHARE)?;
    Some(locate(case, Finding { ranks: split.heavy, ..finding }, &causes))
}

impl Imbalance {
    fn of(case: &Case, split: &Split) -> Self {
        let (&Split { seconds, others_seconds, .. }, others) = (split, split.light.clone());
        let blocked_seconds = blocked(case, split);
        Self { seconds, others_seconds, others, measure: Measure::Elapsed, blocked_seconds, caused: None }
    }
}

fn caused_by(case: &Case, causes: &[&CauseRow], light: &[&Share]) -> Caused {
    let waits = &case.report.waiting.waits;
    let direct_seconds: f64 = causes.iter().map(|row| row.direct_seconds).sum();
    let indirect_seconds = (causes.iter().map(|row| row.seconds).sum::<f64>() - direct_seconds).max(0.0);
    let most = light.iter().map(|share| share.relayed_seconds).fold(0.0, f64::max);
    let through = light.iter().filter(|share| share.relayed_seconds > most / 4.0).map(|share| share.rank).collect();
    let mut places = BTreeMap::<_, f64>::new();
    for row in waits.iter().filter(|row| light.binary_search_by_key(&row.rank, |share| share.rank).is_ok()) {
        *places.entry((row.kind, row.function, &row.path)).or_default() += row.seconds;
    }
    let victims = places.into_iter().max_by(|a, b| a.1.total_cmp(&b.1));
    let victims = victims.map(|((kind, function, path), _)| (kind, function, path.clone()));
    Caused {
        all_seconds: waits.iter().map(|row| row.seconds).sum(),
        direct_seconds,
        indirect_seconds,
        through,
        victims,
    }
}

/// Finds the extra work: where the waiting began, or else where these ranks spend the most beyond the others.
fn locate(case: &Case, finding: Finding, causes: &[&CauseRow]) -> Finding {
    let is_heavy = |rank: u32| finding.ranks.binary_search(&rank).is_ok();
    let (heavy, all) = (finding.ranks.len() as f64, case.basis.shares.len() as f64);
    let has_victims = matches!(&finding.evidence, Evidence::Imbalance(imbalance) if imbalance.caused.is_some());
    let mut extra = BTreeMap::new();
    if has_victims {
        causes.iter().for_each(|row| *extra.entry(&row.place).or_insert(0.0) += row.seconds);
    } else {
        for visit in case.basis.visits.iter().filter(|visit| visit.place.region.phase == Phase::Compute) {
            let weight = if is_heavy(visit.rank) { 1.0 / heavy } else { -1.0 / (all - heavy) };
            *extra.entry(&visit.place).or_insert(0.0) += weight * visit.seconds;
        }
    }
    let places = extra.into_iter().filter(|&(_, seconds)| seconds > 0.0).sorted_by(|a, b| b.1.total_cmp(&a.1));
    let places: Vec<_> = places.collect();
    let mut left = BULK * places.iter().map(|(_, seconds)| seconds).sum::<f64>();
    let bulk = places.iter().take_while_inclusive(|(_, seconds)| {
        left -= seconds;
        left > 0.0
    });
    let regions: Vec<_> = bulk.map(|(place, _)| &place.region).unique().collect();
    let functions = Samples::of(&case.report.usage).excess(&finding.ranks, &regions);
    let there = |place: &Arc<_>| {
        let visits = case.basis.visits.iter().filter(|visit| is_heavy(visit.rank) && Arc::ptr_eq(&visit.place, place));
        visits.max_by(|a, b| a.seconds.total_cmp(&b.seconds))
    };
    match places.first().and_then(|(place, _)| there(place)) {
        Some(visit) => Finding { functions, ..finding }.at(visit),
        None => finding,
    }
}

/// Samples and totals go on where the timeline does not. Until the ranks end, their last checkpoints are of different
/// times.
fn without_timeline(case: &Case) -> Option<Finding> {
    let (report, basis) = (case.report, case.basis);
    let has_timeline = report.waiting.is_whole && !basis.is_cut_short && !basis.shares.is_empty();
    let hides_calls = basis.shares.iter().any(|share| share.hides_calls);
    if has_timeline
        || hides_calls
        || report.run.setting.focus.limits_time()
        || report.run.state != RunState::Finished
        || !report.run.complete
    {
        return None;
    }
    by_samples(case).or_else(|| by_sleep(case)).or_else(|| by_clock(case))
}

fn of_totals(case: &Case, split: Split, imbalance: Imbalance) -> Option<Finding> {
    let finding = case.finding(Evidence::Imbalance(imbalance), split.excess, case.report.run.seconds, MIN_SHARE)?;
    Some(Finding { ranks: split.heavy, ..finding })
}

/// No sample falls in sleep or I/O, but every context switch is timed.
fn by_sleep(case: &Case) -> Option<Finding> {
    let work = case.report.ranks.iter().map(|time| {
        let digest = case.digest(time.rank)?;
        Some((time.rank, digest.cpu()?.of(Phase::Compute) + digest.sampled.as_ref()?.first_blocked))
    });
    let split = Some(Split::of(&work.collect::<Option<Vec<_>>>()?)).filter(|split| is_uneven(case, split, true))?;
    let imbalance = Some(Imbalance::of(case, &split)).filter(|found| found.blocked_seconds.is_some())?;
    let mut extra = BTreeMap::new();
    for row in case.report.usage.kernel.iter().filter(|row| row.group == KernelGroup::Blocked && !row.owner.of_child) {
        if row.thread == Some(0) && row.region.phase == Phase::Compute {
            let is_heavy = split.heavy.binary_search(&row.owner.rank).is_ok();
            let weight = if is_heavy { 1.0 / split.heavy.len() as f64 } else { -1.0 / split.light.len() as f64 };
            *extra.entry(&row.region).or_insert(0.0) += weight * row.seconds.unwrap_or(0.0);
        }
    }
    let region = extra.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?.0.clone();
    Some(Finding { place: Arc::new(Place { region, ..Place::default() }), ..of_totals(case, split, imbalance)? })
}

/// For want of samples. The totals do not say what a rank did between polls, or which of its threads was in MPI.
fn by_clock(case: &Case) -> Option<Finding> {
    let (ranks, setting) = (&case.report.ranks, &case.report.run.setting);
    let polls = |time: &RankTime| time.polling_seconds > MIN_SHARE * time.outside_seconds();
    if case.digests.iter().any(|digest| digest.sampled.is_some())
        || setting.threaded_ranks
        || setting.library.is_none()
        || ranks.iter().any(polls)
    {
        return None;
    }
    let work = ranks.iter().map(|time| (time.rank, time.outside_seconds())).collect_vec();
    let split = Some(Split::of(&work)).filter(|split| is_uneven(case, split, false))?;
    let imbalance = Imbalance::of(case, &split);
    of_totals(case, split, imbalance)
}

fn by_samples(case: &Case) -> Option<Finding> {
    let report = case.report;
    let found = functions::imbalance(
        &report.usage,
        &case.digests,
        &functions::in_computation(&report.usage),
        report.run.seconds,
    )?;
    let others: Vec<_> =
        case.digests.iter().map(|digest| digest.owner.rank).filter(|&rank| rank != found.rank).collect();
    let gain = (found.seconds - found.others_seconds) * others.len() as f64 / (others.len() + 1) as f64;
    let imbalance = Imbalance {
        seconds: found.seconds,
        others_seconds: found.others_seconds,
        others,
        measure: Measure::Sampled,
        blocked_seconds: None,
        caused: None,
    };
    let finding = case.finding(Evidence::Imbalance(imbalance), gain, report.run.seconds, MIN_SHARE)?;
    Some(Finding { ranks: vec![found.rank], functions: found.parts, ..finding })
}

/// The hosts of these ranks, if they have no others and the work seems equal. Counted instructions show that; without
/// them, it takes that several ranks of each of a minority of hosts are slow together.
fn slow_hosts(case: &Case, ranks: &[u32]) -> Option<Vec<String>> {
    let is_heavy = |rank: u32| ranks.binary_search(&rank).is_ok();
    let mut hosts = BTreeMap::<&str, Vec<&ProcessRow>>::new();
    for row in case.report.usage.processes.iter().filter(|row| !row.owner.of_child) {
        hosts.entry(&row.host).or_default().push(row);
    }
    let slow: Vec<_> = hosts.iter().filter(|(_, rows)| rows.iter().all(|row| is_heavy(row.owner.rank))).collect();
    let instructions = |heavy: bool| {
        let digests = case.digests.iter().filter(|digest| is_heavy(digest.owner.rank) == heavy);
        mean(digests.filter_map(|digest| Some(digest.counts.get("instructions")?.of(Phase::Compute))))
    };
    let is_equal_work = match [true, false].map(instructions) {
        [heavy, light] if heavy > 0.0 && light > 0.0 => heavy < 1.05 * light,
        _ => slow.iter().all(|(_, rows)| rows.len() > 1) && 2 * slow.len() <= hosts.len(),
    };
    let has_all = slow.iter().map(|(_, rows)| rows.len()).sum::<usize>() == ranks.len();
    (has_all && is_equal_work).then(|| slow.iter().map(|(host, _)| (**host).to_owned()).collect())
}
