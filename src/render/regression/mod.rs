//! Verdicts and differences, for people and for CI systems.

mod charts;
mod diff;
mod history;
mod json;
mod junit;
mod markdown;
mod remarks;
mod scaling;
mod text;
mod words;

pub use charts::is_chart_page;
pub use diff::diff_text;
pub use history::{history_json, history_page, history_text};
pub use json::{check_json, diff_json};
pub use junit::{is_junit, junit};
pub use markdown::{is_markdown, markdown};
pub use remarks::{mixture_text, remark_text};
pub use scaling::{scaling_json, scaling_page, scaling_text};
pub use text::{baseline_text, check_text};
