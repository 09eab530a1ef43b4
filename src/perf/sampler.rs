//! One thread's samples, page faults and context switches, which the kernel writes to a buffer at no cost to the hooks.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings as abi;
use ranktrace_model::usage::{FAULTS_PER_SAMPLE, Refusal, SAMPLE_NS};

use crate::allowance::{self, Claim};
use crate::event;
use crate::mapping::Mapping;
use crate::names::{PAGE_FAULTS, TASK_CLOCK};

const MAX_CHAIN: u16 = 64;
/// The largest record is a sample with a chain of `MAX_CHAIN` addresses.
const MAX_RECORD_WORDS: usize = MAX_CHAIN as usize + 8;

/// A record of the kernel's, with its time in nanoseconds of the monotonic clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// The thread was running this instruction of the program.
    User(i64, u64),
    /// It was in the kernel, by this chain of calls, innermost first.
    Kernel(i64, Vec<u64>),
    Faults(i64),
    SwitchedOut {
        ns: i64,
        preempted: bool,
    },
    SwitchedIn(i64),
    /// The buffer was full, and this number of records is missing. With 0, some may be missing from here on.
    Lost(u64),
}

pub struct Sampler {
    buffer: Mapping,
    _events: [OwnedFd; 2],
    claim: Claim,
    /// Without privilege, no sample is taken while the thread is in the kernel.
    pub sees_kernel: bool,
}

impl Sampler {
    /// The data pages of a thread's buffer.
    pub const PAGES: usize = 8;
    /// The first thread is usually the rank's, and gets more.
    pub const FIRST_PAGES: usize = 32;

    /// About how many threads can be sampled under this `RLIMIT_MEMLOCK` and perf's own allowance, both in bytes.
    pub fn threads_within(limit: u64, allowance: u64) -> u64 {
        let of_process = (Mapping::share_of(limit) + allowance) / Mapping::length(Self::PAGES) as u64;
        // Buffers shrink as the user's share runs out, and most then have two data pages.
        of_process.min(allowance::user_share().map_or(u64::MAX, |share| share / Mapping::length(2) as u64))
    }

    /// The size of the buffer's mapping.
    pub fn bytes(&self) -> usize {
        Mapping::length(self.claim.data_pages)
    }

    /// `data_pages` is a power of two. The buffer has fewer where the user's locked memory is short.
    pub fn open(tid: i32, data_pages: usize) -> Result<Self, Refusal> {
        let attributes = |config, user_only, period: u64| {
            let mut attributes = event::attributes(config, user_only);
            attributes.sample_period = period;
            attributes.sample_type = abi::PERF_SAMPLE_TIME.into();
            attributes.set_use_clockid(1);
            attributes.clockid = libc::CLOCK_MONOTONIC;
            attributes.set_sample_id_all(1);
            attributes
        };
        let (clock, user_only) = event::with_or_without_kernel(|user_only| {
            let mut attributes = attributes(TASK_CLOCK, user_only, SAMPLE_NS);
            attributes.sample_type |=
                u64::from(abi::PERF_SAMPLE_IP | if user_only { 0 } else { abi::PERF_SAMPLE_CALLCHAIN });
            attributes.set_exclude_callchain_user(1);
            attributes.sample_max_stack = if user_only { 0 } else { MAX_CHAIN };
            attributes.set_context_switch(1);
            event::open(&mut attributes, tid, None)
        })?;
        let claim = allowance::claim(data_pages)?;
        let buffer = Mapping::new(clock.as_fd(), claim.data_pages)?;
        let faults = event::open(&mut attributes(PAGE_FAULTS, user_only, FAULTS_PER_SAMPLE), tid, None)?;
        // SAFETY: both descriptors are events of one thread, on one clock.
        if unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(faults.as_raw_fd(), clock.as_raw_fd()) } != 0 {
            return Err(Refusal::Other { errno: std::io::Error::last_os_error().raw_os_error().unwrap_or(0) });
        }
        Ok(Self { buffer, _events: [clock, faults], claim, sees_kernel: !user_only })
    }

    /// Empties the buffer, and returns how full it was, in percent.
    pub fn drain(&self, visit: impl FnMut(Record)) -> u64 {
        let (page, data) = (self.buffer.page(), self.buffer.data());
        // Acquire and Release: as the kernel's documentation of `data_head` and `data_tail` asks.
        let (tail, head) = (page.data_tail.load(Ordering::Relaxed), page.data_head.load(Ordering::Acquire));
        parse(data, tail / 8..head / 8, visit);
        page.data_tail.store(head, Ordering::Release);
        head.wrapping_sub(tail).saturating_mul(100) / (8 * data.len() as u64)
    }
}

/// Reads the records in these words of a circular buffer.
pub fn parse(data: &[AtomicU64], words: std::ops::Range<u64>, mut visit: impl FnMut(Record)) {
    let mut at = words.start;
    while at < words.end {
        let word = |index: u64| data[((at + index) % data.len() as u64) as usize].load(Ordering::Relaxed);
        let (kind, misc, length) = (word(0) as u32, u32::from((word(0) >> 32) as u16), (word(0) >> 48) / 8);
        let is_kernel = misc & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL;
        match kind {
            // Only the clock's samples have an address before their time.
            abi::PERF_RECORD_SAMPLE if length == 2 => visit(Record::Faults(word(1) as i64)),
            abi::PERF_RECORD_SAMPLE if is_kernel => {
                let chain = (4..length).map(word).filter(|&address| address < abi::PERF_CONTEXT_MAX);
                visit(Record::Kernel(word(2) as i64, chain.collect()));
            }
            abi::PERF_RECORD_SAMPLE => visit(Record::User(word(2) as i64, word(1))),
            abi::PERF_RECORD_SWITCH if misc & abi::PERF_RECORD_MISC_SWITCH_OUT == 0 => {
                visit(Record::SwitchedIn(word(1) as i64))
            }
            abi::PERF_RECORD_SWITCH => {
                visit(Record::SwitchedOut {
                    ns: word(1) as i64,
                    preempted: misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
                });
            }
            abi::PERF_RECORD_LOST => visit(Record::Lost(word(2))),
            _ => {}
        }
        at += length.max(1);
    }
    // The kernel tells of a loss only when it next has room.
    if words.end.saturating_sub(words.start) + MAX_RECORD_WORDS as u64 >= data.len() as u64 {
        visit(Record::Lost(0));
    }
}
