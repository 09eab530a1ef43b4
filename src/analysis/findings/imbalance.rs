//! Ranks that compute longer than the others, and hosts whose ranks all do. One rule, [`is_uneven`], judges the ranks'
//! times, whether they come from the timeline, the totals or the samples.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use strum::VariantArray;

use super::activity::{ByReason, ThreadSamples};
use super::pace::Instructions;
use super::{Coverage, LoadSplit, MIN_SHARE, RunData, mean};
use crate::place::{Phase, Place};
use crate::report::{Caused, Evidence, Finding, Imbalance, Measure, RankTime, Reason};
use crate::sums::{group_by_key, largest, largest_sum, sum_by_key};
use crate::usage::functions::{Excess, SamplesByPlace};
use crate::waits::{CauseRow, Part, Share};

/// The heavy ranks must compute this many times as long as the others. Shared cores blur the times, and more so if no
/// samples say how long each rank waited for a core.
pub(super) const RATIO: f64 = 1.15;
const RATIO_ON_SHARED_CORES: f64 = 1.4;
const RATIO_IF_UNSAMPLED: f64 = 2.5;
/// Ranks that run at most this many times as many instructions as the others have equal work.
const EQUAL_WORK: f64 = 1.05;
/// A part of a time that may not be work is mentioned from this share on.
const NOTICEABLE: f64 = 0.1;

pub(super) fn finding(data: &RunData) -> Option<Finding> {
    if data.report.run.setting.is_torchrun() {
        return by_cpu_samples(data);
    }
    let finding = by_timeline(data).filter(|found| totals_agree(data, &found.ranks));
    let finding = finding.or_else(|| after_timeline(data)).or_else(|| without_timeline(data))?;
    Some(of_ranks_or_hosts(data, finding))
}

/// Turns an imbalance into a slow host, if it seems to be one.
pub(super) fn of_ranks_or_hosts(data: &RunData, finding: Finding) -> Finding {
    let Evidence::Imbalance(imbalance) = &finding.evidence else { return finding };
    match slow_hosts(data, &finding.ranks) {
        Some(hosts) => Finding { evidence: Evidence::SlowHost(imbalance.clone(), hosts), ..finding },
        None => finding,
    }
}

/// The rule for load imbalance. `is_corrected` says that the waits for a core were taken out of the times.
fn is_uneven(data: &RunData, split: &LoadSplit, is_corrected: bool) -> bool {
    let ratio = match (data.shares_cores, is_corrected) {
        (false, _) => RATIO,
        (true, true) => RATIO_ON_SHARED_CORES,
        (true, false) => RATIO_IF_UNSAMPLED,
    };
    !split.light.is_empty() && split.seconds > ratio * split.others_seconds
}

/// Computes [`Imbalance::unseen`]. Samples are of the whole run, so if the timeline is cut they give only the
/// proportions.
fn unseen(data: &RunData, split: &LoadSplit, measure: Measure) -> Option<Vec<(Reason, f64)>> {
    let of_rank = |rank: &u32| {
        let samples = data.samples(*rank)?;
        if measure != Measure::Sampled {
            return samples.main_thread().map(|thread| (thread.unseen, thread.outside()));
        }
        let mut amounts = ByReason::default();
        samples.threads.iter().for_each(|thread| amounts += thread.unseen);
        amounts.set(Reason::Asleep, 0.0);
        Some((amounts, samples.threads.iter().map(|thread| thread.running).sum()))
    };
    let [heavy, light] = [&split.heavy, &split.light].map(|side| side.iter().map(of_rank).collect::<Option<Vec<_>>>());
    let (heavy, light) = heavy.zip(light).filter(|_| !data.focus.limits_time())?;
    let extra =
        |amount: &dyn Fn(&(ByReason, f64)) -> f64| mean(heavy.iter().map(amount)) - mean(light.iter().map(amount));
    let difference = split.seconds - split.others_seconds;
    let sampled = if data.basis.is_part() { extra(&|(_, outside)| *outside) } else { difference };
    let parts = Reason::VARIANTS.iter().map(|&reason| (reason, extra(&|(amounts, _)| amounts.of(reason)) / sampled));
    let parts = parts.filter(|(_, share)| *share >= NOTICEABLE).sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
    let all: f64 = parts.iter().map(|(_, share)| share).sum();
    let seconds = parts.into_iter().map(|(reason, share)| (reason, difference * share / all.max(1.0)));
    (sampled > 0.0 && all >= 0.5).then(|| seconds.collect())
}

/// Takes the waits for a core out of each rank's time, if all ranks were sampled. Also says whether it did.
fn unpreempted(data: &RunData, elapsed: &[(u32, f64)]) -> (LoadSplit, bool) {
    let own = elapsed.iter().map(|&(rank, seconds)| Some((rank, seconds * data.summary(rank)?.unpreempted()?)));
    let own = own.collect::<Option<Vec<_>>>();
    (LoadSplit::of(own.as_deref().unwrap_or(elapsed)), own.is_some())
}

/// The ranks at fault, their imbalance, and the saving. `None` if the times outside MPI are even.
fn uneven(data: &RunData, elapsed: &[(u32, f64)]) -> Option<(LoadSplit, Imbalance, f64)> {
    judge(data, elapsed, unpreempted(data, elapsed))
}

/// As [`uneven`], given the split of the ranks, and whether that leaves out their waits for a core.
pub(super) fn judge(
    data: &RunData,
    elapsed: &[(u32, f64)],
    (split, is_corrected): (LoadSplit, bool),
) -> Option<(LoadSplit, Imbalance, f64)> {
    if !is_uneven(data, &split, is_corrected) {
        return None;
    }
    let heavy = elapsed.iter().filter(|(rank, _)| split.is_heavy(*rank));
    let elapsed_seconds = mean(heavy.map(|&(_, seconds)| seconds));
    let measure =
        if data.shares_cores && is_corrected { Measure::Unpreempted { elapsed_seconds } } else { Measure::Elapsed };
    // Less work would also mean less waiting for a core.
    let (imbalance, gain) = (Imbalance::of(data, &split, measure), split.excess * elapsed_seconds / split.seconds);
    Some((split, imbalance, gain))
}

/// Whether some ranks that a cut timeline blames are also overloaded over the whole run, as far as that is known.
fn totals_agree(data: &RunData, ranks: &[u32]) -> bool {
    if !data.basis.is_cut_short || !data.has_final_totals() {
        return true;
    }
    let split = match data.exact_totals() {
        Some(totals) => Some(unpreempted(data, &totals.iter().map(|it| (it.rank, it.own())).collect_vec()).0),
        None => sampled_split(data),
    };
    split.is_none_or(|split| {
        split.seconds > RATIO * split.others_seconds && split.heavy.iter().any(|rank| ranks.binary_search(rank).is_ok())
    })
}

/// Splits the ranks by the time that each one's main thread ran or slept between calls.
fn sampled_split(data: &RunData) -> Option<LoadSplit> {
    let work =
        data.report.ranks.iter().map(|time| Some((time.rank, data.samples(time.rank)?.main_thread()?.outside())));
    Some(LoadSplit::of(&work.collect::<Option<Vec<_>>>()?))
}

/// Judges the rest of the run after a cut timeline, whose times are the totals less the timeline's.
fn after_timeline(data: &RunData) -> Option<Finding> {
    let (basis, totals) = (data.basis, data.exact_totals()?);
    let [start, end] = basis.bounds;
    // The totals also hold what was done in pauses before the cut.
    if end - start > (1.0 + MIN_SHARE) * basis.window_seconds || basis.shares.iter().any(|share| share.hides_calls) {
        return None;
    }
    let rest =
        totals.iter().zip(&basis.shares).map(|(all, share)| (all.rank, (all.own() - share.own_seconds()).max(0.0)));
    let (split, imbalance, gain) = uneven(data, &rest.collect_vec())?;
    let (place, share_there) = top_place(sampled_excess(data, &split)).unzip();
    let imbalance = Imbalance { share_there: share_there.unwrap_or(0.0), ..imbalance };
    // The limit by remaining work is skipped, since it knows only the timeline's part. The gain leaves the mean rank's
    // work in any case.
    let coverage = Coverage::of(basis.seconds - end, Part::between([end, basis.seconds]));
    let finding =
        Finding::new(Evidence::Imbalance(imbalance), gain, coverage, MIN_SHARE * basis.seconds / coverage.seconds)?;
    Some(located(data, Finding { ranks: split.heavy, ..finding }, place))
}

fn by_timeline(data: &RunData) -> Option<Finding> {
    let (tables, shares) = (&data.report.waiting, &data.basis.shares);
    if shares.len() < 2 || shares.iter().any(|share| share.hides_calls) {
        return None;
    }
    let elapsed = shares.iter().map(|share| (share.rank, share.own_seconds())).collect_vec();
    let (split, imbalance, gain) = uneven(data, &elapsed)?;
    let is_heavy = |rank| split.is_heavy(rank);
    let for_them = tables.waits.iter().filter(|row| row.caused_by.is_some_and(is_heavy));
    if !data.is_typical(for_them.map(|row| row.count)) {
        return None;
    }

    let (heavy, light): (Vec<&Share>, Vec<&Share>) = shares.iter().partition(|share| is_heavy(share.rank));
    // A rank that the trace lacks may be slower still. Then the heavy ranks would be waiting too.
    let in_mpi = |side: &[&Share]| mean(side.iter().map(|share| share.waiting_seconds + share.other_mpi_seconds));
    if !tables.is_whole && (in_mpi(&light) < gain / 2.0 || in_mpi(&heavy) > gain / 2.0) {
        return None;
    }
    let finding = data.finding(Evidence::Imbalance(imbalance), gain, data.window(), MIN_SHARE)?;
    let visits = data.basis.visits.iter().filter(|visit| visit.place.phase() == Phase::Compute);
    let excess = visits.map(|visit| (&visit.place, split.weight(visit.rank) * visit.seconds));
    Some(explained(data, finding, &split, excess))
}

/// Gives an imbalance its ranks, its place and the waiting that it causes. The extra work is where that waiting began,
/// or else where the `excess` of the heavy ranks' time over the others' sums highest.
pub(super) fn explained<'a>(
    data: &RunData<'a>,
    mut finding: Finding,
    split: &LoadSplit,
    excess: impl Iterator<Item = (&'a Arc<Place>, f64)>,
) -> Finding {
    let is_work =
        |row: &&CauseRow| split.is_heavy(row.rank) && matches!(row.place.phase(), Phase::Compute | Phase::ThreadWait);
    let causes: Vec<_> = data.report.waiting.causes.iter().filter(is_work).collect();
    let has_victims = causes.iter().map(|row| row.seconds).sum::<f64>() >= finding.seconds / 10.0;
    let extra =
        if has_victims { top_place(causes.iter().map(|row| (&row.place, row.seconds))) } else { top_place(excess) };
    let (place, share_there) = extra.unzip();
    if let Evidence::Imbalance(imbalance) = &mut finding.evidence {
        let light = data.basis.shares.iter().filter(|share| !split.is_heavy(share.rank)).collect_vec();
        imbalance.caused = has_victims.then(|| caused_by(data, &causes, &light));
        imbalance.share_there = share_there.unwrap_or(0.0);
    }
    located(data, Finding { ranks: split.heavy.clone(), ..finding }, place)
}

impl Imbalance {
    fn of(data: &RunData, split: &LoadSplit, measure: Measure) -> Self {
        let (&LoadSplit { seconds, others_seconds, .. }, others) = (split, split.light.clone());
        let unseen = unseen(data, split, measure).unwrap_or_default();
        let instructions =
            Instructions::of(data, &split.heavy).filter(|_| unseen.is_empty() && !data.focus.limits_time());
        let mut heavy = split.heavy.iter().filter_map(|&rank| data.samples(rank)?.main_thread());
        let sleeps = |thread: &ThreadSamples| thread.running < (1.0 - NOTICEABLE) * thread.outside();
        Self {
            includes_sleep: measure != Measure::Sampled && heavy.any(sleeps),
            pace: instructions.and_then(Instructions::explain),
            seconds,
            others_seconds,
            others,
            measure,
            unseen,
            share_there: 0.0,
            caused: None,
            other_turns: Vec::new(),
        }
    }
}

impl LoadSplit {
    pub(super) fn is_heavy(&self, rank: u32) -> bool {
        self.heavy.binary_search(&rank).is_ok()
    }

    /// A sum over ranks with these weights is the mean of the heavy ranks less the mean of the others.
    fn weight(&self, rank: u32) -> f64 {
        if self.is_heavy(rank) { 1.0 / self.heavy.len() as f64 } else { -1.0 / self.light.len() as f64 }
    }
}

fn caused_by(data: &RunData, causes: &[&CauseRow], light: &[&Share]) -> Caused {
    let waits = &data.report.waiting.waits;
    let direct_seconds: f64 = causes.iter().map(|row| row.direct_seconds).sum();
    let indirect_seconds = (causes.iter().map(|row| row.seconds).sum::<f64>() - direct_seconds).max(0.0);
    let most = light.iter().map(|share| share.relayed_seconds).fold(0.0, f64::max);
    let through = light.iter().filter(|share| share.relayed_seconds > most / 4.0).map(|share| share.rank).collect();
    let of_light = waits.iter().filter(|row| light.binary_search_by_key(&row.rank, |share| share.rank).is_ok());
    let victims = largest_sum(of_light.map(|row| ((row.kind, row.function, &row.path), row.seconds)));
    let victims = victims.map(|((kind, function, path), _)| (kind, function, path.clone()));
    let all_seconds = waits.iter().map(|row| row.seconds).sum();
    Caused { all_seconds, direct_seconds, indirect_seconds, through, victims }
}

/// The place whose amounts sum highest, and its share of the sums that are positive.
pub(super) fn top_place<'a>(amounts: impl Iterator<Item = (&'a Arc<Place>, f64)>) -> Option<(&'a Arc<Place>, f64)> {
    let mut sums = sum_by_key(amounts);
    sums.retain(|_, seconds| *seconds > 0.0);
    let all: f64 = sums.values().sum();
    largest(sums).map(|(place, most)| (place, most / all))
}

/// Times by place whose sums say how much longer the heavy ranks' main threads ran or slept than the others', over the
/// whole run.
pub(super) fn sampled_excess<'a>(data: &RunData<'a>, split: &LoadSplit) -> impl Iterator<Item = (&'a Arc<Place>, f64)> {
    let rows = data.by_rank.iter().filter_map(|samples| samples.main_thread()).flat_map(ThreadSamples::computation);
    rows.map(|row| (&row.place, split.weight(row.owner.rank) * (row.running_seconds() + row.blocked_seconds)))
}

/// Gives the finding its place, and the functions that ran longer at that place alone.
fn located(data: &RunData, finding: Finding, place: Option<&Arc<Place>>) -> Finding {
    let sampled_place = place.filter(|_| !data.focus.limits_time());
    let functions =
        sampled_place.map_or(Vec::new(), |place| SamplesByPlace::of(&data.report.usage).excess(&finding.ranks, place));
    data.placed(Finding { functions, ..finding }, place)
}

/// Judges a run whose timeline is missing or partial, by the first measure that shows an imbalance.
fn without_timeline(data: &RunData) -> Option<Finding> {
    let (report, basis) = (data.report, data.basis);
    let has_timeline = report.waiting.is_whole && !basis.is_cut_short && !basis.shares.is_empty();
    if has_timeline || basis.shares.iter().any(|share| share.hides_calls) || !data.has_final_totals() {
        return None;
    }
    by_cpu_samples(data).or_else(|| by_sleep(data)).or_else(|| by_totals(data))
}

/// Applies the rule to times that cover the whole run. `is_corrected` says that they leave out the waits for a core.
fn over_whole_run(data: &RunData, split: &LoadSplit, measure: Measure, is_corrected: bool) -> Option<Finding> {
    let imbalance = is_uneven(data, split, is_corrected).then(|| Imbalance::of(data, split, measure))?;
    let finding = data.finding(Evidence::Imbalance(imbalance), split.excess, data.run(), MIN_SHARE)?;
    Some(Finding { ranks: split.heavy.clone(), ..finding })
}

/// Compares the sampled CPU time of computation, so that neither preemption nor sleep makes a rank look busier.
fn by_cpu_samples(data: &RunData) -> Option<Finding> {
    let usage = &data.report.usage;
    let sampled = data.summaries.iter().filter_map(|summary| Some((summary.owner.rank, summary.sampled.as_ref()?)));
    let times = sampled.clone().map(|(rank, it)| (rank, it.user.of(Phase::Compute) + it.kernel.of(Phase::Compute)));
    let split = LoadSplit::of(&times.collect_vec());
    let difference = split.seconds - split.others_seconds;
    // The standard error of a count of n samples is the root of n.
    let period = usage.processes.iter().filter_map(|row| Some(row.sampling?.seconds)).fold(0.0, f64::max);
    if data.report.ranks.is_empty() || difference <= 3.0 * (split.seconds * period).sqrt() {
        return None;
    }
    let finding = over_whole_run(data, &split, Measure::Sampled, true)?;

    let hotspots = usage.hotspots.iter().filter(|row| row.region.phase() == Phase::Compute && !row.owner.of_child);
    let in_functions = hotspots.map(|row| (Some(&row.function), row.owner.rank, row.seconds));
    let in_kernel = sampled.map(|(rank, it)| (None, rank, it.kernel.of(Phase::Compute)));
    let mut sums = BTreeMap::<_, [f64; 2]>::new();
    for (function, rank, seconds) in in_functions.chain(in_kernel) {
        sums.entry(function).or_default()[usize::from(!split.is_heavy(rank))] += seconds;
    }
    let parts = sums.into_iter().map(|(function, [heavy, light])| Excess {
        function: function.cloned(),
        seconds: heavy / split.heavy.len() as f64,
        others_seconds: light / split.light.len() as f64,
    });
    Some(Finding { functions: Excess::largest(parts.filter(|part| part.extra() >= difference / 20.0)), ..finding })
}

/// Finds ranks that sleep or do I/O for longer. No sample falls in that time, but every context switch is timed.
fn by_sleep(data: &RunData) -> Option<Finding> {
    let split = sampled_split(data)?;
    let mut finding = over_whole_run(data, &split, Measure::Elapsed, true)?;
    let Evidence::Imbalance(imbalance) = &mut finding.evidence else { return None };
    let place;
    (place, imbalance.share_there) =
        top_place(sampled_excess(data, &split)).filter(|_| !imbalance.unseen.is_empty())?;
    Some(located(data, finding, Some(place)))
}

/// Compares the wall time outside MPI, if there are no samples. The totals do not say what a rank did between polls, or
/// which of its threads was in MPI, so a job with much polling or with threads is not judged.
fn by_totals(data: &RunData) -> Option<Finding> {
    let (ranks, setting) = (&data.report.ranks, &data.report.run.setting);
    let polls = ranks.iter().any(|time| time.polling_seconds > MIN_SHARE * time.outside_seconds());
    let is_sampled = data.summaries.iter().any(|summary| summary.sampled.is_some());
    if is_sampled || polls || setting.threaded_ranks || setting.library.is_none() {
        return None;
    }
    let own = |time: &RankTime| (time.rank, (time.outside_seconds() - data.suspended_outside(time.rank)).max(0.0));
    over_whole_run(data, &LoadSplit::of(&ranks.iter().map(own).collect_vec()), Measure::Elapsed, false)
}

/// The hosts of the heavy `ranks`, if they run no other ranks and all ranks' work seems equal. Instructions show
/// that, if they are known well enough. Otherwise it is assumed if each slow host has several ranks, and at most half
/// the hosts are slow.
fn slow_hosts(data: &RunData, ranks: &[u32]) -> Option<Vec<String>> {
    let is_heavy = |rank: u32| ranks.binary_search(&rank).is_ok();
    let hosts = group_by_key(data.report.usage.processes.iter().filter(|row| !row.owner.of_child), |&row| &*row.host);
    let slow: Vec<_> = hosts.iter().filter(|(_, rows)| rows.iter().all(|row| is_heavy(row.owner.rank))).collect();
    let is_equal_work = match Instructions::of(data, ranks) {
        Some(Instructions { ratio, error, .. }) if ratio > EQUAL_WORK + error => false,
        Some(Instructions { ratio, error, .. }) if ratio + error < RATIO => true,
        _ => slow.iter().all(|(_, rows)| rows.len() > 1) && 2 * slow.len() <= hosts.len(),
    };
    let has_all = slow.iter().map(|(_, rows)| rows.len()).sum::<usize>() == ranks.len();
    (has_all && is_equal_work).then(|| slow.iter().map(|(host, _)| (**host).to_owned()).collect())
}
