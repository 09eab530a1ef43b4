//! The layout of the file in shared memory that holds a process's rings.
//!
//! It is sparse. Two areas take checkpoints in turn, so that one is always whole; a third takes the definitions of
//! sites and modules, which only grow; and then come the places for rings. A checkpoint holds all the flusher's state,
//! so the trace can go on from it as long as the rings still have the slots that came after.

use std::sync::atomic::{AtomicU64, Ordering};

use ranktrace_model::Outcome;
use serde::{Deserialize, Serialize};

use crate::ring::{Cell, Positions};
use crate::slot::Slot;

pub const DIRECTORY: &str = "/dev/shm";
pub const PREFIX: &str = "ranktrace-";
pub const AREA_BYTES: u64 = 8 << 20;
pub const DEFINITIONS_AT: u64 = 2 * AREA_BYTES;
pub const PLACES_AT: u64 = DEFINITIONS_AT + 2 * AREA_BYTES;
/// The last 4 KiB before the places start with the [`State`](ranktrace_model::State) that the process last asked to
/// have in its header. It may have ended before that was written.
pub const STATE_AT: u64 = PLACES_AT - 4096;
/// The byte after it is for the signal that has ended the process. `ranktrace run` writes that.
pub const SIGNAL_AT: u64 = STATE_AT + 1;
pub const MAX_PLACES: u32 = 256;
pub const MAX_SLOTS: u32 = 64 << 10;

/// A place starts with a [`RingHeader`]. At this offset follow the number of requests that the thread last began to
/// wait for, and their handles, with 0 for null ones.
pub const AWAITED_AT: usize = 1 << 10;
pub const CELLS_AT: usize = 64 << 10;
pub const AWAITED_WORDS: usize = (CELLS_AT - AWAITED_AT) / 8;

/// A name's upper bits count the hours from 1970 until its file was made. This many lower bits are random.
const RANDOM_BITS: u32 = 44;
const HOUR: i64 = 3600;

/// The name for a file that is made at this time, in seconds since 1970.
pub fn name(seconds: i64, random: u64) -> u64 {
    ((seconds / HOUR) as u64) << RANDOM_BITS | random >> (u64::BITS - RANDOM_BITS)
}

/// The start of the hour in which the file with this [`name`] was made.
pub fn made_at(name: u64) -> i64 {
    (name >> RANDOM_BITS) as i64 * HOUR
}

/// The path of the file that a [header](ranktrace_model::Process::rings) names.
pub fn path(name: u64) -> std::path::PathBuf {
    format!("{DIRECTORY}/{PREFIX}{name:016x}").into()
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Geometry {
    pub places: u32,
    /// The most slots that a ring has, which is a power of two.
    pub slots: u32,
}

impl Geometry {
    /// What a process may take of `free` bytes of shared memory, for rings of at most `slots` slots.
    pub fn within(free: u64, mut slots: u32) -> Self {
        /// A process's rings take at most this part: MPI needs shared memory too, and containers have little.
        const SHARE: u64 = 16;
        /// Where there is no room for this number of rings of full size, they are made smaller, down to `LEAST_SLOTS`.
        const ENOUGH_PLACES: u64 = 16;
        const LEAST_SLOTS: u32 = 8 << 10;
        let fitting = |slots| free / SHARE / Self { places: 0, slots }.place_bytes() as u64;
        while fitting(slots) < ENOUGH_PLACES && slots > LEAST_SLOTS {
            slots /= 2;
        }
        Self { places: fitting(slots).min(MAX_PLACES.into()) as u32, slots }
    }

    pub fn place_bytes(self) -> usize {
        CELLS_AT + (self.slots as usize * size_of::<Cell>()).next_multiple_of(CELLS_AT)
    }

    pub fn place_at(self, place: u32) -> u64 {
        PLACES_AT + u64::from(place) * self.place_bytes() as u64
    }
}

/// A number that one thread writes and the flusher may read at any time.
#[derive(Default)]
#[repr(transparent)]
pub struct SharedWord(pub AtomicU64);

impl SharedWord {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }

    /// Not an atomic addition, which would cost more than the lock that is being counted.
    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }
}

/// The failed polls of one site in the current run.
#[derive(Default)]
#[repr(C)]
pub struct PollCount {
    pub site: SharedWord,
    pub count: SharedWord,
    pub inside: SharedWord,
}

/// What a thread keeps beside its ring's cells. All zeros is its first state.
#[derive(Default)]
#[repr(C)]
pub struct RingHeader {
    pub positions: Positions,
    /// Numbers the process's threads, from 1. It is 0 in a free place, and in a ring that is not all in the file.
    pub serial: SharedWord,
    /// Events dropped since the last `Lost` slot.
    pub lost: SharedWord,
    /// How many of `polls` are in use; 0 outside a run.
    pub poll_sites: SharedWord,
    /// When the run's last poll returned.
    pub polled_until: SharedWord,
    /// The run of failed polls is kept here so that it can be ended if the thread never does.
    pub polls: [PollCount; 16],
    /// How many of the place's cells the ring has: a power of two.
    pub slots: SharedWord,
    /// The site of the poll that the thread is in, plus 1, or else 0. A poll has no slot until it returns.
    pub open_poll: SharedWord,
    /// The [symptom](ranktrace_model::ledger::Symptom::to_word) of the call that the thread is in, or 0.
    pub symptom: SharedWord,
}

const _: () = assert!(size_of::<RingHeader>() <= AWAITED_AT);

impl RingHeader {
    /// From the words that a place starts with.
    pub fn copy_of(words: &[u64]) -> Box<Self> {
        let header = Box::<Self>::default();
        let polls = header.polls.iter().flat_map(|poll| [&poll.site, &poll.count, &poll.inside]);
        let gauges = [&header.serial, &header.lost, &header.poll_sites, &header.polled_until, &header.slots]
            .into_iter()
            .chain([&header.open_poll, &header.symptom])
            .chain(polls);
        for word in gauges.map(|gauge| &gauge.0).chain(header.positions.words()) {
            let offset = &raw const *word as usize - &raw const *header as usize;
            word.store(words.get(offset / 8).copied().unwrap_or(0), Ordering::Relaxed);
        }
        header
    }

    /// The slots that end the run of failed polls, but for the first `told`, which the ring has had already.
    pub fn end_of_polls(&self, told: usize) -> impl Iterator<Item = Slot> {
        let counts = self.polls.iter().take(self.poll_sites.get() as usize).skip(told).map(|poll| Slot::Polled {
            site: poll.site.get() as u32,
            count: poll.count.get() as u32,
            inside: poll.inside.get(),
        });
        counts.chain([Slot::Leave { exit: Outcome::Returned, ticks: self.polled_until.get(), handle: 0 }])
    }
}

/// What an area starts with. Its checksum and its checkpoint follow.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct AreaHeader {
    /// Tells the versions of ranktrace apart whose slots or checkpoints may differ.
    pub layout: u32,
    /// Counts the checkpoints, and chooses the area.
    pub number: u64,
    pub geometry: Geometry,
    pub definition_bytes: u64,
    /// 0 if the rings have gone on without a checkpoint.
    pub checkpoint_bytes: u64,
}

impl AreaHeader {
    /// Its stored size, with the checksum.
    pub const BYTES: usize = 64;

    pub fn new(layout: u32, geometry: Geometry) -> Self {
        Self { layout, number: 0, geometry, definition_bytes: 0, checkpoint_bytes: 0 }
    }

    /// Where to write `bytes` more of definitions. `None` if they do not fit.
    pub fn add_definitions(&mut self, bytes: usize) -> Option<u64> {
        let offset = DEFINITIONS_AT + self.definition_bytes;
        self.definition_bytes += bytes as u64;
        (DEFINITIONS_AT + self.definition_bytes <= STATE_AT).then_some(offset)
    }

    /// Where to write which bytes, to make this the checkpoint. One that is empty or too large leaves none.
    pub fn next(&mut self, checkpoint: &[u8]) -> (u64, Vec<u8>) {
        let checkpoint = if (Self::BYTES + checkpoint.len()) as u64 <= AREA_BYTES { checkpoint } else { &[] };
        (self.number, self.checkpoint_bytes) = (self.number + 1, checkpoint.len() as u64);
        let mut area = postcard::to_stdvec(self).unwrap_or_default();
        area.resize(Self::BYTES - 4, 0);
        area.extend(Self::checksum(&area, checkpoint));
        area.extend(checkpoint);
        (self.number % 2 * AREA_BYTES, area)
    }

    pub fn checksum(label: &[u8], checkpoint: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(label);
        hasher.update(checkpoint);
        hasher.finalize().to_le_bytes()
    }
}
