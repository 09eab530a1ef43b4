//! `libtrace.so` as bytes, because `cargo install` installs nothing but binaries. Internal to ranktrace.
//!
//! A build of the whole workspace leaves the library beside the binary, and does not compile it a second time.

#![no_std]
#![forbid(unsafe_code)]

/// Empty unless `ranktrace` alone was built, for release.
pub static LIBRARY: &[u8] = include_bytes!(env!("EMBEDDED_LIBRARY"));
