//! Imbalance that is not the same all through the run: it holds only for a time, or it moves between the ranks.

use itertools::Itertools;
use ranktrace_hang::RunState;

use super::imbalance::{self, RATIO};
use super::{Coverage, LoadSplit, MIN_SHARE, RunData, mean};
use crate::account_sums::Load;
use crate::periods::Period;
use crate::place::Phase;
use crate::report::{Evidence, Finding, Imbalance, MovingImbalance, Turn};
use crate::sums::{group_by_key, sum_by_key};
use crate::waits::Part;

/// Some ranks are the slow ones if they cause this share of the loss. Otherwise the imbalance moves.
const DOMINANT_SHARE: f64 = 2.0 / 3.0;
/// The share that counts as nearly all.
const BULK: f64 = 0.9;

/// Successive periods in which the ranks are uneven.
struct Episode<'a> {
    periods: &'a [Period],
    split: LoadSplit,
    imbalance: Imbalance,
    gain: f64,
}

impl<'a> Episode<'a> {
    /// `None` if the ranks are even.
    fn of(data: &RunData, periods: &'a [Period]) -> Option<Self> {
        let times = |seconds: fn(&Load) -> f64| {
            let loads = periods.iter().flat_map(|period| &period.loads);
            sum_by_key(loads.map(|(rank, load)| (*rank, seconds(load)))).into_iter().collect_vec()
        };
        let split = LoadSplit::of(&times(|load| load.outside - load.no_core));
        let (split, imbalance, gain) = imbalance::judge(data, &times(|load| load.outside), (split, true))?;
        (gain >= MIN_SHARE * length(periods)).then_some(Self { periods, split, imbalance, gain })
    }

    /// Whether mostly the same ranks are the slow ones in both.
    fn is_like(&self, other: &Self) -> bool {
        let shared = self.split.heavy.iter().filter(|&&rank| other.split.is_heavy(rank)).count();
        2 * shared > self.split.heavy.len().max(other.split.heavy.len())
    }

    fn turn(&self) -> Turn {
        let bounds = [self.periods[0].from_seconds, self.periods[self.periods.len() - 1].to_seconds];
        Turn { ranks: self.split.heavy.clone(), bounds }
    }
}

fn length(periods: &[Period]) -> f64 {
    periods.iter().map(Period::length).sum()
}

#[derive(Default)]
pub(super) struct ByPeriod {
    pub finding: Option<Finding>,
    /// What the finding explains of the time that the run takes beyond its busiest rank's work.
    pub moved_seconds: f64,
}

/// The periods that can be judged. After the timelines' end, a run that has not finished may have been stuck.
fn periods<'a>(data: &RunData<'a>) -> &'a [Period] {
    let (history, run) = (&data.report.history, &data.report.run);
    let is_judged = |period: &Period| {
        run.state == RunState::Finished || period.from_seconds.midpoint(period.to_seconds) < data.basis.bounds[1]
    };
    let has_all = history.shows_work && run.ranks_missing.is_empty() && run.lost_events == 0 && !data.basis.is_chosen;
    &history.periods[..if has_all { history.periods.partition_point(is_judged) } else { 0 }]
}

/// It finds nothing where the whole run can be judged as one.
pub(super) fn by_period(data: &RunData) -> ByPeriod {
    let periods = periods(data);
    let judged = periods.chunks(1).map(|period| Episode::of(data, period)).collect_vec();
    let mut rest = periods;
    let alike = judged.chunk_by(|a, b| a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.is_like(b)));
    let episodes = alike.filter_map(|alike| Episode::of(data, rest.split_off(..alike.len())?)).collect_vec();
    let Some(top) = episodes.iter().max_by(|a, b| a.gain.total_cmp(&b.gain)) else { return ByPeriod::default() };
    let (same, others): (Vec<_>, Vec<_>) = episodes.iter().partition(|episode| episode.is_like(top));
    let [own, theirs] = [&same, &others].map(|episodes| episodes.iter().map(|episode| episode.gain).sum::<f64>());
    // Ranks that do nothing while another works may well be waiting for its results.
    let work = |episode: &Episode| episode.periods.iter().flat_map(|it| &it.loads).map(|it| it.1.outside).sum::<f64>();
    let is_alone = |episode: &Episode| work(episode) < RATIO * length(episode.periods);
    let is_chain = !others.is_empty() && episodes.iter().all(is_alone) && data.basis.same_work_share <= 0.5;
    let whole = length(periods);
    let finding = if is_chain {
        None
    } else if own < DOMINANT_SHARE * (own + theirs) {
        moving(data, &episodes, whole)
    } else if top.gain >= BULK * own && length(top.periods) < BULK * whole {
        dated(data, top, &others, whole)
    } else {
        None
    };
    let steady = LoadSplit::of(&data.basis.shares.iter().map(|share| (share.rank, share.own_seconds())).collect_vec());
    ByPeriod { moved_seconds: finding.as_ref().map_or(0.0, |_| (own + theirs - steady.excess).max(0.0)), finding }
}

/// The gain leaves the mean rank's work, so it needs no other limit.
fn dated(data: &RunData, episode: &Episode, others: &[&Episode], whole: f64) -> Option<Finding> {
    let others = others.iter().filter(|other| other.gain >= MIN_SHARE / 2.0 * whole);
    let imbalance = Imbalance { other_turns: others.map(|other| other.turn()).collect(), ..episode.imbalance.clone() };
    let coverage = Coverage::of(whole, Part::between(episode.turn().bounds));
    let finding = Finding::new(Evidence::Imbalance(imbalance), episode.gain, coverage, MIN_SHARE)?;
    let excess = imbalance::sampled_excess(data, &episode.split).filter(|_| !data.focus.limits_time());
    let finding = imbalance::explained(data, Finding { is_dated: true, ..finding }, &episode.split, excess);
    Some(imbalance::of_ranks_or_hosts(data, finding))
}

fn moving(data: &RunData, episodes: &[Episode], whole: f64) -> Option<Finding> {
    let (turns, gain) = (episodes.iter().map(Episode::turn).collect_vec(), episodes.iter().map(|it| it.gain).sum());
    let means = episodes.iter().flat_map(|it| it.periods).map(|it| mean(it.loads.iter().map(|(_, load)| load.outside)));
    let (mean_seconds, bounds) = (means.sum(), [turns.first()?.bounds[0], turns.last()?.bounds[1]]);
    let is_dated = bounds[1] - bounds[0] < BULK * whole;
    let part = if is_dated { Part::between(bounds) } else { data.run().part };
    let evidence =
        Evidence::MovingImbalance(MovingImbalance { slowest_seconds: mean_seconds + gain, mean_seconds, turns });
    let finding = Finding::new(evidence, gain, Coverage::of(whole, part), MIN_SHARE)?;
    Some(at_extra_work(data, Finding { is_dated, ..finding }))
}

fn at_extra_work(data: &RunData, finding: Finding) -> Finding {
    let causes = data.report.waiting.causes.iter().filter(|row| row.place.phase() == Phase::Compute);
    let place = imbalance::top_place(causes.map(|row| (&row.place, row.seconds)));
    data.placed(finding, place.map(|(place, _)| place))
}

/// Whether the `seconds` that the run takes beyond its busiest rank's work come from an imbalance that moves from step
/// to step. Then the ranks that wait have done less of the same work as the late one, and no rank has that excess at
/// one place all the time.
pub(super) fn moves_by_step(data: &RunData, seconds: f64) -> bool {
    let ranks = data.basis.shares.len() as f64;
    let excess = |times: Vec<f64>| times.iter().copied().fold(0.0, f64::max) - times.iter().sum::<f64>() / ranks;
    let visits = data.basis.visits.iter().filter(|visit| visit.place.phase() == Phase::Compute);
    let places = group_by_key(visits, |visit| visit.place_id).into_values();
    let by_place =
        places.map(|visits| sum_by_key(visits.iter().map(|it| (it.rank, it.seconds))).into_values().collect());
    let steady = excess(data.basis.shares.iter().map(|share| share.useful_seconds).collect());
    data.basis.same_work_share > 0.5 && by_place.map(excess).sum::<f64>() - steady < seconds / 2.0
}

/// The finding for such an imbalance, whose slowest ranks take `slowest_seconds`.
pub(super) fn by_step(data: &RunData, slowest_seconds: f64, seconds: f64) -> Option<Finding> {
    let mean_seconds = mean(data.basis.shares.iter().map(|share| share.own_seconds())).min(slowest_seconds - seconds);
    let evidence = Evidence::MovingImbalance(MovingImbalance { slowest_seconds, mean_seconds, turns: Vec::new() });
    Some(at_extra_work(data, data.finding(evidence, seconds, data.window(), MIN_SHARE)?))
}
