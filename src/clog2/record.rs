//! The twelve record types and their bytes.

use crate::field::{ByteOrder, Field, Text, layouts};
use crate::table::Uuid;

layouts! {
    /// STATEDEF: names the pair of events that start and end a state.
    StateDef {
        /// Ignored by MPE's converter.
        state: i32,
        /// The event that starts the state.
        start_event: i32,
        /// The event that ends it.
        end_event: i32,
        /// Unused by MPE.
        pad: [u8; 4],
        /// An X11 colour name; must not be empty.
        color: Text<24>,
        /// The state's name.
        name: Text<32>,
        /// Describes the events' [cargo](crate::cargo).
        format: Text<40>,
    }

    /// EVENTDEF: names a solo (instant) event.
    EventDef {
        /// The event's id.
        event: i32,
        /// Unused by MPE.
        pad: [u8; 4],
        /// An X11 colour name; must not be empty.
        color: Text<24>,
        /// The event's name.
        name: Text<32>,
        /// Describes the event's [cargo](crate::cargo).
        format: Text<40>,
    }

    /// CONSTDEF: a named number. Never drawn.
    ConstDef {
        /// MPE writes -201.
        event: i32,
        /// The number.
        value: i32,
        /// Its name.
        name: Text<32>,
    }

    /// BAREEVT: the start or end of a state, or a solo event.
    BareEvent {
        /// The event's id.
        event: i32,
        /// Unused by MPE.
        pad: [u8; 4],
    }

    /// CARGOEVT: an event with 32 bytes of values.
    CargoEvent {
        /// The event's id.
        event: i32,
        /// Unused by MPE.
        pad: [u8; 4],
        /// See [`cargo`](crate::cargo).
        cargo: [u8; 32],
    }

    /// MSGEVT: one end of a message.
    MessageEvent {
        /// [`MessageEvent::SEND`] or [`MessageEvent::RECEIVE`].
        event: i32,
        /// The peer's communicator; MPE leaves it unset in local files.
        peer_icomm: i32,
        /// The peer's rank in that communicator.
        peer_rank: i32,
        /// The message's tag.
        tag: i32,
        /// The message's size.
        bytes: i32,
        /// Unused by MPE.
        pad: [u8; 4],
    }

    /// COLLEVT: a collective operation. Never drawn.
    CollectiveEvent {
        /// The event's id.
        event: i32,
        /// The root's rank.
        root: i32,
        /// The operation's size.
        bytes: i32,
        /// Unused by MPE.
        pad: [u8; 4],
    }

    /// COMMEVT: the writing process joins or frees a communicator. The record's header names the parent.
    CommEvent {
        /// One of [`CommEvent`]'s constants, or 1 for `MPI_COMM_SELF`, or 100 for a new intracommunicator.
        action: i32,
        /// The new communicator.
        icomm: i32,
        /// The process's rank in it; -1 for a remote group.
        rank: i32,
        /// The process's rank in `MPI_COMM_WORLD`.
        world_rank: i32,
        /// The same for all members.
        uuid: Uuid,
    }

    /// SRCLOC: a place in the source. Never drawn.
    SourceLocation {
        /// The location's id.
        location: i32,
        /// The line.
        line: i32,
        /// The file's name.
        file: Text<40>,
    }

    /// TIMESHIFT: in a local file, added to this record's time and to all later ones, until the next replaces it.
    /// In a finalized file it is history, stored negated.
    TimeShift {
        /// In seconds.
        shift: f64,
    }

    /// What every record starts with.
    Header {
        /// In seconds.
        time: f64,
        /// The communicator.
        icomm: i32,
        /// The rank in it.
        rank: i32,
        /// The thread.
        thread: i32,
        /// The record's type.
        kind: i32,
    }
}

impl MessageEvent {
    /// The `event` of the sender's record.
    pub const SEND: i32 = -101;
    /// The `event` of the receiver's record.
    pub const RECEIVE: i32 = -102;
}

impl CommEvent {
    /// The `action` that declares `MPI_COMM_WORLD`.
    pub const WORLD: i32 = 0;
    /// The `action` that makes an intercommunicator. Those of its two groups follow.
    pub const INTER: i32 = 1000;
    /// The `action` that names an intercommunicator's local group.
    pub const LOCAL_GROUP: i32 = 101;
    /// The `action` that names an intercommunicator's remote group.
    pub const REMOTE_GROUP: i32 = 102;
    /// The `action` that frees the communicator named in the record's header.
    pub const FREE: i32 = 10;
}

/// One record, as stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    /// In seconds, before any [`TimeShift`].
    pub time: f64,
    /// The communicator that `rank` is a rank of.
    pub icomm: i32,
    /// The writing process.
    pub rank: i32,
    /// The writing thread, below the preamble's `max_thread_count`.
    pub thread: i32,
    /// The record's type and its fields.
    pub body: Body,
}

macro_rules! bodies {
    ($($kind:literal $name:literal $variant:ident($layout:ty) $size:literal,)*) => {
        /// What follows a record's header.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Body {
            /// ENDLOG: closes the last block. A header of zeros reads as one.
            EndLog,
            /// ENDBLOCK: closes any other block.
            EndBlock,
            $(#[doc = $name] $variant($layout),)*
        }

        $(const _: () = assert!(Header::SIZE + <$layout>::SIZE == $size);)*

        impl Body {
            /// The type's name, as MPE's tools spell it: `BAREEVT`.
            pub fn type_name(&self) -> &'static str {
                match self {
                    Self::EndLog => "ENDLOG",
                    Self::EndBlock => "ENDBLOCK",
                    $(Self::$variant(_) => $name,)*
                }
            }

            #[inline(always)]
            fn kind(&self) -> i32 {
                match self {
                    Self::EndLog => 0,
                    Self::EndBlock => 1,
                    $(Self::$variant(_) => $kind,)*
                }
            }
        }

        impl Record {
            #[inline(always)]
            pub(crate) fn size_of_kind(kind: i32) -> Option<usize> {
                match kind {
                    0 | 1 => Some(Header::SIZE),
                    $($kind => Some($size),)*
                    _ => None,
                }
            }

            /// The caller owes the whole of a record whose kind has a size.
            #[inline(always)]
            pub(crate) fn decode(header: Header, bytes: &[u8], order: ByteOrder) -> Self {
                let body = match header.kind {
                    $($kind => Body::$variant(Field::get(&bytes[Header::SIZE..$size], order)),)*
                    1 => Body::EndBlock,
                    _ => Body::EndLog,
                };
                Self { time: header.time, icomm: header.icomm, rank: header.rank, thread: header.thread, body }
            }

            /// Writes the record at the start of `out`.
            ///
            /// # Panics
            /// If `out` is shorter than [`Record::size`].
            #[inline(always)]
            pub fn encode(&self, order: ByteOrder, out: &mut [u8]) {
                let Self { time, icomm, rank, thread, .. } = *self;
                Header { time, icomm, rank, thread, kind: self.body.kind() }.put(out, order);
                match &self.body {
                    Body::EndLog | Body::EndBlock => {}
                    $(Body::$variant(fields) => fields.put(&mut out[Header::SIZE..$size], order),)*
                }
            }
        }
    };
}

bodies! {
    2 "STATEDEF" StateDef(StateDef) 136,
    3 "EVENTDEF" EventDef(EventDef) 128,
    4 "CONSTDEF" ConstDef(ConstDef) 64,
    5 "BAREEVT" Bare(BareEvent) 32,
    6 "CARGOEVT" Cargo(CargoEvent) 64,
    7 "MSGEVT" Message(MessageEvent) 48,
    8 "COLLEVT" Collective(CollectiveEvent) 40,
    9 "COMMEVT" Comm(CommEvent) 72,
    10 "SRCLOC" SourceLocation(SourceLocation) 72,
    11 "TIMESHIFT" TimeShift(TimeShift) 32,
}

impl Record {
    /// The size of what all records start with, and of an end marker.
    pub const HEADER_SIZE: usize = Header::SIZE;
    /// The size of a STATEDEF, the largest record.
    pub(crate) const MAX_SIZE: usize = Header::SIZE + StateDef::SIZE;

    /// The record's size in a file.
    #[inline(always)]
    pub fn size(&self) -> usize {
        Self::size_of_kind(self.body.kind()).unwrap_or(Header::SIZE)
    }
}
