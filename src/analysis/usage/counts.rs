//! Sums of the counts that are truly known for a part of the program, and the rates that they give.

use std::collections::{BTreeMap, BTreeSet};

use super::{CounterRow, UsageTables};

/// A rate is given if one of its two counters has this many samples there. It is then good to about a fifth.
const LEAST_SAMPLES: f64 = 50.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub value: f64,
    /// How many of the counter's own samples it rests on. It is infinite for a count that was read exactly.
    pub samples: f64,
}

/// By the counter's name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts<'a>(BTreeMap<&'a str, Count>);

impl<'a> Counts<'a> {
    pub fn add(&mut self, counter: &'a str, count: Count) {
        let sum = self.0.entry(counter).or_default();
        *sum = Count { value: sum.value + count.value, samples: sum.samples + count.samples };
    }

    pub fn get(&self, counter: &str) -> Option<Count> {
        self.0.get(counter).copied()
    }

    /// `None` if either counter is missing, `per` is zero, or there are too few samples.
    pub fn ratio(&self, counter: &str, per: &str) -> Option<f64> {
        let (count, per) = (self.get(counter)?, self.get(per)?);
        (per.value > 0.0 && count.samples.max(per.samples) >= LEAST_SAMPLES).then(|| count.value / per.value)
    }

    /// Sums the [attributed](CounterRow::is_attributed) rows that have a `key`. A counter that has such a row anywhere
    /// is 0 where it has none.
    pub fn by_key<K: Ord>(
        rows: impl Iterator<Item = &'a CounterRow>,
        key: impl Fn(&'a CounterRow) -> Option<K>,
    ) -> BTreeMap<K, Self> {
        let (mut sums, mut names) = (BTreeMap::<K, Self>::new(), BTreeSet::new());
        for row in rows.filter(|row| row.is_attributed) {
            let samples = if row.apportioned { row.samples.unwrap_or(0) as f64 } else { f64::INFINITY };
            let count = Count { value: row.value.unwrap_or(0) as f64, samples };
            key(row).into_iter().for_each(|key| sums.entry(key).or_default().add(&row.name, count));
            names.insert(&*row.name);
        }
        sums.values_mut().for_each(|sum| names.iter().for_each(|name| sum.add(name, Count::default())));
        sums
    }
}

impl UsageTables {
    /// The rows of the ranks, or without MPI of the processes.
    pub fn own_counters(&self) -> impl Iterator<Item = &CounterRow> + Clone {
        self.counters.iter().filter(|row| !row.owner.of_child)
    }
}
