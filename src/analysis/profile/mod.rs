//! Reads a run into a report, in one pass.

mod account;
mod summary;

use itertools::Itertools;
use ranktrace_hang::Status;
use ranktrace_model::seconds;
use ranktrace_symbols::{CallPath, Symbols};
use ranktrace_trace::matching::{Counts, Matcher};
use ranktrace_trace::regions::Regions;
use ranktrace_trace::{Focus, Progress, Run, Source, Step};

use crate::findings;
use crate::observer::Observer;
use crate::report::{Messages, Report, Sends};
use crate::usage::functions::SamplesByPlace;
use crate::usage::{UsageTables, warnings};
use crate::waits::{self, Extent, Links, Stretches};
use crate::warning::Warning;

pub use account::Account;

impl Report {
    /// Reads a run. Files are read as far as they are good, and the warnings say how far that was.
    pub fn of(run: &Run, progress: &dyn Progress) -> Self {
        Self::of_part(run, &Focus::default(), progress, &mut ())
    }

    /// All ranks are read whatever the focus, since the causes of its waits may lie outside it.
    pub fn of_part(run: &Run, focus: &Focus, progress: &dyn Progress, observer: &mut dyn Observer) -> Self {
        let run = run.aligned(progress);
        report(&run, &*run.source(focus, progress), focus, progress, Some(observer))
    }

    /// What the totals alone give. Messages are not matched, so of `messages` only `pairs` and `sizes` mean anything,
    /// and there are no waits or findings.
    pub fn totals(run: &Run, progress: &dyn Progress) -> Self {
        report(run, &*run.source(&Focus::default(), progress), &Focus::default(), progress, None)
    }
}

/// Makes one pass over the run's `source`. With no observer, only the totals are counted.
pub fn report(
    run: &Run,
    source: &dyn Source,
    focus: &Focus,
    progress: &dyn Progress,
    observer: Option<&mut dyn Observer>,
) -> Report {
    let has_mpi = source.world_size().is_some();
    let mut accounts: Vec<_> = source.processes().iter().map(|who| Account::new(who, has_mpi, focus)).collect();
    let status = observer.as_ref().filter(|_| !run.members.is_empty()).map(|_| Status::of(run));
    let mut followers = observer.map(|observer| {
        observer.processes(source.processes());
        let deadlocked = status.as_ref().map(Status::deadlocked_ranks).unwrap_or_default();
        (Matcher::new(source, &deadlocked, focus, Links::new(observer)), Stretches::new(source.principals()))
    });
    let mut regions = Regions::new(source);
    let mut count = |steps: &[Step]| steps.iter().for_each(|step| accounts[step.process].count(step));
    let defects = source.read(None, progress, &mut count, &mut |steps| {
        let Some((matcher, stretches)) = &mut followers else {
            steps.iter().for_each(|step| regions.define(step));
            return true;
        };
        let is_heard = matcher.sink().observer.hears_steps();
        for step in steps {
            if is_heard {
                let observer = &mut *matcher.sink().observer;
                observer.step(step);
                regions.step(step, |annotation| observer.annotation(step.process, step.thread, annotation));
            } else {
                regions.define(step);
            }
            matcher.step(step);
            stretches.step(step);
        }
        true
    });
    for (rank, site, bytes) in followers.iter().flat_map(|(matcher, _)| matcher.unfilled()) {
        let account = accounts.iter_mut().find(|account| account.who.is_rank && account.who.rank == rank);
        account.into_iter().for_each(|account| account.take_back_received(site, bytes));
    }
    accounts.iter_mut().enumerate().for_each(|(process, account)| account.names = regions.take_names(process));

    let mut symbols = Symbols::default();
    let paths: Vec<_> = accounts.iter().map(|account| symbols.paths(&account.sites, &account.stacks)).collect();
    let by_rank = accounts.iter().zip(&paths).sorted_by_key(|(account, _)| account.who.rank).collect_vec();
    let chosen = by_rank.iter().copied().filter(|(account, _)| focus.has_rank(account.who.rank)).collect_vec();
    let ranks: Vec<_> = accounts.iter().filter(|account| account.who.is_rank).map(Account::rank_time).collect();
    let mut report = Report {
        schema: ranktrace_hang::SCHEMA,
        run: summary::summarize(run, &accounts, &ranks, &defects, focus),
        calls: chosen.iter().flat_map(|(account, paths)| account.call_rows(paths)).collect(),
        locks: chosen.iter().flat_map(|(account, paths)| account.lock_rows(paths)).collect(),
        usage: usage_tables(&by_rank, &mut symbols),
        ranks,
        ..Report::default()
    };
    chosen.iter().for_each(|(account, _)| account.add_marks(&mut report.marks));
    report.locks.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let checkpoints =
        run.members.iter().zip(&accounts).filter_map(|(member, account)| Some((member, account.usage.as_deref()?)));
    let checkpoints: Vec<_> = checkpoints.collect();
    report.run.warnings.splice(..0, warnings::shared_cores(&checkpoints, &report.usage, focus.limits_time()));
    report.run.warnings.extend(warnings::startup(&report.usage, report.run.seconds));
    report.run.warnings.extend(warnings::omissions(&checkpoints));

    let (mut counts, mut basis) = (Counts::default(), None);
    if let Some((matcher, stretches)) = followers {
        let end_ns = accounts.iter().map(|account| account.end_ns).max().unwrap_or(0).max(0);
        let extent = Extent { world: run.world_size().unwrap_or(0), end_ns, lacks_messages: matcher.has_lost_count() };
        let links;
        (counts, links) = matcher.finish();
        let inputs = accounts.iter().zip(&paths).take(source.principals().len());
        let inputs: Vec<_> = inputs.map(|(account, paths)| account.waits_input(paths, counts.backwards_ns)).collect();
        for (process, (account, paths)) in accounts.iter().zip(&paths).enumerate() {
            links.observer.named(process, &account.sites, paths);
        }
        let analysis = waits::analyse(stretches, links, &inputs, &extent, focus, &mut report.run.warnings);
        (report.waiting, basis) = (analysis.tables, Some(analysis.basis));
        report.run.warnings.extend(summary::unbounded_clocks(run));
        match status {
            Some(status) => (report.run.state, report.status) = (status.state, status),
            // MPE states no error for its clocks.
            None => report.run.clock_error_seconds = Some(seconds(counts.backwards_ns)),
        }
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
    // MPE records nothing of its processes but their calls.
    accounts
        .iter()
        .filter(|(account, _)| account.who.pid.is_some())
        .for_each(|(account, paths)| tables.add(&account.usage_input(paths), symbols));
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
