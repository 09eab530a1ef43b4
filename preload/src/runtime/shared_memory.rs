//! The file in shared memory that rings are mapped from, so that they outlive a kill.
//!
//! The program's threads hold no descriptor of it. They map a place by copying a mapping of the page before it, and its
//! pages are allocated a few at a time, in a way that fails softly where a store to a full file system would raise
//! SIGBUS.

use std::ffi::CString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use ranktrace_model::State;
use ranktrace_ring::file as rings;
use ranktrace_ring::file::Geometry;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::arch::{self, page};
use crate::runtime::ring_memory::Size;
use crate::runtime::signals::Lock;
use crate::runtime::{address_space, clock, settings, warning};

pub struct RingFile {
    pub name: u64,
    /// The path is made beforehand, for hooks that may not allocate.
    path: CString,
    pub geometry: Geometry,
    /// The byte at [`rings::STATE_AT`].
    state: &'static AtomicU8,
    /// The places that have been in use, and the next one. The vector never has to grow.
    places: Lock<Vec<Place>>,
    /// How many rings have been put in the file.
    serials: AtomicU64,
}

struct Place {
    /// The address of a mapping of the page that comes before the place in the file.
    anchor: usize,
    is_taken: bool,
}

/// A new mapping of `bytes` of the file, from the page that is mapped at `address` on.
///
/// # Safety
/// That page belongs to a shared mapping of the file of rings.
unsafe fn map_again(address: usize, bytes: usize) -> Option<usize> {
    // SAFETY: with an old size of 0 the first mapping stays, and the kernel chooses the address of the copy.
    let copy = unsafe { rustix::mm::mremap(address as *mut _, 0, bytes, MremapFlags::MAYMOVE) }.ok()?;
    address_space::count(bytes);
    Some(copy as usize)
}

impl RingFile {
    /// Warns if the fault is with shared memory. The process's own limits show when the trace is written.
    pub fn create() -> Option<Self> {
        Self::try_create()
            .inspect_err(|&error| {
                if ![Errno::FBIG, Errno::MFILE, Errno::NOMEM].contains(&error) && !settings::get().is_later_rank {
                    warn_once(error);
                }
            })
            .ok()
    }

    fn try_create() -> Result<Self, Errno> {
        let space = rustix::fs::statvfs(rings::DIRECTORY)?;
        // A tmpfs with no limit has no blocks.
        let free = if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) };
        let mut geometry = Geometry::within(free, Size::affordable(u32::MAX).slots);
        if geometry.places == 0 {
            return Err(Errno::NOSPC);
        }
        // A longer file would raise SIGXFSZ.
        let longest = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        geometry.places =
            (1..=geometry.places).rfind(|&places| geometry.place_at(places) <= longest).ok_or(Errno::FBIG)?;
        let mut places = Vec::with_capacity(geometry.places as usize);
        // Nobody can plant a file under a name that cannot be guessed.
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::NONBLOCK)?;
        let name = rings::name(clock::wall_ns() / 1_000_000_000, u64::from_ne_bytes(random));
        let path = CString::new(rings::path(name).into_os_string().into_vec()).map_err(|_| Errno::INVAL)?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let page_at = rings::PLACES_AT - page() as u64;
        let anchor = rustix::fs::ftruncate(&file, geometry.place_at(geometry.places)).and_then(|()| {
            // SAFETY: the kernel chooses the address.
            let last = unsafe { rustix::mm::mmap(null_mut(), page(), access, MapFlags::SHARED, &file, page_at) }?;
            if touch(last as usize) { Ok(last) } else { Err(Errno::NOSPC) }
        });
        let anchor = anchor.inspect_err(|_| _ = rustix::fs::unlink(&path))?;
        places.push(Place { anchor: anchor as usize, is_taken: false });
        // SAFETY: the page is allocated, and is never unmapped.
        let state = unsafe { AtomicU8::from_ptr(anchor.cast::<u8>().add((rings::STATE_AT - page_at) as usize)) };
        Ok(Self { name, path, geometry, state, places: Lock::new(places), serials: AtomicU64::new(0) })
    }

    pub fn next_serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// A free place, and a mapping of all of it, which has been counted.
    pub fn claim(&self) -> Option<(u32, Range<usize>)> {
        let bytes = self.geometry.place_bytes();
        self.places.with(|places| {
            let number = places.iter().position(|place| !place.is_taken)?;
            // SAFETY: an anchor is a page of the file, and is never unmapped.
            let before = unsafe { map_again(places[number].anchor, page() + bytes) }?;
            // SAFETY: nobody knows of the copy.
            unsafe { address_space::unmap(before..before + page()) };
            places[number].is_taken = true;
            if number + 1 == places.len() && places.len() < self.geometry.places as usize {
                // SAFETY: this is the last page of the place that has just been mapped.
                let anchor = unsafe { map_again(before + bytes, page()) };
                places.extend(anchor.map(|anchor| Place { anchor, is_taken: false }));
            }
            Some((number as u32, before + page()..before + page() + bytes))
        })
    }

    /// Lets another thread have a place that has been wiped.
    pub fn give_back(&self, place: u32) {
        self.places.with(|places| places[place as usize].is_taken = false);
    }

    /// Tells a reader of the rings what the header was to say.
    pub fn publish_state(&self, state: State) {
        self.state.store(state as u8, Ordering::Relaxed);
    }

    pub fn remove(&self) {
        let _ = rustix::fs::unlink(&self.path);
    }
}

/// Has the kernel allocate these pages of a place, which nobody has written to. Returns whether it could.
pub fn allocate(pages: Range<usize>) -> bool {
    // `MADV_POPULATE_WRITE` would need Linux 5.14.
    pages.step_by(page()).all(touch)
}

/// Has the kernel read the page at this address. Returns false where a read of our own would raise a signal.
pub fn touch(page: usize) -> bool {
    let no_time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let wait = [page, (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize, 1, &raw const no_time as usize];
    // SAFETY: the kernel checks the address and only reads the word. Whatever that is, the wait is over at once.
    unsafe { arch::syscall(libc::SYS_futex, wait) != (-libc::EFAULT).into() }
}

/// Puts zeroed memory of the process's own in the place of these pages. Returns whether it could.
///
/// # Safety
/// They belong to a place, and what they hold is not needed.
pub unsafe fn make_private(pages: Range<usize>) -> bool {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: the fixed mapping replaces only pages of a place, whose contents nobody needs.
    pages.is_empty() || unsafe { rustix::mm::mmap_anonymous(pages.start as *mut _, pages.len(), access, flags) }.is_ok()
}

/// Warns that shared memory cannot be used. Our own threads must not call this, as they have no standard error.
pub fn warn_once(error: Errno) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !WARNED.swap(true, Ordering::Relaxed) {
        warning::warn(&format!(
            "cannot use {}: {}; the trace is written, but a kill would lose its last 0.1 s",
            rings::DIRECTORY,
            warning::describe(&error.into())
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn touching_tells_a_readable_page_from_another_and_keeps_errno() {
        let errno = crate::runtime::errno::of_this_thread();
        errno.set(libc::EDOM);
        assert!(touch(arch::stack_pointer()) && !touch(page()));
        assert_eq!(errno.get(), libc::EDOM);
    }
}
