//! What can be wrong with a trace.

use std::path::PathBuf;

use ranktrace_formats::DecodeError;

/// Why a file cannot be read, or read further.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Format(#[from] clog2::Error),
    #[error("at byte {offset}, {cause}")]
    Decode { offset: u64, cause: DecodeError },
    #[error("the record at byte {offset} has the impossible time {found:e} s")]
    Time { offset: u64, found: f64 },
    #[error("the record at byte {offset} {what}")]
    Record { offset: u64, what: &'static str },
    /// Unlike the others, it does not keep the rest of the file from being read.
    #[error("its packed part is damaged at byte {offset}")]
    Chunk { offset: u64 },
    #[error("it is not a regular file")]
    NotAFile,
}

impl Fault {
    /// Where a file's records stop making sense. `None` if the file may be sound, as when reading it fails.
    pub fn damage_offset(&self) -> Option<u64> {
        use clog2::Error::{CrossesBlock, NoEndLog, Truncated, UnknownRecord};
        match *self {
            Self::Decode { cause: DecodeError::NewerFormat { .. }, .. } => None,
            Self::Format(
                Truncated { offset, .. } | NoEndLog { offset } | UnknownRecord { offset, .. } | CrossesBlock { offset },
            )
            | Self::Decode { offset, .. }
            | Self::Time { offset, .. }
            | Self::Record { offset, .. } => Some(offset),
            Self::Format(_) | Self::Chunk { .. } | Self::NotAFile => None,
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::Format(error.into())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct FileFault {
    pub path: PathBuf,
    pub fault: Fault,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileFault),
    #[error("{}: the directory holds no *.clog2 file; give the one that RANKTRACE_DIR or `run -o` named", .0.display())]
    NoTrace(PathBuf),
}
