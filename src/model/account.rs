//! The time account: what each thread was doing, where, and when. It covers the whole run at a bounded size, whatever
//! happens to the timeline.
//!
//! A thread's states do not overlap, and add up to its life. Calls give exact times, the scheduler tells how long the
//! thread was on a core, and samples share that time out by stack.

use serde::{Deserialize, Serialize};

use crate::function::{Function, Paradigm, Role};
use crate::ids::SiteId;
use crate::stack::StackId;

/// Traces store it by position, so new ones go at the end.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ThreadState {
    /// On a core, in user code.
    Computing,
    /// On a core, in the kernel, and in none of the other states.
    System,
    /// In an MPI call other than file access.
    Mpi,
    /// In an OpenMP barrier or lock, or in the runtime's own work.
    #[serde(rename = "openmp")]
    #[strum(serialize = "openmp")]
    OpenMp,
    /// Waiting for another thread.
    Lock,
    /// Reading, writing, opening or syncing a file.
    Io,
    /// Asleep with nothing to do.
    Idle,
    /// Ready to run outside any call, but without a core.
    NoCore,
    /// In our hooks or our unwinder, or held up by the flusher.
    Tracer,
    /// Not measured.
    Unknown,
}

impl ThreadState {
    /// The state of a thread whose outermost call, other than a [scope](Role::Scope), is of this function.
    pub fn in_call(function: Function) -> Self {
        match (function.paradigm(), function.role()) {
            (_, Role::FileIo) | (Paradigm::Io, _) => Self::Io,
            (_, Role::Idle) => Self::Idle,
            (Paradigm::Mpi, _) => Self::Mpi,
            (Paradigm::OpenMp, _) => Self::OpenMp,
            (_, Role::Lock | Role::Barrier | Role::Join | Role::Condition) => Self::Lock,
            (Paradigm::Pthread, _) => Self::System,
            (Paradigm::User, _) => Self::Computing,
        }
    }
}

/// A process's account for a range of time. Its intervals come in order, and each starts where the one before ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    /// On the host's monotonic clock, as the times of a [`Process`](crate::Process). A border lies where
    /// [`Interval::end`] puts it, or where the process was asked to write all that it had.
    pub from_ns: i64,
    pub to_ns: i64,
    /// The threads that lived in some part of it.
    pub threads: Vec<ThreadTime>,
    /// What the counters counted, indexed as [`Usage::counters`](crate::usage::Usage::counters). It may be shorter.
    pub counts: Vec<u64>,
    /// The resident memory at its end, or 0 if that is not known.
    pub rss_bytes: u64,
    /// The part of that which is [private](crate::memory::MemoryUse::private_bytes).
    pub private_bytes: u64,
    /// The size of the private mappings that may be written, whether or not they have been touched.
    pub mapped_bytes: u64,
    /// How many [samples of page faults](crate::memory::FAULTS_PER_STACK) had each stack. The rarest have none.
    pub faults: Vec<(StackId, u32)>,
}

impl Interval {
    /// About 0.13 s.
    pub const SHORTEST_NS: i64 = 1 << 27;

    /// When an interval that starts at `from_ns` on the wall clock ends, in a process of this age. Intervals lengthen
    /// to one or two sixty-fourths of the age. Their borders are multiples of a power of two, so ranks agree without a
    /// message.
    pub fn end(from_ns: i64, age_ns: i64) -> i64 {
        let length = 1 << (age_ns / 32).max(Self::SHORTEST_NS).ilog2();
        (from_ns.div_euclid(length) + 1) * length
    }
}

/// One thread's part of an interval. The times of its calls and its stacks add up to its life in that interval.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadTime {
    /// The thread's number in the trace. `None` stands for all after the first
    /// [`MAX_THREADS`](crate::usage::Usage::MAX_THREADS).
    pub thread: Option<u32>,
    /// The name that the kernel has for the thread, if that is new or has changed.
    pub name: Option<String>,
    pub calls: Vec<CallTime>,
    pub stacks: Vec<StackTime>,
}

/// Time in the outermost calls of one site, whose function [gives the state](ThreadState::in_call).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallTime {
    pub site: SiteId,
    pub ns: u64,
    /// The part of `ns` in which the thread was on a core.
    pub on_core_ns: u64,
}

/// Time outside calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackTime {
    pub sampled: Sampled,
    pub ns: u64,
}

/// How and where a sample found a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Sampled {
    pub state: ThreadState,
    pub is_on_core: bool,
    /// It is empty if no sample tells where. Rare stacks are folded, first to the start of their innermost function and
    /// then into their callers. If its outer frames are not known, it ends with
    /// [`Frame::Missing`](crate::Frame::Missing).
    pub stack: StackId,
    /// True if its outer frames did not come from the sample's own copy of the stack.
    pub is_inferred: bool,
    /// True if the thread was on a core in a parallel region.
    pub is_parallel: bool,
    /// True if `MPI_Pcontrol` had switched recording off.
    pub is_off: bool,
}

impl Sampled {
    /// Time in a state, with no stack.
    pub fn nowhere(state: ThreadState) -> Self {
        let is_on_core = matches!(state, ThreadState::Computing | ThreadState::System);
        Self { state, is_on_core, stack: StackId::default(), is_inferred: false, is_parallel: false, is_off: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_of_twelve_hours_has_a_few_hundred_intervals() {
        let start = 1_800_000_000_123_456_789;
        let borders = std::iter::successors(Some(start), |&from| Some(Interval::end(from, from - start)));
        let borders: Vec<_> = borders.take_while(|border| border - start < 12 * 3_600_000_000_000).collect();
        assert!((300..600).contains(&borders.len()), "{}", borders.len());
        assert!(borders[1..].iter().all(|border| border % Interval::SHORTEST_NS == 0));
    }
}
