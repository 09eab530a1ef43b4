//! The probe for file I/O: the POSIX functions, and the three functions through which glibc's stdio reaches them.
//!
//! C++ streams, Fortran units, Python, HDF5 and MPI-IO all end in those. Only regular files and block devices are
//! recorded. A call on another kind of descriptor is forwarded, and its bytes are summed for [`unseen`].

mod descriptors;
mod hooks;
mod names;
mod paths;
mod seccomp;
mod stdio;
mod table;
mod unseen;

use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicBool, Ordering};

use ranktrace_environment::settings::OptionalProbe;
use ranktrace_model::files::FileCoverage;

use crate::runtime::wiring::{self, Probe};
use crate::runtime::{errno, settings};

/// Set once the program has forbidden a system call that the hooks need.
static IS_CONFINED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn is_on() -> bool {
    settings::is_on(OptionalProbe::Io) && !IS_CONFINED.load(Ordering::Relaxed)
}

/// Takes note of a system call that the program is about to make through `syscall`.
#[inline]
pub fn before_system_call(number: c_long, [first, second, third]: [usize; 3]) {
    match number {
        libc::SYS_close => descriptors::forget(first as c_int),
        libc::SYS_dup3 => descriptors::forget(second as c_int),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_dup2 => descriptors::forget(second as c_int),
        libc::SYS_close_range => descriptors::forget_from(first as c_int),
        libc::SYS_seccomp if first as u32 == libc::SECCOMP_SET_MODE_STRICT && second == 0 => confine(None),
        libc::SYS_seccomp if first as u32 == libc::SECCOMP_SET_MODE_FILTER => confine(Some(third)),
        libc::SYS_prctl if first as c_int == libc::PR_SET_SECCOMP => {
            confine((second as u32 != libc::SECCOMP_MODE_STRICT).then_some(third))
        }
        _ => {}
    }
}

/// The program is about to install the `filter` at this address, or to enter the strict mode. With a null filter,
/// libseccomp only asks what the kernel supports.
#[cold]
fn confine(filter: Option<usize>) {
    if is_on() && !filter.is_some_and(|filter| filter == 0 || errno::keep(|| seccomp::allows_hooks(filter))) {
        IS_CONFINED.store(true, Ordering::Relaxed);
    }
}

pub struct Io;

pub const PROBE: Io = Io;

impl Probe for Io {
    /// Looks the real functions up now, since their first call may come in a signal handler.
    fn on_load(&self) {
        table::ROWS.iter().for_each(|row| _ = row.real.get());
        if is_on() {
            stdio::install();
        }
    }

    fn on_launch(&self) {
        unseen::begin();
    }

    fn after_fork(&self) {
        names::forget_all();
        descriptors::forget_all();
    }

    fn before_exit(&self) {
        if is_on() {
            stdio::flush_as_exit_would();
        }
    }

    fn file_coverage(&self) -> Option<FileCoverage> {
        let is_confined = IS_CONFINED.load(Ordering::Relaxed);
        settings::is_on(OptionalProbe::Io).then(|| FileCoverage {
            counted_by_kernel: (!is_confined).then(unseen::counted_by_kernel).flatten(),
            lacks_stdio: stdio::is_lacking(),
            is_confined,
        })
    }
}

#[derive(Default)]
pub struct Local {
    /// A bit for each file whose name this thread has put in its ring.
    defined: [u64; names::MAX_IDS.div_ceil(64)],
}

impl wiring::Local for Local {}
