//! Compares the metrics of whole runs with a baseline's.

use super::{calls, causes};
use crate::metric::Metric;
use crate::remark::{Rationale, Remark};
use crate::t_test::TTest;
use crate::tolerance::{ProgramPair, slowest_rank};
use crate::verdict::{Comparison, Verdict};

/// Wall-clock metrics are judged only where a better metric is missing.
fn is_judged(pair: &ProgramPair, metric: Metric) -> bool {
    let is_redundant = match metric {
        Metric::OutsideMpiSeconds => pair.both_have(Metric::ComputeSeconds),
        Metric::WallBalance => pair.both_have(Metric::LoadBalance),
        _ => false,
    };
    !is_redundant && !metric.is_of_machine() && !pair.rules.ignore.metrics.contains(&metric)
}

pub(super) fn compare(pair: &ProgramPair, notes: &mut Vec<Remark>) -> Vec<Comparison> {
    let judged = pair.before.metrics.keys().copied().filter(|&metric| is_judged(pair, metric));
    let (mut metrics, lacking): (Vec<_>, Vec<_>) = judged.partition(|&metric| pair.both_have(metric));
    notes.extend((!lacking.is_empty()).then_some(Remark::NotMeasured(lacking)));
    if calls::ignored_traffic_changed(pair) {
        metrics.retain(|metric| !metric.is_of_messages());
        notes.push(Remark::IgnoredCallsChangedMessages);
    }
    if pair.delay().abs() > pair.notable_delay() {
        notes.push(Remark::WaitForCoresDiffers { is_longer: pair.is_busier() });
    }
    let is_exact = |metric: Metric| metric.is_of_messages() && pair.before.metrics[&metric].is_exact();
    let t_test = pair.t_test(metrics.iter().filter(|&&metric| !is_exact(metric)).count());
    metrics.into_iter().map(|metric| compare_metric(pair, &t_test, metric)).collect()
}

fn compare_metric(pair: &ProgramPair, t_test: &TTest, metric: Metric) -> Comparison {
    let [before, after] = [pair.before, pair.after].map(|side| side.metrics[&metric]);
    let mut comparison = match metric.is_of_messages() {
        true => t_test.compare_counts(metric, before, after, pair.count_thresholds()),
        false => t_test.compare(metric, before, after, pair.tolerance(metric, before.mean, after.mean)),
    };
    match metric {
        Metric::RunSeconds | Metric::OutsideMpiSeconds | Metric::MpiShare | Metric::WallBalance => {
            pair.doubt_if_busier(&mut comparison)
        }
        Metric::StartupSeconds if after.mean < 2.0 * before.mean + pair.seconds() => {
            pair.doubt_if_busier(&mut comparison);
        }
        Metric::LockShare => pair.doubt_few_waits(&mut comparison, calls::new_lock_waits(pair)),
        _ => {}
    }
    if comparison.verdict == Verdict::Pass && pair.is_busier() && metric.is_wall_clock() {
        let worse = if metric.is_balance() { before.mean - after.mean } else { after.mean - before.mean };
        let is_past = worse > pair.tolerance(metric, before.mean, after.mean).threshold;
        comparison.reason = is_past.then_some(Rationale::PassedForBusyCores);
    }
    if metric == Metric::MpiShare {
        comparison.limit = comparison.limit.map(|limit| limit.min(1.0));
    }
    let slowest = metric.is_balance().then(|| slowest_rank_factor(pair, metric));
    if comparison.verdict == Verdict::Improved && slowest.is_some_and(|factor| factor > 0.97) {
        comparison.verdict = Verdict::Pass;
        comparison.reason = Some(Rationale::SlowestRankNoFaster);
    }
    if slowest.is_some_and(|factor| factor < 1.03) {
        comparison.doubt(Rationale::SlowestRankNoSlower);
    }
    if comparison.verdict > Verdict::Improved {
        comparison.rank = pair.latest.top_ranks.get(&metric).copied();
        comparison.causes = causes::of(pair, metric);
    }
    comparison
}

/// The slowest rank's work, divided by what it was in the baseline's best run.
fn slowest_rank_factor(pair: &ProgramPair, balance: Metric) -> f64 {
    slowest_rank(pair.after, balance).mean / slowest_rank(pair.before, balance).min
}
