//! Memory that grows all through the run, and time that goes to faults on pages which are mapped again and again.

use std::collections::BTreeMap;

use itertools::Itertools;
use ranktrace_model::account::ThreadState;
use ranktrace_model::usage::KernelGroup;

use super::RunData;
use crate::account::tree::Culprit;
use crate::account::{IntervalRow, StackRow};
use crate::memory::MemoryRow;
use crate::place::{Phase, Place};
use crate::report::{Evidence, Finding, MemoryFault};
use crate::sums::{group_by_key, largest, sum_by_key};

/// Growth is looked for in this many equal parts of the run, but for the first, in which a program sets up.
const PARTS: usize = 5;
/// Memory must grow by this much, by this share of its last size, and in each part by this share of all its growth.
const LEAST_GROWTH_BYTES: u64 = 50_000_000;
const GROWTH_SHARE: f64 = 0.1;
const SHARE_IN_EACH_PART: f64 = 0.1;
/// Growth ends where memory first has this share of its largest size.
const NEAR_PEAK: f64 = 0.99;
/// Memory may peak this early in the run, since a program frees it as it ends.
const EARLIEST_PEAK: f64 = 0.75;
/// A process that touches this many times as much as it ever holds maps the same memory anew.
const REUSE_RATIO: u64 = 3;
/// The most that a fault takes, with its share of mapping and unmapping, unless the page is huge.
const FAULT_SECONDS: f64 = 4e-6;
/// The most that the program's own code loses after a fault, while the processor refills its caches.
const REFILL_SECONDS: f64 = 0.4e-6;
const FAULTS_SHARE: f64 = 0.1;
/// The kernel's time is known only by samples, and less than this is too few of them.
const LEAST_SECONDS: f64 = 0.05;
/// A stack is named if it has more than this many page faults, which is a few samples.
const LEAST_FAULTS: f64 = 5000.0;

/// A rank and a process.
type Owner = (u32, u32);

/// Private memory at two times.
#[derive(Clone, Copy)]
struct Growth {
    bytes: [u64; 2],
    at_seconds: [f64; 2],
}

impl Growth {
    /// `None` unless the lowest size that is yet to come rises in every part of the run.
    fn of(intervals: &[&IntervalRow]) -> Option<Self> {
        let (start, end) = (intervals.first()?.from_seconds, intervals.last()?.to_seconds);
        let most = intervals.iter().map(|row| row.private_bytes).max()? as f64;
        let peak = intervals.iter().position(|row| row.private_bytes as f64 >= NEAR_PEAK * most)?;
        let (rows, until) = (&intervals[..=peak], intervals[peak].to_seconds);
        let marks = (1..=PARTS).map(|part| {
            let at = start + (until - start) * part as f64 / PARTS as f64;
            let next = rows.partition_point(|row| row.to_seconds < at).min(peak);
            // A short run has few readings, so the size at a mark is interpolated between two.
            let (before, after) = (rows[next.saturating_sub(1)], rows[next]);
            let share = ((after.to_seconds - at) / (after.to_seconds - before.to_seconds).max(1e-9)).clamp(0.0, 1.0);
            let here = share * before.private_bytes as f64 + (1.0 - share) * after.private_bytes as f64;
            (at, rows[next..].iter().map(|row| row.private_bytes).fold(here as u64, u64::min))
        });
        let marks = marks.collect_vec();
        let ((from, first), (to, last)) = (marks[0], marks[PARTS - 1]);
        let grown = last.saturating_sub(first);
        let is_steady =
            marks.windows(2).all(|it| it[1].1.saturating_sub(it[0].1) as f64 >= SHARE_IN_EACH_PART * grown as f64);
        let is_large = grown >= LEAST_GROWTH_BYTES && grown as f64 >= GROWTH_SHARE * last as f64;
        let lasts = until - start >= EARLIEST_PEAK * (end - start) && to > from;
        // A program that fills what it has allocated at its start has a known end.
        let mapped_before = rows.iter().rfind(|row| row.to_seconds <= from).map_or(0, |row| row.mapped_bytes);
        let is_new = rows[peak].mapped_bytes.saturating_sub(mapped_before) >= grown / 2;
        (is_steady && is_large && lasts && is_new).then_some(Self { bytes: [first, last], at_seconds: [from, to] })
    }

    fn bytes_per_second(&self) -> f64 {
        (self.bytes[1] - self.bytes[0]) as f64 / (self.at_seconds[1] - self.at_seconds[0])
    }
}

/// Whether it is the kernel's time in a system call that gets or gives back pages.
fn is_mapping(row: &StackRow) -> bool {
    const CALLS: [&str; 6] = ["mmap", "munmap", "mremap", "madvise", "mprotect", "brk"];
    let is_such_a_call = |name: &str| CALLS.iter().any(|call| name.contains(call));
    row.state == ThreadState::System && row.path.first().is_some_and(|frame| is_such_a_call(frame.function()))
}

/// What each process has lost to page faults outside calls, at most, in the time of one thread. The ranks' children
/// are left out, and so is a range of time.
fn fault_seconds(data: &RunData) -> BTreeMap<Owner, f64> {
    let (usage, account) = (&data.report.usage, &data.report.account);
    let in_kernel =
        group_by_key(account.time.iter().filter(|row| row.state == ThreadState::System), |it| (it.rank, it.pid));
    let rows =
        usage.kernel.iter().filter(|row| row.group == KernelGroup::PageFault && row.region.phase() == Phase::Compute);
    let in_faults = sum_by_key(rows.filter_map(|row| Some((row.owner.process, row.inclusive_seconds?))));
    let mapping = account.stacks.iter().filter(|row| is_mapping(row));
    let in_mapping = sum_by_key(mapping.map(|row| ((row.rank, row.pid), row.seconds)));
    let processes = usage.processes.iter().filter(|row| !row.owner.of_child && !data.focus.limits_time());
    let each = processes.filter_map(|row| {
        let owner = (row.owner.rank, row.owner.pid);
        let threads = || in_kernel.get(&owner).into_iter().flatten().map(|row| row.seconds);
        let (all, longest) = (threads().sum::<f64>(), threads().fold(0.0, f64::max));
        let with_mapping = |own: &f64| own + in_mapping.get(&owner).unwrap_or(&0.0);
        let most = in_faults.get(&row.owner.process).map_or(row.minor_faults? as f64 * FAULT_SECONDS, with_mapping);
        Some((owner, all.min(most) * longest / all.max(1e-9)))
    });
    each.collect()
}

/// Gives a finding the stack that has most of a process's page faults.
fn with_stack(data: &RunData, finding: Finding, owner: Owner) -> Finding {
    let rows = data.report.memory.faults.iter().filter(|row| (row.rank, row.pid) == owner);
    let culprit = Culprit::among(rows.map(|row| (&row.path, row.faults as f64)).collect(), LEAST_FAULTS);
    let place = Place { path: culprit.as_ref().map(|it| it.path.clone()).unwrap_or_default(), ..Place::default() };
    Finding { culprit, place: place.into(), ..finding }
}

fn some_ranks(data: &RunData, owners: impl Iterator<Item = Owner>) -> Vec<u32> {
    let ranks = owners.map(|(rank, _)| rank).dedup().collect_vec();
    if ranks.len() < data.report.ranks.len() { ranks } else { Vec::new() }
}

fn touched_bytes(data: &RunData, owner: Owner) -> u64 {
    let process = data.report.usage.processes.iter().find(|row| (row.owner.rank, row.owner.pid) == owner);
    process.map_or(0, |row| row.minor_faults.unwrap_or(0).saturating_mul(row.page_bytes))
}

fn growth(data: &RunData, lost: &BTreeMap<Owner, f64>) -> Option<Finding> {
    let (intervals, processes) = (&data.report.account.intervals, &data.report.memory.processes);
    let begun = if data.report.ranks.is_empty() { f64::MIN } else { data.basis.bounds[0] };
    let known = intervals.iter().filter(|row| row.private_bytes > 0 && row.to_seconds > begun);
    let series = group_by_key(known, |row| (row.rank, row.pid));
    let of = |row: &MemoryRow| Growth::of(series.get(&(row.rank, row.pid))?);
    let growing = processes.iter().filter_map(|row| Some((row, of(row)?))).collect_vec();
    let ((worst, found), bytes_per_second) = largest(growing.iter().map(|&it| (it, it.1.bytes_per_second())))?;

    let sharing = growing.iter().filter(|(row, _)| (&row.host, row.scope) == (&worst.host, worst.scope));
    let left_bytes = worst.limit_bytes.saturating_sub(worst.together_bytes) as f64;
    let full_at_seconds = found.at_seconds[1] + left_bytes / sharing.map(|(_, it)| it.bytes_per_second()).sum::<f64>();
    let (Growth { bytes, at_seconds }, limit) = (found, (worst.limit, worst.limit_bytes));
    let evidence =
        Evidence::Memory(MemoryFault::Growth { bytes_per_second, bytes, at_seconds, limit, full_at_seconds });
    let (owner, owners) = ((worst.rank, worst.pid), growing.iter().map(|(row, _)| (row.rank, row.pid)));
    // Where most new pages are given back, neither their stacks nor their cost are those of the growth.
    let kept = (worst.peak_bytes as f64 / touched_bytes(data, owner).max(1) as f64).min(1.0);
    let saved = owners.clone().filter_map(|owner| Some((owner, kept * lost.get(&owner)?))).collect();
    let finding =
        Finding { ranks: some_ranks(data, owners), ..Finding::of(evidence, data.saving(&saved).0, data.life()) };
    Some(if kept * REUSE_RATIO as f64 > 1.0 { with_stack(data, finding, owner) } else { finding })
}

fn faults(data: &RunData, lost: &BTreeMap<Owner, f64>) -> Option<Finding> {
    let processes = data.report.usage.processes.iter().filter_map(|row| {
        let (owner, count, peak_bytes) = ((row.owner.rank, row.owner.pid), row.minor_faults?, row.max_rss_bytes?);
        let touched_bytes = count.saturating_mul(row.page_bytes);
        let in_kernel = *lost.get(&owner).filter(|_| touched_bytes / REUSE_RATIO >= peak_bytes)?;
        // The kernel's time is that of one thread, and so stands for only some of the faults of a process with several.
        let seconds = in_kernel + (count as f64 * REFILL_SECONDS).min(in_kernel / 4.0);
        Some(((owner, MemoryFault::Faults { count, touched_bytes, peak_bytes }), seconds))
    });
    let processes = processes.collect_vec();
    let (seconds, ranks) = data.saving(&processes.iter().map(|&((owner, _), seconds)| (owner, seconds)).collect());
    let ((owner, found), _) = largest(processes).filter(|_| seconds >= LEAST_SECONDS)?;
    let finding = Finding::new(Evidence::Memory(found), seconds, data.life(), FAULTS_SHARE)?;
    Some(with_stack(data, Finding { ranks, ..finding }, owner))
}

pub(super) struct MemoryFindings {
    pub findings: Vec<Finding>,
    /// By rank: the time in the kernel that they explain.
    pub explained: BTreeMap<u32, f64>,
}

impl MemoryFindings {
    pub fn of(data: &RunData) -> Self {
        let lost = fault_seconds(data);
        let findings = [growth(data, &lost), faults(data, &lost)].into_iter().flatten().collect_vec();
        let is_named = |rank| findings.iter().any(|it| it.ranks.is_empty() || it.ranks.binary_search(rank).is_ok());
        let explained =
            lost.iter().filter(|((rank, _), _)| is_named(rank)).map(|(&(rank, _), &seconds)| (rank, seconds));
        Self { explained: sum_by_key(explained), findings }
    }

    /// Where page faults are what makes some ranks slow, the ranks' imbalance is no finding of its own.
    pub fn explain(&self, of_ranks: Option<Finding>) -> Option<Finding> {
        of_ranks.filter(|finding| {
            let (Evidence::Imbalance(found) | Evidence::SlowHost(found, _)) = &finding.evidence else { return true };
            let in_faults =
                super::mean(finding.ranks.iter().map(|rank| self.explained.get(rank).copied().unwrap_or(0.0)));
            !self.findings.iter().any(|it| it.ranks == finding.ranks)
                || 2.0 * in_faults < found.seconds - found.others_seconds
        })
    }
}
