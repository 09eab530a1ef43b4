//! Where every thread of a run is, who waits for whom, and whether that is a deadlock. It reads nothing but the
//! processes' headers and snapshots, so its cost does not grow with the length of the run.
//!
//! A deadlock is claimed only where it is proved. [`Status::of`] shows the steps.

#![forbid(unsafe_code)]

mod collectives;
mod deadlock;
mod deaths;
mod diagnose;
mod graph;
mod hints;
mod job_state;
mod message_queues;
mod positions;
mod status;
mod wait_graph;

pub use status::*;
