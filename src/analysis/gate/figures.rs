//! Holds the figures of whole runs against a baseline's: what each may do by chance, and where it grew.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::calls;
use super::check::{Cause, Comparison, Verdict};
use super::figure::Figure;
use super::judge::{Judge, Yardstick};
use super::measure::{Measured, is_lock};
use super::program::Program;
use super::rules::Rules;
use super::value::{Amount, Value};

/// No time is worth an alarm below this: a few time slices.
pub(super) const LEAST_SECONDS: f64 = 0.02;
const LEAST_BYTES: f64 = 8e6;
/// The standard deviation of the time for the same work: in a short run on a shared host, and at best.
const SPEED_NOISE: [f64; 2] = [0.08, 0.02];
/// A core's speed changes for about so long at a time, so longer runs average it out.
const SPELL_SECONDS: f64 = 0.5;
/// A baseline whose runs agree closely shows a steady machine, but its few runs may have missed the slow spells.
const STEADY_FACTOR: f64 = 8.0;
/// A rank that loses its core delays the others, and theirs add up, but on many ranks they also overlap.
const MOST_DELAYS_ADDED: u32 = 4;

/// A program's runs, and its entry in the baseline.
pub(super) struct Pair<'a> {
    pub before: &'a Program,
    pub after: &'a Program,
    /// One of the runs in `after`.
    pub latest: &'a Measured,
    pub rules: &'a Rules,
}

impl Pair<'_> {
    /// Half of the false alarms are allowed to the figures of runs, so that many paths do not blunt those.
    pub fn judge(&self, comparisons: usize) -> Judge {
        Judge::new([self.before.runs.get(), self.after.runs.get()], self.rules.noise.false_alarms.0 / 2.0, comparisons)
    }

    pub fn count_thresholds(&self) -> [f64; 2] {
        [self.rules.thresholds.exact_counts.0, self.rules.thresholds.varying_counts.0]
    }

    pub fn rise(&self, figure: Figure) -> f64 {
        self.after.mean(figure) - self.before.mean(figure)
    }

    /// The baseline's run time. Never 0.
    pub fn seconds(&self) -> f64 {
        self.before.mean(Figure::RunSeconds).max(1e-6)
    }

    fn ranks(&self) -> u32 {
        self.before.ranks.map_or(1, |ranks| ranks.get())
    }

    fn both_have(&self, figure: Figure) -> bool {
        [self.before, self.after].iter().all(|side| side.figures.contains_key(&figure))
    }

    /// How much longer the runs may have taken for want of cores. Negative if the baseline's lacked them more.
    fn delay(&self) -> f64 {
        let rise = if self.both_have(Figure::PreemptedSeconds) { self.rise(Figure::PreemptedSeconds) } else { 0.0 };
        // A thread that wakes also waits for a core, and that is not counted as preemption.
        rise * if self.is_on_one_core() { 1.25 } else { f64::from(self.ranks().clamp(2, MOST_DELAYS_ADDED)) }
    }

    fn is_on_one_core(&self) -> bool {
        [self.before, self.after].iter().all(|side| side.mean(Figure::Cores) == 1.0)
    }

    pub fn is_busier(&self) -> bool {
        self.delay() > LEAST_SECONDS.max(0.2 * self.seconds())
    }

    fn speed_noise(&self) -> f64 {
        let averaged = SPEED_NOISE[0] * (SPELL_SECONDS / self.seconds()).sqrt();
        self.rules.noise.core_speed.map_or(averaged.clamp(SPEED_NOISE[1], SPEED_NOISE[0]), |set| set.0)
    }

    /// For a time on a core or asleep, of which `seconds` would be much.
    fn own_time(&self, seconds: f64) -> Yardstick {
        let threshold = (self.rules.thresholds.time.0 * seconds).max(LEAST_SECONDS);
        Yardstick { threshold, noise: self.speed_noise() * seconds + LEAST_SECONDS / 8.0, ..Yardstick::default() }
    }

    /// For a time by the clock, which any rank's bad luck lengthens.
    pub fn wall_time(&self, seconds: f64) -> Yardstick {
        let (delay, noise) = (self.delay(), self.own_time(self.seconds()).noise + LEAST_SECONDS / 4.0);
        Yardstick { noise, excused: delay.max(0.0), unearned: (-delay).max(0.0), ..self.own_time(seconds) }
    }

    /// For waiting that was this share of the run time. Holders that lose their cores multiply it.
    pub fn lock_waiting(&self, share: f64) -> Yardstick {
        let least = LEAST_SECONDS / self.seconds();
        Yardstick {
            threshold: self.rules.thresholds.lock_share.0.max(self.rules.thresholds.time.0 * share).max(least),
            noise: 0.015 + 0.15 * share,
            excused: if self.is_busier() { share } else { 0.0 },
            unearned: 0.0,
        }
    }

    /// The noise in one rank's work, as against the others'.
    fn rank_noise(&self) -> f64 {
        let seen = self.before.busy_seconds();
        let steady = match () {
            () if self.rules.noise.core_speed.is_some() => f64::INFINITY,
            // The ranks share every change of its speed.
            () if self.is_on_one_core() => 0.0,
            () if self.before.runs.get() >= 3 && seen.mean > 0.0 => STEADY_FACTOR * seen.sd / seen.mean,
            () => f64::INFINITY,
        };
        self.speed_noise().min(steady.max(SPEED_NOISE[1]))
    }

    fn instruction_noise(&self) -> f64 {
        // A thread's first milliseconds are not counted.
        let unwatched = LEAST_SECONDS / 8.0 / self.seconds();
        unwatched + if self.latest.instructions_estimated { self.speed_noise() } else { 0.003 }
    }

    fn balance(&self, figure: Figure, balance: f64) -> Yardstick {
        let (seconds, noise, delay) = match figure {
            Figure::LoadBalance => (self.before.busy_seconds().mean, self.rank_noise(), 0.0),
            Figure::WallBalance => (self.before.mean(Figure::OutsideMpiSeconds), self.speed_noise(), self.delay()),
            _ => (self.seconds(), self.instruction_noise(), 0.0),
        };
        let seconds = seconds.max(1e-6);
        // By how much the balance falls when the slowest rank's work grows by this share.
        let scale = (balance - 1.0 / f64::from(self.ranks())).max(balance / 4.0);
        let fall = |share: f64| scale * share / (1.0 + share);
        Yardstick {
            threshold: fall(self.rules.thresholds.imbalance.0.max(LEAST_SECONDS / 2.0 / seconds)),
            noise: scale * noise.max(LEAST_SECONDS / 8.0 / seconds),
            excused: fall(delay.max(0.0) / seconds),
            unearned: fall((-delay).max(0.0) / seconds),
        }
    }

    fn yardstick(&self, figure: Figure, before: f64, after: f64) -> Yardstick {
        let thresholds = &self.rules.thresholds;
        // What is small beside the run may double without harm.
        let much = before.max(self.seconds() / 2.0);
        match figure {
            Figure::ComputeSeconds => self.own_time(before.max(self.seconds() / 4.0)),
            Figure::BlockedSeconds => {
                self.own_time(before.max(self.before.mean(Figure::ComputeSeconds)).max(much / 2.0))
            }
            Figure::LoadBalance | Figure::WallBalance | Figure::InstructionBalance => self.balance(figure, before),
            Figure::MpiShare | Figure::LockShare => {
                let mut yardstick = self.lock_waiting(before);
                if figure == Figure::MpiShare {
                    let wall = self.wall_time(0.0);
                    let [threshold, noise, excused, unearned] =
                        [wall.threshold, wall.noise, wall.excused, wall.unearned].map(|time| time / self.seconds());
                    yardstick =
                        Yardstick { threshold: threshold.max(thresholds.mpi_share.0), noise, excused, unearned };
                }
                // A share also rises when the rest gets faster, and falls when the rest gets slower.
                let in_time = after * self.after.mean(Figure::RunSeconds) / self.seconds();
                yardstick.excused += (after - in_time).max(0.0);
                yardstick.unearned += (in_time - after).max(0.0);
                yardstick
            }
            Figure::Instructions | Figure::UserInstructions => Yardstick {
                threshold: thresholds.instructions.0 * before,
                noise: self.instruction_noise() * before,
                ..Yardstick::default()
            },
            Figure::MaxRssBytes => {
                let threshold = (thresholds.memory.0 * before).max(LEAST_BYTES);
                Yardstick { threshold, noise: 0.015 * before, ..Yardstick::default() }
            }
            _ => self.wall_time(much),
        }
    }

    /// Wall times stand in only where a better figure is missing.
    fn is_judged(&self, figure: Figure) -> bool {
        let is_redundant = match figure {
            Figure::OutsideMpiSeconds => self.both_have(Figure::ComputeSeconds),
            Figure::WallBalance => self.both_have(Figure::LoadBalance),
            _ => false,
        };
        !is_redundant && !figure.is_of_machine() && !self.rules.ignore.figures.contains(&figure)
    }

    pub fn compare_figures(&self, notes: &mut Vec<String>) -> Vec<Comparison> {
        let judged = self.before.figures.keys().copied().filter(|&figure| self.is_judged(figure));
        let (mut figures, lacking): (Vec<_>, Vec<_>) = judged.partition(|&figure| self.both_have(figure));
        if !lacking.is_empty() {
            notes.push(format!(
                "In the baseline, but not measured in these runs: {}. `ranktrace doctor` tells what a machine lacks.",
                lacking.iter().map(|figure| figure.label()).join(", ")
            ));
        }
        if calls::ignored_traffic_changed(self) {
            figures.retain(|figure| !figure.is_of_messages());
            notes.push("The totals of messages are not compared, since ignored calls changed them.".to_owned());
        }
        if self.is_busier() {
            notes.push(
                "These runs waited longer for cores than the baseline's. The limits of times by the clock allow for \
                 that, so a slowdown inside MPI may pass."
                    .to_owned(),
            );
        }
        let is_exact = |figure: Figure| figure.is_of_messages() && self.before.figures[&figure].is_exact();
        let judge = self.judge(figures.iter().filter(|&&figure| !is_exact(figure)).count());
        figures.into_iter().map(|figure| self.compare_figure(&judge, figure)).collect()
    }

    fn compare_figure(&self, judge: &Judge, figure: Figure) -> Comparison {
        let [before, after] = [self.before, self.after].map(|side| side.figures[&figure]);
        let mut comparison = match figure.is_of_messages() {
            true => judge.compare_counts(figure, before, after, self.count_thresholds()),
            false => judge.compare(figure, before, after, self.yardstick(figure, before.mean, after.mean)),
        };
        match figure {
            Figure::RunSeconds | Figure::OutsideMpiSeconds | Figure::MpiShare => self.doubt_if_busier(&mut comparison),
            Figure::WallBalance => self.doubt_if_busier(&mut comparison),
            Figure::LockShare => self.doubt_few_waits(&mut comparison, calls::new_lock_waits(self)),
            _ => {}
        }
        if figure == Figure::MpiShare {
            comparison.limit = comparison.limit.map(|limit| limit.min(1.0));
        }
        if figure.is_balance() && !self.slowest_rank_slowed(figure) {
            comparison.doubt(
                "The slowest rank is no slower than before. Either other ranks have less to do, or this machine is \
                 faster than the baseline's.",
            );
        }
        if comparison.verdict > Verdict::Improved {
            comparison.rank = self.latest.leaders.get(&figure).copied();
            comparison.causes = self.causes(figure);
        }
        comparison
    }

    pub fn doubt_if_busier(&self, comparison: &mut Comparison) {
        if self.is_busier() {
            comparison.doubt("The cores were shared more than in the baseline. One run on idle cores would settle it.");
        }
    }

    /// One holder that loses its core makes a long wait or two, but not many.
    pub fn doubt_few_waits(&self, comparison: &mut Comparison, waits: f64) {
        if waits < 10.0 {
            self.doubt_if_busier(comparison);
        }
    }

    fn slowest_rank_slowed(&self, balance: Figure) -> bool {
        let of = |figure| self.before.figures.get(&figure).zip(self.after.figures.get(&figure));
        match balance {
            Figure::LoadBalance => self.after.busy_seconds().mean > 1.03 * self.before.busy_seconds().min,
            Figure::WallBalance => of(Figure::OutsideMpiSeconds).is_none_or(|(old, new)| new.mean > 1.03 * old.min),
            _ => {
                let total = |side: &Program| side.mean(Figure::Instructions) + side.mean(Figure::UserInstructions);
                total(self.after) / self.after.mean(balance) > 1.03 * total(self.before) / self.before.mean(balance)
            }
        }
    }

    /// What grew most, of the things that add up to the figure.
    fn causes(&self, figure: Figure) -> Vec<Cause> {
        let place = |table: fn(&Program) -> &BTreeMap<String, Amount>, name: fn(&str) -> Cause| {
            let before = |key| table(self.before).get(key).map_or(0.0, |seconds| seconds.0);
            most(table(self.after).iter().map(|(key, after)| Cause {
                before: before(key),
                after: after.0,
                ..name(key)
            }))
        };
        let function = || place(|side| &side.hotspots, |name| Cause { function: Some(name.into()), ..Cause::NONE });
        let region = || place(|side| &side.regions, |name| Cause { region: Some(name.into()), ..Cause::NONE });
        let call = |figure: Figure, counts: &dyn Fn(&str, Value) -> bool| {
            let rows = calls::paired(self.before, self.after);
            most(rows.iter().filter(|(_, new)| counts(&new.function, new.bytes)).map(|(old, new)| Cause {
                figure,
                function: Some(new.function.clone()),
                path: Some(new.path.clone()),
                before: old.get(figure).mean,
                after: new.get(figure).mean,
                region: None,
            }))
        };
        let in_mpi = || call(Figure::Seconds, &|function, _| calls::is_mpi_work(function));
        let sends = |figure| call(figure, &|function, bytes| calls::sends(function) && !bytes.is_zero());
        let causes = match figure {
            Figure::RunSeconds => [most(region().into_iter().chain(in_mpi())), None],
            Figure::MpiShare => [in_mpi(), None],
            Figure::LockShare => [call(Figure::Seconds, &|function, _| is_lock(function)), None],
            Figure::BlockedSeconds => [region(), None],
            Figure::MaxRssBytes => [None, None],
            Figure::Messages | Figure::MessagePairs => [sends(Figure::Count), None],
            Figure::MessageBytes | Figure::BusiestSenderBytes => [sends(Figure::Bytes), None],
            _ => [function(), region()],
        };
        causes.into_iter().flatten().collect()
    }
}

fn most(causes: impl Iterator<Item = Cause>) -> Option<Cause> {
    let rise = |cause: &Cause| cause.after - cause.before;
    causes.filter(|cause| rise(cause) > 0.0).max_by(|a, b| rise(a).total_cmp(&rise(b)))
}
