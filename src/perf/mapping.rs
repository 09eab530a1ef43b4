//! An event's shared pages, which are locked memory.
//!
//! The kernel charges them to an allowance for the user's perf events, and past that to `RLIMIT_MEMLOCK`, which the
//! program needs for its network's buffers. So we never take more than an eighth of that limit.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering};

use ranktrace_model::usage::Refusal;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::process::Resource;

use crate::page::Page;

/// The bytes of our live mappings that count against the limit.
static CHARGED: AtomicU64 = AtomicU64::new(0);

pub struct Mapping {
    start: *mut u8,
    length: usize,
    charged: u64,
}

// SAFETY: the pages belong to the process, and are read and written only through atomics.
unsafe impl Send for Mapping {}

/// This does not use rustix's function, which reads the kernel's copy of the auxiliary vector. Under Valgrind
/// that copy is the tool's, and names a vDSO that is no longer mapped.
pub(crate) fn page_size() -> usize {
    // SAFETY: takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn pinned_bytes() -> Option<u64> {
    let status = std::fs::read("/proc/thread-self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    Some(status.split_once("\nVmPin:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

impl Mapping {
    /// What we may take of an `RLIMIT_MEMLOCK`.
    pub fn share_of(limit: u64) -> u64 {
        limit / 8
    }

    pub fn length(data_pages: usize) -> usize {
        (1 + data_pages) * page_size()
    }

    /// The control page, and `data_pages` after it: none, or a power of two.
    pub fn new(event: BorrowedFd, data_pages: usize) -> Result<Self, Refusal> {
        let length = Self::length(data_pages);
        let limit = rustix::process::getrlimit(Resource::Memlock).current;
        let before = limit.and_then(|_| pinned_bytes());
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address.
        let start = unsafe { rustix::mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, event, 0) };
        let mut mapping = Self { start: start.map_err(|_| Refusal::LockedMemory)?.cast(), length, charged: 0 };
        if let Some(limit) = limit {
            let growth = before.zip(pinned_bytes()).map(|(before, after)| after.saturating_sub(before));
            mapping.charged = growth.unwrap_or(u64::MAX).min(length as u64);
            if mapping.charged != 0
                && CHARGED.fetch_add(mapping.charged, Ordering::Relaxed) + mapping.charged > Self::share_of(limit)
            {
                return Err(Refusal::LockedMemory);
            }
        }
        Ok(mapping)
    }

    pub fn page(&self) -> &Page {
        // SAFETY: the mapping starts with the control page, all of whose fields we read as atomics.
        unsafe { &*self.start.cast() }
    }

    pub fn data(&self) -> &[AtomicU64] {
        let page = page_size();
        // SAFETY: the rest of the mapping is the buffer.
        unsafe { std::slice::from_raw_parts(self.start.add(page).cast(), (self.length - page) / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        CHARGED.fetch_sub(self.charged, Ordering::Relaxed);
        // SAFETY: the mapping is ours, and nothing borrows it any more.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.length) };
    }
}
