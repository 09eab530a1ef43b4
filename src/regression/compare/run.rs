//! Compares the metrics of whole runs with a baseline's.

use super::causes;
use crate::calls::{PathChange, is_lock, sends};
use crate::metric::Metric;
use crate::program::Program;
use crate::remark::{Rationale, Remark};
use crate::t_test::TTest;
use crate::tolerance::{ProgramPair, slowest_rank};
use crate::verdict::{Comparison, Verdict};

fn is_judged(pair: &ProgramPair, metric: Metric) -> bool {
    match metric {
        Metric::PreemptedSeconds | Metric::Cores | Metric::BindingSeconds => false,
        // These wall-clock metrics are judged only where a better metric is missing.
        Metric::OutsideMpiSeconds if pair.both_have(Metric::ComputeSeconds) => false,
        Metric::WallBalance if pair.both_have(Metric::LoadBalance) => false,
        _ => !pair.rules.ignore.metrics.contains(&metric),
    }
}

pub(super) fn compare(pair: &ProgramPair, notes: &mut Vec<Remark>) -> Vec<Comparison> {
    let judged = pair.before.metrics.keys().copied().filter(|&metric| is_judged(pair, metric));
    let (mut metrics, lacking): (Vec<_>, Vec<_>) = judged.partition(|&metric| pair.both_have(metric));
    notes.extend((!lacking.is_empty()).then_some(Remark::NotMeasured(lacking)));
    let has_changed = |(old, new): &&PathChange| {
        (old.count, old.bytes) != (new.count, new.bytes) && !(old.bytes.is_zero() && new.bytes.is_zero())
    };
    if pair.paths.iter().filter(has_changed).any(|(_, new)| sends(new.function) && pair.rules.ignore.has_calls(new)) {
        metrics.retain(|metric| !metric.is_of_messages());
        notes.push(Remark::IgnoredCallsChangedMessages);
    }
    if pair.delay().abs() > pair.notable_delay() {
        notes.push(Remark::WaitForCoresDiffers { is_longer: pair.is_busier() });
    }
    let t_test = pair.t_test(metrics.iter().map(|&metric| (metric, pair.before.get(metric))));
    metrics.into_iter().map(|metric| compare_metric(pair, &t_test, metric)).collect()
}

fn compare_metric(pair: &ProgramPair, t_test: &TTest, metric: Metric) -> Comparison {
    let [before, after] = [pair.before, pair.after].map(|side| side.metrics[&metric]);
    let tolerance = pair.tolerance(metric, before.mean, after.mean);
    let mut comparison = match metric.is_count() {
        true => t_test.compare_counts(metric, before, after, &pair.rules.thresholds),
        false => t_test.compare(metric, before, after, tolerance),
    };
    comparison = match metric {
        Metric::LockShare => pair.doubt_few_waits(comparison, lock_waits(pair.after) - lock_waits(pair.before)),
        Metric::StartupSeconds if after.mean >= 2.0 * before.mean + pair.seconds() => comparison,
        _ if metric.is_wall_clock() => pair.doubt_if_busier(comparison),
        _ => comparison,
    };
    if comparison.verdict == Verdict::Pass && pair.is_busier() && metric.is_wall_clock() {
        let worse = if metric.is_balance() { before.mean - after.mean } else { after.mean - before.mean };
        comparison.reason = (worse > tolerance.threshold).then_some(Rationale::PassedForBusyCores);
    }
    if metric == Metric::MpiShare {
        comparison.limit = comparison.limit.map(|limit| limit.min(1.0));
    }
    if metric.is_balance() {
        // This compares the slowest rank's work with what it was in the baseline's best run.
        let factor = slowest_rank(pair.after, metric).mean / slowest_rank(pair.before, metric).min;
        if comparison.verdict == Verdict::Improved && factor > 0.97 {
            (comparison.verdict, comparison.reason) = (Verdict::Pass, Some(Rationale::SlowestRankNoFaster));
        } else if factor < 1.03 {
            comparison = comparison.doubt(Rationale::SlowestRankNoSlower);
        }
    }
    if comparison.verdict > Verdict::Improved {
        comparison.rank = pair.latest.top_ranks.get(&metric).copied();
        comparison.causes = causes::of(pair, metric);
    }
    comparison
}

/// How many acquisitions of a lock had to wait.
fn lock_waits(program: &Program) -> f64 {
    program.calls.iter().filter(|row| is_lock(row.function)).map(|row| row.count.mean).sum()
}
