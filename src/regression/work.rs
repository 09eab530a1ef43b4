//! Where a run's work lies: its time on a core outside recorded calls, by function.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::account::tree::functions;
use ranktrace_model::account::ThreadState;

use crate::names::stable_name;

/// The least time that one sample stands for.
const SAMPLE_SECONDS: f64 = 0.005;

#[derive(Clone, Debug, Default)]
pub(crate) struct Work {
    /// Summed over all threads and ranks.
    pub seconds: f64,
    pub sample_seconds: f64,
    pub functions: BTreeMap<String, FunctionWork>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct FunctionWork {
    /// With all that it calls.
    pub seconds: f64,
    /// Its callers in its costliest stack, innermost first, and that stack's time.
    pub callers: Vec<String>,
    costliest: f64,
}

impl Work {
    pub fn of(report: &Report) -> Self {
        let periods = report.usage.processes.iter().filter_map(|row| Some(row.sampling?.seconds));
        let mut work = Self { sample_seconds: periods.fold(SAMPLE_SECONDS, f64::max), ..Self::default() };
        let rows = report.account.stacks.iter().filter(|row| {
            matches!(row.state, ThreadState::Computing | ThreadState::System)
                && !row.is_recorded_call
                && !row.path.is_empty()
        });
        let by_path = rows.map(|row| (&row.path, row.working_seconds)).into_grouping_map().sum();
        for (path, seconds) in by_path.into_iter().sorted_by_key(|&(path, _)| path) {
            work.seconds += seconds;
            let names = functions(path).map(|frame| stable_name(frame.function())).unique().collect_vec();
            for (depth, name) in names.iter().enumerate() {
                let function = work.functions.entry(name.clone()).or_default();
                function.seconds += seconds;
                if seconds > function.costliest {
                    (function.costliest, function.callers) = (seconds, names[..depth].iter().rev().cloned().collect());
                }
            }
        }
        work.functions.remove(ranktrace_symbols::Frame::MISSING);
        work
    }

    pub fn share(&self, name: &str) -> f64 {
        self.functions.get(name).map_or(0.0, |function| (function.seconds / self.seconds).clamp(0.0, 1.0))
    }
}
