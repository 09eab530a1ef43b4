//! Trace in, values out. Internal to ranktrace: this API may change in any release.
//!
//! A [`Catalog`] reads the heads of a trace's files and groups them into [`Run`]s. [`timeline`] streams a run's events
//! in the order of a common clock, [`matching`] pairs their messages, [`waits`] finds who waited for whom and why, and
//! [`Report::of`] sums it all up in [`findings`]. [`mpe`] does the same for files that MPE wrote. Memory follows
//! threads, sites and messages in flight, never the number of events.

#![forbid(unsafe_code)]

mod by_thread;
mod catalog;
mod clocks;
mod conveyor;
mod crop;
mod error;
pub mod export;
pub mod findings;
mod focus;
pub mod gate;
mod grouping;
mod head;
pub mod instances;
mod liveness;
pub mod marks;
pub mod matching;
mod merge;
pub mod mpe;
pub mod picture;
mod profile;
pub mod recovery;
pub mod repair;
pub mod report;
mod run;
mod source;
mod spawning;
pub mod spread;
pub mod status;
pub mod symbols;
pub mod timeline;
mod tournament;
pub mod usage;
pub mod waits;

pub use catalog::Catalog;
pub use error::{Error, Fault, FileFault};
pub use focus::Focus;
pub use merge::{merge, merge_part};
pub use report::Report;
pub use run::{Member, Run};
pub use source::{Progress, Silent, TraceFile};
