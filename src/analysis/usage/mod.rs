//! What the hardware and the kernel did: the rows that each process's last checkpoint gives, and their sums.
//!
//! A figure that was not measured is `None`, never 0.

pub mod cost;
pub mod counts;
pub mod functions;
pub mod meter;
mod rows;
pub(crate) mod runtime;
pub mod summary;
pub(crate) mod warnings;

use std::collections::BTreeMap;
use std::sync::Arc;

use ranktrace_model::usage::{CacheLevel, Cost, KernelGroup, Refusal};
use ranktrace_symbols::{CallPath, Frame};
use serde::Serialize;

use crate::place::{CodeRegion, Phase, Place};
pub use crate::process::Suspension;
pub use runtime::Runtime;

/// Each table is by rank, then process. All are empty for MPE's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct UsageTables {
    pub processes: Vec<ProcessRow>,
    pub counters: Vec<CounterRow>,
    pub stack_counts: Vec<StackCountRow>,
    pub kernel: Vec<KernelRow>,
    /// Within a process, by falling time.
    pub hotspots: Vec<HotspotRow>,
    /// Within a process, by thread. The ranks' children have none.
    pub places: Vec<PlaceRow>,
}

/// The process that a row belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Owner {
    pub rank: u32,
    pub pid: u32,
    /// An index into [`UsageTables::processes`], since a pid may come twice.
    #[serde(skip)]
    pub process: usize,
    /// The process is a child of the rank, so this is not the rank's time.
    #[serde(skip)]
    pub of_child: bool,
}

/// One process. All figures but the messages come from `getrusage`, and are `None` if it wrote no checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProcessRow {
    #[serde(flatten)]
    pub owner: Owner,
    pub host: String,
    pub real_seconds: Option<f64>,
    /// The part of the real time before the recording, which starts with the first MPI call or thread.
    pub startup_seconds: Option<f64>,
    pub user_seconds: Option<f64>,
    pub system_seconds: Option<f64>,
    /// User and system time over real time. Threads can take it above 1.
    pub cpu_ratio: Option<f64>,
    pub max_rss_bytes: Option<u64>,
    pub minor_faults: Option<u64>,
    pub major_faults: Option<u64>,
    pub voluntary_switches: Option<u64>,
    pub involuntary_switches: Option<u64>,
    /// The four counts of messages are `None` for a range of time in which the process has no timeline.
    pub messages_sent: Option<u64>,
    pub bytes_sent: Option<u64>,
    pub messages_received: Option<u64>,
    pub bytes_received: Option<u64>,
    /// What the kernel has counted beyond the table of files. `None` if the two cannot be compared.
    pub unseen_bytes_read: Option<u64>,
    pub unseen_bytes_written: Option<u64>,
    /// The cache that `cache-references` and `cache-misses` are of. `None` if that is not known, or they were not
    /// counted.
    pub missed_cache: Option<CacheLevel>,
    #[serde(skip)]
    pub page_bytes: u64,
    /// The time from the process's first MPI call or thread to its end.
    #[serde(skip)]
    pub recorded_seconds: f64,
    /// `None` in a trace of format 1.
    #[serde(skip)]
    pub cost: Option<Cost>,

    /// `None` if the process was never suspended.
    #[serde(skip)]
    pub suspension: Option<Suspension>,
    /// How long its threads waited for the trace to be written.
    #[serde(skip)]
    pub stalled_seconds: f64,
    /// The cores that it may run on. Empty if it wrote no checkpoint.
    #[serde(skip)]
    pub cpus: Vec<u32>,
    /// How many cores its host has, or 0 if that is not known.
    #[serde(skip)]
    pub host_cpus: u32,
    /// `None` if no thread was sampled, so that the lack of kernel rows and hot spots means nothing.
    #[serde(skip)]
    pub sampling: Option<Sampling>,
    /// True if the user switched perf events off.
    #[serde(skip)]
    pub is_perf_off: bool,
}

impl ProcessRow {
    pub fn suspended_seconds(&self) -> f64 {
        self.suspension.map_or(0.0, |suspension| suspension.seconds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// The time that one sample stands for.
    pub seconds: f64,
    pub kernel_sorted: bool,
    pub kernel_visible: bool,
}

/// One counter of one process in one region, summed over threads.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CounterRow {
    #[serde(flatten)]
    pub owner: Owner,
    #[serde(skip)]
    pub region: Arc<CodeRegion>,
    pub name: Arc<str>,
    pub value: Option<u64>,
    pub scaled: bool,
    pub user_only: bool,
    pub apportioned: bool,
    /// How many of a hardware counter's own samples the value rests on. `None` if the counter has taken none.
    pub samples: Option<u64>,
    /// Whether the value is truly of this region: it was read there, or is shared out by samples of the same event.
    #[serde(skip)]
    pub is_attributed: bool,
    /// Why there is no value. `None` if there is one.
    #[serde(skip)]
    pub unavailable: Option<Refusal>,
}

/// What one process's hardware counters counted in one stack, by their own samples.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StackCountRow {
    #[serde(flatten)]
    pub owner: Owner,
    /// It starts with the function of a recorded call, or else with the first line of a function.
    pub path: CallPath,
    /// Both are by the counter's name.
    pub counts: BTreeMap<Arc<str>, u64>,
    pub samples: BTreeMap<Arc<str>, u64>,
}

/// One thread's time in one region, off the core or in one part of the kernel.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct KernelRow {
    #[serde(flatten)]
    pub owner: Owner,
    /// `None` for the sum of the threads that came too late to get rows of their own.
    pub thread: Option<u32>,
    #[serde(skip)]
    pub region: Arc<CodeRegion>,
    pub group: KernelGroup,
    pub count: Option<u64>,
    pub seconds: Option<f64>,
    pub inclusive_seconds: Option<f64>,
}

/// One process's samples on one line, in one region.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotspotRow {
    #[serde(flatten)]
    pub owner: Owner,
    #[serde(skip)]
    pub region: Arc<CodeRegion>,
    pub function: Arc<str>,
    pub site: Frame,
    pub seconds: f64,
}

/// One thread's sampled time at one place.
#[derive(Clone, Debug, PartialEq)]
pub struct PlaceRow {
    pub owner: Owner,
    /// `None` for the sum of the threads that came too late to get rows of their own.
    pub thread: Option<u32>,
    pub place: Arc<Place>,
    /// The samples outside the kernel.
    pub functions: Vec<FunctionTime>,
    pub kernel_seconds: f64,
    pub blocked_seconds: f64,
    pub preempted_seconds: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionTime {
    pub function: Arc<str>,
    pub inlined_into: Option<Arc<str>>,
    /// The runtime that the function is part of, and the name of its file.
    pub runtime: Option<(Runtime, Arc<str>)>,
    /// True for the samples in ranktrace's own library.
    pub in_hooks: bool,
    pub seconds: f64,
}

impl PlaceRow {
    pub fn is_computation(&self) -> bool {
        self.place.phase() == Phase::Compute
    }

    /// Whether it is in a recorded call on a file.
    pub fn is_file_io(&self) -> bool {
        matches!(*self.place.region, CodeRegion::Call((function, _)) if function.is_io())
    }

    /// The sleep of which no recorded call on a file tells the cause.
    pub fn other_sleep_seconds(&self) -> f64 {
        if self.is_file_io() { 0.0 } else { self.blocked_seconds }
    }

    /// The time on a core.
    pub fn running_seconds(&self) -> f64 {
        self.functions.iter().map(|time| time.seconds).sum::<f64>() + self.kernel_seconds
    }

    /// The time on a core, or waiting for one.
    pub fn runnable_seconds(&self) -> f64 {
        self.running_seconds() + self.preempted_seconds
    }

    pub fn seconds(&self) -> f64 {
        self.runnable_seconds() + self.blocked_seconds
    }
}
