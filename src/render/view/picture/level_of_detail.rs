//! Spans of time on many tracks, within a budget. While they fit, each is kept as it is. After that, those shorter than
//! the grain are summed by category in bins of that width, and the grain doubles as often as it must. No time and no
//! count is lost by that.

use itertools::Itertools;
use rustc_hash::FxHashMap;

/// What a span takes of the budget, in aggregates.
const SPAN_COST: usize = 3;
const FIRST_GRAIN_NS: i64 = 64;

/// A thread, by its index among the picture's lanes, and a level of nesting.
pub type TrackId = (u32, u32);

#[derive(Clone, Copy, Debug)]
pub struct Span<A> {
    pub start_ns: i64,
    pub end_ns: i64,
    pub category: u32,
    pub detail: A,
}

/// The short spans of one category in one bin. Each counts where it starts.
#[derive(Clone, Copy, Debug)]
pub struct Aggregate {
    /// The start of the bin, in grains.
    pub bin: i64,
    pub category: u32,
    pub count: u32,
    pub ns: u64,
}

pub struct Track<A> {
    pub spans: Vec<Span<A>>,
    pub aggregates: Vec<Aggregate>,
}

impl<A> Track<A> {
    fn cost(&self) -> usize {
        SPAN_COST * self.spans.len() + self.aggregates.len()
    }

    fn sort(&mut self) {
        self.spans.sort_by_key(|span| span.start_ns);
        self.aggregates.sort_by_key(|aggregate| (aggregate.bin, aggregate.category));
        self.aggregates.dedup_by(|later, kept| kept.absorb(later));
    }
}

impl Aggregate {
    fn absorb(&mut self, other: &Self) -> bool {
        let is_same = (self.bin, self.category) == (other.bin, other.category);
        if is_same {
            (self.count, self.ns) = (self.count.saturating_add(other.count), self.ns.saturating_add(other.ns));
        }
        is_same
    }
}

/// Adds a span to the aggregates. It is shorter than the grain, so it lies in one bin or two.
#[inline]
fn aggregate_into<A>(aggregates: &mut Vec<Aggregate>, span: &Span<A>, grain_ns: i64) {
    /// A bin seldom holds more categories, and sorting finds the rest.
    const NEAR: usize = 16;
    let bin = span.start_ns >> grain_ns.trailing_zeros();
    let edge = span.end_ns.min((bin + 1) * grain_ns);
    let first = Aggregate { bin, category: span.category, count: 1, ns: (edge - span.start_ns) as u64 };
    let second =
        (edge < span.end_ns).then(|| Aggregate { bin: bin + 1, count: 0, ns: (span.end_ns - edge) as u64, ..first });
    for aggregate in [first].into_iter().chain(second) {
        if !aggregates.iter_mut().rev().take(NEAR).any(|known| known.absorb(&aggregate)) {
            aggregates.push(aggregate);
        }
    }
}

/// The spans of one kind, such as the calls or the waits.
#[derive(Default)]
pub struct Layer<A> {
    tracks: FxHashMap<TrackId, Track<A>>,
    /// 0 while all spans are kept, and then a power of two.
    pub grain_ns: i64,
    /// The lanes from this one on are left out: even one bin for the whole run was too much for them.
    pub first_blank: Option<u32>,
    latest_ns: i64,
    cost: usize,
    budget: usize,
}

impl<A> Layer<A> {
    /// A layer that can keep `spans` spans exactly.
    pub(super) fn new(spans: usize) -> Self {
        let (tracks, budget) = (FxHashMap::default(), SPAN_COST * spans);
        Self { tracks, grain_ns: 0, first_blank: None, latest_ns: 0, cost: 0, budget }
    }

    /// The span's times must lie from 0 to 2^60, and it must not end before it starts.
    #[inline]
    pub(super) fn add(&mut self, id: TrackId, span: Span<A>) {
        if self.first_blank.is_some_and(|lane| id.0 >= lane) {
            return;
        }
        self.latest_ns = self.latest_ns.max(span.end_ns);
        let track = self.tracks.entry(id).or_insert_with(|| Track { spans: Vec::new(), aggregates: Vec::new() });
        let before = track.cost();
        if span.end_ns - span.start_ns < self.grain_ns {
            aggregate_into(&mut track.aggregates, &span, self.grain_ns);
        } else {
            track.spans.push(span);
        }
        self.cost += track.cost() - before;
        if self.cost > self.budget {
            self.shrink();
        }
    }

    /// Gives up at least a quarter of what it holds.
    #[cold]
    fn shrink(&mut self) {
        let target = self.cost * 3 / 4;
        while self.cost > target {
            if self.grain_ns > self.latest_ns {
                let half = self.tracks.keys().map(|&(lane, _)| lane + 1).max().unwrap_or(0) / 2;
                self.first_blank = Some(half);
                self.tracks.retain(|&(lane, _), _| lane < half);
            } else {
                self.double_grain();
            }
            self.cost = self.tracks.values().map(Track::cost).sum();
        }
    }

    fn double_grain(&mut self) {
        let grain_ns = (2 * self.grain_ns).max(FIRST_GRAIN_NS);
        self.grain_ns = grain_ns;
        for track in self.tracks.values_mut() {
            track.aggregates.iter_mut().for_each(|aggregate| aggregate.bin >>= 1);
            for span in track.spans.extract_if(.., |span| span.end_ns - span.start_ns < grain_ns) {
                aggregate_into(&mut track.aggregates, &span, grain_ns);
            }
            track.sort();
            track.spans.shrink_to_fit();
            track.aggregates.shrink_to_fit();
        }
    }

    pub(super) fn finish(&mut self) {
        self.tracks.values_mut().for_each(Track::sort);
    }

    /// How many spans it can keep exactly.
    pub fn room(&self) -> usize {
        self.budget / SPAN_COST
    }

    /// Shrinks if it holds more than a twentieth of its budget, and returns whether it did.
    pub(super) fn shrink_if_large(&mut self) -> bool {
        (self.cost > self.budget / 20).then(|| self.shrink()).is_some()
    }

    /// The tracks in the order of their ids. Each is in the order of time.
    pub fn tracks(&self) -> Vec<(TrackId, &Track<A>)> {
        self.tracks.iter().map(|(&id, track)| (id, track)).sorted_by_key(|&(id, _)| id).collect()
    }

    /// How many spans of the chosen categories it keeps exactly, and how many only in aggregates.
    pub fn counts(&self, chosen: impl Fn(u32) -> bool) -> (u64, u64) {
        let spans = self.tracks.values().flat_map(|track| &track.spans).filter(|span| chosen(span.category));
        let aggregates = self.tracks.values().flat_map(|track| &track.aggregates).filter(|one| chosen(one.category));
        (spans.count() as u64, aggregates.map(|aggregate| u64::from(aggregate.count)).sum())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn any_budget_keeps_every_count_every_nanosecond_and_every_long_span(
            steps in prop::collection::vec((0..3u32, 0..4u32, 0..5000i64, 0..22u32), 0..600),
            budget in 16..400usize,
            backwards: bool,
        ) {
            let mut now = [0; 3];
            let spans = steps.iter().map(|&(lane, category, gap, bits)| {
                let start_ns = now[lane as usize] + gap;
                now[lane as usize] = start_ns + (gap << bits >> 8);
                (lane, Span { start_ns, end_ns: now[lane as usize], category, detail: () })
            });
            let mut spans: Vec<_> = spans.collect();
            if backwards {
                spans.reverse();
            }
            let (mut layer, mut sums) = (Layer::new(budget), BTreeMap::<_, [i64; 2]>::new());
            let mut add = |key, count: i64, ns: i64| {
                let sum = sums.entry(key).or_default();
                *sum = [sum[0] + count, sum[1] + ns];
            };
            for &(lane, span) in &spans {
                layer.add((lane, 0), span);
                add((lane, span.category), 1, span.end_ns - span.start_ns);
                prop_assert!(layer.tracks.values().map(Track::cost).sum::<usize>() <= SPAN_COST * budget);
            }
            layer.finish();
            let mut kept = 0;
            for ((lane, _), track) in layer.tracks() {
                track.spans.iter().for_each(|span| add((lane, span.category), -1, span.start_ns - span.end_ns));
                track.aggregates.iter().for_each(|aggregate| add((lane, aggregate.category), -i64::from(aggregate.count), -(aggregate.ns as i64)));
                for bin in track.aggregates.chunk_by(|a, b| a.bin == b.bin) {
                    prop_assert!(bin.iter().map(|aggregate| aggregate.ns).sum::<u64>() <= layer.grain_ns as u64);
                }
                kept += track.spans.len();
            }
            prop_assert!(sums.values().all(|&left| left == [0, 0]), "{sums:?}");
            prop_assert_eq!(kept, spans.iter().filter(|(_, span)| span.end_ns - span.start_ns >= layer.grain_ns).count());
            prop_assert_eq!(layer.grain_ns == 0, spans.len() <= budget);
        }
    }

    #[test]
    fn lanes_go_when_no_grain_is_coarse_enough() {
        let mut layer = Layer::new(10);
        (0..100).for_each(|lane| layer.add((lane, 0), Span { start_ns: 5, end_ns: 9, category: 0, detail: () }));
        let kept: Vec<_> = layer.tracks().iter().map(|&((lane, _), _)| lane).collect();
        assert!(kept.len() > 5 && kept.iter().copied().eq(0..layer.first_blank.unwrap()), "{kept:?}");
    }
}
