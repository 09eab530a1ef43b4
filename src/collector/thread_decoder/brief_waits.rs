//! Threads may hand a futex back and forth 500,000 times a second, in waits that are too brief for the timeline. This
//! path takes those waits and the signals that end them, without what only MPI's calls need. They stay in the order of
//! time, which tells who ended each wait. The result is the same as on the general path.

use ranktrace_model::{CallTotal, Function, Paradigm, Site};
use ranktrace_ring::ring::{self, Consumer, Words};
use ranktrace_ring::slot::{head, tag, word};

use super::{ActiveCall, Collector, Prefetch, ThreadDecoder, team};
use crate::observer::CallObserver;

impl ThreadDecoder {
    /// Takes at most `most` slots up to the `bound`, and returns how many.
    #[inline(always)]
    pub(crate) fn take_brief_waits<P: Prefetch>(
        &mut self,
        slots: &mut Consumer,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
        bound: u64,
        most: usize,
    ) -> usize {
        if self.access.is_some() || !self.outer.is_empty() || !self.team.is_apart() {
            return 0;
        }
        let mut taken = 0;
        while taken < most
            && let Some(words) = slots.run().first().map(ring::read).filter(|words| words[word::TICKS] <= bound)
            && self.take_wait_slot(words, slots, collector, observer).is_some()
        {
            P::ahead_of(slots.run());
            slots.advance(1);
            taken += 1;
        }
        taken
    }

    /// `None` if the slot is left to the general path.
    #[inline(always)]
    fn take_wait_slot(
        &mut self,
        [first, ticks, subject, _]: Words,
        slots: &Consumer,
        collector: &mut Collector,
        observer: &mut impl CallObserver,
    ) -> Option<()> {
        let site = || self.own_site((first >> 32) as u32, collector).filter(|site| is_futex_wait(site.call));
        match (first as u16, &self.open) {
            (tag::Released, None) => {
                let site = site()?.id;
                // The thread stays outside all calls, so the observer need not hear of it.
                self.now = self.now.max(collector.scale.ns(ticks));
                collector.waits.wake(subject, self.thread, Some(site), self.now);
            }
            (tag::Enter, None) => {
                let Site { id: site, call, .. } =
                    site().filter(|_| subject != 0 && !team::lasts(ticks, slots, collector))?;
                self.reach(ticks, collector, observer);
                observer.enter(site, false);
                let since = self.now;
                self.open =
                    Some(ActiveCall { call, site, since, subject, holders: [None; 2], written: 0, is_brief: true });
                collector.waits.begin(subject, self.thread, None, since);
                (self.window_polls.is_in_poll, self.symptom) = (false, None);
                self.pass_wait(collector, call);
            }
            (
                kind @ (head::RETURNED | head::FAILED),
                &Some(ActiveCall { call, site, since, subject, is_brief: true, .. }),
            ) if is_futex_wait(call) => {
                self.reach(ticks, collector, observer);
                let last = collector.waits.end(subject, self.thread, false).map(|[(_, last), _]| last);
                (self.open, self.last) = (None, Some(site));
                self.pass_wait(collector, call);
                observer.shown_counts();
                let (log, ns) = (&mut collector.log, self.now.abs_diff(since));
                log.totals.count_calls(site, CallTotal { count: 1, ns, sent: 0, received: 0 });
                log.totals.count_wait(site, last.filter(|_| kind == head::RETURNED).unwrap_or_default(), ns);
                log.regions.count_calls(self.thread, Paradigm::Pthread, ns);
            }
            _ => return None,
        }
        Some(())
    }

    /// As [`ThreadDecoder::pass`], for a futex wait.
    #[inline(always)]
    fn pass_wait(&mut self, collector: &mut Collector, call: Function) {
        (self.is_polling, self.since) = (false, self.now);
        if call == Function::futex_wait {
            collector.note_progress(false, self.now);
        }
    }

    #[inline(always)]
    fn reach(&mut self, ticks: u64, collector: &Collector, observer: &mut impl CallObserver) {
        self.now = self.now.max(collector.scale.ns(ticks));
        observer.catch_up(collector.scale.monotonic(self.now), self.open.as_ref().map(|open| open.site));
    }
}

#[inline(always)]
fn is_futex_wait(call: Function) -> bool {
    matches!(call, Function::futex_wait | Function::futex_timedwait)
}
