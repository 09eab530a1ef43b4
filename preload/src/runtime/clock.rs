//! The clocks: raw ticks for hooks, and the monotonic time that the flusher turns them into.

use std::sync::atomic::{AtomicI32, Ordering};

use ranktrace_collector::{ClockPair, TimeScale};
use ranktrace_environment::settings::Clock;

use crate::arch;
use crate::runtime::elf::RealFunction;

const CYCLES: libc::clockid_t = -1;

/// The clock behind [`ticks`]. It is set before the first event, and never again.
static SOURCE: AtomicI32 = AtomicI32::new(libc::CLOCK_MONOTONIC);

/// Picks the clock. The cycle counter is safe only where the kernel itself trusts it to agree across cores.
pub fn choose(wanted: Option<Clock>) -> Clock {
    let trusted = || {
        let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        source.is_ok_and(|source| source.trim() == arch::CYCLE_SOURCE)
    };
    let (clock, source) = match wanted {
        None | Some(Clock::Tsc) if trusted() => (Clock::Tsc, CYCLES),
        Some(Clock::Realtime) => (Clock::Realtime, libc::CLOCK_REALTIME),
        _ => (Clock::Monotonic, libc::CLOCK_MONOTONIC),
    };
    SOURCE.store(source, Ordering::Relaxed);
    clock
}

#[inline(always)]
pub fn ticks() -> u64 {
    match SOURCE.load(Ordering::Relaxed) {
        CYCLES => arch::cycles(),
        libc::CLOCK_REALTIME => programs_wall_ns() as u64,
        clock => read(clock) as u64,
    }
}

/// The wall clock as the program sees it. Like any ticks, these are only a means to place events between two readings
/// of the true monotonic clock.
#[cold]
#[inline(never)]
fn programs_wall_ns() -> i64 {
    // SAFETY: the time is writable.
    nanoseconds(|time| unsafe { libc::clock_gettime(libc::CLOCK_REALTIME, time) })
}

/// Whether [`ticks`] are [`arch::cycles`].
#[inline(always)]
pub fn counts_cycles() -> bool {
    SOURCE.load(Ordering::Relaxed) == CYCLES
}

pub fn monotonic_ns() -> i64 {
    read(libc::CLOCK_MONOTONIC)
}

pub fn wall_ns() -> i64 {
    read(libc::CLOCK_REALTIME)
}

/// Reads a clock of the kernel's, or gives 0 if there is no such clock. A tool such as `faketime` replaces
/// `clock_gettime`, and its times would not fit those of perf's records, of `/proc` or of other processes.
#[cold] // So that the hooks' straight path is the one with the cycle counter.
#[inline(never)]
pub fn read(clock: libc::clockid_t) -> i64 {
    static CLOCK_GETTIME: RealFunction = RealFunction::of_glibc("clock_gettime");
    // SAFETY: it takes a clock and a writable time.
    nanoseconds(|time| unsafe { CLOCK_GETTIME.call([clock as usize, time as usize, 0, 0]) })
}

fn nanoseconds(fill_in: impl FnOnce(*mut libc::timespec) -> libc::c_int) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    fill_in(&raw mut time);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// The ticks and the monotonic time of one moment: the tightest of a few readings, as one may be preempted.
pub fn pair() -> ClockPair {
    let attempt = || {
        let (before, ns, after) = (ticks(), monotonic_ns(), ticks());
        let width = after.wrapping_sub(before);
        (width, ClockPair { ticks: before.wrapping_add(width / 2), ns })
    };
    (0..3).fold(attempt(), |best, _| std::cmp::min_by_key(best, attempt(), |attempt| attempt.0)).1
}

/// The smallest step of the clock that the hooks read.
pub fn resolution_ps(scale: &TimeScale) -> u64 {
    let mut step = libc::timespec { tv_sec: 0, tv_nsec: 1 };
    match SOURCE.load(Ordering::Relaxed) {
        CYCLES => return scale.duration_ns(1000 * arch::cycle_step()).max(1),
        // SAFETY: `step` is writable.
        clock => unsafe { libc::clock_getres(clock, &mut step) },
    };
    step.tv_nsec as u64 * 1000
}
