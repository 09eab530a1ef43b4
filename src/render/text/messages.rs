//! Messages and one-sided calls: who sent how much to whom, and in what sizes.

use std::cmp::Reverse;

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::report::{Messages, Pair};
use ranktrace_analysis::sums::totals_by_key;
use ranktrace_model::AccessKind;

use crate::terminal::{paragraph, table, titled};
use crate::units::{binary_bytes, bytes, count, counted, percent};

/// The widest matrix that fits the page.
const MAX_MATRIX: u32 = 8;
const MAX_PAIRS: usize = 6;
const MAX_SIZES: usize = 8;
const BAR: f64 = 30.0;

pub(super) fn pairs(report: &Report) -> Vec<String> {
    let verdicts = chain(verdict(&report.messages), one_sided(&report.messages)).map(|text| paragraph("", &text));
    let verdicts = verdicts.collect_vec();
    if verdicts.is_empty() {
        return Vec::from_iter(
            (report.ranks.len() > 1).then(|| "No point-to-point messages between the ranks.".into()),
        );
    }
    let pairs = &report.messages.traffic();
    let size = pairs.iter().map(|pair| report.run.ranks.max(pair.from.max(pair.to).saturating_add(1))).max();
    let rows = size.map(|size| if size <= MAX_MATRIX { matrix(pairs, size) } else { busiest(pairs) });
    chain(verdicts, rows.unwrap_or_default()).collect()
}

fn one_sided(messages: &Messages) -> Option<String> {
    let sums = totals_by_key(messages.one_sided.iter().map(|row| (row.operation, [row.count, row.bytes])));
    let parts = sums.into_iter().map(|(kind, [calls, volume])| {
        let noun = match kind {
            AccessKind::Put => "put",
            AccessKind::Get => "get",
            AccessKind::Accumulate => "accumulate",
        };
        format!("{} with {}", counted(calls, noun), bytes(volume))
    });
    let also = if messages.pairs.is_empty() { "" } else { "both messages and " };
    (!messages.one_sided.is_empty()).then(|| {
        format!("One-sided: {}. The table counts {also}these calls, from origin to target.", { parts }.join(", "))
    })
}

fn verdict(messages: &Messages) -> Option<String> {
    let (sent, volume) = messages.sent();
    let exceptions = [
        (messages.unmatched_sends, "send", "never received"),
        (messages.unmatched_receives, "receive", "with no send"),
        (messages.sends_not_covered, "send", "whose receive the trace does not cover"),
        (messages.receives_not_covered, "receive", "whose send the trace does not cover"),
    ];
    let exceptions = exceptions.into_iter().filter(|&(number, ..)| number > 0);
    let exceptions = exceptions.map(|(number, noun, what)| format!("{} {what}", counted(number, noun))).join("; ");
    let outside = (messages.sends_to_other_worlds > 0).then(|| {
        let sends = counted(messages.sends_to_other_worlds, "send");
        format!("{sends} went to another MPI world, as after MPI_Comm_spawn.")
    });
    let matched = match exceptions.is_empty() {
        true if sent == 0 => return outside.map(|outside| format!("Messages: none within this world. {outside}")),
        true => "all matched".to_owned(),
        false => format!("{} matched; {exceptions}", count(messages.matched)),
    };
    let mut text = format!("Messages: {}, {}, {matched}.", count(sent), bytes(volume));
    if messages.backwards > 0 {
        text += &format!(" The clocks disagree: {} seemed to arrive before being sent.", count(messages.backwards));
    }
    text.extend(outside.map(|outside| format!(" Besides, {outside}")));
    Some(text)
}

fn matrix(pairs: &[Pair], size: u32) -> Vec<String> {
    let header: Vec<_> = ["from \\ to".to_owned()].into_iter().chain((0..size).map(|to| to.to_string())).collect();
    let rows = (0..size).map(|from| {
        let cell = |to| match pairs.iter().find(|pair| (pair.from, pair.to) == (from, to)) {
            Some(pair) if size <= MAX_MATRIX / 2 && pair.count < 10_000_000 => {
                format!("{} in {}", bytes(pair.bytes), count(pair.count))
            }
            Some(pair) => bytes(pair.bytes),
            None => "-".to_owned(),
        };
        [from.to_string()].into_iter().chain((0..size).map(cell)).collect()
    });
    table(&header, &[], rows)
}

fn busiest(pairs: &[Pair]) -> Vec<String> {
    let rows = pairs.iter().sorted_by_key(|pair| Reverse((pair.bytes, pair.count))).take(MAX_PAIRS);
    let rows = rows.map(|pair| vec![pair.from.to_string(), pair.to.to_string(), count(pair.count), bytes(pair.bytes)]);
    let footer = format!("  These are the busiest of {} pairs; --json has them all.", count(pairs.len() as u64));
    chain(table(&["from", "to", "messages", "bytes"], &[], rows), (pairs.len() > MAX_PAIRS).then_some(footer)).collect()
}

pub(super) fn sizes(report: &Report) -> Vec<String> {
    // Each class spans a power of two. Rows join neighbouring classes until they are few enough.
    let joined = |span: u32| {
        let classes = report.messages.sizes.iter();
        let rows = classes.map(|class| (class.max_bytes.count_ones().div_ceil(span), [class.count, class.bytes]));
        (span, totals_by_key(rows))
    };
    let Some((span, rows)) = (1..=10).map(joined).find(|(_, rows)| rows.len() <= MAX_SIZES) else { return Vec::new() };
    let most = rows.values().map(|&[messages, _]| messages).max().unwrap_or(0);
    let all_bytes: f64 = rows.values().map(|&[_, volume]| volume as f64).sum();
    let rows = rows.into_iter().map(|(group, [messages, volume])| {
        let bound = |group: u32| binary_bytes(1 << (group * span));
        let (from, below) = if group == 0 { ("0 B".to_owned(), bound(0)) } else { (bound(group - 1), bound(group)) };
        let bar = "#".repeat((BAR * messages as f64 / most as f64).ceil() as usize);
        vec![from, below, bytes(volume), percent(volume as f64, all_bytes), count(messages), bar]
    });
    titled("Message sizes", table(&["from", "below", "bytes", "share", "messages", ""], &[5], rows), None)
}
