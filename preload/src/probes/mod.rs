//! The hooks that record calls.

pub mod mpi;
pub mod pthread;
mod regions;
