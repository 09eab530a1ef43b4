//! `libtrace.so`: hooks write to per-thread rings, and a flusher thread writes those to one CLOG2 file per process.
//!
//! The program must behave as it does untraced. So a hook calls the real function exactly once, keeps `errno`, holds
//! nothing with a destructor across the call, and uses neither the program's allocator nor `thread_local!`. When
//! something fails, the library warns once and stops recording, and the program runs on.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::print_stdout, clippy::print_stderr)]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("libtrace.so supports x86-64 Linux with glibc");

mod arch;
mod arena;
mod bell;
mod channel;
mod clock;
mod elf;
mod exits;
mod flusher;
mod locks;
mod marks;
mod meter;
mod modules;
mod mpi;
mod outbox;
mod paths;
mod pthread;
mod recorder;
mod resources;
mod settings;
mod shared_memory;
mod thread;
mod warning;

/// Nothing may depend on this having run: other libraries' constructors come first, and call hooks.
extern "C" fn construct() {
    thread::keeping_errno(|| {
        recorder::prepare();
        pthread::prepare();
        exits::prepare();
        mpi::prepare();
    });
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;
