//! One thread's samples, page faults and context switches, which the kernel writes to a buffer at no cost to the hooks.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings as abi;
use ranktrace_model::memory::FAULTS_PER_STACK;
use ranktrace_model::usage::{FAULTS_PER_SAMPLE, Refusal, SAMPLE_NS};

use crate::allowance::{self, Claim};
use crate::event;
use crate::mapping::Mapping;
use crate::names::{PAGE_FAULTS, TASK_CLOCK};

const MAX_CHAIN: u16 = 64;
/// The largest record is a sample with a chain of `MAX_CHAIN` addresses. This leaves out its copy of the stack.
const MAX_RECORD_WORDS: usize = MAX_CHAIN as usize + 16;
/// The frame pointer, the stack pointer and the instruction pointer of x86-64, which a sample holds in this order.
const REGISTERS: u64 = 0b111 << 6;
/// A buffer has room for about this many copies of the stack.
const COPIES: usize = 32;

/// The program's own state when a sample was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserState<'a> {
    /// The sample's time.
    pub ns: i64,
    pub frame_pointer: u64,
    pub stack_pointer: u64,
    pub instruction: u64,
    /// A copy of the stack from the stack pointer up.
    pub stack: &'a [u8],
}

/// What a sampler's samples hold.
#[derive(Clone, Copy)]
pub struct Layout {
    /// Without privilege, no sample is taken while the thread is in the kernel, and none has a chain of the kernel's.
    pub sees_kernel: bool,
    pub stack_bytes: usize,
}

impl Layout {
    /// The words of the stack that a sample of a page fault copies. Faults come in bursts, so these copies are smaller.
    fn fault_stack_words(self) -> u64 {
        self.stack_bytes as u64 / 32
    }
}

/// A record of the kernel's, with its time in nanoseconds of the monotonic clock. `S` is what the reader has made of
/// a sample's [`UserState`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<S> {
    /// The thread was running the program's code.
    User(i64, S),
    /// It was in the kernel, by this chain of calls, innermost first.
    Kernel(i64, Vec<u64>, Option<S>),
    Faults(i64),
    /// It had a page fault here.
    Touch(i64, S),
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
    clock: OwnedFd,
    _faults: [OwnedFd; 2],
    claim: Claim,
    pub layout: Layout,
}

impl Sampler {
    /// The data pages of most threads' buffers.
    pub const PAGES: usize = 8;

    /// The data pages for a process's thread with this number. The first is usually the rank's. A larger buffer takes
    /// larger copies of the stack.
    pub fn pages_for(thread: u32) -> usize {
        Self::PAGES * [8, 2, 2, 2].get(thread as usize).unwrap_or(&1)
    }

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

    /// `data_pages` is a power of two. The buffer has fewer where the user's locked memory is short. If the sampler
    /// `wakes`, its descriptor becomes readable with each sample.
    pub fn open(tid: i32, data_pages: usize, wakes: bool) -> Result<Self, Refusal> {
        let attributes = |config, user_only, period: u64| {
            let mut attributes = event::attributes(config, user_only);
            attributes.sample_period = period;
            attributes.sample_type = abi::PERF_SAMPLE_TIME.into();
            attributes.set_use_clockid(1);
            attributes.clockid = libc::CLOCK_MONOTONIC;
            attributes.set_sample_id_all(1);
            attributes
        };
        let claim = allowance::claim(data_pages)?;
        let stack_bytes = (Mapping::length(claim.data_pages) - Mapping::length(0)) / COPIES;
        let stack_bytes = stack_bytes.min(8 << 10);
        let (clock, user_only) = event::with_or_without_kernel(|user_only| {
            let mut attributes = attributes(TASK_CLOCK, user_only, SAMPLE_NS);
            attributes.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
            attributes.sample_type |= u64::from(if user_only { 0 } else { abi::PERF_SAMPLE_CALLCHAIN });
            (attributes.sample_regs_user, attributes.sample_stack_user) = (REGISTERS, stack_bytes as u32);
            attributes.set_exclude_callchain_user(1);
            attributes.sample_max_stack = if user_only { 0 } else { MAX_CHAIN };
            attributes.set_context_switch(1);
            attributes.wakeup_events = wakes.into();
            event::open(&mut attributes, tid, None)
        })?;
        let buffer = Mapping::new(clock.as_fd(), claim.data_pages)?;
        let layout = Layout { sees_kernel: !user_only, stack_bytes };
        let mut with_stack = attributes(PAGE_FAULTS, user_only, FAULTS_PER_STACK);
        with_stack.sample_type |= u64::from(abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER);
        (with_stack.sample_regs_user, with_stack.sample_stack_user) =
            (REGISTERS, 8 * layout.fault_stack_words() as u32);
        with_stack.wakeup_events = wakes.into();
        let open_beside = |mut attributes| {
            let faults = event::open(&mut attributes, tid, None)?;
            // SAFETY: both descriptors are events of one thread, on one clock.
            match unsafe { perf_event_open_sys::ioctls::SET_OUTPUT(faults.as_raw_fd(), clock.as_raw_fd()) } {
                0 => Ok(faults),
                _ => Err(Refusal::Other { errno: std::io::Error::last_os_error().raw_os_error().unwrap_or(0) }),
            }
        };
        let faults = [open_beside(attributes(PAGE_FAULTS, user_only, FAULTS_PER_SAMPLE))?, open_beside(with_stack)?];
        Ok(Self { buffer, clock, _faults: faults, claim, layout })
    }

    /// Samples the thread whenever it has run for `ns`. Returns whether the kernel has agreed.
    pub fn set_period(&self, mut ns: u64) -> bool {
        // SAFETY: this request reads one number.
        unsafe { libc::ioctl(self.clock.as_raw_fd(), abi::PERIOD as _, &raw mut ns) == 0 }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.clock.as_fd()
    }

    /// Empties the buffer, and returns how full it was, in percent.
    pub fn drain<S>(&self, locate: impl FnMut(UserState) -> S, visit: impl FnMut(Record<S>)) -> u64 {
        let (page, data) = (self.buffer.page(), self.buffer.data());
        // Acquire and Release: as the kernel's documentation of `data_head` and `data_tail` asks.
        let (tail, head) = (page.data_tail.load(Ordering::Relaxed), page.data_head.load(Ordering::Acquire));
        parse(data, tail / 8..head / 8, self.layout, locate, visit);
        page.data_tail.store(head, Ordering::Release);
        head.wrapping_sub(tail).saturating_mul(100) / (8 * data.len() as u64)
    }
}

/// Reads the records in these words of a circular buffer.
pub fn parse<S>(
    data: &[AtomicU64],
    words: std::ops::Range<u64>,
    layout: Layout,
    mut locate: impl FnMut(UserState) -> S,
    mut visit: impl FnMut(Record<S>),
) {
    let (mut at, mut stack) = (words.start, Vec::new());
    while at < words.end {
        let word = |index: u64| data[((at + index) % data.len() as u64) as usize].load(Ordering::Relaxed);
        let (kind, misc, length) = (word(0) as u32, u32::from((word(0) >> 32) as u16), (word(0) >> 48) / 8);
        let is_kernel = misc & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL;
        match kind {
            // Most samples of page faults have nothing but their time.
            abi::PERF_RECORD_SAMPLE if length == 2 => visit(Record::Faults(word(1) as i64)),
            abi::PERF_RECORD_SAMPLE => {
                // The others have no chain, and a smaller copy of the stack.
                let words = layout.fault_stack_words();
                let is_fault = words != 0 && length == 8 + words && word(6) == 8 * words;
                let chain = if layout.sees_kernel && !is_fault { 3..3 + word(2).min(length) } else { 2..2 };
                // The registers follow their ABI, unless that is none. The copy lies between its room and its true
                // size.
                let user = (word(chain.end) != 0).then(|| {
                    let [frame_pointer, stack_pointer, instruction, room] = [1, 2, 3, 4].map(|at| word(chain.end + at));
                    let (copy, room) = (chain.end + 5, (room / 8).min(length));
                    let (start, count) =
                        (((at + copy) % data.len() as u64) as usize, room.min(word(copy + room) / 8) as usize);
                    stack.clear();
                    for part in [&data[start..], &data[..start]] {
                        let part = &part[..part.len().min(count - stack.len())];
                        stack.extend(part.iter().map(|word| word.load(Ordering::Relaxed).to_ne_bytes()));
                    }
                    let stack = stack.as_flattened();
                    locate(UserState { ns: word(1) as i64, frame_pointer, stack_pointer, instruction, stack })
                });
                let chain = chain.map(word).filter(|&address| address < abi::PERF_CONTEXT_MAX);
                visit(match user {
                    Some(user) if is_fault => Record::Touch(word(1) as i64, user),
                    Some(user) if !is_kernel => Record::User(word(1) as i64, user),
                    user => Record::Kernel(word(1) as i64, chain.collect(), user),
                });
            }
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
    if words.end.saturating_sub(words.start) + (MAX_RECORD_WORDS + layout.stack_bytes / 8) as u64 >= data.len() as u64 {
        visit(Record::Lost(0));
    }
}
