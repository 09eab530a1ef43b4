//! Reads a run of ours into a report, in one pass.

mod account;
mod summary;

use std::convert::Infallible;

use itertools::Itertools;
use ranktrace_formats::plain::Item;
use ranktrace_hang::Status;
use ranktrace_model::Event;
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::matching::{Counts, Matcher};
use ranktrace_trace::regions::Marks;
use ranktrace_trace::timeline::{self, Step};
use ranktrace_trace::{Focus, Member, Progress, Run};

use crate::findings;
use crate::observer::Observer;
use crate::report::{Messages, Report, Sends};
use crate::usage::functions::SamplesByPlace;
use crate::usage::{UsageTables, warnings};
use crate::waits::{self, Extent, Life, Links, Stretches};
use crate::warning::Warning;

pub use account::Account;

/// With no observer, only the totals are counted.
pub fn report(run: &Run, focus: &Focus, progress: &dyn Progress, observer: Option<&mut dyn Observer>) -> Report {
    let has_mpi = run.world_size().is_some();
    let mut accounts: Vec<_> = run.members.iter().map(|member| Account::new(member, has_mpi, focus)).collect();
    // The ranks' children have no part in their waits.
    let principals = run.members.iter().take_while(|member| member.is_rank() == has_mpi);
    let lives = principals.clone().map(|one| Life { rank: one.rank, is_rank: has_mpi, started_ns: one.started_ns() });
    let mut followers = observer.map(|observer| {
        observer.processes(&run.members.iter().map(Member::participant).collect_vec());
        (Matcher::new(run, &ranktrace_hang::deadlocked_ranks(run), focus, Links::new(observer)), Stretches::new(lives))
    });
    let mut marks = Marks::default();
    let count = |step: &Step| accounts[step.process].count(step);
    let Ok(faults) = timeline::walk_in_stages(run, progress, count, |step| {
        if let Item::Note(_, note) = &step.item {
            marks.note(step.process, note);
        }
        if let Some((matcher, stretches)) = &mut followers {
            let observer = &mut *matcher.sink().observer;
            observer.step(step);
            if let Item::Event(ns, Event::Mark(mark)) = &step.item
                && observer.hears_marks()
            {
                marks.tell(run, step, *ns, mark, |mark| observer.mark(mark));
            }
            matcher.step(step);
            stretches.step(step);
        }
        Ok::<_, Infallible>(())
    });

    for (rank, site, bytes) in followers.iter().flat_map(|(matcher, _)| matcher.unfilled()) {
        let account = accounts.iter_mut().find(|account| account.member.is_rank() && account.member.rank == rank);
        account.into_iter().for_each(|account| account.take_back_received(site, bytes));
    }
    accounts.iter_mut().enumerate().for_each(|(process, account)| account.names = marks.names(process));

    let mut symbols = Symbols::default();
    let paths: Vec<_> = accounts.iter().map(|account| symbols.paths(&account.sites, &account.modules)).collect();
    let by_rank = accounts.iter().zip(&paths).sorted_by_key(|(account, _)| account.member.rank).collect_vec();
    let chosen = by_rank.iter().copied().filter(|(account, _)| focus.has_rank(account.member.rank)).collect_vec();
    let ranks: Vec<_> = accounts.iter().filter(|account| account.member.is_rank()).map(Account::rank_time).collect();
    let mut report = Report {
        schema: ranktrace_hang::SCHEMA,
        run: summary::summarize(run, &accounts, &ranks, &faults, focus),
        calls: chosen.iter().flat_map(|(account, paths)| account.call_rows(paths)).collect(),
        locks: chosen.iter().flat_map(|(account, paths)| account.lock_rows(paths)).collect(),
        usage: usage_tables(&by_rank, &mut symbols),
        ranks,
        ..Report::default()
    };
    chosen.iter().for_each(|(account, _)| account.add_marks(&mut report.marks));
    report.locks.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let checkpoints = accounts.iter().filter_map(|account| Some((account.member, account.usage.as_deref()?)));
    let checkpoints: Vec<_> = checkpoints.collect();
    report.run.warnings.splice(..0, warnings::shared_cores(&checkpoints, &report.usage, focus.limits_time()));
    report.run.warnings.extend(warnings::startup(&report.usage, report.run.seconds));
    report.run.warnings.extend(warnings::omissions(&checkpoints));

    let (mut counts, mut basis) = (Counts::default(), None);
    if let Some((matcher, stretches)) = followers {
        let end_ns = accounts.iter().map(|account| account.end_ns).max().unwrap_or(0).max(0);
        let extent = Extent { world: run.world_size().unwrap_or(0), end_ns, lacks_messages: matcher.has_lost_count() };
        let inputs = accounts.iter().zip(&paths).take(principals.count());
        let inputs: Vec<_> = inputs.map(|(account, paths)| account.waits_input(paths)).collect();
        let links;
        (counts, links) = matcher.finish();
        for (process, (account, paths)) in accounts.iter().zip(&paths).enumerate() {
            links.observer.named(process, &account.sites, paths);
        }
        let analysis = waits::analyse(stretches, links, &inputs, &extent, focus, &mut report.run.warnings);
        (report.waiting, basis) = (analysis.tables, Some(analysis.basis));
        report.run.warnings.extend(summary::unbounded_clocks(run));
        report.status = Status::of(run);
        report.run.state = report.status.state;
    }
    report.messages = messages(&chosen, counts);

    // Samples are summed over the whole run, so they say nothing of a range.
    if !focus.limits_time() {
        let samples = SamplesByPlace::of(&report.usage);
        for row in &mut report.waiting.causes {
            row.functions = samples.excess(&[row.rank], &row.place);
        }
    }
    if focus.limits_time() {
        report.usage.hotspots.clear();
    }
    if let Some(basis) = basis {
        findings::add(&mut report, &basis);
    }
    report.ranks.retain(|time| focus.has_rank(time.rank));
    if chosen.len() < by_rank.len() {
        report.usage = usage_tables(&chosen, &mut symbols);
    }
    if focus.limits_time() {
        report.usage = UsageTables { processes: report.usage.processes, ..UsageTables::default() };
        report.usage.processes.iter_mut().for_each(|row| row.sampling = None);
    }
    report.run.warnings.extend(symbols.unresolved().map(Warning::Symbols));
    report
}

fn usage_tables(accounts: &[(&Account, &Vec<CallPath>)], symbols: &mut Symbols) -> UsageTables {
    let mut tables = UsageTables::default();
    accounts.iter().for_each(|(account, paths)| tables.add(&account.usage_input(paths), symbols));
    tables
}

fn messages(accounts: &[(&Account, &Vec<CallPath>)], counts: Counts) -> Messages {
    let mut sends = Sends::default();
    accounts.iter().for_each(|(account, _)| account.add_sends(&mut sends));
    let outside = accounts.iter().map(|(account, _)| account.sends_to_other_worlds());
    sends.complete(Messages {
        matched: counts.matched,
        unmatched_sends: counts.unmatched_sends,
        unmatched_receives: counts.unmatched_receives,
        receives_not_covered: counts.receives_not_covered,
        backwards: counts.backwards,
        sends_to_other_worlds: outside.fold(0, u64::saturating_add),
        ..Messages::default()
    })
}
