//! A repaired file reads as it did, has nothing left to repair, and has lost none of its good bytes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use clog2::*;
use proptest::prelude::*;
use ranktrace_analysis::Report;
use ranktrace_formats::plain;
use ranktrace_model::marks::{Act, Label, LabelId};
use ranktrace_model::{Event, Function, Note, State};
use ranktrace_trace::repair::{Mended, Refusal, mend};
use ranktrace_trace::{Catalog, Silent};

use crate::build::*;
use crate::merging::quick;

/// Rank 1 is killed with two threads in a call.
fn killed() -> [Recorded; 2] {
    let [mut a, mut b] = world();
    for us in (0..100).step_by(10) {
        a.send(us, 1, 0, 8);
        b.receive(us + 2, 0, 0);
    }
    b.enter(200, Function::MPI_Recv);
    b.thread = 2;
    b.enter(300, Function::MPI_Barrier);
    b.header.state = State::Running;
    [a, b]
}

/// Without the warnings, which name a fault before the repair and its mark after it.
fn figures(path: &Path) -> Option<Vec<Report>> {
    let without_warnings = |run| {
        let mut report = Report::of(run, &Silent);
        report.run.warnings.clear();
        report
    };
    Some(Catalog::open(&[path]).ok()?.runs.iter().map(without_warnings).collect())
}

fn read(path: &Path) -> (Vec<Record>, Vec<CommEntry>) {
    let mut reader = Reader::new(File::open(path).unwrap()).unwrap();
    let table = reader.table().unwrap();
    let records = reader.by_ref().collect::<Result<_, _>>().unwrap();
    assert!(path.metadata().unwrap().len() >= reader.preamble().block_end(reader.offset() - 1), "a short block");
    (records, table)
}

/// Repairs a file of `trace`, and holds it to all that a repair promises.
#[track_caller]
fn repaired(trace: &Path, path: &Path) -> Mended {
    let (before, old) = (figures(trace), fs::read(path).unwrap());
    let mended = mend(path).unwrap();
    assert_eq!(figures(trace), before, "{mended:?}");
    assert!(!read(path).1.is_empty());
    let new = fs::read(path).unwrap();
    if let Some(end) = mended.cut_at {
        let good = Preamble::SIZE..(end as usize).min(old.len());
        assert!(new[good.clone()] == old[good]);
    }
    assert!(mended.original.as_ref().is_none_or(|copy| fs::read(copy).unwrap() == old));
    assert!(mended != Mended::default() || new == old);
    assert_eq!(mend(path).unwrap(), Mended::default());
    assert!(fs::read(path).unwrap() == new);
    mended
}

fn change(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    edit(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn states(path: &Path) -> [usize; 2] {
    let is = |end, record: &Record| matches!(record.body, Body::Bare(bare) if bare.event % 2 == end);
    [0, 1].map(|end| read(path).0.iter().filter(|record| is(end, record)).count())
}

#[test]
fn open_calls_end_at_the_heartbeat_and_a_whole_file_is_left_alone() {
    let directory = trace(&killed());
    let [whole, dead] = ["0.clog2", "1.clog2"].map(|name| directory.path().join(name));
    assert_eq!(repaired(directory.path(), &whole), Mended::default());
    assert_eq!(states(&dead), [22, 20]);
    let before = report_of(&directory);
    assert_eq!(repaired(directory.path(), &dead), Mended { closed: 2, ..Mended::default() });
    assert_eq!(states(&dead), [22, 22]);
    let ends: Vec<_> = read(&dead).0.iter().rev().skip(1).take(2).map(|end| (end.time, end.thread)).collect();
    assert_eq!(ends, [(0.001, 2), (0.001, 0)]);
    assert_eq!(report_of(&directory), before);
    assert!(!before.run.complete);
}

#[test]
fn a_file_of_ours_may_be_cut_anywhere() {
    let directory = trace(&killed());
    let elsewhere = tempfile::tempdir().unwrap();
    let merged = merged(&only_run(&directory), &elsewhere, "merged");
    for (trace, path) in [(directory.path(), &directory.path().join("1.clog2")), (&merged, &merged)] {
        let good = fs::read(path).unwrap();
        for length in (1700..6000.min(good.len())).step_by(37).chain([2048, 3072, good.len() - 50, good.len() - 1]) {
            fs::write(path, &good[..length]).unwrap();
            let mended = repaired(trace, path);
            assert!(mended.table && mended.original.is_none(), "{length}: {mended:?}");
            let [starts, ends] = states(path);
            assert_eq!(starts, ends, "{length}");
            assert_eq!(warns(&report_of(trace), "its end is missing"), mended.cut_at.is_some(), "{length}");
        }
    }
}

#[test]
fn a_cut_after_the_first_half_of_a_late_event_does_not_move_the_calls_end() {
    let [a, mut b] = killed();
    b.body(400, plain::earlier(150_000));
    let directory = trace(&[a, b]);
    assert_eq!(repaired(directory.path(), &directory.path().join("1.clog2")).closed, 2);
}

#[test]
fn a_region_whose_end_could_not_be_read_back_is_damage() {
    let [a, mut b] = killed();
    b.thread = 3;
    let outer = b.begin(400, None, "outer");
    let inner = Label { id: LabelId(1), parent: Some(outer.id), events: [outer.events[0], -7], ..outer };
    b.note(410, Note::Label(inner.clone()));
    b.event(410, Event::Mark(inner.mark(Act::Begin, None)));
    let directory = trace(&[a, b]);
    assert!(repaired(directory.path(), &directory.path().join("1.clog2")).cut_at.is_some());
}

#[test]
fn a_new_table_behind_spare_blocks_does_not_make_them_a_hole() {
    for spare in (2048..3072).step_by(40) {
        let directory = trace(&killed());
        let path = directory.path().join("0.clog2");
        let blocks = Reader::new(File::open(&path).unwrap()).unwrap().preamble().table_offset as usize;
        change(&path, |bytes| {
            bytes.truncate(blocks);
            bytes.resize(blocks + spare, 0);
        });
        assert!(repaired(directory.path(), &path).table, "{spare}");
    }
}

#[test]
fn the_ending_does_not_take_an_absurd_time_from_a_header() {
    let [a, mut b] = killed();
    let header = Note::Process(Box::new(b.header.clone()));
    let absurd = |body| Record { time: 1e77, icomm: 0, rank: 0, thread: 0, body };
    b.records.extend(plain::encode_note(&header).map(absurd));
    let directory = trace(&[a, b]);
    assert_eq!(repaired(directory.path(), &directory.path().join("1.clog2")).closed, 2);
}

#[test]
fn a_torn_last_record_needs_no_copy() {
    let [a, mut b] = killed();
    b.body(400, Body::Bare(BareEvent { event: 0, pad: [0; 4] }));
    let directory = trace(&[a, b]);
    let path = directory.path().join("1.clog2");
    // As from the recorder, whose ENDLOG is zeros.
    let end = Record { time: 1e8, icomm: 0, rank: 0, thread: 0, body: Body::EndLog }.time.to_be_bytes();
    change(&path, |bytes| {
        let at = bytes.windows(8).position(|time| time == end).unwrap();
        bytes[at..at + 8].fill(0);
    });
    let mended = repaired(directory.path(), &path);
    assert!(mended.cut_at.is_some() && mended.original.is_none() && mended.closed == 2, "{mended:?}");
}

#[test]
fn data_behind_damage_is_kept_and_no_copy_replaces_another() {
    let directory = trace(&killed());
    let path = directory.path().join("0.clog2");
    let good = fs::read(&path).unwrap();
    for name in [".0.clog2.damaged", ".0.clog2.damaged-2"] {
        fs::write(&path, &good).unwrap();
        change(&path, |bytes| bytes[2048..2100].fill(0x7f));
        let mended = repaired(directory.path(), &path);
        assert_eq!((mended.cut_at, mended.original), (Some(2048), Some(directory.path().join(name))));
        assert!(!report_of(&directory).run.complete && Catalog::open(&[&directory]).unwrap().skipped.is_empty());
    }
}

#[test]
fn data_behind_a_hole_of_zeros_is_kept() {
    for state in [State::Running, State::Exited] {
        let [a, mut b] = killed();
        b.header.state = state;
        b.thread = 1;
        (400..600).step_by(2).for_each(|us| b.send(us, 0, 0, 8));
        let directory = trace(&[a, b]);
        let path = directory.path().join("1.clog2");
        change(&path, |bytes| bytes[8192..9216].fill(0));
        assert!(repaired(directory.path(), &path).original.is_some(), "{state:?}");
    }
}

#[test]
fn a_running_process_is_refused_also_after_mpi_finalize() {
    for state in [State::Running, State::Finalized] {
        let [_, mut b] = killed();
        b.header.state = state;
        b.header.wall_origin_ns = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64;
        let directory = trace(&[b]);
        let path = directory.path().join("0.clog2");
        let before = fs::read(&path).unwrap();
        assert!(matches!(mend(&path), Err(Refusal::Running { pid: 101, .. })));
        assert!(fs::read(&path).unwrap() == before);
    }
}

#[test]
fn a_newer_format_is_not_taken_for_damage() {
    let [_, mut b] = killed();
    b.body(400, Body::ConstDef(ConstDef { event: i32::from_be_bytes(*b"RT\x7f\xc0"), value: 0, name: Text::new("") }));
    let directory = trace(&[b]);
    let path = directory.path().join("0.clog2");
    let before = fs::read(&path).unwrap();
    assert!(mend(&path).unwrap_err().to_string().contains("use a newer one"));
    assert!(fs::read(&path).unwrap() == before);
}

/// A local file of MPE's, whose messages go over an intercommunicator.
fn with_intercommunicator(directory: &Path) -> PathBuf {
    let uuid = |number| Uuid { number, time: 1.0, host: Text::new("node") };
    let rows = [(0, 1, 0, 1), (1, 2, 1, 1), (1000, 3, 2, 0), (101, 2, 1, 2), (102, 4, 4, 3)];
    let joins = rows.map(|(action, number, icomm, _)| {
        (0, Body::Comm(CommEvent { action, icomm, rank: -i32::from(action == 102), world_rank: 0, uuid: uuid(number) }))
    });
    let send = MessageEvent { event: -101, peer_icomm: -999_999_999, peer_rank: 0, tag: 3, bytes: 40, pad: [0; 4] };
    let preamble = Preamble { byte_order: ByteOrder::Little, block_size: 512, ..Preamble::default() };
    let path = directory.join("local");
    let mut writer = Writer::new(File::create(&path).unwrap(), preamble).unwrap();
    for (at, (icomm, body)) in joins.into_iter().chain([(2, Body::Message(send)); 20]).enumerate() {
        writer.write(&Record { time: at as f64, icomm, rank: 0, thread: 0, body }).unwrap();
    }
    writer.finish(&rows.map(|(_, number, id, kind)| CommEntry { uuid: uuid(number), id, kind })).unwrap();
    path
}

#[test]
fn a_lost_table_comes_back_as_mpe_wrote_it_and_the_files_date_stays() {
    let directory = tempfile::tempdir().unwrap();
    let path = with_intercommunicator(directory.path());
    let good = fs::read(&path).unwrap();
    for (lost, padded) in [(1, false), (204, false), (210, true)] {
        fs::write(&path, &good[..good.len() - lost]).unwrap();
        File::open(&path).unwrap().set_modified(UNIX_EPOCH).unwrap();
        assert_eq!(repaired(&path, &path), Mended { table: true, padded, ..Mended::default() });
        assert!(fs::read(&path).unwrap() == good);
        assert_eq!(path.metadata().unwrap().modified().unwrap(), UNIX_EPOCH);
    }
}

#[test]
fn a_file_of_mpes_may_be_cut_anywhere_and_stays_incomplete() {
    let directory = tempfile::tempdir().unwrap();
    let path = with_intercommunicator(directory.path());
    let good = fs::read(&path).unwrap();
    for length in (1100..2300).step_by(13).chain([1536, 2048]) {
        fs::write(&path, &good[..length]).unwrap();
        assert!(repaired(&path, &path).cut_at.is_some() && !report_of(&path).run.complete, "{length}");
        // MPE's tools look two rows past an intercommunicator.
        assert!(read(&path).1.iter().rev().take(2).all(|entry| entry.kind != CommEntry::INTER), "{length}");
    }
}

#[test]
fn a_whole_file_of_mpes_keeps_its_open_states() {
    let directory = tempfile::tempdir().unwrap();
    let path = crate::mpe::untidy(directory.path());
    assert_eq!(repaired(&path, &path), Mended::default());
}

#[test]
fn a_record_that_leaves_no_room_for_the_end_marker_goes_to_the_copy() {
    let directory = tempfile::tempdir().unwrap();
    let path = with_intercommunicator(directory.path());
    // The first block has 5 COMMEVTs and 2 MSGEVTs, and 56 bytes left. Its ENDBLOCK becomes a third MSGEVT.
    change(&path, |bytes| bytes[1024 + 456 + 20] = 7);
    let mended = mend(&path).unwrap();
    assert!(mended.cut_at == Some(1024 + 456) && mended.original.is_some(), "{mended:?}");
    assert_eq!((read(&path).0.len(), mend(&path).unwrap()), (7 + 3, Mended::default()));
}

proptest! {
    #![proptest_config(quick())]

    #[test]
    fn a_mutated_file_is_refused_untouched_or_mended_for_good(
        of_mpe: bool,
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..13u8, any::<u8>()]), 1..8),
    ) {
        let directory = trace(&killed());
        let path = if of_mpe { with_intercommunicator(directory.path()) } else { directory.path().join("1.clog2") };
        change(&path, |bytes| changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes[1024..]) = *byte));
        let before = fs::read(&path).unwrap();
        if mend(&path).is_ok() {
            read(&path);
            prop_assert_eq!(mend(&path).unwrap(), Mended::default());
        } else {
            prop_assert!(fs::read(&path).unwrap() == before);
        }
    }
}
