//! Gathers the time account while a run is read. Stacks have no names until the end, so those of all processes go into
//! one tree of addresses, and ranks can be merged as soon as room runs out.

use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use ranktrace_analysis::account::Account;
use ranktrace_analysis::account::tree::functions;

use ranktrace_analysis::account_sums::{Activity, DORMANT_SHARE, activities, bounds_ns};
use ranktrace_model::account::Interval;
use ranktrace_model::{Frame, ModuleId, NameId, Note, Site, StackId, Stacks};
use ranktrace_symbols::Symbols;
use ranktrace_trace::{Focus, Participant};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::grid::Grid;
use super::{Flame, Node, Place};
use crate::text::state_name;

/// Deeper frames count for their callers.
const MAX_DEPTH: usize = 200;
/// Many addresses will become one function, so there is room for this many times more cells until they have names.
const ADDRESSES_PER_FUNCTION: usize = 4;

/// Whether a thread is [working](ranktrace_analysis::account::TimeRow::is_working) is known only at the end. Until it
/// has run for long enough to be sure, its time is kept apart, with that of the like threads of its group.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Class {
    Working,
    Undecided(Option<u32>),
    OfChild,
}

#[derive(Default)]
struct Thread {
    on_core_seconds: f64,
    undecided_seconds: f64,
}

#[derive(Default)]
struct Process {
    who: Participant,
    /// Its rank's index in [`Flame::members`].
    member: u32,
    /// When its account starts, which is before its first call.
    first_ns: Option<i64>,
    threads: FxHashMap<Option<u32>, Thread>,
    sites: Vec<Site>,
    stacks: Stacks,
    /// What its ids are in the tree of all processes.
    shared_stacks: FxHashMap<StackId, StackId>,
    shared_modules: FxHashMap<ModuleId, ModuleId>,
    shared_names: FxHashMap<NameId, NameId>,
}

impl Process {
    /// As [`Stacks::import`], but it looks up each module and name only once.
    fn share(&mut self, stack: StackId, shared: &mut Stacks) -> StackId {
        let Self { stacks, shared_stacks, shared_modules, shared_names, .. } = self;
        *shared_stacks.entry(stack).or_insert_with(|| {
            let frames = stacks.frames(stack).filter_map(|frame| match frame {
                Frame::Native { module, offset } => {
                    let new = || stacks.module(module).map_or(ModuleId::NONE, |it| shared.intern_module(it.clone()));
                    Some(Frame::Native { module: *shared_modules.entry(module).or_insert_with(new), offset })
                }
                Frame::Interpreted { function, line } => stacks.name(function).map(|name| {
                    let new = || shared.intern_name(&name.function, &name.file);
                    Frame::Interpreted { function: *shared_names.entry(function).or_insert_with(new), line }
                }),
                Frame::Missing => Some(frame),
            });
            let frames = frames.collect_vec();
            shared.intern(&frames)
        })
    }
}

pub(in crate::view::picture) struct FlameBuilder<'a> {
    flame: Flame,
    focus: &'a Focus,
    /// By their indices in the run. Those outside the focus are `None`.
    processes: Vec<Option<Process>>,
    stacks: Stacks,
    activities: IndexSet<Activity, FxBuildHasher>,
    /// The node of each activity, once they are named.
    nodes: Vec<u32>,
    /// A key has an index into `activities`.
    grid: Grid<(u32, Class)>,
    /// The size at which the grid is made coarser.
    room: usize,
}

impl<'a> FlameBuilder<'a> {
    /// `budget` is the most cells of the finished graph.
    pub fn new(focus: &'a Focus, budget: usize) -> Self {
        let (processes, stacks, activities, nodes, grid) = Default::default();
        let (flame, room) = (Flame { budget, ..Flame::default() }, ADDRESSES_PER_FUNCTION * budget);
        Self { flame, focus, processes, stacks, activities, nodes, grid, room }
    }

    pub fn processes(&mut self, all: &[Participant]) {
        let has_ranks = all.iter().any(|who| who.is_rank);
        let number = |who: &Participant| if has_ranks { who.rank } else { who.pid.unwrap_or(0) };
        let is_chosen = |who: &&Participant| self.focus.has_rank(who.rank);
        let members = all.iter().filter(is_chosen).map(number).sorted().dedup().collect_vec();
        let process = |who: &Participant| {
            let member = members.partition_point(|&other| other < number(who)) as u32;
            is_chosen(&who).then(|| Process { who: who.clone(), member, ..Process::default() })
        };
        self.processes = all.iter().map(process).collect();
        (self.flame.has_ranks, self.flame.members) = (has_ranks, members);
    }

    pub fn note(&mut self, index: usize, note: &Note) {
        let Some(process) = &mut self.processes[index] else { return };
        match note {
            Note::Site(site) => process.sites.push(*site),
            Note::Module(_) | Note::Name(_) | Note::Stacks { .. } => drop(note.define(&mut process.stacks)),
            Note::Interval(interval) => self.interval(index, interval),
            _ => {}
        }
    }

    /// An interval that lies partly in the focus counts with that share of its times, as it does in the report.
    fn interval(&mut self, index: usize, interval: &Interval) {
        let Some(process) = &mut self.processes[index] else { return };
        let [from, to] = bounds_ns(interval, &process.who);
        let first_ns = *process.first_ns.get_or_insert(from);
        let share = self.focus.overlap(from, to) as f64 / to.saturating_sub(from).max(1) as f64;
        if share <= 0.0 {
            return;
        }
        let life = self.focus.overlap(first_ns, process.who.ended_ns.max(to)) as f64 / 1e9;
        let mut cells = Vec::new();
        for time in &interval.threads {
            let own = activities(time, &process.sites);
            let [seconds, on_core] = [0, 1].map(|kind| share * own.iter().map(|(_, spent)| spent[kind]).sum::<f64>());
            let thread = process.threads.entry(time.thread).or_default();
            thread.on_core_seconds += on_core;
            let class = match time.thread {
                _ if self.flame.has_ranks && !process.who.is_rank => Class::OfChild,
                Some(number) if number == 0 || thread.on_core_seconds >= DORMANT_SHARE * life => Class::Working,
                number => {
                    thread.undecided_seconds += seconds;
                    Class::Undecided(number)
                }
            };
            for (activity, spent) in own.into_iter().filter(|(_, [seconds, _])| *seconds > 0.0) {
                let stack = process.share(activity.stack, &mut self.stacks);
                let (activity, _) = self.activities.insert_full(Activity { stack, is_inferred: false, ..activity });
                cells.push(((activity as u32, class), spent.map(|seconds| share * seconds)));
            }
        }
        self.grid.add(process.member, [from, to].map(|ns| self.focus.clamp(ns)), cells);
        while self.grid.size() > self.room {
            // One slice has a cell for each stack. The report holds as many, so they need no bound here.
            if !self.grid.coarsen() {
                self.room = 2 * self.grid.size();
            }
        }
    }

    /// Makes the tree of functions.
    pub fn name(&mut self, symbols: &mut Symbols) {
        let (binaries, nodes) = (symbols.binaries(&self.stacks), &mut self.flame.nodes);
        nodes.push(Node { caller: 0, function: "all".into() });
        let (mut known, mut too_deep) = (FxHashMap::<(u32, Arc<str>), u32>::default(), FxHashSet::default());
        for activity in &self.activities {
            let path = activity.path(&self.stacks, &binaries, symbols);
            let names = functions(&path).map(|frame| Arc::<str>::from(frame.function()));
            let names = names.pad_using(1, |_| format!("({}, no stack)", state_name(activity.state)).into());
            let names = names.collect_vec();
            let node = names.iter().take(MAX_DEPTH).fold(0, |caller, function| {
                *known.entry((caller, function.clone())).or_insert_with(|| {
                    nodes.push(Node { caller, function: function.clone() });
                    nodes.len() as u32 - 1
                })
            });
            self.nodes.push(node);
            too_deep.extend((names.len() > MAX_DEPTH).then_some(names));
        }
        self.flame.folded = too_deep.len() as u64;
    }

    /// The report's account tells which threads were working.
    pub fn finish(self, account: &Account) -> Flame {
        let Self { mut flame, processes, activities, nodes, grid, .. } = self;
        let working = account.time.iter().filter(|row| row.is_working);
        let working: FxHashSet<_> = working.map(|row| (row.rank, row.pid, row.thread)).collect();
        // For each group and thread: its undecided seconds, and the part of them that turned out to be work.
        let mut undecided = FxHashMap::<_, [f64; 2]>::default();
        for Process { who, member, threads, .. } in processes.iter().flatten() {
            for (&number, thread) in threads {
                let [all, work] = undecided.entry((member / grid.group_size(), number)).or_default();
                *all += thread.undecided_seconds;
                if working.contains(&(who.rank, who.pid.unwrap_or(0), number)) {
                    *work += thread.undecided_seconds;
                }
            }
        }
        flame.grid = grid.map(|group, (activity, class), seconds| {
            let work = match class {
                Class::Working => 1.0,
                Class::Undecided(number) => undecided.get(&(group, number)).map_or(0.0, |[all, work]| work / all),
                Class::OfChild => 0.0,
            };
            let (node, state) = (nodes[activity as usize], activities[activity as usize].state);
            let parts = [(true, work), (false, 1.0 - work)].into_iter().filter(|&(_, part)| part > 0.0);
            parts.map(move |(is_working, part)| (Place { node, state, is_working }, seconds.map(|it| part * it)))
        });
        flame.fit();
        flame
    }
}
