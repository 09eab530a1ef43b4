//! Hand-built files in MPE's manner.

use std::fs::File;
use std::path::{Path, PathBuf};

use clog2::*;
use ranktrace_analysis::Report;
use ranktrace_trace::matching::WaitKind;
use ranktrace_trace::{Focus, Silent};

use crate::build::*;
use crate::waits::play::{causes, findings, prose, us, waits};

fn uuid(number: i32) -> Uuid {
    Uuid { number, time: 1.0, host: Text::new("node") }
}

fn joins(action: i32, icomm: i32, rank: i32, world_rank: i32, number: i32) -> Body {
    Body::Comm(CommEvent { action, icomm, rank, world_rank, uuid: uuid(number) })
}

fn write(path: &Path, world: u32, table: &[CommEntry], records: impl IntoIterator<Item = (f64, i32, i32, Body)>) {
    let user_states = IdRange { start: 600, count: 2 };
    let preamble =
        Preamble { byte_order: ByteOrder::Little, max_comm_world_size: world, user_states, ..Preamble::default() };
    let mut writer = Writer::new(File::create(path).unwrap(), preamble).unwrap();
    for (time, icomm, rank, body) in records {
        writer.write(&Record { time, icomm, rank, thread: 0, body }).unwrap();
    }
    writer.finish(table).unwrap();
}

/// An end with no start; `step` from 1 to 3 and from 2 to 5; a `step` and a nameless state that never end.
pub fn untidy(directory: &Path) -> PathBuf {
    let (color, name, format) = (Text::new("red"), Text::new("step"), Text::new(""));
    let step = StateDef { state: 300, start_event: 600, end_event: 601, pad: [0; 4], color, name, format };
    let events = [(0.5, 601), (1.0, 600), (2.0, 600), (3.0, 601), (4.0, 600), (5.0, 601), (6.0, 602)];
    let events = events.map(|(time, event)| (time, 0, 0, Body::Bare(BareEvent { event, pad: [0; 4] })));
    let records =
        [(0.0, 0, 0, joins(0, 0, 0, 0, 1))].into_iter().chain(events).chain([(7.0, 0, 0, Body::StateDef(step))]);
    let path = directory.join("untidy.clog2");
    write(&path, 1, &[CommEntry { uuid: uuid(1), id: 0, kind: CommEntry::INTRA }], records);
    path
}

#[test]
fn an_end_closes_the_oldest_start_and_strays_are_counted() {
    let directory = tempfile::tempdir().unwrap();
    let report = report_of(untidy(directory.path()));
    let [step] = &report.calls[..] else { panic!("only one state ever ends") };
    assert_eq!((step.function.name(), step.count, step.seconds, &step.site), ("step", 2, 5.0, &None));
    assert_eq!((report.run.unpaired_starts, report.run.unpaired_ends), (2, 1));
    assert!(warns(&report, "never end: 2") && warns(&report, "never started: 1"));
}

#[test]
fn a_file_without_names_says_why_it_shows_no_time_in_mpi() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let state = |event| Body::Bare(BareEvent { event, pad: [0; 4] });
    let records = [(0.0, joins(0, 0, 1, 1, 1)), (1.0, state(600)), (2.0, state(601))];
    let table = [CommEntry { uuid: uuid(1), id: 0, kind: CommEntry::INTRA }];
    write(file.path(), 2, &table, records.map(|(time, body)| (time, 0, 1, body)));
    let text = prose(&report_of(file.path()));
    assert!(text.contains("! Some states have no names") && !text.contains("no timeline"), "{text}");
}

#[test]
fn local_files_meet_on_an_intercommunicator_after_their_time_shifts() {
    let directory = tempfile::tempdir().unwrap();
    for (rank, shift, event) in [(0, 0.0, MessageEvent::SEND), (1, 2.0, MessageEvent::RECEIVE)] {
        let (own, other, inter) = (10 + rank, 11 - rank, 20 + rank);
        let table = [(1, 0, 1), (own, 1, 1), (inter, 2, CommEntry::INTER), (own, 1, 2), (other, 4, 3)];
        let table = table.map(|(number, id, kind)| CommEntry { uuid: uuid(number), id, kind });
        let message = MessageEvent { event, peer_icomm: -999_999_999, peer_rank: 0, tag: 3, bytes: 40, pad: [0; 4] };
        let records = [
            (0.0, 0, rank, Body::TimeShift(TimeShift { shift })),
            (0.0, 0, rank, joins(0, 0, rank, rank, 1)),
            (0.0, 0, rank, joins(1, 1, 0, rank, own)),
            (0.1, 1, 0, joins(1000, 2, 0, rank, inter)),
            (0.1, 1, 0, joins(101, 1, 0, rank, own)),
            (0.1, 1, 0, joins(102, 4, -1, rank, other)),
            (1.5 - f64::from(rank), 2, 0, Body::Message(message)),
        ];
        write(&directory.path().join(format!("{rank}.clog2")), 2, &table, records);
    }
    let report = report_of(&directory);
    let messages = &report.messages;
    assert_eq!((messages.matched, messages.backwards, messages.pairs[0].from, messages.pairs[0].to), (1, 0, 0, 1));
    assert_eq!(report_of(merged(&only_run(&directory), &directory, "merged")), report);
}

#[test]
fn waits_and_their_causes_are_found_by_the_states_names() {
    // Rank 0 sends at 3 s, for which rank 1 has waited since 1 s. Then rank 0 waits at a barrier from 3.1 s to 3.5 s.
    let directory = tempfile::tempdir().unwrap();
    let state = |event| Body::Bare(BareEvent { event, pad: [0; 4] });
    let message = |event, peer_rank| {
        Body::Message(MessageEvent { event, peer_icomm: 0, peer_rank, tag: 3, bytes: 40, pad: [0; 4] })
    };
    let definitions = [(10, "MPI_Send"), (12, "MPI_Recv"), (14, "MPI_Barrier")].map(|(start_event, name)| {
        let (color, name, format) = (Text::new("red"), Text::new(name), Text::new(""));
        let state = StateDef {
            state: start_event / 2,
            start_event,
            end_event: start_event + 1,
            pad: [0; 4],
            color,
            name,
            format,
        };
        (3.6, Body::StateDef(state))
    });
    let sender = [(3.0, state(10)), (3.0, message(MessageEvent::SEND, 1)), (3.1, state(11)), (3.1, state(14))];
    let receiver = [(1.0, state(12)), (3.1, message(MessageEvent::RECEIVE, 0)), (3.1, state(13)), (3.5, state(14))];
    for (rank, records) in (0..).zip([sender, receiver]) {
        let records =
            [(0.0, joins(0, 0, rank, rank, 1))].into_iter().chain(records).chain([(3.6, state(15))]).chain(definitions);
        let table = [CommEntry { uuid: uuid(1), id: 0, kind: CommEntry::INTRA }];
        write(
            &directory.path().join(format!("{rank}.clog2")),
            2,
            &table,
            records.map(|(time, body)| (time, 0, rank, body)),
        );
    }
    let report = report_of(&directory);
    let expected =
        [(WaitKind::LateSender, 1, "MPI_Recv", 0, 2_000_000), (WaitKind::WaitAtBarrier, 0, "MPI_Barrier", 1, 400_000)];
    assert_eq!(waits(&report), expected);
    assert_eq!(causes(&report)[0], (0, "compute before MPI_Send", 2_000_000));
    assert_eq!(findings(&report), [("imbalance".to_owned(), vec![0])]);

    let focus =
        Focus { ranks: "1".parse().ok(), from_ns: Some(2_500_000_000), to_ns: Some(3_050_000_000), most_calls: None };
    let part = Report::of_part(&only_run(&directory), &focus, &Silent, &mut ());
    assert_eq!(waits(&part), [(WaitKind::LateSender, 1, "MPI_Recv", 0, 500_000)]);
    assert_eq!(
        Vec::from_iter(part.calls.iter().map(|row| (row.function.name(), us(row.seconds)))),
        [("MPI_Recv", 550_000)]
    );
}
