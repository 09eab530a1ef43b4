//! Other tools' formats.

mod folded;
mod parquet;
mod perfetto;

use ranktrace_schema::Outcome;

pub use self::parquet::{Folder, TABLES, parquet};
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
