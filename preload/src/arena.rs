//! The library's own allocator. Hooks run inside the program's `malloc`, so they must never call it.
//!
//! Small blocks come from power-of-two free lists over an arena that grows by `mmap`; large ones are mappings of their
//! own, and so aligned to a page. Rust aborts when an allocation fails, so the cap is soft: passing it stops the
//! recording, while what is under way is still served.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ranktrace_schema::settings::Memory;
use rustix::mm::{MapFlags, ProtFlags};

use crate::arch::{HUGE_PAGE, PAGE};
use crate::{recorder, settings};

const CAP: usize = 512 << 20;
const SMALLEST: usize = 16;
const LARGEST: usize = 128 << 10;
const CLASSES: usize = LARGEST.ilog2() as usize + 1;
/// Serves the last allocations of a process whose address space is used up.
const RESERVE: usize = 512 << 10;

/// The sizes that `RANKTRACE_MEMORY` chooses.
pub struct Sizes {
    arena: usize,
    pub scratch: usize,
    pub ring_slots: u32,
}

pub fn sizes() -> Sizes {
    match settings::memory() {
        Memory::Normal => Sizes { arena: 2 << 20, scratch: 128 << 10, ring_slots: ranktrace_digest::rings::MAX_SLOTS },
        Memory::Tiny => Sizes { arena: 5 << 10, scratch: 128, ring_slots: 32 },
    }
}

/// Zeroed pages.
pub fn map(length: usize) -> Option<*mut u8> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel chooses the address.
    unsafe { rustix::mm::mmap_anonymous(null_mut(), length, access, flags) }.ok().map(|pages| pages.cast())
}

/// Zeroed memory for good, in huge pages where the system gives them: each page of a direct write has to be pinned.
pub fn huge_buffer(length: usize) -> Option<&'static mut [u8]> {
    let start = (map(length + HUGE_PAGE)? as usize).next_multiple_of(HUGE_PAGE) as *mut u8;
    // SAFETY: the range lies in the new mapping, which is never unmapped. A fork would have to copy it.
    unsafe {
        let _ = rustix::mm::madvise(start.cast(), length, rustix::mm::Advice::LinuxHugepage);
        let _ = rustix::mm::madvise(start.cast(), length, rustix::mm::Advice::LinuxDontFork);
        Some(std::slice::from_raw_parts_mut(start, length))
    }
}

/// # Safety
/// The pages came from [`map`] and are not used again.
pub unsafe fn unmap(pages: *mut u8, length: usize) {
    // SAFETY: as the caller promises. A failure only leaks.
    let _ = unsafe { rustix::mm::munmap(pages.cast(), length) };
}

struct Lists {
    /// The first free block of each size, or 0. A free block starts with the address of the next.
    free: [usize; CLASSES],
    /// The unused rest of the newest piece of the arena.
    next: usize,
    end: usize,
}

#[repr(align(4096))]
struct Reserve(UnsafeCell<[u8; RESERVE]>);

// SAFETY: `Arena::reserve_used` hands each byte out once.
unsafe impl Sync for Reserve {}

static SPARE: Reserve = Reserve(UnsafeCell::new([0; RESERVE]));

struct Arena {
    lists: UnsafeCell<Mutex<Lists>>,
    mapped: AtomicUsize,
    reserve_used: AtomicUsize,
}

// SAFETY: the cell is written only by `reset_after_fork`, when there is one thread.
unsafe impl Sync for Arena {}

const fn no_lists() -> Mutex<Lists> {
    Mutex::new(Lists { free: [0; CLASSES], next: 0, end: 0 })
}

#[global_allocator]
static ARENA: Arena =
    Arena { lists: UnsafeCell::new(no_lists()), mapped: AtomicUsize::new(0), reserve_used: AtomicUsize::new(0) };

/// Forgets the free blocks, which another thread of the parent may have been changing.
///
/// # Safety
/// The process has one thread, which is not in the allocator.
pub unsafe fn reset_after_fork() {
    // SAFETY: nobody else can see the lists.
    unsafe { ARENA.lists.get().write(no_lists()) };
}

fn block_size(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(SMALLEST)
}

impl Arena {
    fn lists(&self) -> MutexGuard<'_, Lists> {
        // SAFETY: see `impl Sync`.
        unsafe { &*self.lists.get() }.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn grow(&self, length: usize) -> *mut u8 {
        if self.mapped.fetch_add(length, Ordering::Relaxed) + length > CAP {
            recorder::fail("the recorder needs more than 512 MiB of memory");
        }
        map(length).unwrap_or_else(|| {
            recorder::fail("the process is out of memory");
            let length = length.next_multiple_of(PAGE);
            let take = |used: usize| Some(used + length).filter(|&used| used <= RESERVE);
            let start = self.reserve_used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
            start.map_or(null_mut(), |start| SPARE.0.get().cast::<u8>().wrapping_add(start))
        })
    }
}

// SAFETY: a block is handed out once until it is freed, and is aligned to its size or to a page.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = block_size(layout);
        if size > LARGEST {
            return self.grow(size);
        }
        let size = size.next_power_of_two();
        let mut lists = self.lists();
        let free = &mut lists.free[size.ilog2() as usize];
        if *free != 0 {
            // SAFETY: a free block starts with the address of the next.
            return std::mem::replace(free, unsafe { *(*free as *const usize) }) as *mut u8;
        }
        let mut start = lists.next.next_multiple_of(size.min(PAGE));
        if start + size > lists.end {
            let Some((piece, length)) = [sizes().arena.max(size), size]
                .into_iter()
                .map(|length| (self.grow(length), length))
                .find(|(piece, _)| !piece.is_null())
            else {
                return null_mut();
            };
            (start, lists.end) = (piece as usize, piece as usize + length);
        }
        lists.next = start + size;
        start as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = block_size(layout);
        if size <= LARGEST {
            let free = &mut self.lists().free[size.next_power_of_two().ilog2() as usize];
            // SAFETY: the block is ours again, and holds at least a word.
            unsafe { block.cast::<usize>().write(std::mem::replace(free, block as usize)) };
        } else if (block as usize).wrapping_sub(SPARE.0.get() as usize) >= RESERVE {
            self.mapped.fetch_sub(size, Ordering::Relaxed);
            // SAFETY: a large block outside the reserve is a mapping of this size.
            unsafe { unmap(block, size) };
        }
    }
}
