//! Unwinds the calling thread's own stack, without the locks that the system's unwinder takes.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use ranktrace_unwind::{AddressSpace, Cursor, MAX_FRAMES, Step, Unwinder, without_signature};

use crate::runtime::elf::{self, Object};
use crate::runtime::modules;

/// An address in the stack, and the word there that holds a return address.
pub type ReturnSlot = [usize; 2];

pub fn address_in([_, word]: &ReturnSlot) -> usize {
    without_signature(*word as u64) as usize
}

/// Unwinders that no thread is using, each with the count of unloads that it is good for. An empty entry is null.
static POOL: [AtomicPtr<(Unwinder, u32)>; 2] = [const { AtomicPtr::new(null_mut()) }; 2];

/// The object that was last asked about. It has a frame in this thread's stack, and so stays loaded.
struct OwnCode(Option<Object>);

impl AddressSpace for OwnCode {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.0?.segment_of(address as usize).filter(|segment| bytes.len() <= segment.end - address as usize)?;
        // SAFETY: the bytes lie within a segment of a loaded object.
        bytes.copy_from_slice(unsafe { std::slice::from_raw_parts(address as *const u8, bytes.len()) });
        Some(())
    }

    fn search_table(&mut self, address: u64) -> Option<u64> {
        self.0 = elf::containing(address as usize);
        self.0.map(|object| object.search_table() as u64)
    }
}

/// The return addresses in this part of the stack, up to a signal's frame at most, and whether they reach the thread's
/// first frame.
///
/// # Safety
/// `start` is a frame that this thread has not left, on the stack that `part` belongs to.
pub unsafe fn return_slots(start: Cursor, part: Range<usize>) -> (Vec<ReturnSlot>, bool) {
    // Acquire: pairs with the Release below, so the thread that had the unwinder before is done with it.
    let pooled = POOL.iter().map(|entry| entry.swap(null_mut(), Ordering::Acquire)).find(|pooled| !pooled.is_null());
    // SAFETY: the pool has only boxes, and this one has been taken out of it.
    let pooled = pooled.map(|pooled| unsafe { Box::from_raw(pooled) }).filter(|pooled| pooled.1 == modules::unloads());
    let mut pooled = pooled.unwrap_or_else(|| Box::new((Unwinder::default(), modules::unloads())));
    let live = start.stack_pointer as usize..part.end;
    // SAFETY: the word lies in the live part of this thread's stack.
    let word = |at: usize| (live.contains(&at) && at.is_multiple_of(8)).then(|| unsafe { *(at as *const usize) });
    let (mut slots, mut frame) = (Vec::new(), start);
    let is_whole = loop {
        // The return address is the last word that a step reads. Its place in the frame is the compiler's choice.
        let mut last = [0; 2];
        let read = |_: &mut dyn AddressSpace, at| {
            word(at as usize).inspect(|&word| last = [at as usize, word]).map(|word| word as u64)
        };
        let step = pooled.0.step(&mut OwnCode(None), frame, read);
        let Step::Caller(caller) = step else { break step == Step::First };
        if caller.is_interrupted || without_signature(last[1] as u64) != caller.address || slots.len() == MAX_FRAMES {
            break false;
        }
        // The hook's own frames come first.
        slots.extend(part.contains(&last[0]).then_some(last));
        frame = caller;
    };
    let pooled = Box::into_raw(pooled);
    // Release: pairs with the Acquire above.
    if !POOL
        .iter()
        .any(|entry| entry.compare_exchange(null_mut(), pooled, Ordering::Release, Ordering::Relaxed).is_ok())
    {
        // SAFETY: the pool has not taken the box.
        drop(unsafe { Box::from_raw(pooled) });
    }
    (slots, is_whole)
}
