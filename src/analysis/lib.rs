//! What a run's steps add up to, as values.
//!
//! [`Report::of`] reads a run once. It sums the calls and samples, has [`waits`] find who waited for whom and why, and
//! picks out the findings. No value holds words for a report: those are `render`'s.

#![forbid(unsafe_code)]

pub mod account;
pub mod account_sums;
pub mod errors;
pub mod files;
mod findings;
pub mod marks;
pub mod memory;
mod observer;
pub mod openmp;
mod pauses;
pub mod periods;
pub mod place;
mod poll_backoff;
pub mod process;
pub mod profile;
pub mod report;
mod slow_places;
pub mod spread;
pub mod sums;
pub mod usage;
pub mod waits;
pub mod walk;
pub mod warning;

pub use observer::Observer;
pub use report::Report;
