//! `libtrace.so`: hooks write to per-thread rings, and a flusher thread writes those to one CLOG2 file per process.
//!
//! The program must behave as it does untraced. So a hook calls the real function exactly once, keeps `errno`, holds
//! nothing with a destructor across the call, and uses neither the program's allocator nor `thread_local!`. When
//! something fails, the library warns once and stops recording, and the program runs on.

#![deny(clippy::unwrap_used, clippy::expect_used, clippy::print_stdout, clippy::print_stderr)]

mod arch;
mod flusher;
mod probes;
mod runtime;
mod sampling;

use probes::{mpi, pthread};
use runtime::{recorder, signals, thread};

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
