//! Times, and the way from one clock to another.

use serde::{Deserialize, Serialize};

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

/// What moves times from the scale of a host's wall clock to the run's common clock.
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
    pub fn apply(&self, ns: i64) -> i64 {
        let drifted = if self.drift == 0.0 { 0 } else { (self.drift * ns as f64).round() as i64 };
        ns.saturating_add(self.shift_ns).saturating_add(drifted)
    }

    /// Undoes [`Alignment::apply`], to a nanosecond.
    pub fn undo(&self, ns: i64) -> i64 {
        let ns = ns.saturating_sub(self.shift_ns);
        ns.saturating_sub((ns as f64 * self.drift / (1.0 + self.drift)).round() as i64)
    }
}
