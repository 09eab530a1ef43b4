//! The regions that are open on one thread, and the level at which each is drawn.

use std::collections::{BTreeMap, VecDeque};

use super::{MAX_DEPTH, Span};

/// A region whose end is not known yet. It has no level if it is not drawn among the regions.
pub(super) type Open = (Option<u32>, Span<u32>);

#[derive(Default)]
pub(super) struct Levels {
    /// By state, oldest first. No list is empty.
    open: BTreeMap<u32, VecDeque<Open>>,
    /// How many open regions each level has.
    taken: [usize; MAX_DEPTH as usize],
}

impl Levels {
    /// The first level that is free for a state, if any is. MPE's states need not nest, so a level may be free below one
    /// that is taken. And if a state of MPE's starts more often than it ends, its instances overlap without limit.
    /// So that they leave room for other states, they share a level once half of the levels are taken.
    pub fn free(&self, state: u32, nests: bool) -> Option<u32> {
        let free = (0..MAX_DEPTH).find(|&level| self.taken[level as usize] == 0);
        let own = self.open.get(&state).and_then(|open| open.back()?.0);
        if nests || free.is_some_and(|level| level < MAX_DEPTH / 2) { free } else { own.or(free) }
    }

    pub fn begin(&mut self, level: Option<u32>, span: Span<u32>) {
        level.into_iter().for_each(|level| self.taken[level as usize] += 1);
        self.open.entry(span.state).or_default().push_back((level, span));
    }

    /// Ends the state's innermost instance if regions nest, and else its oldest, as MPE's converter does.
    pub fn end(&mut self, state: u32, nests: bool) -> Option<Open> {
        let open = self.open.get_mut(&state)?;
        let (level, span) = if nests { open.pop_back() } else { open.pop_front() }?;
        if open.is_empty() {
            self.open.remove(&state);
        }
        level.into_iter().for_each(|level| self.taken[level as usize] -= 1);
        Some((level, span))
    }

    pub fn into_open(self) -> impl Iterator<Item = Open> {
        self.open.into_values().flatten()
    }
}
