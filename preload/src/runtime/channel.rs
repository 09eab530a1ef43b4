//! The memory that one thread shares with the flusher.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence, fence};

use once_cell::race::OnceBox;
use ranktrace_ring::file::{AWAITED_AT, CELLS_AT, RingHeader, SharedWord};
use ranktrace_ring::ring::{Cell, Ring};

use crate::arch::page;
use crate::runtime::recorder::Recorder;
use crate::runtime::resources::{self, Ending, Spent};
use crate::runtime::shared_memory::{self, RingFile};
use crate::runtime::signals::Lock;
use crate::runtime::{address_space, arena, clock};

/// How much a thread maps of the two parts of its place in the file of rings: the header and the cells.
pub struct Size {
    header_bytes: usize,
    /// A power of two.
    pub slots: u32,
}

impl Size {
    /// A size with at most `most_slots` slots, and fewer where address space is short.
    pub fn affordable(most_slots: u32) -> Self {
        /// A ring takes at most a sixteenth of the spare address space.
        const PART: usize = 16;
        const LEAST_SLOTS: usize = 256;
        let bytes = address_space::spare() / PART;
        let slots = 1 << (bytes / size_of::<Cell>()).clamp(LEAST_SLOTS, u32::MAX as usize).ilog2();
        Self {
            header_bytes: (bytes / 4).clamp(page(), CELLS_AT) / page() * page(),
            slots: most_slots.min(arena::sizes().ring_slots).min(slots),
        }
    }

    fn cell_bytes(&self) -> usize {
        (self.slots as usize * size_of::<Cell>()).next_multiple_of(page())
    }
}

/// It has cache lines of its own, since its thread counts every uncontended lock in it.
#[repr(align(64))]
pub struct Channel {
    pub header: &'static RingHeader,
    /// The addresses of the two parts: the header with the awaited requests, and the cells.
    parts: [Range<usize>; 2],
    slots: u32,
    /// The number of its place in the file of rings. `None` if the ring is in private memory.
    pub place: Option<u32>,
    /// How many bytes of each part may be touched. Only the thread uses them.
    allocated: [SharedWord; 2],
    pub tid: i32,
    pub pthread: u64,
    /// The thread's CPU time and its [ticks](resources::ticks_ns) when it began to be recorded.
    pub cpu_ns_before: i64,
    pub ticks_ns_before: [u64; 2],
    /// How long it had waited for its first core, if its creation was seen.
    pub first_wait_ns: i64,
    pub ending: OnceBox<Ending>,
    pub uncontended_locks: SharedWord,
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

/// A ring's memory, as in the fields of [`Channel`].
struct Mapping {
    parts: [Range<usize>; 2],
    slots: u32,
    place: Option<u32>,
    allocated: [u64; 2],
}

impl Mapping {
    fn new(file: Option<&RingFile>) -> Option<Self> {
        let size = Size::affordable(file.map_or(u32::MAX, |file| file.geometry.slots));
        let claimed = file.and_then(|file| file.claim());
        let (start, cells) = match &claimed {
            Some((_, place)) => (place.start, place.start + CELLS_AT),
            None => address_space::map(size.header_bytes + size.cell_bytes()).map(|at| (at, at + size.header_bytes))?,
        };
        let parts = [start..start + size.header_bytes, cells..cells + size.cell_bytes()];
        if let Some((_, place)) = &claimed {
            for rest in [parts[0].end..cells, parts[1].end..place.end] {
                // SAFETY: the place is new, and these are the pages that its parts leave over.
                unsafe { address_space::unmap(rest) };
            }
        }
        let is_shared = claimed.is_some() && shared_memory::allocate(start..start + page());
        if claimed.is_some() && !is_shared {
            shared_memory::warn_once(rustix::io::Errno::NOSPC);
            // SAFETY: the place is new.
            parts.iter().all(|part| unsafe { shared_memory::make_private(part.clone()) }).then_some(())?;
        }
        let allocated = if is_shared { [page() as u64, 0] } else { [u64::MAX; 2] };
        Some(Self { parts, slots: size.slots, place: claimed.map(|(place, _)| place), allocated })
    }
}

/// The rings of short threads that have ended, which new threads take over. Mapping a ring and removing it again would
/// take longer than such a thread lives, and would hold up the others.
#[derive(Default)]
pub struct SpareRings(Lock<[Option<Mapping>; 32]>);

impl SpareRings {
    fn take(&self) -> Option<Mapping> {
        self.0.with(|spares| spares.iter_mut().find_map(Option::take))
    }

    /// Keeps the channel's ring if that has taken little memory, and address space is not short. The channel is then
    /// gone. Returns whether it did.
    ///
    /// # Safety
    /// Neither side uses the channel again, unless this returns false.
    pub unsafe fn keep(&self, channel: *const Channel) -> bool {
        const MOST_PAGES: u64 = 4;
        // SAFETY: it is still there.
        let Channel { header, parts, slots, place, allocated, .. } = unsafe { &*channel };
        let allocated = allocated.each_ref().map(SharedWord::get);
        let is_small = allocated[0] == page() as u64 && allocated[1] <= MOST_PAGES * page() as u64;
        let is_kept = is_small
            && address_space::target() == usize::MAX
            && self.0.with(|spares| {
                let Some(spare) = spares.iter_mut().find(|spare| spare.is_none()) else { return false };
                // From here on, the reader of a dead process takes the place for a free one.
                header.serial.set(0);
                compiler_fence(Ordering::SeqCst);
                // SAFETY: the page is allocated, and all zeros is a header's first state.
                unsafe { std::ptr::write_bytes(parts[0].start as *mut u8, 0, page()) };
                *spare = Some(Mapping { parts: parts.clone(), slots: *slots, place: *place, allocated });
                true
            });
        if is_kept {
            // SAFETY: `Channel::new` made the box.
            drop(unsafe { Box::from_raw(channel.cast_mut()) });
        }
        is_kept
    }
}

impl Channel {
    pub fn new(tid: i32, first_wait_ns: i64, recorder: &Recorder) -> Option<&'static Self> {
        let file = recorder.ring_file.as_ref();
        let Mapping { parts, slots, place, allocated } = recorder.spare_rings.take().or_else(|| Mapping::new(file))?;
        // SAFETY: the page is aligned, zeroed and allocated, and stays as long as the channel.
        let header = unsafe { &*(parts[0].start as *const RingHeader) };
        header.slots.set(slots.into());
        header.serial.set(file.filter(|_| allocated[0] != u64::MAX).map_or(0, RingFile::next_serial));
        Some(Box::leak(Box::new(Self {
            header,
            parts,
            slots,
            place,
            allocated: allocated.map(|bytes| SharedWord(bytes.into())),
            tid,
            // SAFETY: has no preconditions.
            pthread: unsafe { libc::pthread_self() },
            cpu_ns_before: clock::read(libc::CLOCK_THREAD_CPUTIME_ID),
            ticks_ns_before: resources::ticks_ns(0),
            first_wait_ns,
            ending: OnceBox::new(),
            uncontended_locks: SharedWord::default(),
            spent: Default::default(),
            flush_waits: Default::default(),
            meter_failed: SharedWord::default(),
            closed: AtomicBool::new(false),
        })))
    }

    /// Readies the first `bytes` of the header's part (0) or the cells' (1). If shared memory is full, the rest of the
    /// mapping becomes private. Returns whether they may be touched.
    #[cold]
    fn allocate(&self, part: usize, bytes: usize) -> bool {
        let parts = &self.parts;
        let rest = |part: usize| parts[part].start + self.allocated[part].get() as usize..parts[part].end;
        let bytes = bytes.next_multiple_of(page());
        if shared_memory::allocate(rest(part).start..parts[part].start + bytes) {
            self.allocated[part].set(bytes as u64);
            return true;
        }
        shared_memory::warn_once(rustix::io::Errno::NOSPC);
        self.header.serial.set(0);
        // SAFETY: these pages have never been touched.
        let is_private = [0, 1].into_iter().all(|part| unsafe { shared_memory::make_private(rest(part)) });
        self.allocated.iter().filter(|_| is_private).for_each(|allocated| allocated.set(u64::MAX));
        is_private
    }

    /// Readies the cells for the thread's first `slots` slots. Returns whether it may push them.
    pub fn allocate_cells(&self, slots: u64) -> bool {
        let bytes = slots.min(self.capacity()) * size_of::<Cell>() as u64;
        bytes <= self.allocated[1].get() || self.allocate(1, bytes as usize)
    }

    /// Tells the flusher which requests the thread is about to wait for. The handle `null` stands for no request.
    #[inline(always)]
    pub fn publish_awaited(&self, handles: &[u64], null: u64) {
        // The flusher reads the list, and then checks that the ring has not moved on, as under a seqlock.
        // Release: pairs with the flusher's Acquire fence. If it sees the new list, it sees the last wait's end too.
        fence(Ordering::Release);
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
        self.awaited_words((self.parts[0].end - self.parts[0].start - AWAITED_AT) / 8)
    }

    #[inline(always)]
    fn awaited_words(&self, count: usize) -> &'static [SharedWord] {
        // SAFETY: both callers ask for no more than the first part has.
        unsafe { std::slice::from_raw_parts((self.parts[0].start + AWAITED_AT) as *const SharedWord, count) }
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

    pub fn capacity(&self) -> u64 {
        self.slots.into()
    }

    pub fn ring(&self) -> Ring<'static> {
        let first = self.parts[1].start as *const Cell;
        // SAFETY: `new` mapped the second part with room for all cells.
        let cells = unsafe { std::slice::from_raw_parts(first, self.capacity() as usize) };
        Ring { positions: &self.header.positions, cells }
    }

    /// Detaches the child of a `fork` from its parent's ring, to which a hook that a signal interrupted may yet write.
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
            // SAFETY: `new` mapped the parts, and only the channel led to them.
            unsafe { address_space::unmap(part) };
        }
    }
}
