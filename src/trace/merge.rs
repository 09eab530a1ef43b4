//! Writes a run as one finalized file, which MPE's converter takes and which gives the same report.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{Seek, Write};

use clog2::{Body, Preamble, Record, Text, Writer};
use ranktrace_formats::plain::{self, Item};
use ranktrace_model::snapshot::Sealed;
use ranktrace_model::{Event, Function, Note, Process};

use crate::crop::Crop;
use crate::error::{Error, FileFault};
use crate::file::Progress;
use crate::focus::Focus;
use crate::regions::Marks;
use crate::run::{Member, Run};
use crate::timeline::{self, Step};

type Written = Result<(), clog2::Error>;

/// Writes to an empty `sink`, and returns what kept input files from being read to their ends.
pub fn merge(run: &Run, sink: impl Write + Seek, progress: &dyn Progress) -> Result<Vec<FileFault>, Error> {
    merge_part(run, &Focus::default(), sink, progress)
}

/// As [`merge`]. Other ranks are missing from the file, and outside the range of time it is as if paused. MPE's files
/// cannot say that, and are written whole.
pub fn merge_part(
    run: &Run,
    focus: &Focus,
    sink: impl Write + Seek,
    progress: &dyn Progress,
) -> Result<Vec<FileFault>, Error> {
    if run.is_mpe() {
        return crate::mpe::join(run, sink, progress).map_err(Error::Write);
    }
    let run = run.aligned(progress);
    let part = run.only(run.members.iter().filter(|member| focus.has_rank(member.rank)));
    merge_ours(&part, run.clocks() > 1, focus, sink, progress).map_err(Error::Write)
}

fn merge_ours(
    run: &Run,
    is_aligned: bool,
    focus: &Focus,
    sink: impl Write + Seek,
    progress: &dyn Progress,
) -> Result<Vec<FileFault>, clog2::Error> {
    // Messages name their peers by rank, so ranks keep their rows and other processes come after the whole world.
    let mut spare_rows = run.world_size().unwrap_or(0)..;
    let row = |member: &Member| if member.is_rank() { member.rank } else { spare_rows.next().unwrap_or(0) } as i32;
    let rows: Vec<i32> = run.members.iter().map(row).collect();
    let preamble = Preamble {
        finalized: true,
        max_comm_world_size: spare_rows.start,
        max_thread_count: run.files.iter().map(|file| file.preamble.max_thread_count).fold(1, u32::max),
        ..Preamble::default()
    };
    let mut writer = Writer::new(sink, preamble)?;
    for &row in &rows {
        write(&mut writer, 0.0, row, 0, plain::declare_row(row))?;
    }
    for (&row, member) in rows.iter().zip(&run.members) {
        let origin_ns = member.header.origin_ns.saturating_sub(member.offset_ns);
        let header = Process { origin_ns, wall_origin_ns: run.started_ns, ..member.header.clone() };
        plain::encode_note(&Note::Process(Box::new(header)).to_bytes())
            .try_for_each(|body| write(&mut writer, 0.0, row, 0, body))?;
        if let Some(snapshot) = &member.snapshot {
            plain::encode_note(&Note::Snapshot(Sealed::new(snapshot)).to_bytes())
                .try_for_each(|body| write(&mut writer, 0.0, row, 0, body))?;
        }
    }
    for (&row, member) in rows.iter().zip(&run.members).filter(|_| is_aligned) {
        plain::encode_note(&Note::Aligned(member.alignment).to_bytes())
            .try_for_each(|body| write(&mut writer, 0.0, row, 0, body))?;
    }
    let mut format = String::new();
    let mut defined = vec![false; Function::LIMIT];
    // By event: a label that has it, and how the file defines it so far.
    let (mut marks, mut labels, mut latest) = (Marks::default(), BTreeMap::new(), 0);
    let mut write_step = |step: &Step| {
        latest = step.at;
        let (time, row) = (plain::seconds(step.at), rows[step.process]);
        let mut write = |body| write(&mut writer, time, row, step.thread, body);
        match &step.item {
            Item::Note(_, note) if matches!(**note, Note::Aligned(_)) => Ok(()),
            Item::Note(_, note) => {
                if let Note::CargoFormat(theirs) = &**note {
                    format = drawable(theirs).to_owned();
                }
                marks.note(step.process, note);
                if let Note::Label(label) = &**note
                    && let Entry::Vacant(entry) = labels.entry(label.events)
                {
                    write(entry.insert((label.clone(), marks.definition(label))).1)?;
                }
                plain::encode_note(&note.to_bytes()).try_for_each(write)
            }
            Item::Event(ns, event) => {
                if let Event::Enter { call, .. } | Event::Leave { call, .. } = *event
                    && !std::mem::replace(&mut defined[call.index()], true)
                {
                    write(plain::define_state(call, &format))?;
                }
                if *ns < step.at {
                    write(plain::earlier(step.at.abs_diff(*ns)))?;
                }
                write_event(&mut writer, time, row, step.thread, event)
            }
        }
    };
    let mut crop = focus.limits_time().then(|| Crop::new(focus, run.members.len()));
    let faults = timeline::walk(run, progress, |step| match &mut crop {
        Some(crop) => crop.step(step, &mut write_step),
        None => write_step(step),
    })?;
    // A state of MPE's may be described after its use. The last definition counts.
    for (label, _) in labels.values().filter(|(label, written)| marks.definition(label) != *written) {
        write(&mut writer, plain::seconds(latest), rows.first().copied().unwrap_or(0), 0, marks.definition(label))?;
    }
    writer.finish(&[plain::world_entry()])?;
    Ok(faults)
}

fn write(writer: &mut Writer<impl Write + Seek>, time: f64, rank: i32, thread: i32, body: Body) -> Written {
    writer.write(&Record { time, icomm: 0, rank, thread, body })
}

/// With the writer inlined, a record goes from registers to the buffer.
fn write_event(writer: &mut Writer<impl Write + Seek>, time: f64, rank: i32, thread: i32, event: &Event) -> Written {
    let mut result = Ok(());
    plain::encode(
        event,
        #[inline(always)]
        |body| {
            if let Err(error) = writer.write(&Record { time, icomm: 0, rank, thread, body }) {
                result = Err(error);
            }
        },
    );
    result
}

/// Jumpshot reads a cargo by its format. One that asks for more than four counts, or that a state's definition would
/// cut short, is left out.
fn drawable(format: &str) -> &str {
    let mut specifiers = format.split('%').skip(1);
    let are_counts = specifiers.clone().count() <= 4 && specifiers.all(|piece| piece.starts_with('l'));
    if are_counts && Text::<40>::new(format).to_str() == format { format } else { "" }
}
