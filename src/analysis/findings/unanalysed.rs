//! Calls that may wait for another rank, but in which no wait is looked for.

use itertools::Itertools;
use ranktrace_model::Function;
use ranktrace_model::function::{Argument, Group, Pattern, Shape};

use super::{MIN_SECONDS, MIN_SHARE, RunData};
use crate::report::Report;
use crate::waits::{Activity, Visit};
use crate::warning::Warning;

const SHOWN_FUNCTIONS: usize = 3;

fn is_unanalysed(call: Function) -> bool {
    let spec = call.spec();
    match (spec.group, spec.shape) {
        (_, Shape::Collective(pattern)) => {
            matches!(pattern, Pattern::Scan | Pattern::NeighborGather | Pattern::NeighborAlltoall)
        }
        // The one-sided functions that move no data synchronise.
        (Group::OneSided, Shape::Access | Shape::Timed) => !spec.has(Argument::Type) && !spec.has(Argument::RType),
        (Group::Io, _) => spec.collective_io,
        _ => false,
    }
}

pub(super) fn started(report: &Report) -> Option<Function> {
    let calls = report.calls.iter().map(|row| row.function);
    calls.filter(|&call| call.spec().has(Argument::NewRequest) && is_unanalysed(call)).min()
}

impl RunData<'_> {
    /// The function whose waits may lie unseen in this visit.
    pub(super) fn hidden_in(&self, visit: &Visit) -> Option<Function> {
        let call = visit.place.call.filter(|_| matches!(visit.activity, Activity::Mpi | Activity::Spinning))?;
        match call.spec().shape {
            Shape::Complete => self.unanalysed,
            _ => is_unanalysed(call).then_some(call),
        }
    }

    /// The mean rank's time in calls whose waits are not analysed, if that is a real part of the window.
    pub(super) fn unanalysed_seconds(&self) -> Option<f64> {
        let all: f64 = self.visits().filter(|visit| self.hidden_in(visit).is_some()).map(Visit::unwaited_seconds).sum();
        let each = all / self.report.waiting.shares.len().max(1) as f64;
        (each >= MIN_SECONDS.max(MIN_SHARE * self.basis.window_seconds)).then_some(each)
    }
}

pub(super) fn warning(data: &RunData) -> Option<Warning> {
    let each = data.unanalysed_seconds()?;
    let times = data.visits().filter_map(|visit| Some((data.hidden_in(visit)?, visit.unwaited_seconds())));
    let times = times.into_grouping_map().sum();
    let large = times.into_iter().filter(|&(_, seconds)| seconds >= each / 100.0);
    let largest = large.sorted_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))).take(SHOWN_FUNCTIONS);
    let functions = largest.map(|(function, _)| function).collect();
    Some(Warning::Unanalysed { functions, share: each / data.basis.window_seconds })
}
