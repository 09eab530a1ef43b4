//! Names the frames of call paths from the files on this machine. A file that is not the one that ran gives no names:
//! an address is better than a wrong line.

#![forbid(unsafe_code)]

mod binary;
mod demangle;
mod frame;
mod resolver;

pub use binary::Lack;
pub use frame::{CallPath, Frame};
pub use resolver::{BinaryId, Instruction, Symbols, Unresolved};
