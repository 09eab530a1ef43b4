//! Tells a process that is still recording from one that died without a word.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::SystemTime;

use ranktrace_environment::stat::Stat;
use ranktrace_model::{Process, ProcessId, State};

use crate::run::{Member, since_1970};

/// A heartbeat is fresh for this time. It spans many flushes, with room for a network file system's caching.
const FRESH_NS: i128 = 5_000_000_000;
/// A scheduler may suspend a job for days, but hardly for more than a week.
const LONGEST_SUSPENSION_NS: i128 = 7 * 86_400_000_000_000;

/// This machine's boot id and name. A container shares the first, but not our pids.
static HERE: LazyLock<[String; 2]> = LazyLock::new(|| {
    ["random/boot_id", "hostname"]
        .map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().to_owned())
});

/// Whether the process ran on this host, since its last boot.
pub fn is_here(process: &Process) -> bool {
    process.boot_id == HERE[0] && process.host == HERE[1]
}

/// Whether the process is still on this host, though none of its threads will run its code again. The kernel may take
/// seconds to free a large process's memory or to dump its core, and the process keeps its locks meanwhile.
pub(crate) fn is_dying(process: &Process) -> bool {
    let pid = process.id.pid;
    let are_all_ending = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let mut stats = threads.filter_map(|it| Stat::read(&format!("{pid}/task/{}", it.file_name().display())));
        stats.all(|thread| thread.is_ending())
    };
    is_here(process) && stat(process.id).is_some_and(|first| first.is_ending()) && are_all_ending()
}

fn stat(ProcessId { pid, started }: ProcessId) -> Option<Stat> {
    Stat::read(&pid.to_string()).filter(|stat| stat.started() == Some(started))
}

impl Member {
    /// Whether it lives, as far as can be told from here, and has neither exited nor aborted.
    pub fn is_running(&self) -> bool {
        matches!(self.header.state, State::Running | State::Finalized | State::Stopped) && self.is_alive()
    }

    /// Whether it lives. That is told by its pid on this host, and by its heartbeat on another.
    pub fn is_alive(&self) -> bool {
        if is_here(&self.header) {
            !is_dying(&self.header) && stat(self.header.id).is_some()
        } else {
            self.silence_ns().abs() < FRESH_NS
        }
    }

    /// Whether a signal or a debugger has stopped it. That can be told only on its own host.
    pub fn is_suspended(&self) -> bool {
        is_here(&self.header) && stat(self.header.id).is_some_and(|stat| matches!(stat.field(3), Some("T" | "t")))
    }

    /// Whether only its silence on another host speaks for its death, and that is recent enough for a suspension.
    pub fn may_be_suspended_elsewhere(&self) -> bool {
        let may_go_on = matches!(self.header.state, State::Running | State::Finalized);
        may_go_on && !is_here(&self.header) && (FRESH_NS..LONGEST_SUSPENSION_NS).contains(&self.silence_ns())
    }

    /// Whether its heartbeat has stopped.
    pub fn is_silent(&self) -> bool {
        self.silence_ns() > FRESH_NS
    }

    /// Negative if its host's clock is ahead of ours.
    fn silence_ns(&self) -> i128 {
        i128::from(since_1970(SystemTime::now())) - i128::from(self.lifetime().1)
    }
}

/// The pid of a process that has the file open for writing. Other users' processes are seen only by root. MPE's
/// files have no heartbeat, so nothing else tells that their process is running.
pub fn writer_of(path: &Path) -> Option<u32> {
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
