//! Tells a thread that polls a flag in a window from one that does one-sided work.
//!
//! Every one-sided call succeeds, so a loop that waits for a flag would look like progress for ever. A call is a *poll*
//! if it only repeats what its call site last did at that target: it reads the same few bytes, or it locks, unlocks,
//! flushes or syncs again. Any write, any other read and any other MPI call is progress. So are polls between which the
//! thread computes. This decides nothing but progress and the snapshot: the timeline has every call.

use ranktrace_model::function::{Argument, Group, Shape};
use ranktrace_model::snapshot::Location;
use ranktrace_model::{CommRank, Function, SiteId};
use ranktrace_ring::slot::Operation;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Collector, ThreadDecoder};

/// A cache line. A longer read fetches data and not a flag.
const FLAG_BYTES: u64 = 64;
/// Bounds what a checkpoint holds. A loop over more targets than this counts as progress.
const MAX_ACCESSES: usize = 2048;
/// The CPU time that a loop may take for each poll without counting as computation. A short sleep takes about 10 us.
const LOOP_NS: i64 = 200_000;
/// This much computation between polls is progress.
const COMPUTATION_NS: i64 = 50_000_000;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WindowPolls {
    /// The last displacement, by call site, window and target, since the thread last did anything else.
    accesses: FxHashMap<(SiteId, u32, CommRank), i32>,
    /// Whether the open call is a poll, as far as is known yet.
    pub is_in_poll: bool,
    /// After `MPI_Rget` or its like: whether that was a poll. The call that completes the request is the same.
    pub request: Option<bool>,
    /// The site that stands for the loop: that of its read, if it has one.
    site: Option<SiteId>,
    /// The CPU time that the polls since the last look account for.
    polls_ns: i64,
    /// The thread's CPU time at the last look.
    cpu_ns: Option<i64>,
    /// The CPU time since the last progress that no poll accounts for.
    computed_ns: i64,
}

/// The calls of `MPI_Win_post`'s kind need their partners to take part, as messages do.
fn is_passive_access(call: Function) -> bool {
    let is_active = matches!(
        call,
        Function::MPI_Win_post | Function::MPI_Win_start | Function::MPI_Win_complete | Function::MPI_Win_wait
    );
    call.spec().group == Group::OneSided && call.spec().shape == Shape::Access && !is_active
}

impl WindowPolls {
    fn forget(&mut self) {
        if !self.accesses.is_empty() {
            *self = Self::default();
        }
    }

    pub(super) fn enter(&mut self, call: Function) {
        self.is_in_poll = is_passive_access(call);
        if self.is_in_poll || !call.is_mpi() || call == Function::MPI_polling {
            return;
        }
        match self.request.take().filter(|_| call.spec().shape == Shape::Complete) {
            Some(was_poll) => self.is_in_poll = was_poll,
            None => self.forget(),
        }
    }

    /// Takes an operation of a call that has been a poll so far. `key` is its site, window and target.
    pub(super) fn access(
        &mut self,
        call: Function,
        operation: Operation,
        key: (SiteId, u32, CommRank),
        at: i32,
        bytes: u64,
    ) {
        let last = self.accesses.get(&key).copied();
        let is_work = operation == Operation::Put || bytes > FLAG_BYTES;
        if is_work || last.is_some_and(|last| last != at) || self.accesses.len() > MAX_ACCESSES {
            self.forget();
        }
        self.is_in_poll = !is_work && last == Some(at);
        if is_work {
            return;
        }
        self.accesses.insert(key, at);
        if call.spec().has(Argument::NewRequest) {
            self.request = Some(self.is_in_poll);
        }
        if self.is_in_poll && (operation == Operation::Get || self.site.is_none()) {
            self.site = Some(key.0);
        }
    }

    /// The thread has left a call that took `ns`.
    pub(super) fn leave(&mut self, call: Function, ns: i64) {
        // A loop may also call `MPI_Iprobe`, to drive MPI's progress.
        if std::mem::take(&mut self.is_in_poll) || (call == Function::MPI_polling && self.site.is_some()) {
            self.polls_ns = self.polls_ns.saturating_add(ns).saturating_add(LOOP_NS);
        }
    }
}

impl ThreadDecoder {
    /// Counts the latest polls as progress if the thread computes between them. `cpu_ns` reads a tid's CPU time.
    pub(crate) fn weigh_window_polls(&mut self, collector: &mut Collector, cpu_ns: impl FnOnce(u32) -> Option<i64>) {
        let polls = &mut self.window_polls;
        if polls.polls_ns == 0 {
            return;
        }
        // The open call will be counted in full when it returns.
        let open_ns = self.open.map_or(0, |open| collector.scale.now() - open.since);
        let now = cpu_ns(self.tid).map(|ns| ns - open_ns);
        let used = now.zip(std::mem::replace(&mut polls.cpu_ns, now)).map(|(now, before)| now - before);
        let accounted = std::mem::take(&mut polls.polls_ns);
        // At the first look nothing is known, and what is in doubt counts as progress.
        polls.computed_ns = used.map_or(COMPUTATION_NS, |used| (polls.computed_ns + used - accounted).max(0));
        if polls.computed_ns >= COMPUTATION_NS {
            (polls.computed_ns, self.since) = (0, self.now);
            collector.note_progress(true, self.now);
        }
    }

    /// Since when the thread is where, if its last calls were polls of a window. A loop whose last sign of life lies
    /// before `recent` has ended, or is stuck in its open call.
    pub(crate) fn window_polling(&self, recent: i64) -> Option<(i64, Location)> {
        let site = self.window_polls.site.filter(|_| self.is_polling)?;
        match self.open {
            _ if self.now >= recent => Some((self.since, Location::Polling { site })),
            None => Some((self.now, Location::Outside { last: self.last })),
            Some(_) => None,
        }
    }
}
