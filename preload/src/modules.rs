//! The programs and libraries that call paths go through, recorded when first met.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use ranktrace_schema::Module;

use crate::elf::{Next, Object};

/// How the file names of MPI's libraries and language bindings start.
const MPI_LIBRARIES: [&str; 12] = [
    "libmpi.",
    "libmpich.",
    "libmpi_abi.",
    "libmpi_mpifh",
    "libmpi_usempi",
    "libmpifort",
    "libmpichfort",
    "libmpi_cxx",
    "libmpicxx",
    "libmpichcxx",
    "libmpigf",
    "libfmpich",
];

/// Counts `dlclose`s: after one, an address may mean other code.
static UNLOADS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn unloads() -> u32 {
    UNLOADS.load(Ordering::Relaxed)
}

/// Unlike `dlopen`, `dlclose` does not depend on who calls it, so it can be hooked.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn dlclose(handle: usize) -> libc::c_int {
    static REAL: Next = Next::new("dlclose");
    // SAFETY: the caller's argument is forwarded unchanged.
    let status = unsafe { REAL.call([handle, 0, 0, 0]) };
    UNLOADS.fetch_add(1, Ordering::Relaxed);
    crate::mpi::forget_if_unloaded();
    status
}

/// Whether the object's frames come between the program's call and our hook: ours, the MPI's, or another MPI tool's.
pub fn is_plumbing(object: &Object) -> bool {
    let name = object.name.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let wraps_mpi =
        || !name.is_empty() && ["MPI_Send", "MPI_Finalize"].iter().all(|name| object.symbol(name).is_some());
    object.is_ours() || MPI_LIBRARIES.iter().any(|start| name.starts_with(start.as_bytes())) || wraps_mpi()
}

/// Whether a return address lies in the C library or in ours, whose frames are the outermost of every thread.
pub fn starts_threads(address: usize) -> bool {
    crate::elf::containing(address)
        .is_some_and(|object| object.is_ours() || object.name.to_bytes().ends_with(b"/libc.so.6"))
}

/// Describes an object. Its `id` is the caller's to give.
pub fn describe(object: &Object) -> Module {
    let name = if object.name.is_empty() { c"/proc/thread-self/exe" } else { object.name };
    let name = PathBuf::from(OsStr::from_bytes(name.to_bytes()));
    let status = std::fs::metadata(&name).ok();
    // Not `canonicalize`, whose `realpath` calls `malloc`.
    let path = if object.name.is_empty() { std::fs::read_link(&name) } else { std::path::absolute(&name) };
    Module {
        id: 0,
        path: path.unwrap_or(name).into_os_string().into_vec(),
        build_id: object.build_id().unwrap_or_default().to_vec(),
        size: status.as_ref().map_or(0, |status| status.size()),
        modified_ns: status.map_or(0, |status| status.mtime().saturating_mul(1_000_000_000) + status.mtime_nsec()),
    }
}
