//! Decides how a timeline is kept within its size: first plain, then packed, and then in windows that thin out.
//!
//! Wall-clock time is divided into slots. A slot's *level* is the number of zeros that its number ends in, and a
//! process keeps the slots at or above its own level. So the slots that the busiest rank keeps are kept by all, without
//! a message. A process's level rises whenever it has used a twelfth of the room that was left, and so the room never
//! runs out.

use ranktrace_model::Skip;
use serde::{Deserialize, Serialize};

/// A window ends early once it has taken this part of the room that was left, but no sooner than at this size.
const WINDOW_PART: u64 = 128;
const LEAST_WINDOW_BYTES: u64 = 4 << 10;
/// A slot of this level comes once in years.
const MAX_LEVEL: u32 = 26;

/// What the user has asked for. Times count from the start of the recording.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    /// The most bytes that the timeline may take, and how many of them are kept as standard records.
    pub max_size: u64,
    pub plain_size: u64,
    /// The length of a slot, and the wall clock at time 0.
    pub window_ns: i64,
    pub wall_origin_ns: i64,
    /// Only this range is recorded.
    pub from_ns: i64,
    pub to_ns: i64,
}

impl Default for Budget {
    /// All of the timeline is kept plain.
    fn default() -> Self {
        let (max_size, plain_size) = (u64::MAX, u64::MAX);
        Self { max_size, plain_size, window_ns: i64::MAX, wall_origin_ns: 0, from_ns: i64::MIN, to_ns: i64::MAX }
    }
}

/// What becomes of the timeline for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub skip: Option<Skip>,
    /// It lasts until this time, or until the timeline has this size.
    pub until_ns: i64,
    pub until_size: u64,
}

/// Where a timeline stands within its budget.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stages {
    pub budget: Budget,
    /// As in a [`Stretch`].
    pub until_ns: i64,
    pub until_size: u64,
    /// The size of the timeline at the start of the chunk, and the chunk's length.
    pub chunk: [u64; 2],
    /// Nothing changes before the timeline has this size.
    pub steady_until: u64,
}

impl Default for Stages {
    fn default() -> Self {
        Self {
            budget: Budget::default(),
            until_ns: i64::MAX,
            until_size: u64::MAX,
            chunk: [0; 2],
            steady_until: u64::MAX,
        }
    }
}

impl Budget {
    /// The level of a timeline that has this size at the time `ns`. It is 0 until half of the room is used. Call paths
    /// may take much of a small room at once, so the level is also kept low enough for a few windows in each doubling
    /// of the time.
    fn level(&self, ns: i64, size: u64) -> u32 {
        let most = MAX_LEVEL.min(1 + (ns / self.window_ns.max(1) / 4).max(1).ilog2());
        let steps = std::iter::successors(Some(self.max_size - self.max_size / 2), |room| Some(room - room / 12));
        steps.take(most as usize).take_while(|&room| room >= self.max_size.saturating_sub(size)).count() as u32
    }

    fn slot(&self, ns: i64) -> i64 {
        self.wall_origin_ns.saturating_add(ns).div_euclid(self.window_ns.max(1))
    }

    /// The level of the slot that this time lies in.
    pub(crate) fn level_at(&self, ns: i64) -> u32 {
        self.slot(ns).trailing_zeros()
    }

    /// When the next slot of at least this level begins.
    fn next_slot(&self, ns: i64, level: u32) -> i64 {
        let slot = (self.slot(ns) | ((1 << level) - 1)).saturating_add(1);
        slot.saturating_mul(self.window_ns).saturating_sub(self.wall_origin_ns).max(ns.saturating_add(1))
    }

    /// What follows the time `ns`, at which the timeline has this size. The slot may be `spent`.
    pub(crate) fn stretch(&self, ns: i64, size: u64, is_spent: bool) -> Stretch {
        let skip = |why, until_ns| Stretch { skip: Some(why), until_ns, until_size: u64::MAX };
        let (level, room) = (self.level(ns, size), self.max_size.saturating_sub(size));
        if ns < self.from_ns || ns >= self.to_ns {
            return skip(Skip::OutsideRange, if ns < self.from_ns { self.from_ns } else { i64::MAX });
        } else if is_spent || self.level_at(ns) < level {
            return skip(Skip::Thinned, self.next_slot(ns, level).min(self.to_ns));
        }
        let until_size = if level == 0 {
            self.max_size / 2
        } else {
            size.saturating_add(LEAST_WINDOW_BYTES.max(room / WINDOW_PART))
        };
        Stretch { skip: None, until_ns: self.next_slot(ns, 0).min(self.to_ns), until_size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000_000;
    const BUDGET: Budget = Budget {
        max_size: 64 << 20,
        plain_size: 0,
        window_ns: 2 * SECOND,
        wall_origin_ns: 1_800_000_000_123_456_789,
        from_ns: 0,
        to_ns: i64::MAX,
    };

    /// The starts of the slots that are kept in a run of this many hours, and the timeline's size.
    fn kept(bytes_per_second: u64, hours: i64) -> (Vec<i64>, u64) {
        let (mut ns, mut size, mut starts, mut is_spent) = (0, 0, Vec::new(), false);
        while ns < hours * 3600 * SECOND {
            let Stretch { skip, until_ns, until_size } = BUDGET.stretch(ns, size, is_spent);
            let wanted =
                if skip.is_some() { size } else { size + bytes_per_second * (until_ns - ns) as u64 / SECOND as u64 };
            starts.extend(skip.is_none().then_some(ns));
            (is_spent, size) = (wanted > until_size && until_size != BUDGET.max_size / 2, wanted.min(until_size));
            ns = if wanted > until_size { ns + 1 } else { until_ns };
        }
        (starts, size)
    }

    #[test]
    fn windows_go_on_to_the_end_of_a_long_run_at_any_rate_of_calls() {
        for (rate, hours) in [(12_000, 12), (12_000, 1000), (100_000_000, 12)] {
            let (starts, size) = kept(rate, hours);
            let late = starts.iter().filter(|&&ns| ns > hours * 1800 * SECOND).count();
            assert!(size < BUDGET.max_size && late >= 8, "{late} windows in the later half, in {size} bytes");
        }
    }

    #[test]
    fn a_room_that_was_nearly_filled_at_once_still_has_windows() {
        let is_kept = |slot: &i64| BUDGET.stretch(slot * 2 * SECOND, BUDGET.max_size * 9 / 10, false).skip.is_none();
        assert!([1..5, 16..32, 64..128].into_iter().all(|slots| slots.filter(is_kept).count() >= 2));
    }

    #[test]
    fn the_slots_of_a_busy_process_are_kept_by_a_quieter_one() {
        let slots = |rate| kept(rate, 12).0.into_iter().map(|ns| BUDGET.slot(ns)).collect::<Vec<_>>();
        let (busy, quiet) = (slots(1_200_000), slots(12_000));
        assert!(busy.iter().all(|slot| quiet.binary_search(slot).is_ok()) && busy.len() < quiet.len() / 2);
    }
}
