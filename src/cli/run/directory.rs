//! The trace directory of one run of the command. Recorders keep their files open, so they go on writing if it is
//! moved, and it is held open here to follow them.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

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
        let identity = |metadata: io::Result<Metadata>| metadata.ok().map(|metadata| (metadata.dev(), metadata.ino()));
        let is_at =
            |path: &Path| identity(path.metadata()).is_some_and(|it| Some(it) == identity(self.handle.metadata()));
        if is_at(&self.path) {
            return DirectoryState::InPlace;
        }
        let link = fs::read_link(format!("/proc/self/fd/{}", self.handle.as_raw_fd()));
        link.ok().filter(|path| is_at(path)).map_or(DirectoryState::Deleted, DirectoryState::Moved)
    }

    /// The traces that have been added since the start, wherever they are now.
    pub fn new_traces(&self) -> Vec<PathBuf> {
        let places = match self.state() {
            DirectoryState::Moved(place) => vec![place, self.path.clone()],
            DirectoryState::InPlace | DirectoryState::Deleted => vec![self.path.clone()],
        };
        let new = |place: &PathBuf| -> Vec<_> {
            traces_in(place).filter(|name| !self.older.contains(name)).map(|name| place.join(name)).collect()
        };
        places.iter().flat_map(new).collect()
    }

    /// Whether a new trace has been deleted or renamed by a process on this host, since this was last asked.
    pub fn has_lost_a_trace(&self) -> bool {
        let Some(departures) = &self.departures else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(departures, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            if name.is_some_and(|name| is_trace(name) && !self.older.contains(name)) {
                return true;
            }
        }
        false
    }
}

fn is_trace(name: &OsStr) -> bool {
    Path::new(name).extension().is_some_and(|extension| extension == "clog2")
}

fn traces_in(directory: &Path) -> impl Iterator<Item = OsString> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name()).filter(|name| is_trace(name))
}
