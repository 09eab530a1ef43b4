//! Keeps two commands from changing one trace file at the same time, on whichever hosts they run.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

/// Waits for the lock on the whole file, which lasts until the result is dropped. `None` if the file cannot be written,
/// or its file system has no locks.
///
/// It is a record lock, because `flock` holds only within one host on GPFS. It belongs to the open file and not to the
/// process, because readers open and close the file many times, and any close would release a process's lock.
pub fn exclusive(path: &Path) -> Option<File> {
    let file = path.is_file().then(|| File::options().write(true).open(path).ok())??;
    let whole =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: libc::SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
    // SAFETY: the descriptor is open, and this command takes a pointer to an `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLKW, &whole) } != 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return None;
        }
    }
    Some(file)
}
