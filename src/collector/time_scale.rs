//! Turns the ticks that hooks read into nanoseconds of the monotonic clock.

use serde::{Deserialize, Serialize};

/// Both clocks at one moment.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ClockPair {
    pub ticks: u64,
    pub ns: i64,
}

impl ClockPair {
    /// Nanoseconds per tick up to `later`, times 2^32.
    fn rate_to(self, later: Self) -> u64 {
        let ns = u128::from(later.ns.saturating_sub(self.ns).max(0) as u64);
        (ns << 32).checked_div(later.ticks.saturating_sub(self.ticks).into()).map_or(1 << 32, |rate| rate as u64)
    }
}

/// Interpolates between the last two pairs. Times already given out are never revised.
#[derive(Default, Serialize, Deserialize)]
pub struct TimeScale {
    origin: ClockPair,
    from: ClockPair,
    to: ClockPair,
    rate: u64,
    /// The rate since the origin. Two pairs may be microseconds apart, which is too close to extrapolate from.
    steady_rate: u64,
    /// Its inverse: ticks per nanosecond, times 2^32.
    tick_rate: u64,
    /// True if ticks are the processor's cycles, and false if they are nanoseconds of some clock.
    counts_cycles: bool,
}

/// A part of a [`TimeScale`] that is short enough for 64-bit arithmetic.
#[derive(Clone, Copy)]
pub struct Segment {
    start: ClockPair,
    ticks: u64,
    rate: u64,
}

impl Segment {
    /// The times of a span, if it lies in the segment.
    #[inline(always)]
    pub fn span(&self, ticks: [u64; 2]) -> Option<[i64; 2]> {
        let [start, end] = ticks.map(|ticks| ticks.wrapping_sub(self.start.ticks));
        let ns = |since: u64| self.start.ns + ((since * self.rate) >> 32) as i64;
        if start <= end && end < self.ticks { Some([ns(start), ns(end)]) } else { None }
    }
}

#[inline(always)]
fn scaled(ticks: u64, rate: u64) -> u64 {
    ((u128::from(ticks) * u128::from(rate)) >> 32) as u64
}

impl TimeScale {
    pub fn new(origin: ClockPair, counts_cycles: bool) -> Self {
        Self { origin, from: origin, to: origin, rate: 0, steady_rate: 0, tick_rate: 0, counts_cycles }
    }

    /// Moves on to the present.
    pub fn advance(&mut self, present: ClockPair) {
        (self.from, self.to) = (self.to, present);
        self.rate = self.from.rate_to(self.to);
        // The wall clock may be set, but between settings it runs with the monotonic one.
        self.steady_rate = if self.counts_cycles { self.origin.rate_to(self.to) } else { 1 << 32 };
        self.tick_rate = u64::MAX / self.steady_rate.max(1);
    }

    /// Moves on to these ticks at the steady rate, if they are later: a dead process has no more readings.
    pub(crate) fn extrapolate(&mut self, ticks: u64) {
        /// A flusher that has not come back for this long tells of a clock that was set, or of damage.
        const MOST_NS: u64 = 30 * 86_400_000_000_000;
        let ticks = ticks.max(self.to.ticks);
        let ns = self.to.ns.saturating_add_unsigned(self.duration_ns(ticks - self.to.ticks).min(MOST_NS));
        self.advance(ClockPair { ticks, ns });
    }

    /// As [`TimeScale::ns`], for ticks from the last pair but one, and up to `bound` and the monotonic time `until`.
    pub(crate) fn segment(&self, bound: u64, until: i64) -> Segment {
        let ns = until.saturating_sub(self.from.ns).clamp(0, u32::MAX.into()) as u64;
        let ticks = bound.min(self.to.ticks).saturating_sub(self.from.ticks).min((ns << 32) / self.rate.max(1));
        Segment { start: ClockPair { ns: self.from.ns - self.origin.ns, ..self.from }, ticks, rate: self.rate }
    }

    /// Nanoseconds since the origin, and never beyond the present.
    #[inline]
    pub fn ns(&self, ticks: u64) -> i64 {
        let ns = match ticks.checked_sub(self.from.ticks) {
            Some(since) => self.from.ns.saturating_add_unsigned(scaled(since, self.rate)).min(self.to.ns),
            None => self.from.ns.saturating_sub_unsigned(scaled(self.from.ticks - ticks, self.steady_rate)),
        };
        ns.saturating_sub(self.origin.ns)
    }

    /// The last tick before the time `ns`, which lies between the last two pairs.
    pub fn ticks_before(&self, ns: i64) -> u64 {
        let since = self.monotonic(ns).saturating_sub(self.from.ns).max(0) as u128;
        self.from.ticks.saturating_add(((since << 32) / u128::from(self.rate.max(1))) as u64).min(self.to.ticks)
    }

    /// The present, in ticks.
    pub(crate) fn horizon(&self) -> u64 {
        self.to.ticks
    }

    /// The present, in nanoseconds since the origin.
    pub fn now(&self) -> i64 {
        self.to.ns.saturating_sub(self.origin.ns)
    }

    /// A time since the origin, on the monotonic clock.
    #[inline]
    pub fn monotonic(&self, ns: i64) -> i64 {
        self.origin.ns.saturating_add(ns)
    }

    /// About how many ticks a time has, up to some hours' worth.
    #[inline]
    pub(crate) fn ticks_within(&self, ns: u64) -> u64 {
        scaled(ns.min(1 << 44), self.tick_rate)
    }

    #[inline]
    pub fn duration_ns(&self, ticks: u64) -> u64 {
        scaled(ticks, self.steady_rate)
    }
}
