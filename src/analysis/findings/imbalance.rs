//! Ranks that compute longer than the others, and hosts whose ranks all do.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::activity::{Amounts, Thread};
use super::{Case, MIN_SHARE, Span, Split, mean};
use crate::place::{Phase, Place};
use crate::report::{Caused, Evidence, Finding, Imbalance, Measure, RankTime, Reason};
use crate::sums::{largest, largest_sum, sum_by_key};
use crate::usage::ProcessRow;
use crate::usage::functions::{Excess, Samples};
use crate::waits::{CauseRow, Part, Share};

/// How many times as long as the others a rank must compute. Sharing cores blurs that, the more so if nothing says how
/// long each rank was kept from one.
const RATIO: f64 = 1.15;
const RATIO_ON_SHARED_CORES: f64 = 1.4;
const RATIO_IF_UNSAMPLED: f64 = 2.5;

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
    let own = elapsed.iter().map(|&(rank, seconds)| Some((rank, seconds * case.summary(rank)?.unhindered()?)));
    let own = own.collect::<Option<Vec<_>>>();
    (Split::of(own.as_deref().unwrap_or(elapsed)), own.is_some())
}

/// The ranks at fault, their imbalance, and the saving. `None` if the times outside MPI are even.
fn uneven(case: &Case, elapsed: &[(u32, f64)]) -> Option<(Split, Imbalance, f64)> {
    let (split, is_corrected) = unhindered(case, elapsed);
    if !is_uneven(case, &split, is_corrected) {
        return None;
    }
    let heavy = elapsed.iter().filter(|(rank, _)| split.is_heavy(*rank));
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
    let is_heavy = |rank| split.is_heavy(rank);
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
    let is_work = |row: &&CauseRow| is_heavy(row.rank) && matches!(row.place.phase(), Phase::Compute | Phase::Pthread);
    let causes: Vec<_> = tables.causes.iter().filter(is_work).collect();
    let has_victims = causes.iter().map(|row| row.seconds).sum::<f64>() >= gain / 10.0;
    // The extra work is where the waiting began, or else where these ranks spend the most beyond the others.
    let extra = match has_victims {
        true => foremost(causes.iter().map(|row| (&row.place, row.seconds))),
        false => {
            let visits = case.basis.visits.iter().filter(|visit| visit.place.phase() == Phase::Compute);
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
    fn is_heavy(&self, rank: u32) -> bool {
        self.heavy.binary_search(&rank).is_ok()
    }

    /// A sum over ranks with these weights is the mean of the heavy ranks less the mean of the others.
    fn weight(&self, rank: u32) -> f64 {
        if self.is_heavy(rank) { 1.0 / self.heavy.len() as f64 } else { -1.0 / self.light.len() as f64 }
    }
}

fn caused_by(case: &Case, causes: &[&CauseRow], light: &[&Share]) -> Caused {
    let waits = &case.report.waiting.waits;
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
fn foremost<'a>(amounts: impl Iterator<Item = (&'a Arc<Place>, f64)>) -> Option<(&'a Arc<Place>, f64)> {
    let mut sums = sum_by_key(amounts);
    sums.retain(|_, seconds| *seconds > 0.0);
    let (place, most) = largest(&sums)?;
    Some((place, most / sums.values().sum::<f64>()))
}

/// What the main threads of the heavy ranks ran or slept beyond the others', over the whole run.
fn sampled_excess<'a>(case: &Case<'a>, split: &Split) -> impl Iterator<Item = (&'a Arc<Place>, f64)> {
    let rows = case.groups.iter().filter_map(|group| group.main_thread()).flat_map(Thread::computation);
    rows.map(|row| (&row.place, split.weight(row.owner.rank) * (row.running_seconds() + row.blocked_seconds)))
}

/// Gives the finding its place, and the functions that ran longer at that place alone.
fn located(case: &Case, finding: Finding, place: Option<&Arc<Place>>) -> Finding {
    let sampled_place = place.filter(|_| !case.report.run.setting.focus.limits_time());
    let functions =
        sampled_place.map_or(Vec::new(), |place| Samples::of(&case.report.usage).excess(&finding.ranks, place));
    case.placed(Finding { functions, ..finding }, place)
}

/// Samples and totals go on where the timeline does not.
fn without_timeline(case: &Case) -> Option<Finding> {
    let (report, basis) = (case.report, case.basis);
    let has_timeline = report.waiting.is_whole && !basis.is_cut_short && !basis.shares.is_empty();
    if has_timeline || basis.shares.iter().any(|share| share.hides_calls) || !case.has_final_totals() {
        return None;
    }
    by_cpu_samples(case).or_else(|| by_sleep(case)).or_else(|| by_totals(case))
}

/// Applies the rule to times that cover the whole run. `is_corrected` says that they leave out the waits for a core.
fn over_whole_run(case: &Case, split: &Split, measure: Measure, is_corrected: bool) -> Option<Finding> {
    let imbalance = is_uneven(case, split, is_corrected).then(|| Imbalance::of(case, split, measure))?;
    let finding = case.finding(Evidence::Imbalance(imbalance), split.excess, case.run(), MIN_SHARE)?;
    Some(Finding { ranks: split.heavy.clone(), ..finding })
}

/// Compares the sampled CPU time of computation, so that neither preemption nor sleep makes a rank look busier.
fn by_cpu_samples(case: &Case) -> Option<Finding> {
    let usage = &case.report.usage;
    let sampled = case.summaries.iter().filter_map(|summary| Some((summary.owner.rank, summary.sampled.as_ref()?)));
    let times = sampled.clone().map(|(rank, it)| (rank, it.user.of(Phase::Compute) + it.kernel.of(Phase::Compute)));
    let split = Split::of(&times.collect_vec());
    let difference = split.seconds - split.others_seconds;
    // The standard error of a count of n samples is the root of n.
    let period = usage.processes.iter().filter_map(|row| Some(row.sampling?.seconds)).fold(0.0, f64::max);
    if case.report.ranks.is_empty() || difference <= 3.0 * (split.seconds * period).sqrt() {
        return None;
    }
    let finding = over_whole_run(case, &split, Measure::Sampled, true)?;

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
fn by_sleep(case: &Case) -> Option<Finding> {
    let split = sampled_split(case)?;
    let mut finding = over_whole_run(case, &split, Measure::Elapsed, true)?;
    let Evidence::Imbalance(imbalance) = &mut finding.evidence else { return None };
    let place;
    (place, imbalance.share_there) = foremost(sampled_excess(case, &split)).filter(|_| !imbalance.unseen.is_empty())?;
    Some(located(case, finding, Some(place)))
}

/// Compares the wall time outside MPI, if there are no samples. The totals do not say what a rank did between polls, or
/// which of its threads was in MPI, so a job with much polling or with threads is not judged.
fn by_totals(case: &Case) -> Option<Finding> {
    let (ranks, setting) = (&case.report.ranks, &case.report.run.setting);
    let polls = ranks.iter().any(|time| time.polling_seconds > MIN_SHARE * time.outside_seconds());
    let is_sampled = case.summaries.iter().any(|summary| summary.sampled.is_some());
    if is_sampled || polls || setting.threaded_ranks || setting.library.is_none() {
        return None;
    }
    let own = |time: &RankTime| (time.rank, (time.outside_seconds() - case.suspended_outside(time.rank)).max(0.0));
    over_whole_run(case, &Split::of(&ranks.iter().map(own).collect_vec()), Measure::Elapsed, false)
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
        let summaries = case.summaries.iter().filter(|summary| is_heavy(summary.owner.rank) == heavy);
        mean(summaries.filter_map(|summary| summary.exact_count(Phase::Compute, "instructions")))
    };
    let is_equal_work = match [true, false].map(instructions) {
        [heavy, light] if heavy > 0.0 && light > 0.0 => heavy < 1.05 * light,
        _ => slow.iter().all(|(_, rows)| rows.len() > 1) && 2 * slow.len() <= hosts.len(),
    };
    let has_all = slow.iter().map(|(_, rows)| rows.len()).sum::<usize>() == ranks.len();
    (has_all && is_equal_work).then(|| slow.iter().map(|(host, _)| (**host).to_owned()).collect())
}
