//! Linux perf events of one thread: counters, and a stream of samples, faults and context switches. Internal to
//! ranktrace: this API may change in any release.
//!
//! It runs inside the traced program, so it never panics on what the kernel returns, and uses no floating point.
//! Hardware and software events share all their code. What it assumes is from perf_event_open(2).

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

pub mod activity;
pub mod allowance;
pub mod arch;
mod buffer;
pub mod cost;
pub mod counters;
mod event;
pub mod kernel;
mod mapping;
pub mod names;
pub mod page;
pub mod processor;
pub mod sampler;
