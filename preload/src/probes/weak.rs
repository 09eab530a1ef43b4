//! Clears the weak references that were bound to hooks of ours with no real function behind them. Programs use those to
//! find out whether they have MPI, OpenMP, C11's threads or a newer glibc.

use crate::runtime::elf::{self, Object};

/// How the names of the functions start that a process may lack.
const OPTIONAL: [&str; 12] = [
    "MPI_",
    "PMPI_",
    "MPIX_",
    "PMPIX_",
    "GOMP_",
    "__kmpc_",
    "omp_",
    "thrd_",
    "mtx_",
    "cnd_",
    "close_range",
    "closefrom",
];

/// `is_defined` tells of further definitions than those after this library. The caller owes that no other thread is
/// editing symbols.
pub fn clear_missing(ours: &Object, is_defined: impl Fn(&str) -> bool) {
    let is_optional = |name: &&str| OPTIONAL.iter().any(|start| name.starts_with(start));
    elf::find(|object| {
        for (slot, name) in object.references(true) {
            let Some(name) = name.to_str().ok().filter(is_optional) else { continue };
            // SAFETY: a relocation's slot is a word of its object.
            let is_ours = ours.contains(unsafe { (slot as *const usize).read_unaligned() });
            if is_ours && !is_defined(name) && elf::next_definition(name).is_none() {
                // SAFETY: a weak reference may be null.
                unsafe { object.patch_all(&mut [(slot, 0)]) };
            }
        }
        None::<()>
    });
}
