//! A frame of a call path, by name.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// Shown as `solve at grid.c:12`, else as `solve`, else as `libgrid.so+0x1a2b`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    /// The function, or else the module and the offset in it.
    pub name: Arc<str>,
    /// The source file's name, without its directory, and the line.
    pub line: Option<(Arc<str>, u32)>,
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)?;
        self.line.iter().try_for_each(|(file, line)| write!(formatter, " at {file}:{line}"))
    }
}

impl Serialize for Frame {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Innermost first, from the program's own code. At most [`Site::DEPTH`](ranktrace_model::Site::DEPTH) frames, inlined ones included.
pub type CallPath = Arc<[Frame]>;
