//! The functions that computation goes to.

use itertools::{Itertools, chain};
use ranktrace_analysis::Report;
use ranktrace_analysis::spread::Hotspot;
use ranktrace_analysis::usage::summary::ProcessSummary;

use super::by_rank;
use crate::places::short_name;
use crate::terminal::{fit, more_time, paragraph, table, titled};
use crate::units::{percent, time};

const MAX_FUNCTIONS: usize = 6;
/// A function with fewer samples is not shown, since they may be chance.
const MIN_SAMPLES: f64 = 5.0;

pub(super) fn section(report: &Report, summaries: &[ProcessSummary], functions: &[Hotspot]) -> Vec<String> {
    let all: f64 = functions.iter().map(|function| function.all.seconds).sum();
    let periods = report.usage.processes.iter().filter_map(|row| Some(row.sampling?.seconds));
    let least = (all / 100.0).max((MIN_SAMPLES - 0.5) * periods.fold(0.0, f64::max));
    let shown = functions.iter().take(MAX_FUNCTIONS).take_while(|function| function.all.seconds > least);
    let shown = &functions[..shown.count()];
    let several = summaries.len() > 1;
    let has_lines = shown.iter().any(|function| function.hottest.line.is_some());
    let times: &[_] = if several { &["min", "mean", "max", "max on"] } else { &["time"] };
    let header = chain!(&["function", "share"], times, has_lines.then_some(&"hottest line")).collect_vec();
    let rows = shown.iter().map(|function| {
        let room = if has_lines { 31 } else { 50 } + if several { 0 } else { 20 };
        let times = match several {
            true => chain(function.all.min_mean_max.map(time), [by_rank::label(report, function.max_on)]).collect(),
            false => vec![time(function.all.seconds)],
        };
        let line = function.hottest.line.as_ref().map(|(file, line)| fit(&format!("{file}:{line}"), 18));
        let line = has_lines.then(|| line.unwrap_or("-".to_owned()));
        chain!([short_name(function.all.name, room), percent(function.all.seconds, all)], times, line).collect()
    });
    let title = match (several, report.ranks.is_empty()) {
        (false, _) => "Hot spots in computation, sampled",
        (true, false) => "Hot spots in computation, sampled: min, mean and max are a rank's time",
        (true, true) => "Hot spots in computation, sampled: min, mean and max are a process's time",
    };
    let more = more_time(functions, shown.len(), "more function", |function| function.all.seconds);
    let lines = titled(title, table(&header, &[0, 2 + times.len()], rows), more);
    // If a fifth of the computation has no samples, the true order of the functions may be another.
    let unsampled = Some(report.account.unsampled_share()).filter(|&share| share >= 0.2);
    let caveat = unsampled.filter(|_| !lines.is_empty()).map(|share| {
        paragraph(
            "  ",
            &format!(
                "They leave out the {} of the computation that has no samples, as in short threads.",
                percent(share, 1.0)
            ),
        )
    });
    chain(lines, caveat).collect()
}
