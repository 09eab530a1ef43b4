//! What can be wrong with a file.

use std::io;

/// Why a file cannot be read, or read further, or written. Offsets count from the start of the file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // Each message documents its variant and fields.
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error("not a CLOG2 file: byte 0 starts {found:?}, not \"CLOG-02.44\"")]
    Foreign { found: String },
    #[error("the file ends at byte {length}, inside its 1024-byte preamble")]
    ShortPreamble { length: usize },
    #[error("the preamble's {key} at byte {offset} is {found:?}, but must be {expected}")]
    BadPreamble { key: &'static str, offset: usize, found: String, expected: String },
    #[error("the record at byte {offset} needs {needed} bytes, but only {left} remain in the file")]
    Truncated { offset: u64, needed: usize, left: usize },
    #[error("the file ends at byte {offset} with no ENDLOG record")]
    NoEndLog { offset: u64 },
    #[error("the record at byte {offset} has the unknown type {found}")]
    UnknownRecord { offset: u64, found: i32 },
    #[error("the record at byte {offset} crosses the end of its block")]
    CrossesBlock { offset: u64 },
    #[error("the communicator table at byte {offset} is cut short or damaged")]
    BadTable { offset: u64 },
    #[error("the cargo format {format:?} has an unknown specifier")]
    BadCargoFormat { format: String },
    #[error("the cargo values need more than 32 bytes")]
    CargoOverflow,
}
