//! Parquet tables, with a file for each table and rank. The names of tables and columns are a promise.
//!
//! Nothing in a rank's files depends on which other ranks were exported with it.

mod table;

use std::io::{self, Write};

use parquet::data_type::ByteArray;
use ranktrace_model::{Function, Outcome, SiteId};
use ranktrace_render::region_name;
use ranktrace_symbols::CallPath;
use ranktrace_trace::calls::Instance;
use ranktrace_trace::matching::{Entered, MessageEnd};

use crate::stream::{Exporter, Piece, Sheet};
use table::Type::{Flag, Int, Real, Series, Text, Texts};
use table::{Columns, Table, Value};

/// How many rows of one table are kept in memory, by all the ranks that are being written.
const GROUP_ROWS: usize = 1 << 17;

/// Where the files go.
pub trait Folder {
    type File: Write + Send;
    /// Creates a file that stays hidden until it is published.
    fn draft(&mut self) -> io::Result<Self::File>;
    fn publish(&mut self, table: &str, rank: u32, file: Self::File) -> io::Result<()>;
}

const CALLS: usize = 0;
const MESSAGES: usize = 1;
const REGIONS: usize = 2;
const MARKS: usize = 3;
const TOTALS: usize = 4;
const COUNTERS: usize = 5;
const PROCESSES: usize = 6;

/// The tables, in the order in which a rank's files appear. Every rank has a file of the last one.
pub const TABLES: [&str; 7] = ["calls", "messages", "regions", "marks", "totals", "counters", "processes"];

#[rustfmt::skip]
const COLUMNS: [Columns; 7] = [
    &[
        ("pid", Int), ("thread", Int), ("function", Text), ("site", Text), ("path_id", Int), ("start_ns", Series),
        ("end_ns", Series), ("count", Int), ("duration_ns", Series), ("bytes", Int), ("bytes_received", Int),
        ("communicator", Int), ("to_rank", Int), ("from_rank", Int), ("tag", Int), ("outcome", Text),
        ("holder_site", Text),
    ],
    &[
        ("side", Text), ("communicator", Int), ("sender", Int), ("receiver", Int), ("tag", Int), ("number", Series),
        ("bytes", Int), ("time_ns", Series), ("post_thread", Int), ("post_function", Text), ("post_site", Text),
        ("post_ns", Series), ("wait_thread", Int), ("wait_function", Text), ("wait_site", Text),
        ("wait_start_ns", Series), ("wait_end_ns", Series),
    ],
    &[
        ("pid", Int), ("thread", Int), ("name", Text), ("depth", Int), ("start_ns", Series), ("end_ns", Series),
        ("text", Text),
    ],
    &[("pid", Int), ("thread", Int), ("kind", Text), ("name", Text), ("time_ns", Series), ("value", Real), ("text", Text)],
    &[
        ("pid", Int), ("function", Text), ("site", Text), ("path_id", Int), ("path", Texts), ("count", Int),
        ("duration_ns", Int), ("bytes", Int), ("bytes_received", Int),
    ],
    &[
        ("pid", Int), ("region", Text), ("name", Text), ("value", Int), ("scaled", Flag), ("user_only", Flag),
        ("apportioned", Flag),
    ],
    &[
        ("pid", Int), ("is_rank", Flag), ("host", Text), ("program", Text), ("start_ns", Int), ("end_ns", Int),
        ("ended_normally", Flag), ("timeline_share", Real), ("origin_ns", Int), ("clock", Int), ("clock_error_ns", Int),
    ],
];

fn int(number: impl TryInto<i64>) -> Value {
    Value::Int(number.try_into().unwrap_or(i64::MAX))
}

fn maybe(number: Option<impl TryInto<i64>>) -> Value {
    number.map_or(Value::Null, int)
}

/// A hash's bits as a signed number, since Spark has no unsigned ones.
fn bits(identity: Option<u64>) -> Value {
    maybe(identity.map(|identity| identity as i64))
}

/// Unlike [`text`], it copies no bytes.
fn fixed(text: &'static str) -> Value {
    Value::Text(bytes::Bytes::from_static(text.as_bytes()).into())
}

/// An empty text is null.
fn text(text: &str) -> Value {
    if text.is_empty() { Value::Null } else { Value::Text(text.into()) }
}

/// A call path as the tables have it.
#[derive(Default)]
struct EncodedPath {
    frames: Vec<ByteArray>,
    id: Option<u64>,
}

impl EncodedPath {
    /// A path's id is the FNV-1a hash of its frames, so that it is the same in every export and every release.
    fn new(path: &CallPath) -> Self {
        let frames: Vec<ByteArray> = path.iter().map(|frame| frame.to_string().into_bytes().into()).collect();
        let bytes = frames.iter().flat_map(|frame| frame.data().iter().chain(&[0]));
        let id = bytes
            .fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        Self { id: (!frames.is_empty()).then_some(id), frames }
    }

    fn site(&self) -> Value {
        self.frames.first().cloned().map_or(Value::Null, Value::Text)
    }
}

/// One rank's tables. A table is `None` until it is begun.
type RankTables<W> = [Option<Table<W>>; TABLES.len()];

struct Writer<'a, F: Folder> {
    folder: &'a mut F,
    origin_ns: i64,
    group_rows: usize,
    /// Sorted by rank.
    ranks: Vec<(u32, RankTables<F::File>)>,
}

/// Writes the ranks in focus, each whole before the next but where ranks share a trace file. A table has no file for a
/// rank with no rows, except for the first rank: readers need a file to learn the columns from.
pub fn parquet(exporter: &mut Exporter, folder: &mut impl Folder) -> io::Result<()> {
    for (batch, processes) in exporter.batches().into_iter().enumerate() {
        let share = exporter.share(processes);
        let mut ranks: Vec<_> = share.sheets.iter().map(|sheet| (sheet.who.rank, Default::default())).collect();
        ranks.dedup_by_key(|(rank, _)| *rank);
        let (origin_ns, group_rows) = (exporter.origin_ns(), GROUP_ROWS / ranks.len());
        let mut writer = Writer { folder, origin_ns, group_rows, ranks };
        if batch == 0 {
            (0..TABLES.len()).try_for_each(|table| writer.table(&share.sheets[0], table).map(drop))?;
        }
        let paths: Vec<Vec<_>> =
            share.sheets.iter().map(|sheet| sheet.paths.iter().map(EncodedPath::new).collect()).collect();
        exporter.apart(&share, &mut |sheet, piece| writer.take(sheet, &paths[sheet.index], piece))?;
        share.sheets.iter().try_for_each(|sheet| writer.sum_up(sheet))?;
        for (rank, tables) in writer.ranks {
            // All are finished before any appears, so a full disk leaves no part of a rank.
            let files = tables.into_iter().map(|table| table.map(Table::finish).transpose());
            for (name, file) in TABLES.iter().zip(files.collect::<io::Result<Vec<_>>>()?) {
                file.into_iter().try_for_each(|file| folder.publish(name, rank, file))?;
            }
        }
    }
    Ok(())
}

impl<F: Folder> Writer<'_, F> {
    fn table(&mut self, sheet: &Sheet, table: usize) -> io::Result<&mut Table<F::File>> {
        let at = self.ranks.partition_point(|(rank, _)| *rank < sheet.who.rank);
        Ok(match &mut self.ranks[at].1[table] {
            Some(open) => open,
            empty => empty.insert(Table::new(self.folder.draft()?, COLUMNS[table], self.group_rows)?),
        })
    }

    fn time(&self, ns: i64) -> Value {
        int(ns.saturating_add(self.origin_ns))
    }

    fn take(&mut self, sheet: &Sheet, paths: &[EncodedPath], piece: Piece) -> io::Result<()> {
        let pid = || maybe(sheet.who.pid);
        match piece {
            Piece::Call(Instance { call: Function::MPI_polling, .. }) => Ok(()),
            Piece::Call(call) => self.call(sheet, paths, &call, 1, call.end_ns.abs_diff(call.start_ns)),
            Piece::Polls(polls) => {
                let Some(site) = sheet.sites.get(polls.site.0 as usize) else { return Ok(()) };
                let entered = Instance::entered(sheet.index, polls.thread, site.call, polls.site, polls.start_ns);
                let call = Instance { end_ns: polls.end_ns, outcome: Outcome::Returned, ..entered };
                self.call(sheet, paths, &call, polls.count, polls.ns)
            }
            Piece::End(end) => self.end(sheet, paths, &end),
            Piece::Region(span) => {
                let (name, [start, end]) =
                    (Value::Text(span.name.into()), [span.start_ns, span.end_ns].map(|ns| self.time(ns)));
                self.table(sheet, REGIONS)?.push([
                    pid(),
                    int(span.thread),
                    name,
                    int(span.depth),
                    start,
                    end,
                    text(span.text),
                ])
            }
            Piece::Marker(at) => self.mark(sheet, Some(at.thread), ["marker", at.name, at.text], at.ns, None),
            Piece::Gap(at) => self.mark(sheet, Some(at.thread), ["gap", at.name, at.text], at.ns, None),
            Piece::Reading(at) => {
                let kind = if at.thread.is_some() { "counter" } else { "measured" };
                self.mark(sheet, at.thread, [kind, at.name, ""], at.ns, Some(at.value))
            }
            Piece::Message(..) | Piece::Wait(_) | Piece::Critical(_) => Ok(()),
        }
    }

    fn call(&mut self, sheet: &Sheet, paths: &[EncodedPath], call: &Instance, count: u64, ns: u64) -> io::Result<()> {
        let row = [
            maybe(sheet.who.pid),
            int(call.thread),
            fixed(call.call.name()),
            site(paths, Some(call.site)),
            bits(paths.get(call.site.0 as usize).and_then(|path| path.id)),
            self.time(call.start_ns),
            self.time(call.end_ns),
            int(count),
            int(ns),
            int(call.sent),
            int(call.received),
            bits(call.comm),
            maybe(call.to.rank()),
            maybe(call.from.rank()),
            maybe(call.tag),
            fixed(super::outcome_name(call.outcome)),
            site(paths, call.holder),
        ];
        self.table(sheet, CALLS)?.push(row)
    }

    fn end(&mut self, sheet: &Sheet, paths: &[EncodedPath], end: &MessageEnd) -> io::Result<()> {
        let (posted, waiter) = (end.posted, end.waiter.map(|waiter| waiter.entered));
        let function = |call: Option<Entered>| call.map_or(Value::Null, |call| fixed(call.call.name()));
        let thread = |call: Option<Entered>| maybe(call.map(|call| call.thread));
        let time = |ns: Option<i64>| ns.map_or(Value::Null, |ns| self.time(ns));
        let row = [
            fixed(if end.is_send { "send" } else { "receive" }),
            bits(end.comm),
            int(end.from),
            int(end.to),
            int(end.tag),
            maybe(end.number),
            int(end.bytes),
            self.time(end.ns),
            thread(posted),
            function(posted),
            site(paths, posted.map(|call| call.site)),
            time(posted.map(|call| call.ns)),
            thread(waiter),
            function(waiter),
            site(paths, waiter.map(|call| call.site)),
            time(waiter.map(|call| call.ns)),
            time(end.waiter.map(|waiter| waiter.returned_ns)),
        ];
        self.table(sheet, MESSAGES)?.push(row)
    }

    /// Adds a row to `marks`. The `texts` are the mark's kind, its name and its cargo.
    fn mark(
        &mut self,
        sheet: &Sheet,
        thread: Option<i32>,
        texts: [&str; 3],
        ns: i64,
        value: Option<f64>,
    ) -> io::Result<()> {
        let [kind, name, cargo] = texts.map(text);
        let (time, value) = (self.time(ns), value.map_or(Value::Null, Value::Real));
        self.table(sheet, MARKS)?.push([maybe(sheet.who.pid), maybe(thread), kind, name, time, value, cargo])
    }

    fn sum_up(&mut self, sheet: &Sheet) -> io::Result<()> {
        let (who, pid) = (&sheet.who, || maybe(sheet.who.pid));
        for total in &sheet.calls {
            let path = EncodedPath::new(&total.path);
            self.table(sheet, TOTALS)?.push([
                pid(),
                fixed(total.function.name()),
                path.site(),
                bits(path.id),
                Value::Texts(path.frames),
                int(total.count),
                int((total.seconds * 1e9).round() as i64),
                int(total.bytes),
                int(total.bytes_received),
            ])?;
        }
        for counter in &sheet.counters {
            let region = text(&region_name(&counter.region).unwrap_or_default());
            let [scaled, user_only, apportioned] =
                [counter.scaled, counter.user_only, counter.apportioned].map(Value::Flag);
            let row = [pid(), region, text(&counter.name), maybe(counter.value), scaled, user_only, apportioned];
            self.table(sheet, COUNTERS)?.push(row)?;
        }

        let row = [
            pid(),
            Value::Flag(who.is_rank),
            text(&who.host),
            text(&who.program),
            self.time(who.started_ns),
            self.time(who.ended_ns),
            Value::Flag(who.ended_normally()),
            Value::Real(sheet.timeline_share),
            self.time(0),
            int(sheet.clock),
            maybe(sheet.clock_error_ns),
        ];
        self.table(sheet, PROCESSES)?.push(row)
    }
}

fn site(paths: &[EncodedPath], site: Option<SiteId>) -> Value {
    site.and_then(|site| paths.get(site.0 as usize)).map_or(Value::Null, EncodedPath::site)
}
