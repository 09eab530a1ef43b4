//! How far a sampled figure may be from the truth. `docs/testing.md` derives these bounds.

use std::ops::RangeInclusive;

use ranktrace_model::usage::SAMPLE_NS;
use statrs::distribution::{Binomial, DiscreteCDF};

use super::Trace;

pub const SAMPLE_SECONDS: f64 = SAMPLE_NS as f64 / 1e9;
/// How often one bound may fail by chance. The suite may have 500 of them and still fail less than once in 200 runs.
const CHANCE: f64 = 1e-5;
/// The most of a thread's samples that fall, on average, in something other than the work that it was given.
const STRAY_SHARE: f64 = 0.03;
/// A region may gain or lose a sample at its start, and another at its end.
const EDGE_SAMPLES: u64 = 2;

/// The most of `samples` that fall in something that takes `share` of the time, but for [`CHANCE`].
pub fn most_samples(samples: u64, share: f64) -> u64 {
    let hits = Binomial::new(share, samples).unwrap();
    (0..samples).find(|&most| hits.sf(most) <= CHANCE).unwrap_or(samples)
}

/// The fewest of them, likewise.
pub fn fewest_samples(samples: u64, share: f64) -> u64 {
    samples - most_samples(samples, 1.0 - share)
}

pub fn samples_in(seconds: f64) -> u64 {
    (seconds / SAMPLE_SECONDS).round() as u64
}

/// The seconds that sampling may misplace, in a region with so many seconds of CPU time.
fn error_in(seconds: f64) -> f64 {
    (EDGE_SAMPLES + most_samples(samples_in(seconds), STRAY_SHARE)) as f64 * SAMPLE_SECONDS
}

#[track_caller]
pub fn assert_within(found: f64, bounds: RangeInclusive<f64>) {
    assert!(bounds.contains(&found), "found {found}, expected {bounds:?}");
}

impl Trace {
    /// For a figure that should have all of the `expected` seconds of CPU time. No rows at all would fail.
    #[track_caller]
    pub fn assert_sampled(&self, found: f64, expected: f64) {
        let error = error_in(expected);
        assert!(error < expected / 2.0, "{expected} s are too few samples to tell a wrong figure");
        assert_within(found, expected - error..=expected + error + self.output.stolen_seconds);
    }

    /// For a figure that should have none of the `elsewhere` seconds of CPU time. No rows at all would pass, so the
    /// caller must also check where that time did go.
    #[track_caller]
    pub fn assert_only_strays(&self, found: f64, elsewhere: f64) {
        assert_within(found, 0.0..=error_in(elsewhere) + self.output.stolen_seconds);
    }
}

#[test]
fn the_bounds_are_those_that_the_manual_gives() {
    let manual = std::fs::read_to_string(super::root().join("docs/testing.md")).unwrap();
    for ms in [100, 200, 400, 600] {
        let seconds = f64::from(ms) / 1e3;
        let strays = most_samples(samples_in(seconds), STRAY_SHARE);
        let row = format!("| {ms} ms | {} | {strays} | {:.0} ms |", samples_in(seconds), 1e3 * error_in(seconds));
        assert!(manual.contains(&row), "no {row} in docs/testing.md");
    }
}
