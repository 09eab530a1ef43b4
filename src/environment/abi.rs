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
    /// From `MPI_THREAD_SINGLE` to `MPI_THREAD_MULTIPLE`.
    pub thread_levels: [i32; 4],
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
    pub op_null: Constant,
    pub win_null: Constant,
    /// In the order of the model's `Reduction::NAMES`.
    pub reductions: [Constant; 12],
    /// Which of an [`ErrorClass`]'s numbers is this ABI's.
    pub column: usize,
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
    thread_levels: [0, 1, 2, 3],
    lock_exclusive: 1,
    topologies: [1, 2, 3],
    comm_world: Constant::Symbol("ompi_mpi_comm_world"),
    comm_self: Constant::Symbol("ompi_mpi_comm_self"),
    comm_null: Constant::Symbol("ompi_mpi_comm_null"),
    request_null: Constant::Symbol("ompi_request_null"),
    datatype_null: Constant::Symbol("ompi_mpi_datatype_null"),
    byte: Constant::Symbol("ompi_mpi_byte"),
    no_op: Constant::Symbol("ompi_mpi_op_no_op"),
    op_null: Constant::Symbol("ompi_mpi_op_null"),
    win_null: Constant::Symbol("ompi_mpi_win_null"),
    reductions: [
        Constant::Symbol("ompi_mpi_op_sum"),
        Constant::Symbol("ompi_mpi_op_max"),
        Constant::Symbol("ompi_mpi_op_min"),
        Constant::Symbol("ompi_mpi_op_lor"),
        Constant::Symbol("ompi_mpi_op_land"),
        Constant::Symbol("ompi_mpi_op_maxloc"),
        Constant::Symbol("ompi_mpi_op_minloc"),
        Constant::Symbol("ompi_mpi_op_bor"),
        Constant::Symbol("ompi_mpi_op_band"),
        Constant::Symbol("ompi_mpi_op_prod"),
        Constant::Symbol("ompi_mpi_op_lxor"),
        Constant::Symbol("ompi_mpi_op_bxor"),
    ],
    column: 0,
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
    thread_levels: [0, 1, 2, 3],
    lock_exclusive: 234,
    topologies: [2, 1, 3],
    comm_world: Constant::Value(0x4400_0000),
    comm_self: Constant::Value(0x4400_0001),
    comm_null: Constant::Value(0x0400_0000),
    request_null: Constant::Value(0x2c00_0000),
    datatype_null: Constant::Value(0x0c00_0000),
    byte: Constant::Value(0x4c00_010d),
    no_op: Constant::Value(0x5800_000e),
    op_null: Constant::Value(0x1800_0000),
    win_null: Constant::Value(0x2000_0000),
    reductions: [
        Constant::Value(0x5800_0003),
        Constant::Value(0x5800_0001),
        Constant::Value(0x5800_0002),
        Constant::Value(0x5800_0007),
        Constant::Value(0x5800_0005),
        Constant::Value(0x5800_000c),
        Constant::Value(0x5800_000b),
        Constant::Value(0x5800_0008),
        Constant::Value(0x5800_0006),
        Constant::Value(0x5800_0004),
        Constant::Value(0x5800_0009),
        Constant::Value(0x5800_000a),
    ],
    column: 1,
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
    thread_levels: [0, 1024, 2048, 4096],
    lock_exclusive: 301,
    topologies: [211, 212, 213],
    comm_world: Constant::Value(0x101),
    comm_self: Constant::Value(0x102),
    comm_null: Constant::Value(0x100),
    request_null: Constant::Value(0x180),
    datatype_null: Constant::Value(0x200),
    byte: Constant::Value(0x247),
    no_op: Constant::Value(0x3d),
    op_null: Constant::Value(0x20),
    win_null: Constant::Value(0x110),
    reductions: [
        Constant::Value(0x21),
        Constant::Value(0x23),
        Constant::Value(0x22),
        Constant::Value(0x31),
        Constant::Value(0x30),
        Constant::Value(0x39),
        Constant::Value(0x38),
        Constant::Value(0x29),
        Constant::Value(0x28),
        Constant::Value(0x24),
        Constant::Value(0x32),
        Constant::Value(0x2a),
    ],
    column: 2,
    // The sized Fortran types, from 0x2c0 on, are optional.
    safe_types: 0x201..=0x2bf,
};

pub struct ErrorClass {
    pub name: &'static str,
    /// By [`Abi::column`].
    pub numbers: [i32; 3],
    /// True if only a wrong call gives it.
    pub is_of_usage: bool,
}

const fn class(name: &'static str, numbers: [i32; 3], is_of_usage: bool) -> ErrorClass {
    ErrorClass { name, numbers, is_of_usage }
}

/// The classes that reports name. They give any other by its number.
pub const ERROR_CLASSES: &[ErrorClass] = &[
    class("MPI_ERR_BUFFER", [1, 1, 1], true),
    class("MPI_ERR_COUNT", [2, 2, 2], true),
    class("MPI_ERR_TYPE", [3, 3, 3], true),
    class("MPI_ERR_TAG", [4, 4, 4], true),
    class("MPI_ERR_COMM", [5, 5, 5], true),
    class("MPI_ERR_RANK", [6, 6, 6], true),
    class("MPI_ERR_REQUEST", [7, 19, 7], true),
    class("MPI_ERR_ROOT", [8, 7, 8], true),
    class("MPI_ERR_GROUP", [9, 8, 9], true),
    class("MPI_ERR_OP", [10, 9, 10], true),
    class("MPI_ERR_TOPOLOGY", [11, 10, 11], true),
    class("MPI_ERR_DIMS", [12, 11, 12], true),
    class("MPI_ERR_ARG", [13, 12, 13], true),
    class("MPI_ERR_TRUNCATE", [15, 14, 15], true),
    class("MPI_ERR_WIN", [53, 45, 56], true),
    class("MPI_ERR_LOCKTYPE", [37, 47, 37], true),
    class("MPI_ERR_RMA_SYNC", [47, 50, 50], true),
    class("MPI_ERR_RMA_RANGE", [68, 55, 48], true),
    class("MPI_ERR_DISP", [26, 52, 26], true),
    class("MPI_ERR_FILE", [30, 27, 30], false),
    class("MPI_ERR_AMODE", [21, 21, 21], false),
    class("MPI_ERR_OTHER", [16, 15, 16], false),
    class("MPI_ERR_INTERN", [17, 16, 17], false),
    class("MPI_ERR_IN_STATUS", [18, 17, 19], false),
    class("MPI_ERR_ACCESS", [20, 20, 20], false),
    class("MPI_ERR_BAD_FILE", [23, 22, 23], false),
    class("MPI_ERR_FILE_EXISTS", [28, 25, 28], false),
    class("MPI_ERR_IO", [35, 32, 35], false),
    class("MPI_ERR_NO_MEM", [39, 34, 39], false),
    class("MPI_ERR_NO_SPACE", [41, 36, 41], false),
    class("MPI_ERR_NO_SUCH_FILE", [42, 37, 42], false),
    class("MPI_ERR_QUOTA", [44, 39, 44], false),
    class("MPI_ERR_READ_ONLY", [45, 40, 45], false),
];
