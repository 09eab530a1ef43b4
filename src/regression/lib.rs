//! Compares runs with a baseline, or with each other, from their totals alone.
//!
//! [`Measured`] is one run's figures, [`Program`] sums up the runs of one program, and a [`Baseline`] is a list of
//! those as a file. [`check`] holds one list against another. Nothing here keeps a program's arguments, a host's name
//! or a file's directory, since baselines are committed and verdicts are posted.

#![forbid(unsafe_code)]

mod baseline;
mod budget;
mod calls;
mod causes;
mod check;
mod diff;
mod figure;
mod figures;
mod gather;
mod judge;
mod measure;
mod names;
mod program;
mod regions;
mod reuse;
mod rules;
mod value;

pub use baseline::Baseline;
pub use check::{Cause, Comparison, Outcome, ProgramOutcome, Verdict, check};
pub use diff::{CountChange, Diff, FigureChange, RegionChange, Scaling, Side, TimeChange, diff};
pub use figure::{Figure, Unit};
pub use gather::{Gathered, Runs, gather};
pub use measure::Measured;
pub use program::Program;
pub use reuse::Mixture;
pub use rules::Rules;

/// Why a baseline or a rules file is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
    #[error("it is not a baseline, as it has no key \"ranktrace_baseline\"; `ranktrace baseline` writes one")]
    NoBaseline,
    #[error(
        "it comes from a newer ranktrace: its format is version {found}, and this one reads up to {}. Update \
         ranktrace",
        Baseline::VERSION
    )]
    Newer { found: u64 },
}

impl Refused {
    /// The parsers name Rust's types.
    fn at(line: usize, cause: &str) -> Self {
        let cause =
            cause.replace("expected f64", "expected a number").replace("expected u64", "expected a whole number");
        Self::Line { line, cause }
    }
}
