//! Where everybody is: a row for those in the same state, and under its path, what they wait for.

use std::iter::zip;

use itertools::{Itertools, chain};
use ranktrace_hang::{Activity, Liveness, Status, ThreadGroup};
use ranktrace_model::Function;
use unicode_width::UnicodeWidthStr;

use super::duration;
use super::sentences::{self, name, tag};
use crate::lists::{name_ranks, name_some, number_list};
use crate::places::short;
use crate::terminal::{WIDTH, escape, fit, table};
use crate::units::{count, counted};

const MAX_ROWS: usize = 10;
const MAX_PAIRS: usize = 4;
const MAX_TAGS: usize = 3;
const MAX_HOLDERS: usize = 2;
const LIST_WIDTH: usize = 14;
const MORE: &str = " < ...";

/// `0-3, 8`, cut short after whole ranges.
fn list(numbers: impl Iterator<Item = u32>) -> String {
    let list = number_list(numbers.sorted()).0.replace(", ", ",");
    let list = if list.is_empty() { "-".to_owned() } else { list };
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
        Activity::Outside { last: Some(Function::omp_parallel) } => "works in a parallel region".to_owned(),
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
        parts.push(format!("for {}", name_some(row.holders.iter().map(|who| name(who, status)), MAX_HOLDERS, ", ")));
    } else if row.waits_for.len() > 1 && !row.pairs.is_empty() {
        let pairs = row.pairs.iter().take(MAX_PAIRS).map(|(rank, peer)| format!("{rank} for {peer}"));
        parts.push(format!("({}{})", pairs.format(", "), if row.pairs.len() > MAX_PAIRS { ", ..." } else { "" }));
    } else if !row.waits_for.is_empty() {
        let any = if row.waits_for_any && row.waits_for.len() > 1 { "any of " } else { "" };
        parts.push(format!("for {any}{}", name_ranks(&row.waits_for)));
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
    let has_non_ranks = everybody().any(|who| who.rank.is_none());
    let has_pids = if status.has_mpi { has_non_ranks } else { sentences::has_several_processes(status) };
    let has_threads = everybody().any(|who| who.thread.is_some());
    // If all are dead in one way, the headline has said so.
    let endings_differ = rows.iter().any(|row| row.liveness != rows[0].liveness);
    let header = ["ranks", "pids", "threads", "n", "in", "for", "at"];
    let wanted = [status.has_mpi, has_pids, has_threads, true, true, true, true];
    let keep = |cells: [String; 7]| zip(cells, wanted).filter_map(|(cell, keep)| keep.then_some(cell)).collect_vec();
    let cells = rows.iter().map(|row| {
        keep([
            list(row.who.iter().filter_map(|who| who.rank)),
            list(row.who.iter().filter(|who| who.rank.is_none()).map(|who| who.pid)),
            list(row.who.iter().filter_map(|who| Some(who.thread?.0))),
            count(row.who.len() as u64),
            activity(row, status.has_mpi),
            row.seconds.map_or("-".to_owned(), duration),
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
        let files = (!row.files.is_empty())
            .then(|| format!("on the file {}", name_some(row.files.iter().map(|it| escape(it)), 1, " and ")));
        let texts =
            chain!([place(row, room)], files, wait(row, status), ending).filter(|text| !text.is_empty()).collect_vec();
        let mut pieces = texts.iter().flat_map(|text| textwrap::wrap(text, room));
        lines.push(format!("{head}{}", pieces.next().unwrap_or_default()).trim_end().to_owned());
        lines.extend(pieces.map(|piece| " ".repeat(head.len()) + &piece));
    }
    let rest = &status.groups[rows.len()..];
    if !rest.is_empty() {
        let threads = counted(rest.iter().map(|row| row.who.len() as u64).sum(), "thread");
        lines.push(format!("  {threads} in {}; --json has every open call.", counted(rest.len() as u64, "more place")));
    }
    lines
}
