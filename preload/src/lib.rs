//! `libtrace.so`: hooks write to per-thread rings, and a flusher thread writes those to one CLOG2 file per process.
//!
//! The program must behave as it does untraced. So a hook calls the real function exactly once, keeps `errno`, holds
//! nothing with a destructor across the call, and uses neither the program's allocator nor `thread_local!`. When
//! something fails, the library warns once and stops recording, and the program runs on.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::print_stdout, clippy::print_stderr)]

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("libtrace.so supports x86-64 Linux with glibc");

mod address_space;
mod arch;
mod arena;
mod bell;
mod channel;
mod clock;
mod elf;
mod exits;
mod flusher;
mod jumps;
mod launcher;
mod locks;
mod marks;
mod meter;
mod modules;
mod mpi;
mod namespaces;
mod outbox;
mod own_stack;
mod own_thread;
mod paths;
mod pthread;
mod recorder;
mod resources;
mod settings;
mod shared_memory;
mod signals;
mod thread;
mod warning;

/// Nothing may depend on this having run: other libraries' constructors come first, and call hooks.
extern "C" fn construct() {
    let prepare = || {
        recorder::prepare();
        recorder::await_end_of_this_thread();
        pthread::prepare();
        mpi::prepare();
    };
    // Or each allocation would block signals for itself.
    thread::keeping_errno(|| signals::blocked(prepare));
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = construct;
