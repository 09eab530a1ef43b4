//! The exit statuses that are ours. `run` otherwise passes on its command's.

/// A deadlock for `status`, an error for `errors`, and a regression for `check`.
pub const FOUND_FAULT: u8 = 1;
/// Bad usage or input. clap uses the same.
pub const BAD_INPUT: u8 = 2;
/// `run --hang-timeout` ended the job. `timeout` uses the same.
pub const HUNG: u8 = 124;
