//! A single-producer, single-consumer ring of 32-byte slots, in memory that the caller provides zeroed.
//!
//! The consumer sees whole slots, in order, each once. The caller owes at most one [`Producer`] and one [`Consumer`]
//! per ring. All shared words are atomics, so a misuse garbles events but is never undefined behaviour.

#[cfg(ring_loom)]
use loom::sync::atomic::{AtomicU64, Ordering};
#[cfg(not(ring_loom))]
use std::sync::atomic::{AtomicU64, Ordering};

pub type Words = [u64; 4];
pub type Cell = [AtomicU64; 4];

/// Reads a cell that a [`Consumer`] has given.
#[inline(always)]
pub fn read(cell: &Cell) -> Words {
    cell.each_ref().map(|word| word.load(Ordering::Relaxed))
}

/// As [`read`], for one word alone.
#[inline(always)]
pub fn read_word(cell: &Cell, at: usize) -> u64 {
    cell[at].load(Ordering::Relaxed)
}

/// A count of slots since the ring was made, on a cache line of its own.
#[derive(Debug, Default)]
#[repr(C, align(64))]
struct Position(AtomicU64);

#[derive(Debug, Default)]
#[repr(C)]
pub struct Positions {
    /// Stored by the producer.
    written: Position,
    /// Stored by the consumer; from `written` less the capacity, to `written`.
    read: Position,
}

impl Positions {
    /// The two positions, for making a copy.
    pub fn words(&self) -> [&AtomicU64; 2] {
        [&self.written.0, &self.read.0]
    }

    /// Whether a ring with this number of `cells`, whose producer has stopped, has every slot from this one on.
    pub fn has_all_from(&self, position: u64, cells: usize) -> bool {
        let [written, read] = self.words().map(|word| word.load(Ordering::Relaxed));
        (read..=written).contains(&position) && written - position <= cells as u64 && written < 1 << 63
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Ring<'a> {
    pub positions: &'a Positions,
    /// A power of two of them.
    pub cells: &'a [Cell],
}

impl Ring<'_> {
    /// The cell of the slot at this position.
    #[inline(always)]
    pub fn cell(&self, position: u64) -> &Cell {
        &self.cells[position as usize & self.cells.len().wrapping_sub(1)]
    }
}

#[derive(Debug)]
pub struct Producer<'a> {
    ring: Ring<'a>,
    next: u64,
    /// Slots below this are known to be free.
    limit: u64,
}

impl<'a> Producer<'a> {
    pub fn new(ring: Ring<'a>) -> Self {
        Self { ring, next: 0, limit: 0 }
    }

    /// Whether there is room to push `slots` slots. If not, [`Producer::renew`] may find more room.
    #[inline(always)]
    pub fn has_room(&self, slots: u64) -> bool {
        self.limit - self.next >= slots
    }

    /// Claims up to a quarter of the ring, so that the producer comes back in time to wake the consumer, and less at
    /// first, so that a short life touches few pages. Returns the number of slots that the consumer has yet to release.
    pub fn renew(&mut self) -> u64 {
        // Acquire: pairs with the Release in `Consumer::release`, so its reads are over before we overwrite.
        let read = self.ring.positions.read.0.load(Ordering::Acquire);
        let capacity = self.ring.cells.len() as u64;
        self.limit = (read + capacity).max(self.next).min(self.next + capacity.div_ceil(4).min(self.next.max(64)));
        self.next - read
    }

    /// How many slots will have been pushed once the room that is claimed is used up.
    pub fn claimed(&self) -> u64 {
        self.limit
    }

    /// Gives up the room that was claimed.
    pub fn forfeit(&mut self) {
        self.limit = self.next;
    }

    /// Returns the cell, whose successors the caller may want to prefetch.
    #[inline(always)]
    pub fn push(&mut self, words: Words) -> &Cell {
        let cell = self.ring.cell(self.next);
        for (cell, word) in cell.iter().zip(words) {
            cell.store(word, Ordering::Relaxed);
        }
        self.next += 1;
        // Release: pairs with the Acquire in `Consumer::refresh`, so it sees the whole slot.
        self.ring.positions.written.0.store(self.next, Ordering::Release);
        cell
    }
}

#[derive(Debug)]
pub struct Consumer<'a> {
    ring: Ring<'a>,
    next: u64,
    /// Slots below this are known to be written.
    limit: u64,
}

impl<'a> Consumer<'a> {
    /// Goes on from the slot at this position.
    pub fn at(ring: Ring<'a>, position: u64) -> Self {
        Self { ring, next: position, limit: position }
    }

    pub fn capacity(&self) -> usize {
        self.ring.cells.len()
    }

    pub fn position(&self) -> u64 {
        self.next
    }

    /// How many slots have been moved past and not released.
    pub fn held(&self) -> u64 {
        self.next - self.ring.positions.read.0.load(Ordering::Relaxed)
    }

    /// Whether it has moved past all that is written by now.
    pub fn has_caught_up(&self) -> bool {
        self.ring.positions.written.0.load(Ordering::Relaxed) == self.next
    }

    /// Takes note of the slots written since the last time.
    pub fn refresh(&mut self) {
        // Acquire: pairs with the Release in `Producer::push`.
        self.limit = self.ring.positions.written.0.load(Ordering::Acquire);
    }

    /// The slot that is `ahead` after the next one.
    #[inline(always)]
    pub fn peek(&self, ahead: u64) -> Option<Words> {
        let position = self.next + ahead;
        (position < self.limit).then(|| read(self.ring.cell(position)))
    }

    /// The cells of the next slots, as far as they lie side by side.
    #[inline(always)]
    pub fn run(&self) -> &'a [Cell] {
        let rest = &self.ring.cells[self.next as usize & self.ring.cells.len().wrapping_sub(1)..];
        &rest[..rest.len().min((self.limit - self.next) as usize)]
    }

    /// Moves past slots that the caller has seen.
    #[inline(always)]
    pub fn advance(&mut self, slots: usize) {
        self.next += slots as u64;
    }

    /// Gives the slots moved past back to the producer.
    pub fn release(&self) {
        // Release: pairs with the Acquire in `Producer::renew`.
        self.ring.positions.read.0.store(self.next, Ordering::Release);
    }
}
