//! The Python frames of a thread, read from CPython's memory. Internal to ranktrace: this API may change in any
//! release.
//!
//! An [`Interpreter`] reads the process only through a [`Memory`], calls none of CPython's functions and takes no lock.
//! What it reads may be changing or freed, so no input makes it panic or loop for ever.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

mod code;
mod frames;
mod join;
mod layout;
mod lines;
mod memory;

pub use code::Source;
pub use frames::{Frame, Interpreter};
pub use join::{Joined, Part, join};
pub use memory::Memory;

/// A deeper stack loses its outer frames.
pub const MAX_FRAMES: usize = 512;
