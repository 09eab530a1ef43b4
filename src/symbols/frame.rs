//! A frame of a call path, by name.

use std::fmt;
use std::sync::Arc;

use ranktrace_model::Module;
use serde::{Serialize, Serializer};

use crate::binary::is_runtime;

/// A frame is shown as `solve at grid.c:12`, without a line as `solve`, and without a symbol as `libgrid.so+0x1a2b`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    /// The function, or else the module and the offset in it.
    pub name: Arc<str>,
    /// The source file's name, without its directory, and the line.
    pub line: Option<(Arc<str>, u32)>,
}

impl Frame {
    /// The name of the frame that stands for the unknown callers at the end of a stack.
    pub const MISSING: &str = "(callers unknown)";

    /// Its function, or without a symbol its module, since the addresses of one function could not be told apart.
    pub fn function(&self) -> &str {
        self.name
            .rsplit_once("+0x")
            .filter(|(_, offset)| u64::from_str_radix(offset, 16).is_ok())
            .map_or(&self.name, |it| it.0)
    }

    /// What tells its place in the source from others: its line, or else its name.
    pub fn source(&self) -> Result<&(Arc<str>, u32), &str> {
        self.line.as_ref().ok_or(&self.name)
    }

    pub fn is_of_openmp_runtime(&self) -> bool {
        Module::is_openmp_function(&self.name) || Module::is_openmp_runtime(self.name.as_bytes())
    }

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

/// The frames of a stack or of the path to a call, innermost first, with inlined ones among them.
pub type CallPath = Arc<[Frame]>;

/// Whether a function of this name only starts the process or thread.
pub(super) fn starts_up(name: &str) -> bool {
    name.starts_with("__libc_start_")
        || name.starts_with("std::sys::backtrace::__rust_begin_short_backtrace")
        || matches!(name, "_start" | "start_thread" | "__clone" | "__clone3" | "clone3")
}

/// Whether a function of this name only stands between the program and what it calls.
pub(super) fn is_wrapper(name: &str) -> bool {
    let name = name.trim_start_matches('<');
    ["std::", "core::", "__gthread_", "__gnu_cxx::", "MPI::", "PMPI::"].iter().any(|start| name.starts_with(start))
}

/// Whether it is a name that clang before version 17 gives to the code of a parallel region or a task.
pub(super) fn is_outlined(name: &str) -> bool {
    name.starts_with(".omp_")
}

/// Names a region's code after the function around it, as other compilers do. That is its caller, once the runtime's
/// frames are gone. Clang has several frames for it, of which the innermost has the line.
pub(super) fn name_outlined(mut frames: Vec<Frame>) -> Vec<Frame> {
    while let Some(first) = frames.iter().position(|frame| is_outlined(&frame.name)) {
        let end = first + frames[first..].iter().take_while(|frame| is_outlined(&frame.name)).count();
        let is_task = frames[first..end].iter().any(|frame| frame.name.starts_with(".omp_task"));
        // After a tail call the caller is another function, which is mostly known by lying further down or in another
        // file.
        let lies_before = |caller: &&Frame| {
            caller
                .line
                .as_ref()
                .zip(frames[end - 1].line.as_ref())
                .is_none_or(|(its, own)| its.0 == own.0 && its.1 <= own.1)
        };
        let caller = frames
            .get(end)
            .filter(lies_before)
            .filter(|caller| !is_task && !caller.name.starts_with("__kmp") && &*caller.name != Frame::MISSING);
        frames[first].name = caller.map_or("(OpenMP construct)".into(), |caller| caller.name.clone());
        frames.drain(first + 1..end);
    }
    frames
}

/// A stack without the outer frames that start every process or thread. It keeps at least its innermost frame.
pub fn without_start_up(stack: &[Frame]) -> &[Frame] {
    let end = stack.iter().skip(1).position(|frame| starts_up(&frame.name)).map_or(stack.len(), |at| at + 1);
    let is_own = |frame: &Frame| {
        !is_runtime(&frame.name) && !is_wrapper(&frame.name) && &*frame.name != "execute_native_thread_routine"
    };
    &stack[..stack[..end].iter().rposition(is_own).map_or(end, |at| at + 1)]
}
