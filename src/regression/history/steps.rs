//! Finds the steps and the slow drifts in a series of noisy values.
//!
//! The series is cut into the level or sloping pieces that fit it best, where each piece and each slope has a price.

use std::ops::Range;

use itertools::Itertools;

/// The prices of a piece and of a slope, in variances of the noise for each unit of the logarithm of the length.
const PIECE_PRICE: f64 = 4.0;
const SLOPE_PRICE: f64 = 2.0;
/// A step or a drift must be this many of its standard errors.
const CERTAINTY: f64 = 4.0;
/// A drift takes at least this many commits.
const LEAST_DRIFT: usize = 6;

/// A change from one value to another. A step lies between two neighbours, and a drift spans all between its ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Move {
    pub from: usize,
    pub to: usize,
    pub before: f64,
    pub after: f64,
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

/// The standard deviation of one value, from the differences of neighbours, which steps and drifts hardly change.
pub(super) fn noise(values: &[f64]) -> f64 {
    let differences = || values.windows(2).map(|two| two[1] - two[0]);
    let drift = median(differences());
    median(differences().map(|difference| (difference - drift).abs())) / 0.6745 / 2f64.sqrt()
}

/// A straight line through some values.
struct Line {
    middle: f64,
    mean: f64,
    slope: f64,
    /// The sum of the squares of the places' distances from the middle, and that of the values' from the mean.
    spread: f64,
    squares: f64,
}

impl Line {
    fn at(&self, place: usize) -> f64 {
        self.mean + self.slope * (place as f64 - self.middle)
    }

    fn squares_off_line(&self) -> f64 {
        (self.squares - self.slope.powi(2) * self.spread).max(0.0)
    }
}

/// Running sums of the values, of their squares, and of their products with their places.
struct Sums(Vec<[f64; 3]>);

impl Sums {
    fn of(values: &[f64]) -> Self {
        let mut sums = vec![[0.0; 3]];
        for (at, value) in values.iter().enumerate() {
            sums.push([sums[at][0] + value, sums[at][1] + value * value, sums[at][2] + value * at as f64]);
        }
        Self(sums)
    }

    fn line(&self, part: Range<usize>) -> Line {
        let [sum, squares, products] = [0, 1, 2].map(|at| self.0[part.end][at] - self.0[part.start][at]);
        let (count, middle) = (part.len() as f64, (part.start + part.end - 1) as f64 / 2.0);
        let spread = count * (count * count - 1.0) / 12.0;
        let slope = if part.len() > 1 { (products - middle * sum) / spread } else { 0.0 };
        Line { middle, mean: sum / count, slope, spread, squares: squares - sum * sum / count }
    }
}

/// One value that lies far from both its neighbours, on the same side, is one slow run and no pair of steps.
fn without_spikes(values: &[f64], noise: f64) -> Vec<f64> {
    let at = |place: usize| match values.get(place.wrapping_sub(1)).zip(values.get(place + 1)) {
        Some((&left, &right)) => {
            let (value, near) = (values[place], values[place].clamp(left.min(right), left.max(right)));
            let likely = if (left - right).abs() < CERTAINTY * noise { left.midpoint(right) } else { near };
            if (value - near).abs() > 2.0 * noise { likely } else { value }
        }
        None => values[place],
    };
    (0..values.len()).map(at).collect()
}

/// The pieces, each with its line.
fn pieces(sums: &Sums, length: usize, noise: f64) -> Vec<(Range<usize>, Line)> {
    let unit = noise.powi(2) * (length as f64).ln().max(2.0);
    let fit = |part: Range<usize>| {
        let (may_slope, line) = (part.len() >= LEAST_DRIFT, sums.line(part));
        match line.squares_off_line() + SLOPE_PRICE * unit {
            cost if may_slope && cost < line.squares => (cost, line),
            _ => (line.squares, Line { slope: 0.0, ..line }),
        }
    };
    // For each end: the least cost up to there, and where the last piece then starts.
    let mut best = vec![(0.0, 0)];
    for end in 1..=length {
        let costs = (0..end).map(|start| (best[start].0 + fit(start..end).0 + PIECE_PRICE * unit, start));
        best.extend(costs.min_by(|a: &(f64, usize), b| a.0.total_cmp(&b.0)));
    }
    let ends = std::iter::successors(Some(length), |&end| Some(best[end].1).filter(|&start| start > 0)).collect_vec();
    ends.into_iter().rev().map(|end| (best[end].1..end, fit(best[end].1..end).1)).collect()
}

/// `least` gives the smallest change that matters at a level. `least_noise` keeps a few values that happen to agree from
/// making any other look certain.
pub(super) fn find(values: &[f64], least_noise: f64, least: &dyn Fn(f64) -> f64) -> Vec<Move> {
    let noise = noise(values).max(least_noise);
    let sums = Sums::of(&without_spikes(values, noise));
    let pieces = if values.len() > 1 { pieces(&sums, values.len(), noise) } else { return Vec::new() };
    let usual = median(values.iter().copied());
    let steps = pieces.iter().tuple_windows().filter_map(|((old, before), (new, after))| {
        let step =
            Move { from: old.end - 1, to: new.start, before: before.at(old.end - 1), after: after.at(new.start) };
        // The noise of a time grows with the time.
        let noise = if usual > 0.0 { noise * (step.before / usual).max(1.0) } else { noise };
        let (mut size, mut variance) = (after.mean - before.mean, 1.0 / old.len() as f64 + 1.0 / new.len() as f64);
        if before.slope != 0.0 || after.slope != 0.0 {
            // Beside a drift, a step is what is left when both pieces have the same slope.
            let [first, second] = [old, new].map(|piece| sums.line(piece.clone()));
            let (spread, distance) = (first.spread + second.spread, second.middle - first.middle);
            size -= distance * (first.slope * first.spread + second.slope * second.spread) / spread;
            variance += distance.powi(2) / spread;
        }
        (size.abs() > least(step.before).max(CERTAINTY * noise * variance.sqrt())).then_some(step)
    });
    let steps = steps.collect_vec();
    let borders = [0].into_iter().chain(steps.iter().map(|step| step.to)).chain([values.len()]);
    let drifts =
        borders.tuple_windows().filter(|(start, end)| end - start >= LEAST_DRIFT).filter_map(|(start, end)| {
            let line = sums.line(start..end);
            let drift = Move { from: start, to: end - 1, before: line.at(start), after: line.at(end - 1) };
            let scatter = (line.squares_off_line() / (end - start - 2) as f64).sqrt().max(noise);
            let is_certain = line.slope.abs() > CERTAINTY * scatter / line.spread.sqrt();
            (is_certain && (drift.after - drift.before).abs() > least(drift.before)).then_some(drift)
        });
    steps.iter().copied().chain(drifts).sorted_by_key(|found| found.to).collect()
}
