//! One thread's samples, page faults and context switches, which the kernel writes to a buffer at no cost to the hooks.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use perf_event_open_sys::bindings as abi;
use ranktrace_model::memory::FAULTS_PER_STACK;
use ranktrace_model::usage::{FAULTS_PER_SAMPLE, Refusal, SAMPLE_NS};

pub use crate::buffer::UserState;
use crate::buffer::{self, Buffer, Entry, USER_WORDS};
use crate::mapping::{Mapping, page_size};
use crate::names::{PAGE_FAULTS, TASK_CLOCK};
use crate::{allowance, event};

const MAX_CHAIN: u16 = 64;
/// The largest record is a sample with a chain of `MAX_CHAIN` addresses. This leaves out its copy of the stack.
const MAX_RECORD_WORDS: usize = MAX_CHAIN as usize + 16;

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
    buffer: Buffer,
    clock: OwnedFd,
    _faults: [OwnedFd; 2],
    pub layout: Layout,
}

impl Sampler {
    /// A buffer has room for about this many copies of the stack.
    pub const COPIES: usize = 32;

    /// The data pages for a process's thread with this number. The first is usually the rank's. A larger buffer takes
    /// larger copies of the stack.
    pub fn pages_for(thread: u32) -> usize {
        const USUAL_BYTES: usize = 32 << 10;
        (USUAL_BYTES * [8, 2, 2, 2].get(thread as usize).unwrap_or(&1)).div_ceil(page_size())
    }

    /// About how many threads can be sampled under this `RLIMIT_MEMLOCK` and perf's own allowance, both in bytes.
    pub fn threads_within(limit: u64, allowance: u64) -> u64 {
        let of_process = (Mapping::share_of(limit) + allowance) / Mapping::length(Self::pages_for(u32::MAX)) as u64;
        // Buffers shrink as the user's share runs out, and most then have two data pages.
        of_process.min(allowance::user_share().map_or(u64::MAX, |share| share / Mapping::length(2) as u64))
    }

    /// The size of the buffer's mapping.
    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }

    /// `data_pages` is a power of two. The buffer has fewer where the user's locked memory is short. If the sampler
    /// `wakes`, its descriptor becomes readable with each sample.
    pub fn open(tid: i32, data_pages: usize, wakes: bool) -> Result<Self, Refusal> {
        let attributes = |config, user_only, period: u64| {
            let mut attributes = event::attributes(config, user_only);
            buffer::sample_every(&mut attributes, period);
            attributes
        };
        let claim = allowance::claim(data_pages)?;
        let stack_bytes = (Mapping::length(claim.data_pages) - Mapping::length(0)) / Self::COPIES;
        let stack_bytes = stack_bytes.min(8 << 10);
        let (clock, user_only) = event::with_or_without_kernel(|user_only| {
            let mut attributes = attributes(TASK_CLOCK, user_only, SAMPLE_NS);
            buffer::sample_stack(&mut attributes, stack_bytes);
            attributes.sample_type |= u64::from(if user_only { 0 } else { abi::PERF_SAMPLE_CALLCHAIN });

            attributes.set_exclude_callchain_user(1);
            attributes.sample_max_stack = if user_only { 0 } else { MAX_CHAIN };
            attributes.set_context_switch(1);
            attributes.wakeup_events = wakes.into();
            event::open(&mut attributes, tid, None)
        })?;
        let buffer = Buffer::new(clock.as_fd(), claim)?;
        let layout = Layout { sees_kernel: !user_only, stack_bytes };
        let mut with_stack = attributes(PAGE_FAULTS, user_only, FAULTS_PER_STACK);
        buffer::sample_stack(&mut with_stack, 8 * layout.fault_stack_words() as usize);
        with_stack.wakeup_events = wakes.into();
        let open_beside = |mut attributes| {
            let faults = event::open(&mut attributes, tid, None)?;
            buffer::share(faults.as_fd(), clock.as_fd()).map(|()| faults)
        };
        let faults = [open_beside(attributes(PAGE_FAULTS, user_only, FAULTS_PER_SAMPLE))?, open_beside(with_stack)?];
        Ok(Self { buffer, clock, _faults: faults, layout })
    }

    /// Samples the thread whenever it has run for `ns`. Returns whether the kernel has agreed.
    pub fn set_period(&self, ns: u64) -> bool {
        buffer::set_period(self.clock.as_fd(), ns)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.clock.as_fd()
    }

    /// Empties the buffer, and returns how full it was, in percent.
    pub fn drain<S>(&self, locate: impl FnMut(UserState) -> S, visit: impl FnMut(Record<S>)) -> u64 {
        self.buffer.drain(|data, words| {
            let percent = words.end.wrapping_sub(words.start).saturating_mul(100) / data.len() as u64;
            parse(data, words, self.layout, locate, visit);
            percent
        })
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
    let mut stack = Vec::new();
    for entry @ Entry { kind, misc, length, .. } in Entry::all(data, words.clone()) {
        let word = |index| entry.word(index);
        let is_kernel = misc & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL;
        match kind {
            // Most samples of page faults have nothing but their time.
            abi::PERF_RECORD_SAMPLE if length == 2 => visit(Record::Faults(word(1) as i64)),
            abi::PERF_RECORD_SAMPLE => {
                // The others have no chain, and a smaller copy of the stack.
                let words = layout.fault_stack_words();
                let is_fault = words != 0 && length == 2 + USER_WORDS + words && word(USER_WORDS) == 8 * words;
                let chain = if layout.sees_kernel && !is_fault { 3..3 + word(2).min(length) } else { 2..2 };
                let user = entry.user_state(chain.end, &mut stack).map(&mut locate);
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
    }
    // The kernel tells of a loss only when it next has room.
    if words.end.saturating_sub(words.start) + (MAX_RECORD_WORDS + layout.stack_bytes / 8) as u64 >= data.len() as u64 {
        visit(Record::Lost(0));
    }
}
