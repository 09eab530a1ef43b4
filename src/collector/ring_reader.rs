//! The reading end of one thread's ring, and the merging of several by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{Ordering, fence};

use ranktrace_ring::file::{RingHeader, SharedWord};
use ranktrace_ring::ring::{Cell, Consumer, Ring};
use ranktrace_ring::slot::Slot;

use crate::observer::CallObserver;
use crate::thread_decoder::{Collector, Outlook, Prefetch, ThreadDecoder};

/// The most slots or whole calls that one turn takes, so that the file's buffer and size limit are looked at often
/// enough. Only a thread with very many sites may take more calls, and only while they are packed.
const TURN: usize = 512;

pub struct RingReader<'a> {
    pub decoder: ThreadDecoder,
    pub header: &'a RingHeader,
    awaited: &'a [SharedWord],
    pub consumer: Consumer<'a>,
}

impl<'a> RingReader<'a> {
    /// Goes on from the slot at `position`.
    pub fn new(
        decoder: ThreadDecoder,
        header: &'a RingHeader,
        awaited: &'a [SharedWord],
        cells: &'a [Cell],
        position: u64,
    ) -> Self {
        let consumer = Consumer::at(Ring { positions: &header.positions, cells }, position);
        Self { decoder, header, awaited, consumer }
    }

    /// As of the last refresh.
    pub fn is_empty(&self) -> bool {
        self.consumer.peek(0).is_none()
    }

    /// The times of the slots that are waiting.
    pub(crate) fn ticks(&self) -> impl Iterator<Item = u64> {
        (0..).map_while(|ahead| self.consumer.peek(ahead)).filter_map(|words| Slot::from_words(words)?.ticks())
    }

    /// When the next slot is due: at once, if it has no time or one after the `present`.
    #[inline(always)]
    fn next_ticks(&self, present: u64) -> Option<u64> {
        Some(Slot::ticks_in(self.consumer.peek(0)?).filter(|&ticks| ticks <= present).unwrap_or(0))
    }

    /// Takes a turn's slots, up to the first with a time after `bound`.
    pub fn collect<P: Prefetch>(
        &mut self,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
        bound: u64,
        present: u64,
    ) {
        let mut turn = TURN;
        loop {
            if !self.decoder.uses_mpi {
                turn -= self.decoder.take_brief_waits::<P>(&mut self.consumer, collector, observer, bound, turn);
            }
            let next = self.consumer.peek(0);
            // Threads that take turns come here after every few slots.
            if next.and_then(Slot::ticks_in).is_some_and(|ticks| ticks > bound && ticks <= present)
                && !next.is_some_and(|words| Slot::is_of_team(&words))
            {
                break;
            }
            if next.is_some_and(|words| Slot::is_of_team(&words)) {
                match self.decoder.take_team::<P, _>(&mut self.consumer, collector, observer, [bound, present], turn) {
                    0 => break,
                    taken => turn -= taken,
                }
                continue;
            } else if next.is_some_and(|words| Slot::is_access(&words)) {
                turn -= self.decoder.take_brief_accesses(&mut self.consumer, collector, observer, bound, turn);
            } else if !next.is_some_and(|words| Slot::is_of_mark(&words)) {
                let taken = self.decoder.take_fast::<P>(&mut self.consumer, collector, observer, bound, turn);
                turn = turn.saturating_sub(taken);
            }
            let Some(words) = self.consumer.peek(0).filter(|_| turn > 0) else { break };
            if Slot::is_of_team(&words) {
                continue;
            } else if let Some(slot) = Slot::from_words(words) {
                if slot.ticks().is_some_and(|ticks| ticks > bound && ticks <= present) {
                    break;
                }
                let is_doomed = matches!(slot, Slot::Op { .. } | Slot::Begin { .. }) && self.shows_failure();
                let is_brief = match slot {
                    Slot::Enter { site, ticks, .. } => self.decoder.is_brief(site, ticks, &self.consumer, collector),
                    Slot::Access { ticks, .. } => ThreadDecoder::is_brief_access(ticks, &self.consumer, collector),
                    _ => false,
                };
                self.decoder.take(slot, Outlook { is_doomed, is_brief }, collector, observer);
            }
            self.consumer.advance(1);
            turn -= 1;
        }
        collector.keep_within_budget();
    }

    /// Whether the ring shows already that the open call fails, so that its operations need not be written. A call
    /// has at most two.
    fn shows_failure(&self) -> bool {
        let mut following = (1..3).map_while(|ahead| self.consumer.peek(ahead));
        following.find(|words| !Slot::is_op(words)).is_some_and(|words| Slot::is_failure(&words))
    }

    /// The result of `look`, if the thread has recorded nothing that is not collected by the time it is done.
    pub(crate) fn while_still<T>(&self, look: impl FnOnce() -> Option<T>) -> Option<T> {
        let seen = look();
        // Acquire: what was read is then no newer than the ring's position.
        fence(Ordering::Acquire);
        seen.filter(|_| self.consumer.has_caught_up())
    }

    /// The handles that the open wait was given, unless there were too many or it has returned.
    pub(crate) fn awaited(&self) -> Option<Vec<u64>> {
        self.while_still(|| {
            let (count, handles) = self.awaited.split_first()?;
            Some(handles.get(..usize::try_from(count.get()).ok()?)?.iter().map(SharedWord::get).collect())
        })
    }
}

/// Gives each thread its turns, earliest first, until all are collected up to the `horizon`. A time after the `present`
/// is in the future, so the clock has been set back, and waiting for it could take for ever.
pub fn drain<'a, T, E>(
    threads: &mut [T],
    reader: impl Fn(&T) -> &RingReader<'a>,
    [horizon, present]: [u64; 2],
    mut turn: impl FnMut(&mut T, u64) -> Result<(), E>,
) -> Result<(), E> {
    let due = |thread: &T| reader(thread).next_ticks(present).filter(|&ticks| ticks <= horizon);
    let mut queue: BinaryHeap<_> =
        threads.iter().enumerate().filter_map(|(index, thread)| Some(Reverse((due(thread)?, index)))).collect();
    while let Some(Reverse((_, mut index))) = queue.pop() {
        // A thread whose turn ends takes the place of the next in the queue, which is cheaper than going in and out.
        loop {
            turn(&mut threads[index], queue.peek().map_or(horizon, |Reverse((ticks, _))| *ticks))?;
            let Some(own) = due(&threads[index]).map(|ticks| Reverse((ticks, index))) else { break };
            if let Some(mut next) = queue.peek_mut().filter(|next| **next > own) {
                Reverse((_, index)) = std::mem::replace(&mut *next, own);
            }
        }
    }
    Ok(())
}
