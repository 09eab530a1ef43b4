//! Point-to-point messages: who sent how much to whom, and in what sizes.

use std::cmp::Reverse;

use ranktrace_analysis::Report;
use ranktrace_analysis::report::{Messages, Pair};

use crate::terminal::{paragraph, table};
use crate::units::{binary_bytes, bytes, count, counted, percent};

/// The widest matrix that fits the page.
const MAX_MATRIX: u32 = 8;
const MAX_PAIRS: usize = 6;
const MAX_SIZES: usize = 8;
const BAR: f64 = 30.0;

pub(super) fn pairs(report: &Report) -> Vec<String> {
    let Some(verdict) = verdict(&report.messages) else {
        return Vec::from_iter(
            (report.ranks.len() > 1).then(|| "No point-to-point messages between the ranks.".to_owned()),
        );
    };
    let mut lines = vec![paragraph("", &verdict)];
    let pairs = &report.messages.pairs;
    let Some(highest) = pairs.iter().map(|pair| pair.from.max(pair.to)).max() else { return lines };
    match report.run.ranks.max(highest.saturating_add(1)) {
        size @ ..=MAX_MATRIX => lines.extend(matrix(pairs, size)),
        _ => lines.extend(busiest(pairs)),
    }
    lines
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
    let exceptions: Vec<_> =
        exceptions.map(|(number, noun, what)| format!("{} {what}", counted(number, noun))).collect();
    let outside = (messages.sends_to_other_worlds > 0).then(|| {
        let sends = counted(messages.sends_to_other_worlds, "send");
        format!("{sends} went to another MPI world, as after MPI_Comm_spawn.")
    });
    let matched = match exceptions.is_empty() {
        true if sent == 0 => return outside.map(|outside| format!("Messages: none within this world. {outside}")),
        true => "all matched".to_owned(),
        false => format!("{} matched; {}", count(messages.matched), exceptions.join("; ")),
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
    let mut sorted: Vec<_> = pairs.iter().collect();
    sorted.sort_by_key(|pair| Reverse((pair.bytes, pair.count)));
    let rows = sorted.iter().take(MAX_PAIRS);
    let rows = rows.map(|pair| vec![pair.from.to_string(), pair.to.to_string(), count(pair.count), bytes(pair.bytes)]);
    let mut lines = table(&["from", "to", "messages", "bytes"], &[], rows);
    if pairs.len() > MAX_PAIRS {
        lines.push(format!("  These are the busiest of {} pairs; --json has them all.", count(pairs.len() as u64)));
    }
    lines
}

pub(super) fn sizes(report: &Report) -> Vec<String> {
    // Each class spans a power of two. Rows join neighbouring classes until they are few enough.
    let joined = |span: u32| {
        let mut rows: Vec<(u32, u64, u64)> = Vec::new();
        for class in &report.messages.sizes {
            let group = class.max_bytes.count_ones().div_ceil(span);
            match rows.last_mut().filter(|row| row.0 == group) {
                Some(row) => *row = (group, row.1.saturating_add(class.count), row.2.saturating_add(class.bytes)),
                None => rows.push((group, class.count, class.bytes)),
            }
        }
        (span, rows)
    };
    let Some((span, rows)) = (1..=10).map(joined).find(|(_, rows)| rows.len() <= MAX_SIZES) else { return Vec::new() };
    let Some(most) = rows.iter().map(|row| row.1).max() else { return Vec::new() };
    let all_bytes: f64 = rows.iter().map(|row| row.2 as f64).sum();
    let rows = rows.iter().map(|&(group, messages, volume)| {
        let bound = |group: u32| binary_bytes(1 << (group * span));
        let (from, below) = if group == 0 { ("0 B".to_owned(), bound(0)) } else { (bound(group - 1), bound(group)) };
        let bar = "#".repeat((BAR * messages as f64 / most as f64).ceil() as usize);
        vec![from, below, bytes(volume), percent(volume as f64, all_bytes), count(messages), bar]
    });
    let mut lines = vec!["Message sizes".to_owned()];
    lines.extend(table(&["from", "below", "bytes", "share", "messages", ""], &[5], rows));
    lines
}
