//! Calls that may wait for another rank, but in which no wait is looked for.

use itertools::Itertools;
use ranktrace_model::Function;
use ranktrace_model::function::{Group, Pattern, Shape};

use super::{Case, MIN_SECONDS, MIN_SHARE};
use crate::report::{Report, Warning};
use crate::waits::{Activity, Visit};

const SHOWN_FUNCTIONS: usize = 3;

pub(super) struct Unanalysed {
    /// The nonblocking and persistent ones that the program makes. Any call that completes a request may wait for them.
    started: Vec<Function>,
}

fn is_unanalysed(call: Function) -> bool {
    let (spec, name) = (call.spec(), call.name());
    match (spec.group, spec.shape) {
        (_, Shape::Collective(pattern)) => {
            matches!(pattern, Pattern::Scan | Pattern::NeighborGather | Pattern::NeighborAlltoall)
        }
        (Group::OneSided, Shape::Access | Shape::Timed) => name.starts_with("MPI_Win_"),
        (Group::Io, _) => name.contains("_all") || name.contains("_ordered"),
        _ => false,
    }
}

impl Unanalysed {
    pub fn of(report: &Report) -> Self {
        let starts =
            |name: &&str| name.starts_with("MPI_I") || name.starts_with("MPI_File_i") || name.contains("_init");
        let calls = report.calls.iter().map(|row| &*row.function).filter(starts).filter_map(Function::named);
        Self { started: calls.filter(|&call| is_unanalysed(call)).sorted().dedup().collect() }
    }

    /// The function whose waits may lie in this visit.
    fn hidden_in(&self, visit: &Visit) -> Option<Function> {
        let call = visit.place.call.filter(|_| matches!(visit.activity, Activity::Mpi | Activity::Spinning))?;
        match call.spec().shape {
            Shape::Complete => self.started.first().copied(),
            _ => is_unanalysed(call).then_some(call),
        }
    }

    pub fn has(&self, visit: &Visit) -> bool {
        self.hidden_in(visit).is_some()
    }
}

impl Case<'_> {
    /// The mean rank's time in such calls, if that is a real part of the window.
    pub(super) fn unanalysed_seconds(&self) -> Option<f64> {
        let all: f64 = self.visits().filter(|visit| self.unanalysed.has(visit)).map(Visit::unwaited_seconds).sum();
        let each = all / self.report.waiting.shares.len().max(1) as f64;
        (each >= MIN_SECONDS.max(MIN_SHARE * self.basis.window_seconds)).then_some(each)
    }
}

pub(super) fn warning(case: &Case) -> Option<Warning> {
    let each = case.unanalysed_seconds()?;
    let times = case.visits().filter_map(|visit| Some((case.unanalysed.hidden_in(visit)?, visit.unwaited_seconds())));
    let times = times.into_grouping_map().sum();
    let large = times.into_iter().filter(|&(_, seconds)| seconds >= each / 100.0);
    let largest = large.sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))).take(SHOWN_FUNCTIONS);
    Some(Warning::Run(format!(
        "Waits for {} are not analysed, and may take up to {:.0}% of the time. A late partner there shows as other \
         MPI time and as slow transfer.",
        largest.map(|(call, _)| call.name()).join(", "),
        100.0 * each / case.basis.window_seconds
    )))
}
