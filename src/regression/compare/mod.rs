//! Compares one program's runs with its entry in the baseline: by call path, by region, and as whole runs.

mod calls;
mod causes;
mod errors;
mod functions;
mod regions;
mod run;

use crate::calls::paired;
use crate::measure::RunMetrics;
use crate::program::Program;
use crate::remark::Remark;
use crate::rules::Rules;
use crate::tolerance::ProgramPair;
use crate::verdict::Comparison;

/// Without an entry `before`, only the budgets are compared. `partners` are the runs that it was learned from, if each
/// was made together with one of the `runs`.
pub(crate) fn compare(
    before: Option<&Program>,
    (runs, partners): (&[RunMetrics], Option<&[RunMetrics]>),
    rules: &Rules,
    notes: &mut Vec<Remark>,
) -> Vec<Comparison> {
    let (Some(after), Some(latest)) = (&Program::learn(runs), runs.last()) else { return Vec::new() };
    let budgets = rules.budgets().filter(|budget| budget.applies_to(&after.program));
    let mut comparisons: Vec<_> = budgets.map(|budget| budget.compare(before, after)).collect();
    if let Some(before) = before {
        let pairs = partners.filter(|partners| partners.len() == runs.len()).map(|partners| [partners, runs]);
        let pair = ProgramPair { before, after, latest, pairs, paths: paired(&before.calls, &after.calls), rules };
        notes.extend((before.program != after.program).then_some(Remark::Renamed));
        let of_regions = regions::judged(&pair).map(|(metric, old, _)| (metric, old.get(metric)));
        let t_test = pair.t_test(calls::judged(&pair).chain(of_regions));
        comparisons.extend(calls::compare(&pair, &t_test, notes));
        comparisons.extend(regions::compare(&pair, &t_test, notes));
        comparisons.extend(run::compare(&pair, notes));
        comparisons.extend(functions::compare(&pair));
        comparisons.extend(errors::compare(&pair, notes));
    }
    comparisons
}
