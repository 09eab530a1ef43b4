//! Compares the metrics of whole runs with a baseline's.

use super::causes;
use crate::calls::{PathChange, is_lock, sends};
use crate::metric::Metric;
use crate::program::Program;
use crate::remark::{Rationale, Remark};
use crate::t_test::TTest;
use crate::tolerance::{LEAST_SECONDS, ProgramPair, slowest_rank};
use crate::value::Value;
use crate::verdict::{Comparison, Verdict};

fn is_judged(pair: &ProgramPair, metric: Metric) -> bool {
    metric.is_judged(|other| pair.both_have(other)) && !pair.rules.ignore.metrics.contains(&metric)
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
    let [before, after] = [pair.before, pair.after].map(|side| side.get(Metric::Cores).mean);
    notes.extend((pair.both_have(Metric::Cores) && after < before).then_some(Remark::FewerCores { before, after }));
    let least_share = LEAST_SECONDS / pair.seconds();
    let is_short = least_share > pair.rules.thresholds.time.0 && metrics.contains(&Metric::RunSeconds);
    notes.extend(is_short.then_some(Remark::TooShort(LEAST_SECONDS, least_share)));
    let t_test = pair.t_test(metrics.iter().map(|&metric| (metric, pair.before.get(metric))));
    metrics.into_iter().map(|metric| compare_metric(pair, &t_test, metric)).collect()
}

fn compare_metric(pair: &ProgramPair, t_test: &TTest, metric: Metric) -> Comparison {
    let [before, after] = [pair.before, pair.after].map(|side| side.metrics[&metric]);
    let tolerance = pair.tolerance(metric, before.mean, after.mean);
    let mut comparison = match metric.is_count() {
        true => t_test.compare_counts(metric, before, after, &pair.rules.thresholds),
        false => t_test.with_pairs(differences(pair, metric)).compare(metric, before, after, tolerance),
    };
    comparison = match metric {
        Metric::LockShare => pair.doubt_few_waits(comparison, lock_waits(pair.after) - lock_waits(pair.before)),
        Metric::StartupSeconds if after.mean >= 2.0 * before.mean + pair.seconds() => comparison,
        _ if metric.is_wall_clock() => pair.doubt_if_busier(comparison),
        _ => comparison,
    };
    if metric == Metric::MpiShare {
        comparison.limit = comparison.limit.map(|limit| limit.min(1.0));
    }
    if metric.is_balance() {
        // This compares the slowest rank's work with what it was in the baseline's best run.
        let factor = slowest_rank(pair.after, metric).mean / slowest_rank(pair.before, metric).min;
        if comparison.verdict == Verdict::Improved && factor > 0.97 {
            (comparison.verdict, comparison.reason) = (Verdict::Pass, Some(Rationale::SlowestRankNoFaster));
        } else if factor < 1.03 && !comparison.is_within_threshold {
            comparison = comparison.doubt(Rationale::SlowestRankNoSlower);
        }
    }
    if comparison.verdict > Verdict::Improved && !comparison.is_within_threshold {
        comparison.rank = pair.latest.top_ranks.get(&metric).copied();
        comparison.causes = causes::of(pair, metric);
    }
    comparison
}

/// A drift of the machine's speed is in both runs of a pair, and so not in their differences.
fn differences(pair: &ProgramPair, metric: Metric) -> Option<Value> {
    let [old, new] = pair.pairs?;
    old.iter()
        .zip(new)
        .map(|(old, new)| Some(new.get(metric)? - old.get(metric)?))
        .collect::<Option<Vec<_>>>()
        .map(Value::of)
}

/// How many acquisitions of a lock had to wait.
fn lock_waits(program: &Program) -> f64 {
    program.calls.iter().filter(|row| is_lock(row.function)).map(|row| row.count.mean).sum()
}
