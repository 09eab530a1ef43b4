//! The trace directory of one run of the command. Recorders keep their files open, so they go on writing if it is
//! moved, and it is held open here to follow them.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ranktrace_trace::is_named_like_a_trace;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::files::is_same_file;

pub struct Directory {
    /// Where it was at the start. A process that starts after a move or a deletion makes a new directory there.
    path: PathBuf,
    handle: File,
    /// The names of the traces that it held at the start.
    older: HashSet<OsString>,
    /// An inotify watch for the files that are deleted from it or moved out of it.
    departures: Option<OwnedFd>,
}

/// What has become of the directory.
#[derive(Debug, PartialEq)]
pub enum DirectoryState {
    InPlace,
    Moved(PathBuf),
    /// It was deleted, or moved where it cannot be followed: to another file system, or by another host of a network
    /// file system.
    Deleted,
}

impl Directory {
    /// Creates the directory if it does not exist.
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
        let departures = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        let departures = departures
            .filter(|watch| inotify::add_watch(watch, path, WatchFlags::DELETE | WatchFlags::MOVED_FROM).is_ok());
        Ok(Self { path: path.to_owned(), handle: File::open(path)?, older: traces_in(path).collect(), departures })
    }

    pub fn has_older(&self) -> bool {
        !self.older.is_empty()
    }

    pub fn state(&self) -> DirectoryState {
        let is_at = |path: &Path| self.handle.metadata().is_ok_and(|own| is_same_file(path, &own));
        if is_at(&self.path) {
            return DirectoryState::InPlace;
        }
        let link = fs::read_link(format!("/proc/self/fd/{}", self.handle.as_raw_fd()));
        link.ok().filter(|path| is_at(path)).map_or(DirectoryState::Deleted, DirectoryState::Moved)
    }

    /// The traces that have been added since the start, wherever they are now.
    pub fn new_traces(&self) -> Vec<PathBuf> {
        let moved = if let DirectoryState::Moved(place) = self.state() { Some(place) } else { None };
        let new = |place| traces_in(place).filter(|name| !self.older.contains(name)).map(move |name| place.join(name));
        moved.as_deref().into_iter().chain([&*self.path]).flat_map(new).collect()
    }

    /// Whether a new trace has been deleted or renamed by a process on this host, since this was last asked.
    pub fn has_lost_a_trace(&self) -> bool {
        let Some(departures) = &self.departures else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(departures, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            if name.is_some_and(|name| is_named_like_a_trace(name) && !self.older.contains(name)) {
                return true;
            }
        }
        false
    }
}

fn traces_in(directory: &Path) -> impl Iterator<Item = OsString> {
    let names = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter(|name| is_named_like_a_trace(name))
}
