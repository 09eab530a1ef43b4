//! Turns the records of one process back into events and notes. It undoes [`plain`](crate::plain), and has
//! [`format1`](crate::format1) upgrade what release 0.1.0 wrote.

use clog2::{BareEvent, Body, CargoEvent, CollectiveEvent, ConstDef, EventDef, MessageEvent, Record};
use ranktrace_model::files::FileId;
use ranktrace_model::{
    Event, Function, FunctionDef, Note, ObjectId, Outcome, PostingId, RequestId, SiteId, Waker, WorldRank,
};

use crate::format1::{self, Upgrader};
use crate::plain::{
    FIRST_EVENT, FIRST_PIECE, FORMAT_VERSION, JOINED, JOINED_BITS, LAST_PIECE, LAST_PLAIN_EVENT, MAX_NOTE_BYTES,
    carrier, is_note, load, nanoseconds, pair,
};
use crate::{marks, readings};

/// What a record completes. Times are in nanoseconds from the records' time 0.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// With its true time, which on rare occasions is before its record's.
    Event(i64, Event),
    Note(i64, Box<Note>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it is in trace format {found}, but this ranktrace reads up to {FORMAT_VERSION}; use a newer one")]
    NewerFormat { found: u8 },
    #[error("a record has the unknown event {found}")]
    UnknownEvent { found: i32 },
    #[error("a note is damaged")]
    DamagedNote,
    #[error("packed events make no sense")]
    DamagedEvents,
}

/// Reads the records of one process, in order.
#[derive(Debug, Default)]
pub struct Decoder {
    note: Vec<u8>,
    size: Option<u64>,
    earlier: u64,
    /// The next message is only the arrow of the last mark.
    expects_arrow: bool,
    /// The states that end now go on in the packed blocks.
    is_closing: bool,
    /// By the ids that the trace gives them.
    functions: Vec<Option<Function>>,
    /// What the last record completed beside its first item, last first.
    more: Vec<Item>,
    /// Present once a note has shown that the trace is in format 1.
    format1: Option<Box<Upgrader>>,
}

impl Decoder {
    /// Takes the next record. After an error it may be given the following ones.
    #[inline(always)]
    pub fn decode(&mut self, record: &Record) -> Result<Option<Item>, DecodeError> {
        let ns = nanoseconds(record.time);
        let event = match record.body {
            Body::Bare(BareEvent { event: LAST_PLAIN_EVENT, .. }) => {
                self.is_closing = false;
                return Ok(Some(Item::Note(ns, Note::Packed.into())));
            }
            Body::Bare(_) | Body::Cargo(_) if self.is_closing => return Ok(None),
            Body::EventDef(EventDef { event: LAST_PLAIN_EVENT, .. }) => {
                self.is_closing = true;
                return Ok(None);
            }
            Body::Cargo(CargoEvent { event, .. }) if readings::EVENTS.contains(&event) => return Ok(None),
            Body::Bare(bare) => self.state(ns, bare, None)?,
            Body::Cargo(CargoEvent { event, pad, cargo }) => self.state(ns, BareEvent { event, pad }, Some(cargo))?,
            Body::Message(_) if std::mem::take(&mut self.expects_arrow) => return Ok(None),
            Body::Message(message) => self.message(message)?,
            Body::Collective(carried) => match self.carried(carried)? {
                Some(event) => event,
                None => return Ok(None),
            },
            Body::ConstDef(piece) if is_note(&record.body) => {
                self.piece(ns, &piece)?;
                return Ok(self.more());
            }
            _ => return Ok(None),
        };
        Ok(Some(Item::Event(ns.saturating_sub_unsigned(std::mem::take(&mut self.earlier)), event)))
    }

    /// A record may complete several items. This gives the next of them, and the caller owes it a call until it gives
    /// none.
    #[inline]
    pub fn more(&mut self) -> Option<Item> {
        self.more.pop()
    }

    /// All items of a record.
    pub fn decode_all(&mut self, record: &Record) -> Result<Vec<Item>, DecodeError> {
        Ok(std::iter::successors(self.decode(record)?, |_| self.more()).collect())
    }

    #[inline(always)]
    fn state(
        &mut self,
        ns: i64,
        BareEvent { event, pad }: BareEvent,
        cargo: Option<[u8; 32]>,
    ) -> Result<Event, DecodeError> {
        let id = event.wrapping_sub(FIRST_EVENT) as u32;
        let Some(call) = self.function(id / 2) else {
            let mark = marks::read(BareEvent { event, pad }, cargo);
            self.expects_arrow = mark.is_some_and(|mark| marks::arrow(mark.act, cargo).is_some());
            return mark.map(Event::Mark).ok_or(DecodeError::UnknownEvent { found: event });
        };
        let pad = u32::from_be_bytes(pad);
        if id & 1 == 0 {
            let mut rest = pad;
            let [site, object, bytes] = JOINED_BITS.map(|bits| {
                let field = rest & ((1 << bits) - 1);
                rest >>= bits;
                field
            });
            let collective = Event::Collective { object: ObjectId(object), root: WorldRank::NONE, bytes: bytes.into() };
            if pad & JOINED != 0 {
                self.more.push(Item::Event(ns.saturating_sub_unsigned(self.earlier), collective));
            }
            return Ok(Event::Enter { call, site: SiteId(if pad & JOINED != 0 { site } else { pad }) });
        }
        let outcome = [Outcome::Returned, Outcome::Failed, Outcome::Unwound, Outcome::Open][(pad >> 30) as usize];
        Ok(Event::Leave {
            call,
            outcome,
            request: Some(RequestId(pad & RequestId::MAX)).filter(|id| id.0 != 0),
            counts: cargo.map(|cargo| std::array::from_fn(|at| u64::from_be_bytes(cargo.as_chunks().0[at]))),
        })
    }

    #[inline(always)]
    fn message(&mut self, message: MessageEvent) -> Result<Event, DecodeError> {
        let bytes = self.size.take().unwrap_or(message.bytes.max(0) as u64);
        let (peer, tag, pad) = (WorldRank(message.peer_rank), message.tag, u32::from_be_bytes(message.pad));
        match message.event {
            MessageEvent::SEND => Ok(Event::Send { comm: ObjectId(pad), to: peer, tag, bytes }),
            MessageEvent::RECEIVE => Ok(Event::Receive { posting: PostingId(pad), from: peer, tag, bytes }),
            found => Err(DecodeError::UnknownEvent { found }),
        }
    }

    #[inline(always)]
    fn carried(&mut self, carried: CollectiveEvent) -> Result<Option<Event>, DecodeError> {
        let id = carried.event as u32 & ObjectId::MAX;
        let (small, low, high) = (carried.root, carried.bytes, u32::from_be_bytes(carried.pad));
        let (object, peer, large) = (ObjectId(id), WorldRank(small), pair(low, high));
        let waker =
            || Waker { thread: (small as u32).checked_sub(1), site: (id != ObjectId::MAX).then_some(SiteId(id)) };
        Ok(Some(match carried.event as u32 >> 28 {
            carrier::POST => Event::Post { comm: object, from: peer, tag: low, posting: PostingId(high) },
            carrier::WITHDRAWN => Event::Withdrawn { posting: PostingId(low as u32), cancelled: small != 0 },
            carrier::PROBE => Event::Probe { comm: object, from: peer, tag: low },
            carrier::COLLECTIVE => Event::Collective { object, root: peer, bytes: large },
            carrier::PUT => Event::Put { object, target: peer, bytes: large },
            carrier::GET => Event::Get { object, target: peer, bytes: large },
            carrier::SYNC => Event::Sync { object, target: peer, is_exclusive: large != 0 },
            carrier::ACCESSED => Event::Accessed { file: FileId(id as u16), bytes: large },
            carrier::COMPLETED => Event::Completed { request: RequestId(low as u32), freed: small != 0 },
            carrier::POLLED => Event::Polled { site: SiteId(id), count: small as u32, ns: large },
            carrier::HELD => Event::Held(waker()),
            carrier::WOKEN => Event::Woken { by: waker(), ago_ns: large },
            carrier::FREED => Event::Freed { object },
            carrier::SIZE => {
                self.size = Some(large);
                return Ok(None);
            }
            carrier::EARLIER => {
                self.earlier = large;
                return Ok(None);
            }
            _ => return Err(DecodeError::UnknownEvent { found: carried.event }),
        }))
    }

    /// The function that the trace has given this id.
    #[inline(always)]
    pub(crate) fn function(&self, id: u32) -> Option<Function> {
        *self.functions.get(id as usize)?
    }

    /// Takes what a note defines. A note that came out of a record has been taken already.
    pub fn learn(&mut self, note: &Note) {
        if let Note::Function(FunctionDef { id, ref name, paradigm, role }) = *note {
            let id = usize::from(id.0);
            self.functions.resize(self.functions.len().max(id + 1), None);
            self.functions[id] = Some(Function::define(name, paradigm, role));
        }
    }

    fn piece(&mut self, ns: i64, piece: &ConstDef) -> Result<(), DecodeError> {
        let [_, _, version, flags] = piece.event.to_be_bytes();
        if version > FORMAT_VERSION {
            return Err(DecodeError::NewerFormat { found: version });
        }
        if flags & FIRST_PIECE != 0 {
            self.note.clear();
        }
        let length = usize::from(flags & !(FIRST_PIECE | LAST_PIECE));
        self.note.extend(piece.value.to_be_bytes().into_iter().chain(piece.name.0).take(length));
        if self.note.len() > MAX_NOTE_BYTES {
            self.note = Vec::new();
            return Err(DecodeError::DamagedNote);
        } else if flags & LAST_PIECE == 0 {
            return Ok(());
        }
        let stored = std::mem::take(&mut self.note);
        let notes = if version == format1::VERSION {
            if self.format1.is_none() {
                self.functions = format1::functions().iter().copied().map(Some).collect();
            }
            self.format1.get_or_insert_default().upgrade(&stored)
        } else {
            load(&stored).map(|note| vec![note])
        };
        for note in notes.ok_or(DecodeError::DamagedNote)?.into_iter().rev() {
            self.learn(&note);
            self.more.push(Item::Note(ns, Box::new(note)));
        }
        Ok(())
    }
}
