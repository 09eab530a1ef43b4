//! Which signals we may handle.

use std::ffi::c_int;
use std::fs;

/// Those of `signals` that are not ignored. Handling an ignored one would undo `nohup`, for us and for a command that
/// we start, which inherits an ignored signal but not a handler.
pub fn not_ignored(signals: &[c_int]) -> Vec<c_int> {
    let ignored = ignored().unwrap_or(0);
    signals.iter().copied().filter(|signal| ignored >> (signal - 1) & 1 == 0).collect()
}

/// Bit n - 1 stands for signal n.
fn ignored() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}
