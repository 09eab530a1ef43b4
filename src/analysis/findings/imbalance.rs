//! Ranks that compute longer than the others, and hosts whose ranks all do.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::{Case, Evidence, Finding, MIN_SHARE};
use crate::matching::WaitKind;
use crate::report::RunState;
use crate::symbols::CallPath;
use crate::usage::digest::Digest;
use crate::usage::functions::{self, Samples};
use crate::usage::{Phase, ProcessRow};
use crate::waits::{CauseRow, Share};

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
    pub caused: Option<Caused>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Elapsed,
    /// Cores were shared, and the waits for one are left out.
    Unhindered,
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
    let finding = by_timeline(case).or_else(|| by_samples(case))?;
    let Evidence::Imbalance(imbalance) = &finding.evidence else { return Some(finding) };
    Some(match slow_hosts(case, &finding.ranks) {
        Some(hosts) => Finding { evidence: Evidence::SlowHost(imbalance.clone(), hosts), ..finding },
        None => finding,
    })
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

/// The share of a rank's time outside MPI in which it was not waiting for a core.
fn unhindered(digest: &Digest) -> Option<f64> {
    let sampled = digest.sampled.as_ref()?;
    let own = digest.cpu()?.of(Phase::Compute) + sampled.blocked.of(Phase::Compute);
    Some(if own > 0.0 { own / (own + sampled.preempted.of(Phase::Compute)) } else { 1.0 })
}

fn by_timeline(case: &Case) -> Option<Finding> {
    let tables = &case.report.waiting;
    if tables.shares.len() < 2 || tables.shares.iter().any(|share| share.hides_calls) {
        return None;
    }
    let factors: BTreeMap<u32, f64> =
        case.digests.iter().filter_map(|digest| Some((digest.owner.rank, unhindered(digest)?))).collect();
    let is_corrected = tables.shares.iter().all(|share| factors.contains_key(&share.rank));
    let work = |share: &Share| {
        (share.useful_seconds - share.stalled_seconds).max(0.0) * if is_corrected { factors[&share.rank] } else { 1.0 }
    };
    let (most, even) = (tables.shares.iter().map(work).fold(0.0, f64::max), mean(tables.shares.iter().map(work)));
    let (heavy, light): (Vec<&Share>, Vec<&Share>) =
        tables.shares.iter().partition(|share| work(share) > (most + even) / 2.0);
    let [seconds, others_seconds] = [&heavy, &light].map(|shares| mean(shares.iter().copied().map(work)));
    let ratio = match (case.shares_cores, is_corrected) {
        (false, _) => RATIO,
        (true, true) => RATIO_ON_SHARED_CORES,
        (true, false) => RATIO_IF_UNSAMPLED,
    };
    let [ranks, others] = [&heavy, &light].map(|shares| shares.iter().map(|share| share.rank).collect::<Vec<_>>());
    let is_heavy = |rank: u32| ranks.binary_search(&rank).is_ok();
    let for_them = tables.waits.iter().filter(|row| row.caused_by.is_some_and(is_heavy));
    if seconds <= ratio * others_seconds || !case.is_typical(for_them.map(|row| row.count)) {
        return None;
    }

    let is_work =
        |row: &&CauseRow| is_heavy(row.rank) && matches!(row.place.region.phase, Phase::Compute | Phase::Pthread);
    let causes: Vec<_> = tables.causes.iter().filter(is_work).collect();
    // Less work would also mean less waiting for a core.
    let slowdown = mean(heavy.iter().map(|share| share.useful_seconds - share.stalled_seconds)) / seconds;
    let (caused, gain) = (causes.iter().map(|row| row.seconds).sum::<f64>(), (most - even) * slowdown);
    // What the trace lacks may be slower still. Then these ranks would be waiting too.
    let in_mpi = mean(heavy.iter().map(|share| share.waiting_seconds + share.other_mpi_seconds));
    if !case.basis.is_whole && (caused < gain / 2.0 || in_mpi > gain / 2.0) {
        return None;
    }
    let caused = (caused >= gain / 10.0).then(|| caused_by(case, &causes, &light));
    let measure = if case.shares_cores && is_corrected { Measure::Unhindered } else { Measure::Elapsed };
    let imbalance = Imbalance { seconds, others_seconds, others, measure, caused };
    let finding = case.finding(Evidence::Imbalance(imbalance), gain, case.basis.window_seconds, MIN_SHARE)?;
    Some(locate(case, Finding { ranks: ranks.clone(), ..finding }, &causes))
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
    let (heavy, all) = (finding.ranks.len() as f64, case.report.waiting.shares.len() as f64);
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

/// Samples go on where the timeline does not. Until the ranks end, their last checkpoints are of different times.
fn by_samples(case: &Case) -> Option<Finding> {
    let (report, basis) = (case.report, case.basis);
    let has_timeline = basis.is_whole && !basis.is_cut_short && !report.waiting.shares.is_empty();
    let hides_calls = report.waiting.shares.iter().any(|share| share.hides_calls);
    if has_timeline
        || hides_calls
        || report.run.setting.focus.limits_time()
        || report.run.state != RunState::Finished
        || !report.run.complete
    {
        return None;
    }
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
