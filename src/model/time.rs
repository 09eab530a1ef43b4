//! Times.

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}
