//! The tables of waits, causes and the critical path, and the efficiencies.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use ranktrace_model::{Function, Paradigm, Role, seconds};
use ranktrace_symbols::{CallPath, Frame};
use ranktrace_trace::Participant;
use ranktrace_trace::matching::WaitKind;
use serde::Serialize;

use super::Context;
use super::backward::Costs;
use super::categories::{Activity, Meaning};
use super::forward::{Forward, ThreadTimes};
use super::partners::Partners;
use crate::place::Place;
use crate::slow_places::SlowPlace;
use crate::sums::{sum_by_key, totals_by_key};
use crate::usage::functions::Excess;

/// A rank, one of its threads or none, a place, and the seconds there.
type AtPlace<const N: usize> = (u32, Option<u32>, Arc<Place>, [f64; N]);

/// Each table is by falling time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WaitTables {
    pub waits: Vec<WaitRow>,
    pub causes: Vec<CauseRow>,
    pub efficiency: Efficiency,
    pub critical_path: Vec<PathRow>,
    /// The ranks that have a timeline, in order.
    pub shares: Vec<Share>,
    /// Every rank has a timeline, with all its calls and messages, and on a clock whose error is bounded.
    pub is_whole: bool,
}

/// One rank's waits of one kind, by one path, for one partner.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WaitRow {
    pub kind: WaitKind,
    pub rank: u32,
    #[serde(serialize_with = "Function::serialize_name")]
    pub function: Function,
    pub site: Option<Frame>,
    pub path: CallPath,
    pub count: u64,
    pub seconds: f64,
    /// `None` for the sum of a rank's many lesser partners.
    pub caused_by: Option<u32>,
}

/// The waiting that began at one place on one rank.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CauseRow {
    pub rank: u32,
    /// The thread that has most of it, if one has.
    pub thread: Option<u32>,
    #[serde(flatten)]
    pub place: Arc<Place>,
    pub seconds: f64,
    /// The part that was waiting for this rank itself, rather than for its victims.
    pub direct_seconds: f64,
    /// The functions that ran longer here than on the other ranks.
    #[serde(skip)]
    pub functions: Vec<Excess>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PathRow {
    pub rank: u32,
    /// The thread that has most of it, if one has.
    pub thread: Option<u32>,
    #[serde(flatten)]
    pub place: Arc<Place>,
    pub seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Efficiency {
    pub parallel: Option<f64>,
    pub load_balance: Option<f64>,
    pub communication: Option<f64>,
    pub serialisation: Option<f64>,
    pub transfer: Option<f64>,
    /// The share of their time outside MPI that the threads of OpenMP's teams work, and its product with `parallel`.
    /// These and the next two are of the whole run.
    pub openmp: Option<f64>,
    pub hybrid: Option<f64>,
    /// The share of the time in which one of several threads works alone.
    pub serial_share: Option<f64>,
    pub cores_used: Option<f64>,
    /// The length of the window that the figures are of.
    pub seconds: Option<f64>,
    /// Within that window, summed over ranks: the time in MPI, and the part of that which no wait explains.
    pub mpi_seconds: Option<f64>,
    pub unexplained_seconds: Option<f64>,
    /// What the five ratios cover.
    #[serde(flatten)]
    pub part: Part,
    /// These figures, the waits, their causes and the critical path are scaled up from windows of the timeline.
    #[serde(skip)]
    pub estimated: bool,
    /// The timeline ended early and the totals contradict it, so the ratios are those of the totals, or unknown.
    #[serde(skip)]
    pub is_from_totals: bool,
    /// `parallel` is left out because it would look good only by counting time that cannot be judged as computation.
    #[serde(skip)]
    pub is_withheld: bool,
}

/// The part of a run that a figure covers, on the run's clock. Both ends are `None` for the whole run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Part {
    pub from_seconds: Option<f64>,
    pub to_seconds: Option<f64>,
}

impl Part {
    pub fn between([from, to]: [f64; 2]) -> Self {
        Self { from_seconds: Some(from), to_seconds: Some(to) }
    }

    pub(crate) fn has(self, seconds: f64) -> bool {
        self.bounds().is_none_or(|(from, to)| (from - 1e-9..=to).contains(&seconds))
    }

    pub fn bounds(self) -> Option<(f64, f64)> {
        self.from_seconds.zip(self.to_seconds)
    }
}

/// How one rank spent the window.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub rank: u32,
    /// The time outside MPI.
    pub useful_seconds: f64,
    pub waiting_seconds: f64,
    pub other_mpi_seconds: f64,
    /// The part of the useful time that was spent waiting for the trace to be written.
    pub stalled_seconds: f64,
    /// The parts of the useful time, and of the time in MPI, in which the process stood still.
    pub suspended_seconds: f64,
    pub suspended_in_mpi_seconds: f64,
    /// The other ranks' waiting that its own waits passed on.
    pub relayed_seconds: f64,
    /// Excluded MPI calls count as useful time.
    pub hides_calls: bool,
    /// How many of its threads call MPI.
    pub mpi_threads: u32,
    /// How long it was recorded before it entered `MPI_Init`. That is outside the window.
    pub before_init_seconds: f64,
    /// When it would end on an instant network.
    pub replayed_seconds: f64,
}

impl Share {
    /// The useful time that was the program's own.
    pub fn own_seconds(&self) -> f64 {
        (self.useful_seconds - self.stalled_seconds - self.suspended_seconds).max(0.0)
    }
}

/// What findings need beside the tables. It is of all ranks, whichever were asked about.
#[derive(Default)]
pub(crate) struct Basis {
    pub visits: Vec<Visit>,
    pub shares: Vec<Share>,
    /// Empty with MPI.
    pub workers: Vec<Worker>,
    /// Without MPI: the time in which every thread was in a pthread call.
    pub all_waiting_seconds: f64,
    /// The length of the window on an instant network.
    pub replayed_seconds: f64,
    /// The length of the run, or of the range asked for.
    pub seconds: f64,
    /// The length of the time over which all processes can be compared.
    pub window_seconds: f64,
    /// The window's start and end on the run's clock. Pauses may lie between them.
    pub bounds: [f64; 2],
    /// Summed over ranks: the waits that were too short for the clocks to be sure of, and those that windows may miss.
    pub doubtful_seconds: f64,
    pub is_cut_short: bool,
    /// The timelines were asked to cover only this window.
    pub is_chosen: bool,
    pub is_estimate: bool,
    /// Of the waits for a rank that computed, the share in which the waiter had done less of the same work.
    pub same_work_share: f64,
    pub slow_places: Vec<SlowPlace>,
}

impl Basis {
    /// Whether the window is only a part of what was asked about.
    pub fn is_part(&self) -> bool {
        self.is_cut_short || self.is_chosen
    }
}

/// One process's time at one place, within the window.
#[derive(Clone, Debug)]
pub(crate) struct Visit {
    pub rank: u32,
    /// It is equal for equal places.
    pub place_id: u32,
    pub place: Arc<Place>,
    pub activity: Activity,
    pub seconds: f64,
    pub waited_seconds: f64,
    /// Without MPI: the part in which all other threads were in pthread calls.
    pub alone_seconds: f64,
    /// How many threads waited here, if it is a pthread call.
    pub threads: u32,
    /// When the interval that shows it best began, and its length. That is the longest interval, except for computation
    /// that other ranks wait for: there it is the one that [`Awaited`](super::awaited::Awaited) finds.
    pub at_seconds: f64,
    pub example_seconds: f64,
}

impl Visit {
    pub fn unwaited_seconds(&self) -> f64 {
        self.seconds - self.waited_seconds
    }
}

/// How one thread spent the window.
#[derive(Clone, Debug)]
pub(crate) struct Worker {
    pub process: u32,
    /// The rank and the pid of that process.
    pub owner: (u32, Option<u32>),
    pub thread: u32,
    pub started_seconds: f64,
    /// The time outside pthread calls, and inside them.
    pub busy_seconds: f64,
    pub idle_seconds: f64,
    /// The part of its busy time that lies on the critical path.
    pub critical_seconds: f64,
    /// The ids of the places of its pthread calls.
    pub waits_at: Vec<u32>,
    /// Its work kept another thread waiting in a join.
    pub is_awaited: bool,
}

fn signed(ns: i64) -> f64 {
    ns as f64 / 1e9
}

fn longest_replay(shares: &[Share]) -> f64 {
    shares.iter().map(|share| share.replayed_seconds).fold(0.0, f64::max)
}

fn falling<T>(rows: impl Iterator<Item = T>, seconds: fn(&T) -> f64) -> Vec<T> {
    rows.filter(|row| seconds(row) > 0.0).sorted_by(|a, b| seconds(b).total_cmp(&seconds(a))).collect()
}

impl Context<'_> {
    fn rank_of(&self, category: usize) -> u32 {
        self.profiles[self.timelines.categories[category].process as usize].who.rank
    }

    /// Sums the categories of one rank that have the same place. Each sum comes with the thread that has more than half
    /// of it, by the figure with this index among [`Costs::of_later_threads`].
    fn by_place<const N: usize>(
        &self,
        amounts: impl Iterator<Item = [f64; N]>,
        costs: &Costs,
        figure: usize,
    ) -> Vec<AtPlace<N>> {
        let key = |category: usize| (self.rank_of(category), self.timelines.meanings[category].place_id);
        let mut sums = BTreeMap::new();
        for (category, amounts) in amounts.enumerate().filter(|(_, amounts)| amounts.iter().any(|&ns| ns > 0.0)) {
            let (_, sums) = sums.entry(key(category)).or_insert((&self.timelines.meanings[category].place, [0.0; N]));
            *sums = std::array::from_fn(|at| sums[at] + amounts[at]);
        }
        let later = costs.of_later_threads.iter();
        let later = sum_by_key(later.map(|(&(category, thread), ns)| {
            ((key(category as usize), self.timelines.thread(thread).number), ns[figure])
        }));
        let rows = sums.into_iter().map(|(key @ (rank, _), (place, ns))| {
            let (all, later) = (ns.iter().sum::<f64>(), later.range((key, 0)..=(key, u32::MAX)));
            let first = (0, all - later.clone().map(|(_, ns)| ns).sum::<f64>());
            let thread = later.map(|(&(_, thread), &ns)| (thread, ns)).chain([first]).find(|(_, ns)| *ns > all / 2.0);
            (rank, thread.map(|(thread, _)| thread), place.clone(), ns.map(|ns| ns / 1e9))
        });
        rows.collect()
    }

    pub(super) fn wait_rows(&self, partners: Partners) -> Vec<WaitRow> {
        let rows = partners.into_rows().zip(self.profiles).flat_map(|(rows, profile)| {
            let sums = totals_by_key(rows.into_iter().map(|((category, kind, partner), amounts)| {
                let Meaning { place, place_id, .. } = self.timelines.meaning(category);
                ((place_id, kind, partner, place), amounts)
            }));
            sums.into_iter().map(|((_, kind, caused_by, place), [count, ns])| {
                // Only a damaged trace has a wait at a site that it never defined.
                let function = place.call.unwrap_or_else(|| Function::define("", Paradigm::Mpi, Role::Other));
                let (rank, site, path) = (profile.who.rank, place.path.first().cloned(), place.path.clone());
                WaitRow { kind, rank, function, site, path, count, seconds: seconds(ns), caused_by }
            })
        });
        falling(rows, |row| row.seconds)
    }

    pub(super) fn cause_rows(&self, costs: &Costs) -> Vec<CauseRow> {
        let rows = self.by_place(costs.caused.iter().copied(), costs, 0).into_iter().map(
            |(rank, thread, place, [direct, indirect])| CauseRow {
                rank,
                thread,
                place,
                seconds: direct + indirect,
                direct_seconds: direct,
                functions: Vec::new(),
            },
        );
        // Anything less comes from rounding.
        falling(rows.filter(|row| row.seconds > 1e-12), |row| row.seconds)
    }

    pub(super) fn path_rows(&self, costs: &Costs) -> Vec<PathRow> {
        let rows = self.by_place(costs.critical.iter().map(|&ns| [ns as f64]), costs, 1).into_iter();
        falling(rows.map(|(rank, thread, place, [seconds])| PathRow { rank, thread, place, seconds }), |row| {
            row.seconds
        })
    }

    pub(super) fn basis(&self, forward: &Forward, costs: &Costs) -> Basis {
        let window_seconds = signed(forward.window.length());
        let shares = if window_seconds > 0.0 { self.shares(forward, costs) } else { Vec::new() };
        Basis {
            visits: self.visits(forward, costs),
            workers: if self.world == 0 { self.workers(forward, costs) } else { Vec::new() },
            all_waiting_seconds: signed(forward.concurrency.all_waiting),
            replayed_seconds: longest_replay(&shares).min(window_seconds),
            shares,
            window_seconds,
            bounds: [forward.window.start, forward.window.end].map(signed),
            doubtful_seconds: signed(forward.doubtful.saturating_add(forward.unjudged)),
            is_chosen: forward.window.is_chosen,
            is_estimate: forward.window.holes.has_estimates(),
            same_work_share: forward.for_same_work / forward.for_work.max(1.0),
            is_cut_short: forward.window.is_cut_short,
            ..Basis::default()
        }
    }

    fn visits(&self, forward: &Forward, costs: &Costs) -> Vec<Visit> {
        let all = izip!(0.., &forward.categories, &self.timelines.categories, &self.timelines.meanings);
        let visits = all.filter(|(_, sums, ..)| sums.ns > 0).map(|(at, sums, category, meaning)| {
            let awaited = costs.awaited.best(at).filter(|_| meaning.activity == Activity::Compute);
            let (length, start) = awaited.map_or(sums.longest, |[start, end]| (end.saturating_sub(start), start));
            Visit {
                rank: self.rank_of(at),
                place_id: meaning.place_id,
                place: meaning.place.clone(),
                activity: meaning.activity,
                seconds: signed(sums.ns),
                waited_seconds: signed(sums.waited.min(sums.ns)),
                alone_seconds: signed(sums.alone),
                threads: category.threads,
                at_seconds: signed(start),
                example_seconds: signed(length),
            }
        });
        visits.collect()
    }

    fn workers(&self, forward: &Forward, costs: &Costs) -> Vec<Worker> {
        let all = izip!(&self.timelines.threads, &forward.threads, &costs.critical_work);
        let owner = |who: &Participant| (who.rank, who.pid);
        let workers = all.map(|(thread, times, &ns)| Worker {
            critical_seconds: signed(ns),
            process: thread.process,
            owner: owner(&self.timelines.processes[thread.process as usize].who),
            thread: thread.number,
            started_seconds: signed(thread.started),
            busy_seconds: signed(times.useful - times.idle),
            idle_seconds: signed(times.idle),
            waits_at: thread.waits_at.iter().map(|&category| self.timelines.meaning(category).place_id).collect(),
            is_awaited: times.is_awaited,
        });
        workers.collect()
    }

    fn shares(&self, forward: &Forward, costs: &Costs) -> Vec<Share> {
        // The longest useful time: by the windows, and as far as possible by the time account.
        let (mut shares, mut busiest) = (Vec::new(), [0; 2]);
        for (at, (process, owner)) in self.timelines.processes.iter().zip(&forward.processes).enumerate() {
            if !process.who.is_rank || process.absent {
                continue;
            }
            let uses_mpi = |thread: &&u32| self.timelines.threads[**thread as usize].uses_mpi || owner.mpi_threads == 0;
            let threads = || process.threads.values().filter(uses_mpi).map(|&thread| &forward.threads[thread as usize]);
            // A thread that sleeps between polls is waiting in MPI, though it is seldom inside a call.
            let in_mpi = threads().map(|times| times.in_calls).fold(owner.in_mpi, i64::max);
            let useful = match owner.mpi_threads {
                0 | 1 => threads().map(|times| times.useful).max(),
                _ => threads().map(|times| times.useful - times.idle).chain([owner.span - in_mpi]).max(),
            };
            let useful = useful.unwrap_or(0).min(owner.span);
            let ((start, end), window) = (process.span(), &forward.window);
            let by_account = self.profiles[at].has_plain_account() && window.holes.has_estimates();
            let by_windows = useful;
            let useful = match by_account {
                true => {
                    (self.profiles[at].account.load([start.max(window.start), end.min(window.end)]).outside * 1e9)
                        as i64
                }
                false => useful,
            };
            let useful = useful.min(owner.span);
            busiest = [busiest[0].max(by_windows), busiest[1].max(useful)];
            let waiting = threads().map(|times| times.waiting).sum::<i64>().min(owner.span - useful);
            let most = |ns: fn(&ThreadTimes) -> i64| signed(threads().map(ns).fold(0, i64::max));
            let hides_calls = self.profiles[at].hides_calls();
            // Its computation has no region, and so was not counted.
            let useful = if hides_calls { (owner.span - owner.in_mpi).max(0) } else { useful };
            let initializing = process.initializing.unwrap_or(process.who.started_ns);
            shares.push(Share {
                rank: process.who.rank,
                useful_seconds: signed(useful),
                waiting_seconds: signed(waiting),
                other_mpi_seconds: signed((owner.span - useful - waiting).max(0)),
                stalled_seconds: most(|times| times.stalled),
                suspended_seconds: most(|times| times.suspended[0]),
                suspended_in_mpi_seconds: most(|times| times.suspended[1]),
                relayed_seconds: costs.relayed[at] / 1e9,
                hides_calls,
                mpi_threads: owner.mpi_threads,
                before_init_seconds: signed(initializing.saturating_sub(process.who.started_ns)),
                replayed_seconds: most(|times| times.replayed),
            });
        }
        // The replay knows only the windows, but what it takes beyond the busiest rank still holds.
        shares.iter_mut().for_each(|share| share.replayed_seconds += signed(busiest[1] - busiest[0]));
        shares
    }
}

impl Efficiency {
    /// The shares are of a window that is `seconds` long. `has_all` says that they are those of all ranks asked about.
    pub(super) fn of(shares: &[Share], seconds: f64, has_all: bool, is_whole: bool) -> Self {
        if shares.is_empty() || seconds <= 0.0 {
            return Self::default();
        }
        let sum = |part: fn(&Share) -> f64| shares.iter().map(part).sum::<f64>();
        let unexplained = sum(|share| share.other_mpi_seconds);
        let times = Self {
            seconds: Some(seconds),
            mpi_seconds: Some(unexplained + sum(|share| share.waiting_seconds)),
            unexplained_seconds: Some(unexplained),
            ..Self::default()
        };
        if !has_all || shares.iter().any(|share| share.hides_calls) {
            return times;
        }
        let most = shares.iter().map(|share| share.useful_seconds).fold(0.0, f64::max).min(seconds);
        let mean = (sum(|share| share.useful_seconds) / shares.len() as f64).min(most);
        let replayed = is_whole.then(|| longest_replay(shares).clamp(most, seconds));
        let ratio = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 1.0 };
        Self {
            parallel: Some(mean / seconds),
            load_balance: Some(ratio(mean, most)),
            communication: Some(most / seconds),
            serialisation: replayed.map(|replayed| ratio(most, replayed)),
            transfer: replayed.map(|replayed| replayed / seconds),
            ..times
        }
    }
}
