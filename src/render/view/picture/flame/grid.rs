//! Seconds by group of ranks, by step of time and by a key. It gets smaller by merging groups, steps or keys, and none
//! of those changes its sum.

use std::collections::BTreeMap;
use std::hash::Hash;

use itertools::Itertools;
use ranktrace_model::account::Interval;
use rustc_hash::FxHashMap;

/// At first, intervals share a slice only if their middles lie in the same step of about a millisecond.
const FIRST_STEP_NS: i64 = 1 << 20;
/// Times are cut to this, either side of 0, so that no sum of two overflows.
const LATEST_NS: i64 = 1 << 60;

/// All seconds, and the part of them on a core.
pub type Seconds = [f64; 2];

/// The intervals of one group whose middles lie in one step.
struct Slice<K> {
    bounds_ns: [i64; 2],
    cells: FxHashMap<K, Seconds>,
}

pub(super) struct Grid<K> {
    /// By group, and then by step.
    slices: BTreeMap<(u32, i64), Slice<K>>,
    /// How many neighbouring ranks make a group. It is a power of two.
    group_size: u32,
    step_ns: i64,
    cells: usize,
}

impl<K> Default for Grid<K> {
    fn default() -> Self {
        Self { slices: BTreeMap::new(), group_size: 1, step_ns: FIRST_STEP_NS, cells: 0 }
    }
}

impl<K: Copy + Eq + Hash> Grid<K> {
    /// `member` is a rank's place among those of the page.
    pub fn add(&mut self, member: u32, bounds_ns: [i64; 2], cells: impl IntoIterator<Item = (K, Seconds)>) {
        let [from, to] = bounds_ns.map(|ns| ns.clamp(-LATEST_NS, LATEST_NS));
        // Steps count from the earliest time that there can be, so that in the end one step holds all.
        let key = (member / self.group_size, (from.midpoint(to) + LATEST_NS) / self.step_ns);
        let slice = self.slices.entry(key).or_insert(Slice { bounds_ns: [from, to], cells: FxHashMap::default() });
        slice.bounds_ns = [slice.bounds_ns[0].min(from), slice.bounds_ns[1].max(to)];
        self.cells -= slice.cells.len();
        for (key, [all, on_core]) in cells {
            let sums = slice.cells.entry(key).or_default();
            *sums = [sums[0] + all, sums[1] + on_core];
        }
        self.cells += slice.cells.len();
    }

    /// Each slice's group, its ends and its cells.
    pub fn slices(&self) -> impl Iterator<Item = (u32, [i64; 2], &FxHashMap<K, Seconds>)> {
        self.slices.iter().map(|(&(group, _), slice)| (group, slice.bounds_ns, &slice.cells))
    }

    /// The number of cells and slices, since an empty slice takes room too.
    pub fn size(&self) -> usize {
        self.cells + self.slices.len()
    }

    pub fn group_size(&self) -> u32 {
        self.group_size
    }

    /// `None` until steps have been merged.
    pub fn step_ns(&self) -> Option<i64> {
        (self.step_ns > FIRST_STEP_NS).then_some(self.step_ns)
    }

    /// The number of groups, the most slices of one group, and the mean number of cells in a slice.
    pub fn shape(&self) -> [usize; 3] {
        let groups = self.slices.keys().map(|&(group, _)| group).dedup_with_count().map(|(slices, _)| slices);
        [groups.clone().count(), groups.max().unwrap_or(0), self.cells / self.slices.len().max(1)]
    }

    /// Replaces each cell by those that `change` gives for it. `change` is also told the cell's group.
    pub fn map<L: Copy + Eq + Hash, I>(self, mut change: impl FnMut(u32, K, Seconds) -> I) -> Grid<L>
    where
        I: IntoIterator<Item = (L, Seconds)>,
    {
        let mut grid = Grid { group_size: self.group_size, step_ns: self.step_ns, ..Grid::default() };
        for ((group, _), Slice { bounds_ns, cells }) in self.slices {
            let cells = cells.into_iter().flat_map(|(key, seconds)| change(group, key, seconds));
            grid.add(group * self.group_size, bounds_ns, cells);
        }
        grid
    }

    /// Merges neighbouring groups or neighbouring steps, whichever there are more of. Returns whether it could.
    pub fn coarsen(&mut self) -> bool {
        let ([groups, steps, _], group_size) = (self.shape(), self.group_size);
        if steps > 1 && steps >= groups && self.step_ns < 4 * LATEST_NS {
            self.step_ns = (2 * self.step_ns).max(Interval::SHORTEST_NS);
        } else if groups > 1 {
            self.group_size *= 2;
        } else {
            return false;
        }
        self.cells = 0;
        for ((group, _), Slice { bounds_ns, cells }) in std::mem::take(&mut self.slices) {
            self.add(group * group_size, bounds_ns, cells);
        }
        true
    }
}
