//! Files that MPE wrote, read as its own tools read them.

mod profile;
mod records;
mod steps;
mod tally;

pub(crate) use profile::report;
pub(crate) use records::join;
pub use records::walk;
pub use tally::{Arrow, Place, StateTotal, Tally};
