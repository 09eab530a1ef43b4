//! Times, and the way from one clock to another.

use serde::{Deserialize, Serialize};

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// A time on one host's clock, as a process's file holds it. Those of different hosts cannot be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalNs(pub i64);

/// A time on the run's common clock, which starts with the run's first process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GlobalNs(pub i64);

/// Converts the times of one host to the run's common clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alignment {
    pub shift_ns: i64,
    /// Seconds per second.
    pub drift: f64,
    /// `None` if nothing bounds it.
    pub error_ns: Option<u64>,
}

impl Alignment {
    #[inline]
    pub fn apply(&self, LocalNs(ns): LocalNs) -> GlobalNs {
        let drifted = if self.drift == 0.0 { 0 } else { (self.drift * ns as f64).round() as i64 };
        GlobalNs(ns.saturating_add(self.shift_ns).saturating_add(drifted))
    }

    /// Undoes [`Alignment::apply`], to a nanosecond.
    pub fn undo(&self, GlobalNs(ns): GlobalNs) -> LocalNs {
        let ns = ns.saturating_sub(self.shift_ns);
        LocalNs(ns.saturating_sub((ns as f64 * self.drift / (1.0 + self.drift)).round() as i64))
    }
}
