//! Reads a run into a report, in one pass.

mod rows;
mod summary;
mod warnings;
mod while_on;

use itertools::Itertools;
use ranktrace_hang::Status;
use ranktrace_model::seconds;
use ranktrace_symbols::Symbols;
use ranktrace_trace::matching::{Counts, Dropped, Matcher};
use ranktrace_trace::regions::Regions;
use ranktrace_trace::{Focus, Progress, Run, Source, Step};

use crate::account::Account;
use crate::memory::MemoryTables;
use crate::observer::Observer;
use crate::openmp::OpenMpTables;
use crate::periods::History;
use crate::process::ProcessProfile;
use crate::report::{OnPart, Report};
use crate::slow_places::SlowPlace;
use crate::usage::cost::TracingCost;
use crate::usage::functions::SamplesByPlace;
use crate::usage::{self, UsageTables};
use crate::waits::{Basis, Context, Links, Timelines};
use crate::walk::Walk;
use crate::warning::Warning;
use crate::{errors, findings};

impl Report {
    /// Reads a run. Files are read as far as they are good, and the warnings say how far that was.
    pub fn of(run: &Run, progress: &dyn Progress) -> Self {
        Self::of_part(run, &Focus::default().bounded(), progress, &mut ())
    }

    /// All ranks are read whatever the focus, since the causes of its waits may lie outside it.
    pub fn of_part(run: &Run, focus: &Focus, progress: &dyn Progress, observer: &mut dyn Observer) -> Self {
        report(&run.aligned(progress).source(focus, progress), progress, Some(observer))
    }

    /// What the totals alone give. Messages are not matched, so of `messages` only `pairs` and `sizes` mean anything,
    /// and there are no waits or findings.
    pub fn totals(run: &Run, progress: &dyn Progress) -> Self {
        report(&run.source(&Focus::default().bounded(), progress), progress, None)
    }
}

/// Makes one pass over the source. With no observer, only the totals are counted.
pub fn report(source: &Source, progress: &dyn Progress, observer: Option<&mut dyn Observer>) -> Report {
    let (run, focus) = (source.run, &source.focus);
    let mut profiles: Vec<_> = source.processes.iter().map(|who| ProcessProfile::new(who, source)).collect();
    let status = observer.as_ref().filter(|_| !run.members.is_empty()).map(|_| Status::of(run));
    let mut followers = observer.map(|observer| {
        observer.processes(&source.processes);
        let deadlocked = status.as_ref().map(Status::deadlocked_ranks).unwrap_or_default();
        (Matcher::new(source, &deadlocked, Links::new(observer)), Timelines::new(source.principals()))
    });
    let (mut regions, mut walk) = (Regions::new(source), Walk::new(source));
    let mut count = |steps: &[Step]| steps.iter().for_each(|step| profiles[step.process].count(step));
    let defects = source.read(None, progress, &mut count, &mut |steps| {
        let Some((matcher, timelines)) = &mut followers else {
            steps.iter().for_each(|step| regions.define(step));
            return true;
        };
        let is_heard = matcher.sink().observer.hears_steps();
        for step in steps {
            if is_heard {
                walk.step(step, &mut regions, matcher.sink().observer);
            } else {
                regions.define(step);
            }
            matcher.step(step);
            timelines.step(step);
        }
        true
    });
    for (rank, site, bytes) in followers.iter().flat_map(|(matcher, _)| matcher.unfilled()) {
        let profile = profiles.iter_mut().find(|profile| profile.who.is_rank && profile.who.rank == rank);
        profile.into_iter().for_each(|profile| profile.take_back_received(site, bytes));
    }
    let mut symbols = Symbols::of_trace(run.directory());
    for (process, profile) in profiles.iter_mut().enumerate() {
        profile.finish(regions.take_names(process), &mut symbols);
    }

    let by_rank = profiles.iter().sorted_by_key(|profile| profile.who.rank).collect_vec();
    let chosen = by_rank.iter().copied().filter(|profile| focus.has_rank(profile.who.rank)).collect_vec();
    let ranks = profiles.iter().filter(|profile| profile.who.is_rank).map(ProcessProfile::rank_time).collect_vec();
    let end_ns = profiles.iter().map(|profile| profile.end_ns).fold(0, i64::max);
    let mut report = Report {
        run: summary::summarize(source, &profiles, end_ns, &defects),
        calls: chosen.iter().flat_map(|profile| profile.call_rows()).collect(),
        files: by_rank.iter().flat_map(|profile| profile.file_rows()).collect(),
        memory: MemoryTables::of(&by_rank, &mut symbols),
        thread_waits: rows::thread_waits(&chosen, |profile| &profile.totals),
        openmp: OpenMpTables::of(&by_rank),
        usage: UsageTables::of(&by_rank, &mut symbols),
        account: Account::of(&by_rank, &mut symbols),
        ranks,
        ..Report::default()
    };
    chosen.iter().for_each(|profile| profile.add_mark_rows(&mut report.marks));
    report.locks = rows::locks(&report.thread_waits);

    report.run.setting.has_files = profiles.iter().all(|it| it.usage().is_some_and(|usage| usage.files.is_some()));
    report.run.setting.has_ledgers = profiles.iter().any(|it| it.ledger.level.is_some());
    report.run.setting.has_openmp = profiles.iter().any(ProcessProfile::has_openmp);
    let checkpoints = run.members.iter().zip(&profiles).filter_map(|(member, it)| Some((member, it.usage.as_deref()?)));
    let (checkpoints, warnings) = (checkpoints.collect_vec(), &mut report.run.warnings);
    warnings.splice(..0, usage::warnings::shared_cores(&checkpoints, &report.usage, focus.limits_time()));
    warnings.extend(usage::warnings::startup(&report.usage, report.run.seconds));
    warnings.extend(usage::warnings::unrecorded_children(&checkpoints));
    warnings.extend(usage::warnings::omissions(&checkpoints));
    warnings.extend(crate::files::warnings(&chosen));

    let (mut counts, mut basis, mut evidence) = (Counts::default(), None, None);
    if let Some((mut matcher, timelines)) = followers {
        let slow_places = SlowPlace::all(&matcher.take_slow_calls(), &profiles[..source.principals().len()]);
        let (lacks_messages, mut links);
        (lacks_messages, (counts, links)) = (matcher.has_lost_count(), matcher.finish());
        for (process, profile) in profiles.iter().enumerate() {
            links.observer.named(process, &profile.sites, &profile.paths);
        }
        links.observer.symbols(&mut symbols);
        evidence = Some(std::mem::take(&mut links.evidence)).filter(|_| !run.is_mpe());
        let (world, backwards_ns) = (run.world_size().unwrap_or(0), counts.backwards_ns);
        let profiles = &profiles[..source.principals().len()];
        let context = Context { timelines, profiles, focus, world, end_ns, backwards_ns, lacks_messages };
        let (tables, found) = context.analyse(links).unwrap_or_else(|error| {
            warnings.push(Warning::SpillFailed { directory: std::env::temp_dir(), error: error.to_string() });
            Default::default()
        });
        (report.waiting, basis) =
            (tables, Some(Basis { seconds: focus.overlap(0, end_ns) as f64 / 1e9, slow_places, ..found }));
        warnings.extend(warnings::unbounded_clocks(run));
        warnings.extend((counts.dropped != Dropped::default()).then_some(Warning::MatchingDropped(counts.dropped)));
        match status {
            Some(status) => (report.run.state, report.status) = (status.state, status),
            // MPE states no error for its clocks.
            None => report.run.clock_error_seconds = Some(seconds(counts.backwards_ns)),
        }
    }
    report.messages = rows::messages(&chosen, |profile| &profile.totals, counts);
    report.on_part = OnPart::of(&by_rank, &report, counts, &mut symbols);
    report.history = History::of(&profiles[..source.principals().len()], focus);

    // Samples are summed over the whole run, so they say nothing of a range.
    if focus.limits_time() {
        report.usage.hotspots.clear();
    } else {
        let samples = SamplesByPlace::of(&report.usage);
        report.waiting.causes.iter_mut().for_each(|row| row.functions = samples.excess(&[row.rank], &row.place));
    }
    if let Some(basis) = basis {
        findings::add(&mut report, &basis);
    }
    if let Some(evidence) = evidence {
        let ranks = (&profiles[..], report.run.setting.missed_calls);
        report.errors = errors::find(run, ranks, &report.status, evidence, &mut symbols);
    }
    report.ranks.retain(|time| focus.has_rank(time.rank));
    report.files.retain(|row| focus.has_rank(row.rank) && !focus.limits_time());
    if chosen.len() < by_rank.len() {
        (report.usage, report.account) = (UsageTables::of(&chosen, &mut symbols), Account::of(&chosen, &mut symbols));
        report.openmp = OpenMpTables::of(&chosen);
        report.on_part = OnPart::of(&chosen, &report, counts, &mut symbols);
    }
    // Calls that went around the hooks would count as work.
    let is_known = !report.account.time.is_empty() && !report.run.setting.missed_calls;
    report.waiting.efficiency.cores_used = is_known.then(|| report.account.cores_in_use());
    report.run.tracing = TracingCost::of(&report.usage).filter(|_| !focus.limits_time());
    if focus.limits_time() {
        report.usage = UsageTables { processes: report.usage.processes, ..UsageTables::default() };
        report.usage.processes.iter_mut().for_each(|row| row.sampling = None);
    }
    report.run.warnings.extend(symbols.unresolved().map(Warning::Symbols));
    // A trace of format 1 has no account, and is left as it is.
    if !report.account.time.is_empty() {
        report.symbols = symbols.save(run.directory());
    }
    report
}
