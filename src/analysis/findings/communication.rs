//! Time that ranks lose in MPI though none has more work than the others.

use itertools::Itertools;
use ranktrace_schema::call::Group;

use super::{Case, Evidence, Finding};
use crate::report::{CallRow, call_named};
use crate::waits::{Activity, Visit};

/// The least shares of the window. Any program loses some time in these ways.
const SERIAL_SHARE: f64 = 0.15;
const OVERHEAD_SHARE: f64 = 0.1;
const UNEXPLAINED_SHARE: f64 = 0.2;

/// A message of fewer bytes costs its latency, whatever its size.
const TINY_BYTES: u64 = 1024;
/// To tell what part of the time goes to tiny messages: what one costs usually and at most, and what a byte costs.
const TINY_SECONDS: f64 = 1e-6;
const MAX_TINY_SECONDS: f64 = 20e-6;
const BYTE_SECONDS: f64 = 0.2e-9;

pub(super) fn findings(case: &Case) -> Vec<Finding> {
    // Where a partner is not seen, waiting for it would pass for any of these.
    if !case.basis.is_whole || case.report.waiting.shares.is_empty() {
        return Vec::new();
    }
    let mut findings: Vec<_> = [tiny_messages(case), polling(case)].into_iter().flatten().collect();
    // Ranks that take turns on a core look as if they took turns by design, and as if messages were slow.
    if !case.shares_cores {
        let explained = findings.iter().map(|finding| finding.seconds).sum();
        findings.extend([serialisation(case), unexplained(case, explained)].into_iter().flatten());
    }
    findings
}

fn per_rank(case: &Case, seconds: f64) -> f64 {
    seconds / case.report.waiting.shares.len() as f64
}

fn not_waiting(visit: &Visit) -> f64 {
    visit.seconds - visit.waited_seconds
}

fn serialisation(case: &Case) -> Option<Finding> {
    let (tables, window) = (&case.report.waiting, case.basis.window_seconds);
    let [replayed_seconds, busiest_seconds] =
        [tables.efficiency.transfer?, tables.efficiency.communication?].map(|share| share * window);
    if !case.is_typical(tables.waits.iter().map(|row| row.count)) {
        return None;
    }
    let (visit, _) = case.foremost(|visit| visit.waited_seconds)?;
    let kind =
        tables.waits.iter().find(|row| row.path == visit.place.path && call_named(row.function) == visit.place.call);
    let evidence =
        Evidence::Serialisation { kind: kind.or(tables.waits.first())?.kind, replayed_seconds, busiest_seconds };
    Some(case.finding(evidence, replayed_seconds - busiest_seconds, window, SERIAL_SHARE)?.at(visit))
}

fn tiny_messages(case: &Case) -> Option<Finding> {
    let (tiny, large): (Vec<_>, Vec<_>) =
        case.report.messages.sizes.iter().partition(|class| class.max_bytes < TINY_BYTES);
    let sum = |classes: &[&crate::report::SizeClass]| {
        classes
            .iter()
            .fold((0.0, 0.0), |(count, bytes), class| (count + class.count as f64, bytes + class.bytes as f64))
    };
    let ((count, bytes), (large_count, large_bytes)) = (sum(&tiny), sum(&large));
    if count == 0.0 {
        return None;
    }
    let moves_messages = |visit: &&Visit| {
        let group = visit.place.call.map(|call| call.spec().group);
        visit.activity == Activity::Mpi && matches!(group, Some(Group::Point | Group::Request))
    };
    let spent: f64 = case.basis.visits.iter().filter(moves_messages).map(not_waiting).sum();
    let share = count * TINY_SECONDS / ((count + large_count) * TINY_SECONDS + large_bytes * BYTE_SECONDS);
    let seconds = per_rank(case, (share * (spent - case.basis.doubtful_seconds)).min(count * MAX_TINY_SECONDS));
    let evidence = Evidence::TinyMessages { count: count as u64, mean_bytes: (bytes / count).round() as u64 };
    let finding = case.finding(evidence, seconds, case.basis.window_seconds, OVERHEAD_SHARE)?;

    let sends_tiny = |row: &&CallRow| {
        let is_point =
            call_named(&row.function).is_some_and(|call| matches!(call.spec().group, Group::Point | Group::Request));
        is_point
            && (row.bytes > 0 || row.function.to_lowercase().contains("send"))
            && row.bytes / row.count < TINY_BYTES
    };
    let sender = case.report.calls.iter().filter(sends_tiny).max_by_key(|row| row.count);
    let visit = sender.and_then(|row| {
        let is_it = |visit: &&Visit| visit.place.call == call_named(&row.function) && visit.place.path == row.path;
        case.basis.visits.iter().filter(moves_messages).filter(|visit| visit.rank == row.rank).find(is_it)
    });
    Some(match visit {
        Some(visit) => finding.at(visit),
        None => finding,
    })
}

/// Spinning for a late partner is that partner's doing. But polls between pieces of work hold that work up.
fn polling(case: &Case) -> Option<Finding> {
    let lost = |visit: &Visit| match visit.activity {
        Activity::Spinning => not_waiting(visit),
        Activity::Polls { .. } => visit.seconds,
        _ => 0.0,
    };
    let (visit, _) = case.foremost(lost)?;
    let polls = case.report.calls.iter().filter(|row| call_named(&row.function).is_some_and(|call| call.spec().poll));
    let evidence = Evidence::Polling { count: polls.map(|row| row.count).fold(0, u64::saturating_add) };
    let seconds = per_rank(case, case.basis.visits.iter().map(lost).sum());
    let finding = case.finding(evidence, seconds, case.basis.window_seconds, OVERHEAD_SHARE)?;
    let by_rank = case.basis.visits.iter().map(|visit| (visit.rank, lost(visit))).into_grouping_map().sum();
    let ranks = by_rank.iter().filter(|&(_, &own)| own > seconds / 2.0).map(|(&rank, _)| rank).sorted().collect_vec();
    let is_all = ranks.len() == case.report.waiting.shares.len();
    Some(Finding { ranks: if is_all { Vec::new() } else { ranks }, ..finding }.at(visit))
}

fn unexplained(case: &Case, explained: f64) -> Option<Finding> {
    let (visit, there) =
        case.foremost(|visit| if visit.activity == Activity::Mpi { not_waiting(visit) } else { 0.0 })?;
    let seconds =
        per_rank(case, case.report.waiting.efficiency.unexplained_seconds? - case.basis.doubtful_seconds) - explained;
    let evidence = Evidence::Unexplained { there_seconds: per_rank(case, there).min(seconds) };
    Some(case.finding(evidence, seconds, case.basis.window_seconds, UNEXPLAINED_SHARE)?.at(visit))
}
