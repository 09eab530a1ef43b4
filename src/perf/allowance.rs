//! Shares out the locked memory that all of one user's traced processes on a host take for perf's buffers.
//!
//! The kernel adds those buffers to a sum that it keeps for each user, and lets them grow to an allowance for each
//! processor. io_uring holds the same sum against `RLIMIT_MEMLOCK`. On a wide host, one buffer for each rank would use
//! up that limit, and io_uring would then fail in all of the user's programs. So together we keep to a quarter of it.
//!
//! The processes keep count without a file of their own: a page is claimed by locking one byte of a directory that all
//! of them see. Such a lock ends with its process, however that ends.

use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use ranktrace_model::usage::Refusal;
use rustix::fs::{Mode, OFlags};
use rustix::process::Resource;
use rustix::thread::CapabilitySet;

use crate::mapping::Mapping;

const DIRECTORY: &str = "/dev/shm";
/// The inode that the kernel gives the first user namespace. Only there does `CAP_IPC_LOCK` lift the limit.
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Holds some pages of the user's share until it is dropped.
pub struct Claim {
    pub data_pages: usize,
    _lock: Option<OwnedFd>,
}

fn processors() -> u64 {
    // This avoids `sysconf`, which may call `malloc`. The list looks like `0-3,8`.
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u64>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').filter_map(count).sum::<u64>().max(1)
}

/// The bytes that this user's processes may take together. `None` where the kernel's own allowance is no larger, or
/// where nothing else is held against the sum.
pub fn user_share() -> Option<u64> {
    let share = rustix::process::getrlimit(Resource::Memlock).current? / 4;
    let is_exempt = rustix::thread::capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::IPC_LOCK))
        && rustix::fs::stat("/proc/thread-self/ns/user").is_ok_and(|status| status.st_ino == FIRST_USER_NAMESPACE);
    let predates_io_uring = rustix::system::uname().release().to_bytes().starts_with(b"4.");
    let kib = std::fs::read_to_string("/proc/sys/kernel/perf_event_mlock_kb").ok();
    let allowance = kib.and_then(|kib| kib.trim().parse::<u64>().ok()).map_or(u64::MAX, |kib| kib << 10);
    (!is_exempt && !predates_io_uring && share < allowance.saturating_mul(processors())).then_some(share)
}

/// Makes a request about a range of bytes, and returns the kernel's answer.
fn ask(directory: &OwnedFd, command: i32, kind: i32, bytes: &Range<i64>) -> Option<libc::flock> {
    let (l_type, l_start, l_len) = (kind as i16, bytes.start, bytes.end - bytes.start);
    let mut lock = libc::flock { l_type, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
    // SAFETY: these commands take a `flock`.
    (unsafe { libc::fcntl(directory.as_raw_fd(), command, &raw mut lock) } == 0).then_some(lock)
}

/// The parts of a range that nobody else has locked.
fn free_parts(directory: &OwnedFd, whole: Range<i64>) -> Vec<Range<i64>> {
    let (mut free, mut unknown) = (Vec::new(), vec![whole]);
    while let Some(part) = unknown.pop() {
        match (!part.is_empty()).then(|| ask(directory, libc::F_OFD_GETLK, libc::F_WRLCK, &part)).flatten() {
            Some(lock) if i32::from(lock.l_type) == libc::F_UNLCK => free.push(part),
            Some(lock) if lock.l_len > 0 => {
                unknown.extend([lock.l_start + lock.l_len..part.end, part.start..lock.l_start])
            }
            _ => {}
        }
    }
    free
}

/// Claims a buffer of at most `data_pages`, a power of two. It gets fewer as the share runs out, and no more
/// than would leave one for each processor.
pub fn claim(data_pages: usize) -> Result<Claim, Refusal> {
    let directory = || rustix::fs::open(DIRECTORY, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok();
    let Some((share, directory)) = user_share().and_then(|share| Some((share, directory()?))) else {
        return Ok(Claim { data_pages, _lock: None });
    };
    let pages = (share / Mapping::length(0) as u64).min(1 << 30) as i64;
    let first = i64::from(rustix::process::getuid().as_raw()) << 30;
    // A directory takes only shared locks. So two processes may lock one byte at once, and then both try again.
    for attempt in 0..8 {
        let free = free_parts(&directory, first..first + pages);
        let fair = (pages / processors() as i64).min(free.iter().map(|part| part.end - part.start).sum::<i64>() / 4);
        let data_pages = data_pages.min(1 << (fair - 1).max(1).ilog2());
        let length = 1 + data_pages as i64;
        let part = free.iter().find(|part| part.end - part.start >= length).ok_or(Refusal::LockedMemory)?;
        let bytes = part.start..part.start + length;
        if ask(&directory, libc::F_OFD_SETLK, libc::F_RDLCK, &bytes).is_some()
            && free_parts(&directory, bytes.clone()) == [bytes.clone()]
        {
            return Ok(Claim { data_pages, _lock: Some(directory) });
        }
        ask(&directory, libc::F_OFD_SETLK, libc::F_UNLCK, &bytes);
        let pause = 20_000 * i64::from(std::process::id() % 16 + attempt);
        let _ = rustix::thread::nanosleep(&rustix::time::Timespec { tv_sec: 0, tv_nsec: pause });
    }
    Err(Refusal::LockedMemory)
}
