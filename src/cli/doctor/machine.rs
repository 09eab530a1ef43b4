//! The library, the clock, and the memory that rings and perf's buffers take.

use std::env;
use std::process::Command;

use ranktrace_render::{Check, bytes};
use rustix::process::{Resource, getrlimit};

use super::{probe, setting};
use crate::lib_path;

/// Room for the rings of a full node's threads. It is also the size of a container's `/dev/shm` by default, less a
/// little for what is there already.
const ENOUGH_SHARED_BYTES: u64 = 60 << 20;
/// The recorder takes at most an eighth of the limit, and then this leaves it a megabyte.
const ENOUGH_LOCKED_BYTES: u64 = 8 << 20;

pub fn library() -> Check {
    const NAME: &str = "library";
    let path = match lib_path::find() {
        Ok(path) => path,
        Err(error) => return Check::failed(NAME, format!("{error:#}.")),
    };
    let shown = path.display();
    if path.as_os_str().as_encoded_bytes().iter().any(|byte| b" :".contains(byte)) {
        let remedy = "Move ranktrace and its library elsewhere.";
        return Check::failed(NAME, format!("{shown}: LD_PRELOAD cannot hold a space or a colon. {remedy}"));
    }
    // The loader only warns of a library that it cannot preload. In ranktrace itself, the library records nothing.
    let mut command = Command::new(env::current_exe().unwrap_or_default());
    let loaded = probe::output(command.arg("--version").env("LD_PRELOAD", &path), probe::LIMIT);
    let complaint = match &loaded {
        Ok(text) => text.lines().find(|line| line.contains("LD_PRELOAD")),
        Err(how) => Some(&**how),
    };
    match complaint {
        None => Check::passed(NAME, format!("{shown} loads")),
        Some(complaint) => {
            Check::failed(NAME, format!("{shown} does not load: {complaint} Build it again, on this system."))
        }
    }
}

pub fn clock() -> Check {
    const NAME: &str = "clock source";
    const FOLDER: &str = "/sys/devices/system/clocksource/clocksource0";
    match setting(&format!("{FOLDER}/current_clocksource")).as_deref() {
        Some("tsc") => Check::passed(NAME, "tsc, so calls are timed with the TSC".to_owned()),
        // The kernel cannot read these without a system call.
        Some(source @ ("hpet" | "acpi_pm" | "jiffies")) => Check::failed(
            NAME,
            format!(
                "{source}, which makes every call slow to time. Choose a faster one from \
                 {FOLDER}/available_clocksource."
            ),
        ),
        source => {
            Check::passed(NAME, format!("{}, so calls are timed with CLOCK_MONOTONIC", source.unwrap_or("unknown")))
        }
    }
}

pub fn shared_memory() -> Check {
    const NAME: &str = "/dev/shm";
    const COST: &str = "Rings that do not fit there use private memory, which a kill loses.";
    let usable = tempfile::tempfile_in(NAME).and_then(|file| Ok(rustix::fs::fstatvfs(file)?));
    match usable.map(|space| space.f_bavail.saturating_mul(space.f_frsize)) {
        Ok(free @ ENOUGH_SHARED_BYTES..) => Check::passed(NAME, format!("{} free", bytes(free))),
        Ok(free) => Check::failed(
            NAME,
            format!("only {} free. {COST} Clear it, or enlarge it; with Docker, by --shm-size.", bytes(free)),
        ),
        Err(error) => {
            Check::failed(NAME, format!("no file can be made: {error}. {COST} Mount a writable tmpfs there."))
        }
    }
}

pub fn locked_memory() -> Check {
    const NAME: &str = "locked memory";
    let limit = getrlimit(Resource::Memlock).current;
    let allowance = setting("/proc/sys/kernel/perf_event_mlock_kb");
    let found = format!(
        "RLIMIT_MEMLOCK is {}, perf_event_mlock_kb is {}",
        limit.map_or("unlimited".to_owned(), |limit| format!("{} KiB", limit >> 10)),
        allowance.as_deref().unwrap_or("unknown")
    );
    // The allowance is per core, and its default serves a thread or more on each.
    let allowance = allowance.and_then(|kib| kib.parse::<u64>().ok());
    let allowed = allowance.is_some_and(|kib| kib >= 512);
    if allowed || limit.is_none_or(|limit| limit >= ENOUGH_LOCKED_BYTES) {
        // As in the recorder: the allowance and an eighth of the limit, at 36 KiB a thread.
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
        let kib = limit.map(|limit| (limit >> 10) / 8 + cores * allowance.unwrap_or(0));
        let room = kib.map(|kib| format!(", enough to sample about {} threads", kib / 36)).unwrap_or_default();
        return Check::passed(NAME, found + &room);
    }
    let remedy = ranktrace_analysis::usage::refusal::TO_LOCK_MORE;
    Check::failed(NAME, format!("{found}, so some threads may go unsampled. {remedy}"))
}
