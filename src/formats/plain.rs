//! Events and notes as standard CLOG2 records.
//!
//! Calls are states and messages are MSGEVTs, all in world ranks, so Jumpshot draws them. The rest travels in pads and
//! in the two record types that MPE's tools keep and never draw: COLLEVT for small facts, CONSTDEF for notes. Pads are
//! big-endian. A process's records start with its [`Note::Process`], before anything that is drawn.

use clog2::{
    BareEvent, Body, CargoEvent, CollectiveEvent, CommEntry, CommEvent, ConstDef, EventDef, MessageEvent, Text, Uuid,
};
use ranktrace_model::function::Group;
use ranktrace_model::{Event, Function, Note, ObjectId, Role, Waker, WorldRank};

use crate::marks;

/// The version of the trace format. Every CONSTDEF of ours carries it.
pub const FORMAT_VERSION: u8 = 2;

/// A call's state starts with this event plus twice its id: far above the ids that MPE hands out.
pub(crate) const FIRST_EVENT: i32 = marks::END_OF_MPE_EVENTS;

/// The solo event that ends the standard records. It lies above those of all functions.
pub(crate) const LAST_PLAIN_EVENT: i32 = FIRST_EVENT + 2 * Function::LIMIT as i32;

/// A note's CONSTDEFs have the event `RT`, the format version, two flags and the number of bytes carried.
const NOTE_MARK: [u8; 2] = *b"RT";
pub(crate) const FIRST_PIECE: u8 = 0x80;
pub(crate) const LAST_PIECE: u8 = 0x40;
/// The bytes of a note that one CONSTDEF carries.
pub const PIECE_BYTES: usize = 36;
/// Readers take a longer note for a damaged one.
pub const MAX_NOTE_BYTES: usize = 64 << 20;

/// A COLLEVT's event has one of these in its top four bits, and an object or site in the rest.
pub(crate) mod carrier {
    pub const POST: u32 = 1;
    pub const WITHDRAWN: u32 = 2;
    pub const PROBE: u32 = 3;
    pub const COLLECTIVE: u32 = 4;
    pub const PUT: u32 = 5;
    pub const GET: u32 = 6;
    pub const SYNC: u32 = 7;
    pub const COMPLETED: u32 = 8;
    pub const POLLED: u32 = 9;
    pub const HELD: u32 = 10;
    pub const FREED: u32 = 11;
    /// The true size of the next message, which its record cannot hold.
    pub const SIZE: u32 = 12;
    /// The next event happened before its record's time. This gives the difference in nanoseconds.
    pub const EARLIER: u32 = 13;
    pub const WOKEN: u32 = 14;
    pub const ACCESSED: u32 = 15;
}

/// An entry's pad with this bit holds a site, and the object and the bytes of a collective with no root.
pub(crate) const JOINED: u32 = 1 << 31;
/// The widths of those three, from the lowest bit up.
pub(crate) const JOINED_BITS: [u32; 3] = [14, 7, 10];

#[inline(always)]
fn carry(kind: u32, id: u32, small: i32, large: u64) -> Body {
    let event = (kind << 28 | id & ObjectId::MAX) as i32;
    Body::Collective(CollectiveEvent {
        event,
        root: small,
        bytes: large as i32,
        pad: ((large >> 32) as u32).to_be_bytes(),
    })
}

/// The highest id stands for no site. The thread's number is one too high, and 0 stands for none.
#[inline(always)]
fn carry_waker(kind: u32, Waker { thread, site }: Waker, large: u64) -> Body {
    carry(kind, site.map_or(ObjectId::MAX, |site| site.0), thread.map_or(0, |it| it.wrapping_add(1) as i32), large)
}

#[inline(always)]
pub(crate) fn pair(low: i32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low as u32)
}

/// A record's time.
#[inline(always)]
pub fn seconds(ns: i64) -> f64 {
    ns as f64 * 1e-9
}

/// Undoes [`seconds`]: exactly for the first 13 days, and to a few nanoseconds for a year.
#[inline(always)]
pub fn nanoseconds(seconds: f64) -> i64 {
    (seconds * 1e9 + 0.5f64.copysign(seconds)) as i64
}

/// The one row of our communicator tables. MPE's merge needs the same UUID in every file.
pub fn world_entry() -> CommEntry {
    CommEntry { uuid: Uuid { number: 0, time: 0.0, host: Text::new("ranktrace") }, id: 0, kind: CommEntry::INTRA }
}

/// Declares the timelines of a row: a rank, or in a merged file any process.
pub fn declare_row(row: i32) -> Body {
    Body::Comm(CommEvent { action: CommEvent::WORLD, icomm: 0, rank: row, world_rank: row, uuid: world_entry().uuid })
}

/// Names a function's state for MPE's tools, as a [`Note::Function`] names it for ours. Both must precede the
/// function's first event. `format` is that of the last [`Note::CargoFormat`], or empty.
pub fn define_state(call: Function, format: &str) -> Body {
    let color = match call.spec().group {
        Group::Setup => "gray",
        Group::Point => "blue",
        Group::Request => "red",
        Group::Collective => "purple",
        Group::Communicator => "brown",
        Group::OneSided => "green",
        Group::Io => "cyan",
        Group::NotMpi if call.role() == Role::Lock => "orange",
        Group::NotMpi if call.role() == Role::Scope => "aquamarine",
        Group::NotMpi if call.role() == Role::Idle => "gray",
        Group::NotMpi => "yellow",
    };
    let events = [0, 1].map(|end| bare(call, end, 0).event);
    marks::state(events, Text::new(color), Text::new(call.name()), Text::new(format))
}

/// The records of a [`Note::Packed`], which tell a user of MPE's tools where the rest is. Events between the two
/// are for those tools alone.
pub(crate) fn end_of_plain() -> [Body; 2] {
    let (event, pad, name) = (LAST_PLAIN_EVENT, [0; 4], Text::new("Use ranktrace merge for more"));
    let definition = EventDef { event, pad, color: Text::new("red"), name, format: Text::new("") };
    [Body::EventDef(definition), Body::Bare(BareEvent { event, pad })]
}

/// Precedes an event whose record is `ns` later than the event was, to keep the file in order.
pub fn earlier(ns: u64) -> Body {
    carry(carrier::EARLIER, 0, 0, ns)
}

/// One record for a call's entry and the collective that follows it, if they are small enough, as most barriers and
/// reductions in loops are. That saves 40 of the call's 104 bytes.
pub fn join(events: &[Event]) -> Option<Body> {
    let [Event::Enter { call, site }, Event::Collective { object, root: WorldRank::NONE, bytes }, ..] = *events else {
        return None;
    };
    let [site_bits, object_bits, bytes_bits] = JOINED_BITS;
    let fits = site.0 >> site_bits == 0 && object.0 >> object_bits == 0 && bytes >> bytes_bits == 0;
    let pad = JOINED | ((bytes as u32) << object_bits | object.0) << site_bits | site.0;
    fits.then_some(Body::Bare(bare(call, 0, pad)))
}

#[inline(always)]
fn bare(call: Function, end: i32, pad: u32) -> BareEvent {
    BareEvent { event: FIRST_EVENT + 2 * call.index() as i32 + end, pad: pad.to_be_bytes() }
}

/// Hands `write` the records of an event.
#[inline(always)]
pub fn encode(event: &Event, mut write: impl FnMut(Body)) {
    let message = |event, peer: WorldRank, tag, bytes: u64, pad: u32| {
        let bytes = i32::try_from(bytes).unwrap_or(i32::MAX);
        Body::Message(MessageEvent { event, peer_icomm: 0, peer_rank: peer.0, tag, bytes, pad: pad.to_be_bytes() })
    };
    if let Event::Send { bytes, .. } | Event::Receive { bytes, .. } = *event
        && bytes > i32::MAX as u64
    {
        write(carry(carrier::SIZE, 0, 0, bytes));
    }
    // Each kind of record is written in an arm of its own, where the compiler knows that kind.
    let carried = match *event {
        Event::Enter { call, site } => return write(Body::Bare(bare(call, 0, site.0))),
        Event::Leave { call, outcome, request, counts } => {
            let BareEvent { event, pad } = bare(call, 1, (outcome as u32) << 30 | request.map_or(0, |id| id.0));
            let Some(counts) = counts else { return write(Body::Bare(BareEvent { event, pad })) };
            let cargo = std::array::from_fn(|at| counts[at / 8].to_be_bytes()[at % 8]);
            return write(Body::Cargo(CargoEvent { event, pad, cargo }));
        }
        Event::Send { comm, to, tag, bytes } => return write(message(MessageEvent::SEND, to, tag, bytes, comm.0)),
        Event::Receive { posting, from, tag, bytes } => {
            return write(message(MessageEvent::RECEIVE, from, tag, bytes, posting.0));
        }
        Event::Mark(ref mark) => return marks::encode(mark).for_each(write),
        Event::Post { comm, from, tag, posting } => carry(carrier::POST, comm.0, from.0, pair(tag, posting.0)),
        Event::Withdrawn { posting, cancelled } => carry(carrier::WITHDRAWN, 0, cancelled.into(), posting.0.into()),
        Event::Probe { comm, from, tag } => carry(carrier::PROBE, comm.0, from.0, pair(tag, 0)),
        Event::Collective { object, root, bytes } => carry(carrier::COLLECTIVE, object.0, root.0, bytes),
        Event::Put { object, target, bytes } => carry(carrier::PUT, object.0, target.0, bytes),
        Event::Get { object, target, bytes } => carry(carrier::GET, object.0, target.0, bytes),
        Event::Sync { object, target, is_exclusive } => carry(carrier::SYNC, object.0, target.0, is_exclusive.into()),
        Event::Accessed { file, bytes } => carry(carrier::ACCESSED, file.0.into(), 0, bytes),
        Event::Completed { request, freed } => carry(carrier::COMPLETED, 0, freed.into(), request.0.into()),
        Event::Polled { site, count, ns } => carry(carrier::POLLED, site.0, count as i32, ns),
        Event::Held(by) => carry_waker(carrier::HELD, by, 0),
        Event::Woken { by, ago_ns } => carry_waker(carrier::WOKEN, by, ago_ns),
        Event::Freed { object } => carry(carrier::FREED, object.0, 0, 0),
    };
    write(carried);
}

/// A note's bytes, after their checksum. Some notes are rewritten in place, so a reader may meet one half rewritten.
pub fn store(note: &Note) -> Vec<u8> {
    // Only a sequence of unknown length can fail to serialize, and notes have none.
    let mut bytes = postcard::to_extend(note, vec![0; 4]).unwrap_or_else(|_| vec![0; 4]);
    let checksum = crc32fast::hash(&bytes[4..]);
    bytes[..4].copy_from_slice(&checksum.to_be_bytes());
    bytes
}

/// Undoes [`store`]. Bytes after the note are ignored, so a note may be padded.
pub fn load(stored: &[u8]) -> Option<Note> {
    let (checksum, bytes) = stored.split_first_chunk()?;
    let (note, rest) = postcard::take_from_bytes(bytes).ok()?;
    (crc32fast::hash(&bytes[..bytes.len() - rest.len()]).to_be_bytes() == *checksum).then_some(note)
}

/// The records of a note.
pub fn encode_note(note: &Note) -> impl Iterator<Item = Body> + use<> {
    encode_stored(store(note))
}

/// The records of a stored note.
pub fn encode_stored<B: AsRef<[u8]>>(bytes: B) -> impl Iterator<Item = Body> + use<B> {
    let count = bytes.as_ref().len().div_ceil(PIECE_BYTES);
    (0..count).map(move |index| {
        let rest = &bytes.as_ref()[index * PIECE_BYTES..];
        let piece = &rest[..rest.len().min(PIECE_BYTES)];
        let flags = if index == 0 { FIRST_PIECE } else { 0 } | if index + 1 == count { LAST_PIECE } else { 0 };
        let mut padded = [0; PIECE_BYTES];
        padded[..piece.len()].copy_from_slice(piece);
        let [a, b, c, d, name @ ..] = padded;
        Body::ConstDef(ConstDef {
            event: i32::from_be_bytes([NOTE_MARK[0], NOTE_MARK[1], FORMAT_VERSION, flags | piece.len() as u8]),
            value: i32::from_be_bytes([a, b, c, d]),
            name: Text(name),
        })
    })
}

/// Whether a record is part of a note. A file that has one is ours, and has it before its first event.
pub fn is_note(body: &Body) -> bool {
    matches!(body, Body::ConstDef(piece) if piece.event.to_be_bytes().starts_with(&NOTE_MARK))
}
