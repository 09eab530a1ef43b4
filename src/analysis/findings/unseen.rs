//! Time between calls that looks like computation, but that the trace cannot tell from waiting or waste.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use strum::VariantArray;

use super::activity::{ByReason, RankSamples};
use super::{Coverage, MIN_SHARE, RunData, mean};
use crate::report::{Evidence, Finding, Reason, UnseenTime};
use crate::sums::largest_sum;
use crate::usage::PlaceRow;
use crate::waits::{Efficiency, Part};

/// A run is only called healthy if less than this share of each rank's time is unseen.
const UNSEEN_SHARE: f64 = 0.1;
/// The least unseen time, which is ten samples. Starting any program takes a few samples in the kernel.
const UNSEEN_SECONDS: f64 = 0.05;
/// A reason with a smaller share of the unseen time is not listed.
const LISTED_SHARE: f64 = 0.05;
/// A place is named only if it has this share of the unseen time.
const PLACED_SHARE: f64 = 0.2;
/// POP calls an efficiency of this or more acceptable.
const ACCEPTABLE: f64 = 0.8;

/// Time in the MPI library outside any recorded call, on any rank. It makes all times in and outside MPI wrong.
pub(super) fn missed_calls(data: &RunData) -> Option<Finding> {
    // Calls that were dropped have their own warning.
    if data.report.run.lost_events > 0 {
        return None;
    }
    let share = |samples: &RankSamples| samples.shares.of(Reason::Mpi);
    let by_rank = data.by_rank.iter().filter(|samples| share(samples) >= MIN_SHARE);
    finding(
        data,
        &by_rank.map(|samples| (samples, samples.shares)).collect_vec(),
        &[Reason::Mpi],
        Evidence::MissedCalls,
    )
}

/// What other findings explain is not reported a second time: the sleep that an `imbalance` names as its cause, each
/// rank's time `in_faults`, and the time in OpenMP's runtime on the ranks of `openmp_waits`.
pub(super) fn other_time(
    data: &RunData,
    imbalance: Option<&Finding>,
    in_faults: &BTreeMap<u32, f64>,
    openmp_waits: Option<&Finding>,
) -> Option<Finding> {
    let named = |samples: &RankSamples| {
        let found = imbalance.filter(|found| found.ranks.binary_search(&samples.rank).is_ok())?;
        let (Evidence::Imbalance(parts) | Evidence::SlowHost(parts, _)) = &found.evidence else { return None };
        let asleep = parts.unseen.iter().find(|(reason, _)| *reason == Reason::Asleep).map_or(0.0, |part| part.1);
        Some(asleep / found.looked_at_seconds.min(samples.seconds))
    };
    let chosen = data.by_rank.iter().filter(|samples| data.focus.has_rank(samples.rank));
    let large = chosen.filter_map(|samples| {
        let (mut shares, in_faults) = (samples.shares, in_faults.get(&samples.rank).unwrap_or(&0.0));
        shares.set(Reason::Kernel, shares.of(Reason::Kernel) - in_faults / samples.seconds.max(1e-9));
        if openmp_waits.is_some_and(|it| it.ranks.is_empty() || it.ranks.binary_search(&samples.rank).is_ok()) {
            shares.set(Reason::OpenMp, 0.0);
        }
        let share = shares.total() - named(samples).unwrap_or(0.0).min(shares.of(Reason::Asleep));
        (share >= UNSEEN_SHARE && share * samples.seconds >= UNSEEN_SECONDS).then_some((samples, shares))
    });
    finding(data, &large.collect_vec(), Reason::VARIANTS, Evidence::Unseen)
}

/// Each rank comes with the shares of its time that no other finding has. The figures are means over those ranks, and
/// cover the whole run.
fn finding(
    data: &RunData,
    by_rank: &[(&RankSamples, ByReason)],
    reasons: &[Reason],
    evidence: Evidence,
) -> Option<Finding> {
    let shares = reasons.iter().map(|&reason| (reason, mean(by_rank.iter().map(|(_, shares)| shares.of(reason)))));
    let shares = shares.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
    let share: f64 = shares.iter().map(|(_, share)| share).sum();
    let seconds = mean(by_rank.iter().map(|(samples, _)| samples.seconds));
    let finding = Finding::new(evidence, share * seconds, Coverage::of(seconds, Part::default()), 0.0)?;

    let rows = || by_rank.iter().flat_map(|(samples, _)| &samples.rows).copied();
    let listed = shares.iter().filter(|(_, part)| *part >= LISTED_SHARE * share);
    let listed = listed.map(|&(reason, share)| UnseenTime { reason, share, library: library(rows(), reason) });
    let is_all = by_rank.len() >= data.report.ranks.len();
    let ranks = if is_all { Vec::new() } else { by_rank.iter().map(|(samples, _)| samples.rank).collect() };
    let finding = Finding { ranks, reasons: listed.collect(), ..finding };

    // Where another finding has part of a reason's time, the rows do not tell in which place the rest lies.
    let is_whole = |&reason: &Reason| by_rank.iter().all(|(samples, own)| own.of(reason) == samples.shares.of(reason));
    let reasons = reasons.iter().copied().filter(is_whole).collect_vec();
    let unseen = |row: &PlaceRow| ByReason::of_row(row).sum(&reasons);
    let least = PLACED_SHARE * finding.seconds * by_rank.len() as f64;
    let place = largest_sum(rows().map(|row| (&row.place, unseen(row)))).filter(|(_, seconds)| *seconds >= least);
    Some(data.placed(finding, place.map(|(place, _)| place)))
}

/// The file with the most samples that have this reason.
fn library<'a>(rows: impl Iterator<Item = &'a PlaceRow>, reason: Reason) -> Option<Arc<str>> {
    let times = rows.flat_map(|row| &row.functions).filter_map(|time| Some((time.runtime.as_ref()?, time.seconds)));
    let times = times.filter(|((runtime, _), _)| Reason::from(*runtime) == reason);
    largest_sum(times.map(|((_, file), seconds)| (file, seconds))).map(|(file, _)| file.clone())
}

/// Unseen time and file I/O count as computation, so the parallel efficiency is an upper limit. A low efficiency still
/// tells the truth, but one that is acceptable only thanks to the time of these findings is withheld.
pub(super) fn qualify<'a>(
    efficiency: Efficiency,
    findings: impl Iterator<Item = &'a Finding>,
    ranks: usize,
) -> Efficiency {
    let affected = |it: &Finding| if it.ranks.is_empty() { 1.0 } else { it.ranks.len() as f64 / ranks.max(1) as f64 };
    let no_work: f64 = findings.map(|finding| affected(finding) * finding.share).sum();
    match efficiency.parallel {
        Some(parallel) if parallel >= ACCEPTABLE && parallel - no_work < ACCEPTABLE => {
            Efficiency { parallel: None, is_withheld: true, ..efficiency }
        }
        _ => efficiency,
    }
}
