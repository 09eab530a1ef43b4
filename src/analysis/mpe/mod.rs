//! Files that MPE wrote, read as its own tools read them.

mod profile;

mod steps;
mod tally;

pub use profile::report;

pub use tally::{Arrow, Place, StateTotal, Tally};
