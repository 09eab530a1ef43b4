//! Compares the call trees of two runs, and puts each change on the deepest function that holds it.
//!
//! Functions are matched by their names and those of their callers, so lines and addresses may differ between the runs.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::account::StackRow;
use ranktrace_analysis::account::tree::functions;
use ranktrace_analysis::sums::largest;
use ranktrace_model::account::ThreadState;
use ranktrace_model::{Function, Role};
use serde::Serialize;

use crate::names::stable_name;

/// The seconds that one sample stands for: the least, of a running thread, and the most, of any other.
const SAMPLE_SECONDS: [f64; 2] = [0.005, 0.02];
/// A change is within the sampling error up to this many standard deviations.
const DEVIATIONS: f64 = 3.0;
/// Deeper frames count for their callers. This bounds the recursion.
const MAX_DEPTH: usize = 256;
const NO_STACK: &str = "(no stack)";
/// Stands in a path for callers that differ.
const SEVERAL: &str = "...";

#[derive(Clone, Debug, PartialEq)]
pub struct TreeChanges {
    /// Sorted by `own_excess`, as the other changes are by theirs.
    pub functions: Vec<FunctionChange>,
    /// True if a run shared its cores. Any wait for another rank or thread may then be a wait for its core.
    pub leaves_out_waits: bool,
}

/// The mean rank's seconds in a function and in all that it calls, under one chain of callers.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FunctionChange {
    pub function: String,
    /// Its callers, innermost first.
    pub path: Vec<String>,
    pub before: f64,
    pub after: f64,
    /// How far `after` lies above `before` divided by the ideal speed-up.
    pub excess: f64,
    /// The part of `excess` that is not in callees with rows of their own.
    pub own_excess: f64,
    /// The sampling error of `own_excess`. It is 0 for recorded calls, whose times are exact.
    pub error: f64,
}

impl FunctionChange {
    /// A change of less than this share of the longer run's time gets no row.
    pub const LEAST_SHARE: f64 = 0.01;
}

/// One run's seconds in some stacks, summed over its ranks.
#[derive(Clone, Copy, Default)]
struct Spent {
    seconds: f64,
    /// The parts that samples have placed: on a core, and off it.
    sampled: [f64; 2],
}

impl Spent {
    fn of(row: &StackRow) -> Self {
        let seconds = row.working_seconds;
        let on_core = seconds * (row.on_core_seconds / row.seconds).min(1.0);
        Self { seconds, sampled: if row.is_recorded_call { [0.0; 2] } else { [on_core, seconds - on_core] } }
    }

    fn plus(self, other: Self) -> Self {
        Self { seconds: self.seconds + other.seconds, sampled: [0, 1].map(|at| self.sampled[at] + other.sampled[at]) }
    }
}

/// A stack's functions, outermost first, and its time before and after.
type Stack = (Vec<String>, [Spent; 2]);

fn sum<'a>(stacks: impl IntoIterator<Item = &'a Stack>) -> [Spent; 2] {
    stacks.into_iter().fold(Default::default(), |sum, (_, spent)| [0, 1].map(|run| sum[run].plus(spent[run])))
}

/// What turns one run's sums into a mean rank's time and its variance.
struct Scale {
    ranks: f64,
    sample_seconds: [f64; 2],
    all: Spent,
}

impl Scale {
    fn of(report: &Report, all: Spent) -> Self {
        let ranks = report.account.time.iter().filter(|row| row.is_working).map(|row| row.rank).dedup().count();
        let periods = report.usage.processes.iter().filter_map(|row| Some(row.sampling?.seconds));
        let period = periods.fold(0.0, f64::max);
        Self { ranks: ranks.max(1) as f64, sample_seconds: SAMPLE_SECONDS.map(|least| least.max(period)), all }
    }

    /// The scheduler gives a thread's time on and off a core exactly, and samples only share it out. So a function's
    /// number of samples is binomial. One more sample stands for the rounding to whole samples.
    fn variance(&self, spent: Spent) -> f64 {
        let kinds = (0..2).filter(|&kind| spent.sampled[kind] > 0.0).map(|kind| {
            let (own, sample) = (spent.sampled[kind], self.sample_seconds[kind]);
            sample * (own * (1.0 - own / self.all.sampled[kind]).max(0.0) + sample)
        });
        kinds.fold(0.0, |sum, variance| sum + variance) / self.ranks.powi(2)
    }
}

struct Search {
    scales: [Scale; 2],
    ideal_speedup: f64,
    least_seconds: f64,
    found: Vec<FunctionChange>,
}

impl Search {
    fn per_rank(&self, spent: [Spent; 2]) -> [f64; 2] {
        [0, 1].map(|run| spent[run].seconds / self.scales[run].ranks)
    }

    fn excess(&self, spent: [Spent; 2]) -> f64 {
        let [before, after] = self.per_rank(spent);
        after - before / self.ideal_speedup
    }

    fn error(&self, spent: [Spent; 2]) -> f64 {
        let [before, after] = [0, 1].map(|run| self.scales[run].variance(spent[run]));
        DEVIATIONS * (after + before / self.ideal_speedup.powi(2)).sqrt()
    }

    fn has_changed(&self, spent: [Spent; 2]) -> bool {
        self.excess(spent).abs() > self.error(spent).max(self.least_seconds)
    }

    fn add_row(&mut self, function: &str, path: Vec<String>, all: [Spent; 2], own: [Spent; 2]) {
        let ([before, after], error) = (self.per_rank(all), self.error(own));
        let (function, excess, own_excess) = (function.to_owned(), self.excess(all), self.excess(own));
        self.found.push(FunctionChange { function, path, before, after, excess, own_excess, error });
    }

    /// Finds the changes in sorted stacks that share their first `depth` functions, callees first. Returns the stacks
    /// that no row stands for.
    fn visit<'a>(&mut self, stacks: &'a [Stack], depth: usize) -> Vec<&'a Stack> {
        let mut rest = Vec::new();
        for part in stacks.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth)) {
            rest.extend(if part[0].0.len() > depth { self.visit(part, depth + 1) } else { part.iter().collect() });
        }
        let Some((first, _)) = stacks.first() else { return rest };
        let path = || first[..depth].iter().rev().cloned();
        while self.has_changed(sum(rest.iter().copied())) {
            if let Some(callee) = self.common_callee(&rest, depth) {
                let own = rest.extract_if(.., |stack| stack.0[depth..].contains(callee)).collect_vec();
                let spent = sum(own.iter().copied());
                let callers = common_callers(&own, depth, callee).into_iter().chain(path()).collect();
                self.add_row(callee, callers, spent, spent);
            } else if depth > 0 {
                self.add_row(&first[depth - 1], path().skip(1).collect(), sum(stacks), sum(rest.drain(..)));
            } else {
                break;
            }
        }
        rest
    }

    /// A function with many callers may change too little under each to be noticed. This finds the deepest function
    /// below `depth` that holds most of these stacks' change, whoever calls it.
    fn common_callee<'a>(&self, stacks: &[&'a Stack], depth: usize) -> Option<&'a String> {
        let mut by_function = BTreeMap::<&String, Vec<(usize, &Stack)>>::new();
        for &stack in stacks {
            for (at, function) in stack.0[depth..].iter().unique().enumerate() {
                by_function.entry(function).or_default().push((at, stack));
            }
        }
        let all = self.excess(sum(stacks.iter().copied()));
        let holders = by_function.into_iter().filter_map(|(function, places)| {
            let spent = sum(places.iter().map(|&(_, stack)| stack));
            let mean_depth = places.iter().map(|&(at, _)| at as f64).sum::<f64>() / places.len() as f64;
            (self.excess(spent) / all > 0.5 && self.has_changed(spent)).then_some((function, mean_depth))
        });
        largest(holders).map(|(function, _)| function)
    }
}

/// The callers of a function below `depth`, innermost first, as far as these stacks agree on them.
fn common_callers(stacks: &[&Stack], depth: usize, function: &String) -> Vec<String> {
    let chains = stacks.iter().filter_map(|(path, _)| path[depth..].split(|it| it == function).next()).collect_vec();
    let mut callers = Vec::new();
    loop {
        match chains.iter().map(|chain| chain.iter().nth_back(callers.len())).all_equal_value() {
            Ok(Some(caller)) => callers.push(caller.clone()),
            Ok(None) => return callers,
            Err(_) => return callers.into_iter().chain([SEVERAL.to_owned()]).collect(),
        }
    }
}

/// Whether a row's time is the program's doing. The run time leaves out the start and the end of MPI, too.
fn is_compared(row: &StackRow, leaves_out_waits: bool) -> bool {
    let call = row.path.first().filter(|_| row.is_recorded_call).and_then(|frame| Function::named(&frame.name));
    match row.state {
        ThreadState::NoCore | ThreadState::Tracer => false,
        ThreadState::Mpi | ThreadState::OpenMp | ThreadState::Lock if leaves_out_waits => false,
        _ => row.working_seconds > 0.0 && call.is_none_or(|call| call.role() != Role::Setup),
    }
}

/// `None` unless both runs have a time account. The rows are not sorted.
pub(crate) fn changes(runs: [&Report; 2], ideal_speedup: f64, leaves_out_waits: bool) -> Option<TreeChanges> {
    if runs.iter().any(|report| report.account.stacks.is_empty()) {
        return None;
    }
    let mut stacks = BTreeMap::<Vec<String>, [Spent; 2]>::new();
    for (run, report) in runs.iter().enumerate() {
        // Ranks mostly share their paths, so each path is renamed once.
        let rows = report.account.stacks.iter().filter(|row| is_compared(row, leaves_out_waits));
        let mut by_path = BTreeMap::<_, Spent>::new();
        for row in rows {
            let spent = by_path.entry(&row.path).or_default();
            *spent = spent.plus(Spent::of(row));
        }
        for (path, spent) in by_path {
            let names = functions(path).map(|frame| stable_name(frame.function())).dedup().take(MAX_DEPTH);
            let sums = stacks.entry(names.pad_using(1, |_| NO_STACK.to_owned()).collect()).or_default();
            sums[run] = sums[run].plus(spent);
        }
    }
    let stacks = Vec::from_iter(stacks);
    let all = sum(&stacks);
    let scales = [0, 1].map(|run| Scale::of(runs[run], all[run]));
    let mut search = Search { scales, ideal_speedup, least_seconds: 0.0, found: Vec::new() };
    let [before, after] = search.per_rank(all);
    search.least_seconds = FunctionChange::LEAST_SHARE * after.max(before / ideal_speedup);
    search.visit(&stacks, 0);
    Some(TreeChanges { functions: search.found, leaves_out_waits })
}
