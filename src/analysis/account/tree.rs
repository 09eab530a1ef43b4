//! Sums stacks by function: from the top down, from one function up, or to find where most of some time lies.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_symbols::{CallPath, Frame, without_start_up};

use super::{Account, StackRow};
use crate::sums::{largest, largest_sum};
use crate::usage::StackCountRow;
use crate::usage::counts::{Count, Counts};

/// A function, under the same chain of others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node<'a> {
    /// It is empty for a root.
    pub function: &'a str,
    /// Its own time, with that of its children.
    pub seconds: f64,
    /// Likewise, once they have been [added](Node::add_counts).
    pub counts: Counts<'a>,
    children: BTreeMap<&'a str, Node<'a>>,
    /// Its time by line.
    lines: BTreeMap<&'a Frame, f64>,
}

/// A stack's frames, outermost first and without those that start the thread. Recursion counts once, and so does a run
/// of frames in one binary that has no symbols.
pub fn functions(path: &[Frame]) -> impl DoubleEndedIterator<Item = &Frame> + Clone {
    without_start_up(path).chunk_by(|a, b| a.function() == b.function()).map(|run| &run[0]).rev()
}

impl<'a> Node<'a> {
    /// The call tree of the working threads. Time that has no stack is the root's own.
    pub fn top_down(account: &'a Account) -> Self {
        let mut root = Self::default();
        account.stacks.iter().for_each(|row| root.add(functions(&row.path), row.working_seconds));
        root
    }

    /// A root for each function that `is_wanted`, whose children are its callers.
    pub fn bottom_up(account: &'a Account, is_wanted: impl Fn(&str) -> bool) -> Self {
        let mut root = Self::default();
        for row in &account.stacks {
            // Where a function is in the stack twice, its outer call has all the time of the inner one.
            let callers = functions(&row.path).take_while_inclusive(|frame| !is_wanted(frame.function())).collect_vec();
            if callers.last().is_some_and(|frame| is_wanted(frame.function())) {
                root.add(callers.into_iter().rev(), row.seconds);
            }
        }
        root
    }

    fn add(&mut self, frames: impl Iterator<Item = &'a Frame>, seconds: f64) {
        self.seconds += seconds;
        frames.filter(|_| seconds > 0.0).fold(self, |node, frame| {
            let function = frame.function();
            let child = node.children.entry(function).or_insert_with(|| Self { function, ..Self::default() });
            child.seconds += seconds;
            *child.lines.entry(frame).or_default() += seconds;
            child
        });
    }

    /// Adds a row to the functions of its path, as far as this tree from the top has them.
    pub fn add_counts(&mut self, row: &'a StackCountRow) {
        functions(&row.path).try_fold(self, |node, frame| {
            let child = node.children.get_mut(frame.function())?;
            for ((name, &value), &samples) in row.counts.iter().zip(row.samples.values()) {
                child.counts.add(name, Count { value: value as f64, samples: samples as f64 });
            }
            Some(child)
        });
    }

    /// By falling time.
    pub fn children(&self) -> Vec<&Self> {
        self.children.values().sorted_by(|a, b| b.seconds.total_cmp(&a.seconds)).collect()
    }

    pub fn child(&self, function: &str) -> Option<&Self> {
        self.children.get(function)
    }

    pub fn own_seconds(&self) -> f64 {
        (self.seconds - self.children.values().map(|child| child.seconds).sum::<f64>()).max(0.0)
    }

    /// The function's frame with the most time.
    pub fn hottest(&self) -> Option<&'a Frame> {
        largest(self.lines.iter().map(|(&frame, &seconds)| (frame, seconds))).map(|(frame, _)| frame)
    }
}

/// The share of a culprit's time that must come through a caller for that to be named.
const CALLER_SHARE: f64 = 0.9;

/// Innermost first, and with recursion counted once.
fn functions_of(path: &[Frame]) -> impl Iterator<Item = &str> {
    path.iter().map(Frame::function).dedup()
}

/// The deepest function that holds most of some time.
#[derive(Clone, Debug, PartialEq)]
pub struct Culprit {
    /// The function at its costliest line, and then the callers through which nearly all of its time comes.
    pub path: CallPath,
    /// Its share of that time, with what it calls.
    pub share: f64,
    /// The part of that share which is at the line.
    pub line_part: f64,
}

impl Culprit {
    /// `seconds` gives each row's part of the time, which is negative for a row that it is compared with. `None` unless
    /// one function holds more than half of the sum, and at least the `least` seconds: twice the sampling error.
    pub(crate) fn find(account: &Account, seconds: impl Fn(&StackRow) -> f64, least: f64) -> Option<Self> {
        let rows = account.stacks.iter().map(|row| (&row.path, seconds(row)));
        Self::among(rows.filter(|&(_, seconds)| seconds != 0.0).collect(), least)
    }

    /// As [`Culprit::find`], for any amounts by stack.
    pub(crate) fn among(rows: Vec<(&CallPath, f64)>, least: f64) -> Option<Self> {
        let all: f64 = rows.iter().map(|(_, seconds)| seconds).sum();
        // For each function: its time, its positive time, and the latter times its depth.
        let mut sums = BTreeMap::<&str, [f64; 3]>::new();
        for &(path, seconds) in &rows {
            for (depth, function) in functions(path).map(Frame::function).unique().enumerate() {
                let [time, weight, depths] = sums.entry(function).or_default();
                (*time, *weight, *depths) =
                    (*time + seconds, *weight + seconds.max(0.0), *depths + seconds.max(0.0) * depth as f64);
            }
        }
        sums.retain(|&function, [time, ..]| *time > least.max(all / 2.0) && function != Frame::MISSING);
        let (function, _) = largest(sums.iter().map(|(&function, [_, weight, depths])| (function, depths / weight)))?;
        let paths = rows.iter().filter_map(|&(path, seconds)| {
            let path = without_start_up(path);
            Some((&path[path.iter().position(|frame| frame.function() == function)?..], seconds))
        });
        let (line, at_line) = largest_sum(paths.clone().map(|(path, seconds)| (&path[0], seconds)))?;
        let (longest, _) = largest_sum(paths.clone().filter(|(path, _)| path[0] == *line))?;
        let ([time, ..], own) = (sums[function], rows.iter().map(|(_, seconds)| seconds.max(0.0)).sum::<f64>());
        // A caller is named only if nearly all of that time comes through it. What the other callers have on both sides
        // of a comparison cancels only to within its sampling error.
        let has_nearly_all = |depth: usize| {
            let has_callers = |path: &[Frame]| functions_of(path).take(depth).eq(functions_of(longest).take(depth));
            let others = paths.clone().filter(|(path, _)| !has_callers(path)).map(|(_, seconds)| seconds);
            let on_both_sides: f64 = others.clone().map(|seconds| 2.0 * (-seconds).max(0.0)).sum();
            let error = least * (on_both_sides / own).sqrt();
            others.sum::<f64>() <= error.min(time / 3.0).max((1.0 - CALLER_SHARE) * time)
        };
        let levels = longest.chunk_by(|a, b| a.function() == b.function()).zip(1..);
        let shared = levels.take_while(|&(_, depth)| has_nearly_all(depth)).map(|(run, _)| run.len());
        let path = &longest[..shared.sum::<usize>().max(1)];
        (all > 0.0).then(|| Self {
            path: path.into(),
            share: (time / all).min(1.0),
            line_part: (at_line / time).min(1.0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_named_if_the_other_callers_differ_only_by_chance() {
        let [checking, training] =
            ["check", "train"].map(|caller| CallPath::from([Frame::named("score"), Frame::named(caller)]));
        let depth = |rows| Culprit::among(rows, 0.11).unwrap().path.len();
        assert_eq!(depth(vec![(&checking, 0.35), (&training, 0.25), (&training, -0.19)]), 2);
        assert_eq!(depth(vec![(&checking, 0.35), (&training, 0.06)]), 1);
    }
}
