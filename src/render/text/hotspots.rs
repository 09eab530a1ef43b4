//! The functions that computation goes to.

use ranktrace_analysis::Report;
use ranktrace_analysis::spread::Hotspot;
use ranktrace_analysis::usage::summary::ProcessSummary;

use super::by_rank;
use super::calls::rest;
use crate::places::short_name;
use crate::terminal::{fit, table};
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
    if shown.is_empty() {
        return Vec::new();
    }
    let several = summaries.len() > 1;
    let has_lines = shown.iter().any(|function| function.hottest.line.is_some());
    let mut header = vec!["function", "share"];
    header.extend_from_slice(if several { &["min", "mean", "max", "max on"] } else { &["time"] });
    header.extend(has_lines.then_some("hottest line"));
    let rows = shown.iter().map(|function| {
        let room = if has_lines { 31 } else { 50 } + if several { 0 } else { 20 };
        let mut row = vec![short_name(function.all.name, room), percent(function.all.seconds, all)];
        if several {
            row.extend(function.all.min_mean_max.map(time));
            row.push(by_rank::label(report, function.max_on));
        } else {
            row.push(time(function.all.seconds));
        }
        let line = function.hottest.line.as_ref().map(|(file, line)| fit(&format!("{file}:{line}"), 18));
        row.extend(has_lines.then(|| line.unwrap_or("-".to_owned())));
        row
    });
    let mut lines = vec![match (several, report.ranks.is_empty()) {
        (false, _) => "Hot spots in computation, sampled".to_owned(),
        (true, false) => "Hot spots in computation, sampled: min, mean and max are a rank's time".to_owned(),
        (true, true) => "Hot spots in computation, sampled: min, mean and max are a process's time".to_owned(),
    }];
    lines.extend(table(&header, &[0, if several { 6 } else { 3 }], rows));
    lines.extend(rest(functions[shown.len()..].iter().map(|function| function.all.seconds), "more function"));
    lines
}
