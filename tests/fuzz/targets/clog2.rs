//! The CLOG2 reader takes any bytes. What it makes of them does not depend on its buffer, and can be written back.

#![no_main]

use std::io::Cursor;

use clog2::{Body, ByteOrder, Preamble, Reader, Record, Writer, cargo};

/// The records as bytes, since a time may be NaN, and the message of the error that ended them.
fn contents(reader: Reader<Cursor<&[u8]>>) -> (Vec<Record>, Vec<u8>, Option<String>) {
    let (mut records, mut bytes, mut error) = (Vec::new(), Vec::new(), None);
    for record in reader {
        match record {
            Ok(Record { body: Body::EndBlock | Body::EndLog, .. }) => {}
            Ok(record) => {
                let start = bytes.len();
                bytes.resize(start + record.size(), 0);
                record.encode(ByteOrder::Big, &mut bytes[start..]);
                records.push(record);
            }
            Err(found) => error = Some(found.to_string()),
        }
    }
    (records, bytes, error)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let open = |bytes, capacity| Reader::with_capacity(Cursor::new(bytes), capacity);
    let Ok(mut reader) = open(input, 1 << 12) else { return };
    let (preamble, table) = (reader.preamble().clone(), reader.table().unwrap_or_default());
    let (records, bytes, error) = contents(reader);
    assert!(bytes.len() <= input.len() && 40 * table.len() <= input.len());
    let (_, again, same_error) = contents(open(input, input.len() % 300).unwrap());
    assert!(again == bytes && same_error == error);

    let mut format = String::new();
    for record in &records {
        match record.body {
            Body::StateDef(state) => format = state.format.to_str().into_owned(),
            Body::EventDef(event) => format = event.format.to_str().into_owned(),
            Body::Cargo(event) => {
                assert_eq!(cargo::display(&format, &event.cargo).is_ok(), cargo::decode(&format, &event.cargo).is_ok());
            }
            _ => {}
        }
    }

    // The last block is padded to its size.
    let preamble = Preamble { block_size: preamble.block_size.min(1 << 12), ..preamble };
    let mut writer = Writer::new(Cursor::new(Vec::new()), preamble).unwrap();
    records.iter().for_each(|record| writer.write(record).unwrap());
    let written = writer.finish(&table).unwrap().into_inner();
    let (_, again, error) = contents(Reader::with_capacity(Cursor::new(&written[..]), 1 << 12).unwrap());
    assert!(again == bytes && error.is_none());
});
