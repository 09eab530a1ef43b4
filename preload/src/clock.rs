//! Hooks read raw ticks; the flusher turns them into nanoseconds of the monotonic clock.

use std::sync::atomic::{AtomicI32, Ordering};

use ranktrace_schema::settings::Clock;

use crate::arch;

const CYCLES: libc::clockid_t = -1;

/// Set before the first event, and never again.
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
        clock => read(clock) as u64,
    }
}

pub fn monotonic_ns() -> i64 {
    read(libc::CLOCK_MONOTONIC)
}

pub fn wall_ns() -> i64 {
    read(libc::CLOCK_REALTIME)
}

#[inline(never)]
pub fn read(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
pub struct Pair {
    pub ticks: u64,
    pub ns: i64,
}

impl Pair {
    /// The tightest of a few readings, since the thread may be preempted in one.
    pub fn now() -> Self {
        let attempt = || {
            let (before, ns, after) = (ticks(), monotonic_ns(), ticks());
            let width = after.wrapping_sub(before);
            (width, Self { ticks: before.wrapping_add(width / 2), ns })
        };
        (0..3).fold(attempt(), |best, _| std::cmp::min_by_key(best, attempt(), |attempt| attempt.0)).1
    }

    /// Nanoseconds per tick up to `later`, times 2^32.
    fn rate_to(self, later: Self) -> u64 {
        let ns = u128::from(later.ns.saturating_sub(self.ns).max(0) as u64);
        (ns << 32).checked_div(later.ticks.saturating_sub(self.ticks).into()).map_or(1 << 32, |rate| rate as u64)
    }
}

/// Interpolates between the last two pairs. Times already given out are never revised.
pub struct Scale {
    origin: Pair,
    from: Pair,
    to: Pair,
    rate: u64,
    /// Since the origin. Two pairs may be microseconds apart, which is too close to extrapolate from.
    steady_rate: u64,
}

/// A stretch of a [`Scale`] that is short enough for 64-bit arithmetic.
#[derive(Clone, Copy)]
pub struct Line {
    start: Pair,
    ticks: u64,
    rate: u64,
}

impl Line {
    /// The times of a span, if it lies on the line.
    #[inline(always)]
    pub fn span(&self, start: u64, end: u64) -> Option<(i64, i64)> {
        let [start, end] = [start.wrapping_sub(self.start.ticks), end.wrapping_sub(self.start.ticks)];
        let ns = |since: u64| self.start.ns + ((since * self.rate) >> 32) as i64;
        if start <= end && end < self.ticks { Some((ns(start), ns(end))) } else { None }
    }
}

#[inline(always)]
fn scaled(ticks: u64, rate: u64) -> u64 {
    ((u128::from(ticks) * u128::from(rate)) >> 32) as u64
}

impl Scale {
    pub fn new(origin: Pair) -> Self {
        Self { origin, from: origin, to: origin, rate: 0, steady_rate: 0 }
    }

    /// Moves on to the present, and returns it.
    pub fn advance(&mut self) -> Pair {
        (self.from, self.to) = (self.to, Pair::now());
        self.rate = self.from.rate_to(self.to);
        // The wall clock may be set, but between settings it runs with the monotonic one.
        self.steady_rate =
            if SOURCE.load(Ordering::Relaxed) == CYCLES { self.origin.rate_to(self.to) } else { 1 << 32 };
        self.to
    }

    /// As [`Scale::ns`], for ticks from the last pair but one, and up to `bound` and the monotonic time `until`.
    pub fn line(&self, bound: u64, until: i64) -> Line {
        let ns = until.saturating_sub(self.from.ns).clamp(0, u32::MAX.into()) as u64;
        let ticks = bound.min(self.to.ticks).saturating_sub(self.from.ticks).min((ns << 32) / self.rate.max(1));
        Line { start: Pair { ns: self.from.ns - self.origin.ns, ..self.from }, ticks, rate: self.rate }
    }

    /// Nanoseconds since the origin, and never beyond the present.
    pub fn ns(&self, ticks: u64) -> i64 {
        let ns = match ticks.checked_sub(self.from.ticks) {
            Some(since) => self.from.ns.saturating_add_unsigned(scaled(since, self.rate)).min(self.to.ns),
            None => self.from.ns.saturating_sub_unsigned(scaled(self.from.ticks - ticks, self.steady_rate)),
        };
        ns.saturating_sub(self.origin.ns)
    }

    /// The present, in nanoseconds since the origin.
    pub fn now(&self) -> i64 {
        self.to.ns - self.origin.ns
    }

    /// The monotonic clock at time 0.
    pub fn origin_ns(&self) -> i64 {
        self.origin.ns
    }

    /// The smallest step of the clock that the hooks read.
    pub fn resolution_ps(&self) -> u64 {
        let mut step = libc::timespec { tv_sec: 0, tv_nsec: 1 };
        match SOURCE.load(Ordering::Relaxed) {
            CYCLES => return self.duration_ns(1000).max(1),
            // SAFETY: `step` is writable.
            clock => unsafe { libc::clock_getres(clock, &mut step) },
        };
        step.tv_nsec as u64 * 1000
    }

    pub fn duration_ns(&self, ticks: u64) -> u64 {
        scaled(ticks, self.steady_rate)
    }
}
