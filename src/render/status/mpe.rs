//! The status of a run that MPE may have written.

use ranktrace_analysis::Report;
use ranktrace_hang::{Finding, Overview, SCHEMA, Status};
use ranktrace_trace::{Run, Silent};

use crate::warnings::warning_text;

const LIMIT: &str = "MPE wrote this trace. It keeps its last events in memory and has no heartbeat, so its files show \
                     whether the job ended, but not where a rank is. Trace the job with `ranktrace run` for that.";

/// As [`Status::of`]. MPE's files have no snapshots, so all that is known of them comes from their report.
pub fn of(run: &Run) -> Status {
    if !run.is_mpe() {
        return Status::of(run);
    }
    let summary = Report::of(run, &Silent).run;
    let run = Overview {
        state: summary.state,
        ranks: summary.ranks,
        ranks_missing: summary.ranks_missing,
        complete: summary.complete,
        seconds: summary.seconds,
        lost_events: Some(summary.lost_events),
        timeline_share: Some(summary.timeline_share),
        warnings: [LIMIT.to_owned()].into_iter().chain(summary.warnings.iter().map(warning_text)).collect(),
    };
    Status { schema: SCHEMA, run, stuck: Vec::new(), finding: Finding { has_mpi: true, ..Finding::default() } }
}
