//! Compares runs with a baseline, or with each other.
//!
//! `RunMetrics` holds one run's metrics, [`Program`] sums up the runs of one program, and a [`Baseline`] is a list of
//! those as a file. [`check()`] compares one list with another. Nothing here keeps a program's arguments, a host's name
//! or a file's directory, since baselines are committed and verdicts are posted.

#![forbid(unsafe_code)]

mod accept;
mod baseline;
mod budget;
mod call_tree;
mod calls;
mod check;
mod compare;
mod diff;
mod error;
mod gather;
pub mod history;
mod measure;
mod metric;
mod names;
mod paired;
mod program;
mod remark;
mod reuse;
mod rules;
pub mod scaling;
mod t_test;
mod tolerance;
mod value;
mod verdict;
mod work;

pub use accept::Acceptance;
pub use baseline::Baseline;
pub use call_tree::{FunctionChange, TreeChanges};
pub use check::check;
pub use diff::{CountChange, Diff, Side, TimeChange, TimeIn, diff, diff_programs};
pub use error::ParseError;
pub use gather::{TraceRuns, gather, is_helper};
pub use metric::Metric;
pub use paired::Pairs;
pub use program::Program;
pub use remark::{Flaw, Rationale, Remark};
pub use reuse::{Mixture, MixtureKind};
pub use rules::Rules;
pub use verdict::{CheckResult, Comparison, Growth, ProgramResult, Verdict};
