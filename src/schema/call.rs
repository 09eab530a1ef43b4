//! What the call table says about a function.

pub use crate::table::Call;

/// The family a function belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Starting and ending MPI, and what else is only timed.
    Setup,
    Point,
    /// Waits, tests and the rest of a request's life.
    Request,
    Collective,
    Communicator,
    OneSided,
    Io,
    /// Waits for a mutex, read-write lock or spin lock that another thread held.
    Lock,
    /// The other pthread calls.
    Thread,
}

/// What a hook has to do for a function, given the [`Role`]s of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Only the time is taken.
    Timed,
    Init,
    SessionInit,
    /// The process may not live long after it, so the trace is written out.
    Finalize,
    Abort,
    /// Sends if it has a `Dest`, and receives if it has a `Source`.
    Transfer,
    Probe,
    /// Receives the message that a matched probe took.
    MatchedReceive,
    /// Completes all its requests, or the one at `Index`, or the `Done` ones at `Indices`.
    Complete,
    Start,
    FreeRequest,
    Collective(Pattern),
    /// Makes a communicator, window or file.
    Create(Origin),
    /// Frees one.
    Free(Kind),
    /// Moves `Count` of `Type` to a window or file, and `RCount` of `RType` from it.
    Access,
    /// Hooked for the table of datatype sizes, and not recorded.
    CommitType,
    FreeType,
}

/// Who sends to whom in a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    NeighborGather,
    NeighborAlltoall,
}

/// The kinds of object that have member processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Kind {
    Communicator,
    Window,
    File,
}

/// How a new object relates to the call's `Comm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It has the same members.
    Copy(Kind),
    /// All members of `Comm` make the call; the result has members of its own.
    Child,
    /// Only the new communicator's members make the call, from the same `Comm`.
    Subgroup,
    /// Its members share no `Comm`.
    Meeting,
}

/// What an argument means. Roles that start with `R` describe what is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Passed on unread.
    X,
    /// A send buffer that may be `MPI_IN_PLACE`.
    Buf,
    Count,
    Counts,
    Type,
    Types,
    RCount,
    RCounts,
    RType,
    RTypes,
    /// The number of partitions, each of `Count`.
    Parts,
    Op,
    Dest,
    /// Where in the target's window a call reads.
    Disp,
    Tag,
    Source,
    RTag,
    Root,
    Comm,
    Win,
    File,
    /// Points to the handle that the call makes or frees.
    Handle,
    /// Points to the request that the call makes.
    NewRequest,
    /// Points to one request, or to `N`.
    Requests,
    N,
    Message,
    Status,
    Statuses,
    Flag,
    /// Of `MPI_Pcontrol`.
    Level,
    Index,
    Done,
    Indices,
}

const ROLES: usize = Role::Indices as usize + 1;

/// One row of the call table.
#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    pub group: Group,
    pub shape: Shape,
    /// One per argument.
    pub roles: &'static [Role],
    /// Whether counts are `MPI_Count`s rather than `int`s.
    pub large: bool,
    /// Whether its request does nothing until started.
    pub persistent: bool,
    /// Whether it returns at once, to say if something has happened.
    pub poll: bool,
    positions: [u8; ROLES],
}

impl Spec {
    pub(crate) const fn new(name: &'static str, group: Group, shape: Shape, roles: &'static [Role]) -> Self {
        let mut positions = [u8::MAX; ROLES];
        let mut at = 0;
        while at < roles.len() {
            positions[roles[at] as usize] = at as u8;
            at += 1;
        }
        let large = matches!(name.as_bytes(), [.., b'_', b'c']) || positions[Role::Parts as usize] != u8::MAX;
        let named_init = matches!(
            name.as_bytes(),
            [.., b'_', b'i', b'n', b'i', b't'] | [.., b'_', b'i', b'n', b'i', b't', b'_', b'c']
        );
        let persistent = named_init && positions[Role::NewRequest as usize] != u8::MAX;
        let poll = positions[Role::Flag as usize] != u8::MAX
            || matches!(name.as_bytes(), b"MPI_Testsome" | b"MPI_Request_get_status_some" | b"MPIX_Stream_progress");
        Self { name, group, shape, roles, large, persistent, poll, positions }
    }

    /// Which argument has this role.
    #[inline(always)]
    pub const fn position(&self, role: Role) -> Option<usize> {
        match self.positions[role as usize] {
            u8::MAX => None,
            at => Some(at as usize),
        }
    }
}

impl Call {
    #[inline(always)]
    pub fn from_id(id: u32) -> Option<Self> {
        Self::ALL.get(id as usize).copied()
    }

    #[inline(always)]
    pub const fn spec(self) -> &'static Spec {
        &crate::table::SPECS[self as usize]
    }

    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    /// Whether it gives up waiting at a time that the caller sets.
    pub const fn has_deadline(self) -> bool {
        use Call::*;
        matches!(
            self,
            pthread_mutex_timedlock
                | pthread_rwlock_timedrdlock
                | pthread_rwlock_timedwrlock
                | pthread_mutex_clocklock
                | pthread_rwlock_clockrdlock
                | pthread_rwlock_clockwrlock
                | sem_timedwait
                | sem_clockwait
                | pthread_timedjoin_np
                | pthread_clockjoin_np
                | pthread_cond_timedwait
                | pthread_cond_clockwait
        )
    }

    /// Whether it waits for a thread to end.
    pub const fn is_join(self) -> bool {
        matches!(self, Self::pthread_join | Self::pthread_timedjoin_np | Self::pthread_clockjoin_np)
    }

    /// Whether it starts or ends MPI, or a session.
    pub const fn is_setup(self) -> bool {
        matches!(self.spec().shape, Shape::Init | Shape::SessionInit | Shape::Finalize)
    }

    pub const fn is_mpi(self) -> bool {
        !matches!(self.spec().group, Group::Lock | Group::Thread)
    }
}
