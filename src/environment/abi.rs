//! What differs between the binary interfaces of MPIs. A test compares each description with the real `mpi.h`.

/// The value of a predefined handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constant {
    Value(u64),
    /// The address of this symbol.
    Symbol(&'static str),
}

/// Where a status keeps the size of the message and whether it was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    /// An `int` flag at byte 12 and a `size_t` at byte 16.
    OpenMpi,
    /// The size's low half at byte 0; at byte 4 the flag in bit 0 and the high half above it.
    Mpich,
    /// The layout is private, so the library must be asked.
    Opaque,
}

#[derive(Clone, Debug)]
pub struct Abi {
    /// Files are pointers everywhere; all other handles have this size.
    pub handle_bytes: usize,
    pub status_bytes: usize,
    /// Where `MPI_SOURCE` lies in a status. `MPI_TAG` and `MPI_ERROR` follow it.
    pub source_offset: usize,
    pub hidden: Hidden,
    pub any_source: i32,
    pub any_tag: i32,
    pub proc_null: i32,
    pub root: i32,
    /// `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE`.
    pub status_ignore: usize,
    pub in_place: usize,
    pub err_truncate: i32,
    pub err_in_status: i32,
    pub err_pending: i32,
    pub thread_multiple: i32,
    pub lock_exclusive: i32,
    /// `MPI_CART`, `MPI_GRAPH` and `MPI_DIST_GRAPH`.
    pub topologies: [i32; 3],
    pub comm_world: Constant,
    pub comm_self: Constant,
    pub comm_null: Constant,
    pub request_null: Constant,
    pub datatype_null: Constant,
    pub byte: Constant,
    pub no_op: Constant,
    /// The datatype handles whose size may be queried before a call has succeeded with them: the predefined ones. Open
    /// MPI checks only for null, so there a query about any other handle is no riskier than the call itself.
    pub safe_types: std::ops::RangeInclusive<u64>,
}

pub const OPEN_MPI: Abi = Abi {
    handle_bytes: 8,
    status_bytes: 24,
    source_offset: 0,
    hidden: Hidden::OpenMpi,
    any_source: -1,
    any_tag: -1,
    proc_null: -2,
    root: -4,
    status_ignore: 0,
    in_place: 1,
    err_truncate: 15,
    err_in_status: 18,
    err_pending: 19,
    thread_multiple: 3,
    lock_exclusive: 1,
    topologies: [1, 2, 3],
    comm_world: Constant::Symbol("ompi_mpi_comm_world"),
    comm_self: Constant::Symbol("ompi_mpi_comm_self"),
    comm_null: Constant::Symbol("ompi_mpi_comm_null"),
    request_null: Constant::Symbol("ompi_request_null"),
    datatype_null: Constant::Symbol("ompi_mpi_datatype_null"),
    byte: Constant::Symbol("ompi_mpi_byte"),
    no_op: Constant::Symbol("ompi_mpi_op_no_op"),
    safe_types: 4096..=u64::MAX,
};

/// Intel MPI, Cray MPICH and MVAPICH have this ABI too.
pub const MPICH: Abi = Abi {
    handle_bytes: 4,
    status_bytes: 20,
    source_offset: 8,
    hidden: Hidden::Mpich,
    any_source: -2,
    any_tag: -1,
    proc_null: -1,
    root: -3,
    status_ignore: 1,
    in_place: usize::MAX,
    err_truncate: 14,
    err_in_status: 17,
    err_pending: 18,
    thread_multiple: 3,
    lock_exclusive: 234,
    topologies: [2, 1, 3],
    comm_world: Constant::Value(0x4400_0000),
    comm_self: Constant::Value(0x4400_0001),
    comm_null: Constant::Value(0x0400_0000),
    request_null: Constant::Value(0x2c00_0000),
    datatype_null: Constant::Value(0x0c00_0000),
    byte: Constant::Value(0x4c00_010d),
    no_op: Constant::Value(0x5800_000e),
    safe_types: 0x4c00_0000..=0x4c00_ffff,
};

/// The standard ABI of MPI 5.
pub const STANDARD: Abi = Abi {
    handle_bytes: 8,
    status_bytes: 32,
    source_offset: 0,
    hidden: Hidden::Opaque,
    any_source: -1,
    any_tag: -2,
    proc_null: -3,
    root: -4,
    status_ignore: 0,
    in_place: 1,
    err_truncate: 15,
    err_in_status: 19,
    err_pending: 18,
    thread_multiple: 4096,
    lock_exclusive: 301,
    topologies: [211, 212, 213],
    comm_world: Constant::Value(0x101),
    comm_self: Constant::Value(0x102),
    comm_null: Constant::Value(0x100),
    request_null: Constant::Value(0x180),
    datatype_null: Constant::Value(0x200),
    byte: Constant::Value(0x247),
    no_op: Constant::Value(0x3d),
    // The sized Fortran types, from 0x2c0 on, are optional.
    safe_types: 0x201..=0x2bf,
};
