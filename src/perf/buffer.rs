//! The circular buffer to which the kernel writes an event's records.

use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use ranktrace_model::usage::Refusal;

use crate::allowance::Claim;
use crate::arch::{self, Registers, SAMPLED_REGISTERS};
use crate::mapping::Mapping;

/// The words that a sample takes for a [`UserState`], beside the copy of the stack.
pub(crate) const USER_WORDS: u64 = 3 + SAMPLED_REGISTERS.count_ones() as u64;

/// The program's own state when a sample was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserState<'a> {
    /// The sample's time.
    pub ns: i64,
    pub registers: Registers,
    /// A copy of the stack from the stack pointer up.
    pub stack: &'a [u8],
}

/// Has an event take a sample at each `period`, which starts with its time on the monotonic clock.
pub(crate) fn sample_every(attributes: &mut perf_event_attr, period: u64) {
    attributes.sample_period = period;
    attributes.sample_type = abi::PERF_SAMPLE_TIME.into();
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.set_sample_id_all(1);
}

/// Has its samples end with a [`UserState`].
pub(crate) fn sample_stack(attributes: &mut perf_event_attr, stack_bytes: usize) {
    attributes.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
    (attributes.sample_regs_user, attributes.sample_stack_user) = (SAMPLED_REGISTERS, stack_bytes as u32);
}

/// Has an event write to the buffer of another of the same thread. Before Linux 6.2, a software event and a hardware
/// event cannot share one.
pub(crate) fn share(event: BorrowedFd, owner: BorrowedFd) -> Result<(), Refusal> {
    // SAFETY: this request takes a descriptor.
    match unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) } {
        0 => Ok(()),
        _ => Err(Refusal::Other { errno: std::io::Error::last_os_error().raw_os_error().unwrap_or(0) }),
    }
}

/// Returns whether the kernel has agreed.
pub(crate) fn set_period(event: BorrowedFd, mut period: u64) -> bool {
    // SAFETY: this request reads one number.
    unsafe { libc::ioctl(event.as_raw_fd(), abi::PERIOD as _, &raw mut period) == 0 }
}

pub(crate) struct Buffer {
    mapping: Mapping,
    claim: Claim,
}

impl Buffer {
    pub fn new(event: BorrowedFd, claim: Claim) -> Result<Self, Refusal> {
        Ok(Self { mapping: Mapping::new(event, claim.data_pages)?, claim })
    }

    /// The size of its mapping.
    pub fn bytes(&self) -> usize {
        Mapping::length(self.claim.data_pages)
    }

    /// Empties it. `read` is given all its words, and the range of those that are new.
    pub fn drain<T>(&self, read: impl FnOnce(&[AtomicU64], Range<u64>) -> T) -> T {
        let page = self.mapping.page();
        // Acquire and Release: as the kernel's documentation of `data_head` and `data_tail` asks.
        let (tail, head) = (page.data_tail.load(Ordering::Relaxed), page.data_head.load(Ordering::Acquire));
        let result = read(self.mapping.data(), tail / 8..head / 8);
        page.data_tail.store(head, Ordering::Release);
        result
    }
}

/// One record, where it lies in a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    data: &'a [AtomicU64],
    at: u64,
    pub kind: u32,
    pub misc: u32,
    /// In words, with the header.
    pub length: u64,
}

impl<'a> Entry<'a> {
    pub fn all(data: &'a [AtomicU64], words: Range<u64>) -> impl Iterator<Item = Self> {
        let entry = move |at: u64| {
            let header = (at < words.end).then(|| data[(at % data.len() as u64) as usize].load(Ordering::Relaxed))?;
            Some(Self {
                data,
                at,
                kind: header as u32,
                misc: u32::from((header >> 32) as u16),
                length: (header >> 48) / 8,
            })
        };
        std::iter::successors(entry(words.start), move |last| entry(last.at + last.length.max(1)))
    }

    fn place(&self, index: u64) -> usize {
        ((self.at + index) % self.data.len() as u64) as usize
    }

    pub fn word(&self, index: u64) -> u64 {
        self.data[self.place(index)].load(Ordering::Relaxed)
    }

    /// The state that starts at this word of a sample. `None` for a thread that is ending, which has no registers.
    pub fn user_state<'b>(&self, index: u64, stack: &'b mut Vec<[u8; 8]>) -> Option<UserState<'b>> {
        // The registers follow their ABI, unless that is none. The copy lies between its room and its true size.
        (self.word(index) != 0).then_some(())?;
        let copy = index + USER_WORDS - 1;
        let room = (self.word(copy - 1) / 8).min(self.length);
        let (start, count) = (self.place(copy), room.min(self.word(copy + room) / 8) as usize);
        stack.clear();
        for part in [&self.data[start..], &self.data[..start]] {
            let part = &part[..part.len().min(count - stack.len())];
            stack.extend(part.iter().map(|word| word.load(Ordering::Relaxed).to_ne_bytes()));
        }
        let registers = arch::registers(|at| self.word(index + 1 + at));
        Some(UserState { ns: self.word(1) as i64, registers, stack: stack.as_flattened() })
    }
}
