//! Verdicts and differences, for people and for CI systems.

mod diff;
mod json;
mod junit;
mod markdown;
mod remarks;
mod text;
mod words;

pub use diff::diff_text;
pub use json::{check_json, diff_json};
pub use junit::{is_junit, junit};
pub use markdown::{is_markdown, markdown};
pub use remarks::{mixture_text, remark_text};
pub use text::{baseline_text, check_text};
