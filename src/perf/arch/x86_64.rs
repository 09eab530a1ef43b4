use std::arch::asm;

use super::{Registers, ThisCore};
use crate::page::Processor;

pub const SAMPLED_REGISTERS: u64 = 0b111 << 6;
/// What `config1` must have for a thread to read its own counter.
pub const USER_ACCESS: u64 = 0;

/// `word` gives a sample's registers by their order.
pub fn registers(word: impl Fn(u64) -> u64) -> Registers {
    Registers { frame_pointer: word(0), link: None, stack_pointer: word(1), instruction: word(2) }
}

impl Processor for ThisCore {
    fn counter(&self, number: u32) -> Option<u64> {
        let (low, high): (u32, u32);
        // SAFETY: the kernel has said that this thread may read this counter.
        unsafe { asm!("rdpmc", in("ecx") number, out("eax") low, out("edx") high, options(nostack, preserves_flags)) };
        Some(u64::from(high) << 32 | u64::from(low))
    }

    fn cycles(&self) -> u64 {
        // SAFETY: every x86-64 processor has the instruction.
        unsafe { std::arch::x86_64::_rdtsc() }
    }
}
