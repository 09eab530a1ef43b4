//! The event model that the recorder and the readers share. It knows no format, and does no I/O.

#![forbid(unsafe_code)]

mod event;
pub mod function;
pub mod lists;
pub mod marks;
mod note;
pub mod snapshot;
mod time;
mod totals;
pub mod usage;

pub use event::{ANY_TAG, Event, ObjectId, Outcome, Peer, PostingId, RequestId, SiteId};
pub use function::{Function, FunctionDef, FunctionId, Paradigm, Role};
pub use note::{
    Alignment, Frame, Gap, Members, Module, Note, Object, Process, ProcessId, Site, State, Unseen, UnseenMail, World,
};
pub use time::seconds;
pub use totals::accumulate;
pub use totals::{CallTotal, LockTotal, Moved, OpenCall, Totals, Traffic};

/// Tells the compiler to lay this branch out of the way. `std::hint::cold_path` would need Rust 1.95.
#[cold]
#[inline(always)]
pub fn rarely() {}
