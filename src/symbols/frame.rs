//! A frame of a call path, by name.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

/// A frame is shown as `solve at grid.c:12`, without a line as `solve`, and without a symbol as `libgrid.so+0x1a2b`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    /// The function, or else the module and the offset in it.
    pub name: Arc<str>,
    /// The source file's name, without its directory, and the line.
    pub line: Option<(Arc<str>, u32)>,
}

impl Frame {
    /// A frame with no line.
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), line: None }
    }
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

/// The frames that led to a call, from the innermost in the program's own code. There are at most
/// [`Site::DEPTH`](ranktrace_model::Site::DEPTH), inlined ones included.
pub type CallPath = Arc<[Frame]>;
