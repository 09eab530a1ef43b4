//! Values in, documents out. Internal to ranktrace: this API may change in any release.
//!
//! Every name in a trace is someone else's text, and goes through [`escape`] on its way to a terminal.

#![forbid(unsafe_code)]

mod checklist;

mod places;
mod records;
pub mod regression;
mod runs;
pub mod status;
mod terminal;
mod text;
mod units;
pub mod view;

use std::io::{self, Write};

use ranktrace_analysis::Report;

pub use checklist::{Check, checklist};
pub use records::Listing;
pub use runs::run_list;
pub use terminal::escape;
pub use text::{Stat, stat_report, text_report};
pub use units::bytes;

pub fn json_report(report: &Report, mut out: impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut out, report)?;
    writeln!(out)
}
