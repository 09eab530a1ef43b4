//! The memory that one thread shares with the flusher, and the bell by which threads wake one another.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use ranktrace_schema::ring::{Cell, Positions, Ring};
use ranktrace_schema::slot::Slot;
use rustix::thread::futex;

use crate::arena;
use crate::resources::Spent;

/// A counter that can be waited on. Raw futex calls: they leave `errno` alone and are no cancellation points.
#[derive(Default)]
pub struct Bell(AtomicU32);

impl Bell {
    pub fn rings(&self) -> u32 {
        // Acquire: pairs with the Release in `ring`, so the waiter sees what was done before.
        self.0.load(Ordering::Acquire)
    }

    pub fn ring(&self) {
        // Release: pairs with the Acquire in `rings`.
        self.0.fetch_add(1, Ordering::Release);
        let _ = futex::wake(&self.0, futex::Flags::PRIVATE, i32::MAX as u32);
    }

    /// Returns once the bell has rung more than `rings` times, after `limit`, or early for a signal.
    pub fn wait(&self, rings: u32, limit: Duration) {
        let limit = futex::Timespec { tv_sec: limit.as_secs() as i64, tv_nsec: limit.subsec_nanos().into() };
        let _ = futex::wait(&self.0, futex::Flags::PRIVATE, rings, Some(&limit));
    }

    /// Waits until `done`, which is worth asking again whenever the bell rings, for at most `limit`.
    pub fn wait_until(&self, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
        let deadline = crate::clock::monotonic_ns() + limit.as_nanos() as i64;
        loop {
            let rings = self.rings();
            if done() {
                return true;
            }
            let Ok(left) = u64::try_from(deadline - crate::clock::monotonic_ns()) else { return false };
            self.wait(rings, Duration::from_nanos(left));
        }
    }
}

/// A number that one thread writes and the flusher may read at any time.
#[derive(Default)]
pub struct Gauge(AtomicU64);

impl Gauge {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Not an atomic addition, which would cost more than the lock that is being counted.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// The failed polls of one site in the current run.
pub struct PollCount {
    pub site: Gauge,
    pub count: Gauge,
    pub inside: Gauge,
}

/// The start of a mapping whose rest is the ring's cells. All zeros is its first state.
#[repr(C)]
pub struct Channel {
    positions: Positions,
    slots: Gauge,
    pub uncontended_locks: Gauge,
    /// Events dropped since the last `Lost` slot.
    pub lost: Gauge,
    /// The run of failed polls is kept here so that the flusher can end it if the thread never does.
    pub polls: [PollCount; 16],
    /// How many of `polls` are in use; 0 outside a run.
    pub poll_sites: Gauge,
    /// When the run's last poll returned.
    pub polled_until: Gauge,
    tid: Gauge,
    /// What the thread had spent when it began to read its own counters, or else when it ended: its CPU time, 0 until
    /// then, and its minor and major faults.
    spent: [Gauge; 3],
    /// When the thread's last two waits for a flush began and ended, on the monotonic clock, the latest first. That
    /// time off the core is the tracer's. The wait at exit may begin before that of `MPI_Finalize` has been digested.
    pub excused: [[Gauge; 2]; 2],
    /// Not 0 once the thread can no longer read its own counters.
    pub meter_failed: Gauge,
    /// Set by the thread as its last use of the channel.
    closed: AtomicBool,
}

impl Channel {
    fn length(slots: usize) -> usize {
        size_of::<Self>() + slots * size_of::<Cell>()
    }

    pub fn new(tid: i32) -> Option<&'static Self> {
        let slots = arena::sizes().ring_slots;
        // SAFETY: the pages are aligned and zeroed, and stay until `destroy`.
        let channel = unsafe { &*arena::map(Self::length(slots))?.cast::<Self>() };
        channel.slots.set(slots as u64);
        channel.tid.set(tid as u64);
        Some(channel)
    }

    pub fn tid(&self) -> i32 {
        self.tid.get() as i32
    }

    pub fn close(&self) {
        // Release: pairs with the Acquire in `is_closed`, so that the flusher sees the last slot before it frees the ring.
        self.closed.store(true, Ordering::Release);
    }

    pub fn is_closed(&self) -> bool {
        // Acquire: pairs with the Release in `close`.
        self.closed.load(Ordering::Acquire)
    }

    /// For the thread itself. Only the first time counts.
    pub fn tell_spent(&self) {
        if self.spent().is_none() {
            let Spent { cpu_ns, minor_faults, major_faults } = Spent::by_this_thread();
            self.spent[1].set(minor_faults);
            self.spent[2].set(major_faults);
            // Release: pairs with the Acquire in `spent`.
            self.spent[0].0.store(cpu_ns.max(1), Ordering::Release);
        }
    }

    pub fn spent(&self) -> Option<Spent> {
        // Acquire: pairs with the Release in `tell_spent`.
        let cpu_ns = Some(self.spent[0].0.load(Ordering::Acquire)).filter(|&ns| ns != 0)?;
        Some(Spent { cpu_ns, minor_faults: self.spent[1].get(), major_faults: self.spent[2].get() })
    }

    pub fn capacity(&self) -> u64 {
        self.slots.get()
    }

    pub fn ring(&'static self) -> Ring<'static> {
        let first = (&raw const *self as usize + size_of::<Self>()) as *const Cell;
        // SAFETY: `new` mapped so many cells after the channel.
        let cells = unsafe { std::slice::from_raw_parts(first, self.capacity() as usize) };
        Ring { positions: &self.positions, cells }
    }

    /// The slots that end the run of failed polls.
    pub fn end_of_polls(&self) -> impl Iterator<Item = Slot> {
        let counts = self.polls.iter().take(self.poll_sites.get() as usize).map(|poll| Slot::Polled {
            site: poll.site.get() as u32,
            count: poll.count.get() as u32,
            inside: poll.inside.get(),
        });
        let exit = ranktrace_schema::slot::Exit::Returned;
        counts.chain([Slot::Leave { exit, ticks: self.polled_until.get(), handle: 0 }])
    }

    /// # Safety
    /// Neither side uses the channel again.
    pub unsafe fn destroy(&'static self) {
        // SAFETY: this is the mapping that `new` made.
        unsafe { arena::unmap(&raw const *self as *mut u8, Self::length(self.capacity() as usize)) };
    }
}
