//! A thread's end of its ring: what happens when it is full, and how failed polls are folded into runs.
//!
//! A full ring makes the thread wait for the flusher. The flusher never waits long for the file system, so only a
//! fault can keep it for ten seconds. After that the thread drops events instead, and counts them, until the flusher is
//! back at the start of some later call.

use std::time::Duration;

use ranktrace_model::rarely;
use ranktrace_ring::file::Front;
use ranktrace_ring::ring::{Producer, Words};
use ranktrace_ring::slot::{Definition, Exit, Slot};

use crate::arch;
use crate::runtime::channel::Channel;
use crate::runtime::meter::Meter;
use crate::runtime::recorder::{self, Recorder};
use crate::runtime::{clock, own_stack};

const PATIENCE: Duration = Duration::from_secs(10);
/// Room for most calls, so that waiting for the flusher falls between calls and is not charged to one.
const CALL_SLOTS: u64 = 7;
/// About a millisecond. A longer pause between two polls is computation, and ends the run.
const POLL_GAP: u64 = 1 << 21;
/// About a second. A longer run is split, so that the trace shows that the thread is still polling.
const POLL_RUN: u64 = 1 << 31;

pub struct RingWriter {
    producer: Producer<'static>,
    front: &'static Front,
    pub channel: &'static Channel,
    recorder: &'static Recorder,
    dropping: bool,
    /// Ticks spent waiting for room that no slot has told of yet.
    stalled: u64,
    polling_since: u64,
    meter: Option<Box<Meter>>,
}

impl RingWriter {
    pub fn new(channel: &'static Channel, recorder: &'static Recorder) -> Self {
        let meter = Meter::open(recorder).inspect(|_| channel.tell_spent());
        Self {
            meter,
            producer: Producer::new(channel.ring()),
            front: channel.front,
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
            // The flusher's core has these lines, from the ring's last round.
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
        } else if recorder::is_recording() {
            self.front.lost.add(1);
        }
        self.keep_attention();
    }

    /// Records the counters as they are now, if the thread reads its own.
    pub fn push_reading(&mut self) {
        self.begin();
        let slots = self.meter.as_ref().map(|meter| meter.slots(meter.read()));
        slots.into_iter().flatten().for_each(|slot| self.push_or_drop(slot.to_words()));
    }

    /// While there is something to report, end or read, the producer has no room. One test then serves the common case.
    fn keep_attention(&mut self) {
        if self.dropping || self.meter.is_some() || self.stalled != 0 || self.front.poll_sites.get() != 0 {
            self.producer.forfeit();
        }
    }

    /// Readies the ring for a few slots. Returns false if they will be dropped.
    #[cold]
    #[inline(never)]
    pub fn reserve(&mut self) -> bool {
        let ready = self.recover();
        self.keep_attention();
        ready
    }

    fn recover(&mut self) -> bool {
        if !self.make_room(CALL_SLOTS) {
            return false;
        }
        if std::mem::take(&mut self.dropping) {
            self.push(Slot::Lost { ticks: clock::ticks(), events: self.front.lost.get() });
            self.front.lost.set(0);
        }
        if self.stalled != 0 {
            self.end_polls();
            let ticks = clock::ticks();
            let since = ticks.wrapping_sub(std::mem::take(&mut self.stalled));
            self.push(Slot::Stalled { ticks, since });
        }
        true
    }

    /// As [`Producer::renew`], with memory behind the room.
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
            self.recorder.wake.ring();
        }
        if !self.producer.has_room(slots) {
            let start = clock::ticks();
            { self.recorder }.progress.wait_until(PATIENCE, || {
                self.renew();
                self.producer.has_room(slots) || !recorder::is_recording()
            });
            self.stalled += clock::ticks().saturating_sub(start);
            self.dropping = !self.producer.has_room(slots);
            if self.dropping && recorder::is_recording() {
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
    pub fn leave(&mut self, exit: Exit, ticks: u64, handle: u64) {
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

    /// Counts the poll if it belongs to the run, and its site has been in that.
    #[inline(always)]
    pub fn try_failed_poll(&mut self, site: u32, start: u64, end: u64) -> bool {
        let front = self.front;
        if !self.run_goes_on(start, end) {
            rarely();
            return false;
        }
        for count in front.polls.iter().take(front.poll_sites.get() as usize) {
            if count.site.get() == site.into() {
                count.count.add(1);
                count.inside.add(end.saturating_sub(start));
                front.polled_until.set(end);
                return true;
            }
            rarely();
        }
        false
    }

    #[inline(always)]
    fn run_goes_on(&self, start: u64, end: u64) -> bool {
        start.wrapping_sub(self.front.polled_until.get()) < POLL_GAP && end.wrapping_sub(self.polling_since) < POLL_RUN
    }

    #[cold]
    #[inline(never)]
    fn read_at_poll(&mut self, entering: bool) {
        let is_polling = self.front.poll_sites.get() != 0;
        self.meter
            .iter_mut()
            .for_each(|meter| if entering { meter.before_poll(is_polling) } else { meter.after_failed_poll() });
    }

    fn first_poll(&mut self, site: u32, start: u64, end: u64) {
        let front = self.front;
        if !self.run_goes_on(start, end) || !(1..front.polls.len() as u64).contains(&front.poll_sites.get()) {
            self.end_polls();
            self.push(Slot::Polling { site, ticks: start });
            self.polling_since = start;
        }
        if let Some(count) = front.polls.get(front.poll_sites.get() as usize) {
            count.site.set(site.into());
            count.count.set(1);
            count.inside.set(end.saturating_sub(start));
            front.poll_sites.add(1);
        }
        front.polled_until.set(end);
        self.keep_attention();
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

    #[inline(never)]
    pub fn end_polls(&mut self) {
        let front = self.front;
        if front.poll_sites.get() != 0 {
            front.end_of_polls(0).for_each(|slot| self.push(slot));
            front.poll_sites.set(0);
        }
    }
}
