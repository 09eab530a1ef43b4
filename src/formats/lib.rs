//! The bytes on disk.

#![forbid(unsafe_code)]

pub mod marks;
pub mod plain;
