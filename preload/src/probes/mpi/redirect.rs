//! Makes lookups that start in the MPI library find hooks too.
//!
//! A plug-in loaded with `RTLD_DEEPBIND` searches its own libraries before any preloaded one, and so does `dlsym` on a
//! library's handle. So each hooked function's entry in the MPI's symbol table is pointed at an *inner* trampoline.
//!
//! An exported trampoline forwards to the next definition of its name, which may be another tool's. An inner one
//! forwards to the very address that the entry had. Whoever finds it thus reaches the same function as untraced, and a
//! tool that looks up the MPI's function is not led back to itself. No code of the MPI is changed.

use std::sync::atomic::{AtomicUsize, Ordering, fence};

use super::library::{NAMES, names};
use super::parts::Parts;
use crate::arch::{self, trampolines};
use crate::runtime::elf;

/// By the index of a name: the address that the MPI's symbol had, or 0.
static ORIGINAL: [AtomicUsize; NAMES] = [const { AtomicUsize::new(0) }; NAMES];

trampolines!(inner_trampolines, NAMES, NAMES, super::general);

fn inner_trampoline(index: usize) -> usize {
    inner_trampolines as unsafe extern "C" fn() as usize + index * arch::TRAMPOLINE_BYTES
}

/// What the inner trampoline of a name forwards to.
pub fn original(index: usize) -> Option<usize> {
    // Acquire: pairs with the Release in `redirect`, whose symbol the caller has read.
    fence(Ordering::Acquire);
    Some(ORIGINAL.get(index)?.load(Ordering::Relaxed)).filter(|&address| address != 0)
}

/// The function that a lookup of this name would have found, had its symbol not been redirected.
pub fn without_redirection(index: usize, address: usize) -> Option<usize> {
    if address == inner_trampoline(index) { original(index) } else { Some(address) }
}

/// Does nothing if it has been done for this MPI. The caller owes that no other thread is editing symbols.
pub fn redirect(mpi: &Parts) {
    let mut names: Vec<_> = names().collect();
    // Each function's former address, with its name and its trampoline.
    let mut moved = Vec::new();
    for (part, symbols) in mpi.objects.iter().filter_map(|part| Some((part, part.symbols()?))) {
        let mut words = Vec::new();
        // Only a name's first definition is redirected: that is the one which a lookup finds.
        names.retain_mut(|(index, name)| {
            let Some(symbol) = symbols.get(name) else { return true };
            let (address, trampoline) = (part.bias.wrapping_add(symbol.st_value as usize), inner_trampoline(*index));
            // The value of an indirect function is its resolver, which takes other arguments.
            if part.contains(address) && symbol.st_info & 0xf == elf::FUNCTION {
                ORIGINAL[*index].store(address, Ordering::Relaxed);
                words.push((&raw const symbol.st_value as usize, trampoline.wrapping_sub(part.bias)));
                moved.push((address, std::mem::take(name), trampoline));
            }
            false
        });
        // Release: pairs with the Acquire in `original`, so that whoever finds a trampoline finds its function too.
        fence(Ordering::Release);
        // SAFETY: the dynamic linker adds the bias to either value, and both lead to the same function.
        unsafe { part.patch_all(&mut words) };
    }
    if !moved.is_empty() {
        moved.sort_unstable();
        rebind(mpi, &moved);
    }
}

/// Mends the references that plug-ins have bound to the MPI already. `moved` is sorted.
fn rebind(mpi: &Parts, moved: &[(usize, String, usize)]) {
    elf::find(|object| {
        if object.is_ours() || mpi.includes(&object) {
            return None::<()>;
        }
        let mend = |(slot, name): (usize, &std::ffi::CStr)| {
            // SAFETY: a relocation's slot is a word of its object.
            let bound = (unsafe { (slot as *const usize).read_unaligned() }, name.to_bytes());
            let at = moved.binary_search_by(|(address, name, _)| (*address, name.as_bytes()).cmp(&bound)).ok()?;
            // `containing` leaves out an object that another thread is still relocating, whose pages must stay
            // writable.
            elf::containing(slot).map(|_| (slot, moved[at].2))
        };
        let mut words: Vec<_> = object.references(false).filter_map(mend).collect();
        // SAFETY: both addresses lead to the same function.
        unsafe { object.patch_all(&mut words) };
        None
    });
}
