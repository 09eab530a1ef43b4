//! Reading a counter through its control page, with the kernel and the processor played by the test.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use ranktrace_perf::page::Reading;
use ranktrace_perf::page::{CAN_RDPMC, CAN_TELL_TIME, Page, Processor};

/// An event on hardware counter 2, of 48 bits, that has run for all of 500 ns.
fn page(offset: i64) -> Page {
    // SAFETY: every field is an atomic integer.
    let page: Page = unsafe { std::mem::zeroed() };
    page.index.store(3, Relaxed);
    page.offset.store(offset, Relaxed);
    page.time_enabled.store(500, Relaxed);
    page.time_running.store(500, Relaxed);
    page.capabilities.store(CAN_RDPMC, Relaxed);
    page.pmc_width.store(48, Relaxed);
    page
}

/// `rdpmc`, and what `rdtsc` gives.
struct Fake<F>(F, u64);

impl<F: Fn(u32) -> u64> Processor for Fake<F> {
    fn counter(&self, number: u32) -> Option<u64> {
        Some(self.0(number))
    }

    fn cycles(&self) -> u64 {
        self.1
    }
}

fn holding(value: u64) -> impl Processor {
    Fake(move |_| value, 0)
}

fn faulting() -> impl Processor {
    Fake(|number| panic!("rdpmc {number} would fault, or read another event"), 0)
}

fn reading(raw: u64, enabled_ns: u64, running_ns: u64) -> Option<Reading> {
    Some(Reading { raw, enabled_ns, running_ns })
}

#[test]
fn the_count_is_the_offset_plus_the_counter_numbered_one_below_the_index() {
    let counters = Fake(|number| [10, 20, 30, 40][number as usize], 0);
    assert_eq!(page(1000).read(&counters), reading(1030, 500, 500));
}

#[test]
fn the_counter_is_signed_at_its_own_width() {
    for width in [32, 40, 48, 63, 64] {
        let (page, ones) = (page(1000), u64::MAX >> (64 - width));
        page.pmc_width.store(width, Relaxed);
        let raw = |value| page.read(&holding(value)).unwrap().raw;
        assert_eq!(raw(ones - 99), 900, "-100 in {width} bits");
        assert_eq!(raw(ones >> 1), 1000 + (ones >> 1), "the largest value of {width} bits");
        assert_eq!(raw(!ones | 7), 1007, "bits above the lowest {width} mean nothing");
    }
}

#[test]
fn a_counter_that_the_kernel_started_below_zero_counts_on_through_its_overflow() {
    // The kernel loads -period, and adds the period to the offset.
    let period = (1 << 47) - 1;
    let page = page(period + 5);
    for counted in [0, 1, period - 1, period, period + 1] {
        let hardware = (counted - period) as u64 & ((1 << 48) - 1);
        assert_eq!(page.read(&holding(hardware)).unwrap().raw, 5 + counted as u64);
    }
}

#[test]
fn a_reading_that_the_kernel_interrupts_is_taken_again() {
    let (page, reads) = (page(1000), Cell::new(0));
    let rdpmc = |number| {
        if reads.replace(reads.get() + 1) == 0 {
            page.lock.fetch_add(2, Relaxed);
            page.index.store(1, Relaxed);
            page.offset.store(7000, Relaxed);
            page.time_enabled.store(900, Relaxed);
            page.time_running.store(900, Relaxed);
        }
        [4, 0, 123_456][number as usize]
    };
    assert_eq!(page.read(&Fake(rdpmc, 0)), reading(7004, 900, 900));
    assert_eq!(reads.get(), 2);
}

#[test]
fn an_event_that_leaves_the_hardware_in_mid_read_needs_the_system_call() {
    let page = page(1000);
    let rdpmc = |_| {
        page.lock.fetch_add(2, Relaxed);
        page.index.store(0, Relaxed);
        123_456
    };
    assert_eq!(page.read(&Fake(rdpmc, 0)), None);
}

#[test]
fn a_lock_that_never_settles_is_given_up() {
    let page = page(1000);
    assert_eq!(page.read(&Fake(|_| page.lock.fetch_add(2, Relaxed).into(), 0)), None);
}

#[test]
fn rdpmc_is_not_run_without_an_index_or_the_capability() {
    for (index, capabilities) in [(0, CAN_RDPMC | CAN_TELL_TIME), (3, 0), (3, !CAN_RDPMC)] {
        let page = page(1000);
        page.index.store(index, Relaxed);
        page.capabilities.store(capabilities, Relaxed);
        assert_eq!(page.read(&faulting()), None, "index {index}, capabilities {capabilities:#x}");
    }
}

#[test]
fn an_impossible_width_or_shift_needs_the_system_call() {
    for (width, shift) in [(0, 0), (65, 0), (u16::MAX, 0), (48, 128)] {
        let page = page(1000);
        page.capabilities.store(CAN_RDPMC | CAN_TELL_TIME, Relaxed);
        page.pmc_width.store(width, Relaxed);
        page.time_shift.store(shift, Relaxed);
        assert_eq!(page.read(&holding(1)), None, "width {width}, shift {shift}");
    }
}

#[test]
fn both_times_are_carried_on_to_the_present_by_the_cycle_counter() {
    // At 4 GHz. The larger count times the multiplier does not fit in 64 bits.
    for scheduled_at in [4000, 1u64 << 60] {
        let page = page(0);
        page.capabilities.store(CAN_RDPMC | CAN_TELL_TIME, Relaxed);
        page.time_running.store(100, Relaxed);
        page.time_mult.store(1 << 29, Relaxed);
        page.time_shift.store(31, Relaxed);
        page.time_offset.store((scheduled_at / 4).wrapping_neg(), Relaxed);
        let read = page.read(&Fake(|_| 40, scheduled_at + 1200));
        assert_eq!(read, reading(40, 800, 400));
        assert_eq!(read.unwrap().scaled(), Some(80));
    }
}

#[test]
fn a_multiplexed_event_whose_times_are_stale_needs_the_system_call() {
    let page = page(1000);
    page.time_running.store(499, Relaxed);
    assert_eq!(page.read(&holding(1)), None);
}

#[test]
fn a_short_clock_is_extended_from_the_kernels_last_reading() {
    let page = page(0);
    page.capabilities.store(CAN_RDPMC | CAN_TELL_TIME | ranktrace_perf::page::HAS_SHORT_CLOCK, Relaxed);
    page.time_mult.store(1, Relaxed);
    page.time_cycles.store(0x1f0, Relaxed);
    page.time_mask.store(0xff, Relaxed);
    let enabled_at = |cycles| page.read(&Fake(|_| 0, cycles)).unwrap().enabled_ns;
    assert_eq!(enabled_at(0x10) - enabled_at(0xf0), 0x20);
}
