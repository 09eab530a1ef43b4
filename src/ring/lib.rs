//! How a thread hands its events to the flusher: as [`slot`]s in a [`ring`], which lies in a [`file`] in shared memory.

#![forbid(unsafe_code)]

#[cfg(not(ring_loom))]
pub mod file;
pub mod ring;
pub mod slot;
