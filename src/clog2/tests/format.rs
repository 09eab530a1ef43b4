//! The format against hand-written bytes, and under seeded round trips and mutations.

use std::io::Cursor;

use clog2::cargo::{self, Value};
use clog2::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn file(preamble: &Preamble, records: &[Record], table: &[CommEntry]) -> Vec<u8> {
    let mut writer = Writer::new(Cursor::new(Vec::new()), preamble.clone()).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    writer.finish(table).unwrap().into_inner()
}

/// The records before the end or the first error, without end markers.
/// `visit_events` and `next_record` in turns, where the former is asked for a few records at most.
fn read_quickly(bytes: &[u8], capacity: usize, records: &mut Vec<Record>) -> Result<(), Error> {
    let mut reader = Reader::with_capacity(Cursor::new(bytes), capacity)?;
    loop {
        let mut next = reader.offset();
        reader.visit_events(|offset, record| {
            assert_eq!(offset, next);
            next += record.size() as u64;
            records.push(*record);
            !records.len().is_multiple_of(3)
        });
        assert_eq!(reader.offset(), next);
        let Some(record) = reader.next_record()? else { return Ok(()) };
        records.push(record);
    }
}

/// Both ways of reading must give the same.
fn read(bytes: &[u8], capacity: usize) -> (Vec<Record>, Option<Error>) {
    let (mut records, mut others) = (Vec::new(), Vec::new());
    let result = Reader::with_capacity(Cursor::new(bytes), capacity)
        .and_then(|mut reader| reader.try_for_each(|record| record.map(|record| records.push(record))));
    let other = read_quickly(bytes, capacity, &mut others);
    // As bytes, since a time may be NaN.
    let encoded = |record: &Record| {
        let mut bytes = vec![0; record.size()];
        record.encode(ByteOrder::Big, &mut bytes);
        bytes
    };
    assert!(records.iter().map(encoded).eq(others.iter().map(encoded)));
    assert_eq!(format!("{result:?}"), format!("{other:?}"));
    records.retain(|record| !matches!(record.body, Body::EndBlock | Body::EndLog));
    (records, result.err())
}

#[test]
fn a_message_has_the_documented_bytes_in_both_orders() {
    let body = MessageEvent { event: -101, peer_icomm: 4, peer_rank: 5, tag: 6, bytes: 258, pad: *b"abcd" };
    let record = Record { time: 1.5, icomm: 1, rank: 2, thread: 3, body: Body::Message(body) };
    let numbers: [&[u8]; 10] = [
        &[0x3f, 0xf8, 0, 0, 0, 0, 0, 0], // time
        &[0, 0, 0, 1],                   // icomm
        &[0, 0, 0, 2],                   // rank
        &[0, 0, 0, 3],                   // thread
        &[0, 0, 0, 7],                   // type
        &[0xff, 0xff, 0xff, 0x9b],       // event
        &[0, 0, 0, 4],                   // peer icomm
        &[0, 0, 0, 5],                   // peer rank
        &[0, 0, 0, 6],                   // tag
        &[0, 0, 1, 2],                   // bytes
    ];
    let swapped = numbers.iter().flat_map(|number| number.iter().rev().copied()).collect();
    for (byte_order, expected) in [(ByteOrder::Big, numbers.concat()), (ByteOrder::Little, swapped)] {
        let bytes = file(&Preamble { byte_order, ..Preamble::default() }, &[record], &[]);
        assert_eq!(bytes[1024..1068], expected);
        assert_eq!(&bytes[1068..1072], b"abcd", "a pad is never swapped");
    }
}

#[test]
fn the_preamble_is_spelled_as_mpe_spells_it() {
    let bytes = Preamble { finalized: true, table_offset: (5 << 30) + 7, ..Preamble::default() }.encode();
    let text = String::from_utf8_lossy(&bytes).replace('\0', "|");
    assert!(text.starts_with("CLOG-02.44|is_big_endian=|TRUE |is_finalzed=|TRUE |block_size=|65536|"), "{text}");
    assert!(text.contains("|commtable_fptr=|5|1073741824|7||"), "{text}");
}

#[test]
fn damage_is_named_with_its_offset() {
    let record = Record { time: 0.0, icomm: 0, rank: 0, thread: 0, body: Body::TimeShift(TimeShift { shift: 1.0 }) };
    let good = file(&Preamble::default(), &[record; 2], &[]);
    let message = |bytes: &[u8]| read(bytes, 4096).1.unwrap().to_string();
    assert_eq!(message(&[]), "the file is empty");
    assert!(message(b"#!/bin/sh\n").starts_with("not a CLOG2 file"));
    assert!(message(&good[..500]).contains("ends at byte 500"));
    assert_eq!(message(&good[..1056]), "the file ends at byte 1056 with no ENDLOG record");
    assert_eq!(message(&good[..1084]), "the record at byte 1056 needs 32 bytes, but only 28 remain in the file");
    let mut unknown = good.clone();
    unknown[1079] = 12;
    assert_eq!(message(&unknown), "the record at byte 1056 has the unknown type 12");
    let absurd = Preamble { block_size: u32::MAX, ..Preamble::default() };
    assert!(message(&absurd.encode()).contains("block_size at byte 63 is \"4294967295\""));
    assert!(Writer::new(Cursor::new(Vec::new()), absurd).is_err());
}

#[test]
fn text_is_cut_between_characters_and_keeps_its_nul() {
    assert_eq!(Text::<4>::new("abcd").0, *b"abc\0");
    assert_eq!(Text::<4>::new("abé").to_str(), "ab");
}

#[test]
fn cargo_is_shown_by_its_format_or_refused() {
    let bytes = cargo::encode(&[Value::I32(-3), Value::Text(b"ok".to_vec()), Value::Hex32(0xcafe)]).unwrap();
    assert_eq!(bytes[..8], [0xff, 0xff, 0xff, 0xfd, 0, 2, b'o', b'k']);
    assert_eq!(cargo::display("i=%d s=%s x=%x.", &bytes).unwrap(), "i=-3 s=ok x=cafe.");
    assert!(matches!(cargo::decode("%f", &bytes), Err(Error::BadCargoFormat { .. })));
    assert!(matches!(cargo::decode("50%", &bytes), Err(Error::BadCargoFormat { .. })));
    assert!(matches!(cargo::decode("%l%l%l%l%h", &bytes), Err(Error::CargoOverflow)));
    assert!(matches!(cargo::encode(&[Value::Text(vec![0; 31])]), Err(Error::CargoOverflow)));
}

fn uuid() -> impl Strategy<Value = Uuid> {
    (any::<i32>(), -1e9..1e9, any::<[u8; 20]>()).prop_map(|(number, time, host)| Uuid {
        number,
        time,
        host: Text(host),
    })
}

prop_compose! {
    fn record()(
        kind in 0..10, time in -1e9..1e9, ints: [i32; 8], pad: [u8; 4], uuid in uuid(),
        color: [u8; 24], name: [u8; 32], format: [u8; 40],
    ) -> Record {
        let [icomm, rank, thread, event, a, b, c, d] = ints;
        let (color, name, format) = (Text(color), Text(name), Text(format));
        let body = match kind {
            0 => Body::StateDef(StateDef { state: a, start_event: event, end_event: b, pad, color, name, format }),
            1 => Body::EventDef(EventDef { event, pad, color, name, format }),
            2 => Body::ConstDef(ConstDef { event, value: a, name }),
            3 => Body::Bare(BareEvent { event, pad }),
            4 => Body::Cargo(CargoEvent { event, pad, cargo: name.0 }),
            5 => Body::Message(MessageEvent { event, peer_icomm: a, peer_rank: b, tag: c, bytes: d, pad }),
            6 => Body::Collective(CollectiveEvent { event, root: a, bytes: b, pad }),
            7 => Body::Comm(CommEvent { action: a, icomm: b, rank: c, world_rank: d, uuid }),
            8 => Body::SourceLocation(SourceLocation { location: a, line: b, file: format }),
            _ => Body::TimeShift(TimeShift { shift: uuid.time }),
        };
        Record { time, icomm, rank, thread, body }
    }
}

prop_compose! {
    fn contents()(
        big: bool, finalized: bool, block_size in 160..2000u32, ranks in 0..1u32 << 24, start: i32, count: i32,
        records in prop::collection::vec(record(), 0..40),
        table in prop::collection::vec((uuid(), any::<i32>(), -1..4), 0..4),
    ) -> (Preamble, Vec<Record>, Vec<CommEntry>) {
        let preamble = Preamble {
            byte_order: if big { ByteOrder::Big } else { ByteOrder::Little },
            finalized,
            block_size,
            max_comm_world_size: ranks,
            user_states: IdRange { start, count },
            ..Preamble::default()
        };
        (preamble, records, table.into_iter().map(|(uuid, id, kind)| CommEntry { uuid, id, kind }).collect())
    }
}

fn value() -> impl Strategy<Value = (char, Value)> {
    prop_oneof![
        any::<i16>().prop_map(|value| ('h', Value::I16(value))),
        any::<i32>().prop_map(|value| ('d', Value::I32(value))),
        any::<i64>().prop_map(|value| ('l', Value::I64(value))),
        any::<u32>().prop_map(|value| ('x', Value::Hex32(value))),
        any::<u64>().prop_map(|value| ('X', Value::Hex64(value))),
        (-1e9f32..1e9).prop_map(|value| ('e', Value::F32(value))),
        (-1e9..1e9).prop_map(|value| ('E', Value::F64(value))),
        prop::collection::vec(any::<u8>(), 0..7).prop_map(|text| ('s', Value::Text(text))),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn files_round_trip((preamble, records, table) in contents(), capacity in 0..3000usize) {
        let bytes = file(&preamble, &records, &table);
        let (found, error) = read(&bytes, capacity);
        prop_assert!(error.is_none(), "{error:?}");
        prop_assert_eq!(found, records);
        let mut reader = Reader::new(Cursor::new(&bytes)).unwrap();
        prop_assert_eq!(&reader.table().unwrap(), &table);
        let table_offset = (bytes.len() - 4 - 40 * table.len()) as u64;
        prop_assert_eq!((table_offset - 1024) % u64::from(preamble.block_size), 0);
        prop_assert_eq!(reader.preamble(), &Preamble { table_offset, ..preamble });
    }

    #[test]
    fn a_cut_file_gives_its_first_records((preamble, records, table) in contents(), cut: prop::sample::Index) {
        let bytes = file(&preamble, &records, &table);
        let (found, error) = read(&bytes[..cut.index(bytes.len())], 500);
        prop_assert!(records.starts_with(&found));
        prop_assert!(error.is_some() || found == records, "records were lost silently");
    }

    #[test]
    fn mutated_files_never_panic_the_reader(
        (preamble, records, table) in contents(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![0..13u8, b'0'..=b'9', any::<u8>()]), 1..30),
    ) {
        let mut bytes = file(&preamble, &records, &table);
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        prop_assert!(read(&bytes, 500).0.len() <= bytes.len() / 32);
        if let Ok(table) = Reader::new(Cursor::new(&bytes)).and_then(|mut reader| reader.table()) {
            prop_assert!(table.len() <= bytes.len() / 40);
        }
    }

    #[test]
    fn cargo_round_trips(values in prop::collection::vec(value(), 0..=4)) {
        let format: String = values.iter().map(|(letter, _)| format!("v=%{letter} ")).collect();
        let values: Vec<Value> = values.into_iter().map(|(_, value)| value).collect();
        prop_assert_eq!(cargo::decode(&format, &cargo::encode(&values).unwrap()).unwrap(), values);
    }

    #[test]
    fn any_cargo_is_shown_or_refused(format in "[%hdlxXeEsé ]{0,12}", bytes: [u8; 32]) {
        prop_assert_eq!(cargo::display(&format, &bytes).is_ok(), cargo::decode(&format, &bytes).is_ok());
    }
}
