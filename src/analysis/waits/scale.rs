//! Estimates the figures of a whole run from the windows in which all timelines are known.
//!
//! A *hole* is a time in which some timeline is skipped. The time just before and after it stands in for it, and so
//! counts for more than its length, while the hole counts for nothing. Each process's waits are then scaled further, to
//! the time in MPI that its time account has for those holes.

use std::cell::Cell;
use std::io;

use itertools::Itertools;

use super::Timelines;
use super::categories::Activity;
use super::intervals::Interval;
use crate::process::ProcessProfile;

/// The time account raises an estimate by at most this factor. Beyond that, the windows do not show what went on
/// between them.
const MAX_CORRECTION: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Hole {
    bounds: [i64; 2],
    /// The same with the times that stand in for it.
    reach: [i64; 2],
}

impl Hole {
    /// Nothing stands in for it.
    pub fn left_out(bounds: [i64; 2]) -> Self {
        Self { bounds, reach: bounds }
    }

    /// The holes that have these bounds, which must be in order and lie apart within `start` and `end`. No more than
    /// its own length on each side stands in for a hole.
    pub fn with_stand_ins(all: &[[i64; 2]], [start, end]: [i64; 2]) -> impl Iterator<Item = Self> {
        all.iter().enumerate().map(move |(at, &bounds @ [from, to])| {
            let before = at.checked_sub(1).map_or(start, |at| all[at][1]);
            let after = all.get(at + 1).map_or(end, |next| next[0]);
            let length = to.saturating_sub(from);
            Self { bounds, reach: [before.max(from.saturating_sub(length)), after.min(to.saturating_add(length))] }
        })
    }

    /// How much of the time between two moments stands in for it.
    fn stand_in_ns(&self, from: i64, to: i64) -> i64 {
        let overlap = |[start, end]: [i64; 2]| end.min(to).saturating_sub(start.max(from)).max(0);
        overlap(self.reach) - overlap(self.bounds)
    }

    /// For how much of it each moment stands.
    fn weight(&self) -> f64 {
        match self.stand_in_ns(i64::MIN, i64::MAX) {
            0 => 0.0,
            ns => self.bounds[1].abs_diff(self.bounds[0]) as f64 / ns as f64,
        }
    }
}

/// The result of the last search of a slice. Times come nearly in order, so it is usually the next one's too.
#[derive(Clone, Debug, Default)]
struct LastFound(Cell<usize>);

impl LastFound {
    #[inline(always)]
    fn partition_point<T>(&self, items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let (before, after) = items.split_at(self.0.get());
        if !before.last().is_none_or(&is_before) || after.first().is_some_and(&is_before) {
            self.0.set(items.partition_point(is_before));
        }
        self.0.get()
    }
}

/// From its start on, a [`Scale`] runs at this rate.
#[derive(Clone, Copy, Debug)]
struct Piece {
    start: i64,
    reading: i64,
    rate: f64,
}

impl Piece {
    #[inline]
    fn at(&self, ns: i64) -> i64 {
        self.reading.saturating_add((ns.saturating_sub(self.start) as f64 * self.rate) as i64)
    }
}

/// A clock that stands still in holes, and runs faster where the time stands in for them. Without holes it is the
/// run's clock.
#[derive(Clone, Debug, Default)]
pub(super) struct Scale(Vec<Piece>, LastFound);

impl Scale {
    /// Each hole comes with a factor for its stand-ins.
    pub fn new(holes: impl Iterator<Item = (Hole, f64)>) -> Self {
        let changes = holes.flat_map(|(hole @ Hole { bounds, reach }, factor)| {
            let more = factor * hole.weight();
            [(reach[0], more), (bounds[0], -more - 1.0), (bounds[1], more + 1.0), (reach[1], -more)]
        });
        let (mut pieces, mut rate) = (Vec::<Piece>::new(), 1.0);
        for (start, change) in changes.sorted_by_key(|&(ns, _)| ns) {
            rate += change;
            let reading = pieces.last().map_or(start, |last| last.at(start));
            pieces.pop_if(|last| last.start == start);
            pieces.push(Piece { start, reading, rate: rate.max(0.0) });
        }
        Self(pieces, LastFound::default())
    }

    #[inline]
    pub fn at(&self, ns: i64) -> i64 {
        self.0[..self.1.partition_point(&self.0, |piece| piece.start <= ns)].last().map_or(ns, |piece| piece.at(ns))
    }

    #[inline]
    pub fn between(&self, from: i64, to: i64) -> i64 {
        self.at(to).saturating_sub(self.at(from)).max(0)
    }
}

/// The holes of a run, in order.
#[derive(Default)]
pub(super) struct Holes(pub Vec<Hole>, LastFound);

impl Holes {
    pub fn new(holes: impl Iterator<Item = Hole>) -> Self {
        Self(holes.collect(), LastFound::default())
    }

    /// Whether any of them is estimated.
    pub fn has_estimates(&self) -> bool {
        self.0.iter().any(|hole| hole.reach != hole.bounds)
    }

    /// Whether the time between two moments reaches into one.
    #[inline]
    pub fn touch(&self, from: i64, to: i64) -> bool {
        self.0
            .get(self.1.partition_point(&self.0, |hole| hole.bounds[1] < from))
            .is_some_and(|hole| hole.bounds[0] <= to)
    }

    pub fn scale(&self) -> Scale {
        Scale::new(self.0.iter().map(|&hole| (hole, 1.0)))
    }

    /// For each process, the scale of its waits, and the seconds in MPI of which the windows tell nothing. It is empty
    /// if nothing is estimated.
    pub fn scales_of_waits(&self, timelines: &Timelines, profiles: &[ProcessProfile]) -> io::Result<Vec<(Scale, f64)>> {
        if !self.has_estimates() {
            return Ok(Vec::new());
        }
        // By process and hole: the time in MPI that its stand-ins give it.
        let mut estimates = vec![vec![0.0; self.0.len()]; profiles.len()];
        timelines.spill.forward(|Interval { start, end, thread, category, .. }| {
            let inside = match timelines.meaning(category).activity {
                Activity::Mpi | Activity::Spinning => 1.0,
                Activity::Polls { inside, .. } => inside,
                _ => return Ok(()),
            };
            let first = self.1.partition_point(&self.0, |hole| hole.reach[1] <= start);
            let own = self.0.iter().zip(&mut estimates[timelines.thread(thread).process as usize]).skip(first);
            for (hole, seconds) in own.take_while(|(hole, _)| hole.reach[0] < end) {
                *seconds += inside * hole.weight() * hole.stand_in_ns(start, end) as f64 / 1e9;
            }
            Ok(())
        })?;
        Ok(profiles.iter().zip(estimates).map(|(profile, estimates)| self.corrected(profile, estimates)).collect())
    }

    /// The holes that lie in one interval of the account are corrected together, since it tells no more of them.
    fn corrected(&self, profile: &ProcessProfile, estimates: Vec<f64>) -> (Scale, f64) {
        let (account, holes) = (&profile.account, self.0.iter().copied().zip(estimates).collect_vec());
        let is_plain = profile.has_plain_account();
        let interval = |Hole { bounds: [from, to], .. }| {
            account.intervals.partition_point(|interval| interval.bounds_ns[1] <= from.midpoint(to))
        };
        let (mut factors, mut unseen) = (Vec::new(), 0.0);
        for group in holes.chunk_by(|a, b| interval(a.0) == interval(b.0)) {
            let estimate: f64 = group.iter().map(|(_, seconds)| seconds).sum();
            let known =
                group.iter().filter(|(hole, _)| hole.weight() > 0.0).map(|(hole, _)| account.load(hole.bounds).in_mpi);
            let known = if is_plain { known.sum() } else { estimate };
            let factor = if estimate > 0.0 { (known / estimate).min(MAX_CORRECTION) } else { 1.0 };
            factors.extend(group.iter().map(|&(hole, _)| (hole, factor)));
            unseen += (known - MAX_CORRECTION * estimate).max(0.0);
        }
        (Scale::new(factors.into_iter()), unseen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_windows_beside_a_hole_take_its_time() {
        let scale = Holes::new(Hole::with_stand_ins(&[[1000, 1100], [1110, 1510]], [0, 1550])).scale();
        let lengths = [[0, 900], [900, 1000], [1000, 1100], [1100, 1110], [1110, 1510], [1510, 1550], [0, 1550]];
        let lengths = lengths.map(|[from, to]| scale.between(from, to));
        let expected = [900, 100 + 91, 0, 10 + 9 + 80, 0, 40 + 320, 1550];
        assert!(lengths.iter().zip(expected).all(|(found, wanted)| found.abs_diff(wanted) <= 2), "{lengths:?}");
    }
}
