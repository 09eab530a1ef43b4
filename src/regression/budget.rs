//! Compares runs with the absolute limits of the rules. No noise is allowed for: the mean of the runs must keep within
//! them.

use crate::program::Program;
use crate::remark::Rationale;
use crate::rules::Budget;
use crate::verdict::{Comparison, Verdict};

impl Budget {
    pub fn applies_to(&self, program: &str) -> bool {
        self.program.as_ref().is_none_or(|pattern| pattern.matches(program))
    }

    /// The amount that counts against the budget. `None` if the metric was not measured, or if the budget allows
    /// something on a path or in a region that does not exist.
    fn spent(&self, program: &Program) -> Option<f64> {
        if !self.metric.is_of_path() {
            return program.metrics.get(&self.metric).map(|value| value.mean);
        }
        let allows = self.min.is_none() && self.max.is_some_and(|max| max.0 > 0.0);
        if let Some(region) = &self.region {
            let rows = program.user_regions.iter().filter(|row| region.matches(&row.name));
            return rows.map(|row| row.get(self.metric).mean).reduce(|a, b| a + b).or((!allows).then_some(0.0));
        }
        let is_absent = self.path.as_ref().is_some_and(|path| !program.calls.iter().any(|row| path.is_on(&row.path)));
        if is_absent && allows {
            return None;
        }
        let rows = program.calls.iter().filter(|row| {
            self.function.as_ref().is_none_or(|function| function.0.matches(row.function.name()))
                && self.path.as_ref().is_none_or(|pattern| pattern.is_on(&row.path))
        });
        Some(rows.fold(0.0, |sum, row| sum + row.get(self.metric).mean))
    }

    /// The comparison for a budget whose `program` is none of the trace's.
    pub fn unused(&self) -> Comparison {
        Comparison { reason: Some(Rationale::BudgetFitsNoProgram), ..self.unmeasured() }
    }

    fn unmeasured(&self) -> Comparison {
        Comparison {
            metric: self.metric,
            function: self.function.as_ref().map(|function| function.0.text()),
            path: self.path.as_ref().map(|pattern| vec![pattern.text()]),
            region: self.region.as_ref().map(|pattern| pattern.text()),
            verdict: Verdict::Inconclusive,
            budget: true,
            limit: self.max.or(self.min).map(|bound| bound.0),
            ..Comparison::default()
        }
    }

    pub fn compare(&self, before: Option<&Program>, after: &Program) -> Comparison {
        let unmeasured = Comparison { before: before.and_then(|before| self.spent(before)), ..self.unmeasured() };
        let Some(spent) = self.spent(after) else {
            let reason = match (&self.path, &self.region) {
                (Some(_), _) => Rationale::BudgetFitsNoPath,
                (_, Some(_)) => Rationale::BudgetFitsNoRegion,
                _ => Rationale::BudgetNotMeasured,
            };
            return Comparison { reason: Some(reason), ..unmeasured };
        };
        let broken = self.min.filter(|min| spent < min.0).or(self.max.filter(|max| spent > max.0)).map(|bound| bound.0);
        let verdict = if broken.is_some() { Verdict::Regressed } else { Verdict::Pass };
        Comparison { verdict, after: Some(spent), limit: broken.or(unmeasured.limit), ..unmeasured }
    }
}
