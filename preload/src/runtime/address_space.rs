//! The address space that the library takes. Under `ulimit -v` or `ulimit -d`, all of it is taken from the program.
//!
//! The library keeps to a sixteenth of such a limit. Rings and buffers, which work at any size, are sized by what is
//! [`spare`], so that they shrink as threads are added or as the program comes near its limit.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use ranktrace_environment::stat::Stat;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::arch::page;

/// With a smaller share of the address space, not even a short run could be recorded.
const LEAST_SHARE: usize = 8 << 20;

static TAKEN: AtomicUsize = AtomicUsize::new(0);

fn limit() -> Option<usize> {
    [Resource::As, Resource::Data].into_iter().filter_map(|limit| getrlimit(limit).current).min().map(|n| n as usize)
}

/// The most that the library may take.
pub fn share() -> usize {
    limit().map_or(usize::MAX, |limit| (limit / 16).max(LEAST_SHARE))
}

pub fn taken() -> usize {
    TAKEN.load(Ordering::Relaxed)
}

/// What the library means to take while nothing forces it to take more. It is small, because a program may need nearly
/// all of its limit later on, and rings and buffers cannot shrink once they are in use.
pub fn target() -> usize {
    limit().map_or(usize::MAX, |limit| (limit / 256).max(LEAST_SHARE / 2))
}

/// What is left for rings and buffers: the rest of the [`target`], and at most a quarter of what the program has not
/// used of its limit. Each user takes only a small part of this.
pub fn spare() -> usize {
    /// The field of `stat` that has the size of the address space.
    const VSIZE: usize = 23;
    if limit().is_none() {
        return usize::MAX;
    }
    let used = Stat::read("thread-self").and_then(|stat| stat.number(VSIZE)).unwrap_or(0);
    let unused = getrlimit(Resource::As).current.map_or(u64::MAX, |limit| limit.saturating_sub(used));
    target().saturating_sub(taken()).min(unused as usize / 4)
}

/// Counts a mapping that was not made by [`map`].
pub fn count(bytes: usize) {
    TAKEN.fetch_add(bytes.next_multiple_of(page()), Ordering::Relaxed);
}

/// Takes back a [`count`], for a mapping that is not removed by [`unmap`].
pub fn uncount(bytes: usize) {
    TAKEN.fetch_sub(bytes.next_multiple_of(page()), Ordering::Relaxed);
}

/// The address of new, zeroed pages.
pub fn map(bytes: usize) -> Option<usize> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel chooses the address.
    let start = unsafe { rustix::mm::mmap_anonymous(null_mut(), bytes, access, flags) }.ok()?;
    count(bytes);
    Some(start as usize)
}

/// As [`map`], at a multiple of `alignment`, which is at least a page.
pub fn map_aligned(bytes: usize, alignment: usize) -> Option<usize> {
    let bytes = bytes.next_multiple_of(page());
    let mapping = map(bytes + alignment - page())?;
    let start = mapping.next_multiple_of(alignment);
    for rest in [mapping..start, start + bytes..mapping + bytes + alignment - page()] {
        // SAFETY: the mapping is new.
        unsafe { unmap(rest) };
    }
    Some(start)
}

/// # Safety
/// The pages have been counted, and are not used again.
pub unsafe fn unmap(pages: Range<usize>) {
    if !pages.is_empty() {
        uncount(pages.len());
        // SAFETY: nothing refers to the pages any more. A failure only leaks them.
        let _ = unsafe { rustix::mm::munmap(pages.start as *mut _, pages.len()) };
    }
}
