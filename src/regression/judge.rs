//! Decides whether one figure has changed: by more than its threshold, and by more than noise explains.
//!
//! The test is Student's, one-sided. A few runs say little of their own spread, and one says nothing, so the variance
//! is pooled with what such a figure is expected to have.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::check::{Comparison, Verdict};
use super::figure::Figure;
use super::value::Value;

/// The expected noise weighs as much as so many runs.
const PRIOR_RUNS: f64 = 8.0;
/// The least and the most by which a count is taken to vary by a factor.
const FACTORS: [f64; 2] = [1.5, 3.0];
const RUNS_TO_SUGGEST: [u32; 14] = [2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50, 100, 300, 1000];

/// All in the figure's own unit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Yardstick {
    pub threshold: f64,
    /// The standard deviation to expect of one run.
    pub noise: f64,
    /// The part of a change for the worse that has another explanation, such as a busier machine.
    pub excused: f64,
    /// As `excused`, for a change for the better.
    pub unearned: f64,
}

impl Yardstick {
    /// Lets a `rise`, or a fall, count only as far as each of the `others` shows it too.
    pub fn borne_out(mut self, rise: f64, others: &[f64]) -> Self {
        self.excused += (rise - others.iter().copied().fold(rise, f64::min)).min(rise.max(0.0));
        self.unearned += others.iter().copied().fold(rise, f64::max) - rise;
        self
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Judge {
    /// In the baseline, and in the trace.
    runs: [u32; 2],
    /// Of a false alarm, in one comparison.
    chance: f64,
    quantile: f64,
}

impl Judge {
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

    pub fn compare(&self, figure: Figure, before: Value, after: Value, yardstick: Yardstick) -> Comparison {
        let Yardstick { threshold, noise, excused, unearned } = yardstick;
        let [old, new] = self.runs.map(|runs| f64::from(runs) - 1.0);
        let squares = PRIOR_RUNS * noise.powi(2) + old * before.sd.powi(2) + new * after.sd.powi(2);
        let variance = squares / (PRIOR_RUNS + old + new);
        let allowed = threshold.max(self.margin(variance));
        let sign = if figure.is_balance() { -1.0 } else { 1.0 };
        let worse = sign * (after.mean - before.mean);
        let verdict = match worse - excused {
            rise if rise > allowed => Verdict::Regressed,
            rise if rise > threshold => Verdict::Inconclusive,
            _ if -worse - unearned > allowed => Verdict::Improved,
            _ => Verdict::Pass,
        };
        let settles = |&runs: &u32| {
            Self::new(self.runs.map(|has| has.max(runs)), self.chance, 1).margin(variance) < worse - excused
        };
        let most = RUNS_TO_SUGGEST[RUNS_TO_SUGGEST.len() - 1];
        let needed = || RUNS_TO_SUGGEST.into_iter().find(settles).unwrap_or(most);
        Comparison {
            limit: Some((before.mean + sign * (excused + allowed)).max(0.0)),
            runs_needed: (verdict == Verdict::Inconclusive).then(needed),
            ..Comparison::new(figure, verdict, before.mean, after.mean)
        }
    }

    /// For calls, messages and bytes. `thresholds` are shares: for a count that never varied, and for one that did.
    pub fn compare_counts(&self, figure: Figure, before: Value, after: Value, thresholds: [f64; 2]) -> Comparison {
        if !before.is_exact() {
            // One that varies by a factor has a long tail, so it may pass its greatest value by that factor again.
            let factor =
                Some(before.max / before.min).filter(|&wide| wide >= FACTORS[0]).unwrap_or(1.0).min(FACTORS[1]);
            let threshold = (thresholds[1] * before.mean).max(factor * before.max - before.mean);
            return self.compare(
                figure,
                before,
                after,
                Yardstick { threshold, noise: before.sd, ..Default::default() },
            );
        }
        let [low, high] = [1.0 - thresholds[0], 1.0 + thresholds[0]].map(|factor| factor * before.mean);
        let verdict = match () {
            () if after.min > high => Verdict::Regressed,
            () if after.max > high => Verdict::Inconclusive,
            () if after.max < low => Verdict::Improved,
            () => Verdict::Pass,
        };
        let reason = "It never varied in the baseline, but it varies between these runs. If the earlier ones are of other \
                      code or input, trace into a fresh directory. If not, a baseline of more runs would learn by how \
                      much.";
        Comparison {
            exact: true,
            limit: Some(high),
            reason: (verdict == Verdict::Inconclusive).then_some(reason),
            ..Comparison::new(figure, verdict, before.mean, after.mean)
        }
    }
}
