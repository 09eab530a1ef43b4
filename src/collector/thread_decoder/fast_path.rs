//! Most MPI calls are two slots, of which the second is there already. The fast path hands runs of such calls to the
//! [`CallCache`]. The result is the same as on the general path, which takes all other calls slot by slot.

use ranktrace_model::Paradigm;
use ranktrace_ring::ring::{self, Cell, Consumer};
use ranktrace_ring::slot::{Slot, word};

use super::call_cache::{CallCache, Context};
use super::{Collector, ThreadDecoder};
use crate::observer::CallObserver;

/// Hints to the processor.
pub trait Prefetch {
    /// The slots that follow these will be read, and were last written by the thread's core.
    fn ahead_of(_slots: &[Cell]) {}
}

impl ThreadDecoder {
    /// Takes plain calls that end by `bound`, and returns how many. It takes more than `most` only if the thread has
    /// very many sites.
    #[inline(always)]
    pub(crate) fn take_fast<P: Prefetch>(
        &mut self,
        consumer: &mut Consumer,
        collector: &mut Collector,
        observer: &mut dyn CallObserver,
        bound: u64,
        most: usize,
    ) -> usize {
        // Only MPI calls go this way, and its cache takes at least 64 KiB for each thread.
        if !self.uses_mpi {
            return 0;
        }
        let calls = consumer.run().as_chunks().0;
        // Where threads' calls overlap, none ends in time, and the set-up would cost more than the general path.
        // The wait for a read from a window may be part of a poll, which only the general path can tell.
        if self.open.is_some()
            || self.team.is_waiting()
            || self.window_polls.request.is_some()
            || !calls.first().is_some_and(|[_, last]| ends_by(last, bound))
        {
            return 0;
        }
        // Any wait may end a request whose size is still to be settled.
        if !collector.requests.expected.is_empty() {
            return 0;
        }
        // A cache takes at most half as much memory as its ring, which is small where memory is short.
        let cache_bytes = consumer.capacity() * size_of::<Cell>() / 2;
        let most =
            most.max(self.cache.as_ref().map_or(0, CallCache::wanted_calls).min(collector.room_for_packed_calls()));
        let taken = self.take_calls::<P>(&calls[..calls.len().min(most)], collector, observer, bound, cache_bytes);
        consumer.advance(2 * taken);
        taken
    }

    #[inline(never)]
    fn take_calls<P: Prefetch>(
        &mut self,
        calls: &[[Cell; 2]],
        collector: &mut Collector,
        observer: &mut dyn CallObserver,
        bound: u64,
        cache_bytes: usize,
    ) -> usize {
        let Collector { log, requests, scale, .. } = collector;
        let Some((mut encoder, totals, auditor)) = log.direct() else { return 0 };
        let (segment, thread) = (scale.segment(bound, observer.quiet_until()), self.thread);
        let cache = self.cache.get_or_insert_with(CallCache::new);
        cache.grow(cache_bytes);
        encoder.iter_mut().for_each(|encoder| encoder.begin_calls());
        let earliest = encoder.as_ref().map_or(self.now, |encoder| encoder.latest().max(self.now));
        let mut cx = Context { aliases: &self.aliases, requests, totals, auditor, encoder, thread };
        let (taken, latest) = cache.take::<P>(calls, &segment, earliest, &mut cx);
        let mut inside_ns = 0;
        for (site, ns) in cache.settle(&mut cx) {
            observer.spent(site, ns);
            inside_ns += ns;
        }

        let last_alias = calls[..taken].last().map(|[first, _]| (ring::read_word(first, word::HEAD) >> 32) as u32);
        if let Some(site) = last_alias.and_then(|alias| self.aliases.site(alias)) {
            (self.now, self.since, self.last, self.is_polling) = (latest, latest, Some(site), false);
            observer.passed(site);
            log.regions.count_calls(thread, Paradigm::Mpi, inside_ns);
            self.team.count_call(inside_ns as i64, false);
            collector.note_progress(true, self.now);
        }
        taken
    }
}

#[inline(always)]
fn ends_by(cell: &Cell, bound: u64) -> bool {
    let slot = Slot::from_words(ring::read(cell));
    matches!(slot, Some(Slot::Leave { ticks, .. } | Slot::Finish { ticks, .. }) if ticks <= bound)
}
