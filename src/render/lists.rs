//! Lists in words, cut short so that no sentence grows with the job.

use std::borrow::Borrow;
use std::fmt::Display;

use itertools::Itertools;

/// `rank 3`, or `ranks 0-3, 8`, cut short after a few ranges. The ranks must be in order.
pub fn name_ranks(ranks: impl IntoIterator<Item = impl Borrow<u32>>) -> String {
    let (list, is_one) = number_list(ranks);
    format!("rank{} {list}", if is_one { "" } else { "s" })
}

/// `0-3, 8`, cut short after a few ranges, and whether that is a single number. They must be in order.
pub(crate) fn number_list(numbers: impl IntoIterator<Item = impl Borrow<u32>>) -> (String, bool) {
    first_ranges(numbers, 6)
}

/// As [`number_list`], cut short after this many ranges.
pub(crate) fn first_ranges(numbers: impl IntoIterator<Item = impl Borrow<u32>>, shown: usize) -> (String, bool) {
    let ranges = numbers.into_iter().map(|number| (*number.borrow(), *number.borrow()));
    let ranges = ranges.coalesce(|a, b| if b.0 <= a.1.saturating_add(1) { Ok((a.0, b.1)) } else { Err((a, b)) });
    let ranges = ranges.collect_vec();
    let name = |&(first, last): &(u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let list = ranges.iter().take(shown).map(name).join(", ");
    match ranges.iter().skip(shown).map(|(first, last)| u64::from(last - first) + 1).sum() {
        0 => (list, matches!(ranges[..], [(first, last)] if first == last)),
        more => (format!("{list} and {more} more"), false),
    }
}

/// `a, b`, or with more than `shown` names `a, b`, the `joint`, and `3 more`.
pub(crate) fn name_some(names: impl ExactSizeIterator<Item = impl Display>, shown: usize, joint: &str) -> String {
    let more = beyond(names.len(), shown).map(|more| format!("{joint}{more} more"));
    names.take(shown).join(", ") + &more.unwrap_or_default()
}

/// The number of items that are left out when only the first `shown` are listed. `None` if none is.
pub(crate) fn beyond(all: usize, shown: usize) -> Option<usize> {
    all.checked_sub(shown).filter(|&more| more > 0)
}

/// The sentences whose conditions hold.
pub(crate) fn applicable<const N: usize>(sentences: [(bool, &str); N]) -> impl Iterator<Item = String> {
    sentences.into_iter().filter(|&(applies, _)| applies).map(|(_, sentence)| sentence.to_owned())
}

pub(crate) fn capitalized(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}
