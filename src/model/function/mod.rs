//! The functions whose calls are recorded. What a call means follows from its function's [`Paradigm`] and [`Role`].
//!
//! The functions of MPI, pthread, OpenMP and file I/O are *listed* in tables. Any other is [defined](Function::define)
//! at run time: by a probe, or by a reader that meets it in a trace. So a reader understands the functions of a later
//! recorder.

mod mpi;
mod spec;
mod threads;

use std::fmt;
use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::with_mpi_table;
pub use spec::{Argument, Group, Kind, Origin, Pattern, SendMode, Shape, Spec};
use threads::list_with_threads;

/// The programming model that a function belongs to. Traces store it by position, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Paradigm {
    Mpi,
    Pthread,
    OpenMp,
    Io,
    User,
}

/// What a function does. Traces store it by position, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// It sends or receives messages, or manages their requests.
    PointToPoint,
    Collective,
    Barrier,
    /// It waits for a lock that another thread holds.
    Lock,
    /// It returns at once, to say whether something has happened.
    Poll,
    FileIo,
    /// It runs the program's own code, as a parallel region does. Its time outside other calls is computation.
    Scope,
    Other,
    OneSided,
    /// It starts or ends its paradigm's runtime, as `MPI_Init` does.
    Setup,
    /// It waits for a thread to end.
    Join,
    /// It waits until another thread signals a condition or a semaphore.
    Condition,
    /// Its thread has nothing to do until the next parallel region.
    Idle,
}

/// A function's number in one process's trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FunctionId(pub u16);

/// What a trace says of a function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionDef {
    pub id: FunctionId,
    pub name: String,
    pub paradigm: Paradigm,
    pub role: Role,
}

/// A function, by a number that holds only within the running program. It is stored by its name, paradigm and role.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function(u16);

macro_rules! list {
    (
        [$($group:ident $shape:expr, $arguments:tt $further:tt $($mpi:ident)+;)*]
        $($paradigm:ident $role:ident $has_deadline:literal $($other:ident)+;)*
    ) => {
        #[allow(non_camel_case_types)] // The functions' own names.
        enum Row {
            MPI_polling,
            $($($other,)+)*
            $($($mpi,)+)*
        }

        #[allow(non_upper_case_globals)] // The functions' own names.
        impl Function {
            /// No real function: a call of it stands for a run of failed polls.
            pub const MPI_polling: Self = Self(Row::MPI_polling as u16);
            $($(pub const $other: Self = Self(Row::$other as u16);)+)*
            $($(pub const $mpi: Self = Self(Row::$mpi as u16);)+)*

            /// The functions of the tables, by index.
            pub const LISTED: &[Self] = &[Self::MPI_polling, $($(Self::$other,)+)* $($(Self::$mpi,)+)*];

            /// The listed function with this name.
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    "MPI_polling" => Some(Self::MPI_polling),
                    $($(stringify!($other) => Some(Self::$other),)+)*
                    $($(stringify!($mpi) => Some(Self::$mpi),)+)*
                    _ => None,
                }
            }
        }

        const SPECS: [Spec; Function::LISTED.len()] = {
            use spec::Kind::{Communicator, File, Window};
            use spec::{Origin::*, Pattern::*, Shape::*};
            let mut specs = [const { Spec::mpi("MPI_polling", Group::Request, Shape::Timed, &[]) }; _];
            $($(
                specs[Row::$other as usize] = Spec::new(stringify!($other), Paradigm::$paradigm, Role::$role);
                specs[Row::$other as usize].has_deadline = $has_deadline;
            )+)*
            $(
                let arguments: &[Argument] = list!(@ $arguments $further);
                $(specs[Row::$mpi as usize] = Spec::mpi(stringify!($mpi), Group::$group, $shape, arguments);)+
            )*
            specs
        };
    };
    (@ [$($argument:ident)*] [$($further:ident)*]) => {
        &[$(Argument::$argument,)* $(Argument::$further,)*]
    };
}

with_mpi_table!(list_with_threads);

/// Each unit of code that used the constant itself would get a copy, which every process relocates when it starts.
static LISTED_SPECS: [Spec; Function::LISTED.len()] = SPECS;

/// The functions that are not listed, by index after the listed ones.
static DEFINED: boxcar::Vec<Spec> = boxcar::Vec::new();
/// Stands for the functions past [`Function::LIMIT`].
static UNKNOWN: Spec = Spec::new("(other functions)", Paradigm::User, Role::Other);

impl Function {
    /// How many functions a program can tell apart.
    pub const LIMIT: usize = 1 << 15;

    /// The listed function with this name, or else one with this paradigm and role. Equal arguments give equal results.
    pub fn define(name: &str, paradigm: Paradigm, role: Role) -> Self {
        type Known = FxHashMap<(String, Paradigm, Role), Function>;
        static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);
        Self::named(name).unwrap_or_else(|| {
            let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
            let key = (name.to_owned(), paradigm, role);
            if LISTED_SPECS.len() + known.len() + 1 >= Self::LIMIT {
                return known.get(&key).copied().unwrap_or(Self(Self::LIMIT as u16 - 1));
            }
            let add =
                || Self((LISTED_SPECS.len() + DEFINED.push(Spec::new(name.to_owned().leak(), paradigm, role))) as u16);
            *known.entry(key).or_insert_with(add)
        })
    }

    /// What a trace that this program writes says of it.
    pub fn definition(self) -> FunctionDef {
        let &Spec { name, paradigm, role, .. } = self.spec();
        FunctionDef { id: FunctionId(self.0), name: name.to_owned(), paradigm, role }
    }

    /// Below [`Function::LIMIT`]. A listed function's is its place in [`Function::LISTED`].
    #[inline(always)]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    #[inline(always)]
    pub fn spec(self) -> &'static Spec {
        #[cold]
        fn defined(index: usize) -> &'static Spec {
            DEFINED.get(index - LISTED_SPECS.len()).unwrap_or(&UNKNOWN)
        }
        LISTED_SPECS.get(self.index()).unwrap_or_else(|| defined(self.index()))
    }

    /// As [`Function::spec`], at compile time. The function must be listed.
    #[inline(always)]
    pub const fn listed_spec(self) -> &'static Spec {
        let specs: &'static [Spec; _] = &SPECS;
        &specs[self.index()]
    }

    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// Serializes the name alone, as JSON has it.
    pub fn serialize_name<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }

    #[inline]
    pub fn paradigm(self) -> Paradigm {
        self.spec().paradigm
    }

    #[inline]
    pub fn role(self) -> Role {
        self.spec().role
    }

    #[inline]
    pub fn is_mpi(self) -> bool {
        self.paradigm() == Paradigm::Mpi
    }

    #[inline]
    pub fn is_io(self) -> bool {
        self.paradigm() == Paradigm::Io
    }

    #[inline]
    pub fn is_poll(self) -> bool {
        self.role() == Role::Poll
    }

    /// Whether it waits until another thread of its process releases a lock, signals, arrives or ends.
    #[inline]
    pub fn waits_for_thread(self) -> bool {
        match self.role() {
            Role::Lock => true,
            Role::Condition | Role::Barrier | Role::Join => self.paradigm() == Paradigm::Pthread,
            _ => false,
        }
    }

    /// The plain form of a function, which matches its large-count and `_with_info` forms on other ranks.
    pub fn plain_form(self) -> Self {
        Self::named(self.name().trim_end_matches("_c").trim_end_matches("_with_info")).unwrap_or(self)
    }

    /// Whether its sites have the path of a parallel region, which starts with an address in the region's own code.
    pub fn is_of_region(self) -> bool {
        matches!(self, Self::omp_parallel | Self::omp_fork | Self::omp_join)
    }

    /// Whether the timeline does without its briefest calls, at least once there have been many. Totals have them all.
    #[inline]
    pub fn may_be_summed(self) -> bool {
        self.is_futex() || matches!(self.paradigm(), Paradigm::OpenMp | Paradigm::Io)
    }

    #[inline]
    pub fn is_futex(self) -> bool {
        matches!(self, Self::futex_wait | Self::futex_timedwait)
    }

    /// Whether calls of this paradigm go unrecorded inside a call of this function. That keeps out the locks that MPI
    /// takes for itself, and lets in the `write` that an `MPI_File_write` makes.
    #[inline]
    pub fn hides(self, inner: Paradigm) -> bool {
        match (self.paradigm(), self.role()) {
            (_, Role::Scope) => false,
            (Paradigm::Mpi, Role::FileIo) => inner != Paradigm::Io,
            _ => true,
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The wrapper takes no bytes. It lets a listing tell a function from any other triple.
        serializer.serialize_newtype_struct("Function", &(self.name(), self.paradigm(), self.role()))
    }
}

impl<'de> Deserialize<'de> for Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(deserializer).map(|(name, paradigm, role)| Self::define(name, paradigm, role))
    }
}
