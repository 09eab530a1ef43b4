//! Where every thread of a run is, who waits for whom, and whether that is a deadlock. It reads nothing but the
//! processes' headers and snapshots, so its cost does not grow with the length of the run.
//!
//! A deadlock is claimed only where it is proved. What serializes is `status --json`: its keys are a promise.

#![forbid(unsafe_code)]

mod clues;
mod graph;
mod mail;
mod meeting;
mod model;
mod rows;
mod scene;
mod verdict;

use std::fmt;

use itertools::Itertools;
use ranktrace_model::function::Kind;
use ranktrace_model::{Function, Object, seconds};
use ranktrace_symbols::{CallPath, Frame, Symbols};
use ranktrace_trace::Run;
use rustc_hash::FxHashSet;
use serde::{Serialize, Serializer};

use mail::Post;
use model::{Model, Rigour};
use rows::Rows;
use scene::Scene;

/// The version of the JSON of `status` and `report`.
pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Status {
    pub schema: u32,
    pub run: Overview,
    /// By rank, process and thread. A process that ended normally has none.
    pub stuck: Vec<Stuck>,
    #[serde(skip)]
    pub finding: Finding,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Overview {
    pub state: RunState,
    pub ranks: u32,
    pub ranks_missing: Vec<u32>,
    pub complete: bool,
    pub seconds: f64,
    /// `None` if there were some: only the timeline has their number.
    pub lost_events: Option<u64>,
    /// Only the timeline tells, so this is known only of MPE's files.
    pub timeline_share: Option<f64>,
    pub warnings: Vec<String>,
}

/// A call that is open, or a run of failed polls.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Stuck {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub thread: u32,
    pub function: &'static str,
    pub site: Option<Frame>,
    pub path: CallPath,
    /// With `tag`, of the first operation that holds it up.
    pub communicator: Option<Communicator>,
    /// `None` for any tag, too.
    pub tag: Option<i32>,
    pub seconds: f64,
    /// Cut short in jobs of over a thousand threads.
    pub waits_for: Vec<u32>,
    pub waits_for_count: usize,
    /// The one that holds the lock, or is to be joined.
    pub waits_for_thread: Option<u32>,
    /// It is in a deadlock, or waits for one.
    pub deadlocked: bool,
}

/// What the text tells beside the JSON's values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Finding {
    /// Empty in MPE's files.
    pub command: Vec<String>,
    pub has_mpi: bool,
    /// The processes that have called MPI, in a run in which none has become a rank yet.
    pub starting: usize,
    /// 0 in MPE's files.
    pub hosts: usize,
    /// The ranks that neither live nor ended normally. Without MPI, 0 stands for the first process.
    pub dead: Vec<u32>,
    /// How many ended normally.
    pub finalized: usize,
    /// How many went on after their recording had failed.
    pub unrecorded: usize,
    /// If all are dead, and one died well before the others: that rank, and the seconds in between.
    pub first_dead: Option<(u32, f64)>,
    /// How long no call had begun or ended: of MPI, if the run has that.
    pub idle_seconds: Option<f64>,
    /// If the run is not deadlocked, these are only suspected.
    pub causes: Vec<Cause>,
    pub near_misses: Vec<NearMiss>,
    pub awaited: Vec<Awaited>,
    /// The most telling first.
    pub rows: Vec<Row>,
    /// Why paths lack names or lines.
    pub symbol_notes: Vec<ranktrace_symbols::Unresolved>,
}

/// A process, or one of its threads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Who {
    /// `None` for a process that is no rank.
    pub rank: Option<u32>,
    pub host: String,
    /// 0 if it has no trace.
    pub pid: u32,
    /// Its number and tid, where the process alone would not tell.
    pub thread: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Doing {
    In(Function),
    Polling(Function),
    Outside { last: Option<Function> },
    Finalized,
    Unknown,
    Untraced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Life {
    /// Or ended normally.
    Alive,
    Killed,
    /// Its recording failed.
    Unrecorded,
    /// By `MPI_Abort`, or without `MPI_Finalize`.
    Exited,
}

/// Threads in the same state. The lists are of all of them together.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Never empty.
    pub who: Vec<Who>,
    pub doing: Doing,
    pub life: Life,
    /// Of the call, or outside one, of the last.
    pub path: CallPath,
    /// Since the last of them came there.
    pub seconds: Option<f64>,
    pub waits_for: Vec<u32>,
    /// Any one of them would do.
    pub waits_for_any: bool,
    /// Each rank and the one that it waits for, if each waits for just one.
    pub pairs: Vec<(u32, u32)>,
    pub holders: Vec<Who>,
    pub communicators: Vec<Communicator>,
    pub tags: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Mismatch(Mismatch),
    Finalized {
        ranks: Vec<u32>,
        waiters: Vec<u32>,
    },
    /// Each step waits for the next, and the last for the first. So many `others` go through the same functions.
    Cycle {
        steps: Vec<Step>,
        others: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub who: Who,
    pub call: Function,
}

/// A collective call on which the members disagree.
#[derive(Clone, Debug, PartialEq)]
pub struct Mismatch {
    pub communicator: Communicator,
    /// From 1.
    pub number: u64,
    /// As the first member has it.
    pub call: &'static str,
    /// The one before, if all have completed it.
    pub previous: Option<&'static str>,
    /// Two or more.
    pub camps: Vec<(Choice, Vec<u32>)>,
    /// Those of the camps that have left the call.
    pub gone_on: Vec<u32>,
    pub absent: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Choice {
    Call(&'static str),
    /// A world rank.
    Root(u32),
    Bytes(u32),
}

/// A message that no receive takes, and a receive that waits for one much like it.
#[derive(Clone, Debug, PartialEq)]
pub struct NearMiss {
    /// The rest is of the first of them. The others have the same tags.
    pub receivers: Vec<u32>,
    pub sender: u32,
    pub from_any: bool,
    /// Where, and with what tag.
    pub wanted: (Communicator, i32),
    pub sent: (Communicator, i32),
}

/// Ranks that others wait for, and that do not wait in MPI themselves.
#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    pub reason: Reason,
    pub ranks: Vec<u32>,
    pub waiters: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    Dead,
    Outside,
    Polling,
    Untraced,
}

/// Or a window, or a file. Shown as `MPI_COMM_WORLD`, or as `communicator 3f2a (MPI_Comm_split, 4 ranks)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Communicator {
    pub identity: u64,
    pub kind: Kind,
    pub made_by: Option<Function>,
    /// Of both sides together.
    pub size: u32,
    pub is_inter: bool,
}

impl Communicator {
    fn of(object: &Object) -> Self {
        let size = object.members.size().saturating_add(object.remote.as_ref().map_or(0, |remote| remote.size()));
        let Object { identity, kind, made_by, .. } = *object;
        Self { identity, kind, made_by, size, is_inter: object.remote.is_some() }
    }

    pub fn is_world(&self) -> bool {
        self.identity == Object::WORLD
    }
}

impl fmt::Display for Communicator {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let noun = match self.kind {
            _ if self.is_world() => return out.write_str("MPI_COMM_WORLD"),
            Kind::Communicator if self.made_by.is_none() && self.size == 1 => return out.write_str("MPI_COMM_SELF"),
            Kind::Communicator if self.is_inter => "intercommunicator",
            Kind::Communicator => "communicator",
            Kind::Window => "window",
            Kind::File => "file",
        };
        write!(out, "{noun} {:04x} (", self.identity as u16)?;
        self.made_by.iter().try_for_each(|call| write!(out, "{}, ", call.name()))?;
        write!(out, "{} rank{})", self.size, if self.size == 1 { "" } else { "s" })
    }
}

impl Serialize for Communicator {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Status {
    pub fn of(run: &Run) -> Self {
        let scene = Scene::of(run);
        let post = Post::of(&scene);
        let model = Model::of(&scene, &post, Rigour::Proof);
        let proved = verdict::of(&scene, &model);
        let awaited = clues::awaited(&scene, &model.waits);
        let principals = scene.principals();
        let is_running = scene.parties.iter().any(|party| party.is_running);
        // A child may be killed, and the job is none the worse for it.
        let state = if !is_running && principals.iter().all(|party| party.member.ended_normally()) {
            RunState::Finished
        } else if !proved.causes.is_empty() {
            RunState::Deadlocked
        } else if is_running && awaited.iter().all(|awaited| awaited.reason != Reason::Dead) {
            RunState::Running
        } else if !is_running
            && principals.iter().all(|party| party.member.ended_normally() || party.member.outlived_its_trace())
        {
            RunState::Unknown
        } else {
            RunState::Dead
        };
        let is_deadlocked: Vec<_> =
            proved.is_blocked.iter().map(|&blocked| blocked && state == RunState::Deadlocked).collect();
        let verdict = match state {
            RunState::Running | RunState::Dead | RunState::Unknown => {
                verdict::of(&scene, &Model::of(&scene, &post, Rigour::Suspicion))
            }
            RunState::Finished | RunState::Deadlocked => proved,
        };

        let ranks_missing: Vec<_> = (0..scene.size).filter(|&rank| scene.rank(rank).is_none()).collect();
        let is_lossy = scene.parties.iter().any(|party| party.snapshot.is_some_and(|snapshot| snapshot.lossy));
        let mut symbols = Symbols::default();
        let rows = Rows::of(&scene, &model.waits, &mut symbols);
        let awaited_ranks: Vec<_> = awaited.iter().flat_map(|awaited| &awaited.ranks).copied().sorted().collect();
        let counted = if scene.size > 0 { principals } else { &scene.parties };
        let idle = counted
            .iter()
            .filter(|party| party.is_running == is_running && !party.member.ended_normally())
            .filter_map(|party| {
                let snapshot = party.snapshot?;
                Some(party.ns_since(snapshot.mpi_progress_ns.unwrap_or(snapshot.progress_ns)))
            });
        Self {
            schema: SCHEMA,
            stuck: rows.stuck(&is_deadlocked),
            finding: Finding {
                command: run.command().to_vec(),
                has_mpi: scene.size > 0,
                starting: run.members.iter().filter(|member| scene.size == 0 && member.calls_mpi()).count(),
                hosts: run.members.iter().map(|member| &member.header.host).unique().count(),
                dead: principals.iter().filter(|party| party.is_dead()).map(|party| party.member.rank).collect(),
                finalized: principals.iter().filter(|party| party.member.ended_normally()).count(),
                unrecorded: principals.iter().filter(|party| party.member.outlived_its_trace()).count(),
                first_dead: clues::first_dead(&scene).filter(|_| state == RunState::Dead),
                idle_seconds: idle.min().map(|ns| seconds(ns as u64)),
                near_misses: clues::near_misses(&scene, &post, &model.waits),
                rows: rows.grouped(&verdict, &awaited_ranks, &ranks_missing),
                causes: verdict.causes,
                awaited,
                symbol_notes: symbols.unresolved().collect(),
            },
            run: Overview {
                state,
                ranks: scene.size.max(1),
                complete: run.members.iter().all(|member| member.ended_normally())
                    && ranks_missing.is_empty()
                    && !is_lossy,
                ranks_missing,
                seconds: seconds(run.ended_ns.abs_diff(run.started_ns)),
                lost_events: (!is_lossy).then_some(0),
                timeline_share: None,
                warnings: clues::warnings(&scene),
            },
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    Running,
    #[default]
    Finished,
    Dead,
    /// Its processes wait for each other, and none can go on.
    Deadlocked,
    /// A process ran on after its recording had stopped, and no other is known to have died.
    Unknown,
}

/// The ranks that a proved deadlock holds, with those that it keeps in `MPI_Finalize`.
pub fn deadlocked_ranks(run: &Run) -> FxHashSet<u32> {
    let status = Status::of(run);
    let stuck = status.stuck.iter().filter(|_| status.run.state == RunState::Deadlocked);
    stuck
        .filter(|call| call.deadlocked || call.function == Function::MPI_Finalize.name())
        .map(|call| call.rank)
        .collect()
}
