//! What goes to stderr: messages and the progress bar. A stderr that cannot be written is never an error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use ranktrace_analysis::warning::Warning;
use ranktrace_render::{escape, warning_text};
use ranktrace_trace::{FileFault, Progress};

/// Prints one line, with control characters escaped.
pub fn say(message: impl Display) {
    show(&format!("ranktrace: {}\n", escape(&message.to_string())));
}

/// Prints text that is already rendered and escaped.
pub fn show(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Prints the first few of what may be thousands of similar warnings.
pub fn warn_each(warnings: impl IntoIterator<Item = impl Display>) {
    const SHOWN: usize = 10;
    let mut warnings = warnings.into_iter();
    warnings.by_ref().take(SHOWN).for_each(|warning| say(format_args!("warning: {warning}")));
    if let more @ 1.. = warnings.count() {
        say(format_args!("warning: and {more} more like these"));
    }
}

pub fn warn_skipped(skipped: &[FileFault]) {
    warn_each(skipped.iter().map(|fault| format!("skipped {fault}")));
}

pub fn warn_damaged(warnings: &[Warning]) {
    warn_each(warnings.iter().filter(|warning| warning.is_damage()).map(warning_text));
}

/// A progress bar. It shows only on a terminal, and only once the work has taken a while. Dropping it clears it.
pub struct Bar(ProgressBar);

impl Bar {
    pub fn new(activity: &'static str) -> Self {
        let style =
            ProgressStyle::with_template("{msg} [{bar:40}] {decimal_bytes} of {decimal_total_bytes}, {eta} left");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("#> ");
        Self(ProgressBar::hidden().with_style(style).with_message(activity).with_finish(ProgressFinish::AndClear))
    }
}

impl Progress for Bar {
    fn start(&self, bytes: u64) {
        self.0.set_length(bytes);
        self.0.set_position(0);
    }

    fn advance(&self, bytes: u64) {
        if self.0.is_hidden() && self.0.elapsed() > Duration::from_millis(300) {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(bytes);
    }
}
