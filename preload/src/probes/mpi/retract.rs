//! Takes back the names that we export and the program's MPI lacks.
//!
//! Programs probe for functions, by weak symbols or `dlsym`, and would believe our trampolines: mpi4py 4 would call
//! `MPI_Allreduce_c` on an MPI that has none.

use super::library::names;
use super::parts::Parts;
use crate::runtime::elf;

/// Clears weak references that were bound to such names. If an MPI is loaded, also hides the names from later
/// lookups; if not, they must stay, for an MPI that is yet to be loaded. The caller owes that no other thread is
/// editing symbols.
pub fn retract_missing_names(mpi: Option<&Parts>) {
    let Some(ours) = elf::find(|object| object.is_ours().then_some(object)) else { return };
    crate::probes::weak::clear_missing(&ours, |name| mpi.is_some_and(|mpi| mpi.front.symbol(name).is_some()));
    mpi.inspect(|mpi| hide_missing_names(&ours, mpi));
}

fn hide_missing_names(ours: &elf::Object, mpi: &Parts) {
    let Some((exported, front)) = ours.symbols().zip(mpi.front.symbols()) else { return };
    let absent = names().filter(|(_, name)| front.get(name).is_none());
    let mut missing: Vec<_> = absent.filter_map(|(_, name)| Some((exported.get(&name)?, name))).collect();
    // As `next_definition` for each name, but with one visit to each object.
    let mut passed = false;
    elf::find(|object| {
        if let Some(symbols) = object.symbols().filter(|_| passed) {
            missing.retain(|(_, name)| symbols.get(name).is_none());
        }
        passed |= object.is_ours();
        missing.is_empty().then_some(())
    });
    let mut words: Vec<_> = missing.iter().map(|(symbol, _)| (&raw const symbol.st_value as usize, 0)).collect();
    // SAFETY: the dynamic linker passes over a symbol whose value is 0.
    unsafe { ours.patch_all(&mut words) };
}
