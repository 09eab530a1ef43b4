//! Finds the program's MPI at its first call: the real functions, and which ABI they have.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use ranktrace_environment::abi::{Abi, Constant};
use ranktrace_model::Function;
use ranktrace_model::function::Shape;

use super::parts::Parts;
use super::queries::Queries;
use super::{redirect, retract};
use crate::runtime::warning::warn;
use crate::runtime::{elf, settings, signals, thread};

/// Each name has an index: `MPI_X` twice the function's index, and `PMPI_X` the next. That is also the index of its
/// exported trampoline. The index of its [inner one](redirect) is higher by this number.
pub const NAMES: usize = 2 * Function::LISTED.len();

/// The function that each trampoline forwards to, or 0 until it has been looked up.
static REAL: [AtomicUsize; 2 * NAMES] = [const { AtomicUsize::new(0) }; 2 * NAMES];
/// The program's MPI. It is null before the first call and for an MPI that we do not know, and is never freed.
static LIBRARY: AtomicPtr<Library> = AtomicPtr::new(null_mut());
/// The address of [`Parts::landmark`] once an MPI has been examined, or 0.
static EXAMINED: AtomicUsize = AtomicUsize::new(0);

pub struct Library {
    /// It is a copy and no reference, which saves the hooks a load.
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
    pub op_null: u64,
    pub win_null: u64,
    pub reductions: [u64; 12],
    /// Whether the status of an `MPI_Isendrecv` describes its receive. MPICH 4.0 to 5.0 leave an earlier request's
    /// there.
    pub has_exchange_status: bool,
    pub queries: Queries,
}

#[inline(always)]
pub fn bound() -> Option<&'static Library> {
    // Acquire: pairs with the Release in `examine`.
    // SAFETY: a library's description is never freed.
    unsafe { LIBRARY.load(Ordering::Acquire).as_ref() }
}

/// `None` unless we export the name with this index.
fn name_of(index: usize) -> Option<String> {
    let function =
        Function::LISTED.get(index / 2).filter(|&&function| function.is_mpi() && function != Function::MPI_polling)?;
    Some([if index % 2 == 1 { "P" } else { "" }, function.name()].concat())
}

/// The MPI names that we export, each with its index.
pub fn names() -> impl Iterator<Item = (usize, String)> {
    (0..NAMES).filter_map(|index| Some((index, name_of(index)?)))
}

/// What trampoline `index` forwards to.
#[inline(always)]
pub fn real(index: u32) -> Option<usize> {
    known_real(index).or_else(|| thread::unobserved(|| signals::blocked(|| look_up(index))))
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
    let (is_inner, name_index) = (index as usize >= NAMES, index as usize % NAMES);
    let name = name_of(name_index)?;
    let next = || redirect::without_redirection(name_index, elf::next_definition(&name)?.1);
    let Some(address) = (if is_inner { redirect::original(name_index) } else { next() }) else {
        static WARNED: AtomicBool = AtomicBool::new(false);
        if !WARNED.swap(true, Ordering::Relaxed) {
            warn(&format!("the program called {name}, which none of its libraries defines; the call returns an error"));
        }
        return None;
    };
    let starts_mpi = Function::LISTED[name_index / 2].spec().shape == Shape::Init;
    if starts_mpi && EXAMINED.load(Ordering::Relaxed) == 0 && !settings::get().is_later_rank {
        warn(&format!(
            "the program's {name} is a stub's, or another MPI's with no PMPI_ names, so its calls are not traced"
        ));
    }
    // Release: pairs with the Acquire in `known_real`.
    REAL.get(index as usize)?.store(address, Ordering::Release);
    Some(address)
}

/// Edits the symbols at load time, since the program may probe for a function, or load a plug-in, before its first MPI
/// call.
pub fn prepare() {
    edit_symbols(Parts::find().as_ref());
}

fn edit_symbols(mpi: Option<&Parts>) {
    // Two threads must not change one page's protection at once.
    static BUSY: AtomicBool = AtomicBool::new(false);
    // Acquire: pairs with the Release below.
    if !BUSY.swap(true, Ordering::Acquire) {
        retract::retract_missing_names(mpi);
        mpi.filter(|mpi| mpi.is_known()).inspect(|mpi| redirect::redirect(mpi));
        BUSY.store(false, Ordering::Release);
    }
}

/// Threads that race here come to the same result.
fn examine() {
    let Some(mpi) = Parts::find() else { return };
    edit_symbols(Some(&mpi));
    let library = Library::new(&mpi);
    let known = library.is_some();
    // Release: pairs with the Acquire in `bound`.
    LIBRARY.store(library.map_or(null_mut(), |library| Box::into_raw(Box::new(library))), Ordering::Release);
    // Release: pairs with the Acquire in `look_up`.
    if EXAMINED.swap(mpi.landmark, Ordering::Release) == 0 && !known && !settings::get().is_later_rank {
        let name = mpi.front.name.to_string_lossy();
        warn(&format!(
            "{name} has the ABI of neither Open MPI, MPICH nor MPI 5, or is a stub, so its calls are not traced"
        ));
    }
}

impl Library {
    fn new(mpi: &Parts) -> Option<Self> {
        let abi = mpi.abi()?;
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
            op_null: value(abi.op_null).unwrap_or(0),
            win_null: value(abi.win_null).unwrap_or(0),
            reductions: abi.reductions.map(|reduction| value(reduction).unwrap_or(0)),
            has_exchange_status: mpi.is_open_mpi(),
            queries: Queries::new(mpi),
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
