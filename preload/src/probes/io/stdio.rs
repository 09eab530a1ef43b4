//! Reaches glibc's stdio where it calls the kernel, so that `fputc` and `fprintf` themselves cost nothing more.
//!
//! A stream's functions come from a table that glibc exports. Three of its entries are replaced, but only if all hold
//! what is expected.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use super::hooks;
use super::table::ROWS;
use crate::arch::{TRAMPOLINE_BYTES, trampolines};
use crate::runtime::elf;

/// For streams of bytes and of wide characters.
const TABLES: [&str; 2] = ["_IO_file_jumps", "_IO_wfile_jumps"];
/// The places in each table of the functions in the first of the [`ROWS`].
const ENTRIES: [usize; 3] = [14, 15, 17];
/// Where `struct _IO_FILE` has its descriptor. glibc's public header freezes that.
const DESCRIPTOR_AT: usize = 112;

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

trampolines!(replacements, 0, ENTRIES.len(), hooks::hook);

pub fn install() {
    let Some(glibc) = ROWS[0].real.get().and_then(elf::containing) else { return };
    let mut words = [(0, 0); TABLES.len() * ENTRIES.len()];
    let places =
        TABLES.iter().flat_map(|table| ENTRIES.iter().enumerate().map(move |(row, entry)| (table, row, entry)));
    for ((table, row, entry), word) in places.zip(&mut words) {
        let symbol = glibc.symbol(table).filter(|symbol| symbol.st_size as usize > entry * size_of::<usize>());
        let Some(place) = symbol.map(|it| glibc.bias + it.st_value as usize + entry * size_of::<usize>()) else {
            return;
        };
        // SAFETY: the place lies within the table.
        if Some(unsafe { *(place as *const usize) }) != ROWS[row].real.get() {
            return;
        }
        *word = (place, replacements as *const () as usize + row * TRAMPOLINE_BYTES);
    }
    // SAFETY: each replacement does what the former function did.
    unsafe { glibc.patch_all(&mut words) };
    // SAFETY: the places lie within the tables. A system may forbid changing them.
    let is_installed = words.iter().all(|&(place, word)| unsafe { (place as *const usize).read_volatile() } == word);
    IS_INSTALLED.store(is_installed, Ordering::Relaxed);
}

pub fn is_lacking() -> bool {
    !IS_INSTALLED.load(Ordering::Relaxed)
}

/// It is negative for a null pointer, and for a stream that has none.
///
/// # Safety
/// `stream` is null or a `FILE`.
#[inline(always)]
pub unsafe fn descriptor(stream: usize) -> c_int {
    // SAFETY: every stream starts with a `struct _IO_FILE`.
    if stream == 0 { -1 } else { unsafe { *((stream + DESCRIPTOR_AT) as *const c_int) } }
}

/// `exit` flushes the streams only after our handler has ended the recording, so their last writes would be missing.
/// glibc's `fcloseall` is the very function that it calls for that, and leaves the streams open.
pub fn flush_as_exit_would() {
    unsafe extern "C" {
        fn fcloseall() -> c_int;
    }
    // A sanitizer's check for leaks comes later still, and may end the process with its streams unflushed.
    if !is_lacking() && elf::find(|object| object.symbol("__lsan_do_leak_check")).is_none() {
        // SAFETY: the process is in `exit`, which is about to do the same.
        unsafe { fcloseall() };
    }
}
