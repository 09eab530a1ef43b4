//! The memory that one thread shares with the flusher.

use std::sync::atomic::{AtomicBool, Ordering, fence};

use once_cell::race::OnceBox;
use ranktrace_ring::file::{AWAITED_AT, RingHeader, SharedWord};
use ranktrace_ring::ring::{Cell, Ring};
use ranktrace_ring::slot::{Slot, tag};

use crate::runtime::clock;
use crate::runtime::held_locks::HeldLocks;
use crate::runtime::recorder::Recorder;
use crate::runtime::resources::{self, Ending, Spent};
use crate::runtime::ring_memory::RingMemory;
use crate::runtime::shared_memory::{self, RingFile};

/// It has cache lines of its own, since its thread counts every uncontended lock in it.
#[repr(align(64))]
pub struct Channel {
    pub header: &'static RingHeader,
    memory: RingMemory,
    pub tid: i32,
    pub pthread: u64,
    /// The thread's CPU time and its [ticks](resources::ticks_ns) when it began to be recorded.
    pub cpu_ns_before: i64,
    pub ticks_ns_before: [u64; 2],
    /// How long it had waited for its first core, if its creation was seen.
    pub first_wait_ns: i64,
    pub ending: OnceBox<Ending>,
    pub uncontended_locks: SharedWord,
    pub held_locks: HeldLocks,
    /// What the thread had spent when it began to read its own counters, or else when it ended: its CPU time, 0 until
    /// then, and its minor and major faults.
    spent: [SharedWord; 3],
    /// When the thread's last two waits for a flush began and ended, on the monotonic clock, the latest first. That
    /// time off the core is the tracer's. The wait at exit may begin before that of `MPI_Finalize` has been collected.
    flush_waits: [[SharedWord; 2]; 2],
    /// Not 0 once the thread can no longer read its own counters.
    pub meter_failed: SharedWord,
    /// Set by the thread as its last use of the channel.
    closed: AtomicBool,
}

impl Channel {
    pub fn new(tid: i32, first_wait_ns: i64, recorder: &Recorder) -> Option<&'static Self> {
        let file = recorder.ring_file.as_ref();
        let memory = recorder.spare_rings.take().or_else(|| RingMemory::new(file))?;
        let header = memory.header();
        header.slots.set(memory.slots.into());
        header.serial.set(file.filter(|_| memory.is_shared()).map_or(0, RingFile::next_serial));
        Some(Box::leak(Box::new(Self {
            header,
            memory,
            tid,
            // SAFETY: has no preconditions.
            pthread: unsafe { libc::pthread_self() },
            cpu_ns_before: clock::read(libc::CLOCK_THREAD_CPUTIME_ID),
            ticks_ns_before: resources::ticks_ns(0),
            first_wait_ns,
            ending: OnceBox::new(),
            uncontended_locks: SharedWord::default(),
            held_locks: HeldLocks::default(),
            spent: Default::default(),
            flush_waits: Default::default(),
            meter_failed: SharedWord::default(),
            closed: AtomicBool::new(false),
        })))
    }

    /// Readies the cells for the thread's first `slots` slots. Returns whether it may push them.
    pub fn allocate_cells(&self, slots: u64) -> bool {
        let bytes = slots.min(self.capacity()) * size_of::<Cell>() as u64;
        self.memory.make_ready(1, bytes as usize)
    }

    /// Tells the flusher which requests the thread is about to wait for. The handle `null` stands for no request.
    #[inline(always)]
    pub fn publish_awaited(&self, handles: &[u64], null: u64) {
        // The flusher reads the list, and then checks that the ring has not moved on, as under a seqlock.
        // Release: pairs with the flusher's Acquire fence. If it sees the new list, it sees the last wait's end too.
        fence(Ordering::Release);
        let (bytes, awaited) = (AWAITED_AT + 8 * (1 + handles.len()), self.awaited());
        if bytes <= self.memory.parts[0].len() && self.memory.make_ready(0, bytes) {
            for (word, &handle) in awaited[1..].iter().zip(handles) {
                word.set(if handle == null { 0 } else { handle });
            }
            awaited[0].set(handles.len() as u64);
        } else {
            awaited[0].set(u64::MAX);
        }
    }

    /// As [`Channel::publish_awaited`], for one request, or 0 for a null one. The first page has room for it.
    #[inline(always)]
    pub fn publish_one_awaited(&self, handle: u64) {
        const { assert!(AWAITED_AT + 16 <= crate::arch::LEAST_PAGE) };
        // Release: pairs with the flusher's Acquire fence, as in `publish_awaited`.
        fence(Ordering::Release);
        self.awaited_words(2)[1].set(handle);
        self.awaited_words(2)[0].set(1);
    }

    /// The number of awaited requests, and then their handles. The words after those may have no memory behind them.
    #[inline(always)]
    pub fn awaited(&self) -> &'static [SharedWord] {
        self.awaited_words((self.memory.parts[0].end - self.memory.parts[0].start - AWAITED_AT) / 8)
    }

    #[inline(always)]
    fn awaited_words(&self, count: usize) -> &'static [SharedWord] {
        // SAFETY: both callers ask for no more than the first part has.
        unsafe { std::slice::from_raw_parts((self.memory.parts[0].start + AWAITED_AT) as *const SharedWord, count) }
    }

    pub fn begin_flush_wait(&self) {
        let [latest, earlier] = &self.flush_waits;
        earlier.iter().zip(latest).for_each(|(earlier, latest)| earlier.set(latest.get()));
        latest[0].set(clock::monotonic_ns() as u64);
        latest[1].set(u64::MAX);
    }

    pub fn end_flush_wait(&self) {
        self.flush_waits[0][1].set(clock::monotonic_ns() as u64);
    }

    /// Whether the thread was waiting for a flush at `ns` on the monotonic clock.
    pub fn was_in_flush_wait(&self, ns: i64) -> bool {
        self.flush_waits.iter().any(|[from, until]| (from.get()..until.get()).contains(&(ns as u64)))
    }

    /// The thread's last use of the channel.
    pub fn close(&self) {
        self.ending.get_or_init(|| Box::new(Ending::of_this_thread()));
        // Release: pairs with the Acquire in `is_closed`, so that the flusher sees the last slot before it frees the
        // ring.
        self.closed.store(true, Ordering::Release);
    }

    pub fn is_closed(&self) -> bool {
        // Acquire: pairs with the Release in `close`.
        self.closed.load(Ordering::Acquire)
    }

    /// Tells the flusher what the calling thread has spent so far. Later calls change nothing.
    pub fn publish_spent(&self) {
        if self.spent().is_none() {
            let Spent { cpu_ns, minor_faults, major_faults } = Spent::by_this_thread();
            self.spent[1].set(minor_faults);
            self.spent[2].set(major_faults);
            // Release: pairs with the Acquire in `spent`.
            self.spent[0].0.store(cpu_ns.max(1), Ordering::Release);
        }
    }

    pub fn spent(&self) -> Option<Spent> {
        // Acquire: pairs with the Release in `publish_spent`.
        let cpu_ns = Some(self.spent[0].0.load(Ordering::Acquire)).filter(|&ns| ns != 0)?;
        Some(Spent { cpu_ns, minor_faults: self.spent[1].get(), major_faults: self.spent[2].get() })
    }

    /// How many slots the thread has written. `None` if the last of them begins a call, such as a wait for a lock.
    pub fn position_between_calls(&self) -> Option<u64> {
        let (ring, [written, _]) = (self.ring(), self.header.positions.words());
        // Acquire: pairs with the Release in `Producer::push`, before which the cell got its memory.
        let written = written.load(Ordering::Acquire);
        let latest = written.checked_sub(1).map(|position| ring.cell(position));
        latest.is_none_or(|cell| Slot::kind_in(cell) != tag::Enter).then_some(written)
    }

    pub fn capacity(&self) -> u64 {
        self.memory.slots.into()
    }

    pub fn ring(&self) -> Ring<'static> {
        let first = self.memory.parts[1].start as *const Cell;
        // SAFETY: `new` mapped the second part with room for all cells.
        let cells = unsafe { std::slice::from_raw_parts(first, self.capacity() as usize) };
        Ring { positions: &self.header.positions, cells }
    }

    /// Detaches the child of a `fork` from its parent's ring, to which a hook that a signal interrupted may yet write.
    pub fn leave_to_parent(&self) {
        for part in self.memory.parts.clone() {
            // SAFETY: the child records nothing more in it.
            unsafe { shared_memory::make_private(part) };
        }
    }

    /// # Safety
    /// Neither side uses the channel again.
    pub unsafe fn into_memory(channel: *const Self) -> RingMemory {
        // SAFETY: `new` made the box.
        unsafe { Box::from_raw(channel.cast_mut()) }.memory
    }
}
