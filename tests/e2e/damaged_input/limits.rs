//! The limits of `docs/limits.md`: a file at one is read, and a file past it is refused, both under a memory cap.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use clog2::{Body, CommEntry, Packer, Preamble, Record};
use ranktrace_formats::plain;
use ranktrace_model::{Event, Function, Note, Process, SiteId, State, World};

use super::{assert_one_message, capped};
use crate::harness::Scratch;

const FILE: &str = "big.clog2";
const COMMANDS: [&[&str]; 4] =
    [&["report", FILE], &["status", FILE], &["merge", FILE, "-o", "result.clog2"], &["repair", "--any-host", FILE]];

fn record(thread: i32, body: Body) -> Record {
    Record { time: 0.0, icomm: 0, rank: 0, thread, body }
}

/// The last rank of a world has entered a call on its last thread. The file ends after that, or with its block.
fn start_of_file(preamble: &Preamble, size: u32, ends_block: bool) -> Vec<u8> {
    let world = Some(World { rank: size - 1, size, ..World::default() });
    let header = Note::Process(Box::new(Process { world, state: State::Aborted, ..Process::default() }));
    let mut bodies: Vec<_> = [plain::declare_row(0)].into_iter().chain(plain::encode_note(&header)).collect();
    bodies.extend(plain::encode_note(&Note::Function(Function::MPI_Barrier.definition())));
    plain::encode(&Event::Enter { call: Function::MPI_Barrier, site: SiteId(0) }, |body| bodies.push(body));
    bodies.extend(ends_block.then_some(Body::EndBlock));
    let (mut packer, mut bytes) = (Packer::new(&Preamble::default()).unwrap(), preamble.encode().to_vec());
    let thread = preamble.max_thread_count as i32 - 1;
    bodies.into_iter().for_each(|body| packer.pack(&record(thread, body), &mut bytes));
    bytes
}

fn preamble(block_size: u32, max_comm_world_size: u32, max_thread_count: u32) -> Preamble {
    Preamble { block_size, max_comm_world_size, max_thread_count, ..Preamble::default() }
}

#[test]
fn the_largest_block_world_and_thread_number_are_read() {
    let scratch = Scratch::new();
    fs::write(scratch.path(FILE), start_of_file(&preamble(1 << 26, 1 << 22, 1 << 24), 1 << 22, false)).unwrap();
    let [report, _, _, repair] = COMMANDS.map(|command| capped(&scratch, command).success());
    assert!(report.stdout.contains("4,194,304 ranks"), "{}", report.stdout);
    assert!(repair.stdout.contains("closed 1 open call"), "{}", repair.stdout);
}

#[test]
fn one_more_is_refused_with_the_limit() {
    let cases = [
        (preamble((1 << 26) + 1, 1, 1), 1, "67108864"),
        (preamble(1 << 16, (1 << 22) + 1, 1), 1, "4,194,304"),
        (preamble(1 << 16, 1, 1), (1 << 22) + 1, "4,194,304"),
        (preamble(1 << 16, 1, (1 << 24) + 1), 1, "16777216"),
    ];
    let scratch = Scratch::new();
    for (preamble, size, limit) in cases {
        let bytes = start_of_file(&preamble, size, false);
        fs::write(scratch.path(FILE), &bytes).unwrap();
        for command in COMMANDS {
            assert_one_message(&capped(&scratch, command).exits_with(2), FILE, &[limit]);
        }
        assert!(fs::read(scratch.path(FILE)).unwrap() == bytes);
    }
}

#[test]
fn a_table_with_too_many_rows_is_damage() {
    let scratch = Scratch::new();
    let (file, table_offset) = (File::create(scratch.path(FILE)).unwrap(), 1 << 20);
    file.write_all_at(&Preamble { table_offset, ..Preamble::default() }.encode(), 0).unwrap();
    // A hole, but one with room for every row that is claimed.
    file.set_len(1 << 30).unwrap();
    for (rows, is_damage) in [(CommEntry::MAX_ROWS, false), (CommEntry::MAX_ROWS + 1, true), (1 << 24, true)] {
        file.write_all_at(&(rows as i32).to_be_bytes(), table_offset).unwrap();
        let table = clog2::Reader::new(File::open(scratch.path(FILE)).unwrap()).unwrap().table();
        assert_eq!(table.is_err(), is_damage, "{rows}");
        capped(&scratch, &["report", FILE]).success();
    }
    assert_one_message(&capped(&scratch, &["print", FILE]).success(), FILE, &["table at byte 1048576"]);
}

#[test]
fn a_note_that_never_ends_is_damage() {
    let middle = plain::encode_stored([1; 3 * plain::PIECE_BYTES]).nth(1).unwrap();
    let (mut packer, mut block) = (Packer::new(&Preamble::default()).unwrap(), Vec::new());
    [middle; 1023].into_iter().chain([Body::EndBlock]).for_each(|body| packer.pack(&record(0, body), &mut block));
    let scratch = Scratch::new();
    let mut file = File::create(scratch.path(FILE)).unwrap();
    file.write_all(&start_of_file(&Preamble::default(), 1, true)).unwrap();
    (0..=plain::MAX_NOTE_BYTES / (1023 * plain::PIECE_BYTES)).for_each(|_| file.write_all(&block).unwrap());
    assert_one_message(&capped(&scratch, &["report", FILE, "--json"]).success(), FILE, &["a note is damaged"]);
}
