//! The libraries that make up the program's MPI, and which ABI they have.
//!
//! An MPI may be split: Open MPI 6 has its functions in `libmpi.so` and its predefined handles in `libopen_mpi.so`.
//! Only libraries that are linked to it count. One that translates between ABIs opens another MPI at run time, and
//! that MPI's handles are not the program's.

use ranktrace_environment::abi::{self, Abi};

use crate::runtime::elf::{self, Object};

/// A function that every MPI defines, and we do not.
const LANDMARK: &str = "PMPI_Comm_rank";

const OF_OPEN_MPI: &str = "ompi_mpi_comm_world";
const OF_MPICH: &str = "MPIR_Dup_fn";
const ABI_VERSION: &str = "PMPI_Abi_get_version";

/// Whether the object has a symbol that tells an MPI's ABI.
fn is_known_mpi(object: &Object) -> bool {
    [OF_OPEN_MPI, OF_MPICH, ABI_VERSION].into_iter().any(|name| object.symbol(name).is_some())
}

/// How the file names of MPI's libraries and language bindings start.
const LIBRARIES: &str = "libmpi. libmpich. libmpi_abi. libmpi_mpifh libmpi_usempi libmpifort libmpichfort libmpi_cxx \
    libmpicxx libmpichcxx libmpigf libfmpich";

/// Whether the object is a library of an MPI, one of its language bindings, or another tool that wraps its functions.
pub fn is_wrapper(object: &Object) -> bool {
    let name = object.file_name();
    let defines_mpi =
        || is_known_mpi(object) || [LANDMARK, "MPI_Finalize"].iter().any(|name| object.symbol(name).is_some());
    // The program itself, which has no name, is never a wrapper.
    LIBRARIES.split(' ').any(|start| name.starts_with(start.as_bytes())) || (!name.is_empty() && defines_mpi())
}

pub struct Parts {
    /// The first library after ours that defines the [`LANDMARK`].
    pub front: Object,
    /// The address of that definition.
    pub landmark: usize,
    /// The front, and then what it is linked to, in the dynamic linker's order of search.
    pub objects: Vec<Object>,
}

impl Parts {
    /// `None` while no MPI is loaded.
    pub fn find() -> Option<Self> {
        let (front, landmark) = elf::next_definition(LANDMARK)?;
        let mut parts = Self { front, landmark, objects: vec![front] };
        // The first object is the program. During the visit, the dynamic linker unloads nothing.
        elf::find(|program| {
            let loaded = loaded_libraries();
            let mut next = 0;
            while let Some(&object) = parts.objects.get(next) {
                parts.add_needed(&object, &loaded);
                next += 1;
            }
            // A library that wraps every MPI function may leave it to the program to bring the MPI.
            if !parts.is_known() {
                parts.add_needed(&program, &loaded);
            }
            Some(())
        });
        Some(parts)
    }

    fn add_needed(&mut self, object: &Object, loaded: &[([&[u8]; 3], Object)]) {
        for name in object.needed() {
            let library = loaded.iter().find(|(names, _)| names.contains(&name.to_bytes()));
            let new = library.map(|&(_, library)| library).filter(|library| !self.includes(library));
            self.objects.extend(new);
        }
    }

    pub fn includes(&self, object: &Object) -> bool {
        self.objects.iter().any(|part| part.bias == object.bias)
    }

    /// Calls nothing of the MPI's, so it may be asked before the MPI's constructors have run.
    pub fn is_known(&self) -> bool {
        self.objects.iter().any(is_known_mpi)
    }

    pub fn is_open_mpi(&self) -> bool {
        self.address_of(OF_OPEN_MPI).is_some()
    }

    /// What a lookup that starts in the MPI finds.
    pub fn address_of(&self, name: &str) -> Option<usize> {
        self.objects.iter().find_map(|object| object.address_of(name))
    }

    pub fn abi(&self) -> Option<&'static Abi> {
        self.objects.iter().find_map(|object| {
            if has_standard_abi(object) {
                Some(&abi::STANDARD)
            } else if object.symbol(OF_OPEN_MPI).is_some() {
                Some(&abi::OPEN_MPI)
            } else {
                object.symbol(OF_MPICH).map(|_| &abi::MPICH)
            }
        })
    }
}

/// All loaded objects but ours, each with the names by which another object may ask for it.
fn loaded_libraries() -> Vec<([&'static [u8]; 3], Object)> {
    let mut loaded = Vec::new();
    elf::find(|object| {
        if !object.is_ours() {
            let soname = object.soname().unwrap_or(object.name);
            loaded.push(([soname.to_bytes(), object.name.to_bytes(), object.file_name()], object));
        }
        None::<()>
    });
    loaded
}

/// MPICH 5 and Open MPI 6 have the function in their own ABIs too, where it gives a version of -1.
fn has_standard_abi(object: &Object) -> bool {
    object.address_of(ABI_VERSION).is_some_and(|address| {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: this is its signature, and it may be called at any time.
        let status = unsafe {
            std::mem::transmute::<usize, extern "C" fn(&mut i32, &mut i32) -> i32>(address)(&mut major, &mut minor)
        };
        status == 0 && major == 1
    })
}
