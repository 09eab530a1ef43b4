//! Tells from the counters whether slow ranks run more instructions than the others, or run them more slowly.

use super::RunData;
use crate::place::Phase;
use crate::report::{Pace, PaceKind};
use crate::usage::counts::Count;

const LEAST_TIME_RATIO: f64 = 1.1;

/// The instructions that some ranks run between calls, over those of the others.
#[derive(Clone, Copy)]
pub(super) struct Instructions {
    pub ratio: f64,
    /// Twice its standard error, as a share of it.
    pub error: f64,
    per_cycle: Option<[f64; 2]>,
    /// Their time on a core between calls, over that of the others.
    time_ratio: f64,
}

impl Instructions {
    /// `None` unless every rank's are truly told from those in MPI. They are of the whole run.
    pub fn of(data: &RunData, ranks: &[u32]) -> Option<Self> {
        let side = |is_slow: bool| {
            let own = data.summaries.iter().filter(|it| ranks.binary_search(&it.owner.rank).is_ok() == is_slow);
            let counts: Vec<_> =
                own.clone().map(|it| it.count_with_error(Phase::Compute, "instructions")).collect::<Option<_>>()?;
            let (sum, variance) =
                counts.iter().fold((0.0, 0.0), |sums, (count, error)| (sums.0 + count, sums.1 + error * error));
            let seconds = own.clone().map(|it| Some(it.cpu()?.of(Phase::Compute))).sum::<Option<f64>>().unwrap_or(0.0);
            let cycles =
                own.map(|it| it.count(Phase::Compute, "cycles").map(|Count { value, .. }| value)).sum::<Option<f64>>();
            let per_cycle = cycles.filter(|&cycles| cycles > 0.0).map(|cycles| sum / cycles);
            (sum > 0.0)
                .then(|| (sum / counts.len() as f64, variance / (sum * sum), per_cycle, seconds / counts.len() as f64))
        };
        let (slow, others) = (side(true)?, side(false)?);
        let per_cycle = slow.2.zip(others.2).map(Into::into);
        Some(Self {
            ratio: slow.0 / others.0,
            error: 2.0 * (slow.1 + others.1).sqrt(),
            per_cycle,
            time_ratio: slow.3 / others.3,
        })
    }

    /// What makes the ranks compute longer over the whole run. `None` if they hardly do, or the counts are too rough.
    pub fn explain(self) -> Option<Pace> {
        let time_ratio = Some(self.time_ratio).filter(|ratio| ratio.is_finite() && *ratio >= LEAST_TIME_RATIO)?;
        let kind = match self.ratio.ln() / time_ratio.ln() {
            _ if 3.0 * self.error > time_ratio.ln() => return None,
            share if share >= 2.0 / 3.0 => PaceKind::More,
            share if share <= 1.0 / 3.0 => PaceKind::Slower,
            _ => PaceKind::Both,
        };
        Some(Pace { kind, instruction_ratio: self.ratio, per_cycle: self.per_cycle })
    }
}
