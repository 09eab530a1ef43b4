//! Verdicts and differences, for people and for CI systems.

mod diff;
mod junit;
mod markdown;
mod text;
mod words;

use ranktrace_regression::{Diff, Outcome};

pub use diff::diff_text;
pub use junit::{is_junit, junit};
pub use markdown::{is_markdown, markdown};
pub use text::{baseline_text, check_text};

pub fn check_json(outcome: &Outcome) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(outcome)? + "\n")
}

pub fn diff_json(diff: &Diff) -> serde_json::Result<String> {
    Ok(serde_json::to_string_pretty(diff)? + "\n")
}
