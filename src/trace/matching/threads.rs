//! The dependencies that no message or collective shows: on the end of a thread, and on the last rank to finalize.

use ranktrace_model::function::Shape;
use ranktrace_model::{OpenCall, Paradigm, Role};

use super::dependencies::{Dependency, End, Sink, WaitKind};

/// What one process has done so far.
#[derive(Default)]
pub(super) struct Threads {
    pub last_ended: Option<End>,
    /// The return of its last `MPI_Finalize`.
    finalized: Option<End>,
}

impl Threads {
    /// Takes the return of a call. The trace does not say which thread a call waited for, so it is taken to be the
    /// last that ended meanwhile.
    #[inline]
    pub fn leave(&mut self, call: &OpenCall, waiter: End) -> Option<Dependency> {
        let kind = match (call.function.paradigm(), call.function.role()) {
            (_, Role::Join) => WaitKind::Join,
            (Paradigm::Pthread, Role::Condition | Role::Barrier) => WaitKind::Signal,
            (Paradigm::Mpi, Role::Setup) if call.function.spec().shape == Shape::Finalize => {
                self.finalized = Some(waiter);
                return None;
            }
            _ => return None,
        };
        during(waiter, self.last_ended?, kind)
    }
}

/// Only after the last step is it known which rank was the last to enter `MPI_Finalize`.
pub(super) fn finalize<'a>(ranks: impl Iterator<Item = &'a Threads> + Clone, sink: &mut impl Sink) {
    let returns = ranks.filter_map(|rank| rank.finalized);
    let Some(last) = returns.clone().max_by_key(|end| end.since_ns) else { return };
    let entry = End { ns: last.since_ns, ..last };
    returns
        .filter_map(|waiter| during(waiter, entry, WaitKind::Finalize))
        .for_each(|dependency| sink.depend(&dependency));
}

fn during(waiter: End, cause: End, kind: WaitKind) -> Option<Dependency> {
    let is_within = waiter.since_ns < cause.ns && cause.ns <= waiter.ns && cause.call <= waiter.calls;
    is_within.then_some(Dependency { waiter, cause, kind, is_certain: false, meeting: None })
}
