//! The flusher's inner loop. Most calls are two slots, of which the second is there already: such a call is digested
//! in one go, by its rut or else by straight code for its kind. The result is the same as slot by slot, which all other
//! calls go by.

use ranktrace_formats::burst::{Burst, CallRoom, CallWriter};
use ranktrace_model::{Paradigm, Totals};
use ranktrace_ring::ring::{self, Cell, Consumer};
use ranktrace_ring::slot::Slot;

use super::ruts::Ruts;
use super::whole::{self, COLLECTIVE, Deed, ENTER, FINISH, LEAVE, POST, Pen, SEND};
use super::{Bystander, Lane, Ledger};
use crate::names::Aliases;
use crate::requests::Requests;
use crate::scale::Line;

/// Hints to the processor.
pub trait Prefetch {
    /// The slots that follow these will be read, and were last written by the thread's core. The bytes that follow
    /// those will be written, and were last read by the disk.
    fn ahead_of(_slots: &[Cell], _records: &[u8]) {}
}

impl Lane {
    /// Takes at most `most` plain calls that end by `bound`, and returns how many.
    #[inline(always)]
    pub(crate) fn stride<P: Prefetch>(
        &mut self,
        consumer: &mut Consumer,
        ledger: &mut Ledger,
        bystander: &mut dyn Bystander,
        bound: u64,
        most: usize,
    ) -> usize {
        // Only MPI calls go this way, and its cache takes 64 KiB for each thread.
        if !self.uses_mpi {
            return 0;
        }
        let calls = consumer.run().as_chunks().0;
        // Where threads' calls overlap, none ends in time, and the set-up would cost more than the slow way.
        // The wait for a read from a window may be part of a poll, which only the slow way tells.
        if self.open.is_some()
            || self.window_polls.request.is_some()
            || !calls.first().is_some_and(|[_, last]| ends_by(last, bound))
        {
            return 0;
        }
        // Any wait may end a request whose size is still to be settled.
        if !ledger.requests.expected.is_empty() {
            return 0;
        }
        let taken = self.take_calls::<P>(&calls[..calls.len().min(most)], ledger, bystander, bound);
        consumer.advance(2 * taken);
        taken
    }

    #[inline(never)]
    fn take_calls<P: Prefetch>(
        &mut self,
        calls: &[[Cell; 2]],
        ledger: &mut Ledger,
        bystander: &mut dyn Bystander,
        bound: u64,
    ) -> usize {
        let Ledger { log, requests, scale, .. } = ledger;
        let (line, rank, thread) = (scale.line(bound, bystander.quiet_until()), log.encoder.pages.rank, self.thread);
        let mut ruts = self.ruts.take().filter(|ruts| ruts.rank == rank).unwrap_or_else(|| Ruts::new(rank));
        let (mut rest, mut inside_ns) = (calls, 0);
        while let Some((mut burst, totals)) = log.burst(thread) {
            burst.latest = burst.latest.max(self.now);
            let (room, aliases) = (burst.room.len(), &mut self.aliases);
            let mut stride = Stride { burst, totals, line, aliases, ruts: &mut ruts, requests, inside_ns };
            let taken = stride.run::<P>(rest);
            if taken == 0 {
                break;
            }
            let left = stride.burst.room.len();
            (rest, inside_ns, self.now) = (&rest[taken..], stride.inside_ns, stride.burst.latest);
            let is_full = !rest.is_empty() && left < size_of::<CallRoom>();
            log.keep(thread, room - left, self.now, is_full);
            if !is_full {
                break;
            }
        }
        inside_ns += ruts.settle(&mut log.totals, requests);
        self.ruts = Some(ruts);
        let taken = calls.len() - rest.len();
        if let Some(site) = calls[..taken].last().and_then(|[first, _]| self.aliases.site(alias_in(first)?)) {
            (self.since, self.last, self.is_polling) = (self.now, Some(site), false);
            bystander.passed(site);
            log.phases.count_calls(thread as i32, Paradigm::Mpi, inside_ns);
            ledger.note_progress(true, self.now);
        }
        taken
    }
}

#[inline(always)]
fn ends_by(cell: &Cell, bound: u64) -> bool {
    let slot = Slot::from_words(ring::read(cell));
    matches!(slot, Some(Slot::Leave { ticks, .. } | Slot::Finish { ticks, .. }) if ticks <= bound)
}

fn alias_in(cell: &Cell) -> Option<u32> {
    match Slot::from_words(ring::read(cell))? {
        Slot::Enter { site, .. } | Slot::Begin { site, .. } => Some(site),
        _ => None,
    }
}

struct Stride<'a> {
    burst: Burst<'a>,
    totals: &'a mut Totals,
    line: Line,
    aliases: &'a mut Aliases,
    ruts: &'a mut Ruts,
    requests: &'a mut Requests,
    /// The time in the calls that had no rut.
    inside_ns: u64,
}

impl Stride<'_> {
    /// Returns how many it took.
    #[inline(always)]
    fn run<P: Prefetch>(&mut self, calls: &[[Cell; 2]]) -> usize {
        let mut rest = calls;
        loop {
            if self.ruts.skips == 0 {
                rest = &rest[self.ruts.repeat::<P>(rest, &self.line, &mut self.burst, self.requests)..];
            }
            let vacancy = self.ruts.vacancy.take();
            let wanted = rest.len().min(if vacancy.is_some() { 1 } else { self.ruts.skips });
            let taken = match vacancy {
                Some(place) => {
                    self.take_anew::<P>(&rest[..wanted], |ruts, records, deed| ruts.keep(place, records, deed))
                }
                None => self.take_anew::<P>(&rest[..wanted], |_, _, _| {}),
            };
            rest = &rest[taken..];
            self.ruts.skips = self.ruts.skips.saturating_sub(taken);
            if taken < wanted || rest.is_empty() {
                return calls.len() - rest.len();
            }
        }
    }

    /// Takes calls without their ruts, and returns how many.
    #[inline(never)]
    fn take_anew<P: Prefetch>(&mut self, calls: &[[Cell; 2]], offer: impl Fn(&mut Ruts, &CallRoom, Deed)) -> usize {
        let Self { burst, totals, line, aliases, ruts, requests, inside_ns } = self;
        let (mut room, mut latest, mut rest) = (std::mem::take(&mut burst.room), burst.latest, calls.iter());
        let (aliases, requests, totals) = (&mut **aliases, &mut **requests, &mut **totals);
        let (rank, thread, line) = (burst.rank, burst.thread, *line);
        while let (Some(call @ [first, last]), Some(out)) = (rest.as_slice().first(), room.first_chunk_mut()) {
            P::ahead_of(call, out);
            let Some(times @ [start, end]) = whole::times_of(call, &line, latest) else { break };
            let mut take = std::convert::identity(
                #[inline(always)]
                |kinds| {
                    let deed = whole::digest(
                        kinds,
                        call,
                        times,
                        Pen::new(CallWriter::new(out, rank, thread)),
                        aliases,
                        requests,
                    )?;
                    offer(ruts, out, deed);
                    totals.count_calls(deed.site, 1, (end - start) as u64, deed.moved);
                    Some(deed.bytes)
                },
            );
            let done = match (Slot::kind_in(first), Slot::kind_in(last)) {
                (SEND, LEAVE) => take([SEND, LEAVE]),
                (POST, LEAVE) => take([POST, LEAVE]),
                (POST, FINISH) => take([POST, FINISH]),
                (COLLECTIVE, LEAVE) => take([COLLECTIVE, LEAVE]),
                (ENTER, FINISH) => take([ENTER, FINISH]),
                _ => None,
            };
            let Some(bytes) = done else { break };
            *inside_ns += (end - start) as u64;
            (room, latest) = (&mut room[bytes..], end);
            rest.next();
        }
        (burst.room, burst.latest) = (room, latest);
        calls.len() - rest.len()
    }
}
