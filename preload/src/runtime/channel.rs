//! The memory that one thread shares with the flusher.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use ranktrace_ring::file::{AWAITED_AT, CELLS_AT, Front, Gauge};
use ranktrace_ring::ring::{Cell, Ring};

use crate::arch::PAGE;
use crate::runtime::recorder::Recorder;
use crate::runtime::resources::Spent;
use crate::runtime::{address_space, arena, shared_memory};

/// How much a thread maps of the two parts of a place.
pub struct Size {
    front_bytes: usize,
    /// A power of two.
    pub slots: u32,
}

impl Size {
    /// With at most so many slots, and fewer where address space is short.
    pub fn affordable(most_slots: u32) -> Self {
        /// A ring takes at most this part of what is spare.
        const PART: usize = 16;
        const LEAST_SLOTS: usize = 256;
        let bytes = address_space::spare() / PART;
        let slots = 1 << (bytes / size_of::<Cell>()).clamp(LEAST_SLOTS, u32::MAX as usize).ilog2();
        Self {
            front_bytes: (bytes / 4).clamp(PAGE, CELLS_AT) / PAGE * PAGE,
            slots: most_slots.min(arena::sizes().ring_slots).min(slots),
        }
    }

    fn cell_bytes(&self) -> usize {
        (self.slots as usize * size_of::<Cell>()).next_multiple_of(PAGE)
    }
}

/// On cache lines of its own: the thread counts in it.
#[repr(align(64))]
pub struct Channel {
    /// At the start of the first part.
    pub front: &'static Front,
    /// The addresses of the front with the awaited requests, and of the cells.
    parts: [Range<usize>; 2],
    slots: u32,
    /// Which place of the file of rings it is, if any.
    pub place: Option<u32>,
    /// How many bytes of each part may be touched. Only the thread uses them.
    allocated: [Gauge; 2],
    pub tid: i32,
    pub uncontended_locks: Gauge,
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
    pub fn new(tid: i32, recorder: &Recorder) -> Option<&'static Self> {
        let file = recorder.ring_file.as_ref();
        let size = Size::affordable(file.map_or(u32::MAX, |file| file.geometry.slots));
        let claimed = file.and_then(|file| file.claim());
        let (start, cells) = match &claimed {
            Some((_, place)) => (place.start, place.start + CELLS_AT),
            None => address_space::map(size.front_bytes + size.cell_bytes()).map(|at| (at, at + size.front_bytes))?,
        };
        let parts = [start..start + size.front_bytes, cells..cells + size.cell_bytes()];
        if let Some((_, place)) = &claimed {
            for rest in [parts[0].end..cells, parts[1].end..place.end] {
                // SAFETY: the place is new, and these are the pages that its parts leave over.
                unsafe { address_space::unmap(rest) };
            }
        }
        let is_shared = claimed.is_some() && shared_memory::allocate(start..start + PAGE);
        if claimed.is_some() && !is_shared {
            shared_memory::warn_once(rustix::io::Errno::NOSPC);
            // SAFETY: the place is new.
            parts.iter().all(|part| unsafe { shared_memory::make_private(part.clone()) }).then_some(())?;
        }
        // SAFETY: the page is aligned, zeroed and allocated, and stays until `destroy`.
        let front = unsafe { &*(start as *const Front) };
        let allocated = if is_shared { [PAGE as u64, 0] } else { [u64::MAX; 2] };
        front.slots.set(size.slots.into());
        front.serial.set(if is_shared { recorder.next_serial() } else { 0 });
        Some(Box::leak(Box::new(Self {
            front,
            parts,
            slots: size.slots,
            place: claimed.map(|(place, _)| place),
            allocated: allocated.map(|bytes| Gauge(bytes.into())),
            tid,
            uncontended_locks: Gauge::default(),
            spent: Default::default(),
            excused: Default::default(),
            meter_failed: Gauge::default(),
            closed: AtomicBool::new(false),
        })))
    }

    /// Readies so many bytes of the front's part (0) or the cells' (1). If shared memory is full, the rest of the
    /// mapping becomes private. Returns whether they may be touched.
    #[cold]
    fn allocate(&self, part: usize, bytes: usize) -> bool {
        let parts = &self.parts;
        let rest = |part: usize| parts[part].start + self.allocated[part].get() as usize..parts[part].end;
        let bytes = bytes.next_multiple_of(PAGE);
        if shared_memory::allocate(rest(part).start..parts[part].start + bytes) {
            self.allocated[part].set(bytes as u64);
            return true;
        }
        shared_memory::warn_once(rustix::io::Errno::NOSPC);
        self.front.serial.set(0);
        // SAFETY: these pages have never been touched.
        let is_private = [0, 1].into_iter().all(|part| unsafe { shared_memory::make_private(rest(part)) });
        self.allocated.iter().filter(|_| is_private).for_each(|allocated| allocated.set(u64::MAX));
        is_private
    }

    /// For the thread, before it has pushed so many slots in all. Returns whether it may.
    pub fn allocate_cells(&self, slots: u64) -> bool {
        let bytes = slots.min(self.capacity()) * size_of::<Cell>() as u64;
        bytes <= self.allocated[1].get() || self.allocate(1, bytes as usize)
    }

    /// For the thread, before it enters a wait for these requests.
    #[inline(always)]
    pub fn tell_awaited(&self, handles: &[u64], null: u64) {
        let (bytes, awaited) = (AWAITED_AT + 8 * (1 + handles.len()), self.awaited());
        if bytes <= self.parts[0].len() && (bytes as u64 <= self.allocated[0].get() || self.allocate(0, bytes)) {
            for (word, &handle) in awaited[1..].iter().zip(handles) {
                word.set(if handle == null { 0 } else { handle });
            }
            awaited[0].set(handles.len() as u64);
        } else {
            awaited[0].set(u64::MAX);
        }
    }

    /// The same for one, with 0 for a null one. The first page has room for it.
    #[inline(always)]
    pub fn tell_one_awaited(&self, handle: u64) {
        const { assert!(AWAITED_AT + 16 <= PAGE) };
        self.awaited_words(2)[1].set(handle);
        self.awaited_words(2)[0].set(1);
    }

    /// Only the first, and as many more as that says, may be touched.
    #[inline(always)]
    pub fn awaited(&self) -> &'static [Gauge] {
        self.awaited_words((self.parts[0].end - self.parts[0].start - AWAITED_AT) / 8)
    }

    #[inline(always)]
    fn awaited_words(&self, count: usize) -> &'static [Gauge] {
        // SAFETY: both callers ask for no more than the first part has.
        unsafe { std::slice::from_raw_parts((self.parts[0].start + AWAITED_AT) as *const Gauge, count) }
    }

    pub fn close(&self) {
        // Release: pairs with the Acquire in `is_closed`, so that the flusher sees the last slot before it frees the
        // ring.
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
        self.slots.into()
    }

    pub fn ring(&self) -> Ring<'static> {
        let first = self.parts[1].start as *const Cell;
        // SAFETY: the mapping has so many cells.
        let cells = unsafe { std::slice::from_raw_parts(first, self.capacity() as usize) };
        Ring { positions: &self.front.positions, cells }
    }

    /// In the child of a `fork`, where a hook that a signal interrupted may yet write to its parent's ring.
    pub fn leave_to_parent(&self) {
        for part in self.parts.clone() {
            // SAFETY: the child records nothing more in it.
            unsafe { shared_memory::make_private(part) };
        }
    }

    /// # Safety
    /// Neither side uses the channel again.
    pub unsafe fn destroy(channel: *const Self) {
        // SAFETY: `new` made the box.
        let channel = unsafe { Box::from_raw(channel.cast_mut()) };
        for part in channel.parts {
            // SAFETY: and it mapped the parts.
            unsafe { address_space::unmap(part) };
        }
    }
}
