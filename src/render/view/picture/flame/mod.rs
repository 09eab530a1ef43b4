//! The stacks of the flame graph, by rank and by time, within a budget. Where they do not fit, ranks are merged,
//! intervals are merged, and rare stacks are folded into their callers. The times always add up to the time account.

mod builder;
mod grid;

use std::sync::Arc;

use itertools::Itertools;
use ranktrace_model::account::ThreadState;

pub(super) use builder::FlameBuilder;
use grid::{Grid, Seconds};

/// The tree has at most one node for this many cells of the budget.
const CELLS_PER_NODE: usize = 20;
/// A slice may have this many cells for each group or step that is left, before stacks are folded in place of merging.
const CELLS_PER_STEP: usize = 8;

/// A function under one chain of callers.
pub struct Node {
    /// The index of an earlier node. The root is the first node, and is its own caller.
    pub caller: u32,
    pub function: Arc<str>,
}

/// Where some time was spent: in a node itself, and not in its callees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub node: u32,
    pub state: ThreadState,
    /// Whether it is the time of [working](ranktrace_analysis::account::TimeRow::is_working) threads.
    pub is_working: bool,
}

/// The time of one group of ranks between two moments.
pub struct Slice {
    pub group: u32,
    pub bounds_ns: [i64; 2],
    pub cells: Vec<(Place, Seconds)>,
}

#[derive(Default)]
pub struct Flame {
    /// By falling time, so each comes after its caller.
    pub nodes: Vec<Node>,
    pub has_ranks: bool,
    /// The ranks, or without MPI the ids of the processes, in rising order. Each group is a run of them.
    pub members: Vec<u32>,
    /// The number of stacks whose time counts for a caller.
    pub folded: u64,
    grid: Grid<Place>,
    budget: usize,
}

impl Flame {
    /// By group, and then by time. There are none if the trace has no time account.
    pub fn slices(&self) -> Vec<Slice> {
        let slices = self.grid.slices().map(|(group, bounds_ns, cells)| {
            let cells = cells.iter().map(|(&place, &seconds)| (place, seconds)).sorted_by_key(|&(place, _)| place);
            Slice { group, bounds_ns, cells: cells.collect() }
        });
        slices.collect()
    }

    pub fn group_size(&self) -> u32 {
        self.grid.group_size()
    }

    /// The length of the steps into which intervals are merged, if they are.
    pub fn step_ns(&self) -> Option<i64> {
        self.grid.step_ns()
    }

    fn fit(&mut self) {
        self.keep_nodes(self.budget / CELLS_PER_NODE);
        while self.grid.size() > self.budget && self.shrink() {}
    }

    /// Gives up some of whichever it has most of: groups, steps or stacks. Returns whether it could.
    fn shrink(&mut self) -> bool {
        let [groups, steps, cells] = self.grid.shape();
        let can_fold = self.nodes.len() > 1;
        if (!can_fold || cells <= CELLS_PER_STEP * groups.max(steps)) && self.grid.coarsen() {
            return true;
        }
        self.keep_nodes(self.nodes.len() / 2);
        can_fold
    }

    pub(super) fn shrink_if_large(&mut self) -> bool {
        let is_large = self.grid.size() > self.budget / 20;
        let has_many_names = self.nodes.len() > (self.budget / 20 / CELLS_PER_NODE).max(1);
        if has_many_names && !is_large {
            self.keep_nodes(self.nodes.len() / 2);
            return true;
        }
        is_large && self.shrink()
    }

    /// Sorts the nodes by falling time, and folds all but the first `most` into their callers. The root always stays.
    fn keep_nodes(&mut self, most: usize) {
        let mut seconds = vec![0.0; self.nodes.len()];
        for (place, [all, _]) in self.grid.slices().flat_map(|(_, _, cells)| cells) {
            seconds[place.node as usize] += all;
        }
        for (at, node) in self.nodes.iter().enumerate().skip(1).rev() {
            seconds[node.caller as usize] += seconds[at];
        }
        // A caller has at least its callee's time, and the sort is stable, so it stays ahead.
        let order = (0..self.nodes.len()).sorted_by(|&a, &b| seconds[b].total_cmp(&seconds[a]));
        let kept = order.take(most.max(1)).collect_vec();
        let mut places = vec![None; self.nodes.len()];
        kept.iter().zip(0..).for_each(|(&old, new)| places[old] = Some(new));
        for (at, node) in self.nodes.iter().enumerate() {
            places[at] = places[at].or(places[node.caller as usize]);
        }
        let place = |old: u32| places[old as usize].unwrap_or(0);
        self.folded += (self.nodes.len() - kept.len()) as u64;
        let nodes = kept.iter().map(|&old| &self.nodes[old]);
        self.nodes = nodes.map(|node| Node { caller: place(node.caller), function: node.function.clone() }).collect();
        let grid = std::mem::take(&mut self.grid);
        self.grid = grid.map(|_, old, seconds| [(Place { node: place(old.node), ..old }, seconds)]);
    }
}
