//! The vocabulary that the recorder and the readers share. Internal to ranktrace: this API may change in any release.
//!
//! A hook writes [`slot::Slot`]s to its thread's [`ring`]. The flusher turns them into [`Event`]s and [`Note`]s, and
//! [`spelling`] turns those into standard CLOG2 records and back. Both sides count with the same [`Totals`].

#![forbid(unsafe_code)]

pub mod abi;
pub mod call;
mod event;
pub mod launchers;
pub mod marks;
mod note;
pub mod ring;
pub mod secrets;
pub mod settings;
pub mod slot;
pub mod snapshot;
pub mod spelling;
pub mod stat;
mod table;
mod totals;
pub mod usage;

pub use call::Call;
pub use event::{ANY_TAG, Event, ObjectId, Outcome, Peer, PostingId, RequestId, SiteId};
pub use note::{
    Alignment, Frame, Gap, Members, Module, Note, Object, Process, ProcessId, Site, State, Unseen, UnseenMail, World,
};
pub use totals::{CallTotal, LockTotal, Moved, OpenCall, Totals, Traffic};

/// Tells the compiler to lay this branch out of the way. `std::hint::cold_path` would need Rust 1.95.
#[cold]
#[inline(always)]
pub fn rarely() {}
