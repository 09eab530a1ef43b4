//! The part of a run that a reader was asked about.

use ranktrace_environment::settings::Ranks;

/// Times are nanoseconds on the run's clock, which starts with its first process. The default is all of the run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Focus {
    pub ranks: Option<Ranks>,
    pub from_ns: Option<i64>,
    pub to_ns: Option<i64>,
    /// If the packed parts have more calls than this, only an even sample of them is read.
    pub most_calls: Option<u64>,
}

impl Focus {
    /// Analysing this many calls takes about half a minute.
    pub const MOST_CALLS: u64 = 32_000_000;

    /// The same part of the run, or a sample of it if it is long.
    pub fn bounded(self) -> Self {
        Self { most_calls: Some(Self::MOST_CALLS), ..self }
    }

    #[inline]
    pub fn has_rank(&self, rank: u32) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.contains(rank))
    }

    pub fn limits_time(&self) -> bool {
        self.from_ns.or(self.to_ns).is_some()
    }

    #[inline]
    pub fn has_time(&self, ns: i64) -> bool {
        self.clamp(ns) == ns
    }

    /// The nearest time within the range.
    #[inline]
    pub fn clamp(&self, ns: i64) -> i64 {
        ns.max(self.from_ns.unwrap_or(i64::MIN)).min(self.to_ns.unwrap_or(i64::MAX))
    }

    /// How much of an interval lies within the range.
    #[inline]
    pub fn overlap(&self, start: i64, end: i64) -> i64 {
        self.clamp(end).saturating_sub(self.clamp(start)).max(0)
    }

    /// Whether any moment of an interval lies within the range.
    #[inline]
    pub fn touches(&self, start: i64, end: i64) -> bool {
        self.has_time(start) || self.overlap(start, end) > 0
    }
}
