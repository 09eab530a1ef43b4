//! The clock, and the memory that rings and perf's buffers take.

use ranktrace_perf::sampler::Sampler;
use ranktrace_render::bytes;
use ranktrace_ring::file::{DIRECTORY, Geometry, MAX_SLOTS};
use rustix::process::{Resource, getrlimit};

use super::{Outcome, setting};

/// Rings for a rank's main thread and two more. A container's default `/dev/shm` has room for these.
const ENOUGH_RINGS: u32 = 3;

pub fn clock() -> Outcome {
    const FOLDER: &str = "/sys/devices/system/clocksource/clocksource0";
    match setting(&format!("{FOLDER}/current_clocksource")).as_deref() {
        Some("tsc") => Ok("tsc, so calls are timed with the TSC".to_owned()),
        Some("arch_sys_counter") => Ok("arch_sys_counter, so calls are timed with the generic timer".to_owned()),
        // The kernel cannot read these without a system call.
        Some(source @ ("hpet" | "acpi_pm" | "jiffies")) => Err(format!(
            "{source}, which makes every call slow to time. Choose a faster one from {FOLDER}/available_clocksource."
        )),
        source => Ok(format!("{}, so calls are timed with CLOCK_MONOTONIC", source.unwrap_or("unknown"))),
    }
}

pub fn shared_memory() -> Outcome {
    const COST: &str = "Rings that do not fit there use private memory, which a kill loses.";
    let space = tempfile::tempfile_in(DIRECTORY).and_then(|file| Ok(rustix::fs::fstatvfs(file)?));
    let space = space.map_err(|error| format!("no file can be made: {error}. {COST} Mount a writable tmpfs there."))?;
    if space.f_blocks == 0 {
        return Ok("no limit".to_owned());
    }
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let places = Geometry::within(free, MAX_SLOTS).places;
    let found = format!("{} free, for the rings of {places} threads a process", bytes(free));
    if places >= ENOUGH_RINGS {
        return Ok(found);
    }
    Err(format!("only {found}. {COST} Clear it, or enlarge it; with Docker, by --shm-size."))
}

pub fn locked_memory() -> Outcome {
    let limit = getrlimit(Resource::Memlock).current;
    let allowance = setting("/proc/sys/kernel/perf_event_mlock_kb");
    let found = format!(
        "RLIMIT_MEMLOCK is {}, perf_event_mlock_kb is {}",
        limit.map_or("unlimited".to_owned(), |limit| format!("{} KiB", limit >> 10)),
        allowance.as_deref().unwrap_or("unknown")
    );
    let Some(limit) = limit else { return Ok(found) };
    // The allowance is per core.
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let allowance = allowance.and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10;
    let threads = Sampler::threads_within(limit, cores * allowance);
    if threads >= cores {
        return Ok(format!("{found}, enough to sample about {threads} threads"));
    }
    let remedy = ranktrace_render::refusal::TO_LOCK_MORE;
    Err(format!("{found}, so some threads may go unsampled. {remedy}"))
}
