//! What is known of a function: its paradigm and role, and for MPI's functions what their arguments mean.

use strum::EnumCount;

use super::{Paradigm, Role};

/// The chapter of the MPI standard that a function belongs to.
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
    NotMpi,
}

/// What a hook has to do for a function, given the [`Argument`]s of its arguments.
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
    /// Hooked for the name that it gives a communicator or a window, and not recorded.
    SetName,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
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

/// What an argument means. Those that start with `R` describe what is received.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount)]
pub enum Argument {
    /// Passed on unread.
    X,
    /// A send buffer that may be `MPI_IN_PLACE`.
    Buf,
    /// Another buffer, which has `Count` of `Type`.
    Data,
    RData,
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
    /// Whether a window's lock is exclusive or shared.
    LockType,
    /// Of `MPI_Pcontrol`.
    Level,
    /// Of `MPI_Abort`.
    Code,
    Name,
    Index,
    Done,
    Indices,
}

/// When a send may complete. Ready sends, and functions that send nothing, count as standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    Buffered,
    Synchronous,
}

/// All that is known of a function. Only MPI's functions have a group, a shape and arguments that say anything.
#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    pub paradigm: Paradigm,
    pub role: Role,
    /// True if it gives up waiting at a time that the caller sets.
    pub has_deadline: bool,
    pub group: Group,
    pub shape: Shape,
    pub arguments: &'static [Argument],
    /// True if counts are `MPI_Count`s, and false if they are `int`s.
    pub large: bool,
    /// True if its request does nothing until it is started.
    pub persistent: bool,
    /// True if it reads or writes a file together with all the ranks that opened it.
    pub collective_io: bool,
    pub send_mode: SendMode,
    positions: [u8; Argument::COUNT],
}

impl Spec {
    pub(super) const fn new(name: &'static str, paradigm: Paradigm, role: Role) -> Self {
        let (group, shape, positions) = (Group::NotMpi, Shape::Timed, [u8::MAX; Argument::COUNT]);
        Self {
            name,
            paradigm,
            role,
            has_deadline: false,
            group,
            shape,
            arguments: &[],
            large: false,
            persistent: false,
            collective_io: false,
            send_mode: SendMode::Standard,
            positions,
        }
    }

    /// From a row of MPI's table.
    pub(super) const fn mpi(name: &'static str, group: Group, shape: Shape, arguments: &'static [Argument]) -> Self {
        let mut spec = Self { group, shape, arguments, ..Self::new(name, Paradigm::Mpi, Role::Other) };
        let mut at = 0;
        while at < arguments.len() {
            spec.positions[arguments[at] as usize] = at as u8;
            at += 1;
        }
        spec.large = matches!(name.as_bytes(), [.., b'_', b'c']) || spec.has(Argument::Parts);
        let named_init = matches!(
            name.as_bytes(),
            [.., b'_', b'i', b'n', b'i', b't'] | [.., b'_', b'i', b'n', b'i', b't', b'_', b'c']
        );
        spec.persistent = named_init && spec.has(Argument::NewRequest);
        let mut tail = name.as_bytes();
        while let [_, rest @ ..] = tail {
            let is_collective = matches!(rest, [b'_', b'a', b'l', b'l', ..] | [b'_', b'o', b'r', b'd', b'e', b'r', ..]);
            spec.collective_io |= is_collective && matches!(group, Group::Io);
            tail = rest;
        }
        spec.send_mode = match name.as_bytes().split_at(b"MPI_".len()).1 {
            [b'B', b's', ..] | [b'I', b'b', b's', ..] => SendMode::Buffered,
            [b'S', b's', ..] | [b'I', b's', b's', ..] => SendMode::Synchronous,
            _ => SendMode::Standard,
        };
        let polls = spec.has(Argument::Flag)
            || matches!(name.as_bytes(), b"MPI_Testsome" | b"MPI_Request_get_status_some" | b"MPIX_Stream_progress");
        spec.role = match (group, shape) {
            _ if polls => Role::Poll,
            (_, Shape::Init | Shape::SessionInit | Shape::Finalize) => Role::Setup,
            (Group::Point | Group::Request, _) => Role::PointToPoint,
            (Group::Io, _) => Role::FileIo,
            (Group::OneSided, _) => Role::OneSided,
            (Group::Collective, Shape::Collective(Pattern::Barrier)) => Role::Barrier,
            (_, Shape::Collective(_) | Shape::Create(_) | Shape::Free(_)) => Role::Collective,
            _ => Role::Other,
        };
        spec
    }

    /// The place of this argument among the function's.
    #[inline(always)]
    pub const fn position(&self, argument: Argument) -> Option<usize> {
        match self.positions[argument as usize] {
            u8::MAX => None,
            at => Some(at as usize),
        }
    }

    #[inline(always)]
    pub const fn has(&self, argument: Argument) -> bool {
        self.position(argument).is_some()
    }

    #[inline(always)]
    pub const fn is_poll(&self) -> bool {
        matches!(self.role, Role::Poll)
    }
}
