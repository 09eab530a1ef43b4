//! The bytes on disk. No other crate knows how an event is stored.
//!
//! An [`Encoder`] writes a process's events and notes as [`plain`] CLOG2 records, and after some time [`packed`]. A
//! [`Decoder`] reads them back, in this format or in format 1.

#![forbid(unsafe_code)]

mod decode;
mod encoder;
pub mod first_block;
mod format1;
pub mod marks;
pub mod mpe;
pub mod packed;
mod pages;
pub mod plain;
pub mod readings;

pub use decode::{DecodeError, Decoder, Item};
pub use encoder::Encoder;
pub use pages::{Bookmark, Pages};
