//! Words for when a finding happened, and for an imbalance that moves between ranks.

use itertools::chain;
use ranktrace_analysis::Report;
use ranktrace_analysis::place::Phase;
use ranktrace_analysis::report::{Finding, MovingImbalance, Turn};

use crate::lists::{capitalized, name_ranks, name_some};
use crate::places::location;
use crate::units::{moment, time};

const MAX_TURNS: usize = 4;
pub(super) const ADVICE: &str = "No fixed division of the work fits the whole run, so try balancing it dynamically.";

/// `from 4m10s on`, `up to 4m10s`, or `from 4m10s to 5m00s`.
fn when([from, to]: [f64; 2], report: &Report) -> String {
    let periods = &report.history.periods;
    let is_first = periods.first().is_some_and(|first| from <= first.from_seconds.max(0.0));
    match (is_first, periods.last().is_some_and(|last| to >= last.to_seconds)) {
        (true, false) => format!("in the first {}", moment(to)),
        (false, true) => format!("from {} on", moment(from)),
        _ => format!("from {} to {}", moment(from), moment(to)),
    }
}

/// A finding's first sentence, which starts with its time if it did not go on all through the run.
pub(super) fn dated(first: String, finding: &Finding, report: &Report) -> String {
    let Some((from, to)) = finding.part.bounds().filter(|_| finding.is_dated) else { return first };
    let is_name = ["Python", "OpenMP", "MPI"].iter().any(|name| first.starts_with(name));
    let (initial, rest) = first.split_at_checked(usize::from(!is_name)).unwrap_or(("", &first));
    format!("{}, {}{rest}", capitalized(&when([from, to], report)), initial.to_lowercase())
}

pub(super) fn turns(turns: &[Turn], report: &Report) -> String {
    let each = turns.iter().map(|turn| format!("{} {}", name_ranks(&turn.ranks), when(turn.bounds, report)));
    name_some(each, MAX_TURNS, ", and ")
}

pub(super) fn sentences(
    finding: &Finding,
    found: &MovingImbalance,
    report: &Report,
    gain: &str,
) -> (String, Vec<String>) {
    let first = format!(
        "The imbalance moves between ranks: whichever is slowest at the moment works for {} in all, and the mean rank \
         for {}.",
        time(found.slowest_seconds),
        time(found.mean_seconds)
    );
    let who = (!found.turns.is_empty()).then(|| format!("The slowest is {}.", turns(&found.turns, report)));
    let place = (finding.place.phase() != Phase::Unknown)
        .then(|| format!("The largest part of the extra work lies {}.", location(&finding.place)));
    (first, chain!(who, place, [format!("Even work would save {gain}. {ADVICE}")]).collect())
}
