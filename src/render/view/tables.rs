//! The report's tables, with numbers as numbers so that the page can sort them.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::place::Place;
use ranktrace_analysis::spread::{self, Spread};
use ranktrace_symbols::Frame;
use serde_json::{Value, json};

use super::hang::OpenCalls;
use crate::lists::name_ranks;
use crate::places::{activity, reason, short};
use crate::units::counted;

const MAX_ROWS: usize = 300;
const MAX_RANKS: usize = 8192;

/// A column's name, and what its values are: `name`, `text`, `rank`, `count`, `time`, `bytes` or `number`.
type Column = (&'static str, &'static str);

const SPREAD: [Column; 7] = [
    ("Calls", "count"),
    ("Time", "time"),
    ("Least per rank", "time"),
    ("Mean per rank", "time"),
    ("Most per rank", "time"),
    ("Most on rank", "rank"),
    ("Sent", "bytes"),
];

fn cell(text: &str) -> Value {
    super::text(text, 240).into()
}

pub(super) fn path_text(frames: &[Frame]) -> String {
    frames.iter().take(4).map(|frame| short(frame, 80)).join(" < ")
}

fn path(frames: &[Frame]) -> Value {
    cell(&path_text(frames))
}

/// Sorts rows by the time in one of their columns, longest first, and drops those that have none.
fn by_time(rows: impl Iterator<Item = Vec<Value>>, column: usize) -> impl Iterator<Item = Vec<Value>> {
    let seconds = move |row: &Vec<Value>| row[column].as_f64().unwrap_or(0.0);
    rows.filter(|row| seconds(row) > 0.0).sorted_by(|a, b| seconds(b).total_cmp(&seconds(a)))
}

struct Table {
    title: &'static str,
    columns: Vec<Column>,
    rows: Vec<Vec<Value>>,
    /// How many rows are left out.
    more: usize,
}

/// A table of the first `most` rows, in the order in which the page first shows them. `None` if there are no rows.
fn table(
    title: &'static str,
    columns: &[Column],
    most: usize,
    mut all: impl Iterator<Item = Vec<Value>>,
) -> Option<Table> {
    let rows = all.by_ref().take(most).collect_vec();
    (!rows.is_empty()).then(|| Table { title, columns: columns.to_vec(), rows, more: all.count() })
}

impl Table {
    /// Without the columns that say nothing: the empty ones, and those that compare ranks where there is only one.
    fn to_json(&self, has_ranks: bool) -> Value {
        let tells = |&at: &usize| match self.columns[at] {
            (name, _) if !has_ranks && name.to_lowercase().ends_with("rank") => false,
            (_, kind) => self.rows.iter().any(|row| !(row[at].is_null() || kind == "bytes" && row[at] == 0)),
        };
        let kept = (0..self.columns.len()).filter(tells).collect_vec();
        let columns = kept.iter().map(|&at| self.columns[at]).collect_vec();
        let rows = self.rows.iter().map(|row| kept.iter().map(|&at| &row[at]).collect_vec()).collect_vec();
        json!({ "title": self.title, "columns": columns, "rows": rows, "more": self.more })
    }
}

pub(super) fn all(report: &Report, open: &OpenCalls) -> Vec<Value> {
    let waiting = &report.waiting;
    let figures = |spread: &Spread| -> Vec<Value> {
        let &Spread { count, seconds, min_mean_max: [min, mean, max], max_rank, bytes, .. } = spread;
        vec![count.into(), seconds.into(), min.into(), mean.into(), max.into(), max_rank.into(), bytes.into()]
    };
    let by_function = spread::by_function(report).into_iter().map(|one| [vec![cell(one.name)], figures(&one)].concat());
    let by_path = spread::by_path(report).into_iter().filter(|one| !one.path.is_empty());
    let by_path = by_path.map(|one| [vec![cell(one.name), path(one.path)], figures(&one)].concat());
    let waits = waiting.waits.iter().map(|row| {
        let (rank, kind, late) = (row.rank.into(), reason(row.kind).into(), row.caused_by.into());
        vec![rank, cell(row.function.name()), path(&row.path), kind, late, row.count.into(), row.seconds.into()]
    });
    let open_waits = open.waits().map(|(stuck, call)| {
        let (kind, late) = match stuck.waits_for[..] {
            [rank] if stuck.waits_for_count == 1 => ("open at the end".to_owned(), Some(rank)),
            _ if stuck.waits_for.len() < stuck.waits_for_count => {
                (format!("open at the end, for {}", counted(stuck.waits_for_count as u64, "rank")), None)
            }
            _ => (format!("open at the end, for {}", name_ranks(stuck.waits_for.iter().copied())), None),
        };
        let (function, at) = (cell(stuck.function.name()), path(&stuck.path));
        vec![stuck.rank.into(), function, at, cell(&kind), late.into(), 1.into(), call.seconds.into()]
    });
    let waits = by_time(waits.chain(open_waits), 6);
    let place = |rank: u32, place: &Place| cell(&activity(report, rank, place, false));
    let causes = waiting
        .causes
        .iter()
        .map(|row| vec![row.rank.into(), place(row.rank, &row.place), row.seconds.into(), row.direct_seconds.into()]);
    let culprits = open.hang.culprits.iter().map(|culprit| {
        let place = cell(&format!("at the end, {}", open.place(culprit.rank)));
        vec![culprit.rank.into(), place, culprit.seconds.into(), culprit.direct_seconds.into()]
    });
    let causes = by_time(causes.chain(culprits), 2);
    // The critical path does not follow locks, so within one process it says nothing.
    let critical = waiting.critical_path.iter().filter(|_| report.run.ranks > 1);
    // The path starts from whichever rank was heard of last. If that one was waiting, its open call is no work.
    let waiting_on_path = open.waits().filter(|(_, call)| call.critical_seconds > 0.0).collect_vec();
    let critical = critical.map(|row| {
        let function = row.place.call.map(|call| call.name());
        let own = waiting_on_path.iter().filter(|(stuck, _)| {
            stuck.rank == row.rank && Some(stuck.function.name()) == function && stuck.path == row.place.path
        });
        let ns = (1e9 * (row.seconds - own.map(|(_, call)| call.critical_seconds).sum::<f64>())).round();
        vec![row.rank.into(), place(row.rank, &row.place), (ns / 1e9).into()]
    });
    let critical = by_time(critical, 2);
    let locks = report.locks.iter().map(|row| {
        let (waiter, holder) = (path(&row.path), path(&row.holder_path));
        vec![row.rank.into(), cell(row.function.name()), waiter, holder, row.count.into(), row.seconds.into()]
    });
    let hot = spread::hotspots(&report.usage).into_iter().map(|one| {
        let name = path(&[Frame { name: one.all.name.into(), line: one.hottest.line.clone() }]);
        [&[name], &figures(&one.all)[1..6]].concat()
    });
    let regions = spread::by_region(report).into_iter().map(|one| {
        let name = one.within.iter().chain([&one.all.name]).join(" > ");
        [&[cell(&name)], &figures(&one.all)[..6], &[one.own_seconds.into(), one.mpi_seconds.into()]].concat()
    });
    let markers = report.marks.markers.iter().map(|row| vec![cell(&row.name), row.rank.into(), row.count.into()]);
    let counters = report.marks.user_counters.iter().map(|row| {
        let values = [row.min, row.mean, row.max, row.last].map(Value::from);
        [cell(&row.name), row.rank.into(), row.count.into()].into_iter().chain(values).collect()
    });
    let (times, values) = (("Times", "count"), ["Least", "Mean", "Most", "Last"].map(|name| (name, "number")));
    let region = [&[("Region", "text"), times], &SPREAD[1..6], &[("Its own", "time"), ("In MPI", "time")]].concat();
    let (function, at, rank, time) = (("Function", "name"), ("Call path", "text"), ("Rank", "rank"), ("Time", "time"));
    let (waited, doing) = (("Waits", "count"), ("Doing", "text"));
    let tables = [
        table("Functions", &[&[function], &SPREAD[..]].concat(), MAX_ROWS, by_function),
        table("Call paths", &[&[function, at], &SPREAD[..]].concat(), MAX_ROWS, by_path),
        table("Regions", &region, MAX_ROWS, regions),
        table("Markers", &[("Marker", "name"), rank, times], MAX_ROWS, markers),
        table("Counters", &[&[("Counter", "name"), rank, times], &values[..]].concat(), MAX_ROWS, counters),
        processes(report, open),
        table("Waits", &[rank, function, at, ("Kind", "text"), ("For rank", "rank"), waited, time], MAX_ROWS, waits),
        table("Causes of waiting", &[rank, doing, ("Waiting caused", "time"), ("Directly", "time")], MAX_ROWS, causes),
        table("Critical path", &[rank, doing, time], MAX_ROWS, critical),
        table("Locks", &[rank, function, at, ("Holder unlocks in", "text"), waited, time], MAX_ROWS, locks),
        table("Hot spots", &[&[("Function, at its hottest line", "text")], &SPREAD[1..6]].concat(), MAX_ROWS, hot),
    ];
    tables.iter().flatten().map(|table| table.to_json(report.run.ranks > 1)).collect()
}

fn processes(report: &Report, open: &OpenCalls) -> Option<Table> {
    let at_the_end = open.shares();
    let shares: BTreeMap<_, _> = report.waiting.shares.iter().map(|share| (share.rank, share)).collect();
    let times = |rank: u32| {
        let parts =
            shares.get(&rank).map(|share| [share.useful_seconds, share.waiting_seconds, share.other_mpi_seconds]);
        let more = at_the_end.get(&rank).copied().unwrap_or_default();
        parts.map_or([const { Value::Null }; 3], |parts| [0, 1, 2].map(|at| Value::from(parts[at] + more[at])))
    };
    let own = report.usage.processes.iter().filter(|row| !row.owner.of_child).map(|row| {
        let cpu = row.user_seconds.zip(row.system_seconds).map(|(user, system)| user + system);
        let who = [row.owner.rank.into(), super::text(&row.host, 64).into()];
        let used = [cpu.into(), row.max_rss_bytes.into(), row.messages_sent.into(), row.bytes_sent.into()];
        who.into_iter().chain(times(row.owner.rank)).chain(used).collect()
    });
    let (rank, parts) = (("Rank", "rank"), [("Computing", "time"), ("Waiting", "time"), ("Other MPI", "time")]);
    let used = [("CPU time", "time"), ("Peak memory", "bytes"), ("Messages", "count"), ("Sent", "bytes")];
    // MPE's files know nothing of processes.
    let bare = shares.keys().map(|&rank| [rank.into()].into_iter().chain(times(rank)).collect());
    let title = if report.ranks.is_empty() { "Processes" } else { "Ranks" };
    table(title, &[&[rank, ("Host", "text")], &parts[..], &used].concat(), MAX_RANKS, own)
        .or_else(|| table(title, &[&[rank], &parts[..]].concat(), MAX_RANKS, bare))
}
