//! Exact totals of a process's parallel regions.
//!
//! Each instance of a region is a series of *phases*. A phase ends at a barrier, and the last one at the region's join.
//! Balance is judged in each phase of each instance, since the slowest thread may be another one every time.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::ids::SiteId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenMpTotals {
    pub regions: FxHashMap<SiteId, RegionTotal>,
    /// By the region's site, and that of the barrier or the join.
    pub phases: FxHashMap<(SiteId, SiteId), PhaseTotal>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionTotal {
    pub count: u64,
    /// The size of its largest team.
    pub threads: u32,
    /// From the forks to the joins.
    pub ns: u64,
    /// Whether any instance began inside another region.
    pub is_nested: bool,
}

/// The times are those of the wall clock, and are summed over instances but not over threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PhaseTotal {
    pub count: u64,
    /// The threads' mean work, and their longest. Work is the time outside calls, less the waits for a core.
    pub mean_ns: u64,
    pub longest_ns: u64,
    /// How much sooner the phase would have ended with even work, by the team's number for the slowest thread.
    pub imbalance_ns: Vec<u64>,
    /// How much sooner it would have ended without the waits for locks.
    pub lock_ns: u64,
    /// The time in which the runtime started the threads or gathered them.
    pub overhead_ns: u64,
}
