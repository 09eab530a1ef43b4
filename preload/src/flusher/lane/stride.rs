//! The flusher's inner loop. Most calls are two slots, of which the second is there already: such a call is digested
//! in one go, with its state in registers. The result is the same as slot by slot, which all other calls go by.

use ranktrace_schema::slot::{Completion, Exit, Slot};
use ranktrace_schema::{Event, Outcome};

use super::{Lane, Ledger};
use crate::arch;
use crate::flusher::requests::{Ending, Pending};

impl Lane {
    /// Takes at most `most` plain calls that end by `bound`, and returns how many.
    #[inline(never)]
    pub(super) fn stride(&mut self, ledger: &mut Ledger, bound: u64, most: usize) -> usize {
        let mut taken = 0;
        while self.open.is_none() && taken < most && self.take_call(ledger, bound).is_some() {
            self.consumer.advance();
            self.consumer.advance();
            taken += 1;
        }
        taken
    }

    /// Changes nothing if it returns `None`.
    #[inline(always)]
    fn take_call(&mut self, ledger: &mut Ledger, bound: u64) -> Option<()> {
        let Ledger { trace, scale, requests, .. } = ledger;
        arch::prefetch(self.consumer.next_cell().as_ptr() as usize + 1024);
        let (last, first) = (self.consumer.peek(1)?, self.consumer.peek(0)?);
        let (end, handle, ending) = match Slot::from_words(last)? {
            Slot::Leave { exit: Exit::Returned, ticks, handle } => (ticks, handle, None),
            Slot::Finish { source, ticks, handle, tag, bytes } => {
                (ticks, handle, Some(Ending { completion: Completion::Done, source, tag, bytes: bytes.into() }))
            }
            _ => return None,
        };
        let (alias, start, op) = match Slot::from_words(first)? {
            Slot::Enter { site, ticks, lock: 0 } => (site, ticks, None),
            Slot::Begin { operation, site, ticks, object, peer, tag, bytes } => {
                (site, ticks, Some(requests.resolve(operation, object, peer, tag, bytes.into())?))
            }
            _ => return None,
        };
        let (call, site) = self.aliases.site(alias).filter(|_| end <= bound)?;
        let (start, end) = (scale.quick_ns(start)?, scale.quick_ns(end)?);
        if start < self.now || end < start || call.spec().persistent {
            return None;
        }
        // The longest is a 3 GiB send that completes a receive of as much: 32 + 88 + 88 + 32 bytes.
        let mut stroke = trace.stroke(self.thread, call, start)?;
        stroke.event(start, &Event::Enter { call, site });
        let (mut own, mut request) = (Pending::NONE, None);
        if let Some(op) = op {
            requests.add(
                op,
                site,
                &mut own,
                #[inline(always)]
                |event| stroke.event(start, event),
            );
        }
        match ending {
            Some(ending) => {
                if let Some(pending) = if handle == 0 { Some(own.take_receive()) } else { requests.take(handle, start) }
                {
                    requests.end(
                        pending,
                        ending,
                        #[inline(always)]
                        |event| stroke.event(end, event),
                    );
                }
            }
            None if handle != 0 => request = requests.begin(handle, own, end),
            None => {}
        }
        stroke.event(end, &Event::Leave { call, outcome: Outcome::Returned, request });
        let written = stroke.written;
        trace.keep(written, site, start, end);
        self.now = end;
        Some(())
    }
}
