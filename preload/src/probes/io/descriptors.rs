//! What each descriptor stands for. That is found out at its first use, and a call that frees it only forgets.
//!
//! Forgetting is harmless wherever it happens, even in the child of a `vfork`.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

use ranktrace_model::files::FileId;
use rustix::fs::{FileType, OFlags};

use super::names;
use crate::arch::ThreadWord;
use crate::runtime::{own_stack, recorder, signals};

/// An entry is 0 while it is not known. Otherwise it is the file's id plus 2, which wraps round to 1 for no file.
static ENTRIES: [AtomicU16; 1 << 16] = [const { AtomicU16::new(0) }; 1 << 16];
const OFFSET: u16 = 2;
/// No entry from here on has ever been set.
static END: AtomicUsize = AtomicUsize::new(0);

/// `None` if it has to be [identified](identify). The threads of our own have other descriptors, and use no file of
/// the program's.
#[inline(always)]
pub fn known(descriptor: c_int) -> Option<FileId> {
    match ENTRIES.get(descriptor as usize).map_or(0, |entry| entry.load(Ordering::Relaxed)) {
        _ if descriptor < 0 || is_ours() => Some(FileId::NONE),
        0 => None,
        entry => Some(FileId(entry.wrapping_sub(OFFSET))),
    }
}

/// Whether the calling code is the library's own.
#[inline(always)]
pub fn is_ours() -> bool {
    ThreadWord::SIGNALS_BLOCKED.get() != 0
}

#[inline]
pub fn forget(descriptor: c_int) {
    if let Some(entry) = ENTRIES.get(descriptor as usize).filter(|entry| entry.load(Ordering::Relaxed) != 0)
        && !is_ours()
    {
        entry.store(0, Ordering::Relaxed);
    }
}

pub fn forget_from(first: c_int) {
    (first.max(0)..END.load(Ordering::Relaxed) as c_int).for_each(forget);
}

/// In the child of a `fork`, whose files get new ids.
pub fn forget_all() {
    ENTRIES.iter().take(END.load(Ordering::Relaxed)).for_each(|entry| entry.store(0, Ordering::Relaxed));
}

fn remember(descriptor: c_int, file: FileId) {
    if let Some(entry) = ENTRIES.get(descriptor as usize) {
        END.fetch_max(descriptor as usize + 1, Ordering::Relaxed);
        entry.store(file.0.wrapping_add(OFFSET), Ordering::Relaxed);
    }
}

/// Finds out what a descriptor is, at its first use.
#[cold]
#[inline(never)]
pub fn identify(descriptor: c_int) -> FileId {
    let only_reads = |it: BorrowedFd| rustix::fs::fcntl_getfl(it).is_ok_and(|it| !it.intersects(OFlags::ACCMODE));
    ask(descriptor, only_reads).inspect(|&file| remember(descriptor, file)).unwrap_or(FileId::NONE)
}

/// As [`identify`], for one that has just been opened. One that is no file stays unknown, since a directory is
/// closed in ways that pass no hook.
pub fn opened(descriptor: c_int, only_reads: bool) -> FileId {
    forget(descriptor);
    let file = ask(descriptor, |_| only_reads).filter(|&file| file != FileId::NONE);
    file.inspect(|&file| remember(descriptor, file)).unwrap_or(FileId::NONE)
}

/// `None` if it is not open, or if this is a child that shares our memory.
fn ask(descriptor: c_int, only_reads: impl FnOnce(BorrowedFd) -> bool) -> Option<FileId> {
    let recorder = recorder::of_this_process()?;
    // SAFETY: it is not -1, and the kernel only tells us about it.
    let borrowed = unsafe { BorrowedFd::borrow_raw(descriptor) };
    let kind = FileType::from_raw_mode(rustix::fs::fstat(borrowed).ok()?.st_mode);
    if !matches!(kind, FileType::RegularFile | FileType::BlockDevice) {
        return Some(FileId::NONE);
    }
    let name = || rustix::fs::readlink(format!("/proc/thread-self/fd/{descriptor}"), Vec::new());
    let identify = || {
        let name = own_stack::run(name)?;
        Some(name.map_or(FileId::OTHERS, |name| names::id(name.as_bytes(), || only_reads(borrowed))))
    };
    // Blocking signals here saves two system calls for each allocation and lock.
    let file = signals::blocked(identify)?;
    if file.is_data() && descriptor > libc::STDERR_FILENO {
        recorder.note_use_of_files();
    }
    Some(file)
}
