//! Picks out what is worth acting on. Each finding needs its own evidence, so a trace that shows less gives fewer.

mod activity;
mod bound;
mod communication;
mod imbalance;
mod machine;
mod serial;
mod threads;
mod totals;
mod unanalysed;
mod unseen;

use std::sync::Arc;

use crate::place::Place;
use crate::report::{Evidence, Example, Finding, Report};
use crate::usage::summary::{self, ProcessSummary};
use crate::waits::{Basis, Efficiency, Part, Visit};
use activity::Group;
use unanalysed::Unanalysed;

const MAX_FINDINGS: usize = 5;
/// Less than this is noise on any machine.
const MIN_SECONDS: f64 = 0.01;
/// The least share of the time that a finding must have at stake, unless it asks for more.
const MIN_SHARE: f64 = 0.05;

/// The time that a finding looks at.
#[derive(Clone, Copy)]
struct Span {
    seconds: f64,
    part: Part,
    /// How much of it a fault can lie in. `MPI_Init` and `MPI_Finalize` take as long whatever is mended.
    open_seconds: f64,
}

impl Span {
    fn of(seconds: f64, part: Part) -> Self {
        Self { seconds, part, open_seconds: seconds }
    }
}

/// What findings are drawn from. The report's `ranks` and `usage` are still those of all ranks.
struct Case<'a> {
    report: &'a Report,
    basis: &'a Basis,
    summaries: Vec<ProcessSummary<'a>>,
    groups: Vec<Group<'a>>,
    shares_cores: bool,
    unanalysed: Unanalysed,
}

impl Case<'_> {
    /// Those of the ranks that were asked about.
    fn visits(&self) -> impl Iterator<Item = &Visit> {
        self.basis.visits.iter().filter(|visit| self.report.run.setting.focus.has_rank(visit.rank))
    }

    fn summary(&self, rank: u32) -> Option<&ProcessSummary<'_>> {
        self.summaries.binary_search_by_key(&rank, |summary| summary.owner.rank).ok().map(|at| &self.summaries[at])
    }

    fn group(&self, rank: u32) -> Option<&Group<'_>> {
        self.groups.binary_search_by_key(&rank, |group| group.rank).ok().map(|at| &self.groups[at])
    }

    /// For how long a rank stood still, less the part that its timeline shows to lie in MPI calls.
    fn suspended_outside(&self, rank: u32) -> f64 {
        let share = self.basis.shares.binary_search_by_key(&rank, |share| share.rank).map(|at| &self.basis.shares[at]);
        let in_mpi = share.map_or(0.0, |share| share.suspended_in_mpi_seconds);
        (self.group(rank).map_or(0.0, |group| group.suspended) - in_mpi).max(0.0)
    }

    /// The most cores that any process may run on, if that is known.
    fn cores(&self) -> Option<u32> {
        self.report.usage.processes.iter().map(|row| row.cpus.len() as u32).max().filter(|&cores| cores > 0)
    }

    /// The time over which the timelines can be compared.
    fn window(&self) -> Span {
        let is_part = self.basis.is_cut_short || self.report.run.setting.focus.limits_time();
        Span::of(self.basis.window_seconds, if is_part { Part::between(self.basis.bounds) } else { Part::default() })
    }

    /// The run, or as much of the range that was asked for as has a timeline.
    fn run(&self) -> Span {
        let (&Basis { seconds, bounds: [start, end], .. }, focus) = (self.basis, &self.report.run.setting.focus);
        if focus.limits_time() && self.basis.is_cut_short {
            return self.window();
        }
        let from = focus.clamp(0) as f64 / 1e9;
        let part = if focus.limits_time() { Part::between([from, from + seconds]) } else { Part::default() };
        let knows_setup = end > start && !self.basis.is_cut_short && self.report.waiting.is_whole;
        Span { seconds, part, open_seconds: if knows_setup { seconds.min(end - start) } else { seconds } }
    }

    /// A fault that costs so many `seconds`. The saving is cut to what the remaining work allows, and must then be a
    /// `least` share of the span.
    fn finding(&self, evidence: Evidence, seconds: f64, span: Span, least: f64) -> Option<Finding> {
        let most = span.open_seconds - bound::remaining_work(self, &evidence, span);
        Finding::new(evidence, seconds.min(most), span, least)
    }

    /// Gives a finding its place, with an example from its own ranks if their timelines show that place.
    fn placed(&self, finding: Finding, place: Option<&Arc<Place>>) -> Finding {
        let Some(place) = place else { return finding };
        let is_own = |visit: &&Visit| finding.ranks.is_empty() || finding.ranks.binary_search(&visit.rank).is_ok();
        let is_within = |visit: &&Visit| finding.part.from_seconds.is_none_or(|from| visit.at_seconds >= from - 1e-9);
        let visits = self.basis.visits.iter().filter(is_own).filter(is_within).filter(|visit| visit.place == *place);
        let visit = visits.max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        Finding { place: place.clone(), ..finding }.at(visit)
    }

    /// The place where `seconds` sum highest over all processes: its largest visit, and that sum.
    fn foremost(&self, seconds: impl Fn(&Visit) -> f64) -> Option<(&Visit, f64)> {
        let mut sums = std::collections::BTreeMap::<u32, (&Visit, f64)>::new();
        for visit in self.visits().filter(|visit| seconds(visit) > 0.0) {
            let (largest, sum) = sums.entry(visit.code).or_insert((visit, 0.0));
            (*largest, *sum) =
                (if seconds(visit) > seconds(largest) { visit } else { *largest }, *sum + seconds(visit));
        }
        sums.into_values().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// A window that damage or the size limit cut short may show a passing state. What keeps recurring is no such one.
    fn is_typical(&self, mut counts: impl Iterator<Item = u64>) -> bool {
        !self.basis.is_cut_short || counts.any(|count| count >= 10)
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

/// Ranks or threads, and how long each works.
struct Split {
    /// Those nearer the longest time than the mean, and the rest.
    heavy: Vec<u32>,
    light: Vec<u32>,
    /// The mean of each.
    seconds: f64,
    others_seconds: f64,
    /// The longest time less the mean of all.
    excess: f64,
}

impl Split {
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
    /// `None` unless so many `seconds` are a `least` share of the span.
    fn new(evidence: Evidence, seconds: f64, span: Span, least: f64) -> Option<Self> {
        let seconds = seconds.min(span.seconds);
        (seconds >= MIN_SECONDS.max(least * span.seconds)).then(|| Self {
            evidence,
            seconds,
            share: seconds / span.seconds,
            looked_at_seconds: span.seconds,
            part: span.part,
            ranks: Vec::new(),
            place: Arc::default(),
            functions: Vec::new(),
            reasons: Vec::new(),
            example: None,
        })
    }

    /// Gives it the place of a visit, and the visit's longest interval as its example.
    fn at<'a>(self, visit: impl Into<Option<&'a Visit>>) -> Self {
        let Some(visit) = visit.into() else { return self };
        Self {
            place: visit.place.clone(),
            example: Some(Example { rank: visit.rank, at_seconds: visit.at_seconds, seconds: visit.longest_seconds }),
            ..self
        }
    }
}

/// Also takes out the efficiencies that the findings show to be false.
pub fn add(report: &mut Report, basis: &Basis) {
    let shares_cores = report.run.shares_cores();
    let (summaries, groups) = (summary::by_process(&report.usage), Group::all(report, &basis.visits, shares_cores));
    let case = Case { report, basis, summaries, groups, shares_cores, unanalysed: Unanalysed::of(report) };
    if let Some(missed) = unseen::missed_calls(&case) {
        // Waiting in MPI passes for computation, so nothing that compares the two can be trusted.
        report.findings = [missed].into_iter().chain(threads::lock(&case)).collect();
        report.run.setting.missed_calls = true;
        report.waiting.efficiency = Efficiency::default();
        report.waiting.shares.clear();
        return;
    }
    let findings = ranked(&case);
    let mut efficiency = totals::efficiency(&case);
    if let Some(unseen) = findings.iter().find(|finding| finding.evidence == Evidence::Unseen) {
        efficiency = unseen::qualify(efficiency, unseen, case.report.waiting.shares.len());
    }
    let warning = unanalysed::warning(&case);
    (report.findings, report.waiting.efficiency) = (findings, efficiency);
    report.run.warnings.extend(warning);
}

/// Faults come by falling time at stake, and then what cannot be judged. Shared cores come last: they are the machine's
/// fault, and a warning has said so already.
fn ranked(case: &Case) -> Vec<Finding> {
    let imbalance = imbalance::finding(case);
    let unseen = unseen::other_time(case, imbalance.as_ref());
    let mut findings = communication::findings(case, imbalance.as_ref());
    let waits = [threads::lock(case), threads::idle(case)];
    // Threads that wait for a lock or a straggler also leave one to work alone.
    let serial = waits.iter().all(Option::is_none).then(|| serial::finding(case)).flatten();
    findings.extend(
        waits.into_iter().chain([imbalance, serial, machine::tracer(case), machine::suspended(case)]).flatten(),
    );
    findings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    findings.truncate(MAX_FINDINGS - usize::from(unseen.is_some()));
    findings.extend(unseen.into_iter().chain(machine::shared_cores(case)));
    findings.truncate(MAX_FINDINGS);
    findings
}
