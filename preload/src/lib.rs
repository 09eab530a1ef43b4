//! `libtrace.so`: hooks write to per-thread rings, and a flusher thread writes those to one CLOG2 file per process.
//!
//! The program must behave as it does untraced. So a hook calls the real function exactly once, keeps `errno`, holds
//! nothing with a destructor across the call, and uses neither the program's allocator nor `thread_local!`. When
//! something fails, the library warns once and stops recording, and the program runs on.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::print_stdout, clippy::print_stderr))]
// A test binary must not hook itself, so it exports nothing, and nothing calls the hooks.
#![cfg_attr(test, allow(dead_code, non_snake_case))]

mod arch;
mod flusher;
mod probes;
mod runtime;
mod sampling;

use runtime::wiring::Wiring;

static WIRING: Wiring = Wiring::new::<probes::Locals>(probes::ALL, flusher::new_threads);

// The runtime finds `WIRING` by this symbol. `#[no_mangle]` would export it to the program.
std::arch::global_asm!(
    ".pushsection .data.rel.ro.ranktrace_wiring,\"aw\"",
    ".p2align 3",
    ".globl ranktrace_wiring",
    ".hidden ranktrace_wiring",
    "ranktrace_wiring: .quad {}",
    ".popsection",
    sym WIRING,
);

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = runtime::recorder::on_load;
