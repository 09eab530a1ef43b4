//! Who a traced process is, and how it has ended.

use serde::{Deserialize, Serialize};

/// Tells a process from a later one with the same pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// In the kernel's ticks since boot.
    pub started: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::FromRepr)]
#[repr(u8)]
pub enum State {
    /// As of the heartbeat: the process may have died since.
    #[default]
    Running,
    /// `MPI_Finalize` has returned, and all up to then is written. The process may go on, or have died since.
    Finalized,
    /// The process called `exit`, `_exit` or `exec`, or returned from `main`, with MPI finalized or never started.
    Exited,
    /// It called `MPI_Abort`, or exited without `MPI_Finalize`.
    Aborted,
    /// It died without a word. All that it had recorded since its last flush has been taken from its rings.
    Killed,
    /// Recording failed, as on a full disk, and the process went on without it.
    Stopped,
}

impl State {
    /// Whether the process's trace has all its MPI calls. It may still work, hang or crash after them.
    pub fn is_done_with_mpi(self) -> bool {
        matches!(self, Self::Finalized | Self::Exited)
    }

    pub fn ended_normally(self) -> bool {
        self == Self::Exited
    }
}

/// A process's place in an MPI job, or in one that `torchrun` has started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct World {
    pub rank: u32,
    pub size: u32,
    /// `Open MPI 4.1.4`.
    pub library: String,
    /// The launcher's name for this world. Hydra gives none.
    pub job: Option<String>,
}

impl World {
    /// Stands in the place of the library for the ranks of `torchrun`.
    pub const TORCHRUN: &str = "torchrun";

    pub fn is_mpi(&self) -> bool {
        self.library != Self::TORCHRUN
    }
}

/// The header of a process's trace. The recorder rewrites it at every flush. Its texts are cut to fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub parent: ProcessId,
    /// The unbroken line of ancestors that have the library preloaded, nearest first. They need not have a trace.
    pub ancestors: Vec<ProcessId>,
    pub host: String,
    /// Processes with the same one share a monotonic clock.
    pub boot_id: String,
    pub command: Vec<String>,
    /// `None` until `MPI_Init` has returned, and for a process without MPI.
    pub world: Option<World>,
    /// `tsc`, `monotonic` or `realtime`.
    pub clock: String,
    /// The host's monotonic clock at the records' time 0.
    pub origin_ns: i64,
    /// The host's wall clock at the records' time 0, since 1970.
    pub wall_origin_ns: i64,
    /// The host's monotonic clock when the recording of calls began. The time account may start earlier.
    pub started_ns: i64,
    /// The host's monotonic clock at the last flush.
    pub heartbeat_ns: i64,
    pub state: State,
    /// Names the file in shared memory that holds its rings, if there is one.
    pub rings: Option<u64>,
    /// True while the process has made no recorded call and started no thread. `started_ns` is then when it was loaded.
    pub is_bare: bool,
    /// The signal that ended it, if `ranktrace run` has learned that.
    pub signal: Option<u8>,
}
