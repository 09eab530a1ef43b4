//! Packs records into blocks, and blocks into a file.

use std::io::{Seek, Write};

use crate::error::Error;
use crate::field::{ByteOrder, Field};
use crate::preamble::Preamble;
use crate::record::{Body, Header, Record};
use crate::table::CommEntry;

/// Turns records into the bytes of consecutive blocks, for callers that do their own I/O.
#[derive(Clone, Copy, Debug)]
pub struct Packer {
    order: ByteOrder,
    block_size: usize,
    /// Bytes left in the current block; always enough for its end marker.
    left: usize,
}

impl Packer {
    /// Starts at the first block of a file with this preamble.
    pub fn new(preamble: &Preamble) -> Result<Self, Error> {
        Preamble::decode(&preamble.encode())?;
        let block_size = preamble.block_size as usize;
        Ok(Self { order: preamble.byte_order, block_size, left: block_size })
    }

    /// Appends a record to `out`, after closing the block if it would not fit. An end marker closes the block.
    #[inline(always)]
    pub fn pack(&mut self, record: &Record, out: &mut Vec<u8>) {
        let ends = matches!(record.body, Body::EndLog | Body::EndBlock);
        if ends || record.size() > self.room() {
            self.close(&Record { body: if ends { record.body } else { Body::EndBlock }, ..*record }, out);
        }
        if !ends {
            let mut bytes = [0; Record::MAX_SIZE];
            record.encode(self.order, &mut bytes);
            out.extend_from_slice(&bytes[..record.size()]);
            self.advance(record.size());
        }
    }

    /// How many bytes of records the current block can still take.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.left - Header::SIZE
    }

    /// Accounts for records that the caller has [encoded](Record::encode) itself.
    ///
    /// # Panics
    /// If they take more than [`Packer::room`].
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        assert!(bytes <= self.room());
        self.left -= bytes;
    }

    #[cold]
    fn close(&mut self, marker: &Record, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.left, 0);
        marker.encode(self.order, &mut out[start..]);
        self.left = self.block_size;
    }
}

/// Writes one file from start to end. It buffers, so the sink need not.
#[derive(Debug)]
pub struct Writer<W> {
    sink: W,
    preamble: Preamble,
    packer: Packer,
    /// It has room for the rest of the block after its first `filled` bytes.
    buffer: Vec<u8>,
    filled: usize,
}

impl<W: Write + Seek> Writer<W> {
    /// Starts a file in an empty sink. The preamble's `table_offset` is filled in by [`Writer::finish`].
    pub fn new(sink: W, preamble: Preamble) -> Result<Self, Error> {
        let preamble = Preamble { table_offset: 0, ..preamble };
        let (packer, mut buffer) = (Packer::new(&preamble)?, preamble.encode().to_vec());
        buffer.resize(Preamble::SIZE + packer.room(), 0);
        Ok(Self { sink, packer, buffer, filled: Preamble::SIZE, preamble })
    }

    /// Adds a record. End markers are left out: the writer places its own.
    #[inline(always)]
    pub fn write(&mut self, record: &Record) -> Result<(), Error> {
        if matches!(record.body, Body::EndLog | Body::EndBlock) {
            return Ok(());
        }
        let size = record.size();
        if size > self.packer.room() {
            let Record { time, icomm, rank, thread, .. } = *record;
            self.close(&Record { time, icomm, rank, thread, body: Body::EndBlock }, 1 << 18)?;
        }
        record.encode(self.packer.order, &mut self.buffer[self.filled..]);
        self.packer.advance(size);
        self.filled += size;
        Ok(())
    }

    /// Ends the block, and empties the buffer if it then has so many bytes.
    #[cold]
    fn close(&mut self, marker: &Record, bytes: usize) -> Result<(), Error> {
        self.buffer.truncate(self.filled);
        self.packer.pack(marker, &mut self.buffer);
        let is_due = self.buffer.len() >= bytes;
        let written = if is_due { self.sink.write_all(&self.buffer) } else { Ok(()) };
        self.filled = if is_due { 0 } else { self.buffer.len() };
        self.buffer.resize(self.filled + self.packer.room(), 0);
        Ok(written?)
    }

    /// Ends the log, adds the communicator table and returns the sink.
    pub fn finish(mut self, table: &[CommEntry]) -> Result<W, Error> {
        // MPE's merge gives ENDLOG this time.
        let end = Record { time: 1e8, icomm: 0, rank: 0, thread: 0, body: Body::EndLog };
        self.close(&end, 0)?;
        self.preamble.table_offset = self.sink.stream_position()?;
        self.sink.write_all(&CommEntry::encode_table(table, self.preamble.byte_order))?;
        self.sink.rewind()?;
        self.sink.write_all(&self.preamble.encode())?;
        self.sink.flush()?;
        Ok(self.sink)
    }
}
