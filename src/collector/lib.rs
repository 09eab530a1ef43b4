//! Turns the slots of a process's rings into its trace. Internal to ranktrace: this API may change in any release.
//!
//! The flusher does that while the process lives, and saves all its state as a [checkpoint](checkpoint::Checkpoint)
//! before it lets a ring's slots be overwritten. After a kill, [`recover`] goes on from the last checkpoint with the
//! same code. So nothing here asks the operating system anything, and no state may make it panic.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

mod auditor;
mod budget;
pub mod checkpoint;
mod filter;
mod log;
mod objects;
mod observer;
mod recovery;
mod requests;
mod ring_reader;
mod sites;
pub mod snapshot;
mod stages;
mod teams;
mod thread_decoder;
mod thread_waits;
mod time_scale;

pub use budget::Budget;
pub use log::Log;
pub use observer::{CallObserver, TeamPart};
pub use recovery::{Recovered, RingFileCopy, Unusable, recover};
pub use ring_reader::{RingReader, drain};
pub use thread_decoder::{Collector, Prefetch, ThreadDecoder};
pub use time_scale::{ClockPair, TimeScale};
