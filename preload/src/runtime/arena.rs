//! The library's own allocator. Hooks run inside the program's `malloc`, so they must never call it.
//!
//! Small blocks come from power-of-two free lists over an arena that grows by `mmap`; large ones are mappings of their
//! own, and so aligned to a page.
//!
//! Passing a limit stops the recording, while what is under way is still served, up to twice that limit. When memory
//! is refused, Rust would abort the process. So work on our own stack is [abandoned](own_stack::abandon), and other
//! allocations, which must be small or fallible, are served from a reserve. A recording that has stopped [gives
//! back](give_back) what it can, since the program may be about to need it.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use ranktrace_environment::settings::Memory;

use crate::arch::{LEAST_PAGE, page};
use crate::runtime::signals::Lock;
use crate::runtime::{address_space, own_stack, recorder, settings};

const CAP: usize = 512 << 20;
const SMALLEST: usize = 16;
const LARGEST: usize = 128 << 10;
const CLASSES: usize = LARGEST.ilog2() as usize + 1;
/// Serves the last allocations of a process whose address space is used up.
const RESERVE: usize = 256 << 10;
/// The arena grows by pieces of at most this size. Each is aligned to it, so a block's address tells its piece.
const PIECE: usize = 256 << 10;

/// The sizes that `RANKTRACE_MEMORY` chooses.
pub struct Sizes {
    piece: usize,
    pub scratch: usize,
    pub ring_slots: u32,
}

pub fn sizes() -> Sizes {
    match settings::memory() {
        Memory::Normal => Sizes { piece: PIECE, scratch: 4 << 10, ring_slots: ranktrace_ring::file::MAX_SLOTS },
        Memory::Tiny => Sizes { piece: 5 << 10, scratch: 128, ring_slots: 32 },
    }
}

struct Lists {
    /// The first free block of each size, or 0. A free block starts with the address of the next.
    free: [usize; CLASSES],
    /// The unused rest of the newest piece of the arena.
    next: usize,
    end: usize,
    /// The address of the newest [`Piece`], or 0.
    newest: usize,
}

/// What a piece starts with.
struct Piece {
    /// The address of the piece that was made before this one, or 0.
    older: usize,
    length: usize,
    blocks_in_use: usize,
}

fn is_in_reserve(block: usize) -> bool {
    block.wrapping_sub(SPARE.0.get() as usize) < RESERVE
}

/// # Safety
/// The address lies in a piece, and the caller holds the lock on the lists.
unsafe fn piece_of<'a>(address: usize) -> &'a mut Piece {
    // SAFETY: a piece is aligned to `PIECE` and starts with its header, which the lock guards.
    unsafe { &mut *((address / PIECE * PIECE) as *mut Piece) }
}

/// Only its address is used: `Arena::reserve_used` hands each byte out once.
#[repr(align(4096))]
struct Reserve(UnsafeCell<[u8; RESERVE]>);

// SAFETY: no two threads are given the same byte.
unsafe impl Sync for Reserve {}

static SPARE: Reserve = Reserve(UnsafeCell::new([0; RESERVE]));

struct Arena {
    lists: UnsafeCell<Lock<Lists>>,
    mapped: AtomicUsize,
    reserve_used: AtomicUsize,
}

// SAFETY: the cell is written only by `reset_after_fork`, when there is one thread.
unsafe impl Sync for Arena {}

const fn no_lists() -> Lock<Lists> {
    Lock::new(Lists { free: [0; CLASSES], next: 0, end: 0, newest: 0 })
}

#[cfg_attr(not(test), global_allocator)]
static ARENA: Arena = Arena::new();

/// Forgets the free blocks, which another thread of the parent may have been changing.
///
/// # Safety
/// The process has one thread, which is not in the allocator.
pub unsafe fn reset_after_fork() {
    // SAFETY: nobody else can see the lists.
    unsafe { ARENA.lists.get().write(no_lists()) };
}

/// How much more may be allocated before the recording stops.
pub fn room() -> usize {
    let below_cap = CAP.saturating_sub(ARENA.mapped.load(Ordering::Relaxed));
    below_cap.min(address_space::share().saturating_sub(address_space::taken()))
}

/// Unmaps the pieces in which no block is in use. The free blocks of the others are forgotten.
pub fn give_back() {
    ARENA.lists().with(|lists| {
        let mut address = std::mem::take(&mut lists.newest);
        (lists.free, lists.next, lists.end) = ([0; CLASSES], 0, 0);
        while address != 0 {
            // SAFETY: the address is in the list of pieces, whose lock we hold.
            let &mut Piece { older, length, blocks_in_use } = unsafe { piece_of(address) };
            if blocks_in_use == 0 {
                ARENA.mapped.fetch_sub(length, Ordering::Relaxed);
                // SAFETY: no block and no list leads to it any more.
                unsafe { address_space::unmap(address..address + length) };
            }
            address = older;
        }
    });
}

fn block_size(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(SMALLEST)
}

impl Arena {
    const fn new() -> Self {
        Self { lists: UnsafeCell::new(no_lists()), mapped: AtomicUsize::new(0), reserve_used: AtomicUsize::new(0) }
    }

    fn lists(&self) -> &Lock<Lists> {
        // SAFETY: the cell is written only after a fork, by a thread that is alone and holds no such reference.
        unsafe { &*self.lists.get() }
    }

    /// The address of new pages.
    fn grow(&self, length: usize, alignment: usize) -> Option<usize> {
        let limits = [
            (self.mapped.load(Ordering::Relaxed), CAP, "the recorder needs more than 512 MiB of memory"),
            (
                address_space::taken(),
                address_space::share(),
                "the recorder needs more than a sixteenth of the memory that ulimit allows the process",
            ),
        ];
        for (used, limit, reason) in limits {
            if used.saturating_add(length) > limit {
                recorder::fail(reason);
                (used.saturating_add(length) / 2 <= limit).then_some(())?;
            }
        }
        let Some(start) = address_space::map_aligned(length, alignment) else {
            recorder::fail(recorder::OUT_OF_MEMORY);
            return None;
        };
        self.mapped.fetch_add(length, Ordering::Relaxed);
        Some(start)
    }

    /// `size` is a power of two.
    fn take_small(&self, lists: &mut Lists, size: usize) -> Option<usize> {
        let free = &mut lists.free[size.ilog2() as usize];
        let block = match *free {
            0 => self.carve(lists, size)?,
            // SAFETY: a free block starts with the address of the next.
            block => std::mem::replace(free, unsafe { *(block as *const usize) }),
        };
        // SAFETY: the lists have only blocks of pieces.
        unsafe { piece_of(block) }.blocks_in_use += 1;
        Some(block)
    }

    /// Takes a block from the rest of the newest piece, or from a new one.
    fn carve(&self, lists: &mut Lists, size: usize) -> Option<usize> {
        if lists.next.next_multiple_of(size.min(LEAST_PAGE)) + size > lists.end {
            let length = sizes().piece.max(LEAST_PAGE + size).next_multiple_of(page());
            let piece = self.grow(length, PIECE)?;
            // SAFETY: the piece is new.
            unsafe { *piece_of(piece) = Piece { older: lists.newest, length, blocks_in_use: 0 } };
            (lists.newest, lists.next, lists.end) = (piece, piece + size_of::<Piece>(), piece + length);
        }
        let block = lists.next.next_multiple_of(size.min(LEAST_PAGE));
        lists.next = block + size;
        Some(block)
    }

    fn take_from_reserve(&self, layout: Layout) -> Option<usize> {
        let size = block_size(layout).checked_next_power_of_two().filter(|&size| size <= RESERVE / 4)?;
        let start = |used: usize| used.next_multiple_of(size.min(LEAST_PAGE));
        let take = |used: usize| Some(start(used) + size).filter(|&used| used <= RESERVE);
        let used = self.reserve_used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
        Some(SPARE.0.get() as usize + start(used))
    }
}

// SAFETY: a block is handed out once until it is freed, and is aligned to its size or to a page.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = match block_size(layout) {
            _ if layout.align() > LEAST_PAGE => return null_mut(),
            size @ ..=LARGEST => self.lists().with(|lists| self.take_small(lists, size.next_power_of_two())),
            size => self.grow(size, page()),
        };
        let last_resort = || {
            own_stack::abandon();
            self.take_from_reserve(layout)
        };
        block.or_else(last_resort).map_or(null_mut(), |block| block as *mut u8)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = block_size(layout);
        if is_in_reserve(block as usize) {
            // The reserve is handed out only once.
        } else if size <= LARGEST {
            self.lists().with(|lists| {
                // SAFETY: a small block outside the reserve lies in a piece.
                unsafe { piece_of(block as usize) }.blocks_in_use -= 1;
                let free = &mut lists.free[size.next_power_of_two().ilog2() as usize];
                // SAFETY: the block is ours again, and holds at least a word.
                unsafe { block.cast::<usize>().write(std::mem::replace(free, block as usize)) };
            });
        } else {
            self.mapped.fetch_sub(size, Ordering::Relaxed);
            // SAFETY: a large block is a mapping of this size.
            unsafe { address_space::unmap(block as usize..block as usize + size) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alloc(arena: &Arena, size: usize, align: usize) -> usize {
        // SAFETY: no test asks for 0 bytes.
        unsafe { arena.alloc(Layout::from_size_align(size, align).unwrap()) as usize }
    }

    fn free(arena: &Arena, block: usize, size: usize) {
        // SAFETY: the tests free only what they have allocated with this size and an alignment of 1, and only once.
        unsafe { arena.dealloc(block as *mut u8, Layout::from_size_align(size, 1).unwrap()) }
    }

    #[test]
    fn blocks_are_aligned_writable_and_apart() {
        let (arena, mut blocks) = (Arena::new(), Vec::new());
        for size in [1, 16, 17, 1000, LEAST_PAGE + 1, LARGEST, LARGEST + 1] {
            for align in [1, 64, LEAST_PAGE] {
                let block = alloc(&arena, size, align);
                assert!(block != 0 && block.is_multiple_of(align), "{size} bytes aligned to {align}");
                // SAFETY: the block has this size.
                unsafe { (block as *mut u8).write_bytes(0xff, size) };
                blocks.push((block, block + size));
            }
        }
        blocks.sort_unstable();
        assert!(blocks.windows(2).all(|pair| pair[0].1 <= pair[1].0));
    }

    #[test]
    fn an_alignment_above_a_page_is_refused() {
        assert_eq!(alloc(&Arena::new(), 16, 2 * LEAST_PAGE), 0);
    }

    #[test]
    fn a_small_block_is_used_again_and_a_large_one_is_unmapped() {
        let arena = Arena::new();
        let small = alloc(&arena, 100, 1);
        free(&arena, small, 100);
        assert_eq!(alloc(&arena, 128, 1), small);
        let mapped = arena.mapped.load(Ordering::Relaxed);
        free(&arena, alloc(&arena, 2 * LARGEST, 1), 2 * LARGEST);
        assert_eq!(arena.mapped.load(Ordering::Relaxed), mapped);
    }

    #[test]
    fn only_the_pieces_without_a_block_in_use_are_given_back() {
        // Each of these blocks needs a piece of its own.
        let [_kept, freed] = [(); 2].map(|()| alloc(&ARENA, LARGEST, 1));
        let mapped = ARENA.mapped.load(Ordering::Relaxed);
        free(&ARENA, freed, LARGEST);
        give_back();
        assert_eq!(ARENA.mapped.load(Ordering::Relaxed), mapped / 2);
    }

    #[test]
    fn the_reserve_serves_small_blocks_until_it_is_used_up() {
        let arena = Arena::new();
        assert_eq!(arena.take_from_reserve(Layout::new::<[u8; RESERVE / 2]>()), None);
        let blocks: Vec<_> =
            std::iter::from_fn(|| arena.take_from_reserve(Layout::new::<[u8; LEAST_PAGE]>())).collect();
        assert_eq!(blocks.len(), RESERVE / LEAST_PAGE);
        assert!(blocks.iter().all(|&block| is_in_reserve(block) && is_in_reserve(block + LEAST_PAGE - 1)));
    }
}
