//! What the flusher's watch of a thread is told of that thread's calls.

use ranktrace_model::marks::LabelId;
use ranktrace_model::{SiteId, StackId, Stacks};
use serde::{Deserialize, Serialize};

/// What a thread is to the parallel region that it works in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TeamPart {
    /// For a worker, the stack from which its master began the region.
    pub root: Option<StackId>,
    /// Whether the region, or one around it, has several threads.
    pub is_parallel: bool,
}

/// Follows one thread's calls, to lay perf's records beside them. Its times are the monotonic clock's, and a `call` is
/// the site of the one that the thread is in.
pub trait CallObserver {
    /// The process's stacks, which samples name too.
    fn stacks(&mut self) -> &mut Stacks;

    /// Until this time, the observer need not be told of each call, as long as [`CallObserver::passed`] follows.
    fn quiet_until(&self) -> i64 {
        i64::MIN
    }

    /// Until this time, it need not be told of each of OpenMP's calls, as long as [`CallObserver::skip_to`] follows.
    fn next_record(&self) -> i64 {
        i64::MIN
    }

    /// It has not been told what the thread did up to now, apart from its calls' times. `parallel_ns` was work in
    /// regions.
    fn skip_to(&mut self, _now: i64, _parallel_ns: u64) {}

    /// The last of the calls that it was not told of came from this site.
    fn passed(&mut self, _: SiteId) {}

    /// Some of the calls that it was not told of came from this site, and took `ns` in all.
    fn spent(&mut self, _: SiteId, _ns: u64) {}

    /// The thread has been in the `call`, or else outside all calls, since the last time.
    fn catch_up(&mut self, _until: i64, _call: Option<SiteId>) {}

    /// If it `is_polling`, the call stands for a run of failed polls and all that lies between them. It is not told of
    /// OpenMP's calls, which divide no computation.
    fn enter(&mut self, _: SiteId, _is_polling: bool) {}

    /// The thread comes to be in another parallel region, or in none.
    fn work_in(&mut self, _: Option<TeamPart>) {}

    /// How long the thread has been preempted outside calls so far.
    fn preempted_ns(&self) -> i64 {
        0
    }

    /// The thread switches recording on or off, for its whole process.
    fn switch(&mut self, _ns: i64, _is_on: bool) {}

    /// The thread has just waited for room in its ring.
    fn stalled(&mut self, _ns: u64) {}

    /// The thread comes to be in another of the program's regions, or in none.
    fn cross(&mut self, _into: Option<LabelId>) {}

    /// As in [`Slot::Counted`].
    fn take_reading(&mut self, _call: Option<SiteId>, _counter: usize, _reading: [u64; 3]) {}

    /// What the counters that go with calls have counted in all, if the thread reads them itself.
    fn counts_so_far(&mut self) -> Option<[u64; 4]> {
        None
    }

    /// What the counters counted in the call that the thread is leaving.
    fn shown_counts(&mut self) -> Option<[u64; 4]> {
        None
    }

    /// The thread has ended.
    fn end(&mut self, _ns: i64) {}

    /// Nothing more will be read from it.
    fn finish(&mut self, _call: Option<SiteId>) {}
}
