use std::arch::asm;

use super::{Registers, ThisCore};
use crate::page::Processor;

pub const SAMPLED_REGISTERS: u64 = 0b1111 << 29;
/// What `config1` must have for a thread to read its own counter. It also takes `kernel.perf_user_access=1`.
pub const USER_ACCESS: u64 = 0b10;

/// `word` gives a sample's registers by their order.
pub fn registers(word: impl Fn(u64) -> u64) -> Registers {
    Registers { frame_pointer: word(0), link: Some(word(1)), stack_pointer: word(2), instruction: word(3) }
}

impl Processor for ThisCore {
    /// Counter 31 is the one for cycles. A register's name is part of the instruction, so each has an entry in a table.
    fn counter(&self, number: u32) -> Option<u64> {
        (number <= 31).then_some(())?;
        let count;
        // SAFETY: the table has this entry, and the kernel has said that this thread may read this counter.
        unsafe {
            asm!(
                "adr {count}, 2f",
                "add {count}, {count}, {number}, lsl #3",
                "br {count}",
                "2:",
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
                "mrs {count}, pmevcntr\\n\\()_el0",
                "b 3f",
                ".endr",
                "mrs {count}, pmccntr_el0",
                "3:",
                count = out(reg) count,
                number = in(reg) u64::from(number),
                options(nostack, preserves_flags),
            );
        }
        Some(count)
    }

    fn cycles(&self) -> u64 {
        let cycles;
        // SAFETY: Linux lets every thread read this register.
        unsafe { asm!("mrs {}, cntvct_el0", out(reg) cycles, options(nostack, preserves_flags)) };
        cycles
    }
}
