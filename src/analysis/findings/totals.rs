//! Compares what a cut timeline shows with the totals, which go on to the end of the run.

use itertools::Itertools;
use ranktrace_hang::RunState;

use super::{MIN_SHARE, RunData, mean};
use crate::report::{Finding, RankTime};
use crate::waits::{Efficiency, Part};

/// The timeline's efficiencies stand if they are this close to the whole run's.
const TOLERANCE: f64 = 0.05;

/// One rank from the end of `MPI_Init` on, in seconds.
pub(super) struct Total {
    pub rank: u32,
    /// The wall time, without `MPI_Finalize`.
    seconds: f64,
    outside: f64,
    /// The part of `outside` in which the process stood still, at most.
    suspended: f64,
    /// The part of `outside` between failed polls, which may be work or waiting.
    between_polls: f64,
}

impl RunData<'_> {
    /// Whether the totals are of what was asked about. Until the ranks have ended, their last checkpoints are of
    /// different times.
    pub(super) fn has_final_totals(&self) -> bool {
        let run = &self.report.run;
        let off_seconds = self.report.on_part.as_ref().map_or(0.0, |part| part.account.left_out_seconds);
        let is_all = !run.setting.focus.limits_time() && off_seconds <= MIN_SHARE * run.seconds;
        run.state == RunState::Finished && run.complete && is_all
    }

    /// The ranks' totals, in order. `None` unless the timeline is cut and the totals can stand in for it. They cannot
    /// if several threads of a rank call MPI, since their times are added.
    fn totals(&self) -> Option<Vec<Total>> {
        let (shares, ranks) = (&self.basis.shares, &self.report.ranks);
        let is_usable = self.basis.is_cut_short && self.has_final_totals() && shares.len() == ranks.len();
        if !is_usable || shares.is_empty() || shares.iter().any(|share| share.mpi_threads > 1) {
            return None;
        }
        let totals = shares.iter().zip(ranks).map(|(share, time)| Total {
            rank: time.rank,
            seconds: time.seconds - time.setup_seconds - share.before_init_seconds,
            outside: (time.outside_seconds() - share.before_init_seconds).max(0.0),
            suspended: self.suspended_outside(time.rank),
            between_polls: time.polling_seconds,
        });
        Some(totals.collect())
    }

    /// The ranks' totals, if polls leave no doubt about the time outside MPI.
    pub(super) fn exact_totals(&self) -> Option<Vec<Total>> {
        self.totals().filter(|totals| totals.iter().all(Total::is_exact))
    }
}

impl Total {
    /// The rank's time outside MPI, less the time in which it was suspended.
    pub fn own(&self) -> f64 {
        (self.outside - self.suspended).max(0.0)
    }

    fn is_exact(&self) -> bool {
        self.between_polls <= MIN_SHARE * self.outside
    }
}

/// Whether the whole run has at least half the share of time in MPI that a finding about such time claims.
pub(super) fn allow_time_in_mpi(data: &RunData, finding: &Finding) -> bool {
    let share = |time: &RankTime| (time.mpi_seconds + time.polling_seconds) / (time.seconds - time.setup_seconds);
    let is_checked = data.basis.is_cut_short && data.has_final_totals();
    !is_checked || mean(data.report.ranks.iter().map(share)) >= finding.share / 2.0
}

/// The timeline's efficiencies, with the part of the run that they cover. If the totals contradict them, the whole
/// run's efficiencies.
pub(super) fn efficiency(data: &RunData) -> Efficiency {
    let timed = data.report.waiting.efficiency;
    let timed =
        Efficiency { part: if timed.parallel.is_some() { data.window().part } else { Part::default() }, ..timed };
    let (Some(parallel), Some(communication), Some(mut totals)) = (timed.parallel, timed.communication, data.totals())
    else {
        return timed;
    };
    totals.retain(|total| data.focus.has_rank(total.rank));
    let seconds = totals.iter().map(|total| total.seconds).fold(1e-9, f64::max);
    let ratios = |useful: fn(&Total) -> f64| {
        let shares = totals.iter().map(|total| (useful(total) / seconds).clamp(0.0, 1.0)).collect_vec();
        [mean(shares.iter().copied()), shares.iter().copied().fold(0.0, f64::max)]
    };
    let (least, most) = (ratios(|total| total.outside - total.between_polls), ratios(|total| total.outside));
    let agrees = |at: usize, ratio: f64| (least[at] - TOLERANCE..=most[at] + TOLERANCE).contains(&ratio);
    if agrees(0, parallel) && agrees(1, communication) {
        return timed;
    }
    let known = totals.iter().all(Total::is_exact).then_some(most);
    Efficiency {
        parallel: known.map(|[mean, _]| mean),
        load_balance: known.map(|[mean, longest]| if longest > 0.0 { (mean / longest).min(1.0) } else { 1.0 }),
        communication: known.map(|[_, longest]| longest),
        serialisation: None,
        transfer: None,
        part: Part::default(),
        is_from_totals: true,
        ..timed
    }
}
