//! Memory against its limit, the stacks that first touch new pages, and the findings on both.

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::memory::LimitKind;
use ranktrace_analysis::report::{Finding, MemoryFault};
use ranktrace_analysis::sums::sum_by_key;

use super::thread_findings::on_ranks;
use crate::places::{culprit, function_with_callers};
use crate::terminal::{WIDTH, fit, paragraph, table};
use crate::units::{bytes, count, moment, percent, rounded_count, time};

const MAX_STACKS: usize = 3;
/// With fewer page faults than this in all, their stacks are left to the JSON. That is 100 MB of pages.
const LEAST_FAULTS: f64 = 25_000.0;
const LEAST_SHARE: f64 = 0.05;

fn limit_name(kind: LimitKind, amount: u64) -> String {
    match kind {
        LimitKind::Cgroup => format!("the cgroup's limit of {}", bytes(amount)),
        LimitKind::Host => format!("the host's {}", bytes(amount)),
    }
}

/// The sentences on the largest process, and on the fullest limit.
fn peak(report: &Report) -> Option<String> {
    let processes = &report.memory.processes;
    let largest = processes.iter().rev().max_by_key(|row| row.peak_bytes)?;
    let share = |together: u64, limit: u64| together as f64 / limit.max(1) as f64;
    let fullest = processes
        .iter()
        .max_by(|a, b| share(a.together_bytes, a.limit_bytes).total_cmp(&share(b.together_bytes, b.limit_bytes)))?;
    let full = format!(
        "{} of {}",
        percent(share(fullest.together_bytes, fullest.limit_bytes), 1.0),
        limit_name(fullest.limit, fullest.limit_bytes)
    );
    let whose =
        if report.ranks.is_empty() { format!("process {}", largest.pid) } else { format!("rank {}", largest.rank) };
    let host = if report.run.setting.hosts > 1 { format!(" on {}", fit(&fullest.host, 40)) } else { String::new() };
    Some(match processes.len() {
        1 => format!("Memory: the peak is {}, which is {full}.", bytes(largest.peak_bytes)),
        _ => format!(
            "Memory: the highest peak is {}, on {whose}. Together the processes{host} reach {}, which is {full}.",
            bytes(largest.peak_bytes),
            bytes(fullest.together_bytes)
        ),
    })
}

pub(super) fn section(report: &Report) -> Vec<String> {
    let all: f64 = report.memory.faults.iter().map(|row| row.faults as f64).sum();
    let known = report.memory.faults.iter().filter(|row| !row.path.is_empty() && all >= LEAST_FAULTS);
    let sums = sum_by_key(known.map(|row| (function_with_callers(&row.path), row.faults as f64)));
    let large = sums.into_iter().filter(|(_, faults)| *faults >= LEAST_SHARE * all);
    let rows = large.sorted_by(|a, b| b.1.total_cmp(&a.1)).take(MAX_STACKS);
    let rows = rows.map(|(place, faults)| vec![rounded_count(faults), percent(faults, all), fit(&place, WIDTH - 28)]);
    let lines = table(&["page faults", "share", "new pages are first touched in (sampled)"], &[2], rows);
    chain(
        peak(report).map(|text| paragraph("", &text)),
        Some(lines).filter(|lines| lines.len() > 1).into_iter().flatten(),
    )
    .collect()
}

/// `gain` completes "would save".
pub(super) fn sentences(finding: &Finding, found: &MemoryFault, gain: &str) -> (String, Vec<String>) {
    let on = on_ranks(finding);
    let place = finding.culprit.iter().map(|it| culprit(it, "of the new pages are first touched"));
    match *found {
        MemoryFault::Growth {
            bytes_per_second,
            bytes: [first, last],
            at_seconds: [from, to],
            limit,
            full_at_seconds,
        } => {
            let rate = match bytes_per_second {
                ..1e6 => format!("{} an hour", bytes((3600.0 * bytes_per_second) as u64)),
                _ => format!("{} a second", bytes(bytes_per_second as u64)),
            };
            let most = if finding.ranks.len() == 1 { "" } else { "up to " };
            let first = format!(
                "Memory grows steadily{on}, by {most}{rate}: from {} to {} in {}.",
                bytes(first),
                bytes(last),
                time(to - from)
            );
            let full = format!(
                "At that rate it reaches {} about {} into the run.",
                limit_name(limit.0, limit.1),
                moment(full_at_seconds)
            );
            let cost = (finding.share >= 0.01).then(|| format!("Without those page faults the run would save {gain}."));
            let advice =
                "If it is not meant to grow, look for memory that is never freed, or a list that is only added to.";
            (first, chain!(place, [full], cost, [advice.to_owned()]).collect())
        }
        MemoryFault::Faults { count: faults, touched_bytes, peak_bytes } => {
            let first = format!(
                "Memory is mapped and unmapped again and again{on}: {} page faults bring in {}, though the process never holds \
                 more than {}.",
                count(faults),
                bytes(touched_bytes),
                bytes(peak_bytes)
            );
            let advice = format!(
                "Keeping it would save {gain}. Try reusing large arrays, or setting both MALLOC_MMAP_MAX_=0 and \
                 MALLOC_TRIM_THRESHOLD_=4000000000."
            );
            (first, place.chain([advice]).collect())
        }
    }
}
