//! MPI's predefined datatypes and reduction operations, by numbers that are the same for every MPI and every rank.

use serde::{Deserialize, Serialize};

/// What a datatype's elements are in memory, as a set. MPI's names for the same thing count as one type, and a type of
/// Fortran may have either size that a compiler's flags can give it.
mod element {
    pub const CHARACTER: u16 = 1;
    pub const INT16: u16 = 1 << 1;
    pub const INT32: u16 = 1 << 2;
    pub const INT64: u16 = 1 << 3;
    pub const UINT16: u16 = 1 << 4;
    pub const UINT32: u16 = 1 << 5;
    pub const UINT64: u16 = 1 << 6;
    pub const FLOAT32: u16 = 1 << 7;
    pub const FLOAT64: u16 = 1 << 8;
    pub const EXTENDED: u16 = 1 << 9;
    pub const COMPLEX32: u16 = 1 << 10;
    pub const COMPLEX64: u16 = 1 << 11;
    pub const BOOLEAN: u16 = 1 << 12;
}

/// Traces store these by position, so new ones go at the end. Pairs such as `MPI_2INT` are left out, since they match
/// their parts, and so are `MPI_BYTE` and `MPI_PACKED`.
const TYPES: &[(&str, u16)] = {
    use element::*;
    &[
        ("", u16::MAX),
        ("MPI_CHAR", CHARACTER),
        ("MPI_SIGNED_CHAR", CHARACTER),
        ("MPI_UNSIGNED_CHAR", CHARACTER),
        ("MPI_INT8_T", CHARACTER),
        ("MPI_UINT8_T", CHARACTER),
        ("MPI_CHARACTER", CHARACTER),
        ("MPI_INTEGER1", CHARACTER),
        ("MPI_SHORT", INT16),
        ("MPI_INT16_T", INT16),
        ("MPI_INTEGER2", INT16),
        ("MPI_INT", INT32),
        ("MPI_INT32_T", INT32),
        ("MPI_INTEGER4", INT32),
        ("MPI_INTEGER", INT32 | INT64),
        ("MPI_LONG", INT64),
        ("MPI_LONG_LONG", INT64),
        ("MPI_LONG_LONG_INT", INT64),
        ("MPI_INT64_T", INT64),
        ("MPI_INTEGER8", INT64),
        ("MPI_UNSIGNED_SHORT", UINT16),
        ("MPI_UINT16_T", UINT16),
        ("MPI_UNSIGNED", UINT32),
        ("MPI_UINT32_T", UINT32),
        ("MPI_UNSIGNED_LONG", UINT64),
        ("MPI_UNSIGNED_LONG_LONG", UINT64),
        ("MPI_UINT64_T", UINT64),
        ("MPI_FLOAT", FLOAT32),
        ("MPI_REAL4", FLOAT32),
        ("MPI_REAL", FLOAT32 | FLOAT64),
        ("MPI_DOUBLE", FLOAT64),
        ("MPI_REAL8", FLOAT64),
        ("MPI_DOUBLE_PRECISION", FLOAT64),
        ("MPI_LONG_DOUBLE", EXTENDED),
        ("MPI_C_COMPLEX", COMPLEX32),
        ("MPI_C_FLOAT_COMPLEX", COMPLEX32),
        ("MPI_CXX_FLOAT_COMPLEX", COMPLEX32),
        ("MPI_COMPLEX8", COMPLEX32),
        ("MPI_COMPLEX", COMPLEX32 | COMPLEX64),
        ("MPI_C_DOUBLE_COMPLEX", COMPLEX64),
        ("MPI_CXX_DOUBLE_COMPLEX", COMPLEX64),
        ("MPI_DOUBLE_COMPLEX", COMPLEX64),
        ("MPI_COMPLEX16", COMPLEX64),
        ("MPI_C_BOOL", BOOLEAN),
        ("MPI_CXX_BOOL", BOOLEAN),
        ("MPI_LOGICAL", BOOLEAN | INT32 | INT64),
    ]
};

/// A predefined datatype. The default stands for any other, and matches everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Datatype(pub u8);

impl Datatype {
    pub fn named(name: &[u8]) -> Self {
        Self(TYPES.iter().position(|(known, _)| known.as_bytes() == name).unwrap_or(0) as u8)
    }
}

/// A set of datatypes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Datatypes(u64);

impl Datatypes {
    pub fn with(self, Datatype(number): Datatype) -> Self {
        Self(self.0 | 1 << if usize::from(number) < TYPES.len() { number } else { 0 })
    }

    fn rows(self) -> impl Iterator<Item = (&'static str, u16)> {
        (0..u64::BITS as usize).filter(move |at| self.0 >> at & 1 != 0).map(|at| *TYPES.get(at).unwrap_or(&TYPES[0]))
    }

    pub fn names(self) -> Vec<&'static str> {
        self.rows().map(|(name, _)| name).collect()
    }

    /// Whether both have members, and none of the one matches any of the other.
    pub fn excludes(self, other: Self) -> bool {
        let [own, others] = [self, other].map(|set| set.rows().fold(0, |all, (_, elements)| all | elements));
        own != 0 && others != 0 && own & others == 0
    }
}

/// The operation of a reduction: its place in [`Reduction::NAMES`], counted from 1. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reduction(pub u8);

impl Reduction {
    /// The commonest come first, since hooks search in this order.
    pub const NAMES: [&str; 12] = [
        "MPI_SUM",
        "MPI_MAX",
        "MPI_MIN",
        "MPI_LOR",
        "MPI_LAND",
        "MPI_MAXLOC",
        "MPI_MINLOC",
        "MPI_BOR",
        "MPI_BAND",
        "MPI_PROD",
        "MPI_LXOR",
        "MPI_BXOR",
    ];
    /// Any of the program's own. Their handles differ between ranks, so they are not told apart.
    pub const OWN: Self = Self(Self::NAMES.len() as u8 + 1);

    /// `None` unless it is predefined.
    pub fn name(self) -> Option<&'static str> {
        Self::NAMES.get(usize::from(self.0).checked_sub(1)?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(names: &str) -> Datatypes {
        names.split(' ').fold(Datatypes::default(), |set, name| set.with(Datatype::named(name.as_bytes())))
    }

    #[test]
    fn types_exclude_each_other_only_if_no_pair_of_them_can_match() {
        assert!(set("MPI_INT MPI_LONG").excludes(set("MPI_FLOAT")) && set("MPI_INT").excludes(set("MPI_UNSIGNED")));
        for other in ["MPI_INTEGER", "MPI_FLOAT MPI_INT32_T", "MPI_BYTE", "MPI_2INT", "MPI_FLOAT particle"] {
            assert!(!set("MPI_INT").excludes(set(other)), "{other}");
        }
        assert!(!set("MPI_INT").excludes(Datatypes::default()));
    }
}
