//! Takes back the names that we export and the program's MPI lacks.
//!
//! Programs probe for functions, by weak symbols or `dlsym`, and would believe our trampolines: mpi4py 4 would call
//! `MPI_Allreduce_c` on an MPI that has none.

use std::sync::atomic::{AtomicBool, Ordering};

use ranktrace_schema::Call;

use super::library::LANDMARK;
use crate::elf;

/// Clears weak references that were bound to such names. If an MPI is loaded, also hides the names from later
/// lookups; if not, they must stay, for an MPI that is yet to be loaded.
pub fn retract_missing_names() {
    // Two threads must not change one page's protection at once.
    static BUSY: AtomicBool = AtomicBool::new(false);
    let Some(ours) = elf::find(|object| object.is_ours().then_some(object)) else { return };
    if BUSY.swap(true, Ordering::Acquire) {
        return;
    }
    let is_mpi = |name: &str| name.strip_prefix('P').unwrap_or(name).starts_with("MPI_");
    let mpi = elf::next_definition(LANDMARK);
    let is_missing =
        |name: &str| mpi.is_none_or(|(mpi, _)| mpi.symbol(name).is_none()) && elf::next_definition(name).is_none();
    elf::find(|object| {
        for (slot, name) in object.weak_references() {
            let Some(name) = name.to_str().ok().filter(|name| is_mpi(name)) else { continue };
            // SAFETY: a relocation's slot is a word of its object.
            if ours.contains(unsafe { (slot as *const usize).read_unaligned() }) && is_missing(name) {
                // SAFETY: a weak reference may be null.
                unsafe { object.patch(slot, 0) };
            }
        }
        None::<()>
    });
    if mpi.is_some() {
        let names = Call::ALL
            .iter()
            .filter(|call| call.is_mpi())
            .flat_map(|call| ["", "P"].map(|p| format!("{p}{}", call.name())));
        for symbol in names.filter(|name| is_missing(name)).filter_map(|name| ours.symbol(&name)) {
            // SAFETY: the dynamic linker passes over a symbol whose value is 0.
            unsafe { ours.patch(&raw const symbol.st_value as usize, 0) };
        }
    }
    BUSY.store(false, Ordering::Release);
}
