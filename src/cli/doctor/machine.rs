//! The clock, and the memory that rings and perf's buffers take.

use ranktrace_perf::sampler::Sampler;
use ranktrace_render::{Check, bytes};
use ranktrace_ring::file as rings;
use ranktrace_ring::file::Geometry;
use rustix::process::{Resource, getrlimit};

use super::setting;

/// Rings for a rank's main thread and two more. A container's default `/dev/shm` has room for these.
const ENOUGH_RINGS: u32 = 3;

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
    const NAME: &str = rings::DIRECTORY;
    const COST: &str = "Rings that do not fit there use private memory, which a kill loses.";
    let space = match tempfile::tempfile_in(NAME).and_then(|file| Ok(rustix::fs::fstatvfs(file)?)) {
        Ok(space) if space.f_blocks == 0 => return Check::passed(NAME, "no limit".to_owned()),
        Ok(space) => space,
        Err(error) => {
            return Check::failed(NAME, format!("no file can be made: {error}. {COST} Mount a writable tmpfs there."));
        }
    };
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let places = Geometry::within(free, rings::MAX_SLOTS).places;
    let found = format!("{} free, for the rings of {places} threads a process", bytes(free));
    if places >= ENOUGH_RINGS {
        return Check::passed(NAME, found);
    }
    Check::failed(NAME, format!("only {found}. {COST} Clear it, or enlarge it; with Docker, by --shm-size."))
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
    let Some(limit) = limit else { return Check::passed(NAME, found) };
    // The allowance is per core.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let allowance = allowance.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10;
    let threads = Sampler::threads_within(limit, cores * allowance);
    if threads >= cores {
        return Check::passed(NAME, format!("{found}, enough to sample about {threads} threads"));
    }
    let remedy = ranktrace_render::refusal::TO_LOCK_MORE;
    Check::failed(NAME, format!("{found}, so some threads may go unsampled. {remedy}"))
}
