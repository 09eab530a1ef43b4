//! The intervals of the process's time account, from their first thread's part until they are written.

use std::collections::VecDeque;

use ranktrace_model::Stacks;
use ranktrace_model::account::{CallTime, Interval, Sampled, StackTime, ThreadState, ThreadTime};
use ranktrace_model::usage::Usage;
use ranktrace_model::{SiteId, StackId};
use rustc_hash::FxHashMap;

/// The stacks that an interval keeps apart, for all its threads together and at least for each.
const MAX_ROWS: usize = 1024;
const LEAST_ROWS: usize = 16;
/// The stacks of page faults that it keeps apart.
const MAX_FAULT_ROWS: usize = 32;

/// One thread's time in an interval, before it is folded.
#[derive(Default)]
pub struct Part {
    pub name: Option<String>,
    /// The time in each site's calls, and the part of it on a core.
    pub calls: FxHashMap<SiteId, [u64; 2]>,
    /// Each stack comes with that of its [function](super::code::Location::function).
    pub stacks: FxHashMap<(Sampled, StackId), u64>,
    /// The samples of page faults.
    pub faults: FxHashMap<StackId, u32>,
}

struct OpenInterval {
    from_ns: i64,
    to_ns: i64,
    parts: FxHashMap<Option<u32>, Part>,
}

/// All times are the monotonic clock's.
pub struct Intervals {
    origin_ns: i64,
    /// What the wall clock is ahead of the monotonic one.
    wall_ahead_ns: i64,
    /// Where the last one ends.
    end_ns: i64,
    open: VecDeque<OpenInterval>,
}

impl Intervals {
    pub fn new(origin_ns: i64, wall_origin_ns: i64) -> Self {
        Self { origin_ns, wall_ahead_ns: wall_origin_ns - origin_ns, end_ns: origin_ns, open: VecDeque::new() }
    }

    /// Accounts for the life of the process's first thread before the recording, for which only sums are known. It must
    /// be called before any interval is taken out.
    pub fn add_beginning(&mut self, thread: u32, times: [(ThreadState, i64); 4]) {
        let stacks = times
            .iter()
            .filter(|(_, ns)| *ns > 0)
            .map(|&(state, ns)| ((Sampled::nowhere(state), StackId::default()), ns as u64));
        let parts = FxHashMap::from_iter([(Some(thread), Part { stacks: stacks.collect(), ..Part::default() })]);
        let from_ns = self.origin_ns - times.iter().map(|(_, ns)| ns.max(&0)).sum::<i64>();
        if self.start() == self.origin_ns && from_ns < self.origin_ns {
            self.open.push_front(OpenInterval { from_ns, to_ns: self.origin_ns, parts });
        }
    }

    /// The earliest time that can still be accounted for.
    pub fn start(&self) -> i64 {
        self.open.front().map_or(self.end_ns, |first| first.from_ns).max(self.origin_ns)
    }

    fn at(&mut self, ns: i64) -> &mut OpenInterval {
        while self.end_ns <= ns || self.open.is_empty() {
            let from_ns = self.end_ns;
            self.end_ns = Interval::end(from_ns + self.wall_ahead_ns, from_ns - self.origin_ns) - self.wall_ahead_ns;
            self.open.push_back(OpenInterval { from_ns, to_ns: self.end_ns, parts: FxHashMap::default() });
        }
        let at = self.open.partition_point(|interval| interval.to_ns <= ns);
        &mut self.open[at]
    }

    pub fn border_after(&mut self, ns: i64) -> i64 {
        self.at(ns).to_ns
    }

    /// Puts a border at the present, which no thread's account has passed yet.
    pub fn cut(&mut self, now: i64) {
        if now > self.start() {
            self.at(now - 1).to_ns = now;
            self.open.retain(|interval| interval.from_ns < now);
            self.end_ns = now;
        }
    }

    /// The part of a thread in the interval that holds this time.
    pub fn part(&mut self, ns: i64, thread: u32) -> &mut Part {
        self.at(ns).parts.entry(Some(thread).filter(|&thread| thread < Usage::MAX_THREADS)).or_default()
    }

    /// Takes out the first interval, if all threads are accounted for up to its end.
    pub fn pop(&mut self, accounted_ns: i64, stacks: &Stacks) -> Option<Interval> {
        self.at(accounted_ns);
        let is_done = self.open.front()?.to_ns <= accounted_ns;
        let OpenInterval { from_ns, to_ns, parts } = is_done.then(|| self.open.pop_front())??;
        let most_rows = (MAX_ROWS / parts.len().max(1)).max(LEAST_ROWS);
        let faults = commonest(parts.values().flat_map(|part| &part.faults));
        let threads = parts.into_iter().map(|(thread, part)| {
            let calls = part.calls.into_iter().map(|(site, [ns, on_core_ns])| CallTime { site, ns, on_core_ns });
            let name = thread.and(part.name);
            ThreadTime { thread, name, calls: calls.collect(), stacks: fold(part.stacks, most_rows, stacks) }
        });
        Some(Interval { from_ns, to_ns, threads: threads.collect(), faults, ..Interval::default() })
    }
}

/// Sums the samples of page faults by stack. The rarest lose theirs.
fn commonest<'a>(samples: impl Iterator<Item = (&'a StackId, &'a u32)>) -> Vec<(StackId, u32)> {
    let mut sums = FxHashMap::<StackId, u32>::default();
    samples.for_each(|(&stack, count)| *sums.entry(stack).or_default() += count);
    let mut rows = Vec::from_iter(sums);
    rows.sort_unstable_by_key(|&(stack, count)| (std::cmp::Reverse(count), stack));
    let rest: u32 = rows.drain(rows.len().min(MAX_FAULT_ROWS)..).map(|(_, count)| count).sum();
    rows.extend((rest != 0).then_some((StackId::default(), rest)));
    rows
}

/// Moves the time of the rarest stacks to their functions, and then to their callers, until few enough are left.
fn fold(mut rows: FxHashMap<(Sampled, StackId), u64>, most_rows: usize, stacks: &Stacks) -> Vec<StackTime> {
    // Without stacks there is at most a row for each state, so this ends.
    while rows.len() > most_rows {
        let mut by_time: Vec<_> = rows.drain().collect();
        by_time.sort_unstable_by_key(|&(key, ns)| (std::cmp::Reverse(ns), key));
        // A function's many rare instructions must meet before any of them moves on to a caller.
        let rare = by_time.iter().skip(most_rows / 2);
        let has_instructions = rare.clone().any(|((sampled, function), _)| sampled.stack != *function);
        for (rank, ((sampled, function), ns)) in by_time.into_iter().enumerate() {
            let stack = if has_instructions { function } else { stacks.caller(function) };
            let folded = Sampled { stack, is_inferred: sampled.is_inferred && stack != StackId::default(), ..sampled };
            *rows.entry(if rank < most_rows / 2 { (sampled, function) } else { (folded, stack) }).or_default() += ns;
        }
        if rows.iter().filter(|((sampled, _), _)| sampled.stack != StackId::default()).count() <= most_rows / 2 {
            break;
        }
    }
    rows.into_iter().map(|((sampled, _), ns)| StackTime { sampled, ns }).collect()
}

#[cfg(test)]
mod tests {
    use ranktrace_model::account::ThreadState;
    use ranktrace_model::{Frame, ModuleId};

    use super::*;

    #[test]
    fn a_hot_function_with_many_rare_instructions_keeps_its_time() {
        let (mut stacks, mut rows) = (Stacks::default(), FxHashMap::default());
        let mut stack =
            |offsets: [u64; 2]| stacks.intern(&offsets.map(|offset| Frame::Native { module: ModuleId(0), offset }));
        let row = |stack, function| (Sampled { stack, ..Sampled::nowhere(ThreadState::Computing) }, function);
        let hot = stack([1000, 1]);
        rows.extend((1..=500).map(|at| (row(stack([1000 + at, 1]), hot), 1)));
        rows.extend((0..100).map(|at| (row(stack([2000 + at, 1]), stack([2000 + at, 1])), 2)));
        let folded = fold(rows, 16, &stacks);
        let time_of = |stack| folded.iter().find(|row| row.sampled.stack == stack).map(|row| row.ns);
        assert!(folded.len() <= 16 && time_of(hot) == Some(500) && time_of(stacks.caller(hot)) > Some(150));
        assert_eq!(folded.iter().map(|row| row.ns).sum::<u64>(), 700);
    }

    #[test]
    fn a_cut_ends_an_interval_early_and_leaves_the_next_border_where_it_was() {
        let (mut intervals, step) = (Intervals::new(1000, 5 * Interval::SHORTEST_NS + 10), Interval::SHORTEST_NS);
        assert_eq!(intervals.border_after(1000), 990 + step);
        intervals.cut(5000);
        let spans = std::iter::from_fn(|| intervals.pop(2 * step, &Stacks::default())).map(|it| (it.from_ns, it.to_ns));
        assert_eq!(spans.collect::<Vec<_>>(), [(1000, 5000), (5000, 990 + step)]);
    }
}
