//! The file in shared memory that rings are mapped from, so that they outlive a kill.
//!
//! The program's threads hold no descriptor of it. They map a place by copying a mapping of the page before it, and its
//! pages are allocated a few at a time, in a way that fails softly where a store to a full file system would raise
//! SIGBUS.

use std::ffi::CString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering};

use ranktrace_model::State;
use ranktrace_ring::file as rings;
use ranktrace_ring::file::Geometry;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;

use crate::arch::PAGE;
use crate::runtime::channel::Size;
use crate::runtime::signals::Lock;
use crate::runtime::{address_space, settings, warning};

const _: () = assert!(rings::STATE_AT + PAGE as u64 == rings::PLACES_AT);

pub struct RingFile {
    pub name: u64,
    /// Spelled out beforehand, for hooks that may not allocate.
    path: CString,
    pub geometry: Geometry,
    /// At [`rings::STATE_AT`].
    state: &'static AtomicU8,
    /// Those that have been in use, and the next. There is room for all.
    places: Lock<Vec<Place>>,
}

struct Place {
    /// The address of a mapping of the page before it.
    anchor: usize,
    is_taken: bool,
}

/// A new mapping of so many bytes of the file, from the page that is mapped at `address` on.
fn map_again(address: usize, bytes: usize) -> Option<usize> {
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
                if ![Errno::FBIG, Errno::MFILE, Errno::NOMEM].contains(&error) && !settings::is_later_rank() {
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
        let name = u64::from_ne_bytes(random);
        let path = CString::new(rings::path(name).into_os_string().into_vec()).map_err(|_| Errno::INVAL)?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::open(&path, flags, Mode::RUSR | Mode::WUSR)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let anchor = rustix::fs::ftruncate(&file, geometry.place_at(geometry.places)).and_then(|()| {
            // SAFETY: the kernel chooses the address.
            let page = unsafe { rustix::mm::mmap(null_mut(), PAGE, access, MapFlags::SHARED, &file, rings::STATE_AT) }?;
            if touch(page as usize) { Ok(page) } else { Err(Errno::NOSPC) }
        });
        let anchor = anchor.inspect_err(|_| _ = rustix::fs::unlink(&path))?;
        places.push(Place { anchor: anchor as usize, is_taken: false });
        // SAFETY: the page is allocated, and is never unmapped.
        let state = unsafe { AtomicU8::from_ptr(anchor.cast()) };
        Ok(Self { name, path, geometry, state, places: Lock::new(places) })
    }

    /// A free place, and a mapping of all of it, which has been counted.
    pub fn claim(&self) -> Option<(u32, Range<usize>)> {
        let bytes = self.geometry.place_bytes();
        self.places.with(|places| {
            let number = places.iter().position(|place| !place.is_taken)?;
            let before = map_again(places[number].anchor, PAGE + bytes)?;
            // SAFETY: nobody knows of the copy.
            unsafe { address_space::unmap(before..before + PAGE) };
            places[number].is_taken = true;
            if number + 1 == places.len() && places.len() < self.geometry.places as usize {
                places.extend(map_again(before + bytes, PAGE).map(|anchor| Place { anchor, is_taken: false }));
            }
            Some((number as u32, before + PAGE..before + PAGE + bytes))
        })
    }

    /// For a place that has been wiped.
    pub fn give_back(&self, place: u32) {
        self.places.with(|places| places[place as usize].is_taken = false);
    }

    /// Tells a reader of the rings what the header was to say.
    pub fn tell_state(&self, state: State) {
        self.state.store(state as u8, Ordering::Relaxed);
    }

    pub fn remove(&self) {
        let _ = rustix::fs::unlink(&self.path);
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
            warning::describe(&error.into())
        ));
    }
}
