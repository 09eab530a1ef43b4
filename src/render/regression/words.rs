//! The sentences that every format shares. Each takes a [`Quote`], which makes a name from the trace harmless there.

use itertools::Itertools;
use ranktrace_regression::{CheckResult, Comparison, Growth, Metric, ProgramResult, Rationale, Verdict};
use unicode_width::UnicodeWidthStr;

use super::remarks::rationale;
use crate::places::short_name;
use crate::terminal::fit;
use crate::units::{bytes, count, counted, rounded_count, time};

pub(super) type Quote = fn(&str) -> String;

enum Unit {
    Count,
    Bytes,
    Seconds,
    /// 1 is the whole.
    Share,
}

fn label_and_unit(metric: Metric) -> (&'static str, Unit) {
    match metric {
        Metric::Count => ("calls", Unit::Count),
        Metric::Bytes => ("bytes", Unit::Bytes),
        Metric::Seconds => ("time", Unit::Seconds),
        Metric::MpiErrors => ("MPI errors", Unit::Count),
        Metric::FunctionShare => ("share of the work", Unit::Share),
        Metric::SystemSeconds => ("time in the kernel", Unit::Seconds),
        Metric::IoSeconds => ("time in file I/O", Unit::Seconds),
        Metric::OpenMpSeconds => ("waiting in OpenMP", Unit::Seconds),
        Metric::SpareCoreSeconds => ("time of spare cores", Unit::Seconds),
        Metric::WorkSeconds => ("work of all threads", Unit::Seconds),
        Metric::RunSeconds => ("run time", Unit::Seconds),
        Metric::StartupSeconds => ("start-up", Unit::Seconds),
        Metric::ComputeSeconds => ("computation", Unit::Seconds),
        Metric::BlockedSeconds => ("sleep and I/O", Unit::Seconds),
        Metric::OutsideMpiSeconds => ("time outside MPI", Unit::Seconds),
        Metric::LoadBalance => ("load balance", Unit::Share),
        Metric::WallBalance => ("load balance by wall time", Unit::Share),
        Metric::InstructionBalance => ("load balance by instructions", Unit::Share),
        Metric::MpiShare => ("share of time in MPI", Unit::Share),
        Metric::LockShare => ("lock waiting", Unit::Share),
        Metric::Instructions => ("instructions", Unit::Count),
        Metric::UserInstructions => ("instructions in user mode", Unit::Count),
        Metric::MaxRssBytes => ("peak memory", Unit::Bytes),
        Metric::Messages => ("messages", Unit::Count),
        Metric::MessageBytes => ("bytes in messages", Unit::Bytes),
        Metric::MessagePairs => ("pairs of sender and receiver", Unit::Count),
        Metric::BusiestSenderBytes => ("bytes from the busiest sender", Unit::Bytes),
        Metric::FileBytesRead => ("bytes read from files", Unit::Bytes),
        Metric::FileBytesWritten => ("bytes written to files", Unit::Bytes),
        Metric::FileOperations => ("operations on files", Unit::Count),
        Metric::PreemptedSeconds => ("waiting for a core", Unit::Seconds),
        Metric::Cores => ("cores", Unit::Count),
        Metric::BindingSeconds => ("waiting due to binding", Unit::Seconds),
    }
}

pub(super) fn label(metric: Metric) -> &'static str {
    label_and_unit(metric).0
}

pub(super) fn is_fraction(metric: Metric) -> bool {
    matches!(label_and_unit(metric).1, Unit::Share) && metric != Metric::LockShare
}

pub(super) fn amount(metric: Metric, value: Option<f64>) -> String {
    let Some(value) = value else { return "n/a".to_owned() };
    match label_and_unit(metric).1 {
        Unit::Count if value < 100.0 && value.fract() != 0.0 => format!("{value:.1}"),
        Unit::Count => rounded_count(value),
        Unit::Bytes => bytes(value.round() as u64),
        Unit::Seconds => time(value),
        Unit::Share => format!("{:.1}%", 100.0 * value),
    }
}

pub(super) fn change(metric: Metric, before: Option<f64>, after: Option<f64>) -> String {
    let Some((before, after)) = before.zip(after).filter(|(before, after)| before != after) else {
        return String::new();
    };
    let percent = 100.0 * (after - before) / before;
    match label_and_unit(metric).1 {
        Unit::Share if (after - before).abs() < 0.0005 => String::new(),
        Unit::Share => format!("{:+.1} points", 100.0 * (after - before)),
        _ if percent >= 99_900.0 => "new".to_owned(),
        _ if percent >= 900.0 => format!("{:.0}x", after / before),
        // An exact count may differ by less than three digits show.
        Unit::Count | Unit::Bytes if percent.abs() < 1.0 => {
            format!("{}{}", if after > before { '+' } else { '-' }, amount(metric, Some((after - before).abs())))
        }
        _ => format!("{percent:+.0}%"),
    }
}

/// `<` leads from the site to its callers.
pub(super) fn path(frames: &[String]) -> String {
    /// Template arguments tell two rows apart, and so stay in a name of at most this length.
    const BRIEF: usize = 40;
    let name = |name: &String| match name.ends_with('>') && name.len() <= BRIEF {
        true => fit(name, BRIEF),
        false => short_name(name, 80),
    };
    frames.iter().map(name).join(" < ")
}

/// As many whole frames as fit, the innermost first.
pub(super) fn path_within(frames: &[String], width: usize) -> String {
    let cut = |kept: usize| path(&frames[..kept]) + if kept < frames.len() { " < ..." } else { "" };
    let fitting = (1..=frames.len()).rev().map(cut).find(|text| text.width() <= width);
    fitting.unwrap_or_else(|| fit(&path(frames), width))
}

pub(super) fn size(ranks: Option<u32>) -> String {
    ranks.map_or("no MPI".to_owned(), |ranks| counted(ranks.into(), "rank"))
}

pub(super) fn heading(program: &ProgramResult, quote: Quote) -> String {
    let against = match program.baseline_runs {
        0 => "with no baseline".to_owned(),
        runs => format!("against a baseline of {runs}"),
    };
    format!("{}, {}: {} {against}", quote(&program.program), size(program.ranks), counted(program.runs.into(), "run"))
}

/// What was compared, without its path.
pub(super) fn subject(comparison: &Comparison, quote: Quote) -> String {
    let label = label(comparison.metric);
    let of = if comparison.metric >= Metric::Seconds { "in" } else { "of" };
    let subject = match (&comparison.region, &comparison.function) {
        (Some(name), _) if comparison.metric == Metric::Count => format!("entries into region {}", quote(name)),
        (Some(name), _) => format!("{label} {of} region {}", quote(name)),
        (None, name) if comparison.error.is_some() => {
            let place = name.as_ref().map(|name| format!(" in {}", quote(name))).unwrap_or_default();
            format!("the MPI error {}{place}", comparison.error.iter().format(""))
        }
        (None, Some(name)) => format!("{label} {of} {}", quote(name)),
        (None, None) => label.to_owned(),
    };
    if comparison.budget { format!("budget for {subject}") } else { subject }
}

/// The values before and after, and the limit.
pub(super) fn movement(comparison: &Comparison) -> String {
    let &Comparison { metric, before, after, limit, .. } = comparison;
    if comparison.error.is_some() {
        return "which is new. `ranktrace errors` describes it.".to_owned();
    }
    let mut text = format!("{} -> {}", amount(metric, before), amount(metric, after));
    let change = change(metric, before, after);
    if !change.is_empty() {
        text += &format!(" ({change})");
    }
    match comparison.verdict {
        Verdict::Improved => text,
        _ if comparison.exact && limit == before => text,
        _ => format!("{text}, limit {}", amount(metric, limit)),
    }
}

/// Where it happened, and what would settle it.
pub(super) fn details(comparison: &Comparison, baseline_runs: u32, quote: Quote) -> Vec<String> {
    let frames = comparison.path.as_ref().filter(|frames| !frames.is_empty());
    let mut lines = Vec::from_iter(frames.map(|frames| format!("in {}", quote(&path(frames)))));
    lines.extend(comparison.rank.map(|rank| format!("Rank {rank} has the most.")));
    lines.extend(comparison.causes.iter().map(|one| cause(one, quote)));
    lines.extend(comparison.reason.map(|reason| rationale(reason).to_owned()));
    lines.extend(comparison.runs_needed.map(|runs| {
        let least = detectable(comparison)
            .map(|least| format!("These runs could only have shown a change of {least} or more. "));
        least.unwrap_or_default() + &settle(runs, baseline_runs, "it")
    }));
    lines
}

/// The smallest change for the worse that the runs could have shown.
fn detectable(&Comparison { metric, detectable, before, .. }: &Comparison) -> Option<String> {
    Some(match (label_and_unit(metric).1, detectable?, before?) {
        (Unit::Share, least, _) => format!("{:.1} points", 100.0 * least),
        (_, least, before) if least < before => format!("{:.0}%", 100.0 * least / before),
        (_, least, _) => amount(metric, Some(least)),
    })
}

fn settle(runs: u32, baseline_runs: u32, what: &str) -> String {
    format!(
        "About {runs} runs{} would settle {what}.",
        if runs > baseline_runs { ", in the baseline too," } else { "" }
    )
}

pub(super) fn cause(cause: &Growth, quote: Quote) -> String {
    let function = cause.function.iter().cloned();
    let place = match (&cause.region, &cause.path) {
        (Some(region), _) => region.clone(),
        (_, frames) => path(&function.chain(frames.iter().flatten().cloned()).collect_vec()),
    };
    let [before, after] = [cause.before, cause.after].map(|value| amount(cause.metric, Some(value)));
    format!("{before} -> {after} in {}", quote(&place))
}

/// The comparisons that did not simply pass, the worst first. Noise leaves many in doubt at once, so of those only the
/// ones that have moved are listed, or else the run time.
pub(super) fn findings(program: &ProgramResult) -> Vec<&Comparison> {
    let (clear, vague): (Vec<_>, Vec<_>) =
        program.comparisons.iter().filter(|one| one.verdict != Verdict::Pass).partition(|one| !one.is_within_threshold);
    let example = vague.iter().find(|one| one.metric == Metric::RunSeconds).or(vague.first()).copied();
    let needs_example = clear.iter().all(|one| one.verdict == Verdict::Improved);
    example.filter(|_| needs_example).into_iter().chain(clear).collect()
}

pub(super) const COLUMNS: [&str; 6] = ["figure", "before", "after", "change", "limit", "verdict"];

/// The table of the whole run's metrics, which holds no names from the trace. Those that are 0 on both sides are left
/// out.
pub(super) fn metric_rows(program: &ProgramResult) -> Vec<Vec<String>> {
    let metrics = program.comparisons.iter().filter(|one| !one.budget && !one.metric.is_of_part());
    let metrics = metrics.filter(|one| one.before != Some(0.0) || one.after != Some(0.0));
    let rows = metrics.sorted_by_key(|one| one.metric).map(|one| {
        let &Comparison { metric, before, after, limit, .. } = one;
        let limit = if one.exact && limit == before { "exact".to_owned() } else { amount(metric, limit) };
        let [old, new] = [before, after].map(|value| amount(metric, value));
        let excuse = if one.reason == Some(Rationale::DoubtedForBusyCores) { ": busy cores" } else { "" };
        vec![label(metric).into(), old, new, change(metric, before, after), limit, format!("{}{excuse}", one.verdict)]
    });
    rows.collect()
}

/// How many of the comparisons that have no row in the table passed.
pub(super) fn tally(program: &ProgramResult) -> Option<String> {
    let passed = |of: fn(&Comparison) -> bool, what: &str| {
        let all = program.comparisons.iter().filter(|one| of(one)).collect_vec();
        let passed = all.iter().filter(|one| one.verdict <= Verdict::Improved).count();
        (!all.is_empty()).then(|| format!("{} of {} {what}", count(passed as u64), count(all.len() as u64)))
    };
    let parts = [
        passed(|one| !one.budget && one.metric.is_of_path() && one.region.is_none(), "on call paths"),
        passed(|one| !one.budget && one.region.is_some(), "on regions"),
        passed(|one| one.budget, "budgets"),
    ];
    let list = parts.into_iter().flatten().join(", and ");
    (!list.is_empty()).then(|| format!("Checks passed: {list}."))
}

/// What to do next.
pub(super) fn advice(result: &CheckResult, strict: bool) -> Option<String> {
    let runs = |program: &ProgramResult| program.comparisons.iter().filter_map(|one| one.runs_needed).max();
    let needed = result.programs.iter().filter_map(|program| Some((runs(program)?, program.baseline_runs))).max();
    let findings = || result.programs.iter().flat_map(|program| &program.comparisons);
    Some(match result.verdict {
        Verdict::Pass => return None,
        Verdict::Improved | Verdict::Regressed if result.is_paired => return None,
        Verdict::Improved => "To keep the gain, accept it with `ranktrace baseline`.".to_owned(),
        Verdict::Inconclusive => {
            let fails = if strict { "It fails because of `--strict`." } else { "It fails only with `--strict`." };
            let of = |metric| {
                let least = findings().filter(|one| one.metric == metric).find_map(detectable)?;
                Some(format!("{least} in {}", label(metric)))
            };
            let of_times = [Metric::RunSeconds, Metric::ComputeSeconds].into_iter().filter_map(of).join(", or ");
            let least = (!of_times.is_empty())
                .then(|| format!("The smallest slowdown that these runs could have shown is {of_times}."));
            least
                .into_iter()
                .chain(needed.map(|(runs, has)| settle(runs, has, "every figure")))
                .chain([fails.to_owned()])
                .join(" ")
        }
        Verdict::Regressed if findings().all(|one| one.budget || one.verdict != Verdict::Regressed) => {
            "If the change is meant, raise the budget in the rules.".to_owned()
        }
        Verdict::Regressed => "If the change is meant, accept it with `ranktrace baseline`.".to_owned(),
        Verdict::Error => "The trace cannot be compared with the baseline.".to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::path_within;

    #[test]
    fn a_long_path_loses_whole_outer_frames_and_brief_templates_stay() {
        let frames = ["swap<int>", "md::Grid::exchange", "Simulator::run", "main"].map(String::from);
        assert_eq!(path_within(&frames, 40), "swap<int> < Grid::exchange < ...");
        assert_eq!(path_within(&frames, 60), "swap<int> < Grid::exchange < Simulator::run < main");
    }
}
