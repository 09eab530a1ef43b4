//! The result of a check: a verdict for each comparison, for each program and for the whole.

use serde::Serialize;

use crate::metric::Metric;
use crate::remark::{Rationale, Remark};

/// The variants are sorted from best to worst. A program, or a whole check, gets the worst verdict of its parts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    #[default]
    Pass,
    Improved,
    Inconclusive,
    Regressed,
    /// The runs cannot be compared with the baseline.
    Error,
}

/// Only the names of programs, functions, paths and regions come from the trace, and need escaping.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckResult {
    pub verdict: Verdict,
    pub errors: Vec<Remark>,
    pub notes: Vec<Remark>,
    /// Sorted by verdict, the worst first.
    pub programs: Vec<ProgramResult>,
    /// True if the runs were held against those of another command, and not against a baseline.
    pub is_paired: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgramResult {
    pub program: String,
    /// `None` without MPI.
    pub ranks: Option<u32>,
    pub verdict: Verdict,
    /// The number of complete runs.
    pub runs: u32,
    pub baseline_runs: u32,
    pub errors: Vec<Remark>,
    pub notes: Vec<Remark>,
    /// Sorted by verdict, the worst first.
    pub comparisons: Vec<Comparison>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    pub metric: Metric,
    /// `None` for a metric of the whole run. A budget has its patterns here and in `path`.
    pub function: Option<String>,
    pub path: Option<Vec<String>>,
    /// The name of one of the program's own regions, or a budget's pattern.
    pub region: Option<String>,
    /// The kind of a new MPI error.
    pub error: Option<String>,
    pub verdict: Verdict,
    /// `before` and `after` are means over the runs. Only a budget can lack one.
    pub before: Option<f64>,
    pub after: Option<f64>,
    /// The value beyond which the metric has regressed.
    pub limit: Option<f64>,
    /// If it is inconclusive: the smallest change for the worse that these runs could have shown.
    pub detectable: Option<f64>,
    /// True if it is inconclusive only because a loss cannot be ruled out.
    pub is_within_threshold: bool,
    /// True for a count that never varied in the baseline.
    pub exact: bool,
    pub budget: bool,
    /// The number of runs, in the baseline too, that would make a change of this size certain.
    pub runs_needed: Option<u32>,
    pub reason: Option<Rationale>,
    /// The rank with the highest value in the latest run, if the metric is one rank's and got worse.
    pub rank: Option<u32>,
    pub causes: Vec<Growth>,
}

/// What grew most: a call path, a function that computes, or a region between two calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Growth {
    #[serde(rename = "figure")]
    pub metric: Metric,
    pub function: Option<String>,
    pub path: Option<Vec<String>>,
    pub region: Option<String>,
    pub before: f64,
    pub after: f64,
}

impl Comparison {
    /// Makes a regression inconclusive, for a reason that more runs would not remove.
    pub(crate) fn doubt(self, reason: Rationale) -> Self {
        match self.verdict {
            Verdict::Pass | Verdict::Improved => self,
            _ => Self { verdict: Verdict::Inconclusive, reason: Some(reason), runs_needed: None, ..self },
        }
    }
}
