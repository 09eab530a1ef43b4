//! Turns the tally of MPE's files into the report that ours get.

use std::collections::BTreeMap;

use ranktrace_hang::RunState;
use ranktrace_model::{Function, Paradigm, Role, accumulate, seconds};
use ranktrace_symbols::CallPath;
use ranktrace_trace::{Focus, Progress, Run};

use super::Tally;
use crate::findings;
use crate::observer::Observer;
use crate::report::{CallRow, RankTime, Report, Setting, Summary, missing_ranks};
use crate::waits::Analysis;
use crate::warning::Warning;

/// With no observer, only the totals are counted.
pub fn report(run: &Run, focus: &Focus, progress: &dyn Progress, observer: Option<&mut dyn Observer>) -> Report {
    let (tally, reteller) = Tally::of_part(run, focus, progress, observer, drop);
    let (mut calls, nameless) = call_rows(&tally);
    let span = tally.spans.values().copied().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let origin_ns = span.map_or(0, |(first, _)| first);
    let times = tally.spans.iter().map(|(&rank, &(first, last))| {
        let own = &calls[calls.partition_point(|row| row.rank < rank)..calls.partition_point(|row| row.rank <= rank)];
        let mpi_seconds = own.iter().filter(|row| row.function.is_mpi()).map(|row| row.seconds).sum();
        let life = focus.overlap(first - origin_ns, last - origin_ns) as u64;
        RankTime { rank, seconds: seconds(life), mpi_seconds, ..RankTime::default() }
    });
    let mut ranks: Vec<_> = times.collect();
    let size = run.world_size().unwrap_or(1);
    let mut warnings: Vec<_> = tally.faults.iter().map(Warning::from).collect();
    if tally.cut.is_some() {
        warnings.push(Warning::MpeCut);
    }
    let ranks_missing = missing_ranks(size, &ranks, &mut warnings);

    let unpaired_starts = tally.states.values().map(|total| total.open).sum();
    warnings.extend((unpaired_starts > 0).then_some(Warning::UnpairedStarts(unpaired_starts)));
    warnings.extend((tally.unpaired_ends > 0).then_some(Warning::UnpairedEnds(tally.unpaired_ends)));
    warnings.extend((tally.unknown_events > 0).then_some(Warning::UnknownEvents(tally.unknown_events)));
    warnings.extend(nameless.then_some(Warning::NamelessStates));

    let (analysis, error_ns) = reteller.map(|reteller| reteller.finish(focus, &mut warnings)).unzip();
    // MPE gives a local file its table at the very end.
    let killed = run.files.iter().any(|file| !file.preamble.finalized && file.preamble.table_offset == 0);
    let died = (killed && !tally.faults.is_empty()) || tally.cut == Some(true);
    let run = Summary {
        state: if died { RunState::Dead } else { RunState::Finished },
        ranks: size,
        complete: ranks_missing.is_empty() && tally.faults.is_empty() && tally.cut.is_none(),
        seconds: span.map_or(0.0, |(first, last)| seconds(last.abs_diff(first))),
        lost_events: 0,
        timeline_share: 1.0 - ranks_missing.len() as f64 / f64::from(size),
        clock: None,
        clock_resolution_seconds: None,
        clock_error_seconds: error_ns.map(seconds),
        ranks_missing,
        uncontended_locks: None,
        unpaired_starts,
        unpaired_ends: tally.unpaired_ends,
        warnings,
        setting: Setting { processes: ranks.len(), focus: focus.clone(), ..Setting::default() },
    };
    calls.retain(|row| focus.has_rank(row.rank));
    ranks.retain(|time| focus.has_rank(time.rank));
    let mut report =
        Report { schema: ranktrace_hang::SCHEMA, run, calls, messages: tally.messages, ranks, ..Report::default() };
    if let Some(Analysis { tables, basis }) = analysis {
        report.waiting = tables;
        findings::add(&mut report, &basis);
    }
    report
}

/// Also returns whether any state has no name.
fn call_rows(tally: &Tally) -> (Vec<CallRow>, bool) {
    let (mut sums, mut nameless) = (BTreeMap::<(u32, String), [u64; 4]>::new(), false);
    for (place, total) in tally.states.iter().filter(|(_, total)| total.count > 0) {
        let name = tally.names.get(&place.event).filter(|name| !name.is_empty()).cloned();
        nameless |= name.is_none();
        let name = name.unwrap_or_else(|| super::steps::nameless(place.event));
        accumulate(sums.entry((place.rank, name)).or_default(), [total.count, total.ns, total.sent, total.received]);
    }
    let rows = sums.into_iter().map(|((rank, name), [count, ns, bytes, bytes_received])| CallRow {
        function: match name.starts_with("MPI_") {
            true => Function::define(&name, Paradigm::Mpi, Role::Other),
            false => Function::define(&name, Paradigm::User, Role::Scope),
        },
        rank,
        pid: None,
        site: None,
        path: CallPath::default(),
        count,
        seconds: seconds(ns),
        bytes,
        bytes_received,
        of_child: false,
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| a.rank.cmp(&b.rank).then(b.seconds.total_cmp(&a.seconds)));
    (rows, nameless)
}
