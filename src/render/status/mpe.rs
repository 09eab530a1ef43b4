//! `status` of MPE's files. They have no snapshots, so all that is known of them is in the summary of their report.

use ranktrace_analysis::report::Summary;
use ranktrace_hang::SCHEMA;

use super::{MAX_WARNINGS, ending, state_label};
use crate::object::{object, pretty};
use crate::terminal::paragraph;
use crate::units::counted;
use crate::warnings::warning_text;

fn warnings(run: &Summary) -> Vec<String> {
    let limit = "MPE wrote this trace. It keeps its last events in memory and has no heartbeat, so its files show whether \
                 the job ended, but not where a rank is. Trace the job with `ranktrace run` for that.";
    [limit.to_owned()].into_iter().chain(run.warnings.iter().map(warning_text)).collect()
}

pub fn json(run: &Summary) -> serde_json::Result<String> {
    let Summary { state, ranks, ranks_missing, complete, seconds, lost_events, timeline_share, .. } = run;
    let warnings = warnings(run);
    let run = object! { state, ranks, ranks_missing, complete, seconds, lost_events, timeline_share, warnings };
    pretty(&object! { schema: SCHEMA, run, stuck: [(); 0] })
}

pub fn text(run: &Summary) -> String {
    let facts = format!("MPE trace, {}{}", counted(run.ranks.into(), "rank"), ending(run.state, run.seconds));
    let warnings = warnings(run).into_iter().take(MAX_WARNINGS).map(|warning| paragraph("! ", &warning));
    warnings.fold(paragraph(state_label(run.state), &facts), |text, warning| text + "\n" + &warning) + "\n"
}
