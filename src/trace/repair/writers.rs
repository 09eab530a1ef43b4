//! Finds who on this host is writing a file. MPE's files have no heartbeat, so nothing else tells that it is running.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The pid of a process that has the file open for writing. Other users' processes are seen only by root.
pub(super) fn of(path: &Path) -> Option<u32> {
    let path = path.canonicalize().ok()?;
    // proc(5): the link's own mode is that of the descriptor. Not following it keeps us off other people's mounts.
    let writes = |link: fs::DirEntry| {
        link.metadata().is_ok_and(|link| link.permissions().mode() & 0o200 != 0)
            && fs::read_link(link.path()).is_ok_and(|target| target == path)
    };
    let pids = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // Another repair holds the file open while it waits for its turn.
    let ours = std::env::current_exe().ok();
    pids.filter(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok() != ours)
        .find(|pid| fs::read_dir(format!("/proc/{pid}/fd")).is_ok_and(|links| links.flatten().any(writes)))
}
