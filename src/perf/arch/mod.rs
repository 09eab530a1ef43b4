//! What perf events need of the processor. Each architecture is one file with the same items.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod this;

pub(crate) use this::{SAMPLED_REGISTERS, USER_ACCESS, registers};

/// The core that the calling thread runs on.
pub struct ThisCore;

/// Those of a thread's registers by which its stack is unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub frame_pointer: u64,
    /// `None` where a call pushes its return address.
    pub link: Option<u64>,
    pub stack_pointer: u64,
    pub instruction: u64,
}
