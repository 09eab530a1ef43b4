//! The event model that the recorder and the readers share. It knows no format, and does no I/O.

#![forbid(unsafe_code)]

pub mod account;
mod calls;
pub mod datatype;
mod event;
pub mod files;
pub mod function;
mod gap;
mod ids;
pub mod ledger;
pub mod marks;
pub mod memory;
mod note;
mod object;
pub mod openmp;
mod process;
pub mod regions;
pub mod snapshot;
mod stack;
mod sums;
mod time;
mod totals;
pub mod usage;

pub use calls::{CallStack, OpenCall, PerCall};
pub use event::{Event, Outcome, Waker};
pub use function::{Function, FunctionDef, FunctionId, Paradigm, Role};
pub use gap::{Counts, Gap, ObjectCounts, Skip, Standing, TagSums, Unseen, UnseenCounts};
pub use ids::{ANY_TAG, CommRank, ObjectId, PostingId, RequestId, SiteId, WorldRank};
pub use note::Note;
pub use object::{Members, Object};
pub use process::{Process, ProcessId, State, World};
pub use stack::{Frame, Module, ModuleId, Name, NameId, Node, Site, StackId, Stacks, Written};
pub use time::{Alignment, GlobalNs, LocalNs, seconds};
pub use totals::{AccessKind, CallTally, CallTotal, Totals, Traffic, WaitTotal, WhileOn, accumulate};

/// Tells the compiler to lay this branch out of the way. `std::hint::cold_path` would need Rust 1.95.
#[cold]
#[inline(always)]
pub fn rarely() {}
