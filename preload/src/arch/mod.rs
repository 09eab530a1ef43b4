//! All that depends on the processor and its calling convention. Each architecture is one file with the same items.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("libtrace.so supports x86-64 Linux with glibc");

mod x86_64;

pub use x86_64::*;
