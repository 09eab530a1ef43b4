//! Turns the slots of a process's rings into its trace. Internal to ranktrace: this API may change in any release.
//!
//! The flusher does that while the process lives, and saves all its state as a [checkpoint](checkpoint::Checkpoint) before
//! it lets a ring's slots be overwritten. After a kill, [`recover`] goes on from the last checkpoint with the same
//! code. So nothing here asks the operating system anything, and no state may make it panic.

#![forbid(unsafe_code)]
#![deny(clippy::unwrap_used, clippy::expect_used)]

pub mod checkpoint;
mod feed;
mod lane;
mod log;
mod message_counts;
mod names;
mod objects;
mod recovery;
mod requests;
mod scale;
mod sieve;
pub mod snapshot;

pub use feed::{Feed, drain};
pub use lane::{Bystander, Lane, Ledger, Prefetch};
pub use log::Log;
pub use recovery::{Leftover, Recovered, Unusable, recover};
pub use scale::{Pair, Scale};
