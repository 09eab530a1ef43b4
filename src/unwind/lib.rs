//! Whole call stacks, from a thread's registers and the unwind tables of its code. Internal to ranktrace: this API may
//! change in any release.
//!
//! An [`Unwinder`] steps from a frame to its caller. A [`Completer`] makes whole stacks of samples, whose copy of the
//! stack may end too soon. Both read the process only through an [`AddressSpace`] and keep copies of what they read, so
//! they take no lock, and a library that is unloaded meanwhile cannot harm them. No input makes them panic.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used))]

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod branch;
mod complete;
mod cursor;
mod eh_frame;
mod links;
mod memory;
mod rules;
mod unwinder;

pub use arch::without_signature;
pub use complete::{Completer, LiveStack, Reach, Sample, Stack};
pub use cursor::{Cursor, Step};
pub use memory::AddressSpace;
pub use unwinder::Unwinder;

/// A deeper stack loses its outer frames.
pub const MAX_FRAMES: usize = 512;
