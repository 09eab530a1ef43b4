//! Names the frames of call paths from the files on this machine, or from the names saved with the trace. A file that
//! is not the one that ran gives no names: an address is better than a wrong line.

#![forbid(unsafe_code)]

mod binary;
mod demangle;
mod frame;
mod resolver;
mod saved;

pub use binary::Lack;
pub use frame::{CallPath, Frame, without_start_up};
pub use resolver::{Binaries, BinaryId, Instruction, Symbols, Unresolved};
