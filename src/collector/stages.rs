//! Follows the [`Budget`]: starts to pack the timeline, divides it into chunks, and opens and closes its windows.

use ranktrace_formats::first_block::BLOCK_SIZE;
use ranktrace_model::{Gap, Standing};

use crate::budget::{Budget, Stages, Stretch};
use crate::thread_decoder::Collector;

/// A chunk is this many times as long as its start, but within these sizes. Readers hold one for each process.
const CHUNK_FACTOR: u64 = 32;
const CHUNK_BYTES: [u64; 2] = [32 << 10, 512 << 10];
/// The most counts and receives that a chunk's start lists, and that a window's does.
const CHUNK_ROWS: usize = 1 << 12;
const WINDOW_ROWS: usize = 1 << 16;

impl Collector {
    /// The budget holds from the time `ns` on, up to which all rings must have been collected.
    pub fn set_budget(&mut self, budget: Budget, ns: i64) {
        self.log.set_max_size(budget.max_size);
        self.stages.budget = budget;
        self.pass_border(ns);
    }

    /// The time up to which the rings must be collected, and no further, before [`Collector::pass_border`] is called.
    pub fn next_border(&self) -> i64 {
        if self.log.has_ended() { i64::MAX } else { self.stages.until_ns }
    }

    pub fn pass_border(&mut self, ns: i64) {
        let Stages { budget, chunk: [start, length], .. } = self.stages;
        let (size, was_hidden) = (self.log.encoder.size(), self.log.is_hidden());
        // Readers take their samples from the slots of high levels, and can skip only whole chunks.
        let is_due =
            size.saturating_sub(start) >= length.checked_shr(1 + budget.level_at(ns)).unwrap_or(0).max(1 << 10);
        self.follow(budget.stretch(ns, size, false), ns);
        if is_due && !was_hidden && !self.log.is_hidden() {
            self.begin_chunk(ns);
        }
        self.change_stage();
    }

    /// Must be called often, while the rings are collected.
    #[inline]
    pub fn keep_within_budget(&mut self) {
        if self.log.encoder.size() >= self.stages.steady_until {
            self.change_stage();
        }
    }

    /// A low estimate of how many calls fit before the budget must be looked at again, or 0 while they are plain.
    pub(crate) fn room_for_packed_calls(&self) -> usize {
        /// This is ten times the usual size.
        const CALL_BYTES: u64 = 64;
        let room = self.stages.until_size.min(self.stages.budget.max_size).saturating_sub(self.log.encoder.size());
        if self.log.encoder.is_packing() { (room / CALL_BYTES) as usize } else { 0 }
    }

    #[cold]
    fn change_stage(&mut self) {
        let (budget, ns, size) = (self.stages.budget, self.log.encoder.latest(), self.log.encoder.size());
        if size >= budget.max_size {
            self.log.end(Gap::Limit);
        } else if size >= self.stages.until_size {
            // The slot in which half of the room has gone may still be a window.
            self.follow(budget.stretch(ns, size, self.stages.until_size != budget.max_size / 2), ns);
        }
        // Packing begins with a new block, which a very small timeline cannot afford.
        let may_pack = !self.log.has_ended() && size.saturating_add(BLOCK_SIZE.into()) < budget.max_size / 2;
        let chunk_end = |stages: &Stages| stages.chunk[0].saturating_add(stages.chunk[1]);
        if !self.log.encoder.is_packing() && may_pack && size >= budget.plain_size {
            let closing = self.log.closing();
            self.log.encoder.start_packing(budget.window_ns, &closing);
            self.begin_chunk(ns);
        } else if size >= chunk_end(&self.stages) {
            self.begin_chunk(ns);
        }
        let plain_end = if may_pack { budget.plain_size } else { u64::MAX };
        let next = if self.log.encoder.is_packing() { chunk_end(&self.stages) } else { plain_end };
        self.stages.steady_until =
            if self.log.has_ended() { u64::MAX } else { next.min(self.stages.until_size).min(budget.max_size) };
    }

    fn follow(&mut self, Stretch { skip, until_ns, until_size }: Stretch, ns: i64) {
        match skip {
            _ if self.log.has_ended() => {}
            Some(why) if !self.log.is_hidden() => {
                self.log.skip(ns, why, self.requests.counts(WINDOW_ROWS));
                self.begin_chunk(ns);
            }
            Some(why) => self.log.go_on_skipping(ns, why),
            None => self.stop_skipping(ns),
        }
        (self.stages.until_ns, self.stages.until_size) = (until_ns, until_size);
    }

    fn stop_skipping(&mut self, ns: i64) {
        if self.log.is_skipping() {
            self.begin_chunk(ns);
            let counts = self.requests.counts(WINDOW_ROWS);
            let pending = counts.iter().flat_map(|_| self.requests.pending_receives());
            self.log.stop_skipping(ns, counts.as_ref(), pending.collect(), self.requests.last_posting());
        }
    }

    /// Does nothing unless the timeline is packed.
    fn begin_chunk(&mut self, ns: i64) {
        if self.log.encoder.is_packing() {
            let standing = self.standing();
            let bytes = self.log.encoder.begin_chunk(ns, &standing) as u64;
            self.stages.chunk = [self.log.encoder.size(), (CHUNK_FACTOR * bytes).clamp(CHUNK_BYTES[0], CHUNK_BYTES[1])];
        }
    }

    fn standing(&self) -> Standing {
        self.log.standing_in_gap().unwrap_or_else(|| {
            let counts = self.requests.counts(CHUNK_ROWS);
            let pending = counts.iter().flat_map(|_| self.requests.pending_receives()).collect();
            Standing { open: self.log.reopening(pending, self.requests.last_posting()), counts, pause: None }
        })
    }

    /// Readies the collector of a dead process for its last events. They are the ones that its user needs most, and so
    /// they get a window of their own.
    pub(crate) fn take_over(&mut self) {
        let (budget, ns) = (self.stages.budget, self.scale.now());
        self.begin_chunk(self.log.encoder.latest());
        if budget.stretch(ns, 0, false).skip.is_none() {
            self.stop_skipping(ns);
        }
        (self.stages.budget, self.stages.until_size) = (Budget { max_size: u64::MAX, ..budget }, u64::MAX);
    }
}
