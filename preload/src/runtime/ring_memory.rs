//! The memory of a thread's ring: how large it is, where it lies, and when it gets its pages.

use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use ranktrace_ring::file::{CELLS_AT, RingHeader, SharedWord};
use ranktrace_ring::ring::Cell;

use crate::arch::page;
use crate::runtime::shared_memory::{self, RingFile};
use crate::runtime::signals::Lock;
use crate::runtime::{address_space, arena};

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

pub struct RingMemory {
    /// The addresses of the two parts: the header with the awaited requests, and the cells.
    pub parts: [Range<usize>; 2],
    pub slots: u32,
    /// The number of its place in the file of rings. `None` if the ring is in private memory.
    pub place: Option<u32>,
    /// How many bytes of each part may be touched. Only the thread uses them.
    allocated: [SharedWord; 2],
}

impl RingMemory {
    pub fn new(file: Option<&RingFile>) -> Option<Self> {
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
        let allocated = allocated.map(|bytes| SharedWord(bytes.into()));
        Some(Self { parts, slots: size.slots, place: claimed.map(|(place, _)| place), allocated })
    }

    /// The reference holds until the memory is unmapped.
    pub fn header(&self) -> &'static RingHeader {
        // SAFETY: the page is aligned and allocated, and all zeros is a header's first state.
        unsafe { &*(self.parts[0].start as *const RingHeader) }
    }

    /// Whether the reader of a dead process can find it in the file of rings.
    pub fn is_shared(&self) -> bool {
        self.allocated[0].get() != u64::MAX
    }

    /// Readies the first `bytes` of the header's part (0) or the cells' (1). Returns whether they may be touched.
    #[inline(always)]
    pub fn make_ready(&self, part: usize, bytes: usize) -> bool {
        bytes as u64 <= self.allocated[part].get() || self.allocate(part, bytes)
    }

    /// If shared memory is full, the rest of the mapping becomes private.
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
        self.header().serial.set(0);
        // SAFETY: these pages have never been touched.
        let is_private = [0, 1].into_iter().all(|part| unsafe { shared_memory::make_private(rest(part)) });
        self.allocated.iter().filter(|_| is_private).for_each(|allocated| allocated.set(u64::MAX));
        is_private
    }

    /// # Safety
    /// Nothing leads to the memory any more.
    pub unsafe fn unmap(self) {
        for part in self.parts {
            // SAFETY: `new` mapped the parts.
            unsafe { address_space::unmap(part) };
        }
    }
}

/// The rings of short threads that have ended, which new threads take over. Mapping a ring and removing it again would
/// take longer than such a thread lives, and would hold up the others.
#[derive(Default)]
pub struct SpareRings(Lock<[Option<RingMemory>; 32]>);

impl SpareRings {
    pub fn take(&self) -> Option<RingMemory> {
        self.0.with(|spares| spares.iter_mut().find_map(Option::take))
    }

    /// Keeps a ring that has taken little memory, unless address space is short. Any other is given back.
    ///
    /// # Safety
    /// Nothing leads to the memory any more.
    pub unsafe fn keep(&self, memory: RingMemory) -> Result<(), RingMemory> {
        const MOST_PAGES: u64 = 4;
        let [header_bytes, cell_bytes] = memory.allocated.each_ref().map(SharedWord::get);
        let is_small = header_bytes == page() as u64 && cell_bytes <= MOST_PAGES * page() as u64;
        if !is_small || address_space::target() != usize::MAX {
            return Err(memory);
        }
        self.0.with(|spares| {
            let Some(spare) = spares.iter_mut().find(|spare| spare.is_none()) else { return Err(memory) };
            // From here on, the reader of a dead process takes the place for a free one.
            memory.header().serial.set(0);
            compiler_fence(Ordering::SeqCst);
            // SAFETY: the page is allocated, and all zeros is a header's first state.
            unsafe { std::ptr::write_bytes(memory.parts[0].start as *mut u8, 0, page()) };
            *spare = Some(memory);
            Ok(())
        })
    }
}
