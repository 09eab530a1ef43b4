//! What all probes share.

pub mod address_space;
pub mod arena;
pub mod channel;
pub mod clock;
pub mod elf;
pub mod exits;
pub mod jumps;
pub mod launcher;
pub mod meter;
pub mod modules;
pub mod namespaces;
pub mod own_stack;
pub mod own_thread;
pub mod paths;
pub mod recorder;
pub mod resources;
pub mod ring_writer;
pub mod settings;
pub mod shared_memory;
pub mod signals;
pub mod thread;
pub mod wakeup;
pub mod warning;
