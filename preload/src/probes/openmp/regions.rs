//! Tells the threads of one of GCC's teams which region they are to run. They are given a word that leads to a
//! [`Region`], in place of the program's data.
//!
//! A worker that reads what its master has just written must wait for it to come from the other core, and the whole
//! team waits with it. So a master keeps its regions in a table, where they mostly stay as they are from one instance to
//! the next. The low bits of the word count the instances.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::runtime::hash;

#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(128))]
pub struct Region {
    /// `GOMP_parallel_reductions` reads the first word of the data itself.
    pub reductions: usize,
    /// The address of the region's code, and its argument.
    pub body: usize,
    pub data: usize,
    pub instance: u64,
    pub runtime: usize,
    /// The addresses of `omp_get_thread_num` and `omp_get_num_threads`.
    pub team_functions: [usize; 2],
}

const LOW_BITS: usize = align_of::<Region>() - 1;

impl Region {
    /// The word for a region that stays where it is.
    pub fn word(&self) -> usize {
        std::ptr::from_ref(self).expose_provenance()
    }

    /// # Safety
    /// The word is from [`Region::word`] or [`Table::word`], and that region has not ended.
    #[inline(always)]
    pub unsafe fn of(word: usize) -> Self {
        // SAFETY: without its low bits the word is a region's address, and nobody changes that until it has ended.
        let region = unsafe { *std::ptr::with_exposed_provenance::<Self>(word & !LOW_BITS) };
        Self { instance: region.instance + (word & LOW_BITS) as u64, ..region }
    }
}

pub struct Table {
    /// Set from the start of one of its regions to the end.
    is_taken: AtomicBool,
    regions: UnsafeCell<[Region; 32]>,
}

// SAFETY: only the thread that has taken a table writes to it, and only before the runtime starts the team.
unsafe impl Sync for Table {}

// SAFETY: zeros are a table that is not taken.
static TABLES: [Table; 32] = unsafe { MaybeUninit::zeroed().assume_init() };

impl Table {
    /// The table for the master of this instance. `None` while an outer region or another master has it.
    #[inline(always)]
    pub fn take(instance: u64) -> Option<&'static Self> {
        let table = &TABLES[hash::bucket(instance >> 32, TABLES.len())];
        // Acquire: pairs with the Release in `give_back`, so the last team has read its region.
        (!table.is_taken.load(Ordering::Relaxed) && !table.is_taken.swap(true, Ordering::Acquire)).then_some(table)
    }

    /// # Safety
    /// The caller has taken the table, and has not yet started a team with it.
    #[inline(always)]
    pub unsafe fn word(&self, region: &Region) -> usize {
        // SAFETY: no other thread reads the regions now.
        let regions = unsafe { &mut *self.regions.get() };
        let kept = &mut regions[hash::bucket(region.body as u64, regions.len())];
        let wanted = Region { instance: region.instance & !(LOW_BITS as u64), ..*region };
        if *kept != wanted {
            *kept = wanted;
        }
        kept.word() | region.instance as usize & LOW_BITS
    }

    /// Must wait for the end of the region. If that never comes, later regions do without this table.
    #[inline(always)]
    pub fn give_back(&self) {
        // Release: pairs with the Acquire in `take`.
        self.is_taken.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_leads_to_its_region_and_a_table_serves_one_at_a_time() {
        for number in 1..1000 {
            let (body, instance) = (0x1000 + 16 * (number % 50), 77 << 32 | number as u64);
            let region = Region { reductions: 0, body, data: number / 7, instance, runtime: 1, team_functions: [2, 3] };
            let table = Table::take(instance).unwrap();
            assert!(Table::take(instance + 1).is_none());
            // SAFETY: the table is ours, and the regions stay as they are.
            assert!(unsafe { [table.word(&region), region.word()].map(|word| Region::of(word)) } == [region; 2]);
            table.give_back();
        }
    }
}
