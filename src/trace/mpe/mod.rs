//! Files that MPE wrote, read as its own tools read them.

mod records;
mod steps;

pub(crate) use records::join;
pub use records::walk;
pub(crate) use steps::MpeLog;
