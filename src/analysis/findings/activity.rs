//! Sums the samples by thread and by rank, keeping apart the time between calls that may not be work.
//!
//! Helper threads sleep or spin by design, so only the threads that do the work count. Samples cover the whole run.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

use itertools::Itertools;
use ranktrace_hang::RunState;
use ranktrace_model::account::ThreadState;
use ranktrace_model::{Function, Role};
use strum::VariantArray;

use crate::account_sums::WORKING_SHARE;
use crate::files::FileRow;
use crate::place::{Phase, Place};
use crate::report::{RankTime, Reason, Report};
use crate::sums::{sum_by_key, total};
use crate::usage::{Owner, PlaceRow, ProcessRow, Runtime};
use crate::waits::{Activity, Visit};

/// A thread that another has woken may take this long to get to an idle core's run queue.
const WAKE_SECONDS: f64 = 20e-6;
/// A thread's MPI code counts as communicating if this share of its samples, and at least `PROGRESS_SAMPLES`, lie in
/// the progress engine, the network's libraries or `sched_yield`. Local functions, such as `MPI_Pack`, never run those.
/// The other functions of a stripped MPI cannot be told by name.
const PROGRESS_SHARE: f64 = 0.05;
const PROGRESS_SAMPLES: f64 = 2.5;
/// With a larger share of its samples in MPI, a thread that makes no recorded MPI call is one of MPI's own.
const PROGRESS_THREAD_SHARE: f64 = 0.5;

impl From<Runtime> for Reason {
    fn from(runtime: Runtime) -> Self {
        match runtime {
            Runtime::OpenMp => Self::OpenMp,
            Runtime::Gpu => Self::Gpu,
            Runtime::Mpi | Runtime::MpiProgress | Runtime::Network => Self::Mpi,
        }
    }
}

/// An amount for each [`Reason`].
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ByReason([f64; Reason::VARIANTS.len()]);

impl ByReason {
    /// The row's seconds for each reason. All of MPI's code counts, whether or not it communicates.
    pub fn of_row(row: &PlaceRow) -> Self {
        let mut amounts = Self::default();
        amounts.set(Reason::Kernel, if row.is_file_io() { 0.0 } else { row.kernel_seconds });
        amounts.set(Reason::Asleep, row.other_sleep_seconds());
        for time in &row.functions {
            time.runtime.iter().for_each(|(runtime, _)| amounts.0[Reason::from(*runtime) as usize] += time.seconds);
        }
        amounts
    }

    pub fn of(&self, reason: Reason) -> f64 {
        self.0[reason as usize]
    }

    pub fn sum(&self, reasons: &[Reason]) -> f64 {
        reasons.iter().map(|&reason| self.of(reason)).sum()
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn set(&mut self, reason: Reason, amount: f64) {
        self.0[reason as usize] = amount.max(0.0);
    }

    fn times(self, factor: f64) -> Self {
        Self(self.0.map(|amount| amount * factor))
    }
}

impl AddAssign for ByReason {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|at| self.0[at] + other.0[at]);
    }
}

/// One sampled thread, in seconds.
pub(super) struct ThreadSamples<'a> {
    pub number: Option<u32>,
    rows: &'a [PlaceRow],
    calls_mpi: bool,
    /// The thread's time between calls: on a core, waiting for one, and the part that may not be work.
    pub running: f64,
    pub preempted: f64,
    pub unseen: ByReason,
    /// The time in calls on files: in the kernel, and asleep.
    file_kernel: f64,
    file_sleep: f64,
}

impl<'a> ThreadSamples<'a> {
    /// `None` for one of MPI's progress threads. `rows` are all of one thread's, and at least one.
    fn of(rows: &'a [PlaceRow], owner: &ProcessRow) -> Option<Self> {
        let sample_seconds = owner.sampling?.seconds;
        let number = rows[0].thread;
        let calls_mpi = rows.iter().flat_map(|row| [row.place.call, row.place.after]).flatten().any(|it| it.is_mpi());
        let mut thread = Self {
            number,
            rows,
            calls_mpi,
            running: 0.0,
            preempted: 0.0,
            unseen: ByReason::default(),
            file_kernel: 0.0,
            file_sleep: 0.0,
        };
        for row in rows.iter().filter(|row| row.is_computation()) {
            thread.running += row.running_seconds();
            thread.preempted += row.preempted_seconds;
            thread.unseen += ByReason::of_row(row);
            if row.is_file_io() {
                thread.file_kernel += row.kernel_seconds;
                thread.file_sleep += row.blocked_seconds;
            }
        }
        // A suspension shows as sleep wherever the thread was. MPI seldom sleeps, so sleep in MPI is put down to the
        // suspension first. `MPI_Init` and `MPI_Finalize` always sleep a little, so they are taken to hold the rest
        // only if their sleep is long enough for all of it.
        let [in_mpi, in_setup] =
            [Phase::Mpi, Phase::Setup].map(|phase| thread.sum(&[phase], |row| row.blocked_seconds));
        let suspended = Some(owner.suspended_seconds() - in_mpi).filter(|&rest| rest > in_setup).unwrap_or(0.0);
        thread.unseen.set(Reason::Asleep, thread.unseen.of(Reason::Asleep) - suspended - owner.stalled_seconds);
        let (user, in_mpi) =
            (thread.running - thread.unseen.of(Reason::Kernel) - thread.file_kernel, thread.unseen.of(Reason::Mpi));
        let times = thread.computation().flat_map(|row| &row.functions);
        let yielding: f64 = times.filter(|time| time.function.ends_with("sched_yield")).map(|time| time.seconds).sum();
        if in_mpi > 0.0 && in_mpi > PROGRESS_THREAD_SHARE * (user - yielding) && number != Some(0) && !calls_mpi {
            return None;
        }
        let [network, progress] = [Runtime::Network, Runtime::MpiProgress].map(|runtime| thread.seconds_in(runtime));
        let least = |of: f64| (PROGRESS_SHARE * of).max(PROGRESS_SAMPLES * sample_seconds);
        let in_library = progress + thread.seconds_in(Runtime::Mpi);
        // A waiting MPI may yield its core after every few polls, and then most of its samples lie in that call.
        let yielding = if in_library >= least(yielding) { yielding } else { 0.0 };
        if network + progress + yielding >= least(in_mpi) && in_library > 0.0 {
            // MPI also gets its share of the kernel's time, for those yields and for copies by system call.
            let (in_mpi, kernel) = (in_mpi + yielding, thread.unseen.of(Reason::Kernel));
            let part = kernel * (in_mpi / user).min(1.0);
            thread.unseen.set(Reason::Mpi, in_mpi + part);
            thread.unseen.set(Reason::Kernel, kernel - part);
        } else {
            thread.unseen.set(Reason::Mpi, 0.0);
        }
        Some(thread)
    }

    pub fn owner(&self) -> Owner {
        self.rows[0].owner
    }

    pub fn computation(&self) -> impl Iterator<Item = &'a PlaceRow> + use<'a> {
        self.rows.iter().filter(|row| row.is_computation())
    }

    fn seconds_in(&self, runtime: Runtime) -> f64 {
        let times = self.computation().flat_map(|row| &row.functions);
        times.filter(|time| time.runtime.as_ref().is_some_and(|it| it.0 == runtime)).map(|time| time.seconds).sum()
    }

    /// Its time on a core between calls, without the runtimes that may only be spinning.
    pub fn work(&self) -> f64 {
        (self.running - self.unseen.sum(&[Reason::Mpi, Reason::OpenMp, Reason::Gpu])).max(0.0)
    }

    /// Its time between calls, without the waits for a core.
    pub fn outside(&self) -> f64 {
        self.running + self.unseen.of(Reason::Asleep) + self.file_sleep
    }

    fn sum(&self, phases: &[Phase], seconds: fn(&PlaceRow) -> f64) -> f64 {
        self.rows.iter().filter(|row| phases.contains(&row.place.phase())).map(seconds).sum()
    }
}

/// What the time account has for a rank's threads after its first, in seconds.
struct LaterThreads {
    runnable: f64,
    system: f64,
    unknown: f64,
}

/// Whose threads are summed.
enum Scope {
    Rank,
    /// All processes of a job without MPI, their [runnable time](runnable_by_clock), and how often one of their threads
    /// has waited for another.
    Job {
        runnable: f64,
        wakeups: u64,
    },
}

impl Scope {
    fn of_job(report: &Report) -> Self {
        let waits = report.calls.iter().filter(|row| row.function.waits_for_thread());
        Self::Job { runnable: runnable_by_clock(report), wakeups: total(waits.map(|row| row.count)) }
    }
}

/// By the kernel's clocks, how long the program's threads have run or could have, since its first call or thread. It
/// is 0 for a range of time, which has no such figures.
fn runnable_by_clock(report: &Report) -> f64 {
    let own = |row: &ProcessRow| Some(row.user_seconds? + row.system_seconds? - row.cost?.own_threads_ns as f64 / 1e9);
    let on_core: f64 = report.usage.processes.iter().filter_map(own).sum();
    let no_core = report.account.time.iter().filter(|row| row.state == ThreadState::NoCore).map(|row| row.seconds);
    let startup: f64 = report.account.stacks.iter().map(|row| row.startup_seconds).sum();
    if report.run.setting.focus.limits_time() { 0.0 } else { on_core + no_core.sum::<f64>() - startup }
}

/// The samples of a rank. Without MPI it holds those of all processes, since they may wait for each other.
#[derive(Default)]
pub(super) struct RankSamples<'a> {
    pub rank: u32,
    /// How long it was recorded, without `MPI_Init` and `MPI_Finalize`.
    pub seconds: f64,
    /// The longest that one of its processes stood still, and the longest that one waited for the trace to be written.
    pub suspended: f64,
    stalled: f64,
    /// The shares of its working threads' time that may not be work. They add up to 1 at most.
    pub shares: ByReason,
    /// Empty if it was not sampled.
    pub threads: Vec<ThreadSamples<'a>>,
    /// The share of its later threads' time between calls in which they ran or could have run. The time account has
    /// that also for their first milliseconds, which have no samples.
    pub runnable_share: f64,
    /// The computation that the shares come from.
    pub rows: Vec<&'a PlaceRow>,
}

impl<'a> RankSamples<'a> {
    /// The samples of all ranks, in order.
    pub fn all(report: &'a Report, visits: &[Visit], shares_cores: bool) -> Vec<Self> {
        let usage = &report.usage;
        let threads = usage.places.chunk_by(|a, b| (a.owner.process, a.thread) == (b.owner.process, b.thread));
        let threads = threads.filter_map(|rows| {
            let thread = ThreadSamples::of(rows, &usage.processes[rows[0].owner.process])?;
            Some((rows[0].owner.rank, thread))
        });
        let mut threads = threads.into_group_map();
        let processes = usage.processes.iter().filter(|row| !row.owner.of_child).collect_vec();
        let of_later_threads = |states: &[ThreadState]| {
            let rows = report.account.time.iter().filter(|row| row.is_working && row.thread != Some(0));
            sum_by_key(rows.filter(|row| states.contains(&row.state)).map(|row| (row.rank, row.seconds)))
        };
        let runnable = of_later_threads(&[ThreadState::Computing, ThreadState::System, ThreadState::NoCore]);
        let [system, unknown] = [ThreadState::System, ThreadState::Unknown].map(|state| of_later_threads(&[state]));
        let by_rank = processes.chunk_by(|a, b| a.owner.rank == b.owner.rank).map(|processes| {
            let rank = processes[0].owner.rank;
            let time = report.ranks.binary_search_by_key(&rank, |time| time.rank).ok().map(|at| &report.ranks[at]);
            let life = if time.is_some() { processes[0].recorded_seconds } else { report.run.seconds };
            let suspended = processes.iter().map(|row| row.suspended_seconds()).fold(0.0, f64::max);
            let stalled = processes.iter().map(|row| row.stalled_seconds).fold(0.0, f64::max);
            let mut samples = Self { rank, seconds: life, suspended, stalled, ..Self::default() };
            if let Some(threads) = threads.remove(&rank) {
                let [runnable, system, unknown] =
                    [&runnable, &system, &unknown].map(|sums| sums.get(&rank).copied().unwrap_or(0.0));
                let scope = if time.is_some() { Scope::Rank } else { Scope::of_job(report) };
                return samples.with_threads(threads, visits, scope, LaterThreads { runnable, system, unknown });
            }
            samples.seconds -= time.map_or(0.0, |time| time.setup_seconds);
            Self { shares: unsampled(report, processes, time, shares_cores).unwrap_or_default(), ..samples }
        });
        by_rank.collect()
    }

    /// Fills in the samples of a rank whose `seconds` are still all of its life.
    fn with_threads(
        self,
        threads: Vec<ThreadSamples<'a>>,
        visits: &[Visit],
        scope: Scope,
        later: LaterThreads,
    ) -> Self {
        let Self { rank, seconds: life, suspended, stalled, .. } = self;
        let (is_rank, by_clock, waking) = match scope {
            Scope::Rank => (true, 0.0, 0.0),
            Scope::Job { runnable, wakeups } => (false, runnable, wakeups as f64 * WAKE_SECONDS),
        };
        const ACTIVE: [Phase; 3] = [Phase::Compute, Phase::Mpi, Phase::ThreadWait];
        let longest = |seconds: &dyn Fn(&ThreadSamples) -> f64| threads.iter().map(seconds).fold(0.0, f64::max);
        let seconds = (life - longest(&|thread| thread.sum(&[Phase::Setup], PlaceRow::seconds))).max(0.0);
        let busiest = longest(&|thread| thread.sum(&ACTIVE, PlaceRow::running_seconds));
        let (mut unseen, mut rows, [mut whole, mut busy, mut in_calls]) = (ByReason::default(), Vec::new(), [0.0; 3]);
        let times = |thread: &ThreadSamples| {
            [PlaceRow::running_seconds, PlaceRow::runnable_seconds, PlaceRow::seconds].map(|it| thread.sum(&ACTIVE, it))
        };
        let is_worker = |thread: &ThreadSamples| {
            let [running, runnable, all] = times(thread);
            running >= WORKING_SHARE * busiest && runnable >= WORKING_SHARE * (all - suspended)
        };
        // Without MPI the first thread often prepares the others' work, and then looks now and then whether it is done.
        let leads_workers = !is_rank && threads.iter().skip(1).any(is_worker);
        for (at, thread) in threads.iter().enumerate() {
            let (works, [_, runnable, all]) = (is_worker(thread), times(thread));
            let counts_sleep = works && !(leads_workers && at == 0 && thread.number == Some(0));
            // The waits for a core are shared among the things that the thread does on one.
            let mut own = thread.unseen.times(1.0 + thread.preempted / thread.running.max(1e-9));
            own.set(Reason::Asleep, if counts_sleep { thread.unseen.of(Reason::Asleep) } else { 0.0 });
            unseen += own;
            whole += if counts_sleep { all } else { runnable };
            busy += runnable;
            in_calls += thread.file_sleep + thread.sum(&[Phase::Mpi], |row| row.blocked_seconds);
            rows.extend(thread.computation().filter(|_| works));
        }
        // A thread's first milliseconds have no samples, and short threads may do all the work.
        let sampled = threads.iter().filter(|thread| thread.number != Some(0));
        let beyond = |all: f64, seconds: fn(&PlaceRow) -> f64| {
            (all - sampled.clone().map(|thread| thread.sum(&ACTIVE, seconds)).sum::<f64>()).max(0.0)
        };
        let unsampled = beyond(later.runnable, PlaceRow::runnable_seconds);
        let in_kernel = beyond(later.system, |row| row.kernel_seconds).min(unsampled);
        unseen.set(Reason::Kernel, unseen.of(Reason::Kernel) + in_kernel);
        whole += unsampled;
        // Samples miss the kernel's work at context switches, which adds up where threads take brief turns.
        let occupied = (busy + unsampled).max(by_clock) + in_calls;
        let mut shares = unseen.times(1.0 / whole.max(seconds).max(1e-9));

        // While no thread runs, the process waits for something outside it, whichever thread does the waiting.
        let waiting: &[Phase] = if is_rank { &[Phase::Compute] } else { &[Phase::Compute, Phase::ThreadWait] };
        let all_asleep =
            (seconds - occupied).min(longest(&|thread| thread.sum(waiting, PlaceRow::other_sleep_seconds)));
        // `all_asleep` is too small where threads ran at the same time. Without MPI the timeline gives a second
        // estimate.
        let by_timeline = || alone(visits, &threads, PlaceRow::other_sleep_seconds, 0.0).map(|it| it.0).sum();
        let all_asleep = if is_rank { all_asleep } else { all_asleep.max(by_timeline()) };
        let stood = ((all_asleep - suspended - stalled) / seconds.max(1e-9) - shares.of(Reason::Asleep)).max(0.0);
        // Three parts of that time are not known to be sleep: what threads spent off a core before they were watched,
        // what it took to wake them, and what no sleep outside joins accounts for. Each may be a wait for a core.
        let outside_joins = threads.iter().flat_map(|thread| thread.rows).filter(|row| !is_join(&row.place));
        let slept: f64 = outside_joins.map(PlaceRow::other_sleep_seconds).sum();
        let off_core = stood.min((later.unknown + waking) / seconds.max(1e-9)).max(stood - slept / seconds.max(1e-9));
        shares.set(Reason::OffCore, off_core);
        shares.set(Reason::Asleep, shares.of(Reason::Asleep) + stood - off_core);
        let shares = shares.times(1.0 / shares.total().max(1.0));
        let runnable_share = 1.0 - later.unknown / (later.runnable + later.unknown).max(1e-9);
        let mut samples = Self { rank, seconds, suspended, stalled, shares, threads, runnable_share, rows };
        if samples.rows.is_empty() {
            samples.rows = samples.main_thread().into_iter().flat_map(ThreadSamples::computation).collect();
        }
        samples
    }

    /// The first thread that calls MPI, or else the first of all.
    pub fn main_thread(&self) -> Option<&ThreadSamples<'a>> {
        let first = || self.threads.iter().find(|thread| thread.number == Some(0));
        self.threads.iter().find(|thread| thread.calls_mpi && thread.number.is_some()).or_else(first)
    }
}

fn is_join(place: &Place) -> bool {
    place.phase() == Phase::ThreadWait && place.call.is_some_and(|call| call.role() == Role::Join)
}

/// For each place, the time in which one thread was there while all others were in pthread calls. It is scaled by the
/// share that `part` has of the place's time. The samples tell that share as far as they go. For the rest of the time
/// it is `unsampled_share`, since a few records at the end of a short thread say nothing about its whole life.
pub(super) fn alone<'a>(
    visits: &'a [Visit],
    threads: &[ThreadSamples],
    part: fn(&PlaceRow) -> f64,
    unsampled_share: f64,
) -> impl Iterator<Item = (f64, &'a Arc<Place>)> + Clone + use<'a> {
    let mut sampled = BTreeMap::<&Place, [f64; 2]>::new();
    for row in threads.iter().flat_map(ThreadSamples::computation) {
        let [wanted, all] = sampled.entry(&row.place).or_default();
        (*wanted, *all) = (*wanted + part(row), *all + row.seconds());
    }
    let visits = visits.iter().filter(|visit| visit.activity == Activity::Compute);
    let visited = sum_by_key(visits.clone().map(|visit| (&*visit.place, visit.seconds)));
    // The timeline has calls on files as computation, while their samples have places of their own.
    let file_seconds: f64 = threads.iter().map(|thread| thread.file_kernel + thread.file_sleep).sum();
    let times = visits.filter_map(|visit| {
        let [wanted, all] = sampled.get(&*visit.place).filter(|[_, all]| *all > 0.0)?;
        let whole = visited[&*visit.place].max(*all);
        let unsampled = (whole - all - file_seconds).max(0.0);
        Some((visit.alone_seconds * (wanted + unsampled_share * unsampled) / whole, &visit.place))
    });
    times.collect_vec().into_iter()
}

/// For a rank with no samples, the lower limits that `getrusage` proves: what it counts beyond all the time in calls
/// and before the recording.
fn unsampled(report: &Report, rows: &[&ProcessRow], time: Option<&RankTime>, shares_cores: bool) -> Option<ByReason> {
    if report.run.setting.focus.limits_time() || report.run.state != RunState::Finished {
        return None;
    }
    let sum = |seconds: fn(&ProcessRow) -> Option<f64>| rows.iter().map(|row| seconds(row)).sum::<Option<f64>>();
    let (user, system) = (sum(|row| row.user_seconds)?, sum(|row| row.system_seconds)?);
    let seconds = time.map_or(report.run.seconds, |time| time.seconds - time.setup_seconds).max(1e-9);
    let (setup, in_mpi) = time.map_or((0.0, 0.0), |time| (time.setup_seconds, time.mpi_seconds + time.polling_seconds));
    let is_own = |file: &&FileRow| rows.iter().any(|row| (row.owner.rank, row.owner.pid) == (file.rank, file.pid));
    let outside_mpi = report.files.iter().filter(is_own).filter(|file| !file.function.is_some_and(Function::is_mpi));
    let in_calls = in_mpi + outside_mpi.map(|file| file.seconds).sum::<f64>();
    let mut shares = ByReason::default();
    shares.set(
        Reason::Kernel,
        (system - sum(|row| row.startup_seconds)? - setup - in_calls) / seconds.max(user + system),
    );
    if !shares_cores {
        let suspended = sum(|row| Some(row.suspended_seconds() + row.stalled_seconds))?;
        shares.set(Reason::OffCore, (seconds - in_calls - suspended - user - system) / seconds);
    }
    Some(shares)
}
