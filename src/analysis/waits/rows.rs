//! The tables of waits, causes and the critical path, and the efficiencies.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use ranktrace_model::{Function, Paradigm, Role, accumulate, seconds};
use ranktrace_symbols::{CallPath, Frame};
use ranktrace_trace::matching::WaitKind;
use serde::Serialize;

use super::Context;
use super::backward::Traced;
use super::forward::Forward;
use super::legend::Activity;
use super::partners::Partners;
use crate::place::{Place, serialize_name};
use crate::usage::functions::Excess;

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
    #[serde(serialize_with = "serialize_name")]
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
    #[serde(flatten)]
    pub place: Arc<Place>,
    pub seconds: f64,
    /// The part that was waiting for this rank itself, rather than for its victims.
    pub direct_seconds: f64,
    /// Those that ran longer here than on the other ranks.
    #[serde(skip)]
    pub functions: Vec<Excess>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PathRow {
    pub rank: u32,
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
    /// The length of the window that the figures are of.
    pub seconds: Option<f64>,
    /// Within it, summed over ranks: the time in MPI, and the part of that which no wait explains.
    pub mpi_seconds: Option<f64>,
    pub unexplained_seconds: Option<f64>,
    /// What the five ratios cover.
    #[serde(flatten)]
    pub part: Part,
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

    pub fn bounds(self) -> Option<(f64, f64)> {
        self.from_seconds.zip(self.to_seconds)
    }
}

/// How one rank spent the window.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub rank: u32,
    /// Outside MPI.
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
}

impl Share {
    /// The useful time that was the program's own.
    pub fn own_seconds(&self) -> f64 {
        (self.useful_seconds - self.stalled_seconds - self.suspended_seconds).max(0.0)
    }
}

/// One process's time at one place, within the window.
#[derive(Clone, Debug)]
pub struct Visit {
    pub rank: u32,
    /// Equal for equal places.
    pub code: u32,
    pub place: Arc<Place>,
    pub activity: Activity,
    pub seconds: f64,
    pub waited_seconds: f64,
    /// Without MPI: the part in which all other threads were in pthread calls.
    pub alone_seconds: f64,
    /// How many threads waited here, if it is a pthread call.
    pub threads: u32,
    /// When its longest stretch began, and its length.
    pub at_seconds: f64,
    pub longest_seconds: f64,
}

impl Visit {
    pub fn unwaited_seconds(&self) -> f64 {
        self.seconds - self.waited_seconds
    }
}

/// How one thread spent the window.
#[derive(Clone, Debug)]
pub struct Worker {
    pub process: u32,
    pub thread: u32,
    pub started_seconds: f64,
    /// Outside pthread calls, and inside them.
    pub busy_seconds: f64,
    pub idle_seconds: f64,
    /// The part of its busy time that lies on the critical path.
    pub critical_seconds: f64,
    /// The codes of the places of its pthread calls.
    pub waits_at: Vec<u32>,
    /// Its work kept another thread waiting in a join.
    pub is_awaited: bool,
}

fn signed(ns: i64) -> f64 {
    ns as f64 / 1e9
}

fn falling<T>(rows: impl Iterator<Item = T>, seconds: fn(&T) -> f64) -> Vec<T> {
    rows.filter(|row| seconds(row) > 0.0).sorted_by(|a, b| seconds(b).total_cmp(&seconds(a))).collect()
}

impl Context<'_> {
    fn rank_of(&self, spot: usize) -> u32 {
        self.stretches.processes[self.stretches.spots[spot].process as usize].life.rank
    }

    /// Sums the spots of one rank that are the same code.
    fn by_place<const N: usize>(&self, amounts: impl Iterator<Item = [f64; N]>) -> Vec<(u32, Arc<Place>, [f64; N])> {
        let mut sums = BTreeMap::new();
        for (spot, amounts) in amounts.enumerate().filter(|(_, amounts)| amounts.iter().any(|&ns| ns > 0.0)) {
            let sums = sums.entry((self.rank_of(spot), self.legend.codes[spot])).or_insert([0.0; N]);
            *sums = std::array::from_fn(|at| sums[at] + amounts[at]);
        }
        let row = |((rank, code), ns): (_, [f64; N])| {
            (rank, self.legend.places[code as usize].clone(), ns.map(|ns| ns / 1e9))
        };
        sums.into_iter().map(row).collect()
    }

    pub(super) fn wait_rows(&self, partners: Partners) -> Vec<WaitRow> {
        let rows = partners.into_rows().zip(&self.stretches.processes).flat_map(|(rows, process)| {
            let mut sums = BTreeMap::<_, [u64; 2]>::new();
            for ((spot, kind, partner), amounts) in rows {
                accumulate(sums.entry((self.legend.codes[spot as usize], kind, partner)).or_default(), amounts);
            }
            sums.into_iter().map(|((code, kind, caused_by), [count, ns])| {
                let Place { call, path, .. } = &*self.legend.places[code as usize];
                // Only a damaged trace has a wait at a site that it never defined.
                let function = call.unwrap_or_else(|| Function::define("", Paradigm::Mpi, Role::Other));
                let site = path.first().cloned();
                let (rank, path) = (process.life.rank, path.clone());
                WaitRow { kind, rank, function, site, path, count, seconds: seconds(ns), caused_by }
            })
        });
        falling(rows, |row| row.seconds)
    }

    pub(super) fn cause_rows(&self, traced: &Traced) -> Vec<CauseRow> {
        let rows = self.by_place(traced.caused.iter().copied()).into_iter().map(|(rank, place, [direct, indirect])| {
            CauseRow { rank, place, seconds: direct + indirect, direct_seconds: direct, functions: Vec::new() }
        });
        // Less is the dust of rounding.
        falling(rows.filter(|row| row.seconds > 1e-12), |row| row.seconds)
    }

    pub(super) fn path_rows(&self, traced: &Traced) -> Vec<PathRow> {
        let rows = self.by_place(traced.critical.iter().map(|&ns| [ns as f64])).into_iter();
        falling(rows.map(|(rank, place, [seconds])| PathRow { rank, place, seconds }), |row| row.seconds)
    }

    pub(super) fn visits(&self, forward: &Forward) -> Vec<Visit> {
        let stays = forward.stays.iter().zip(&self.stretches.spots).enumerate();
        let visits = stays.filter(|(_, (stay, _))| stay.ns > 0).map(|(at, (stay, spot))| Visit {
            rank: self.rank_of(at),
            code: self.legend.codes[at],
            place: self.legend.place(at as u32).clone(),
            activity: self.legend.activities[at],
            seconds: signed(stay.ns),
            waited_seconds: signed(stay.waited.min(stay.ns)),
            alone_seconds: signed(stay.alone),
            threads: spot.threads,
            at_seconds: signed(stay.longest.1),
            longest_seconds: signed(stay.longest.0),
        });
        visits.collect()
    }

    pub(super) fn workers(&self, forward: &Forward, traced: &Traced) -> Vec<Worker> {
        let workers =
            izip!(&self.stretches.lanes, &forward.runners, &traced.critical_work).map(|(lane, runner, &ns)| Worker {
                critical_seconds: signed(ns),
                process: lane.process,
                thread: lane.thread as u32,
                started_seconds: signed(lane.started),
                busy_seconds: signed(runner.useful - runner.idle),
                idle_seconds: signed(runner.idle),
                waits_at: lane.waits_at.iter().map(|&spot| self.legend.codes[spot as usize]).collect(),
                is_awaited: runner.is_awaited,
            });
        workers.collect()
    }

    /// Of all ranks, each with the length of its replay.
    pub(super) fn shares(&self, forward: &Forward, traced: &Traced) -> Vec<(Share, f64)> {
        let mut shares = Vec::new();
        for (at, (process, team)) in self.stretches.processes.iter().zip(&forward.teams).enumerate() {
            if !process.life.is_rank || process.absent {
                continue;
            }
            let uses_mpi = |lane: &&u32| self.stretches.lanes[**lane as usize].uses_mpi || team.mpi_threads == 0;
            let runners = || process.lanes.values().filter(uses_mpi).map(|&lane| &forward.runners[lane as usize]);
            // A thread that sleeps between polls is waiting in MPI, though it is seldom inside a call.
            let in_mpi = runners().map(|runner| runner.in_calls).fold(team.in_mpi, i64::max);
            let useful = match team.mpi_threads {
                0 | 1 => runners().map(|runner| runner.useful).max(),
                _ => runners().map(|runner| runner.useful - runner.idle).chain([team.span - in_mpi]).max(),
            };
            let useful = useful.unwrap_or(0).min(team.span);
            let waiting = runners().map(|runner| runner.waiting).sum::<i64>().min(team.span - useful);
            let replayed = runners().map(|runner| runner.replayed).fold(0, i64::max);
            let hides_calls = self.inputs[at].hides_calls;
            // Its computation has no region, and so was not counted.
            let useful = if hides_calls { (team.span - team.in_mpi).max(0) } else { useful };
            let share = Share {
                rank: process.life.rank,
                useful_seconds: signed(useful),
                waiting_seconds: signed(waiting),
                other_mpi_seconds: signed((team.span - useful - waiting).max(0)),
                stalled_seconds: signed(runners().map(|runner| runner.stalled).max().unwrap_or(0)),
                suspended_seconds: signed(runners().map(|runner| runner.suspended[0]).max().unwrap_or(0)),
                suspended_in_mpi_seconds: signed(runners().map(|runner| runner.suspended[1]).max().unwrap_or(0)),
                relayed_seconds: traced.relayed[at] / 1e9,
                hides_calls,
                mpi_threads: team.mpi_threads,
                before_init_seconds: signed(
                    process.initializing.map_or(0, |ns| ns.saturating_sub(process.life.started_ns)),
                ),
            };
            shares.push((share, signed(replayed)));
        }
        shares
    }
}

impl Efficiency {
    /// The shares are of a window of so many `seconds`. `has_all` says that they are those of all ranks asked about.
    pub(super) fn of(shares: &[Share], seconds: f64, has_all: bool, replayed: Option<f64>) -> Self {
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
        let replayed = replayed.map(|replayed| replayed.clamp(most, seconds));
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
