//! Files that MPE wrote, read as its own tools read them.

mod records;

pub(crate) use records::join;
pub use records::walk;
