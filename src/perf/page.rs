//! An event's control page, through which a thread reads its own hardware counters without a system call.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI64, AtomicU16, AtomicU32, AtomicU64, compiler_fence};

/// What an event has counted, how long its thread has run, and for how much of that the event was counting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub raw: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

impl Reading {
    /// The estimate for the whole time. `None` if the thread has run and the event never has.
    pub fn scaled(self) -> Option<u64> {
        if self.running_ns >= self.enabled_ns { Some(self.raw) } else { self.at_its_rate() }
    }

    /// What the event would have counted in its enabled time, at the rate at which it did count.
    pub fn at_its_rate(self) -> Option<u64> {
        let count = (u128::from(self.raw) * u128::from(self.enabled_ns)).checked_div(self.running_ns.into())?;
        Some(u64::try_from(count).unwrap_or(u64::MAX))
    }

    /// Whether the event has had to take turns. The kinds of core of a hybrid processor are read a moment apart.
    pub fn is_scaled(self) -> bool {
        self.running_ns < self.enabled_ns - self.enabled_ns / 1000
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            raw: self.raw.saturating_sub(earlier.raw),
            enabled_ns: self.enabled_ns.saturating_sub(earlier.enabled_ns),
            running_ns: self.running_ns.saturating_sub(earlier.running_ns),
        }
    }

    /// Adds the same event on another kind of core. Each is enabled all the time, and runs only on its own kind.
    pub fn with_other_core(self, other: Self) -> Self {
        Self {
            raw: self.raw.wrapping_add(other.raw),
            enabled_ns: self.enabled_ns.max(other.enabled_ns),
            running_ns: self.running_ns.saturating_add(other.running_ns),
        }
    }
}

/// `struct perf_event_mmap_page`, as far as we use it. Only `data_tail` is ours to write.
#[repr(C)]
pub struct Page {
    pub version: [AtomicU32; 2],
    /// Changes whenever the kernel changes the fields below.
    pub lock: AtomicU32,
    /// The hardware counter's number plus one, or 0 while the event is not on one.
    pub index: AtomicU32,
    pub offset: AtomicI64,
    pub time_enabled: AtomicU64,
    pub time_running: AtomicU64,
    pub capabilities: AtomicU64,
    pub pmc_width: AtomicU16,
    pub time_shift: AtomicU16,
    pub time_mult: AtomicU32,
    pub time_offset: AtomicU64,
    pub time_zero_and_size: [AtomicU64; 2],
    pub time_cycles: AtomicU64,
    pub time_mask: AtomicU64,
    pub unused: [AtomicU64; 116],
    pub data_head: AtomicU64,
    pub data_tail: AtomicU64,
}

const _: () = {
    use perf_event_open_sys::bindings::perf_event_mmap_page as Kernel;
    use std::mem::offset_of;
    assert!(offset_of!(Page, lock) == offset_of!(Kernel, lock));
    assert!(offset_of!(Page, offset) == offset_of!(Kernel, offset));
    assert!(offset_of!(Page, pmc_width) == offset_of!(Kernel, pmc_width));
    assert!(offset_of!(Page, time_offset) == offset_of!(Kernel, time_offset));
    assert!(offset_of!(Page, time_mask) == offset_of!(Kernel, time_mask));
    assert!(offset_of!(Page, data_tail) == offset_of!(Kernel, data_tail));
};

pub const CAN_RDPMC: u64 = 1 << 2;
pub const CAN_TELL_TIME: u64 = 1 << 3;
/// The clock has fewer than 64 bits, as on Arm.
pub const HAS_SHORT_CLOCK: u64 = 1 << 5;

/// The processor's two instructions that a reading needs.
pub trait Processor {
    /// Called only with a number that the kernel has just given. `None` if we know no such counter.
    fn counter(&self, number: u32) -> Option<u64>;
    fn cycles(&self) -> u64;
}

impl Page {
    /// Only the counted thread may call this. Returns `None` if the event must be read with a system call.
    pub fn read(&self, processor: &impl Processor) -> Option<Reading> {
        // The kernel writes on this same core, when it interrupts us, so only the compiler can reorder.
        (0..16).find_map(|_| {
            let sequence = self.lock.load(Relaxed);
            compiler_fence(SeqCst);
            let reading = self.read_once(processor);
            compiler_fence(SeqCst);
            (self.lock.load(Relaxed) == sequence).then_some(reading)
        })?
    }

    fn read_once(&self, processor: &impl Processor) -> Option<Reading> {
        let (mut enabled_ns, mut running_ns) = (self.time_enabled.load(Relaxed), self.time_running.load(Relaxed));
        let capabilities = self.capabilities.load(Relaxed);
        let number = self.index.load(Relaxed).checked_sub(1).filter(|_| capabilities & CAN_RDPMC != 0)?;
        if capabilities & CAN_TELL_TIME != 0 {
            // The two times are as of the event's last scheduling.
            let mut cycles = processor.cycles();
            if capabilities & HAS_SHORT_CLOCK != 0 {
                let base = self.time_cycles.load(Relaxed);
                cycles = base.wrapping_add(cycles.wrapping_sub(base) & self.time_mask.load(Relaxed));
            }
            let scaled = (u128::from(cycles) * u128::from(self.time_mult.load(Relaxed)))
                .checked_shr(self.time_shift.load(Relaxed).into())?;
            let since = self.time_offset.load(Relaxed).wrapping_add(scaled as u64);
            (enabled_ns, running_ns) = (enabled_ns.wrapping_add(since), running_ns.wrapping_add(since));
        } else if enabled_ns != running_ns {
            return None;
        }
        let unused_bits = 64u32.checked_sub(self.pmc_width.load(Relaxed).into()).filter(|&bits| bits < 64)?;
        let counted = ((processor.counter(number)? << unused_bits) as i64) >> unused_bits;
        Some(Reading { raw: self.offset.load(Relaxed).wrapping_add(counted) as u64, enabled_ns, running_ns })
    }
}
