//! How a thread hands its events to the flusher: as [`slot`]s in a [`ring`].

#![forbid(unsafe_code)]

pub mod ring;
pub mod slot;
