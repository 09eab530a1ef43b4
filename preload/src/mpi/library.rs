//! Finds the program's MPI at its first call: the real functions, and which ABI they have.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use ranktrace_schema::Call;
use ranktrace_schema::abi::{self, Abi, Constant};
use ranktrace_schema::call::Shape;

use super::queries::Queries;
use crate::warning::warn;
use crate::{elf, thread};

/// Every MPI defines it, and neither we nor other tools do.
pub const LANDMARK: &str = "PMPI_Comm_rank";

/// By trampoline: `MPI_X` at twice the call's id, and `PMPI_X` after it. 0 until looked up.
static REAL: [AtomicUsize; 2 * Call::ALL.len()] = [const { AtomicUsize::new(0) }; 2 * Call::ALL.len()];
/// Null for an MPI that we do not know. Never freed.
static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(null_mut());
/// The address of `LANDMARK` once an MPI has been examined, or 0.
static EXAMINED: AtomicUsize = AtomicUsize::new(0);

pub struct Library {
    /// A copy, which saves the hooks a load.
    pub abi: Abi,
    /// The bits of a word that a handle takes.
    pub handle_mask: u64,
    pub comm_world: u64,
    pub comm_self: u64,
    pub comm_null: u64,
    pub request_null: u64,
    pub datatype_null: u64,
    pub byte: u64,
    pub no_op: u64,
    pub queries: Queries,
}

#[inline(always)]
pub fn bound() -> Option<&'static Library> {
    // Acquire: pairs with the Release in `examine`.
    // SAFETY: a library's description is never freed.
    unsafe { LIBRARY.load(Ordering::Acquire).as_ref() }
}

/// What trampoline `index` forwards to.
#[inline(always)]
pub fn real(index: u32) -> Option<usize> {
    known_real(index).or_else(|| thread::unobserved(|| look_up(index)))
}

#[inline(always)]
pub fn known_real(index: u32) -> Option<usize> {
    // Acquire: pairs with the Release in `look_up`, so that the library is seen bound.
    Some(REAL.get(index as usize)?.load(Ordering::Acquire)).filter(|&address| address != 0)
}

#[cold]
fn look_up(index: u32) -> Option<usize> {
    if EXAMINED.load(Ordering::Acquire) == 0 {
        examine();
    }
    let name = format!("{}{}", if index & 1 == 1 { "P" } else { "" }, Call::from_id(index / 2)?.name());
    let Some((_, address)) = elf::next_definition(&name) else {
        static WARNED: AtomicBool = AtomicBool::new(false);
        if !WARNED.swap(true, Ordering::Relaxed) {
            warn(&format!("the program called {name}, which none of its libraries defines; the call returns an error"));
        }
        return None;
    };
    let starts_mpi = Call::from_id(index / 2)?.spec().shape == Shape::Init;
    if starts_mpi && EXAMINED.load(Ordering::Relaxed) == 0 && !crate::settings::is_later_rank() {
        warn(&format!(
            "the program's {name} is a stub's, or another MPI's with no PMPI_ names, so its calls are not traced"
        ));
    }
    // Release: pairs with the Acquire in `known_real`.
    REAL.get(index as usize)?.store(address, Ordering::Release);
    Some(address)
}

/// Threads that race here come to the same result.
fn examine() {
    let Some((object, landmark)) = elf::next_definition(LANDMARK) else { return };
    super::retract_missing_names();
    let library = abi_of(&object).and_then(|abi| Library::new(abi, &object));
    let known = library.is_some();
    // Release: pairs with the Acquire in `bound`.
    LIBRARY.store(library.map_or(null_mut(), |library| Box::into_raw(Box::new(library))), Ordering::Release);
    // Release: pairs with the Acquire in `look_up`.
    if EXAMINED.swap(landmark, Ordering::Release) == 0 && !known && !crate::settings::is_later_rank() {
        let name = object.name.to_string_lossy();
        warn(&format!(
            "{name} has the ABI of neither Open MPI, MPICH nor MPI 5, or is a stub, so its calls are not traced"
        ));
    }
}

fn abi_of(object: &elf::Object) -> Option<&'static Abi> {
    // MPICH 5 has this function in its own ABI too, where it gives a version of -1.
    let standard = object.address_of("PMPI_Abi_get_version").is_some_and(|address| {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: this is its signature, and it may be called at any time.
        let status = unsafe {
            std::mem::transmute::<usize, extern "C" fn(&mut i32, &mut i32) -> i32>(address)(&mut major, &mut minor)
        };
        status == 0 && major == 1
    });
    if standard {
        Some(&abi::STANDARD)
    } else if object.symbol("ompi_mpi_comm_world").is_some() {
        Some(&abi::OPEN_MPI)
    } else {
        object.symbol("MPIR_Dup_fn").map(|_| &abi::MPICH)
    }
}

impl Library {
    fn new(abi: &'static Abi, object: &elf::Object) -> Option<Self> {
        // The first definition counts: a program has copies of the variables that it names.
        let value = |constant| match constant {
            Constant::Value(value) => Some(value),
            Constant::Symbol(name) => elf::find(|object| object.address_of(name)).map(|address| address as u64),
        };
        Some(Self {
            abi: abi.clone(),
            handle_mask: u64::MAX >> (64 - 8 * abi.handle_bytes),
            comm_world: value(abi.comm_world)?,
            comm_self: value(abi.comm_self)?,
            comm_null: value(abi.comm_null)?,
            request_null: value(abi.request_null)?,
            datatype_null: value(abi.datatype_null)?,
            byte: value(abi.byte)?,
            no_op: value(abi.no_op)?,
            queries: Queries::new(object),
        })
    }
}

/// From now on calls pass through, as for an MPI that we do not know.
pub fn disown() {
    LIBRARY.store(null_mut(), Ordering::Relaxed);
}

/// After a `dlclose`: if the MPI has gone, the next call finds it, or another, afresh.
pub fn forget_if_unloaded() {
    let landmark = EXAMINED.load(Ordering::Relaxed);
    if landmark != 0 && elf::containing(landmark).is_none() {
        LIBRARY.store(null_mut(), Ordering::Relaxed);
        EXAMINED.store(0, Ordering::Relaxed);
        REAL.iter().for_each(|real| real.store(0, Ordering::Relaxed));
    }
}
