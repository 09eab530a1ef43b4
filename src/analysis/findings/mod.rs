//! Picks out what is worth acting on. Each finding needs its own evidence, so a trace that shows less gives fewer.

mod activity;
mod binding;
mod bound;
mod communication;
mod culprit;
mod dating;
mod files;
mod formatting;
mod imbalance;
mod machine;
mod memory;
mod moving;
mod openmp;
mod pace;
mod serial;
mod slow_calls;
mod threads;
mod totals;
mod unanalysed;
mod unseen;

use std::sync::Arc;

use ranktrace_model::{Function, Role};
use ranktrace_trace::Focus;

use crate::place::Place;
use crate::report::{Evidence, Example, Finding, LoadSplit, Report};
use crate::usage::summary::{self, ProcessSummary};
use crate::waits::{Basis, Efficiency, Part, Visit};
use crate::warning::{SharedCores, Warning};
use activity::RankSamples;

const MAX_FINDINGS: usize = 5;
/// Less than this is noise on any machine.
const MIN_SECONDS: f64 = 0.01;
/// The least share of the time that a finding must have at stake, unless it asks for more.
const MIN_SHARE: f64 = 0.05;

/// The time that a finding looks at.
#[derive(Clone, Copy)]
struct Coverage {
    seconds: f64,
    part: Part,
    /// The part of `seconds` that a fault can lie in. `MPI_Init` and `MPI_Finalize` take as long whatever is fixed.
    open_seconds: f64,
    is_estimate: bool,
}

impl Coverage {
    fn of(seconds: f64, part: Part) -> Self {
        Self { seconds, part, open_seconds: seconds, is_estimate: false }
    }
}

/// What findings are drawn from. The report's `ranks` and `usage` are still those of all ranks.
struct RunData<'a> {
    report: &'a Report,
    focus: &'a Focus,
    basis: &'a Basis,
    summaries: Vec<ProcessSummary<'a>>,
    by_rank: Vec<RankSamples<'a>>,
    shares_cores: bool,
    /// An unanalysed nonblocking or persistent function that the program calls. Any completion may wait for it.
    unanalysed: Option<Function>,
}

impl RunData<'_> {
    /// The visits of the ranks that the report was asked about.
    fn visits(&self) -> impl Iterator<Item = &Visit> {
        self.basis.visits.iter().filter(|visit| self.focus.has_rank(visit.rank))
    }

    fn summary(&self, rank: u32) -> Option<&ProcessSummary<'_>> {
        self.summaries.binary_search_by_key(&rank, |summary| summary.owner.rank).ok().map(|at| &self.summaries[at])
    }

    fn samples(&self, rank: u32) -> Option<&RankSamples<'_>> {
        self.by_rank.binary_search_by_key(&rank, |samples| samples.rank).ok().map(|at| &self.by_rank[at])
    }

    /// For how long a rank stood still, less the part that its timeline shows to lie in MPI calls.
    fn suspended_outside(&self, rank: u32) -> f64 {
        let share = self.basis.shares.binary_search_by_key(&rank, |share| share.rank).map(|at| &self.basis.shares[at]);
        let in_mpi = share.map_or(0.0, |share| share.suspended_in_mpi_seconds);
        (self.samples(rank).map_or(0.0, |samples| samples.suspended) - in_mpi).max(0.0)
    }

    /// Whether OpenMP's findings are the ones that judge the threads. That holds if its teams work, or if there are no
    /// others.
    fn has_only_openmp(&self) -> bool {
        let has_others = || {
            self.report.calls.iter().any(|row| {
                row.function.waits_for_thread()
                    && row.function.role() != Role::Lock
                    && row.seconds > MIN_SHARE * self.basis.seconds
            })
        };
        self.report.run.setting.has_openmp && (!self.report.openmp.teams.is_empty() || !has_others())
    }

    /// The most cores that any process may run on, if that is known.
    fn cores(&self) -> Option<u32> {
        self.report.usage.processes.iter().map(|row| row.cpus.len() as u32).max().filter(|&cores| cores > 0)
    }

    /// The time over which the timelines can be compared.
    fn window(&self) -> Coverage {
        let is_part = self.basis.is_part() || self.focus.limits_time();
        let part = if is_part { Part::between(self.basis.bounds) } else { Part::default() };
        Coverage { is_estimate: self.basis.is_estimate, ..Coverage::of(self.basis.window_seconds, part) }
    }

    /// The run, or as much of the range that was asked for as has a timeline.
    fn run(&self) -> Coverage {
        let (&Basis { seconds, bounds: [start, end], .. }, focus) = (self.basis, self.focus);
        if focus.limits_time() && self.basis.is_part() {
            return self.window();
        }
        let from = focus.clamp(0) as f64 / 1e9;
        let part = if focus.limits_time() { Part::between([from, from + seconds]) } else { Part::default() };
        let knows_setup = end > start && !self.basis.is_part() && self.report.waiting.is_whole;
        Coverage {
            open_seconds: if knows_setup { seconds.min(end - start) } else { seconds },
            ..Coverage::of(seconds, part)
        }
    }

    /// A finding for a fault that costs `seconds`. The saving is cut to what the remaining work allows. `None` if it is
    /// then under the `least` share of the time covered.
    fn finding(&self, evidence: Evidence, seconds: f64, coverage: Coverage, least: f64) -> Option<Finding> {
        let most = coverage.open_seconds - bound::remaining_work(self, &evidence, coverage);
        Finding::new(evidence, seconds.min(most), coverage, least)
    }

    /// Gives a finding its place, with an example from its own ranks if their timelines show that place.
    fn placed(&self, finding: Finding, place: Option<&Arc<Place>>) -> Finding {
        let Some(place) = place else { return finding };
        let is_own = |visit: &&Visit| finding.ranks.is_empty() || finding.ranks.binary_search(&visit.rank).is_ok();
        let is_within = |visit: &&Visit| finding.part.has(visit.at_seconds);
        let visits = self.basis.visits.iter().filter(is_own).filter(is_within).filter(|visit| visit.place == *place);
        let visit = visits.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Finding { place: place.clone(), ..finding }.at(visit)
    }

    /// Finds the place where `seconds` sums highest over all processes. Returns its largest visit, and that sum.
    fn top_place(&self, seconds: impl Fn(&Visit) -> f64) -> Option<(&Visit, f64)> {
        let mut sums = std::collections::BTreeMap::<u32, (&Visit, f64)>::new();
        for visit in self.visits().filter(|visit| seconds(visit) > 0.0) {
            let (largest, sum) = sums.entry(visit.place_id).or_insert((visit, 0.0));
            (*largest, *sum) =
                (if seconds(visit) > seconds(largest) { visit } else { *largest }, *sum + seconds(visit));
        }
        sums.into_values().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// A window that damage or the size limit cut short may show only a passing state. So there, one of the `counts`
    /// must show that the fault keeps recurring.
    fn is_typical(&self, mut counts: impl Iterator<Item = u64>) -> bool {
        !self.basis.is_cut_short || counts.any(|count| count >= 10)
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

impl LoadSplit {
    fn of(work: &[(u32, f64)]) -> Self {
        let times = || work.iter().map(|&(_, seconds)| seconds);
        let (most, even) = (times().fold(0.0, f64::max), mean(times()));
        let [(heavy, seconds), (light, others_seconds)] = [true, false].map(|is_heavy| {
            let side = || work.iter().filter(|&&(_, seconds)| (seconds > (most + even) / 2.0) == is_heavy);
            (side().map(|&(who, _)| who).collect(), mean(side().map(|&(_, seconds)| seconds)))
        });
        Self { heavy, light, seconds, others_seconds, excess: most - even }
    }
}

impl Finding {
    /// `None` if `seconds` is under the `least` share of the time covered.
    fn new(evidence: Evidence, seconds: f64, coverage: Coverage, least: f64) -> Option<Self> {
        Some(Self::of(evidence, seconds, coverage)).filter(|it| it.seconds >= MIN_SECONDS.max(least * coverage.seconds))
    }

    fn of(evidence: Evidence, seconds: f64, coverage: Coverage) -> Self {
        let seconds = seconds.min(coverage.seconds);
        Self {
            evidence,
            seconds,
            share: seconds / coverage.seconds.max(f64::MIN_POSITIVE),
            looked_at_seconds: coverage.seconds,
            part: coverage.part,
            is_dated: false,
            estimated: coverage.is_estimate,
            ranks: Vec::new(),
            place: Arc::default(),
            functions: Vec::new(),
            culprit: None,
            reasons: Vec::new(),
            example: None,
        }
    }

    /// Gives it the place of a visit, and the visit's example.
    fn at<'a>(self, visit: impl Into<Option<&'a Visit>>) -> Self {
        let Some(visit) = visit.into() else { return self };
        Self {
            place: visit.place.clone(),
            example: Some(Example { rank: visit.rank, at_seconds: visit.at_seconds, seconds: visit.example_seconds }),
            ..self
        }
    }
}

/// Adds the findings to a report, and takes out the efficiencies that they show to be false.
pub(crate) fn add(report: &mut Report, basis: &Basis) {
    let shares_cores = report.run.shares_cores();
    let (summaries, by_rank) =
        (summary::by_process(&report.usage), RankSamples::all(report, &basis.visits, shares_cores));
    let (focus, unanalysed) = (&report.run.setting.focus, unanalysed::started(report));
    let data = RunData { report, focus, basis, summaries, by_rank, shares_cores, unanalysed };
    if let Some(missed) = unseen::missed_calls(&data) {
        // Waiting in MPI passes for computation, so nothing that compares the two can be trusted.
        report.findings = [missed].into_iter().chain(threads::lock(&data)).collect();
        report.run.setting.missed_calls = true;
        report.waiting.efficiency = Efficiency::default();
        report.waiting.shares.clear();
        return;
    }
    let mut findings = ranked(&data);
    findings
        .iter_mut()
        .for_each(|finding| finding.culprit = finding.culprit.take().or_else(|| culprit::of(finding, &data)));
    if report.run.setting.is_torchrun() {
        // Its ranks wait for each other outside any call that is recorded.
        (report.findings, report.waiting.efficiency) = (findings, Efficiency::default());
        return report.waiting.shares.clear();
    }
    let mut efficiency = totals::efficiency(&data);
    let no_work = findings.iter().filter(|finding| matches!(finding.evidence, Evidence::Unseen | Evidence::Io(_)));
    efficiency = unseen::qualify(efficiency, no_work, data.report.waiting.shares.len());
    let efficiency = openmp::efficiency(&data, Efficiency { serial_share: serial::share(&data), ..efficiency });
    let warning = unanalysed::warning(&data);
    if findings.iter().any(|finding| matches!(finding.evidence, Evidence::Binding(_))) {
        // Its advice to find an idle host would be wrong.
        report.run.warnings.retain(|warning| !matches!(warning, Warning::Cores(SharedCores::Preempted { .. })));
    }
    (report.findings, report.waiting.efficiency) = (findings, efficiency);
    report.run.warnings.extend(warning);
}

/// Faults come by falling time at stake, and then what cannot be judged. The cost of tracing and a host with too few
/// cores come last, since they are no faults of the program's.
fn ranked(data: &RunData) -> Vec<Finding> {
    let by_period = moving::by_period(data);
    let imbalance = by_period.finding.or_else(|| imbalance::finding(data));
    let (mut of_files, of_memory) = (files::finding(data), memory::MemoryFindings::of(data));
    let openmp_waits = openmp::other_waits(data);
    let unseen = unseen::other_time(data, imbalance.as_ref(), &of_memory.explained, openmp_waits.as_ref());
    let mut findings = communication::findings(data, imbalance.as_ref(), by_period.moved_seconds, of_files.is_some());
    let imbalance = of_memory.explain(files::explain(of_files.as_mut(), imbalance));
    let is_own = |finding: &Finding| of_files.as_ref().is_none_or(|it| !files::explains_turns(it, finding));
    let imbalance = imbalance.filter(is_own);
    findings.retain(is_own);
    findings.extend(of_files.into_iter().chain(of_memory.findings));
    let mut of_threads = openmp::imbalances(data);
    let imbalance = openmp::explain(&mut of_threads, imbalance);
    let waits = [threads::lock(data), threads::idle(data)];
    // Threads that wait for a lock or a straggler also leave one to work alone.
    let serial = waits.iter().all(Option::is_none).then(|| serial::finding(data)).flatten();
    let of_teams = [openmp::serial(data), openmp::short_regions(data), openmp_waits];
    let mut cores = binding::finding(data).or_else(|| machine::shared_cores(data));
    let displaced =
        cores.take_if(|it| matches!(it.evidence, Evidence::SharedCores { .. }) && machine::is_displaced(data));
    let tracer = machine::tracer(data, displaced.map_or(0.0, |it| it.seconds));
    let others = [imbalance, serial, machine::suspended(data)];
    findings.extend(waits.into_iter().chain(of_teams).chain(others).flatten().chain(of_threads));
    findings.extend(cores.take_if(|it| matches!(it.evidence, Evidence::Binding(binding) if binding.has_spare_cores())));
    findings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    findings.truncate(MAX_FINDINGS - unseen.iter().chain(&tracer).count());
    findings.extend([unseen, tracer, cores].into_iter().flatten());
    findings.truncate(MAX_FINDINGS);
    findings.into_iter().map(|finding| dating::dated(data, finding)).collect()
}
