//! What each descriptor stands for. That is found out at its first use, and a call that frees it only forgets.
//!
//! Forgetting is harmless wherever it happens, even in the child of a `vfork`, except that the close of a forgotten
//! descriptor is not recorded. Another thread may get a number as soon as it is free, so it is forgotten before that.

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use ranktrace_model::files::FileId;
use rustix::fs::{FileType, OFlags};

use super::names;
use crate::arch::ThreadWord;
use crate::runtime::{own_stack, recorder, signals};

/// An entry's lower half is 0 while it is not known. Otherwise it is the file's id plus 2, which wraps round to 1 for no
/// file. The upper half counts the times that the number has been opened.
static ENTRIES: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; 1 << 16];
const OFFSET: u16 = 2;
/// The bits of that count.
const OPENS: u32 = 0xffff_0000;
/// No entry from here on has ever been set.
static END: AtomicUsize = AtomicUsize::new(0);

/// `None` if it has to be [identified](identify). The threads of our own have other descriptors, and use no file of
/// the program's.
#[inline(always)]
pub fn known(descriptor: c_int) -> Option<FileId> {
    match ENTRIES.get(descriptor as usize).map_or(0, |entry| entry.load(Ordering::Relaxed) as u16) {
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

/// Changes a descriptor's entry to what `change` returns, if anything.
#[inline]
fn update(descriptor: c_int, change: impl FnMut(u32) -> Option<u32>) {
    ENTRIES.get(descriptor as usize).map(|entry| entry.fetch_update(Ordering::Relaxed, Ordering::Relaxed, change));
}

#[inline]
pub fn forget(descriptor: c_int) {
    update(descriptor, |entry| (entry & !OPENS != 0 && !is_ours()).then_some(entry & OPENS));
}

/// Makes a `call` that frees or replaces a descriptor, which may be in use until then. Afterwards it is forgotten, unless
/// another thread has opened that number meanwhile.
pub fn forget_after<T>(descriptor: c_int, call: impl FnOnce() -> T) -> T {
    let opens = ENTRIES.get(descriptor as usize).map_or(0, |entry| entry.load(Ordering::Relaxed) & OPENS);
    let result = call();
    update(descriptor, |entry| (entry != opens && entry & OPENS == opens && !is_ours()).then_some(opens));
    result
}

pub fn forget_from(first: c_int) {
    (first.max(0)..END.load(Ordering::Relaxed) as c_int).for_each(forget);
}

/// In the child of a `fork`, whose files get new ids.
pub fn forget_all() {
    ENTRIES.iter().take(END.load(Ordering::Relaxed)).for_each(|entry| entry.store(0, Ordering::Relaxed));
}

fn remember(descriptor: c_int, file: FileId, is_new: bool) {
    update(descriptor, |entry| {
        END.fetch_max(descriptor as usize + 1, Ordering::Relaxed);
        Some((entry & OPENS).wrapping_add(u32::from(is_new) << 16) | u32::from(file.0.wrapping_add(OFFSET)))
    });
}

/// Finds out what a descriptor is, at its first use.
#[cold]
#[inline(never)]
pub fn identify(descriptor: c_int) -> FileId {
    let only_reads = |it: BorrowedFd| rustix::fs::fcntl_getfl(it).is_ok_and(|it| !it.intersects(OFlags::ACCMODE));
    ask(descriptor, only_reads).inspect(|&file| remember(descriptor, file, false)).unwrap_or(FileId::NONE)
}

/// As [`identify`], for one that has just been opened. One that is no file stays unknown, since a directory is
/// closed in ways that pass no hook.
pub fn opened(descriptor: c_int, only_reads: bool) -> FileId {
    forget(descriptor);
    let file = ask(descriptor, |_| only_reads).filter(|&file| file != FileId::NONE);
    file.inspect(|&file| remember(descriptor, file, true)).unwrap_or(FileId::NONE)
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
