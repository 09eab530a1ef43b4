//! The file in shared memory that rings are mapped from, so that they outlive a kill.
//!
//! The program's threads hold no descriptor of it. They map a place by copying a mapping of the first, and its pages
//! are allocated a few at a time, in a way that fails softly where a store to a full file system would raise SIGBUS.

use std::io;
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use ranktrace_digest::rings::{self, Geometry, MAX_PLACES};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;

use crate::arch::PAGE;
use crate::{arena, settings, warning};

pub struct RingFile {
    pub name: u64,
    pub geometry: Geometry,
    /// The address of a mapping of the first place's first page.
    anchor: usize,
    taken: [AtomicBool; MAX_PLACES as usize],
}

impl RingFile {
    /// Warns if the fault is with shared memory. The process's own limits show when the trace is written.
    pub fn create() -> Option<Self> {
        Self::try_create()
            .inspect_err(|&error| {
                if ![Errno::FBIG, Errno::MFILE].contains(&error) && !settings::is_later_rank() {
                    warn_once(error);
                }
            })
            .ok()
    }

    fn try_create() -> Result<Self, Errno> {
        let space = rustix::fs::statvfs(rings::DIRECTORY)?;
        // A tmpfs with no limit has no blocks.
        let free = if space.f_blocks == 0 { u64::MAX } else { space.f_bavail.saturating_mul(space.f_frsize) };
        let mut geometry = Geometry::within(free, arena::sizes().ring_slots);
        if geometry.places == 0 {
            return Err(Errno::NOSPC);
        }
        // A longer file would raise SIGXFSZ.
        let longest = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        geometry.places =
            (1..=geometry.places).rfind(|&places| geometry.place_at(places) <= longest).ok_or(Errno::FBIG)?;
        let length = geometry.place_at(geometry.places);
        // Nobody can plant a file under a name that cannot be guessed.
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::NONBLOCK)?;
        let name = u64::from_ne_bytes(random);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::open(rings::path(name), flags, Mode::RUSR | Mode::WUSR)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let anchor = rustix::fs::ftruncate(&file, length).and_then(|()| {
            // SAFETY: the kernel chooses the address.
            unsafe { rustix::mm::mmap(null_mut(), PAGE, access, MapFlags::SHARED, &file, rings::PLACES_AT) }
        });
        let anchor = anchor.inspect_err(|_| _ = rustix::fs::unlink(rings::path(name)))? as usize;
        Ok(Self { name, geometry, anchor, taken: [const { AtomicBool::new(false) }; _] })
    }

    /// A free place, and its address.
    pub fn claim(&self) -> Option<(u32, usize)> {
        // Acquire: pairs with the Release in `give_back`, so the place has been wiped.
        let is_won = |&place: &u32| !self.taken[place as usize].swap(true, Ordering::Acquire);
        let place = (0..self.geometry.places).find(is_won)?;
        let before = place as usize * self.geometry.place_bytes();
        let length = before + self.geometry.place_bytes();
        // SAFETY: with an old size of 0 the anchor stays, and the kernel chooses the address of the copy.
        let copy = unsafe { rustix::mm::mremap(self.anchor as *mut _, 0, length, MremapFlags::MAYMOVE) };
        let copy = copy.inspect_err(|_| self.give_back(place)).ok()?;
        // SAFETY: nobody knows of the copy.
        unsafe { arena::unmap(copy.cast(), before) };
        Some((place, copy as usize + before))
    }

    pub fn give_back(&self, place: u32) {
        // Release: pairs with the Acquire in `claim`.
        self.taken[place as usize].store(false, Ordering::Release);
    }

    pub fn remove(&self) {
        let _ = rustix::fs::unlink(rings::path(self.name));
    }
}

/// Has the kernel allocate these pages of a place, which nobody has written to. Returns whether it could.
pub fn allocate(pages: Range<usize>) -> bool {
    // `MADV_POPULATE_WRITE` would need Linux 5.14.
    pages.step_by(PAGE).all(touch)
}

/// Has the kernel read the page at this address. Returns false where a read of our own would raise a signal.
pub fn touch(page: usize) -> bool {
    // SAFETY: only the kernel reads it.
    let word = unsafe { AtomicU32::from_ptr(page as *mut u32) };
    // Whatever the word is, the time is up at once.
    futex::wait(word, futex::Flags::PRIVATE, 1, Some(&futex::Timespec::default())) != Err(Errno::FAULT)
}

/// Puts zeroed memory of the process's own in the place of these pages. Returns whether it could.
///
/// # Safety
/// They belong to a place, and what they hold is not needed.
pub unsafe fn make_private(pages: Range<usize>) -> bool {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: as the caller promises.
    pages.is_empty() || unsafe { rustix::mm::mmap_anonymous(pages.start as *mut _, pages.len(), access, flags) }.is_ok()
}

/// Not for the flusher.
pub fn warn_once(error: Errno) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if !WARNED.swap(true, Ordering::Relaxed) {
        warning::warn(&format!(
            "cannot use {}: {}; the trace is written, but a kill would lose its last 0.1 s",
            rings::DIRECTORY,
            io::Error::from(error)
        ));
    }
}
