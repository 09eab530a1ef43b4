//! Finds the points at which a series of measurements changes. Neighbouring segments are joined, the most alike first,
//! until all that are left differ by far more than their own scatter.

use itertools::{Itertools, izip};

/// Two segments differ if the means of one feature are this far apart, and this many standard errors.
const LEAST_CHANGE: f64 = 0.15;
const LEAST_ERRORS: f64 = 5.0;
/// A segment has at least this many steps, and this share of the time.
const LEAST_STEPS: usize = 3;
const LEAST_SHARE: f64 = 0.04;
const MAX_SEGMENTS: usize = 8;

/// One measurement. Its features lie between 0 and 1.
pub(super) struct Step {
    pub length: f64,
    pub features: Vec<f64>,
}

struct Segment {
    /// The index of its first step, and how many it has.
    first: usize,
    steps: usize,
    length: f64,
    means: Vec<f64>,
    /// For each feature, the sum of its squared deviations, weighted by length.
    squares: Vec<f64>,
}

impl Segment {
    /// Whether it differs from the next one, and what joining the two would add to the squared deviations.
    fn compare(&self, next: &Self, whole: f64) -> (bool, f64) {
        let (steps, length) = ((self.steps + next.steps) as f64, self.length + next.length);
        let inverse = 1.0 / self.steps as f64 + 1.0 / next.steps as f64;
        let features = izip!(&self.means, &next.means, &self.squares, &next.squares);
        let mut changes = features.map(|(a, b, own, theirs)| ((a - b).abs(), (own + theirs) / length));
        let largest = changes.clone().map(|(change, _)| change).fold(0.0, f64::max);
        let is_long = |segment: &Self| segment.steps >= LEAST_STEPS && segment.length >= LEAST_SHARE * whole;
        let is_clear = |(change, variance): (f64, f64)| {
            change >= LEAST_CHANGE.max(LEAST_ERRORS * (variance * steps / (steps - 2.0) * inverse).sqrt())
        };
        (is_long(self) && is_long(next) && changes.any(is_clear), largest.powi(2) * self.length * next.length / length)
    }

    fn join(&mut self, next: Self) {
        let share = next.length / (self.length + next.length);
        for (mean, squares, theirs, more) in izip!(&mut self.means, &mut self.squares, next.means, next.squares) {
            *squares += more + (theirs - *mean).powi(2) * self.length * share;
            *mean += share * (theirs - *mean);
        }
        (self.steps, self.length) = (self.steps + next.steps, self.length + next.length);
    }

    /// The time in a step that belongs to this segment rather than to the next, if the step is a mixture of the two.
    fn part_of(&self, step: &Step, next: &Self) -> f64 {
        let along =
            |point: &[f64]| izip!(point, &self.means, &next.means).map(|(x, a, b)| (x - b) * (a - b)).sum::<f64>();
        step.length * (along(&step.features) / along(&self.means)).clamp(0.0, 1.0)
    }
}

/// The times of the changes, from the first step's start. Each step must have a length.
pub(super) fn find(steps: &[Step]) -> Vec<f64> {
    let segments = steps.iter().enumerate().map(|(first, Step { length, features })| Segment {
        first,
        steps: 1,
        length: *length,
        means: features.clone(),
        squares: vec![0.0; features.len()],
    });
    let (mut segments, whole) = (segments.collect_vec(), steps.iter().map(|step| step.length).sum());
    let mut borders = segments.iter().tuple_windows().map(|(a, b)| a.compare(b, whole)).collect_vec();
    while let Some(at) = borders.iter().position_min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
        && (!borders[at].0 || segments.len() > MAX_SEGMENTS)
    {
        let next = segments.remove(at + 1);
        segments[at].join(next);
        borders.remove(at);
        for at in at.saturating_sub(1)..borders.len().min(at + 1) {
            borders[at] = segments[at].compare(&segments[at + 1], whole);
        }
    }
    let changes = segments.iter().tuple_windows().map(|(before, after)| {
        let (earlier, beside) = steps[..=after.first].split_at(after.first - 1);
        let parts = beside.iter().map(|step| before.part_of(step, after));
        earlier.iter().map(|step| step.length).chain(parts).sum()
    });
    changes.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Steps of one second. The noise is spread evenly over this width.
    fn changes(values: impl Iterator<Item = f64>, noise: f64) -> Vec<f64> {
        let random =
            std::iter::successors(Some(1u32), |state| Some(state.wrapping_mul(747_796_405).wrapping_add(12345)));
        let steps = values.zip(random).map(|(value, random)| Step {
            length: 1.0,
            features: vec![0.5, value + noise * (f64::from(random) / f64::from(u32::MAX) - 0.5)],
        });
        find(&steps.collect_vec())
    }

    #[test]
    fn changes_are_found_within_a_step() {
        let value = |step| match step {
            ..20 => 0.9,
            20 => 0.6,
            21..70 => 0.3,
            _ => 0.6,
        };
        let found = changes((0..100).map(value), 0.1);
        assert!(matches!(found[..], [a, b] if (a - 20.5).abs() < 0.3 && (b - 70.0).abs() < 0.5), "{found:?}");
    }

    #[test]
    fn noise_a_short_spike_and_a_quick_cycle_are_no_changes() {
        assert_eq!(changes((0..300).map(|_| 0.5), 0.8), []);
        assert_eq!(changes((0..300).map(|step| if (100..104).contains(&step) { 1.0 } else { 0.3 }), 0.05), []);
        assert_eq!(changes((0..300).map(|step| f64::from(step / 5 % 2)), 0.05), []);
    }
}
