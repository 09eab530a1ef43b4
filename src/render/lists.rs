//! Lists in words, cut short so that no sentence grows with the job.

use std::fmt::Display;

use itertools::Itertools;

/// `rank 3`, or `ranks 0-3, 8`, cut short after a few ranges. The ranks are in order.
pub fn name_ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let (list, is_one) = number_list(ranks);
    format!("rank{} {list}", if is_one { "" } else { "s" })
}

/// `0-3, 8`, cut short after a few ranges, and whether that is a single number. The numbers are in order.
pub(crate) fn number_list(numbers: impl IntoIterator<Item = u32>) -> (String, bool) {
    const SHOWN: usize = 6;
    let mut ranges: Vec<(u32, u32)> = Vec::new();
    for number in numbers {
        match ranges.last_mut() {
            Some((_, last)) if number <= last.saturating_add(1) => *last = number,
            _ => ranges.push((number, number)),
        }
    }
    let name = |&(first, last): &(u32, u32)| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let list = ranges.iter().take(SHOWN).map(name).join(", ");
    match ranges.iter().skip(SHOWN).map(|(first, last)| u64::from(last - first) + 1).sum() {
        0 => (list, matches!(ranges[..], [(first, last)] if first == last)),
        more => (format!("{list} and {more} more"), false),
    }
}

/// `a, b`, or past the first few `a, b and 3 more`.
pub(crate) fn name_some(names: impl ExactSizeIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 4;
    let (more, list) = (names.len().saturating_sub(SHOWN), names.take(SHOWN).join(", "));
    if more == 0 { list } else { format!("{list} and {more} more") }
}
