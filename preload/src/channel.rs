//! The memory that one thread shares with the flusher.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use ranktrace_digest::rings::{AWAITED_AT, AWAITED_WORDS, CELLS_AT, Front, Gauge, Geometry};
use ranktrace_schema::ring::{Cell, Ring};

use crate::arch::PAGE;
use crate::recorder::Recorder;
use crate::resources::Spent;
use crate::{arena, shared_memory};

/// On cache lines of its own: the thread counts in it.
#[repr(align(64))]
pub struct Channel {
    /// The start of a mapping that is laid out as a place in the file of rings.
    pub front: &'static Front,
    geometry: Geometry,
    /// Which place of that file it is, if any.
    pub place: Option<u32>,
    /// How many bytes may be touched, from the mapping's start and from its first cell. Only the thread uses them.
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
        let private = Geometry { places: 1, slots: arena::sizes().ring_slots };
        let geometry = recorder.ring_file.as_ref().map_or(private, |file| file.geometry);
        let claimed = recorder.ring_file.as_ref().and_then(|file| file.claim());
        let address =
            claimed.map(|(_, address)| address).or_else(|| Some(arena::map(geometry.place_bytes())? as usize))?;
        let is_shared = claimed.is_some() && shared_memory::allocate(address..address + PAGE);
        if claimed.is_some() && !is_shared {
            shared_memory::warn_once(rustix::io::Errno::NOSPC);
            // SAFETY: the place is new.
            unsafe { shared_memory::make_private(address..address + geometry.place_bytes()) }.then_some(())?;
        }
        // SAFETY: the page is aligned, zeroed and allocated, and stays until `destroy`.
        let front = unsafe { &*(address as *const Front) };
        let allocated = if is_shared { [PAGE as u64, 0] } else { [u64::MAX; 2] };
        front.serial.set(if is_shared { recorder.next_serial() } else { 0 });
        Some(Box::leak(Box::new(Self {
            front,
            geometry,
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

    fn mapping(&self) -> Range<usize> {
        let start = &raw const *self.front as usize;
        start..start + self.geometry.place_bytes()
    }

    /// Readies so many bytes of the front's part (0) or the cells' (1). If shared memory is full, the rest of the
    /// mapping becomes private. Returns whether they may be touched.
    #[cold]
    fn allocate(&self, part: usize, bytes: usize) -> bool {
        let Range { start, end } = self.mapping();
        let parts = [start..start + CELLS_AT, start + CELLS_AT..end];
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
        if bytes <= CELLS_AT && (bytes as u64 <= self.allocated[0].get() || self.allocate(0, bytes)) {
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
        self.awaited()[1].set(handle);
        self.awaited()[0].set(1);
    }

    /// Only the first, and as many more as that says, may be touched.
    #[inline(always)]
    pub fn awaited(&self) -> &'static [Gauge] {
        // SAFETY: the mapping has them.
        unsafe { std::slice::from_raw_parts((self.mapping().start + AWAITED_AT) as *const Gauge, AWAITED_WORDS) }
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
        self.geometry.slots.into()
    }

    pub fn ring(&self) -> Ring<'static> {
        let first = (self.mapping().start + CELLS_AT) as *const Cell;
        // SAFETY: the mapping has so many cells.
        let cells = unsafe { std::slice::from_raw_parts(first, self.capacity() as usize) };
        Ring { positions: &self.front.positions, cells }
    }

    /// In the child of a `fork`, where a hook that a signal interrupted may yet write to its parent's ring.
    pub fn leave_to_parent(&self) {
        // SAFETY: the child records nothing more in it.
        unsafe { shared_memory::make_private(self.mapping()) };
    }

    /// # Safety
    /// Neither side uses the channel again.
    pub unsafe fn destroy(&'static self) {
        // SAFETY: this is the mapping that `new` made.
        unsafe { arena::unmap(self.mapping().start as *mut u8, self.mapping().len()) };
        // SAFETY: and this is its box.
        drop(unsafe { Box::from_raw(&raw const *self as *mut Self) });
    }
}
