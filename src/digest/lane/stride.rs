//! The flusher's inner loop. Most calls are two slots, of which the second is there already: such a call is digested
//! in one go, by straight code for its kind. The result is the same as slot by slot, which all other calls go by.

use clog2::{ByteOrder, Record};
use ranktrace_schema::ring::{self, Consumer, Words};
use ranktrace_schema::slot::{Completion, Operation, Slot, tag};
use ranktrace_schema::{Event, Moved, Outcome, SiteId, spelling};

use super::{Bystander, Lane, Ledger};
use crate::log::Sheet;
use crate::names::Aliases;
use crate::requests::{Ending, Pending, Requests};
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
        let Some(mut sheet) = self.open.is_none().then(|| ledger.log.sheet()).flatten() else { return 0 };
        sheet.latest = sheet.latest.max(self.now);
        let (line, requests) = (ledger.scale.line(bound, bystander.quiet_until()), &mut ledger.requests);
        let mut stride = Stride {
            sheet,
            used: 0,
            thread: self.thread as i32,
            line,
            aliases: &self.aliases,
            requests,
            site: SiteId(0),
            inside_ns: 0,
        };
        let mut taken = 0;
        for [first, last] in consumer.run().as_chunks().0.iter().take(most) {
            // These lines were last written by the thread's core.
            P::to_read(first.as_ptr() as usize + 1024);
            let slots = [ring::read(first), ring::read(last)];
            let done = match (Slot::kind(&slots[0]), Slot::kind(&slots[1])) {
                (SEND, tag::Leave) => stride.call::<P>([SEND, tag::Leave], slots),
                (POST, tag::Leave) => stride.call::<P>([POST, tag::Leave], slots),
                (POST, tag::Finish) => stride.call::<P>([POST, tag::Finish], slots),
                (COLLECTIVE, tag::Leave) => stride.call::<P>([COLLECTIVE, tag::Leave], slots),
                (tag::Enter, tag::Finish) => stride.call::<P>([tag::Enter, tag::Finish], slots),
                _ => None,
            };
            if done.is_none() {
                break;
            }
            taken += 1;
        }
        if taken != 0 {
            let Stride { sheet: Sheet { latest, .. }, site, used, inside_ns, .. } = stride;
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

struct Stride<'a> {
    sheet: Sheet<'a>,
    used: usize,
    thread: i32,
    line: Line,
    aliases: &'a Aliases,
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
            |body| {
                let record = Record { time, icomm: 0, rank: self.rank, thread: self.thread, body };
                record.encode(ByteOrder::Big, &mut self.room[self.used..][..record.size()]);
                self.used += record.size();
            },
        );
    }
}

impl Stride<'_> {
    /// Changes nothing if it returns `None`.
    #[inline(always)]
    fn call<P: Prefetch>(&mut self, kinds: [u16; 2], slots: [Words; 2]) -> Option<()> {
        let small = |bytes: u32| i32::try_from(bytes).is_ok().then_some(u64::from(bytes));
        let (end, handle, ending) = match Slot::of_kind(kinds[1], slots[1])? {
            Slot::Leave { ticks, handle, .. } => (ticks, handle, None),
            Slot::Finish { source, ticks, handle, tag, bytes } => {
                (ticks, handle, Some(Ending { completion: Completion::Done, source, tag, bytes: small(bytes)? }))
            }
            _ => return None,
        };
        let ((call, site), start, op) = match Slot::of_kind(kinds[0], slots[0])? {
            Slot::Enter { site, ticks, .. } => (self.aliases.plain_site(site)?, ticks, None),
            Slot::Begin { operation, site, ticks, object, peer, tag, bytes } => {
                let (call, site) = self.aliases.plain_site(site)?;
                ((call, site), ticks, Some(self.requests.resolve(operation, site, object, peer, tag, small(bytes)?)?))
            }
            _ => return None,
        };
        let (start, end) = self.line.span(start, end).filter(|&(start, _)| start >= self.sheet.latest)?;
        let room = self.sheet.room.get_mut(self.used..)?.first_chunk_mut()?;
        // These lines were last read by the device.
        P::to_write(room.as_ptr() as usize + 1024);
        P::to_write(room.as_ptr() as usize + 1088);
        let mut pen = Pen { room, used: 0, rank: self.sheet.rank, thread: self.thread, moved: Moved::default() };
        let (entered, left) = (spelling::seconds(start), spelling::seconds(end));
        pen.write(entered, &Event::Enter { call, site });
        let (mut own, mut request) = (Pending::NONE, None);
        if let Some(op) = op {
            self.requests.add(
                op,
                None,
                &mut own,
                #[inline(always)]
                |event| pen.write(entered, event),
            );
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
        self.used += pen.used;
        (self.sheet.latest, self.site) = (end, site);
        self.inside_ns += (end - start) as u64;
        self.sheet.totals.count_call(site, (end - start) as u64, pen.moved);
        Some(())
    }
}
