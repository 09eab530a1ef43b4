//! Where everybody is: a row for those in the same state, and under its path, what they wait for.

use ranktrace_hang::{Activity, Liveness, Status, ThreadGroup};
use unicode_width::UnicodeWidthStr;

use super::sentences::{self, name, ranks, tag};
use super::span;
use crate::places::short;
use crate::terminal::{WIDTH, fit, table};
use crate::units::{count, counted};

const MAX_ROWS: usize = 10;
const MAX_PAIRS: usize = 4;
const MAX_TAGS: usize = 3;
const MAX_HOLDERS: usize = 2;
const LIST_WIDTH: usize = 14;
const MORE: &str = " < ...";

/// `0-3, 8`, cut short after whole ranges.
fn list(numbers: impl Iterator<Item = u32>) -> String {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable();
    let named = ranks(&numbers);
    let list = named.split_once(' ').filter(|_| !numbers.is_empty()).map_or("-", |(_, list)| list).replace(", ", ",");
    let cut = list.match_indices(',').map(|(at, _)| at).rfind(|at| at + 4 <= LIST_WIDTH).or(list.find(','));
    cut.filter(|_| list.len() > LIST_WIDTH).map_or(list.clone(), |at| format!("{},...", &list[..at]))
}

fn activity(row: &ThreadGroup, has_mpi: bool) -> String {
    match row.activity {
        Activity::In(function) => fit(function.name(), 26),
        Activity::Polling(_) => "polling".to_owned(),
        Activity::Outside { .. } if has_mpi => "not in MPI".to_owned(),
        Activity::Outside { .. } => "its own code".to_owned(),
        Activity::Finalized => "finalized".to_owned(),
        Activity::Unknown => "unknown".to_owned(),
        Activity::Untraced => "no trace".to_owned(),
    }
}

/// `<` leads from the site to its callers.
fn place(row: &ThreadGroup, room: usize) -> String {
    let mut line = match row.activity {
        Activity::Outside { last: Some(function) } => format!("last left {}", function.name()),
        Activity::Polling(function) => function.name().to_owned(),
        _ => String::new(),
    };
    for (depth, frame) in row.path.iter().enumerate() {
        let frame = short(frame, room);
        let joint = if line.is_empty() { "" } else { " < " };
        let reserve = if depth + 1 < row.path.len() { MORE.len() } else { 0 };
        if depth > 0 && line.width() + joint.len() + frame.width() + reserve > room {
            line += if line.width() + MORE.len() <= room { MORE } else { "" };
            break;
        }
        line = line + joint + &frame;
    }
    line
}

fn wait(row: &ThreadGroup, status: &Status) -> Option<String> {
    let mut parts = Vec::new();
    if !row.holders.is_empty() {
        let mut holders: Vec<_> = row.holders.iter().take(MAX_HOLDERS).map(|who| name(who, status)).collect();
        holders.extend((row.holders.len() > MAX_HOLDERS).then(|| format!("{} more", row.holders.len() - MAX_HOLDERS)));
        parts.push(format!("for {}", holders.join(", ")));
    } else if row.waits_for.len() > 1 && !row.pairs.is_empty() {
        let pairs = row.pairs.iter().take(MAX_PAIRS).map(|(rank, peer)| format!("{rank} for {peer}"));
        let pairs: Vec<_> = pairs.chain((row.pairs.len() > MAX_PAIRS).then(|| "...".to_owned())).collect();
        parts.push(format!("({})", pairs.join(", ")));
    } else if !row.waits_for.is_empty() {
        let any = if row.waits_for_any && row.waits_for.len() > 1 { "any of " } else { "" };
        parts.push(format!("for {any}{}", ranks(&row.waits_for)));
    }
    parts.extend(row.tags.iter().take(MAX_TAGS).map(|&one| tag(one)));
    parts.extend((row.tags.len() > MAX_TAGS).then(|| counted((row.tags.len() - MAX_TAGS) as u64, "more tag")));
    parts.extend(row.communicators.first().map(|first| match row.communicators.len() {
        1 => format!("on {first}"),
        all => format!("on {first} and {} like it", count(all as u64 - 1)),
    }));
    let verb = if row.liveness == Liveness::Alive { "waits" } else { "waited" };
    (!parts.is_empty()).then(|| format!("{verb} {}", parts.join(", ")))
}

pub(super) fn lines(status: &Status) -> Vec<String> {
    let rows = &status.groups[..status.groups.len().min(MAX_ROWS)];
    let everybody = || rows.iter().flat_map(|row| &row.who);
    let has_pids = if status.has_mpi {
        everybody().any(|who| who.rank.is_none())
    } else {
        sentences::has_several_processes(status)
    };
    let has_threads = everybody().any(|who| who.thread.is_some());
    // If all are dead in one way, the headline has said so.
    let endings_differ = rows.iter().any(|row| row.liveness != rows[0].liveness);
    let header = ["ranks", "pids", "threads", "n", "in", "for", "at"];
    let wanted = [status.has_mpi, has_pids, has_threads, true, true, true, true];
    let keep = |cells: [String; 7]| {
        cells.into_iter().zip(wanted).filter_map(|(cell, keep)| keep.then_some(cell)).collect::<Vec<_>>()
    };
    let cells = rows.iter().map(|row| {
        keep([
            list(row.who.iter().filter_map(|who| who.rank)),
            list(row.who.iter().filter(|who| who.rank.is_none()).map(|who| who.pid)),
            list(row.who.iter().filter_map(|who| Some(who.thread?.0))),
            count(row.who.len() as u64),
            activity(row, status.has_mpi),
            row.seconds.map_or("-".to_owned(), span),
            "@".to_owned(),
        ])
    });
    let header = keep(header.map(str::to_owned));
    let left: Vec<_> = (0..header.len()).filter(|&at| !matches!(&*header[at], "n" | "for")).collect();
    let mut heads = table(&header, &left, cells).into_iter();
    let mut lines = Vec::from_iter(heads.next());
    for (head, row) in heads.zip(rows) {
        let head = head.trim_end_matches('@');
        let ending = match row.liveness {
            Liveness::Killed if endings_differ => Some("was killed, or crashed".to_owned()),
            Liveness::Exited => Some("aborted, or exited without MPI_Finalize".to_owned()),
            Liveness::Unrecorded => Some("when its recording failed".to_owned()),
            _ => None,
        };
        let room = WIDTH.saturating_sub(head.len()).max(MORE.len());
        let texts =
            [place(row, room)].into_iter().chain(wait(row, status)).chain(ending).filter(|text| !text.is_empty());
        let pieces: Vec<_> = texts
            .flat_map(|text| textwrap::wrap(&text, room).into_iter().map(String::from).collect::<Vec<_>>())
            .collect();
        lines.push(format!("{head}{}", pieces.first().map_or("", String::as_str)).trim_end().to_owned());
        lines.extend(pieces.iter().skip(1).map(|piece| " ".repeat(head.len()) + piece));
    }
    let rest = &status.groups[rows.len()..];
    lines.extend((!rest.is_empty()).then(|| {
        let threads = rest.iter().map(|row| row.who.len() as u64).sum();
        format!(
            "  {} in {}; --json has every open call.",
            counted(threads, "thread"),
            counted(rest.len() as u64, "more place")
        )
    }));
    lines
}
