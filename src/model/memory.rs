//! How much memory a process holds, and how much it may have.

use serde::{Deserialize, Serialize};

/// One out of this number of page faults is recorded with its stack. It is prime, so that it fits no loop.
pub const FAULTS_PER_STACK: u64 = 2039;

/// The lowest limit on the memory of a process together with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemoryLimit {
    pub bytes: u64,
    /// The number of the control group that sets it. `None` if the limit is the host's memory.
    pub cgroup: Option<u64>,
}

/// A process's memory at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// The resident memory that is backed by no file and shared with no other process.
    pub private_bytes: u64,
    /// By how much that has grown since the flush before.
    pub growth_bytes: u64,
    pub limit: MemoryLimit,
}
