//! Sums of times by key. Keys are kept in order, so that ties fall the same way in every report.

use std::collections::BTreeMap;

pub(crate) fn sum_by_key<K: Ord>(times: impl IntoIterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    let mut sums = BTreeMap::new();
    times.into_iter().for_each(|(key, seconds)| *sums.entry(key).or_default() += seconds);
    sums
}

/// The key with the largest sum, and that sum. Of equal sums, it takes the last key.
pub(crate) fn largest_sum<K: Ord>(times: impl IntoIterator<Item = (K, f64)>) -> Option<(K, f64)> {
    sum_by_key(times).into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The key with the largest value. Of equal values, it takes the first key.
pub(crate) fn largest<K: Copy>(times: &BTreeMap<K, f64>) -> Option<(K, f64)> {
    times.iter().rev().max_by(|a, b| a.1.total_cmp(b.1)).map(|(&key, &seconds)| (key, seconds))
}
