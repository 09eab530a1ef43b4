//! The instructions that lead from one function to another.

pub(crate) enum Call {
    Direct { target: u64 },
    Indirect,
}

pub(crate) enum Jump {
    Direct { target: u64 },
    Indirect,
}
