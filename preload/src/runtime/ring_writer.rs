//! A thread's end of its ring: what happens when it is full, and how failed polls are folded into runs.
//!
//! A full ring makes the thread wait for the flusher. The flusher never waits long for the file system, so only a
//! fault can keep it for ten seconds. After that the thread drops events instead, and counts them, until the flusher is
//! back at the start of some later call.

use std::time::Duration;

use ranktrace_model::ledger::Symptom;
use ranktrace_model::{Outcome, rarely};
use ranktrace_ring::file::RingHeader;
use ranktrace_ring::ring::{Producer, Words};
use ranktrace_ring::slot::{Definition, Slot};

use crate::arch;
use crate::runtime::channel::Channel;
use crate::runtime::meter::Meter;
use crate::runtime::recorder::{self, Recorder};
use crate::runtime::{clock, own_stack};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Room for most calls, so that waiting for the flusher falls between calls and is not charged to one.
const CALL_SLOTS: u64 = 7;
/// About a millisecond. A longer pause between two polls is computation, and ends the run.
const POLL_GAP: u64 = arch::TICKS_PER_MILLISECOND;
/// About a second. A longer run is split, so that the trace shows that the thread is still polling.
const POLL_RUN: u64 = 1024 * arch::TICKS_PER_MILLISECOND;

pub struct RingWriter {
    producer: Producer<'static>,
    header: &'static RingHeader,
    pub channel: &'static Channel,
    recorder: &'static Recorder,
    /// True while events are dropped, because the flusher made no room in time.
    dropping: bool,
    /// Ticks spent waiting for room that no slot has told of yet.
    stalled: u64,
    /// When the open run of failed polls began.
    polling_since: u64,
    meter: Option<Box<Meter>>,
}

impl RingWriter {
    pub fn new(channel: &'static Channel, recorder: &'static Recorder) -> Self {
        let meter = Meter::open(recorder).inspect(|_| channel.publish_spent());
        Self {
            meter,
            producer: Producer::new(channel.ring()),
            header: channel.header,
            channel,
            recorder,
            dropping: false,
            stalled: 0,
            polling_since: 0,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, slot: Slot) {
        if !self.try_push(slot) {
            self.push_slowly(slot.to_words())
        }
    }

    #[inline(always)]
    pub fn try_push(&mut self, slot: Slot) -> bool {
        let has_room = self.producer.has_room(1);
        if has_room {
            // The coming cells are in the cache of the flusher's core, which read them in the ring's last round.
            arch::prefetch_to_write::<512>(self.producer.push(slot.to_words()).as_ptr() as usize)
        }
        has_room
    }

    #[cold]
    #[inline(never)]
    fn push_slowly(&mut self, words: Words) {
        if let Some((meter, slot)) = self.meter.as_mut().zip(Slot::from_words(words)) {
            match meter.before(slot) {
                Some(slots) => slots.for_each(|slot| self.push_or_drop(slot.to_words())),
                None => {
                    self.meter = None;
                    self.channel.meter_failed.set(1);
                }
            }
        }
        self.push_or_drop(words);
    }

    fn push_or_drop(&mut self, words: Words) {
        if !self.dropping && self.make_room(1) {
            self.producer.push(words);
        } else if recorder::is_collecting() {
            self.header.lost.add(1);
        }
        self.force_slow_path();
    }

    /// Records the counters as they are now, if the thread reads its own.
    pub fn push_reading(&mut self) {
        self.begin();
        let slots = self.meter.as_ref().map(|meter| meter.slots(meter.read()));
        slots.into_iter().flatten().for_each(|slot| self.push_or_drop(slot.to_words()));
    }

    /// Sends the next push down the slow path while there is a loss or stall to report, a run of polls to end or a
    /// meter to read. The common case then needs only the one test for room.
    fn force_slow_path(&mut self) {
        if self.dropping || self.meter.is_some() || self.stalled != 0 || self.is_polling() {
            self.producer.forfeit();
        }
    }

    /// Readies the ring for a few slots. Returns false if they will be dropped.
    #[cold]
    #[inline(never)]
    pub fn reserve(&mut self) -> bool {
        let ready = self.recover();
        self.force_slow_path();
        ready
    }

    fn recover(&mut self) -> bool {
        if !self.make_room(CALL_SLOTS) {
            return false;
        }
        if std::mem::take(&mut self.dropping) {
            self.push(Slot::Lost { ticks: clock::ticks(), events: self.header.lost.get() });
            self.header.lost.set(0);
        }
        if self.stalled != 0 {
            self.end_polls();
            let ticks = clock::ticks();
            let since = ticks.wrapping_sub(std::mem::take(&mut self.stalled));
            self.push(Slot::Stalled { ticks, since });
        }
        true
    }

    /// As [`Producer::renew`], and allocates the memory for the room that it claims.
    fn renew(&mut self) -> u64 {
        let used = self.producer.renew();
        if !self.channel.allocate_cells(self.producer.claimed()) {
            self.producer.forfeit();
            recorder::fail(recorder::OUT_OF_MEMORY);
        }
        used
    }

    #[cold]
    fn make_room(&mut self, slots: u64) -> bool {
        let used = self.renew();
        if self.dropping {
            return self.producer.has_room(slots);
        }
        if 2 * (used + slots) > self.channel.capacity() {
            self.recorder.work.notify();
        }
        if !self.producer.has_room(slots) {
            let start = clock::ticks();
            let recorder = self.recorder;
            recorder.progress.wait_until(TIMEOUT, || {
                self.renew();
                self.producer.has_room(slots) || !recorder::is_collecting()
            });
            self.stalled += clock::ticks().saturating_sub(start);
            self.dropping = !self.producer.has_room(slots);
            if self.dropping && recorder::is_collecting() {
                self.recorder.warn_of_stall();
            }
        }
        recorder::report_failure();
        !self.dropping
    }

    /// Returns whether the whole note got through.
    pub fn define(&mut self, definition: &Definition) -> bool {
        let Some(bytes) = own_stack::run(|| definition.to_bytes()) else { return false };
        for (index, chunk) in bytes.chunks(24).enumerate() {
            let word = |at: usize| chunk.iter().skip(at).take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte));
            let left = (bytes.len() - 24 * index) as u32;
            self.push(Slot::Chunk { left, first: word(0), second: word(8), third: word(16) });
        }
        !self.dropping
    }

    /// Whether [`RingWriter::begin`] has nothing to do.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.producer.has_room(CALL_SLOTS)
    }

    /// Readies the ring for something that is not a failed poll.
    #[inline(always)]
    pub fn begin(&mut self) {
        if !self.is_ready() {
            self.end_polls();
            self.reserve();
        }
    }

    /// Starts a call that is about to be made. `subject` is as in [`Slot::Enter`].
    #[inline(always)]
    pub fn enter(&mut self, site: u32, subject: u64) {
        self.begin();
        self.push(Slot::Enter { site, ticks: clock::ticks(), subject });
    }

    #[inline(always)]
    pub fn leave(&mut self, exit: Outcome, ticks: u64, handle: u64) {
        self.push(Slot::Leave { exit, ticks, handle });
    }

    #[inline(always)]
    pub fn failed_poll(&mut self, site: u32, start: u64, end: u64) {
        if !self.try_failed_poll(site, start, end) {
            self.first_poll(site, start, end);
        }
        if self.meter.is_some() {
            self.read_at_poll(false);
        }
    }

    /// Counts the poll if it belongs to the open run and its site has been seen in that run. Returns whether it did.
    #[inline(always)]
    pub fn try_failed_poll(&mut self, site: u32, start: u64, end: u64) -> bool {
        let header = self.header;
        if !self.run_goes_on(start, end) {
            rarely();
            return false;
        }
        for count in header.polls.iter().take(header.poll_sites.get() as usize) {
            if count.site.get() == site.into() {
                count.count.add(1);
                count.inside.add(end.saturating_sub(start));
                header.polled_until.set(end);
                return true;
            }
            rarely();
        }
        false
    }

    #[inline(always)]
    fn run_goes_on(&self, start: u64, end: u64) -> bool {
        start.wrapping_sub(self.header.polled_until.get()) < POLL_GAP && end.wrapping_sub(self.polling_since) < POLL_RUN
    }

    #[cold]
    #[inline(never)]
    fn read_at_poll(&mut self, entering: bool) {
        let is_polling = self.is_polling();
        self.meter
            .iter_mut()
            .for_each(|meter| if entering { meter.before_poll(is_polling) } else { meter.after_failed_poll() });
    }

    fn first_poll(&mut self, site: u32, start: u64, end: u64) {
        let header = self.header;
        if !self.run_goes_on(start, end) || !(1..header.polls.len() as u64).contains(&header.poll_sites.get()) {
            self.end_polls();
            self.push(Slot::Polling { site, ticks: start });
            self.polling_since = start;
        }
        if let Some(count) = header.polls.get(header.poll_sites.get() as usize) {
            count.site.set(site.into());
            count.count.set(1);
            count.inside.set(end.saturating_sub(start));
            header.poll_sites.add(1);
        }
        header.polled_until.set(end);
        self.force_slow_path();
    }

    /// Whether [`RingWriter::before_poll`] has nothing to do.
    #[inline(always)]
    pub fn is_ready_for_poll(&self) -> bool {
        !self.dropping && self.meter.is_none()
    }

    /// Readies the ring for a poll, which is recorded only once it has returned.
    #[inline(always)]
    pub fn before_poll(&mut self) {
        if self.dropping {
            self.begin();
        }
        if self.meter.is_some() {
            self.read_at_poll(true);
        }
    }

    /// Tells the reader of a dead process which poll the thread was in.
    #[inline(always)]
    pub fn enter_poll(&self, site: u32) {
        self.header.open_poll.set(u64::from(site) + 1);
    }

    #[inline(always)]
    pub fn leave_poll(&self) {
        self.header.open_poll.set(0);
    }

    /// Tells the same reader what is wrong with the call that the thread is in.
    #[inline(always)]
    pub fn set_symptom(&self, symptom: Option<Symptom>) {
        self.header.symptom.set(symptom.map_or(0, Symptom::to_word));
    }

    /// Whether a run of failed polls is open.
    #[inline(always)]
    pub fn is_polling(&self) -> bool {
        self.header.poll_sites.get() != 0
    }

    /// Ends the run of failed polls, if one is open.
    #[inline(never)]
    pub fn end_polls(&mut self) {
        if self.is_polling() {
            self.header.end_of_polls(0).for_each(|slot| self.push(slot));
            self.header.poll_sites.set(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::thread::tests::{in_tracer, recorded};
    use ranktrace_ring::ring::Consumer;

    fn written(work: impl FnOnce(&mut RingWriter) + Send) -> Vec<Slot> {
        recorded(|| in_tracer(|state| work(&mut state.ring)).unwrap())
    }

    #[test]
    fn failed_polls_from_alternating_sites_make_one_run_with_exact_counts() {
        let slots = written(|ring| {
            (0..1000).for_each(|poll| ring.failed_poll(poll as u32 % 2, 10 * poll, 10 * poll + 3));
            ring.begin();
        });
        let polled = |site| Slot::Polled { site, count: 500, inside: 1500 };
        assert_eq!(slots[..3], [Slot::Polling { site: 0, ticks: 0 }, polled(0), polled(1)]);
        assert!(matches!(slots[3..], [Slot::Leave { ticks: 9993, .. }]), "{slots:?}");
    }

    #[test]
    fn a_run_of_polls_ends_at_a_pause_at_its_greatest_length_and_at_a_site_too_many() {
        let runs = |polls: Vec<(u32, u64)>| {
            let slots = written(|ring| polls.into_iter().for_each(|(site, at)| ring.failed_poll(site, at, at)));
            slots.iter().filter(|slot| matches!(slot, Slot::Polling { .. })).count()
        };
        assert_eq!(runs(vec![(0, 0), (0, POLL_GAP - 1)]), 1);
        assert_eq!(runs(vec![(0, 0), (0, POLL_GAP)]), 2);
        assert_eq!(runs((0..=POLL_RUN).step_by(POLL_GAP as usize / 2).map(|at| (0, at)).collect()), 2);
        assert_eq!(runs((0..17).map(|site| (site, 0)).collect()), 2);
    }

    #[test]
    fn a_definition_is_cut_into_chunks_that_give_its_bytes_back() {
        let note = Definition::Module(ranktrace_model::Module { path: (0..100).collect(), ..Default::default() });
        let mut bytes = Vec::new();
        for slot in written(|ring| assert!(ring.define(&note))) {
            let Slot::Chunk { left, first, second, third } = slot else { panic!("{slot:?}") };
            bytes.extend([first, second, third].into_iter().flat_map(u64::to_le_bytes).take(left as usize));
        }
        assert_eq!(bytes, note.to_bytes());
    }

    #[test]
    fn events_that_find_no_room_are_counted_and_reported_once_there_is_some() {
        let work = |ring: &mut RingWriter| {
            // The thread's start has taken one slot.
            let capacity = ring.channel.capacity();
            (1..capacity).for_each(|_| ring.leave(Outcome::Returned, 0, 0));
            // This saves the wait for the flusher.
            ring.dropping = true;
            (0..3).for_each(|_| ring.enter(0, 0));
            let mut consumer = Consumer::at(ring.channel.ring(), capacity);
            consumer.release();
            ring.enter(7, 0);
            consumer.refresh();
            let slots: Vec<_> = (0..).map_while(|ahead| Slot::from_words(consumer.peek(ahead)?)).collect();
            assert!(matches!(slots[..], [Slot::Lost { events: 3, .. }, Slot::Enter { site: 7, .. }]), "{slots:?}");
        };
        written(work);
    }

    #[test]
    fn a_list_of_awaited_requests_is_published_whole_or_marked_as_too_long() {
        written(|ring| {
            let first =
                |count: usize| ring.channel.awaited()[..count].iter().map(|word| word.get()).collect::<Vec<_>>();
            ring.channel.publish_awaited(&[5, 9, 6], 9);
            assert_eq!(first(4), [3, 5, 0, 6]);
            ring.channel.publish_one_awaited(8);
            assert_eq!(first(2), [1, 8]);
            ring.channel.publish_awaited(&vec![1; ring.channel.awaited().len()], 0);
            assert_eq!(first(1), [u64::MAX]);
        });
    }
}
