//! Guards against a trace directory that was used again after the program changed. All its runs count as repeats, so
//! the older ones would water down a regression, or teach a baseline that an exact count varies.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::{Function, Paradigm};

use crate::calls::depends_on_timing;
use crate::compare::compare;
use crate::gather::ProgramRuns;
use crate::measure::{RunMetrics, builds};
use crate::metric::Metric;
use crate::program::Program;
use crate::remark::Rationale;
use crate::rules::Rules;
use crate::verdict::{Comparison, Verdict};

/// A count that is steady on both sides of a jump by this factor does not vary by chance, unless the calls are few.
const JUMP: f64 = 1.5;
/// A step by a smaller factor is not worth a warning.
const LEAST_STEP: f64 = 1.001;
const MANY_CALLS: f64 = 20.0;

/// A sign that the runs are not repeats: the calls or bytes of a function change in a step.
#[derive(Debug, PartialEq)]
pub struct Mixture {
    pub kind: MixtureKind,
    pub function: Function,
    pub metric: Metric,
    pub before: f64,
    pub after: f64,
    /// The first of the program's runs after the step, from 1.
    pub run: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MixtureKind {
    /// The count changed only with the build.
    NewBuild,
    /// It changed once, and by far.
    Jump,
    /// It changed once, by an amount that may be chance.
    SmallStep,
}

impl Mixture {
    pub fn is_certain(&self) -> bool {
        self.kind != MixtureKind::SmallStep
    }
}

/// Adds to the `pooled` comparisons of all `runs` what has regressed in the latest build or run alone.
pub(crate) fn add_latest_regressions(
    pooled: &mut Vec<Comparison>,
    before: Option<&Program>,
    runs: &[RunMetrics],
    rules: &Rules,
) {
    let (latest, is_rebuilt) = match builds(runs)[..] {
        [_, .., latest] => (latest, true),
        [[_, .., latest]] => (std::slice::from_ref(latest), false),
        _ => return,
    };
    // Among repeats, a budget is for the mean.
    let regressed = |one: &Comparison| one.verdict == Verdict::Regressed && (is_rebuilt || !one.budget);
    for mut found in compare(before, (latest, None), rules, &mut Vec::new()).into_iter().filter(regressed) {
        let is_same = |one: &Comparison| {
            (one.metric, one.budget, &one.function, &one.path, &one.region)
                == (found.metric, found.budget, &found.function, &found.path, &found.region)
        };
        let at = pooled.iter().position(is_same);
        if at.is_some_and(|at| pooled[at].verdict == Verdict::Regressed) {
            continue;
        }
        // Comparing twice doubles the chance of a false alarm, so the latest run must be past twice the limit.
        let [after, limit] =
            [found.after, found.limit].map(|to| (to.unwrap_or(0.0) - found.before.unwrap_or(0.0)).abs());
        found.reason = Some(if is_rebuilt { Rationale::LatestBuildOnly } else { Rationale::LatestRunOnly });
        if !is_rebuilt && !found.exact && after <= 2.0 * limit {
            found = found.doubt(Rationale::LatestRunOnly);
        }
        match at {
            Some(at) => pooled[at] = found,
            None => pooled.push(found),
        }
    }
}

impl ProgramRuns {
    /// Looks for a function whose calls or bytes change in steps, rather than vary from run to run.
    pub fn mixture(&self) -> Option<Mixture> {
        let mut series = BTreeMap::new();
        for (at, run) in self.complete.iter().enumerate() {
            let rows = run.calls.iter().filter(|row| row.function.paradigm() != Paradigm::User);
            for row in rows.filter(|row| !depends_on_timing(row.function)) {
                for metric in [Metric::Count, Metric::Bytes] {
                    let key = (metric, row.function.name(), row.function);
                    series.entry(key).or_insert_with(|| vec![0.0; self.complete.len()])[at] += row.get(metric).mean;
                }
            }
        }
        let builds = builds(&self.complete).into_iter();
        let starts = builds.scan(0, |at, runs| Some(std::mem::replace(at, *at + runs.len()))).collect_vec();
        let mixtures = series.iter().filter_map(|(&(metric, name, function), amounts)| {
            let steps = (1..amounts.len()).filter(|&at| amounts[at] != amounts[at - 1]).collect_vec();
            let at = *steps.last()?;
            let (before, after) = (amounts[at - 1], amounts[at]);
            let is_single_step = |factor: f64| steps.len() == 1 && before.max(after) >= factor * before.min(after);
            let are_many = series[&(Metric::Count, name, function)].iter().any(|&calls| calls >= MANY_CALLS);
            let kind = match () {
                () if steps.iter().all(|at| starts.contains(at)) => MixtureKind::NewBuild,
                () if are_many && is_single_step(JUMP) => MixtureKind::Jump,
                () if is_single_step(LEAST_STEP) => MixtureKind::SmallStep,
                () => return None,
            };
            Some(Mixture { kind, function, metric, before, after, run: at + 1 })
        });
        mixtures.min_by_key(|mixture| !mixture.is_certain())
    }
}
