//! Holds the figures of whole runs against a baseline's, given what each may do by chance.

use itertools::Itertools;

use super::calls;
use super::check::{Comparison, Verdict};
use super::figure::Figure;
use super::judge::{Judge, Yardstick};
use super::measure::Measured;
use super::program::Program;
use super::rules::Rules;
use super::value::Value;

/// No time is worth an alarm below this: a few time slices.
const LEAST_SECONDS: f64 = 0.02;
/// Loading libraries from a cold disk can take so long.
const LEAST_STARTUP_SECONDS: f64 = 0.25;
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

    /// Waiting moves between calls and ranks. It matters only as far as a good part of it shows in the run time.
    pub fn borne_by_run(&self) -> f64 {
        2.0 * self.rise(Figure::RunSeconds)
    }

    fn rise(&self, figure: Figure) -> f64 {
        self.after.mean(figure) - self.before.mean(figure)
    }

    /// The baseline's run time. Never 0.
    pub fn seconds(&self) -> f64 {
        self.before.mean(Figure::RunSeconds).max(1e-6)
    }

    /// What that would have been on idle cores, so that a baseline from a busy machine is no blunter for it.
    fn idle_seconds(&self) -> f64 {
        let idle = self.seconds() - self.delay_factor() * self.before.mean(Figure::PreemptedSeconds);
        idle.max(self.before.busy_seconds().mean).clamp(1e-6, self.seconds())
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
        rise * self.delay_factor()
    }

    fn delay_factor(&self) -> f64 {
        // A thread that wakes also waits for a core, and that is not counted as preemption.
        if self.is_on_one_core() { 1.25 } else { f64::from(self.ranks().clamp(2, MOST_DELAYS_ADDED)) }
    }

    fn is_on_one_core(&self) -> bool {
        [self.before, self.after].iter().all(|side| side.mean(Figure::Cores) == 1.0)
    }

    fn is_busier(&self) -> bool {
        self.delay() > self.notable_delay()
    }

    fn notable_delay(&self) -> f64 {
        LEAST_SECONDS.max(0.2 * self.seconds())
    }

    fn speed_noise(&self) -> f64 {
        let averaged = SPEED_NOISE[0] * (SPELL_SECONDS / self.idle_seconds()).sqrt();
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

    /// For one of the program's regions. The share of it that is in calls takes up the noise of all the rest.
    pub fn region_time(&self, seconds: f64, in_calls: f64) -> Yardstick {
        let wall = self.wall_time(seconds.max(self.seconds() / 10.0));
        Yardstick { noise: self.own_time(seconds).noise.max(in_calls.min(1.0) * wall.noise), ..wall }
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
        let unwatched = LEAST_SECONDS / 8.0 / self.idle_seconds();
        unwatched + if self.latest.instructions_estimated { self.speed_noise() } else { 0.003 }
    }

    fn balance(&self, figure: Figure, balance: f64) -> Yardstick {
        let (seconds, noise, delay) = match figure {
            Figure::LoadBalance => (self.before.busy_seconds().mean, self.rank_noise(), 0.0),
            Figure::WallBalance => (self.before.mean(Figure::OutsideMpiSeconds), self.speed_noise(), self.delay()),
            _ => (self.idle_seconds(), self.instruction_noise(), 0.0),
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
        let part = |share: f64| before.max(share * self.idle_seconds());
        // A share also rises when the rest gets faster. This is its rise in the baseline's run time.
        let in_time = after * self.after.mean(Figure::RunSeconds) / self.seconds() - before;
        match figure {
            Figure::ComputeSeconds => self.own_time(part(0.25)),
            Figure::BlockedSeconds => self.own_time(part(0.25).max(self.before.mean(Figure::ComputeSeconds))),
            Figure::StartupSeconds => {
                // No wait for a core is timed there. It is taken to have suffered as the rest did.
                let (wall, scale) = (self.wall_time(part(0.5)), (before / self.seconds()).max(1.0));
                Yardstick {
                    threshold: wall.threshold.max(LEAST_STARTUP_SECONDS),
                    noise: wall.noise.max(self.own_time(before).noise),
                    excused: wall.excused * scale,
                    unearned: wall.unearned * scale,
                }
            }
            Figure::LoadBalance | Figure::WallBalance | Figure::InstructionBalance => {
                // The same few milliseconds of imbalance are a larger share of less work.
                let [old, new] = [self.before, self.after].map(|side| slowest_rank(side, figure).mean);
                let shrunk = if new < old { new / old } else { 1.0 };
                let in_old_work = (1.0 - after) * shrunk - (1.0 - before);
                let mut yardstick = self.balance(figure, before);
                yardstick.excused += (before - after - in_old_work).min(before - after).max(0.0);
                yardstick
            }
            Figure::MpiShare => {
                let (wall, seconds) = (self.wall_time(0.0), self.seconds());
                let yardstick = Yardstick {
                    threshold: thresholds.mpi_share.0.max(wall.threshold / seconds),
                    noise: wall.noise / seconds,
                    excused: wall.excused / seconds,
                    unearned: wall.unearned / seconds,
                };
                yardstick.borne_out(after - before, &[in_time, self.borne_by_run() / seconds])
            }
            Figure::LockShare => self.lock_waiting(before).borne_out(after - before, &[in_time]),
            Figure::Instructions | Figure::UserInstructions => Yardstick {
                threshold: thresholds.instructions.0 * before,
                noise: self.instruction_noise() * before,
                ..Yardstick::default()
            },
            Figure::MaxRssBytes => {
                let threshold = (thresholds.memory.0 * before).max(LEAST_BYTES);
                Yardstick { threshold, noise: 0.015 * before, ..Yardstick::default() }
            }
            _ => self.wall_time(part(0.5)),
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
        if self.delay().abs() > self.notable_delay() {
            notes.push(format!(
                "These runs waited {} for cores than the baseline's, so a slowdown that shows only by the clock may pass.",
                if self.is_busier() { "longer" } else { "less" }
            ));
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
            Figure::RunSeconds | Figure::OutsideMpiSeconds | Figure::MpiShare | Figure::WallBalance => {
                self.doubt_if_busier(&mut comparison)
            }
            Figure::StartupSeconds if after.mean < 2.0 * before.mean + self.seconds() => {
                self.doubt_if_busier(&mut comparison);
            }
            Figure::LockShare => self.doubt_few_waits(&mut comparison, calls::new_lock_waits(self)),
            _ => {}
        }
        if comparison.verdict == Verdict::Pass && self.is_busier() && figure.is_by_clock() {
            let worse = if figure.is_balance() { before.mean - after.mean } else { after.mean - before.mean };
            let is_past = worse > self.yardstick(figure, before.mean, after.mean).threshold;
            comparison.reason = is_past.then_some(Comparison::EXCUSED);
        }
        if figure == Figure::MpiShare {
            comparison.limit = comparison.limit.map(|limit| limit.min(1.0));
        }
        let slowest = figure.is_balance().then(|| self.slowest_rank_factor(figure));
        if comparison.verdict == Verdict::Improved && slowest.is_some_and(|factor| factor > 0.97) {
            comparison.verdict = Verdict::Pass;
            comparison.reason = Some("The slowest rank is no faster than before.");
        }
        if slowest.is_some_and(|factor| factor < 1.03) {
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

    /// The slowest rank's work over what it was in the baseline's best run.
    fn slowest_rank_factor(&self, balance: Figure) -> f64 {
        slowest_rank(self.after, balance).mean / slowest_rank(self.before, balance).min
    }
}

/// The slowest rank's work, in the measure of a figure of balance.
fn slowest_rank(side: &Program, balance: Figure) -> Value {
    match balance {
        Figure::LoadBalance => side.busy_seconds(),
        Figure::WallBalance => side.figures.get(&Figure::OutsideMpiSeconds).copied().unwrap_or_default(),
        _ => {
            Value::exactly((side.mean(Figure::Instructions) + side.mean(Figure::UserInstructions)) / side.mean(balance))
        }
    }
}
