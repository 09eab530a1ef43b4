//! Writes a run as one finalized file, which MPE's converter takes and which gives the same report.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{Seek, Write};

use clog2::{Body, Preamble, Record, Text, Writer};
use ranktrace_formats::readings::Readings;
use ranktrace_formats::{marks, plain};
use ranktrace_model::marks::Descriptions;
use ranktrace_model::{Event, Note, Process};
use rustc_hash::FxHashSet;

use crate::crop::Crop;
use crate::error::FileFault;
use crate::file::Progress;
use crate::focus::Focus;
use crate::run::{Member, Run};
use crate::step::{Item, Step};

type Written = Result<(), clog2::Error>;
type Merged = Result<Vec<FileFault>, clog2::Error>;

/// Writes to an empty `sink`, and returns what kept input files from being read to their ends. Ranks outside the focus
/// are missing from the file, and outside its range of time the run reads as paused. MPE's files cannot say that, and
/// are written whole. `symbols` are the saved names of its addresses, if it has any.
pub fn merge(run: &Run, focus: &Focus, symbols: Vec<u8>, sink: impl Write + Seek, progress: &dyn Progress) -> Merged {
    if run.is_mpe() {
        return crate::mpe::join(run, sink, progress);
    }
    let (whole, focus) = (run.aligned(progress), &run.narrow(focus));
    let run = &whole.only(whole.members.iter().filter(|member| focus.has_rank(member.rank)));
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
    let headers = run.members.iter().zip(&rows).flat_map(|(member, row)| {
        let origin_ns = member.header.origin_ns.saturating_sub(member.offset_ns);
        let header = Process { origin_ns, wall_origin_ns: run.started_ns, ..member.header.clone() };
        let snapshot = member.snapshot.as_deref().map(|snapshot| Note::Snapshot(Box::new(snapshot.clone())));
        let cropped = focus.limits_time().then_some(Note::Cropped([focus.from_ns, focus.to_ns]));
        [Note::Process(Box::new(header))].into_iter().chain(snapshot).chain(cropped).map(move |note| (note, row))
    });
    let alignments =
        run.members.iter().map(|member| Note::Aligned(member.alignment)).zip(&rows).filter(|_| whole.clocks() > 1);
    let symbols = (!symbols.is_empty()).then_some(Note::Symbols(symbols)).into_iter().zip(&rows);
    for (note, &row) in headers.chain(alignments).chain(symbols) {
        plain::encode_note(&note).try_for_each(|body| write(&mut writer, 0.0, row, 0, body))?;
    }

    let (mut format, mut readings) = (String::new(), Readings::default());
    // Each process defines its functions for itself, and MPE's tools need their states once.
    let (mut defined, mut has_state) = (vec![Vec::new(); rows.len()], FxHashSet::default());
    // By event: a label that has it, and how the file defines it so far.
    let (mut descriptions, mut labels, mut latest) = (Descriptions::default(), BTreeMap::new(), 0);
    let mut write_step = |step: &Step| {
        latest = step.at.0;
        let (time, row) = (plain::seconds(latest), rows[step.process]);
        let mut write = |body| write(&mut writer, time, row, step.thread, body);
        match &step.item {
            Item::Note(note) => {
                match &**note {
                    Note::Aligned(_) | Note::Cropped(_) => return Ok(()),
                    Note::CargoFormat(theirs) => format = drawable(theirs).to_owned(),
                    Note::Described(description) => drop(descriptions.add(description)),
                    Note::Label(label) => {
                        if let Entry::Vacant(entry) = labels.entry(label.events) {
                            write(entry.insert((label.clone(), marks::define(label, &descriptions, &format))).1)?;
                        }
                    }
                    _ => {}
                }
                readings.records(note).into_iter().chain(plain::encode_note(note)).try_for_each(write)
            }
            Item::Logged(_) | Item::Totals(_) => Ok(()),
            Item::Event(ns, event, _) => {
                if let Event::Enter { call, .. } | Event::Leave { call, .. } = *event
                    && let Err(at) = defined[step.process].binary_search(&call)
                {
                    defined[step.process].insert(at, call);
                    let state = has_state.insert(call).then(|| plain::define_state(call, &format));
                    plain::encode_note(&Note::Function(call.definition())).chain(state).try_for_each(&mut write)?;
                }
                if *ns < step.at {
                    write(plain::earlier(latest.abs_diff(ns.0)))?;
                }
                write_event(&mut writer, time, row, step.thread, event)
            }
        }
    };
    let mut crop = focus.limits_time().then(|| Crop::new(focus, run.members.len()));
    let defects = run.source(focus, progress).walk(None, progress, |step| match &mut crop {
        Some(crop) => crop.step(step, &mut write_step),
        None => write_step(step),
    })?;
    // A state of MPE's may be described after its use. The last definition counts.
    for (label, _) in
        labels.values().filter(|(label, written)| marks::define(label, &descriptions, &format) != *written)
    {
        let row = rows.first().copied().unwrap_or(0);
        write(&mut writer, plain::seconds(latest), row, 0, marks::define(label, &descriptions, &format))?;
    }
    writer.finish(&[plain::world_entry()])?;
    Ok(defects.faults)
}

fn write(writer: &mut Writer<impl Write + Seek>, time: f64, rank: i32, thread: u32, body: Body) -> Written {
    writer.write(&Record { time, icomm: 0, rank, thread: thread as i32, body })
}

/// With the writer inlined, a record goes from registers to the buffer.
fn write_event(writer: &mut Writer<impl Write + Seek>, time: f64, rank: i32, thread: u32, event: &Event) -> Written {
    let mut result = Ok(());
    plain::encode(
        event,
        #[inline(always)]
        |body| {
            if let Err(error) = writer.write(&Record { time, icomm: 0, rank, thread: thread as i32, body }) {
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
