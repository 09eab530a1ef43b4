//! The report's tables, with numbers as numbers so that the page can sort them.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_analysis::Report;
use ranktrace_analysis::place::Place;
use ranktrace_analysis::spread::{self, Spread};
use ranktrace_symbols::Frame;
use serde_json::{Value, json};

use super::picture::{Hang, OpenCall};
use crate::lists::name_ranks;
use crate::places::{activity, path_text, reason};
use crate::units::counted;

const MAX_ROWS: usize = 300;
/// The table of processes has a row for each rank, and so a higher limit.
const MAX_RANKS: usize = 8192;

/// A column's name, and what its values are: `name`, `text`, `rank`, `count`, `time`, `bytes` or `number`.
type Column = (&'static str, &'static str);
type Row = Vec<Value>;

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

fn path(frames: &[Frame]) -> Value {
    cell(&path_text(frames))
}

/// Sorts rows by the time in one of their columns, longest first, and drops those that have none.
fn by_time(rows: impl Iterator<Item = Row>, column: usize) -> impl Iterator<Item = Row> {
    let seconds = move |row: &Row| row[column].as_f64().unwrap_or(0.0);
    rows.filter(|row| seconds(row) > 0.0).sorted_by(|a, b| seconds(b).total_cmp(&seconds(a)))
}

/// A table of the first rows, in the order in which the page first shows them. `None` if there are no rows.
fn table(report: &Report, title: &str, columns: &[Column], mut all: impl Iterator<Item = Row>) -> Option<Value> {
    let rows =
        all.by_ref().take(if matches!(title, "Ranks" | "Processes") { MAX_RANKS } else { MAX_ROWS }).collect_vec();
    // A column says nothing if it is empty, or if it compares ranks where there is only one.
    let tells = |&at: &usize| match columns[at] {
        (name, _) if report.run.ranks <= 1 && name.to_lowercase().ends_with("rank") => false,
        (_, kind) => rows.iter().any(|row| !(row[at].is_null() || kind == "bytes" && row[at] == 0)),
    };
    let kept = (0..columns.len()).filter(tells).collect_vec();
    let columns = kept.iter().map(|&at| columns[at]).collect_vec();
    let rows = rows.iter().map(|row| kept.iter().map(|&at| &row[at]).collect_vec()).collect_vec();
    (!rows.is_empty()).then(|| json!({ "title": title, "columns": columns, "rows": rows, "more": all.count() }))
}

pub(super) fn all(report: &Report, hang: &Hang) -> Vec<Value> {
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
    let open_waits = hang.waits.iter().map(|OpenCall { stuck, seconds, .. }| {
        let (kind, late) = match stuck.waits_for[..] {
            [rank] if stuck.waits_for_count == 1 => ("open at the end".to_owned(), Some(rank)),
            _ if stuck.waits_for.len() < stuck.waits_for_count => {
                (format!("open at the end, for {}", counted(stuck.waits_for_count as u64, "rank")), None)
            }
            _ => (format!("open at the end, for {}", name_ranks(&stuck.waits_for)), None),
        };
        let (function, at) = (cell(stuck.function.name()), path(&stuck.path));
        vec![stuck.rank.into(), function, at, cell(&kind), late.into(), 1.into(), (*seconds).into()]
    });
    let waits = by_time(waits.chain(open_waits), 6);
    let place = |rank: u32, place: &Place| cell(&activity(report, rank, place, false));
    let cause = |rank: u32, place, all: f64, direct: f64| vec![rank.into(), place, all.into(), direct.into()];
    let causes = waiting.causes.iter();
    let causes = causes.map(|row| cause(row.rank, place(row.rank, &row.place), row.seconds, row.direct_seconds));
    let culprits = hang.culprits.iter();
    let culprits =
        culprits.map(|it| cause(it.rank, cell(&format!("at the end, {}", it.position)), it.seconds, it.direct_seconds));
    let causes = by_time(causes.chain(culprits), 2);
    // The critical path does not follow locks, so within one process it says nothing.
    let critical = waiting.critical_path.iter().filter(|_| report.run.ranks > 1);
    // The path starts from whichever rank was heard of last. If that one was waiting, its open call is no work.
    let waiting_on_path = hang.waits.iter().filter(|call| call.critical_seconds > 0.0).collect_vec();
    let critical = critical.map(|row| {
        let own = waiting_on_path.iter().filter(|OpenCall { stuck, .. }| {
            stuck.rank == row.rank && Some(stuck.function) == row.place.call && stuck.path == row.place.path
        });
        let ns = (1e9 * (row.seconds - own.map(|call| call.critical_seconds).sum::<f64>())).round();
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
        table(report, "Functions", &[&[function], &SPREAD[..]].concat(), by_function),
        table(report, "Call paths", &[&[function, at], &SPREAD[..]].concat(), by_path),
        table(report, "Regions", &region, regions),
        table(report, "Markers", &[("Marker", "name"), rank, times], markers),
        table(report, "Counters", &[&[("Counter", "name"), rank, times], &values[..]].concat(), counters),
        processes(report, hang),
        table(report, "Waits", &[rank, function, at, ("Kind", "text"), ("For rank", "rank"), waited, time], waits),
        table(report, "Causes of waiting", &[rank, doing, ("Waiting caused", "time"), ("Directly", "time")], causes),
        table(report, "Critical path", &[rank, doing, time], critical),
        table(report, "Locks", &[rank, function, at, ("Holder unlocks in", "text"), waited, time], locks),
        table(report, "Hot spots", &[&[("Function, at its hottest line", "text")], &SPREAD[1..6]].concat(), hot),
    ];
    tables.into_iter().flatten().collect()
}

fn processes(report: &Report, hang: &Hang) -> Option<Value> {
    let shares: BTreeMap<_, _> = report.waiting.shares.iter().map(|share| (share.rank, share)).collect();
    let times = |rank: u32| {
        let parts =
            shares.get(&rank).map(|share| [share.useful_seconds, share.waiting_seconds, share.other_mpi_seconds]);
        let more = hang.shares.get(&rank).copied().unwrap_or_default();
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
    table(report, title, &[&[rank, ("Host", "text")], &parts[..], &used].concat(), own)
        .or_else(|| table(report, title, &[&[rank], &parts[..]].concat(), bare))
}
