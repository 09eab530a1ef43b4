//! The process tables. They come from `getrusage` and the totals, so they need no perf events.

use ranktrace_analysis::Report;
use ranktrace_analysis::usage::ProcessRow;

use super::by_rank::{self, Column};
use crate::terminal::{fit, table};
use crate::units::{bytes, count, time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stat {
    Cpu,
    Memory,
    Messages,
}

fn number(value: f64) -> String {
    count(value.round() as u64)
}

fn size(value: f64) -> String {
    bytes(value.round() as u64)
}

/// A column, and what stands in its last row.
fn summed(column: Column) -> (Column, Option<f64>) {
    let total = column.total();
    (column, total)
}

pub(super) fn section(report: &Report, stat: Stat) -> Vec<String> {
    let rows: Vec<_> = report.usage.processes.iter().filter(|row| !row.owner.of_child).collect();
    let seconds =
        |name, value: fn(&ProcessRow) -> Option<f64>| summed(Column::new(name, time, &rows, |row| value(row)));
    let whole = |name, show, value: fn(&ProcessRow) -> Option<u64>| {
        summed(Column::new(name, show, &rows, |row| value(row).map(|value| value as f64)))
    };
    let traffic = |name, messages: fn(&ProcessRow) -> Option<u64>, bytes: fn(&ProcessRow) -> Option<u64>| {
        let (messages, bytes) = (whole(name, number, messages), whole("bytes", size, bytes));
        let mean = |bytes: Option<f64>, messages: Option<f64>| Some(bytes? / messages.filter(|&count| count > 0.0)?);
        let values = bytes.0.values.iter().zip(&messages.0.values).map(|(&bytes, &count)| mean(bytes, count));
        let sizes =
            (Column { name: "mean size".into(), show: size, values: values.collect() }, mean(bytes.1, messages.1));
        [messages, bytes, sizes]
    };
    let (title, columns) = match stat {
        Stat::Cpu => {
            let real = Column::new("real", time, &rows, |row| row.real_seconds);
            let (user, system) = (seconds("user", |row| row.user_seconds), seconds("system", |row| row.system_seconds));
            // Processes run side by side, so the job's real time is the longest, and its ratio the cores it kept busy.
            let longest = real.known().reduce(f64::max);
            let busy = user.1.zip(system.1).zip(longest).map(|((user, system), real)| (user + system) / real);
            let ratio = Column::new("CPU ratio", |ratio| format!("{ratio:.2}"), &rows, |row| row.cpu_ratio);
            ("CPU: the total's real time is the longest", vec![(real, longest), user, system, (ratio, busy)])
        }
        Stat::Memory => (
            "Memory and context switches",
            vec![
                whole("peak resident", size, |row| row.max_rss_bytes),
                whole("minor faults", number, |row| row.minor_faults),
                whole("major faults", number, |row| row.major_faults),
                whole("voluntary", number, |row| row.voluntary_switches),
                whole("involuntary", number, |row| row.involuntary_switches),
            ],
        ),
        Stat::Messages => {
            let sent = traffic("sent", |row| row.messages_sent, |row| row.bytes_sent);
            let received = traffic("received", |row| row.messages_received, |row| row.bytes_received);
            ("Point-to-point messages", sent.into_iter().chain(received).collect())
        }
    };
    let line = |label: String, value: &dyn Fn(&Column, Option<f64>) -> Option<f64>, host: &str| {
        let cells = columns.iter().map(|(column, total)| column.cell(value(column, *total)));
        [label].into_iter().chain(cells).chain((stat == Stat::Cpu).then(|| fit(host, 36))).collect::<Vec<_>>()
    };
    let own = |(at, row): (usize, &&ProcessRow)| {
        line(by_rank::label(report, row.owner), &|column, _| column.values[at], &row.host)
    };
    let summary = [
        line("min".into(), &|column, _| column.known().reduce(f64::min), ""),
        line("mean".into(), &|column, _| column.mean(), ""),
        line("max".into(), &|column, _| column.known().reduce(f64::max), ""),
        line("total".into(), &|_, total| total, ""),
    ];
    let mut header = vec![by_rank::heading(report)];
    header.extend(columns.iter().map(|(column, _)| &*column.name).chain((stat == Stat::Cpu).then_some("host")));
    let body = rows.iter().enumerate().map(own).chain(summary);
    [title.to_owned()].into_iter().chain(table(&header, &[columns.len() + 1], body)).collect()
}

/// What the tables leave out.
pub(super) fn notes(report: &Report) -> Vec<String> {
    let rows = &report.usage.processes;
    let notes = [
        (rows.is_empty(), "Process tables are unavailable: MPE's files have no such figures."),
        (
            rows.iter().any(|row| !row.owner.of_child && row.user_seconds.is_none()),
            "Times and memory are unavailable for a process whose trace ends before its first checkpoint.",
        ),
        (rows.iter().any(|row| row.owner.of_child), "The ranks' children are left out; --json has their rows."),
    ];
    notes.into_iter().filter(|&(applies, _)| applies).map(|(_, note)| note.to_owned()).collect()
}
