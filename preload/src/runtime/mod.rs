//! What all probes share: the recording's life cycle, each thread's state and ring, and memory and symbols of our own.
//!
//! The runtime names no probe and no part of the flusher. It reaches them through [`wiring`]. Its own hooks, for exits,
//! jumps, namespaces and `dlclose`, record no call: they keep the recording in step with the process.

pub mod address_space;
pub mod arena;
mod backtrace;
pub mod channel;
pub mod clock;
pub mod elf;
pub mod errno;
mod exits;
pub mod hash;
pub mod held_locks;
mod jumps;
pub mod launcher;
pub mod memory;
mod meter;
pub mod modules;
pub mod namespaces;
pub mod origin;
pub mod own_stack;
pub mod own_thread;
pub mod paths;
pub mod python;
pub mod recorder;
pub mod resources;
pub mod ring_memory;
pub mod ring_writer;
pub mod settings;
pub mod shared_memory;
pub mod signals;
pub mod thread;
pub mod wakeup;
pub mod warning;
pub mod wiring;
