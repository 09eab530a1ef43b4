//! What tracing has cost.

use ranktrace_model::{Function, seconds};
use serde::Serialize;

use super::{PlaceRow, UsageTables};
use crate::place::Phase;

/// CPU time, summed over processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct TracingCost {
    pub seconds: f64,
    /// `seconds` as a share of the processes' CPU time.
    pub share: f64,
    /// The parts of `seconds`: the hooks with their unwinding, perf's events, and the recorder's own threads.
    pub hooks_seconds: f64,
    pub events_seconds: f64,
    pub flusher_seconds: f64,
}

impl PlaceRow {
    /// The time that the hooks have added here. In a run of failed polls, they only take the place of more polls.
    pub(crate) fn added_by_hooks(&self) -> f64 {
        let polls = self.place.phase() == Phase::Mpi && self.place.call.is_some_and(Function::is_poll);
        self.functions.iter().filter(|time| time.in_hooks && !polls).map(|time| time.seconds).sum()
    }
}

impl TracingCost {
    /// The cost of the processes that have measured theirs. `None` if none has.
    pub(crate) fn of(tables: &UsageTables) -> Option<Self> {
        let mut sampled = vec![0.0; tables.processes.len()];
        tables.places.iter().for_each(|row| sampled[row.owner.process] += row.added_by_hooks());
        let (mut sum, mut cpu_seconds) = (Self::default(), 0.0);
        for (row, sampled) in tables.processes.iter().zip(sampled) {
            let Some(((cost, user), system)) = row.cost.zip(row.user_seconds).zip(row.system_seconds) else { continue };
            // The samples in the hooks include most of the unwinding.
            sum.hooks_seconds += seconds(cost.slow_paths_ns).max(sampled);
            sum.events_seconds += seconds(cost.events_ns);
            sum.flusher_seconds += seconds(cost.own_threads_ns);
            cpu_seconds += user + system;
        }
        let seconds = sum.hooks_seconds + sum.events_seconds + sum.flusher_seconds;
        (cpu_seconds > 0.0).then(|| Self { seconds, share: (seconds / cpu_seconds).min(1.0), ..sum })
    }
}
