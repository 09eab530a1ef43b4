//! Words for what a timeline lacks, on the page and in exports.

use itertools::Itertools;
use ranktrace_model::{Gap, Note, Skip};
use ranktrace_trace::CUT;
use ranktrace_trace::regions::Span;

/// What a note says of the timeline, if it ends, pauses or resumes there.
pub fn announcement(note: &Note) -> Option<&'static str> {
    Some(match *note {
        Note::Gap(Gap::Limit) => "The timeline ends: it has reached RANKTRACE_MAX_SIZE",
        Note::Gap(Gap::Unselected) => "The timeline ends: the rank is not in RANKTRACE_RANKS",
        Note::Gap(CUT) => "The timeline ends: its file is cut or damaged",
        Note::Gap(Gap::Lost { .. }) => "Events were lost up to here",
        Note::Gap(Gap::Paused | Gap::Skipped(_)) => "The timeline pauses",
        Note::Resumed(_) => "The timeline resumes",
        _ => return None,
    })
}

/// Why the time next to a note is missing, if it is.
pub(crate) fn reason(note: &Note) -> Option<&'static str> {
    Some(match *note {
        Note::WritesStalled => "the file system had stalled",
        Note::Gap(Gap::Paused) => "paused by MPI_Pcontrol",
        Note::Gap(Gap::Skipped(Skip::Thinned)) => "between the windows of a long timeline (RANKTRACE_MAX_SIZE)",
        Note::Gap(Gap::Skipped(Skip::OutsideRange)) => "outside RANKTRACE_FROM and RANKTRACE_TO",
        Note::Gap(Gap::Skipped(Skip::Unread)) => "not read; choose a shorter range, or --all",
        Note::Gap(Gap::Skipped(Skip::Damaged)) => "this part of the file is damaged",
        Note::Gap(Gap::Limit) => "the timeline reached its size limit (RANKTRACE_MAX_SIZE)",
        Note::Gap(Gap::Unselected) => "this rank is not among RANKTRACE_RANKS",
        Note::Gap(CUT) => "the file is cut or damaged",
        Note::Gap(Gap::Lost { .. }) => "events were dropped",
        _ => return None,
    })
}

/// What a region says at its start and at its end, or that it has no end.
pub fn region_text(&Span { texts: [start, end], is_abandoned, .. }: &Span, separator: &str) -> String {
    [start, if is_abandoned { "never ended" } else { end }].into_iter().filter(|text| !text.is_empty()).join(separator)
}
