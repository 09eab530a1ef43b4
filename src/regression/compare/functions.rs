//! Compares the functions' shares of the work, which hardly depend on the machine's speed.
//!
//! If one function's share goes from `old` to `new` and the rest stays as it was, then the work has grown by
//! `(new - old) / (1 - new)`. That growth is held against the threshold for time. Only functions that have grown are
//! listed: it is for the computation as a whole to rule a slowdown out.

use itertools::Itertools;

use crate::metric::Metric;
use crate::remark::Rationale;
use crate::t_test::{TTest, Tolerance};
use crate::tolerance::{LEAST_SECONDS, ProgramPair};
use crate::value::Value;
use crate::verdict::{Comparison, Verdict};

/// A function with less of the work cannot have grown by a threshold's worth, and one with more leaves too little to
/// be held against.
const SHARES: std::ops::RangeInclusive<f64> = 0.04..=0.9;
/// Functions gain unequally from a faster core or an emptier cache. This is the spread of their times against each
/// other.
const SPEED_NOISE: f64 = 0.02;

/// The samples' noise and the machine's are independent. So by Stouffer's method, two changes whose parts of their certain
/// margins add up to the root of 2 are certain together. With this sum, each also has at least half.
const CERTAIN_TOGETHER: f64 = 1.5;

fn compare_one(pair: &ProgramPair, t_test: &TTest, name: &str, new: Value) -> Option<Comparison> {
    let known = pair.before.functions.get(name);
    let old = known.copied().unwrap_or_default();
    let [old_work, new_work] = [pair.before, pair.after].map(|side| side.get(Metric::WorkSeconds).mean.max(1e-6));
    let (share, samples) = ((old.mean + new.mean) / 2.0, old_work / pair.latest.work.sample_seconds);
    let noise = (share * (1.0 - share) / samples).sqrt().hypot(SPEED_NOISE * share * (1.0 - share));
    let threshold = pair.rules.thresholds.time.0.max(LEAST_SECONDS / old_work) * (1.0 - new.mean);
    let comparison =
        t_test.compare(Metric::FunctionShare, old, new, Tolerance { threshold, noise, ..Tolerance::default() });
    let has_grown = new.mean - old.mean > threshold.max(t_test.likely_margin(old, new, noise));
    // A share also grows when the rest gets faster, and when work moves here from elsewhere.
    let growth = old_work * (new.mean - old.mean) / (1.0 - new.mean);
    let is_slower = new.mean * new_work - old.mean * old_work > growth / 2.0;
    let is_confirmed = is_slower && new_work - old_work > growth / if known.is_some() { 8.0 } else { 2.0 };
    // Only a faster machine could hide a growth, and not in paired runs or behind a gain that is far larger.
    let may_hide =
        is_slower || (pair.pairs.is_none() && new_work > old_work * (1.0 - 3.0 * pair.rules.thresholds.time.0));
    let [before, after] = [pair.before, pair.after].map(|side| side.get(Metric::WorkSeconds));
    let parts = [
        (new.mean - old.mean) / t_test.certain_margin(old, new, noise),
        (new_work - old_work) / t_test.certain_margin(before, after, pair.own_time(old_work).noise),
    ];
    let explains_time = is_confirmed && new.mean - old.mean > threshold && growth > (new_work - old_work) / 2.0;
    let is_certain = explains_time && parts.map(|part| part.min(1.0)).iter().sum::<f64>() > CERTAIN_TOGETHER;
    let comparison = match (has_grown, is_confirmed) {
        _ if is_certain && comparison.verdict != Verdict::Regressed => Comparison {
            verdict: Verdict::Regressed,
            reason: Some(Rationale::ShareAndTimeGrew),
            detectable: None,
            runs_needed: None,
            ..comparison
        },
        (true, true) => comparison,
        (true, false) if may_hide && known.is_some() && comparison.verdict == Verdict::Regressed => {
            comparison.doubt(Rationale::ShareGrewAlone)
        }
        _ => return None,
    };
    let path = pair.latest.work.functions.get(name).map(|function| function.callers.clone());
    Some(Comparison { function: Some(name.to_owned()), path, ..comparison })
}

pub(super) fn compare(pair: &ProgramPair) -> Vec<Comparison> {
    let ignore = &pair.rules.ignore;
    if !pair.both_have(Metric::WorkSeconds) || ignore.metrics.contains(&Metric::FunctionShare) {
        return Vec::new();
    }
    let judged = pair.after.functions.iter().filter(|(_, share)| SHARES.contains(&share.mean)).collect_vec();
    // The number of samples tells most of the noise, so a few runs are enough.
    let t_test = pair.t_test(judged.iter().map(|&(_, &share)| (Metric::FunctionShare, share))).with_known_noise();
    let grown = judged.into_iter().filter_map(|(name, &share)| compare_one(pair, &t_test, name, share)).collect_vec();
    let rise = |one: &Comparison| one.after.unwrap_or(0.0) - one.before.unwrap_or(0.0);
    // The deepest function that holds a growth stands for its callers.
    let is_explained = |one: &Comparison| {
        let mut callees = grown
            .iter()
            .filter(|it| it.path.iter().flatten().contains(one.function.as_ref().unwrap_or(&String::new())));
        callees.any(|callee| callee.verdict >= one.verdict && rise(callee) > rise(one) / 2.0)
    };
    let is_ignored =
        |one: &Comparison| one.function.iter().chain(one.path.iter().flatten()).any(|name| ignore.has_frame(name));
    grown.iter().filter(|one| !is_explained(one) && !is_ignored(one)).cloned().collect()
}
