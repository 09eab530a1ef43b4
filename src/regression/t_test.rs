//! Decides whether one metric has changed: by more than its threshold, and by more than noise explains.
//!
//! The test is Student's, one-sided. A few runs say little of their own spread, and one says nothing, so the variance
//! is pooled with what such a metric is expected to have.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::metric::Metric;
use crate::remark::Rationale;
use crate::rules::Thresholds;
use crate::value::Value;
use crate::verdict::{Comparison, Verdict};

/// The expected noise has the weight of this many runs.
const PRIOR_RUNS: f64 = 8.0;
/// A count varies widely if its maximum is at least this many times its minimum.
const WIDE_RATIO: f64 = 1.5;
const MAX_RATIO: f64 = 3.0;
const RUNS_TO_SUGGEST: [u32; 14] = [2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 300, 1000];

/// How far a metric may move. All fields are in the metric's own unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tolerance {
    pub threshold: f64,
    /// The standard deviation to expect of one run.
    pub noise: f64,
    /// The part of a change for the worse that has another explanation, such as a busier machine.
    pub explained_loss: f64,
    /// The part of a change for the better that has another explanation.
    pub explained_gain: f64,
}

impl Tolerance {
    /// Lets a `rise`, or a fall, count only as far as each of the `others` shows it too.
    pub fn confirmed_by(mut self, rise: f64, others: &[f64]) -> Self {
        self.explained_loss += (rise - others.iter().copied().fold(rise, f64::min)).min(rise.max(0.0));
        self.explained_gain += others.iter().copied().fold(rise, f64::max) - rise;
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TTest {
    /// The number of runs in the baseline, and in the trace.
    runs: [u32; 2],
    /// The chance of a false alarm in one comparison.
    chance: f64,
    quantile: f64,
}

impl TTest {
    /// Shares the `chance` of a false alarm among the comparisons, as Bonferroni does.
    pub fn new(runs: [u32; 2], chance: f64, comparisons: usize) -> Self {
        let chance = chance / comparisons.max(1) as f64;
        let freedom = PRIOR_RUNS + f64::from(runs[0]) + f64::from(runs[1]) - 2.0;
        let quantile = StudentsT::new(0.0, 1.0, freedom.min(1000.0)).map_or(f64::INFINITY, |t| -t.inverse_cdf(chance));
        Self { runs, chance, quantile }
    }

    /// The difference of means that noise explains, if single runs have this variance.
    fn margin(&self, variance: f64) -> f64 {
        self.quantile * (variance * self.runs.iter().map(|&runs| 1.0 / f64::from(runs)).sum::<f64>()).sqrt()
    }

    pub fn compare(&self, metric: Metric, before: Value, after: Value, tolerance: Tolerance) -> Comparison {
        let Tolerance { threshold, noise, explained_loss, explained_gain } = tolerance;
        let [old, new] = self.runs.map(|runs| f64::from(runs) - 1.0);
        let squares = PRIOR_RUNS * noise.powi(2) + old * before.sd.powi(2) + new * after.sd.powi(2);
        let variance = squares / (PRIOR_RUNS + old + new);
        let allowed = threshold.max(self.margin(variance));
        let sign = if metric.is_balance() { -1.0 } else { 1.0 };
        let worse = sign * (after.mean - before.mean);
        let verdict = match worse - explained_loss {
            rise if rise > allowed => Verdict::Regressed,
            rise if rise > threshold => Verdict::Inconclusive,
            _ if -worse - explained_gain > allowed => Verdict::Improved,
            _ => Verdict::Pass,
        };
        let settles = |&runs: &u32| {
            Self::new(self.runs.map(|has| has.max(runs)), self.chance, 1).margin(variance) < worse - explained_loss
        };
        let most = RUNS_TO_SUGGEST[RUNS_TO_SUGGEST.len() - 1];
        let needed = || RUNS_TO_SUGGEST.into_iter().find(settles).unwrap_or(most);
        let runs_needed = (verdict == Verdict::Inconclusive).then(needed);
        let limit = (before.mean + sign * (explained_loss + allowed)).max(0.0);
        let [before, after, limit] = [before.mean, after.mean, limit].map(Some);
        Comparison { metric, verdict, before, after, limit, runs_needed, ..Comparison::default() }
    }

    /// Compares numbers of calls, messages or bytes.
    pub fn compare_counts(&self, metric: Metric, before: Value, after: Value, thresholds: &Thresholds) -> Comparison {
        if !before.is_exact() {
            // A count that varies widely has a long tail, so it may exceed its maximum by the same factor again.
            let ratio = before.max / before.min;
            let factor = if ratio >= WIDE_RATIO { ratio.min(MAX_RATIO) } else { 1.0 };
            let threshold = (thresholds.varying_counts.0 * before.mean).max(factor * before.max - before.mean);
            let tolerance = Tolerance { threshold, noise: before.sd, ..Default::default() };
            return self.compare(metric, before, after, tolerance);
        }
        let [low, high] = [-1.0, 1.0].map(|sign| (1.0 + sign * thresholds.exact_counts.0) * before.mean);
        let verdict = match () {
            () if after.min > high => Verdict::Regressed,
            () if after.max > high => Verdict::Inconclusive,
            () if after.max < low => Verdict::Improved,
            () => Verdict::Pass,
        };
        let reason = (verdict == Verdict::Inconclusive).then_some(Rationale::ExactCountVaries);
        let [before, after, limit] = [before.mean, after.mean, high].map(Some);
        Comparison { metric, verdict, before, after, limit, exact: true, reason, ..Comparison::default() }
    }
}
