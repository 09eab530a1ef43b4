//! Tells a process that is still recording from one that died without a word.

use std::fs;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use ranktrace_schema::stat::Stat;
use ranktrace_schema::{ProcessId, State};

use crate::run::Member;

/// Many flushes, with room for a network file system's caching.
const FRESH_NS: u64 = 5_000_000_000;

/// This machine's boot id and name. A container shares the first, but not our pids.
static HERE: LazyLock<[String; 2]> = LazyLock::new(|| {
    ["random/boot_id", "hostname"]
        .map(|name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap_or_default().trim().to_owned())
});

pub(crate) fn is_running(member: &Member) -> bool {
    let header = &member.header;
    if header.state != State::Running {
        return false;
    }
    if header.boot_id == HERE[0] && header.host == HERE[1] {
        return exists(header.id).unwrap_or(false);
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
    now.abs_diff(member.lifetime().1) < FRESH_NS
}

fn exists(id: ProcessId) -> Option<bool> {
    let stat = Stat::read(&id.pid.to_string())?;
    // A main thread that called `pthread_exit` shows as a zombie while the others run.
    Some((stat.field(3)? != "Z" || stat.number(20)? != 1) && stat.number(22)? == id.started)
}
