//! A call of two slots, digested in one go. Inlined where the kinds of its slots are constants, this is straight code.

use ranktrace_formats::burst::CallWriter;
use ranktrace_model::{Event, Function, Moved, ObjectId, Outcome, Peer, SiteId};
use ranktrace_ring::ring::{self, Cell, read_word};
use ranktrace_ring::slot::{Completion, Operation, Slot, tag, word};

use crate::message_counts::Way;
use crate::names::{Aliases, Plain};
use crate::requests::{Ending, Op, Pending, Requests};
use crate::scale::Line;

pub(super) const ENTER: u16 = tag::Enter;
pub(super) const SEND: u16 = tag::Begin | (Operation::Send as u16) << 8;
pub(super) const POST: u16 = tag::Begin | (Operation::Post as u16) << 8;
pub(super) const COLLECTIVE: u16 = tag::Begin | (Operation::Collective as u16) << 8;
pub(super) const LEAVE: u16 = tag::Leave;
pub(super) const FINISH: u16 = tag::Finish;

/// What a call has done.
#[derive(Clone, Copy)]
pub(super) struct Deed {
    pub site: SiteId,
    /// The length of its records.
    pub bytes: usize,
    pub moved: Moved,
    /// The peer and the tag of its message.
    pub letter: Option<(Way, Peer, i32)>,
    /// The operations that it began, or else completed.
    pub request: Pending,
    pub is_blocking_receive: bool,
    /// Of a collective.
    pub root: Peer,
    pub agreed_size: i32,
}

impl Default for Deed {
    #[inline(always)]
    fn default() -> Self {
        let (site, moved, request, root) = (SiteId(0), Moved::default(), Pending::NONE, Peer::NONE);
        Self { site, bytes: 0, moved, letter: None, request, is_blocking_receive: false, root, agreed_size: 0 }
    }
}

/// A call's times, if it lies on the line and starts no earlier than the `latest` record. They mean nothing unless its
/// slots are of the kinds above.
#[inline(always)]
pub(super) fn times_of([first, last]: &[Cell; 2], line: &Line, latest: i64) -> Option<[i64; 2]> {
    line.span([first, last].map(|cell| read_word(cell, word::TICKS))).filter(|&[start, _]| start >= latest)
}

/// Does all but count the call in the totals. Nothing is done if it returns `None`.
#[inline(always)]
pub(super) fn digest(
    kinds: [u16; 2],
    [first, last]: &[Cell; 2],
    [start, end]: [i64; 2],
    mut pen: Pen,
    aliases: &mut Aliases,
    requests: &mut Requests,
) -> Option<Deed> {
    let small = |bytes: u32| i32::try_from(bytes).is_ok().then_some(u64::from(bytes));
    let (handle, ending) = match Slot::of_kind(kinds[1], ring::read(last))? {
        Slot::Leave { handle, .. } => (handle, None),
        Slot::Finish { source, handle, tag, bytes, .. } => {
            (handle, Some(Ending { completion: Completion::Done, source, tag, bytes: small(bytes)? }))
        }
        _ => return None,
    };
    let (call, site, op) = match Slot::of_kind(kinds[0], ring::read(first))? {
        Slot::Enter { site, .. } => {
            let &mut Plain { call, site, .. } = aliases.plain_site(site)?;
            (call, site, None)
        }
        Slot::Begin { operation, site, object, peer, tag, bytes, .. } => {
            let &mut Plain { call, site, ref mut route } = aliases.plain_site(site)?;
            let (named, object) = (u64::from(peer as u32) << 32 | u64::from(object), ObjectId(object));
            if route.0 != named {
                *route = (named, requests.objects.world_rank(object, peer)?);
            }
            (call, site, Some(Op { operation, site, object, peer: route.1, tag, bytes: small(bytes)? }))
        }
        _ => return None,
    };

    let (mut own, mut request) = (Pending::NONE, None);
    match op {
        Some(op) => {
            (pen.deed.root, pen.deed.agreed_size) = (op.peer, op.tag);
            requests.add(
                op,
                None,
                &mut own,
                #[inline(always)]
                |event| pen.enter(start, call, site, event),
            );
        }
        None => pen.write(start, &Event::Enter { call, site }),
    }
    match ending {
        Some(ending) => {
            // A call that posts a receive completes no other.
            own = if op.is_some() { own } else { requests.take(handle, start).unwrap_or_default() };
            requests.end(
                own,
                ending,
                #[inline(always)]
                |event| pen.write(end, event),
            );
        }
        None if handle != 0 => request = requests.begin(handle, own, end),
        None => {}
    }
    pen.write(end, &Event::Leave { call, outcome: Outcome::Returned, request, counts: None });
    Some(Deed {
        site,
        request: own,
        is_blocking_receive: kinds == [POST, FINISH],
        bytes: pen.writer.length,
        ..pen.deed
    })
}

/// Writes and counts the events of one call.
pub(super) struct Pen<'a> {
    writer: CallWriter<'a>,
    deed: Deed,
}

impl<'a> Pen<'a> {
    #[inline(always)]
    pub fn new(writer: CallWriter<'a>) -> Self {
        Self { writer, deed: Deed::default() }
    }

    #[inline(always)]
    fn count(&mut self, event: &Event) {
        self.deed.moved.count(event);
        match *event {
            Event::Send { to, tag, .. } => self.deed.letter = Some((Way::Sent, to, tag)),
            Event::Receive { from, tag, .. } => self.deed.letter = Some((Way::Received, from, tag)),
            _ => {}
        }
    }

    #[inline(always)]
    fn write(&mut self, ns: i64, event: &Event) {
        self.count(event);
        self.writer.event(ns, event);
    }

    /// Takes a call's entry, and the event of its operation.
    #[inline(always)]
    fn enter(&mut self, ns: i64, call: Function, site: SiteId, event: &Event) {
        self.count(event);
        self.writer.enter(ns, call, site, event);
    }
}
