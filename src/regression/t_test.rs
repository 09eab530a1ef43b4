//! Decides whether one metric has changed: by more than its threshold, and by more than noise explains.
//!
//! The test is Student's, one-sided. A few runs say little of their own spread, and one says nothing, so the variance
//! is pooled with what such a metric is expected to have. A metric passes only if a second test rules out a loss of
//! twice its threshold.

use std::f64::consts::SQRT_2;

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::metric::Metric;
use crate::remark::Rationale;
use crate::rules::Thresholds;
use crate::value::Value;
use crate::verdict::{Comparison, Verdict};

/// The expected noise has the weight of this many runs.
const PRIOR_RUNS: f64 = 8.0;
/// Where it follows from a number of samples, it is nearly known.
const KNOWN_RUNS: f64 = 30.0;
/// The most chance that a loss of twice the threshold has of passing. A check passes only if all its comparisons do, so
/// they need not share this.
const MISS_CHANCE: f64 = 0.05;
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
    /// How much of a loss the machine may be hiding, or be wrongly blamed for. A pass must allow for it.
    pub doubtful: f64,
}

impl Tolerance {
    pub fn times(self, factor: f64) -> Self {
        let Self { threshold, noise, explained_loss, explained_gain, doubtful } = self;
        let [threshold, noise, explained_loss, explained_gain, doubtful] =
            [threshold, noise, explained_loss, explained_gain, doubtful].map(|amount| amount * factor);
        Self { threshold, noise, explained_loss, explained_gain, doubtful }
    }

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
    prior_runs: f64,
    /// The standard deviation of the differences between paired runs, if the runs are paired.
    paired: Option<f64>,
}

impl TTest {
    /// Shares the `chance` of a false alarm among the comparisons, as Bonferroni does.
    pub fn new(runs: [u32; 2], chance: f64, comparisons: usize) -> Self {
        Self { runs, chance: chance / comparisons.max(1) as f64, prior_runs: PRIOR_RUNS, paired: None }
    }

    pub fn with_known_noise(self) -> Self {
        Self { prior_runs: KNOWN_RUNS, ..self }
    }

    pub fn with_pairs(self, differences: Option<Value>) -> Self {
        Self { paired: differences.map(|differences| differences.sd), ..self }
    }

    /// The degrees of freedom that the runs give.
    fn freedom(&self) -> [f64; 2] {
        let [old, new] = self.runs.map(|runs| f64::from(runs) - 1.0);
        [old, if self.paired.is_some() { 0.0 } else { new }]
    }

    /// The variance of single runs.
    fn variance(&self, before: Value, after: Value, noise: f64) -> f64 {
        let ([old, new], first) = (self.freedom(), self.paired.map_or(before.sd, |sd| sd / SQRT_2));
        (self.prior_runs * noise.powi(2) + old * first.powi(2) + new * after.sd.powi(2)) / (self.prior_runs + old + new)
    }

    /// The difference of means that noise exceeds with this chance.
    fn margin(&self, variance: f64, chance: f64) -> f64 {
        let freedom = (self.prior_runs + self.freedom().iter().sum::<f64>()).min(1000.0);
        let quantile = StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |t| -t.inverse_cdf(chance));
        quantile * (variance * self.runs.iter().map(|&runs| 1.0 / f64::from(runs)).sum::<f64>()).sqrt()
    }

    /// A change beyond this is certain.
    pub fn certain_margin(&self, before: Value, after: Value, noise: f64) -> f64 {
        self.margin(self.variance(before, after, noise), self.chance)
    }

    /// A change beyond this is worth a word, though it is not yet certain.
    pub fn likely_margin(&self, before: Value, after: Value, noise: f64) -> f64 {
        self.margin(self.variance(before, after, noise), (10.0 * self.chance).min(MISS_CHANCE))
    }

    pub fn compare(&self, metric: Metric, before: Value, after: Value, tolerance: Tolerance) -> Comparison {
        let Tolerance { threshold, noise, explained_loss, explained_gain, doubtful } = tolerance;
        let variance = self.variance(before, after, noise);
        let allowed = threshold.max(self.margin(variance, self.chance));
        let sign = if metric.is_balance() { -1.0 } else { 1.0 };
        let worse = sign * (after.mean - before.mean);
        let rise = worse - explained_loss;
        let is_ruled_out = |test: &Self, rise: f64| rise + test.margin(variance, MISS_CHANCE) <= 2.0 * threshold;
        let verdict = match () {
            () if rise > allowed => Verdict::Regressed,
            () if -worse - explained_gain > allowed => Verdict::Improved,
            () if rise > threshold || !is_ruled_out(self, rise + doubtful) => Verdict::Inconclusive,
            () => Verdict::Pass,
        };
        // More runs do not help against a busy machine.
        let is_busy = verdict == Verdict::Inconclusive && doubtful > threshold;
        let settles = |&runs: &u32| {
            let more = Self { runs: self.runs.map(|has| has.max(runs)), ..*self };
            if rise > threshold {
                more.margin(variance, self.chance) < rise
            } else {
                is_ruled_out(&more, rise + doubtful)
            }
        };
        let needed = || RUNS_TO_SUGGEST.into_iter().find(settles).unwrap_or(RUNS_TO_SUGGEST[RUNS_TO_SUGGEST.len() - 1]);
        Comparison {
            metric,
            verdict,
            before: Some(before.mean),
            after: Some(after.mean),
            limit: Some((before.mean + sign * (explained_loss + allowed)).max(0.0)),
            detectable: (verdict == Verdict::Inconclusive).then_some(allowed + doubtful),
            is_within_threshold: verdict == Verdict::Inconclusive && rise <= threshold,
            runs_needed: (verdict == Verdict::Inconclusive && !is_busy).then(needed),
            reason: is_busy.then_some(Rationale::DoubtedForBusyCores),
            ..Comparison::default()
        }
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
