//! Calls that may wait for another rank, but in which no wait is looked for.

use itertools::Itertools;
use ranktrace_model::Function;
use ranktrace_model::function::{Argument, Group, Pattern, Shape};

use super::{MIN_SECONDS, MIN_SHARE, RunData};
use crate::report::Report;
use crate::waits::{Activity, Visit};
use crate::warning::Warning;

const SHOWN_FUNCTIONS: usize = 3;

/// A trace of format 1 lacks what the waits of some calls are found by. It `is_old`.
fn is_unanalysed(call: Function, is_old: bool) -> bool {
    let spec = call.spec();
    match (spec.group, spec.shape) {
        // The start of a persistent collective does not say which it is.
        (_, Shape::Collective(Pattern::Scan)) => spec.persistent,
        (_, Shape::Collective(Pattern::NeighborGather | Pattern::NeighborAlltoall)) => spec.persistent || is_old,
        // The one-sided functions that move no data synchronise.
        (Group::OneSided, Shape::Access) => is_old && !spec.has(Argument::Type) && !spec.has(Argument::RType),
        (Group::OneSided, Shape::Timed) => true,
        (Group::Io, _) => is_old && spec.collective_io,
        _ => false,
    }
}

/// Only format 2 has a time account.
fn is_old(report: &Report) -> bool {
    report.account.time.is_empty()
}

pub(super) fn started(report: &Report) -> Option<Function> {
    let calls = report.calls.iter().map(|row| row.function);
    calls.filter(|&call| call.spec().has(Argument::NewRequest) && is_unanalysed(call, is_old(report))).min()
}

impl RunData<'_> {
    /// The function whose waits may lie unseen in this visit.
    pub(super) fn hidden_in(&self, visit: &Visit) -> Option<Function> {
        let call = visit.place.call.filter(|_| matches!(visit.activity, Activity::Mpi | Activity::Spinning))?;
        match call.spec().shape {
            Shape::Complete => self.unanalysed,
            _ => is_unanalysed(call, is_old(self.report)).then_some(call),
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
