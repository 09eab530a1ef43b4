//! The errors of reading a baseline or a rules file.

/// Why a baseline or a rules file is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
    #[error("it is not a baseline, as it has no key \"ranktrace_baseline\"; `ranktrace baseline` writes one")]
    NoBaseline,
    #[error("it is not a history, as no line has the key \"ranktrace_history\"; `ranktrace history add` writes one")]
    NoHistory,
    #[error(
        "it comes from a newer ranktrace: its format is version {found}, and this one reads up to {known}. Update ranktrace"
    )]
    Newer { found: u64, known: u64 },
    #[error(
        "its format is version {found}, which no release of ranktrace wrote. Make a new one with `ranktrace baseline`"
    )]
    Older { found: u64 },
}

pub(crate) fn is_conflict_marker(line: &str) -> bool {
    ["<<<<<<<", "=======", ">>>>>>>", "|||||||"].iter().any(|mark| line.starts_with(mark))
}

impl ParseError {
    /// The error for the first marker of a merge conflict in this text.
    pub(crate) fn of_conflict(text: &str) -> Option<Self> {
        Some(Self::at(1 + text.lines().position(is_conflict_marker)?, "it is the marker of a merge conflict"))
    }

    /// Replaces the names of Rust's types, which the parsers put in `cause`.
    pub(crate) fn at(line: usize, cause: &str) -> Self {
        let cause =
            cause.replace("expected f64", "expected a number").replace("expected u64", "expected a whole number");
        Self::Line { line, cause }
    }
}
