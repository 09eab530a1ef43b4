//! Ranks that compute longer than the others, and hosts whose ranks all do.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_symbols::CallPath;
use ranktrace_trace::matching::WaitKind;

use super::activity::{Amounts, Reason, Thread};
use super::{Case, Evidence, Finding, MIN_SHARE, Span, Split, mean};
use crate::report::RankTime;
use crate::usage::functions::{self, Samples};
use crate::usage::{Phase, ProcessRow};
use crate::waits::{CauseRow, Part, Place, Share};

/// How many times as long as the others a rank must compute. Sharing cores blurs that, the more so if nothing says how
/// long each rank was kept from one.
const RATIO: f64 = 1.15;
const RATIO_ON_SHARED_CORES: f64 = 1.4;
const RATIO_IF_UNSAMPLED: f64 = 2.5;

#[derive(Clone, Debug, PartialEq)]
pub struct Imbalance {
    /// The mean time outside MPI of the ranks at fault, and of the others.
    pub seconds: f64,
    pub others_seconds: f64,
    pub others: Vec<u32>,
    pub measure: Measure,
    /// The parts of the difference that may not be work, the largest first, if they make half of it or more.
    pub unseen: Vec<(Reason, f64)>,
    /// How much of the extra time lies at the finding's place, from 0 to 1.
    pub share_there: f64,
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
    let finding = by_timeline(case).filter(|found| totals_agree(case, &found.ranks));
    let finding = finding.or_else(|| after_timeline(case)).or_else(|| without_timeline(case))?;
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

/// As [`Imbalance::unseen`]. Samples are of the whole run, so for the part that a cut timeline covers, or leaves out,
/// they give only the proportions.
fn unseen(case: &Case, split: &Split, measure: Measure) -> Option<Vec<(Reason, f64)>> {
    let of_rank = |rank: &u32| {
        let group = case.group(*rank)?;
        if measure != Measure::Sampled {
            return group.main_thread().map(|thread| (thread.unseen, thread.outside()));
        }
        let mut amounts = Amounts::default();
        group.threads.iter().for_each(|thread| amounts += thread.unseen);
        amounts.set(Reason::Asleep, 0.0);
        Some((amounts, group.threads.iter().map(|thread| thread.running).sum()))
    };
    let [heavy, light] = [&split.heavy, &split.light].map(|side| side.iter().map(of_rank).collect::<Option<Vec<_>>>());
    let (heavy, light) = heavy.zip(light).filter(|_| !case.report.run.setting.focus.limits_time())?;
    let extra =
        |amount: &dyn Fn(&(Amounts, f64)) -> f64| mean(heavy.iter().map(amount)) - mean(light.iter().map(amount));
    let difference = split.seconds - split.others_seconds;
    let sampled = if case.basis.is_cut_short { extra(&|(_, outside)| *outside) } else { difference };
    let parts = Reason::ALL.map(|reason| (reason, extra(&|(amounts, _)| amounts.of(reason)) / sampled));
    let parts =
        parts.into_iter().filter(|(_, share)| *share >= 0.1).sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
    let all: f64 = parts.iter().map(|(_, share)| share).sum();
    let seconds = parts.into_iter().map(|(reason, share)| (reason, difference * share / all.max(1.0)));
    (sampled > 0.0 && all >= 0.5).then(|| seconds.collect())
}

/// Takes the waits for a core out of each rank's time, if all ranks were sampled. Also says whether it did.
fn unhindered(case: &Case, elapsed: &[(u32, f64)]) -> (Split, bool) {
    let own = elapsed.iter().map(|&(rank, seconds)| Some((rank, seconds * case.digest(rank)?.unhindered()?)));
    let own = own.collect::<Option<Vec<_>>>();
    (Split::of(own.as_deref().unwrap_or(elapsed)), own.is_some())
}

/// The ranks at fault, their imbalance, and the saving. `None` if the times outside MPI are even.
fn uneven(case: &Case, elapsed: &[(u32, f64)]) -> Option<(Split, Imbalance, f64)> {
    let (split, is_corrected) = unhindered(case, elapsed);
    if !is_uneven(case, &split, is_corrected) {
        return None;
    }
    let heavy = elapsed.iter().filter(|(rank, _)| split.heavy.binary_search(rank).is_ok());
    let elapsed_seconds = mean(heavy.map(|&(_, seconds)| seconds));
    let measure =
        if case.shares_cores && is_corrected { Measure::Unhindered { elapsed_seconds } } else { Measure::Elapsed };
    // Less work would also mean less waiting for a core.
    let (imbalance, gain) = (Imbalance::of(case, &split, measure), split.excess * elapsed_seconds / split.seconds);
    Some((split, imbalance, gain))
}

/// Whether some of the ranks that a cut timeline blames are also overloaded over the whole run, as far as that is known.
fn totals_agree(case: &Case, ranks: &[u32]) -> bool {
    if !case.basis.is_cut_short || !case.has_final_totals() {
        return true;
    }
    let split = match case.exact_totals() {
        Some(totals) => Some(unhindered(case, &totals.iter().map(|it| (it.rank, it.own())).collect_vec()).0),
        None => sampled_split(case),
    };
    split.is_none_or(|split| {
        split.seconds > RATIO * split.others_seconds && split.heavy.iter().any(|rank| ranks.binary_search(rank).is_ok())
    })
}

/// By the time that each rank's main thread ran or slept between calls.
fn sampled_split(case: &Case) -> Option<Split> {
    let work = case.report.ranks.iter().map(|time| Some((time.rank, case.group(time.rank)?.main_thread()?.outside())));
    Some(Split::of(&work.collect::<Option<Vec<_>>>()?))
}

/// The totals less what a cut timeline shows are the rest of the run.
fn after_timeline(case: &Case) -> Option<Finding> {
    let (basis, totals) = (case.basis, case.exact_totals()?);
    let [start, end] = basis.bounds;
    // The totals also hold what was done in pauses before the cut.
    if end - start > (1.0 + MIN_SHARE) * basis.window_seconds || basis.shares.iter().any(|share| share.hides_calls) {
        return None;
    }
    let rest =
        totals.iter().zip(&basis.shares).map(|(all, share)| (all.rank, (all.own() - share.own_seconds()).max(0.0)));
    let (split, imbalance, gain) = uneven(case, &rest.collect_vec())?;
    let (place, share_there) = foremost(sampled_excess(case, &split)).unzip();
    let imbalance = Imbalance { share_there: share_there.unwrap_or(0.0), ..imbalance };
    // The remaining work that the timeline knows is not this part's. The gain leaves the mean rank's work in any case.
    let span = Span::of(basis.seconds - end, Part::between([end, basis.seconds]));
    let finding = Finding::new(Evidence::Imbalance(imbalance), gain, span, MIN_SHARE * basis.seconds / span.seconds)?;
    Some(located(case, Finding { ranks: split.heavy, ..finding }, place))
}

fn by_timeline(case: &Case) -> Option<Finding> {
    let (tables, shares) = (&case.report.waiting, &case.basis.shares);
    if shares.len() < 2 || shares.iter().any(|share| share.hides_calls) {
        return None;
    }
    let elapsed = shares.iter().map(|share| (share.rank, share.own_seconds())).collect_vec();
    let (split, imbalance, gain) = uneven(case, &elapsed)?;
    let is_heavy = |rank: u32| split.heavy.binary_search(&rank).is_ok();
    let for_them = tables.waits.iter().filter(|row| row.caused_by.is_some_and(is_heavy));
    if !case.is_typical(for_them.map(|row| row.count)) {
        return None;
    }

    let (heavy, light): (Vec<&Share>, Vec<&Share>) = shares.iter().partition(|share| is_heavy(share.rank));
    // What the trace lacks may be slower still. Then these ranks would be waiting too.
    let in_mpi = |side: &[&Share]| mean(side.iter().map(|share| share.waiting_seconds + share.other_mpi_seconds));
    if !tables.is_whole && (in_mpi(&light) < gain / 2.0 || in_mpi(&heavy) > gain / 2.0) {
        return None;
    }
    let is_work =
        |row: &&CauseRow| is_heavy(row.rank) && matches!(row.place.region.phase, Phase::Compute | Phase::Pthread);
    let causes: Vec<_> = tables.causes.iter().filter(is_work).collect();
    let has_victims = causes.iter().map(|row| row.seconds).sum::<f64>() >= gain / 10.0;
    // The extra work is where the waiting began, or else where these ranks spend the most beyond the others.
    let extra = match has_victims {
        true => foremost(causes.iter().map(|row| (&row.place, row.seconds))),
        false => {
            let visits = case.basis.visits.iter().filter(|visit| visit.place.region.phase == Phase::Compute);
            foremost(visits.map(|visit| (&visit.place, split.weight(visit.rank) * visit.seconds)))
        }
    };
    let (place, share_there) = extra.unzip();
    let caused = has_victims.then(|| caused_by(case, &causes, &light));
    let imbalance = Imbalance { caused, share_there: share_there.unwrap_or(0.0), ..imbalance };
    let finding = case.finding(Evidence::Imbalance(imbalance), gain, case.window(), MIN_SHARE)?;
    Some(located(case, Finding { ranks: split.heavy, ..finding }, place))
}

impl Imbalance {
    fn of(case: &Case, split: &Split, measure: Measure) -> Self {
        let (&Split { seconds, others_seconds, .. }, others) = (split, split.light.clone());
        let unseen = unseen(case, split, measure).unwrap_or_default();
        Self { seconds, others_seconds, others, measure, unseen, share_there: 0.0, caused: None }
    }

    /// The seconds of [`Imbalance::unseen`] that have this reason.
    pub fn unseen_for(&self, reason: Reason) -> f64 {
        self.unseen.iter().find(|part| part.0 == reason).map_or(0.0, |part| part.1)
    }
}

impl Split {
    /// A sum over ranks with these weights is the heavy ranks' mean less the others'.
    fn weight(&self, rank: u32) -> f64 {
        match self.heavy.binary_search(&rank) {
            Ok(_) => 1.0 / self.heavy.len() as f64,
            Err(_) => -1.0 / self.light.len() as f64,
        }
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

/// The place whose amounts sum highest, and its share of the sums that are positive.
fn foremost<'a>(amounts: impl Iterator<Item = (&'a Arc<Place>, f64)>) -> Option<(&'a Arc<Place>, f64)> {
    let mut sums = BTreeMap::new();
    amounts.for_each(|(place, seconds)| *sums.entry(place).or_insert(0.0) += seconds);
    sums.retain(|_, seconds| *seconds > 0.0);
    let (&place, most) = sums.iter().rev().max_by(|a, b| a.1.total_cmp(b.1))?;
    Some((place, most / sums.values().sum::<f64>()))
}

/// What the main threads of the heavy ranks ran or slept beyond the others', over the whole run.
fn sampled_excess<'a>(case: &Case<'a>, split: &Split) -> impl Iterator<Item = (&'a Arc<Place>, f64)> {
    let rows = case.groups.iter().filter_map(|group| group.main_thread()).flat_map(Thread::computation);
    rows.map(|row| (&row.place, split.weight(row.owner.rank) * (row.running_seconds() + row.blocked_seconds)))
}

/// Gives the finding its place, and the functions that ran longer at that place alone.
fn located(case: &Case, finding: Finding, place: Option<&Arc<Place>>) -> Finding {
    let Some(place) = place else { return finding };
    let functions = match case.report.run.setting.focus.limits_time() {
        true => Vec::new(),
        false => Samples::of(&case.report.usage).excess(&finding.ranks, place),
    };
    case.placed(Finding { functions, ..finding }, place)
}

/// Samples and totals go on where the timeline does not.
fn without_timeline(case: &Case) -> Option<Finding> {
    let (report, basis) = (case.report, case.basis);
    let has_timeline = report.waiting.is_whole && !basis.is_cut_short && !basis.shares.is_empty();
    if has_timeline || basis.shares.iter().any(|share| share.hides_calls) || !case.has_final_totals() {
        return None;
    }
    by_samples(case).or_else(|| by_sleep(case)).or_else(|| by_clock(case))
}

fn of_totals(case: &Case, split: Split, imbalance: Imbalance) -> Option<Finding> {
    let finding = case.finding(Evidence::Imbalance(imbalance), split.excess, case.run(), MIN_SHARE)?;
    Some(Finding { ranks: split.heavy, ..finding })
}

/// No sample falls in sleep or I/O, but every context switch is timed.
fn by_sleep(case: &Case) -> Option<Finding> {
    let split = sampled_split(case).filter(|split| is_uneven(case, split, true))?;
    let imbalance = Imbalance::of(case, &split, Measure::Elapsed);
    let (place, share_there) = foremost(sampled_excess(case, &split)).filter(|_| !imbalance.unseen.is_empty())?;
    Some(located(case, of_totals(case, split, Imbalance { share_there, ..imbalance })?, Some(place)))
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
    let work = ranks
        .iter()
        .map(|time| (time.rank, (time.outside_seconds() - case.suspended_outside(time.rank)).max(0.0)))
        .collect_vec();
    let split = Some(Split::of(&work)).filter(|split| is_uneven(case, split, false))?;
    let imbalance = Imbalance::of(case, &split, Measure::Elapsed);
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
    let light = case.digests.iter().map(|digest| digest.owner.rank).filter(|&rank| rank != found.rank).collect_vec();
    let excess = (found.seconds - found.others_seconds) * light.len() as f64 / (light.len() + 1) as f64;
    let split =
        Split { heavy: vec![found.rank], light, seconds: found.seconds, others_seconds: found.others_seconds, excess };
    let imbalance = Imbalance::of(case, &split, Measure::Sampled);
    Some(Finding { functions: found.parts, ..of_totals(case, split, imbalance)? })
}

/// The hosts of these ranks, if they have no others and the work seems equal. Instructions that were read at each
/// call show that. Without them, it takes that several ranks of each of a minority of hosts are slow together.
fn slow_hosts(case: &Case, ranks: &[u32]) -> Option<Vec<String>> {
    let is_heavy = |rank: u32| ranks.binary_search(&rank).is_ok();
    let mut hosts = BTreeMap::<&str, Vec<&ProcessRow>>::new();
    for row in case.report.usage.processes.iter().filter(|row| !row.owner.of_child) {
        hosts.entry(&row.host).or_default().push(row);
    }
    let slow: Vec<_> = hosts.iter().filter(|(_, rows)| rows.iter().all(|row| is_heavy(row.owner.rank))).collect();
    let instructions = |heavy: bool| {
        let digests = case.digests.iter().filter(|digest| is_heavy(digest.owner.rank) == heavy);
        mean(digests.filter_map(|digest| digest.exact_count(Phase::Compute, "instructions")))
    };
    let is_equal_work = match [true, false].map(instructions) {
        [heavy, light] if heavy > 0.0 && light > 0.0 => heavy < 1.05 * light,
        _ => slow.iter().all(|(_, rows)| rows.len() > 1) && 2 * slow.len() <= hosts.len(),
    };
    let has_all = slow.iter().map(|(_, rows)| rows.len()).sum::<usize>() == ranks.len();
    (has_all && is_equal_work).then(|| slow.iter().map(|(host, _)| (**host).to_owned()).collect())
}
