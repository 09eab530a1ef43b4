//! How far each metric may move by chance: its threshold, its expected noise, and the part that busy cores explain.

use crate::calls::PathChange;
use crate::measure::RunMetrics;
use crate::metric::Metric;
use crate::program::Program;
use crate::remark::Rationale;
use crate::rules::Rules;
use crate::t_test::{TTest, Tolerance};
use crate::value::Value;
use crate::verdict::Comparison;

/// No change of time below this is a regression. It is a few time slices of the scheduler.
pub(crate) const LEAST_SECONDS: f64 = 0.02;
/// No smaller change of the start-up time is a regression, since loading libraries from a cold disk can take this long.
const LEAST_STARTUP_SECONDS: f64 = 0.25;
const LEAST_BYTES: f64 = 8e6;
/// A log may grow by this much, or by this many lines, when its figures get longer or a warning is added.
const LEAST_FILE_BYTES: f64 = 64e3;
const LEAST_FILE_OPERATIONS: f64 = 100.0;
/// The relative standard deviation of the time for the same work: in a short run on a shared host, and at best.
const SPEED_NOISE: [f64; 2] = [0.08, 0.02];
/// A core's speed changes for about this long at a time, so longer runs average the changes out.
const SLOW_PERIOD_SECONDS: f64 = 0.5;
/// A baseline whose runs agree closely shows a steady machine. Its spread is multiplied by this, since its few runs may
/// have missed the slow periods.
const STEADY_FACTOR: f64 = 8.0;
/// A rank that loses its core delays the others, and their delays add up. On many ranks they also overlap, so at most
/// this many are added.
pub(crate) const MOST_DELAYS_ADDED: u32 = 4;

/// A program's runs, and its entry in the baseline.
pub(crate) struct ProgramPair<'a> {
    pub before: &'a Program,
    pub after: &'a Program,
    /// The latest of the runs in `after`.
    pub latest: &'a RunMetrics,
    /// The runs before and after, if the nth of each were made together.
    pub pairs: Option<[&'a [RunMetrics]; 2]>,
    pub paths: Vec<PathChange>,
    pub rules: &'a Rules,
}

impl ProgramPair<'_> {
    /// A test for a family of comparisons, each given by its metric and its value in the baseline. The metrics of whole
    /// runs are one family, paths and regions another, and functions the third. Each gets a third of the allowed false
    /// alarms, so that many paths do not make the first less sensitive. An exact count takes no share.
    pub fn t_test(&self, family: impl Iterator<Item = (Metric, Value)>) -> TTest {
        let varying = family.filter(|(metric, before)| !(metric.is_count() && before.is_exact())).count();
        TTest::new([self.before.runs.get(), self.after.runs.get()], self.rules.noise.false_alarms.0 / 3.0, varying)
    }

    /// Whether the time of a path or a region is a large enough part of the run to be judged.
    pub fn is_long(&self, before: Value, after: Value) -> bool {
        before.mean.max(after.mean) >= 0.02 * self.seconds()
    }

    /// The most that a change in waiting may count. Waiting moves between calls and ranks, so at least half of the
    /// change must show in the run time.
    pub fn shown_in_run_time(&self) -> f64 {
        2.0 * self.rise(Metric::RunSeconds)
    }

    fn rise(&self, metric: Metric) -> f64 {
        self.after.get(metric).mean - self.before.get(metric).mean
    }

    /// The baseline's run time, which is never 0.
    pub fn seconds(&self) -> f64 {
        self.before.get(Metric::RunSeconds).mean.max(1e-6)
    }

    /// What the baseline's run time would have been on idle cores, so that a baseline from a busy machine is no less
    /// sensitive.
    fn idle_seconds(&self) -> f64 {
        let idle = self.seconds() - self.delay_factor() * self.before.get(Metric::PreemptedSeconds).mean;
        idle.max(self.before.busy_seconds().mean).clamp(1e-6, self.seconds())
    }

    fn ranks(&self) -> u32 {
        self.before.size().unwrap_or(1)
    }

    pub fn both_have(&self, metric: Metric) -> bool {
        [self.before, self.after].iter().all(|side| side.metrics.contains_key(&metric))
    }

    /// How much longer the runs may have taken because they waited for cores. Negative if the baseline's runs waited
    /// more.
    pub fn delay(&self) -> f64 {
        let rise = if self.both_have(Metric::PreemptedSeconds) { self.rise(Metric::PreemptedSeconds) } else { 0.0 };
        // A job that has come to bind its threads to fewer cores cannot blame the machine.
        let has_fewer_cores = self.both_have(Metric::Cores) && self.rise(Metric::Cores) < 0.0;
        let own = if has_fewer_cores { self.after.get(Metric::BindingSeconds).mean.min(rise.max(0.0)) } else { 0.0 };
        // Nor can one whose own threads have kept its cores busy.
        let spare = self.after.metrics.get(&Metric::SpareCoreSeconds).map_or(f64::INFINITY, |spare| spare.mean);
        (rise - own).min(spare) * self.delay_factor()
    }

    fn delay_factor(&self) -> f64 {
        // A thread that wakes also waits for a core, and that is not counted as preemption.
        if self.is_on_one_core() { 1.25 } else { f64::from(self.ranks().clamp(2, MOST_DELAYS_ADDED)) }
    }

    fn is_on_one_core(&self) -> bool {
        [self.before, self.after].iter().all(|side| side.get(Metric::Cores).mean == 1.0)
    }

    pub fn is_busier(&self) -> bool {
        self.delay() > self.notable_delay()
    }

    pub fn notable_delay(&self) -> f64 {
        LEAST_SECONDS.max(0.2 * self.seconds())
    }

    fn speed_noise(&self) -> f64 {
        let averaged = SPEED_NOISE[0] * (SLOW_PERIOD_SECONDS / self.idle_seconds()).sqrt();
        self.rules.noise.core_speed.map_or(averaged.clamp(SPEED_NOISE[1], SPEED_NOISE[0]), |set| set.0)
    }

    /// The tolerance of a time on a core or asleep. The threshold and the noise are relative to `seconds`.
    pub fn own_time(&self, seconds: f64) -> Tolerance {
        let threshold = (self.rules.thresholds.time.0 * seconds).max(LEAST_SECONDS);
        Tolerance { threshold, noise: self.speed_noise() * seconds + LEAST_SECONDS / 8.0, ..Tolerance::default() }
    }

    /// The tolerance of a wall-clock time, which a delay on any rank lengthens. Any part of a run may absorb the noise
    /// of the whole, so its threshold is that of the whole too.
    pub fn wall_time(&self) -> Tolerance {
        let (delay, own) = (self.delay(), self.own_time(self.seconds()));
        Tolerance {
            noise: own.noise + LEAST_SECONDS / 4.0,
            explained_loss: delay.max(0.0),
            explained_gain: (-delay).max(0.0),
            doubtful: delay.abs(),
            ..own
        }
    }

    /// The tolerance of a region's time. The share `in_calls` of that time absorbs the noise of the whole run.
    pub fn region_time(&self, seconds: f64, in_calls: f64) -> Tolerance {
        let (wall, own) = (self.wall_time(), self.own_time(seconds.max(self.seconds() * in_calls.clamp(0.1, 1.0))));
        Tolerance { threshold: own.threshold, noise: own.noise, ..wall }
    }

    /// The tolerance of lock waiting that was `share` of the baseline's run time. Preempted holders multiply it.
    pub fn lock_waiting(&self, share: f64) -> Tolerance {
        let least = LEAST_SECONDS / self.seconds();
        Tolerance {
            threshold: self.rules.thresholds.lock_share.0.max(self.rules.thresholds.time.0 * share).max(least),
            noise: 0.015 + 0.15 * share,
            explained_loss: if self.is_busier() { share } else { 0.0 },
            ..Tolerance::default()
        }
    }

    /// The noise in one rank's work, relative to the other ranks' work.
    fn rank_noise(&self) -> f64 {
        let seen = self.before.busy_seconds();
        let steady = match () {
            () if self.rules.noise.core_speed.is_some() => f64::INFINITY,
            // All ranks see the same changes in the one core's speed.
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

    fn balance(&self, metric: Metric, balance: f64) -> Tolerance {
        let (seconds, noise, delay) = match metric {
            Metric::LoadBalance => (self.before.busy_seconds().mean, self.rank_noise(), 0.0),
            Metric::WallBalance => (self.before.get(Metric::OutsideMpiSeconds).mean, self.speed_noise(), self.delay()),
            _ => (self.idle_seconds(), self.instruction_noise(), 0.0),
        };
        let seconds = seconds.max(1e-6);
        // By how much the balance falls when the slowest rank's work grows by this share.
        let scale = (balance - 1.0 / f64::from(self.ranks())).max(balance / 4.0);
        let fall = |share: f64| scale * share / (1.0 + share);
        Tolerance {
            threshold: fall(self.rules.thresholds.imbalance.0.max(LEAST_SECONDS / 2.0 / seconds)),
            noise: scale * noise.max(LEAST_SECONDS / 8.0 / seconds),
            explained_loss: fall(delay.max(0.0) / seconds),
            explained_gain: fall((-delay).max(0.0) / seconds),
            doubtful: fall(delay.abs() / seconds),
        }
    }

    pub fn tolerance(&self, metric: Metric, before: f64, after: f64) -> Tolerance {
        let thresholds = &self.rules.thresholds;
        // What is small beside the run may double without harm.
        let part = |share: f64| before.max(share * self.idle_seconds());
        let threshold = least_change(metric, before, self.seconds(), self.rules);
        let fixed = |noise: f64| Tolerance { threshold, noise: noise * before, ..Tolerance::default() };
        // A share also rises when the rest gets faster. This is its rise in the baseline's run time.
        let in_time = after * self.after.get(Metric::RunSeconds).mean / self.seconds() - before;
        match metric {
            Metric::ComputeSeconds => self.own_time(part(0.25)),
            Metric::BlockedSeconds => self.own_time(part(0.25).max(self.before.get(Metric::ComputeSeconds).mean)),
            Metric::StartupSeconds => {
                // Waits for a core are not timed during start-up, so it is assumed to have been delayed as much as the
                // rest.
                let wall = self.wall_time().times((before / self.seconds()).max(1.0));
                Tolerance { threshold: wall.threshold.max(LEAST_STARTUP_SECONDS), ..wall }
            }
            Metric::SystemSeconds => self.own_time(self.before.get(Metric::ComputeSeconds).mean.max(part(0.25))),
            // These are summed over a rank's threads.
            Metric::IoSeconds | Metric::OpenMpSeconds => self
                .wall_time()
                .times((self.before.get(Metric::ComputeSeconds).mean.max(before) / self.seconds()).max(1.0)),
            Metric::LoadBalance | Metric::WallBalance | Metric::InstructionBalance => {
                // The same few milliseconds of imbalance are a larger share of less work.
                let [old, new] = [self.before, self.after].map(|side| slowest_rank(side, metric).mean);
                let shrunk = if new < old { new / old } else { 1.0 };
                let in_old_work = (1.0 - after) * shrunk - (1.0 - before);
                let mut tolerance = self.balance(metric, before);
                tolerance.explained_loss += (before - after - in_old_work).min(before - after).max(0.0);
                tolerance
            }
            Metric::MpiShare => {
                let (wall, seconds) = (self.wall_time().times(1.0 / self.seconds()), self.seconds());
                let tolerance = Tolerance { threshold: thresholds.mpi_share.0.max(wall.threshold), ..wall };
                tolerance.confirmed_by(after - before, &[in_time, self.shown_in_run_time() / seconds])
            }
            Metric::LockShare => self.lock_waiting(before).confirmed_by(after - before, &[in_time]),
            Metric::Instructions | Metric::UserInstructions => fixed(self.instruction_noise()),
            Metric::MaxRssBytes => fixed(0.015),
            Metric::FileBytesRead | Metric::FileBytesWritten | Metric::FileOperations => fixed(0.0),
            _ => self.wall_time(),
        }
    }

    pub fn doubt_if_busier(&self, comparison: Comparison) -> Comparison {
        if self.is_busier() { comparison.doubt(Rationale::DoubtedForBusyCores) } else { comparison }
    }

    /// A holder that loses its core causes one or two long waits, but not many, so busy cores explain only a few new
    /// `waits`.
    pub fn doubt_few_waits(&self, comparison: Comparison, waits: f64) -> Comparison {
        if waits < 10.0 { self.doubt_if_busier(comparison) } else { comparison }
    }
}

/// The smallest change that matters in a metric at this level, in a run of this length.
pub(crate) fn least_change(metric: Metric, level: f64, run_seconds: f64, rules: &Rules) -> f64 {
    let thresholds = &rules.thresholds;
    match metric {
        Metric::Instructions | Metric::UserInstructions => thresholds.instructions.0 * level,
        Metric::MaxRssBytes => (thresholds.memory.0 * level).max(LEAST_BYTES),
        Metric::FileBytesRead | Metric::FileBytesWritten => (thresholds.files.0 * level).max(LEAST_FILE_BYTES),
        Metric::FileOperations => (thresholds.files.0 * level).max(LEAST_FILE_OPERATIONS),
        Metric::MpiShare => thresholds.mpi_share.0,
        Metric::LockShare => thresholds.lock_share.0,
        Metric::StartupSeconds => (thresholds.time.0 * level.max(run_seconds)).max(LEAST_STARTUP_SECONDS),
        Metric::ComputeSeconds => (thresholds.time.0 * level.max(run_seconds / 4.0)).max(LEAST_SECONDS),
        Metric::RunSeconds => (thresholds.time.0 * level).max(LEAST_SECONDS),
        _ if metric.is_balance() => thresholds.imbalance.0 / 2.0,
        _ if metric.is_count() => thresholds.varying_counts.0 * level,
        _ => (thresholds.time.0 * level.max(run_seconds)).max(LEAST_SECONDS),
    }
}

/// The slowest rank's work, in the unit that the metric `balance` is based on.
pub(crate) fn slowest_rank(side: &Program, balance: Metric) -> Value {
    match balance {
        Metric::LoadBalance => side.busy_seconds(),
        Metric::WallBalance => side.get(Metric::OutsideMpiSeconds),
        _ => Value::exactly(
            (side.get(Metric::Instructions).mean + side.get(Metric::UserInstructions).mean) / side.get(balance).mean,
        ),
    }
}
