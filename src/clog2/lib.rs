//! Reads and writes CLOG2 files, version CLOG-02.44: the trace format of MPE, which Jumpshot displays.
//!
//! A file is a text [`Preamble`], blocks of [`Record`]s and a table of communicators ([`CommEntry`]). Both byte
//! orders work, and both local (one process) and finalized (merged) files. Records are handed over as stored: time
//! shifts and communicator ids are the caller's to apply. A damaged file is an [`Error`], never a panic, and memory
//! does not follow any size that the file claims.
//!
//! ```
//! use clog2::{BareEvent, Body, Preamble, Reader, Record, Writer};
//! use std::io::Cursor;
//!
//! let body = Body::Bare(BareEvent { event: 600, pad: [0; 4] });
//! let record = Record { time: 0.5, icomm: 0, rank: 0, thread: 0, body };
//! let mut writer = Writer::new(Cursor::new(Vec::new()), Preamble::default())?;
//! writer.write(&record)?;
//! let file = writer.finish(&[])?;
//!
//! let mut reader = Reader::new(file)?;
//! assert_eq!(reader.next_record()?, Some(record));
//! # Ok::<(), clog2::Error>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

pub mod cargo;
mod error;
mod field;
mod preamble;
mod read;
mod record;
mod table;
mod write;

pub use error::Error;
pub use field::{ByteOrder, Text};
pub use preamble::{IdRange, Preamble};
pub use read::Reader;
pub use record::{
    BareEvent, Body, CargoEvent, CollectiveEvent, CommEvent, ConstDef, EventDef, MessageEvent, Record, SourceLocation,
    StateDef, TimeShift,
};
pub use table::{CommEntry, Uuid};
pub use write::{Packer, Writer};
