//! The records that a file lacks before its ENDLOG.

use clog2::{Body, Record};
use ranktrace_formats::{mpe, plain};
use ranktrace_model::Note;

use super::survey::Survey;
use crate::file::TraceFile;
use crate::run::Member;
use crate::step::CUT;

/// In order of time. Empty if the file lacks none.
pub(super) fn records(file: &TraceFile, members: &[&Member], survey: &Survey) -> Vec<Record> {
    if !members.is_empty() {
        let mut records: Vec<_> = members.iter().flat_map(|member| of_process(member, survey)).collect();
        records.sort_by(|a, b| a.time.total_cmp(&b.time));
        return records;
    }
    // MPE's open states stay open. It loses what it had buffered, so they are not where its process was.
    let body = mpe::cut_mark(!file.preamble.finalized && file.preamble.table_offset == 0);
    let last = survey.last.unwrap_or(Record { time: 0.0, icomm: 0, rank: 0, thread: 0, body });
    survey.cut.then_some(Record { icomm: 0, thread: 0, body, ..last }).into_iter().collect()
}

/// The steps that [`crate::timeline`] makes up at the end of a process's records.
fn of_process(member: &Member, survey: &Survey) -> Vec<Record> {
    let (header, rank) = (&member.header, member.row);
    let last_sign = if survey.cut { header.started_ns } else { header.heartbeat_ns };
    let time = plain::seconds(last_sign.saturating_sub(header.origin_ns).max(survey.latest_ns));
    let mut records = Vec::new();
    let mut write = |thread, body: Body| records.push(Record { time, icomm: 0, rank, thread, body });
    for (at, &(thread, event)) in survey.closing.get(&rank).into_iter().flatten().enumerate() {
        if at == 0 {
            // The last good record may be the first half of a late event, and would put ours back in time.
            write(thread, plain::earlier(0));
        }
        plain::encode(&event, |body| write(thread, body));
    }
    if survey.cut {
        plain::encode_note(&Note::Gap(CUT)).for_each(|body| write(0, body));
    }
    records
}
