//! Sums and groups by key. Keys are kept in order, so that ties fall the same way in every report.

use std::collections::BTreeMap;

use ranktrace_model::accumulate;

pub fn sum_by_key<K: Ord>(times: impl IntoIterator<Item = (K, f64)>) -> BTreeMap<K, f64> {
    let mut sums = BTreeMap::new();
    times.into_iter().for_each(|(key, seconds)| *sums.entry(key).or_default() += seconds);
    sums
}

/// The key with the largest sum, and that sum. Of equal sums, it takes the last key.
pub fn largest_sum<K: Ord>(times: impl IntoIterator<Item = (K, f64)>) -> Option<(K, f64)> {
    sum_by_key(times).into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The key with the largest value. Of equal values, it takes the first key.
pub fn largest<K>(times: impl IntoIterator<Item = (K, f64)>) -> Option<(K, f64)> {
    times.into_iter().min_by(|a, b| b.1.total_cmp(&a.1))
}

/// Adds without overflow, since the counts may come from a damaged file.
pub fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

/// As [`total`], for several counts under each key.
pub fn totals_by_key<K: Ord, const N: usize>(rows: impl IntoIterator<Item = (K, [u64; N])>) -> BTreeMap<K, [u64; N]> {
    let mut sums = BTreeMap::new();
    rows.into_iter().for_each(|(key, counts)| accumulate(sums.entry(key).or_insert([0; N]), counts));
    sums
}

pub fn group_by_key<K: Ord, T>(rows: impl Iterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.for_each(|row| groups.entry(key(&row)).or_default().push(row));
    groups
}
