//! Which signals we may handle.

use std::ffi::c_int;
use std::fs;

/// Those of `signals` that are not ignored. Handling an ignored one would undo `nohup`, for us and for a command that
/// we start, which inherits an ignored signal but not a handler.
pub fn not_ignored(signals: &[c_int]) -> Vec<c_int> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    // Bit n - 1 of this mask stands for signal n.
    let mask = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    signals.iter().copied().filter(|signal| mask.unwrap_or(0) >> (signal - 1) & 1 == 0).collect()
}
