//! Bounds the room that OpenMP's calls, futex waits and file I/O take in the timeline.
//!
//! A thread may make them by the million each second, and would soon end the timeline for the MPI calls too. At first
//! all are written, but the very briefest say so little that they soon stop being. Whenever the others have filled
//! another part of the timeline, the briefest call that is still written doubles in length. Twenty parts later it takes
//! seconds.

use serde::{Deserialize, Serialize};

/// Into how many parts the timeline is divided.
const PARTS: u64 = 64;
/// About what an event takes as a standard record.
const EVENT_BYTES: u64 = 32;
const FIRST_NS: u64 = 4000;
/// Calls under [`FIRST_NS`] are written until there are this many events, unless a part is full before.
const FIRST_EVENTS: u64 = 1 << 14;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Summing {
    /// Calls that take less than this are left out.
    pub below_ns: u64,
    /// How many events fill a part, or 0 for no limit, and how many the present part has.
    per_part: u64,
    events: u64,
}

impl Summing {
    pub fn set_max_size(&mut self, bytes: u64) {
        self.per_part = (bytes / PARTS / EVENT_BYTES).max(1);
    }

    /// Counts an event that has been written. Returns the new limit, if there is one.
    pub fn count(&mut self) -> Option<u64> {
        self.events = self.events.wrapping_add(1);
        let most = if self.below_ns == 0 { self.per_part.min(FIRST_EVENTS) } else { self.per_part };
        (self.events >= most && self.per_part != 0).then(|| {
            (self.events, self.below_ns) = (0, self.below_ns.saturating_mul(2).max(FIRST_NS));
            self.below_ns
        })
    }
}
