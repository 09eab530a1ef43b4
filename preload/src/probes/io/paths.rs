//! Which file a path stands for. The kernel reads the path for us, since the program may have passed any address.

use std::ffi::{OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use ranktrace_model::files::FileId;

use super::names;
use crate::runtime::{memory, own_stack, recorder, signals};

#[inline(never)]
pub fn is_system(address: usize, only_reads: bool) -> bool {
    // Small, as this may be a signal stack. A longer path counts as the program's own until it has been opened.
    let mut buffer = [0; 256];
    memory::c_string(address as u64, &mut buffer).is_some_and(|path| names::is_system(path, || only_reads))
}

/// The file that a call is about to change, by a path that is relative to the `directory`. `None` if that cannot be
/// read, or if this is a child that shares our memory.
#[inline(never)]
pub fn identify(directory: c_int, address: usize) -> Option<FileId> {
    recorder::of_this_process()?;
    let whole = || {
        let mut buffer = vec![0; libc::PATH_MAX as usize];
        let path = Path::new(OsStr::from_bytes(memory::c_string(address as u64, &mut buffer)?));
        let link = match directory {
            _ if path.is_absolute() => return Some(tidy(path)),
            libc::AT_FDCWD => "/proc/thread-self/cwd".to_owned(),
            _ => format!("/proc/thread-self/fd/{directory}"),
        };
        let start = rustix::fs::readlink(link, Vec::new()).ok()?;
        Some(tidy(&Path::new(OsStr::from_bytes(start.as_bytes())).join(path)))
    };
    // Blocking signals here saves two system calls for each allocation and lock.
    signals::blocked(|| Some(names::id(own_stack::run(whole)??.as_os_str().as_bytes(), || false)))
}

/// Takes `.` and `..` out of a path. Following its symbolic links would add requests to a file system that may be the
/// program's bottleneck.
fn tidy(path: &Path) -> PathBuf {
    let mut tidied = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidied.pop(),
            part => tidied.push(part),
        }
    }
    tidied
}
