//! The flusher's inner loop. Most calls are two slots, of which the second is there already: such a call is digested
//! in one go, by straight code for its kind. The result is the same as slot by slot, which all other calls go by.

use clog2::{Body, ByteOrder, Record};
use ranktrace_schema::ring::{self, Cell, Consumer};
use ranktrace_schema::slot::{Completion, Operation, Slot, tag};
use ranktrace_schema::{Call, Event, Moved, ObjectId, Outcome, SiteId, spelling};

use super::{Bystander, Lane, Ledger};
use crate::log::Sheet;
use crate::names::{Aliases, Plain};
use crate::requests::{Ending, Op, Pending, Requests};
use crate::scale::Line;

const SEND: u16 = tag::Begin | (Operation::Send as u16) << 8;
const POST: u16 = tag::Begin | (Operation::Post as u16) << 8;
const COLLECTIVE: u16 = tag::Begin | (Operation::Collective as u16) << 8;

/// The records of the longest call: its two events, a posting or a receive, and two completions.
const CALL_BYTES: usize = 32 + 48 + 2 * 40 + 32;

/// Hints to the processor. Addresses need not be valid.
pub trait Prefetch {
    fn to_read(_address: usize) {}
    fn to_write(_address: usize) {}
}

impl Lane {
    /// Takes at most `most` plain calls that end by `bound`, and returns how many.
    #[inline(never)]
    pub(crate) fn stride<P: Prefetch>(
        &mut self,
        consumer: &mut Consumer,
        ledger: &mut Ledger,
        bystander: &mut dyn Bystander,
        bound: u64,
        most: usize,
    ) -> usize {
        let calls = consumer.run().as_chunks().0;
        // Where threads' calls overlap, none ends in time, and the set-up would cost more than the slow way.
        let may_fit = self.open.is_none() && calls.first().is_some_and(|[_, last]| ends_by(last, bound));
        let Some(mut sheet) = may_fit.then(|| ledger.log.sheet()).flatten() else { return 0 };
        sheet.latest = sheet.latest.max(self.now);
        let (line, requests) = (ledger.scale.line(bound, bystander.quiet_until()), &mut ledger.requests);
        let (room, aliases) = (sheet.room.len(), &mut self.aliases);
        let mut stride =
            Stride { sheet, thread: self.thread as i32, line, aliases, requests, site: SiteId(0), inside_ns: 0 };
        let calls = &calls[..calls.len().min(most)];
        let mut rest = calls;
        while let [[first, last], later @ ..] = rest {
            // These lines were last written by the thread's core.
            P::to_read(first.as_ptr() as usize + 1024);
            // And these were last read by the disk.
            P::to_write(stride.sheet.room.as_ptr() as usize + 1024);
            P::to_write(stride.sheet.room.as_ptr() as usize + 1088);
            let slots = [first, last];
            let done = match (Slot::kind_in(first), Slot::kind_in(last)) {
                (SEND, tag::Leave) => stride.call([SEND, tag::Leave], slots),
                (POST, tag::Leave) => stride.call([POST, tag::Leave], slots),
                (POST, tag::Finish) => stride.call([POST, tag::Finish], slots),
                (COLLECTIVE, tag::Leave) => stride.call([COLLECTIVE, tag::Leave], slots),
                (tag::Enter, tag::Finish) => stride.call([tag::Enter, tag::Finish], slots),
                _ => None,
            };
            if done.is_none() {
                break;
            }
            rest = later;
        }
        let taken = calls.len() - rest.len();
        if taken != 0 {
            let Stride { sheet: Sheet { latest, room: left, .. }, site, inside_ns, .. } = stride;
            let used = room - left.len();
            (self.now, self.since, self.last, self.is_polling) = (latest, latest, Some(site), false);
            bystander.passed(site);
            ledger.log.keep(used, latest);
            ledger.log.phases.count_calls(self.thread as i32, true, inside_ns);
            ledger.note_progress(true, latest);
            consumer.advance(2 * taken);
        }
        taken
    }
}

fn ends_by(cell: &Cell, bound: u64) -> bool {
    let slot = Slot::from_words(ring::read(cell));
    matches!(slot, Some(Slot::Leave { ticks, .. } | Slot::Finish { ticks, .. }) if ticks <= bound)
}

struct Stride<'a> {
    sheet: Sheet<'a>,
    thread: i32,
    line: Line,
    aliases: &'a mut Aliases,
    requests: &'a mut Requests,
    /// Of the last call.
    site: SiteId,
    /// The time in all of them.
    inside_ns: u64,
}

/// Takes the events of one call.
struct Pen<'a> {
    room: &'a mut [u8; CALL_BYTES],
    used: usize,
    rank: i32,
    thread: i32,
    moved: Moved,
}

impl Pen<'_> {
    #[inline(always)]
    fn write(&mut self, time: f64, event: &Event) {
        self.moved.count(event);
        spelling::spell(
            event,
            #[inline(always)]
            |body| self.put(time, body),
        );
    }

    #[inline(always)]
    fn put(&mut self, time: f64, body: Body) {
        let record = Record { time, icomm: 0, rank: self.rank, thread: self.thread, body };
        record.encode(ByteOrder::Big, &mut self.room[self.used..][..record.size()]);
        self.used += record.size();
    }

    /// Writes a call's entry, and the event of its operation.
    #[inline(always)]
    fn enter(&mut self, time: f64, call: Call, site: SiteId, event: &Event) {
        if let Some(body) = spelling::join(call, site, event) {
            self.moved.count(event);
            return self.put(time, body);
        }
        self.write(time, &Event::Enter { call, site });
        self.write(time, event);
    }
}

impl Stride<'_> {
    /// Counts and writes nothing if it returns `None`.
    #[inline(always)]
    fn call(&mut self, kinds: [u16; 2], slots: [&Cell; 2]) -> Option<()> {
        let small = |bytes: u32| i32::try_from(bytes).is_ok().then_some(u64::from(bytes));
        let (end, handle, ending) = match Slot::of_kind(kinds[1], ring::read(slots[1]))? {
            Slot::Leave { ticks, handle, .. } => (ticks, handle, None),
            Slot::Finish { source, ticks, handle, tag, bytes } => {
                (ticks, handle, Some(Ending { completion: Completion::Done, source, tag, bytes: small(bytes)? }))
            }
            _ => return None,
        };
        let (call, site, start, op) = match Slot::of_kind(kinds[0], ring::read(slots[0]))? {
            Slot::Enter { site, ticks, .. } => {
                let &mut Plain { call, site, .. } = self.aliases.plain_site(site)?;
                (call, site, ticks, None)
            }
            Slot::Begin { operation, site, ticks, object, peer, tag, bytes } => {
                let &mut Plain { call, site, ref mut route } = self.aliases.plain_site(site)?;
                let (named, object) = (u64::from(peer as u32) << 32 | u64::from(object), ObjectId(object));
                if route.0 != named {
                    *route = (named, self.requests.objects.world_rank(object, peer)?);
                }
                (call, site, ticks, Some(Op { operation, site, object, peer: route.1, tag, bytes: small(bytes)? }))
            }
            _ => return None,
        };
        let (start, end) = self.line.span(start, end).filter(|&(start, _)| start >= self.sheet.latest)?;
        let room = self.sheet.room.first_chunk_mut()?;
        let mut pen = Pen { room, used: 0, rank: self.sheet.rank, thread: self.thread, moved: Moved::default() };
        let (entered, left) = (spelling::seconds(start), spelling::seconds(end));
        let (mut own, mut request) = (Pending::NONE, None);
        match op {
            Some(op) => self.requests.add(
                op,
                None,
                &mut own,
                #[inline(always)]
                |event| pen.enter(entered, call, site, event),
            ),
            None => pen.write(entered, &Event::Enter { call, site }),
        }
        match ending {
            Some(ending) => {
                // A call that posts a receive completes no other.
                if let Some(pending) = if op.is_some() { Some(own) } else { self.requests.take(handle, start) } {
                    self.requests.end(
                        pending,
                        ending,
                        #[inline(always)]
                        |event| pen.write(left, event),
                    );
                }
            }
            None if handle != 0 => request = self.requests.begin(handle, own, end),
            None => {}
        }
        pen.write(left, &Event::Leave { call, outcome: Outcome::Returned, request, counts: None });
        let Pen { used, moved, .. } = pen;
        self.sheet.room = &mut std::mem::take(&mut self.sheet.room)[used..];
        (self.sheet.latest, self.site) = (end, site);
        self.inside_ns += (end - start) as u64;
        self.sheet.totals.count_call(site, (end - start) as u64, moved);
        Some(())
    }
}
