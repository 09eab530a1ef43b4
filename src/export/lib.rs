//! Writes a run in other tools' formats.

#![forbid(unsafe_code)]

mod folded;
mod parquet;
mod perfetto;
pub mod stream;

use ranktrace_model::Outcome;

pub use self::parquet::{TABLES, parquet};
pub use folded::{Weight, folded};
pub use perfetto::perfetto;

fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Returned => "returned",
        Outcome::Failed => "failed",
        Outcome::Unwound => "unwound",
        Outcome::Open => "open",
    }
}
