//! Guards against a trace directory that was used again after the program changed. All its runs count as repeats, so
//! the older ones would water down a regression, or teach a baseline that an exact count varies.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::Function;

use super::calls::depends_on_timing;
use super::check::{Comparison, Verdict};
use super::gather::Runs;
use super::measure::Measured;

const OF_LATEST_BUILD: &str = "This is of the latest build's runs alone. The trace also has runs of an earlier build.";
const OF_LATEST_RUN: &str = "This is of the latest run alone; earlier runs in the trace are better. If those are of \
                             other code or input, trace into a fresh directory.";

/// A count that is steady on both sides of a jump by this factor does not vary by chance, unless the calls are few.
const JUMP: f64 = 1.5;
/// A smaller one is not worth a warning.
const LEAST_STEP: f64 = 1.001;
const MANY_CALLS: f64 = 20.0;

/// A sign that the runs are no repeats.
#[derive(Debug, PartialEq, Eq)]
pub struct Mixture {
    /// The count changed only with the build, or only once and by far.
    pub is_certain: bool,
    pub text: String,
}

/// The runs in order, parted wherever a binary was rebuilt.
pub(super) fn builds(runs: &[Measured]) -> Vec<&[Measured]> {
    let is_same = |a: &Measured, b: &Measured| {
        a.binaries.iter().all(|(path, build)| b.binaries.get(path).is_none_or(|other| other == build))
    };
    runs.chunk_by(is_same).collect()
}

/// Amends the comparisons of all `runs` with what has regressed in the latest alone.
pub(super) fn unmask(
    pooled: &mut Vec<Comparison>,
    runs: &[Measured],
    compare: impl FnOnce(&[Measured]) -> Vec<Comparison>,
) {
    let (latest, is_rebuilt) = match builds(runs)[..] {
        [_, .., latest] => (latest, true),
        [[_, .., latest]] => (std::slice::from_ref(latest), false),
        _ => return,
    };
    // Among repeats, a budget is for the mean.
    let regressed = |one: &Comparison| one.verdict == Verdict::Regressed && (is_rebuilt || !one.budget);
    for mut found in compare(latest).into_iter().filter(regressed) {
        let is_twin = |one: &Comparison| {
            (one.figure, one.budget, &one.function, &one.path, &one.region)
                == (found.figure, found.budget, &found.function, &found.path, &found.region)
        };
        let at = pooled.iter().position(is_twin);
        if at.is_some_and(|at| pooled[at].verdict == Verdict::Regressed) {
            continue;
        }
        // A second look is a second chance of a false alarm, but hardly at twice the distance.
        let [after, limit] =
            [found.after, found.limit].map(|to| (to.unwrap_or(0.0) - found.before.unwrap_or(0.0)).abs());
        found.reason = Some(if is_rebuilt { OF_LATEST_BUILD } else { OF_LATEST_RUN });
        if !is_rebuilt && !found.exact && after <= 2.0 * limit {
            found.doubt(OF_LATEST_RUN);
        }
        match at {
            Some(at) => pooled[at] = found,
            None => pooled.push(found),
        }
    }
}

impl Runs {
    /// Looks for a function whose calls or bytes change in steps, rather than vary from run to run.
    pub fn mixture(&self) -> Option<Mixture> {
        let mut series = BTreeMap::<_, Vec<f64>>::new();
        for (at, run) in self.whole.iter().enumerate() {
            for ((function, _), calls) in run.calls.iter().filter(|((function, _), _)| !depends_on_timing(function)) {
                let Some(call) = Function::named(function) else { continue };
                for (is_bytes, amount) in [(false, calls.count), (true, calls.bytes)] {
                    series.entry((is_bytes, call.name())).or_insert_with(|| vec![0.0; self.whole.len()])[at] += amount;
                }
            }
        }
        let starts = builds(&self.whole).into_iter().scan(0, |at, runs| Some(std::mem::replace(at, *at + runs.len())));
        let starts = starts.collect_vec();
        let mixtures = series.iter().filter_map(|(&(is_bytes, function), amounts)| {
            let steps = (1..amounts.len()).filter(|&at| amounts[at] != amounts[at - 1]).collect_vec();
            let (&at, is_rebuilt) = (steps.last()?, steps.iter().all(|at| starts.contains(at)));
            let (what, before, after) = (if is_bytes { "bytes" } else { "calls" }, amounts[at - 1], amounts[at]);
            let are_many = series[&(false, function)].iter().any(|&calls| calls >= MANY_CALLS);
            let is_certain = is_rebuilt || (are_many && before.max(after) >= JUMP * before.min(after));
            let how = match (is_rebuilt, is_certain) {
                (true, _) => "with a new build, so these runs are no repeats.",
                (_, true) => "and at no other time, so these runs seem to be no repeats. More runs would show if they are.",
                _ => "and at no other time. That is learned as noise, so such a change will pass.",
            };
            let text = format!(
                "The {what} of {function} go from {before} to {after} at its run {} {how} `run` adds to its directory: if \
                 the earlier runs are of other code or input, trace into a fresh one.",
                at + 1
            );
            let is_step = steps.len() == 1 && before.max(after) >= LEAST_STEP * before.min(after);
            (is_rebuilt || is_step).then_some(Mixture { is_certain, text })
        });
        mixtures.min_by_key(|mixture| !mixture.is_certain)
    }
}
